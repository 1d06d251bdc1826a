"""LangChain's messages in the form of the GenAI conventions."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from otel_agents import _semconv as semconv
from otel_agents._values.document import Frozen
from otel_agents._values.freeze import freeze

_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}
# In characters. A prompt is cut to this, since each call repeats the whole chat, which the state's diffs hold anyway.
_MAX_PROMPT = 32_768


def prompt_doc(messages: Sequence[BaseMessage]) -> Frozen:
    """The system message, and as many of the latest messages as fit."""
    head = [message for message in messages[:1] if message.type == "system"]
    start, room = len(messages), _MAX_PROMPT
    while start > len(head) and room > 0:
        start -= 1
        room -= 100 + len(messages[start].text)
    gap = [{"role": "system", "parts": [{"type": "cut", "messages": start - len(head)}]}] if start > len(head) else []
    return freeze([*map(_message, head), *gap, *map(_message, messages[start:])])


def reply_doc(replies: Sequence[BaseMessage]) -> Frozen:
    return freeze([{**_message(reply), "finish_reason": _finish_reason(reply) or "unknown"} for reply in replies])


def reply_attributes(replies: Sequence[BaseMessage]) -> dict[str, Any]:
    """The span attributes of a response: its model, id and finish reasons. None is message text."""
    metadata = replies[0].response_metadata
    found = {
        semconv.RESPONSE_MODEL: metadata.get("model_name") or metadata.get("model"),
        semconv.RESPONSE_ID: metadata.get("id"),
    }
    attributes: dict[str, Any] = {name: value for name, value in found.items() if type(value) in (str, int)}
    if reasons := [reason for reply in replies if (reason := _finish_reason(reply))]:
        attributes[semconv.FINISH_REASONS] = reasons
    return attributes


def _finish_reason(reply: BaseMessage) -> str:
    metadata = reply.response_metadata
    return str(metadata.get("finish_reason") or metadata.get("stop_reason") or metadata.get("done_reason") or "")


def _message(message: BaseMessage) -> dict[str, Any]:
    role = getattr(message, "role", None) or _ROLES.get(message.type, message.type)
    if isinstance(message, ToolMessage):
        response = {"type": "tool_call_response", "id": message.tool_call_id, "response": message.content}
        return {"role": role, "parts": [response]}
    blocks = [message.content] if isinstance(message.content, str) else message.content
    parts = [_part(block) for block in blocks if block]
    for call in message.tool_calls if isinstance(message, AIMessage) else ():
        parts.append({"type": "tool_call", "id": call["id"], "name": call["name"], "arguments": call["args"]})
    return {"role": role, "parts": parts}


def _part(block: str | dict[Any, Any]) -> dict[str, Any]:
    text = block if isinstance(block, str) else block.get("text")
    # Of an image or a file, only its kind.
    return {"type": "text", "content": text} if isinstance(text, str) else {"type": block.get("type")}  # type: ignore[union-attr]
