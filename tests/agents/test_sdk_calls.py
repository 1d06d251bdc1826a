"""Calls made straight through a provider's SDK, which the official OpenAI instrumentation traces."""

import asyncio
import json

import openai
import pytest
from langchain_openai import ChatOpenAI
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

import otel_agents
from tests.support.graphs import chain
from tests.support.loopback import LoopbackServer, QuietHandler
from tests.support.model_server import ModelServer
from tests.support.tracing import attributes
from tests.support.versions import needs

pytestmark = needs("opentelemetry-instrumentation-openai-v2")
REQUEST = {"model": "small", "messages": [{"role": "user", "content": "How many nails?"}]}
STREAM = {"stream": True, "stream_options": {"include_usage": True}}


@pytest.fixture(scope="module")
def url():
    with ModelServer("Three.") as server:
        yield server.url


@pytest.fixture(params=["older conventions", "latest conventions"])
def instrument_openai(request, monkeypatch):
    from opentelemetry.instrumentation._semconv import _OpenTelemetrySemanticConventionStability as stability
    from opentelemetry.instrumentation.openai_v2 import OpenAIInstrumentor

    if request.param == "latest conventions":
        monkeypatch.setenv("OTEL_SEMCONV_STABILITY_OPT_IN", "gen_ai_latest_experimental")
    monkeypatch.setattr(stability, "_initialized", False)  # or it reads that variable only once
    yield OpenAIInstrumentor().instrument
    OpenAIInstrumentor().uninstrument()


def client(url, cls=openai.OpenAI):
    return cls(base_url=url, api_key="none", max_retries=0)


def asks(url, **options):
    def ask(state):
        reply = client(url).chat.completions.create(**REQUEST, **options)
        return {"value": len(list(reply)) if options else reply.choices[0].message.content}

    return ask


def asks_async(url, **options):
    async def ask(state):
        async with client(url, openai.AsyncOpenAI) as made:
            reply = await made.chat.completions.create(**REQUEST, **options)
            return {"value": len([chunk async for chunk in reply]) if options else reply.choices[0].message.content}

    return ask


@pytest.mark.parametrize("limit", [{"model_calls": 2}, {"tokens": 1}], ids=str)
def test_a_budget_stops_the_next_call(traced, url, instrument_openai, limit):
    instrument_openai(tracer_provider=traced.provider)
    traced.instrument(rule := otel_agents.invariants.budget(**limit, enforce=True))
    with pytest.raises(otel_agents.InvariantViolation):
        chain(a=asks(url), b=asks(url), c=asks(url)).invoke({})
    made = limit.get("model_calls", 1)
    assert len(traced.stored().model_calls) == made
    assert [verdict for _, verdict in traced.judge_stored(rule)] == ["held"] * made + ["violated"]


def calls(run):
    return [(call.node, call.model, call.input_tokens, call.output_tokens) for call in run.model_calls]


def totals(traced):
    return [attributes(traced.top)[f"usage.{way}_tokens"] for way in ("input", "output")]


@pytest.mark.parametrize("options", [{}, STREAM], ids=["whole", "stream"])
@pytest.mark.parametrize("node", [asks, asks_async])
def test_a_call_counts_for_its_node_and_keeps_its_one_span(traced, instrument_openai, url, node, options):
    instrument_openai(tracer_provider=traced.provider)
    assert asyncio.run(chain(ask=node(url, **options)).ainvoke({}))["value"] == (3 if options else "Three.")
    assert calls(traced.stored()) == [("ask", "small", 10, 4)] and totals(traced) == [10, 4]
    assert traced.stored().complete and "kind" not in attributes(traced.one("chat small"))
    (event,) = traced.events("call")
    assert (event["gen_ai.provider.name"], event["gen_ai.response.model"]) == ("openai", "small-1")
    # The instrumentation gives a stream's finish reason only in its messages.
    assert options or event["gen_ai.response.finish_reasons"] == ("stop",)


