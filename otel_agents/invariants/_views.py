"""Finds the observations that were made side by side, for `consistent_view` and `inconsistent_view`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from otel_agents import _semconv as semconv
from otel_agents._model.notes import Hazard, Observation
from otel_agents._model.run import notes_under
from otel_agents._model.steps import NodeRun
from otel_agents._state.diff import differ


def parallel_observations(nodes: Sequence[NodeRun]) -> Iterator[list[Observation]]:
    """For one step: each group of two or more observations of a name by tasks that ran in parallel."""
    for siblings in _parallel_groups(nodes):
        by_name: dict[str, list[Observation]] = defaultdict(list)
        for node in siblings:
            # A node that reads twice acts on the later reading.
            for name, seen in {seen.name: seen for seen in _observed_under(node)}.items():
                by_name[name].append(seen)
        yield from (group for group in by_name.values() if len(group) > 1)


def _observed_under(node: NodeRun) -> Iterator[Observation]:
    yield from notes_under(node, Observation) if node._kept else node.observations
    for log in node._subgraphs:
        yield from (seen for step in log.steps for n in step.nodes if not n._notes_lost for seen in _observed_under(n))


def _parallel_groups(nodes: Sequence[NodeRun]) -> Iterator[list[NodeRun]]:
    yield [node for node in nodes if node.task.kind in (None, semconv.TASK_SEND)]
    calls: dict[NodeRun | None, list[NodeRun]] = defaultdict(list)
    for node in nodes:
        if node.task.kind == semconv.TASK_CALL and node.end_time:
            calls[node.caller].append(node)
    for made in calls.values():
        group: list[NodeRun] = []
        first_end = 0
        for call in sorted(made, key=lambda call: call.start_time):
            if group and first_end <= call.start_time:
                yield group
                group = []
            first_end = min(first_end, call.end_time) if group else call.end_time
            group.append(call)
        yield group


def inconsistent_views(nodes: Sequence[NodeRun], step: int) -> Iterator[Hazard]:
    for group in parallel_observations([node for node in nodes if not node._notes_lost]):
        if any(differ(group[0]._doc, seen._doc) for seen in group[1:]):
            yield Hazard(semconv.INCONSISTENT_VIEW, group[0].name, tuple(sorted({seen.node for seen in group})), step)
