"""Finds what was damaged or lost of a run's spans on their way here."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from otel_agents import _semconv as semconv
from otel_agents._record.run import RunRecord
from otel_agents._spans import entry
from otel_agents._spans.attributes import trajectory
from otel_agents._spans.calls import CALL_KINDS
from otel_agents._spans.event import Event, tally
from otel_agents._spans.stored import NAME_LISTS, StoredSpan
from otel_agents._values.document import MISSING

DIFFS = (semconv.EVENT_DIFF, semconv.EVENT_CHANGES)
_COLLECTORS_CUT = "[cut by the Collector]"
# A call that is recorded as an event has attributes of the conventions, too.
_PREFIXES = (semconv.SCOPE, "gen_ai.", "openai.", "server.address", "server.port", "exception.", semconv.ERROR_TYPE)
_LAST_SECOND = 253_402_000_000  # late in the year 9999, the last that a datetime can hold

_Check = Callable[[Any], bool]


def _is_text(value: Any) -> bool:
    return type(value) is str and not value.endswith(_COLLECTORS_CUT)


def _is(cls: type) -> _Check:
    return lambda value: type(value) is cls


def _tuple_of(cls: type) -> _Check:
    return lambda value: type(value) is tuple and all(type(item) is cls for item in value)


def _one_of(*choices: str) -> _Check:
    return lambda value: value in choices


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


_TEXTS = (
    *(semconv.WORKFLOW_NAME, semconv.CONVERSATION_ID, semconv.NODE, semconv.TASK_ID, semconv.KEY, semconv.REDUCER),
    *(semconv.CHECKPOINT_START, semconv.CHECKPOINT_END, semconv.CHECKPOINT_PARENT, semconv.CHECKPOINT_NS),
    *(semconv.CALLER, semconv.INVARIANT_NAME, semconv.HAZARD_KIND, semconv.OBSERVATION_NAME, semconv.TRAJECTORY),
    *(semconv.SOURCE_ID, semconv.SOURCE_REJECTED, semconv.DECISION_CHOICE, semconv.DECISION_REASON, semconv.TASK_KIND),
    *(semconv.AGENT_NAME, semconv.HAZARD_VARIANT, semconv.DECISION_ORIGIN, semconv.BASE_RUN),
    *(semconv.INVARIANT_ACTION, semconv.INVARIANT_CALL, semconv.INVARIANT_CALL_ID, semconv.INVARIANT_WAIVER),
)
_INTEGERS = (
    *(semconv.STEP, semconv.TASK_INDEX, semconv.ATTEMPT, semconv.SPAN_COUNT, semconv.UNCOMMITTED_STEP, semconv.SCHEMA),
    *(semconv.INPUT_TOKENS, semconv.OUTPUT_TOKENS, semconv.TEXT_LENGTH),
    *(semconv.CHECKPOINT_START_ANSWERS, semconv.CHECKPOINT_END_ANSWERS, semconv.CALL_NUMBER, semconv.CALL_INSIDE),
)
_FLAGS = (
    *(semconv.NOTES_LOST, semconv.RESUMED, semconv.DETACHED, semconv.GRAPH_DYNAMIC, semconv.INVARIANT_ENFORCED),
    *(semconv.CALL_REFUSED, semconv.GRAPH_ENTRYPOINT, semconv.CALL_CACHED, semconv.CALL_WRAPPER),
    semconv.CALL_HANDED_ON,
)
_CHECKS: dict[str, _Check] = {
    **dict.fromkeys(NAME_LISTS, _tuple_of(str)),
    **dict.fromkeys(_TEXTS, _is_text),
    **dict.fromkeys(_INTEGERS, _is(int)),
    **dict.fromkeys(_FLAGS, _is(bool)),
    **dict.fromkeys((semconv.WRITER_INDEXES, semconv.OVERWRITTEN_INDEXES), _tuple_of(int)),
    semconv.END_TIME: lambda value: type(value) is int and value >= 0,
    semconv.PATCH: _is(str),
    semconv.VALUE: _is(str),
    semconv.DECISION_CONFIDENCE: _is_number,
    semconv.COST: _is_number,
    semconv.OBSERVATION_AS_OF: lambda value: _is_number(value) and -(10**10) < value < _LAST_SECOND,
    semconv.OUTCOME: _one_of(
        semconv.OK, semconv.ERROR, semconv.INTERRUPTED, semconv.CANCELLED, semconv.CACHED, semconv.RESTORED
    ),
    semconv.INVARIANT_VERDICT: _one_of(
        semconv.VERDICT_HELD, semconv.VERDICT_VIOLATED, semconv.VERDICT_UNKNOWN, semconv.VERDICT_ERROR
    ),
}
# By a span's kind or an event's name. Lists are left out, since a back end may drop an empty one.
_REQUIRED: dict[str, tuple[str, ...]] = {
    semconv.KIND_RUN: (semconv.WORKFLOW_NAME, semconv.SCHEMA, semconv.OUTCOME),
    semconv.KIND_NODE: (semconv.NODE, semconv.STEP, semconv.ATTEMPT, semconv.OUTCOME),
    semconv.KIND_REDUCER: (semconv.KEY, semconv.REDUCER, semconv.STEP),
    semconv.KIND_INVARIANT: (semconv.INVARIANT_NAME, semconv.INVARIANT_VERDICT, semconv.STEP),
    semconv.KIND_OVERFLOW: (),
    semconv.KIND_MODEL: (semconv.CALLER, semconv.OUTCOME),
    semconv.KIND_TOOL: (semconv.CALLER, semconv.OUTCOME, semconv.TOOL_NAME),
    semconv.KIND_RETRIEVAL: (semconv.CALLER, semconv.OUTCOME),
    semconv.KIND_EMBEDDINGS: (semconv.CALLER, semconv.OUTCOME),
    semconv.KIND_STORE: (semconv.CALLER, semconv.OUTCOME),
    semconv.EVENT_DIFF: (semconv.STEP, semconv.PATCH),
    semconv.EVENT_CHANGES: (semconv.STEP, semconv.PATCH, semconv.BASE_RUN),
    semconv.EVENT_CALL: (semconv.KIND, semconv.OUTCOME, semconv.END_TIME),
    semconv.EVENT_ENTRY: entry.FIELDS,
    semconv.EVENT_WRITE: (semconv.KEY,),
    semconv.EVENT_PENDING: (semconv.NODE, semconv.STEP, semconv.TASK_INDEX),
    semconv.EVENT_HAZARD: (semconv.HAZARD_KIND, semconv.KEY, semconv.STEP),
    semconv.EVENT_OBSERVATION: (semconv.OBSERVATION_NAME,),
    semconv.EVENT_SOURCE: (semconv.SOURCE_ID,),
}


def damage(span: StoredSpan) -> str | None:
    """What is wrong with one of our spans, if anything."""
    kind = span.attributes[semconv.KIND]
    if type(kind) is not str or kind not in _REQUIRED:
        return f"its {semconv.KIND} is not valid"
    if kind in (semconv.KIND_RUN, semconv.KIND_NODE) and not (span.start_time and span.end_time):
        return "it has no start or no end"
    if flaw := _flaw(span.attributes, kind):
        return flaw
    for name, attributes, _ in span.events:
        if name.startswith(semconv.SCOPE) and (flaw := _flaw(attributes, name)):
            return f"in its event {name}, {flaw}"
        has_step = kind in (semconv.KIND_NODE, semconv.KIND_REDUCER)
        if name == semconv.EVENT_DIFF and has_step and attributes[semconv.STEP] != span.attributes[semconv.STEP]:
            return "its diff is of another step"
    return None


def _flaw(attributes: Mapping[str, Any], kind: str) -> str | None:
    for name in _REQUIRED.get(kind, ()):
        if name not in attributes:
            return f"{name} is missing"
    for name, value in attributes.items():
        if (check := _CHECKS.get(name)) and not check(value):
            return f"{name} is cut or not valid"
    return None


def gaps(span: StoredSpan, members: list[StoredSpan], record: RunRecord, found: int) -> Iterator[str]:
    """A run's spans say some things twice, and where the two disagree, something was lost on the way.

    `span` is the run's own, and `found` counts the spans that arrived, its subgraphs' included.
    """
    get = span.attributes.get
    if record.progress:
        yield "the end of the run has not arrived"
    elif (expected := get(semconv.SPAN_COUNT)) is None:
        yield "the run's own span is missing or damaged: it may still be running, or have been killed"
    elif found < expected:
        yield f"{expected - found} of its {expected} spans are missing"
    if record.problems:
        return
    if not has_opening(span):
        yield "its opening state is missing"
    fields = get(semconv.EVENT_FIELDS)
    if type(fields) is int and tally(_as_we_name_them([span, *members]))[0] < fields:
        yield "some of its events, or of their attributes, are missing"
    # Only a prefix is compared, since a long trajectory is cut, by us or by a back end.
    if not trajectory(record).startswith(get(semconv.TRAJECTORY, "").removesuffix("…")):
        yield "its nodes' spans disagree with its trajectory"
    nodes = {node.span_id for node in record.all_attempts()}
    callers = {each.attributes[semconv.CALLER] for each in members if each.attributes[semconv.KIND] in CALL_KINDS}
    if not callers <= nodes:
        yield "one of its calls belongs to none of its nodes"
    if not _writers_agree(members, record):
        yield "its merges disagree with what its nodes wrote"
    if record.command is not MISSING and type(record.command) is not dict:
        yield "its command is damaged"
    if _lacks_attribute(span, record):
        yield "an attribute of the run's own span is missing"


def _as_we_name_them(spans: list[StoredSpan]) -> Iterator[Event]:
    """Their events, less the attributes that were added or renamed on the way, which could make up for lost ones."""
    for name, attributes, time in (event for span in spans for event in span.events):
        yield Event(name, {key: value for key, value in attributes.items() if key.startswith(_PREFIXES)}, time)


def has_opening(span: StoredSpan) -> bool:
    return any(event.name in DIFFS for event in span.events)


def _writers_agree(members: list[StoredSpan], record: RunRecord) -> bool:
    """A back end may drop an empty list, so a missing list of writers or keys counts only where a node did write."""
    steps = {step.number: step for step in record.steps}
    unlisted = {span.span_id for span in members if semconv.WRITES not in span.attributes}
    for attributes in (span.attributes for span in members if span.attributes[semconv.KIND] == semconv.KIND_REDUCER):
        step, key, writers = steps[attributes[semconv.STEP]], attributes[semconv.KEY], attributes.get(semconv.WRITERS)
        for node in step.nodes if step.committed else ():
            handed = any(name == key for name, _ in node.write_values)
            if handed and (writers is None or node.span_id in unlisted):
                return False
    return True


def _lacks_attribute(span: StoredSpan, record: RunRecord) -> bool:
    """Whether the run's span lacks an attribute that the rest of the record says it must have."""
    last_nodes = record.steps[-1].nodes if record.steps and record.checkpoint_end else []
    paused = any(node.outcome == semconv.INTERRUPTED and node.caller is None for node in last_nodes)
    needed = {
        semconv.GRAPH_NODES: bool(record.nodes) and not record.dynamic,
        semconv.RESUMED: record.checkpoint_start is not None and record.input is MISSING,
        semconv.UNCOMMITTED_STEP: paused and record.outcome == semconv.INTERRUPTED,
    }
    return any(is_needed and name not in span.attributes for name, is_needed in needed.items())
