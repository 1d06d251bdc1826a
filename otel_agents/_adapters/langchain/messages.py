"""LangChain's messages and tool definitions in the form of the GenAI conventions."""

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import xxhash
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.utils.function_calling import convert_to_openai_tool

from otel_agents import _semconv as semconv
from otel_agents._values.document import MISSING, Frozen
from otel_agents._values.freeze import freeze

_ROLES = {"human": "user", "ai": "assistant"}
_PLAIN_ROLES: dict[type, str] = {HumanMessage: "user", AIMessage: "assistant", SystemMessage: "system"}
_BESIDE_TEXT = ("tool_calls", "invalid_tool_calls", "additional_kwargs")
_CALL_BLOCKS = ("tool_call", "tool_call_chunk", "invalid_tool_call", "tool_use", "function_call")
_MEDIA_BLOCKS = ("image", "audio", "video", "file", "text-plain", "media")
# Bedrock and Gemini give a block no type, but name its one member after what it holds.
_MEDIA_MEMBERS = ("image", "audio", "video", "document", "inline_data", "inlineData")
# Some clients take a picture's bytes in the place of its address, with or without "data:" before them.
_ADDRESS = re.compile(r"(?!\s*data:).*?[.:]", re.IGNORECASE)
_SPARE_MESSAGES = 1024


class Converter:
    """Converts the requests of one run. Each repeats most of the last, so what has not changed keeps its object."""

    def __init__(self) -> None:
        # By id: the message, a snapshot of what it was converted from, and the result.
        self._messages: dict[int, tuple[BaseMessage, Frozen, Frozen]] = {}
        self._tools: tuple[Frozen, Frozen] = (None, MISSING)

    def prompt(self, messages: Sequence[BaseMessage]) -> Frozen:
        known, docs = self._messages, []
        if len(known) > 4 * len(messages) + _SPARE_MESSAGES:
            known = self._messages = {}
        for message in messages:
            fields = message.__dict__
            content, found = fields.get("content"), known.get(id(message))
            # A message that is only a text, as most of a long history are, has that text for its snapshot.
            if found is None or found[1] is not content or fields.get("tool_calls") or fields.get("name"):
                source = [content, fields.get("tool_calls"), fields.get("name")]
                if found is None or not _unchanged(source, found[1]):
                    doc = None if message.__pydantic_extra__ else _only_text(type(message), fields)
                    found = (message, content, doc) if doc else (message, freeze(source), freeze(_message(message)))
                    known[id(message)] = found
            docs.append(found[2])
        return docs

    def tools(self, options: Mapping[str, Any]) -> Frozen:
        """The tools on offer, from a call's keyword arguments. MISSING if they name none."""
        given = options.get("tools") or options.get("functions")
        if not isinstance(given, list | tuple):
            return MISSING
        last = self._tools
        if not _unchanged(given, last[0]):
            snapshot = [freeze(tool) if type(tool) is dict else tool for tool in given]
            last = self._tools = snapshot, freeze([found for tool in given for found in _definitions(tool)])
        return last[1]


def _only_text(cls: type, fields: Mapping[str, Any]) -> Frozen:
    """A shortcut for `_message`, for most of a long history. None for any other message."""
    text, role = fields.get("content"), _PLAIN_ROLES.get(cls)
    if role and text and type(text) is str and fields.get("name") is None and not any(map(fields.get, _BESIDE_TEXT)):
        return {"role": role, "parts": [{"type": "text", "content": text}]}
    return None


def _unchanged(value: Any, snapshot: Frozen) -> bool:
    try:
        return bool(value == snapshot)
    except Exception:  # such as an array, whose comparison has no truth value
        return False


def reply_docs(replies: Sequence[BaseMessage]) -> Frozen:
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
    get = reply.response_metadata.get
    # OpenAI's Responses API gives a reason only for a reply that is incomplete.
    details = get("incomplete_details")
    early = details.get("reason") if isinstance(details, dict) else None
    return str(get("finish_reason") or get("stop_reason") or get("stopReason") or get("done_reason") or early or "")


def _message(message: BaseMessage) -> dict[str, Any]:
    kind = message.type.removesuffix("MessageChunk").lower()
    doc: dict[str, Any] = {"role": getattr(message, "role", None) or _ROLES.get(kind, kind)}
    if isinstance(message, ToolMessage):
        doc["parts"] = [_tool_response(message.tool_call_id, message.content)]
    else:
        calls = list(_calls(message)) if isinstance(message, AIMessage) else []
        listed = {call["id"] for call in calls}
        parts = [part for part in _parts(message) if part["type"] != "tool_call" or part["id"] not in listed]
        doc["parts"] = parts + (calls or _beside_content(message))
    if message.name:
        doc["name"] = message.name
    return doc


def _calls(message: AIMessage) -> Iterator[dict[str, Any]]:
    for call in message.tool_calls:
        yield _call(call.get("id"), call["name"], call["args"])
    for broken in message.invalid_tool_calls:
        error = broken.get("error") or "the arguments could not be parsed"
        yield {**_call(broken.get("id"), broken.get("name"), broken.get("args")), "error": error}


