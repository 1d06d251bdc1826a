"""The cells of a row or column that a sentence names, and the arithmetic on them that it plainly means."""

import heapq
import re
from collections.abc import Collection, Iterator, Sequence
from decimal import Decimal

from otel_agents._provenance.prose import arithmetic
from otel_agents._provenance.prose.arithmetic import Result
from otel_agents._provenance.prose.figures import Figure
from otel_agents._provenance.prose.series import Cell, Series

MAX_NAMED = 4
_PERIOD = re.compile(r"(?:19|20)\d\d|[QH][1-4]")
_TOTAL = frozenset({"total"})


def score(name: frozenset[str], words: frozenset[str]) -> float:
    """High if the sentence has many of the name's terms, and the name few others."""
    return len(name & words) ** 2 / len(name) if name else 0


def named_cells(series: Series, words: frozenset[str]) -> list[Cell]:
    scores = [(points, at) for at, cell in enumerate(series.cells) if (points := score(cell.name, words))]
    best = heapq.nlargest(MAX_NAMED, scores)
    return [series.cells[at] for at in sorted(at for points, at in best if points * 3 >= best[0][0])]


def period(cell: Cell) -> tuple[str, ...]:
    """Its year and quarter, which sort in time. Empty if it has neither."""
    return tuple(sorted(term for term in cell.name if _PERIOD.fullmatch(term)))


def meant(claim: Figure, hints: Collection[str], words: frozenset[str], series: Series) -> Iterator[Result]:
    """A figure that agrees with one of these is right, and does not merely look computed."""
    named = named_cells(series, words)
    if "change" in hints:
        yield from _changes(claim, named, series.cells)
    if claim.trend:
        return
    parts, chosen = ([cell for cell in cells if cell.name != _TOTAL] for cells in (series.cells, named))
    if "ratio" in hints or (claim.unit == "%" and "change" not in hints):
        yield from _shares(claim, named, parts if len(parts) == len(series.cells) else [])
    if len(chosen) == 2 and "span" in hints:
        chosen = parts[parts.index(chosen[0]) : parts.index(chosen[1]) + 1]
    group = chosen or parts
    if len({cell.is_percentage for cell in group}) == 1:
        yield from added_up(claim, hints, group)


def added_up(claim: Figure, hints: Collection[str], group: Sequence[Cell]) -> Iterator[Result]:
    """The total and the mean of the cells that are like the first, as far as the sentence speaks of either."""
    values = [cell.value for cell in group if cell.is_percentage == group[0].is_percentage]
    for hint, operation in (("total", arithmetic.total), ("mean", arithmetic.mean)):
        if hint in hints and len(values) > 1:
            yield from in_units(claim, operation(values), group[0])


def _changes(claim: Figure, named: Sequence[Cell], cells: Sequence[Cell]) -> Iterator[Result]:
    if len(named) == 1 and period(named[0]):
        earlier = [cell for cell in cells if () < period(cell) < period(named[0])]
        named = [*named, *heapq.nlargest(1, earlier, key=period)]
    latest = sorted(cells, key=period)[-2:] if all(map(period, cells)) else cells
    pair = sorted(named or latest, key=period)
    if len(pair) != 2 or pair[0].is_percentage != pair[1].is_percentage:
        return
    old, new = pair
    is_dated = () < period(old) < period(new)
    if claim.trend and not (is_dated and (new.value - old.value) * claim.trend > 0):
        return
    ordered = (new.value, old.value) if is_dated else (max(new.value, old.value), min(new.value, old.value))
    yield from in_units(claim, arithmetic.difference(*ordered), new)
    if is_dated and claim.unit == "%" and not re.search("point|pp|点", claim.text):
        yield from (result._replace(passage=new.passage) for result in arithmetic.growth(*ordered))


def _shares(claim: Figure, named: Sequence[Cell], parts: Sequence[Cell]) -> Iterator[Result]:
    """`parts` are the cells that add up to a whole which the series does not give."""
    in_percent = claim.unit == "%"
    if len(named) == 2:
        small, large = sorted((cell.value for cell in named), key=abs)
        for pair in ((small, large),) if in_percent else ((small, large), (large, small)):
            yield from (it._replace(passage=named[0].passage) for it in arithmetic.ratios(*pair, in_percent=in_percent))
    elif len(named) == 1 and in_percent and parts and all(cell.value >= 0 and not cell.is_percentage for cell in parts):
        yield from arithmetic.share(named[0].value, [cell.value for cell in parts], named[0].passage)


def in_units(claim: Figure, result: Result, cell: Cell) -> Iterator[Result]:
    """A result in the cell's own unit, as the claim would give it."""
    if not cell.passage.may_be_in(claim.unit):
        return iter(())
    if claim.unit == "%":
        scales = {1} if cell.is_percentage or "%" in cell.passage.text or cell.passage.has_bare_percentages else set()
    elif cell.is_percentage:
        scales = set() if claim.is_money or claim.scale != 1 else {1}
    elif claim.scale == 1:
        scales = {1, *cell.scales}
    else:
        scales = set(cell.scales) or {1, int(claim.scale)}
    return (result._replace(value=result.value * Decimal(scale), passage=cell.passage) for scale in scales)
