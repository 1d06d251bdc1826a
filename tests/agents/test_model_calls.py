"""A model call is recorded once and whole, in the form of the GenAI conventions."""

import asyncio
import base64
import dataclasses
import json
import random
import sqlite3
import typing
import zlib

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import StructuredTool, ToolException, tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph

import otel_agents
from otel_agents.testing import record
from tests.agents import apps
from tests.agents.apps import ASKED, Replies, stock
from tests.support.agents import Scripted
from tests.support.model_server import ModelServer
from tests.support.versions import needs, needs_langgraph

TEXT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
PICTURE = base64.b64encode(random.Random(0).randbytes(300)).decode()
BROKEN = {"name": "stock", "args": '{"item": "nai', "id": "c2", "error": "not JSON"}


def running(node):
    return StateGraph(MessagesState).add_node("ask", node).add_edge(START, "ask").compile()


def sending(*prompts, model=None):
    def ask(state):
        for prompt in prompts:
            (model or Scripted()).invoke(prompt)

    return running(ask)


def texts(prompt):
    return [message["parts"][0]["content"] for message in prompt]


def test_a_real_clients_call_is_whole(with_text):
    with ModelServer("3 left", "stock", {"item": "nails"}) as server:
        model = ChatOpenAI(model="small", base_url=server.url, api_key="none")
        create_agent(model, [stock], system_prompt="Be brief.", name="clerk").invoke(ASKED)
    first, second = with_text.stored().model_calls
    asked = {"type": "tool_call", "id": "call-1", "name": "stock", "arguments": {"item": "nails"}}
    assert first.reply == {"role": "assistant", "parts": [asked], "finish_reason": "tool_calls"}
    assert [message["parts"] for message in second.prompt] == [
        [{"type": "text", "content": "Be brief."}],
        [{"type": "text", "content": "How many nails?"}],
        [asked],
        [{"type": "tool_call_response", "id": "call-1", "response": "3 nails"}],
    ]
    (offered,) = second.tools
    assert (offered["name"], offered["parameters"]["required"]) == ("stock", ["item"])
    assert (first.finish_reason, second.finish_reason) == ("tool_calls", "stop")


