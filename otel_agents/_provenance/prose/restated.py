"""Whether a figure that is in no source may still restate, or be worked out from, figures that are.

Such a figure is reported as not checked. Any number can be reached from enough others, so an operation needs a hint
in the sentence and has few operands.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime
from decimal import Decimal

from otel_agents._provenance.prose.dates import Day
from otel_agents._provenance.prose.figures import Figure, Reading, last_place
from otel_agents._provenance.prose.passages import Passage, conversions, kind_of, matches, rounds_to
from otel_agents._provenance.prose.units import measure_at, same_unit

# As in "($m)", "USD million" or "revenue_musd": a scale that stands apart from its figures.
_SCALE_APART = re.compile(
    r"(?<![\d ])\s?(?:[($€£_](?:[kmb]n?|mm)(?:usd|eur)?\b|(?:thousand|million|billion)s?\b)|'000", re.I
)
_QUARTER = re.compile(r"\b(?:Q[1-4]|H[12]|quarter)\b|季度|半年")
_FIRST_EPOCH, _LAST_EPOCH = 10**9, 4 * 10**9


def in_other_notation(claim: Figure, readings: Sequence[Reading], passages: Sequence[Passage]) -> Passage | None:
    """A passage that gives it, if its digits or the passage's are read another way. `readings` are its sentence's."""
    if claim.days:
        return next((passage for passage in passages if any(_may_give(day, passage) for day in claim.days)), None)
    for digits, value in readings:
        if digits.start() < claim.end and claim.start < digits.end():
            other = replace(claim, values=(value * claim.scale,), precision=min(claim.precision, Decimal("0.001")))
            if found := next(matches(other, passages), None):
                return found[0]
    wanted = {abs(claim.values[0]), abs(claim.values[0]) / claim.scale}
    return next((passage for passage in passages if not wanted.isdisjoint(passage.readings)), None)


def _may_give(day: Day, passage: Passage) -> bool:
    """Whether it has the date as a timestamp, as 20240503, as a quarter, or in parts."""
    numbers = [int(seen.values[0]) for seen in passage.figures if seen.values]
    for number in numbers:
        seconds = number // 1000 if number > _LAST_EPOCH else number
        # The text may be in any time zone.
        for hours in (-12, 14) if _FIRST_EPOCH < seconds < _LAST_EPOCH else ():
            if day.covers(Day(*datetime.fromtimestamp(seconds + hours * 3600, UTC).timetuple()[:3])):
                return True
        if 19000000 < number < 22000000 and day.covers(Day(number // 10000, number // 100 % 100, number % 100)):
            return True
    if day.day is None and day.year in passage.item.years and _QUARTER.search(passage.text):
        return True
    in_parts = day.year in numbers and (day.day in numbers if day.day else day.month_name in passage.text)
    return in_parts and not any(seen.days for seen in passage.figures)


def in_other_terms(claim: Figure, near: Sequence[Passage]) -> Passage | None:
    """A passage with a figure that it may restate: in an unstated unit, another currency, roughly, or as a bound."""
    if kind_of(claim) == "date":
        return None
    amounts = [(p, seen) for p in near for seen in p.figures if _is_amount(seen, p)]
    if found := next((passage for passage, seen in amounts if _restates(claim, seen, passage)), None):
        return found
    # Exchange rates are not known, so any price may be meant. The same digits in another currency are a mistake.
    prices = [(passage, seen) for passage, seen in amounts if seen.is_money and claim.is_money]
    if any(same_unit(seen.unit, claim.unit) or rounds_to(abs(seen.values[0]), claim) for _, seen in prices):
        return None
    return prices[0][0] if prices else None


def _is_amount(seen: Figure, passage: Passage) -> bool:
    return bool(seen.values) and not seen.doubtful and (passage.is_data or not seen.is_year)


def _restates(claim: Figure, seen: Figure, passage: Passage) -> bool:
    value, wanted = abs(seen.values[0]), abs(claim.values[0])
    if not (seen.unit or seen.measure) and seen.scale == 1 and _has_unstated_unit(claim, seen, passage):
        return True
    if any(rounds_to(each, claim) for each in conversions(seen, claim)):
        return True
    if claim.measure and seen.measure:
        alike = claim.measure.agrees_with(seen.measure)
    else:
        alike = same_unit(claim.unit, seen.unit) and bool(claim.unit or (claim.noun and claim.noun == seen.noun))
    if claim.hedge in ("over", "under"):
        return alike and (value > wanted) == (claim.hedge == "over")
    # 48,000 for 48,213, with no "about".
    is_round = claim.significant_digits > 1 and wanted >= 1000
    return alike and is_round and rounds_to(value, replace(claim, precision=last_place(wanted)))


def _has_unstated_unit(claim: Figure, seen: Figure, passage: Passage) -> bool:
    value, name = abs(seen.values[0]), passage.label.lower()
    guesses = [value * 100] if claim.unit == "%" and value < 1 else []
    guesses += [value] if claim.unit == "%" and passage.readings and not seen.noun else []
    guesses += [value / 100] if claim.is_money and "cents" in name else []
    if claim.scale != 1 and (passage.is_data or _SCALE_APART.search(passage.text)):
        guesses.append(value * claim.scale)
    if claim.measure and passage.is_data:
        for word in re.split(r"[\W_]", re.sub("(?=[A-Z][a-z])", " ", passage.label).lower()):
            guesses += unit.convert(value, claim.measure) if (unit := measure_at(word, 0)) else ()
    return any(rounds_to(guess, claim) for guess in guesses)


_HINTS = {
    "total": r"\b(?:total\w*|sum|together|combined|in all|altogether|overall|that is|comes to)\b|[共总合累]",
    "mean": r"\b(?:averag\w+|mean|per|each)\b|均",
    "change": r"\b(?:more|less|fewer|differen\w+|gap|remain\w*|left|leaving|extra|sav\w+)\b(?! than \W?\d)|[多少差剩]",
    "rest": r"\b(?:rest|remain\w*|others?|left|not|no|without|off)\b|n['’]t|其[余他]|[剩未不没]|优惠",
    "age": r"\b(?:ago|since|old)\b|[年月天]前|至今|以来",
}
_CLOCK = re.compile(r"(?<![\d:])([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?")
_MAX_OPERANDS = 12
_MAX_IN_RATIOS = 4
_DAY = 86400


def hints_in(prose: str) -> set[str]:
    return {hint for hint, words in _HINTS.items() if re.search(words, prose, re.IGNORECASE)}


def is_computed(claim: Figure, hints: set[str], given: Sequence[Figure], near: Sequence[Passage]) -> bool:
    """`given` are the sentence's supported figures. `near` are the passages that it may rest on, the closest first."""
    if kind_of(claim) == "date":
        return False
    results = [_within_sentence(claim, given), _on_a_hint(claim, hints, near)]
    if claim.unit == "%":
        results += (_percentages(passage, closest=passage is near[0]) for passage in near[:_MAX_OPERANDS])
    if claim.measure and claim.measure.dimension == "time":
        if "age" in hints and any(kind_of(seen) == "date" for each in near[:1] for seen in each.figures):
            return True
        # A report gives its times once, away from where it says how long things took.
        passages = [*near[:2], *(each for closest in near[:1] for each in closest.item.passages[:_MAX_OPERANDS])]
        spans = [seconds for passage in passages for seconds in _durations(passage)]
        results.append(seconds / size for seconds in spans for size in claim.measure.sizes)
    return any(rounds_to(result, claim) for result in itertools.chain(*results))


