"""Keeps the steps of recently paused runs, since checkpoints lack their decisions, observations and hazards."""

import contextlib
import dataclasses
from dataclasses import dataclass, field
from typing import Any, cast

from otel_agents._record.moment import hazards_under, notes_under
from otel_agents._record.notes import (
    DecisionRecord,
    Hazard,
    ModelCallRecord,
    ObservationRecord,
    SourceRecord,
    ToolCallRecord,
)
from otel_agents._record.run import History, NodeRunRecord, RunRecord, StepRecord
from otel_agents._values.unknown import UnknownValue

MAX_THREADS = 128


@dataclass
class Remembered:
    #: Committed steps, by the checkpoint that each one made.
    steps: dict[str, StepRecord] = field(default_factory=dict)
    #: Tasks that finished in a step that was not committed, by id.
    finished: dict[str, NodeRunRecord] = field(default_factory=dict)
    #: None unless this process has seen every invocation since the thread's last fresh input.
    cut_short: list[NodeRunRecord] | None = None
    #: The checkpoints at which its invocations stopped, and the marks that they left there.
    stops: set[str] = field(default_factory=set)
    marks: set[tuple[object, ...]] = field(default_factory=set)
    #: What had finished of the step that began at each checkpoint. An update_state there makes it run again.
    partial: dict[str, StepRecord] = field(default_factory=dict)
    #: The checkpoint at which the last invocation stopped, and the history up to it, if that was at hand.
    reached: tuple[str | None, History] | None = None
    #: The steps of the invocations that kept a journal, by their ids in it.
    invocations: dict[str, list[StepRecord]] = field(default_factory=dict)
    #: False under durability="exit", where a verdict must not depend on which process resumes the thread.
    saves_each_step: bool = True

    def missed_an_invocation(self, marks: set[tuple[object, ...]], *, others: bool) -> bool:
        """Another process may have resumed and stopped again in the same step. `others`: the journal says so."""
        missed = bool(self.stops) and (others or not marks <= self.marks)
        if missed:
            self.cut_short = self.reached = None
        return missed

    def notes_of_failed(self, task_id: str) -> dict[type, list[Any]] | None:
        """For a task that failed before a pause in its error handler, and so is not run again."""
        earlier = next((node for node in reversed(self.cut_short or ()) if node.task.id == task_id), None)
        if earlier is None:
            return None
        # Its calls count under the attempt that made them.
        kept: dict[type, list[Any]] = {ToolCallRecord: [], ModelCallRecord: []}
        for kind in (DecisionRecord, ObservationRecord, SourceRecord, Hazard):
            with contextlib.suppress(UnknownValue):
                notes = hazards_under(earlier) if kind is Hazard else notes_under(earlier, cast(Any, kind))
                kept[kind] = [((), note) for note in notes]
        return kept

    def calls_by(self, task_id: str) -> list[NodeRunRecord]:
        return [node for node in self.finished.values() if node.caller and node.caller.task.id == task_id]


class PausedRuns:
    def __init__(self) -> None:
        self._threads: dict[tuple[str | None, str], Remembered] = {}

    def take(self, record: RunRecord) -> Remembered:
        found = self._threads.pop((record.thread_id, record.checkpoint_ns), None)
        return found if found and record.resumed else Remembered(cut_short=None if record.resumed else [])

    def keep(self, record: RunRecord, earlier: Remembered) -> None:
        if record.checkpoint_end:
            earlier.stops.add(record.checkpoint_end)
            if partial := record.partial_step():
                earlier.partial[record.checkpoint_end] = partial
        earlier.steps.update((step.checkpoint_id, step) for step in record.steps if step.checkpoint_id)
        # A gate that refuses a resume leaves the step as it was.
        if record.steps and not record.steps[-1].committed and record.steps[-1].attempts:
            earlier.finished = {node.task.id: node for node in record.steps[-1].nodes if node.completed}
        if earlier.cut_short is not None:
            earlier.cut_short = [*earlier.cut_short, *record.cut_short()]
        earlier.reached = None
        before = record._history if record.resumed else record.history()
        if before and not before.gap and not record.problems and earlier.saves_each_step:
            history = dataclasses.replace(
                before,
                steps=(*before.steps, *(step for step in record.steps if step.committed and step.attempts)),
                opening=before.opening or StepRecord(record.opening_step, record.timeline),
                cut_short=None if earlier.cut_short is None else tuple(earlier.cut_short),
            )
            earlier.reached = (record.checkpoint_end, history)
        self._threads[record.thread_id, record.checkpoint_ns] = earlier
        for oldest in list(self._threads)[:-MAX_THREADS]:
            self._threads.pop(oldest, None)
