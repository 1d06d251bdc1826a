"""Tells the parts of a record that can no longer change from those that can, so that only the latter are read again."""

import threading
from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import attrgetter

from otel_agents._record.growing_list import GrowingList
from otel_agents._record.run import NodeRunRecord, RunRecord, StepRecord, TaskRecord


def runs_under_way(nodes: Iterable[NodeRunRecord]) -> list[RunRecord]:
    """The subgraphs under these attempts that have not ended. A background job can outlive its node."""
    return [run for node in nodes for inner in node.all_subgraphs for run in inner.family() if not run.end_time]


class StepIndex:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._final = GrowingList[StepRecord]()
        self._open: AttemptIndex | None = None

    def steps(self, record: RunRecord, done: int) -> GrowingList[StepRecord]:
        """Those of the first `done` steps in which something started."""
        steps = record.steps
        with self._lock:
            known = count = len(self._final)
            # The last step is never final, since it gets the hazards that are found as the run ends.
            while count < min(done, len(steps) - 1) and not runs_under_way(steps[count].attempts):
                count += 1
            final = self._final = self._final.plus(steps[known:count]) if count > known else self._final
        started = final.head(done).where("started", attrgetter("attempts"))
        return started + GrowingList(step for step in steps[count:done] if step.attempts) if count < done else started

    def attempts(self, step: StepRecord) -> "AttemptIndex":
        index = self._open
        if index is None or index.step is not step or index.attempts is not step.attempts:
            index = self._open = AttemptIndex(step)
        return index


def index_of(record: RunRecord) -> StepIndex:
    index: StepIndex = record.index or StepIndex()
    record.index = index
    return index


class AttemptIndex:
    """One step's attempts by time, for the moments inside it. A step can hold thousands of @task calls."""

    def __init__(self, step: StepRecord) -> None:
        self.step, self.attempts = step, step.attempts
        self._lock, self._read = threading.Lock(), 0
        #: The attempts at each task, by its index, and the same lists by its node, in order of starting.
        self._tries: dict[int, list[NodeRunRecord]] = {}
        self._by_node: dict[str, list[list[NodeRunRecord]]] = defaultdict(list)
        #: Each attempt goes from `_waiting`, in order of starting, to `_running`, and then to `_ended`.
        self._waiting: list[NodeRunRecord] = []
        self._running: list[NodeRunRecord] = []
        self._ended = GrowingList[NodeRunRecord]()
        #: For each in `_ended`, a time by which it and all before it had ended.
        self._ends: list[int] = []

    def count(self, node: str, clock: int, but: TaskRecord | None) -> int:
        """How many of the node's tasks had begun by then."""
        with self._lock:
            self._catch_up()
            is_left_out = but is not None and but.node == node and any(self._begun(but, clock))
            return bisect_right(self._by_node[node], clock, key=_first_start) - is_left_out

    def visits(self, node: str, clock: int, but: TaskRecord | None) -> Iterator[tuple[int, NodeRunRecord]]:
        """For each of those in order of beginning: when it began, and its last attempt by then."""
        with self._lock:
            self._catch_up()
        at, seen = 0, set[int]()
        while True:
            with self._lock:
                if at == len(tasks := self._by_node[node]) or _first_start(tries := tasks[at]) > clock:
                    return
            # Another thread may have put a task in before this place, and this one then comes twice.
            if (task := tries[0].task) is not but and task.index not in seen:
                seen.add(task.index)
                yield _first_start(tries), max(reversed(list(self._begun(task, clock))), key=attrgetter("attempt"))
            at += 1

    def split(self, clock: int, but: TaskRecord | None) -> tuple[GrowingList[NodeRunRecord], list[NodeRunRecord]]:
        """The attempts that had begun by then, in no order: many that had ended for good, and the rest."""
        with self._lock:
            self._catch_up()
            begun = bisect_right(self._waiting, clock, key=attrgetter("start_time"))
            unsure, self._running, ended = self._running + self._waiting[:begun], [], list[NodeRunRecord]()
            del self._waiting[:begun]
            for node in unsure:
                (ended if 0 < node.end_time <= clock and not runs_under_way([node]) else self._running).append(node)
            self._ended = self._ended.plus(ended)
            self._ends += [max([clock, *self._ends[-1:]])] * len(ended)
            is_retry = but is not None and any(0 < node.end_time <= clock for node in self._begun(but, clock))
            over = 0 if is_retry else bisect_right(self._ends, clock)
            rest = (*self._ended[over:], *self._running)
            return self._ended.head(over), [node for node in rest if node.start_time <= clock and node.task is not but]

    def _begun(self, task: TaskRecord, clock: int) -> Iterator[NodeRunRecord]:
        return (node for node in self._tries.get(task.index, ()) if node.task is task and node.start_time <= clock)

    def _catch_up(self) -> None:
        for node in self.attempts[self._read :]:
            self._read += 1
            insort(self._waiting, node, key=attrgetter("start_time"))
            tries = self._tries.setdefault(node.task.index, [])
            tries.append(node)
            if len(tries) == 1:
                insort(self._by_node[node.name], tries, key=lambda tries: (_first_start(tries), tries[0].task.index))


def _first_start(tries: list[NodeRunRecord]) -> int:
    return tries[0].start_time
