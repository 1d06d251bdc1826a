"""Runs in Tempo, through its HTTP API."""

import contextlib
import functools
import json
import re
import time
from collections.abc import Iterator, Mapping
from typing import Any

from opentelemetry.proto.trace.v1.trace_pb2 import Span, TracesData

from otel_agents import _semconv as semconv
from otel_agents._record.labels import UNNAMED
from otel_agents._record.run import RUNNING, RunRecord
from otel_agents._storage import StorageError, backend
from otel_agents._storage.backend import Backend, objects_in, searches, start_times
from otel_agents._storage.http import Server
from otel_agents._storage.paging import DAY, SECOND, Hit, Pager, Scan, SearchLimits
from otel_agents._storage.summary import ANY, OTHER_NAMES, RunFilter, RunSummary, unfinished

ECHO = "/api/echo"
# By default, Tempo refuses to search more than a week at once. A result is only a few ids and times.
_LIMITS = SearchLimits(tick=SECOND, longest_range=7 * DAY, page_size=200)
_LOOKBACK = 35 * DAY
_LONGEST_LOOKBACK = 420 * DAY
_SPANS_PER_TRACE = 100
# Tempo 3 leaves the newest seconds out of a search, unless its `query_end_cutoff` is 0.
_DEFAULT_CUTOFF = 30 * SECOND
_CLOCK_SKEW = 10 * SECOND
# How a query for runs' own spans begins. Only those have the ids of runs.
_OF_RUNS = f'{{ span.{semconv.KIND} = "{semconv.KIND_RUN}"'
_UNITS = {"h": 3600 * SECOND, "m": 60 * SECOND, "s": SECOND, "ms": SECOND // 1000}


class Tempo(Backend):
    def __init__(self, server: Server) -> None:
        super().__init__("Tempo", server, _LOOKBACK)
        #: For each trace that Tempo gave only a part of, its reason.
        self._partial: dict[str, str] = {}
        #: Runs that a search matched, though their own span is not in the part that Tempo gave.
        self._cut_off: dict[RunFilter, dict[str, RunSummary]] = {}

    def trace(self, trace_id: str) -> list[TracesData]:
        parts = super().trace(trace_id)
        if problem := self._partial.get(trace_id):
            if not parts:
                raise StorageError(f"cannot read trace {trace_id}: {problem}")
            # The mark goes on the spans, so that an export of them also reads as incomplete.
            for scope in (scope for part in parts for batch in part.resource_spans for scope in batch.scope_spans):
                for span in scope.spans:
                    _mark_incomplete(span, problem)
        return parts

    def _beginning_with(self, prefix: str) -> list[tuple[str, str | None]]:
        # A partial trace exists, even if none of its spans came.
        return super()._beginning_with(prefix) or ([(prefix, None)] if prefix in self._partial else [])

    def _read_records(self, trace_id: str) -> list[RunRecord]:
        records = super()._read_records(trace_id)
        if problem := self._partial.get(trace_id):
            # `trace` marks the spans of runs as incomplete, which misses a run whose own span did not come.
            for member in (member for record in records for member in record.family()):
                if not any(problem in each for each in member.problems):
                    member.problems.insert(0, problem)
        return records

    def _record(self, trace_id: str, run_id: str | None) -> RunRecord:
        self._fetch(trace_id)
        if run_id and trace_id in self._partial and (trace_id, run_id) not in self._index:
            raise StorageError(f"the spans of run {run_id} are missing: {self._partial[trace_id]}", LookupError)
        return super()._record(trace_id, run_id)

    def _download(self, trace_id: str) -> list[Any] | None:
        # The newer API gives what it can of a trace that is too large for the older one.
        if (answers := self._server.documents(f"/api/v2/traces/{trace_id}")) is None:
            return self._server.documents(f"/api/traces/{trace_id}")
        for answer in answers:
            if type(answer) is dict and answer.get("status") not in (None, 0, "COMPLETE"):
                said = self._server.safe(str(answer.get("message") or f"its status is {answer['status']}"))
                self._partial[trace_id] = f"Tempo returned only part of the trace: {said}"
                self._notify_once(f"Tempo returned only part of trace {trace_id}: {said}")
        return [each.get("trace") or {} if type(each) is dict and "error" not in each else each for each in answers]

    def _fetch_hit(self, hit: Hit, where: RunFilter) -> bool:
        fetched = super()._fetch_hit(hit, where)
        if hit.trace_id in self._partial:
            # Without its own span, a run fails most filters. List it anyway, or `check` would say that all rules held.
            for run_id, start in zip(hit.run_ids, hit.times, strict=False):
                run = self._index.get((hit.trace_id, run_id))
                if run is None and hit.trace_id not in self._traces:
                    run = unfinished(hit.trace_id, run_id, start, start)
                if (
                    run
                    and run.outcome == RUNNING
                    and not run.progress
                    and (where.since or 0) <= start < (where.until or start + 1)
                ):
                    self._cut_off.setdefault(where, {})[run_id] = run.as_of_now()
        return fetched

    def _newest(self, limit: int, where: RunFilter) -> list[RunSummary]:
        runs = dict.fromkeys([*super()._newest(limit, where), *self._cut_off.get(where, {}).values()])
        return sorted(runs, key=lambda run: -run.start_time)[:limit]

    def _scans(self, where: RunFilter) -> list[Scan]:
        return [self._scan(list(_queries(where)), where)]

    def _scan_for_rule(self, rule: str, mark: tuple[str, str], where: RunFilter) -> Scan:
        return self._scan([_traceql(where.service, dict([(semconv.INVARIANT_NAME, rule), mark]))], where)

    def _scan(self, queries: list[str], where: RunFilter) -> Scan:
        start, end = self._period(where)
        if start < end - _LONGEST_LOOKBACK:
            start = end - _LONGEST_LOOKBACK
            self._notify_once(
                f"a search of Tempo goes back {_LONGEST_LOOKBACK // DAY} days at most; use --until to move it"
            )
        newest = self._newest_seconds(queries, where) if end > self._sure_until() else []
        pagers = [Pager(functools.partial(self._search_range, query), start, end, _LIMITS) for query in queries]
        return Scan(pagers, newest)

    def _search_range(self, query: str, start: int, end: int, count: int) -> list[Hit]:
        if self._cutoff != 0:  # Tempo moves the end back to its cutoff, and the start must stay before it.
            start = min(start, max(self._sure_until(), end - _LIMITS.longest_range))
        return self._search(query, count, start=start // SECOND, end=end // SECOND)

    def _newest_seconds(self, queries: list[str], where: RunFilter) -> list[Hit]:
        """A search with no time range reads what Tempo has just taken in."""
        doubt = "runs of the last few seconds may be missing"
        try:
            hits = [hit for query in queries for hit in self._search(query, backend.MAX_SCANNED)]
        except StorageError as error:
            self._notify_once(f"{doubt}: {error}")
            return []
        times = [max(hit.times, default=0) for hit in hits]
        if self._cutoff != 0 and len(hits) >= backend.MAX_SCANNED and min(times) > self._sure_until():
            self._notify_once(f"{doubt}: Tempo has just taken in more than {len(hits)} traces that match")
        # The cutoff may apply to this search too, unless it has found a run that is newer than the cutoff.
        elif self._cutoff and max(times, default=0) <= time.time_ns() - self._cutoff:
            self._notify_once(
                f"this Tempo may hide runs of the last {self._cutoff / SECOND:g} s from searches, by its setting "
                "query_end_cutoff; a whole trace id finds one at once"
            )
        return [hit for hit in hits if where.until is None or min(hit.times, default=0) < where.until]

    def _sure_until(self) -> int:
        """A search with a time range sees up to this time."""
        return time.time_ns() - (_DEFAULT_CUTOFF if self._cutoff is None else self._cutoff) - _CLOCK_SKEW

    @functools.cached_property
    def _cutoff(self) -> int | None:
        """Tempo's `query_end_cutoff`. None if it does not tell, as behind most gateways."""
        with contextlib.suppress(StorageError):
            config = (self._server.get("/status/config") or b"").decode(errors="replace")
            if setting := re.search(r"^ *query_end_cutoff: (\S+)", config, re.MULTILINE):
                parts = re.findall(r"(\d{1,9}(?:\.\d+)?)(ms|[hms])", setting[1])
                return int(sum(float(number) * _UNITS[unit] for number, unit in parts))
        return None

    def _search(self, query: str, count: int, **seconds: int) -> list[Hit]:
        parameters = {"q": query, "limit": count, "spss": _SPANS_PER_TRACE, **seconds}
        hits = map(self._hit, self._server.required_listing("/api/search", "traces", parameters))
        return [hit if query.startswith(_OF_RUNS) else hit._replace(run_ids=()) for hit in hits]

    def _hit(self, result: Any) -> Hit:
        trace_id = self._id_in(result, "traceID")
        span_sets = objects_in(result, "spanSets") or [result.get("spanSet")]
        spans = [span for span_set in span_sets for span in objects_in(span_set, "spans")]
        if len(spans) >= _SPANS_PER_TRACE:  # It may have more runs than a result lists.
            return Hit(trace_id)
        return Hit(trace_id, start_times(spans), tuple(self._id_in(span, "spanID", "spanId") for span in spans))

    def _where_else(self) -> str:
        hidden = "" if self._cutoff == 0 else ". Tempo can also take half a minute to show a new run in a search"
        return super()._where_else() + hidden


def _mark_incomplete(span: Span, problem: str) -> None:
    values = {pair.key: pair.value for pair in span.attributes}
    if semconv.KIND in values and values[semconv.KIND].string_value == semconv.KIND_RUN:
        if semconv.INCOMPLETE in values:
            values[semconv.INCOMPLETE].string_value = f"{problem}; {values[semconv.INCOMPLETE].string_value}"
        else:
            span.attributes.add(key=semconv.INCOMPLETE).value.string_value = problem


def _queries(where: RunFilter) -> Iterator[str]:
    graphs: list[dict[str, str | None]] = [{semconv.WORKFLOW_NAME: where.graph}]
    if where.graph not in (None, UNNAMED):
        graphs += ({semconv.WORKFLOW_NAME: UNNAMED, name: where.graph} for name in OTHER_NAMES)
    # On a list, `=` matches any element.
    lists = {semconv.VIOLATIONS: where.invariant, semconv.HAZARDS: where.hazard}
    for kind, wanted in searches(where).items():
        listed = {name: value for name, value in lists.items() if value != ANY and kind == semconv.KIND_RUN}
        yield from (_traceql(where.service, {semconv.KIND: kind, **names, **listed, **wanted}) for names in graphs)


def _traceql(service: str | None, wanted: Mapping[str, str | bool | None]) -> str:
    tests = {**{f"span.{name}": value for name, value in wanted.items()}, "resource.service.name": service}
    # A JSON string is a TraceQL string too, so a name cannot break out of its quotes.
    terms = (f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in tests.items() if value is not None)
    return f"{{ {' && '.join(terms)} }} with (most_recent=true)"