@pytest.mark.parametrize("provider", [None, TracerProvider(), TracerProvider(ALWAYS_OFF)], ids=["none", "other", "off"])
@pytest.mark.parametrize("options", [{}, STREAM], ids=["whole", "stream"])
def test_the_instrumentation_may_use_any_provider_or_none(instrument_openai, url, provider, options):
    instrument_openai(tracer_provider=provider)
    otel_agents.instrument()
    chain(ask=asks(url, **options)).invoke({})
    assert calls(otel_agents.load_run()) == [("ask", "small", 10, 4)] and otel_agents.load_run().complete


@pytest.mark.parametrize("instrument_openai", ["latest conventions"], indirect=True)
@pytest.mark.parametrize("capture", ["values", "shape"])
def test_messages_are_kept_where_the_span_has_them(traced, instrument_openai, url, monkeypatch, capture):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
    traced.restart(capture=capture)
    instrument_openai()
    chain(ask=asks(url, **STREAM)).invoke({})
    found = traced.one("chat small").attributes
    assert found["gen_ai.response.finish_reasons"] == ("stop",)
    texts = [json.loads(found.get(f"gen_ai.{way}.messages", "[]")) for way in ("input", "output")]
    texts = [message["parts"][0]["content"] for messages in texts for message in messages]
    assert texts == (["How many nails?", "Three."] if capture == "values" else [])


def test_two_streams_that_are_open_at_once_are_two_calls(traced, instrument_openai, url):
    def ask(state):
        streams = [client(url).chat.completions.create(**REQUEST, **STREAM) for _ in range(2)]
        [list(stream) for stream in reversed(streams)]

    instrument_openai(tracer_provider=traced.provider)
    chain(ask=ask).invoke({})
    assert totals(traced) == [20, 8]


@pytest.mark.parametrize("has_provider", [True, False])
def test_a_refused_call_is_a_failed_one(traced, instrument_openai, has_provider):
    class Refusing(QuietHandler):
        def do_POST(self):
            self.body()
            self.reply(429, b"{}", {})

    instrument_openai(tracer_provider=traced.provider if has_provider else None)
    server = LoopbackServer(Refusing)
    with pytest.raises(openai.RateLimitError):
        chain(ask=asks(server.url)).invoke({})
    server.close()
    assert [call.outcome for call in traced.stored().model_calls] == ["error"]
    assert traced.stored().complete


@pytest.mark.parametrize("way", ["invoke", "stream", "ainvoke", "astream"])
def test_a_call_through_langchain_counts_once_however_many_trace_it(traced, instrument_openai, url, way):
    from openinference.instrumentation.langchain import LangChainInstrumentor

    model = ChatOpenAI(model="small", base_url=url, api_key="none", stream_usage=True)

    async def ask(state):
        reply = getattr(model, way)("How many nails?")
        if way == "astream":
            [chunk async for chunk in reply]
        else:
            await reply if way == "ainvoke" else list(reply)

    instrument_openai(tracer_provider=traced.provider)
    LangChainInstrumentor().instrument(tracer_provider=traced.provider)
    try:
        asyncio.run(chain(ask=ask).ainvoke({}))
    finally:
        LangChainInstrumentor().uninstrument()
    assert calls(traced.stored()) == [("ask", "small", 10, 4)] and totals(traced) == [10, 4]


def test_a_call_that_two_instrumentations_trace_counts_once(traced, instrument_openai, url):
    usage = {"input_tokens": 10, "output_tokens": 4, "cache_read.input_tokens": 2, "reasoning.output_tokens": 1}

    def ask(state):
        with traced.provider.get_tracer("gateway").start_as_current_span("chat small") as span:
            asks(url)(state)
            span.set_attributes({"gen_ai.operation.name": "chat", "gen_ai.request.model": "small"})
            span.set_attributes({f"gen_ai.usage.{name}": count for name, count in usage.items()})

    instrument_openai(tracer_provider=traced.provider)
    chain(ask=ask).invoke({})
    (event,) = traced.events("call")
    assert {name: event[f"gen_ai.usage.{name}"] for name in usage} == usage
