"""The rows and columns of numbers in the evidence, from tables and from structured data alike."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from otel_agents._provenance.prose.passages import Passage
from otel_agents._provenance.prose.tables import Amount, amount_in
from otel_agents._provenance.prose.text import terms

_YEAR = re.compile(r"(?:19|20)\d\d")
_NAMES_A_RECORD = re.compile(r"(?:^|[\W_])(?:id|year|date|quarter|month|code)$", re.IGNORECASE)
_LONGEST_NAME = 60
# How many of a path's last parts may vary along a series.
_DEPTH = 3


class Cell(NamedTuple):
    value: Decimal
    is_percentage: bool
    #: The terms of its column's heading if the series is a row, and the other way round.
    name: frozenset[str]
    passage: Passage
    #: What its value is in. Empty if the source does not say.
    scales: frozenset[int]


class Series(NamedTuple):
    name: frozenset[str]
    cells: list[Cell]


class Listing(NamedTuple):
    """A list in structured data, whose items a text may count."""

    name: frozenset[str]
    length: int
    passage: Passage


def find_series(passages: Sequence[Passage]) -> list[Series]:
    found = [series for passage in passages if passage.rows for series in _in_table(passage)]
    return [series for series in (*found, *_in_data(passages)) if len(series.cells) > 1]


def find_listings(passages: Sequence[Passage]) -> list[Listing]:
    found: dict[tuple[object, ...], Listing] = {}
    for passage in passages:
        for depth, part in enumerate(passage.path):
            if depth and type(part) is int:
                place = passage.path[:depth]
                name = found[place].name if place in found else _terms_of((passage.item.id, *place[1:]))
                found[place] = Listing(name, part + 1, passage)
    tables = (Listing(p.topics, len(p.rows) - 1, p) for p in passages if p.rows)
    return [*found.values(), *tables]


def _cell(amount: Amount, name: frozenset[str], passage: Passage) -> Cell:
    scales = frozenset({1}) if amount.is_scaled else passage.scales
    return Cell(amount.value, amount.is_percentage, name, passage, scales)


def _in_table(passage: Passage) -> Iterator[Series]:
    headings: dict[int, frozenset[str]] = defaultdict(frozenset)
    columns: dict[int, list[Cell]] = defaultdict(list)
    for row in passage.rows:
        amounts = {at: amount for at, cell in enumerate(row) if at and (amount := amount_in(cell))}
        if all(_YEAR.fullmatch(row[at]) for at in amounts):
            for at, cell in enumerate(row):
                headings[at] |= terms(cell)
            continue
        name = terms(" ".join(cell for at, cell in enumerate(row) if at not in amounts))
        yield Series(name, [_cell(amount, headings[at], passage) for at, amount in amounts.items()])
        for at, amount in amounts.items():
            columns[at].append(_cell(amount, name, passage))
    yield from (Series(headings[at], cells) for at, cells in columns.items())


def _in_data(passages: Sequence[Passage]) -> Iterator[Series]:
    """Numbers whose paths differ in one part are a series. A record is named by its short texts."""
    amounts: list[tuple[Passage, Amount]] = []
    records: dict[tuple[object, ...], frozenset[str]] = defaultdict(frozenset)
    for passage in passages:
        path = passage.path
        if len(path) < 2 or len(passage.text) > _LONGEST_NAME or passage.text == path[-1]:
            continue
        if not _NAMES_A_RECORD.search(str(path[-1])) and (amount := amount_in(passage.text)):
            amounts.append((passage, amount))
        elif len(records[path[:-1]]) < _LONGEST_NAME:
            records[path[:-1]] |= terms(passage.text)
    found: dict[tuple[object, ...], Series] = {}
    for passage, amount in amounts:
        path, record = passage.path, records[passage.path[:-1]]
        for at in range(max(1, len(path) - _DEPTH), len(path)):
            is_row, key = at == len(path) - 1, (*path[:at], None, *path[at + 1 :])
            if key not in found:
                found[key] = Series(_terms_of(key[1:]) | (record if is_row else frozenset()), [])
            name = _terms_of(path[at : at + 1]) | (frozenset() if is_row else record)
            found[key].cells.append(_cell(amount, name, passage))
    yield from found.values()


def _terms_of(path: Sequence[object]) -> frozenset[str]:
    return terms(" ".join(part.replace("_", " ") for part in path if isinstance(part, str)))
