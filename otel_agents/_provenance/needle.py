"""Looks for one number, date or phrase in documents."""

import functools
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

from otel_agents._provenance.citations import Marks
from otel_agents._provenance.figures import Figure, find_figures
from otel_agents._provenance.leaves import Leaf
from otel_agents._provenance.text import excerpt, spaced
from otel_agents._state.document import Path

MAX_LENGTH = 10_000


class Sighting(NamedTuple):
    #: An excerpt for each place that holds the value, and what happened to each place that cannot be read.
    hits: dict[Path, str]
    gaps: dict[Path, str]


class Needle:
    def __init__(self, value: object) -> None:
        self.text = str(value).strip()
        if not 0 < len(self.text) <= MAX_LENGTH:
            raise ValueError(f"the value to follow must have 1 to {MAX_LENGTH:,} characters")
        figures = find_figures(self.text)
        rest = self.text[: figures[0].start] + self.text[figures[0].end :] if len(figures) == 1 else self.text
        self._figure = None if rest.strip(" $€£¥￥+") or not figures else figures[0]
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
        if self._figure is not None:
            figures = find_figures(self._marks.split(text)[0])
            return next((seen.start for seen in figures if _is_same(self._figure, seen, is_data)), None)
        if self._phrase in spaced(text) if self._phrase.strip() else self.text in text:
            return max(0, text.lower().find(self.text.lower()[:12]))
        return None


def _is_same(wanted: Figure, seen: Figure, is_data: bool) -> bool:
    if wanted.days:
        return any(
            all(part in (None, other) for part, other in zip(day, reading, strict=True))
            for day in wanted.days
            for reading in seen.days
        )
    if seen.days:
        return wanted.is_year and seen.days[0].year == wanted.values[0]
    values: tuple[Decimal, ...] = seen.values
    if seen.is_article:
        return False
    if wanted.unit == "%" and seen.unit != "%":
        return is_data and wanted.values[0] in (values[0], values[0] * 100)
    if wanted.unit and seen.unit not in ("", wanted.unit):
        return False
    # Whoever asks for 4.2 also means "4.2 million".
    as_written = wanted.scale == 1 and wanted.values[0] == values[0] / seen.scale
    return as_written or wanted.values[0] in values
