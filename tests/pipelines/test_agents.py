"""One agent after another."""

import asyncio
import dataclasses
import functools
import inspect
import types
from typing import NamedTuple

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import otel_agents
from otel_agents import pipeline, traceable
from tests.support.tracing import Traced, attributes


@traceable
def add(state, by=1):
    otel_agents.decision("it was too low", choice="add", confidence=0.8)
    return {**state, "n": state["n"] + by}


@traceable(name="noter")
def note(state):
    state.setdefault("log", []).append(state["n"])


def test_agents_become_steps_with_diffs_and_decisions(traced):
    with pipeline("count", thread_id="t") as counting:
        state = add({"n": 1}, by=2)
        note(state)
    for run in (counting.run, traced.stored()):
        assert (run.graph, run.thread_id, run.outcome, run.complete) == ("count", "t", "ok", True)
        assert run.trajectory == [["add"], ["noter"]]
        assert (run.input, dict(run.state)) == ({"n": 1}, state)
        assert [step.nodes[0].writes for step in run.steps] == [{"n": 3}, {"log": [3]}]
        assert [(d.node, d.choice) for d in run.decisions] == [("add", "add")]
        assert run.hazards == []
    assert traced.rebuilt_state() == {"n": 3, "log": [3]}
    assert traced.one("node add").parent.span_id == traced.one("invoke_workflow count").context.span_id


def test_async_block_and_decorators(traced):
    @traceable
    async def double(state):
        await asyncio.sleep(0)
        with traced.provider.get_tracer("app").start_as_current_span("own"):
            return {**state, "n": state["n"] * 2}

    @pipeline("decorated")
    async def decorated(state):
        return await traceable(lambda state: double.__wrapped__(state), name="again")(await double(state))

    async def block():
        async with pipeline("block"):
            await double({"n": 1})

    assert inspect.iscoroutinefunction(double) and inspect.iscoroutinefunction(decorated)
    assert asyncio.run(decorated({"n": 1})) == {"n": 4}
    asyncio.run(block())
    assert [(run.graph, run.state["n"]) for run in traced.stored_runs()] == [("decorated", 4), ("block", 2)]
    assert traced.named("own")[1].parent.span_id == traced.one("node again").context.span_id


@dataclasses.dataclass
class Data:
    n: int


class Model(pydantic.BaseModel):
    n: int


class Plain:
    def __init__(self, n):
        self.n, self._private = n, object()

    @property
    def costly(self):
        raise AssertionError


class Slotted:
    __slots__ = ("n", "unset")

    def __init__(self, n):
        self.n = n


class Pair(NamedTuple):
    n: int


@pytest.mark.parametrize("cls", [Data, Model, Plain, Slotted, types.SimpleNamespace, Pair])
def test_any_kind_of_state(traced, cls):
    with pipeline("p"):
        state = traceable(lambda state: cls(n=state.n + 1), name="new")(cls(n=1))
        if cls is not Pair:
            traceable(lambda state: setattr(state, "n", 3), name="edit")(state)
    assert list(traced.rebuilt_states().values()) == [{"n": n} for n in range(1, state.n + 1)]


def test_a_state_without_fields(traced):
    with pipeline("p"):
        traceable(lambda text: text.upper())("abc")
    assert traced.rebuilt_state() == {"state": "ABC"}


def test_a_state_that_changes_class(traced):
    with pipeline("p"):
        traceable(lambda state: None, name="read")(traceable(lambda state: Model(n=2), name="convert")(Data(1)))
    assert traced.stored().visits("convert")[0].writes == {"n": 2}


def test_methods_partials_and_callable_objects(traced):
    class Agent:
        @traceable
        def method(self, state):
            state["method"] = True

        def __call__(self, model, state):
            state["object"] = model

    state = {}
    with pipeline("p"):
        Agent().method(state=state)
        traceable(Agent())("a model", state)
        traceable(functools.partial(add.__wrapped__, by=5))({**state, "n": 0})
        traceable(add, name="renamed")({**state, "n": 5})
    assert traced.stored().trajectory == [["method"], ["Agent"], ["add"], ["renamed"]]
    assert traced.rebuilt_state() == {"method": True, "object": "a model", "n": 6}


def test_the_pipelines_own_edits_are_no_agents(traced):
    with pipeline("p"):
        state = add({"n": 1})
        state["n"] = 10
        note(state)
        state["done"] = True
    run = traced.stored()
    assert (run.state_after("add")["n"], run.state_before("noter")["n"]) == (2, 10)
    assert run.visits("noter")[0].writes == {"log": [10]}
    assert [attributes(span)["reducer"] for span in traced.of_kind("reducer")] == ["pipeline code"] * 2
    assert traced.rebuilt_state() == state


@pytest.mark.parametrize("in_place", [True, False])
def test_agents_that_return_only_their_changes_remove_nothing(traced, in_place):
    state = {"topic": "tea"}
    with pipeline("p"):
        for key in ("plan", "draft"):
            update = traceable(lambda state, key=key: {key: 1}, name=key)(state)
            state = state.update(update) or state if in_place else {**state, **update}
    assert list(traced.rebuilt_states().values())[1:] == [{"topic": "tea", "plan": 1}, state]


