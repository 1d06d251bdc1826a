"""Keeps once what the invocations of a thread have in common. Each loads its own copy of the state, chat and all."""

from collections.abc import Hashable
from typing import NamedTuple

from otel_agents._values.diff import same
from otel_agents._values.document import MISSING, Recorded, is_object
from otel_agents._values.unknown import doubts_set_aside


class _Start(NamedTuple):
    """Stands for the start of a list that only grows."""

    items: list[Recorded]
    length: int


class _Members(NamedTuple):
    """Stands for an object. `empty` has its class, and its origin if it has one."""

    empty: dict[str, Recorded]
    members: dict[str, Recorded]


def unpacked(packed: Recorded) -> Recorded:
    """The value that `SharedValues.pack` was given. Any other value is returned as it is."""
    if type(packed) is _Start:
        return packed.items[: packed.length]
    if type(packed) is not _Members:
        return packed
    doc = packed.empty.copy()
    doc.update((name, unpacked(member)) for name, member in packed.members.items())
    return doc


class SharedValues:
    def __init__(self) -> None:
        self._last: dict[Hashable, Recorded] = {}

    def pack(self, place: Hashable, doc: Recorded) -> Recorded:
        """A form of the value that takes only as much memory as it differs from the last one in that place."""
        if doc is MISSING or type(doc) in (_Start, _Members):
            return doc
        try:
            with doubts_set_aside():
                packed = self._last[place] = _pack(self._last.get(place, MISSING), doc)
        except RecursionError:  # a trace can hold any depth
            return doc
        return packed

    def share(self, place: Hashable, doc: Recorded) -> Recorded:
        """An equal value that shares its items with the last one in that place."""
        return unpacked(self.pack(place, doc))


def _pack(last: Recorded, doc: Recorded) -> Recorded:
    if type(doc) is list:
        items = last.items if type(last) is _Start else []
        pairs = enumerate(map(same, items, doc))
        common = next((at for at, is_same in pairs if not is_same), min(len(items), len(doc)))
        if common < min(len(items), len(doc)):
            items = items[:common]
        items += doc[len(items) :]
        return _Start(items, len(doc))
    if not is_object(doc):
        return last if same(last, doc) else doc
    if type(last) is _Members and same(unpacked(last), doc):
        return last
    before = last.members if type(last) is _Members else {}
    empty = doc.copy()
    empty.clear()
    return _Members(empty, {name: _pack(before.get(name, MISSING), member) for name, member in doc.items()})
