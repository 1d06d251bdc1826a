"""Reads which times go with which days of the week, as in opening hours and timetables."""

import itertools
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from otel_agents._provenance.prose.figures import Figure
from otel_agents._provenance.prose.passages import Passage

_NAMES = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_DAY = r"\b(Mon|Tue|Wed|Thu|Fri|Sat|Sun)(?:s|rs|(?:s|nes|rs|ur)?days?)?\b"
_DAYS = re.compile(
    rf"{_DAY}(?:\s?(?:[-–—]|to|through|thru|until)\s?{_DAY})?"
    r"|\b(?:(?P<work>weekdays?|during the week)|(?P<rest>weekends?)|"
    r"(?P<all>daily|every ?day|(?:seven|7) days a week))\b",
    re.IGNORECASE,
)
# With these, a sentence does not say that the times hold on each of its days.
_VAGUE = re.compile(
    r"\b(?:most|some|typically|generally|usually|var(?:y|ies|ying)|depend\w+|rang\w+|closed|"
    r"respectively|not|than|instead|or)\b|n['’]t",
    re.I,
)
_CLOSED = re.compile(rf"(?i:{_DAY}[\s:|–-]{{1,4}}closed|\bclosed\s(?:on\s)?{_DAY})")
_CLAUSE = re.compile(r"(?:(?!\b(?:with|but|while|except\w*|(?:al)?though)\b)[^;])+", re.IGNORECASE)
_LEAST_DAYS = 3


class Slot(NamedTuple):
    """Times, and the days on which they hold. Monday is 0."""

    days: frozenset[int]
    times: tuple[Figure, ...]


class Clash(NamedTuple):
    time: Figure
    day: str
    #: The times that the evidence gives for that day, and where.
    given: tuple[Figure, ...]
    passage: Passage


class Schedule:
    """What the evidence gives for each day."""

    def __init__(self, passages: Iterable[Passage]) -> None:
        self._days: dict[int, list[tuple[Passage, tuple[Figure, ...]]]] = defaultdict(list)
        #: The times that the evidence gives for no day in particular.
        self._loose: set[int] = set()
        for passage in passages:
            slots = list(_slots_of(passage))
            for slot in slots:
                for day in slot.days:
                    self._days[day].append((passage, slot.times))
            placed = {each.start for slot in slots for each in slot.times}
            loose = (each for each in passage.figures if each.start not in placed and not each.doubtful)
            self._loose.update(minute for each in loose for minute in each.minutes)

    def clashes(self, prose: str, figures: Sequence[Figure]) -> Iterator[Clash]:
        """Each time of a sentence that the evidence does not give for a day on which the sentence says it holds."""
        if sum(any(times for _, times in given) for given in self._days.values()) < _LEAST_DAYS:
            return
        slots: list[Slot] = []
        for clause in _CLAUSE.finditer(prose):
            found = [] if _VAGUE.search(clause[0]) else list(_slots(clause, figures))
            slots += found or (Slot(days, ()) for _, days in _days_in(clause[0]))
        for slot in slots:
            # In "daily from 9, and from 11 on Sundays", the narrower statement is an exception to the wider.
            narrower = (other.days for other in slots if len(other.days) < len(slot.days))
            days = sorted(slot.days.difference(*narrower) & self._days.keys())
            for time, day in itertools.product((it for it in slot.times if self._loose.isdisjoint(it.minutes)), days):
                given = self._days[day]
                # "On weekdays" leaves out a day on which it is closed.
                if len(slot.days) > 2 and not any(times for _, times in given):
                    continue
                if all(set(time.minutes).isdisjoint(each.minutes) for _, times in given for each in times):
                    yield Clash(time, _NAMES[day], given[0][1], given[0][0])


def _slots_of(passage: Passage) -> Iterator[Slot]:
    times = tuple(each for each in passage.figures if each.minutes)
    for found in _CLOSED.finditer(f"{passage.label} {passage.text}") if "closed" in passage.text.lower() else ():
        yield from (Slot(days, ()) for _, days in _days_in(found[0]))
    if times and (days := frozenset().union(*(days for _, days in _days_in(passage.label)))):
        yield Slot(days, times)
    elif starts := [each.start for each in times]:
        for line in re.finditer(r"(?:[^\n.]|\.(?!\s[A-Z]))+", passage.text):
            yield from _slots(line, times[bisect_left(starts, line.start()) : bisect_left(starts, line.end())])


def _slots(text: re.Match[str], figures: Sequence[Figure]) -> Iterator[Slot]:
    """Days and times must take turns, in the same order each time. Otherwise it is not clear what goes with what."""
    marks: list[tuple[int, frozenset[int] | Figure]] = [*_days_in(text[0])]
    marks += ((each.start - text.start(), each) for each in figures if text.start() <= each.start < text.end())
    marks.sort(key=lambda mark: mark[0])
    groups = [[it for _, it in group] for _, group in itertools.groupby(marks, lambda it: isinstance(it[1], Figure))]
    # "Open daily, from 9 on weekdays and from 11 at weekends" begins with days that the rest spells out.
    if len(groups) % 2 and len(groups) > 1 and isinstance(groups[0][0], frozenset):
        groups = groups[1:]
    if len(groups) % 2:
        return
    for pair in zip(groups[::2], groups[1::2], strict=True):
        named = [each for each in (*pair[0], *pair[1]) if isinstance(each, frozenset)]
        narrow = [days for days in named if len(days) < len(_NAMES)] or named
        yield Slot(frozenset().union(*narrow), tuple(it for it in (*pair[0], *pair[1]) if isinstance(it, Figure)))


def _days_in(text: str) -> Iterator[tuple[int, frozenset[int]]]:
    short = [name[:3].lower() for name in _NAMES]
    for found in _DAYS.finditer(text):
        if found[1] and (found[1][0].isupper() or "day" in found[0]):
            first, last = (short.index(name.lower()) for name in (found[1], found[2] or found[1]))
            yield found.start(), frozenset((first + step) % 7 for step in range((last - first) % 7 + 1))
        elif not found[1]:
            yield found.start(), frozenset(range(5) if found["work"] else range(5, 7) if found["rest"] else range(7))
