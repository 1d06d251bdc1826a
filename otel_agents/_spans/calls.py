"""Calls of models, tools, retrievers and the store: as span attributes by the GenAI conventions, and back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from otel_agents import _semconv as semconv
from otel_agents._record import notes
from otel_agents._record.notes import Call, Failure
from otel_agents._record.run import NodeRunRecord
from otel_agents._spans.event_reader import read_json, read_strings
from otel_agents._values.document import REDACTED, TYPE, Recorded


class SpanForm(NamedTuple):
    kind: str
    operation: str
    #: The attributes for the name of what was called, for the arguments, and for the result.
    name: str
    arguments: str = semconv.CALL_ARGUMENTS
    result: str = semconv.CALL_RESULT


FORMS: dict[Any, SpanForm] = {
    notes.ModelCallRecord: SpanForm(semconv.KIND_MODEL, semconv.SPAN_CHAT, semconv.REQUEST_MODEL),
    notes.ToolCallRecord: SpanForm(
        semconv.KIND_TOOL, semconv.SPAN_TOOL, semconv.TOOL_NAME, semconv.TOOL_ARGUMENTS, semconv.TOOL_RESULT
    ),
    notes.RetrievalRecord: SpanForm(
        semconv.KIND_RETRIEVAL,
        semconv.SPAN_RETRIEVAL,
        semconv.DATA_SOURCE_ID,
        semconv.RETRIEVAL_QUERY,
        semconv.RETRIEVAL_DOCUMENTS,
    ),
    notes.EmbeddingRecord: SpanForm(semconv.KIND_EMBEDDINGS, semconv.SPAN_EMBEDDINGS, semconv.REQUEST_MODEL),
    notes.StoreCallRecord: SpanForm(semconv.KIND_STORE, semconv.SPAN_STORE, semconv.STORE_OPERATION),
}
_CLASSES = {form.kind: cls for cls, form in FORMS.items()}
CALL_KINDS = tuple(_CLASSES)


@dataclass(eq=False)
class CallDetails:
    """A call, with the attributes that go on its span but are not kept in the record. They are exported as they are."""

    call: Call
    attributes: dict[str, Any] = field(default_factory=dict)


def identify(call: Call) -> tuple[str, dict[str, Any]]:
    """The span's name, and the attributes that it starts with."""
    form, name = FORMS[type(call)], call.model if isinstance(call, notes.ModelCallRecord) else call.name
    found = {semconv.KIND: form.kind, form.name: name, semconv.AGENT_NAME: call.agent}
    if form.kind != semconv.KIND_STORE:  # which the conventions have no name for
        found[semconv.OPERATION_NAME] = form.operation
    return f"{form.operation} {name}", found


def ending(call: Call) -> dict[str, Any]:
    """The attributes that are known once it has ended, less its text."""
    found: dict[str, Any] = {semconv.OUTCOME: call.outcome}
    if call.number:
        found[semconv.CALL_NUMBER] = call.number
    if call.inside:
        found[semconv.CALL_INSIDE] = call.inside
    if isinstance(call, notes.ModelCallRecord):
        if call.input_tokens is not None:
            found[semconv.INPUT_TOKENS] = call.input_tokens
        if call.output_tokens is not None:
            found[semconv.OUTPUT_TOKENS] = call.output_tokens
        if call.cached:
            found[semconv.CALL_CACHED] = True
        if call.wrapper:
            found[semconv.CALL_WRAPPER] = True
        if call.cost is not None:
            found[semconv.COST] = call.cost
    elif isinstance(call, notes.ToolCallRecord):
        if call.id is not None:
            found[semconv.TOOL_CALL_ID] = call.id
        if call.handed_on:
            found[semconv.CALL_HANDED_ON] = True
    if isinstance(call, notes.AgentCall):
        if call.refused:
            found[semconv.CALL_REFUSED] = True
        if call.verdicts:
            found[semconv.CALL_VERDICTS] = list(map("=".join, call.verdicts))
    return found


def read_call(node: NodeRunRecord, attributes: Mapping[str, Any], start: int, end: int, error: Failure | None) -> Call:
    """A model call's messages are left to `PromptReader`, since they may refer to other calls."""
    get = attributes.get
    cls = _CLASSES.get(get(semconv.KIND, ""), notes.RetrievalRecord)
    form, outcome = FORMS[cls], str(get(semconv.OUTCOME))
    head = node.name, node.step, start, str(get(form.name)), outcome, end
    call: Call
    if cls is notes.ModelCallRecord:
        tokens = (get(semconv.INPUT_TOKENS), get(semconv.OUTPUT_TOKENS))
        call = notes.ModelCallRecord(*head)
        call.input_tokens, call.output_tokens = (count if isinstance(count, int) else None for count in tokens)
        call.cost = get(semconv.COST)
        call.cached, call.wrapper = bool(get(semconv.CALL_CACHED)), bool(get(semconv.CALL_WRAPPER))
        call.finish_reason = "".join(read_strings(get(semconv.FINISH_REASONS))[:1])
    else:
        arguments = get(form.arguments) if cls is notes.RetrievalRecord else _content(get(form.arguments))
        call = cls(*head, arguments, _content(get(form.result)) if outcome == semconv.OK else None)
    call.number, call.inside = get(semconv.CALL_NUMBER, 0), get(semconv.CALL_INSIDE, 0)
    if semconv.CALL_DETAILS in attributes:
        call.details = read_json(attributes[semconv.CALL_DETAILS])
    if isinstance(call, notes.ToolCallRecord):
        call.id, call.handed_on = get(semconv.TOOL_CALL_ID), bool(get(semconv.CALL_HANDED_ON))
    if isinstance(call, notes.AgentCall):
        call.refused = bool(get(semconv.CALL_REFUSED))
        call.verdicts = tuple(text.rpartition("=")[::2] for text in read_strings(get(semconv.CALL_VERDICTS)))
    call.agent, call.error = node.agent, error
    return call


def _content(text: Any) -> Recorded:
    return {TYPE: REDACTED} if text is None else read_json(text)
