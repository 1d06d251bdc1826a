"""The words that every form of output shares."""

import json
import re
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from otel_agents import _semconv as semconv
from otel_agents._record.notes import (
    AgentCall,
    Call,
    DecisionRecord,
    Failure,
    Hazard,
    InferredDecision,
    InjectedFault,
    ModelCallRecord,
    NamedCall,
    NoteRecord,
    ObservationRecord,
    SourceRecord,
    ToolCallRecord,
    Verdict,
)
from otel_agents._record.progress import DEAD, RUNNING, SILENT, Progress
from otel_agents._record.run import NodeRunRecord, RunRecord
from otel_agents._record.usage import Usage, usage_of
from otel_agents._spans.calls import FORMS
from otel_agents._values.document import MISSING, REDACTED, Recorded, type_of
from otel_agents._values.privacy import utf8_safe
from otel_agents._values.render import brief, first_few, plural, public_name, words
from otel_agents._views.messages import call_text

VERDICT_MARKS = {"held": "✓", "violated": "✗", "unknown": "?", "error": "!"}
HAZARD_MEANINGS = {
    semconv.LOST_UPDATE: "the writers gave different values, and only the last survived",
    semconv.WRITE_CONFLICT: "several nodes wrote a key that takes one value in a step",
    semconv.DROPPED_WRITE: "the state has no such key, so the write was ignored",
    semconv.IN_PLACE_MUTATION: "the value was edited in place, and not through a write",
    semconv.DUPLICATED_ITEMS: "the existing items were handed back, and appended again",
    semconv.REPEATED_JOIN: "it ran once for each branch, and not once for all",
    semconv.STARVED_JOIN: "the run ended while it still waited for a branch",
    semconv.INCONSISTENT_VIEW: "parallel nodes observed different values",
    semconv.BROKEN_HISTORY: "a model was sent a tool call without its result, or a result without its call",
    semconv.LOST_HANDOFF: "a handoff, or the result of a call beside it, was thrown away",
    semconv.REPLACED_MESSAGE: "a model's reply replaced another that had its id",
    semconv.STUCK_LOOP: "the work went round with no progress, or the steps ran out",
    semconv.REPEATED_CALL: "a call that had completed ran again",
    semconv.UNKNOWN_TARGET: "no node or tool has this name",
    semconv.DOUBLE_ROUTE: "a goto and a plain edge both fired",
    semconv.LOST_INTERRUPT: "an interrupt was swallowed, or an answer to one was ignored",
    semconv.HIDDEN_FAILURE: "the run ended well, though a model or a tool had failed",
    semconv.THREAD_RACE: "two runs of the thread began from one checkpoint at once",
    semconv.SHARED_MUTATION: "an object was edited while others held it",
}
_PROCESS_STATES = {DEAD: "its process is gone", SILENT: "its process is dead, frozen or cut off"}
_ACTIONS = {
    semconv.ACTION_DENIED: "; the call was denied, and the model was told why",
    semconv.ACTION_ASKED: "; the run paused, to ask a person",
    semconv.ACTION_APPROVED: "; a person approved the call",
    semconv.ACTION_REJECTED: "; a person rejected the call, so it was not made",
}

# Characters that could drive a terminal, or reverse the text around them. JSON escapes the first range by itself.
_CONTROLS_IN_JSON = "\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069"
_CONTROL = re.compile(f"[\x00-\x1f{_CONTROLS_IN_JSON}]")


def visible(text: str, *, keep: str = "") -> str:
    """With its control characters spelled out, except those in `keep`."""
    return _CONTROL.sub(lambda match: match[0] if match[0] in keep else repr(match[0])[1:-1], text)


def json_text(value: Any, *, indent: int | None = None, ascii_only: bool = False) -> str:
    """With control characters escaped, including those that JSON would let through."""
    text = utf8_safe(json.dumps(value, ensure_ascii=ascii_only, indent=indent))
    return re.sub(f"[{_CONTROLS_IN_JSON}]", lambda match: f"\\u{ord(match[0]):04x}", text)


def iso_time(nanoseconds: float) -> str:
    return datetime.fromtimestamp(nanoseconds / 1e9, UTC).isoformat()


