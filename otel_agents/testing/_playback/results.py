"""Turns a recorded answer into what LangChain expects of a model, a tool, a retriever or an embedding model."""

import asyncio
import contextlib
import itertools
import json
import time
from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import AIMessage, AIMessageChunk, ToolMessage
from langchain_core.outputs import (
    ChatGeneration,
    ChatGenerationChunk,
    ChatResult,
    Generation,
    GenerationChunk,
    LLMResult,
)
from langgraph.errors import GraphBubbleUp
from pydantic import BaseModel

from otel_agents._adapters.langchain.internals import write_function
from otel_agents.testing._playback.errors import rebuilt_error
from otel_agents.testing._playback.playback import ChosenCall

# How much longer than when it was recorded a call waits for the app to cancel it.
_GRACE_SECONDS = 1
_ON_LAST_CHUNK = ("id", "name", "additional_kwargs", "response_metadata", "usage_metadata")
_SAYS_HOW_TO_READ_BLOCKS = ("model_provider", "output_version")


@contextlib.contextmanager
def _building(chosen: ChosenCall) -> Iterator[None]:
    """An answer that cannot be built is the recording's fault, and must not reach the app as an error of its own."""
    try:
        yield
    except GraphBubbleUp:
        raise
    except Exception as error:
        chosen.miss(f"its answer cannot be built ({type(error).__name__}: {str(error)[:200]})")


def raise_recorded_error(chosen: ChosenCall) -> None:
    if recorded := chosen.answer.error:
        with _building(chosen):
            error = rebuilt_error(recorded, chosen.build, lambda name: chosen.miss(f"its error's {name} was not kept"))
        raise error


def wait_if_cancelled(chosen: ChosenCall) -> None:
    if (seconds := chosen.answer.cancelled_after) is not None:
        time.sleep(seconds + _GRACE_SECONDS)
        _never_answered(chosen)


async def await_if_cancelled(chosen: ChosenCall) -> None:
    if (seconds := chosen.answer.cancelled_after) is not None:
        await asyncio.sleep(seconds + _GRACE_SECONDS)
        _never_answered(chosen)


def _never_answered(chosen: ChosenCall) -> None:
    if chosen.opened.call.end_time == 0:  # otherwise the app has gone on without it, as it did then
        chosen.miss("the recorded run gave up on it before it answered, and this run waits")
    raise TimeoutError("the recorded call never answered")


def _messages(chosen: ChosenCall, options: Mapping[str, Any]) -> list[AIMessage]:
    with _building(chosen):
        docs = chosen.build(chosen.answer.replies)
        messages = [_message(**{name: it for name, it in doc.items() if name != "parsed"}) for doc in docs]
    wanted = options.get("response_format")
    for doc, message in zip(docs, messages, strict=True):
        if doc.get("parsed") and isinstance(wanted, type) and issubclass(wanted, BaseModel):
            message.additional_kwargs["parsed"] = wanted.model_validate_json(message.text)
    return messages


def _message(usage_metadata: Any = None, **fields: Any) -> AIMessage:
    """LangChain's cache gives a reply a usage that has only a cost, which AIMessage would refuse."""
    message = AIMessage(**fields)
    message.usage_metadata = usage_metadata and usage_metadata.copy()
    return message


def chat_result(chosen: ChosenCall, options: Mapping[str, Any]) -> ChatResult:
    raise_recorded_error(chosen)
    if not (messages := _messages(chosen, options)):
        chosen.miss("the recording has no reply for it")
    return ChatResult(generations=[ChatGeneration(message=message) for message in messages])


def chat_chunks(chosen: ChosenCall, options: Mapping[str, Any]) -> Iterator[ChatGenerationChunk]:
    for message in _messages(chosen, options)[:1]:
        *first, last = _pieces(message.content, chosen.answer.chunks)
        known = {name: it for name, it in message.response_metadata.items() if name in _SAYS_HOW_TO_READ_BLOCKS}
        for piece in first:
            chunk = AIMessageChunk(content=piece, id=message.id, name=message.name, response_metadata=dict(known))
            yield ChatGenerationChunk(message=chunk)
        # Where the content has a block for a call, the call's chunk has that block's index.
        blocks = [it for it in message.content if isinstance(it, dict) and type(it.get("index")) is int]
        indexes = {block.get("call_id") or block.get("id"): block["index"] for block in blocks}
        calls = [{**call, "args": json.dumps(call["args"])} for call in message.tool_calls]
        rest = {name: getattr(message, name) for name in _ON_LAST_CHUNK}
        if "total_tokens" not in (message.usage_metadata or {}):
            del rest["usage_metadata"]
        rest["tool_call_chunks"] = [
            {"name": call["name"], "args": call["args"], "id": call["id"], "index": indexes.get(call["id"], at)}
            for at, call in enumerate([*calls, *message.invalid_tool_calls])
        ]
        rest["chunk_position"] = None if chosen.answer.error else "last"
        yield ChatGenerationChunk(message=AIMessageChunk(content=last, **rest))
    raise_recorded_error(chosen)


