"""Wraps LangChain's own methods. A callback could not make a span current, and would slow every node."""

import contextlib
import functools
import inspect
from collections.abc import AsyncIterator, Iterator
from typing import Any

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.embeddings import Embeddings
from langchain_core.language_models.chat_models import BaseChatModel
from langchain_core.language_models.llms import BaseLLM
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import BaseTool
from langchain_core.tools import base as tools

from otel_agents import _semconv as semconv
from otel_agents._adapters.langchain import details
from otel_agents._adapters.langchain.backstops import backstop_patches
from otel_agents._adapters.langchain.call_block import CallBlock
from otel_agents._adapters.langchain.calls import (
    COMPLETION,
    COMPLETION_STREAM,
    EVENTS,
    GENERATE,
    RETRIEVAL,
    STREAM,
    TOOL,
    CallKind,
)
from otel_agents._adapters.langchain.embeddings import EMBEDDING
from otel_agents._adapters.langchain.usage import counting_cache_hits
from otel_agents._adapters.patches import Patch
from otel_agents._record.notes import ModelCallRecord, ToolCallRecord, failure_of
from otel_agents._recording.open_call import current_call
from otel_agents._values.document import MISSING
from otel_agents.invariants._evaluate import is_evaluating

_RUN_MANAGERS = (CallbackManagerForLLMRun, AsyncCallbackManagerForLLMRun)
_CHUNK_CALLBACKS = ("on_llm_new_token", "on_stream_event")


def recorded(kind: CallKind, original: Any) -> Any:
    def call(target: Any, /, *args: Any, **kwargs: Any) -> Any:
        with CallBlock(kind, target, args, kwargs) as block, block.current():
            if block.result is MISSING:
                block.result = original(target, *args, **kwargs)
        return block.result

    return call


def arecorded(kind: CallKind, original: Any) -> Any:
    async def acall(target: Any, /, *args: Any, **kwargs: Any) -> Any:
        with CallBlock(kind, target, args, kwargs) as block, block.current():
            if block.result is MISSING:
                block.result = await original(target, *args, **kwargs)
        return block.result

    return acall


def _stream(kind: CallKind, original: Any) -> Any:
    def stream(model: Any, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
        source = original(model, *args, **kwargs)
        with contextlib.closing(source), CallBlock(kind, model, args, kwargs) as block:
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


def _astream(kind: CallKind, original: Any) -> Any:
    async def astream(model: Any, /, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        async with contextlib.aclosing(original(model, *args, **kwargs)) as source:
            with CallBlock(kind, model, args, kwargs) as block:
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
        with contextlib.closing(source), CallBlock(EVENTS, model, args, kwargs) as block:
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
            with CallBlock(EVENTS, model, args, kwargs) as block:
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
            details.of_ending(opened, error)
        return original(error, *args, **kwargs)

    return handle


def call_patches() -> list[Patch]:
    return [
        Patch(BaseChatModel, "generate", functools.partial(recorded, GENERATE), "model calls"),
        Patch(BaseChatModel, "agenerate", functools.partial(arecorded, GENERATE), "model calls"),
        Patch(BaseChatModel, "stream", functools.partial(_stream, STREAM), "model calls"),
        Patch(BaseChatModel, "astream", functools.partial(_astream, STREAM), "model calls"),
        Patch(BaseLLM, "generate", functools.partial(recorded, COMPLETION), None),
        Patch(BaseLLM, "agenerate", functools.partial(arecorded, COMPLETION), None),
        Patch(BaseLLM, "stream", functools.partial(_stream, COMPLETION_STREAM), None),
        Patch(BaseLLM, "astream", functools.partial(_astream, COMPLETION_STREAM), None),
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
        *backstop_patches(),
    ]