def every_form():
    return [
        SystemMessage("The key is sk-ant-api03-" + "a1B2" * 20),
        HumanMessage("word " * 5000, name="ada"),
        HumanMessage([{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PICTURE}"}}]),
        HumanMessage([{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PICTURE}}]),
        HumanMessage([{"type": "file", "base64": PICTURE, "mime_type": "application/pdf"}, "What is it?"]),
        HumanMessage([{"type": "input_audio", "input_audio": {"data": PICTURE, "format": "wav"}}]),
        HumanMessage([{"type": "image", "url": "https://example.com/a.png"}, {"type": "file", "file_id": "f-1"}]),
        HumanMessage([{"type": "hologram", "bytes": PICTURE}]),
        AIMessage([{"type": "thinking", "thinking": "Hm."}], tool_calls=[{"name": "stock", "args": {}, "id": "c1"}]),
        ToolMessage([{"type": "image", "base64": PICTURE, "mime_type": "image/png"}, "a chart"], tool_call_id="c1"),
    ]


def validate(doc, *classes):
    """Against the OpenTelemetry project's own classes, which mirror the conventions' JSON schemas."""
    by_type = {field.default: cls for cls in classes for field in dataclasses.fields(cls) if field.name == "type"}
    cls = by_type.get(doc.get("type"), classes[-1])
    if cls.__name__ == "GenericPart":  # whose schema asks only for a type
        return "Generic" if type(doc["type"]) is str else None
    names = [field.name for field in dataclasses.fields(cls) if field.name != "parts"]
    required = {field.name for field in dataclasses.fields(cls) if field.default is dataclasses.MISSING}
    assert required <= doc.keys(), (cls, doc)
    for name in doc.keys() & names:
        pydantic.TypeAdapter(typing.get_type_hints(cls)[name]).validate_json(json.dumps(doc[name]), strict=True)
    return cls.__name__.removesuffix("Part")


@needs("opentelemetry-util-genai")
@pytest.mark.parametrize("redact", [[], ["customer.name", "note.content"]])
def test_messages_and_tools_follow_the_conventions(with_text, redact):
    from opentelemetry.util.genai import types

    with_text.instrument(redact=redact)
    model = Replies(turns=[AIMessage("", invalid_tool_calls=[BROKEN])]).bind_tools([stock, {"type": "web_search"}])
    sending(every_form(), model=model).invoke(ASKED)
    found = with_text.of_kind("model")[0].attributes
    parts = [cls for cls in typing.get_args(types.MessagePart) if cls is not types.GenericPart]
    met = set()
    for name, cls in (("input", types.InputMessage), ("output", types.OutputMessage)):
        for message in json.loads(found[f"gen_ai.{name}.messages"]):
            validate(message, cls)
            met.update(validate(part, *parts, types.GenericPart) for part in message["parts"])
    for definition in json.loads(found["gen_ai.tool.definitions"]):
        met.add(validate(definition, types.FunctionToolDefinition, types.GenericToolDefinition))
    kinds = ["Text", "Reasoning", "Blob", "Uri", "File", "ToolCallRequest", "ToolCallResponse", "Generic"]
    assert met == {*kinds, "FunctionToolDefinition", "GenericToolDefinition"}
    assert PICTURE[:40].encode() not in with_text.otlp() and b"a1B2a1B2" not in with_text.otlp()


def test_what_was_scrubbed_or_cut_is_unknown_to_a_rule(with_text):
    sending(every_form()).invoke(ASKED)
    prompt = with_text.stored().model_calls[0].prompt
    assert prompt[4]["parts"][1]["content"] == "What is it?"
    for index, why in enumerate(["scrubbed", "cut"]):
        with pytest.raises(otel_agents.UnknownValue, match=why):
            _ = prompt[index]["parts"][0]["content"]


def test_an_unparsable_call_is_in_the_reply():
    run = record(sending("go", model=Replies(turns=[AIMessage("", invalid_tool_calls=[BROKEN])])), ASKED)
    part = {"type": "tool_call", "id": "c2", "name": "stock", "arguments": '{"item": "nai', "error": "not JSON"}
    assert run.model_calls[0].reply["parts"] == [part]


def test_without_message_text_only_the_names_of_tools_are_sent(traced):
    sending("a private question", model=Replies(turns=[AIMessage("a private answer")]).bind_tools([stock])).invoke(
        ASKED
    )
    call = traced.stored().model_calls[0]
    assert call.tools == [{"type": "function", "name": "stock"}] and b"a private" not in traced.otlp()
    with pytest.raises(otel_agents.UnknownValue):
        _ = call.prompt


def test_a_parameter_named_like_a_secret_hides_nothing_else(with_text):
    @tool
    def log_in(password: str) -> str:
        """Log in."""

    sending("a string", "a string", model=Replies(turns=[AIMessage("")] * 2).bind_tools([log_in])).invoke(ASKED)
    assert texts(with_text.stored().model_calls[1].prompt) == ["a string"]


def test_a_message_that_is_edited_between_calls_is_recorded_as_each_saw_it():
    def ask(state):
        plain, blocks = HumanMessage("one"), HumanMessage([{"type": "text", "text": "one"}])
        Scripted().invoke([plain, blocks])
        plain.content = blocks.content[0]["text"] = "two"
        Scripted().invoke([plain, blocks])

    assert [texts(call.prompt) for call in record(running(ask), ASKED).model_calls] == [["one"] * 2, ["two"] * 2]


def noise(seed, size=1000):
    return " ".join(str(n) for n in random.Random(seed).choices(range(1000), k=size // 4))


def test_a_long_prompt_is_whole_up_to_the_size_limit_and_then_loses_its_oldest_messages(with_text):
    history = [noise(seed) for seed in range(100)]
    sending(history).invoke(ASKED)
    assert texts(with_text.stored().model_calls[0].prompt) == history
    with_text.instrument(max_event_size=20_000)
    sending(history).invoke(ASKED)
    sent = with_text.of_kind("model")[-1].attributes["gen_ai.input.messages"]
    first, gap, *rest = json.loads(sent)
    assert len(sent) <= 20_000 and texts([first, *rest]) == [history[0], *history[-len(rest) :]]
    assert gap["parts"] == [{"type": "cut", "messages": 99 - len(rest)}]
    with pytest.raises(otel_agents.UnknownValue):
        texts(with_text.stored().model_calls[0].prompt)


def stored_bytes(store):
    connection = sqlite3.connect(store / "traces.db")
    try:
        rows = connection.execute("SELECT otlp FROM spans UNION ALL SELECT data FROM pieces WHERE is_text")
        return sum(len(zlib.decompress(data)) for (data,) in rows)
    finally:
        connection.close()


@pytest.mark.parametrize("model_spans", [True, False])
def test_the_local_store_holds_a_long_history_once_for_all_calls(tmp_path, model_spans):
    history = [noise(seed) for seed in range(100)]
    otel_agents.instrument(store=tmp_path, model_spans=model_spans)
    sending(*(history[:stop] for stop in range(70, 101))).invoke(ASKED)
    assert otel_agents.flush()
    assert stored_bytes(tmp_path) < 1.5 * sum(map(len, history))
    calls = otel_agents.load_run(source=tmp_path).model_calls
    assert [texts(call.prompt) for call in calls] == [history[:stop] for stop in range(70, 101)]


@settings(max_examples=20)
@given(st.lists(st.lists(st.integers(0, 7), min_size=1, max_size=8), min_size=1, max_size=6))
def test_any_prompts_come_back_from_the_local_store(tmp_path_factory, picks):
    # A store for each example, since Hypothesis seeds the SDK's ids alike in all.
    tmp_path = tmp_path_factory.mktemp("store")
    prompts = [[noise(seed) for seed in seeds] for seeds in picks]
    otel_agents.instrument(store=tmp_path)
    sending(*prompts).invoke(ASKED)
    assert otel_agents.flush()
    assert [texts(call.prompt) for call in otel_agents.load_run(source=tmp_path).model_calls] == prompts


def streaming():
    return GenericFakeChatModel(messages=iter([AIMessage("three are left")]))


async def drain(chunks):
    async for _ in chunks:
        pass


async def read_events(state):
    await drain(await streaming().astream_events("go", version="v3"))


async def read_chunks(state):
    await drain(streaming().astream("go"))


@pytest.mark.parametrize(
    "start",
    [
        lambda: list(create_agent(streaming()).stream(ASKED, stream_mode="messages")),
        lambda: asyncio.run(drain(create_agent(streaming()).astream(ASKED, stream_mode="messages"))),
        lambda: running(lambda state: list(streaming().stream("go")) and None).invoke(ASKED),
        lambda: asyncio.run(running(read_chunks).ainvoke(ASKED)),
        *(
            pytest.param(start, marks=[needs_langgraph("1.3"), pytest.mark.filterwarnings("ignore:.*(beta|v3)")])
            for start in (
                lambda: running(lambda s: streaming().stream_events("go", version="v3").output and None).invoke(ASKED),
                lambda: asyncio.run(running(read_events).ainvoke(ASKED)),
                lambda: create_agent(streaming()).stream_events(ASKED, version="v3").output,
            )
        ),
    ],
)
def test_a_streamed_call_is_recorded_once_with_its_time_to_first_chunk(with_text, start):
    start()
    (span,) = with_text.of_kind("model")
    assert 0 < span.attributes["gen_ai.response.time_to_first_chunk"] < (span.end_time - span.start_time) / 1e9
    (call,) = with_text.stored().model_calls
    assert (call.outcome, texts([call.reply])) == ("ok", ["three are left"])


def test_a_call_that_is_not_streamed_has_no_first_chunk(traced):
    sending("go").invoke(ASKED)
    assert "gen_ai.response.time_to_first_chunk" not in traced.of_kind("model")[0].attributes


def booking(handle):
    def book() -> str:
        """Book a room."""
        raise ToolException("no rooms left")

    return StructuredTool.from_function(book, handle_tool_error=handle)


@pytest.mark.parametrize("model_spans", [True, False])
@pytest.mark.parametrize("handle", [True, "Try later."])
def test_a_handled_tool_error_has_its_reason(with_text, handle, model_spans):
    with_text.instrument(model_spans=model_spans)
    for graph in (
        create_agent(Scripted(turns=[["book"]]), [booking(handle)]),
        running(lambda _: booking(handle).run({}) and None),
    ):
        graph.invoke(ASKED)
        (call,) = with_text.stored().tool_calls
        assert (call.outcome, call.error.message) == ("error", "no rooms left")


def test_that_reason_is_message_text(traced):
    create_agent(Scripted(turns=[["book"]]), [booking(True)]).invoke(ASKED)
    assert traced.stored().tool_calls[0].outcome == "error" and b"no rooms" not in traced.otlp()


def test_the_error_for_a_tools_wrong_arguments_quotes_them_so_it_is_message_text_too(traced):
    apps.prebuilt(turns=[[("refund", {"amount": "a private sum"})]]).invoke(ASKED)
    assert traced.stored().tool_calls[0].error.type.endswith("ValidationError") and b"private sum" not in traced.otlp()


def test_why_says_how_to_turn_message_text_on_only_if_that_is_what_it_lacks(traced, monkeypatch):
    agent = apps.prebuilt(turns=[[("refund", {"amount": 4711})]])
    agent.invoke(ASKED)
    found = otel_agents.why(traced.stored(), 4711)
    assert found.verdict == "unknown" and f"{TEXT}=SPAN_ONLY" in found.summary
    monkeypatch.setenv(TEXT, "SPAN_ONLY")
    traced.restart(redact=["amount"])
    agent.invoke(ASKED)
    found = otel_agents.why(traced.stored(), 4711)
    assert found.verdict == "unknown" and TEXT not in found.summary
