"""The `with` blocks around a pipeline and around one call of an agent. Only a gate's exception leaves them."""

import contextlib
import itertools
import threading
from typing import Any

from opentelemetry import trace

from otel_agents import _semconv as semconv
from otel_agents._adapters.langgraph.attempts import outcome_of
from otel_agents._adapters.notes import running_attempt
from otel_agents._adapters.plain.recorder import PipelineRecorder
from otel_agents._adapters.plain.snapshots import fields_of
from otel_agents._adapters.plain.visit import Visit
from otel_agents._guard import guard
from otel_agents._record.run import TaskRecord
from otel_agents._recording.attempt import Attempt, Current, current_attempt, current_pipeline
from otel_agents._recording.gates import unjudged
from otel_agents._recording.recorder import Recorder, unfinished
from otel_agents._recording.session import Session
from otel_agents._values.document import MISSING, SCALARS
from otel_agents._values.freeze import freeze
from otel_agents.invariants._rule import InvariantViolation

# Far past the indexes that an engine gives to the tasks of one step.
_call_indexes = itertools.count(1_000_000)
_KEEP_CONTEXT = "To keep an agent in its pipeline, start it with contextvars.copy_context().run or asyncio.to_thread"


class PipelineScope:
    def __init__(
        self, session: Session, name: str, agents: frozenset[str], thread_id: str | None, state: Any = MISSING
    ) -> None:
        self.outer = current_attempt.get()
        caller = running_attempt()
        caller = caller if caller and caller.recorder.session is session else None
        self.recorder = PipelineRecorder(session, name, agents, thread_id, caller)
        self.recorder.states = (state,)

    def enter(self) -> None:
        self._current = Current(trace.set_span_in_context(self.recorder.spans.span), self.outer)
        self._current.__enter__()
        self._token = current_pipeline.set(self)

    def leave(self) -> None:
        with contextlib.suppress(ValueError):  # left in another context than it was entered in
            current_pipeline.reset(self._token)
        self._current.__exit__()

    def exit(self, returned: Any, error: BaseException | None) -> None:
        self.leave()
        finish(self.recorder, returned, error)


def finish(recorder: PipelineRecorder, returned: Any, error: BaseException | None) -> None:
    with recorder.guarded:
        try:
            recorder.conclude(returned)
        finally:
            recorder.finish(*_ending(error))


class AgentScope:
    """Is a step of its pipeline, or else a call made by the running node, or else a run of its own."""

    def __init__(self, name: str, state: Any) -> None:
        self._name = name
        self._state = state
        self._own: PipelineRecorder | None = None
        self._visit: tuple[PipelineRecorder, Visit] | None = None
        self._attempt: Attempt | None = None

    def begin(self, session: Session | None, pipeline: PipelineScope | None) -> Current | None:
        """What to make current while the agent runs. Raises InvariantViolation at a shut gate."""
        refusal, caller = None, running_attempt()
        recorder: Recorder | None = pipeline.recorder if pipeline and pipeline.recorder in unfinished else None
        try:
            if caller and not (pipeline and recorder and pipeline.outer is caller):
                recorder = caller.recorder
                refusal = self._call(caller)
            else:
                recorder = recorder or _holding(self._state)
                refusal = None if recorder else self._strayed()
                if not refusal and (recorder := recorder or self._own_run(session)):
                    assert isinstance(recorder, PipelineRecorder)
                    refusal = self._enter(recorder)
        except Exception as error:
            if recorder is None:
                guard.caught("recording", error)
                refusal = self._unjudged(session, "otel-agents could not record this agent")
            else:
                refusal = recorder.after_fault(error, [self._name], recorder.record.last_step)
        if refusal:
            self.end(None, refusal)
            raise refusal
        return Current(self._attempt.context, self._attempt) if self._attempt else None

    def end(self, returned: Any, error: BaseException | None) -> None:
        try:
            if self._visit:
                recorder, visit = self._visit
                with recorder.guarded:
                    recorder.leave(visit, returned, *_ending(error))
            elif attempt := self._attempt:
                with attempt.recorder.guarded:
                    attempt.returned = _readable(self._state if returned is None else returned)
                    attempt.recorder.end(attempt, *_ending(error))
        finally:
            if self._own:
                finish(self._own, None, error)

    def _enter(self, recorder: PipelineRecorder) -> InvariantViolation | None:
        entered = recorder.enter(self._name, self._state)
        if not isinstance(entered, Visit):
            return entered or self._unjudged(recorder.session, "its pipeline had just ended")
        self._visit, self._attempt = (recorder, entered), entered.attempt
        return None

    def _unjudged(self, session: Session | None, why: str) -> InvariantViolation | None:
        return unjudged(session.gates(), [self._name], why) if session else None

    def _strayed(self) -> InvariantViolation | None:
        """A thread without our context may be working for an open pipeline, whose own gates would then be missed."""
        pipelines = () if threading.current_thread() is threading.main_thread() else _open_pipelines()
        gates = {g: None for p in pipelines if p.referee for g in p.referee.gates if g.graph == p.record.graph}
        return unjudged(gates, [self._name], f"{self._name} ran in a thread that knows of no pipeline. {_KEEP_CONTEXT}")

    def _own_run(self, session: Session | None) -> PipelineRecorder | None:
        if session is not None:
            if threading.current_thread() is not threading.main_thread() and _open_pipelines():
                guard.warn_once(
                    "threads",
                    f"{self._name} ran in a thread that knows of no pipeline, so it is a run of its own. "
                    f"{_KEEP_CONTEXT}.",
                )
            self._own = PipelineRecorder(session, self._name, frozenset({self._name}), None, None)
            self._own.alone = True
        return self._own

    def _call(self, caller: Attempt) -> InvariantViolation | None:
        recorder = caller.recorder
        # An agent that is itself a graph's node must not count as a second visit.
        if (
            not isinstance(recorder, PipelineRecorder)
            and self._name == caller.node.name
            and self._name in recorder.graph.nodes
        ):
            return None
        given = {"args": [] if self._state is MISSING else [_readable(self._state)], "kwargs": {}}
        with recorder.lock:
            index, step = next(_call_indexes), caller.node.step
            task = TaskRecord(
                self._name, step, f"{recorder.record.id}-{index}", index, recorder.record.timeline, semconv.TASK_CALL
            )
            task.input = freeze(given)
            refusal = recorder.admit(task, caller)
            self._attempt = None if refusal else recorder.start(task)
        return refusal


def _open_pipelines() -> list[PipelineRecorder]:
    return [each for each in unfinished.copy() if isinstance(each, PipelineRecorder) and not each.alone]


def _holding(state: Any) -> PipelineRecorder | None:
    """A pool's thread lacks our context, but the very state object of one open pipeline shows where it belongs."""
    if state is MISSING or type(state) in SCALARS or threading.current_thread() is threading.main_thread():
        return None
    holders = [each for each in _open_pipelines() if any(state is held for held in each.states)]
    return holders[0] if len(holders) == 1 else None


def _readable(value: Any) -> Any:
    """A plain object would otherwise be recorded as opaque."""
    return value if freeze(value) is not value else fields_of(value) or value


def _ending(error: BaseException | None) -> tuple[str, BaseException | None]:
    outcome = outcome_of(error)
    return outcome, error if outcome == semconv.ERROR else None
