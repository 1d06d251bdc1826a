"""Copies the rows of a table at once. Each pass over them is one call of a built-in, and so runs no Python code."""

import collections
import functools
import operator
from collections.abc import Callable, Collection, Iterable
from itertools import chain, islice, repeat
from typing import Any, NamedTuple

from otel_agents._values.document import TYPE, Recorded, Tagged, Unexplored
from otel_agents._values.garbage import garbage_collector_paused
from otel_agents._values.watch import Watch

#: From this many items on, a container is worth treating as a table.
MANY = 32
#: The sets of classes that rows can have.
ROW_KINDS = ({dict}, {list})
# The most items that a row may have on average. Larger ones may be one list that is met many times.
_ROW_SIZE = 32


class Table(NamedTuple):
    #: Shallow copies of the rows.
    copies: list[Any]
    #: The items of the copies, by column, each with a function that puts others in their places.
    columns: list[tuple[list[Any], Callable[[list[Any]], object]]]


def items_in(containers: Iterable[Collection[Any]]) -> list[Any]:
    return functools.reduce(operator.iadd, containers, [])


def _shared_names(rows: list[Any], names: list[Any]) -> list[str]:
    """The keys that each of the dicts has, in one order. Empty if they differ. `names` are the keys of them all."""
    first = list(rows[0])
    return first if len(names) == len(first) * len(rows) and names == first * len(rows) else []


def copy_rows(rows: list[Any], watch: Watch) -> Table | None:
    """`rows` are all plain lists, or all plain dicts. None if they must be frozen one by one."""
    if sum(map(len, rows)) > _ROW_SIZE * len(rows):
        return None
    if type(rows[0]) is list:
        copies = list(map(list.copy, rows))
        watch.add_lists(rows, copies, items := items_in(copies))
        return Table(copies, [(items, functools.partial(_fill_lists, copies))])
    dicts: list[Any] = list(map(dict.copy, rows))
    names = list(chain.from_iterable(dicts))
    if not {str}.issuperset(map(type, names)):
        return None
    shared = _shared_names(dicts, names)
    if TYPE in (shared or names):
        return None
    if not shared:
        watch.add_dicts(rows, dicts, names, items := list(chain.from_iterable(map(dict.values, dicts))))
        return Table(dicts, [(items, functools.partial(_fill_dicts, dicts))])
    columns = {name: list(map(operator.itemgetter(name), dicts)) for name in shared}
    watch.add_table(rows, names, columns)
    return Table(dicts, [(column, functools.partial(_fill_column, dicts, name)) for name, column in columns.items()])


def copy_table(doc: Recorded) -> list[Any] | None:
    """A deep copy of a long list whose columns each hold only plain dicts, only lists, or only leaves. Else None."""
    if type(doc) is not list or len(doc) < MANY:
        return None
    with garbage_collector_paused():
        return _copy_column(doc.copy())


def _copy_column(values: list[Any]) -> list[Any] | None:
    kinds = set(map(type, values))
    if kinds.isdisjoint((dict, list, Tagged, Unexplored)):
        return values
    if kinds not in ROW_KINDS or (table := copy_rows(values, Watch())) is None:
        return None
    for column, put_back in table.columns:
        if (copies := _copy_column(column)) is None:
            return None
        if copies is not column:
            put_back(copies)
    return table.copies


def _fill_lists(rows: list[Any], items: list[Any]) -> None:
    left = iter(items)
    for row in rows:
        row[:] = islice(left, len(row))


def _fill_dicts(rows: list[Any], items: list[Any]) -> None:
    left = iter(items)
    for row in rows:
        row.update(zip(list(row), left, strict=False))


def _fill_column(rows: list[Any], name: str, items: list[Any]) -> None:
    collections.deque(map(operator.setitem, rows, repeat(name), items), maxlen=0)
