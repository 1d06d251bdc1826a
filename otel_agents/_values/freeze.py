"""Takes snapshots of live values. A second one of the same value copies only what changed."""

import collections
import contextlib
import functools
import json
import types
from collections.abc import Callable, Iterable
from itertools import repeat
from typing import Any, Self

from otel_agents._values.atoms import describe
from otel_agents._values.diff import identical_prefix
from otel_agents._values.document import (
    CLASS,
    ITEMS,
    MISSING,
    SCALARS,
    TYPE,
    UNREADABLE,
    Frozen,
    KeyName,
    Tagged,
    Unexplored,
    class_name,
)
from otel_agents._values.garbage import garbage_collector_paused
from otel_agents._values.record_classes import SEQUENCE_TYPES, header_of, record_class
from otel_agents._values.tables import MANY, copy_rows
from otel_agents._values.watch import LiveView, Watch

_MAX_DEPTH = 48
_MAX_REPEATS = 4096
_MAX_TRIES = 2
# The rows of a table are copied in bulk down to this many levels.
_TABLE_LEVELS = 3
_ONLY_STR = frozenset({str})
_MAPPING_TYPES: dict[type, str] = {
    dict: "dict",
    collections.OrderedDict: "ordereddict",
    collections.defaultdict: "defaultdict",
    collections.Counter: "counter",
}


