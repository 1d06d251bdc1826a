"""Records one run. An engine's adapter tells it what happens, and it knows no engine."""

import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from opentelemetry import trace

from otel_agents import _semconv as semconv
from otel_agents._export.instruments import Durations, no_instruments
from otel_agents._guard import guard
from otel_agents._record.notes import DecisionRecord, Failure, Hazard, Verdict
from otel_agents._record.run import RUNNING, NodeRunRecord, RunRecord, StepRecord, TaskRecord
from otel_agents._recording.attempt import Attempt, failure_of
from otel_agents._recording.graph_info import GraphInfo, Hidden
from otel_agents._recording.guarded import Guarded
from otel_agents._recording.paused import Remembered
from otel_agents._recording.referee import Referee
from otel_agents._recording.refusals import Refusals
from otel_agents._recording.run_span import start_run_span
from otel_agents._recording.session import Session, sessions
from otel_agents._recording.step_effects import Barrier, Owner, Result
from otel_agents._recording.step_spans import StepSpans
from otel_agents._recording.tracker import StateTracker
from otel_agents._spans.caught import caught_attributes
from otel_agents._spans.writer import RunSpans
from otel_agents._values.document import MISSING, Doc
from otel_agents._values.freeze import freeze
from otel_agents._values.privacy import Privacy
from otel_agents.invariants._join_hazards import JoinWatch
from otel_agents.invariants._judge import Finding, Judge
from otel_agents.invariants._observations import inconsistent_views
from otel_agents.invariants._rule import InvariantViolation

#: The runs under way, so that they can be closed at exit.
unfinished: set["Recorder"] = set()


