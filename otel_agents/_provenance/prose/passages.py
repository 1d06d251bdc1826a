"""A piece of evidence, the passages that it consists of, and whether one gives a figure or a quotation."""

import itertools
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from decimal import ROUND_HALF_UP, Decimal
from functools import cached_property
from typing import Literal, TypeAlias
from weakref import WeakValueDictionary

from otel_agents._provenance.prose.citations import CitationMarks
from otel_agents._provenance.prose.figures import Figure, find_figures, last_place, other_readings
from otel_agents._provenance.prose.sentences import Quotation, split_sentences
from otel_agents._provenance.prose.tables import rows_in, scales_in
from otel_agents._provenance.prose.text import spaced, topics
from otel_agents._provenance.prose.units import currencies_in, same_unit

Claim: TypeAlias = Figure | Quotation
#: Where something was made: the step and the task in it, for each graph from the outermost on.
Branch: TypeAlias = tuple[tuple[int, int], ...]
#: `loose` counts only in a passage that is cited or shares a topic. `partial` neither confirms nor denies.
Match: TypeAlias = Literal["exact", "loose", "partial"]

_BEST_FIRST: tuple[Match, ...] = ("exact", "loose", "partial")
NEGATION = re.compile(r" (?:not|never|no|t|不|没|未) ")
_SHORT_CUT = 24
_ABOUT = Decimal("0.1")
# With this many digits, a rounded figure is unlikely to agree by chance.
_DISTINCTIVE_DIGITS = 3
_MINUTES_OFF = 30
# Measure words that can stand for one another.
_MEASURE_WORDS = (
    "人名位",
    "天日号",
    "年载",
    "岁",
    "家所间",
    "次场起例届轮局",
    "元块",
    "台辆架艘部",
    "分",
    "米",
    "吨",
    "倍",
)


class _Figures(list[Figure]):
    """A list that can be referred to weakly."""


# One text is a tool's answer, a node's write and a part of a prompt. It is read once, while any of them is in use.
_known_figures: WeakValueDictionary[str, _Figures] = WeakValueDictionary()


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
    #: Where it is in a structured value, after a first part that tells such values apart.
    path: tuple[object, ...] = ()

    @property
    def is_key(self) -> bool:
        return self.is_data and self.path[-1:] == (self.text,)

    @property
    def is_flag(self) -> bool:
        return self.is_data and self.text in ("true", "false", "null")

    @cached_property
    def figures(self) -> list[Figure]:
        if (found := _known_figures.get(self.text)) is None:
            found = _known_figures[self.text] = _Figures(find_figures(CitationMarks().split(self.text)[0]))
        return found

    @cached_property
    def readings(self) -> frozenset[Decimal]:
        return frozenset(value for _, value in other_readings(self.text))

    @cached_property
    def rows(self) -> list[list[str]]:
        """Its cells, if it is a table."""
        return rows_in(self.text)

    @cached_property
    def own_scales(self) -> frozenset[int]:
        return scales_in(self.text)

    @cached_property
    def scales(self) -> frozenset[int]:
        """What its bare numbers are in."""
        return self._caption.own_scales

    @cached_property
    def _caption(self) -> "Passage":
        """A table's caption may be a paragraph of its own."""
        if self.own_scales or not (self.rows and self.paragraph):
            return self
        before = reversed(self.item.passages[max(0, self.paragraph - 4) : self.paragraph - 1])
        nearby = (*itertools.takewhile(lambda p: not p.rows, before), *self.item.passages[self.paragraph :][:1])
        return next((each for each in nearby if each.own_scales and not each.rows), self)

    @cached_property
    def _currencies(self) -> frozenset[str]:
        return currencies_in(f"{self.text} {self._caption.text}") if self.rows else frozenset()

    def may_be_in(self, unit: str) -> bool:
        """False for a currency, if it is a table that names only others."""
        return unit in ("", "%") or not self._currencies or any(same_unit(unit, each) for each in self._currencies)

    @cached_property
    def has_bare_percentages(self) -> bool:
        """Whether a number without "%" may be one, as in data or under a column's heading "(%)"."""
        words = r"(?<![\d ])\s?%|(?i:percent)" if self.rows else r"[(（]%[)）]"
        return self.is_data or re.search(words, self.text) is not None

    @cached_property
    def _values(self) -> list[Decimal]:
        factors = {1, *self.scales, 100 if self.has_bare_percentages else 1}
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
    #: When it came to be. It can only repeat words that are older.
    time: int = 0
    #: Which of a model's words it may repeat: a tool's answer those that tools were given, and a prompt any.
    repeats: Literal["nothing", "arguments", "anything"] = "nothing"
    #: Whether it holds the text that is being audited, or a sentence of it.
    is_audited: bool = False
    #: Whether it is from an earlier turn and was kept where a tool may read it back, as in a file.
    is_saved: bool = False
    #: Whether it is what a user or a tool said in an earlier turn, before any model could have saved it.
    is_told: bool = False
    is_prompt: bool = False
    branch: Branch = ()
    #: If it may be an agent's words: how a user can say that it is not.
    cure: str = ""

    @property
    def counts(self) -> bool:
        """Whether a text may rest on it."""
        return self.rejected is None and not self.may_be_generated

    def is_beside(self, branch: Branch) -> bool:
        """Whether it was made by another task of the same step."""
        for (step, task), (other_step, other_task) in zip(self.branch, branch, strict=False):
            if (step, task) != (other_step, other_task):
                return step == other_step
        return False

    @cached_property
    def months(self) -> frozenset[int]:
        return frozenset(day.month for passage in self.passages for each in passage.figures for day in each.days)

    @cached_property
    def years(self) -> frozenset[int | None]:
        """A text often names its year once, in its heading."""
        dated = (each for passage in self.passages for each in passage.figures if each.is_year or each.days)
        years = frozenset(each.days[0].year if each.days else int(each.values[0]) for each in dated)
        return years.union(map(int, re.findall(r"(?<!\d)\d{4}(?!\d)", self.id)))


