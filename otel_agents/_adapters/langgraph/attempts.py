"""Runs each attempt of a task inside its span."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import Any

from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.types import Send

from otel_agents import _semconv as semconv
from otel_agents._adapters.langgraph import engine
from otel_agents._adapters.langgraph.loop import EngineTask
from otel_agents._adapters.outcomes import ending_of
from otel_agents._record.run import TaskRecord
from otel_agents._recording.context import Current, attempts_by_task_id
from otel_agents._recording.recorder import OpenNodeRun, Recorder
from otel_agents._values.document import MISSING
from otel_agents._values.freeze import freeze
from otel_agents.invariants._rule import as_tuple


def returned_by_call(writes: Any) -> Any:
    return next((value for channel, value in tuple(writes) if channel == engine.RETURN), MISSING)


class TracedProc:
    """Stands in for `task.proc`. With no `task`, as for `__start__`, it only makes the run's span current."""

    __slots__ = ("_recorder", "_task", "_writes", "original")
    #: A task is given one of these only once its gates have held.
    passed_its_gates = True

    def __init__(self, engine_task: EngineTask, recorder: Recorder, task: TaskRecord | None) -> None:
        self.original: Any = engine_task.proc
        self._writes = engine_task.writes
        self._recorder = recorder
        self._task = task

    def __getattr__(self, name: str) -> Any:
        return getattr(self.original, name)

    def invoke(self, input: Any, config: Any, **kwargs: Any) -> Any:
        attempt, current = self._begin()
        try:
            with current:
                result = self.original.invoke(input, config, **kwargs)
        except BaseException as error:
            self._end(attempt, error)
            raise
        self._end(attempt, None)
        return result

    async def ainvoke(self, input: Any, config: Any, **kwargs: Any) -> Any:
        attempt, current = self._begin()
        try:
            with current:
                result = await self.original.ainvoke(input, config, **kwargs)
        except BaseException as error:
            self._end(attempt, error)
            raise
        self._end(attempt, None)
        return result

    async def astream(self, input: Any, config: Any, **kwargs: Any) -> AsyncIterator[Any]:
        attempt, current = self._begin()
        try:
            # The engine drains this in one task and does nothing in between, so the context cannot leak.
            with current:
                async for chunk in self.original.astream(input, config, **kwargs):
                    yield chunk
        except BaseException as error:
            self._end(attempt, error)
            raise
        self._end(attempt, None)

    def _begin(self) -> tuple[OpenNodeRun | None, Current]:
        recorder = self._recorder
        if self._task is not None:
            try:
                if attempt := recorder.start(self._task):
                    attempts_by_task_id[self._task.id] = attempt
                    return attempt, Current(attempt.context, attempt)
            except Exception as fault:
                recorder.guarded.caught(fault)
        return None, Current(recorder.writer.context, None)

    def _end(self, attempt: OpenNodeRun | None, error: BaseException | None) -> None:
        if attempt is None:
            return
        node = attempt.node
        if attempts_by_task_id.get(node.task.id) is attempt:
            attempts_by_task_id.pop(node.task.id, None)
        try:
            if error is None:
                if node.task.kind == semconv.TASK_CALL:
                    attempt.returned = returned_by_call(self._writes)
                self._recorder.end(attempt, semconv.OK)
                return
            outcome, failure = ending_of(error)
            if isinstance(error, GraphInterrupt) and error.args:
                node.interrupts = [freeze(getattr(each, "value", each)) for each in as_tuple(error.args[0])]
            elif isinstance(error, ParentCommand):
                targets = (goto.node if isinstance(goto, Send) else str(goto) for goto in as_tuple(error.args[0].goto))
                node.next = tuple(dict.fromkeys(targets))
            elif isinstance(error, asyncio.CancelledError) and not _is_being_cancelled():
                outcome, failure = semconv.ERROR, error  # the node raised it itself
            self._recorder.end(attempt, outcome, failure)
        except Exception as fault:
            self._recorder.guarded.caught(fault)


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
