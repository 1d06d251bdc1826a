"""Runs each attempt of a task inside its span."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any

from langgraph.errors import GraphInterrupt, ParentCommand

from otel_agents import _semconv as semconv
from otel_agents._adapters.langgraph import engine
from otel_agents._adapters.langgraph.interrupt_hazards import check_swallowed
from otel_agents._adapters.langgraph.loop import EngineLoop, EngineTask
from otel_agents._adapters.langgraph.route_hazards import check_path_map
from otel_agents._adapters.outcomes import ending_of, goto_targets
from otel_agents._record.run import TaskRecord
from otel_agents._recording.context import Current, attempts_by_task_id
from otel_agents._recording.entry import OpenEntry
from otel_agents._recording.recorder import Recorder
from otel_agents._values.freeze import freeze
from otel_agents.invariants._rule import as_tuple


class TracedProc:
    """Stands in for `task.proc`. With no `task`, as for a plain `__start__`, it only makes the run's span current."""

    __slots__ = ("_about", "_block", "original")
    #: A task is given one of these only once its gates have held.
    passed_its_gates = True

    def __init__(self, engine_task: EngineTask, recorder: Recorder, task: TaskRecord | OpenEntry | None) -> None:
        self.original: Any = engine_task.proc
        self._block: Callable[..., Current] = _EntryBlock if type(task) is OpenEntry else _AttemptBlock
        self._about = recorder, task, engine_task.writes

    def __getattr__(self, name: str) -> Any:
        return getattr(self.original, name)

    def invoke(self, input: Any, config: Any, **kwargs: Any) -> Any:
        with self._block(*self._about):
            return self.original.invoke(input, config, **kwargs)

    async def ainvoke(self, input: Any, config: Any, **kwargs: Any) -> Any:
        with self._block(*self._about):
            return await self.original.ainvoke(input, config, **kwargs)

    async def astream(self, input: Any, config: Any, **kwargs: Any) -> AsyncIterator[Any]:
        # The engine drains this in one task and does nothing in between, so the context cannot leak.
        with self._block(*self._about):
            async for chunk in self.original.astream(input, config, **kwargs):
                yield chunk


class _AttemptBlock(Current):
    __slots__ = ("_writes",)

    def __init__(self, recorder: Recorder, task: TaskRecord | None, writes: Any) -> None:
        self._context, self._attempt, self._writes = recorder.writer.context, None, writes
        try:
            if task is not None and (attempt := recorder.start(task)):
                self._context, self._attempt, attempts_by_task_id[task.id] = attempt.context, attempt, attempt
        except Exception as fault:
            recorder.guarded.caught(fault)

    def __exit__(self, kind: object = None, error: BaseException | None = None, traceback: object = None) -> None:
        Current.__exit__(self)
        if (attempt := self._attempt) is None:
            return
        node = attempt.node
        if attempts_by_task_id.get(node.task.id) is attempt:
            attempts_by_task_id.pop(node.task.id, None)
        try:
            outcome, failure = (semconv.OK, None) if error is None else ending_of(error)
            if error is None:
                if node.task.kind == semconv.TASK_CALL:
                    attempt.returned = engine.returned_by_call(self._writes)
            elif isinstance(error, GraphInterrupt) and error.args:
                node.interrupts = [freeze(getattr(each, "value", each)) for each in as_tuple(error.args[0])]
            elif isinstance(error, ParentCommand):
                targets = goto_targets(error.args[0].goto)
                node.next, attempt.handoff = tuple(dict.fromkeys(targets)), error.args[0]
            elif isinstance(error, asyncio.CancelledError) and not _is_being_cancelled():
                outcome, failure = semconv.ERROR, error  # the node raised CancelledError, though nobody cancelled it
            elif isinstance(error, KeyError):
                check_path_map(attempt, error)
            if attempt.paused_by:
                check_swallowed(attempt, outcome, error)
            attempt.recorder.end(attempt, outcome, failure)
        except Exception as fault:
            attempt.recorder.guarded.caught(fault)


class _EntryBlock(Current):
    __slots__ = ("_entry",)

    def __init__(self, recorder: Recorder, entry: OpenEntry, writes: Any) -> None:
        super().__init__(entry.context, entry)
        self._entry = attempts_by_task_id[entry.node.task.id] = entry
        entry.begin()

    def __exit__(self, kind: object = None, error: BaseException | None = None, traceback: object = None) -> None:
        Current.__exit__(self)
        entry = self._entry
        if attempts_by_task_id.get(entry.node.task.id) is entry:
            attempts_by_task_id.pop(entry.node.task.id, None)
        with entry.recorder.guarded:
            entry.end(ending_of(error)[0])


def has_entry_router(loop: EngineLoop) -> bool:
    """Whether a conditional edge leaves START."""
    return bool(getattr(getattr(loop.graph, "builder", None), "branches", {}).get(engine.START))


def unwrap_tasks(engine_tasks: Iterable[EngineTask]) -> None:
    """The engine leaves parallel tasks in a reference cycle, which would keep our record alive until a collection."""
    for task in tuple(engine_tasks):
        proc: Any = task.proc
        if type(proc) is TracedProc:
            engine.replace_in_task(task, "proc", proc.original)


def _is_being_cancelled() -> bool:
    try:
        task = asyncio.current_task()
    except RuntimeError:
        return False
    return task is None or task.cancelling() > 0
