"""Decisions that nobody declared: from tool calls, structured outputs and routes."""

import json
from typing import Literal, TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, Send
from pydantic import BaseModel

import otel_agents
from otel_agents.invariants import min_confidence
from otel_agents.testing import record
from tests.agents import apps
from tests.agents.apps import ASKED, Replies, refund, stock
from tests.support.agents import Scripted, asks_for
from tests.support.model_server import ModelServer
from tests.support.tracing import attributes
from tests.support.versions import needs


def choices(run):
    return [(each.agent, each.origin, each.choice, each.rejected) for each in run.inferred_decisions]


def refunding():
    reply = AIMessage("It came broken.", tool_calls=[{"name": "refund", "args": {"amount": 950}, "id": "c1"}])
    return create_agent(Replies(turns=[reply, AIMessage("Paid back.")]), [stock, refund], name="clerk")


def test_a_tool_call_is_a_decision_with_the_models_words_as_its_reason(with_text):
    live = record(refunding(), ASKED)
    refunding().invoke(ASKED)
    for run in (live, with_text.stored()):
        assert choices(run) == [
            ("clerk", "model", "refund", ["stock"]),
            ("clerk", "model", "answer", ["stock", "refund"]),
        ]
        first = run.visits("model")[0].inferred_decisions[0]
        assert (first.reason, first.attributes, first.confidence) == ("It came broken.", {"amount": 950}, None)
        assert run.decisions == []
    found = attributes(with_text.named("node model")[0])
    assert {name: it for name, it in found.items() if name.startswith("decision.")} == {
        "decision.origin": "model",
        "decision.choice": "refund",
        "decision.rejected": ("stock",),
        "decision.reason": "It came broken.",
    }


@pytest.mark.parametrize("options", [{}, {"capture": "shape"}])
def test_without_message_text_only_the_names_are_sent(traced, options):
    traced.instrument(**options)
    refunding().invoke(ASKED)
    assert choices(traced.stored())[0] == ("clerk", "model", "refund", ["stock"])
    assert b"came broken" not in traced.otlp() and b'"amount":950' not in traced.otlp()
    with pytest.raises(otel_agents.UnknownValue):
        _ = traced.stored().inferred_decisions[0].reason


@pytest.mark.parametrize("build", [apps.prebuilt, apps.react, apps.with_tool_node, apps.with_own_tool_node])
def test_a_loop_has_the_models_decisions_and_none_for_its_own_edges(build):
    run = record(build(), ASKED)
    assert [(each.origin, each.choice) for each in run.inferred_decisions] == [("model", "stock"), ("model", "answer")]


def test_each_call_of_one_reply_is_a_decision():
    run = record(apps.prebuilt(turns=[[("stock", {"item": "nails"}), ("refund", {"amount": 1})]]), ASKED)
    assert choices(run)[:2] == [("clerk", "model", "stock", []), ("clerk", "model", "refund", [])]


@needs("langgraph-supervisor", "langgraph-swarm")
@pytest.mark.parametrize("build", [apps.supervisor, apps.swarm])
def test_a_handoff_is_chosen_by_the_model_and_routed_by_its_agent(build):
    found = [each[:3] for each in choices(record(build(), ASKED))]
    assert {("lead", "model", "transfer_to_clerk"), ("lead", "route", "clerk"), ("clerk", "model", "stock")} <= {*found}


@needs("deepagents")
def test_a_deep_agent_chooses_its_sub_agent():
    first, second, *_ = record(apps.deep(), ASKED).inferred_decisions
    assert (first.agent, first.choice, first.attributes["subagent_type"]) == ("lead", "task", "clerk")
    assert "read_file" in first.rejected and (second.agent, second.choice) == ("clerk", "stock")


class Empty(TypedDict, total=False):
    n: int


def triage(node, router=None, *ends, edge=None, **options):
    builder = StateGraph(Empty).add_node("triage", node, **options).add_edge(START, "triage")
    for name in ("pay", "refuse", "log"):
        builder.add_node(name, lambda state: None)
    if router:
        builder.add_conditional_edges("triage", router, list(ends) or None)
    return (builder.add_edge("triage", edge) if edge else builder).compile()