def _within_sentence(claim: Figure, given: Sequence[Figure]) -> Iterator[Decimal]:
    operands = [abs(each.values[0]) for each in given[:_MAX_OPERANDS] if each.values and not each.is_year]
    factor = 100 if claim.unit == "%" else 1
    if len(operands) > 2:
        yield sum(operands, Decimal(0))
    for first, second in itertools.permutations(operands, 2):
        yield from (first + second, abs(first - second), first * second)
        yield from (first / second * factor, abs(first - second) / second * factor) if second else ()


def _on_a_hint(claim: Figure, hints: set[str], near: Sequence[Passage]) -> Iterator[Decimal]:
    alike = (seen.values[0] for each in near for seen in each.figures if _is_operand(seen, kind_of(claim)))
    operands = list(itertools.islice(alike, _MAX_OPERANDS))
    pairs = list(itertools.combinations(operands, 2))
    rows = [operands[start:end] for start in range(len(operands)) for end in range(start + 2, len(operands) + 1)]
    if "total" in hints:
        yield from (result for a, b in pairs for result in (a + b, a * b))
        yield from (sum(row, Decimal(0)) for row in rows)
    if "mean" in hints:
        yield from (sum(row, Decimal(0)) / len(row) for row in rows if len(row) == len(operands) or len(row) > 2)
        yield from (max(a, b) / min(a, b) for a, b in itertools.pairwise(operands) if min(a, b) > 0)
    if claim.unit == "%" and "rest" in hints:
        yield from (100 - operand for operand in operands[:_MAX_IN_RATIOS])
    if claim.trend or "change" in hints:
        yield from (abs(a - b) for a, b in itertools.pairwise(operands))


def _is_operand(seen: Figure, kind: str) -> bool:
    return kind_of(seen) == kind and (kind == "percentage" or not seen.doubtful)


def _percentages(passage: Passage, *, closest: bool) -> Iterator[Decimal]:
    """The change between neighbouring amounts; in the closest passage also a part of a whole."""
    amounts = [each for each in passage.figures if _is_operand(each, "number")]
    for a, b in ((a.values[0], b.values[0]) for a, b in itertools.pairwise(amounts) if a.unit == b.unit):
        if a * b > 0 and a < 3 * b < 9 * a:
            yield from (abs(a - b) / abs(base) * 100 for base in (a, b))
    if closest:
        neighbours = [*itertools.pairwise(amounts), *itertools.pairwise(amounts[::-1])]
        pairs = itertools.permutations(amounts, 2) if len(amounts) <= _MAX_IN_RATIOS else neighbours
        values = ((a.values[0], b.values[0]) for a, b in pairs if a.unit == b.unit)
        yield from (part / whole * 100 for part, whole in values if 0 < part < whole)


def _durations(passage: Passage) -> Iterator[Decimal]:
    """In seconds: between two of its times, dates or years, and the whole of "2 hours 15 minutes"."""
    clocks = [int(h) * 3600 + int(m) * 60 + int(s or 0) for h, m, s in _CLOCK.findall(passage.text)]
    yield from (Decimal((b - a) % _DAY) for a, b in itertools.combinations(clocks[:_MAX_OPERANDS], 2))
    moments = [moment for each in passage.figures if (moment := _day_number(each))][:_MAX_OPERANDS]
    yield from (Decimal(abs(b - a) * _DAY) for a, b in itertools.combinations(moments, 2))
    spans = [f.values[0] * f.measure.sizes[0] for f in passage.figures if f.measure and f.measure.dimension == "time"]
    yield from (a + b for a, b in itertools.pairwise(spans))


def _day_number(figure: Figure) -> int | None:
    if figure.days:
        year, month, day = figure.days[0]
        return date(year or 2001, month, 1).toordinal() + (day or 1)
    return date(int(figure.values[0]), 1, 1).toordinal() + 1 if figure.is_year else None
