"""The options that choose runs."""

import re
import time
from datetime import datetime
from typing import Annotated

import typer

from otel_agents import _semconv as semconv
from otel_agents._cli.terminal import UsageError
from otel_agents._record.run import RUNNING
from otel_agents._storage.summary import ANY, RunFilter
from otel_agents._values.privacy import utf8_safe

MOST_RUNS = 10**9
_OUTCOMES = (semconv.OK, semconv.ERROR, semconv.INTERRUPTED, semconv.CANCELLED, RUNNING)
_AGE = re.compile(r"(\d{1,12}(?:\.\d+)?) ?([smhdw])")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_LATEST = 2**63 - 1
_WHEN = "an age such as 30m, 2h or 7d, or an ISO date or time, local unless it has a zone"

Since = Annotated[str | None, typer.Option(metavar="WHEN", help=f"Runs that started from then on: {_WHEN}.")]
Until = Annotated[str | None, typer.Option(metavar="WHEN", help="Runs that started before then.")]
Service = Annotated[str | None, typer.Option(metavar="NAME", help="Runs of this service.")]
Graph = Annotated[str | None, typer.Option(metavar="NAME", help="Runs of the graph with this name.")]
Thread = Annotated[str | None, typer.Option(metavar="ID", help="Runs of this thread.")]
Outcome = Annotated[str | None, typer.Option(help=f"Runs that ended so: {', '.join(_OUTCOMES)}.")]
Invariant = Annotated[
    str | None, typer.Option(metavar="NAME", help=f"Runs that violated this invariant when they ran, or `{ANY}`.")
]
Hazard = Annotated[str | None, typer.Option(metavar="KIND", help=f"Runs with this kind of hazard, or `{ANY}`.")]


def run_filter(
    since: str | None,
    until: str | None,
    service: str | None,
    graph: str | None,
    thread: str | None,
    outcome: str | None,
    invariant: str | None,
    hazard: str | None,
) -> RunFilter:
    for flag, value, choices in (("--outcome", outcome, _OUTCOMES), ("--hazard", hazard, (*semconv.HAZARD_KINDS, ANY))):
        if value is not None and value not in choices:
            raise UsageError(f"{flag} is {value!r}, which is none of {', '.join(choices)}")
    start, end = _moment("--since", since), _moment("--until", until)
    if start is not None and end is not None and start > end:
        raise UsageError(f"--since {since} is later than --until {until}")
    service, graph, thread, invariant = (name and utf8_safe(name) for name in (service, graph, thread, invariant))
    return RunFilter(service, graph, thread, outcome, invariant, hazard, start, end)


def _moment(flag: str, text: str | None) -> int | None:
    if text is None:
        return None
    try:
        age = _AGE.fullmatch(text.strip())
        seconds = (
            time.time() - float(age[1]) * _SECONDS[age[2]] if age else datetime.fromisoformat(text.strip()).timestamp()
        )
    except (ValueError, OverflowError, OSError):
        raise UsageError(f"{flag} is {text!r}; it takes {_WHEN}") from None
    return min(max(1, round(seconds * 1e6) * 1000), _LATEST)
