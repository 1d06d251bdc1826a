"""What a playback needs of a call, beyond its prompt, reply, arguments and result. It is sent with message text."""

import contextlib
import functools
import json
import traceback
import weakref
from collections.abc import Callable, Mapping, Sequence, Sized
from types import MemberDescriptorType
from typing import Any, Concatenate, ParamSpec

from langchain_core.messages import BaseMessage, ToolMessage
from langgraph.constants import END
from langgraph.errors import GraphBubbleUp, GraphInterrupt, ParentCommand
from langgraph.types import Command
from pydantic import BaseModel, ValidationError

from otel_agents._adapters.langchain.internals import task_writes
from otel_agents._record.held_messages import by_position
from otel_agents._record.notes import EmbeddingRecord, RetrievalRecord, safe_str
from otel_agents._recording.open_call import OpenCall
from otel_agents._recording.recorder import OpenNodeRun
from otel_agents._values.document import MISSING, SCALARS, class_name
from otel_agents._values.freeze import freeze

_P = ParamSpec("_P")
_Details = dict[str, Any]
# The span's own attribute may cut a longer query.
_LONG_QUERY = 2048
# What a number counts for against the size of an event.
_NUMBER_SIZE = 8
_LAZY = "it gave an iterator, which only the app may read"
#: The only headers of an error's response that are kept, and the name that they have among its attributes.
RETRY_HEADERS = ("retry-after", "retry-after-ms", "x-should-retry")
HEADERS = "response.headers"
#: Among the attributes of pydantic's ValidationError: what it takes to make one.
INVALID = "errors()"
# The positions of a task's writes that its tool calls have claimed, so that parallel calls claim each one once.
_claimed: "weakref.WeakKeyDictionary[OpenNodeRun, set[int]]" = weakref.WeakKeyDictionary()


def _adds(read: Callable[Concatenate[OpenCall, _P], _Details]) -> Callable[Concatenate[OpenCall, _P], None]:
    """Adds what `read` gives to the call's details. A fault here concerns only a playback, and not the rules."""

    def add(opened: OpenCall, /, *args: _P.args, **kwargs: _P.kwargs) -> None:
        if opened.call.details is not MISSING:
            try:
                found = {name: freeze(it) for name, it in read(opened, *args, **kwargs).items() if it is not None}
            except Exception as error:
                found = {"lost": f"reading it raised {type(error).__name__}"}
            opened.call.details.update(found)

    return add


@_adds
def of_request(opened: OpenCall, options: Mapping[str, Any]) -> _Details:
    structure = options.get("response_format") or (options.get("ls_structured_output_format") or {}).get("schema")
    is_model = isinstance(structure, type) and issubclass(structure, BaseModel)
    found = {name: options.get(name) for name in ("tool_choice", "stop")}
    found["format"] = _schema_of(structure) if is_model else structure if type(structure) is dict else None
    return {"options": {name: it for name, it in found.items() if it} or None}


@functools.lru_cache(maxsize=64)
def _schema_of(model: type[BaseModel]) -> dict[str, Any]:
    return model.model_json_schema()


@_adds
def of_replies(opened: OpenCall, prompts: Sequence[Sequence[BaseMessage]]) -> _Details:
    if len(prompts) > 1:
        return {"lost": "it had several prompts, and a trace keeps only the first"}
    return {"replies": [_rest_of(reply) for replies in prompts for reply in replies]}


def _rest_of(reply: BaseMessage) -> _Details:
    extra = reply.additional_kwargs
    # OpenAI's client adds an object of the class that was asked for. A playback parses the text again.
    is_parsed = isinstance(extra.get("parsed"), BaseModel)
    found = {
        # LangChain's own ids say nothing. A provider's may be repeated, which is a cause of bugs.
        "id": None if str(reply.id).startswith(("lc_", "run-")) else reply.id,
        "content": None if isinstance(reply.content, str) else reply.content,
        "additional_kwargs": {name: it for name, it in extra.items() if not (is_parsed and name == "parsed")},
        "parsed": is_parsed,
        "response_metadata": {name: {} if name == "headers" else it for name, it in reply.response_metadata.items()},
        "usage_metadata": getattr(reply, "usage_metadata", None),
    }
    return {name: it for name, it in found.items() if it}


