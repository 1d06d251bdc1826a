"""A step while it is under way."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from otel_agents._record.notes import Hazard
from otel_agents._record.run import NodeRunRecord, Owner, StepRecord, TaskRecord
from otel_agents._recording.step_effects import StepEffects


class _HasNode(Protocol):
    node: NodeRunRecord


_Attempt = TypeVar("_Attempt", bound=_HasNode)


@dataclass(slots=True, eq=False)
class OpenStep(Generic[_Attempt]):
    record: StepRecord
    attempts: list[_Attempt] = field(default_factory=list)
    last: dict[TaskRecord, _Attempt] = field(default_factory=dict)
    #: For each task that joined the step midway: the attempt that called it, and when.
    admitted: dict[TaskRecord, tuple[_Attempt | None, int]] = field(default_factory=dict)
    hazards: list[tuple[Owner, Hazard]] = field(default_factory=list)
    effects: StepEffects | None = None
    barrier_start: int = 0

    def hand_over(self, nodes: Collection[NodeRunRecord]) -> list[_Attempt]:
        """Takes these attempts out of the step, so that a later one can `adopt` them."""
        moving, step = [attempt for attempt in self.attempts if attempt.node in nodes], self.record
        if moving:
            tasks = {node.task for node in nodes}
            self.attempts = [attempt for attempt in self.attempts if attempt.node not in nodes]
            step.attempts = [node for node in step.attempts if node not in nodes]
            step.tasks = [task for task in step.tasks if task not in tasks]
        return moving

    def adopt(self, attempt: _Attempt) -> None:
        task = attempt.node.task
        task.step, self.last[task] = self.record.number, attempt
        if task.kind is None:
            self.record.tasks.append(task)
        self.record.attempts.append(attempt.node)
        self.attempts.append(attempt)
