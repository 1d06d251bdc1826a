"""Finds the recorded call that a live one repeats, or else shows how it differs from the nearest."""

import collections
import difflib
import json
import os
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from otel_agents._values.render import plural
from otel_agents._values.secrets import MASK
from otel_agents.testing._golden.case import Offline
from otel_agents.testing._playback.places import Place, is_on_branch
from otel_agents.testing._playback.recording import RecordedCall
from otel_agents.testing._playback.requests import MODEL_KINDS, Kind, Request
from otel_agents.testing._playback.texts import GENERATED_ID, is_numbered, with_texts

_MASKED = re.compile(f'"?{re.escape(MASK)}"?')
_MAX_LINES = 16
_MAX_LINE = 110
_MAX_COMPARED = 2000
#: A request as one text for each of its parts, less what does not count as a difference.
Key = tuple[str, ...]


class LiveCall(NamedTuple):
    place: Place
    kind: Kind
    name: str
    request: Request


def caller_of(by: str, kind: str, name: str) -> tuple[str, str, str]:
    """A model's name is left out. It often comes from the environment, which CI sets otherwise."""
    return by, kind, "" if kind in MODEL_KINDS else name


def parts_of(request: Request) -> Iterator[tuple[str, Any]]:
    for name in sorted(request):
        several = name in ("messages", "tools") and type(request[name]) is list
        yield from ((name, part) for part in (request[name] if several else [request[name]]))


class RequestComparer:
    def __init__(self, options: Offline, data_ids: Collection[str]) -> None:
        """`data_ids` count as differences, since they came with the input or an answer. Other UUIDs do not."""
        self._ignore, self._arguments = list(map(re.compile, options.ignore)), options.ignore_arguments
        self._data_ids = data_ids
        self._known: dict[tuple[str, int], tuple[Any, str, list[str]]] = {}

    def key(self, request: Request) -> Key:
        return tuple(self._read(name, part)[1] for name, part in parts_of(request))

    def generated_ids(self, request: Request) -> list[str]:
        return [id for name, part in parts_of(request) for id in self._read(name, part)[2]]

    def _read(self, name: str, part: Any) -> tuple[Any, str, list[str]]:
        if (name, id(part)) not in self._known:
            text = json.dumps(self._without_ignored(name, part), sort_keys=True, ensure_ascii=False)
            ids = [found for found in GENERATED_ID.findall(text) if found not in self._data_ids]
            text = GENERATED_ID.sub(lambda found: found[0] if found[0] in self._data_ids else "<id>", text)
            self._known[name, id(part)] = part, f"{name} {text}", ids
        return self._known[name, id(part)]

    def _without_ignored(self, name: str, part: Any) -> Any:
        def without(text: str) -> str:
            for pattern in self._ignore:
                text = pattern.sub(lambda found: found[0] and "<ignored>", text)
            return text

        if name == "arguments" and type(part) is dict:
            part = {key: item for key, item in part.items() if key not in self._arguments}
        return with_texts(part, without) if self._ignore else part

    def same(self, recorded: Request, live: Request) -> bool:
        return fits(self.key(recorded), self.key(live))

    def difference(self, recorded: Request, live: Request) -> list[str]:
        """Lines that begin with "-" for the recorded request, and with "+" for the live one."""
        old, new = self.key(recorded), self.key(live)
        # A part that differs only where the recording has a secret is no difference.
        wild = [part for part in set(old).difference(new) if MASK in part]
        new = tuple(next((it for it in wild if fits((it,), (part,))), part) for part in new)
        lines: list[str] = []
        for change, a, b, c, d in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
            if change != "equal":
                name = (old[a] if b > a else new[c]).partition(" ")[0]
                number = sum(part.startswith("messages ") for part in new[:c]) + 1
                lines.append(f"in message {number}:" if name == "messages" else f"in its {name}:")
                lines += _changed_lines(_as_lines(old[a:b]), _as_lines(new[c:d]))
        more = len(lines) - _MAX_LINES
        return lines[:_MAX_LINES] + [f"and {more} more {plural('line', more)}"] * (more > 0)


def fits(recorded: Key, live: Key) -> bool:
    """What the recording has masked stands for any text."""
    if len(recorded) != len(live):
        return False
    # Tools are sorted by name, so those with a masked name may be in any order.
    tools = [new for old, new in zip(recorded, live, strict=True) if _is_masked_tool(old)]
    for old, new in zip(recorded, live, strict=True):
        if not _is_masked_tool(old):
            if not _part_fits(old, new):
                return False
        elif (found := next((tool for tool in tools if _part_fits(old, tool)), None)) is None:
            return False
        else:
            tools.remove(found)
    return True


def _is_masked_tool(part: str) -> bool:
    return part.startswith("tools ") and MASK in part


def _part_fits(old: str, new: str) -> bool:
    return old == new or (MASK in old and _stands_for(_parsed(old), _parsed(new)))


def _parsed(part: str) -> list[Any]:
    name, _, text = part.partition(" ")
    return [name, json.loads(text)]


