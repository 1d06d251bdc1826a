"""A model call's messages and tools as span attributes, and back.

Each call of an agent repeats nearly all of the last one's. Over OTLP each has them whole. In the local store, a run
numbers its messages and tool definitions as they first appear, and a later call refers to them by ranges of numbers.
"""

import dataclasses
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from otel_agents import _semconv as semconv
from otel_agents._record.notes import ModelCallRecord
from otel_agents._spans.event_reader import read_json
from otel_agents._values.document import CUT, MISSING, REDACTED, TYPE, Frozen, Recorded, type_of
from otel_agents._values.encode import Encoder, to_json
from otel_agents._values.privacy import Privacy

# In characters. A shorter list is not worth sharing.
_SHARED_FROM = 2048
_SHARED = {semconv.INPUT_MESSAGES: semconv.SHARED_MESSAGES, semconv.TOOL_DEFINITIONS: semconv.SHARED_TOOLS}
#: The members that the conventions' schemas give a type, each with what stands in for a value that is withheld.
_TYPED: dict[str, Any] = {
    **dict.fromkeys(("role", "type", "name", "id", "content", "uri", "finish_reason", "description"), ""),
    "parts": [],
    "parameters": {},
}
_WITHHELD = "withheld"
_SHOWN = ("text", "start")


class PromptWriter:
    def __init__(self, privacy: Privacy, encode: Callable[[Frozen], str], *, shares: bool) -> None:
        self._privacy, self._encode, self._shares = privacy, encode, shares
        # By id: a message or a tool, and its JSON. Valid until another secret is found.
        self._texts: dict[int, tuple[Frozen, str]] = {}
        self._hidden = 0
        self._numbers: dict[str, int] = {}

    def attributes(self, call: ModelCallRecord, *, with_text: bool) -> dict[str, str]:
        found: dict[str, str] = {}
        if not with_text:
            if call.tools is not MISSING:
                found[semconv.TOOL_DEFINITIONS] = to_json(
                    [{"type": it["type"], "name": it["name"]} for it in call.tools]
                )
            return found
        if call.replies is not MISSING:
            found[semconv.OUTPUT_MESSAGES] = f"[{','.join(self._texts_of(call.replies, self._message))}]"
        if call.prompt is not MISSING:
            found.update(self._list(semconv.INPUT_MESSAGES, self._fitted(self._texts_of(call.prompt, self._message))))
        if call.tools is not MISSING:
            found.update(self._list(semconv.TOOL_DEFINITIONS, self._texts_of(call.tools, self._tool)))
        return found

    def _texts_of(self, docs: Iterable[Frozen], encode: Callable[[Frozen], str]) -> list[str]:
        while True:
            if self._hidden != len(self._privacy.hidden):
                self._hidden, self._texts = len(self._privacy.hidden), {}
            known = self._texts
            texts = [(known.get(id(doc)) or known.setdefault(id(doc), (doc, encode(doc))))[1] for doc in docs]
            # Otherwise a secret turned up midway, and a copy of it may be in an earlier message.
            if self._hidden == len(self._privacy.hidden):
                return texts

    def _message(self, doc: Frozen) -> str:
        return _typed(self._encode(doc), {"role": "", "parts": []})

    def _tool(self, doc: Frozen) -> str:
        # A parameter called "password" holds no secret here, so its schema must not be hidden elsewhere as one.
        privacy = dataclasses.replace(self._privacy, hidden=set(self._privacy.hidden))
        return _typed(to_json(Encoder(privacy).encode(doc)), {"type": "", "name": ""})

    def _fitted(self, texts: list[str]) -> list[str]:
        """Past the size limit, the oldest messages after the first give way to one that counts them."""
        excess = sum(map(len, texts)) + len(texts) - self._privacy.policy.max_event_size
        if excess <= 0:
            return texts
        stop = 1
        while excess > -100 and stop < len(texts) - 1:
            excess -= len(texts[stop]) + 1
            stop += 1
        gap = to_json({"role": "system", "parts": [{"type": CUT, "messages": stop - 1}]})
        return [texts[0], gap, *texts[stop:]] if stop > 1 else texts

    def _list(self, name: str, texts: list[str]) -> dict[str, str]:
        if not self._shares or sum(map(len, texts)) < _SHARED_FROM:
            return {name: f"[{','.join(texts)}]"}
        first, new, ranges = len(self._numbers), [], list[list[int]]()
        for text in texts:
            if (number := self._numbers.get(text)) is None:
                number = self._numbers[text] = len(self._numbers)
                new.append(text)
            if ranges and ranges[-1][1] == number:
                ranges[-1][1] += 1
            else:
                ranges.append([number, number + 1])
        return {_SHARED[name]: f'{{"first":{first},"new":[{",".join(new)}],"ranges":{to_json(ranges)}}}'}


