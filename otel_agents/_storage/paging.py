"""Goes back through a back end's search results in small requests, without skipping any.

Neither Jaeger nor Tempo has a cursor, and the order of a full page cannot be trusted: Jaeger's memory store goes by
arrival, and Tempo by the start of the whole trace. Only a page with room to spare is sure to hold all of its time
range. So a range whose page came back full is narrowed and asked for again.

Times are nanoseconds since the epoch.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

SECOND = 10**9
DAY = 86_400 * SECOND
# How full the next page should be, if traces keep coming at the rate of the last one.
_FILL = 0.6


class Hit(NamedTuple):
    """A trace that a search found."""

    trace_id: str
    #: When the matching spans started. Empty unless the result lists them all.
    times: tuple[int, ...] = ()
    #: Their ids, if they are runs' spans and the result lists them all.
    run_ids: tuple[str, ...] = ()


class SearchLimits(NamedTuple):
    """What one request to a back end can ask for."""

    #: The finest time that a search tells apart.
    tick: int
    longest_range: int
    page_size: int


#: Given a start, an end and a number, finds that many traces at most with a matching span between the two, inclusive.
Search = Callable[[int, int, int], list[Hit]]


class Pager:
    """One search, from `end` back to `start`."""

    def __init__(self, search: Search, start: int, end: int, limits: SearchLimits) -> None:
        self._search, self._limits = search, limits
        self._start = self._round_down(start)
        self._range = limits.longest_range
        self._size = 0
        #: Every match from this time on has been returned. 0 when the search is finished.
        self.reached = -self._round_down(-end) if start < end else 0
        #: Whether so many traces share one moment that no page can hold them.
        self.stuck = False

    def next_page(self, wanted: int, floor: int, most: int) -> list[Hit]:
        """About `wanted` hits at first, and more later. Matches before `floor` are of no use."""
        # Two extra, so that a range narrowed to the wanted hits no longer fills the page.
        self._size = self._size or min(wanted + 2, self._limits.page_size, most)
        # Ranges share their edges, since Jaeger's Badger store can miss a span that starts exactly at a range's end.
        end, narrowed = self.reached, False
        start = max(self._start, self._round_down(min(max(floor, end - self._range), end - 1)))
        while len(hits := self._search(start, end, self._size)) >= self._size:
            if cuts := self._cuts(hits, start, end):
                # First drop only the oldest hit from the range. If the page is full again, drop half.
                start, narrowed = cuts[len(cuts) // 2 if narrowed else min(1, len(cuts) - 1)], True
            elif self._size < most:
                self._size = min(2 * self._size, most)
            else:
                self.stuck = True
                return hits
        self.reached = start if start > self._start else 0
        # Tempo also returns a long trace that only overlaps the range. It does not count towards the rate.
        self._plan_next(end - start, sum(any(start <= time <= end for time in hit.times) for hit in hits), most)
        return hits

    def _cuts(self, hits: list[Hit], start: int, end: int) -> list[int]:
        """For each trace that has one, a later start that would still include it. Oldest first."""
        inside = ([time for time in map(self._round_down, hit.times) if start < time < end] for hit in hits)
        return sorted(max(times) for times in inside if times)

    def _plan_next(self, length: int, count: int, most: int) -> None:
        sparse = count < self._size / 4
        self._size = min(2 * self._size, self._limits.page_size, most)
        longest = self._limits.longest_range
        self._range = longest if sparse else min(int(length * _FILL * self._size / count), longest)

    def _round_down(self, time: int) -> int:
        return time - time % self._limits.tick


class Scan:
    """Searches that together find every matching run, kept level with each other in time."""

    def __init__(self, pagers: Sequence[Pager], first_page: Sequence[Hit] = ()) -> None:
        self._pagers, self._first_page = pagers, list(first_page)
        self._seen: dict[str, int] = {}

    @property
    def reached(self) -> int:
        """Every matching run that started from this time on has been returned. 0 when the scan is finished."""
        return max((pager.reached for pager in self._pagers), default=0)

    def can_go_on(self, most: int) -> bool:
        """Whether there is more, within the newest `most` traces."""
        if not (reached := self.reached) or self._furthest_behind().stuck:
            return False
        return len(self._seen) < most or sum(time >= reached for time in self._seen.values()) < most

    def next_page(self, wanted: int, floor: int, most: int) -> list[Hit]:
        pager = self._furthest_behind()
        end = pager.reached
        hits = [*self._first_page, *pager.next_page(wanted, floor, most)]
        self._first_page = []
        for hit in hits:
            self._seen.setdefault(hit.trace_id, max(hit.times, default=end))
        return hits

    def _furthest_behind(self) -> Pager:
        return max(self._pagers, key=lambda pager: pager.reached)
