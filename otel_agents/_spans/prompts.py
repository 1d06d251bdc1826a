"""A model call's messages and tools as span attributes, and back.

Each call of an agent repeats nearly all of the last one's, so a long list refers to numbered items. Other tools know
nothing of those, so over OTLP a call also has the conventions' attribute, with what `max_prompt_size` allows.
"""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from otel_agents import _semconv as semconv
from otel_agents._record.notes import ModelCallRecord
from otel_agents._spans.event_reader import read_json
from otel_agents._spans.numbered_items import NumberedItems
from otel_agents._spans.state_messages import as_sent
from otel_agents._values.document import CUT, MISSING, REDACTED, TYPE, Encoded, Frozen, Recorded, type_of
from otel_agents._values.encode import Encoder, to_json
from otel_agents._values.privacy import Privacy
from otel_agents._values.verbatim import verbatim_size

# In characters. A shorter list is not worth sharing.
_SHARED_FROM = 2048
_GAP_SIZE = 100
_AT_ONCE = 64
_BLANK_MESSAGE: dict[str, Any] = {"role": "", "parts": []}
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
    def __init__(self, privacy: Privacy, encode: Callable[[Frozen], str], *, is_local: bool) -> None:
        self._privacy, self._encode, self._is_local = privacy, encode, is_local
        # By id: a message or a tool, and its JSON. Valid until another secret is found.
        self._texts: dict[int, tuple[Frozen, str]] = {}
        self._hidden = 0
        self._items = NumberedItems()

    def opened(self, state: Mapping[str, Encoded]) -> None:
        # A run that is killed has no opening state, and the local store keeps a repeated history once in any case.
        self._items.opening_state = {} if self._is_local else state

    def attributes(self, call: ModelCallRecord, *, with_text: bool) -> dict[str, str]:
        found: dict[str, str] = {}
        if not with_text:
            if call.tools is not MISSING:
                found[semconv.TOOL_DEFINITIONS] = to_json(
                    [{"type": it["type"], "name": it["name"]} for it in call.tools]
                )
            return found
        if call.replies is not MISSING:
            found[semconv.OUTPUT_MESSAGES] = _list(self._texts_of(call.replies, self._message))
        if call.prompt is not MISSING:
            self._take_verbatim(call.prompt)
            found.update(self._prompt(self._texts_of(call.prompt, self._message)))
        if call.tools is not MISSING:
            texts = self._texts_of(call.tools, self._tool)
            if self._is_local and sum(map(len, texts)) >= _SHARED_FROM:
                found[semconv.SHARED_TOOLS] = self._items.refer_to(texts)
            else:
                found[semconv.TOOL_DEFINITIONS] = _list(texts)
        return found

    def _prompt(self, texts: list[str]) -> dict[str, str]:
        policy = self._privacy.policy
        limit = min(_SHARED_FROM if self._is_local else policy.max_prompt_size, policy.max_event_size)
        if sum(map(len, texts)) + len(texts) <= limit:
            return {semconv.INPUT_MESSAGES: _list(texts)}
        self._items.number_the_history()
        if (start := _oldest_kept(texts, policy.max_event_size)) > 1:
            # It is cut in any case, so what the state's own limit has cut is not worth sending.
            start = max(start, len(texts) - self._items.uncut_messages)
        found = {semconv.SHARED_MESSAGES: self._items.refer_to(_from(texts, start))}
        if not self._is_local:
            found[semconv.INPUT_MESSAGES] = _list(_from(texts, _oldest_kept(texts, limit)))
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

    def _take_verbatim(self, docs: Any) -> None:
        """A long history is quicker to look through many messages at a time."""
        privacy = self._privacy
        if len(docs) - len(self._texts) < _AT_ONCE or not privacy.hides_only_by_content:
            return
        new = [doc for doc in docs if id(doc) not in self._texts]
        for some in (new[start : start + _AT_ONCE] for start in range(0, len(new), _AT_ONCE)):
            if verbatim_size(some, privacy.policy, privacy.policy.max_event_size)[0]:
                self._texts.update({id(doc): (doc, _typed(to_json(doc), _BLANK_MESSAGE)) for doc in some})

    def _message(self, doc: Frozen) -> str:
        return _typed(self._encode(doc), _BLANK_MESSAGE)

    def _tool(self, doc: Frozen) -> str:
        # A parameter called "password" holds no secret here, so its schema must not be hidden elsewhere as one.
        privacy = dataclasses.replace(self._privacy, hidden=set(self._privacy.hidden))
        return _typed(to_json(Encoder(privacy).encode(doc)), {"type": "", "name": ""})


def _list(texts: Iterable[str]) -> str:
    return f"[{','.join(texts)}]"


def _oldest_kept(texts: list[str], limit: int) -> int:
    """The index from which the messages fit the limit, beside the first. The last is always kept."""
    if len(texts) < 3 or sum(map(len, texts)) + len(texts) <= limit:
        return 1
    start, left = len(texts) - 1, limit - _GAP_SIZE - len(texts[0]) - len(texts[-1])
    while (left := left - len(texts[start - 1]) - 1) >= 0:
        start -= 1
    return start


def _from(texts: list[str], start: int) -> list[str]:
    """The messages between the first and that one give way to one that counts them."""
    gap: Encoded = {"role": "system", "parts": [{"type": CUT, "messages": start - 1}]}
    return texts if start == 1 else [texts[0], to_json(gap), *texts[start:]]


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
        self._chat_key: object = None
        self._waiting: list[tuple[ModelCallRecord, str, list[list[int]]]] = []

    def add(self, call: ModelCallRecord, attributes: Mapping[str, Any]) -> None:
        fields = {"prompt": semconv.INPUT_MESSAGES, "tools": semconv.TOOL_DEFINITIONS}
        for field, name in {**fields, "replies": semconv.OUTPUT_MESSAGES}.items():
            if _SHARED.get(name) in attributes:
                with contextlib.suppress(KeyError, TypeError, ValueError, OverflowError, RecursionError):
                    shared = json.loads(attributes[_SHARED[name]])
                    self._items.update(enumerate(map(_with_markers, shared["new"]), int(shared["first"])))
                    self._chat_key = shared.get("state", self._chat_key)
                    self._waiting.append((call, field, [[int(start), int(stop)] for start, stop in shared["ranges"]]))
            # With both, this part of the prompt stands if the whole cannot be rebuilt.
            if name in attributes:
                doc = read_json(attributes[name])
                is_whole = type(doc) is list and (doc or field != "replies")
                setattr(call, field, list(map(_with_markers, doc)) if is_whole else {TYPE: CUT})
            elif _SHARED.get(name) in attributes:
                setattr(call, field, {TYPE: CUT})
            elif field != "tools" or not call.agent:  # a trace that names no agents lists no tools either
                setattr(call, field, {TYPE: REDACTED})

    def resolve(self, opening: Callable[[str], Recorded]) -> None:
        """`opening` gives the value of a key in the run's opening state, or MISSING."""
        items = self._items
        if type(self._chat_key) is str and type(chat := opening(self._chat_key)) is list:
            items.update((number, as_sent(doc) or MISSING) for number, doc in enumerate(chat, -len(chat)))
        for call, field, ranges in self._waiting:
            is_whole = all(stop - start <= len(items) for start, stop in ranges)
            found = [items.get(n, MISSING) for start, stop in ranges for n in range(start, stop)] if is_whole else []
            if is_whole and all(it is not MISSING for it in found):
                setattr(call, field, found)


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
