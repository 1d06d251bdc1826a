"""Gates, and what rules know of a thread that was paused and resumed."""

import asyncio
import pickle

import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START
from langgraph.types import Command, RetryPolicy, Send, interrupt
from opentelemetry.trace import StatusCode

import otel_agents
from otel_agents import InvariantViolation, invariant
from otel_agents.invariants import at_most, conserved, merged, min_confidence, must_run, no_hazards, precedes
from tests.support.graphs import builder, chain, logs, thread, writes
from tests.support.tracing import attributes

GATE = invariant(lambda run: run.state["n"] <= 100, name="fits", before="apply", enforce=True)


@pytest.fixture(params=["sync", "async"])
def call(request):
    if request.param == "sync":
        return lambda graph, *args, **options: graph.invoke(*args, **options)
    return lambda graph, *args, **options: asyncio.run(graph.ainvoke(*args, **options))


def asks(state):
    return {"value": interrupt("go on?")}


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_gate_stops_the_whole_step_until_the_state_is_corrected(traced, call, durability):
    edges = [(START, "plan"), ("plan", "apply"), ("plan", "notify")]
    graph = builder(edges, plan=writes(n=102), apply=logs("apply"), notify=logs("notify")).compile(InMemorySaver())
    traced.instrument(GATE)
    config = thread()
    for given in ({}, None):
        with pytest.raises(InvariantViolation, match="fits was violated") as stopped:
            call(graph, given, config, durability=durability)
        assert traced.top.status.status_code is StatusCode.ERROR
        assert (attributes(traced.top)["outcome"], attributes(traced.top)["violated"]) == ("error", True)
        assert traced.judge_stored(GATE) == [("fits", "violated")]
    assert [span.name for span in traced.of_kind("node")] == ["node plan"]
    assert pickle.loads(pickle.dumps(stopped.value)).verdicts[0].enforced

    graph.update_state(config, {"n": 100})
    assert call(graph, None, config, durability=durability)["log"] == ["apply", "notify"]
    assert traced.verdicts() == [("fits", "held")]


@pytest.mark.parametrize("check", [lambda run: None, lambda run: bool(run.state_before("a"))], ids=["error", "unknown"])
def test_a_gate_also_stops_when_it_cannot_decide(traced, check):
    graph, config = chain(checkpointer=InMemorySaver(), a=writes(), ask=asks, apply=logs("apply")), thread()
    traced.instrument(invariant(check, before="apply", enforce=True))
    graph.invoke({}, config, durability="exit")
    traced.restart(invariant(check, before="apply", enforce=True))
    with pytest.raises(InvariantViolation):
        graph.invoke(Command(resume=1), config)
    assert not traced.named("node apply")
    assert attributes(traced.top)["violated"] is False


def test_a_gate_is_not_retried_and_the_run_is_tagged_even_if_the_app_catches_it(traced):
    inner = chain(plan=writes(n=102), apply=writes())

    def forgiving(state):
        with pytest.raises(InvariantViolation):
            chain(team=(inner, {"retry_policy": RetryPolicy(initial_interval=0)})).invoke({})

    traced.instrument(GATE)
    chain(forgiving=forgiving).invoke({})
    assert len(traced.named("node team")) == 1
    assert (attributes(traced.top)["outcome"], attributes(traced.top)["violations"]) == ("ok", ("fits",))


def test_report_only_opens_every_gate_whatever_the_code_says(traced, monkeypatch):
    monkeypatch.setenv("OTEL_AGENTS_REPORT_ONLY", "true")
    traced.instrument(GATE, report_only=False)
    assert chain(plan=writes(n=102), apply=logs("apply")).invoke({})["log"] == ["apply"]
    assert traced.verdicts() == [("fits", "violated")]


def test_a_gate_stops_a_task_as_it_is_scheduled(traced):
    paid = []

    @task
    def pay(amount):
        paid.append(amount)

    @entrypoint()
    def flow(amounts):
        return [pay(amount).result() for amount in amounts]

    @entrypoint()
    async def aflow(amounts):
        return [await pay(amount) for amount in amounts]

    rule = invariant(lambda run: run.pending[0].input["args"][0] < 100, name="small", before="pay", enforce=True)
    traced.instrument(rule)
    for start in (flow.invoke, lambda amounts: asyncio.run(aflow.ainvoke(amounts))):
        with pytest.raises(InvariantViolation):
            start([5, 500, 7])
        assert sorted(traced.verdicts()) == traced.judge_stored(rule) == [("small", "held"), ("small", "violated")]
    assert paid == [5, 5]


