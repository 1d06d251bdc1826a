"""What Jaeger and Tempo have in common: a rough search for traces, which is then made exact here."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any

from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from otel_agents import _semconv as semconv
from otel_agents._storage import otlp_json
from otel_agents._storage.errors import StorageError
from otel_agents._storage.http import Server
from otel_agents._storage.source import EVERY_RUN, RunSource
from otel_agents._storage.spool import Spool
from otel_agents._storage.summary import ANY, RunFilter, RunSummary

#: How many traces are looked through for an id that cannot be searched for, or for runs that match a filter.
MAX_SCANNED = 1000
_TRACE_ID_DIGITS = 32
_RUN_ID_DIGITS = 16


class Backend(RunSource):
    finds_any_run_id = False

    def __init__(self, kind: str, server: Server) -> None:
        super().__init__(f"{kind} at {server.name}")
        self._server = server
        self._spool = Spool()

    @abstractmethod
    def _search(self, count: int, where: RunFilter) -> bool:
        """Fetch the newest traces that may match, `count` or more of them. Returns whether there may be others."""

    @abstractmethod
    def _download(self, trace_id: str) -> list[Any] | None:
        """The JSON documents of one trace."""

    def runs(self, limit: int, where: RunFilter = EVERY_RUN) -> list[RunSummary]:
        count, most = min(limit, MAX_SCANNED), max(limit, MAX_SCANNED)
        # No back end filters by these names, so stopping early could pass over a newer run of another graph.
        count = most if {where.invariant, where.hazard} - {None, ANY} else count
        while True:
            more = self._search(count, where)
            found = self._spool.index.newest(limit, where)
            if len(found) == limit or not more:
                return found
            if count >= most:
                self.notify(f"only the newest {count} traces were searched; use --until to look further back")
                return found
            count = min(count * 8, most)

    def trace(self, trace_id: str) -> list[TracesData]:
        self._fetch(trace_id)
        return self._spool.trace(trace_id)

    def _beginning_with(self, prefix: str) -> list[tuple[str, str | None]]:
        if len(prefix) == _TRACE_ID_DIGITS:
            self._fetch(prefix)
            return [(prefix, None)] if prefix in self._spool.traces else []
        return self._among_recent(prefix)

    def _among_recent(self, prefix: str) -> list[tuple[str, str | None]]:
        # A whole run id needs no proof that it is unique.
        for count in (20, MAX_SCANNED) if len(prefix) == _RUN_ID_DIGITS else (MAX_SCANNED,):
            more = self._search(count, EVERY_RUN)
            if (found := self._spool.index.beginning_with(prefix)) or not more:
                break
        return found

    def _where_else(self) -> str:
        return f"; beyond its newest {MAX_SCANNED} traces, only a whole trace id finds a run"

    def _fetch(self, trace_id: str) -> None:
        if trace_id not in self._spool.traces:
            self._keep(self._download(trace_id) or ())

    def _keep(self, documents: Iterable[Any]) -> int:
        """Returns how many traces they hold."""
        origin, known, seen = f"the answer of {self.name}", set(self._spool.traces), set()
        for document in documents:
            for trace_id, batches in otlp_json.by_trace(document, origin).items():
                seen.add(trace_id)
                if trace_id not in known:
                    self._spool.add(trace_id, batches, origin)
        return len(seen)

    def _id_in(self, result: Any, field: str, name: str = "traceId") -> str:
        try:
            return otlp_json.hex_id(result.get(field) if type(result) is dict else None, name)
        except ValueError as error:
            raise StorageError(f"a search result of {self.name} is corrupt: {error}") from error


def searchable(where: RunFilter) -> dict[str, str | bool]:
    """The attributes that the span of a matching run has."""
    wanted: dict[str, str | bool | None] = {
        semconv.CONVERSATION_ID: where.thread_id,
        semconv.OUTCOME: where.outcome,
        semconv.VIOLATED: True if where.invariant else None,
        semconv.HAS_HAZARDS: True if where.hazard else None,
    }
    return {name: value for name, value in wanted.items() if value is not None}
