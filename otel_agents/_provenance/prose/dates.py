"""Finds dates in their usual English and Chinese forms."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from otel_agents._provenance.prose.numerals import chinese_value

_NAMES = "January February March April May June July August September October November December"
_MONTHS = {name[:3].lower(): number for number, name in enumerate(_NAMES.split(), 1)}
_SPELLINGS = [*_NAMES.split(), "Sept", *(name[:3] for name in _NAMES.split())]
MONTH_NAME = rf"(?:{'|'.join([*_SPELLINGS, *map(str.upper, _SPELLINGS)])})"

_MONTH = rf"(?<![A-Za-z])(?P<m>{MONTH_NAME})(?![A-Za-z])\.?"
_START, _END = r"(?<![\d.,])", r"(?![\d%]|[.,]\d)"
_YEAR = rf"(?P<y>[12]\d{{3}}){_END}"
_DAY = rf"(?P<d>\d\d?)(?:st|nd|rd|th)?{_END}"
# The second day of "March 3-5" or "3-5 March".
_TO = r"(?:\s?[-–]\s?|\s(?:to|and)\s)"
_ZH_YEAR = r"(?P<y>[12]\d{3}|[一二][〇零一二三四五六七八九]{3})\s?年\s?"
_ZH = r"\d\d?|[一二三四五六七八九十]{1,3}"
_TIME = r"(?:T\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)?)?"
_FORMS = [
    re.compile(pattern)
    for pattern in (
        rf"{_START}(?P<y>[12]\d{{3}})(?P<s>[-/.])(?P<m>\d\d?)(?P=s)(?P<d>\d\d?)(?!\d){_TIME}",
        rf"{_START}(?P<d>\d\d?)(?P<either>[-/.])(?P<m>\d\d?)(?P=either){_YEAR}",
        rf"{_START}(?<!/)(?P<d>\d\d?)(?P<either>/)(?P<m>\d\d?)/(?P<y>\d\d)(?!/){_END}",
        rf"{_START}(?P<d>\d\d?)[-/]{_MONTH}[-/](?P<y>\d\d(?:\d\d)?){_END}",
        rf"{_START}(?:(?P<d2>\d\d?){_TO})?{_DAY}\s(?:of\s)?{_MONTH}(?:,?\s{_YEAR}|(?!\s\d\d?\b))",
        rf"{_MONTH}\s{_DAY}(?:{_TO}(?P<d2>\d\d?)(?:st|nd|rd|th)?(?=[,.;)]|$){_END})?(?:,?\s{_YEAR})?",
        rf"{_MONTH},?\s(?:of\s)?{_YEAR}",
        rf"{_START}(?:{_ZH_YEAR})?(?P<m>{_ZH})\s?月\s?(?P<d>{_ZH})\s?(?:[日号]?[-–~至到](?P<d2>{_ZH}))?[日号]",
        rf"{_START}(?:{_ZH_YEAR})?(?:{_ZH})[-–~至到](?P<m>{_ZH})\s?月",
        rf"{_START}(?:{_ZH_YEAR})?(?P<m>{_ZH})\s?月",
        rf"{_START}(?P<y>(?:19|20)\d\d)-(?P<m>0[1-9]|1[0-2])(?![\d-])",
    )
]


class Day(NamedTuple):
    """A part is None if the text leaves it out."""

    year: int | None
    month: int
    day: int | None

    @property
    def month_name(self) -> str:
        return _NAMES.split()[self.month - 1]

    def covers(self, other: "Day") -> bool:
        return all(part in (None, given) for part, given in zip(self, other, strict=True))


def find_dates(text: str) -> Iterator[tuple[re.Match[str], tuple[Day, ...]]]:
    """Each date with its readings: two if the order of day and month is open, as in 3/5/2024."""
    taken: set[int] = set()
    for form in _FORMS:
        for match in form.finditer(text):
            parts = match.groupdict()
            year, month, day, other = (_number(parts.get(name)) for name in ("y", "m", "d", "d2"))
            year = year + (2000 if year < 70 else 1900) if year is not None and year < 100 else year
            readings = [Day(year, month or 0, day)]
            if parts.get("either"):
                readings.append(Day(year, day or 0, month))
            valid = tuple(
                each for each in readings if 1 <= each.month <= 12 and (each.day is None or 0 < each.day < 32)
            )
            if valid and taken.isdisjoint(range(*match.span())):
                taken.update(range(*match.span()))
                yield match, valid
                if other:
                    yield match, (valid[0]._replace(day=other),)


def _number(part: str | None) -> int | None:
    if part is None:
        return None
    return _MONTHS.get(part[:3].lower()) or int(chinese_value(part))
