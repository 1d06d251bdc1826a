"""The local store: one SQLite file that several processes can share."""

import contextlib
import functools
import json
import os
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from otel_agents._record.run import RUNNING
from otel_agents._spans.progress import checked_progress
from otel_agents._storage import StorageError, check_size, pieces
from otel_agents._storage.padding import MarkupBudget, unpacked_protobuf
from otel_agents._storage.source import EVERY_RUN, RunSource
from otel_agents._storage.summary import ANY, NOT_ENDED, RunFilter, RunSummary, checked_usage, combined

FILE_NAME = "traces.db"
FILE_SUFFIXES = (".db", ".sqlite", ".sqlite3")
_VERSION = 4
_FIRST_WITH_PIECES = 4
_APPLICATION_ID = 0x4F544147  # "OTAG"
_BUSY_SECONDS = 30

_FORMAT_1 = (
    # The spans: zlib-compressed OTLP protobuf (TracesData), a row for each trace in each exported batch.
    """CREATE TABLE spans (
        id INTEGER PRIMARY KEY, trace_id TEXT NOT NULL, end_time INTEGER NOT NULL, otlp BLOB NOT NULL)""",
    "CREATE INDEX spans_by_trace ON spans (trace_id, end_time)",
    "CREATE INDEX spans_by_time ON spans (end_time)",
    # An index of the run spans. It holds nothing that `spans` does not.
    """CREATE TABLE runs (
        run_id TEXT NOT NULL, trace_id TEXT NOT NULL, nested INTEGER NOT NULL, service TEXT NOT NULL,
        graph TEXT NOT NULL, thread_id TEXT, start_time INTEGER NOT NULL, end_time INTEGER NOT NULL,
        outcome TEXT NOT NULL, violations TEXT NOT NULL, hazards TEXT NOT NULL,
        PRIMARY KEY (run_id, trace_id))""",
    "CREATE INDEX runs_by_time ON runs (nested, start_time)",
    "CREATE INDEX runs_by_trace ON runs (trace_id)",
    "CREATE INDEX runs_by_thread ON runs (thread_id, start_time)",
)
# The columns that each later format adds to `runs`. That rewrites no row, so it is instant however large the store is.
_ADDED = {
    2: {"name": "TEXT", "input_tokens": "INTEGER", "output_tokens": "INTEGER", "cost": "REAL"},
    3: {"causes": "TEXT", "progress": "TEXT"},
}
_COLUMNS = ", ".join(RunSummary._fields)
_INSERT_RUN = f"INSERT OR REPLACE INTO runs ({_COLUMNS}) VALUES ({','.join('?' * len(RunSummary._fields))})"

#: Held while a connection is open. A fork waits for it, or the child would inherit SQLite's locks and never free them.
in_use = threading.RLock()


class TraceChunk(NamedTuple):
    """Some spans of one trace, as serialised TracesData."""

    trace_id: str
    end_time: int
    otlp: bytes


