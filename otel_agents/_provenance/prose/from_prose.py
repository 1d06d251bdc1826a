"""Works a figure out from others in its own sentence, or in the passages that it may rest on."""

import itertools
import re
from collections.abc import Iterator, Sequence
from datetime import date
from decimal import Decimal
from typing import NamedTuple

from otel_agents._provenance.prose import arithmetic
from otel_agents._provenance.prose.arithmetic import Result, ResultSearch
from otel_agents._provenance.prose.figures import Figure
from otel_agents._provenance.prose.passages import Passage, kind_of
from otel_agents._provenance.prose.units import same_unit

_CLOCK = re.compile(r"(?<![\d:])([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?")
_MAX_OPERANDS = 12
_MAX_IN_RATIOS = 4
_MAX_COUNT = 50
_DAY = 86400


class Operands(NamedTuple):
    """The figures of the audited text that have a source, or were computed from those that have."""

    in_sentence: Sequence[Figure]
    #: In the order of the text.
    before: Sequence[Figure]
    #: The small whole numbers of the sentence, with a source or not, such as the two of "two tickets".
    counts: Sequence[Decimal] = ()


def from_prose(claim: Figure, hints: set[str], given: Operands, near: Sequence[Passage]) -> Result | None:
    """`near` are the passages that the sentence may rest on, the closest first."""
    search = ResultSearch(claim)
    tries = [_within_sentence(claim, given.in_sentence), _within_text(claim, hints, given)]
    tries += (_of_a_bill(claim, given.counts, passage) for passage in near[:2] if claim.is_money)
    tries += (_on_a_hint(claim, hints, near[:1]), _on_a_hint(claim, hints, near))
    if claim.unit == "%":
        tries += (_percentages(passage, closest=passage is near[0]) for passage in near[:_MAX_OPERANDS])
    if claim.measure and claim.measure.dimension == "time":
        # A report gives its times once, away from where it says how long things took.
        passages = [*near[:2], *(each for closest in near[:1] for each in closest.item.passages[:_MAX_OPERANDS])]
        sizes = claim.measure.sizes
        tries += ((it._replace(value=it.value / size) for it in _durations(p) for size in sizes) for p in passages)
    return next(filter(None, map(search.find, tries)), None)


def _within_sentence(claim: Figure, given: Sequence[Figure]) -> Iterator[Result]:
    figures = [each for each in given[:_MAX_OPERANDS] if each.values and not (each.is_year or each.is_score)]
    alike = [abs(each.values[0]) for each in figures if _is_alike(each, claim)]
    if len(alike) > 2:
        yield from (arithmetic.total(alike), arithmetic.mean(alike))
    for a, b in itertools.combinations(alike, 2):
        yield from (arithmetic.total((a, b)), arithmetic.distance(a, b))
    for first, second in itertools.permutations(figures, 2):
        a, b = abs(first.values[0]), abs(second.values[0])
        if second.unit == "%" and _is_alike(first, claim):
            yield Result(a * b / 100, "{} × {}%", (a, b))
            yield from (Result(a + a * b / 100, "{} + {}%", (a, b)), Result(a - a * b / 100, "{} − {}%", (a, b)))
        elif claim.unit != "%":
            yield from (arithmetic.product(a, b), *arithmetic.ratios(a, b, in_percent=False))
        elif _is_alike(first, second):
            yield from (*arithmetic.ratios(a, b, in_percent=True), *arithmetic.growth(a, b))


def _within_text(claim: Figure, hints: set[str], given: Operands) -> Iterator[Result]:
    """As for the total under a list of prices."""
    figures = [
        each for each in (*given.before[-4 * _MAX_OPERANDS :], *given.in_sentence) if _is_operand(each, "number")
    ]
    alike = [abs(each.values[0]) for each in figures if each.is_money == claim.is_money and _is_alike(each, claim)]
    alike = alike[-_MAX_OPERANDS:]
    if "total" in hints:
        yield from map(arithmetic.total, (*itertools.combinations(alike, 2), *arithmetic.stretches(alike)))
    if "mean" in hints:
        yield from map(arithmetic.mean, arithmetic.stretches(alike))
    if claim.trend or "change" in hints:
        yield from (arithmetic.distance(a, b) for a, b in itertools.combinations(alike, 2))


def small_counts(figures: Sequence[Figure]) -> list[Decimal]:
    return [each.values[0] for each in figures if _is_count(each)]


def _is_count(figure: Figure) -> bool:
    return bool(figure.values) and not figure.unit and figure.precision == 1 and 1 < figure.values[0] < _MAX_COUNT


