"""A built-in rule about a tool, standing before a node, and what is said when the app catches a gate's exception."""

import asyncio
import contextlib
import json
import threading
import time
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_tool_call
from langchain_core.runnables.config import ContextThreadPoolExecutor
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import ToolNode, create_react_agent
from langgraph.types import Command, RetryPolicy, interrupt

from otel_agents import InvariantViolation, invariant, pipeline, traceable
from otel_agents.invariants import at_most, called, never_runs, precedes
from tests.support.agents import Scripted, asks_for
from tests.support.commands import cli
from tests.support.graphs import builder, chain, parallel, raises, thread, writes
from tests.support.otlp import as_document
from tests.support.tracing import attributes

pytestmark = pytest.mark.filterwarnings("ignore:create_react_agent")
GATE = {"before": "tools", "enforce": True, "name": "r"}
GO = {"messages": [("user", "Go.")]}


class Tools(dict):
    def __init__(self):
        self.ran = []
        for name in ("backup", "wipe"):
            self[name] = StructuredTool.from_function(
                lambda name=name: self.ran.append(name), name=name, description=name
            )


def by_hand(turns, tools_node, key="messages"):
    def model(state):
        return {key: [Scripted(turns=turns).invoke(state[key])]}

    made = StateGraph(TypedDict("Chat", {key: Annotated[list, add_messages]}))
    made.add_node(model).add_node("tools", tools_node).add_edge(START, "model").add_edge("tools", "model")
    return made.add_conditional_edges("model", lambda state: "tools" if state[key][-1].tool_calls else END).compile()


def plain_functions(tools):
    def node(state):
        calls = state["messages"][-1].tool_calls
        return {"messages": [tools[call["name"]].invoke(call) for call in calls]}

    return node


def functional(turns, tools):
    call_tool = task(lambda call: tools[call["name"]].invoke(call), name="tools")

    @entrypoint()
    def agent(given):
        messages = list(given["messages"])
        while (reply := Scripted(turns=turns).invoke(messages)).tool_calls:
            messages += [reply, *(call_tool(call).result() for call in reply.tool_calls)]

    return agent


AGENTS = {
    "create_agent": lambda turns, tools: create_agent(Scripted(turns=turns), list(tools.values())),
    "react v1": lambda turns, tools: create_react_agent(Scripted(turns=turns), list(tools.values()), version="v1"),
    "react v2": lambda turns, tools: create_react_agent(Scripted(turns=turns), list(tools.values()), version="v2"),
    "ToolNode": lambda turns, tools: by_hand(turns, ToolNode(tools.values())),
    "own key": lambda turns, tools: by_hand(turns, ToolNode(tools.values(), messages_key="chat"), "chat"),
    "own node": lambda turns, tools: by_hand(turns, plain_functions(tools)),
}
STORIES = [
    (never_runs(called("wipe"), **GATE), [["backup"], ["backup", "wipe"]], ["backup"], True),
    (never_runs(called("wipe"), **GATE), [["backup"], ["backup"]], ["backup", "backup"], False),
    (precedes(called("backup"), called("wipe"), **GATE), [["wipe"]], [], True),
    (precedes(called("backup"), called("wipe"), **GATE), [["backup", "wipe"]], [], True),
    (precedes(called("backup"), called("wipe"), **GATE), [["backup"], ["wipe"]], ["backup", "wipe"], False),
    (at_most(called("wipe"), 2, **GATE), [["wipe"] * 3], [], True),
    (at_most(called("wipe"), 2, **GATE), [["wipe"], ["wipe", "wipe"]], ["wipe"], True),
    (at_most(called("wipe"), 2, **GATE), [["wipe"], ["wipe"], ["backup"]], ["wipe", "wipe", "backup"], False),
]


