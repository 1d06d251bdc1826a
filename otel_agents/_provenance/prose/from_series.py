"""Works a figure out from cells of one row or column: as their change, share, total or average."""

import heapq
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from otel_agents._provenance.prose import arithmetic
from otel_agents._provenance.prose.arithmetic import Result, ResultSearch
from otel_agents._provenance.prose.figures import Figure
from otel_agents._provenance.prose.series import Cell, Listing, Series

_OPERATIONS = frozenset({"change", "total", "mean", "ratio"})
_MAX_NAMED, _MAX_SERIES, _MAX_CELLS, _MAX_IN_FULL = 4, 40, 24, 6
_NEGLIGIBLE = Decimal("0.02")


class Derivation(NamedTuple):
    result: Result
    #: Whether the sentence names its cells and its operation, and nothing speaks against it.
    is_sure: bool


def from_series(claim: Figure, hints: set[str], words: frozenset[str], series: Sequence[Series]) -> Derivation | None:
    """`words` are the sentence's terms. Cells that it names are tried first, and then ever more others."""
    hints = hints & _OPERATIONS | ({"change"} if claim.trend else set())
    if not (hints or claim.unit == "%"):
        return None
    scored = ((_score(each.name, words), len(_named(each, words)), -at) for at, each in enumerate(series))
    best = heapq.nlargest(_MAX_SERIES, scored)
    closest = [series[-at] for _, _, at in best]
    named = [series[-at] for score, _, at in best if score and score * 3 >= best[0][0]][: 2 * _MAX_NAMED]
    # A year names a column fully, but the sentence is about the row that it has words for.
    named.sort(key=lambda each: all(term.isdigit() for term in each.name & words))
    related = [series[-at] for score, cells, at in best if score or cells > 1]
    search = ResultSearch(claim)
    # The best row and the best column first: few results, so that even a small figure is told from chance.
    for some in (*([each] for each in named[:2]), named):
        if found := search.find(result for each in some for result in _of_named(claim, hints, words, each)):
            is_sure = search.chance <= _NEGLIGIBLE and not any(_opposes(claim, found, each) for each in some)
            return Derivation(found, is_sure and claim.significant_digits > 1)
    # Cells that the sentence does not name explain only a figure with many digits.
    unnamed = closest if claim.significant_digits > 2 else []
    for some, operations in ((related, hints), (unnamed, hints), (unnamed, _OPERATIONS)):
        if found := search.find(result for each in some for result in _of_any(claim, operations, words, each)):
            return Derivation(found, False)
    return None


def counted(claim: Figure, words: frozenset[str], listings: Iterable[Listing]) -> Result | None:
    """As in "3 reviews", for a list of three. What is counted must be in the list's name."""
    if claim.unit or claim.measure or claim.hedge or not claim.noun:
        return None
    for each in listings:
        is_named = any(word[:3] == claim.noun[:3] for word in each.name) or (each.name & words and each.length > 1)
        if each.length == claim.values[0] and is_named:
            return Result(claim.values[0], "the number of items", (), each.passage)
    return None


def _score(name: frozenset[str], words: frozenset[str]) -> float:
    """High if the sentence has many of the name's terms, and the name few others."""
    return len(name & words) ** 2 / len(name) if name else 0


def _named(series: Series, words: frozenset[str]) -> list[Cell]:
    scores = [(score, at) for at, cell in enumerate(series.cells) if (score := _score(cell.name, words))]
    best = heapq.nlargest(_MAX_NAMED, scores)
    return [series.cells[at] for at in sorted(at for score, at in best if score * 3 >= best[0][0])]


def _of_named(claim: Figure, hints: Collection[str], words: frozenset[str], series: Series) -> Iterator[Result]:
    named, cells = _named(series, words), series.cells
    if len(named) > 1:
        between = cells[cells.index(named[0]) : cells.index(named[-1]) + 1]
        return _results(claim, hints, itertools.combinations(named, 2), (named, between, cells))
    pairs = itertools.combinations(cells, 2) if len(cells) <= _MAX_NAMED else ((one, cells[-1]) for one in named)
    return _results(claim, hints, pairs, (cells,))


def _of_any(claim: Figure, hints: Collection[str], words: frozenset[str], series: Series) -> Iterator[Result]:
    cells, named = series.cells, _named(series, words)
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
    in_percent, pairs = claim.unit == "%", [pair for pair in pairs if pair[0].is_percentage == pair[1].is_percentage]
    for first, second in pairs:
        for a, b in ((first.value, second.value), (second.value, first.value)):
            unscaled: list[Result] = []
            if in_percent and not first.is_percentage and (not hints or "change" in hints):
                unscaled += arithmetic.growth(a, b)
            if "ratio" in hints if not in_percent else abs(a) < abs(b) or "ratio" in hints:
                unscaled += arithmetic.ratios(a, b, in_percent=in_percent)
            yield from (result._replace(passage=first.passage) for result in unscaled)
            if "change" in hints:
                yield from _in_units(claim, arithmetic.difference(a, b), first)
        if "change" in hints and first.value * second.value < 0:
            yield from _in_units(claim, arithmetic.difference(abs(first.value), abs(second.value)), first)
    if "total" in hints or "mean" in hints:
        for group in (*pairs, *groups):
            values = [cell.value for cell in group if cell.is_percentage == group[0].is_percentage]
            for hint, operation in (("total", arithmetic.total), ("mean", arithmetic.mean)):
                yield from _in_units(claim, operation(values), group[0]) if hint in hints and values[1:] else ()


def _in_units(claim: Figure, result: Result, cell: Cell) -> Iterator[Result]:
    """A result in the cell's own unit, as the claim would give it."""
    if claim.unit == "%":
        scales = {1} if cell.is_percentage or "%" in cell.passage.text or cell.passage.has_bare_percentages else set()
    elif cell.is_percentage:
        scales = set() if claim.is_money or claim.scale != 1 else {1}
    elif claim.scale == 1:
        scales = {1, *cell.scales}
    else:
        scales = set(cell.scales) or {1, int(claim.scale)}
    return (result._replace(value=result.value * scale, passage=cell.passage) for scale in scales)


def _opposes(claim: Figure, result: Result, series: Series) -> bool:
    """Whether the sentence gives a direction, and the years of this series do not bear it out."""
    cells = [cell for cell in series.cells if cell.value in result.operands]
    if not claim.trend or "−" not in result.formula or len(cells) < 2:
        return False
    years = {max((term for term in cell.name if len(term) == 4 and term.isdigit()), default=""): cell for cell in cells}
    return len(years) < 2 or "" in years or (years[max(years)].value - years[min(years)].value) * claim.trend < 0