def _of_a_bill(claim: Figure, counts: Sequence[Decimal], passage: Passage) -> Iterator[Result]:
    """A price times a count that comes before it or is in the sentence, and the sum of such lines."""
    lines, count = [], Decimal(1)
    for each in passage.figures[: 2 * _MAX_OPERANDS]:
        if each.is_money and same_unit(each.unit, claim.unit):
            lines.append((count, each.values[0]))
            yield from (arithmetic.product(n, each.values[0]) for n in {count, *counts[:2]} if n > 1)
        count = each.values[0] if _is_count(each) and not each.measure else Decimal(1)
    for end in range(2, len(lines) + 1):
        if any(n > 1 for n, _ in lines[:end]):
            yield arithmetic.total([n * price for n, price in lines[:end]])


def _is_alike(seen: Figure, claim: Figure) -> bool:
    """Whether the two can be added."""
    if seen.measure and claim.measure:
        return seen.measure.agrees_with(claim.measure)
    if "%" in (seen.unit, claim.unit) or (seen.unit and claim.unit):
        return same_unit(seen.unit, claim.unit)
    return not ((seen.measure and claim.unit) or (claim.measure and seen.unit))


def _on_a_hint(claim: Figure, hints: set[str], near: Sequence[Passage]) -> Iterator[Result]:
    figures = (seen for each in near for seen in each.figures if _is_operand(seen, kind_of(claim)))
    amounts = list(itertools.islice(figures, _MAX_OPERANDS))
    operands = [each.values[0] for each in amounts if _is_alike(each, claim)]
    if "total" in hints:
        yield from map(arithmetic.total, (*itertools.combinations(operands, 2), *arithmetic.stretches(operands)))
        factors = ((a, b) for a, b in itertools.combinations(amounts, 2) if not (a.is_money and b.is_money))
        yield from (arithmetic.product(a.values[0], b.values[0]) for a, b in factors)
    if "mean" in hints:
        yield from map(arithmetic.mean, (row for row in arithmetic.stretches(operands) if row[2:] or row == operands))
        for a, b in itertools.pairwise(each.values[0] for each in amounts):
            yield from arithmetic.ratios(max(a, b), min(a, b), in_percent=False)
    if claim.unit == "%" and "rest" in hints:
        yield from (arithmetic.difference(Decimal(100), operand) for operand in operands[:_MAX_IN_RATIOS])
    if claim.trend or "change" in hints:
        yield from (arithmetic.distance(a, b) for a, b in itertools.pairwise(operands))


def _is_operand(seen: Figure, kind: str) -> bool:
    return kind_of(seen) == kind and not seen.is_score and (kind == "percentage" or not seen.doubtful)


def _percentages(passage: Passage, *, closest: bool) -> Iterator[Result]:
    """The change between neighbouring amounts; in the closest passage also a part of a whole."""
    amounts = [each for each in passage.figures if _is_operand(each, "number")]
    for a, b in ((a.values[0], b.values[0]) for a, b in itertools.pairwise(amounts) if a.unit == b.unit):
        if a * b > 0 and a < 3 * b < 9 * a:
            yield from (*arithmetic.growth(a, b), *arithmetic.growth(b, a))
    if closest:
        neighbours = [*itertools.pairwise(amounts), *itertools.pairwise(amounts[::-1])]
        pairs = itertools.permutations(amounts, 2) if len(amounts) <= _MAX_IN_RATIOS else neighbours
        for part, whole in ((a.values[0], b.values[0]) for a, b in pairs if a.unit == b.unit):
            yield from arithmetic.ratios(part, whole, in_percent=True) if 0 < part < whole else ()


def _durations(passage: Passage) -> Iterator[Result]:
    """In seconds: between two of its times, dates or years, and the whole of "2 hours 15 minutes"."""
    times = [(each, _second_of_day(each)) for each in passage.figures if each.minutes][:_MAX_OPERANDS]
    for (first, a), (second, b) in itertools.combinations(times, 2):
        yield Result(Decimal((b - a) % _DAY), f"the time from {first.text} to {second.text}", ())
    days = [(each, number) for each in passage.figures if (number := _day_number(each))][:_MAX_OPERANDS]
    for (first, a), (second, b) in itertools.combinations(days, 2):
        yield Result(Decimal(abs(b - a) * _DAY), f"the time between {first.text} and {second.text}", ())
    spans = [
        (f, f.values[0] * f.measure.sizes[0]) for f in passage.figures if f.measure and f.measure.dimension == "time"
    ]
    for (first, long), (second, short) in itertools.pairwise(spans):
        if second.start - first.end < len(" minutes and ") and first.partner is None:
            yield Result(long + short, f"{first} + {second}", ())


def _second_of_day(time: Figure) -> int:
    written = _CLOCK.search(time.text)
    return time.minutes[0] * 60 + int((written and written[3]) or 0)


def _day_number(figure: Figure) -> int | None:
    if figure.days:
        year, month, day = figure.days[0]
        return date(year or 2001, month, 1).toordinal() + (day or 1)
    return date(int(figure.values[0]), 1, 1).toordinal() + 1 if figure.is_year else None
