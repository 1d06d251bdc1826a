"""A task of a test run, and which of the run's faults strike it."""

import collections
import dataclasses
import random
import threading
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field

from otel_agents import _semconv as semconv
from otel_agents._record.call_log import place
from otel_agents._record.notes import AgentCall, Call, InjectedFault, NoteRecord, ObservationRecord, is_handed_on
from otel_agents._record.run import NodeRunRecord, TaskRecord
from otel_agents._recording.recorder import Recorder
from otel_agents.testing._graphs import is_named
from otel_agents.testing.faults import Fault

#: Set while a node's own code runs, or what stands in for it.
current_task: ContextVar["ControlledTask | None"] = ContextVar("otel_agents_controlled_task", default=None)


class FaultPlan:
    """The faults of one run, and those that have struck so far."""

    def __init__(self, faults: Sequence[Fault], seed: int) -> None:
        self.faults = faults
        #: A fault is listed once for each time that it struck.
        self.struck: list[Fault] = []
        self.lock = threading.RLock()
        self._seed = seed

    def random_for(self, *place: object) -> random.Random:
        """Seeded by the place in the run, so that the order in which threads happen to run changes nothing."""
        return random.Random(repr((self._seed, *place)))

    def never_struck(self, first: int | None = None) -> list[Fault]:
        """The faults that were certain to strike, and did not. `first` limits this to the plan's first so many."""
        struck = set(map(id, self.struck))
        return [fault for fault in self.faults[:first] if fault.probability == 1 and id(fault) not in struck]


@dataclass(eq=False)
class ControlledTask:
    """A task that faults and stubs can act on. After a pause, `recorder` and `record` are the new invocation's."""

    plan: FaultPlan
    recorder: Recorder
    record: TaskRecord
    #: For a task of a subgraph, the task that runs the subgraph.
    parent: "ControlledTask | None"
    #: Which visit of its node this is, from 1.
    visit: int
    #: The tools that it called.
    tools: set[str] = field(default_factory=set)
    #: The state keys that it wrote, each with whether a reducer merges it.
    written: dict[str, bool] = field(default_factory=dict)
    #: Whether it met a fault or an interrupt, so that its input alone does not explain its output.
    disturbed: bool = False
    #: Whether its own code ran, and nothing stood in for it.
    ran_its_code: bool = False
    _attempt: NodeRunRecord | None = None
    # How often each fault could have struck, and how often it did, by its index in the plan.
    _chances: collections.Counter[int] = field(default_factory=collections.Counter)
    _strikes: collections.Counter[int] = field(default_factory=collections.Counter)

    @property
    def path(self) -> str:
        """Such as `team/writer`."""
        return f"{self.parent.path}/{self.record.node}" if self.parent else self.record.node

    @property
    def place(self) -> str:
        """Such as `/team#1/writer#2`. It is the same in every run that takes the same route."""
        return f"{self.parent.place if self.parent else ''}/{self.record.node}#{self.visit}"

    @property
    def is_call(self) -> bool:
        """Whether it is a call of a @task."""
        return self.record.kind == semconv.TASK_CALL

    @property
    def attempt(self) -> NodeRunRecord | None:
        """The latest attempt at this task, if one has started. The recorder knows it only until its step is over."""
        if attempt := self.recorder.last_attempt(self.record):
            self._attempt = attempt.node
        return self._attempt

    def faults(self) -> Iterator[tuple[int, Fault]]:
        """The faults that are aimed at this task or its tools, each with its index in the plan."""
        for index, fault in enumerate(self.plan.faults):
            # A fault on a node's tool also strikes where the node's subgraph calls that tool.
            target: ControlledTask | None = self
            while fault.tool and fault.node and target and not is_named(target.path, fault.node):
                target = target.parent
            if target and fault.visit in (None, target.visit) and is_named(target.path, fault.node or target.path):
                yield index, fault

    def strike(self, *kinds: str, only: Callable[[Fault], bool] = lambda fault: not fault.tool) -> Iterator[Fault]:
        """The faults of these kinds that strike now. A fault counts as struck once the caller takes it."""
        for index, fault in self.faults():
            if fault.kind in kinds and only(fault) and self._draw(index, fault):
                self.disturbed = True
                self.plan.struck.append(fault)
                self.mark_fault(fault)
                yield fault

    def mark_fault(self, fault: Fault) -> None:
        self.mark(fault.kind, str(fault).removeprefix(fault.kind))

    def mark(self, kind: str, detail: str = "") -> None:
        """Says in the trace that the test interfered with this task."""
        if node := self.attempt:
            node.notes.append(InjectedFault(node.name, node.step, self.recorder.now(), kind, detail))

    def repeat_notes(self, notes: Sequence[NoteRecord]) -> None:
        """Copies an earlier run's notes, in order, to this task, which is skipped. Rules need to read them."""
        node, now = self.attempt, self.recorder.now()
        assert node is not None
        times = sorted({time for note in notes for time in (note.time, getattr(note, "end_time", note.time))})
        moved = {time: now + rank for rank, time in enumerate(times)}
        for note in notes:
            copy = dataclasses.replace(note, node=node.name, step=node.step, time=moved[note.time], agent=node.agent)
            if isinstance(copy, Call):
                copy.end_time = moved[copy.end_time]
            elif isinstance(copy, ObservationRecord) and copy.as_of is not None:
                copy.as_of += (copy.time - note.time) / 1e9  # keeps the reading's age
            node.notes.append(copy)
            # Gates on later calls read the request's log of calls, and not the notes.
            log = self.recorder.processor.call_log
            if log and isinstance(copy, AgentCall) and not (copy.refused or is_handed_on(copy)):
                with self.recorder.processor.call_lock:
                    log.add(place(self.recorder.record, node, copy))

    def _draw(self, index: int, fault: Fault) -> bool:
        limit = fault.times or (1 if fault.kind == "crash" else None)
        with self.plan.lock:
            self._chances[index] += 1
            spared = self.plan.random_for(index, self.place, self._chances[index]).random() >= fault.probability
            if spared or self._strikes[index] == limit:
                return False
            self._strikes[index] += 1
            return True
