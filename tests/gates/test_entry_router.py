"""Calls that a conditional edge from START makes, before the first step."""

import asyncio
import base64
import contextlib
import contextvars
import json
import random
import threading
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import HumanMessage
from langgraph.channels import UntrackedValue
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

import otel_agents
from otel_agents import InvariantViolation, invariant
from otel_agents.invariants import at_most, budget, called, precedes
from tests.gates.support import HELLO, THREAD, Clerk, ainvoke, both_ways, invoke, prebuilt, refunds, small
from tests.support.commands import cli
from tests.support.graphs import chain
from tests.support.internals import judge
from tests.support.otlp import as_document

PRICES = {"house-1": {"input": 100, "output": 100}}


def think(state=None):
    Clerk(turns=[]).invoke([HumanMessage("Where to?")])


def routed(route, saver=None, schema=MessagesState, name="app", **nodes):
    """`route` runs as the entry router, and then the nodes run in order."""
    nodes = nodes or {"answer": think}
    builder = StateGraph(schema).add_sequence(list(nodes.items()))
    builder.add_conditional_edges(START, lambda state: (route(state), next(iter(nodes)))[1])
    return builder.compile(saver, name=name)


def pause(state):
    interrupt("Go on?")


def loaded(traced, folder):
    """The last run, joined to the earlier ones of its thread."""
    (path := folder / "spans.json").write_text(json.dumps(as_document(traced.spans)))
    return otel_agents.load_run(source=str(path))


def seeing(seen, read=lambda run: [call.node for call in run.model_calls], **options):
    return invariant(lambda run: seen.append(read(run)) or True, name="seeing", **options)


@both_ways
@pytest.mark.parametrize("model_spans", [True, False])
def test_they_are_calls_of_the_run(traced, desk, run, model_spans):
    def summary(run):
        calls = [(call.node, call.step) for call in run.model_calls], [call.result for call in run.tool_calls]
        return *calls, run.usage, run.trajectory, len(run.steps), run.complete

    traced.instrument(seeing(live := [], summary), prices=PRICES, model_spans=model_spans)
    run(routed(lambda state: (think(), desk.verify.invoke({}))))
    expected = [("__start__", 0), ("answer", 1)], ["verified"], (1800, 200, pytest.approx(0.2)), [("answer",)], 1, True
    assert live[0] == summary(traced.stored()) == expected
    assert [span.name for span in traced.of_kind("node")] == ["node answer"]
    assert traced.top.attributes["otel_agents.usage.cost"] == pytest.approx(0.2)
    assert traced.count("usage.cost") == pytest.approx(0.2)
    if model_spans:
        assert traced.of_kind("model")[0].parent.span_id == traced.top.context.span_id


def test_a_router_that_calls_nothing_leaves_no_mark(traced):
    def route(state):
        otel_agents.decision("It is the only way.", confidence=1)
        assert otel_agents.current_run() is None

    invoke(routed(route, answer=lambda state: None))
    assert [event.name for event in traced.top.events] == ["otel_agents.state.diff", "otel_agents.input"]
    assert (len(traced.spans), traced.stored().decisions) == (2, [])


@both_ways
@pytest.mark.parametrize("limit", [0, 1, 2])
def test_a_budget_counts_them_once(traced, run, limit):
    traced.instrument(rule := budget(model_calls=limit, enforce=True))
    with pytest.raises(InvariantViolation, match=f"{limit + 1} model calls?, where the budget is {limit}"):
        run(routed(lambda state: (think(), think())))
    assert (len(traced.stored().model_calls), traced.stored().complete) == (limit, True)
    assert [verdict for _, verdict in traced.judge_stored(rule)] == ["held"] * limit + ["violated"]


