"""One task of a steered run."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from otel_agents import _semconv as semconv
from otel_agents._record.notes import InjectedFault
from otel_agents._record.run import NodeRunRecord, TaskRecord
from otel_agents._recording.recorder import Recorder

if TYPE_CHECKING:
    from otel_agents.testing._injector import FaultInjector

current_task: ContextVar["ControlledTask | None"] = ContextVar("otel_agents_visit", default=None)


@dataclass(eq=False)
class ControlledTask:
    """It outlives a pause, after which `recorder` and `task` are those of the new invocation."""

    injector: "FaultInjector"
    recorder: Recorder
    task: TaskRecord
    #: The node that runs the subgraph which this task belongs to.
    parent: "ControlledTask | None"
    #: Which visit of its node this is, from 1.
    number: int
    #: The tools that it called.
    tools: set[str] = field(default_factory=set)
    #: The state keys that it wrote, each with whether a reducer merges it.
    written: dict[str, bool] = field(default_factory=dict)
    #: Whether a fault or a pause came into it, so that its input alone does not explain its output.
    disturbed: bool = False

    @property
    def path(self) -> str:
        return f"{self.parent.path}/{self.task.node}" if self.parent else self.task.node

    @property
    def place(self) -> str:
        """The same for this task in any run that takes the same path."""
        return f"{self.parent.place if self.parent else ''}/{self.task.node}#{self.number}"

    @property
    def is_call(self) -> bool:
        return self.task.kind == semconv.TASK_CALL

    @property
    def node(self) -> NodeRunRecord | None:
        """Its latest attempt."""
        attempt = self.recorder.last_attempt(self.task)
        return attempt.node if attempt else None

    def mark(self, kind: str, detail: str = "") -> None:
        if node := self.node:
            node.notes.append(InjectedFault(node.name, node.step, self.recorder.now(), kind, detail))


#: Takes a node's input, and gives its output.
StandIn = Callable[[Any], Any]
