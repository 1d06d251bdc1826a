"""Records one run. An adapter tells the recorder what happens, so nothing here depends on an engine."""

import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opentelemetry.context import Context

from otel_agents import _semconv as semconv
from otel_agents._export.instruments import Durations, no_instruments
from otel_agents._guard import Guarded, guard
from otel_agents._record.graph import GraphInfo, UnseenWork
from otel_agents._record.inferred import infer_decisions, infer_from_notes
from otel_agents._record.labels import NO_LABELS, Labels
from otel_agents._record.notes import Failure, Hazard, failure_of
from otel_agents._record.run import RUNNING, NodeRunRecord, Owner, RunRecord, StepRecord, TaskRecord
from otel_agents._record.stack_room import TO_RECORD, make_stack_room
from otel_agents._record.thread_memory import ThreadMemory
from otel_agents._recording.agent_names import AgentNames
from otel_agents._recording.hazard_search import HazardSearch
from otel_agents._recording.open_step import OpenStep
from otel_agents._recording.run_start import start_processor, start_writer
from otel_agents._recording.session import Session, sessions
from otel_agents._recording.step_effects import EditWatch, StepEffects, TaskWrites
from otel_agents._recording.tracker import StateTracker
from otel_agents._recording.watchdog import watchdog
from otel_agents._spans.writer import RunWriter
from otel_agents._values.document import MISSING, Frozen
from otel_agents._values.freeze import freeze
from otel_agents._values.patch_writer import KeyChange
from otel_agents.invariants._join_hazards import JoinWatch
from otel_agents.invariants._processor import RunProcessor, collecting_rules
from otel_agents.invariants._rule import InvariantViolation

#: The runs under way, so that they can be closed at exit.
unfinished: set["Recorder"] = set()
_MAX_REPORTS = 32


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


