"""Wraps LangChain's own methods. A callback could not make a span current, and would slow every node."""

import contextlib
import functools
import inspect
from collections.abc import AsyncIterator, Iterator
from contextvars import ContextVar, Token
from typing import Any

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.embeddings import Embeddings
from langchain_core.language_models.chat_models import BaseChatModel
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import BaseTool
from langchain_core.tools import base as tools

from otel_agents import _semconv as semconv
from otel_agents._adapters.langchain.calls import EVENTS, GENERATE, RETRIEVAL, STREAM, TOOL, CallKind
from otel_agents._adapters.langchain.embeddings import EMBEDDING
from otel_agents._adapters.langchain.internals import calling_tasks
from otel_agents._adapters.langchain.usage import counting_cache_hits
from otel_agents._adapters.outcomes import ending_of
from otel_agents._adapters.patches import Patch
from otel_agents._record.notes import ModelCallRecord, ToolCallRecord, failure_of
from otel_agents._record.run import RUNNING
from otel_agents._recording.agent_names import running_tool
from otel_agents._recording.context import Current, attempts_by_task_id, current_attempt, running_attempt
from otel_agents._recording.open_call import OpenCall, current_call
from otel_agents._recording.tool_gates import begin_gated, gated_callers, warn_of_misplaced_gates
from otel_agents._values.document import MISSING
from otel_agents.invariants._judge import is_evaluating

# The model whose `stream` is being recorded. One that cannot stream goes on to `generate`, which is the same call.
_streaming: ContextVar[object] = ContextVar("otel_agents_streaming", default=None)
# What the innermost call is a call of. A model that streams events, or embeds, inside its own call is making that call.
_in_call_of: ContextVar[object] = ContextVar("otel_agents_called", default=None)
_RUN_MANAGERS = (CallbackManagerForLLMRun, AsyncCallbackManagerForLLMRun)
_CHUNK_CALLBACKS = ("on_llm_new_token", "on_stream_event")


