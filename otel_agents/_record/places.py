"""Where in a request something is: the work that is under way, or the failure that ended it."""

from collections.abc import Iterator
from typing import NamedTuple

from otel_agents import _semconv as semconv
from otel_agents._record.notes import Call, Failure, ModelCallRecord, ToolCallRecord, calls_among
from otel_agents._record.run import RUNNING, NodeRunRecord, RunRecord

# Subgraphs are followed no further, since async ones can be nested deeper than Python can recurse.
_LONGEST_PATH = 300


class RunPlace(NamedTuple):
    #: The nodes, calls and subgraphs from the top-level run down.
    path: tuple[str, ...]
    #: The innermost attempt, or None if the run is between steps.
    node: NodeRunRecord | None
    call: Call | None = None
    #: For work under way, when anything last began or ended there.
    since: int = 0

    def __str__(self) -> str:
        return " › ".join(self.path)


def latest_attempts(record: RunRecord) -> list[NodeRunRecord]:
    return record.steps[-1].attempts[:] if record.steps else [*filter(None, [record.entry])]


def under_way(record: RunRecord, above: tuple[str, ...] = ()) -> list[RunPlace]:
    """The innermost work of an unfinished run, the longest wait first. A live run may change as this reads it."""
    attempts = latest_attempts(record)
    running = [node for node in attempts if node.outcome == RUNNING]
    # A node that called a @task waits for it, and has made progress whenever one ended.
    waiting, last_end = {node.caller for node in running}, {node.caller: node.end_time for node in attempts}
    found = [
        place
        for node in running
        if node not in waiting
        for place in _inside(node, above, max(node.start_time, last_end.get(node, 0)))
    ]
    if found:
        return sorted(found, key=lambda place: place.since)
    last_tries = {node.task: node for node in attempts}.values()
    if failed := [node for node in last_tries if node.outcome == semconv.ERROR and not node.caller]:
        return [RunPlace((*above, failed[0].name, "waiting to retry"), failed[0], None, failed[0].end_time)]
    # A stream can be held up after a step has begun, and before any of its nodes has.
    ends = (node.end_time for step in record.steps[-2:] for node in step.attempts[:])
    return [RunPlace(above, None, None, max(ends, default=record.start_time))]


def _inside(node: NodeRunRecord, above: tuple[str, ...], start: int) -> Iterator[RunPlace]:
    calls, subgraphs = calls_among(node.notes[:]), node.subgraphs[:]
    open_calls = [call for call in calls if call.outcome == RUNNING]
    open_runs = [run for run in subgraphs if run.outcome == RUNNING and len(above) < _LONGEST_PATH]
    holding = {call.inside for call in open_calls} | {run.inside for run in open_runs}
    ends: dict[int, int] = {}
    for inside, end in (*((it.inside, it.end_time) for it in calls), *((it.inside, it.end_time) for it in subgraphs)):
        ends[inside] = max(end, ends.get(inside, 0))
    for run in open_runs:
        yield from under_way(run, (*_path(above, node, run.inside), run.title))
    for call in open_calls:
        if not (call.number and call.number in holding):
            since = max(call.time, ends.get(call.number, 0) if call.number else 0)
            yield RunPlace((*_path(above, node, call.inside), call_name(call)), node, call, since)
    if not (open_calls or open_runs):
        yield RunPlace((*above, node.name), node, None, max(start, ends.get(0, 0)))


def failure_place(record: RunRecord, above: tuple[str, ...] = ()) -> RunPlace | None:
    """Where the error that ended the run was first raised. None if no node raised it, as when the steps ran out."""
    error = record.error
    last_tries = record.steps[-1].nodes if record.steps else latest_attempts(record)
    failed = [node for node in last_tries if is_same_failure(node.error, error)]
    # An error passes from a @task to its caller, so the first to end raised it.
    if (node := min(failed, key=lambda each: each.end_time, default=None)) is None:
        return None
    for run in reversed(node.subgraphs) if len(above) < _LONGEST_PATH else ():
        if is_same_failure(run.error, error):
            path = (*_path(above, node, run.inside), run.title)
            return failure_place(run, path) or RunPlace(path, node)
    if call := next((call for call in reversed(calls_among(node.notes)) if is_same_failure(call.error, error)), None):
        return RunPlace((*_path(above, node, call.inside), call_name(call)), node, call)
    return RunPlace((*above, node.name), node)


def is_same_failure(one: Failure | None, other: Failure | None) -> bool:
    return one is not None and other is not None and (one.type, one.message) == (other.type, other.message)


def _path(above: tuple[str, ...], node: NodeRunRecord, inside: int) -> tuple[str, ...]:
    """Down to the node's call with this number."""
    numbered, names = {call.number: call for call in calls_among(node.notes[:])} if inside else {}, list[str]()
    while inside and (call := numbered.pop(inside, None)):
        names.insert(0, call_name(call))
        inside = call.inside
    return (*above, node.name, *names)


def call_name(call: Call) -> str:
    if isinstance(call, ModelCallRecord):
        return f"{semconv.KIND_MODEL} {call.name}"
    return f"{semconv.KIND_TOOL} {call.name}" if isinstance(call, ToolCallRecord) else call.name
