"""What Jaeger and Tempo have in common: the server finds likely traces, and the exact filter is applied here."""

import functools
import math
import time
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from otel_agents import _semconv as semconv
from otel_agents._storage import StorageError, otlp_json
from otel_agents._storage.http import Server
from otel_agents._storage.otlp_json import Json
from otel_agents._storage.paging import DAY, SECOND, Hit, Scan
from otel_agents._storage.source import EVERY_RUN
from otel_agents._storage.spool import Spool
from otel_agents._storage.summary import NOT_ENDED, STUCK, RunFilter, RunSummary, ids_beginning_with

#: How many traces are looked through for an id that cannot be searched for, or for runs that match a filter.
MAX_SCANNED = 1000
_TRACE_ID_DIGITS = 32
_FIRST_PAGE_FOR_AN_ID = 10


class Backend(Spool):
    finds_any_run_id = False

    def __init__(self, kind: str, server: Server, lookback: int) -> None:
        super().__init__(f"{kind} at {server.name}")
        self._server = server
        self._lookback = lookback
        # One command can make many searches, which would repeat a note.
        self._notify_once = functools.cache(lambda message: self.notify(message))

    @abstractmethod
    def _scans(self, where: RunFilter) -> list[Scan]:
        """Alternative searches for the traces that may match. Each alone finds them all."""

    @abstractmethod
    def _scan_for_rule(self, rule: str, mark: tuple[str, str], where: RunFilter) -> Scan:
        """A search for the traces whose span for this rule has this attribute and value."""

    @abstractmethod
    def _download(self, trace_id: str) -> list[Any] | None:
        """The JSON documents of one trace."""

    def runs(self, limit: int, where: RunFilter = EVERY_RUN) -> list[RunSummary]:
        scans, most = self._scans(where), max(limit, MAX_SCANNED)
        floor = self._floor(limit, where)
        for scan in _in_turn(scans, most):
            for hit in sorted(scan.next_page(limit, floor, most), key=_latest, reverse=True):
                if _latest(hit) >= floor and self._fetch_hit(hit, where):
                    floor = self._floor(limit, where)
            floor = self._floor(limit, where)
            if scan.reached <= floor:
                break
        if (reached := min(scan.reached for scan in scans)) > floor:
            self._notify_once(
                f"only the newest {most} traces were searched, so runs from before {_iso(reached)} may be missing; "
                "use --until to look further back"
            )
        return self._newest(limit, where)

    def likely_reporting(self, rule: str, mark: tuple[str, str], limit: int, where: RunFilter) -> list[RunSummary]:
        scan = self._scan_for_rule(rule, mark, where)
        while scan.can_go_on(limit):
            for hit in scan.next_page(limit, 0, MAX_SCANNED):
                self._fetch_hit(hit, where)
        return self._newest(MAX_SCANNED, where)

    def trace(self, trace_id: str) -> list[TracesData]:
        self._fetch(trace_id)
        return super().trace(trace_id)

    def _newest(self, limit: int, where: RunFilter) -> list[RunSummary]:
        """The newest matches among the runs that have been fetched."""
        return super().runs(limit, where)

    def _floor(self, limit: int, where: RunFilter) -> int:
        """A run that started before this cannot be among the newest `limit`."""
        found = self._newest(limit, where) if len(self._index) >= limit else []
        return found[-1].start_time if len(found) == limit else 0

    def _beginning_with(self, prefix: str) -> list[tuple[str, str | None]]:
        if len(prefix) == _TRACE_ID_DIGITS:
            self._fetch(prefix)
            return [(prefix, None)] if prefix in self._traces else []
        (scan,) = self._scans(EVERY_RUN)
        found: dict[tuple[str, str | None], None] = {}
        while scan.can_go_on(MAX_SCANNED):
            hits = scan.next_page(_FIRST_PAGE_FOR_AN_ID, 0, MAX_SCANNED)
            found.update(dict.fromkeys(ids_beginning_with(prefix, self._ids(hits))))
            # Searching on is pointless once two ids match, or once one matches in full.
            if len(found) > 1 or any(run_id == prefix for _, run_id in found):
                return list(found)
        if found and scan.reached:
            self._notify_once(
                f"only the newest {MAX_SCANNED} traces were searched, and the id of an older run may begin with "
                f"{prefix} too; a whole id leaves no doubt"
            )
        return list(found)

    def _ids(self, hits: list[Hit]) -> Iterator[tuple[str, str | None]]:
        for hit in hits:
            if not hit.run_ids:
                self._fetch(hit.trace_id)
            yield from ((hit.trace_id, run_id) for run_id in (None, *hit.run_ids))
        yield from self._index

    def _where_else(self) -> str:
        return (
            f"; beyond its newest {MAX_SCANNED} traces of the last {self._lookback // DAY} days, "
            "only a whole trace id finds a run"
        )

    def _period(self, where: RunFilter, clock_skew: int = 0) -> tuple[int, int]:
        """The start and the end of the time to search."""
        latest = time.time_ns() + clock_skew
        end = min(where.until or latest, latest)
        return max(SECOND, end - self._lookback if where.since is None else where.since), end

    def _fetch_hit(self, hit: Hit, where: RunFilter) -> bool:
        """Fetches the trace unless it is already here, and says whether it did."""
        if hit.trace_id in self._traces:
            return False
        self._fetch(hit.trace_id)
        if hit.trace_id not in self._traces:
            self._notify_once(f"a search found trace {hit.trace_id}, but {self.name} returned none of its spans")
        return True

    def _fetch(self, trace_id: str, *, again: bool = False) -> None:
        if again or trace_id not in self._traces:
            self._keep(trace_id, self._by_trace(self._download(trace_id)).get(trace_id))

    def _keep(self, trace_id: str, batches: list[Json] | None) -> None:
        """Replaces any earlier copy of the trace."""
        if batches:
            self._traces.pop(trace_id, None)
            self._add(trace_id, batches, f"the answer of {self.name}")

    def _by_trace(self, documents: Iterable[Any] | None) -> dict[str, list[Json]]:
        traces: dict[str, list[Json]] = {}
        for document in documents or ():
            if type(document) is dict and document.get("error"):
                raise StorageError(f"{self.name} answered with an error: {self._server.safe(str(document['error']))}")
            for trace_id, batches in otlp_json.by_trace(document, f"the answer of {self.name}").items():
                traces.setdefault(trace_id, []).extend(batches)
        return traces

    def _id_in(self, result: Any, field: str, name: str = "traceId") -> str:
        try:
            return otlp_json.hex_id(result.get(field) if type(result) is dict else None, name)
        except ValueError as error:
            raise StorageError(f"a search result of {self.name} is corrupt: {error}") from error


