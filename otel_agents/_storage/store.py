"""The local store: one SQLite file that several processes can share."""

import contextlib
import json
import os
import sqlite3
import threading
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from otel_agents._model.from_spans import logs_from_spans
from otel_agents._model.log import RunLog
from otel_agents._model.spans import from_otlp
from otel_agents._storage import schema
from otel_agents._storage.errors import StorageError
from otel_agents._storage.summary import RunSummary

_FILE_SUFFIXES = (".db", ".sqlite", ".sqlite3")


class _ForkGuard:
    """A child forked in mid-write would inherit SQLite's locks, with no thread to release them."""

    def __init__(self) -> None:
        self.writing = threading.RLock()
        self._held = False
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._wait, after_in_parent=self._release, after_in_child=self._renew)

    def _wait(self) -> None:
        self._held = self.writing.acquire(timeout=2)

    def _release(self) -> None:
        if self._held:
            self._held = False
            self.writing.release()

    def _renew(self) -> None:
        self.writing, self._held = threading.RLock(), False


_fork_guard = _ForkGuard()


class TraceChunk(NamedTuple):
    """Some spans of one trace, as serialised TracesData."""

    trace_id: str
    end_time: int
    otlp: bytes


class Store:
    def __init__(self, location: Path) -> None:
        """`location` is the store's folder, or its database file."""
        location = location.expanduser().absolute()
        self.path = (
            location if location.suffix in _FILE_SUFFIXES or os.path.isfile(location) else location / "traces.db"
        )

    def write(self, chunks: Iterable[TraceChunk], runs: Iterable[RunSummary]) -> None:
        """All or nothing."""
        rows = [(chunk.trace_id, chunk.end_time, zlib.compress(chunk.otlp, 1)) for chunk in chunks]
        index = [(*run[:-2], json.dumps(run.violations), json.dumps(run.hazards)) for run in runs]
        with self.writing() as connection:
            connection.execute("BEGIN IMMEDIATE")
            connection.executemany("INSERT INTO spans (trace_id, end_time, otlp) VALUES (?, ?, ?)", rows)
            connection.executemany(
                f"INSERT OR REPLACE INTO runs VALUES ({','.join('?' * len(RunSummary._fields))})", index
            )
            connection.execute("COMMIT")

    def runs(self, limit: int) -> list[RunSummary]:
        """The newest top-level runs, newest first."""
        return self._summaries("nested = 0 ORDER BY start_time DESC LIMIT ?", (limit,))

    def find(self, reference: str) -> RunLog:
        """The run that `last`, a run id, a trace id or a unique prefix of one names."""
        trace_id, run_id = self._resolve(reference)
        logs = logs_from_spans(from_otlp(batch for data in self.trace(trace_id) for batch in data.resource_spans))
        named = [member for log in logs for member in log.family() if member.id == run_id]
        if not (named or logs):
            raise StorageError(f"the spans of trace {trace_id} are missing from {self.path}")
        return (named or logs)[-1]

    def trace(self, trace_id: str) -> list[TracesData]:
        rows = self._query("SELECT otlp FROM spans WHERE trace_id = ? ORDER BY id", (trace_id,))
        try:
            return [TracesData.FromString(zlib.decompress(otlp)) for (otlp,) in rows]
        except (zlib.error, DecodeError, TypeError) as error:
            raise StorageError(f"trace {trace_id} in {self.path} is corrupt: {error}") from error

    def _resolve(self, reference: str) -> tuple[str, str | None]:
        if reference == "last":
            if not (latest := self.runs(1)):
                raise StorageError(f"there are no runs in {self.path}")
            return latest[0].trace_id, latest[0].run_id
        prefix = reference.strip().lower()
        bounds = (prefix, prefix + "g")
        matches: list[tuple[str, str | None]] = []
        if prefix:
            matches += self._query("SELECT trace_id, run_id FROM runs WHERE run_id >= ? AND run_id < ? LIMIT 4", bounds)
            matches += self._query(
                "SELECT DISTINCT trace_id, NULL FROM spans WHERE trace_id >= ? AND trace_id < ? LIMIT 4", bounds
            )
        if not matches:
            raise StorageError(f"no run {reference!r} in {self.path}")
        if len(matches) > 1:
            ids = ", ".join(run_id or trace_id for trace_id, run_id in matches)
            raise StorageError(f"{reference!r} is ambiguous: it begins {ids}")
        return matches[0]

    def _summaries(self, condition: str, parameters: Sequence[Any]) -> list[RunSummary]:
        rows = self._query(f"SELECT * FROM runs WHERE {condition}", parameters)
        return [
            RunSummary._make((*row[:2], bool(row[2]), *row[3:-2], *(tuple(json.loads(names)) for names in row[-2:])))
            for row in rows
        ]

    def _query(self, statement: str, parameters: Sequence[Any]) -> list[Any]:
        if not os.path.isfile(self.path):
            raise StorageError(f"there is no store at {self.path}; run something first, such as `otel-agents demo`")
        with self._connection() as connection:
            if not schema.is_initialised(connection, self.path):
                return []
            return connection.execute(statement, parameters).fetchall()

    @contextlib.contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """A connection to the store, which is created if need be."""
        with _fork_guard.writing:
            schema.create_files(self.path)
            with self._connection() as connection:
                schema.initialise(connection, self.path)
                connection.execute("PRAGMA synchronous = NORMAL")
                yield connection

    @contextlib.contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            with contextlib.closing(
                sqlite3.connect(self.path, schema.BUSY_SECONDS, isolation_level=None)
            ) as connection:
                yield connection
        except sqlite3.Error as error:
            raise StorageError(f"cannot use the store at {self.path}: {error}") from error