@_adds
def of_chunks(opened: OpenCall, chunks: Sequence[Any]) -> _Details:
    texts = [getattr(chunk, "text", chunk) for chunk in chunks]
    return {"chunks": list(map(len, texts)) if all(isinstance(text, str) for text in texts) else None}


@_adds
def of_prompts(opened: OpenCall, prompts: Callable[[], Sequence[str]]) -> _Details:
    return {"prompts": list(prompts())}


@_adds
def of_completions(opened: OpenCall, result: Any) -> _Details:
    """`result` is an `LLMResult`, or the chunks of a stream."""
    if isinstance(result, list):
        return {"texts": [["".join(result)]]}
    texts = [[each.text for each in choices] for choices in result.generations]
    infos = [[_scalars(each.generation_info) for each in choices] for choices in result.generations]
    rest = {"generation_info": infos if any(map(any, infos)) else None, "llm_output": _scalars(result.llm_output)}
    return {
        "texts": texts,
        "token_usage": (result.llm_output or {}).get("token_usage"),
        "message": {name: it for name, it in rest.items() if it} or None,
    }


def _scalars(given: Mapping[str, Any] | None) -> _Details | None:
    return {name: it for name, it in (given or {}).items() if type(it) in SCALARS} or None


@_adds
def of_tool_start(opened: OpenCall, config: Any) -> _Details:
    writes = task_writes(config)
    opened.writes = writes, len(writes)
    return {}


@_adds
def of_tool_result(opened: OpenCall, result: Any) -> _Details:
    found: _Details = {}
    if isinstance(result, Command):
        found["handoff"] = _hands_over(result) or None
        # A handoff repeats the whole chat, which is referred to instead.
        opened.call.details.update(command=by_position(opened.attempt.node.task, whole=True)(freeze(result)))
    elif isinstance(result, ToolMessage):
        names = ("artifact", "additional_kwargs", "response_metadata")
        rest = {name: it for name in names if (it := getattr(result, name)) is not None and not _is_empty_dict(it)}
        rest.update({"name": result.name} if result.name != opened.call.name else {})
        rest.update({"status": "error", "content": result.content} if result.status == "error" else {})
        found["message"] = rest or None
    elif isinstance(result, list) and any(isinstance(each, Command) and _hands_over(each) for each in result):
        found["handoff"] = True
    # A tool can also write to the state directly, as the file tools of deepagents do.
    writes, start = opened.writes
    if len(writes) > start:
        with opened.attempt.recorder.lock:
            claimed = _claimed.setdefault(opened.attempt, set())
            own = {at: write for at, write in enumerate(list(writes)[start:], start) if at not in claimed}
            claimed.update(own)
        found["writes"] = [[key, value] for key, value in own.values() if not key.startswith("__")] or None
    return found


def _hands_over(command: Command[Any]) -> bool:
    """A tool that only ends the run has no agent behind it, and may well have a side effect."""
    return bool(command.goto or command.graph) and command.goto not in (END, [END], (END,))


def _is_empty_dict(value: object) -> bool:
    return type(value) is dict and not value


@_adds
def of_query(opened: OpenCall, query: Any, options: Mapping[str, Any]) -> _Details:
    others = {name: it for name, it in options.items() if name not in ("config", "run_id", "verbose")}
    return {"query": None if isinstance(query, str) and len(query) < _LONG_QUERY else query, "options": others or None}


@_adds
def of_documents(opened: OpenCall, documents: Any) -> _Details:
    if not isinstance(documents, list | tuple):
        return {"lost": _LAZY}
    return {"documents": [{"id": each.id, "metadata": each.metadata} for each in documents]}