@pytest.mark.parametrize(("way", "has_id"), [("raise", True), ("deny", True), ("deny", False), ("ask", True)])
def test_a_gate_judges_them(traced, desk, way, has_id):
    def route(state):
        for amount in (5, 500):
            call = {"type": "tool_call", "id": str(amount), "name": "refund", "args": {"amount": amount}}
            results.append(desk.refund.invoke(call if has_id else call["args"]))

    traced.instrument(rule := small(on_violation=way))
    results, is_denied = [], way == "deny" and has_id
    with contextlib.nullcontext() if is_denied else pytest.raises(InvariantViolation, match="at most 100"):
        invoke(routed(route, InMemorySaver()))
    assert desk.ran == [5]
    assert not is_denied or results[1].status == "error"
    assert traced.judge_stored(rule) == [("small", "held"), ("small", "violated")]


def test_the_state_is_unknown_there_and_the_input_is_known(traced, desk):
    on_state = invariant(lambda run: not run.state.get("messages"), name="state", before=called("verify"))
    on_input = invariant(lambda run: len(run.input["messages"]) == 1, name="input", after=called("verify"))
    traced.instrument(on_state, on_input)
    invoke(routed(lambda state: desk.verify.invoke({})))
    assert (
        sorted(traced.verdicts())
        == sorted(traced.judge_stored(on_state, on_input))
        == [("input", "held"), ("state", "unknown")]
    )


@pytest.mark.parametrize("within", ["run", "request"])
def test_a_gate_on_the_first_node_sees_them(traced, desk, within):
    rule = at_most(called("verify"), 0, before="answer", enforce=True, within=within)
    traced.instrument(rule)
    with pytest.raises(InvariantViolation, match="1 call of verify, where at most 0 are"):
        invoke(routed(lambda state: desk.verify.invoke({})))
    assert [verdict for _, verdict in traced.judge_stored(rule)] == ["violated"]


@both_ways
@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("where", ["top", "subgraph", "router"])
@pytest.mark.parametrize("restarts", [False, True])
def test_they_count_after_a_pause(traced, desk, run, tmp_path, durability, where, restarts):
    def route(state):
        if where != "router" or not desk.ran:
            think(), desk.verify.invoke({})
        if where == "router":
            pause(state)

    def pay(state):
        desk.refund.invoke({"amount": 1})

    def counts(run):
        return len(run.model_calls), [call.name for call in run.tool_calls]

    seen, saver = [], InMemorySaver()
    rules = (
        precedes(called("verify"), called("refund"), enforce=True),
        seeing(seen, counts, before=called("refund"), enforce=True),
    )
    app = routed(route, None if where == "subgraph" else saver, wait=pause, again=pause, pay=pay)
    if where == "subgraph":
        app = StateGraph(MessagesState).add_node("team", app).add_edge(START, "team").compile(saver)
    traced.instrument(*rules)
    run(app, durability=durability)
    for _ in range(2 + (where == "router")):
        if restarts:
            traced.restart(*rules)
        run(app, Command(resume="yes"), durability=durability)
    assert (desk.ran, seen) == (["verify", 1], [(1, ["verify"])])
    assert counts(loaded(traced, tmp_path)) == (1, ["verify", "refund"])


@pytest.mark.parametrize("in_router", [False, True])
@pytest.mark.parametrize("restarts", [False, True])
def test_with_no_gate_only_the_same_process_knows_them(traced, restarts, in_router):
    def route(state):
        think()
        if in_router:
            pause(state)

    traced.instrument(rule := seeing(seen := []))
    app = routed(route, InMemorySaver())
    invoke(app, interrupt_before=["answer"])
    if restarts:
        traced.restart(rule)
    invoke(app, Command(resume="yes") if in_router else None)
    assert traced.verdicts() == [("seeing", "unknown" if restarts else "held")]
    assert restarts or seen == [["__start__"] * (1 + in_router) + ["answer"]]


