"""A step while it is under way."""

from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from otel_agents._record.notes import Hazard
from otel_agents._record.run import NodeRunRecord, Owner, StepRecord, TaskRecord
from otel_agents._recording.step_effects import StepEffects, TaskWrites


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
    #: In place of `effects`, what its only task wrote, if the adapter saw nothing in that to merge or to look into.
    plain: TaskWrites | None = None
    barrier_start: int = 0
