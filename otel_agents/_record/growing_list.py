"""A sequence that only grows, and keeps what was worked out from it. So a rule on every step reads each step once."""

from __future__ import annotations

import functools
import itertools
import operator
import threading
from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeVar, overload

from otel_agents._values.unknown import doubt, doubts

T = TypeVar("T")
U = TypeVar("U")

# A rule can make up a new question at each step, and the answers must not pile up.
_MAX_DERIVED = 256


class _Store:
    """The items that several lists share, each of which sees only the first so many."""

    __slots__ = ("derived", "doubt", "ends", "items", "lock", "places")

    def __init__(self, items: list[Any], lock: threading.RLock | None = None) -> None:
        self.items = items
        self.lock = lock or threading.RLock()
        self.derived: dict[Hashable, _Store] = {}
        #: If it is derived: its length after each item of its source.
        self.ends = [0]
        #: The first doubt that deriving it raised, and at which item. Each later reader must be told too.
        self.doubt: tuple[int, str] | None = None
        self.places: dict[Hashable, int] = {}

    def derive(self, count: int, key: Hashable, add: Callable[[_Store, Any], None]) -> _Part:
        """An item at which `add` raises is tried again the next time, and so raises again."""
        with self.lock:
            if (made := self.derived.get(key)) is None:
                if len(self.derived) == _MAX_DERIVED:
                    del self.derived[next(iter(self.derived))]
                made = self.derived[key] = _Store([], self.lock)
            if made.doubt and made.doubt[0] < count:
                doubt(made.doubt[1])
            if len(made.ends) <= count:
                token = doubts.set(found := list[str]())
                try:
                    for at in range(len(made.ends) - 1, count):
                        add(made, self.items[at])
                        made.ends.append(len(made.items))
                        if found and not made.doubt:
                            made.doubt = at, found[0]
                finally:
                    doubts.reset(token)
                    if found:
                        doubt(found[0])
            return made, made.ends[count]


_Part = tuple[_Store, int]


class GrowingList(Sequence[T]):
    """Immutable, like a tuple. Its items must not change either, unless the list is made anew for each use.

    A method that takes a `key` keeps its work under it, so the same key must always come with the same function.
    """

    __slots__ = ("_parts",)

    def __init__(self, items: Iterable[T] = ()) -> None:
        listed = list(items)
        self._parts: tuple[_Part, ...] = ((_Store(listed), len(listed)),) if listed else ()

    def __len__(self) -> int:
        return sum([count for _, count in self._parts])

    def __bool__(self) -> bool:
        return bool(self._parts)

    def __iter__(self) -> Iterator[T]:
        return itertools.chain.from_iterable([itertools.islice(store.items, count) for store, count in self._parts])

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[T, ...]: ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return tuple(self[at] for at in range(len(self))[index])
        at = operator.index(index)
        at += len(self) if at < 0 else 0
        for store, count in self._parts:
            if 0 <= at < count:
                return store.items[at]
            at -= count
        raise IndexError("index out of range")

    def __add__(self, other: GrowingList[T]) -> GrowingList[T]:
        """Copies nothing, and each side keeps what it has worked out."""
        return _of((*self._parts, *other._parts))

    def plus(self, items: Iterable[T]) -> GrowingList[T]:
        """With more items. Only a fork, which goes on differently from an earlier `plus`, makes a copy."""
        if not self._parts:
            return GrowingList(items)
        more, (store, count) = list(items), self._parts[-1]
        with store.lock:
            if all(map(operator.is_, store.items[count : count + len(more)], more)):
                store.items += more[len(store.items) - count :]
            else:
                store = _Store(store.items[:count] + more)
        return _of((*self._parts[:-1], (store, count + len(more))))

    def head(self, count: int) -> GrowingList[T]:
        """The first so many."""
        starts = itertools.accumulate((size for _, size in self._parts), initial=0)
        return _of((store, min(size, count - start)) for (store, size), start in zip(self._parts, starts, strict=False))

    def each(self, key: Hashable, parts_of: Callable[[T], Iterable[U]]) -> GrowingList[U]:
        """What the function gives for each item, one after another."""

        def add(made: _Store, item: T) -> None:
            made.items += list(parts_of(item))

        return _of([store.derive(count, key, add) for store, count in self._parts])

    def where(self, key: Hashable, is_wanted: Callable[[T], object]) -> GrowingList[T]:
        return self.each(key, lambda item: (item,) if is_wanted(item) else ())

    def first(self, key: Hashable, find: Callable[[T], U | None]) -> U | None:
        """The first thing that the function finds. It is not given the items after that one."""

        def add(made: _Store, item: T) -> None:
            if not made.items and (found := find(item)) is not None:
                made.items.append(found)

        parts = (store.derive(count, key, add) for store, count in self._parts)
        return next((made.items[0] for made, count in parts if count), None)

    def reduce(self, key: Hashable, combine: Callable[[T, T], T]) -> T | None:
        """None if it is empty. `combine` must be associative, and must not edit what it is given."""

        def add(made: _Store, item: T) -> None:
            made.items.append(combine(made.items[-1], item) if made.items else item)

        totals: list[T] = [store.derive(count, key, add)[0].items[count - 1] for store, count in self._parts]
        return functools.reduce(combine, totals) if totals else None

    def distinct(self, key: Hashable, identity: Callable[[T], Hashable]) -> GrowingList[T]:
        """Without the items whose identity came earlier."""

        def add(made: _Store, item: T) -> None:
            if made.places.setdefault(identity(item), len(made.items)) == len(made.items):
                made.items.append(item)

        def is_new(item: T) -> bool:
            return all(store.places.get(identity(item), count) >= count for store, count in earlier)

        found, earlier = GrowingList[T](), list[_Part]()
        for store, count in self._parts:
            part = store.derive(count, key, add)
            found += _of([part]).where(key, is_new)
            earlier.append(part)
        return found

    def up_to(self, key: Hashable, time_of: Callable[[T], float], limit: float) -> GrowingList[T]:
        """The items whose time is not after the limit. It is quick if they are in order, or are all wanted."""

        def add(made: _Store, item: T) -> None:
            time = time_of(item)
            latest, in_order = made.items[-1] if made.items else (time, True)
            made.items.append((max(latest, time), in_order and latest <= time))

        found = GrowingList[T]()
        for store, count in self._parts:
            latest, in_order = store.derive(count, key, add)[0].items[count - 1]
            if latest <= limit or in_order:
                found += _of(
                    [(store, count if latest <= limit else bisect_right(store.items, limit, 0, count, key=time_of))]
                )
            else:
                found += GrowingList(item for item in store.items[:count] if time_of(item) <= limit)
        return found


def as_growing(items: Sequence[T]) -> GrowingList[T]:
    return items if isinstance(items, GrowingList) else GrowingList(items)


def _of(parts: Iterable[_Part]) -> GrowingList[Any]:
    made: GrowingList[Any] = GrowingList.__new__(GrowingList)
    made._parts = tuple([part for part in parts if part[1] > 0])  # noqa: SLF001
    return made
