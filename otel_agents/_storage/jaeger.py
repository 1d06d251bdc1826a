"""Runs in Jaeger, through its query service."""

import json
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from otel_agents import _semconv as semconv
from otel_agents._storage.backend import Backend, searchable
from otel_agents._storage.http import Server
from otel_agents._storage.summary import RunFilter

SERVICES = "/api/v3/services"
_SECOND = 10**9
# Some of its stores have an index for each day, and a search names every one in its range.
_LOOKBACK = 90 * 86_400 * _SECOND
_CLOCK_SKEW = 3600 * _SECOND


class Jaeger(Backend):
    def __init__(self, server: Server, services: list[Any]) -> None:
        super().__init__("Jaeger", server)
        self._services = [str(service) for service in services]
        self._operations: dict[str, list[str]] = {}

    def _download(self, trace_id: str) -> list[Any] | None:
        return self._server.documents(f"/api/v3/traces/{trace_id}")

    def _search(self, count: int, where: RunFilter) -> bool:
        end = (where.until or time.time_ns() + _CLOCK_SKEW) // _SECOND + 1
        start = max(1, (end * _SECOND - _LOOKBACK if where.since is None else where.since) // _SECOND)
        tags = {name: "true" if value is True else str(value) for name, value in searchable(where).items()}
        if start >= end:
            return False
        found = [self._search_one(*place, tags, (start, end), count) for place in self._places(where)]
        return any(number >= count for number in found)

    def _places(self, where: RunFilter) -> Iterator[tuple[str, str]]:
        """A search takes one service, and only the name of a span is a filter that every version honours."""
        for service in (name for name in self._services if where.service in (None, name)):
            if service not in self._operations:
                listed = self._server.listing("/api/v3/operations", "operations", {"service": service}) or ()
                names = {str(operation.get("name")) for operation in listed if type(operation) is dict}
                self._operations[service] = sorted(name for name in names if name.startswith(f"{semconv.SPAN_RUN} "))
            for operation in self._operations[service]:
                if where.graph is None or operation == f"{semconv.SPAN_RUN} {where.graph}":
                    yield service, operation

    def _search_one(
        self, service: str, operation: str, tags: dict[str, str], seconds: tuple[int, int], count: int
    ) -> int:
        query = {
            "query.service_name": service,
            "query.operation_name": operation,
            "query.start_time_min": _rfc3339(seconds[0]),
            "query.start_time_max": _rfc3339(seconds[1]),
            "query.num_traces": count,
            "query.searchDepth": count,
        }
        if tags:
            query["query.attributes"] = json.dumps(tags)
            # Before 2.19 only the older API filters by attribute, and from 2.21 it is gone.
            older = {"service": service, "operation": operation, "tags": json.dumps(tags), "limit": count}
            older.update(start=seconds[0] * 10**6, end=seconds[1] * 10**6)
            if (traces := self._server.listing("/api/traces", "data", older)) is not None:
                for trace in traces:
                    self._fetch(self._id_in(trace, "traceID"))
                return len(traces)
        return self._keep(self._server.documents("/api/v3/traces", query) or ())


def _rfc3339(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
