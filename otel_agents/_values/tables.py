"""Copies the rows of a table at once. Each pass over them is one call of a built-in, and so runs no Python code."""

import collections
import functools
import operator
from collections.abc import Callable, Collection, Iterable
from itertools import chain, islice, repeat
from typing import Any, NamedTuple

from otel_agents._values.document import ITEMS, TYPE, Tagged
from otel_agents._values.record_classes import RecordClass, record_class
from otel_agents._values.watch import LiveView, Watch

#: From this many items on, a container is worth treating as a table.
MANY = 32
# The most items that a row may have on average. Larger ones may be one list that is met many times.
_ROW_SIZE = 32


class Table(NamedTuple):
    #: Shallow copies of the rows, in the form of their snapshots.
    copies: list[Any]
    #: The items of the copies, by column, each with a function that puts others in their places.
    columns: list[tuple[list[Any], Callable[[list[Any]], object]]]


def items_in(containers: Iterable[Collection[Any]]) -> list[Any]:
    return functools.reduce(operator.iadd, containers, [])


def for_each(function: Callable[..., object], *arguments: Iterable[Any]) -> None:
    collections.deque(map(function, *arguments), maxlen=0)


def column_of(rows: list[Any], name: str) -> list[Any]:
    return list(map(operator.itemgetter(name), rows))


def attribute_of(rows: list[Any], name: str) -> list[Any]:
    return list(map(operator.attrgetter(name), rows))


def all_have_keys(rows: list[Any], names: Collection[str]) -> bool:
    """Whether each of the dicts has just these keys, in this order."""
    return list(chain.from_iterable(rows)) == list(names) * len(rows)


def copy_rows(rows: list[Any], watch: Watch) -> Table | None:
    """`rows` are all of one class. None if they must be frozen one by one."""
    cls: Any = type(rows[0])
    try:
        if cls is dict or cls is list or cls is tuple:
            copy = _copy_dicts if cls is dict else _copy_lists if cls is list else _copy_tuples
            return copy(rows, watch) if sum(map(len, rows)) <= _ROW_SIZE * len(rows) else None
        record = record_class(cls)
        return record and _copy_records(rows, record, watch)
    except Exception:  # such as a field that is not set. One by one, only that row is affected.
        return None


def _copy_lists(rows: list[Any], watch: Watch) -> Table:
    copies = list(map(list.copy, rows))
    watch.add_lists(rows, copies, items := items_in(copies))
    return Table(copies, [(items, functools.partial(_fill_lists, copies))])


def _copy_tuples(rows: list[Any], watch: Watch) -> Table:
    lists: list[Any] = list(map(list, rows))
    docs = _tagged(rows, {TYPE: "tuple"}, {ITEMS: lists})
    return Table(docs, [(watch.count(items_in(lists)), functools.partial(_fill_lists, lists))])


def _copy_dicts(rows: list[Any], watch: Watch) -> Table | None:
    copies: list[Any] = list(map(dict.copy, rows))
    names, first = list(chain.from_iterable(copies)), list(copies[0])
    if not {str}.issuperset(map(type, names)):
        return None
    is_uniform = len(names) == len(first) * len(rows) and names == first * len(rows)
    if TYPE in (first if is_uniform else names):
        return None
    if not (first and is_uniform):
        watch.add_dicts(rows, copies, names, items := list(chain.from_iterable(map(dict.values, copies))))
        return Table(copies, [(items, functools.partial(_fill_dicts, copies))])
    watch.add_table(rows, names, columns := {name: column_of(copies, name) for name in first})
    return _by_column(copies, columns)


def _copy_records(rows: list[Any], record: RecordClass, watch: Watch) -> Table | None:
    kind, names = record.header[TYPE], record.fields
    # Most of a message's fields are empty containers, which are quicker to watch one by one.
    if kind == "message" or not 0 < len(names) <= _ROW_SIZE:
        return None
    if kind == "namedtuple":
        by_position = zip(*map(tuple.__iter__, rows), strict=True)
        columns = {name: watch.count(list(values)) for name, values in zip(names, by_position, strict=True)}
    elif not hasattr(rows[0], "__dict__"):
        columns = {name: watch.add(LiveView(functools.partial(attribute_of, rows, name))) for name in names}
    else:
        attributes = attribute_of(rows, "__dict__")
        if not all_have_keys(attributes, names) or (kind == "model" and not all_lack(rows, "__pydantic_extra__")):
            return None
        columns = {name: column_of(attributes, name) for name in names}
        watch.add_instances(rows, attributes)
        watch.add_table(attributes, list(names) * len(rows), columns)
    return _by_column(_tagged(rows, record.header, columns), columns)


def all_lack(rows: list[Any], attribute: str) -> bool:
    return all(map(operator.is_, attribute_of(rows, attribute), repeat(None)))


def _tagged(origins: list[Any], header: dict[str, Any], columns: dict[str, list[Any]]) -> list[Any]:
    docs = list(map(Tagged, repeat(header, len(origins))))
    for_each(setattr, docs, repeat("origin"), origins)
    for name, column in columns.items():
        _fill_column(docs, name, column)
    return docs


def _by_column(copies: list[Any], columns: dict[str, list[Any]]) -> Table:
    return Table(copies, [(column, functools.partial(_fill_column, copies, name)) for name, column in columns.items()])


def _fill_lists(rows: list[Any], items: list[Any]) -> None:
    for_each(operator.setitem, rows, repeat(slice(None)), map(islice, repeat(iter(items)), map(len, rows)))


def _fill_dicts(rows: list[Any], items: list[Any]) -> None:
    left = iter(items)
    for row in rows:
        row.update(zip(list(row), left, strict=False))


def _fill_column(rows: list[Any], name: str, items: list[Any]) -> None:
    for_each(operator.setitem, rows, repeat(name), items)