class _CallBlock(contextlib.AbstractContextManager["_CallBlock", None]):
    """The `with` block around one call. Making it raises InvariantViolation if a gate stops the call."""

    def __init__(self, kind: CallKind, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._kind = kind
        skipped = is_evaluating() or (kind is GENERATE and _streaming.get() is target)
        skipped = skipped or (kind in (EVENTS, EMBEDDING) and _in_call_of.get() is target)
        self._target = target
        self._opened = None if skipped else _begin(kind, target, args, kwargs)
        self.result: Any = [] if kind is STREAM else MISSING

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if opened := self._opened:
            with opened.attempt.recorder.guarded:
                if self.result is not MISSING:
                    self._kind.finish(opened, self.result)
                if error is not None and self._kind.fail:
                    self._kind.fail(opened, error)
                opened.end(*ending_of(error))

    def current(self, streaming: object = None) -> contextlib.AbstractContextManager[None]:
        return _InCall(self._opened, self._target, streaming) if self._opened else contextlib.nullcontext()

    def end_with(self, stream: Any) -> None:
        """Ends the call once its stream has the whole reply. LangChain may then never ask for another event."""
        if self._opened and (reply := getattr(stream, "output_message", None)) is not None:
            self.result = [reply]
            self.__exit__(None, None, None)
            self._opened = None

    def keep(self, chunk: Any) -> Any:
        if self._opened:
            self.result.append(chunk)
        return chunk


class _InCall(Current):
    def __init__(self, opened: OpenCall, target: object, streaming: object) -> None:
        super().__init__(opened.context, opened.attempt)
        self._set: list[Token[Any]] = [_streaming.set(streaming), _in_call_of.set(target), current_call.set(opened)]
        if isinstance(opened.call, ToolCallRecord):
            self._set.append(running_tool.set((opened.attempt.node, opened.call.name)))

    def __exit__(self, kind: object = None, error: BaseException | None = None, traceback: object = None) -> None:
        super().__exit__()
        with contextlib.suppress(ValueError):  # an abandoned coroutine, collected in another context
            for token in self._set:
                token.var.reset(token)


def _begin(kind: CallKind, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> OpenCall | None:
    attempt = current = running_attempt()
    # A thread that a node starts may have the node's config but not our context.
    tasks = [] if current else calling_tasks(args, kwargs)
    if tasks and (found := attempts_by_task_id.get(tasks[-1][1])) and found.node.outcome == RUNNING:
        attempt = found
    tool = getattr(target, "name", None) if kind is TOOL else None
    callers = gated_callers(attempt or current_attempt.get(), [node for node, _ in tasks], tool) if kind is TOOL else []
    if attempt is None:
        return None

    def begin() -> OpenCall:
        with contextlib.nullcontext() if current else Current(attempt.context, attempt):
            return kind.begin(attempt, target, *args, **kwargs)

    if callers:
        return begin_gated(callers, begin)
    with attempt.recorder.guarded:
        if kind is TOOL:
            warn_of_misplaced_gates(attempt, tool)
        return begin()
    return None


def recorded(kind: CallKind, original: Any) -> Any:
    def call(target: Any, /, *args: Any, **kwargs: Any) -> Any:
        with _CallBlock(kind, target, args, kwargs) as block, block.current():
            block.result = original(target, *args, **kwargs)
        return block.result

    return call


def arecorded(kind: CallKind, original: Any) -> Any:
    async def acall(target: Any, /, *args: Any, **kwargs: Any) -> Any:
        with _CallBlock(kind, target, args, kwargs) as block, block.current():
            block.result = await original(target, *args, **kwargs)
        return block.result

    return acall


def _stream(original: Any) -> Any:
    def stream(model: Any, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
        source = original(model, *args, **kwargs)
        with contextlib.closing(source), _CallBlock(STREAM, model, args, kwargs) as block:
            while True:
                # Current only while a chunk is being made, so that it cannot leak to the consumer.
                with block.current(model):
                    chunk = next(source, MISSING)
                if chunk is MISSING:
                    return
                try:
                    yield block.keep(chunk)
                except Exception as thrown:  # the consumer threw it in: LangChain reports it and raises it again
                    source.throw(thrown)

    return stream


def _astream(original: Any) -> Any:
    async def astream(model: Any, /, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        async with contextlib.aclosing(original(model, *args, **kwargs)) as source:
            with _CallBlock(STREAM, model, args, kwargs) as block:
                while True:
                    with block.current(model):
                        chunk = await anext(source, MISSING)
                    if chunk is MISSING:
                        return
                    try:
                        yield block.keep(chunk)
                    except Exception as thrown:
                        await source.athrow(thrown)

    return astream


def _event_stream(original: Any) -> Any:
    """`stream_events(version="v3")` reaches the model through neither `generate` nor `stream`."""

    def events(model: Any, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
        source = original(model, *args, **kwargs)
        with contextlib.closing(source), _CallBlock(EVENTS, model, args, kwargs) as block:
            while True:
                with block.current(model):
                    event = next(source, MISSING)
                block.end_with(kwargs.get("stream"))
                if event is MISSING:
                    return
                yield event

    return events


def _aevent_stream(original: Any) -> Any:
    async def events(model: Any, /, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        async with contextlib.aclosing(original(model, *args, **kwargs)) as source:
            with _CallBlock(EVENTS, model, args, kwargs) as block:
                while True:
                    with block.current(model):
                        event = await anext(source, MISSING)
                    block.end_with(kwargs.get("stream"))
                    if event is MISSING:
                        return
                    yield event

    return events


def _on_chunk(original: Any) -> Any:
    def on_chunk(*args: Any, **kwargs: Any) -> Any:
        opened = current_call.get()
        if opened and isinstance(opened.call, ModelCallRecord) and semconv.TIME_TO_FIRST_CHUNK not in opened.attributes:
            opened.attributes[semconv.TIME_TO_FIRST_CHUNK] = (opened.attempt.recorder.now() - opened.call.time) / 1e9
        return original(*args, **kwargs)

    async def aon_chunk(*args: Any, **kwargs: Any) -> Any:
        return await on_chunk(*args, **kwargs)

    return aon_chunk if inspect.iscoroutinefunction(original) else on_chunk


def _on_handled_error(original: Any) -> Any:
    """A tool can turn its error into an answer, which need not give the reason or even be marked as an error."""

    def handle(error: BaseException, /, *args: Any, **kwargs: Any) -> Any:
        if (opened := current_call.get()) and isinstance(call := opened.call, ToolCallRecord) and not is_evaluating():
            call.error, call.error_is_message = failure_of(error, with_stack=False), True
        return original(error, *args, **kwargs)

    return handle


def call_patches() -> list[Patch]:
    return [
        Patch(BaseChatModel, "generate", functools.partial(recorded, GENERATE), "model calls"),
        Patch(BaseChatModel, "agenerate", functools.partial(arecorded, GENERATE), "model calls"),
        Patch(BaseChatModel, "stream", _stream, "model calls"),
        Patch(BaseChatModel, "astream", _astream, "model calls"),
        Patch(BaseChatModel, "_iter_v2_events", _event_stream, None),
        Patch(BaseChatModel, "_aiter_v2_events", _aevent_stream, None),
        *(Patch(owner, name, _on_chunk, None) for owner in _RUN_MANAGERS for name in _CHUNK_CALLBACKS),
        *(Patch(tools, name, _on_handled_error, None) for name in ("_handle_tool_error", "_handle_validation_error")),
        Patch(BaseChatModel, "_convert_cached_generations", counting_cache_hits, None),
        Patch(BaseTool, "run", functools.partial(recorded, TOOL), "tool calls"),
        Patch(BaseTool, "arun", functools.partial(arecorded, TOOL), "tool calls"),
        Patch(BaseRetriever, "invoke", functools.partial(recorded, RETRIEVAL), "retriever calls"),
        Patch(BaseRetriever, "ainvoke", functools.partial(arecorded, RETRIEVAL), "retriever calls"),
        *(
            Patch(Embeddings, prefix + name, functools.partial(wrap, EMBEDDING), None, overrides=True)
            for prefix, wrap in (("", recorded), ("a", arecorded))
            for name in ("embed_documents", "embed_query")
        ),
    ]
