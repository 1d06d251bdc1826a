"""Why a figure that was not found may still be right. Such a figure is reported as not checked."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal

from otel_agents._provenance.dates import Day
from otel_agents._provenance.figures import Figure
from otel_agents._provenance.matching import conversions, matches, rounds_to
from otel_agents._provenance.passages import Passage
from otel_agents._provenance.readings import Reading
from otel_agents._provenance.units import measure_at, same_unit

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
    for start, end, value in readings:
        if start < claim.end and claim.start < end:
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
    if day.day is None and day.year in passage.material.years and _QUARTER.search(passage.text):
        return True
    in_parts = day.year in numbers and (day.day in numbers if day.day else day.month_name in passage.text)
    return in_parts and not any(seen.days for seen in passage.figures)


def in_other_terms(claim: Figure, near: Sequence[Passage]) -> Passage | None:
    """A passage with a figure that it may restate: in an unstated unit, another currency, roughly, or as a bound."""
    if claim.days or claim.is_year:
        return None
    amounts = [(p, seen) for p in near for seen in p.figures if _is_amount(seen, p)]
    if found := next((passage for passage, seen in amounts if _restates(claim, seen, passage)), None):
        return found
    # Exchange rates are not known, but the same digits in another currency are a slip.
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
    _, digits, zeros = wanted.normalize().as_tuple()
    return (
        alike
        and len(digits) > 1
        and wanted >= 1000
        and rounds_to(value, replace(claim, precision=Decimal(10) ** int(zeros)))
    )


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