class Recorder:
    """The calls come in this order: `open`; for each step `begin_step`, `start` and `end` for each attempt,
    `reach_barrier` and `commit`; and `finish` at any point. Those that return an exception have met a gate.
    """

    def __init__(self, session: Session, graph: GraphInfo, thread_id: str | None, caller: Attempt | None) -> None:
        self.session = session
        self.graph = graph
        self.parent = caller.recorder if caller else None
        self._clock_offset: int = self.parent._clock_offset if self.parent else time.time_ns() - time.perf_counter_ns()
        #: The node that started this run, if that had ended by then.
        self.outlived: Attempt | None = None
        self.calling_node = caller.node if caller else None
        self.lock = threading.RLock()
        #: Held, in the top run, while gates judge a tool call.
        self.tool_lock = threading.RLock()
        self.violations: dict[str, None] = {}
        self.refusals: Refusals | None = None
        self.remembered = Remembered()
        self._hazard_kinds: dict[str, None] = {}
        self._nested_spans: list[int] = []
        self._step: StepRecord | None = None
        self._barrier_start = 0
        self._attempts: list[Attempt] = []
        self._last: dict[TaskRecord, Attempt] = {}
        self._callers: dict[TaskRecord, tuple[Attempt | None, int]] = {}
        self._barrier: Barrier | None = None
        self._found: list[tuple[Owner, Hazard]] = []
        self._unjudged = False
        self.joins = JoinWatch(graph.joins, graph.nodes) if graph.joins else None

        record = self.record = RunRecord(
            graph.name, graph.nodes, graph.reducer_keys, graph.dynamic, thread_id=thread_id
        )
        record.nested, record.start_time, record.entrypoint = caller is not None, self.now(), graph.entrypoint
        #: A fault under `guarded` damages the record, so rules give `unknown`. One under `tracing` only damages spans.
        self.guarded, self.tracing = Guarded(record.problems), Guarded(record.span_problems)
        self.tracker = StateTracker(record.timeline)
        self.instruments = no_instruments()
        with self.tracing:
            self.instruments = session.destination.instruments()
        self._durations = Durations(self.instruments, graph.name, self.now())
        guard.on_count = self.instruments.internal_error

        # With no span of its own, only its caller's can say that something is missing.
        started = start_run_span(session, graph, record, caller, on_fault=(self.parent or self).tracing.caught)
        self.spans: RunSpans = started.spans
        self.privacy: Privacy = started.privacy
        self._step_spans = StepSpans(self.spans, graph, self.privacy)
        rules = tuple(dict.fromkeys((*session.rules(), *started.processor_rules)))
        self.referee = Referee(rules, Judge(rules, record), report_only=session.settings.report_only) if rules else None
        if session.gates_only:
            guard.warn_once("gates only", "gates are enforced, but nothing is traced until instrument() is called")
        for rule in rules:
            session.applied.setdefault(rule, False)
        if caller:
            caller.node.subgraphs.append(record)
        unfinished.add(self)

    def now(self) -> int:
        """Wall time that cannot run backwards within a run."""
        return self._clock_offset + time.perf_counter_ns()

    def lineage(self) -> Iterator["Recorder"]:
        yield self
        if self.parent:
            yield from self.parent.lineage()

    def open(self, values: Mapping[str, Any], step: int, input: Any = MISSING) -> None:
        """The state before the first step."""
        record = self.record
        record.opening_step = step
        with self.guarded:
            changes = self.tracker.observe(values, step)
            record.timeline.defaults = {key: doc for key, doc in self.graph.defaults.items() if key not in values}
            if input is not MISSING:
                record.input = self.tracker.freeze_input(input)
            with self.tracing:
                if self.spans.recording:
                    if self.privacy.is_selective:
                        self._step_spans.learn((), changes)
                        for doc in (record.input, record.command, record.context):
                            self.privacy.learn(doc, self.privacy.for_copy())
                    self.spans.opening(changes, self.tracker.docs)

    def announce(self, tasks: list[TaskRecord]) -> None:
        """The tasks that are due next, though they will not start in this invocation."""
        self.record.pending = tasks
        if self.spans.recording:
            with self.tracing:
                self._step_spans.encode_inputs(tasks, self.tracker.docs)
                for task in tasks:
                    self._step_spans.never_started(task, self.now())

    def begin_step(self, number: int, tasks: list[TaskRecord]) -> InvariantViolation | None:
        index = len(self.record.steps)
        self._step = StepRecord(number, self.record.timeline, tasks)
        self.record.steps.append(self._step)
        if self.spans.recording:
            try:
                self._step_spans.encode_inputs(tasks, self.tracker.docs)
            except Exception as fault:
                self.tracing.caught(fault)
        if self.referee is None:
            return None
        self._judge_last_step(index - 1)
        return self.referee.ask(self, lambda judge: judge.before_step(index), gate=True)

    def admit(self, task: TaskRecord, caller: Attempt | None, *, gate: bool = True) -> InvariantViolation | None:
        """A call or an error handler joins the step."""
        with self.lock:
            record, now = self.record, self.now()
            if task.node not in record.nodes:
                record.nodes, record.dynamic = record.nodes | {task.node}, True
            if self.spans.recording and task not in self._last:
                with self.tracing:
                    self._step_spans.encode_inputs([task], self.tracker.docs)
            refusal, index = None, len(record.steps) - 1
            if gate and self.referee:
                refusal = self.referee.ask(self, lambda judge: judge.before_call(index, task, now), gate=True)
            if refusal is None:
                self._callers.setdefault(task, (caller, now))
            else:
                record.refused_calls.append((task, now))
                if self.spans.recording:
                    self._step_spans.never_started(task, now)
            return refusal

    def after_fault(self, fault: Exception, nodes: Collection[str], step: int) -> InvariantViolation | None:
        """For an adapter whose call of `begin_step` or `admit` failed, or was not reached."""
        self.guarded.caught(fault)
        return self.referee.after_fault(self, nodes, step) if self.referee else None

    def note_refusal(self, error: BaseException, verdicts: tuple[Verdict, ...]) -> None:
        """A gate's exception, or one that it led to, is about to be raised in this run."""
        for member in self.lineage():
            member.refusals = member.refusals or Refusals()
        assert self.refusals is not None
        self.refusals.raised.append((error, verdicts))

    def start(self, task: TaskRecord) -> Attempt | None:
        """None if the task's step is already over, as for a thread that outlived a cancelled run.

        This and `end` avoid the lock. A wide step's threads would queue for it, which also slows the engine's own.
        """
        attempts, last, step = self._attempts, self._last, self._step
        if step is None or step.number != task.step:
            return None
        earlier = last.get(task)
        caller, admitted = self._callers.get(task, (None, 0))
        # A call begins when it is made, which is also when its gate is checked.
        start_time = admitted if admitted and not earlier else self.now()
        node = NodeRunRecord(task, earlier.node.attempt + 1 if earlier else 1, RUNNING, start_time)
        if earlier and earlier.node.outcome in (RUNNING, semconv.CANCELLED) and task.kind != semconv.TASK_CALL:
            self.reclassify(earlier.node, Failure("TimeoutError", "the attempt was cut off, and then retried"))
        span = None
        if caller:
            node.caller = caller.node
        if self.spans.recording:
            try:
                span = self.spans.start_node(node, caller.context if caller else self.spans.context)
                node.span_id = f"{span.get_span_context().span_id:016x}"
            except Exception as fault:
                self.tracing.caught(fault)
        attempt = last[task] = Attempt(self, node, span, trace.set_span_in_context(span or self.spans.span))
        attempts.append(attempt)
        step.attempts.append(node)
        if self._step is not step:
            with self.lock:  # the step was closed meanwhile, with or without it
                self.end(attempt, semconv.CANCELLED)
                with self.tracing:
                    self._step_spans.end_node(attempt)
        return attempt

    def end(self, attempt: Attempt, outcome: str, error: BaseException | None = None) -> None:
        if attempt.node.task.kind == semconv.TASK_CALL:
            with self.lock:
                if self._settle(attempt, outcome, error):
                    self._end_call(attempt)
        else:
            self._settle(attempt, outcome, error)

    def _settle(self, attempt: Attempt, outcome: str, error: BaseException | None) -> bool:
        """False if its step was closed first."""
        node, now = attempt.node, self.now()
        failure = None if error is None else failure_of(error, with_stack=attempt.span is not None)
        if node.outcome != RUNNING:
            return False
        node.outcome, node.end_time, node.error = outcome, now, failure
        if error is not None and self.refusals:
            self.refusals.errors[node] = error
        if outcome not in (semconv.CACHED, semconv.RESTORED):
            self._durations.add(node, attempt.context)
        return True

    def skip(self, task: TaskRecord, outcome: str, output: Doc, hidden: Hidden) -> None:
        """A task whose result came from the cache, or from before a pause."""
        if task in self._last or (attempt := self.start(task)) is None:
            return
        node = attempt.node
        node.output = output
        if outcome != semconv.CACHED and (earlier := self.remembered.finished.get(task.id)):
            node.earlier, node.notes = earlier, earlier.notes
            node.notes_lost, node.calls_lost, node.kept_notes = (
                earlier.notes_lost,
                earlier.calls_lost,
                earlier.kept_notes,
            )
        else:
            node.notes_lost, node.calls_lost = hidden.notes or outcome != semconv.CACHED, hidden.calls
            if outcome == semconv.ERROR:
                node.kept_notes = self.remembered.notes_of_failed(task.id)
        self.record.calls_lost.update(node.calls_lost)
        self.end(attempt, outcome)

    def reclassify(self, node: NodeRunRecord, failure: Failure) -> None:
        """An attempt that only saw its own cancellation turns out to have timed out."""
        node.outcome, node.error, node.end_time = semconv.ERROR, failure, node.end_time or self.now()

    def last_attempt(self, task: TaskRecord) -> Attempt | None:
        return self._last.get(task)

    def note_confidence(self, attempt: Attempt, decision: DecisionRecord) -> None:
        if decision.confidence is not None:
            self.instruments.confidence(self.graph.name, decision.node, decision.confidence, attempt.context)

    def report(self, owner: Owner, hazard: Hazard) -> None:
        """A hazard of the current step, found by the adapter."""
        self._found.append((owner, hazard))

    def reach_barrier(self, results: Iterable[Result]) -> None:
        if self._step is None:
            self.record.problems.append("it went on after it was closed, as the process began to exit")
            return
        self._barrier_start = self.now()
        self._barrier = Barrier(self.graph, self.tracker, self._step, results)

    def commit(self, values: Mapping[str, Any]) -> None:
        step = self._step
        if step is None:
            return
        step.committed = self._unjudged = True
        try:
            assert self._barrier is not None
            self._barrier.commit(values)
            if self.joins:
                self._found += ((self._node_named(step, h.key), h) for h in self.joins.repeated(step))
        except Exception as fault:
            self.guarded.caught(fault)
        self._close_step(step)

    def abandon(self, values: Mapping[str, Any] | None) -> None:
        """The step will not be committed. `values` is None if its writes were partly applied."""
        if self._barrier is not None:
            self._barrier.abandon(values)

    def finish(
        self, outcome: str, error: BaseException | Failure | None = None, hazards: Iterable[Hazard] = ()
    ) -> None:
        with self.lock:
            if self not in unfinished:
                return
            unfinished.discard(self)
            record = self.record
            try:
                if self._step is not None:
                    self._close_step(self._step)
                with self.guarded:
                    record.outcome = outcome
                    record.error = failure_of(error, with_stack=False) if isinstance(error, BaseException) else error
                    for _, hazard in self._accept([(None, hazard) for hazard in hazards], record.steps[-1:]):
                        with self.tracing:
                            if self.spans.recording:
                                self.spans.run_hazard(hazard, self.now())
                self._judge_last_step(len(record.steps) - 1)
                self._ask(Judge.at_end)
            finally:
                self._end_run(outcome, error if isinstance(error, BaseException) else None)
        if self.parent is None and self.session.on_run:
            self.session.on_run(record)

    def _ask(self, moment: Callable[[Judge], list[Finding]]) -> None:
        if self.referee is not None:
            with self.guarded:
                self.referee.ask(self, moment)

    def _judge_last_step(self, index: int) -> None:
        """Rules that follow a step wait until the next is worked out, so that they can read `pending`."""
        if self._unjudged:
            self._unjudged = False
            self._ask(lambda judge: judge.after_step(index))

    def _end_call(self, attempt: Attempt) -> None:
        """A call writes no state, so its span need not wait for the barrier."""
        node = attempt.node
        if node.completed and attempt.returned is not MISSING:
            node.output, attempt.returned = freeze(attempt.returned), MISSING
        if attempt.span is not None and node.outcome != semconv.CANCELLED:
            with self.tracing:
                self._step_spans.learn([node], ())
                self._step_spans.end_node(attempt)
        if node.completed and node.outcome != semconv.RESTORED:
            self._ask(lambda judge: judge.after_call(len(self.record.steps) - 1, node))

    def _close_step(self, step: StepRecord) -> None:
        with self.lock:
            barrier, found = self._barrier, self._found
            self._step = self._barrier = None
            # Read only now, so that `start` either is among these or sees that the step is closed.
            attempts = self._attempts[:]
            unstarted = () if step.committed else [task for task in step.tasks if task not in self._last]
            self._attempts, self._found, self._last, self._callers = [], [], {}, {}
            now = self.now()
            for attempt in attempts:
                if attempt.node.outcome == RUNNING:
                    attempt.node.outcome, attempt.node.end_time = semconv.CANCELLED, now
            try:
                if len(attempts) > 1 and any(node.notes or node.subgraphs for node in step.attempts):
                    found += ((None, hazard) for hazard in inconsistent_views(step.nodes, step.number))
                if barrier:
                    found = barrier.hazards + found
                hazards = found and self._accept(found, [step])
                try:
                    if self.spans.recording:
                        changes = barrier.changes if barrier else {}
                        self._step_spans.end_step(step, attempts, changes, hazards, (self._barrier_start or now, now))
                        for task in unstarted:
                            self._step_spans.never_started(task, now)
                except Exception as fault:
                    self.tracing.caught(fault)
            except Exception as fault:
                self.guarded.caught(fault)
            finally:
                for attempt in attempts:
                    attempt.release()

    def _accept(self, found: list[tuple[Owner, Hazard]], steps: Sequence[StepRecord]) -> list[tuple[Owner, Hazard]]:
        """Record and count the hazards that the user has not silenced."""
        if not (found and steps):
            return []
        found = [(owner, hazard) for owner, hazard in found if not self.session.ignores(hazard.kind, hazard.key)]
        for _, hazard in found:
            steps[0].hazards = [*(steps[0].hazards or ()), hazard]
            self.instruments.hazard(self.graph.name, hazard.kind, self.spans.context)
            for member in self.lineage():
                member._hazard_kinds[hazard.kind] = None
        return found

    @staticmethod
    def _node_named(step: StepRecord, name: str) -> NodeRunRecord:
        return next(node for node in step.nodes if node.name == name)

    def _end_run(self, outcome: str, error: BaseException | None) -> None:
        record, spans = self.record, self.spans
        record.end_time = self.now()
        try:
            with self.guarded:
                if self.refusals and (escaped := self.refusals.settle(record, error)) and self.parent and error:
                    self.parent.note_refusal(error, escaped)
                self._durations.record()
                self.instruments.run(record.graph, outcome, spans.context)
                has_readers = self.referee or self.session is not sessions.process
                if has_readers and record.checkpoint_end and outcome != semconv.OK:
                    self.session.paused.keep(record, self.remembered)
            if spans.recording:
                with self.tracing:
                    spans.tag(outcome, tuple(self.violations), tuple(self._hazard_kinds))
                detached = self.parent is not None and self.parent not in unfinished
                with self.tracing:
                    caller_id = self.calling_node.span_id if self.calling_node else None
                    caught = caught_attributes(record) if self.refusals else {}
                    extra = {semconv.CALLER: caller_id, semconv.DETACHED: detached, **caught}
                    spans.describe_run(extra, sum(self._nested_spans))
                if self.parent:
                    self.parent._nested_spans.append(len(spans.writer.started) + sum(self._nested_spans))
        finally:
            with self.tracing:
                spans.span.end(record.end_time)
