"""Model, tool and retriever calls."""

import asyncio
import json

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from langchain.agents import create_agent
from langchain.agents.middleware import before_model, wrap_tool_call
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.language_models import FakeListChatModel, FakeMessagesListChatModel
from langchain_core.messages import AIMessage
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import interrupt
from openinference.instrumentation.langchain import LangChainInstrumentor
from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
from opentelemetry.trace import SpanKind, StatusCode

from otel_agents import invariant
from tests.support.graphs import chain, thread
from tests.support.model_server import ModelServer
from tests.support.tracing import attributes
from tests.support.versions import needs_langgraph

SECRET = "sk-" + "proj-" + "Zq81xK" * 7
QUESTION = {"messages": [("user", "How warm is Oslo?")]}


@tool
def weather(city: str, api_key: str = "") -> str:
    """The temperature in a city."""
    return f"{city}: 21 degrees"


@pytest.fixture
def model():
    with ModelServer(
        tool="weather", arguments={"city": "Oslo", "api_key": SECRET}, answer="It is 21 degrees."
    ) as server:
        yield ChatOpenAI(
            model="small", base_url=server.url, api_key="unused", temperature=0.5, stream_usage=True, max_retries=0
        )


@pytest.fixture
def with_text(monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")


def parent_of(traced, span):
    return next(each.name for each in traced.spans if each.context.span_id == span.parent.span_id)


async def stream_agent(agent):
    return [item async for item in agent.astream(QUESTION, stream_mode="messages")]


@pytest.mark.parametrize("streaming", [False, True])
def test_an_agent_with_middleware_inside_a_web_service(traced, model, streaming):
    @before_model
    def guard(state, runtime):
        return None

    @wrap_tool_call
    def retry(request, handler):
        return handler(request)

    agent, app = (
        create_agent(model, [weather], middleware=[guard] if streaming else [guard, retry], name="forecaster"),
        FastAPI(),
    )

    @app.get("/ask")
    def ask():
        asyncio.run(stream_agent(agent)) if streaming else agent.invoke(QUESTION)

    rule = invariant(
        lambda run: [call.name for call in run.tool_calls] == ["weather"] and len(run.model_calls) == 2, name="r"
    )
    traced.instrument(rule)
    FastAPIInstrumentor.instrument_app(app, tracer_provider=traced.provider)
    assert TestClient(app).get("/ask").status_code == 200

    assert len({span.context.trace_id for span in traced.spans}) == 1
    assert parent_of(traced, traced.top) == "GET /ask"
    first, _ = traced.named("chat small")
    call = traced.one("execute_tool weather")
    assert (parent_of(traced, first), parent_of(traced, call), first.kind) == (
        "node model",
        "node tools",
        SpanKind.CLIENT,
    )
    assert (
        attributes(first).items()
        >= {
            "kind": "model",
            "outcome": "ok",
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": "small",
            "gen_ai.request.temperature": 0.5,
            "gen_ai.response.model": "small-1",
            "gen_ai.response.finish_reasons": ("tool_calls",),
            "gen_ai.usage.input_tokens": 10,
            "gen_ai.usage.output_tokens": 4,
            "gen_ai.usage.cache_read.input_tokens": 2,
        }.items()
    )
    assert attributes(call)["gen_ai.tool.call.id"] == "call-1"
    assert [attributes(span)["usage.input_tokens"] for span in (*traced.named("node model"), traced.top)] == [
        10,
        10,
        20,
    ]
    assert sum(point.value for point in traced.points("gen_ai.client.inference.usage.output_tokens")) == 8
    assert traced.verdicts() == traced.judge_stored(rule) == [("r", "held")]
    assert (traced.hazards(), b"Oslo" in traced.otlp()) == ([], False)


def test_with_message_text_on_calls_carry_their_content_but_no_secret(with_text, traced, model):
    create_agent(model, [weather]).invoke(QUESTION)
    last = traced.named("chat small")[-1].attributes
    assert [message["role"] for message in json.loads(last["gen_ai.input.messages"])] == ["user", "assistant", "tool"]
    assert json.loads(last["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": [{"type": "text", "content": "It is 21 degrees."}], "finish_reason": "stop"}
    ]
    run = traced.stored()
    assert (run.tool_calls[0].arguments["city"], run.tool_calls[0].result) == ("Oslo", "Oslo: 21 degrees")
    assert [(source.id, source.text) for source in run.sources] == [("weather", "Oslo: 21 degrees")]
    assert b"Zq81xK" not in traced.otlp()


@needs_langgraph("1.3")
def test_an_agents_trace_policy_is_followed_only_once_it_is_configured(with_text, traced, model):
    from langchain.agents.middleware import TracePolicy, configure_trace_policy

    agent = create_agent(model, [])
    agent.invoke(QUESTION)
    assert traced.stored().state["messages"][-1].content == "It is 21 degrees."
    traced.spans.clear()
    configure_trace_policy(TracePolicy(process_outputs=lambda output: {}))
    try:
        agent.invoke(QUESTION)
    finally:
        configure_trace_policy(None)
    assert b"21 degrees" not in traced.otlp()


def test_a_stream_inside_a_node_counts_its_tokens_and_one_that_is_dropped_is_cancelled(traced, model):
    async def whole(state):
        return {"value": [chunk.content async for chunk in model.astream("hi")]}

    kept = []

    def dropped(state):
        kept.append(model.stream("hi"))
        next(kept[0])

    asyncio.run(chain(team=chain(whole=whole), dropped=dropped).ainvoke({}))
    kept[0].close()
    assert [attributes(span)["outcome"] for span in traced.named("chat small")] == ["ok", "cancelled"]
    assert [attributes(span)["usage.output_tokens"] for span in (traced.one("node team"), traced.top)] == [4, 4]
    assert traced.stored().complete


@pytest.mark.parametrize("in_a_run", [False, True])
def test_an_error_thrown_into_a_stream_reaches_the_apps_callbacks(traced, in_a_run):
    told = []

    class Handler(BaseCallbackHandler):
        def on_llm_error(self, error, **details):
            told.append(repr(error))

    async def leave(state):
        model = FakeListChatModel(responses=["hello"], callbacks=[Handler()])
        stream, astream = model.stream("hi"), model.astream("hi")
        next(stream), await anext(astream)
        with pytest.raises(TimeoutError):
            stream.throw(TimeoutError("left"))
        with pytest.raises(TimeoutError):
            await astream.athrow(TimeoutError("left too"))

    asyncio.run(chain(leave=leave).ainvoke({}) if in_a_run else leave({}))
    assert told == ["TimeoutError('left')", "TimeoutError('left too')"]
    assert [attributes(span)["outcome"] for span in traced.of_kind("model")] == ["error", "error"] * in_a_run


def test_a_model_that_cannot_stream_is_recorded_once(traced):
    fixed = FakeMessagesListChatModel(responses=[AIMessage("hello")])
    chain(a=lambda state: {"value": [chunk.content for chunk in fixed.stream("hi")]}).invoke({})
    assert len(traced.of_kind("model")) == 1


def test_calls_outside_a_run_are_left_alone(traced):
    assert weather.invoke({"city": "Oslo"}) == "Oslo: 21 degrees"
    assert "".join(chunk.content for chunk in FakeListChatModel(responses=["hi"]).stream("x")) == "hi"
    assert traced.spans == []


def test_an_interrupt_in_a_tool_is_no_error_but_an_exception_is(traced):
    @tool
    def pay(amount: int) -> str:
        """Pay."""
        return str(interrupt("sure?") if amount else 1 / amount)

    graph = chain(
        checkpointer=InMemorySaver(), team=chain(a=lambda state: {"value": pay.invoke({"amount": state["n"]})})
    )
    graph.invoke({"n": 5}, thread())
    assert {(attributes(span)["outcome"], span.status.status_code) for span in traced.spans} == {
        ("interrupted", StatusCode.UNSET)
    }
    assert not any(event.name == "exception" for span in traced.spans for event in span.events)
    with pytest.raises(ZeroDivisionError):
        graph.invoke({"n": 0}, thread())
    failed = traced.named("execute_tool pay")[-1]
    assert (failed.status.status_code, [event.name for event in failed.events]) == (StatusCode.ERROR, ["exception"])


def test_a_retrievers_documents_are_sources(with_text, traced):
    class Notes(BaseRetriever):
        def _get_relevant_documents(self, query, *, run_manager):
            return [Document("Sales were 1,200.", metadata={"source": "q3.md"})]

    rule = invariant(
        lambda run: [(source.id, source.text) for source in run.sources] == [("q3.md", "Sales were 1,200.")], name="r"
    )
    traced.instrument(rule)
    chain(a=lambda state: {"n": len(Notes().invoke("sales"))}).invoke({})
    assert traced.one("retrieval Notes").attributes["gen_ai.retrieval.query.text"] == "sales"
    assert traced.verdicts() == traced.judge_stored(rule) == [("r", "held")]


def test_beside_another_instrumentation_one_switch_avoids_doubles_and_rules_still_see_the_calls(traced, model):
    rule = invariant(lambda run: len(run.tool_calls) == 1 and run.model_calls[0].input_tokens == 10, name="r")
    traced.instrument(rule, model_spans=False)
    other = LangChainInstrumentor()
    other.instrument(tracer_provider=traced.provider)
    try:
        create_agent(model, [weather]).invoke(QUESTION)
    finally:
        other.uninstrument()
    assert (traced.of_kind("model"), traced.of_kind("tool"), len(traced.named("ChatOpenAI"))) == ([], [], 2)
    assert traced.verdicts() == traced.judge_stored(rule) == [("r", "held")]