def _beside_content(message: BaseMessage) -> list[dict[str, Any]]:
    """OpenAI's refusal, or its older kind of call. That is no `tool_call`, since no result refers to it by an id."""
    call, refusal = message.additional_kwargs.get("function_call"), message.additional_kwargs.get("refusal")
    if isinstance(call, dict) and call.get("name"):
        return [{**_call(None, call["name"], call.get("arguments")), "type": "function_call"}]
    return [{"type": "refusal", "content": refusal}] if refusal and isinstance(refusal, str) else []


def _call(id: Any, name: Any, arguments: Any) -> dict[str, Any]:
    return {"type": "tool_call", "id": id if id is None else str(id), "name": str(name or ""), "arguments": arguments}


def _tool_response(id: Any, content: Any) -> dict[str, Any]:
    return {"type": "tool_call_response", "id": id if id is None else str(id), "response": _without_bytes(content)}


def _without_bytes(content: Any) -> Any:
    """Only the blocks that may hold a picture or a file are converted."""
    if not isinstance(content, list):
        return content
    return [part for it in content for part in (_parts(HumanMessage([it])) if _may_hold_bytes(it) else [it])]


def _may_hold_bytes(block: Any) -> bool:
    if not isinstance(block, dict):
        return False
    if "type" in block:
        return block["type"] not in ("text", "json")
    return any(isinstance(block.get(name), dict) for name in _MEDIA_MEMBERS)


def _parts(message: BaseMessage) -> list[dict[str, Any]]:
    content = message.content
    if isinstance(content, str) and "reasoning_content" not in message.additional_kwargs:
        return [{"type": "text", "content": content}] if content else []
    blocks: Sequence[Any]
    try:
        # LangChain brings each provider's blocks into one form. It gets a copy, since it edits some of them.
        blocks = message.model_copy(update={"content": copy.deepcopy(content)}).content_blocks
    except Exception:
        blocks = [content] if isinstance(content, str) else content
    return list(map(_part, blocks))


def _part(block: Any) -> dict[str, Any]:
    """Members are picked by name, so that the bytes of a picture or a file cannot get in, whatever its form."""
    if isinstance(block, str):
        return {"type": "text", "content": block}
    if not isinstance(block, dict):
        return {"type": type(block).__name__}
    if block.get("type") == "non_standard" and isinstance(block.get("value"), dict):
        block = block["value"]
    kind, get = str(block.get("type") or next(iter(block), "unknown")), block.get
    if isinstance(text := get("text"), str):
        return {"type": "text", "content": text}
    if kind in ("reasoning", "thinking"):
        return {"type": "reasoning", "content": str(get(kind) or "")}
    if kind in _CALL_BLOCKS:
        return _call(get("call_id") or get("id"), get("name"), get("args", get("input", get("arguments"))))
    if kind == "tool_result":
        return _tool_response(get("tool_use_id"), get("content"))
    if kind == "server_tool_call":
        details = {"type": str(get("name")), "arguments": get("args")}
        return {"type": kind, "id": get("id"), "name": str(get("name")), kind: details}
    if kind == "server_tool_result":
        details = {"type": "result", "status": get("status")}
        return {"type": "server_tool_call_response", "id": get("tool_call_id"), "server_tool_call_response": details}
    if kind not in _MEDIA_BLOCKS:  # such as a search result, which has blocks of its own
        inner = get("content")
        return {"type": kind, "blocks": list(map(_part, inner))} if isinstance(inner, list) else {"type": kind}
    media = {"modality": kind if kind in _MEDIA_BLOCKS[:3] else "document", "mime_type": get("mime_type")}
    if isinstance(url := get("url") or get("file_uri"), str) and _ADDRESS.match(url):
        return {"type": "uri", **media, "uri": url}
    if isinstance(get("file_id"), str):
        return {"type": "file", **media, "file_id": get("file_id")}
    # The digest lets a playback tell two requests apart that differ only in a picture.
    data = get("base64") or get("data") or get("url") or get(kind)
    digest = xxhash.xxh3_64_hexdigest((data if isinstance(data, str) else repr(data)).encode(errors="replace"))
    return {"type": "blob", **media, "content": "", "omitted": True, "digest": digest}


def _definitions(tool: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tool, dict) and isinstance(several := tool.get("function_declarations"), list):  # Gemini's form
        yield from (found for each in several for found in _definitions(each))
        return
    try:
        standard = convert_to_openai_tool(tool)
    except Exception:  # a tool that the provider runs itself, in a form of its own
        standard = tool if isinstance(tool, dict) else {"type": type(tool).__name__}
    get = (standard["function"] if isinstance(standard.get("function"), dict) else standard).get
    # Gemini's own tools have a member for every kind, and all but one are None.
    kind = str(standard.get("type") or next((name for name, it in standard.items() if it is not None), ""))
    found = {"type": kind, "name": str(get("name") or kind)}
    yield {**found, **{name: get(name) for name in ("description", "parameters") if get(name)}}
