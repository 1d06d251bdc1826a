"""Moves the agents that are not over from one step to the next, at a cost that does not depend on how many they are."""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any, TypeVar

from otel_agents._record.run import NodeRunRecord, TaskRecord
from otel_agents._recording.open_step import OpenStep
from otel_agents._recording.recorder import OpenNodeRun

_T = TypeVar("_T")


class MovingTask(TaskRecord):
    """While it has a carrier, its step is the one that the carrier has reached."""

    __slots__ = ("_step", "carrier")
    carrier: "Carrier | None"

    @property
    def step(self) -> int:
        return carrier.number if (carrier := self.carrier) else self._step

    @step.setter
    def step(self, number: int) -> None:
        self._step, self.carrier = number, None


class Carrier:
    """The next step takes over the lists of the last one, without what stays behind. Use under the recorder's lock."""

    def __init__(self) -> None:
        self.number = 0
        #: The agents that others called, and that have ended in the open step.
        self.ended_calls: list[OpenNodeRun] = []
        self._attempts: list[OpenNodeRun] = []
        self._nodes: list[NodeRunRecord] = []
        self._tasks: list[TaskRecord] = []
        self._last: dict[TaskRecord, OpenNodeRun] = {}

    @property
    def is_loaded(self) -> bool:
        """Whether it holds agents that wait for a step."""
        return bool(self._attempts)

    def follow(self, attempt: OpenNodeRun) -> None:
        """Call when an attempt has started in the open step."""
        task = attempt.node.task
        assert isinstance(task, MovingTask)
        self.number = task.step
        task.carrier = self

    def take_from(self, step: OpenStep[OpenNodeRun], done: Iterable[OpenNodeRun], refused: list[TaskRecord]) -> None:
        """Takes all that is in the step, but for those that are done with and the refused tasks."""
        if not step.attempts:
            return
        staying, self.ended_calls, record = [*done, *self.ended_calls], [], step.record
        nodes = [attempt.node for attempt in staying]
        tasks = [node.task for node in nodes if node.task.kind is None]
        self._attempts, self._nodes, self._tasks, self._last = step.attempts, record.attempts, record.tasks, step.last
        step.attempts = _take_out(self._attempts, staying, attrgetter("node.start_time"))
        record.attempts = _take_out(self._nodes, nodes, attrgetter("start_time"))
        record.tasks = _take_out(self._tasks, [*tasks, *refused], attrgetter("index"))
        step.last = {node.task: self._last.pop(node.task) for node in nodes}
        for node in nodes:
            node.task.step = record.number

    def hand_to(self, step: OpenStep[OpenNodeRun]) -> None:
        """The step has just begun."""
        if self.is_loaded:
            self.number, record = step.record.number, step.record
            self._tasks += record.tasks
            step.attempts, record.attempts, record.tasks, step.last = (
                self._attempts,
                self._nodes,
                self._tasks,
                self._last,
            )
            self._attempts = []


def _take_out(items: list[_T], wanted: list[_T], order: Callable[[_T], Any]) -> list[_T]:
    """Removes them from a list that is in that order, and gives them in the order that they had."""
    places = sorted(items.index(item, bisect_left(items, order(item), key=order)) for item in wanted)
    return [items.pop(place) for place in reversed(places)][::-1]
