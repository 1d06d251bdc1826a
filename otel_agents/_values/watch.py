"""Tells whether any of many containers was edited, by the identity of what they hold.

`==` would be quicker, but it calls a changed item's `__eq__`, which is the user's code, and takes 1 for True.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain, starmap
from operator import attrgetter, is_, itemgetter
from typing import Any, Self

_attributes_of = attrgetter("__dict__")


def _has_column(rows: list[dict[str, Any]], name: str, values: list[Any]) -> bool:
    return all(map(is_, map(itemgetter(name), rows), values))


class LiveView(Collection[Any]):
    """The current children of an object that has no built-in view of them."""

    def __init__(self, read: Callable[[], list[Any]]) -> None:
        self._read = read

    def __iter__(self) -> Iterator[Any]:
        return iter(self._read())

    def __len__(self) -> int:
        return len(self._read())

    def __contains__(self, item: object) -> bool:
        return any(child is item for child in self._read())


class Watch:
    """Holds on to the children that containers had when they were frozen, to compare them later."""

    __slots__ = (
        *("_attributes", "_children", "_columns", "_counted", "_dicts", "_instances", "_names", "_sizes", "_views"),
        "empty",
    )

    def __init__(self) -> None:
        self._views: list[Collection[Any]] = []
        self._sizes: list[int] = []
        self._children: list[Any] = []
        #: Containers that were empty when frozen. One that is no longer empty was edited.
        self.empty: list[Collection[Any]] = []
        self._counted = 0
        # Dicts whose keys are all texts, and those keys.
        self._dicts: list[dict[str, Any]] = []
        self._names: list[str] = []
        # Dicts that all have one key, that key, and their values under it.
        self._columns: list[tuple[list[dict[str, Any]], str, list[Any]]] = []
        # Objects, and the `__dict__` of each. Pydantic's validate_assignment swaps that for another.
        self._instances: list[Any] = []
        self._attributes: list[dict[str, Any]] = []

    def __len__(self) -> int:
        return len(self._children) + len(self._names) + len(self.empty) + self._counted

    def count(self, children: list[Any]) -> list[Any]:
        """Count an immutable container's children in `len(self)`, and return them. They need no watching."""
        self._counted += len(children)
        return children

    def add(self, view: Collection[Any]) -> list[Any]:
        """Start watching a view, and return the children that it has now."""
        children = list(view)
        if children:
            self._expect(view, children)
        else:
            self.empty.append(view)
        return children

    def _expect(self, view: Collection[Any], children: Collection[Any]) -> None:
        self._views.append(view)
        self._sizes.append(len(children))
        self._children += children

    def add_dict(self, value: dict[str, Any], copy: dict[str, Any]) -> None:
        """Start watching a dict with text keys that was just copied."""
        self._expect(value.values(), copy.values())
        self._dicts.append(value)
        self._names += copy

    def add_lists(self, views: Iterable[Collection[Any]], copies: Iterable[Collection[Any]], items: list[Any]) -> None:
        """Start watching many views that were just copied. `items` are those of all the copies."""
        self._views += views
        self._sizes += map(len, copies)
        self._children += items

    def add_dicts(
        self, values: list[dict[str, Any]], copies: list[dict[str, Any]], names: list[str], items: list[Any]
    ) -> None:
        """The same for many dicts with text keys."""
        self.add_lists(map(dict.values, values), copies, items)
        self._dicts += values
        self._names += names

    def add_table(self, rows: list[dict[str, Any]], names: list[str], columns: dict[str, list[Any]]) -> None:
        """The same for dicts that all have the same keys, with no object for each that the collector must scan."""
        self._dicts += rows
        self._names += names
        self._columns += ((rows, name, column) for name, column in columns.items())
        self._counted += len(names)

    def add_mapping(self, base: Any, mapping: Any) -> tuple[list[Any], list[Any]]:
        """Start watching a dict, and return its keys and values. Both are read at once, as a thread may edit it."""
        pairs = list(chain.from_iterable(base.items(mapping)))
        keys, values = pairs[::2], pairs[1::2]
        self._expect(base.keys(mapping), keys)
        self._expect(base.values(mapping), values)
        return keys, values

    def extend(self, other: Self) -> None:
        """Also watch all that another one does."""
        self._views += other._views
        self._sizes += other._sizes
        self._children += other._children
        self.empty += other.empty
        self._counted += other._counted
        self._dicts += other._dicts
        self._names += other._names
        self._columns += other._columns
        self._instances += other._instances
        self._attributes += other._attributes

    def invalidate(self) -> None:
        """Make `intact` false from now on, since something could not be watched."""
        self.empty.append((None,))

    def add_instance(self, owner: Any) -> dict[str, Any]:
        """Watch an object's attributes, and return a copy of them."""
        attributes: dict[str, Any] = owner.__dict__
        copy = attributes.copy()
        self._instances.append(owner)
        self._attributes.append(attributes)
        self._expect(attributes.values(), copy.values())
        return copy

    def add_instances(self, owners: list[Any], attributes: list[dict[str, Any]]) -> None:
        """Watch that each object keeps its `__dict__`, but not what is in that."""
        self._instances += owners
        self._attributes += attributes

    def intact(self) -> bool:
        try:
            return (
                not any(self.empty)
                and list(map(len, self._views)) == self._sizes
                and all(map(is_, chain.from_iterable(self._views), self._children))
                and all(map(is_, map(_attributes_of, self._instances), self._attributes))
                # A dict compares its keys with `==` itself, so that is safe for them.
                and list(chain.from_iterable(self._dicts)) == self._names
                and (not self._columns or all(starmap(_has_column, self._columns)))
            )
        except Exception:  # another thread resized a container under us, or a lazy field raised
            return False