def searches(where: RunFilter) -> dict[str, dict[str, str | bool]]:
    """For each kind of span that stands for a run, the attributes that it has if the run matches."""
    of_thread: dict[str, str | bool | None] = {semconv.CONVERSATION_ID: where.thread_id}
    found = {}
    if where.outcome not in NOT_ENDED:
        flags = {semconv.VIOLATED: bool(where.invariant) or None, semconv.HAS_HAZARDS: bool(where.hazard) or None}
        found[semconv.KIND_RUN] = {**of_thread, semconv.OUTCOME: where.outcome, **flags}
    if where.outcome in NOT_ENDED or not (where.outcome or where.invariant or where.hazard):
        found[semconv.KIND_PROGRESS] = {**of_thread, semconv.PROGRESS_STUCK: where.outcome == STUCK or None}
    return {kind: {name: it for name, it in wanted.items() if it is not None} for kind, wanted in found.items()}


def objects_in(holder: Any, name: str) -> list[Json]:
    items = holder.get(name) if type(holder) is dict else None
    return [item for item in items if type(item) is dict] if type(items) is list else []


def start_times(spans: Iterable[Json], field: str = "startTimeUnixNano") -> tuple[int, ...]:
    """When each span started. Empty if any of them does not say."""
    try:
        return tuple(int(span[field]) for span in spans)
    except (KeyError, TypeError, ValueError, OverflowError):
        return ()


def _in_turn(scans: list[Scan], most: int) -> Iterator[Scan]:
    """Takes the scans in turn, a page each, since there is no telling which will finish first."""
    while scans := [scan for scan in scans if scan.can_go_on(most)]:
        yield from scans


def _latest(hit: Hit) -> float:
    return max(hit.times, default=math.inf)


def _iso(nanoseconds: int) -> str:
    return datetime.fromtimestamp(nanoseconds // SECOND + 1, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
