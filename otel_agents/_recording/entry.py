"""Records the calls of an entry router: code that picks a graph's first nodes, before any step has begun."""

from collections.abc import Callable, Mapping
from typing import Any

from otel_agents import _semconv as semconv
from otel_agents._record.run import ENTRY, RUNNING, NodeRunRecord, StepRecord, TaskRecord
from otel_agents._recording.recorder import OpenNodeRun, Recorder
from otel_agents._values.document import MISSING
from otel_agents._values.freeze import freeze
from otel_agents.invariants._store_hazards import store_hazards

#: Gives the state that the run began with, and the input. That is MISSING if the run was resumed.
Given = Callable[[], tuple[Mapping[str, Any], Any]]


class OpenEntry(OpenNodeRun):
    """The router's attempt. Most routers call nothing, so it joins the record only once `use` is called."""

    __slots__ = ("_given",)

    def __init__(self, recorder: Recorder, name: str, step: int, task_id: str, given: Given) -> None:
        record = recorder.record
        task = TaskRecord(name, step, task_id, 0, record.timeline, ENTRY)
        # It has no span, so the run's stands for it as the caller.
        node = NodeRunRecord(task, start_time=recorder.now(), span_id=record.id, agent=record.agent or name)
        super().__init__(recorder, node, recorder.writer.context, returned=None)
        self._given: Given | None = given
        recorder.close_entry = self.close

    def use(self) -> None:
        """Call before a call or a subgraph begins under it."""
        recorder, record = self.recorder, self.recorder.record
        with recorder.lock:
            given, self._given = self._given, None
            if given:
                record.entry = self.node
                values, input = given()
                record.input = MISSING if input is MISSING else freeze(input)
                recorder.writer.start_entry(freeze(values))

    def begin(self) -> None:
        """A retry goes on in the same attempt."""
        if self.recorder.close_entry:
            self.node.outcome, self.node.end_time = RUNNING, 0

    def end(self, outcome: str) -> None:
        if self.node.outcome == RUNNING:
            self.node.outcome, self.node.end_time = outcome, self.recorder.now()

    def close(self) -> None:
        """Call once the opening state is recorded, or else as the run ends."""
        recorder, node = self.recorder, self.node
        with recorder.lock:
            recorder.close_entry = self._given = None
            self.end(semconv.CANCELLED)
            if recorder.record.entry:
                with recorder.guarded:
                    node.cancel_running_calls()
                    for hazard in store_hazards(StepRecord(node.step, node.task.states, attempts=[node])):
                        recorder.report(hazard)
                recorder.writer.end_entry(node)
                recorder.writer.end_leftovers(node)
