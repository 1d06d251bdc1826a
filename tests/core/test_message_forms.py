"""The text of a chat is withheld in every provider's form, under any key, and the rest of a message is not."""

import collections
import json

import pytest
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, ChatMessage, messages_to_dict
from langchain_core.outputs import ChatGeneration
from pydantic import BaseModel

from tests.support.graphs import chain, writes
from tests.support.tracing import Traced


class Turn(BaseModel):
    role: str
    parts: list


def reply(text):
    return AIMessage(text, tool_calls=[{"name": "KEPT", "args": {"q": text}, "id": "1"}])


FORMS = {
    "pairs": lambda text: [["system", text], ["user", text.lower()], ("Human", text)],
    "bare pair": lambda text: ["assistant", text],
    "pair of blocks": lambda text: [["user", [{"text": text}]]],
    "ordered": lambda text: collections.OrderedDict(role="user", content=text, name="KEPT"),
    "bytes keys": lambda text: {b"role": b"user", b"content": text},
    "model": lambda text: Turn(role="model", parts=[text]),
    "dumpd": lambda text: [dumpd(reply(text)), dumpd(ChatMessage(text, role="critic"))],
    "old dumpd": lambda text: {"lc": 1, "id": ["langchain", "HumanMessage"], "kwargs": {"content": text}},
    "messages_to_dict": lambda text: [*messages_to_dict([reply(text)]), {"type": "human", "data": {"content": text}}],
    "generation": lambda text: ChatGeneration(message=reply(text)),
    "openai": lambda text: {
        "role": "assistant",
        "tool_calls": [{"function": {"name": "KEPT", "arguments": text}}],
    },
    "openai bare call": lambda text: {"type": "function", "function": {"name": "KEPT", "arguments": text}},
    "openai legacy call": lambda text: {"role": "assistant", "function_call": {"name": "KEPT", "arguments": text}},
    "openai reasoning": lambda text: {"role": "assistant", "reasoning_content": text, "refusal": text},
    "openai chunk": lambda text: {"choices": [{"index": 0, "delta": {"content": text}}]},
    "responses": lambda text: [
        {"type": "message", "content": [{"type": "output_text", "text": text}]},
        {"type": "reasoning", "summary": [{"text": text}], "encrypted_content": text},
        {"type": "function_call", "name": "KEPT", "arguments": text},
        {"type": "function_call_output", "output": text},
        {"type": "custom_tool_call", "input": text},
        {"type": "mcp_call", "arguments": text, "output": text},
        {"type": "web_search_call", "action": {"query": text}},
    ],
    "anthropic blocks": lambda text: [
        {"type": "text", "text": text},
        {"type": "thinking", "thinking": text},
        {"type": "tool_use", "name": "KEPT", "input": {"q": text}},
        {"type": "tool_result", "content": text},
    ],
    "anthropic request": lambda text: {"model": "KEPT", "system": text, "messages": []},
    "bedrock": lambda text: [
        {"role": "user", "content": [{"text": text}]},
        {"toolUse": {"name": "KEPT", "input": {"q": text}}},
        {"toolResult": {"content": [{"text": text}]}},
        {"reasoningContent": {"reasoningText": {"text": text}}},
    ],
    "gemini": lambda text: [
        {"parts": [{"text": text}]},
        {"text": text, "inline_data": None},
        {"functionCall": {"name": "KEPT", "args": {"q": text}}},
        {"function_response": {"response": {"a": text}}},
        {"system_instruction": text, "contents": []},
    ],
    "sharegpt": lambda text: [{"from": "human", "value": text}, {"from": "gpt", "value": text}],
    "cohere": lambda text: {"role": "CHATBOT", "message": text},
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("setting", ["", "SPAN_ONLY"])
def test_message_text_follows_the_setting_in_inputs_writes_and_patches(monkeypatch, form, setting):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", setting)
    traced, make = Traced().instrument(), FORMS[form]
    chain(a=writes(value=make("PRIVATE2"), log=[make("PRIVATE3")])).invoke({"value": make("PRIVATE1")})
    assert (b"private" in traced.otlp().lower()) is bool(setting)
    assert ("KEPT" in json.dumps(traced.rebuilt_state())) is ("KEPT" in repr(make("")))


@pytest.mark.parametrize(
    "value",
    [
        {"roles": ["user", "admin"]},
        [["user", "assistant"]],
        [["model", "small"], ["user", "ada"], ["age", 3]],
        ["user", 42],
        {"role": "user", "name": "Ada", "email": "ada@example.com"},
        {"role": "mechanic", "parts": ["bolt"], "text": "Fit it"},
        {"parts": [{"sku": 1, "text": "bolt"}]},
        {"type": "article", "content": "Words", "summary": "Fewer", "output": 1},
        {"type": "user", "text": "Ada", "message": "created"},
        {"type": "phone_call", "input": "1", "arguments": ["price"]},
        {"system": "billing", "messages": 3},
    ],
)
def test_data_that_resembles_a_message_is_sent(traced, value):
    chain(a=writes(value=value)).invoke({})
    assert traced.rebuilt_state()["value"] == value