def matches(claim: Claim, passages: Iterable[Passage]) -> Iterator[tuple[Passage, Match]]:
    if isinstance(claim, Quotation):
        return ((passage, kind) for passage in passages if (kind := _match_quotation(claim, passage)))
    if not (claim.days or claim.minutes or claim.measure or claim.is_ordinal):
        # For speed: most passages have no figure near this one.
        windows = [(abs(value), abs(value) if claim.hedge else claim.precision) for value in claim.values]
        passages = (p for p in passages if any(p.has_value(at - reach, at + reach) for at, reach in windows))
    return ((passage, kind) for passage in passages if (kind := _match_figure(claim, passage)))


def _match_quotation(claim: Quotation, passage: Passage) -> Match | None:
    at, drops_a_not = 0, False
    for part in claim.parts:
        if (start := passage.words.find(part, at)) < 0:
            return None
        if at and start - at < _SHORT_CUT and NEGATION.search(passage.words, at, start + 1):
            drops_a_not = True
        at = start + len(part) - 1
    return "partial" if drops_a_not else "exact"


def _match_figure(claim: Figure, passage: Passage) -> Match | None:
    match = _match_date if claim.days else _match_time if claim.minutes else _match_number
    found = {match(claim, seen, passage) for seen in passage.figures}
    if any(found) and any(each.is_same_as(claim) for each in passage.item.asked):
        return "partial"
    return next((kind for kind in _BEST_FIRST if kind in found), None)


def _match_date(claim: Figure, seen: Figure, passage: Passage) -> Match | None:
    for wanted, day in itertools.product(claim.days, seen.days):
        if wanted.covers(day):
            return "exact"
        if day.year is None and wanted._replace(year=None).covers(day):
            return "exact" if wanted.year in passage.item.years else "partial"
    return None


def _match_time(claim: Figure, seen: Figure, passage: Passage) -> Match | None:
    apart = min((abs(a - b) for a in claim.minutes for b in seen.minutes), default=None)
    if apart == 0:
        return "exact"
    is_rough = claim.minutes[0] % 15 == 0 and apart is not None and apart <= _MINUTES_OFF and claim.hedge
    return "loose" if is_rough else None


def _match_number(claim: Figure, seen: Figure, passage: Passage) -> Match | None:
    if seen.minutes or (claim.is_score and claim.partner != seen.partner):
        return None
    if seen.days:
        part = seen.days[0].year if claim.is_year else seen.days[0].day if claim.is_ordinal else None
        return "exact" if part == claim.values[0] else None
    kind = _match_value(claim, seen, passage)
    if kind is None or _counts_something_else(claim, seen):
        return None
    # The digits agree, but the words around them may not.
    is_reversed = claim.trend * seen.trend < 0 or {claim.hedge, seen.hedge} == {"over", "under"}
    is_label = seen.doubtful and seen.text[0].isdigit() and seen.noun != claim.noun and not claim.measure
    in_points = {bool(re.search("percentage.point|百分点|pp", each.text)) for each in (claim, seen)}
    return "partial" if is_reversed or is_label or (len(in_points) > 1 and seen.unit) else kind


