"""The span that tells of a run which is still going, and the stand-ins that it gives for spans which are still open."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from otel_agents import _semconv as semconv
from otel_agents._record.notes import Call
from otel_agents._record.progress import LONGEST_INTERVAL, RUNNING, Progress
from otel_agents._record.run import NodeRunRecord, RunRecord
from otel_agents._spans.attributes import Attributes, node_start, run_start
from otel_agents._spans.calls import CALL_KINDS, ending, identify
from otel_agents._spans.damage import damage
from otel_agents._spans.event import Event
from otel_agents._spans.stored import StoredSpan

# The SDK keeps 128 events on a span.
_MAX_OPEN_SPANS = 100
_FIELDS = (
    *(semconv.PROGRESS_PLACE, semconv.PROGRESS_SINCE, semconv.PROGRESS_INTERVAL, semconv.PROGRESS_PROCESS),
    semconv.PROGRESS_STUCK,
)


def of_progress(record: RunRecord, progress: Progress) -> Attributes:
    caller = record.calling_node
    optional = {
        semconv.CALLER: caller and caller.span_id,
        semconv.DETACHED: record.parent and record.parent.outcome != RUNNING,
        semconv.CALL_INSIDE: record.inside,
        semconv.AGENT_NAME: record.agent,
        semconv.RESUMED: record.resumed,
        semconv.CAPTURE: record.shape_only and "shape",
    }
    found = {**run_start(record), semconv.KIND: semconv.KIND_PROGRESS, **dict(zip(_FIELDS, progress, strict=True))}
    # With these, a back end would count it as a run.
    del found[semconv.OPERATION_NAME], found[semconv.VIOLATED]
    return {**found, **{name: value for name, value in optional.items() if value}}


def open_spans(nodes: Iterable[NodeRunRecord], calls: Mapping[NodeRunRecord, list[tuple[Call, str]]]) -> list[Event]:
    """An event for each attempt and call whose span is open. Each call comes with its span's id, if it has one.

    They hold names only, since it is not known until a step ends which of its values must be hidden.
    """
    found = []
    for node in sorted(nodes, key=lambda each: each.outcome != RUNNING)[:_MAX_OPEN_SPANS]:
        of_node = {**node_start({semconv.KIND: semconv.KIND_NODE}, node), semconv.OUTCOME: node.outcome}
        if node.caller:
            of_node[semconv.CALLER] = node.caller.span_id
        found.append(_open_span(of_node, node.span_id, node.start_time, node.end_time))
        for call, span_id in calls.get(node, ()):
            of_call = {**identify(call)[1], **ending(call), semconv.CALLER: node.span_id}
            found.append(_open_span(of_call, span_id, call.time, call.end_time))
    # A call must not outlast its node in this cut, or it would belong to none.
    found.sort(key=lambda it: (it.attributes[semconv.OUTCOME] != RUNNING, it.attributes[semconv.KIND] in CALL_KINDS))
    return found[:_MAX_OPEN_SPANS]


def _open_span(found: Attributes, span_id: str, start: int, end: int) -> Event:
    return Event(semconv.EVENT_OPEN_SPAN, {**found, semconv.SPAN_ID: span_id, semconv.END_TIME: end}, start)


def read_progress(attributes: Mapping[str, Any]) -> Progress | None:
    """None if they hold none, or a damaged one. A back end may drop an empty text."""
    return checked_progress(attributes.get(semconv.PROGRESS_PLACE, ""), *map(attributes.get, _FIELDS[1:]))


def checked_progress(place: Any, since: Any, interval: Any, process: Any, stuck: Any) -> Progress | None:
    has_times = type(since) is int and 0 <= since < 2**63 and type(interval) in (int, float)
    if has_times and 0 <= interval <= LONGEST_INTERVAL and type(place) is type(process) is str:
        return Progress(place, since, interval, process, stuck is True)
    return None


def as_run_span(report: StoredSpan) -> StoredSpan:
    """The run's own span, as far as the report tells."""
    attributes = {**report.attributes, semconv.KIND: semconv.KIND_RUN, semconv.OUTCOME: RUNNING}
    return replace(report, span_id=report.parent_id, parent_id="", attributes=attributes, events=[])


def is_report(span: StoredSpan) -> bool:
    if span.attributes.get(semconv.KIND) != semconv.KIND_PROGRESS:
        return False
    return bool(span.parent_id and read_progress(span.attributes)) and _is_sound(as_run_span(span))


def stand_ins(reports: list[StoredSpan], arrived: Mapping[str, StoredSpan]) -> Iterator[StoredSpan]:
    """For a run whose own span has not arrived, that span and those that were open at its last report."""
    last = max(reports, key=lambda report: report.end_time)
    given = [event for report in reports for event in report.events if event.name == semconv.EVENT_INPUT]
    run = replace(as_run_span(last), events=given[:1])
    yield run if _is_sound(run) else as_run_span(last)
    for number, (name, found, start) in enumerate(last.events):
        span_id, caller = str(found.get(semconv.SPAN_ID) or f"{last.span_id}.{number}"), found.get(semconv.CALLER)
        is_call = found.get(semconv.KIND) in CALL_KINDS
        # A node's span ends after its calls', and holds those that have no span of their own.
        if name != semconv.EVENT_OPEN_SPAN or span_id in arrived or (is_call and str(caller) in arrived):
            continue
        end = found.get(semconv.END_TIME) or last.end_time
        span = replace(last, span_id=span_id, parent_id=str(caller or run.span_id), attributes=dict(found), events=[])
        span.start_time, span.end_time = start, end
        if (is_call or found.get(semconv.KIND) == semconv.KIND_NODE) and _is_sound(span):
            yield span


def _is_sound(span: StoredSpan) -> bool:
    is_running = span.attributes.get(semconv.OUTCOME) == RUNNING
    return not damage(
        replace(span, attributes={**span.attributes, semconv.OUTCOME: semconv.OK}) if is_running else span
    )
