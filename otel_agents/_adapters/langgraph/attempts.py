"""Runs each attempt of a task inside its span."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import Any

from langgraph.errors import GraphBubbleUp, GraphInterrupt, ParentCommand
from langgraph.types import Send

from otel_agents import _semconv as semconv
from otel_agents._adapters.langgraph import engine
from otel_agents._record.run import TaskRecord
from otel_agents._recording.attempt import Attempt, Current
from otel_agents._recording.recorder import Recorder
from otel_agents._values.document import MISSING
from otel_agents._values.freeze import freeze
from otel_agents.invariants._rule import as_tuple

#: By task id, for a subgraph that is invoked from a thread which has the config but not our context.
running: dict[str, Attempt] = {}


def outcome_of(error: BaseException | None) -> str:
    """LangGraph steers by exception, and none of that is a failure."""
    if error is None or isinstance(error, ParentCommand):
        return semconv.OK
    if isinstance(error, GraphBubbleUp):
        return semconv.INTERRUPTED
    return semconv.ERROR if isinstance(error, Exception) else semconv.CANCELLED


def returned_by_call(writes: Any) -> Any:
    return next((value for channel, value in tuple(writes) if channel == engine.RETURN), MISSING)


class TracedProc:
    """Stands in for `task.proc`. With no `task`, as for `__start__`, it only makes the run's span current."""

    __slots__ = ("_proc", "_recorder", "_task", "_writes")
    #: A task is given one of these only once its gates have held.
    passed_its_gates = True

    def __init__(self, engine_task: Any, recorder: Recorder, task: TaskRecord | None) -> None:
        self._proc = engine_task.proc
        self._writes = engine_task.writes
        self._recorder = recorder
        self._task = task

    def __getattr__(self, name: str) -> Any:
        return getattr(self._proc, name)

    def invoke(self, input: Any, config: Any, **kwargs: Any) -> Any:
        attempt, current = self._begin()
        try:
            with current:
                result = self._proc.invoke(input, config, **kwargs)
        except BaseException as error:
            self._end(attempt, error)
            raise
        self._end(attempt, None)
        return result

    async def ainvoke(self, input: Any, config: Any, **kwargs: Any) -> Any:
        attempt, current = self._begin()
        try:
            with current:
                result = await self._proc.ainvoke(input, config, **kwargs)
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
                async for chunk in self._proc.astream(input, config, **kwargs):
                    yield chunk
        except BaseException as error:
            self._end(attempt, error)
            raise
        self._end(attempt, None)

    def _begin(self) -> tuple[Attempt | None, Current]:
        recorder = self._recorder
        if self._task is not None:
            try:
                if attempt := recorder.start(self._task):
                    running[self._task.id] = attempt
                    return attempt, Current(attempt.context, attempt)
            except Exception as fault:
                recorder.guarded.caught(fault)
        return None, Current(recorder.spans.context, None)

    def _end(self, attempt: Attempt | None, error: BaseException | None) -> None:
        if attempt is None:
            return
        node = attempt.node
        if running.get(node.task.id) is attempt:
            running.pop(node.task.id, None)
        try:
            if error is None:
                if node.task.kind == semconv.TASK_CALL:
                    attempt.returned = returned_by_call(self._writes)
                self._recorder.end(attempt, semconv.OK)
                return
            outcome = outcome_of(error)
            if isinstance(error, GraphInterrupt) and error.args:
                node.interrupts = [freeze(getattr(each, "value", each)) for each in as_tuple(error.args[0])]
            elif isinstance(error, ParentCommand):
                targets = (goto.node if isinstance(goto, Send) else str(goto) for goto in as_tuple(error.args[0].goto))
                node.next = tuple(dict.fromkeys(targets))
            elif isinstance(error, asyncio.CancelledError) and not _is_being_cancelled():
                outcome = semconv.ERROR
            self._recorder.end(attempt, outcome, error if outcome == semconv.ERROR else None)
        except Exception as fault:
            self._recorder.guarded.caught(fault)


def disarm(engine_tasks: Iterable[Any]) -> None:
    """Parallel tasks stay in a cycle of the engine's, which would keep our whole record until a full collection."""
    for task in tuple(engine_tasks):
        if type(task.proc) is TracedProc:
            engine.replace_in_task(task, "proc", task.proc._proc)


def _is_being_cancelled() -> bool:
    try:
        task = asyncio.current_task()
    except RuntimeError:
        return False
    return task is None or task.cancelling() > 0
