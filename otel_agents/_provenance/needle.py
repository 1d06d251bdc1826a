"""Looks for one number, date or phrase in documents."""

import functools
from collections.abc import Iterable
from decimal import Context, Decimal
from typing import NamedTuple

from otel_agents._provenance.citations import Marks
from otel_agents._provenance.figures import Figure, find_figures
from otel_agents._provenance.leaves import Leaf, unpacked
from otel_agents._provenance.matching import conversions, rounds_to
from otel_agents._provenance.text import excerpt, spaced
from otel_agents._provenance.units import same_unit
from otel_agents._values.document import Path

MAX_LENGTH = 10_000
# Past these digits a float holds noise: 0.1 + 0.2 is 0.3.
_FLOAT, _TINY = Context(prec=15), Decimal("1e-9")


class Sighting(NamedTuple):
    #: An excerpt for each place that holds the value, and what happened to each place that cannot be read.
    hits: dict[Path, str]
    gaps: dict[Path, str]


class Needle:
    def __init__(self, value: object, *, roughly: bool = False) -> None:
        """`roughly` also finds the figures that it could be rounded or converted from."""
        self._roughly = roughly
        self.text = str(value).strip()
        if not 0 < len(self.text) <= MAX_LENGTH:
            raise ValueError(f"the value to follow must have 1 to {MAX_LENGTH:,} characters")
        figures = find_figures(self.text)
        rest = self.text[: figures[0].start] + self.text[figures[0].end :] if len(figures) == 1 else self.text
        self._figure = None if rest.strip(" $€£¥￥+") or not figures else figures[0]
        # With one digit, too much would round to it.
        amounts = [each for each in figures if each.values and not (each.is_year or each.doubtful)]
        self.amount = next((each for each in amounts if len(each.values[0].normalize().as_tuple().digits) > 1), None)
        self.amount = self.amount if len(figures) == 1 and (self._figure or figures[0].measure) else None
        self._phrase = spaced(self.text)
        self._marks = Marks()
        # The same text comes by at step after step.
        self.find = functools.cache(self._find)

    def scan(self, leaves: Iterable[Leaf]) -> Sighting:
        found = Sighting({}, {})
        for path, text, gap, is_data in leaves:
            if (at := self.find(text, is_data)) is not None:
                found.hits[path] = excerpt(text, at)
            if gap:
                found.gaps[path] = gap
        return found

    def _find(self, text: str, is_data: bool = False) -> int | None:
        if (parts := list(unpacked([whole := Leaf((), text)]))) != [whole]:
            found = next((part.text for part in parts if self.find(part.text, part.is_data) is not None), None)
            return None if found is None else max(0, text.find(found))
        if self._roughly and self.amount:
            figures = find_figures(self._marks.split(text)[0])
            return next((seen.start for seen in figures if _is_near(self.amount, seen, is_data)), None)
        if self._figure is not None:
            figures = find_figures(self._marks.split(text)[0])
            return next((seen.start for seen in figures if _is_same(self._figure, seen, is_data)), None)
        if self._phrase in spaced(text) if self._phrase.strip() else self.text in text:
            return max(0, text.lower().find(self.text.lower()[:12]))
        return None


def _is_same(wanted: Figure, seen: Figure, is_data: bool) -> bool:
    if wanted.days:
        return any(day.covers(reading) for day in wanted.days for reading in seen.days)
    if seen.days:
        return wanted.is_year and seen.days[0].year == wanted.values[0]
    values = tuple(map(_FLOAT.plus, seen.values)) if seen.precision < _TINY else seen.values
    asked = _FLOAT.plus(wanted.values[0]) if wanted.precision < _TINY else wanted.values[0]
    if seen.is_article:
        return False
    if wanted.unit == "%" and seen.unit != "%":
        return is_data and asked in (values[0], values[0] * 100)
    if wanted.unit and seen.unit and not same_unit(wanted.unit, seen.unit):
        return False
    # Whoever asks for 4.2 also means "4.2 million".
    as_written = wanted.scale == 1 and asked == values[0] / seen.scale
    return as_written or asked in values


def _is_near(wanted: Figure, seen: Figure, is_data: bool) -> bool:
    if not seen.values or seen.is_year or seen.doubtful:
        return False
    if wanted.measure and seen.measure:
        return any(rounds_to(value, wanted) for value in conversions(seen, wanted))
    value = abs(seen.values[0])
    if wanted.unit == "%" and not seen.unit:
        return is_data and (rounds_to(value, wanted) or rounds_to(value * 100, wanted))
    return (not (wanted.unit and seen.unit) or same_unit(wanted.unit, seen.unit)) and rounds_to(value, wanted)
