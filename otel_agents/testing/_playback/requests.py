"""A call's request in the form in which a recording holds it: with no ids, and in a fixed order."""

from collections.abc import Callable
from typing import Any, Literal

from otel_agents._record.notes import Call, EmbeddingRecord, ModelCallRecord, RetrievalRecord
from otel_agents._values.document import MISSING, Recorded
from otel_agents.testing._playback.texts import masked

Kind = Literal["model", "tool", "retriever", "embeddings"]
MODEL_KINDS = ("model", "embeddings")
Request = dict[str, Any]
Encode = Callable[[Recorded], Any]


def kind_of(call: Call) -> Kind:
    if isinstance(call, ModelCallRecord):
        return "model"
    if isinstance(call, EmbeddingRecord):
        return "embeddings"
    return "retriever" if isinstance(call, RetrievalRecord) else "tool"


def details_of(call: Call) -> dict[str, Recorded]:
    return call.details if type(call.details) is dict else {}


class RequestReader:
    """Reads the requests of one run. A message that several of them hold is converted once, and is one object."""

    def __init__(self, encode: Encode) -> None:
        self._encode = encode
        self._known: dict[int, tuple[Recorded, Any]] = {}

    def read(self, call: Call) -> Request:
        details = details_of(call)
        found: Request = {it: self._value(details[it]) for it in ("options", "prompts", "query") if it in details}
        if not isinstance(call, ModelCallRecord):
            name = {"tool": "arguments", "retriever": "query", "embeddings": "texts"}[kind_of(call)]
            return {name: self._value(call.arguments), **found}
        if type(call.prompt) is list and "prompts" not in found:
            found["messages"] = [self._once(doc, _message) for doc in _results_in_order(call.prompt)]
        if type(call.tools) is list:
            tools = (self._once(doc, lambda tool: tool) for doc in call.tools)
            found["tools"] = sorted(tools, key=lambda tool: str(tool.get("name") if type(tool) is dict else tool))
        elif call.tools is not MISSING:
            found["tools"] = [self._value(call.tools)]
        return found

    def _value(self, doc: Recorded) -> Any:
        return masked(self._encode(doc), is_request=True)

    def _once(self, doc: Recorded, convert: Callable[[Any], Any]) -> Any:
        if id(doc) not in self._known:
            self._known[id(doc)] = doc, convert(self._value(doc))
        return self._known[id(doc)][1]


def _results_in_order(prompt: list[Recorded]) -> list[Recorded]:
    """Puts the results of parallel tool calls in the order of the calls. A model pairs them by id, not by order."""
    keyed: list[tuple[tuple[int, int], Recorded]] = []
    asked: list[Any] = []
    turn = 0
    for doc in prompt:
        parts = doc.get("parts") if type(doc) is dict else None
        parts = [part for part in parts if type(part) is dict] if type(parts) is list else []
        if parts and doc.get("role") == "tool":
            keyed.append(((turn, asked.index(id) if (id := parts[0].get("id")) in asked else len(asked)), doc))
        else:
            turn += 1
            asked = [part.get("id") for part in parts if part.get("type") == "tool_call"]
            keyed.append(((turn, -1), doc))
    return [doc for _, doc in sorted(keyed, key=lambda pair: pair[0])]


def _message(doc: Any) -> Any:
    if type(doc) is not dict or type(doc.get("parts")) is not list:
        return doc
    content, calls = [], []
    for part in doc["parts"]:
        kind = part.get("type") if type(part) is dict else None
        if kind == "tool_call":
            calls.append({name: item for name, item in part.items() if name not in ("type", "id")})
        elif kind in ("text", "tool_call_response"):
            content.append(part.get("content", part.get("response")))
        else:
            content.append({name: item for name, item in part.items() if name != "id"} if kind else part)
    content = [each for each in content if each != ""]
    found = {"role": doc.get("role"), "name": doc.get("name"), "content": content[0] if len(content) == 1 else content}
    return {name: item for name, item in {**found, "tool_calls": calls}.items() if item not in (None, [])}
