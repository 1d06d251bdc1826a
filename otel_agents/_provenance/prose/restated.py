"""Whether a figure that is in no source may still restate one that is. Such a figure is reported as not checked."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal

from otel_agents._provenance.prose.dates import Day
from otel_agents._provenance.prose.figures import Figure, last_place, other_readings
from otel_agents._provenance.prose.passages import NEGATION, Passage, conversions, kind_of, matches, rounds_to
from otel_agents._provenance.prose.sentences import Quotation
from otel_agents._provenance.prose.text import has_han, spaced, topics
from otel_agents._provenance.prose.units import may_exchange, measure_at, same_unit

# As in "($m)", "USD million" or "revenue_musd": a scale that stands apart from its figures.
_SCALE_APART = re.compile(
    r"(?<![\d ])\s?(?:[($€£_](?:[kmb]n?|mm)(?:usd|eur)?\b|(?:thousand|million|billion)s?\b)|'000", re.I
)
_QUARTER = re.compile(r"\b(?:Q[1-4]|H[12]|quarter)\b|季度|半年")
_ZONE = re.compile(
    r"\b(?:UTC|GMT|[ECMP][SD]?T|[CEW]ES?T|[BIJ]ST)\b|(?i:local time)|\dZ\b|:\d\d\+\d\d|(?:北京|当地)时间"
)
_BARE_HOUR = re.compile(r"\b(?:at|till?|until|by|from|around|past)\s(\d\d?)(?![\d:%]|[.,]\d)|(?<![\d.])(\d\d?)点", re.I)
_WHILE_OPEN = re.compile(r"\b(?:(?:are|is|be|still)\sopen\sat|come|visit|(?:stop|drop)\sby|seat)\b", re.IGNORECASE)
_MOST = 0.5
# The share of a quotation's words that may be in no part of the passage.
_NEW_WORDS = 0.2
_CLOSE = Decimal("0.03")
# A bound that is off by more than this factor says nothing of the figure.
_FAR = 3
_FIRST_EPOCH, _LAST_EPOCH = 10**9, 4 * 10**9


def in_other_notation(claim: Figure, prose: str, passages: Sequence[Passage]) -> Passage | None:
    """A passage that gives it, if its digits or the passage's are read another way. `prose` is its sentence."""
    if claim.days:
        return next((passage for passage in passages if any(_may_give(day, passage) for day in claim.days)), None)
    if claim.minutes:
        return next((passage for passage in passages if _may_give_time(claim, passage, prose)), None)
    if claim.is_score:
        low, high = sorted((claim.values[0], claim.partner or Decimal(0)))
        written = re.compile(rf"(?<!\d)(?:{low}:0?{high}|{high}:0?{low})(?!\d)")
        return next((passage for passage in passages if written.search(passage.text)), None)
    for digits, value in other_readings(prose):
        if digits.start() < claim.end and claim.start < digits.end():
            other = replace(claim, values=(value * claim.scale,), precision=min(claim.precision, Decimal("0.001")))
            # Digits that were copied from a passage mean what they mean there.
            if found := next(matches(other, (each for each in passages if digits[0] not in each.text)), None):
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
    # News gives its month once, and then only days: 12日, "the 12th". A month may also be counted: 前5个月.
    if any(seen.is_ordinal and seen.values[0] == day.day for seen in passage.figures):
        return day.month in passage.item.months
    if day.year is day.day is None:
        return any(
            seen.measure and seen.values[0] == day.month and "月" in seen.measure.name for seen in passage.figures
        )
    if day.day is None and day.year in passage.item.years and _QUARTER.search(passage.text):
        return True
    in_parts = day.year in numbers and (day.day in numbers if day.day else day.month_name in passage.text)
    return in_parts and not any(seen.days for seen in passage.figures)