def _counts_something_else(claim: Figure, seen: Figure) -> bool:
    """In Chinese, the word after a number says what kind of thing it counts: 3天 are not 3名."""
    if claim.measure and seen.measure:
        return False
    kinds = [
        next((group for group in _MEASURE_WORDS if each.noun and each.noun in group), "") for each in (claim, seen)
    ]
    return all(kinds) and kinds[0] != kinds[1]


def _match_value(claim: Figure, seen: Figure, passage: Passage) -> Match | None:
    # Signs are not compared, since "fell 3%" and "-3%" say the same.
    values, wanted = [abs(value) for value in seen.values], [abs(value) for value in claim.values]
    if claim.measure and seen.measure and not claim.measure.agrees_with(seen.measure):
        close = (value for value in conversions(seen, claim) if abs(value - wanted[0]) <= value * _ABOUT / 2)
        if any(rounds_to(value, claim) for value in close):
            return "loose"
        if len(values) == len(wanted) == 1:
            return None
    if claim.unit == "%" and not seen.unit:
        if not passage.has_bare_percentages:
            return None
        values.append(values[0] * 100)
    elif not same_unit(claim.unit, seen.unit) and (seen.unit == "%" or (claim.unit and seen.unit)):
        return None
    if not (seen.unit or passage.may_be_in(claim.unit)):
        return None
    if seen.scale == 1 and not (seen.is_year and not passage.rows):
        values += (values[0] * scale for scale in passage.scales)
    if not set(values).isdisjoint(wanted):
        return "loose" if _may_be_chance(claim, seen, passage) else "exact"
    # Years are not rounded, but "1987 users" is no year.
    is_count = claim.hedge and (passage.is_data or claim.noun == seen.noun != "")
    if ((claim.is_year or seen.is_year) and not is_count) or not any(rounds_to(value, claim) for value in values):
        return None
    # Too many other things round to a bare 3.
    is_bare = (
        not (claim.hedge or claim.unit or claim.measure) and claim.scale == claim.precision == 1 and wanted[0] < 100
    )
    if is_bare and not (passage.is_data or passage.rows or claim.noun == seen.noun):
        return None
    return "exact" if claim.significant_digits >= _DISTINCTIVE_DIGITS and claim.scale > 1 else "loose"


def _may_be_chance(claim: Figure, seen: Figure, passage: Passage) -> bool:
    """Whether the same digits may well stand for something else."""
    if claim.is_score and seen.is_score:
        return False
    is_unlike = (claim.is_money, claim.is_year) != (seen.is_money, seen.is_year) and not passage.is_data
    is_round = len(claim.values) == 1 and claim.significant_digits < _DISTINCTIVE_DIGITS
    return (
        _is_small(claim)
        or seen.doubtful
        or (is_unlike and is_round)
        or (len(seen.values) > 1 and claim.text != seen.text)
    )


def conversions(seen: Figure, claim: Figure) -> Iterator[Decimal]:
    """What was seen, in the claim's unit of measure."""
    if seen.measure and claim.measure:
        yield from map(abs, seen.measure.convert(seen.values[-1], claim.measure))


def rounds_to(value: Decimal, claim: Figure) -> bool:
    wanted = abs(claim.values[0])
    if (value / claim.precision).to_integral_value(ROUND_HALF_UP) * claim.precision == wanted:
        # Half a billion is not "1 billion".
        return claim.scale == 1 or 3 * value >= 2 * wanted
    if not claim.hedge:
        return False
    last_digit = last_place(wanted)
    if claim.hedge == "over":
        return wanted < value < wanted + last_digit
    if claim.hedge in ("under", "nearly"):
        return (
            max(wanted - last_digit / (2 if claim.hedge == "nearly" else 1), wanted * (1 - 2 * _ABOUT))
            <= value
            < wanted
        )
    return abs(value - wanted) <= min(last_digit / 2, wanted * _ABOUT)


def kind_of(figure: Figure) -> str:
    if figure.minutes:
        return "time"
    return "date" if figure.days or figure.is_year else "percentage" if figure.unit == "%" else "number"


def is_common(claim: Claim) -> bool:
    """Whether two texts may well have it by chance: a date, a time, or a small count."""
    if isinstance(claim, Quotation):
        return False
    return kind_of(claim) in ("date", "time") or (_is_small(claim) and not claim.unit)


def _is_small(figure: Figure) -> bool:
    return abs(figure.values[0]) < 100 and figure.precision >= 1 and not (figure.is_money or figure.measure)