def _stands_for(old: Any, new: Any) -> bool:
    """A mask stays within its own value, so that an argument which was added beside it is a difference."""
    if type(old) is str and MASK in old:
        return old == MASK or (type(new) is str and _has_in_turn(new, _MASKED.split(old)))
    if type(old) is not type(new) or type(old) not in (dict, list):
        return type(old) is type(new) and bool(old == new)
    if type(old) is dict:  # a name may be masked too, and then sorts otherwise
        shared = old.keys() & new.keys()
        old, new = ([[*it] for it in sorted(doc.items(), key=lambda it: it[0] not in shared)] for doc in (old, new))
    return len(old) == len(new) and all(map(_stands_for, old, new))


def _has_in_turn(text: str, pieces: list[str]) -> bool:
    at = len(pieces[0])
    for piece in pieces[1:-1]:
        if (at := text.find(piece, at)) < 0:
            return False
        at += len(piece)
    return text.startswith(pieces[0]) and text[at:].endswith(pieces[-1])


def _as_lines(parts: Key) -> list[str]:
    lines = []
    for part in parts:
        name, _, text = part.partition(" ")
        doc = json.loads(text)
        if name == "messages" and type(doc) is dict and type(doc.get("content")) is str:
            role, content = doc.pop("role", ""), doc.pop("content")
            lines += f"{role}: {content}".split("\n") + [json.dumps(doc, ensure_ascii=False)] * bool(doc)
        else:
            lines += text.split("\\n")
    return lines[:_MAX_COMPARED]


def _changed_lines(old: list[str], new: list[str]) -> Iterator[str]:
    for change, a, b, c, d in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if change != "equal":
            # Long lines are shown from just before where they differ.
            common = len(os.path.commonprefix([old[a], new[c]])) if change == "replace" else 0  # noqa: RUF071
            start = common - _MAX_LINE // 3 if common > _MAX_LINE * 2 // 3 else 0
            for sign, changed in (("-", old[a:b]), ("+", new[c:d])):
                for at, line in enumerate(changed):
                    shown = f"…{line[start:]}" if start and not at else line
                    yield f"{sign} {shown[:_MAX_LINE]}{'…' * (len(shown) > _MAX_LINE)}"


class CallIndex:
    """Recorded calls by their callers and their requests. Runs share it."""

    def __init__(self, calls: Sequence[RecordedCall], options: Offline, *, numbered: bool = True) -> None:
        """Unless the generated ids were `numbered`, any UUID may be one."""
        self.calls, self._options = calls, options
        parts = {id(part): part for call in calls for _, part in parts_of(call.request)}
        text = json.dumps([list(parts.values()), [call.answer.model_dump(exclude={"vectors"}) for call in calls]])
        self._data_ids = {id for id in GENERATED_ID.findall(text) if numbered and not is_numbered(id)}
        comparer = self.comparer()
        self.keys = [comparer.key(call.request) for call in calls]
        self._by_caller: dict[tuple[str, str, str], list[int]] = collections.defaultdict(list)
        self._exact: dict[tuple[tuple[str, str, str], Key], list[int]] = collections.defaultdict(list)
        self._masked: set[int] = set()
        has_mask = {part for part in set().union(*self.keys) if MASK in part}
        for at, call in enumerate(calls):
            caller = caller_of(call.by, call.kind, call.name)
            self._by_caller[caller].append(at)
            self._exact[caller, self.keys[at]].append(at)
            if not has_mask.isdisjoint(self.keys[at]):
                self._masked.add(at)

    def comparer(self) -> RequestComparer:
        return RequestComparer(self._options, self._data_ids)

    def of_caller(self, live: LiveCall) -> list[int]:
        return self._by_caller.get(caller_of(live.place.by, live.kind, live.name), [])

    def equal_to(self, live: LiveCall, key: Key) -> list[int]:
        """The positions of this caller's calls with the same request."""
        exact = self._exact.get((caller_of(live.place.by, live.kind, live.name), key), [])
        wild = (at for at in self.of_caller(live) if at in self._masked and fits(self.keys[at], key))
        return sorted({*exact, *wild}) if self._masked else exact

    def choose(self, equal: list[int], live: LiveCall, used: Collection[int]) -> int | None:
        """The first that is left on the call's own branch. Another branch serves only if it cannot matter which."""
        left = [at for at in equal if at not in used]
        if own := [at for at in equal if is_on_branch(self.calls[at].branch, live.place.branch)]:
            return next((at for at in own if at not in used), None)
        calls = [self.calls[at] for at in equal]
        is_plain = all(it.branch == calls[0].branch for it in calls) or all(
            it.answer == calls[0].answer for it in calls
        )
        return left[0] if left and is_plain else None

    def nearest(self, live: LiveCall, key: Key, used: Collection[int]) -> int | None:
        alike = (at for at, call in enumerate(self.calls) if call.kind == live.kind)
        among = self.of_caller(live) or [at for at in alike if live.kind != "tool" or self.calls[at].name == live.name]
        parts = set(key)

        def distance(at: int) -> tuple[bool, bool, int]:
            is_elsewhere = not is_on_branch(self.calls[at].branch, live.place.branch)
            return at in used, is_elsewhere, len(parts.symmetric_difference(self.keys[at]))

        return min(among, key=distance, default=None)
