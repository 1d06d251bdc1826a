"""Keeps the steps of recently paused runs, since checkpoints lack their decisions, observations and hazards."""

import contextlib
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from otel_agents._record import notes
from otel_agents._record.growing_list import as_growing
from otel_agents._record.history import extended, finished_in, invocation, shrink
from otel_agents._record.moment import hazards_under, notes_under
from otel_agents._record.notes import Hazard
from otel_agents._record.run import History, NodeRunRecord, RunRecord, StepRecord
from otel_agents._record.shared_values import SharedValues
from otel_agents._values.unknown import UnknownValue

MAX_THREADS = 128


@dataclass
class ThreadMemory:
    #: Committed steps, by the checkpoint that each one made.
    steps: dict[str, StepRecord] = field(default_factory=dict)
    #: Tasks that finished in a step that was not committed, by id.
    finished: dict[str, NodeRunRecord] = field(default_factory=dict)
    #: Like `History.cut_short`. None unless this process has seen every invocation since the thread's last fresh input.
    cut_short: Sequence[NodeRunRecord] | None = None
    #: Like `History.entries`, as far as this process knows them.
    entries: tuple[NodeRunRecord, ...] = ()
    #: The checkpoints at which invocations in this process stopped, and the interrupts, answers and errors left there.
    stops: dict[str, None] = field(default_factory=dict)
    marks: set[tuple[object, ...]] = field(default_factory=set)
    #: The uncommitted step in which an invocation stopped, by the checkpoint that it began at.
    stopped: dict[str, StepRecord] = field(default_factory=dict)
    #: The checkpoint at which the last invocation stopped, and the history up to it, if that was at hand.
    reached: tuple[str | None, History] | None = None
    #: The steps of the invocations that kept evidence, by the id that each has in the evidence.
    invocations: dict[str, list[StepRecord]] = field(default_factory=dict)
    #: False under durability="exit". `reached` is then not kept, so that every process reaches the same verdict.
    saves_each_step: bool = True
    #: What the adapter keeps of the checkpoints that it has read.
    read: Any = None
    #: The last invocation. It shares its values with the others only once another pauses, as most threads pause once.
    last: RunRecord | None = None
    values: SharedValues = field(default_factory=SharedValues)

    def missed_an_invocation(self, marks: set[tuple[object, ...]], *, others: bool) -> bool:
        """Whether another process resumed and stopped in the same step. `others` says that it left evidence."""
        missed = bool(self.stops) and (others or not marks <= self.marks)
        if missed:
            self.cut_short = self.reached = None
        return missed

    def notes_of_failed(self, task_id: str) -> dict[type, list[Any]] | None:
        """The notes of a task that failed and is not run again, as the pause came later, in its error handler."""
        earlier = next((node for node in reversed(self.cut_short or ()) if node.task.id == task_id), None)
        if earlier is None:
            return None
        # Its calls count under the attempt that made them.
        kept: dict[type, list[Any]] = {notes.ToolCallRecord: [], notes.ModelCallRecord: []}
        for kind in (notes.DecisionRecord, notes.ObservationRecord, notes.SourceRecord, Hazard):
            with contextlib.suppress(UnknownValue):
                found = hazards_under(earlier) if kind is Hazard else notes_under(earlier, cast(Any, kind))
                kept[kind] = [((), note) for note in found]
        return kept

    def calls_by(self, task_id: str) -> list[NodeRunRecord]:
        return [node for node in self.finished.values() if node.caller and node.caller.task.id == task_id]


class PausedThreads:
    def __init__(self) -> None:
        self._threads: dict[tuple[str | None, str], ThreadMemory] = {}

    def take(self, record: RunRecord) -> ThreadMemory:
        found = self._threads.pop((record.thread_id, record.checkpoint_ns), None)
        return found if found and record.resumed else ThreadMemory(cut_short=None if record.resumed else ())

    def keep(self, record: RunRecord, memory: ThreadMemory) -> None:
        """Remembers a run that paused or failed at a checkpoint, for the run that resumes it."""
        assert record.checkpoint_end is not None
        own = invocation(record)
        memory.stops[record.checkpoint_end] = None
        memory.steps.update((step.checkpoint_id, step) for step in record.steps if step.checkpoint_id)
        # A gate that refuses a resume leaves the step as it was.
        for step in (step for step in record.steps[-1:] if not step.committed and step.attempts):
            memory.finished = finished_in(step)
            if memory.finished:
                memory.stopped[record.checkpoint_end] = step
        if memory.cut_short is not None:
            memory.cut_short = as_growing(memory.cut_short).plus(own.cut_short or ())
        memory.entries += own.entries
        memory.reached = None
        before = record.known_history if record.resumed else record.history()
        if before and not before.gap and not record.problems and memory.saves_each_step:
            reached = dataclasses.replace(extended(before, [own]), cut_short=memory.cut_short)
            memory.reached = record.checkpoint_end, reached
        if memory.last:
            shrink(memory.last, memory.values)
        # Only its values, since the record itself would keep the app's graph alive.
        memory.last = RunRecord("", frozenset(), frozenset(), end_time=record.end_time, timeline=record.timeline)
        memory.last.steps, memory.last.entry = record.steps, record.entry
        self._threads[record.thread_id, record.checkpoint_ns] = memory
        for oldest in list(self._threads)[:-MAX_THREADS]:
            self._threads.pop(oldest, None)
