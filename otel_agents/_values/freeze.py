"""Takes snapshots of live values."""

import collections
import contextlib
import functools
import json
import math
import types
from collections.abc import Callable, Iterable
from itertools import repeat
from typing import Any, Self

from otel_agents._values.atoms import describe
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

    __slots__ = ("_cross_links", "_depth", "_met", "_row_by_row", "_seen", "_unlisted", "watch")

    def __init__(self) -> None:
        self.watch = Watch()
        # By id: the container, its snapshot, and how many containers that holds, counting repeats.
        self._seen: dict[int, tuple[Any, Frozen, int]] = {}
        # The same for rows that are not in `_seen` yet. Most tables are never looked up.
        self._unlisted: list[tuple[list[Any], list[Frozen], int]] = []
        self._met = 0
        self._depth = 0
        # How often a value was cut, or one with containers in it was met again. The value is then no plain tree.
        self._cross_links = 0
        self._row_by_row = False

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
            self._cross_links += seen[2] > 1
            return self._cut(value, "cycle") if seen[1] is MISSING else seen[1]
        reader = reader_for(cls)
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
            doc = read_again(reader, self, value, self.watch)
        finally:
            self._depth -= 1
        # Objects that refer to each other can be small, and yet vast when written out as a tree.
        if self._met - met > _MAX_REPEATS and self._met - met > 16 * len(self.watch):
            doc, self._met = self._cut(value, "shared too many times"), met + 1
        self._seen[id(value)] = (value, doc, self._met - met)
        return doc

    def _cut(self, value: Any, reason: str) -> Unexplored:
        self._cross_links += 1
        return Unexplored(value, reason)

    def adopt(self, value: Any, doc: Frozen) -> None:
        """Use `doc` whenever `value` is met, instead of freezing it."""
        self._seen[id(value)] = (value, doc, 1)

    def take_over(self, other: Self) -> None:
        """Use the snapshots that another has taken, if they are few and still true."""
        # Where a value is cut depends on the way by which it was reached.
        if other._met < MANY and not (self._cross_links or other._cross_links) and other.watch.intact():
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

    def freeze_all(self, values: list[Any]) -> list[Frozen]:
        if SCALARS.issuperset(map(type, values)):
            return values
        if len(values) == 1:  # as most writes to a chat are
            return [self.freeze(values[0])]
        if self._row_by_row or not _are_many_of_one_class(values):
            return self._freeze_each(values)
        return self._freeze_table(values)

    def _freeze_table(self, values: list[Any]) -> list[Frozen]:
        """Tries it by column, with a watch that can be dropped."""
        self._list_rows()
        watch, met, known, links = self.watch, self._met, len(self._seen), self._cross_links
        added = self.watch = Watch()
        try:
            with garbage_collector_paused():
                docs = self._freeze_rows(values, 0, links)
        finally:
            self.watch = watch
        if self._cross_links == links:
            watch.extend(added)
            return docs or self._freeze_each(values)
        # By column, a cycle is cut at another place, and what each row shares is not counted. So start again.
        self._met, self._unlisted, self._row_by_row = met, [], True
        for _ in range(len(self._seen) - known):
            self._seen.popitem()
        try:
            return self._freeze_each(values)
        finally:
            self._row_by_row = False

    def _freeze_each(self, values: list[Any]) -> list[Frozen]:
        freeze = self.freeze
        return [value if type(value) in SCALARS else freeze(value) for value in values]

    def _freeze_rows(self, rows: list[Any], level: int, links: int) -> list[Frozen] | None:
        """Copies many small containers of one class a column at a time, with no Python code for each.

        `level` is how far inside a table they lie. It gives up once there are more cross links than `links`.
        """
        if level == _TABLE_LEVELS or self._depth >= _MAX_DEPTH:
            return None
        # A row that is met twice must be frozen once, or a graph of objects would be written out as a vast tree.
        sample = rows[:: len(rows) // MANY]
        if len({id(row) for row in sample if id(row) not in self._seen}) < len(sample):
            return None
        if (table := copy_rows(rows, self.watch)) is None:
            return None
        met = self._met
        self._met += len(rows)
        self._depth += 1
        try:
            for column, put_back in table.columns:
                if not SCALARS.issuperset(map(type, column)):
                    docs = self._freeze_rows(column, level + 1, links) if _are_many_of_one_class(column) else None
                    if self._cross_links == links:
                        put_back(docs or self._freeze_each(column))
                    if self._cross_links > links:
                        return None
        finally:
            self._depth -= 1
        self._unlisted.append((rows, table.copies, math.ceil((self._met - met) / len(rows))))
        return table.copies

    def _list_rows(self) -> None:
        while self._unlisted:
            rows, docs, size = self._unlisted.pop()
            self._seen.update(zip(map(id, rows), zip(rows, docs, repeat(size)), strict=True))


def _are_many_of_one_class(values: list[Any]) -> bool:
    return len(values) >= MANY and len(set(map(type, values))) == 1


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


_Reader = Callable[[Freezer, Any, Watch], Frozen]


def read_again(reader: _Reader, freezer: Freezer, value: Any, watch: Watch) -> Frozen:
    """For a value whose reading raised. Another thread may have resized it, or a lazy field may raise every time."""
    watch.invalidate()
    for _ in range(_MAX_TRIES):
        with contextlib.suppress(Exception):
            return reader(freezer, value, watch)
    return Unexplored(value, UNREADABLE)


@functools.lru_cache(maxsize=1024)
def reader_for(cls: type) -> _Reader | None:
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
    doc.update(freezer.freeze_members(fields))
    doc.origin = origin
    return doc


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