def test_a_paused_run_has_not_broken_a_rule_about_its_end(traced, call):
    graph, config = chain(checkpointer=InMemorySaver(), ask=asks, last=writes()), thread()
    traced.instrument(must_run("last", name="r"), invariant(lambda run: run.ran("last"), name="own"))
    call(graph, {}, config)
    assert traced.verdicts() == []
    call(graph, Command(resume=1), config)
    assert traced.verdicts() == [("r", "held"), ("own", "held")]


def test_a_resumed_run_knows_its_history_from_the_checkpoints_alone(traced, call):
    made = builder(
        [(START, "split"), ("work", "ask"), ("ask", "last")],
        split=writes(n=7),
        work=logs("w"),
        ask=asks,
        last=writes(n=8),
    )
    graph = made.add_conditional_edges("split", lambda state: [Send("work", 1), Send("work", 2)]).compile(
        InMemorySaver()
    )
    config, seen = thread(), []
    call(graph, {"n": 1}, config)
    rules = [
        invariant(
            lambda run: not seen.append((run.input, run.trajectory, [v.input for v in run.visits("work")])), name="look"
        ),
        precedes("split", "last", name="order"),
        precedes(merged("log"), "last", name="merge"),
        at_most("work", 1, name="once"),
        conserved(lambda state: state["n"], since="split", name="same"),
    ]
    traced.restart(*rules)
    call(graph, Command(resume=1), config)
    assert seen == [({"n": 1}, [("split",), ("work", "work"), ("ask",), ("last",)], [1, 2])]
    assert dict(traced.verdicts()) == {
        "look": "held",
        "order": "held",
        "merge": "held",
        "once": "violated",
        "same": "violated",
    }
    assert {verdict for _, verdict in traced.judge_stored(*rules)} == {"unknown"}, "the trace alone lacks that history"


def test_history_starts_at_the_threads_last_fresh_input(traced):
    made = builder([("check", "ask"), ("ask", "apply")], check=writes(), ask=asks, apply=writes())
    made.add_conditional_edges(START, lambda state: "check" if state["n"] else "ask")
    graph, config = made.compile(InMemorySaver()), thread()
    traced.instrument(precedes("check", "apply", name="r"))
    for careful, verdict in ((1, "held"), (0, "violated")):
        graph.invoke({"n": careful}, config)
        graph.invoke(Command(resume=1), config)
        assert traced.verdicts() == [("r", verdict)]


def test_update_state_is_no_visit(traced):
    graph, config = chain(checkpointer=InMemorySaver(), a=writes(), ask=asks, last=writes()), thread()
    traced.instrument(must_run("ask", name="ask"), must_run("a", name="a"))
    graph.invoke({}, config)
    graph.update_state(config, {"value": "skipped"}, as_node="ask")
    graph.invoke(None, config)
    assert dict(traced.verdicts()) == {"a": "held", "ask": "violated"}


def test_with_gaps_in_history_only_rules_that_read_it_are_unknown(traced, call):
    graph, config = chain(checkpointer=InMemorySaver(), a=writes(n=1), ask=asks, last=writes()), thread()
    traced.instrument(
        precedes("a", "last", name="order"),
        must_run("last", name="ran"),
        invariant(lambda run: run.state["n"] == 1, name="n"),
    )
    call(graph, {}, config, durability="exit")
    call(graph, Command(resume=1), config, durability="exit")
    assert dict(traced.verdicts()) == {"order": "unknown", "ran": "held", "n": "held"}


def test_a_subgraph_has_its_own_history(traced, call):
    graph, config = chain(checkpointer=InMemorySaver(), team=chain(check=writes(), ask=asks, apply=writes())), thread()
    call(graph, {}, config)
    traced.restart(precedes("check", "apply", name="r"))
    call(graph, Command(resume=1), config)
    assert traced.verdicts() == [("r", "held")]


@pytest.mark.parametrize(("restarted", "verdict"), [(False, "violated"), (True, "unknown")])
def test_decisions_before_a_pause_are_known_only_to_the_process_that_made_them(traced, restarted, verdict):
    def unsure(state):
        otel_agents.decision("a guess", confidence=0.2)

    made = builder([(START, "unsure"), ("unsure", "ask")], unsure=unsure, ask=asks, human=writes())
    graph, config, rule = made.compile(InMemorySaver()), thread(), min_confidence(0.5, "human", name="r")
    traced.instrument(rule)
    graph.invoke({}, config)
    if restarted:
        traced.restart(rule)
    graph.invoke(Command(resume=1), config)
    assert traced.verdicts() == [("r", verdict)]


