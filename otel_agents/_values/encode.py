"""Turns a frozen value into the JSON that is exported: scrubbed, redacted and within a size budget."""

import json
import math
import re
import sys
from collections.abc import Iterable
from typing import Any, cast

import msgspec
import xxhash

from otel_agents._values import message_text
from otel_agents._values.atoms import describe
from otel_agents._values.document import (
    CLASS,
    CUT,
    ITEMS,
    MAPPINGS,
    REDACTED,
    SCRUBBED,
    SEQUENCES,
    SHAPE,
    TYPE,
    Encoded,
    Frozen,
    Tagged,
    Unexplored,
    is_message,
    is_object,
    members,
    type_of,
)
from otel_agents._values.member_names import MAX_NAME, names_of
from otel_agents._values.named_secrets import (
    MAX_ARGUMENTS,
    copies_to_hide,
    credentials_in,
    follows_secret_name,
    is_secret_member,
    may_name_a_secret,
)
from otel_agents._values.privacy import AS_SHAPE, HIDE, Cursor, Privacy, descend, is_redacted, utf8_safe
from otel_agents._values.secret_names import MAX_SECRET_NAME
from otel_agents._values.secrets import scrub
from otel_agents._values.tables import MANY
from otel_agents._values.verbatim import ITEM_SIZE, verbatim_size, width_of
from otel_agents._values.walk import plain_name, text_of

_to_bytes = msgspec.json.Encoder().encode
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False, allow_nan=False).encode

_NOT_TEXT = frozenset({dict, Tagged, list, int, float, bool, type(None)})
# In bytes of JSON: what a cut marker takes, and what one for an old message takes beside `ITEM_SIZE`.
_MARKER_SIZE = 64
_OLD_MESSAGE_SIZE = 24
_OLD_MESSAGE: Encoded = {TYPE: CUT, "of": "message"}
_DIGEST_PIECE = 1 << 20
_BASE64 = re.compile(r"(data:[\w/+.-]{1,80};base64,)?(?=.{0,200}[A-Z])(?=.{0,200}[a-z])[A-Za-z0-9+/]{256}", re.ASCII)


def to_json(doc: Encoded) -> str:
    try:
        return _to_bytes(doc).decode()
    except (TypeError, ValueError):  # a subclass of str or a lone surrogate, which the slower standard library takes
        return utf8_safe(_to_json(doc))


def cut_container(doc: Any) -> dict[str, Any]:
    return {TYPE: CUT, "of": type_of(doc) or type(doc).__name__, "length": len(doc)}


def _digest(text: str) -> str:
    # In pieces, since one copy of a huge text costs more than hashing it.
    digest = xxhash.xxh3_64()
    for start in range(0, len(text), _DIGEST_PIECE):
        digest.update(text[start : start + _DIGEST_PIECE].encode("utf-8", "surrogatepass"))
    return digest.hexdigest()


def is_plain_key(key: str) -> bool:
    """Whether a state key's name hides nothing of its value."""
    return not (may_name_a_secret(key) or key in message_text.KEYS)


def is_chat(doc: Any) -> bool:
    """Whether it is a list that ends with a message, as an object or as a dict with a role."""
    return type(doc) is list and bool(doc) and (is_message(last := doc[-1]) or (type(last) is dict and "role" in last))


def _least_size(doc: dict[str, Any]) -> int:
    return len(doc) * ITEM_SIZE + sum(map(len, doc))


def _is_empty(doc: Any) -> bool:
    return doc is None or (type(doc) in (str, list, dict) and not doc)


