"""Tells whether any of many containers was edited, with one pass in C and no call to user code."""

from collections.abc import Callable, Collection, Iterator
from itertools import chain
from operator import attrgetter, is_not
from typing import Any

_instance_dict = attrgetter("__dict__")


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
    __slots__ = ("_children", "_dicts", "_empty", "_fixed", "_owners", "_sizes", "_views")

    def __init__(self) -> None:
        self._views: list[Collection[Any]] = []
        self._sizes: list[int] = []
        self._children: list[Any] = []
        self._empty: list[Collection[Any]] = []
        self._fixed = 0
        self._owners: list[Any] = []
        self._dicts: list[dict[str, Any]] = []

    def __len__(self) -> int:
        return len(self._children) + len(self._empty) + self._fixed

    def count(self, children: list[Any]) -> list[Any]:
        """The children of an immutable container need no watching, but add to the size."""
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
            self._empty.append(view)
        return children

    def add_instance(self, owner: Any) -> dict[str, Any]:
        """Watch an object's attributes, and return a copy of them."""
        # pydantic's validate_assignment swaps the whole __dict__.
        attributes: dict[str, Any] = owner.__dict__
        self._owners.append(owner)
        self._dicts.append(attributes)
        self.add(attributes.values())
        return attributes.copy()

    def intact(self) -> bool:
        try:
            return not (
                any(self._empty)
                or list(map(len, self._views)) != self._sizes
                or any(map(is_not, chain.from_iterable(self._views), self._children))
                or any(map(is_not, map(_instance_dict, self._owners), self._dicts))
            )
        except RuntimeError:  # another thread resized a container under us
            return False
