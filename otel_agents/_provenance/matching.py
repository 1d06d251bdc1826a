"""Whether a passage gives a figure or a quotation."""

import itertools
import re
from collections.abc import Iterator, Sequence
from decimal import ROUND_HALF_UP, Decimal
from typing import Literal, TypeAlias

from otel_agents._provenance.evidence import Passage
from otel_agents._provenance.figures import Figure
from otel_agents._provenance.numerals import CHINESE_PLACES, ENGLISH_SCALES
from otel_agents._provenance.sentences import Quotation

Claim: TypeAlias = Figure | Quotation
#: `loose` counts only where the passage is on the subject. `partial` neither confirms nor denies.
Match: TypeAlias = Literal["exact", "loose", "partial"]

_TABLE_SCALE = re.compile(r"\bin (thousand|million|billion)s\b|[:：(（]\s?([万亿])", re.IGNORECASE)
_SCALES = {**ENGLISH_SCALES, **CHINESE_PLACES}
_ABOUT = Decimal("0.1")
_MAX_OPERANDS = 8
# With this many digits, a rounded figure is unlikely to agree by chance.
_TELLING_DIGITS = 3


def match(claim: Claim, passage: Passage) -> Match | None:
    if isinstance(claim, Quotation):
        at = 0
        for part in claim.parts:
            if (at := passage.words.find(part, at)) < 0:
                return None
            at += len(part) - 1
        return "exact"
    found = {(_match_date if claim.days else _match_number)(claim, seen, passage) for seen in passage.figures}
    echoed = any((each.values, each.days) == (claim.values, claim.days) for each in passage.material.asked)
    if echoed and any(found):
        return "partial"
    kinds: tuple[Match, ...] = ("exact", "loose", "partial")
    return next((kind for kind in kinds if kind in found), None)


def _match_date(claim: Figure, seen: Figure, passage: Passage) -> Match | None:
    for wanted, day in itertools.product(claim.days, seen.days):
        if wanted.month == day.month and wanted.day in (None, day.day):
            if wanted.year in (None, day.year):
                return "exact"
            if day.year is None:
                return "exact" if wanted.year in years_of(passage) else "partial"
    return None


def years_of(passage: Passage) -> Iterator[int | None]:
    """A text often names its year once, in its heading."""
    for each in passage.material.passages:
        yield from (int(f.values[0]) if f.is_year else f.days[0].year for f in each.figures if f.is_year or f.days)
    yield from map(int, re.findall(r"(?<!\d)\d{4}(?!\d)", passage.material.id))


def _match_number(claim: Figure, seen: Figure, passage: Passage) -> Match | None:
    if seen.days:
        return "exact" if claim.is_year and seen.days[0].year == claim.values[0] else None
    # Signs are not compared, since "fell 3%" and "-3%" say the same.
    values = [abs(value) for value in seen.values]
    if claim.unit == "%" and not seen.unit:
        if not (passage.is_data or re.search(r"[(（]%[)）]", passage.text)):
            return None
        values.append(values[0] * 100)
    elif claim.unit != seen.unit and (seen.unit == "%" or (claim.unit and seen.unit)):
        return None
    if seen.scale == 1 and claim.scale != 1 and (table := _TABLE_SCALE.search(passage.text)):
        values.append(values[0] * _SCALES[(table[1] or table[2]).lower()])
    wanted = [abs(value) for value in claim.values]
    if not set(values).isdisjoint(wanted):
        is_common = (wanted[0] <= 10 and claim.precision >= 1 and not claim.unit) or seen.doubtful
        return "loose" if is_common else "exact"
    rounded = not (claim.is_year or seen.is_year) and any(_rounds_to(value, claim) for value in values)
    is_telling = len(claim.values[0].normalize().as_tuple().digits) >= _TELLING_DIGITS
    return None if not rounded else "exact" if is_telling and claim.scale > 1 else "loose"


def _rounds_to(value: Decimal, claim: Figure) -> bool:
    wanted = abs(claim.values[0])
    if (value / claim.precision).to_integral_value(ROUND_HALF_UP) * claim.precision == wanted:
        return True
    last_digit = Decimal(1).scaleb(int(wanted.normalize().as_tuple().exponent))
    if claim.hedge == "over":
        return wanted < value < wanted + last_digit
    if claim.hedge == "under":
        return max(wanted - last_digit, wanted * (1 - 2 * _ABOUT)) <= value < wanted
    return claim.hedge == "about" and abs(value - wanted) <= min(last_digit / 2, wanted * _ABOUT)


def rivals(claim: Claim, passage: Passage) -> list[Figure]:
    """The passage's figures of the claim's kind."""
    if isinstance(claim, Quotation):
        return []
    return [seen for seen in passage.figures if _kind(seen) == _kind(claim) and not seen.is_article]


def _kind(figure: Figure) -> str:
    return "date" if figure.days or figure.is_year else "percentage" if figure.unit == "%" else "number"


def is_computed(claim: Claim, others: Sequence[Claim]) -> bool:
    """Whether it is the sum, difference, ratio or growth of two of the others."""
    if isinstance(claim, Quotation) or claim.days or claim.is_year:
        return False
    operands = [abs(each.values[0]) for each in others if isinstance(each, Figure) and each.values][:_MAX_OPERANDS]
    factor = 100 if claim.unit == "%" else 1
    results = [sum(operands, Decimal(0))] if len(operands) > 2 else []
    for first, second in itertools.permutations(operands, 2):
        results += [first + second, abs(first - second)]
        results += [first / second * factor, abs(first - second) / second * factor] if second else []
    return any(_rounds_to(result, claim) for result in results)


def is_growth(claim: Claim, passage: Passage) -> bool:
    """Whether it is the change, in percent, between two neighbouring amounts of the passage."""
    if isinstance(claim, Quotation) or claim.unit != "%":
        return False
    amounts = [each for each in passage.figures if _kind(each) == "number" and not each.doubtful]
    pairs = [(a.values[0], b.values[0]) for a, b in itertools.pairwise(amounts) if a.unit == b.unit]
    changes = [abs(a - b) / abs(base) * 100 for a, b in pairs if a * b > 0 and a < 3 * b < 9 * a for base in (a, b)]
    return any(_rounds_to(change, claim) for change in changes)
