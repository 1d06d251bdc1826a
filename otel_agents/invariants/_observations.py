"""Finds the observations that were made side by side, for `consistent_view` and `inconsistent_view`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from otel_agents import _semconv as semconv
from otel_agents._record.moment import notes_under
from otel_agents._record.notes import Hazard, ObservationRecord
from otel_agents._record.run import NodeRunRecord
from otel_agents._values.diff import differ


def parallel_observations(nodes: Sequence[NodeRunRecord]) -> Iterator[list[ObservationRecord]]:
    """For one step: each group of two or more observations of a name by tasks that ran in parallel."""
    for siblings in _parallel_groups(nodes):
        by_name: dict[str, list[ObservationRecord]] = defaultdict(list)
        for node in siblings:
            # A node that reads twice acts on the later reading.
            for name, seen in {seen.name: seen for seen in _observed_under(node)}.items():
                by_name[name].append(seen)
        yield from (group for group in by_name.values() if len(group) > 1)


def _observed_under(node: NodeRunRecord) -> Iterator[ObservationRecord]:
    yield from notes_under(node, ObservationRecord) if node.kept_notes else node.notes_of(ObservationRecord)
    for inner in (inner for record in node.subgraphs for step in record.steps for inner in step.nodes):
        if not inner.notes_lost:
            yield from _observed_under(inner)


def _parallel_groups(nodes: Sequence[NodeRunRecord]) -> Iterator[list[NodeRunRecord]]:
    yield [node for node in nodes if node.task.kind in (None, semconv.TASK_SEND)]
    calls: dict[NodeRunRecord | None, list[NodeRunRecord]] = defaultdict(list)
    for node in nodes:
        if node.task.kind == semconv.TASK_CALL and node.end_time:
            calls[node.caller].append(node)
    for made in calls.values():
        group: list[NodeRunRecord] = []
        first_end = 0
        for call in sorted(made, key=lambda call: call.start_time):
            if group and first_end <= call.start_time:
                yield group
                group = []
            first_end = min(first_end, call.end_time) if group else call.end_time
            group.append(call)
        yield group


def inconsistent_views(nodes: Sequence[NodeRunRecord], step: int) -> Iterator[Hazard]:
    for group in parallel_observations([node for node in nodes if not node.notes_lost]):
        if any(differ(group[0].value, seen.value) for seen in group[1:]):
            yield Hazard(semconv.INCONSISTENT_VIEW, group[0].name, tuple(sorted({seen.node for seen in group})), step)
