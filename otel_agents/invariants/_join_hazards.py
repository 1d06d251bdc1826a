"""Tells a join that ran once per branch from a node that a loop came back to."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from otel_agents import _semconv as semconv
from otel_agents._record.notes import Hazard
from otel_agents._record.run import NodeRunRecord, StepRecord

# Set in a lineage that passed through some node twice, and so came round a loop.
_LOOPED = 1


class JoinWatch:
    """Tracks each task's lineage: the nodes that led to it, as a bit for each."""

    def __init__(self, joins: Mapping[str, frozenset[str]], nodes: Iterable[str]) -> None:
        self._joins = joins
        self._bits = {name: 2 << index for index, name in enumerate(nodes)}
        self._lineage: dict[str, int] = defaultdict(int)
        self._senders: dict[str, set[str]] = defaultdict(set)
        self._arrived: dict[str, set[str]] = defaultdict(set)

    def routed(self, sender: str, targets: Iterable[str], lineage: int = 0) -> None:
        for target in targets:
            self._lineage[target] |= lineage
            self._senders[target].add(sender)

    def repeated(self, step: StepRecord) -> list[tuple[NodeRunRecord, Hazard]]:
        nodes = [node for node in step.nodes if node.task.kind != semconv.TASK_CALL]
        lineages, found = {}, []
        for name in dict.fromkeys(node.name for node in nodes):
            bit, lineage, senders = self._bits.get(name, 0), self._lineage.pop(name, 0), self._senders.pop(name, set())
            lineages[name] = lineage = lineage | bit | (_LOOPED if lineage & bit else 0)
            if name in self._joins and senders and senders <= self._joins[name] and not lineage & _LOOPED:
                arrived = self._arrived[name]
                if arrived and arrived.isdisjoint(senders):
                    join = next(node for node in nodes if node.name == name)
                    found.append((join, Hazard(semconv.REPEATED_JOIN, name, (name,), step.number)))
                arrived |= senders
        for node in nodes:
            self.routed(node.name, node.next, lineages[node.name])
        return found
