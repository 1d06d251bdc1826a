"""The pages of many runs: the list of them, and the findings."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from otel_agents import _semconv as semconv
from otel_agents._findings.survey import CauseGroup, Survey
from otel_agents._record.causes import HAZARD, VIOLATION
from otel_agents._storage.search import VERDICTS
from otel_agents._storage.summary import ANY, OUTCOMES, RunSummary
from otel_agents._views import findings
from otel_agents._views.page.templating import Addresses, render

_CHOICES = {"outcome": OUTCOMES, "hazard": (ANY, *semconv.HAZARD_KINDS), "verdict": VERDICTS}
_MAX_GROUPS = 100
_MAX_BARS = 30
# The lengths that a bar of a trend can have, in seconds.
_PERIODS = {"second": 1, "10 seconds": 10, "minute": 60, "10 minutes": 600, "hour": 3600, "6 hours": 21_600}
_PERIODS |= {"day": 86_400, "week": 604_800, "30 days": 2_592_000}


class Trend(NamedTuple):
    """Counts over time. Every finding on a page has the same bars, so that they can be compared."""

    period: str
    #: When each bar begins.
    starts: list[int]

    @classmethod
    def over(cls, runs: Sequence[RunSummary]) -> "Trend":
        first, last = (runs[-1].start_time, runs[0].start_time) if runs else (0, 0)
        fitting = (name for name, seconds in _PERIODS.items() if last - first < seconds * 10**9 * _MAX_BARS)
        period = next(fitting, "30 days")
        length = _PERIODS[period] * 10**9
        return cls(period, list(range(first - first % length, last + 1, length)))

    def counts(self, runs: Sequence[RunSummary]) -> list[int]:
        counts, length = [0] * len(self.starts), _PERIODS[self.period] * 10**9
        for run in runs:
            counts[(run.start_time - self.starts[0]) // length] += 1
        return counts


def runs_page(
    runs: Sequence[RunSummary], older: int | None, query: Mapping[str, str], addresses: Addresses, notes: Sequence[str]
) -> str:
    """`older` is the time before which the next page's runs started, if there is such a page."""
    return render("runs.html", addresses, notes, runs=runs, older=older, query=query, choices=_CHOICES)


def findings_page(survey: Survey, query: Mapping[str, str], addresses: Addresses, notes: Sequence[str]) -> str:
    def runs_of(group: CauseGroup) -> str:
        kind, name, _ = group.cause
        by_kind = {VIOLATION: {"invariant": name}, HAZARD: {"hazard": name}}
        chosen = by_kind.get(kind) or ({"outcome": name} if name in OUTCOMES else {"outcome": semconv.ERROR})
        # The list of runs holds each run's causes, so this text tells this error or hazard from the others.
        text = str(group.cause) if kind != VIOLATION and all(run.causes for run in group.runs) else ""
        return addresses.page("/", **{**query, "service": group.service, "graph": group.graph, **chosen, "q": text})

    values = {"groups": survey.groups[:_MAX_GROUPS], "trend": Trend.over(survey.runs), "findings": findings}
    return render(
        "findings.html", addresses, notes, survey=survey, query=query, choices=_CHOICES, runs_of=runs_of, **values
    )