class Recorder:
    """Fills the record, and tells the span writer and the processor of each moment.

    The calls come in this order: `open`; for each step `begin_step`, `start` and `end` for each attempt,
    `reach_barrier` and `commit`; and `finish` at any point. If a gate shuts, its exception is returned, not raised.
    """

    def __init__(
        self,
        session: Session,
        graph: GraphInfo,
        thread_id: str | None,
        caller: OpenNodeRun | None,
        tracker: type[StateTracker] = StateTracker,
        labels: Labels = NO_LABELS,
    ) -> None:
        self.session = session
        self.graph = graph
        self.parent = parent = caller.recorder if caller else None
        #: The node that started this run, if that had ended by then.
        self.outlived: OpenNodeRun | None = None
        offset = time.time_ns() - time.perf_counter_ns()
        #: Wall time in nanoseconds that cannot run backwards within a run.
        self.now: Callable[[], int] = parent.now if parent else lambda: offset + time.perf_counter_ns()
        self.lock = threading.RLock()
        self.step: OpenStep[OpenNodeRun] | None = None
        #: Set while an entry router's attempt is open.
        self.close_entry: Callable[[], None] | None = None
        self.memory = ThreadMemory()
        self.joins = JoinWatch(graph.joins, graph.nodes) if graph.joins else None

        record = self.record = RunRecord(graph.name, graph.nodes, graph.reducer_keys, graph.dynamic, graph.entrypoint)
        record.thread_id, record.nested, record.start_time = thread_id, caller is not None, self.now()
        record.labels = labels
        if caller:
            record.parent, record.calling_node = caller.recorder.record, caller.node
            make_stack_room(len(record.lineage()) - 1, TO_RECORD)
        self._agents = AgentNames(record, graph.loop)
        self._hazards = HazardSearch(record, graph, self._agents)
        self._reported: frozenset[tuple[str, str, tuple[str, ...]]] = frozenset()
        #: A fault inside `with guarded:` marks the record as incomplete, so rules give `unknown`.
        self.guarded = Guarded(record.problems)
        self.tracker = tracker(record.timeline)
        self.instruments = no_instruments()
        with Guarded(record.span_problems):
            self.instruments = session.destination.instruments()
        self._durations = Durations(self.instruments, graph.name, record.start_time)
        guard.on_count = self.instruments.internal_error

        with collecting_rules() as processor_rules:
            above = (caller.recorder.writer, caller.context) if caller else None
            self.writer: RunWriter = start_writer(session, record, graph, above)
        self.processor: RunProcessor = start_processor(
            session,
            record,
            self.writer,
            self.instruments,
            processor_rules,
            parent.processor if parent else None,
            self.now,
        )
        if caller:
            caller.node.subgraphs.append(record)
        unfinished.add(self)
        watchdog.add(self)

    def lineage(self) -> Iterator["Recorder"]:
        each: Recorder | None = self
        while each:
            yield each
            each = each.parent

    def last_attempt(self, task: TaskRecord) -> OpenNodeRun | None:
        return step.last.get(task) if (step := self.step) else None

    def open(self, values: Mapping[str, Any], step: int, input: Any = MISSING) -> None:
        """Records the state before the first step, and the input."""
        record = self.record
        record.opening_step = step
        with self.guarded:
            changes = self.tracker.observe(values, step)
            record.timeline.defaults = {key: doc for key, doc in self.graph.defaults.items() if key not in values}
            if input is not MISSING:
                record.input = self.tracker.freeze_input(input)
            self.writer.opening(changes, self.tracker.docs)
        if self.close_entry:
            self.close_entry()

    def announce(self, tasks: list[TaskRecord]) -> None:
        """Records the tasks that are due next, but will not start in this invocation."""
        self.record.pending = tasks
        self.writer.tasks_due(tasks, self.tracker.docs)
        self.writer.never_started(tasks, self.now())

    def begin_step(self, number: int, tasks: Iterable[TaskRecord]) -> InvariantViolation | None:
        """Error handlers among the tasks are left for `admit`."""
        if self.step:  # only if the engine's barrier went unnoticed
            self._close_step(self.step)
        step, has_inputs = StepRecord(number, self.record.timeline), False
        for task in tasks:
            if task.kind != semconv.TASK_HANDLER:
                step.tasks.append(task)
                has_inputs |= task.input is not MISSING
        self.step = OpenStep(step)
        while self._hazards.waiting:
            self.step.hazards.append((None, self._hazards.waiting.pop(0)))
        self.record.steps.append(step)
        if has_inputs:
            self.writer.tasks_due(step.tasks, self.tracker.docs)
        return self.processor.before_step() if self.processor.rules else None

    def admit(self, task: TaskRecord, caller: OpenNodeRun | None, *, gate: bool = True) -> InvariantViolation | None:
        """Adds a @task call or an error handler to the open step, unless a gate refuses it."""
        with self.lock:
            record, now = self.record, self.now()
            if task.node not in record.nodes:
                record.nodes, record.dynamic = record.nodes | {task.node}, True
            if self.last_attempt(task) is None:
                self.writer.tasks_due([task], self.tracker.docs)
            refusal = self.processor.before_call(task, now) if gate else None
            if refusal:
                record.refused_calls.append((task, now))
                self.writer.never_started([task], now)
            elif self.step:
                self.step.admitted.setdefault(task, (caller, now))
            return refusal

    def after_fault(self, fault: Exception, nodes: Collection[str], step: int) -> InvariantViolation | None:
        """Call if `begin_step` or `admit` failed or was not reached. It shuts these nodes' gates, unevaluated."""
        self.guarded.caught(fault)
        return self.processor.refuse_unjudged(nodes, step)

    def start(self, task: TaskRecord) -> OpenNodeRun | None:
        """Starts an attempt. None if the task's step is already over, as for a thread that outlived a cancelled run.

        This and `end` avoid the lock. A wide step's threads would queue for it, which also slows the engine's own.
        """
        step = self.step
        if step is None or step.record.number != task.step:
            return None
        earlier = step.last.get(task)
        caller, admitted = step.admitted.get(task, (None, 0))
        # A call begins when it is made, which is also when its gate is checked.
        start_time = admitted if admitted and not earlier else self.now()
        node = NodeRunRecord(task, earlier.node.attempt + 1 if earlier else 1, RUNNING, start_time)
        if earlier and earlier.node.outcome in (RUNNING, semconv.CANCELLED) and task.kind != semconv.TASK_CALL:
            self.reclassify(earlier.node, Failure("TimeoutError", "the attempt was cut off, and then retried"))
        node.caller, parent = (caller.node, caller.context) if caller else (None, None)
        node.agent = self._agents.of_attempt(node) if self._agents.has_loop else task.node
        context = self.writer.start_node(node, parent)
        attempt = step.last[task] = OpenNodeRun(self, node, context)
        step.record.attempts.append(node)
        step.attempts.append(attempt)
        if self.step is not step:
            with self.lock:  # another thread closed the step meanwhile, and may have missed this attempt
                self.end(attempt, semconv.CANCELLED)
                self.writer.end_early(node)
        return attempt

    def end(self, attempt: OpenNodeRun, outcome: str, error: BaseException | None = None) -> None:
        node = attempt.node
        if node.task.kind != semconv.TASK_CALL:
            self._set_outcome(attempt, outcome, error)
            return
        with self.lock:
            if self._set_outcome(attempt, outcome, error):
                if node.completed and attempt.returned is not MISSING:
                    node.output, attempt.returned = freeze(attempt.returned), MISSING
                if outcome != semconv.CANCELLED:
                    node.cancel_running_calls()
                    if node.notes and self.step:
                        infer_from_notes(node, self.step.record, self.graph)
                    self.writer.end_early(node)
                if node.completed and outcome != semconv.RESTORED:
                    self.processor.after_call(node)

    def _set_outcome(self, attempt: OpenNodeRun, outcome: str, error: BaseException | None) -> bool:
        """False if the attempt already has an outcome, as when its step was closed first."""
        node, now = attempt.node, self.now()
        failure = None if error is None else failure_of(error, with_stack=self.writer.is_open(node))
        if node.outcome != RUNNING:
            return False
        node.outcome, node.end_time, node.error = outcome, now, failure
        if error is not None:
            self.processor.attempt_failed(node, error)
        if outcome not in (semconv.CACHED, semconv.RESTORED):
            self._durations.add(node, attempt.context)
        return True

    def skip(self, task: TaskRecord, outcome: str, output: Frozen, unseen: UnseenWork) -> None:
        """Records a task that does not run, as its result came from the cache, or from before a pause."""
        if self.last_attempt(task) or (attempt := self.start(task)) is None:
            return
        node = attempt.node
        node.output = output
        if outcome != semconv.CACHED and (earlier := self.memory.finished.get(task.id)):
            node.restore_from(earlier)
            node.calls_lost = earlier.calls_lost
        else:
            node.notes_lost, node.calls_lost = unseen.notes or outcome != semconv.CACHED, unseen.calls
            if outcome == semconv.ERROR:
                node.kept_notes = self.memory.notes_of_failed(task.id)
        self.record.calls_lost.update(node.calls_lost)
        self.end(attempt, outcome)

    def reclassify(self, node: NodeRunRecord, failure: Failure) -> None:
        """Marks an attempt as failed. One that the engine times out looks merely cancelled from the inside."""
        node.outcome, node.error, node.end_time = semconv.ERROR, failure, node.end_time or self.now()

    def report(self, hazard: Hazard, node: NodeRunRecord | None = None) -> None:
        """Notes a hazard, from any thread. It is recorded when the open or next step ends, or else the run."""
        with self.lock:
            if self.step is None:
                self._hazards.waiting.append(hazard)
            else:
                self.step.hazards.append((node, hazard))

    def report_once(self, hazard: Hazard, node: NodeRunRecord | None = None) -> None:
        """Like `report`, unless the run already has this hazard, as it would on each round of a loop."""
        with self.lock:
            about = hazard.kind, hazard.key, hazard.nodes
            if about not in self._reported and len(self._reported) < _MAX_REPORTS:
                self._reported |= {about}
                self.report(hazard, node)

    def reach_barrier(self, results: Iterable[TaskWrites]) -> None:
        if (step := self.step) is None:
            self.record.problems.append("it went on after it was closed, as the process began to exit")
            return
        step.barrier_start = self.now()
        step.effects = StepEffects(self.graph, self.tracker, self.record, step.record, results)

    def commit(self, values: Mapping[str, Any], edits: EditWatch | None = None) -> None:
        if (step := self.step) is None:
            return
        step.record.committed = True
        try:
            assert step.plain or step.effects  # or the changes must stay unseen, for the next step to record
            changes = self.tracker.observe(values, step.record.number, step.effects.freezers if step.effects else {})
            if step.plain:
                if self._close_plain(step, step.plain[0], changes):
                    return
                self.reach_barrier([step.plain])
            assert step.effects is not None
            step.effects.commit(changes)
            for node, hazard in step.effects.replaced:
                self.report_once(hazard, node)
            if step.effects.edits and edits:
                for hazard in edits.hazards_of(self.record, step.effects.edits):
                    self.report_once(hazard)
            if self.joins:
                step.hazards += self.joins.repeated(step.record)
        except Exception as fault:
            self.guarded.caught(fault)
        self._close_step(step)

    def _close_plain(self, step: OpenStep[OpenNodeRun], node: NodeRunRecord, changes: list[KeyChange]) -> bool:
        """False if there is more to record than the node's own changes, so that the step must be closed in full."""
        for change in changes:
            if change.key not in node.written_keys:
                return False
        with self.lock:
            self.step = None  # before the attempts are counted, as in `_close_step`
            if len(step.attempts) > 1 or step.hazards or node.notes or node.subgraphs or self.tracker.edited_in_place:
                self.step = step
                return False
            step.attempts[0].returned = MISSING
            self.writer.end_plain_step(node, changes)
        return True

    def abandon(self, values: Mapping[str, Any] | None) -> None:
        """The step will not be committed. `values` is None if its writes were partly applied."""
        if (step := self.step) and step.plain:
            self.reach_barrier([step.plain])
        if step and step.effects:
            step.effects.abandon(values)

    def finish(
        self, outcome: str, error: BaseException | Failure | None = None, hazards: Iterable[Hazard] = ()
    ) -> None:
        with self.lock:
            if self not in unfinished:
                return
            unfinished.discard(self)
            record = self.record
            try:
                if self.step:
                    self._close_step(self.step)
                if self.close_entry:
                    self.close_entry()
                with self.guarded:
                    record.outcome = outcome
                    record.error = failure_of(error, with_stack=False) if isinstance(error, BaseException) else error
                    if found := self._hazards.at_end(hazards):
                        step = record.steps[-1] if record.steps else StepRecord(record.last_step, record.timeline)
                        for _, hazard in self._accept(found, step):
                            if not record.steps:
                                record.stepless_hazards.append(hazard)
                            self.writer.run_hazard(hazard, self.now())
                self.processor.at_end()
            finally:
                self._end_run(outcome, error if isinstance(error, BaseException) else None)
        if self.parent is None and self.session.on_run:
            self.session.on_run(record)

    def _close_step(self, step: OpenStep[OpenNodeRun]) -> None:
        with self.lock:
            self.step = None
            # Copied after `self.step` is cleared, so a concurrent `start` is in the copy or sees the step closed.
            attempts, record, now = step.attempts[:], step.record, self.now()
            try:
                has_notes = may_have_chosen = False
                for attempt in attempts:
                    node = attempt.node
                    if node.outcome == RUNNING:
                        node.outcome, node.end_time = semconv.CANCELLED, now
                    if node.notes or node.subgraphs:
                        node.cancel_running_calls()
                        has_notes = True
                    may_have_chosen |= node.next != self.graph.plain_next.get(node.task.node)
                found, changes = (step.effects.hazards, step.effects.changes) if step.effects else ([], {})
                found += step.hazards
                if has_notes:
                    found += self._hazards.in_notes(record)
                hazards = found and self._accept(found, record)
                if has_notes or may_have_chosen:
                    infer_decisions(record, self.graph)
                self.writer.end_step(record, changes, hazards, step.barrier_start or now, now)
                if not record.committed:
                    self.writer.never_started([task for task in record.tasks if task not in step.last], now)
            except Exception as fault:
                self.guarded.caught(fault)
            finally:
                for attempt in attempts:
                    attempt.returned = MISSING
                    if self.writer.open_nodes or self.writer.open_calls:
                        self.writer.end_leftovers(attempt.node)

    def _accept(self, found: Sequence[tuple[Owner, Hazard]], step: StepRecord) -> list[tuple[Owner, Hazard]]:
        """Record and count the hazards that the user has not silenced."""
        found = [self._hazards.completed(step, *it) for it in found if not self.session.ignores(it[1].kind, it[1].key)]
        for _, hazard in found:
            step.hazards = [*(step.hazards or ()), hazard]
            self.instruments.hazard(self.graph.name, hazard.kind, self.writer.context)
            self.processor.hazard_found(hazard)
        return found

    def _end_run(self, outcome: str, error: BaseException | None) -> None:
        record, writer, processor = self.record, self.writer, self.processor
        watchdog.remove(self)
        record.end_time = self.now()
        try:
            with self.guarded:
                processor.mark_caught(error)
                self._durations.record()
                self.instruments.run(record.graph, outcome, writer.context)
                has_readers = processor.rules or self.session is not sessions.process
                if has_readers and record.checkpoint_end and outcome != semconv.OK:
                    self.session.paused.keep(record, self.memory)
            processor.tag(outcome)
            detached = self.parent is not None and self.parent not in unfinished
            writer.describe_run(
                detached=detached, gate_shut=processor.gate_shut, has_hazards=bool(processor.hazard_kinds)
            )
            if self.parent and writer.recording:
                self.parent.writer.nested_spans.append(writer.span_count)
        finally:
            writer.end_run()
