"""Who did it: the agent of each node and call, a run's parent, and the labels of a run."""

import asyncio
import uuid

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

import otel_agents
from otel_agents.testing import record
from tests.agents import apps
from tests.agents.apps import ASKED, calling, stock
from tests.support.agents import Scripted, asks_for
from tests.support.tracing import attributes
from tests.support.versions import needs

AGENT = "gen_ai.agent.name"
LOOPS = [apps.prebuilt, apps.react, apps.with_tool_node, apps.with_own_tool_node, apps.with_commands]
TEAMS = [
    pytest.param(lambda: apps.behind_a_tool(apps.prebuilt()), id="tool"),
    pytest.param(apps.supervisor, marks=needs("langgraph-supervisor")),
    pytest.param(apps.swarm, marks=needs("langgraph-swarm")),
    pytest.param(apps.deep, marks=needs("deepagents")),
]


def agents_by_node(run):
    return {node.name: node.agent for step in run.steps for node in step.nodes}


@pytest.mark.parametrize("build", [*LOOPS, apps.functional])
def test_everything_in_a_loop_belongs_to_the_graph(traced, build):
    build().invoke(ASKED, {"configurable": {"thread_id": "t-1"}})
    assert {span.attributes["otel_agents.kind"] for span in traced.spans} >= {"run", "node", "model", "tool"}
    named = [span.attributes for span in traced.spans if span not in traced.of_kind("reducer")]
    assert {(found[AGENT], found["gen_ai.conversation.id"]) for found in named} == {("clerk", "t-1")}
    run = traced.stored()
    assert {*agents_by_node(run).values(), *(call.agent for call in run.model_calls + run.tool_calls)} == {"clerk"}


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("build", TEAMS)
def test_each_call_of_a_team_names_its_own_agent(traced, build, asynchronous):
    asyncio.run(build().ainvoke(ASKED)) if asynchronous else build().invoke(ASKED)
    run = traced.stored()
    assert [call.agent for call in run.tool_calls] == ["lead", "clerk"]
    assert [call.agent for call in run.model_calls][:3] == ["lead", "clerk", "clerk"]
    assert run.hazards == []


@pytest.mark.parametrize("build", LOOPS)
def test_an_unnamed_agent_is_called_after_the_tool_or_node_that_runs_it(traced, build):
    apps.behind_a_tool(build(None)).invoke(ASKED)
    assert [call.agent for call in traced.stored().tool_calls] == ["lead", "ask_the_clerk"]
    StateGraph(MessagesState).add_node("desk", build(None)).add_edge(START, "desk").compile().invoke(ASKED)
    assert [call.agent for call in traced.stored().tool_calls] == ["desk"]


@pytest.mark.parametrize(
    ("config", "agent"),
    [({}, "LangGraph"), ({"run_name": "desk"}, "desk"), ({"metadata": {"graph_id": "served"}}, "served")],
)
def test_an_unnamed_agent_at_the_top_takes_its_run_name_or_server_id(traced, config, agent):
    apps.prebuilt(None).invoke(ASKED, config)
    assert [call.agent for call in traced.stored().tool_calls] == [agent]
    assert traced.top.name == "invoke_workflow LangGraph"


def test_with_several_loops_each_tool_node_acts_for_the_node_that_asked(traced):
    builder = StateGraph(MessagesState).add_node("tools", ToolNode([stock])).add_node("report", lambda state: None)
    builder.add_node("first", calling()).add_node("second", calling([[], [], *apps.LOOK_UP])).add_edge(START, "first")
    builder.add_conditional_edges("first", tools_condition, {"tools": "tools", END: "second"})
    builder.add_conditional_edges("second", tools_condition, {"tools": "tools", END: "report"})
    builder.add_conditional_edges(
        "tools", lambda s: "first" if len(s["messages"]) < 4 else "second", ["first", "second"]
    )
    builder.compile(name="firm").invoke(ASKED)
    assert [call.agent for call in traced.stored().tool_calls] == ["first", "second"]
    assert agents_by_node(traced.stored())["report"] == "report"
    assert AGENT not in traced.top.attributes


def test_nodes_outside_the_loop_are_agents_of_their_own(traced):
    builder = StateGraph(MessagesState).add_node("plan", lambda state: None).add_node("write", lambda state: None)
    builder.add_node("research", calling()).add_node("tools", ToolNode([stock])).add_edge("tools", "research")
    builder.add_conditional_edges("research", tools_condition, {"tools": "tools", END: "write"})
    builder.add_edge(START, "plan").add_edge("plan", "research").compile().invoke(ASKED)
    expected = {"plan": "plan", "research": "research", "tools": "research", "write": "write"}
    assert agents_by_node(traced.stored()) == expected