@pytest.mark.parametrize("update", [{"draft": "x"}, {"draft": "x", "status": "ok"}])
def test_the_last_agents_update_removes_nothing(traced, update):
    with pipeline("p"):
        state = {"topic": "tea", "status": "ok"}
        state.update(traceable(lambda state: update, name="a")(state))
    assert traced.rebuilt_state() == state


def test_an_agent_is_not_blamed_for_keys_that_were_not_passed_on(traced):
    write = traceable(lambda state: {"draft": "x"}, name="write")
    with pipeline("p"):
        write({"topic": "tea", "n": 1})
    assert traced.rebuilt_state() == {"topic": "tea", "n": 1, "draft": "x"}
    with pipeline("p"):
        note({"n": 1, **write({"topic": "tea", "n": 1})})
    assert "topic" in traced.stored().state_after("write")


def test_static_and_class_methods(traced):
    class Team:
        @traceable
        @staticmethod
        def first(state):
            return {**state, "first": True}

        @traceable
        @classmethod
        def second(cls, state):
            return {**state, "second": cls.__name__}

        @pipeline("p")
        @staticmethod
        def run(state):
            return Team().second(Team().first(state))

    assert Team().run({}) == traced.rebuilt_state() == {"first": True, "second": "Team"}


def test_an_agent_that_returns_a_future(traced):
    @pipeline("p")
    async def run():
        return await traceable(lambda state: asyncio.ensure_future(asyncio.sleep(0, 7)))({"n": 1})

    assert (asyncio.run(run()), traced.stored().complete) == (7, True)


def test_a_key_can_be_removed(traced):
    with pipeline("p"):
        note(traceable(lambda state: {"n": 2}, name="forget")({"n": 1, "big": "x"}))
    run = traced.stored()
    assert (dict(run.state_after("forget")), run.visits("forget")[0].writes) == ({"n": 2}, {"n": 2})


def test_a_result_that_is_no_state_is_the_output(traced):
    with pipeline("p"):
        assert traceable(lambda state: "left", name="route")({"n": 1}) == "left"
    assert (traced.stored().visits("route")[0].output, traced.rebuilt_state()) == ("left", {"n": 1})


@traceable
def broken(state):
    state["tried"] = True
    raise KeyError("no")


def test_an_agent_that_raises(traced):
    with pytest.raises(KeyError), pipeline("p"):
        broken({"n": 1})
    run = traced.stored()
    assert (run.outcome, run.visits("broken")[0].error.type, run.state["tried"]) == ("error", "KeyError", True)


def test_a_pipeline_that_catches_it_goes_on(traced):
    state = {"n": 1}
    with pipeline("p"):
        with pytest.raises(KeyError):
            broken(state)
        add(state)
    run = traced.stored()
    assert (run.outcome, run.ran("broken"), run.ran("add"), run.state["n"]) == ("ok", False, True, 2)


def test_an_agent_outside_any_pipeline_is_a_run_of_its_own(traced):
    add({"n": 1})
    assert (traced.stored().graph, traced.rebuilt_state()) == ("add", {"n": 2})


def test_tracing_off():
    with pipeline("p") as off:
        assert add({"n": 1}) == {"n": 2}
    assert off.run is None


def test_redaction_applies(traced):
    traced.instrument(redact=["ssn"])
    with pipeline("p"):
        add({"n": 1, "ssn": "078-05-1120", "api_key": "hunter2hunter2"})
    assert b"078-05" not in traced.otlp() and b"hunter2" not in traced.otlp()


def test_misuse_is_refused_where_it_is_written():
    def generator(state):
        yield state

    for wrap, wrong in ((traceable, "name"), (traceable, generator), (traceable, Plain), (pipeline, generator)):
        with pytest.raises(TypeError):
            wrap(wrong)


VALUES = st.recursive(st.integers(0, 3), lambda inner: st.lists(inner, max_size=3), max_leaves=5)
MOVES = st.tuples(st.sampled_from(["copy", "edit", "code"]), st.sampled_from("abc"), st.none() | VALUES)


@given(st.lists(MOVES, max_size=8))
def test_every_agent_is_recorded_with_what_it_received(moves):
    def edit(state, key, value):
        state.pop(key, None) if value is None else state.update({key: value})
        return state

    traced, state, received = Traced().instrument(), {"kept": 1}, []
    with pipeline("p"):
        for how, key, value in [("edit", "a", 0), *moves]:
            if how == "code":
                edit(state, key, value)
            else:
                received.append(dict(state))
                state = traceable(lambda s, h, *move: edit(dict(s) if h == "copy" else s, *move))(
                    state, how, key, value
                )
    assert [dict(visit.input) for visit in traced.stored().visits("<lambda>")] == received
    assert traced.rebuilt_state() == state
