"""The operations that a figure may come from, and whether a result that agrees with it could be chance.

Enough operations on enough numbers give any figure. So a result counts only if few others lie near it.
"""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from otel_agents._provenance.prose.figures import Figure, last_place
from otel_agents._provenance.prose.passages import Passage, rounds_to

#: The highest chance, for a made-up figure, of agreeing with one of the results that were tried.
MAX_CHANCE = Decimal("0.1")
_HINTS = {
    "total": r"\b(?:total\w*|sum|together|combined|in all|altogether|overall|that is|"
    r"comes? to|plus|subtotal|casualties|or injured)\b|[共总合累]|伤亡|死伤",
    "mean": r"\b(?:averag\w+|mean|per|each)\b|均",
    "change": r"\b(?:more|less|fewer|differen\w+|gap|remain\w*|left|leaving|extra|sav\w+|chang\w+|varian\w+|minus|"
    r"(?:in|de)creas\w+|gr[eo]w\w*|r[io]se|f[ae]ll|declin\w+|exceed\w*|exclud\w+|higher|lower|cheaper|refund\w*|balance|owe\w*|"
    r"improv\w+|reduc\w+|added|dropp?\w*|jump\w*)\b"
    r"(?! than \W?\d)|[多少差剩]",
    "ratio": r"\b(?:ratio|times|proportion|multiple|per)\b|\dx\b|倍",
    "rest": r"\b(?:rest|remain\w*|others?|left|not|no|without|off)\b|n['’]t|其[余他]|[剩未不没]|优惠",
    "span": r"\bfrom\s\S+\s(?:to|through)\b|\d\s?(?:[-–至到]|to|through)\s?\w?\d",
    "than": r"\bthan\b|\bbelow\b|比",
    "age": r"\b(?:ago|since|old)\b|[年月天]前|至今|以来",
}
_MAX_SHOWN = 6


class Result(NamedTuple):
    value: Decimal
    #: With {} for each operand.
    formula: str
    operands: Sequence[Decimal]
    passage: Passage | None = None

    def __str__(self) -> str:
        return self.formula.format(*map(_written, self.operands))


def _written(value: Decimal) -> str:
    digits = f"{value.normalize() if abs(value) >= 10**6 else value:,f}"
    return f"({digits})" if value < 0 else digits


def hints_in(prose: str) -> set[str]:
    """The operations that a sentence speaks of."""
    return {hint for hint, words in _HINTS.items() if re.search(words, prose, re.IGNORECASE)}


def total(values: Sequence[Decimal]) -> Result:
    if len(values) > _MAX_SHOWN:
        return Result(sum(values, Decimal(0)), f"{{}} + … + {{}} ({len(values)} values)", (values[0], values[-1]))
    return Result(sum(values, Decimal(0)), " + ".join(["{}"] * len(values)), values)


def mean(values: Sequence[Decimal]) -> Result:
    added = total(values)
    return added._replace(value=added.value / len(values), formula=f"({added.formula}) / {len(values)}")


def difference(first: Decimal, second: Decimal) -> Result:
    return Result(first - second, "{} − {}", (first, second))


def distance(first: Decimal, second: Decimal) -> Result:
    return difference(max(first, second), min(first, second))


def product(first: Decimal, second: Decimal) -> Result:
    return Result(first * second, "{} × {}", (first, second))


def ratios(first: Decimal, second: Decimal, *, in_percent: bool) -> Iterator[Result]:
    if second:
        yield Result(first / second * (100 if in_percent else 1), "{} / {}", (first, second))


def share(part: Decimal, parts: Sequence[Decimal], passage: Passage) -> Iterator[Result]:
    if (whole := total(parts)).value:
        yield Result(part / whole.value * 100, f"{{}} / ({whole.formula})", (part, *whole.operands), passage)


def growth(new: Decimal, old: Decimal) -> Iterator[Result]:
    if old:
        yield Result((new - old) / old * 100, "({} − {}) / {}", (new, old, old))


def stretches(values: Sequence[Decimal]) -> Iterator[Sequence[Decimal]]:
    """Each run of two or more neighbours."""
    return (values[start:end] for start, end in itertools.combinations(range(len(values) + 1), 2) if end > start + 1)


class ResultSearch:
    """Tries results for one figure, the likeliest first, and keeps count of how many came close."""

    def __init__(self, claim: Figure) -> None:
        self._claim, self._wanted = claim, abs(claim.values[0])
        self._others: set[Decimal] = set()

    def find(self, results: Iterable[Result]) -> Result | None:
        """A result that agrees with the figure, unless that may be chance after all that has been tried."""
        claim, wanted = self._claim, self._wanted
        low, high, found = wanted / 2 - claim.precision, wanted * 2 + claim.precision, []
        for result in results:
            if low <= (value := abs(result.value)) <= high:
                if rounds_to(value, claim):
                    found.append(result)
                else:
                    self._others.add((value / claim.precision).to_integral_value() * claim.precision)
        if not found or (self.chance > MAX_CHANCE and len(self._others) > 1):
            return None
        return next((each for each in found if (each.value < 0) == (claim.values[0] < 0)), found[0])

    @property
    def chance(self) -> Decimal:
        """The share of the figures from half to twice this one that would have agreed with some other result."""
        claim, wanted = self._claim, self._wanted
        coarse = max(claim.precision, last_place(wanted))
        # Round numbers give round results, which a round figure meets more often than its last digit suggests.
        round_ones: Collection[Decimal] = [each for each in self._others if claim.hedge or _divides(coarse, each)]
        covered = max(len(self._others) * claim.precision, len(round_ones) * coarse)
        return covered / (wanted * 3 / 2 + 2 * claim.precision)


def _divides(step: Decimal, value: Decimal) -> bool:
    return (ratio := value / step) == ratio.to_integral_value()
