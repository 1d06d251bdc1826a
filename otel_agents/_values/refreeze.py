"""Takes one snapshot after another of a value, and copies only what has changed."""

from typing import Any

from otel_agents._values.diff import identical_prefix
from otel_agents._values.document import MISSING, SCALARS, Frozen
from otel_agents._values.freeze import Freezer, read_again, reader_for
from otel_agents._values.watch import Watch


class IncrementalFreezer:
    """The latest snapshot of one state key. Parts of the value that did not change keep their snapshots."""

    __slots__ = ("_freezer", "_items", "_limit", "_top", "doc", "extends", "source")

    def __init__(self) -> None:
        self.source: Any = MISSING
        self.doc: Frozen = MISSING
        #: The snapshot before, if `doc` is that list with more items at its end.
        self.extends: Frozen = None
        self._freezer: Freezer | None = None
        # The outermost container is watched apart, since reducers replace it at every step. A list needs only `_items`.
        self._top: Watch | None = None
        self._items: list[Any] = []
        self._limit = 0

    def size(self) -> int:
        return len(self._top or self._items) + len(self._freezer.watch if self._freezer else ())

    def refresh(self, value: Any, written: Freezer | None = None) -> Frozen:
        """`written` has frozen the writes that a reducer made the value from."""
        cls: type = type(value)
        self.extends = None
        reader = None if cls in SCALARS else reader_for(cls)
        if reader is None:
            self.source = self.doc = value
            self._freezer = self._top = None
            self._items = []
            return value
        freezer = self._freezer if self._freezer is not None and self._freezer.watch.intact() else None
        if freezer is not None and value is self.source and self._is_top_intact():
            return self.doc
        # Replaced containers stay in the watch, so start afresh once it has doubled, or it would grow without end.
        if freezer is None or len(freezer.watch) > self._limit:
            freezer, self._items = Freezer(), []
        if cls is list:
            if written:
                freezer.take_over(written)
            self._top, self.doc = None, self._refresh_list(freezer, value.copy())
        else:
            self._top, self._items = Watch(), []
            try:
                self.doc = reader(freezer, value, self._top)
            except Exception:
                self.doc = read_again(reader, freezer, value, self._top)
        if freezer is not self._freezer:
            self._freezer, self._limit = freezer, 2 * len(freezer.watch) + 256
        self.source = value
        return self.doc

    def freeze_related(self, value: Any) -> Frozen:
        """Freeze a value that may share parts with the key's. Valid only straight after `refresh`."""
        return self.doc if value is self.source else (self._freezer or Freezer()).freeze(value)

    def _is_top_intact(self) -> bool:
        if self._top is not None:
            return self._top.intact()
        return len(self.source) == len(self._items) == identical_prefix(self.source, self._items)

    def _refresh_list(self, freezer: Freezer, items: list[Any]) -> Frozen:
        kept, had = identical_prefix(self._items, items), len(self._items)
        self._items = items
        tail = freezer.freeze_all(items[kept:])
        if 0 < kept == had < len(items):
            self.extends = self.doc
            return [*self.doc, *tail]
        return self.doc[:kept] + tail if kept else tail