def nothing(state):
    return None


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        (triage(nothing, lambda _: "pay", "pay", "refuse", END), [("pay", ["refuse", END])]),
        (triage(nothing, lambda _: END, "pay", END), [(END, ["pay"])]),
        (triage(nothing, lambda _: "pay"), [("pay", [])]),
        (triage(nothing, lambda _: "pay", "pay", "refuse", edge="log"), [("pay", ["refuse"])]),
        (triage(nothing, lambda _: "log", "log", END, edge="log"), []),
        (triage(nothing, lambda _: [Send("pay", {}), Send("pay", {})], "pay", "refuse"), [("pay", ["refuse"])]),
        (triage(lambda _: Command(goto="pay")), [("pay", [])]),
        (triage(lambda _: Command(goto="pay"), destinations=("pay", "refuse")), [("pay", ["refuse"])]),
        (triage(nothing, edge="log"), []),
        (triage(nothing), []),
    ],
)
def test_a_route_is_a_decision(traced, graph, expected):
    live = record(graph, {})
    graph.invoke({})
    assert choices(live) == choices(traced.stored()) == [("triage", "route", *each) for each in expected]


def test_a_declared_decision_is_the_only_one(traced):
    triage(lambda state: otel_agents.decision("cheap", choice="pay"), lambda _: "pay").invoke({})
    run = traced.stored()
    assert ([each.origin for each in run.decisions], run.inferred_decisions) == (["declared"], [])
    assert attributes(traced.one("node triage"))["decision.origin"] == "declared"


class Route(BaseModel):
    team: Literal["billing", "shipping", "front desk"]
    reasoning: str
    confidence: float


ROUTE = {"team": "front desk", "reasoning": "It is a greeting.", "confidence": 0.25}


def one_node(model):
    builder = StateGraph(MessagesState).add_node("sort", lambda state: model.invoke(state["messages"]) and None)
    return builder.add_node("review", nothing).add_edge(START, "sort").compile()


@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
def test_a_structured_output_gives_its_choice_and_confidence_and_no_released_rule_reads_them(with_text, method):
    with_text.instrument(min_confidence(0.5, "review"))
    with ModelServer(json.dumps(ROUTE), "Route", ROUTE) as server:
        model = ChatOpenAI(model="small", base_url=server.url, api_key="none")
        one_node(model.with_structured_output(Route, method=method)).invoke(ASKED)
    (decision,) = with_text.stored().inferred_decisions
    assert (decision.choice, decision.rejected) == ("front desk", ["billing", "shipping"])
    assert (decision.confidence, decision.reason) == (0.25, "It is a greeting.")
    assert with_text.verdicts() == [("min_confidence", "held")]
    assert with_text.points("otel_agents.decision.confidence") == []


def test_an_agents_structured_response_is_read_and_a_real_tools_arguments_are_not():
    agent = create_agent(Replies(turns=[asks_for(("Route", ROUTE))]), response_format=Route)
    assert [(each.choice, each.confidence) for each in record(agent, ASKED).inferred_decisions] == [
        ("front desk", 0.25)
    ]
    agent = apps.prebuilt(turns=[[("stock", {"item": "nails", "choice": "big", "confidence": 0.5})]])
    first = record(agent, ASKED).inferred_decisions[0]
    assert (first.choice, first.confidence) == ("stock", None)


@pytest.mark.parametrize("path", ["verdict", "reason"])
def test_a_redacted_field_of_a_structured_output_stays_out(with_text, path):
    class Finding(BaseModel):
        verdict: str
        reason: str

    with_text.instrument(redact=[path])
    given = {"verdict": "malignant", "reason": "the scan shows it"}
    one_node(Scripted(turns=[[("Finding", given)]]).with_structured_output(Finding)).invoke(ASKED)
    assert [name for name, text in given.items() if text.encode() not in with_text.otlp()] == [path]


def test_each_tool_that_a_model_chose_can_be_searched_for_even_beside_a_declared_decision(traced):
    def ask(state):
        otel_agents.decision("it is urgent")
        Scripted(turns=[["stock", "refund", "stock"]]).invoke("go")

    triage(ask).invoke({})
    assert traced.events("tool_choice") == [{"agent_and_tool": "triage:stock"}, {"agent_and_tool": "triage:refund"}]
