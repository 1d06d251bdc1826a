"""Tells whether any of many containers was edited, by the identity of what they hold.

`==` would be quicker, but it calls a changed item's `__eq__`, which is the user's code, and takes 1 for True.
"""

from collections.abc import Callable, Collection, Iterator
from gc import get_referents
from itertools import chain
from operator import is_not
from typing import Any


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

    __slots__ = ("_attributes", "_children", "_fixed", "_instances", "_sizes", "_views", "empty")

    def __init__(self) -> None:
        self._views: list[Collection[Any]] = []
        self._sizes: list[int] = []
        self._children: list[Any] = []
        #: Containers that were empty when frozen. One that is no longer empty was edited.
        self.empty: list[Collection[Any]] = []
        self._fixed = 0
        self._instances: list[Any] = []
        self._attributes: list[Any] = []

    def __len__(self) -> int:
        return len(self._children) + len(self._attributes) + len(self.empty) + self._fixed

    def count(self, children: list[Any]) -> list[Any]:
        """Count an immutable container's children in `len(self)`, and return them. They need no watching."""
        self._fixed += len(children)
        return children

    def add(self, view: Collection[Any]) -> list[Any]:
        """Start watching a view, and return the children that it has now."""
        children = list(view)
        if children:
            self._views.append(view)
            self._sizes.append(len(children))
            self._children += children
        else:
            self.empty.append(view)
        return children

    def expect(self, view: Collection[Any], children: Collection[Any]) -> None:
        """Start watching a view whose children were just copied."""
        self._views.append(view)
        self._sizes.append(len(children))
        self._children += children

    def add_mapping(self, base: Any, mapping: Any) -> tuple[list[Any], list[Any]]:
        """Start watching a dict, and return its keys and values. Both are read at once, as a thread may edit it."""
        pairs = list(chain.from_iterable(base.items(mapping)))
        keys, values = pairs[::2], pairs[1::2]
        self.expect(base.keys(mapping), keys)
        self.expect(base.values(mapping), values)
        return keys, values

    def invalidate(self) -> None:
        """Make `intact` false from now on, since something could not be watched."""
        self.empty.append((None,))

    def add_instance(self, owner: Any) -> dict[str, Any]:
        """Watch an object's attributes, and return a copy of them."""
        attributes: dict[str, Any] = owner.__dict__
        # The owner too, since pydantic's validate_assignment swaps the whole __dict__.
        self._instances += (owner, attributes)
        self._attributes += _read_instances(owner, attributes)
        return attributes.copy()

    def intact(self) -> bool:
        try:
            if any(self.empty):
                return False
            if self._instances:
                attributes = _read_instances(*self._instances)
                if len(attributes) != len(self._attributes) or any(map(is_not, attributes, self._attributes)):
                    return False
            views = self._views
            return not views or (
                list(map(len, views)) == self._sizes
                and not any(map(is_not, chain.from_iterable(views), self._children))
            )
        except Exception:  # another thread resized a container under us, or a lazy field raised
            return False


def _walk_instances(*pairs: Any) -> list[Any]:
    return [item for owner in pairs[::2] for item in (owner.__dict__, *owner.__dict__.values())]


def _collector_sees_all() -> bool:
    """Whether `gc.get_referents` lists every attribute. It is several times faster, but does not promise to."""
    probe = LiveView(list)
    leaves = {"text": "a leaf", "number": 7, "nothing": None}
    probe.__dict__.update(leaves)
    seen = set(map(id, get_referents(probe, probe.__dict__)))
    return seen.issuperset(map(id, (probe.__dict__, *leaves.values())))


_read_instances = get_referents if _collector_sees_all() else _walk_instances
