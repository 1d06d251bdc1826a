"""The format of a recording: the file `NAME.calls.json`, which holds a run's calls and their answers."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from otel_agents._record.held_messages import check_references
from otel_agents._values.document import MISSING
from otel_agents._values.privacy import utf8_safe
from otel_agents.testing._golden.case import CaseError
from otel_agents.testing._golden.files import beside, dotted, write_file
from otel_agents.testing._playback.requests import Kind, Request

VERSION = 1
SUFFIX = ".calls.json"
MAX_BYTES = 100_000_000
MAX_DEPTH = 150
#: In all of a file's requests, once each "repeat" is spelt out.
MAX_MESSAGES = 20_000_000
#: In an answer, stands for the id of the tool call that it answers.
OWN_ID = "$call"
_AS_BEFORE = "as before"
_WIDTH = 120


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid")


class RecordedError(_Part):
    #: The exception's class, and then its bases.
    classes: list[str] = Field(min_length=1)
    message: str
    repr: str = ""
    args: list[Any] = []
    #: Its plain attributes, and perhaps "response.headers" and pydantic's "errors()".
    attributes: dict[str, Any] = {}
    #: The names of the attributes that were no plain data.
    not_kept: list[str] = []
    response_status: int | None = None
    #: Its `__cause__`, with no attributes.
    cause: "RecordedError | None" = None


class RecordedAnswer(_Part):
    """Values are those of a case. Each kind of call fills a few of the fields."""

    #: The fields of each `AIMessage`.
    replies: list[dict[str, Any]] = []
    #: From a model that completes texts: the choices for each prompt, and the tokens used.
    texts: list[list[str]] = []
    token_usage: dict[str, Any] = {}
    #: The length of each piece of a streamed text.
    chunks: list[int] = []
    #: What a tool returned: a value, with the other fields of its `ToolMessage` if it had any, or a `Command`.
    result: Any = None
    #: For a model that completes texts, `generation_info` and `llm_output`.
    message: dict[str, Any] = {}
    #: What a tool wrote to the state without returning it.
    writes: list[tuple[str, Any]] = []
    documents: list[dict[str, Any]] = []
    vectors: list[Any] = []
    error: RecordedError | None = None
    #: The app gave up on the call within this many seconds, and it never answered.
    cancelled_after: int | None = Field(default=None, ge=0, le=3600)


class RecordedCall(_Part):
    by: str
    branch: dict[str, str] = {}
    kind: Kind
    name: str
    request: Request
    #: The tool held an agent or a handoff, so it runs in a playback.
    runs: bool = False
    #: The tool wrote to the store, and a node read there later.
    stores: bool = False
    #: The values of the interrupts that a tool raised before it answered.
    asks: list[Any] = []
    answer: RecordedAnswer = RecordedAnswer()
    #: Why there is no answer, for a call that a playback does not usually need one for.
    missing: str = ""


class Recording(_Part):
    version: int = VERSION
    #: A digest of the case's `resume`, if a tool asked, since its result depends on what it was told.
    resume: str = ""
    #: Each is followed by those that were made inside it.
    calls: list[RecordedCall] = []


def recording_path(case_path: Path) -> Path:
    return beside(case_path, SUFFIX)


def pack(calls: Sequence[RecordedCall]) -> list[dict[str, Any]]:
    """The calls as JSON data, in which a model's request refers to an earlier one for what it repeats.

    `{"repeat": [0, 5]}` stands for those messages of this caller's last request, or with "of" of another caller's.
    """
    packed, latest = [], ""
    last: dict[str, tuple[Request, dict[str, int]]] = {}
    texts: dict[int, str] = {}
    for call in calls:
        request = dict(call.request)
        if messages := request.get("messages"):
            keys = [texts.get(id(it)) or texts.setdefault(id(it), json.dumps(it)) for it in messages]
            sources = {by: last[by][1] for by in (call.by, latest) if by in last}
            request["messages"] = list(_with_repeats(messages, keys, sources, call.by))
            before = last[call.by][0] if call.by in last else {}
            same = (name for name in ("tools", "options") if name in request and request[name] == before.get(name))
            request.update(dict.fromkeys(list(same), _AS_BEFORE))
            last[call.by], latest = (call.request, {key: at for at, key in reversed(list(enumerate(keys)))}), call.by
        shown = call.model_copy(update={"request": request})
        packed.append(shown.model_dump(exclude_defaults=True))
    return packed


def _with_repeats(messages: list[Any], keys: list[str], sources: dict[str, dict[str, int]], by: str) -> Iterator[Any]:
    repeat: dict[str, Any] = {}
    for message, key in zip(messages, keys, strict=True):
        if repeat and sources[repeat.get("of", by)].get(key) == repeat["repeat"][1]:
            repeat["repeat"][1] += 1
        elif (source := next((name for name, known in sources.items() if key in known), None)) is None:
            repeat = {}
            yield message
        else:
            at = sources[source][key]
            repeat = {"repeat": [at, at + 1], **({} if source == by else {"of": source})}
            yield repeat


def unpack(calls: Sequence[RecordedCall]) -> None:
    """Spells out, in place, what `pack` referred to. Raises ValueError if that is not there."""
    last: dict[str, Request] = {}
    left = MAX_MESSAGES
    for at, call in enumerate(calls):
        request = call.request
        if "messages" not in request:
            continue
        try:
            request.update({name: last[call.by][name] for name, item in request.items() if item == _AS_BEFORE})
            messages = []
            for item in request["messages"]:
                if type(item) is dict and "repeat" in item:
                    start, stop = item["repeat"]
                    earlier = last[item.get("of", call.by)]["messages"]
                    messages += [*earlier[start : stop - 1], earlier[stop - 1]]
                else:
                    messages.append(item)
                if len(messages) > left:
                    raise OverflowError
        except OverflowError:
            raise ValueError(f"its requests hold more than {MAX_MESSAGES:,} messages in all") from None
        except (LookupError, TypeError, ValueError):
            raise ValueError(f"calls.{at}.request repeats what no earlier request holds") from None
        request["messages"], last[call.by], left = messages, request, left - len(messages)


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns what is wrong with a recording or a writes file into a CaseError that names the file."""
    try:
        yield
    except ValidationError as error:
        raise CaseError(f"{path}: {dotted(error.errors()[0]['loc'])}: {error.errors()[0]['msg']}") from None
    except (OSError, ValueError, RecursionError) as error:
        raise CaseError(f"cannot read {path}: {error}") from error