def test_workers_that_run_their_own_tools_are_not_taken_for_one_loop(traced):
    model = Scripted(turns=apps.LOOK_UP)

    def worker(state):
        return {"messages": [("ai", stock.invoke(call).text) for call in model.invoke("go").tool_calls]}

    builder = StateGraph(MessagesState).add_node("boss", lambda state: None).add_node(worker).add_edge(START, "boss")
    builder.add_conditional_edges("boss", lambda state: END if state["messages"][1:] else "worker")
    builder.add_edge("worker", "boss").compile(name="firm").invoke(ASKED)
    assert agents_by_node(traced.stored()) == {"boss": "boss", "worker": "worker"}


def test_a_link_names_its_agent():
    run = record(apps.behind_a_tool(apps.prebuilt(turns=[[("refund", {"amount": 4711})]])), ASKED)
    origin = otel_agents.why(run, 4711).origin
    assert (origin.node, origin.agent) == ("model", "clerk")


def test_a_run_knows_its_parent_and_its_request(traced):
    outer = StateGraph(MessagesState).add_node("desk", apps.behind_a_tool(apps.prebuilt())).add_edge(START, "desk")
    outer.compile(name="shop").invoke(ASKED)
    top = traced.stored()
    clerk = top.subgraphs[0].subgraphs[0]
    assert (clerk.graph, clerk.parent.graph, clerk.root.id, clerk.root.outcome) == ("clerk", "lead", top.id, "ok")
    assert top.parent is None and top.root is top


def test_a_rule_sees_the_request_as_it_stood_and_the_same_on_the_stored_run(traced):
    seen = []

    @otel_agents.invariant(before="model", graph="clerk")
    def looks_up(run):
        seen.append(([(call.name, call.outcome) for call in run.root.tool_calls], len(run.root.model_calls)))
        return run.root.outcome == "running"

    traced.instrument(looks_up)
    apps.behind_a_tool(apps.prebuilt()).invoke(ASKED)
    assert {verdict for _, verdict in traced.verdicts() + traced.judge_stored(looks_up)} == {"held"}
    asking = ("ask_the_clerk", "running")
    assert seen == [([asking], 1), ([asking, ("stock", "ok")], 2)] * 2


def test_agents_are_known_after_a_restart(traced):
    @otel_agents.invariant(before="tools", enforce=True)
    def only_the_clerk(run):
        return {call.agent for call in run.model_calls} == {run.inferred_decisions[0].agent} == {"clerk"}

    agent = apps.prebuilt(checkpointer=InMemorySaver(), interrupt_after=["model"])
    config = {"configurable": {"thread_id": "t-1"}}
    traced.instrument(only_the_clerk)
    agent.invoke(ASKED, config)
    traced.restart(only_the_clerk)
    assert agent.invoke(None, config)["messages"][-1].text == "Done."


USER = uuid.UUID(int=7)
LABELLED = {
    "run_name": "checkout",
    "tags": ["beta"],
    "metadata": {"user_id": USER, "session_id": "s-1", "plan": "gold", "api_key": "k-12345678", "other": "unsent"},
}
LABELS = {
    "run_name": "checkout",
    "tags": ("beta",),
    "user.id": str(USER),
    "session.id": "s-1",
    "metadata.plan": "gold",
}


def labels_of(span):
    return {name: it for name, it in attributes(span).items() if name in LABELS or name.startswith("metadata")}


def test_a_run_has_the_labels_of_its_config(traced):
    traced.instrument(metadata_keys=["plan", "api_key", "absent"])
    apps.behind_a_tool(apps.prebuilt()).invoke(ASKED, LABELLED)
    assert labels_of(traced.top) == LABELS
    assert "run_name" not in attributes(traced.one("invoke_workflow clerk"))
    assert b"unsent" not in traced.otlp() and b"k-12345678" not in traced.otlp()


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ({"capture": "shape"}, set()),
        ({"redact": ["user_id", "run_name"]}, {"tags", "session.id", "metadata.plan"}),
        ({"redact": ["session.id", "tags", "metadata.plan"]}, {"run_name", "user.id"}),
    ],
)
def test_labels_obey_the_privacy_settings(traced, options, left):
    traced.instrument(metadata_keys=["plan"], **options)
    apps.prebuilt(None).invoke(ASKED, LABELLED)
    assert labels_of(traced.top).keys() == left
    assert (b"checkout" in traced.otlp()) == ("run_name" in left)


@needs("deepagents")
def test_a_deep_agents_messages_are_a_chat(traced):
    apps.deep().invoke({"messages": "a private question"})
    assert b"a private" not in traced.otlp()
    # Its middleware answers the open call, and LangGraph gives the old messages ids in place.
    apps.deep().invoke({"messages": [asks_for("ls"), ("user", "Still there?")]})
    assert traced.stored().hazards == []
