"""What may leave the process: the capture mode, redacted paths, and the values found under them."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, TypeAlias, TypeVar

from otel_agents._values.atoms import describe, is_comparable
from otel_agents._values.document import ITEMS, SCALARS, SEQUENCES, Frozen, Op, is_message, type_of
from otel_agents._values.patch import from_pointer
from otel_agents._values.secret_names import is_secret_name
from otel_agents._values.secrets import MASK, scrub
from otel_agents._values.walk import Parts, plain_name, text_of, walk

Pattern: TypeAlias = tuple[str, ...]
#: What is left to match of each redacted path, at some place in a value. An empty pattern has matched.
Cursor: TypeAlias = tuple[Pattern, ...]
#: The cursor of a value that is hidden whole.
HIDE: Cursor = ((),)
#: A cursor that holds this pattern has only the value's shape sent. Append it to a path to ask for that there.
AS_SHAPE: Pattern = ("\0shape",)

# Shorter values are too common for a match to mean a copy.
_SHORTEST_COPY = 4
# How many hidden values are also searched for inside longer texts, at one scan each. A whole copy is always found.
_MAX_SEARCHED = 512
_MARGIN = 1024
_MAX_UNTRACKED_PATHS = 64

_T = TypeVar("_T")


def parse_pattern(path: str) -> Pattern:
    return from_pointer(path) if path.startswith("/") else tuple(path.split("."))


def is_redacted(cursor: Cursor) -> bool:
    """Whether a pattern has matched, so that the whole value at this place is hidden."""
    return () in cursor


def advance(cursor: Cursor, name: str) -> Cursor:
    moved: list[Pattern] = []
    for pattern in cursor:
        if pattern == ("**",):
            moved.append(())
        elif pattern[0] == "**":
            moved += (pattern, *advance((pattern[1:],), name))
        elif pattern[0] == name or fnmatchcase(name, pattern[0]):
            moved.append(pattern[1:])
    return tuple(dict.fromkeys(moved))


def descend(cursor: Cursor, parent: Frozen, slot: str | int) -> Cursor:
    """The cursor for a child. Patterns name it as the user would, so a tuple's "items" is no step of a path."""
    kind = type_of(parent)
    if not cursor or (kind in SEQUENCES and slot == ITEMS):
        return cursor
    return advance(cursor, plain_name(kind, slot))


def _toward_redacted(cursor: Cursor, parent: Frozen, inside: Parts) -> Iterator[tuple[Cursor, Frozen]]:
    matched, skipped = is_redacted(cursor), "type" if is_message(parent) else None  # "human" or "tool" is no secret
    for name, part in inside:
        if name != skipped and (below := cursor if matched else advance(cursor, str(name))):
            yield below, part


