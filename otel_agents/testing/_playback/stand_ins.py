"""Puts a playback between LangChain and a provider's or a tool's own code.

Each call goes to a copy of its model, tool or retriever, in which only the method that does the work is replaced. So
gates, callbacks, the checking of arguments and the tool's error handling all act as they do live.
"""

import contextlib
import functools
import inspect
import json
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from typing import Any

from langchain_core.embeddings import Embeddings
from langchain_core.language_models.chat_models import BaseChatModel
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.language_models.llms import BaseLLM
from langchain_core.messages import ChatMessage
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.errors import GraphBubbleUp

from otel_agents._adapters.langchain.backstops import WAYS_IN, hands_call_on
from otel_agents._adapters.langchain.call_block import in_call_of
from otel_agents._adapters.langchain.embeddings import EMBEDDING
from otel_agents._adapters.langchain.patches import arecorded, recorded
from otel_agents._adapters.patches import Patch, PatchSet
from otel_agents._record.turns import DENIAL_ID
from otel_agents._recording.open_call import current_call
from otel_agents.invariants._evaluate import is_evaluating
from otel_agents.invariants._rule import InvariantViolation
from otel_agents.testing._patching import patched, with_swapped_self
from otel_agents.testing._playback import results
from otel_agents.testing._playback.playback import ChosenCall, Playback, current_playback

#: Takes the chosen call and the live call's keyword arguments.
_Make = Callable[[ChosenCall, Mapping[str, Any]], Any]
_Ask = Callable[[], ChosenCall | None]
_IS_STAND_IN = "_otel_agents_stand_in"


def _playing() -> Playback | None:
    """A rule's own calls, such as those of a judging model, are no part of the run."""
    return None if is_evaluating() else current_playback()


def _ask(playback: Playback, target: Any) -> ChosenCall | None:
    if (opened := current_call.get()) and in_call_of.get() is target:
        return playback.choose_for(opened)
    if playback.source.offline:
        name = getattr(target, "name", None) or type(target).__name__
        cure = "If a node calls it in a thread of its own, pass the node's config on, and record the case again."
        playback.miss(f"{name} was called outside any node, where calls are not recorded", [cure])
    return None


def _answering(ask: _Ask, make: _Make, real: Any) -> Any:
    @functools.wraps(real)  # LangChain reads the signature, to know what to pass
    def call(*args: Any, **options: Any) -> Any:
        if (chosen := ask()) is None:
            return real(*args, **options)
        _repeat_inner_calls(chosen)
        results.wait_if_cancelled(chosen)
        return make(chosen, options)

    return call


def _aanswering(ask: _Ask, make: _Make, real: Any) -> Any:
    @functools.wraps(real)
    async def call(*args: Any, **options: Any) -> Any:
        if (chosen := ask()) is None:
            return await real(*args, **options)
        _repeat_inner_calls(chosen)
        await results.await_if_cancelled(chosen)
        return make(chosen, options)

    return call


def _astreaming(ask: _Ask, make: _Make, real: Any) -> Any:
    async def stream(*args: Any, **options: Any) -> AsyncIterator[Any]:
        if (chosen := ask()) is None:
            async for chunk in real(*args, **options):
                yield chunk
            return
        await results.await_if_cancelled(chosen)
        for chunk in make(chosen, options):
            yield chunk

    return stream


def _stand_in(real: Any, ask: _Ask | None, playback: Playback) -> Any:
    copy = real.model_copy()
    ask = ask or functools.partial(_ask, playback, copy)
    methods: dict[str, Any] = {_IS_STAND_IN: True}

    def replace(name: str, make: _Make, wrap_async: Callable[[_Ask, _Make, Any], Any] = _aanswering) -> None:
        methods[f"_{name}"] = _answering(ask, make, getattr(real, f"_{name}"))
        methods[f"_a{name}"] = wrap_async(ask, make, getattr(real, f"_a{name}"))

    if isinstance(real, BaseTool):
        replace("run", lambda chosen, options: results.tool_result(chosen, real))
    elif isinstance(real, BaseRetriever):
        replace("get_relevant_documents", results.documents)
    else:
        is_chat = isinstance(real, BaseChatModel)
        replace("generate", results.chat_result if is_chat else results.completion_result)
        replace("stream", results.chat_chunks if is_chat else results.completion_chunks, _astreaming)
        methods.update(cache=False, _stream_chat_model_events=None, _astream_chat_model_events=None)
        if is_chat and playback.source.offline:
            methods["rate_limiter"] = None
    vars(copy).update(methods)
    return copy


