"""Wraps LangChain's own methods. A callback could not make a span current, and would tax every node."""

import contextlib
import functools
from collections.abc import AsyncIterator, Iterator
from contextvars import ContextVar
from typing import Any

from langchain_core.language_models.chat_models import BaseChatModel
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import BaseTool

from otel_agents._adapters.langchain.calls import GENERATE, RETRIEVAL, STREAM, TOOL, CallKind
from otel_agents._adapters.langchain.internals import calling_tasks
from otel_agents._adapters.outcomes import ending_of
from otel_agents._adapters.patches import Patch
from otel_agents._record.run import RUNNING
from otel_agents._recording.context import Current, attempts_by_task_id, current_attempt, running_attempt
from otel_agents._recording.open_call import OpenCall
from otel_agents._recording.recorder import OpenNodeRun
from otel_agents._recording.tool_gates import (
    begin_gated,
    limiting_callers,
    refuse_unplaced,
    still_running,
    warn_of_misplaced_gates,
)
from otel_agents._values.document import MISSING
from otel_agents.invariants._judge import is_evaluating

# The model whose call is under way. One that cannot stream answers `stream` through `generate`.
_calling: ContextVar[object] = ContextVar("otel_agents_calling", default=None)


def _begin(kind: CallKind, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> OpenCall | None:
    """Raises InvariantViolation if a gate stops the call."""
    if is_evaluating() or (kind is GENERATE and _calling.get() is target):
        return None
    current = running_attempt()
    attempt = current or _attempt_in_config(args, kwargs)
    callers = []
    if kind is TOOL:
        tool = getattr(target, "name", None)
        if known := attempt or current_attempt.get():
            callers = still_running(limiting_callers(known, tool), tool)
        else:
            refuse_unplaced([node for node, _ in calling_tasks(args, kwargs)], tool)
    if attempt is None:
        return None

    def begin() -> OpenCall:
        with contextlib.nullcontext() if current else Current(attempt.context, attempt):
            return kind.begin(attempt, target, *args, **kwargs)

    if callers:
        return begin_gated(callers, begin)
    with attempt.recorder.guarded:
        if kind is TOOL:
            warn_of_misplaced_gates(attempt, target.name)
        return begin()
    return None


def _attempt_in_config(args: tuple[Any, ...], kwargs: dict[str, Any]) -> OpenNodeRun | None:
    """For a call from a thread that has the node's config but not our context."""
    tasks = calling_tasks(args, kwargs)
    attempt = attempts_by_task_id.get(tasks[-1][1]) if tasks else None
    return attempt if attempt is not None and attempt.node.outcome == RUNNING else None


def _end(kind: CallKind, opened: OpenCall, result: Any, error: BaseException | None) -> None:
    with opened.attempt.recorder.guarded:
        if result is not MISSING:
            kind.finish(opened, result)
        opened.end(*ending_of(error))


@contextlib.contextmanager
def _inside(opened: OpenCall, streaming: object = None) -> Iterator[None]:
    token = _calling.set(streaming)
    try:
        with Current(opened.context, opened.attempt):
            yield
    finally:
        with contextlib.suppress(ValueError):  # an abandoned coroutine, collected in another context
            _calling.reset(token)


def _call(kind: CallKind, original: Any) -> Any:
    def call(target: Any, /, *args: Any, **kwargs: Any) -> Any:
        opened = _begin(kind, target, args, kwargs)
        if opened is None:
            return original(target, *args, **kwargs)
        try:
            with _inside(opened):
                result = original(target, *args, **kwargs)
        except BaseException as error:
            _end(kind, opened, MISSING, error)
            raise
        _end(kind, opened, result, None)
        return result

    return call


def _acall(kind: CallKind, original: Any) -> Any:
    async def acall(target: Any, /, *args: Any, **kwargs: Any) -> Any:
        opened = _begin(kind, target, args, kwargs)
        if opened is None:
            return await original(target, *args, **kwargs)
        try:
            with _inside(opened):
                result = await original(target, *args, **kwargs)
        except BaseException as error:
            _end(kind, opened, MISSING, error)
            raise
        _end(kind, opened, result, None)
        return result

    return acall


def _stream(original: Any) -> Any:
    def stream(model: Any, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
        with contextlib.closing(original(model, *args, **kwargs)) as source:
            opened, chunks = _begin(STREAM, model, args, kwargs), list[Any]()
            if opened is None:
                yield from source
                return
            try:
                while True:
                    # Current only while a chunk is being made, so that it cannot leak to the consumer.
                    with _inside(opened, model):
                        chunk = next(source, MISSING)
                    if chunk is MISSING:
                        break
                    chunks.append(chunk)
                    yield chunk
            except BaseException as error:
                _end(STREAM, opened, chunks, error)
                raise
            _end(STREAM, opened, chunks, None)

    return stream


def _astream(original: Any) -> Any:
    async def astream(model: Any, /, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        async with contextlib.aclosing(original(model, *args, **kwargs)) as source:
            opened, chunks = _begin(STREAM, model, args, kwargs), list[Any]()
            if opened is None:
                async for chunk in source:
                    yield chunk
                return
            try:
                while True:
                    with _inside(opened, model):
                        chunk = await anext(source, MISSING)
                    if chunk is MISSING:
                        break
                    chunks.append(chunk)
                    yield chunk
            except BaseException as error:
                _end(STREAM, opened, chunks, error)
                raise
            _end(STREAM, opened, chunks, None)

    return astream


def call_patches() -> list[Patch]:
    return [
        Patch(BaseChatModel, "generate", functools.partial(_call, GENERATE), "model calls"),
        Patch(BaseChatModel, "agenerate", functools.partial(_acall, GENERATE), "model calls"),
        Patch(BaseChatModel, "stream", _stream, "model calls"),
        Patch(BaseChatModel, "astream", _astream, "model calls"),
        Patch(BaseTool, "run", functools.partial(_call, TOOL), "tool calls"),
        Patch(BaseTool, "arun", functools.partial(_acall, TOOL), "tool calls"),
        Patch(BaseRetriever, "invoke", functools.partial(_call, RETRIEVAL), "retriever calls"),
        Patch(BaseRetriever, "ainvoke", functools.partial(_acall, RETRIEVAL), "retriever calls"),
    ]
