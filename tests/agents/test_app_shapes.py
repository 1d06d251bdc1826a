"""Agents and decisions in the shapes of graph that tutorials and well-known apps have."""

import functools
from typing import Literal

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, before_model
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import EmptyInputError
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command
from pydantic import BaseModel

import otel_agents
from otel_agents.testing import record
from tests.agents import apps
from tests.agents.apps import ASKED, LOOK_UP, Replies, calling, stock
from tests.support.agents import Scripted, asks_for
from tests.support.commands import cli
from tests.support.otlp import as_document, save, spans_of
from tests.support.versions import needs_langgraph


def graph(nodes, *edges):
    """An edge is (source, target), or (source, router, options). The first node is the entry."""
    builder = StateGraph(MessagesState).add_edge(START, next(iter(nodes)))
    for name, node in nodes.items():
        builder.add_node(name, node)
    for source, *way in edges:
        builder.add_edge(source, *way) if len(way) == 1 else builder.add_conditional_edges(source, *way)
    return builder.compile(name="app")


def asking(source, target="tools", otherwise=END, *, declared=True):
    def route(state):
        return target if state["messages"][-1].tool_calls else otherwise

    return source, route, [target, otherwise] if declared else None


def nothing(state):
    return None


def agents(app):
    return [(node.name, node.agent) for step in record(app, ASKED).steps for node in step.nodes]


def choices(run):
    return [(each.node, each.choice) for each in run.inferred_decisions]


def retrieval_with_a_grader():
    nodes = {"query": calling(LOOK_UP * 3), "tools": ToolNode([stock]), "rewrite": calling([]), "write": calling([])}
    grader = "tools", lambda state: "write" if state["messages"][3:] else "rewrite", ["write", "rewrite"]
    return graph(nodes, asking("query"), grader, ("rewrite", "query"), ("write", END))


def test_tools_act_for_the_node_that_asks_and_not_for_the_one_that_gets_the_results():
    expected = {"query": "app", "tools": "app", "rewrite": "rewrite", "write": "write"}
    assert dict(agents(retrieval_with_a_grader())) == expected


def test_a_conditional_edge_of_a_tool_node_is_a_decision():
    routes = [choice for node, choice in choices(record(retrieval_with_a_grader(), ASKED)) if node == "tools"]
    assert routes == ["rewrite", "write"]


@pytest.mark.parametrize("declared", [True, False])
def test_a_writer_after_the_tools_is_its_own_agent(declared):
    nodes = {"query": calling(), "tools": ToolNode([stock]), "write": calling([])}
    app = graph(nodes, asking("query", declared=declared), ("tools", "write"))
    assert agents(app) == [("query", "app"), ("tools", "app"), ("write", "write")]


def test_two_nodes_that_share_their_tools_are_two_agents():
    nodes = {"draft": calling(), "tools": ToolNode([stock]), "revise": calling(LOOK_UP * 2)}
    app = graph(nodes, ("draft", "tools"), ("tools", "revise"), asking("revise"))
    assert [agent for _, agent in agents(app)] == ["draft", "draft", "revise", "revise", "revise"]


def test_plain_steps_inside_a_loop_belong_to_it():
    tools = ToolNode([stock])
    reviewed = {"think": calling(), "review": nothing, "tools": tools}
    forced = {"first": lambda _: {"messages": [asks_for(*LOOK_UP[0])]}, "tools": tools, "think": calling([])}
    for app in (
        graph(reviewed, asking("think", "review"), ("review", "tools"), ("tools", "think")),
        graph(
            {"trim": nothing, "think": calling(), "tools": tools}, ("trim", "think"), asking("think"), ("tools", "trim")
        ),
        graph(forced, ("first", "tools"), ("tools", "think"), asking("think")),
    ):
        assert {agent for _, agent in agents(app)} == {"app"}


def test_the_worker_of_a_supervisor_that_has_tools_is_its_own_agent():
    ways = iter(["tools", "worker", END])
    nodes = {"boss": calling(), "tools": ToolNode([stock]), "worker": calling([])}
    app = graph(nodes, ("boss", lambda _: next(ways), ["tools", "worker", END]), ("tools", "boss"), ("worker", "boss"))
    assert dict(agents(app))["worker"] == "worker"


def work(state, model):
    return {"messages": [("ai", stock.invoke(call).text) for call in model.invoke("go").tool_calls]}


class Worker:
    def __init__(self):
        self.model = Scripted(turns=LOOK_UP)

    def __call__(self, state):
        return work(state, self.model)


def delegating():
    inner = apps.prebuilt()
    return lambda state: {"messages": [it for it in inner.invoke(state)["messages"][-1:] if not it.tool_calls]}


@pytest.mark.parametrize(
    "worker",
    [
        Worker().__call__,
        functools.partial(work, model=Scripted(turns=LOOK_UP)),
        lambda state: work(state, Scripted(turns=LOOK_UP)),
        delegating(),
    ],
)
def test_a_worker_that_reads_its_own_models_calls_is_no_tool_node(worker):
    boss = "boss", lambda state: END if state["messages"][1:] else "worker", None
    app = graph({"boss": nothing, "worker": worker}, boss, ("worker", "boss"))
    assert dict(agents(app)) == {"boss": "boss", "worker": "worker"}


def test_what_a_model_tells_a_tool_or_a_middleware_is_not_the_agents_answer():
    @tool
    def summarise() -> str:
        """Summarise."""
        return Scripted().invoke("go").text

    @before_model
    def screen(state, runtime):
        Scripted().invoke("go")

    def run_tools(state):
        return {"messages": [summarise.invoke(call) for call in state["messages"][-1].tool_calls]}

    turns = [["summarise"]]
    for app in (
        create_agent(Scripted(turns=turns), [summarise], middleware=[screen]),
        graph({"model": calling(turns), "tools": run_tools}, asking("model"), ("tools", "model")),
    ):
        assert choices(record(app, ASKED)) == [("model", "summarise"), ("model", "answer")]