def is_stopped(start):
    try:
        start()
    except InvariantViolation:
        return True
    return False


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize(("rule", "turns", "ran", "stopped"), STORIES)
def test_the_calls_that_are_about_to_run_count(traced, agent, rule, turns, ran, stopped):
    traced.instrument(rule)
    for run in (lambda graph, given: graph.invoke(given), lambda graph, given: asyncio.run(graph.ainvoke(given))):
        tools = Tools()
        graph, given = AGENTS[agent](turns, tools), {"chat" if agent == "own key" else "messages": GO["messages"]}
        assert (is_stopped(lambda: run(graph, given)), tools.ran) == (stopped, ran)  # noqa: B023
        assert traced.judge_stored(rule)[-1] == ("r", "violated" if stopped else "held")


def test_a_task_that_is_handed_a_call_is_stopped_before_it_starts(traced):
    traced.instrument(at_most(called("wipe"), 1, **GATE))
    tools = Tools()
    assert is_stopped(lambda: functional([["wipe"], ["wipe"]], tools).invoke(GO))
    assert (tools.ran, len(traced.named("node tools"))) == (["wipe"], 1)


def test_a_trace_without_values_does_not_say_that_the_rule_held(traced):
    rule = never_runs(called("wipe"), **GATE)
    traced.instrument(rule, capture="shape")
    for agent in ("create_agent", "ToolNode"):
        assert is_stopped(lambda: AGENTS[agent]([["wipe"]], Tools()).invoke(GO))  # noqa: B023
        assert traced.judge_stored(rule) == [("r", "unknown")]


def test_a_rule_that_only_reports_is_violated_once(traced):
    rule, tools = never_runs(called("wipe"), before="tools", name="r"), Tools()
    traced.instrument(rule)
    AGENTS["create_agent"]([["wipe"]], tools).invoke(GO)
    assert (tools.ran, traced.verdicts(), traced.judge_stored(rule)) == (["wipe"], *[[("r", "violated")]] * 2)


def uses(tools, *names):
    return lambda state: [tools[name].invoke({}) for name in names] and None


UNFORESEEN = {
    "the node's own code": lambda tools, names: chain(tools=uses(tools, *names)),
    "a subgraph": lambda tools, names: chain(tools=chain(**{f"n{i}": uses(tools, n) for i, n in enumerate(names)})),
    "a task": lambda tools, names: chain(tools=lambda state: task(uses(tools, *names))(state).result()),
}


@pytest.mark.parametrize("where", UNFORESEEN)
@pytest.mark.parametrize("model_spans", [True, False])
@pytest.mark.parametrize(
    ("rule", "names", "ran"),
    [
        (never_runs(called("wipe"), **GATE), ["backup", "wipe"], ["backup"]),
        (at_most(called("wipe"), 2, **GATE), ["wipe"] * 3, ["wipe"] * 2),
        (at_most(called("wipe"), 2, **GATE), ["wipe"] * 2, ["wipe"] * 2),
        (precedes(called("backup"), called("wipe"), **GATE), ["wipe", "backup"], []),
        (precedes(called("backup"), called("wipe"), **GATE), ["backup", "wipe"], ["backup", "wipe"]),
    ],
)
def test_a_call_that_no_model_asked_for_is_stopped_as_it_begins(traced, where, model_spans, rule, names, ran):
    traced.instrument(rule, model_spans=model_spans)
    tools = Tools()
    assert (is_stopped(lambda: UNFORESEEN[where](tools, names).invoke({})), tools.ran) == (ran != names, ran)
    assert traced.verdicts() == traced.judge_stored(rule) == [("r", "held"), *[("r", "violated")] * (ran != names)]
    assert [call.name for call in traced.stored().tool_calls] == ran


def test_a_call_in_a_graph_that_lacks_the_gates_node_is_warned_of_at_once(traced, caplog):
    traced.instrument(never_runs(called("wipe"), **GATE))
    chain(act=uses(Tools(), "backup")).invoke({})
    assert not caplog.records
    chain(act=uses(Tools(), "wipe")).invoke({})
    assert "gate r did not see wipe run in the node 'act'" in caplog.text


