"""A stored resumed run gets the history that it had live, or none."""

import contextlib

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.types import Command, interrupt

import otel_agents
from tests.reading.damage import RULES
from tests.reading.support import play_order, recording, verdicts
from tests.support.commands import cli
from tests.support.graphs import chain, logs, thread
from tests.support.otlp import save, spans_of, with_spans


def asks(state):
    return {"value": interrupt("well?")}


def asks_twice(state):
    return {"value": [interrupt("first?"), interrupt("second?")]}


def saved(**nodes):
    return chain(checkpointer=InMemorySaver(), name="outer", **nodes)


def two_pauses():
    graph, config = saved(a=logs("a"), ask=asks, b=logs("b"), again=asks_twice, c=logs("c")), thread()
    for given in ({"n": 1}, Command(resume=1), Command(resume=2), Command(resume=3, update={"n": 5})):
        graph.invoke(given, config)


def second_turn():
    graph, config = saved(a=logs("a"), ask=asks), thread()
    for given in ({"n": 1}, Command(resume=1), {"n": 2}, Command(resume=2)):
        graph.invoke(given, config)


def abandoned_pause():
    graph, config = saved(a=logs("a"), ask=asks), thread()
    for given in ({"n": 1}, {"n": 2}, Command(resume=2)):
        graph.invoke(given, config)


def edited_at_a_breakpoint():
    graph, config = saved(a=logs("a"), b=logs("b"), c=logs("c")), thread()
    graph.invoke({"n": 1}, config, interrupt_before=["c"])
    graph.update_state(config, {"n": 9})
    graph.invoke(None, config)


def skipped_by_an_edit():
    graph, config = saved(a=logs("a"), ask=asks, c=logs("c")), thread()
    graph.invoke({"n": 1}, config)
    graph.update_state(config, {"value": 1}, as_node="ask")
    graph.invoke(None, config)


def retried_after_an_error():
    attempts = iter([0, 1])
    graph, config = saved(a=logs("a"), flaky=lambda state: {"n": 1 // next(attempts)}), thread()
    with contextlib.suppress(ZeroDivisionError):
        graph.invoke({"n": 1}, config)
    graph.invoke(None, config)


def paused_in_a_subgraph():
    graph, config = saved(a=logs("a"), sub=chain(name="inner", x=logs("x"), ask=asks, y=logs("y"))), thread()
    graph.invoke({"n": 1}, config)
    graph.invoke(Command(resume=1), config)


def paused_between_tasks():
    @task
    def fetch(n):
        otel_agents.decision("nearest", choice=n)
        return n

    @entrypoint(checkpointer=InMemorySaver())
    def outer(n):
        return [fetch(n).result(), interrupt("well?"), fetch(n + 1).result()]

    config = thread()
    outer.invoke(1, config)
    outer.invoke(Command(resume=1), config)


def history_of(run):
    states = [dict(step.state) for step in run.steps]
    return list(run.trajectory), run.input, [decision.choice for decision in run.decisions], states


@pytest.mark.parametrize(
    "story",
    [
        two_pauses,
        second_turn,
        abandoned_pause,
        edited_at_a_breakpoint,
        skipped_by_an_edit,
        retried_after_an_error,
        paused_in_a_subgraph,
        paused_between_tasks,
    ],
)
def test_stored_history_is_the_live_one(story):
    live = {}

    def remember(run):
        live[run.id] = history_of(run)
        return True

    graphs = ("outer", "inner", "LangGraph")
    with recording(invariants=[otel_agents.invariant(remember, graph=name, name=name) for name in graphs]):
        story()
    assert cli("show", "last", "--json").json["resumed"] and otel_agents.load_run().id in live
    assert {run_id: history_of(otel_agents.load_run(run_id)) for run_id in live} == live


def test_earlier_gives_the_first_input_and_each_answer():
    with recording():
        second_turn()
        two_pauses()
    last = cli("show", "last", "--json").json
    first, *answered = (cli("show", run_id, "--json").json for run_id in last["earlier_runs"])
    assert (first["input"], first["earlier_runs"]) == ({"n": 1}, [])
    assert [run["command"]["resume"] for run in (*answered, last)] == [1, 2, 3]


def edited_twice():
    graph, config = saved(a=logs("a"), b=logs("b")), thread()
    graph.invoke({"n": 1}, config, interrupt_before=["b"])
    for n in (8, 9):
        graph.update_state(config, {"n": n})
    graph.invoke(None, config)


def replayed_from_the_middle():
    graph, config = saved(a=logs("a"), b=logs("b"), c=logs("c")), thread()
    graph.invoke({"n": 1}, config)
    graph.invoke(None, next(each for each in graph.get_state_history(config) if each.next == ("b",)).config)


def same_thread_id_on_another_checkpointer():
    graphs, config = [saved(a=logs("a"), ask=asks) for _ in range(2)], thread()
    otel_agents.uninstrument()
    graphs[0].invoke({"n": 1}, config)
    otel_agents.instrument()
    graphs[1].invoke({"n": 2}, config)
    graphs[0].invoke(Command(resume=1), config)


@pytest.mark.parametrize("story", [edited_twice, replayed_from_the_middle, same_thread_id_on_another_checkpointer])
def test_a_chain_that_is_not_certain_gives_no_history(story):
    with recording():
        story()
    assert cli("show", "last", "--json").json["earlier_runs"] == []
    with pytest.raises(otel_agents.UnknownValue, match="the run was resumed"):
        history_of(otel_agents.load_run())


def test_check_joins_and_an_export_keeps_the_chain():
    with recording():
        play_order()
    cli("export", "last", "-o", "t.json")
    for source in ([], ["--from", "t.json"]):
        (found,) = verdicts(cli("check", "last", "--invariants", RULES, "--json", *source))
        assert list(found.values()) == ["held"] * 8


def test_an_incomplete_earlier_run_gives_no_history(order, tmp_path):
    path = save(tmp_path / "t.json", with_spans(order, [s for s in spans_of(order) if s["name"] != "node plan"]))
    checked = cli("check", "last", "--invariants", RULES, "--from", path, "--json", expect=3)
    (found,) = verdicts(checked)
    assert (found["final_state"], found["all_ran"]) == ("held", "unknown") and "is incomplete" in checked.out
