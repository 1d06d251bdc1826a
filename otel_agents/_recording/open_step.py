"""A step, and its attempts, while they are under way."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from opentelemetry.context import Context

from otel_agents._record.notes import Hazard
from otel_agents._record.run import NodeRunRecord, Owner, StepRecord, TaskRecord
from otel_agents._recording.step_effects import StepEffects, TaskWrites
from otel_agents._values.document import MISSING

if TYPE_CHECKING:
    from otel_agents._recording.recorder import Recorder


@dataclass(slots=True, eq=False, weakref_slot=True)
class OpenNodeRun:
    """What is needed of an attempt only until its step is closed, such as its span's context."""

    recorder: "Recorder"
    node: NodeRunRecord
    context: Context
    #: What the node's function returned, where the engine lets us see it.
    returned: Any = MISSING
    #: The command that a subgraph ended it with, in place of a returned value.
    handoff: Any = None
    #: What raised an interrupt inside it, in words. Empty if nothing did.
    paused_by: str = ""
    #: The adapter's `TaskJournal`, if a gate can pause this task to ask a person.
    journal: Any = None


@dataclass(slots=True, eq=False)
class OpenStep:
    record: StepRecord
    attempts: list[OpenNodeRun] = field(default_factory=list)
    last: dict[TaskRecord, OpenNodeRun] = field(default_factory=dict)
    #: For each task that joined the step midway: the attempt that called it, and when.
    admitted: dict[TaskRecord, tuple[OpenNodeRun | None, int]] = field(default_factory=dict)
    hazards: list[tuple[Owner, Hazard]] = field(default_factory=list)
    effects: StepEffects | None = None
    #: In place of `effects`, what its only task wrote, if the adapter saw nothing in that to merge or to look into.
    plain: TaskWrites | None = None
    barrier_start: int = 0
