"""A piece of evidence, and the paragraphs or values that it consists of."""

import re
from bisect import bisect_left
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property

from otel_agents._provenance.prose.citations import CitationMarks
from otel_agents._provenance.prose.figures import Figure, find_figures, other_readings
from otel_agents._provenance.prose.numerals import CHINESE_PLACES, ENGLISH_SCALES
from otel_agents._provenance.prose.sentences import split_sentences
from otel_agents._provenance.prose.text import spaced, topics

_TABLE_SCALE = re.compile(r"\bin (thousand|million|billion)s\b|[:：(（]\s?([万亿])", re.IGNORECASE)


@dataclass(eq=False)
class Passage:
    item: "EvidenceItem"
    #: None for a part of a structured value.
    paragraph: int | None
    text: str
    #: What the place is called, in a structured value.
    label: str = ""
    is_data: bool = False
    #: Whether some of it was withheld.
    is_partial: bool = False

    @cached_property
    def figures(self) -> list[Figure]:
        return find_figures(CitationMarks().split(self.text)[0])

    @cached_property
    def readings(self) -> frozenset[Decimal]:
        return frozenset(value for _, value in other_readings(self.text))

    @cached_property
    def table_scale(self) -> int:
        found = _TABLE_SCALE.search(self.text)
        return {**ENGLISH_SCALES, **CHINESE_PLACES}.get((found[1] or found[2]).lower(), 1) if found else 1

    @cached_property
    def has_bare_percentages(self) -> bool:
        """Whether a number without "%" may be one, as in data or under a column's heading "(%)"."""
        return self.is_data or re.search(r"[(（]%[)）]", self.text) is not None

    @cached_property
    def _values(self) -> list[Decimal]:
        factors = {1, self.table_scale, 100 if self.has_bare_percentages else 1}
        values = [abs(value) * factor for each in self.figures for value in each.values for factor in factors]
        return sorted([*values, *(Decimal(each.days[0].year or 0) for each in self.figures if each.days)])

    def has_value(self, low: Decimal, high: Decimal) -> bool:
        """Whether any reading of any of its figures lies between these."""
        at = bisect_left(self._values, low)
        return at < len(self._values) and self._values[at] <= high

    @cached_property
    def words(self) -> str:
        return spaced(self.text)

    @cached_property
    def sentences(self) -> frozenset[str]:
        return frozenset(spaced(span.prose) for span in split_sentences(self.text, CitationMarks()))

    @cached_property
    def topics(self) -> frozenset[str]:
        return topics(f"{self.label} {self.text}")

    def __str__(self) -> str:
        return self.item.id + (f", paragraph {self.paragraph}" if self.paragraph else "")


@dataclass(eq=False)
class EvidenceItem:
    id: str
    passages: list[Passage] = field(default_factory=list)
    #: Why it was set aside, and by whom.
    rejected: str | None = None
    #: How some of it was withheld, if it was.
    gap: str = ""
    #: Whether it may be an agent's own words: an earlier reply, what a subgraph was given, or a sub-agent's answer.
    may_be_generated: bool = False
    #: Whether its paragraphs are those of the file that it names, as those of a retrieved chunk need not be.
    is_numbered: bool = True
    #: The figures that the tool was called with. Its answer may only repeat them.
    asked: list[Figure] = field(default_factory=list)

    @property
    def counts(self) -> bool:
        """Whether a text may rest on it."""
        return self.rejected is None and not self.may_be_generated

    @cached_property
    def years(self) -> frozenset[int | None]:
        """A text often names its year once, in its heading."""
        dated = (each for passage in self.passages for each in passage.figures if each.is_year or each.days)
        years = frozenset(each.days[0].year if each.days else int(each.values[0]) for each in dated)
        return years.union(map(int, re.findall(r"(?<!\d)\d{4}(?!\d)", self.id)))