@pytest.mark.parametrize("restarted", [False, True])
def test_a_gate_on_hazards_is_not_passed_by_resuming(traced, restarted):
    graph, config = chain(checkpointer=InMemorySaver(), a=writes(typo=1), apply=writes()), thread()
    gate = no_hazards(before="apply", enforce=True)
    traced.instrument(gate)
    for given in ({}, None):
        with pytest.raises(InvariantViolation):
            graph.invoke(given, config)
        if restarted:
            traced.restart(gate)


def test_tasks_keep_their_order_across_a_pause(traced):
    @task
    def check():
        pass

    @task
    def apply():
        pass

    @entrypoint(checkpointer=InMemorySaver())
    def flow(_):
        check().result()
        interrupt("go on?")
        apply().result()

    config = thread()
    flow.invoke(1, config)
    traced.restart(precedes("check", "apply", name="r", before="apply", enforce=True), at_most("check", 1, name="once"))
    flow.invoke(Command(resume=1), config)
    assert dict(traced.verdicts()) == {"r": "held", "once": "held"}


@pytest.mark.parametrize(("restarted", "verdict"), [(False, "held"), (True, "unknown")])
def test_the_calls_of_a_restored_task_are_remembered_or_unknown(traced, restarted, verdict):
    @task
    def check():
        pass

    @task
    def prepare():
        check().result()

    @task
    def pay():
        pass

    @entrypoint(checkpointer=InMemorySaver())
    def flow(_):
        prepare().result()
        interrupt("go on?")
        interrupt("sure?")
        pay().result()

    config, rules = (
        thread(),
        (must_run("check", name="ran"), precedes("check", "pay", name="order"), at_most("pay", 1, name="once")),
    )
    traced.instrument(*rules)
    flow.invoke(1, config)
    flow.invoke(Command(resume=1), config)
    if restarted:
        traced.restart(*rules)
    flow.invoke(Command(resume=1), config)
    assert dict(traced.verdicts()) == {"ran": verdict, "order": verdict, "once": "held"}
    assert traced.stored().complete


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(("restarted", "verdict"), [(False, "violated"), (True, "unknown")])
def test_a_tool_that_runs_again_on_a_resume_is_counted_twice(traced, nested, restarted, verdict):
    @tool
    def refund() -> str:
        """Refund."""
        return "done"

    def careless(state):
        refund.invoke({})
        interrupt("all right?")

    seen = []
    rule = invariant(lambda run: not seen.append(len(run.tool_calls)) and seen[-1] <= 1, name="once")
    graph, config = chain(checkpointer=InMemorySaver(), node=chain(inner=careless) if nested else careless), thread()
    traced.instrument(rule)
    graph.invoke({}, config)
    if restarted:
        traced.restart(rule)
    graph.invoke(Command(resume=1), config)
    assert (traced.verdicts(), seen) == ([("once", verdict)], [] if restarted else [2])


def test_a_node_that_finished_before_an_update_state_and_runs_again_was_visited_twice(traced):
    made = builder(
        [(START, "fraud"), (START, "ask")], fraud=logs("fraud"), ask=lambda s: None if s.get("n") else asks(s)
    )
    graph, config = made.compile(InMemorySaver()), thread()
    traced.instrument(at_most("fraud", 1, name="once"))
    graph.invoke({}, config)
    graph.update_state(config, {"n": 1}, as_node="__start__")
    graph.invoke(None, config)
    assert [attributes(span)["outcome"] for span in traced.named("node fraud")] == ["ok", "ok"]
    assert traced.verdicts() == [("once", "violated")]


def test_resuming_in_the_same_process_does_not_read_the_thread_again(traced):
    class Counting(InMemorySaver):
        reads = 0

        async def aget_tuple(self, config):
            self.reads += 1
            return await super().aget_tuple(config)

    saver, config, seen = Counting(), thread(), []
    graph = builder([(START, "ask"), ("ask", "ask")], ask=asks).compile(saver)
    traced.instrument(invariant(lambda run: not seen.append(run.trajectory.count("ask")), after="ask"))
    for given in ({}, *(Command(resume=1) for _ in range(5))):
        asyncio.run(graph.ainvoke(given, config))
    assert (saver.reads, seen) == (6, [1, 2, 3, 4, 5])