def parse_recording(data: Any, path: Path) -> Recording:
    with reading(path):
        if (version := data.get("version") if isinstance(data, dict) else None) != VERSION:
            raise ValueError(f"it has format version {version!r}, and this release reads {VERSION}")
        _require_shallow(data)
        check_references(data)
        recording = Recording.model_validate(data)
        unpack(recording.calls)
    return recording


def _require_shallow(data: Any) -> None:
    level = [data]
    for _ in range(MAX_DEPTH):
        inside = (each.values() if type(each) is dict else each for each in level)
        level = [item for items in inside for item in items if type(item) in (dict, list)]
    if level:
        raise ValueError(f"its values are nested more than {MAX_DEPTH} deep")


def read_json(path: Path) -> Any:
    """The data of a recording or a writes file. MISSING if there is no such file."""
    with reading(path), contextlib.suppress(FileNotFoundError):
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it can be at most {MAX_BYTES // 10**6} MB")
        return json.loads(path.read_bytes())
    return MISSING


def load_recording(case_path: Path) -> Recording | None:
    path = recording_path(case_path)
    return None if (data := read_json(path)) is MISSING else parse_recording(data, path)


def as_bytes(data: dict[str, Any]) -> bytes:
    text = f"{utf8_safe(_formatted(data, ''))}\n".encode()
    if len(text) > MAX_BYTES:
        raise CaseError(f"the file of the run's calls would be over {MAX_BYTES // 10**6} MB")
    return text


def save_recording(data: dict[str, Any], case_path: Path) -> None:
    write_file(recording_path(case_path), as_bytes(data))


def _formatted(doc: Any, indent: str) -> str:
    """JSON with one line for each value that fits one, and for a list of numbers."""
    line, deeper = json.dumps(doc, ensure_ascii=False), indent + "  "
    if isinstance(doc, dict) and doc and (len(line) + len(indent) > _WIDTH or not indent):
        names = (json.dumps(name, ensure_ascii=False) for name in doc)
        lines = (f"{deeper}{name}: {_formatted(item, deeper)}" for name, item in zip(names, doc.values(), strict=True))
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(doc, list | tuple) and len(line) + len(indent) > _WIDTH and not {int, float} >= set(map(type, doc)):
        return "[\n" + ",\n".join(deeper + _formatted(item, deeper) for item in doc) + f"\n{indent}]"
    return line
