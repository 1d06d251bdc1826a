"""The summary of a run that a list shows, and the filters that choose among them."""

import math
import re
import time
from collections.abc import Iterable
from datetime import date, datetime, timedelta
from typing import Any, NamedTuple

from otel_agents import _semconv as semconv
from otel_agents._record.labels import shown_name
from otel_agents._record.progress import RUNNING, UNFINISHED, Progress, status
from otel_agents._spans.progress import as_run_span, is_report, read_progress
from otel_agents._spans.reader import UNKNOWN_GRAPH
from otel_agents._spans.stored import StoredSpan, mended
from otel_agents._storage import StorageError
from otel_agents._values.privacy import utf8_safe

#: In a filter, stands for any invariant or hazard.
ANY = "any"
#: As a limit, stands for all of them.
MOST_RUNS = 10**9
#: In a filter, stands for an unfinished run that was stuck when it was last heard from.
STUCK = "stuck"
NOT_ENDED = (*UNFINISHED, STUCK)
OUTCOMES = (semconv.OK, semconv.ERROR, semconv.INTERRUPTED, semconv.CANCELLED, *NOT_ENDED)
#: The attributes that name the run of an unnamed graph. The first one that is set counts.
OTHER_NAMES = (semconv.RUN_NAME, semconv.SERVER_ID)
_AGE = re.compile(r"(\d{1,12}(?:\.\d+)?) ?([smhdw])")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_LATEST = 2**63 - 1
WHEN = "an age such as 30m, 2h or 7d, or an ISO date or time, local unless it has a zone"

#: A point in time, or how long ago it was.
When = str | datetime | date | timedelta


class RunSummary(NamedTuple):
    run_id: str
    trace_id: str
    nested: bool
    service: str
    graph: str
    thread_id: str | None
    start_time: int
    end_time: int
    #: If the run's own span has not arrived, "running" in an index, and what `as_of_now` says once it is listed.
    outcome: str
    violations: tuple[str, ...]
    hazards: tuple[str, ...]
    #: What it is shown by: `graph`, unless the graph has no name and the run has one.
    name: str
    #: With those of its subgraphs. None if no model reported any.
    input_tokens: int | None = None
    output_tokens: int | None = None
    #: US dollars. None if it called no model, or a price is not known.
    cost: float | None = None
    #: Each `RunCause` of its error and hazards, as text. Empty in a trace from before they were recorded.
    causes: tuple[str, ...] = ()
    progress: Progress | None = None

    @property
    def is_stuck(self) -> bool:
        return bool(self.progress and self.progress.stuck)

    def as_of_now(self) -> "RunSummary":
        return self._replace(outcome=status(self.progress, self.end_time)) if self.outcome == RUNNING else self


class RunFilter(NamedTuple):
    """Times are nanoseconds since the epoch, and bound a run's start."""

    service: str | None = None
    graph: str | None = None
    thread_id: str | None = None
    outcome: str | None = None
    invariant: str | None = None
    hazard: str | None = None
    since: int | None = None
    until: int | None = None
    #: Whether subgraphs' runs count too.
    nested: bool = False

    def equalities(self) -> dict[str, str]:
        """The fields of a summary in an index that must have a given value."""
        wanted = {"service": self.service, "thread_id": self.thread_id}
        wanted["outcome"] = RUNNING if self.outcome in NOT_ENDED else self.outcome
        return {name: value for name, value in wanted.items() if value is not None}

    def has_outcome(self, run: RunSummary) -> bool:
        """Takes what `RunSummary.as_of_now` gives."""
        return self.outcome in (None, run.outcome) or (self.outcome == STUCK and run.is_stuck)

    def matches(self, run: RunSummary) -> bool:
        return (
            (self.nested or not run.nested)
            and all(getattr(run, name) == value for name, value in self.equalities().items())
            and self.graph in (None, run.graph, run.name)
            and _among(self.invariant, run.violations)
            and _among(self.hazard, run.hazards)
            and (self.since is None or run.start_time >= self.since)
            and (self.until is None or run.start_time < self.until)
        )

    def checked(self, since: When | None = None, until: When | None = None) -> "RunFilter":
        """Checks the filters that a user gave to a command, or to `load_runs`, and adds the times."""
        for name, choices in (("outcome", OUTCOMES), ("hazard", (*semconv.HAZARD_KINDS, ANY))):
            if (value := getattr(self, name)) is not None and value not in choices:
                raise StorageError(f"--{name} is {value!r}, which is none of {', '.join(choices)}")
        start, end = _nanoseconds("--since", since), _nanoseconds("--until", until)
        if start is not None and end is not None and start > end:
            raise StorageError(f"--since {since} is later than --until {until}")
        given = (self.service, self.graph, self.thread_id, self.invariant)
        service, graph, thread, invariant = (None if name is None else utf8_safe(str(name)) for name in given)
        return RunFilter(service, graph, thread, self.outcome, invariant, self.hazard, start, end, self.nested)


