"""Model, tool and retriever calls: as span attributes by the GenAI conventions, and back."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from otel_agents import _semconv as semconv
from otel_agents._model.event_reader import read_json
from otel_agents._model.notes import ModelCall, Note, Source, ToolCall
from otel_agents._model.steps import NodeRun
from otel_agents._state.document import REDACTED, TYPE, Doc


@dataclass(slots=True)
class Retrieval(Note):
    """One call of a retriever. Its result is a list of {"id", "content"}."""

    name: str
    outcome: str
    end_time: int
    _arguments: Doc
    _result: Doc


@dataclass(slots=True)
class FetchedSource(Source):
    """A source that a call returned. It is exported once, as that call's result."""

    by_tool: bool = False


Call = ModelCall | ToolCall | Retrieval
CALL_KINDS = (semconv.KIND_MODEL, semconv.KIND_TOOL, semconv.KIND_RETRIEVAL)


def identify(call: Call) -> tuple[str, dict[str, Any]]:
    """The span's name, and the attributes that it starts with."""
    if isinstance(call, ModelCall):
        kind, operation, key, name = semconv.KIND_MODEL, semconv.SPAN_CHAT, semconv.REQUEST_MODEL, call.model
    elif isinstance(call, ToolCall):
        kind, operation, key, name = semconv.KIND_TOOL, semconv.SPAN_TOOL, semconv.TOOL_NAME, call.name
    else:
        kind, operation, key, name = semconv.KIND_RETRIEVAL, semconv.SPAN_RETRIEVAL, semconv.DATA_SOURCE_ID, call.name
    return f"{operation} {name}", {semconv.KIND: kind, semconv.OPERATION_NAME: operation, key: name}


def content_attributes(call: ToolCall | Retrieval) -> tuple[str, str]:
    """Where its arguments and its result go."""
    if isinstance(call, ToolCall):
        return semconv.TOOL_ARGUMENTS, semconv.TOOL_RESULT
    return semconv.RETRIEVAL_QUERY, semconv.RETRIEVAL_DOCUMENTS


def sources_of(call: Call) -> list[Source]:
    if isinstance(call, ModelCall) or call.outcome != semconv.OK:
        return []
    found = [(call.name, call._result)]
    if isinstance(call, Retrieval) and type(call._result) is list:
        found = [
            (item["id"], item.get("content"))
            if type(item) is dict and type(item.get("id")) is str
            else (call.name, item)
            for item in call._result
        ]
    by_tool = isinstance(call, ToolCall)
    return [FetchedSource(call.node, call.step, call.end_time, name, None, doc, by_tool) for name, doc in found]


def read_call(node: NodeRun, attributes: Mapping[str, Any], start: int, end: int) -> list[Note]:
    """The call, and the sources that it returned."""
    get, where = attributes.get, (node.name, node.step, start)
    kind, outcome = get(semconv.KIND), str(get(semconv.OUTCOME))
    if kind == semconv.KIND_MODEL:
        tokens = (get(semconv.INPUT_TOKENS), get(semconv.OUTPUT_TOKENS))
        counts = [count if isinstance(count, int) else None for count in tokens]
        return [ModelCall(*where, str(get(semconv.REQUEST_MODEL)), outcome, end, *counts)]
    call: ToolCall | Retrieval
    if kind == semconv.KIND_TOOL:
        call = ToolCall(*where, str(get(semconv.TOOL_NAME)), outcome, end, _content(get(semconv.TOOL_ARGUMENTS)), None)
        call._refused = bool(get(semconv.CALL_REFUSED))
    else:
        call = Retrieval(*where, str(get(semconv.DATA_SOURCE_ID)), outcome, end, get(semconv.RETRIEVAL_QUERY), None)
    if outcome == semconv.OK:
        call._result = _content(get(content_attributes(call)[1]))
    return [call, *sources_of(call)]


def _content(text: Any) -> Doc:
    return {TYPE: REDACTED} if text is None else read_json(text)


def tokens_used(node: NodeRun) -> tuple[int, int]:
    """Input and output tokens of the attempt's own model calls, and of its subgraphs'."""
    attempts = [node, *(n for sub in node._subgraphs for log in sub.family() for s in log.steps for n in s.attempts)]
    calls = [
        note
        for each in attempts
        if each.outcome != semconv.RESTORED
        for note in each._notes
        if isinstance(note, ModelCall)
    ]
    return sum(call.input_tokens or 0 for call in calls), sum(call.output_tokens or 0 for call in calls)