@_adds
def of_vectors(opened: OpenCall, vectors: Any) -> _Details:
    """Inside a retriever or another embedding model they are left out, since a playback answers the outer call."""
    if opened.outer and isinstance(opened.outer.call, RetrievalRecord | EmbeddingRecord):
        return {}
    if not (isinstance(vectors, list | tuple) or hasattr(vectors, "ndim")):
        return {"lost": _LAZY}
    recorder, numbers = opened.attempt.recorder, sum(len(it) if isinstance(it, Sized) else 1 for it in vectors)
    # Copying the vectors of a large batch is slow, and a trace would cut them.
    if numbers * _NUMBER_SIZE > recorder.writer.privacy.policy.max_event_size and not recorder.session.interceptor:
        return {"lost": "its vectors were cut; trace the run again with a higher OTEL_AGENTS_MAX_EVENT_SIZE"}
    return {"vectors": [list(map(float, each)) if hasattr(each, "__len__") else float(each) for each in vectors]}


@_adds
def of_ending(opened: OpenCall, error: BaseException) -> _Details:
    if isinstance(error, GraphInterrupt):
        return {"asks": [each.value for each in error.args[0]]}
    if isinstance(error, ParentCommand):
        return {"handoff": True, "lost": "it handed over by raising ParentCommand"}
    if isinstance(error, GraphBubbleUp) or not isinstance(error, Exception):
        return {}
    given = _attributes_of(error)
    # The others may be whole requests, with their headers. Retry policies read a response's status, and few headers.
    public = {name: it for name, it in given.items() if not name.startswith("_")}
    kept = {name: it for name, it in public.items() if type(it) in SCALARS or (name == "body" and type(it) is dict)}
    status = getattr(given.get("response"), "status_code", None)
    headers = getattr(given.get("response"), "headers", None) if type(status) is int else None
    if isinstance(headers, Mapping) and (retry := {name: headers[name] for name in RETRY_HEADERS if name in headers}):
        kept[HEADERS] = retry
    # One for a tool's arguments may quote all of the state, and a playback checks those again by itself.
    if isinstance(error, ValidationError) and not _is_about_arguments(error):
        kept[INVALID] = {"title": error.title, "errors": json.loads(error.json(include_url=False))}
    # Its repr may repeat an attribute that is redacted.
    privacy = opened.attempt.recorder.writer.privacy
    privacy.learn(freeze(kept), privacy.for_copy())
    found = {
        **_outline_of(error, kept),
        "repr": repr(error),
        "attributes": kept,
        "response_status": status if type(status) is int else None,
        "cause": None if error.__cause__ is None else _outline_of(error.__cause__, {}),
    }
    return {"error": {name: it for name, it in found.items() if it or name == "message"}}


def _is_about_arguments(error: ValidationError) -> bool:
    frames = [frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__)]
    return "_parse_input" in frames


def _attributes_of(error: BaseException) -> _Details:
    """With those that are not in its `__dict__`, such as an OSError's `filename`."""
    classes = () if isinstance(error, AttributeError | NameError) else type(error).__mro__  # only tracebacks read those
    given = dict(vars(error))
    for name, slot in (each for cls in classes for each in vars(cls).items()):
        with contextlib.suppress(AttributeError):
            if isinstance(slot, MemberDescriptorType) and (value := slot.__get__(error)) is not None:
                given[name] = value
    return {name: it for name, it in given.items() if not name.startswith("__")}


def _outline_of(error: BaseException, kept: Mapping[str, Any]) -> _Details:
    args = vars(BaseException)["args"].__get__(error)  # of an error that is played back, `error.args` may be a miss
    message, is_plain = safe_str(error), all(map(_is_plain, args))
    return {
        "classes": [class_name(cls) for cls in type(error).__mro__[:-3]] or ["Exception"],
        "message": message,
        "args": list(args) if is_plain else [message],
        "not_kept": sorted((_attributes_of(error).keys() - kept.keys()).union(() if is_plain else ["args"])),
    }


def _is_plain(value: Any) -> bool:
    parts = value.values() if type(value) is dict else value if type(value) is list else [value]
    return all(type(part) in SCALARS for part in parts)
