"""Compares long lists by the identity of their items. `==` would be as fast, but calls a changed item's `__eq__`."""

import contextlib
import sys
from array import array
from collections.abc import Callable, Iterable
from itertools import compress, count
from operator import is_not
from typing import Any

# Below this length, comparing item by item is quicker.
_LONG = 32


def _listed_addresses(items: Iterable[Any]) -> bytes:
    return array("Q", map(id, items)).tobytes()


def _fastest_addresses() -> Callable[[Iterable[Any]], bytes]:
    """In CPython a tuple is an array of addresses, whose place and size its type declares."""
    # A build may lack ctypes, and an audit hook may forbid it.
    with contextlib.suppress(Exception):
        from ctypes import string_at

        def copied(items: Iterable[Any]) -> bytes:
            held = tuple(items)
            return string_at(id(held) + tuple.__basicsize__, len(held) * tuple.__itemsize__)

        sample = (None, "", _LONG)
        if sys.implementation.name == "cpython" and copied(sample) == _listed_addresses(sample):
            return copied
    return _listed_addresses


#: Equal results mean the very same objects, provided that those of the first result are still alive.
addresses = _fastest_addresses()


def identical_prefix(first: list[Any], second: list[Any]) -> int:
    """How many leading items are the very same objects."""
    shorter = min(len(first), len(second))
    if shorter > _LONG and addresses(second).startswith(addresses(first)):
        return shorter
    return next(compress(count(), map(is_not, first, second)), shorter)


class Lineup:
    """A growing list of objects, which it keeps alive so that their addresses stand for them."""

    __slots__ = ("_addresses", "_known", "items")

    def __init__(self) -> None:
        self.items: list[Any] = []
        self._addresses = b""
        self._known = 0

    def matches(self, current: Iterable[Any]) -> bool:
        """`current` must be as long as `items`."""
        items = self.items
        if len(items) <= _LONG:
            return not any(map(is_not, current, items))
        if self._known < len(items):
            self._addresses += addresses(items[self._known :])
            self._known = len(items)
        return addresses(current) == self._addresses
