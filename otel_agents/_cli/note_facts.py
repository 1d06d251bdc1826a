"""What a node reported, in words."""

from collections.abc import Iterator

from otel_agents import _semconv as semconv
from otel_agents._cli.terminal import duration
from otel_agents._record.notes import (
    DecisionRecord,
    FetchedSource,
    InjectedFault,
    ModelCallRecord,
    NoteRecord,
    ObservationRecord,
    RetrievalRecord,
    SourceRecord,
    ToolCallRecord,
)
from otel_agents._record.run import NodeRunRecord
from otel_agents._values.document import Doc
from otel_agents._values.render import brief, kind_of, words


def shown_notes(node: NodeRunRecord) -> list[NoteRecord]:
    """A call's result is shown with the call, and not again as a source."""
    return [note for note in node.notes if not isinstance(note, FetchedSource)]


def note_facts(note: NoteRecord, limit: int = 400) -> Iterator[tuple[str, str]]:
    """Lines, each a label and a text. `limit` is for the node's own words; values get less."""
    if isinstance(note, DecisionRecord):
        docs = note.values
        text = words(docs["choice"], limit) if "choice" in docs else ""
        text += f" ({note.confidence:g})" if note.confidence is not None else ""
        reason = words(docs.get("reason", ""), limit)
        yield "chose", f"{text}{': ' if text and reason else ''}{reason}".strip()
        yield from (("not", option) for option in _rejected(docs.get("rejected"), limit))
        if docs.get("attributes"):
            yield "with", brief(docs["attributes"], limit // 2)
    elif isinstance(note, ObservationRecord):
        age = note.time / 1e9 - note.as_of if note.as_of is not None else 0
        yield "saw", f"{note.name} = {brief(note.value, limit // 5)}" + (f" ({age:.0f} s old)" if age >= 1 else "")
    elif isinstance(note, SourceRecord):
        yield ("source", note.id) if note.rejected is None else ("rejected", f"{note.id}: {note.rejected}")
    elif isinstance(note, ModelCallRecord):
        counts = ((note.input_tokens, "in"), (note.output_tokens, "out"))
        tokens = " and ".join(f"{count} {way}" for count, way in counts if count is not None)
        yield "model", f"{note.model} ({_ending(note)}{f', tokens {tokens}' if tokens else ''})"
    elif isinstance(note, ToolCallRecord | RetrievalRecord):
        result = f" → {brief(note.result, limit // 4)}" if note.outcome == semconv.OK else ""
        label = "tool" if isinstance(note, ToolCallRecord) else "retrieval"
        yield label, f"{note.name} {brief(note.arguments, limit // 4)}{result} ({_ending(note)})"
    elif isinstance(note, InjectedFault):
        yield "fault", f"{note.kind} {note.detail}"


def _rejected(options: Doc, limit: int) -> list[str]:
    if type(options) is dict and kind_of(options) is None:
        return [f"{option}: {words(why, limit)}" for option, why in options.items()]
    if type(options) is list:
        return [", ".join(words(option, limit) for option in options)] if options else []
    return [] if options is None else [brief(options, limit)]


def _ending(call: ModelCallRecord | ToolCallRecord | RetrievalRecord) -> str:
    took = duration(call.time, call.end_time)
    return took if call.outcome == semconv.OK else f"{call.outcome} after {took}"