def _pieces(content: Any, lengths: list[int]) -> list[Any]:
    """The text, split as it was when it was streamed."""
    if not lengths:
        return [content]
    if not isinstance(content, str):
        return _block_pieces(content, lengths)
    starts = [0, *itertools.accumulate(lengths[:-1])]
    return [content[start:stop] for start, stop in itertools.zip_longest(starts, starts[1:])]


def _block_pieces(blocks: list[Any], lengths: list[int]) -> list[list[Any]]:
    """A piece for each block, and several for a text. LangChain joins the parts of a block by its index."""
    if not all(isinstance(block, dict) and "index" in block for block in blocks):
        return [blocks]
    cuts, start = sorted(set(itertools.accumulate(lengths))), 0
    pieces: list[list[Any]] = []
    rest: list[Any] = []
    for block in blocks:
        if block.get("type") != "text" or not (text := block.get("text")):
            rest.append(block)
            continue
        starts = [0, *(cut - start for cut in cuts if start < cut < start + len(text))]
        first, *others = (text[at:stop] for at, stop in itertools.zip_longest(starts, starts[1:]))
        pieces += [[each] for each in (*rest, {**block, "text": first})]
        pieces += [[{"type": "text", "text": each, "index": block["index"]}] for each in others]
        start, rest = start + len(text), []
    return [*pieces, rest]  # the blocks of tool calls go with the calls, in the last chunk


def completion_result(chosen: ChosenCall, options: Mapping[str, Any]) -> LLMResult:
    raise_recorded_error(chosen)
    with _building(chosen):
        choices = [[Generation(text=text) for text in texts] for texts in chosen.build(chosen.answer.texts)]
        rest, usage = chosen.build(chosen.answer.message), chosen.answer.token_usage
        for choice, info in zip(
            itertools.chain(*choices), itertools.chain(*rest.get("generation_info", ())), strict=False
        ):
            choice.generation_info = info
        output = {**rest.get("llm_output", {}), **({"token_usage": dict(usage)} if usage else {})}
    return LLMResult(generations=choices, llm_output=output or None)


def completion_chunks(chosen: ChosenCall, options: Mapping[str, Any]) -> Iterator[GenerationChunk]:
    for texts in chosen.build(chosen.answer.texts)[:1]:
        yield from (
            GenerationChunk(text=piece) for piece in _pieces("".join(texts[:1]), chosen.answer.chunks) if texts[0]
        )
    raise_recorded_error(chosen)


def tool_result(chosen: ChosenCall, tool: Any) -> Any:
    answer, call_id = chosen.answer, getattr(chosen.opened.call, "id", None)
    code = [getattr(tool, "func", None) or getattr(tool, "coroutine", None) or type(tool)]
    raise_recorded_error(chosen)
    with _building(chosen):
        result, rest = chosen.build(answer.result, code), chosen.build(answer.message, code)
        if answer.writes:
            write_function()([(key, chosen.build(value, code)) for key, value in answer.writes])
        # LangChain would turn a list that is not made of content blocks into text.
        if call_id is not None and (rest or type(result) is list) and not _are_outputs(result):
            result = ToolMessage(result, **{"name": tool.name, **rest}, tool_call_id=call_id)
    return (result, None) if tool.response_format == "content_and_artifact" else result


def _are_outputs(result: Any) -> bool:
    """Whether it is a list of messages or commands, which LangChain passes on as it is."""
    return type(result) is list and bool(result) and not any(isinstance(each, str | dict) for each in result)


def documents(chosen: ChosenCall, options: Mapping[str, Any]) -> list[Document]:
    raise_recorded_error(chosen)
    with _building(chosen):
        return [Document(**fields) for fields in chosen.build(chosen.answer.documents)]


def vectors(chosen: ChosenCall, options: Mapping[str, Any]) -> list[Any]:
    raise_recorded_error(chosen)
    return [list(each) if type(each) is list else each for each in chosen.answer.vectors]