def _may_give_time(claim: Figure, passage: Passage, prose: str) -> bool:
    """Whether it has the time in another zone, as a timestamp, as the bare hour of "open till 9", or among hours."""
    hour, minute = divmod(claim.minutes[0], 60)
    minutes = [seen.minutes[0] for seen in passage.figures if seen.minutes]
    if _WHILE_OPEN.search(prose) and len(minutes) > 1:
        return True
    ours, theirs = (
        {re.sub("(?<=^[ECMP])[SD]", "", each) for each in _ZONE.findall(text)} for text in (prose, passage.text)
    )
    # A program's UTC is often given in local time, with no word of it.
    is_moved = ours != theirs and bool(ours or re.search(r"UTC|GMT|\d", "".join(theirs)))
    numbers = (int(seen.values[0]) for seen in passage.figures if seen.values)
    stamps = [each // 60 for n in numbers for each in (n, n // 1000) if _FIRST_EPOCH < each < _LAST_EPOCH]
    if any(each % 30 == minute % 30 for each in (*stamps, *(minutes if is_moved else ()))):
        return True
    hours = (int(found[1] or found[2]) for found in _BARE_HOUR.finditer(passage.text))
    is_pair = any(seen.partner == minute and seen.values[0] == hour for seen in passage.figures)
    return is_pair or (not minute and any(each % 12 == hour % 12 for each in hours))


def in_other_terms(claim: Figure, hints: set[str], near: Sequence[Passage]) -> Passage | None:
    """A passage with a figure that it may restate: in an unstated unit, another currency, roughly, or as a bound."""
    # An age depends on today's date, which is not known.
    is_age = "age" in hints and claim.measure and claim.measure.dimension == "time"
    if is_age and any(kind_of(seen) == "date" for each in near[:1] for seen in each.figures):
        return near[0]
    amounts = [(p, seen) for p in near for seen in p.figures if _is_amount(seen, p)]
    if found := next((passage for passage, seen in amounts if _restates(claim, seen, passage)), None):
        return found
    # Exchange rates are not known, so any price of about that size may be meant.
    # The same digits in another currency are a mistake.
    prices = [(passage, seen) for passage, seen in amounts if seen.is_money and claim.is_money]
    if any(same_unit(seen.unit, claim.unit) or rounds_to(abs(seen.values[0]), claim) for _, seen in prices):
        return None
    rates = ((p, seen, abs(claim.values[0] / seen.values[0])) for p, seen in prices if seen.values[0])
    return next((passage for passage, seen, rate in rates if may_exchange(claim.unit, seen.unit, rate)), None)


def _is_amount(seen: Figure, passage: Passage) -> bool:
    return bool(seen.values) and not seen.doubtful and bool(passage.is_data or passage.rows or not seen.is_year)


def _restates(claim: Figure, seen: Figure, passage: Passage) -> bool:
    value, wanted = abs(seen.values[0]), abs(claim.values[0])
    is_bare = not (seen.unit or seen.measure) or (seen.is_money and passage.rows)
    if is_bare and seen.scale == 1 and _has_unstated_unit(claim, seen, passage):
        return True
    # An oven at 350°F is set to 175°C or 180°C.
    if any(
        rounds_to(it, claim) or (not wanted % 5 and abs(it - wanted) < it * _CLOSE) for it in conversions(seen, claim)
    ):
        return True
    if claim.measure and seen.measure:
        alike = claim.measure.agrees_with(seen.measure)
    else:
        alike = same_unit(claim.unit, seen.unit) and bool(claim.unit or (claim.noun and claim.noun == seen.noun))
    if claim.hedge in ("over", "under"):
        return alike and (value > wanted) == (claim.hedge == "over") and wanted < _FAR * value and value < _FAR * wanted
    # 48,000 for 48,213, with no "about".
    is_round = claim.significant_digits > 1 and wanted >= 1000
    return alike and is_round and rounds_to(value, replace(claim, precision=last_place(wanted)))


def _has_unstated_unit(claim: Figure, seen: Figure, passage: Passage) -> bool:
    value, name = abs(seen.values[0]), passage.label.lower()
    guesses = [value * 100] if claim.unit == "%" and value < 1 else []
    guesses += [value] if claim.unit == "%" and passage.readings and not seen.noun else []
    guesses += [value / 100] if claim.is_money and "cents" in name else []
    guesses += [value] if claim.unit == "%" and passage.rows and not seen.unit else []
    if (
        claim.scale != 1
        and not passage.scales
        and (passage.is_data or passage.rows or _SCALE_APART.search(passage.text))
    ):
        guesses.append(value * claim.scale)
    if claim.measure and passage.is_data:
        for word in re.split(r"[\W_]", re.sub("(?=[A-Z][a-z])", " ", passage.label).lower()):
            guesses += unit.convert(value, claim.measure) if (unit := measure_at(word, 0)) else ()
    return any(rounds_to(guess, claim) for guess in guesses)


def reworded_in(claim: Quotation, passages: Sequence[Passage]) -> Passage | None:
    """A passage that has nearly all of a quotation's words, most close together, and neither adds nor drops a "not"."""
    words = " ".join(claim.parts).split()
    wanted, negated = topics("".join(words) if has_han(claim.text) else " ".join(words)), _is_negated(claim.text)
    for passage in (each for each in passages if wanted and len(wanted - each.topics) <= len(wanted) * _NEW_WORDS):
        parts = re.split(r"(?<=[.!?;。！？；])", passage.text)
        for stretch in map("".join, itertools.chain(zip(parts), itertools.pairwise(parts))):
            if len(wanted & topics(stretch)) >= len(wanted) * _MOST:
                clauses = re.split("[,，:：]", stretch)
                closest = max(clauses, key=lambda clause: len(wanted & topics(clause)))
                if negated in (_is_negated(stretch), _is_negated(closest)):
                    return passage
    return None


def _is_negated(text: str) -> bool:
    return NEGATION.search(spaced(text)) is not None