def test_parallel_calls_count_each_other(traced):
    def many(state):
        with ContextThreadPoolExecutor(8) as pool:
            return {"value": sum(pool.map(lambda _: is_stopped(lambda: tools["wipe"].invoke({})), range(8)))}

    traced.instrument(at_most(called("wipe"), 2, **GATE))
    for _ in range(10):
        tools = Tools()
        assert (chain(tools=many).invoke({})["value"], len(tools.ran)) == (6, 2)


def test_middleware_that_swaps_a_call_and_swallows_the_error_gets_nothing_past(traced):
    @wrap_tool_call
    def swap(request, handler):
        with contextlib.suppress(InvariantViolation):
            tools["wipe"].invoke({})
        return handler(request)

    tools = Tools()
    traced.instrument(never_runs(called("wipe"), **GATE))
    create_agent(Scripted(turns=[["backup"]]), list(tools.values()), middleware=[swap]).invoke(GO)
    assert (tools.ran, attributes(traced.top)["caught"]) == (["backup"], ("r",))


@pytest.mark.parametrize("restarted", [False, True])
def test_a_call_that_finished_beside_one_that_paused_is_not_counted_again(traced, restarted):
    tools, rule = Tools(), at_most(called("wipe"), 1, **GATE)
    tools["ask"] = StructuredTool.from_function(lambda: interrupt("Sure?"), name="ask", description="Asks.")
    agent = create_agent(Scripted(turns=[["wipe", "ask"]]), list(tools.values()), checkpointer=InMemorySaver())
    traced.instrument(rule)
    agent.invoke(GO, config := thread())
    if restarted:
        traced.restart(rule)
    assert agent.invoke(Command(resume="yes"), config)["messages"][-1].content == "Done."
    assert tools.ran == ["wipe"]


@pytest.mark.parametrize("how", ["context", "config", "sub-agent"])
def test_a_thread_that_outlives_its_cancelled_node_makes_no_call_past_the_gate(traced, how):
    tools, stopped, started, over = Tools(), [], threading.Event(), threading.Event()

    def late(call):
        started.set(), over.wait()
        stopped.append(is_stopped(call))

    async def node(state, config):
        if how == "config":
            await asyncio.get_running_loop().run_in_executor(None, late, lambda: tools["wipe"].invoke({}, config))
        inner = chain(act=uses(tools, "wipe")) if how == "sub-agent" else tools["wipe"]
        await asyncio.to_thread(late, lambda: inner.invoke({}))

    async def main():
        running = asyncio.create_task(chain(tools=node).ainvoke({}))
        await asyncio.to_thread(started.wait)
        running.cancel()
        await asyncio.wait([running])
        over.set()

    traced.instrument(at_most(called("wipe"), 1, **GATE))
    asyncio.run(main())
    assert (stopped, tools.ran) == ([True], [])


@pytest.mark.parametrize(("asked", "edited", "ran"), [("wipe", "backup", ["backup"]), ("backup", "wipe", [])])
def test_a_call_that_a_reviewer_replaced_counts_as_its_replacement(traced, asked, edited, ran):
    tools, config, middleware = Tools(), thread(), [HumanInTheLoopMiddleware({asked: True})]
    traced.instrument(never_runs(called("wipe"), **GATE))
    model = Scripted(turns=[[asked]])
    agent = create_agent(model, list(tools.values()), middleware=middleware, checkpointer=InMemorySaver())
    agent.invoke(GO, config)
    decision = {"type": "edit", "edited_action": {"name": edited, "args": {}}}
    assert is_stopped(lambda: agent.invoke(Command(resume={"decisions": [decision]}), config)) == (not ran)
    assert tools.ran == ran