class Finding(BaseModel):
    verdict: str = ""
    confidence: float = 1


def finding(**fields):
    return lambda _: Scripted(turns=[[("Finding", fields)]]).with_structured_output(Finding).invoke("go") and None


def test_a_structured_output_with_no_choice_does_not_hide_the_route():
    def clarify(state) -> Command[Literal["plan", "__end__"]]:
        finding(confidence=0.5)(state)
        return Command(goto="plan")

    run = record(graph({"clarify": clarify, "plan": nothing}), ASKED)
    assert choices(run) == [("clarify", "Finding"), ("clarify", "plan")]


@needs_langgraph("1.1")
def test_the_arguments_of_a_tool_that_middleware_adds_are_no_structured_output(traced):
    @tool
    def act(action: str) -> str:
        """Act."""
        return "done"

    class Adds(AgentMiddleware):
        def wrap_model_call(self, request, handler):
            return handler(request.override(tools=[*request.tools, act]))

        def wrap_tool_call(self, request, handler):
            return act.invoke(request.tool_call)

    model = Replies(turns=[asks_for(("act", {"action": "shred"})), asks_for(("Finding", {"verdict": "fine"}))])
    create_agent(model, [stock], response_format=Finding, middleware=[Adds()]).invoke(ASKED)
    assert [choice for _, choice in choices(traced.stored())] == ["act", "fine"] and b"shred" not in traced.otlp()


@pytest.mark.parametrize("text", ["患者には入院が必要です", "ada@example.com", "078-05-1120"])
def test_text_without_spaces_is_not_taken_for_a_choice(traced, text):
    graph({"judge": finding(verdict=text)}).invoke(ASKED)
    assert text.encode() not in traced.otlp()


def test_a_redacted_confidence_stays_out(traced):
    traced.instrument(redact=["confidence"])
    graph({"judge": finding(verdict="fine", confidence=0.25)}).invoke(ASKED)
    assert [(each.choice, each.confidence) for each in traced.stored().inferred_decisions] == [("fine", None)]


def test_a_reply_that_broke_off_is_no_decision():
    class Breaks(GenericFakeChatModel):
        def _stream(self, *arguments, **options):
            yield ChatGenerationChunk(message=AIMessageChunk("Let me look"))
            raise ConnectionError

    def think(state):
        with pytest.raises(ConnectionError):
            list(Breaks(messages=iter([])).stream("go"))

    assert choices(record(graph({"think": think}), ASKED)) == []


def test_an_older_function_call_is_a_choice_and_no_answer():
    reply = AIMessage("", additional_kwargs={"function_call": {"name": "stock", "arguments": "{}"}})
    run = record(graph({"think": lambda _: Replies(turns=[reply]).invoke("go") and None}), ASKED)
    assert (choices(run), run.hazards) == ([("think", "stock")], [])


def test_show_does_not_repeat_a_tools_call_as_the_input_of_its_node():
    otel_agents.instrument()
    apps.prebuilt().invoke(ASKED)
    otel_agents.load_run()  # waits for the export
    shown = cli("show", "last").out
    assert 'tool stock {item: "nails"}' in shown and " got " not in shown


def test_a_run_that_an_older_release_began_does_not_pass_its_later_decisions_off_as_all(traced, tmp_path):
    app, config = apps.prebuilt(checkpointer=InMemorySaver(), interrupt_after=["tools"]), {"thread_id": "t"}
    app.invoke(ASKED, {"configurable": config})
    older = as_document(traced.spans)
    for span in spans_of(older):
        span["attributes"] = [pair for pair in span["attributes"] if pair["key"] != "gen_ai.agent.name"]
    traced.spans.clear()
    app.invoke(None, {"configurable": config})
    run = otel_agents.load_run(source=save(tmp_path / "t.json", older, as_document(traced.spans)))
    assert len(run.model_calls) == 2
    with pytest.raises(otel_agents.UnknownValue):
        _ = run.inferred_decisions


def test_a_tasks_decision_is_seen_by_the_next_task_and_is_stored(traced):
    @otel_agents.invariant(before="act")
    def was_chosen(run):
        return choices(run) == [("think", "stock")]

    traced.instrument(was_chosen)
    apps.functional().invoke(ASKED)
    assert choices(traced.stored()) == [("think", "stock"), ("think", "answer")]
    assert traced.verdicts() == traced.judge_stored(was_chosen) == [("was_chosen", "held")]


def test_a_resumed_sub_agent_that_is_loaded_by_its_id_knows_its_whole_request():
    otel_agents.instrument()
    app, config = apps.behind_a_tool(apps.prebuilt(interrupt_before=["tools"])), {"configurable": {"thread_id": "t"}}
    app.checkpointer = InMemorySaver()
    app.invoke(ASKED, config)
    app.invoke(None, config)
    clerk = otel_agents.load_run(otel_agents.load_run().subgraphs[-1].id)
    assert [call.agent for call in clerk.root.model_calls] == ["lead", "clerk", "clerk", "lead"]


def test_a_run_that_fails_before_its_first_step_raises_its_own_error(traced):
    with pytest.raises(EmptyInputError):
        apps.prebuilt(checkpointer=InMemorySaver()).invoke(None, {"configurable": {"thread_id": "t"}})
    assert "otel_agents.incomplete" not in traced.top.attributes
