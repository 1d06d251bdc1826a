"""Runs in Tempo, through its HTTP API."""

import json
import time
from collections.abc import Iterator
from typing import Any

from otel_agents import _semconv as semconv
from otel_agents._storage.backend import MAX_SCANNED, Backend, searchable
from otel_agents._storage.errors import StorageError
from otel_agents._storage.http import Server
from otel_agents._storage.source import EVERY_RUN
from otel_agents._storage.summary import RunFilter, ids_beginning_with

ECHO = "/api/echo"
_DAY = 86_400
# By default, Tempo refuses to search more than a week at once.
_WINDOW = 7 * _DAY
_LOOKBACK = 5 * _WINDOW
_LONGEST_LOOKBACK = 60 * _WINDOW
_SPANS_PER_TRACE = 100


class Tempo(Backend):
    def __init__(self, server: Server) -> None:
        super().__init__("Tempo", server)

    def _download(self, trace_id: str) -> list[Any] | None:
        # The newer API gives what it can of a trace that is too large for the older one.
        for path in (f"/api/v2/traces/{trace_id}", f"/api/traces/{trace_id}"):
            if (found := self._server.documents(path)) is not None:
                return [each.get("trace") or {} if "/v2/" in path and type(each) is dict else each for each in found]
        return None

    def _search(self, count: int, where: RunFilter) -> bool:
        found = self._results(count, where)
        for trace_id in found:
            self._fetch(trace_id)
        return len(found) >= count

    def _among_recent(self, prefix: str) -> list[tuple[str, str | None]]:
        results = self._results(MAX_SCANNED, EVERY_RUN).items()
        return ids_beginning_with(prefix, ((trace, run) for trace, found in results for run in self._run_ids(found)))

    def _run_ids(self, result: dict[str, Any]) -> Iterator[str | None]:
        yield None
        for span_set in _listed(result, "spanSets") or [result.get("spanSet")]:
            yield from (self._id_in(span, "spanID", "spanId") for span in _listed(span_set, "spans"))

    def _results(self, count: int, where: RunFilter) -> dict[str, dict[str, Any]]:
        """By trace id, going back a window at a time."""
        end = (where.until or time.time_ns()) // 10**9 + 1
        first = max(1, end - _LOOKBACK if where.since is None else where.since // 10**9, end - _LONGEST_LOOKBACK)
        query = {"q": _traceql(where), "limit": count, "spss": _SPANS_PER_TRACE}
        found: dict[str, dict[str, Any]] = {}
        while end > first and len(found) < count:
            start = max(first, end - _WINDOW)
            results = self._server.listing("/api/search", "traces", {**query, "start": start, "end": end})
            if results is None:
                raise StorageError(f"{self.name} gave no valid answer to a search at /api/search")
            found.update((self._id_in(result, "traceID"), result) for result in results)
            end = start
        return found


def _listed(holder: Any, name: str) -> list[Any]:
    items = holder.get(name) if type(holder) is dict else None
    return items if type(items) is list else []


def _traceql(where: RunFilter) -> str:
    wanted = {semconv.KIND: semconv.KIND_RUN, semconv.WORKFLOW_NAME: where.graph, **searchable(where)}
    tests = {"resource.service.name": where.service, **{f"span.{name}": value for name, value in wanted.items()}}
    # A JSON string is a TraceQL string too, so a name cannot break out of its quotes.
    terms = (f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in tests.items() if value is not None)
    return f"{{ {' && '.join(terms)} }} with (most_recent=true)"