def _nanoseconds(flag: str, when: When | None) -> int | None:
    if when is None:
        return None
    text = str(when).strip() if isinstance(when, str | date) else ""
    try:
        if isinstance(when, timedelta):
            seconds = time.time() - when.total_seconds()
        elif age := _AGE.fullmatch(text):
            seconds = time.time() - float(age[1]) * _SECONDS[age[2]]
        else:
            seconds = datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError, OSError):
        raise StorageError(f"{flag} is {when!r}; it takes {WHEN}") from None
    return min(max(1, round(seconds * 1e6) * 1000), _LATEST)


#: Summaries by trace id and run id.
RunIndex = dict[tuple[str, str], RunSummary]


def index_runs(spans: Iterable[StoredSpan], runs: RunIndex) -> RunIndex:
    """Adds the runs that the spans belong to."""
    for span in spans:
        get = span.attributes.get
        if get(semconv.KIND) == semconv.KIND_RUN:
            run = _summarise(mended(span))
        elif get(semconv.KIND) == semconv.KIND_PROGRESS and is_report(span := mended(span)):
            run = _summarise(as_run_span(span))
        elif is_child_of_run(get(semconv.KIND), get(semconv.TASK_KIND)):
            # A run's span comes last. If the process was killed at once, only its child spans show that it ran.
            run = unfinished(span.trace_id, span.parent_id, span.start_time, span.end_time, span.service)
            if get(semconv.INVARIANT_VERDICT) == semconv.VERDICT_VIOLATED:
                run = run._replace(violations=(str(get(semconv.INVARIANT_NAME)),))
        else:
            continue
        runs[run.trace_id, run.run_id] = combined(runs.get((run.trace_id, run.run_id)), run)
    return runs


def combined(old: RunSummary | None, new: RunSummary) -> RunSummary:
    """What two summaries of one run say together, in whichever order they came."""
    if old is None or new.outcome != RUNNING:
        return new
    if old.outcome != RUNNING:
        return old
    # A report is sent once in a while, so the newest one may be older than a child span.
    best = max(old, new, key=lambda run: (run.progress.since, run.end_time) if run.progress else (-1, 0))
    return best._replace(
        start_time=min(old.start_time, new.start_time),
        end_time=max(old.end_time, new.end_time),
        violations=tuple(sorted({*old.violations, *new.violations})),
    )


def is_child_of_run(kind: object, task_kind: object) -> bool:
    """Whether a span's parent is a run's span. A @task's parent is instead the node that called it."""
    return kind == semconv.KIND_INVARIANT or (kind == semconv.KIND_NODE and task_kind != semconv.TASK_CALL)


def ids_beginning_with(prefix: str, ids: Iterable[tuple[str, str | None]]) -> list[tuple[str, str | None]]:
    """Of (trace id, run id) pairs, the runs with that prefix, and the traces with it as (trace id, None)."""
    found: dict[tuple[str, str | None], None] = {}
    for trace_id, run_id in ids:
        if run_id and run_id.startswith(prefix):
            found[trace_id, run_id] = None
        if trace_id.startswith(prefix):
            found[trace_id, None] = None
    return list(found)


def _among(wanted: str | None, names: tuple[str, ...]) -> bool:
    return wanted is None or wanted in names or (wanted == ANY and bool(names))


def _summarise(span: StoredSpan) -> RunSummary:
    get = span.attributes.get
    thread_id, graph = get(semconv.CONVERSATION_ID), str(get(semconv.WORKFLOW_NAME, UNKNOWN_GRAPH))
    return RunSummary(
        span.span_id,
        span.trace_id,
        # A subgraph that hangs after its caller has ended would otherwise go unseen.
        semconv.CALLER in span.attributes and not (get(semconv.DETACHED) and get(semconv.OUTCOME) == RUNNING),
        span.service,
        graph,
        None if thread_id is None else str(thread_id),
        span.start_time,
        span.end_time,
        str(get(semconv.OUTCOME, RUNNING)),
        _names(get(semconv.VIOLATIONS)),
        _names(get(semconv.HAZARDS)),
        shown_name(graph, *(str(get(name) or "") for name in OTHER_NAMES)),
        *checked_usage(get(semconv.TOTAL_INPUT_TOKENS), get(semconv.TOTAL_OUTPUT_TOKENS), get(semconv.COST)),
        _names(get(semconv.CAUSES)),
        read_progress(span.attributes),
    )


def checked_usage(taken: Any, given: Any, cost: Any) -> tuple[int | None, int | None, float | None]:
    """A damaged figure reads as unknown."""
    taken, given = (count if type(count) is int and 0 <= count < 2**63 else None for count in (taken, given))
    return taken, given, float(cost) if type(cost) in (int, float) and 0 <= cost < math.inf else None


def unfinished(trace_id: str, run_id: str, start: int, end: int, service: str = "") -> RunSummary:
    return RunSummary(run_id, trace_id, False, service, UNKNOWN_GRAPH, None, start, end, RUNNING, (), (), UNKNOWN_GRAPH)


def _names(value: Any) -> tuple[str, ...]:
    return tuple(map(str, value)) if isinstance(value, tuple | list) else ()