class Freezer:
    """Freezes each container once, however often it is met. Valid for as long as `watch` is intact."""

    __slots__ = ("_depth", "_has_cut", "_met", "_seen", "_unlisted", "watch")

    def __init__(self) -> None:
        self.watch = Watch()
        # By id: the container, its snapshot, and how many containers that holds, counting repeats.
        self._seen: dict[int, tuple[Any, Frozen, int]] = {}
        # Rows and their snapshots that are not in `_seen` yet. Most tables are never looked up.
        self._unlisted: list[tuple[list[Any], list[Frozen]]] = []
        self._met = 0
        self._depth = 0
        self._has_cut = False

    def freeze(self, value: Any) -> Frozen:
        cls: type = type(value)
        if cls in SCALARS:
            return value
        if (cls is dict or cls is list) and not value:
            self.watch.empty.append(value)
            return cls()
        if self._unlisted:
            self._list_rows()
        if seen := self._seen.get(id(value)):
            self._met += seen[2]
            return self._cut(value, "cycle") if seen[1] is MISSING else seen[1]
        reader = _reader_for(cls)
        if reader is None:
            return value
        if self._depth >= _MAX_DEPTH:
            return self._cut(value, "too deep")
        self._seen[id(value)] = (value, MISSING, 1)
        self._depth += 1
        met = self._met
        self._met += 1
        try:
            doc = reader(self, value, self.watch)
        except Exception:
            doc = _read_again(reader, self, value, self.watch)
        finally:
            self._depth -= 1
        # Objects that refer to each other can be small, and yet vast when written out as a tree.
        if self._met - met > _MAX_REPEATS and self._met - met > 16 * len(self.watch):
            doc, self._met = self._cut(value, "shared too many times"), met + 1
        self._seen[id(value)] = (value, doc, self._met - met)
        return doc

    def _cut(self, value: Any, reason: str) -> Unexplored:
        self._has_cut = True
        return Unexplored(value, reason)

    def adopt(self, value: Any, doc: Frozen) -> None:
        """Use `doc` whenever `value` is met, instead of freezing it."""
        self._seen[id(value)] = (value, doc, 1)

    def take_over(self, other: Self) -> None:
        """Use the snapshots that another has taken, if they are few and still true."""
        # Where a value is cut depends on the way by which it was reached.
        if other._met < MANY and not other._has_cut and other.watch.intact():
            self._seen.update(other._seen)
            self.watch.extend(other.watch)

    def freeze_members(self, doc: dict[str, Any]) -> Frozen:
        """Puts snapshots in the place of the live members of `doc`, which is a copy."""
        for name, item in doc.items():
            cls = type(item)
            if cls in SCALARS:
                continue
            # A shortcut for what `freeze` would do, since a message has several empty members.
            if (cls is dict or cls is list) and not item:
                self.watch.empty.append(item)
                doc[name] = cls()
            else:
                doc[name] = self.freeze(item)
        return doc

    def freeze_all(self, values: list[Any], level: int = 0) -> list[Frozen]:
        """`level` is how far inside the rows of a table the values lie."""
        if SCALARS.issuperset(map(type, values)):
            return values
        if len(values) >= MANY and level < _TABLE_LEVELS and not self._has_cut and len(set(map(type, values))) == 1:
            with garbage_collector_paused():
                if docs := self._freeze_rows(values, level):
                    return docs
        freeze = self.freeze
        return [value if type(value) in SCALARS else freeze(value) for value in values]

    def _freeze_rows(self, rows: list[Any], level: int) -> list[Frozen] | None:
        """Copies many small containers of one class a column at a time, with no Python code for each."""
        if not level:
            self._list_rows()
        # A row that is met twice must be frozen once, or a graph of objects would be written out as a vast tree.
        sample = rows[:: len(rows) // MANY]
        if len({id(row) for row in sample if id(row) not in self._seen}) < len(sample):
            return None
        if self._depth >= _MAX_DEPTH or (table := copy_rows(rows, self.watch)) is None:
            return None
        met, known = self._met, len(self._seen)
        self._met += len(rows)
        self._depth += 1
        try:
            for column, put_back in table.columns:
                if (docs := self.freeze_all(column, level + 1)) is not column:
                    put_back(docs)
        finally:
            self._depth -= 1
        # Row by row, a cycle is cut at another place, and a later snapshot would seem to show an edit.
        if self._has_cut:
            self._met, self._unlisted = met, []
            for _ in range(len(self._seen) - known):
                self._seen.popitem()
            return None
        self._unlisted.append((rows, table.copies))
        return table.copies

    def _list_rows(self) -> None:
        while self._unlisted:
            rows, docs = self._unlisted.pop()
            self._seen.update(zip(map(id, rows), zip(rows, docs, repeat(1)), strict=True))


def freeze(value: Any) -> Frozen:
    """A snapshot that is taken once. A few plain containers, as most such values are, need no `Freezer`."""
    if type(value) in SCALARS:
        return value
    copies: list[Any] = [[value]]
    for doc in copies:
        for slot, item in doc.items() if type(doc) is dict else enumerate(doc):
            cls = type(item)
            if cls in SCALARS:
                continue
            is_plain = cls is list or (cls is dict and _ONLY_STR.issuperset(map(type, item)) and TYPE not in item)
            if not is_plain or len(item) >= MANY or len(copies) >= MANY:
                return Freezer().freeze(value)
            copies.append(item.copy())
            doc[slot] = copies[-1]
    return copies[0][0]


class IncrementalFreezer:
    """The latest snapshot of one state key. Parts of the value that did not change keep their snapshots."""

    __slots__ = ("_freezer", "_items", "_limit", "_top", "doc", "extends", "source")

    def __init__(self) -> None:
        self.source: Any = MISSING
        self.doc: Frozen = MISSING
        #: The snapshot before, if `doc` is that list with more items at its end.
        self.extends: Frozen = None
        self._freezer: Freezer | None = None
        # The outermost container has a watch of its own, since reducers replace it at every step.
        self._top: Watch | None = None
        self._items: list[Any] = []
        self._limit = 0

    def size(self) -> int:
        return len(self._top or ()) + len(self._freezer.watch if self._freezer else ())

    def refresh(self, value: Any, written: Freezer | None = None) -> Frozen:
        """`written` has frozen the writes that a reducer made the value from."""
        cls: type = type(value)
        self.extends = None
        reader = None if cls in SCALARS else _reader_for(cls)
        if reader is None:
            self.source = self.doc = value
            self._freezer = self._top = None
            self._items = []
            return value
        freezer = self._freezer if self._freezer is not None and self._freezer.watch.intact() else None
        if freezer is not None and value is self.source and self._top is not None and self._top.intact():
            return self.doc
        # Replaced containers stay in the watch, so start afresh once it has doubled, or it would grow without end.
        if freezer is None or len(freezer.watch) > self._limit:
            freezer, self._items = Freezer(), []
        self._top = Watch()
        if cls is list:
            if written:
                freezer.take_over(written)
            self.doc = self._refresh_list(freezer, self._top.add(value))
        else:
            self._items = []
            try:
                self.doc = reader(freezer, value, self._top)
            except Exception:
                self.doc = _read_again(reader, freezer, value, self._top)
        if freezer is not self._freezer:
            self._freezer, self._limit = freezer, 2 * len(freezer.watch) + 256
        self.source = value
        return self.doc

    def freeze_related(self, value: Any) -> Frozen:
        """Freeze a value that may share parts with the key's. Valid only straight after `refresh`."""
        return self.doc if value is self.source else (self._freezer or Freezer()).freeze(value)

    def _refresh_list(self, freezer: Freezer, items: list[Any]) -> Frozen:
        kept = identical_prefix(self._items, items)
        if 0 < kept == len(self._items) < len(items):
            self.extends = self.doc
        self._items = items
        tail = freezer.freeze_all(items[kept:])
        return self.doc[:kept] + tail if kept else tail


_Reader = Callable[[Freezer, Any, Watch], Frozen]


def _read_again(reader: _Reader, freezer: Freezer, value: Any, watch: Watch) -> Frozen:
    """For a value whose reading raised. Another thread may have resized it, or a lazy field may raise every time."""
    watch.invalidate()
    for _ in range(_MAX_TRIES):
        with contextlib.suppress(Exception):
            return reader(freezer, value, watch)
    return Unexplored(value, UNREADABLE)


@functools.lru_cache(maxsize=1024)
def _reader_for(cls: type) -> _Reader | None:
    """How to open a container of this class, or None for a leaf."""
    try:
        return _find_reader(cls)
    except Exception:  # a metaclass that raises for what it lacks
        return None


def _find_reader(cls: Any) -> _Reader | None:
    if cls is list:
        return lambda freezer, value, watch: freezer.freeze_all(watch.add(value))
    if cls is dict:
        return _read_dict
    if issubclass(cls, dict):
        return _read_mapping
    if record := record_class(cls):
        read = {"namedtuple": _read_namedtuple, "dataclass": _read_dataclass}.get(record.header[TYPE], _read_model)
        return functools.partial(read, *record)
    if base := next((base for base in SEQUENCE_TYPES if issubclass(cls, base)), None):
        return functools.partial(_read_sequence, base)
    if cls is types.SimpleNamespace:
        return functools.partial(_read_namespace, header_of("namespace", cls))
    return None


def _tag(origin: Any, header: dict[str, Any], names: Iterable[str], docs: Iterable[Frozen]) -> Tagged:
    doc = Tagged(header)
    doc.update(zip(names, docs, strict=False))
    doc.origin = origin
    return doc


def _record(freezer: Freezer, origin: Any, header: dict[str, Any], fields: dict[str, Any]) -> Frozen:
    doc = Tagged(header)
    doc.update(fields)
    doc.origin = origin
    return freezer.freeze_members(doc)


def _read_dict(freezer: Freezer, value: Any, watch: Watch) -> Frozen:
    # Keys first, since copying a dict can compare them.
    if not _ONLY_STR.issuperset(map(type, value)) or TYPE in value:
        return _read_mapping(freezer, value, watch)
    doc = value.copy()
    watch.add_dict(value, doc)
    if len(doc) < MANY:
        return freezer.freeze_members(doc)
    return dict(zip(doc, freezer.freeze_all(list(doc.values())), strict=True))


def _read_mapping(freezer: Freezer, value: Any, watch: Watch) -> Frozen:
    cls = type(value)
    base: Any = collections.OrderedDict if issubclass(cls, collections.OrderedDict) else dict
    keys, values = watch.add_mapping(base, value)
    docs = freezer.freeze_all(values)
    names: dict[str, None] = {}
    for key in keys:
        text = json.dumps(freeze(key), ensure_ascii=False, separators=(",", ":"), default=describe)
        # Unknown objects of one class all have the same text.
        name = KeyName(f"{text}#{len(names)}" if text in names else text)
        name.key = key
        names[name] = None
    header = {TYPE: _MAPPING_TYPES[cls]} if cls in _MAPPING_TYPES else {TYPE: "dict", CLASS: class_name(cls)}
    return _tag(value, header, names, docs)


def _read_sequence(base: Any, freezer: Freezer, value: Any, watch: Watch) -> Frozen:
    header: dict[str, Any] = {TYPE: base.__name__}
    if type(value) is base:
        items = watch.count(list(value)) if base is tuple or base is frozenset else watch.add(value)
    else:
        header[CLASS] = class_name(type(value))
        items = watch.add(LiveView(lambda: list(base.__iter__(value))))
    if (base is set or base is frozenset) and set(map(type, items)) in ({str}, {int}):
        items.sort()
    if type(value) is collections.deque and value.maxlen is not None:
        header["$maxlen"] = value.maxlen
    return _tag(value, header, (ITEMS,), (freezer.freeze_all(items),))


def _read_namedtuple(
    header: dict[str, Any], names: tuple[str, ...], freezer: Freezer, value: Any, watch: Watch
) -> Frozen:
    return _tag(value, header, names, freezer.freeze_all(watch.count(list(tuple.__iter__(value)))))


def _read_model(header: dict[str, Any], names: tuple[str, ...], freezer: Freezer, value: Any, watch: Watch) -> Frozen:
    fields = watch.add_instance(value)
    if len(fields) != len(names):  # a cached_property, or a partly constructed model
        fields = {name: fields[name] for name in names if name in fields}
    extra = getattr(value, "__pydantic_extra__", None)
    if type(extra) is dict and not extra:
        watch.empty.append(extra)
    elif type(extra) is dict:
        pairs = zip(*watch.add_mapping(dict, extra), strict=True)
        fields.update((name, item) for name, item in pairs if type(name) is str and name[:1] != "$")
    return _record(freezer, value, header, fields)


def _read_dataclass(
    header: dict[str, Any], names: tuple[str, ...], freezer: Freezer, value: Any, watch: Watch
) -> Frozen:
    if hasattr(value, "__dict__") and all(map(value.__dict__.__contains__, names)):
        fields = watch.add_instance(value)
        return _record(freezer, value, header, {name: fields[name] for name in names})
    slots = watch.add(LiveView(lambda: [getattr(value, name, MISSING) for name in names]))
    fields = {name: item for name, item in zip(names, slots, strict=True) if item is not MISSING}
    return _record(freezer, value, header, fields)


def _read_namespace(header: dict[str, Any], freezer: Freezer, value: Any, watch: Watch) -> Frozen:
    watch.add(value.__dict__)
    fields = {name: item for name, item in watch.add_instance(value).items() if name[:1] != "$"}
    return _record(freezer, value, header, fields)
