"""Model, tool and retriever calls: as span attributes by the GenAI conventions, and back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from otel_agents import _semconv as semconv
from otel_agents._record import notes
from otel_agents._record.notes import Call, Failure
from otel_agents._record.run import NodeRunRecord
from otel_agents._spans.event_reader import read_json
from otel_agents._values.document import REDACTED, TYPE, Recorded

CALL_KINDS = (semconv.KIND_MODEL, semconv.KIND_TOOL, semconv.KIND_RETRIEVAL)


@dataclass(eq=False)
class CallDetails:
    """A call, with the details that go on its span but are not kept in the record."""

    call: Call
    #: Whether message text will be exported, so that `content` is worth filling.
    wants_text: bool
    #: Safe to export as they are.
    attributes: dict[str, Any] = field(default_factory=dict)
    #: Message text by attribute name.
    content: dict[str, Recorded] = field(default_factory=dict)
    failure: Failure | None = None


def identify(call: Call) -> tuple[str, dict[str, Any]]:
    """The span's name, and the attributes that it starts with."""
    if isinstance(call, notes.ModelCallRecord):
        kind, operation, key, name = semconv.KIND_MODEL, semconv.SPAN_CHAT, semconv.REQUEST_MODEL, call.model
    elif isinstance(call, notes.ToolCallRecord):
        kind, operation, key, name = semconv.KIND_TOOL, semconv.SPAN_TOOL, semconv.TOOL_NAME, call.name
    else:
        kind, operation, key, name = semconv.KIND_RETRIEVAL, semconv.SPAN_RETRIEVAL, semconv.DATA_SOURCE_ID, call.name
    return f"{operation} {name}", {semconv.KIND: kind, semconv.OPERATION_NAME: operation, key: name}


def content_attributes(call: notes.ToolCallRecord | notes.RetrievalRecord) -> tuple[str, str]:
    """The names of the attributes for the call's arguments and for its result."""
    if isinstance(call, notes.ToolCallRecord):
        return semconv.TOOL_ARGUMENTS, semconv.TOOL_RESULT
    return semconv.RETRIEVAL_QUERY, semconv.RETRIEVAL_DOCUMENTS


def read_call(node: NodeRunRecord, attributes: Mapping[str, Any], start: int, end: int) -> list[notes.NoteRecord]:
    """The call, and the sources that it returned."""
    get, where = attributes.get, (node.name, node.step, start)
    kind, outcome = get(semconv.KIND), str(get(semconv.OUTCOME))
    if kind == semconv.KIND_MODEL:
        tokens = (get(semconv.INPUT_TOKENS), get(semconv.OUTPUT_TOKENS))
        counts = [count if isinstance(count, int) else None for count in tokens]
        return [notes.ModelCallRecord(*where, str(get(semconv.REQUEST_MODEL)), outcome, end, *counts)]
    call: notes.ToolCallRecord | notes.RetrievalRecord
    if kind == semconv.KIND_TOOL:
        arguments = _content(get(semconv.TOOL_ARGUMENTS))
        call = notes.ToolCallRecord(*where, str(get(semconv.TOOL_NAME)), outcome, end, arguments, None)
        call.refused = bool(get(semconv.CALL_REFUSED))
    else:
        query = get(semconv.RETRIEVAL_QUERY)
        call = notes.RetrievalRecord(*where, str(get(semconv.DATA_SOURCE_ID)), outcome, end, query, None)
    if outcome == semconv.OK:
        call.result = _content(get(content_attributes(call)[1]))
    return [call, *notes.sources_of(call)]


def _content(text: Any) -> Recorded:
    return {TYPE: REDACTED} if text is None else read_json(text)
