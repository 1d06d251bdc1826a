"""Runs in Jaeger, through its query service."""

import functools
import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

from otel_agents import _semconv as semconv
from otel_agents._record.labels import UNNAMED
from otel_agents._storage import otlp_json
from otel_agents._storage.backend import Backend, objects_in, searches, start_times
from otel_agents._storage.http import Server
from otel_agents._storage.otlp_json import Json
from otel_agents._storage.paging import DAY, SECOND, Hit, Pager, Scan, SearchLimits
from otel_agents._storage.summary import ANY, OTHER_NAMES, RunFilter

SERVICES = "/api/v3/services"
# Searches are limited in time, since some of Jaeger's stores open an index for each day in the range.
_LOOKBACK = 90 * DAY
_CLOCK_SKEW = 3600 * SECOND
# OpenSearch compares milliseconds. Pages are small because every result is a whole trace.
_LIMITS = SearchLimits(tick=SECOND // 1000, longest_range=2**63, page_size=25)
# OpenSearch does not index a tag's value beyond this length, and reads the value as a regular expression.
_LONGEST_TAG = 256
_OPERATOR = re.compile(r'[?+*|{}\[\]()"\\#&<>~]')
_SPAN_NAMES = {semconv.KIND_RUN: semconv.SPAN_RUN, semconv.KIND_PROGRESS: semconv.SPAN_PROGRESS}


class _Query(NamedTuple):
    """What one span must have."""

    service: str
    operation: str | None
    tags: dict[str, str]


class Jaeger(Backend):
    def __init__(self, server: Server, services: list[Any]) -> None:
        super().__init__("Jaeger", server, _LOOKBACK)
        self._services = [str(service) for service in services]
        self._operations = functools.cache(self._list_operations)
        self._has_older_api = True
        self._fingerprints: dict[str, int] = {}

    def _download(self, trace_id: str) -> list[Any] | None:
        return self._server.documents(f"/api/v3/traces/{trace_id}")

    def _scans(self, where: RunFilter) -> list[Scan]:
        start, end = self._period(where, _CLOCK_SKEW)
        runs = list(self._run_spans(where))
        scans = [self._scan(runs, start, end)]
        # Jaeger cannot search the lists of violations and hazards on a run's span, so also search for the spans within
        # the run that report them. Those may start after `until`.
        _, now = self._period(where._replace(until=None), _CLOCK_SKEW)
        services = sorted({query.service for query in runs})
        if where.invariant not in (None, ANY):
            violated = semconv.INVARIANT_VERDICT, semconv.VERDICT_VIOLATED
            if queries := _of_rule(str(where.invariant), violated, services):
                scans.append(self._scan(queries, start, now))
        if where.hazard not in (None, ANY):
            tags = {semconv.HAZARD_KIND: str(where.hazard)}
            scans.append(self._scan([_Query(service, None, tags) for service in services], start, now))
        return scans

    def _scan_for_rule(self, rule: str, mark: tuple[str, str], where: RunFilter) -> Scan:
        return self._scan(_of_rule(rule, mark, self._services_for(where)), *self._period(where, _CLOCK_SKEW))

    def _services_for(self, where: RunFilter) -> list[str]:
        return [name for name in self._services if where.service in (None, name)]

    def _scan(self, queries: list[_Query], start: int, end: int) -> Scan:
        return Scan([Pager(functools.partial(self._search, query), start, end, _LIMITS) for query in queries])

    def _run_spans(self, where: RunFilter) -> Iterator[_Query]:
        """A query for each service and run span name: Jaeger needs a service, and some versions ignore tags."""
        for kind, wanted in searches(where).items():
            tags = {name: "true" if value is True else str(value) for name, value in wanted.items()}
            prefix = f"{_SPAN_NAMES[kind]} "
            for service in self._services_for(where):
                for operation in (name for name in self._operations(service) if name.startswith(prefix)):
                    if where.graph is None or operation == prefix + where.graph:
                        yield from _spellings(service, operation, tags)
                    elif operation == prefix + UNNAMED:
                        for name in OTHER_NAMES:
                            yield from _spellings(service, operation, {**tags, name: where.graph})

    def _list_operations(self, service: str) -> list[str]:
        listed = self._server.required_listing("/api/v3/operations", "operations", {"service": service})
        return sorted({str(operation.get("name")) for operation in listed if type(operation) is dict})

    def _search(self, query: _Query, start: int, end: int, count: int) -> list[Hit]:
        # Before Jaeger 2.19 only the older API filters by attribute. From 2.21 that API is gone.
        if query.tags and self._has_older_api:
            if (hits := self._search_older_api(query, start, end, count)) is not None:
                return hits
            self._has_older_api = False
        parameters = {
            "query.service_name": query.service,
            "query.start_time_min": _rfc3339(start),
            "query.start_time_max": _rfc3339(end),
            "query.num_traces": count,
            "query.searchDepth": count,
            **({"query.operation_name": query.operation} if query.operation else {}),
            **({"query.attributes": json.dumps(query.tags)} if query.tags else {}),
        }
        hits = []
        for trace_id, batches in self._by_trace(self._server.documents("/api/v3/traces", parameters)).items():
            spans = list(otlp_json.spans_in(batches))
            hits.append(Hit(trace_id, start_times(s for s in spans if query.operation in (None, s.get("name")))))
            self._keep_result(trace_id, batches, hash(frozenset(str(span.get("spanId")) for span in spans)))
        return hits

    def _search_older_api(self, query: _Query, start: int, end: int, count: int) -> list[Hit] | None:
        parameters = {"service": query.service, "tags": json.dumps(query.tags), "limit": count}
        parameters.update(start=start // 1000, end=end // 1000, operation=query.operation or "")
        if (traces := self._server.listing("/api/traces", "data", parameters)) is None:
            return None
        hits = []
        for trace in traces:
            spans = (s for s in objects_in(trace, "spans") if query.operation in (None, s.get("operationName")))
            # This API gives microseconds. Rounding up keeps a hit from seeming older than its run.
            times = tuple(time * 1000 + 999 for time in start_times(spans, "startTime"))
            hits.append(Hit(self._id_in(trace, "traceID"), times))
        return hits

    def _keep_result(self, trace_id: str, batches: list[Json], fingerprint: int) -> None:
        if trace_id not in self._traces:
            self._keep(trace_id, batches)
        elif self._fingerprints.get(trace_id, fingerprint) != fingerprint:
            # The trace has grown, or OpenSearch gave only the spans near each range. Fetching by id gets them all.
            self._fetch(trace_id, again=True)
        self._fingerprints[trace_id] = fingerprint


def _of_rule(rule: str, mark: tuple[str, str], services: list[str]) -> list[_Query]:
    operation = f"{semconv.SPAN_INVARIANT} {rule}"
    return [_Query(service, operation, dict([mark])) for service in services if len(operation) <= _LONGEST_TAG]


def _spellings(service: str, operation: str, tags: dict[str, str]) -> Iterator[_Query]:
    """The query as each of Jaeger's stores needs it."""
    tags = {name: value for name, value in tags.items() if len(value) <= _LONGEST_TAG}
    yield _Query(service, operation, tags)
    if (escaped := {name: _OPERATOR.sub(r"\\\g<0>", value) for name, value in tags.items()}) != tags:
        yield _Query(service, operation, escaped)


def _rfc3339(nanoseconds: int) -> str:
    seconds, rest = divmod(nanoseconds, SECOND)
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.{rest:09d}Z"