def test_a_later_turn_of_the_thread_counts_them(traced, desk, tmp_path):
    app = routed(lambda state: desk.refund.invoke({"amount": 1}), InMemorySaver())
    for turn in range(3):
        traced.restart(rule := at_most(called("refund"), 2, within="thread", enforce=True))
        with pytest.raises(InvariantViolation, match="3 calls") if turn == 2 else contextlib.nullcontext():
            invoke(app)
    assert (desk.ran, [each.verdict for each in judge(loaded(traced, tmp_path), [rule])]) == ([1, 1], ["violated"])


@both_ways
def test_an_agent_that_the_router_invokes_is_part_of_the_request(traced, desk, run):
    def above(run):
        return len(run.parent.model_calls), run.parent.trajectory

    rule = seeing(seen := [], above, before=called("refund"))
    traced.instrument(rule, budget(model_calls=3, enforce=True), prices=PRICES)
    clerk = prebuilt(desk.tools, [refunds(1)])
    with pytest.raises(InvariantViolation, match="4 model calls"):
        run(routed(lambda state: (think(), clerk.invoke(HELLO))))
    (stored,) = traced.stored_runs()
    assert [call.agent for call in stored.model_calls] == ["__start__", "clerk", "clerk"]
    assert stored.complete
    assert traced.top.attributes["otel_agents.usage.cost"] == pytest.approx(0.3)
    traced.judge_stored(rule)
    assert seen == [(2, [])] * 2


def test_the_decisions_of_such_a_graph_last_through_a_pause(traced, tmp_path):
    inner = chain(pick=lambda state: otel_agents.decision("It is a refund.", choice="refund"))
    rule = seeing(seen := [], lambda run: [each.choice for each in run.decisions], before="answer", enforce=True)
    app = routed(lambda state: inner.invoke({}), InMemorySaver(), wait=pause, answer=think)
    for given in (HELLO, Command(resume="yes")):
        traced.restart(rule)
        invoke(app, given)
    judge(loaded(traced, tmp_path), [rule])
    assert seen == [["refund"]] * 2


def test_a_thread_with_the_routers_config_counts_until_the_router_ends(traced, desk):
    def route(state, config):
        kept.append(contextvars.copy_context())
        (thread := threading.Thread(target=desk.refund.invoke, args=({"amount": 1}, config))).start()
        thread.join()
        return "late"

    kept = []
    traced.instrument(small())
    builder = StateGraph(MessagesState).add_node("late", lambda state: kept[0].run(desk.refund.invoke, {"amount": 2}))
    with pytest.raises(InvariantViolation, match="has ended"):
        invoke(builder.add_conditional_edges(START, route).compile())
    assert desk.ran == [call.arguments["amount"] for call in traced.stored().tool_calls] == [1]


def test_a_run_that_is_cancelled_in_its_router_is_whole(traced, desk):
    async def route(state):
        await desk.verify.ainvoke({})
        asyncio.get_running_loop().call_later(0.01, running[0].cancel)
        await desk.look.ainvoke({})
        return END

    async def main():
        running.append(asyncio.create_task(app.ainvoke(HELLO)))
        await asyncio.wait(running)

    running, app = [], StateGraph(MessagesState).add_conditional_edges(START, route).compile()
    asyncio.run(main())
    stored = traced.stored()
    assert (stored.outcome, stored.complete) == ("cancelled", True)
    assert [call.name for call in stored.tool_calls][:1] == ["verify"]


def test_hidden_values_of_the_input_stay_hidden(traced):
    class Account(TypedDict):
        card: str
        api_key: str
        session: Annotated[str, UntrackedValue(str)]

    def route(state):
        Clerk(turns=[]).invoke([HumanMessage(" ".join(state.values()))])
        chain(look=lambda state: None).invoke({"log": [state["card"], state["api_key"]]})

    given = {"card": "4111-card-0001", "api_key": "open-sesame-0002", "session": "session-0003"}
    traced.instrument(seeing([], lambda run: run.model_calls[0].prompt, before="answer", enforce=True), redact=["card"])
    invoke(app := routed(route, InMemorySaver(), Account), given)
    assert not [name for name in ("card", "api_key") if given[name].encode() in traced.otlp()]
    kept = [each.metadata.get("__otel_agents__", "") for each in app.get_state_history(THREAD)]
    (body,) = (base64.b64decode(json.loads(text)["router"]["body"][1]) for text in kept if '"router"' in text)
    assert b"prompt" in body
    assert not [text for text in given.values() if text.encode() in body]


