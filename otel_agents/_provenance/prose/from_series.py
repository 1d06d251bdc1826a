"""Works a figure out from cells of one row or column: as their change, share, total or average."""

import heapq
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from otel_agents._provenance.prose import arithmetic
from otel_agents._provenance.prose.arithmetic import Result, ResultSearch
from otel_agents._provenance.prose.figures import Figure
from otel_agents._provenance.prose.named_cells import MAX_NAMED, added_up, in_units, meant, named_cells, period, score
from otel_agents._provenance.prose.series import Cell, Listing, Series

_OPERATIONS = frozenset({"change", "total", "mean", "ratio"})
_MAX_SERIES, _MAX_CELLS, _MAX_IN_FULL = 40, 24, 6


class Derivation(NamedTuple):
    result: Result
    #: Whether the sentence names its cells and its operation, and nothing speaks against it.
    is_sure: bool


def from_series(claim: Figure, hints: set[str], words: frozenset[str], series: Sequence[Series]) -> Derivation | None:
    """`words` are the sentence's terms. Cells that it names are tried first, and then ever more others."""
    hints = hints | ({"change"} if claim.trend else set())
    if not (hints & _OPERATIONS or claim.unit == "%"):
        return None
    scored = ((score(each.name, words), len(named_cells(each, words)), -at) for at, each in enumerate(series))
    best = heapq.nlargest(_MAX_SERIES, scored)
    closest = [series[-at] for _, _, at in best]
    named = [series[-at] for points, _, at in best if points and points * 3 >= best[0][0]][: 2 * MAX_NAMED]
    # A year names a column fully, but the sentence is about the row that it has words for.
    named.sort(key=lambda each: all(term.isdigit() for term in each.name & words))
    related = [series[-at] for points, cells, at in best if points or cells > 1]
    search = ResultSearch(claim)
    # The best row and the best column first: few results, so that even a small figure is told from chance.
    for some in (*([each] for each in named[:2]), named):
        if found := search.find(result for each in some for result in meant(claim, hints, words, each)):
            return Derivation(found, claim.significant_digits > 1 or some == named[:1])
    # Cells that the sentence does not name explain only a figure with many digits.
    unnamed = closest if claim.significant_digits > 2 else []
    if claim.trend and any(_is_about(each, words) for each in named):
        related, unnamed = [each for each in related if period(each.cells[-1]) and each.name & words], []
        named = [each for each in named if period(each.cells[-1])]
    for some in (*([each] for each in named[:2]), named):
        if found := search.find(result for each in some for result in _of_named(claim, hints, words, each)):
            return Derivation(found, False)
    for some, operations in ((related, hints), (unnamed, hints), (unnamed, hints | _OPERATIONS)):
        if found := search.find(result for each in some for result in _of_any(claim, operations, words, each)):
            return Derivation(found, False)
    return None


def _is_about(series: Series, words: frozenset[str]) -> bool:
    """Whether it runs through time, and the sentence has its whole name."""
    return bool(series.name and series.name <= words and period(series.cells[-1]))


def counted(claim: Figure, words: frozenset[str], listings: Iterable[Listing]) -> Result | None:
    """As in "3 reviews", for a list of three. What is counted must be in the list's name."""
    if claim.unit or claim.measure or claim.hedge or not claim.noun:
        return None
    for each in listings:
        is_named = any(word[:3] == claim.noun[:3] for word in each.name) or (each.name & words and each.length > 1)
        if each.length == claim.values[0] and is_named:
            return Result(claim.values[0], "the number of items", (), each.passage)
    return None


def _of_named(claim: Figure, hints: Collection[str], words: frozenset[str], series: Series) -> Iterator[Result]:
    named, cells = named_cells(series, words), series.cells
    if len(named) > 1:
        between = cells[cells.index(named[0]) : cells.index(named[-1]) + 1]
        pairs = list(itertools.combinations(named, 2))
        return _results(claim, hints, pairs, (between,) if "span" in hints else (*pairs, named, between, cells))
    others = itertools.combinations(cells, 2) if len(cells) <= MAX_NAMED else ((one, cells[-1]) for one in named)
    return _results(claim, hints, others, (cells,))


def _of_any(claim: Figure, hints: Collection[str], words: frozenset[str], series: Series) -> Iterator[Result]:
    cells, named = series.cells, named_cells(series, words)
    if len(cells) > _MAX_CELLS:
        return _results(claim, hints, itertools.combinations([cells[0], *named, cells[-1]], 2), (cells,))
    if len(cells) <= _MAX_IN_FULL:
        pairs = list(itertools.combinations(cells, 2))
    else:
        pairs = [*itertools.pairwise(cells), *((a, b) for a in named for b in cells if a is not b)]
    ends = itertools.combinations(range(len(cells) + 1), 2)
    return _results(
        claim, hints, pairs, (cells[a:b] for a, b in ends if 2 < b - a <= _MAX_IN_FULL or b - a == len(cells))
    )


def _results(
    claim: Figure, hints: Collection[str], pairs: Iterable[Sequence[Cell]], groups: Iterable[Sequence[Cell]]
) -> Iterator[Result]:
    """`pairs` are compared, and `groups` added up."""
    in_percent = claim.unit == "%"
    for first, second in (pair for pair in pairs if pair[0].is_percentage == pair[1].is_percentage):
        for cell, base in ((first, second), (second, first)):
            a, b, unscaled = cell.value, base.value, list[Result]()
            # Growth is counted from the earlier figure, unless the sentence looks back, as in "lower than in 2024".
            is_forward = "than" in hints or not () < period(cell) < period(base)
            if (
                in_percent
                and is_forward
                and not first.is_percentage
                and ("change" in hints or _OPERATIONS.isdisjoint(hints))
            ):
                unscaled += arithmetic.growth(a, b)
            if not claim.trend and ("ratio" in hints or (in_percent and abs(a) < abs(b))):
                unscaled += arithmetic.ratios(a, b, in_percent=in_percent)
            yield from (result._replace(passage=first.passage) for result in unscaled)
            if "change" in hints:
                yield from in_units(claim, arithmetic.difference(a, b), first)
        if "change" in hints and first.value * second.value < 0:
            yield from in_units(claim, arithmetic.difference(abs(first.value), abs(second.value)), first)
    for group in groups if "total" in hints or "mean" in hints else ():
        yield from added_up(claim, hints, group)