class Encoder:
    """Encodes the values of one event, which share its budget."""

    __slots__ = ("_digests", "_left", "_policy", "_privacy", "_reserve", "_spare", "_tries", "_work")

    def __init__(
        self, privacy: Privacy, budget: int | None = None, *, digests: bool = True, share: bool = False
    ) -> None:
        """Without `digests`, what is cut is not read: a text cannot be compared, and old messages are not searched.

        With `share`, a frozen container that needs no change is not copied. The result must then never be edited.
        """
        self._digests = digests
        self._privacy = privacy
        self._policy = privacy.policy
        self._left = budget or self._policy.max_event_size
        # Room for markers once the budget is spent, and for the small values that follow a large one.
        self._spare = self._left // 2
        self._reserve = self._left // 8
        # A container that turns out too large is cut after all. This bounds the work that is wasted on those.
        self._work = self._left * 4
        # The same for containers that turn out to need a change.
        self._tries = self._left * 3 if share else 0

    @property
    def left(self) -> int:
        return self._left

    def top_up(self, values: int, back_to: int = 0) -> None:
        """Makes sure of some room for the next of this many values. `back_to` takes back a try that was dropped."""
        self._left = max(self._left, back_to)
        if self._left < (share := self._reserve // values):
            self._left, self._reserve, self._work = share, self._reserve - share, max(self._work, share)

    def encode(self, value: Frozen, cursor: Cursor = ()) -> Encoded:
        doc: Any = value  # mypy cannot follow the checks of `cls` below
        if cursor:
            if is_redacted(cursor):
                self._left -= 3 * ITEM_SIZE
                return {TYPE: REDACTED}
            if AS_SHAPE in cursor:
                self._hide(credentials_in(doc))
                return self._shape(doc)
        if self._policy.shape_only:
            return self._shape(doc)
        cls = type(doc)
        if cls is str:
            return self._text(doc)
        if cls is list or cls is dict or cls is Tagged:
            return self._container(doc, cursor)
        if cls is int and (bits := doc.bit_length()) < 1024:
            self._left -= bits // 3
        elif cls is float and math.isfinite(doc):
            self._left -= ITEM_SIZE
        else:
            return doc if doc is None or cls is bool else self._atom(doc)
        hidden = self._privacy.hidden
        return {TYPE: REDACTED} if hidden and str(doc) in hidden else doc

    def encode_messages(self, doc: Frozen, cursor: Cursor) -> Encoded:
        """Encode what was handed to a message reducer, which takes a string or a [role, text] pair as a message."""
        if self._policy.message_text:
            return self.encode(doc, cursor)
        if type(doc) is list:
            texts = [(str(index),) for index, item in enumerate(doc) if type(item) is str]
            pairs = [(str(index), "1") for index, item in enumerate(doc) if type(item) is list]
            cursor = (*cursor, *texts, *pairs)
        return self.encode(doc, HIDE if type(doc) is str else cursor)

    def key_cursor(self, key: str, doc: Frozen, *, copy: bool = False) -> Cursor:
        """The cursor for a state key's value, or with `copy` for a write or an observation of that name."""
        privacy = self._privacy
        untracked = (AS_SHAPE,) if key in privacy.untracked_keys else ()
        if not (self._policy.patterns or privacy.private_keys) and is_plain_key(key):
            return untracked
        cursor = privacy.for_copy(key) if copy else privacy.for_key(key)
        return cursor + self.child_cursor((), {key: doc}, key) + untracked

    def child_cursor(self, cursor: Cursor, parent: Any, slot: str | int) -> Cursor:
        """The cursor for one child, with the rules for secret names and message text applied."""
        cursor = descend(cursor, parent, slot) if cursor else ()
        child = parent[slot]
        if isinstance(slot, int):
            if follows_secret_name(parent, slot):
                return self._hide(copies_to_hide(child))
            return cursor if self._policy.message_text else cursor + message_text.in_item(parent, slot)
        name = plain_name(parent.get(TYPE), slot) if slot[:1] in '"{' else slot
        if may_name_a_secret(name) and is_secret_member(parent, name, child):
            return self._hide(copies_to_hide(child))
        if self._policy.message_text or name not in message_text.TEXT_NAMES or _is_empty(child):
            return cursor
        return cursor + message_text.in_member(parent, name, child)

    def _hide(self, copies: Iterable[str]) -> Cursor:
        for text in copies:
            self._privacy.hide(text)
        return HIDE

    def afford(self, size: int) -> bool:
        """Take this many bytes from the budget, unless that would leave too little for values."""
        affordable = size <= max(_MARKER_SIZE * 4, self._left // 2)
        self._left -= size * affordable
        return affordable

    def is_safe_name(self, parent: dict[str, Any], slot: str) -> bool:
        name = plain_name(parent.get(TYPE), slot)
        return len(name) <= MAX_NAME and self._privacy.scrub(name) == name

    def _text(self, text: str) -> Encoded:
        privacy = self._privacy
        width, length, cap = width_of(text), len(text), self._policy.max_string_length
        if length <= cap and (length * width <= self._left or length <= _MARKER_SIZE):
            self._left -= length * width
            clean = privacy.scrub(text) if privacy.hidden else scrub(text)
            return text if clean == text else {TYPE: SCRUBBED, "text": clean}
        if self._left <= 0:
            return {TYPE: CUT, "of": "str", "length": length}
        limit = min(cap, max(_MARKER_SIZE, self._left // width))
        self._left -= limit * width + _MARKER_SIZE
        # The start of a picture or a file is of no use to a reader, beyond saying what it is.
        start = (data[1] or "") if (data := _BASE64.match(text)) else privacy.scrubbed_start(text, limit)
        cut: dict[str, Encoded] = {TYPE: CUT, "of": "str", "length": length, "start": start}
        return {**cut, "digest": _digest(text)} if self._digests else cut

    def _atom(self, value: Any) -> Encoded:
        if type(value) is bytes:
            if len(value) > self._policy.max_string_length:
                return {TYPE: CUT, "of": "bytes", "length": len(value), "digest": xxhash.xxh3_64_hexdigest(value)}
            if self._privacy.scrub(text := text_of(value) or "") != text:
                return {TYPE: REDACTED}
        doc = describe(value)
        self._left -= _MARKER_SIZE
        if "value" in doc:
            doc["value"] = self.encode(doc["value"])
        return doc

    def _container(self, doc: Any, cursor: Cursor) -> Encoded:
        if not doc:
            return [] if type(doc) is list else {}
        before, spare = self._left, self._spare
        if self._tries > 0 and not (cursor or self._privacy.hidden):
            is_verbatim, size = verbatim_size(doc, self._policy, before)
            if is_verbatim:
                self._left -= size
                return cast(Encoded, doc)
            self._tries -= size
        # An object's names are read before its values, which takes long if they are many.
        is_vast = type(doc) is not list and len(doc) * _MARKER_SIZE > spare and _least_size(doc) > before
        if before <= 0 or self._work <= 0 or len(doc) * ITEM_SIZE > before + spare or is_vast:
            self._left -= _MARKER_SIZE
            return cut_container(doc)
        self._left -= len(doc) * ITEM_SIZE
        self._work -= len(doc) * ITEM_SIZE
        encode = self._object if type(doc) is not list else self._chat if is_chat(doc) else self._list
        encoded = encode(doc, cursor)
        if encoded is None:
            self._work -= before - self._left
            self._left, self._spare = before - _MARKER_SIZE, spare
            return cut_container(doc)
        return encoded

    def _list(self, doc: list[Any], cursor: Cursor) -> Encoded:
        """Like `_object`, it returns None if the budget runs out, so that the container is cut as a whole."""
        encoded: list[Encoded] = []
        # An item needs a closer look only if it is a pair, or follows a short text that may be its name or its role.
        is_short, follows_name = len(doc) <= MAX_ARGUMENTS, False
        for index, item in enumerate(doc):
            if self._left <= 0 and not self._spend_spare():
                return None
            cls = type(item)
            special = cursor or follows_name or (cls is list and len(item) == 2)
            encoded.append(self.encode(item, self.child_cursor(cursor, doc, index) if special else ()))
            follows_name = is_short and (
                len(item) <= MAX_SECRET_NAME and " " not in item if cls is str else cls not in _NOT_TEXT
            )
        return encoded

    def _chat(self, doc: list[Any], cursor: Cursor) -> Encoded:
        """From the newest message back. Each one left over becomes a marker, so the others keep their places."""
        encoded, markers = [_OLD_MESSAGE] * len(doc), max(0, len(doc) * _OLD_MESSAGE_SIZE - self._spare)
        for index in reversed(range(len(doc))):
            if self._left <= min(markers, index * _OLD_MESSAGE_SIZE) or self._work <= 0:
                if index == len(doc) - 1:
                    return None
                self._spare = max(0, self._spare - index * _OLD_MESSAGE_SIZE)
                self._left -= markers
                self.top_up(2)
                if self._digests:
                    self._find_secrets(doc[: index + 1])
                break
            is_object_only = not cursor and is_message(doc[index])
            encoded[index] = self.encode(doc[index], () if is_object_only else self.child_cursor(cursor, doc, index))
        return encoded

    def _find_secrets(self, messages: list[Any]) -> None:
        """In messages that are left out, since later ones may repeat a secret without its name."""
        for start in range(0, len(messages), MANY):
            Encoder(self._privacy, sys.maxsize, digests=False, share=True).encode(messages[start : start + MANY])

    def _object(self, doc: dict[str, Any], cursor: Cursor) -> Encoded:
        names = names_of(doc)
        if not names.harmless or (self._privacy.hidden and not names.declared):
            unsafe = next((name for name in names.members if not self.is_safe_name(doc, name)), None)
            if unsafe is not None:
                return {TYPE: REDACTED} if len(plain_name(doc.get(TYPE), unsafe)) <= MAX_NAME else None
        self._left -= names.size + (ITEM_SIZE + len(doc.get(CLASS, "")) if type(doc) is Tagged else 0)
        special = names.secret if self._policy.message_text else names.secret_or_text
        hides_content = not self._policy.message_text and type(doc) is Tagged and doc[TYPE] == "message"
        encoded = dict(doc)
        for name in names.members:
            item = doc[name]
            cls = type(item)
            if self._left <= 0 and not self._spend_spare():
                return None
            if cursor:
                encoded[name] = self.encode(item, self.child_cursor(cursor, doc, name))
            elif item is None:
                pass
            elif (cls is dict or cls is list) and not item:
                encoded[name] = cls()
            elif name == "content" and hides_content and not _is_empty(item):
                # A shortcut for what `child_cursor` would find, since a chat has many of these.
                encoded[name] = self.encode(item, HIDE)
            elif name in special:
                encoded[name] = self.encode(item, self.child_cursor((), doc, name))
            else:
                encoded[name] = self._text(item) if cls is str else self.encode(item)
        return encoded

    def _spend_spare(self) -> bool:
        self._spare -= _MARKER_SIZE
        return self._spare > 0

    def _shape(self, doc: Any) -> Encoded:
        if not is_object(doc):
            shape: dict[str, Any] = {TYPE: SHAPE, "of": type(doc.origin if type(doc) is Unexplored else doc).__name__}
            return {**shape, "size": len(doc)} if type(doc) in (str, bytes, list) else shape
        kind = doc.get(TYPE, "dict")
        if kind in SEQUENCES or kind in MAPPINGS or kind == "namespace":
            return {TYPE: SHAPE, "of": kind, "size": len(doc[ITEMS] if kind in SEQUENCES else members(doc))}
        declared: Iterable[str] = getattr(type(doc.origin), "model_fields", doc) if type(doc) is Tagged else ()
        self._left -= len(doc) * _MARKER_SIZE
        fields = {name: self._shape(item) for name, item in members(doc).items() if name in declared and self._left > 0}
        return {TYPE: SHAPE, "of": doc.get(CLASS, kind), "fields": fields}
