"""Finds times of day, in English and Chinese."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from otel_agents._provenance.prose.dates import MONTH_NAME
from otel_agents._provenance.prose.numerals import chinese_value

MINUTES_A_DAY = 1440
_NOON = MINUTES_A_DAY // 2
_HOUR, _HALF = r"(?:[01]?\d|2[0-4])", r"\s?(?:[ap]m|[ap]\.\s?m\.?)(?![a-z])"
_TO = r"\s?(?:[-–—~至到]|to|until|and)\s?"
_CLOCK = re.compile(
    rf"(?<![\d.,+$€£])(?<!\d:)(?P<hour>{_HOUR})"
    rf"(?:(?::|\.(?=\d\d{_HALF}))(?P<minute>[0-5]?\d)(?P<seconds>:[0-5]\d(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d(?!:))?)?)?"
    rf"(?![\d%]|[:.,]\d)(?:(?P<half>{_HALF})|(?P<full>\so['’]clock))?",
    re.IGNORECASE,
)
# The 9 of "9-5pm".
_OPENS_A_RANGE = re.compile(rf"{_TO}{_HOUR}(?::[0-5]\d)?{_HALF}", re.IGNORECASE)
_CLOCK_FOLLOWS = re.compile(rf"{_TO}{_HOUR}:[0-5]?\d(?!\d)")
_CLOCK_PRECEDES = re.compile(rf"(?<!\d){_HOUR}:[0-5]?\d{_TO}$")
_WHEN = re.compile(r"(?:\b(?:at|from|until|till|by|since|around|about|before|after)|[日号间于在])\s?$", re.IGNORECASE)
_AFTER_A_DATE = re.compile(r"[-/]\d\d(?:\d\d)?[T ]$")
_NAMED = re.compile(r"\b(?:12\s?)?(?:(noon|midday)|midnight)\b", re.IGNORECASE)
_COUNT = r"\d\d?|[零一二两三四五六七八九十]{1,3}"
_CHINESE = re.compile(
    rf"(?:(?P<early>凌晨|[清早]晨|[早]上|上午)|(?P<late>[中下]午|傍晚|晚[上间]?|夜[里间]|深夜))?\s?(?<![\d.])(?P<hour>{_COUNT})"
    rf"(?P<mark>[点时])(?:(?P<minute>{_COUNT})分|(?P<half>半)|(?P<full>[整钟许]))?(?![\d零一二三四五六七八九十])"
)
_LATE_IN_CHINESE = re.compile(r"(?:[中下]午|傍晚|晚[上间]?)\s?$")


class Clock(NamedTuple):
    start: int
    end: int
    #: Minutes after midnight. There are two readings if it does not say which half of the day it means.
    minutes: tuple[int, ...]
    #: It may be a score, a ratio or a verse, or a figure of speech such as "at midnight".
    doubtful: bool = False


def find_clocks(text: str) -> Iterator[Clock]:
    taken = set()
    for found in _NAMED.finditer(text):
        taken.add(found.start())
        yield Clock(*found.span(), (_NOON if found[1] else 0,), doubtful=True)
    for found in _CLOCK.finditer(text):
        if found.start() not in taken and (clock := _in_digits(text, found)):
            yield clock
    if not text.isascii():
        yield from filter(None, map(_in_chinese, _CHINESE.finditer(text)))


def _in_digits(text: str, found: re.Match[str]) -> Clock | None:
    hour, minute, (start, end) = int(found["hour"]), found["minute"], found.span()
    if found["half"]:
        return Clock(start, end, _readings(hour, int(minute or 0), late="p" in found["half"].lower()))
    before = text[max(0, start - 16) : start]
    opens = bool(_OPENS_A_RANGE.match(text, end)) and hour <= 12 and not re.search(rf"{MONTH_NAME}\.? $", before)
    if not minute:
        return Clock(start, end, _readings(hour, 0)) if found["full"] or opens else None
    in_range = opens or _CLOCK_FOLLOWS.match(text, end) or _CLOCK_PRECEDES.search(before)
    if len(minute) == 1 and not in_range:
        return None
    # A program wrote it, so it is on the 24-hour clock.
    is_exact = found["hour"][0] == "0" or len(minute) == 1 or _AFTER_A_DATE.search(before)
    late = True if _LATE_IN_CHINESE.search(before) else hour >= 12 if is_exact else None
    is_sure = in_range or is_exact or late or _WHEN.search(before)
    return Clock(start, end, _readings(hour, int(minute), late), doubtful=not is_sure)


def _in_chinese(found: re.Match[str]) -> Clock | None:
    hour, minute = int(chinese_value(found["hour"])), 30 if found["half"] else int(chinese_value(found["minute"] or ""))
    part = found["early"] or found["late"]
    # 3点 alone may be three points, and 一时 is "for a while".
    is_time = part or minute or found["full"] or (found["mark"] == "时" and found["hour"].isdigit())
    if not is_time or hour > 24 or minute > 59:
        return None
    late = bool(found["late"]) if part and hour not in (11, 12) else None
    return Clock(found.start() if part else found.start("hour"), found.end(), _readings(hour, minute, late))


def _readings(hour: int, minute: int, late: bool | None = None) -> tuple[int, ...]:
    if hour == 0 or hour > 12:
        return ((hour * 60 + minute) % MINUTES_A_DAY,)
    early = hour % 12 * 60 + minute
    if late is None:
        return (early + _NOON, early) if hour == 12 else (early, early + _NOON)
    return (early + _NOON * late,)