@pytest.mark.parametrize("lost", ["model", "run", "event"])
def test_a_trace_that_lost_part_of_them_is_incomplete(traced, lost):
    traced.instrument()
    invoke(routed(lambda state: (think(), chain(look=lambda state: None).invoke({})), answer=lambda state: None))
    spans = [span for span in traced.spans if span not in traced.of_kind(lost)[:1]]
    if lost == "event":
        spans[-1]._events = [event for event in spans[-1].events if event.name != "otel_agents.entry"]
    assert traced.judge_stored(budget(model_calls=9), spans=spans)[-1:] == [("budget", "unknown")]
    assert not traced.stored_runs(spans)[0].complete


@pytest.mark.parametrize("seed", range(15))
def test_live_and_stored_verdicts_agree(traced, desk, seed):
    def work(depth):
        choices = [think, lambda: desk.verify.invoke({}), lambda: desk.refund.invoke({"amount": 1})]
        choices += [lambda: graph(depth + 1).invoke(HELLO)] * 2 * (depth < 2)
        for _ in range(chance.randrange(4)):
            (chosen := chance.choice(choices))()
            made.append(chosen is think)

    def graph(depth):
        return routed(lambda state: work(depth), answer=lambda state: work(depth))

    def said(verdicts):
        return sorted((each.invariant, each.step, each.verdict, each.message) for each in verdicts)

    def counts(run):
        return otel_agents.Violation(f"{len(run.tool_calls)} {len(run.root.model_calls)} {len(run.state)}")

    chance, made = random.Random(seed), []
    rules = [
        budget(model_calls=0, tool_calls=0),
        precedes(called("verify"), called("refund"), before=called("refund")),
        at_most(called("refund"), 0, before=called("refund"), within="run"),
        invariant(counts, name="at_a_call", after=called("*")),
        invariant(counts, name="at_a_node", before="answer", within="request"),
    ]
    traced.instrument(*rules)
    chance.choice([invoke, ainvoke])(graph(0))
    (stored,) = traced.stored_runs()
    assert (len(stored.model_calls), len(stored.tool_calls)) == (sum(made), len(desk.ran))
    live, again = (
        [each for each in found if each.verdict != "held"] for found in (stored.verdicts, judge(stored, rules))
    )
    assert said(live) == said(again)


def test_the_commands_show_them_and_the_agents_that_the_router_ran(desk):
    clerk, helper = prebuilt(desk.tools, [refunds(500)]), otel_agents.traceable(think)
    otel_agents.instrument(invariants=[small(on_violation="deny")])
    invoke(routed(lambda state: (desk.verify.invoke({}), clerk.invoke(HELLO), helper({}))))
    otel_agents.uninstrument()
    shown, text = cli("show", "last", "--json").json, cli("show", "last").out
    assert (shown["usage"]["input_tokens"], shown["violations"], shown["complete"]) == (3600, ["small"], True)
    assert [each["graph"] for each in shown["entry"]["subgraphs"]] == ["clerk", "think"]
    assert [each.graph for each in otel_agents.load_run().subgraphs] == ["clerk", "think"]
    assert all(words in text for words in ("entry router", "verify", "ran clerk"))
    assert "The entry router ran <b>clerk" in cli("report", "last", "-o", "-").out


def test_a_call_that_another_instrumentation_traces_counts(traced):
    def route(state):
        found = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "small", "gen_ai.usage.input_tokens": 7}
        traced.provider.get_tracer("sdk").start_span("chat small", attributes=found).end()

    invoke(routed(route))
    assert [call.input_tokens for call in traced.stored().model_calls] == [7, 900]