class Store(RunSource):
    def __init__(self, location: Path) -> None:
        """`location` is the store's folder, or its database file."""
        location = Path(os.path.expanduser(location)).absolute()
        is_file = os.path.isfile(location) or (location.suffix in FILE_SUFFIXES and not os.path.isdir(location))
        self.path = location if is_file else location / FILE_NAME
        self.archive = self.path.parent / "archive"
        super().__init__(str(self.path))

    def write(self, chunks: Iterable[TraceChunk], runs: Sequence[RunSummary]) -> None:
        """All or nothing."""
        taken = ((chunk, *pieces.take_long_texts(chunk.otlp)) for chunk in chunks)
        rows = [((chunk.trace_id, chunk.end_time, zlib.compress(rest, 1)), texts) for chunk, rest, texts in taken]
        with self.writing() as connection:
            connection.execute("BEGIN IMMEDIATE")
            for row, texts in rows:
                added = connection.execute("INSERT INTO spans (trace_id, end_time, otlp) VALUES (?, ?, ?)", row)
                if texts and added.lastrowid:
                    pieces.save(connection, added.lastrowid, texts)
            connection.executemany(_INSERT_RUN, [_row(self._with_known(run, connection)) for run in runs])
            connection.execute("COMMIT")

    def _with_known(self, run: RunSummary, connection: sqlite3.Connection) -> RunSummary:
        """Each batch of an unfinished run's spans adds to what its row says."""
        if run.outcome == RUNNING:
            statement = f"SELECT {_COLUMNS} FROM runs WHERE run_id = ? AND trace_id = ?"
            for row in connection.execute(statement, (run.run_id, run.trace_id)).fetchall():
                with contextlib.suppress(StorageError):
                    return combined(self._summary(row), run)
        return run

    def runs(self, limit: int, where: RunFilter = EVERY_RUN) -> list[RunSummary]:
        tests = ["nested <= 1" if where.nested else "nested = 0", *(f"{name} = :{name}" for name in where.equalities())]
        if where.graph is not None:
            tests.append(":graph IN (graph, name)")
        if where.since is not None:
            tests.append("start_time >= :since")
        if where.until is not None:
            tests.append("start_time < :until")
        for column, field in (("violations", "invariant"), ("hazards", "hazard")):
            if getattr(where, field) is not None:
                tests.append(f"{column} != '[]'")
            if getattr(where, field) not in (None, ANY):
                tests.append(f":{field} IN (SELECT value FROM json_each({column}))")
        statement = f"SELECT {_COLUMNS} FROM runs WHERE {' AND '.join(tests)} ORDER BY start_time DESC LIMIT :limit"
        # Whether an unfinished run is alive is not in its row, so all of those are read.
        values = {**where._asdict(), **where.equalities(), "limit": -1 if where.outcome in NOT_ENDED else limit}
        found = (self._summary(row).as_of_now() for row in self.query(statement, values))
        return list(filter(where.has_outcome, found))[:limit]

    def trace(self, trace_id: str) -> list[TracesData]:
        what, size, unpacked = f"trace {trace_id} in {self.path}", 0, []
        budget = MarkupBudget()

        def count(more: int) -> None:
            nonlocal size
            check_size(size := size + more, what, whole_trace=True)

        statement = "SELECT otlp, texts FROM spans LEFT JOIN long_texts USING (id) WHERE trace_id = ? ORDER BY id"
        try:
            with self._reading() as connection:
                if connection is None:
                    return []
                for chunk, texts in connection.execute(statement, (trace_id,)).fetchall():
                    count(len(otlp := unpacked_protobuf(chunk, what, budget)))
                    unpacked.append(TracesData.FromString(otlp))
                    if texts is not None:
                        pieces.put_back(connection, unpacked[-1], texts, count)
        except (zlib.error, DecodeError, TypeError, ValueError) as error:
            raise StorageError(f"{what} is corrupt: {error}") from error
        return unpacked

    def _beginning_with(self, prefix: str) -> list[tuple[str, str | None]]:
        bounds = (prefix, prefix + "g")
        runs = "SELECT trace_id, run_id FROM runs WHERE run_id >= ? AND run_id < ? LIMIT 4"
        traces = "SELECT DISTINCT trace_id, NULL FROM spans WHERE trace_id >= ? AND trace_id < ? LIMIT 4"
        return self.query(runs, bounds) + self.query(traces, bounds)

    def is_kept_in(self, file: Path) -> bool:
        return str(file) in (os.path.realpath(self.path) + ending for ending in ("", "-wal", "-shm"))

    def _where_else(self) -> str:
        return f"; for archived runs, add --from {self.archive}" if self.archive.is_dir() else ""

    def _summary(self, row: Sequence[Any]) -> RunSummary:
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            *head, violations, hazards, name, taken, given, cost, causes, progress = row
            usage, progress = checked_usage(taken, given, cost), progress and checked_progress(*json.loads(progress))
            run = RunSummary._make(
                (*head, _names(violations), _names(hazards), name, *usage, _names(causes or "[]"), progress or None)
            )
            run = run._replace(nested=bool(run.nested), name=name or run.graph)
            texts = (run.run_id, run.trace_id, run.service, run.graph, run.name, run.outcome, run.thread_id or "")
            if all(type(text) is str for text in texts) and type(run.start_time) is type(run.end_time) is int:
                return run
        raise StorageError(f"the store at {self.path} is corrupt: its list of runs has a damaged row")

    def query(self, statement: str, parameters: Sequence[Any] | dict[str, Any] = ()) -> list[Any]:
        with self._reading() as connection:
            return connection.execute(statement, parameters).fetchall() if connection else []

    @contextlib.contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection | None]:
        """A connection that sees the store at one moment, as if it had the present format. None if it is empty."""
        if not os.path.isfile(self.path):
            advice = "run something first, such as `otel-agents demo`"
            raise StorageError(f"there is no store at {self.path}; {advice}", FileNotFoundError)
        # SQLite creates files beside the store even to read it. `immutable` avoids that in a read-only folder.
        frozen = not (os.access(self.path.parent, os.W_OK) or os.path.exists(f"{self.path}-wal"))
        with in_use, self._connection("?immutable=1" if frozen else "") as connection:
            connection.execute("BEGIN")
            version = _format_of(connection, self.path)
            # Reading never changes a store. These views, which last as long as the connection, fill the gaps.
            if version and (lacking := _added_after(version)):
                blanks = ", ".join(f"NULL AS {name}" for name in lacking)
                connection.execute(f"CREATE TEMP VIEW runs AS SELECT *, {blanks} FROM main.runs")
            if 0 < version < _FIRST_WITH_PIECES:
                connection.execute("CREATE TEMP VIEW long_texts AS SELECT NULL AS id, NULL AS texts")
            yield connection if version else None

    @contextlib.contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """A connection to the store, which is created or brought up to the present format if need be."""
        with in_use:
            _create_files(self.path)
            with self._connection() as connection:
                _initialise(connection, self.path)
                connection.execute("PRAGMA synchronous = NORMAL")
                yield connection

    @contextlib.contextmanager
    def _connection(self, options: str = "") -> Iterator[sqlite3.Connection]:
        try:
            with contextlib.closing(
                sqlite3.connect(self.path.as_uri() + options, timeout=_BUSY_SECONDS, isolation_level=None, uri=True)
            ) as connection:
                yield connection
        except (sqlite3.Error, UnicodeDecodeError) as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
                raise StorageError(f"the store at {self.path} is corrupt or truncated: {error}") from error
            raise StorageError(f"cannot use the store at {self.path}: {error}", OSError) from error


