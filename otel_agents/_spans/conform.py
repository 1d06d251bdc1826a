"""Undoes what back ends do to our spans, and finds the spans that are not as we write them."""

import dataclasses
import json
import math
from collections.abc import Callable, Mapping
from typing import Any

from otel_agents import _semconv as semconv
from otel_agents._spans.event import Event
from otel_agents._spans.stored import StoredSpan

_COLLECTORS_CUT = "[cut by the Collector]"
_LAST_SECOND = 253_402_000_000  # of the year 9999, nearly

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


_NAME_LISTS = (
    *(semconv.VIOLATIONS, semconv.HAZARDS, semconv.GRAPH_NODES, semconv.GRAPH_REDUCERS, semconv.WRITES, semconv.NEXT),
    *(semconv.WRITERS, semconv.OVERWRITTEN, semconv.INVARIANT_NODES, semconv.NODES, semconv.DECISION_REJECTED),
    *(semconv.CALLS_LOST, semconv.CAUGHT, semconv.CAUGHT_VERDICTS),
)
_LISTS = frozenset({*_NAME_LISTS, semconv.WRITER_INDEXES})
_TEXTS = (
    *(semconv.WORKFLOW_NAME, semconv.CONVERSATION_ID, semconv.NODE, semconv.TASK_ID, semconv.KEY, semconv.REDUCER),
    *(semconv.CHECKPOINT_START, semconv.CHECKPOINT_END, semconv.CHECKPOINT_PARENT, semconv.CHECKPOINT_NS),
    *(semconv.CALLER, semconv.INVARIANT_NAME, semconv.HAZARD_KIND, semconv.OBSERVATION_NAME, semconv.TRAJECTORY),
    *(semconv.SOURCE_ID, semconv.SOURCE_REJECTED, semconv.DECISION_CHOICE, semconv.DECISION_REASON, semconv.TASK_KIND),
)
_INTEGERS = (
    *(semconv.STEP, semconv.TASK_INDEX, semconv.ATTEMPT, semconv.SPAN_COUNT, semconv.UNCOMMITTED_STEP, semconv.SCHEMA),
    *(semconv.INPUT_TOKENS, semconv.OUTPUT_TOKENS, semconv.TEXT_LENGTH),
    *(semconv.CHECKPOINT_START_ANSWERS, semconv.CHECKPOINT_END_ANSWERS),
)
_FLAGS = (
    *(semconv.NOTES_LOST, semconv.RESUMED, semconv.DETACHED, semconv.GRAPH_DYNAMIC, semconv.INVARIANT_ENFORCED),
    semconv.CALL_REFUSED,
)
_CHECKS: dict[str, _Check] = {
    **dict.fromkeys(_NAME_LISTS, _tuple_of(str)),
    **dict.fromkeys(_TEXTS, _is_text),
    **dict.fromkeys(_INTEGERS, _is(int)),
    **dict.fromkeys(_FLAGS, _is(bool)),
    semconv.WRITER_INDEXES: _tuple_of(int),
    semconv.END_TIME: lambda value: type(value) is int and value >= 0,
    semconv.PATCH: _is(str),
    semconv.VALUE: _is(str),
    semconv.DECISION_CONFIDENCE: _is_number,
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
    semconv.EVENT_DIFF: (semconv.STEP, semconv.PATCH),
    semconv.EVENT_CALL: (semconv.KIND, semconv.OUTCOME, semconv.END_TIME),
    semconv.EVENT_WRITE: (semconv.KEY,),
    semconv.EVENT_PENDING: (semconv.NODE, semconv.STEP, semconv.TASK_INDEX),
    semconv.EVENT_HAZARD: (semconv.HAZARD_KIND, semconv.KEY, semconv.STEP),
    semconv.EVENT_OBSERVATION: (semconv.OBSERVATION_NAME,),
    semconv.EVENT_SOURCE: (semconv.SOURCE_ID,),
}


def mended(span: StoredSpan) -> StoredSpan:
    """Jaeger gives lists as JSON text and sorts events by name. For its sake, the Collector splits long values."""
    events = [Event(event.name, _mend(event.attributes), event.time) for event in span.events]
    events.sort(key=lambda event: event.time)
    return dataclasses.replace(span, attributes=_mend(span.attributes), events=events)


def _mend(attributes: Mapping[str, Any]) -> dict[str, Any]:
    fixed = dict(attributes)
    for name in _LISTS.intersection(fixed):
        fixed[name] = _as_tuple(fixed[name])
    for name in (semconv.PATCH, semconv.VALUE):
        parts = [fixed.get(name)]
        while f"{name}.{len(parts)}" in fixed:
            parts.append(fixed.pop(f"{name}.{len(parts)}"))
        if len(parts) > 1 and all(type(part) is str for part in parts):
            fixed[name] = "".join(map(str, parts))
    return fixed


def _as_tuple(value: Any) -> Any:
    try:
        items = json.loads(value) if type(value) is str else value
    except (ValueError, RecursionError):
        return value
    return tuple(items) if type(items) is list else value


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