def utf8_safe(text: str) -> str:
    """Spell out lone surrogates, which OTLP cannot carry. Inside JSON text the result is a valid escape."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


@dataclass(frozen=True)
class CapturePolicy:
    shape_only: bool = False
    message_text: bool = False
    patterns: Cursor = ()
    max_string_length: int = 16_384
    max_event_size: int = 1_000_000
    max_prompt_size: int = 50_000
    #: Keys under which an engine keeps a whole state or result. The user's paths do not begin with these.
    whole_state_keys: frozenset[str] = frozenset()


@dataclass
class Privacy:
    """A policy, and what one run and its subgraphs have learned to hide."""

    policy: CapturePolicy
    #: The keys that private nodes wrote.
    private_keys: set[str] = field(default_factory=set)
    #: The texts of hidden values, whose copies are hidden too.
    hidden: set[str] = field(default_factory=set)
    #: The state keys that the engine never stores, and all the state keys, of the graphs that have started.
    untracked_keys: set[str] = field(default_factory=set)
    state_keys: set[str] = field(default_factory=set)
    _searched: list[str] = field(default_factory=list)

    def for_key(self, key: str) -> Cursor:
        """The cursor for the value of a state key."""
        if key in self.private_keys:
            return HIDE
        if key in self.policy.whole_state_keys and self.policy.patterns:
            return (*advance(self.policy.patterns, key), *self.for_copy())
        return advance(self.policy.patterns, key) if self.policy.patterns else ()

    def for_copy(self, key: str | None = None) -> Cursor:
        """The cursor for a write or an argument, where a redacted field can turn up at any depth."""
        if not self.is_selective:
            return ()
        if key is not None and is_redacted(self.for_key(key)):
            return HIDE
        tails: list[Pattern] = [("**", name) for name in tuple(self.private_keys)]
        for pattern in self.policy.patterns:
            named = [index for index, part in enumerate(pattern) if part.strip("*") and not part.isdigit()]
            tails.append(("**", *pattern[named[-1] if named else 0 :]))
        return tuple(tails) if key is None else advance(tuple(tails), key)

    def hides_path(self, key: str, pointer: str) -> bool:
        """Whether the path lies inside a withheld value, whose dict keys are data too."""
        cursor = HIDE if key in self.untracked_keys or is_secret_name(key) else self.for_key(key)
        for part in from_pointer(pointer):
            if is_redacted(cursor):
                return True
            name = plain_name("dict", part)
            cursor = HIDE if is_secret_name(name) else advance(cursor, name)
        return False

    @property
    def is_selective(self) -> bool:
        return bool(self.policy.patterns or self.private_keys)

    @property
    def hides_only_by_content(self) -> bool:
        """Whether a value is exported alike wherever it stands, and whatever came before it."""
        policy = self.policy
        return not (self.hidden or policy.patterns or self.private_keys or self.untracked_keys or policy.shape_only)

    def learn_changed(self, key: str, ops: list[Op], doc: Frozen) -> None:
        for op in ops if self.for_key(key) else ():
            cursor, parent = self.for_key(key), doc
            for part in op.path if op.op != "remove" else ():
                cursor = cursor if is_redacted(cursor) else descend(cursor, parent, part)
                parent = parent[part]
            self.learn(op.value, cursor)

    def learn(self, doc: Frozen, cursor: Cursor) -> None:
        """Remember the values under redacted paths, so that copies of them elsewhere are hidden too."""
        for at, part in walk(doc, cursor, _toward_redacted) if cursor else ():
            if not is_redacted(at):
                continue
            if type(part) is str or ((type(part) is int or type(part) is float) and abs(part) < 1e100):
                self.hide(str(part))
            else:
                self.hide(text_of(part) or "")
                if is_comparable(part):
                    self.hide(str(describe(part).get("value", "")))

    def hide(self, text: str) -> None:
        """Hide copies of this text from here on."""
        if len(text) >= _SHORTEST_COPY and text not in self.hidden:
            self.hidden.add(text)
            if len(self._searched) < _MAX_SEARCHED and len(text) <= self.policy.max_string_length:
                # Also as it looks inside a repr or JSON, where a quote or a newline is escaped.
                forms = {text, repr(text)[1:-1], json.dumps(text)[1:-1]}
                self._searched = sorted([*self._searched, *forms], key=len, reverse=True)

    def untracked_in(self, doc: Frozen) -> Cursor:
        """A cursor that sends only the shape of members named like untracked keys, since `doc` may hold the state."""
        if not self.untracked_keys:
            return ()
        places = walk(doc, Pattern(), self._toward_untracked)
        found = dict.fromkeys(path for path, _ in places if path[-1:] == AS_SHAPE)
        if len(found) > _MAX_UNTRACKED_PATHS:
            return tuple(("**", key, *AS_SHAPE) for key in tuple(self.untracked_keys))
        return tuple(found)

    def _toward_untracked(self, path: Pattern, parent: Frozen, inside: Parts) -> Iterator[tuple[Pattern, Frozen]]:
        for name, part in inside:
            if name in self.untracked_keys:
                yield (*path, str(name), *AS_SHAPE), None
            elif type(part) not in SCALARS and name not in self.state_keys:  # a tracked key's value is plain data
                yield (*path, name if isinstance(name, str) else "*"), part

    def encode_hiding_copies(
        self, encode: Callable[..., _T], *arguments: Any, again: Callable[..., _T] | None = None
    ) -> _T:
        """Encodes a second time if a secret turned up midway, since a copy of it may have been written before then.

        A result that is one text is kept if no such copy is in it. `again` takes the place of `encode` the second time.
        """
        known = len(self.hidden)
        result = encode(*arguments)
        if len(self.hidden) == known or (isinstance(result, str) and not any(map(result.__contains__, self._searched))):
            return result
        return (again or encode)(*arguments)

    def scrub(self, text: str) -> str:
        if self.hidden:
            if text in self.hidden:
                return MASK
            for secret in self._searched:
                text = text.replace(secret, MASK)
        return scrub(text)

    def scrubbed_start(self, text: str, length: int) -> str:
        """The start of a long text. A margin is scanned too, to catch a secret that lies across the cut."""
        if self.hidden and text in self.hidden:
            return MASK
        scanned = text[: length + max(_MARGIN, len(self._searched[0]) if self._searched else 0)]
        clean = self.scrub(scanned)
        return clean[: max(0, len(clean) - (len(scanned) - length))][:length]

    def free_text(self, text: str, limit: int = 4096) -> str:
        """The text scrubbed, cut to the limit, and safe to send as a span attribute."""
        return utf8_safe(self.scrub(text) if len(text) <= limit else self.scrubbed_start(text, limit) + "…")