def _typed(text: str, blank: dict[str, Any]) -> str:
    """Where a schema wants a text, a marker for a withheld value is not valid. So it moves to the member "withheld"."""
    if f'"{TYPE}"' not in text:
        return text
    doc = json.loads(text)
    if TYPE in doc:
        return to_json({**blank, _WITHHELD: {"": doc}})
    _move_markers(doc)
    parts = doc.get("parts", [])
    for index, part in enumerate(parts):
        if TYPE in part:
            parts[index] = {"type": _WITHHELD, _WITHHELD: {"": part}}
        else:
            _move_markers(part)
    return to_json(doc)


def _move_markers(doc: dict[str, Any]) -> None:
    for name in [name for name in doc if name in _TYPED and type_of(doc[name])]:
        marker = doc.setdefault(_WITHHELD, {})[name] = doc[name]
        doc[name] = _TYPED[name]
        for shown in (shown for shown in _SHOWN if shown in marker and doc[name] == ""):
            doc[name], marker[shown] = marker[shown], None


class PromptReader:
    """Takes a run's model calls in any order. They have their messages once `resolve` is called."""

    def __init__(self) -> None:
        self._items: dict[int, Recorded] = {}
        self._waiting: list[tuple[ModelCallRecord, str, list[list[int]]]] = []

    def add(self, call: ModelCallRecord, attributes: Mapping[str, Any]) -> None:
        fields = {"prompt": semconv.INPUT_MESSAGES, "tools": semconv.TOOL_DEFINITIONS}
        for field, name in {**fields, "replies": semconv.OUTPUT_MESSAGES}.items():
            if name in attributes:
                doc = read_json(attributes[name])
                is_whole = type(doc) is list and (doc or field != "replies")
                setattr(call, field, list(map(_with_markers, doc)) if is_whole else {TYPE: CUT})
            elif _SHARED.get(name) in attributes:
                try:
                    shared = json.loads(attributes[_SHARED[name]])
                    self._items.update(enumerate(map(_with_markers, shared["new"]), int(shared["first"])))
                    self._waiting.append((call, field, [[int(start), int(stop)] for start, stop in shared["ranges"]]))
                except (KeyError, TypeError, ValueError, OverflowError, RecursionError):
                    setattr(call, field, {TYPE: CUT})
            elif field != "tools" or not call.agent:  # a trace that names no agents lists no tools either
                setattr(call, field, {TYPE: REDACTED})

    def resolve(self) -> None:
        items = self._items
        for call, field, ranges in self._waiting:
            is_whole = all(stop - start <= len(items) for start, stop in ranges)
            found = [items.get(n, MISSING) for start, stop in ranges for n in range(start, stop)] if is_whole else []
            setattr(call, field, found if is_whole and all(it is not MISSING for it in found) else {TYPE: CUT})


def _with_markers(doc: Recorded) -> Recorded:
    """Undoes `_typed`, and makes a marker of the message that counts those left out."""
    if type(doc) is not dict:
        return {TYPE: CUT}
    parts = doc.get("parts")
    if type(parts) is list:
        if any(type(part) is dict and part.get("type") == CUT for part in parts):
            return {TYPE: CUT}
        doc["parts"] = list(map(_with_markers, parts))
    withheld = doc.pop(_WITHHELD, None)
    for name, marker in withheld.items() if type(withheld) is dict else ():
        if not name or type(marker) is not dict:
            return marker if type_of(marker) else {TYPE: CUT}
        doc[name] = {**marker, **{shown: doc.get(name) for shown in _SHOWN if shown in marker}}
    return doc