def _repeat_inner_calls(chosen: ChosenCall) -> None:
    """Makes the calls that a tool made when it ran, each with its recorded answer, so that rules still see them."""
    for inner in chosen.inner:
        call = inner.call
        target: Any
        request: Any

        def ask(inner: ChosenCall = inner) -> ChosenCall:
            return ChosenCall(inner.playback, current_call.get() or inner.opened, inner.call, inner.inner)

        if call.kind == "tool":
            tool = StructuredTool(name=call.name, args_schema={"type": "object"}, func=lambda **_: None)
            given = inner.build(call.request.get("arguments"))
            asked = {"type": "tool_call", "name": call.name, "id": "recorded", "args": given}
            target, request = tool, asked if isinstance(given, dict) else None
        elif call.kind == "model" and "messages" in call.request:
            target, request = _NamedModel(model_name=call.name), list(map(_as_message, call.request["messages"]))
        else:
            continue
        try:
            result = _stand_in(target, ask, chosen.playback).invoke(request) if request is not None else None
        except (GraphBubbleUp, InvariantViolation):
            raise
        except Exception:  # the tool's recorded answer already shows what came of this error
            continue
        if str(getattr(result, "id", "")).startswith(DENIAL_ID):
            chosen.miss(f"a gate now denies its call of {call.name}. Set offline.tools to let it run")


class _NamedModel(GenericFakeChatModel):
    model_name: str
    messages: Any = ()


def _as_message(doc: Any) -> ChatMessage:
    content = doc.get("content", "")
    return ChatMessage(
        content=content if isinstance(content, str) else json.dumps(content), role=doc.get("role", "user")
    )


def _under_playback(target: Any) -> Any:
    playback = _playing()
    return target if playback is None or _IS_STAND_IN in vars(target) else _stand_in(target, None, playback)


def _embedding(original: Any) -> Any:
    """An embedding model has no inner method to replace, so the call is recorded here."""
    is_async = inspect.iscoroutinefunction(original)

    def method_for(model: Any) -> Any:
        if (playback := _playing()) is None or in_call_of.get() is model:
            return original
        ask = functools.partial(_ask, playback, model)
        answering = (_aanswering if is_async else _answering)(ask, results.vectors, original)
        return (arecorded if is_async else recorded)(EMBEDDING, answering)

    def call(model: Any, /, *args: Any, **kwargs: Any) -> Any:
        return method_for(model)(model, *args, **kwargs)

    async def acall(model: Any, /, *args: Any, **kwargs: Any) -> Any:
        return await method_for(model)(model, *args, **kwargs)

    return acall if is_async else call


def _unrecordable(name: str, original: Any) -> Any:
    """A tool's class may replace the method at which calls are seen. Such a tool must not run offline either."""
    if hands_call_on(inspect.unwrap(original)):
        return None

    def checked(tool: Any) -> Any:
        playback = _playing()
        if playback and playback.source.offline and isinstance(tool, BaseTool):
            if playback.source.options.tools.get(tool.name) != "run":
                playback.miss(f"the tool {tool.name} replaces {name}, so its calls are not recorded. Define _run")
            playback.tools_run.add(tool.name)
        return tool

    return with_swapped_self(checked, original)


def _patches() -> list[Patch]:
    of_models = ("generate", "agenerate", "stream", "astream")
    ways_in = {
        BaseChatModel: (*of_models, "_iter_v2_events", "_aiter_v2_events"),
        BaseLLM: of_models,
        BaseTool: ("run", "arun"),
        BaseRetriever: ("invoke", "ainvoke"),
    }
    of_embeddings = ("embed_documents", "embed_query", "aembed_documents", "aembed_query")
    through_stand_in = functools.partial(with_swapped_self, _under_playback)
    return [
        *(Patch(owner, name, through_stand_in, None) for owner, names in ways_in.items() for name in names),
        *(Patch(Embeddings, name, _embedding, None, overrides=True) for name in of_embeddings),
        *(Patch(BaseTool, name, functools.partial(_unrecordable, name), None, overrides=True) for name in WAYS_IN),
    ]


_stand_in_patches = PatchSet(_patches)


@contextlib.contextmanager
def playing_back(playback: Playback) -> Iterator[None]:
    """Enter it once the patches that record calls and inject faults are in place, so that those see the copies."""
    with patched(_stand_in_patches), playback.active():
        yield