@functools.lru_cache(1024)
def _names(text: str) -> tuple[str, ...]:
    return tuple(map(str, json.loads(text)))


def _added_after(version: int) -> dict[str, str]:
    return {name: kind for added, columns in _ADDED.items() if added > version for name, kind in columns.items()}


def _row(run: RunSummary) -> tuple[Any, ...]:
    return tuple(json.dumps(value) if isinstance(value, tuple) else value for value in run)


def _create_files(database: Path) -> None:
    """Makes the folder and the file, for their owner only and ignored by git."""
    folder = database.parent
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    ignore = folder / ".gitignore"
    if not ignore.exists():
        # Only our files are ignored, since the user may have chosen a folder that holds other things.
        ignore.write_text(f"/.gitignore\n/{database.name}*\n/archive/\n")
    create_private(database)


def create_private(database: Path) -> None:
    # Closing a descriptor drops the process's SQLite locks on that file, so never open one that exists.
    with contextlib.suppress(FileExistsError):
        os.close(os.open(database, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))


def _format_of(connection: sqlite3.Connection, database: Path) -> int:
    """0 for an empty database. Raises if it is someone else's, or of a newer format."""
    application, version, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not (application or version or tables):
        return 0
    if application != _APPLICATION_ID:
        raise StorageError(f"{database} is a SQLite database, but not an otel-agents store")
    if version > _VERSION:
        raise StorageError(
            f"{database} has store format {version}, and this release reads up to {_VERSION}; upgrade otel-agents"
        )
    return max(1, int(version))


def _initialise(connection: sqlite3.Connection, database: Path) -> None:
    if (version := _format_of(connection, database)) == _VERSION:
        return
    if not version:
        _set_modes(connection)
    connection.execute("BEGIN IMMEDIATE")
    # Asked again under the lock, since another process may have got there first.
    if (version := _format_of(connection, database)) < _VERSION:
        for statement in (*(() if version else _FORMAT_1), *(pieces.TABLES if version < _FIRST_WITH_PIECES else ())):
            connection.execute(statement)
        for column, kind in _added_after(version).items():
            connection.execute(f"ALTER TABLE runs ADD COLUMN {column} {kind}")
        connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        connection.execute(f"PRAGMA user_version = {_VERSION}")
    connection.execute("COMMIT")


def _set_modes(connection: sqlite3.Connection) -> None:
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            # Changing the journal mode does not wait for other processes, as other statements do.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
