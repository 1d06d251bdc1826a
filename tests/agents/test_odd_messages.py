"""Prompts and tools in the forms of several providers, and in forms that no provider takes."""

import json

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.graph import START, MessagesState, StateGraph

from otel_agents.testing import record
from tests.support.agents import Scripted

BYTES = "UElDVFVSRQ=="


def call_with(*messages, **options):
    builder = StateGraph(MessagesState).add_node("ask", lambda _: Scripted().invoke(messages, **options) and None)
    (call,) = record(builder.add_edge(START, "ask").compile(), {"messages": []}).model_calls
    return call


@pytest.mark.parametrize(
    "block",
    [
        {"image": {"format": "png", "source": {"bytes": BYTES}}},
        {"inline_data": {"mime_type": "image/png", "data": BYTES}},
        {"type": "image_url", "image_url": {"url": BYTES}},
        {"type": "image_url", "image_url": {"url": f" data:image/png;base64,{BYTES}"}},
        {"type": "mcp_tool_result", "content": [{"type": "image", "data": BYTES}]},
    ],
)
def test_bytes_stay_out_of_a_prompt(block):
    assert BYTES not in json.dumps(call_with(HumanMessage([block]), ToolMessage([block], tool_call_id="1")).prompt)


@pytest.mark.parametrize(
    "message",
    [
        HumanMessage([{"type": "search_result", "source": "s", "content": [{"type": "text", "text": "the words"}]}]),
        AIMessage("", additional_kwargs={"refusal": "the words"}),
    ],
)
def test_text_outside_a_text_block_is_kept(message):
    assert "the words" in json.dumps(call_with(message).prompt)


@pytest.mark.parametrize(
    "block",
    [{}, {"type": "non_standard"}, {"type": "non_standard", "value": None}, {"type": "tool_use", "id": ["1"]}],
)
def test_a_malformed_block_does_not_spoil_the_record(block):
    assert len(call_with(AIMessage([block]), HumanMessage([block])).prompt) == 2


def test_a_providers_own_tool_has_its_name():
    tools = [{"retrieval": None, "google_search": {}}, {"type": "odd", "function": "x"}]
    assert [tool["name"] for tool in call_with("go", tools=tools).tools] == ["google_search", "odd"]