def clock(nanoseconds: int, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    return datetime.fromtimestamp(nanoseconds / 1e9).strftime(form)


def dollars(cost: float) -> str:
    """With enough digits to tell one cheap call from another."""
    return f"${cost:,.2f}" if cost >= 1 or not cost else f"${cost:.4f}" if cost >= 0.001 else f"${cost:.6f}"


def duration(start: int, end: int) -> str:
    seconds = (end - start) / 1e9
    if seconds >= 120:
        return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
    return f"{seconds * 1000:.1f} ms" if seconds < 1 else f"{seconds:.1f} s"


def known_until(last_heard: int, outcome: str) -> int:
    """The time up to which a run is counted: now if it is still going, or else when it was last heard from."""
    return max(last_heard, time.time_ns()) if outcome == RUNNING else last_heard


def whereabouts(progress: Progress | None, last_heard: int, outcome: str) -> str:
    """Where an unfinished run is, and for how long. Empty for one that has ended."""
    said = ""
    if progress:
        place = f"in {progress.place}" if progress.place else "between steps"
        said = f"{'stuck ' * progress.stuck}{place} for {duration(progress.since, known_until(last_heard, outcome))}"
    if outcome not in _PROCESS_STATES:
        return said
    silence = f"last heard from, {duration(last_heard, time.time_ns())} ago; {_PROCESS_STATES[outcome]}"
    return f"{said} when {silence}" if said else silence


def counted(count: int, thing: str) -> str:
    return f"{count:,} {plural(thing, count)}"


def error_text(error: Failure, limit: int = 400) -> str:
    return f"{public_name(error.type)}: {words(error.message, limit)}"


def call_clause(verdict: Verdict) -> str:
    """What follows the verdict in a sentence, if it is about one call."""
    return f" on a call of {verdict.call}" + (verdict.call_id and f" (id {verdict.call_id})") if verdict.call else ""


def gate_effect(verdict: Verdict) -> str:
    """What ends that sentence, if a gate acted on the verdict."""
    if verdict.action == semconv.ACTION_WAIVED:
        return "; the gate was waived" + (verdict.waiver and f": {words(verdict.waiver, 400)}")
    if verdict.action in _ACTIONS:
        return _ACTIONS[verdict.action]
    if verdict.caught:
        return "; the gate shut, but the app caught its exception and went on"
    return ", and stopped the run" if verdict.enforced else ""


def result_facts(node: NodeRunRecord, returned_limit: int, asked_limit: int) -> Iterator[tuple[str, str]]:
    """What a @task returned, and what an interrupt asked."""
    if node.output is not MISSING:
        yield "returned", brief(node.output, returned_limit)
    yield from (("asked", brief(doc, asked_limit)) for doc in node.interrupts)


def note_facts(note: NoteRecord, limit: int = 400) -> Iterator[tuple[str, str]]:
    """A note as lines, each a label and a text. `limit` is for the node's own words; values get less."""
    if isinstance(note, InferredDecision):
        reason = note.values.get("reason")
        text = chosen(note, limit // 2) + (f" ({note.confidence:g})" if note.confidence is not None else "")
        yield "chose", text + (f": {words(reason, limit // 2)}" if reason and type_of(reason) != REDACTED else "")
        if type(rejected := note.values.get("rejected")) is list:
            yield "not", first_few([words(option, 60) for option in rejected])
    elif isinstance(note, DecisionRecord):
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
    elif isinstance(note, AgentCall) and note.refused:
        what = f"{note.name} {brief(note.arguments, limit // 4)}" if isinstance(note, ToolCallRecord) else note.name
        why = words(note.error.message, limit // 2) if note.error else "a gate asked for a person's approval"
        yield "not made", what + (why and f": {why}")
    elif isinstance(note, ModelCallRecord):
        counts = ((note.input_tokens, "in"), (note.output_tokens, "out"))
        tokens = " and ".join(f"{count} {way}" for count, way in counts if count is not None)
        facts = [_ending(note), "cached" if note.cached else tokens and f"tokens {tokens}"]
        facts += [dollars(note.cost)] if note.cost else []
        yield "model", f"{note.model} ({', '.join(filter(None, facts))}){_reason(note, limit // 2)}"
    elif isinstance(note, NamedCall):
        result = f" → {brief(note.result, limit // 4)}" if note.outcome == semconv.OK else ""
        is_unsent = note.outcome == RUNNING and type_of(note.arguments) == REDACTED
        given = "" if is_unsent else f" {brief(note.arguments, limit // 4)}"
        text = f"{note.name}{given}{result} ({_ending(note)})"
        yield FORMS[type(note)].kind, text + _reason(note, limit // 2)
    elif isinstance(note, InjectedFault):
        yield "fault", f"{note.kind} {note.detail}"


def call_facts(call: Call) -> list[str]:
    """How long it took, and for a model its name, tokens and cost."""
    took = [] if call.outcome == RUNNING else [duration(call.time, call.end_time)]
    if not isinstance(call, ModelCallRecord):
        return took
    return [call.model, *took, *(["cached"] if call.cached else usage_facts(usage_of([call])))]


def chosen(decision: InferredDecision, limit: int) -> str:
    """A tool's name with its arguments, as in `refund(amount=950)`, or else just the choice."""
    choice, arguments = decision.values.get("choice", ""), decision.values.get("attributes")
    if type(arguments) is not dict or type_of(arguments) or choice in arguments.values():
        return words(choice, limit)
    return call_text(words(choice), arguments, limit)


def usage_facts(usage: Usage) -> list[str]:
    facts = [f"tokens {usage.input_tokens:,} in and {usage.output_tokens:,} out"] if any(usage[:2]) else []
    return [*facts, dollars(usage.cost)] if usage.cost else facts


def label_facts(record: RunRecord) -> list[str]:
    labels = record.labels
    facts = [f"{name.rpartition('otel_agents.')[2]} {text}" for name, text in labels.metadata.items()]
    facts += [f"run_name {labels.run_name}"] if labels.run_name not in ("", record.title) else []
    facts += [f"tags {first_few(labels.tags)}"] if labels.tags else []
    return [*facts, f"version {record.service_version}"] if record.service_version else facts


def hazard_meaning(hazard: Hazard) -> str:
    """With `capture="shape"`, a hazard has no message of its own."""
    return hazard.message or HAZARD_MEANINGS.get(hazard.kind, "")


def culprits(hazard: Hazard) -> str:
    """Its agents, and its nodes if they have other names."""
    if not hazard.agents or hazard.agents == hazard.nodes:
        return first_few(hazard.nodes)
    return first_few(hazard.agents) + (f", at {first_few(hazard.nodes)}" if hazard.nodes else "")


def _reason(call: Call, limit: int) -> str:
    return f": {error_text(call.error, limit)}" if call.error else ""


def _rejected(options: Recorded, limit: int) -> list[str]:
    if type(options) is dict and type_of(options) is None:
        return [f"{option}: {words(why, limit)}" for option, why in options.items()]
    if type(options) is list:
        return [", ".join(words(option, limit) for option in options)] if options else []
    return [] if options is None else [brief(options, limit)]


def _ending(call: Call) -> str:
    took = duration(call.time, call.end_time)
    return took if call.outcome == semconv.OK else f"{call.outcome} after {took}"