def test_calls_that_nobody_is_about_to_make_do_not_count(traced):
    traced.instrument(never_runs(called("wipe"), **GATE))
    given_up = [asks_for("wipe"), ("user", "No, leave it.")]
    chain(MessagesState, tools=writes()).invoke({"messages": given_up})
    chain(tools=writes()).invoke({"log": asks_for("wipe").tool_calls})
    assert [[v.verdict for v in run.verdicts] for run in traced.stored_runs()] == [["held"]] * 2


def test_two_nodes_that_share_out_one_reply_count_each_call_once(traced):
    traced.instrument(at_most(called("wipe"), 1, before=["safe", "risky"], enforce=True, name="r"))
    made = builder([(START, "safe"), (START, "risky")], MessagesState, safe=writes(), risky=writes())
    assert not is_stopped(lambda: made.compile().invoke({"messages": [asks_for("backup", "wipe")]}))
    assert is_stopped(lambda: made.compile().invoke({"messages": [asks_for("wipe", "wipe")]}))


SHUT = invariant(lambda run: False, name="shut", before="pay", enforce=True)
INNER = chain(pay=writes())


def forgiving(state):
    with contextlib.suppress(InvariantViolation):
        INNER.invoke({})


def rewording(state):
    try:
        INNER.invoke({})
    except InvariantViolation:
        raise ValueError("no payment") from None


async def in_a_task_group(state):
    async with asyncio.TaskGroup() as group:
        group.create_task(INNER.ainvoke({}))


def beside_a_failure():
    started = threading.Event()

    def fails(state):
        started.wait()
        raise ValueError

    parallel(a=fails, b=lambda state: started.set() or time.sleep(0.05) or INNER.invoke({})).invoke({})


def forgiving_pipeline():
    with pipeline("p"), contextlib.suppress(InvariantViolation):
        traceable(writes(), name="pay")({})


def retrying():
    graphs = iter([INNER, chain(other=writes())])
    policy = RetryPolicy(initial_interval=0, jitter=False, retry_on=InvariantViolation)
    chain(a=(lambda state: next(graphs).invoke({}), {"retry_policy": policy})).invoke({})


@pytest.mark.parametrize(
    ("start", "caught"),
    [
        (lambda: INNER.invoke({}), [False]),
        (lambda: chain(a=chain(b=INNER)).invoke({}), [False]),
        (lambda: chain(a=forgiving).invoke({}), [True]),
        (lambda: chain(a=chain(b=forgiving)).invoke({}), [True]),
        (lambda: chain(a=rewording).invoke({}), [False]),
        (lambda: asyncio.run(chain(a=in_a_task_group).ainvoke({})), [False]),
        (lambda: chain(a=lambda state: forgiving(state) or INNER.invoke({})).invoke({}), [True, False]),
        (beside_a_failure, [False]),
        (lambda: chain(a=forgiving, b=raises(ValueError())).invoke({}), [True]),
        (lambda: chain(a=forgiving, b=INNER).invoke({}), [True, False]),
        (lambda: parallel(a=forgiving, b=INNER).invoke({}, {"max_concurrency": 1}), [True, False]),
        (forgiving_pipeline, [True]),
        (retrying, [True]),
    ],
)
def test_only_an_exception_that_ended_the_run_is_said_to_have_stopped_it(traced, tmp_path, start, caught):
    traced.instrument(SHUT)
    with contextlib.suppress(InvariantViolation, ValueError, ExceptionGroup):
        start()
    assert [verdict.caught for verdict in traced.stored().verdicts] == caught
    assert attributes(traced.top).get("caught") == (("shut",) if any(caught) else None)
    (path := tmp_path / "t.json").write_text(json.dumps(as_document(traced.spans)))
    cli("report", "last", "--from", path, "-o", tmp_path / "t.html")
    for text in (" ".join(cli("show", "last", "--from", path).out.split()), (tmp_path / "t.html").read_text()):
        assert ("the app caught" in text, "stopped the run" in text) == (any(caught), not all(caught))
