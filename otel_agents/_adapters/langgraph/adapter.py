"""Tells a recorder what happens in one of LangGraph's loops."""

import dataclasses
import functools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from otel_agents import _semconv as semconv
from otel_agents._adapters.langgraph import engine
from otel_agents._adapters.langgraph.approvals import Approvals, approvals_for
from otel_agents._adapters.langgraph.attempts import TracedProc, has_entry_router, unwrap_tasks
from otel_agents._adapters.langgraph.engine_hazards import starved_joins
from otel_agents._adapters.langgraph.interrupt_hazards import AnswerWatch, answer_watches, note_nested_ending
from otel_agents._adapters.langgraph.loop import Channel, EngineLoop, EngineTask
from otel_agents._adapters.langgraph.node_code import positional_names, unseen_work
from otel_agents._adapters.langgraph.off_loop import LARGE, OffLoop, is_large
from otel_agents._adapters.langgraph.route_hazards import check_callers_goto, check_entry_routes
from otel_agents._adapters.langgraph.shared_objects import SharedObjects
from otel_agents._adapters.langgraph.task_results import plain_result, task_results
from otel_agents._adapters.langgraph.thread import ThreadAdapter
from otel_agents._adapters.outcomes import ending_of
from otel_agents._record.graph import UnseenWork
from otel_agents._record.notes import Failure
from otel_agents._record.run import TaskRecord
from otel_agents._recording.entry import OpenEntry
from otel_agents._recording.recorder import OpenNodeRun, Recorder
from otel_agents._values.document import MISSING, UNREADABLE, Unexplored
from otel_agents._values.freeze import Freezer, freeze


class Interceptor(Protocol):
    """Lets `otel_agents.testing` change a session's runs. What it raises reaches the app."""

    def before_task(self, recorder: Recorder, task: TaskRecord, engine_task: EngineTask) -> None:
        """The task is about to start. Its `proc` and `input` can be swapped with `engine.replace_in_task`."""

    def before_barrier(self, recorder: Recorder, tasks: Sequence[tuple[TaskRecord, EngineTask]]) -> None:
        """The step's writes are about to be applied, in the order of the engine tasks' `path`."""

    def observed(self, name: str, value: Any, as_of: Any) -> tuple[Any, Any]:
        """The `value` and `as_of` to record in place of those that a node passed to `observe`."""


