"""Finds the run that a call of an agent belongs to, and records it there. Only a gate's exception leaves here."""

import itertools
import threading
from typing import Any, Self

from otel_agents import _semconv as semconv
from otel_agents._adapters.outcomes import ending_of
from otel_agents._adapters.plain.agent_call import AgentCall
from otel_agents._adapters.plain.carried import MovingTask
from otel_agents._adapters.plain.pipeline import Pipeline, pipelines
from otel_agents._adapters.plain.snapshots import SnapshotTracker, fields_of
from otel_agents._guard import guard
from otel_agents._record.run import TaskRecord
from otel_agents._recording.context import Current, current_pipeline, running_attempt
from otel_agents._recording.recorder import OpenNodeRun, Recorder, unfinished
from otel_agents._recording.session import Session
from otel_agents._values.document import MISSING, SCALARS
from otel_agents._values.freeze import freeze
from otel_agents.invariants._gates import unjudged
from otel_agents.invariants._rule import InvariantViolation

# Far past the indexes that an engine gives to the tasks of one step.
_call_indexes = itertools.count(1_000_000)
_KEEP_CONTEXT = "To keep an agent in its pipeline, start it with contextvars.copy_context().run or asyncio.to_thread"


class AgentScope:
    """The call is a step of its pipeline, or else a call made by the running node, or else a run of its own."""

    def __init__(self, name: str, state: Any) -> None:
        self._name = name
        self._state = state
        self._own: Pipeline | None = None
        self._agent_call: tuple[Pipeline, AgentCall] | None = None
        self._attempt: OpenNodeRun | None = None

    def __enter__(self) -> None:
        if self._current:
            self._current.__enter__()

    def __exit__(self, *exception: object) -> None:
        if self._current:
            self._current.__exit__()

    def begin(self, session: Session | None) -> Self:
        """Raises InvariantViolation at a shut gate."""
        refusal, caller, current = None, running_attempt(), current_pipeline.get()
        pipeline = current if isinstance(current, Pipeline) and current.recorder in unfinished else None
        recorder: Recorder | None = None
        try:
            if caller and not (pipeline and pipeline.outer is caller):
                recorder = caller.recorder
                refusal = self._call(caller)
            else:
                pipeline = pipeline or _holding(self._state)
                refusal = None if pipeline else self._refuse_stray()
                if not refusal and (pipeline := pipeline or self._own_run(session)):
                    recorder = pipeline.recorder
                    refusal = self._enter(pipeline)
        except Exception as error:
            if recorder is None:
                guard.caught("recording", error)
                refusal = self._unjudged(session, "otel-agents could not record this agent")
            else:
                refusal = recorder.after_fault(error, [self._name], recorder.record.last_step)
        if refusal:
            self.end(None, refusal)
            raise refusal
        self._current = Current(self._attempt.context, self._attempt) if self._attempt else None
        return self

    def end(self, returned: Any, error: BaseException | None) -> None:
        try:
            if self._agent_call:
                pipeline, call = self._agent_call
                with pipeline.recorder.guarded:
                    pipeline.end_agent(call, returned, *ending_of(error))
            elif attempt := self._attempt:
                with attempt.recorder.guarded:
                    attempt.returned = _readable(self._state if returned is None else returned)
                    with attempt.recorder.lock:
                        if holder := pipelines.get(attempt.recorder):
                            holder.carrier.ended_calls.append(attempt)
                        attempt.recorder.end(attempt, *ending_of(error))
        finally:
            if self._own:
                self._own.end(None, error)

    def _enter(self, pipeline: Pipeline) -> InvariantViolation | None:
        entered = pipeline.begin_agent(self._name, self._state)
        if not isinstance(entered, AgentCall):
            return entered or self._unjudged(pipeline.recorder.session, "its pipeline had just ended")
        self._agent_call, self._attempt = (pipeline, entered), entered.attempt
        return None

    def _unjudged(self, session: Session | None, why: str) -> InvariantViolation | None:
        return unjudged(session.gates(), [self._name], why) if session else None

    def _refuse_stray(self) -> InvariantViolation | None:
        """A thread without our context may be working for an open pipeline, whose own gates would then be missed."""
        others = _possible_pipelines()
        gates = {g: None for p in others for g in p.recorder.processor.gates if g.graph == p.record.graph}
        return unjudged(gates, [self._name], f"{self._name} ran in a thread that knows of no pipeline. {_KEEP_CONTEXT}")

    def _own_run(self, session: Session | None) -> Pipeline | None:
        if session is not None:
            if _possible_pipelines():
                guard.warn_once(
                    "threads",
                    f"{self._name} ran in a thread that knows of no pipeline, so it is a run of its own. "
                    f"{_KEEP_CONTEXT}.",
                )
            self._own = Pipeline(session, self._name, frozenset({self._name}), None, alone=True)
        return self._own

    def _call(self, caller: OpenNodeRun) -> InvariantViolation | None:
        recorder = caller.recorder
        # An agent that is itself a graph's node must not count as a second visit.
        in_graph = not isinstance(recorder.tracker, SnapshotTracker)
        if in_graph and self._name == caller.node.name and self._name in recorder.graph.nodes:
            return None
        given = {"args": [] if self._state is MISSING else [_readable(self._state)], "kwargs": {}}
        with recorder.lock:
            index, step = next(_call_indexes), caller.node.step
            task_id, timeline = f"{recorder.record.id}-{index}", recorder.record.timeline
            holder = pipelines.get(recorder)
            task = (MovingTask if holder else TaskRecord)(
                self._name, step, task_id, index, timeline, semconv.TASK_CALL, freeze(given)
            )
            refusal = recorder.admit(task, caller)
            self._attempt = None if refusal else recorder.start(task)
            if holder and self._attempt:
                holder.carrier.follow(self._attempt)
        return refusal


def _possible_pipelines() -> list[Pipeline]:
    """The open pipelines that this thread may be working for without having their context."""
    if threading.current_thread() is threading.main_thread():
        return []
    return [each for each in pipelines.copy().values() if each.recorder in unfinished and not each.alone]


def _holding(state: Any) -> Pipeline | None:
    """For a pool's thread, which lacks our context: the one open pipeline whose state is this very object."""
    if state is MISSING or type(state) in SCALARS:
        return None
    holders = [each for each in _possible_pipelines() if any(state is held for held in each.states)]
    return holders[0] if len(holders) == 1 else None


def _readable(value: Any) -> Any:
    """A plain object would otherwise be recorded as opaque."""
    return value if freeze(value) is not value else fields_of(value) or value
