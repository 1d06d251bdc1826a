"""LangGraph never stores an UntrackedValue, so a trace holds only its shape."""

import dataclasses
import operator
from typing import Annotated, Any, TypedDict

import pytest
from langgraph.channels import UntrackedValue
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import task
from langgraph.graph import START
from langgraph.types import Command, Send, interrupt

import otel_agents
from otel_agents import invariant
from tests.support.graphs import builder, chain, parallel, thread, writes


class State(TypedDict, total=False):
    session: Annotated[Any, UntrackedValue(object, guard=False)]
    order: dict
    log: Annotated[list, operator.add]


class Plain(TypedDict, total=False):
    session: Any


def shape(of, size):
    return {"$type": "shape", "of": of, "size": size}


def test_the_opening_state_the_input_and_each_diff_hold_its_shape(traced):
    def edit(state):
        state["session"]["PRIVATE"].append("PRIVATE")
        state["session"]["more"] = "PRIVATE"

    graph = chain(State, edit=edit, replace=writes(session="PRIVATE"))
    assert graph.invoke({"session": {"PRIVATE": []}, "order": {"session": "morning"}})["session"] == "PRIVATE"
    states = traced.rebuilt_states().values()
    assert [state["session"] for state in states] == [shape("dict", 1), shape("dict", 2), shape("str", 7)]
    assert traced.stored().input["order"] == traced.stored().state["order"] == {"session": "morning"}
    assert b"PRIVATE" not in traced.otlp()


def test_rival_writes_and_their_hazard_hold_no_value(traced):
    parallel(State, a=writes(session={"PRIVATE": 1}), b=writes(session={"PRIVATE": 2})).invoke({})
    assert len(traced.events("state.write")) == 2
    assert b"PRIVATE" not in traced.otlp()


@pytest.mark.parametrize(
    "argument",
    [
        lambda state: state,
        lambda state: {"session": "PRIVATE too"},
        lambda state: {"job": 1, "states": [dict(state)]},
        lambda state: {str(index): dict(state) for index in range(100)},
        lambda state: {1: {"session": "PRIVATE too"}, "1": None},
        lambda state: state["session"],
    ],
)
def test_a_send_holds_its_shape(traced, argument):
    made = builder([], State, work=writes(log=["done"]))
    made.add_conditional_edges(START, lambda state: Send("work", argument(state)))
    assert made.compile().invoke({"session": ["PRIVATE"]})["log"] == ["done"]
    assert b"PRIVATE" not in traced.otlp()


def test_commands_interrupts_tasks_and_notes_hold_its_shape(traced):
    @task
    def echo(state):
        return state

    def ask(state):
        otel_agents.observe("state", state)
        otel_agents.decision("why", state=state)
        echo(state).result()
        return Command(update={"session": "PRIVATE", "log": [interrupt(state)]})

    graph, config = chain(State, InMemorySaver(), ask=ask), thread()
    graph.invoke({"session": "PRIVATE"}, config)
    assert graph.invoke(Command(resume="yes", update={"session": "PRIVATE"}), config)["log"] == ["yes"]
    assert b"PRIVATE" not in traced.otlp()


@pytest.mark.parametrize(("outer", "inner"), [(State, State), (State, Plain), (Plain, State)])
def test_a_subgraph_holds_its_shape(traced, outer, inner):
    given = {"session": "PRIVATE"} if outer is State else {}
    chain(outer, team=chain(inner, a=writes(session="PRIVATE too"))).invoke(given)
    assert traced.rebuilt_state()["session"] == shape("str", 11)
    assert b"PRIVATE" not in traced.otlp()


def test_a_default_is_a_shape_too(traced):
    @dataclasses.dataclass
    class Defaulted:
        session: Annotated[str, UntrackedValue] = "PRIVATE"
        n: int = 0

    chain(Defaulted, a=writes(n=1)).invoke({"n": 0})
    rule = invariant(lambda run: run.state["session"] == "PRIVATE", name="r")
    assert traced.judge_stored(rule) == [("r", "unknown")]
    assert b"PRIVATE" not in traced.otlp()


@pytest.mark.parametrize("value", [None, 0, "", "PRIVATE", ["PRIVATE"]])
def test_a_live_rule_sees_the_value_and_a_stored_one_is_unknown(traced, value):
    rule = invariant(lambda run: run.state["session"] != value, name="r")
    traced.instrument(rule)
    chain(State, a=writes(session=value, log=[1])).invoke({})
    beside = invariant(lambda run: run.state["log"] == [1], name="beside")
    assert traced.verdicts() == [("r", "violated")]
    assert traced.judge_stored(rule, beside) == [("r", "unknown"), ("beside", "held")]
    assert b"PRIVATE" not in traced.otlp()


@pytest.mark.parametrize(("session", "secret"), [({"password": "fakeword"}, "fakeword"), ("Fake1" * 4, "Fake1" * 4)])
def test_a_credential_in_it_is_hidden_in_an_error(traced, session, secret):
    def call(state):
        raise PermissionError(f"{secret} was refused")

    with pytest.raises(PermissionError):
        chain(State, call=call).invoke({"session": session})
    assert traced.stored().steps[0].attempts[0].error.message == "[redacted] was refused"