class LoopAdapter:
    """Follows one loop. It keeps no reference to it, so that a finalizer can end the run if the app drops the loop."""

    def __init__(self, loop: EngineLoop, recorder: Recorder) -> None:
        self.on_finish: Callable[[], None] | None = None
        self._recorder = recorder
        self._interceptor: Interceptor | None = recorder.session.interceptor
        self._channels: list[tuple[str, Channel]] = []
        self.opened = False
        self._step: int | None = None
        self._at_barrier = False
        self._tasks: dict[str, TaskRecord] = {}
        self._followed_tasks: Any = None
        self._shared = SharedObjects(loop, recorder.record)
        self._answer = answer_watches.get(recorder.parent.record) if recorder.parent and answer_watches else None
        if self._answer:
            answer_watches[recorder.record] = self._answer
        self.thread = ThreadAdapter(recorder, loop) if loop.checkpointer is not None else None
        self._approvals: Approvals | None = None
        # A test's interceptor changes the engine's tasks, which cannot wait. Nor can hooks that may not be in place.
        may_wait = not (loop.is_sync or self._interceptor or recorder.record.problems)
        self.off_loop = OffLoop(recorder.guarded) if may_wait else None
        self._made_ahead: dict[str, TaskRecord] | None = None
        self._dropped = weakref.finalize(loop.raw, self._close, semconv.CANCELLED)
        self._dropped.atexit = False

    def entered(self, loop: EngineLoop) -> None:
        recorder, record = self._recorder, self._recorder.record
        with recorder.guarded:
            self._channels = loop.channels(recorder.graph.keys)
            if not record.nested and (context := loop.context) is not None:
                record.context = freeze(context)
            if (command := loop.command) is not None:
                record.command = {name: freeze(value) for name, value in command.items()}
                check_callers_goto(recorder, command.get("goto", ()))
                if "resume" in command and not loop.is_nested:
                    self._answer = answer_watches[record] = AnswerWatch(loop, command)
            if self.thread:
                self.thread.entered(loop)
                self._approvals = approvals_for(loop, recorder)

    def before_tick(self, loop: EngineLoop) -> None:
        """Call until the run is `opened`: `__start__` only copies the input into the state, and is no step of ours."""
        with self._recorder.guarded:
            if not loop.input_is_waiting:
                self._open(loop)

    def step_prepared(self, loop: EngineLoop, *, may_wait: bool = True) -> None:
        if self.off_loop and may_wait and self.opened and (self.off_loop.has_work or self._has_large_sends(loop)):
            self.off_loop.waiting.append(functools.partial(self._make_tasks_ahead, loop))
            return
        recorder, refusal, made, self._made_ahead = self._recorder, None, self._made_ahead, None
        try:
            self._followed_tasks, self._tasks = loop.tasks, {}
            if not self.opened:
                if all(task.name == engine.START for task in loop.tasks.values()):
                    for start in loop.tasks.values():
                        entry = self._entry(loop, start) if has_entry_router(loop) else None
                        engine.replace_in_task(start, "proc", TracedProc(start, recorder, entry))
                    return
                self._open(loop, may_wait=False)
            self._step, self._tasks = loop.step, made or self._make_tasks(loop)
            refusal = recorder.begin_step(self._step, self._tasks.values())
        except Exception as fault:
            refusal = recorder.after_fault(fault, [task.name for task in loop.tasks.values()], loop.step)
        if refusal:
            raise refusal
        for task_id, task in list(self._tasks.items()):
            if task.kind == semconv.TASK_HANDLER:
                self._admit(loop, loop.tasks[task_id], task, None)
            else:
                self._wrap_or_skip(loop.tasks[task_id], task)

    def _make_tasks_ahead(self, loop: EngineLoop) -> None:
        self._made_ahead = self._make_tasks(loop)
        self._recorder.writer.tasks_due(self._made_ahead.values(), self._recorder.tracker.docs)

    def _has_large_sends(self, loop: EngineLoop) -> bool:
        return is_large(task.input for task in loop.tasks.values() if engine.task_kind(task.path) == semconv.TASK_SEND)

    async def catch_up(self, loop: EngineLoop) -> None:
        """Call before a step's tasks start, if `off_loop` has work. Rules run here, in the app's own thread."""
        assert self.off_loop is not None
        await self.off_loop.finish()
        self.step_prepared(loop, may_wait=False)

    async def tasks_done(self, loop: EngineLoop) -> None:
        """Does the work of `before_barrier` now, if that is much."""
        writes = (value for task in tuple(loop.tasks.values()) for _, value in tuple(task.writes))
        if self.off_loop and self._step is not None and self._is_large(writes):
            self.off_loop.waiting.append(lambda: self.before_barrier(loop))
            await self.off_loop.finish()

    def _is_large(self, values: Iterable[Any]) -> bool:
        sent = len(self._shared.sent[0].watch) if self._shared.sent else 0
        return self._recorder.tracker.size() + sent >= LARGE or is_large(values)

    def _must_wait(self, off_loop: OffLoop, state: dict[str, Any]) -> bool:
        return off_loop.has_work or self._is_large(state.values())

    def call_made(self, loop: EngineLoop, engine_task: EngineTask, calling_task: EngineTask) -> None:
        recorder, task, caller = self._recorder, None, None
        with recorder.lock, recorder.guarded:
            if self._step is not None:
                args, kwargs = engine_task.input
                given = {"args": list(args), "kwargs": kwargs}
                task = self._tasks.get(engine_task.id) or self._add(engine_task, semconv.TASK_CALL, given)
                task.parameters = positional_names(engine_task.proc) if args and recorder.writer.recording else ()
                caller = recorder.last_attempt(self._tasks[calling_task.id])
        if task is not None:
            self._admit(loop, engine_task, task, caller)

    def handler_added(self, loop: EngineLoop, engine_task: EngineTask, failed_task: EngineTask) -> None:
        if self._step is not None:
            with self._recorder.lock:
                task = self._add(engine_task, semconv.TASK_HANDLER, MISSING)
            self._admit(loop, engine_task, task, None)

    def cache_hit(self, loop: EngineLoop, engine_tasks: Iterable[EngineTask]) -> None:
        with self._recorder.guarded:
            for engine_task in engine_tasks:
                if task := self._tasks.get(engine_task.id):
                    self._skip(engine_task, task, semconv.CACHED)

    def before_barrier(self, loop: EngineLoop) -> None:
        recorder = self._recorder
        if self._at_barrier:
            return
        if self._step is not None and self._interceptor:
            followed = [(self._tasks[key], task) for key, task in list(loop.tasks.items()) if key in self._tasks]
            self._interceptor.before_barrier(recorder, followed)
        try:
            if self._step is not None:
                self._at_barrier = True
                step, graph = recorder.step, recorder.graph
                if step and graph.unmerged_keys and (plain := plain_result(loop, graph, step)):
                    step.plain = plain
                else:
                    recorder.reach_barrier(task_results(loop, recorder, self._tasks, committing=True))
                if self._answer:
                    self._answer.look(loop)
                if self._shared.sent:
                    self._shared.before_merge(recorder)
            else:
                check_entry_routes(loop, recorder)
                if recorder.joins:
                    for task in loop.tasks.values():
                        recorder.joins.routed(task.name, loop.split(task.writes, ())[1])
        except Exception as fault:
            recorder.guarded.caught(fault)

    def saving(self, loop: EngineLoop, metadata: dict[str, Any]) -> None:
        """A checkpoint is about to be saved. If a step made it, the evidence needs that step's hazards now."""
        if self.thread and self.thread.evidence and loop.saves_each_step:
            with self._recorder.guarded:
                step = self._recorder.record.steps[-1] if self._at_barrier else None
                if step:
                    self._commit(loop, may_wait=False)
                if not self._recorder.record.problems:
                    self.thread.evidence.checkpoint(metadata, step)

    def after_barrier(self, loop: EngineLoop) -> None:
        # The step number moves on only if the writes were applied.
        if self._step is not None and loop.step > self._step:
            self._commit(loop)
        if self.thread and (steps := self._recorder.record.steps) and steps[-1].number == loop.step - 1:
            steps[-1].checkpoint_id = loop.checkpoint_id

    def _commit(self, loop: EngineLoop, *, may_wait: bool = True) -> None:
        self._step, self._at_barrier, self._tasks = None, False, {}
        try:
            values = self._values()
            if may_wait and self.off_loop and self._must_wait(self.off_loop, values):
                self.off_loop.waiting.append(functools.partial(self._recorder.commit, values, self._shared))
            else:
                self._recorder.commit(values, self._shared)
            if len(loop.tasks) > 1:
                unwrap_tasks(loop.tasks.values())
        except Exception as fault:
            self._recorder.guarded.caught(fault)

    def leaving(self, loop: EngineLoop) -> None:
        """Call before the engine's exit, which applies a paused step's writes just to build its output."""
        recorder = self._recorder
        with recorder.guarded:
            if self.off_loop:
                self.off_loop.finish_now()
            if not self.opened:
                self._open(loop, may_wait=False)
            if self._step is None:
                if loop.prepared_tasks is not self._followed_tasks:
                    recorder.announce([task for task in self._make_tasks(loop).values() if task.node != engine.START])
            elif self._at_barrier:
                recorder.abandon(None)
            else:
                recorder.reach_barrier(task_results(loop, recorder, self._tasks, committing=False))
                recorder.abandon(self._values())
                if self._answer:
                    self._answer.look(loop)
            if self.thread:
                self.thread.leaving(loop)

    def finish(self, loop: EngineLoop, error: BaseException | None) -> None:
        recorder, hazards = self._recorder, []
        failure: BaseException | Failure | None
        outcome, failure = ending_of(error)
        try:
            with recorder.guarded:
                if error is None and (limit := loop.exceeded_limit) is not None:
                    outcome = semconv.ERROR
                    failure = Failure("langgraph.errors.GraphRecursionError", f"Recursion limit of {limit} reached")
                elif error is None and loop.is_draining:
                    outcome = semconv.INTERRUPTED
                elif error is None:
                    hazards = list(starved_joins(loop, recorder.record))
                if recorder.parent:
                    if loop.is_nested:
                        note_nested_ending(recorder, error)
                elif self._answer and outcome in (semconv.OK, semconv.INTERRUPTED) and not loop.is_draining:
                    hazards += self._answer.ignored(loop, recorder.record)
                if not self.opened:
                    recorder.open({}, -1)
                elif self.thread:
                    self.thread.finished(loop, outcome)
        finally:
            self._dropped.detach()
            self._close(outcome, failure, hazards)

    def _close(self, *ending: Any) -> None:
        on_finish, self.on_finish = self.on_finish, None
        if self._answer:
            answer_watches.pop(self._recorder.record, None)
        try:
            with self._recorder.guarded:
                if self.off_loop:
                    self.off_loop.finish_now()
                self._recorder.finish(*ending)
        finally:
            if on_finish:
                on_finish()

    def _open(self, loop: EngineLoop, *, may_wait: bool = True) -> None:
        self.opened = True
        values = self._values()
        record_opening = functools.partial(self._recorder.open, values, loop.step - 1, self._fresh_input(loop))
        if may_wait and self.off_loop and self._must_wait(self.off_loop, values):
            self.off_loop.waiting.append(record_opening)
        else:
            record_opening()

    def _fresh_input(self, loop: EngineLoop) -> Any:
        return loop.input if not self._recorder.record.resumed and loop.command is None else MISSING

    def _entry(self, loop: EngineLoop, start: EngineTask) -> OpenEntry:
        given = self._fresh_input(loop)
        return OpenEntry(self._recorder, start.name, loop.step, start.id, lambda: (self._values(), given))

    def _values(self) -> dict[str, Any]:
        values = {}
        for key, channel in self._channels:
            try:
                if channel.is_available():
                    values[key] = channel.get()
            except Exception:  # a custom channel can raise, and that should affect only the rules that read this key
                values[key] = Unexplored(channel, UNREADABLE)
        return values

    def _make_tasks(self, loop: EngineLoop) -> dict[str, TaskRecord]:
        timeline, tasks = self._recorder.record.timeline, {}
        freezer: Freezer | None = None
        if self._shared.sent:
            self._shared.sent = None
        for index, (task_id, engine_task) in enumerate(loop.tasks.items()):
            kind = None if len(engine_task.path) < 3 else engine.task_kind(engine_task.path)
            task = tasks[task_id] = TaskRecord(engine_task.name, loop.step, task_id, index, timeline, kind)
            if kind == semconv.TASK_SEND:
                if freezer is None:
                    freezer = self._recorder.tracker.freezer()
                    self._shared.sent = (freezer, loop.tasks) if len(loop.tasks) > 1 else None
                with self._recorder.guarded:
                    task.input = freezer.freeze(engine_task.input)
        return tasks

    def _add(self, engine_task: EngineTask, kind: str, input: Any) -> TaskRecord:
        assert self._step is not None
        index, timeline = len(self._tasks), self._recorder.record.timeline
        task = TaskRecord(engine_task.name, self._step, engine_task.id, index, timeline, kind)
        self._tasks[task.id] = task
        with self._recorder.guarded:
            task.input = freeze(input)
        return task

    def _admit(self, loop: EngineLoop, engine_task: EngineTask, task: TaskRecord, caller: OpenNodeRun | None) -> None:
        try:
            refusal = self._recorder.admit(task, caller, gate=not engine_task.writes)
        except Exception as fault:
            refusal = self._recorder.after_fault(fault, [task.node], task.step)
        if refusal:
            loop.tasks.pop(task.id, None)
            raise refusal
        self._wrap_or_skip(engine_task, task)

    def _wrap_or_skip(self, engine_task: EngineTask, task: TaskRecord) -> None:
        recorder = self._recorder
        if self._interceptor and not engine_task.writes:
            self._interceptor.before_task(recorder, task, engine_task)
        try:
            if engine_task.writes:
                failed = any(channel == engine.ERROR for channel, _ in engine_task.writes)
                self._skip(engine_task, task, semconv.ERROR if failed else semconv.RESTORED)
            else:
                if self._approvals:
                    engine.replace_in_task(engine_task, "proc", self._approvals.wrap(engine_task.proc))
                engine.replace_in_task(engine_task, "proc", TracedProc(engine_task, recorder, task))
        except Exception as fault:
            recorder.guarded.caught(fault)

    def _skip(self, engine_task: EngineTask, task: TaskRecord, outcome: str) -> None:
        recorder = self._recorder
        with recorder.lock:
            if recorder.last_attempt(task) is None:
                output = freeze(engine.returned_by_call(engine_task.writes))
                recorder.skip(task, outcome, output, unseen_work(engine_task.proc))
                if outcome == semconv.RESTORED:
                    self._restore_calls_under(task)

    def _restore_calls_under(self, parent: TaskRecord) -> None:
        """A task that finished before a pause is not run again, so its @task calls are copied in from memory."""
        recorder = self._recorder
        for earlier in recorder.memory.calls_by(parent.id):
            task = dataclasses.replace(earlier.task, index=len(self._tasks), states=parent.states, step=parent.step)
            self._tasks[task.id] = task
            recorder.admit(task, recorder.last_attempt(parent), gate=False)
            recorder.skip(task, semconv.RESTORED, earlier.output, UnseenWork())
            self._restore_calls_under(task)
