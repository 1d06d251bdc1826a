"""Moves old traces from the store to archives, or deletes them.

An archive is gzipped OTLP JSON. Its first line gives the format, and each other line is one trace.
"""

import contextlib
import itertools
import json
import os
import secrets
import sqlite3
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from otel_agents._guard import guard
from otel_agents._storage import StorageError, otlp_json, pieces
from otel_agents._storage.store import Store, create_private
from otel_agents._storage.whole_file import make_folder, write_whole

# How many traces go into one archive and one transaction. Few at first, so that a short-lived process prunes some.
_FIRST_SLICE, _LARGEST_SLICE = 16, 2048
_PAGES_AT_ONCE = 4096
# An archive's first line. It is valid OTLP, since receivers ignore fields that they do not know.
_HEADER = json.dumps({"resourceSpans": [], otlp_json.ARCHIVE_FORMAT: otlp_json.ARCHIVE_VERSION}).encode() + b"\n"
# Seconds between sweeps.
_INTERVAL = 3600
# Seconds that the export thread waits for a sweep, so that even a process which is about to exit does some of it.
_HEAD_START = 0.5
# After that, a sweep works for `_BURST` seconds and rests `_REST` times as long, to leave the interpreter to the app.
_BURST, _REST = 0.01, 4

# A trace is as old as its last span. Selecting only that span's row gives each trace once.
_OLD_TRACES = """
    SELECT end_time, id, trace_id FROM spans AS last
    WHERE end_time < ? AND (end_time, id) > (?, ?) AND NOT EXISTS (
        SELECT 1 FROM spans WHERE trace_id = last.trace_id AND (end_time, id) > (last.end_time, last.id))
    ORDER BY end_time, id LIMIT ?"""


class AlreadyPruning(StorageError):
    """Another process is pruning the same store."""


class _OutOfTime(Exception):
    """Ends a sweep that runs on the export thread, once its head start is over."""


@dataclass
class Pruned:
    traces: int = 0
    runs: int = 0
    archives: list[Path] = field(default_factory=list)
    #: Why each trace that could not be archived is still in the store.
    problems: list[str] = field(default_factory=list)


class RetentionSweeper:
    """Applies the retention settings in the background."""

    def __init__(self, store: Store, days: float, *, archive: bool) -> None:
        self._store = store
        self._days = days
        self._archive = store.archive if archive else None
        self._due = time.monotonic()
        self._thread: threading.Thread | None = None
        self._working_since = 0.0

    def sweep_if_due(self) -> None:
        """Never raises."""
        now = time.monotonic()
        if not self._days or now < self._due or (self._thread and self._thread.is_alive()):
            return
        self._due = now + min(_INTERVAL, self._days * 86_400)
        self._working_since = now + _HEAD_START
        # A daemon thread, since a sweep that is cut off at any point loses nothing.
        self._thread = threading.Thread(target=self._sweep, name="otel-agents-retention", daemon=True)
        try:
            self._thread.start()
        except RuntimeError:  # From Python 3.12, no thread can be started at exit.
            self._thread = None
            self._sweep()
        else:
            self._thread.join(_HEAD_START)

    def _sweep(self) -> None:
        try:
            if problems := prune(self._store, cutoff(self._days), self._archive, pause=self._pause).problems:
                guard.report("retention", f"cannot archive some old runs: {problems[0]}")
        except (AlreadyPruning, _OutOfTime):
            return
        except Exception as error:
            guard.report("retention", f"cannot remove old runs from the store: {error}")

    def _pause(self) -> None:
        worked = time.monotonic() - self._working_since
        if worked > _BURST:
            if self._thread is None:
                raise _OutOfTime
            time.sleep(min(worked * _REST, 1))
            self._working_since = time.monotonic()


def cutoff(days: float) -> int:
    return int(max(0, time.time_ns() - days * 86_400e9))


def count_old(store: Store, before: int) -> Pruned:
    """What `prune` would remove."""
    runs_of_each = "(SELECT count(*) FROM runs WHERE trace_id = old.trace_id AND +nested = 0)"
    counts = f"SELECT count(*), total({runs_of_each}) FROM ({_OLD_TRACES}) AS old"
    traces, runs = (store.query(counts, (before, -1, 0, -1)) or [(0, 0)])[0]
    return Pruned(traces, int(runs))


def prune(
    store: Store, before: int, archive: Path | None, *, wait: float = 0, pause: Callable[[], None] = lambda: None
) -> Pruned:
    """Removes the traces that ended before a time, having archived them unless `archive` is None.

    It waits `wait` seconds for another process to finish pruning, and calls `pause` between traces.
    """
    pruned, size, reached = Pruned(), _FIRST_SLICE, (-1, 0)
    if not (_old_traces(store, before, reached, 1) or _free_pages(store) > _PAGES_AT_ONCE):
        return pruned
    with _only_pruner(store, wait):
        while rows := _old_traces(store, before, reached, size):
            reached, size = rows[-1][:2], min(size * 2, _LARGEST_SLICE)
            ids = [trace_id for _, _, trace_id in rows]
            ready = _archive(store, ids, rows[0][0], archive, pruned, pause) if archive else dict.fromkeys(ids)
            _remove(store, ready, before, pruned)
            _give_back_space(store, pause)
        _give_back_space(store, pause)
        with store.writing() as connection:
            # Wait only briefly: a checkpoint blocks writers meanwhile, and the last connection to close makes one too.
            connection.execute("PRAGMA busy_timeout = 200")
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return pruned


def _old_traces(store: Store, before: int, after: tuple[int, int], count: int) -> list[tuple[int, int, str]]:
    rows = store.query(_OLD_TRACES, (before, *after, count))
    if not all(type(time) is int and type(trace_id) is str for time, _, trace_id in rows):
        raise StorageError(f"the store at {store.path} is corrupt: its spans have a damaged row")
    return rows


def _archive(
    store: Store, trace_ids: list[str], oldest: int, folder: Path, pruned: Pruned, pause: Callable[[], None]
) -> dict[str, int | None]:
    """The traces that are now in an archive, each with its number of rows."""
    saved: dict[str, int | None] = {}

    def lines() -> Iterator[bytes]:
        for trace_id in trace_ids:
            try:
                parts = store.trace(trace_id)
                readable = list(otlp_json.to_lines(parts))
            except StorageError as error:
                pruned.problems.append(str(error))
            else:
                yield from readable
                saved[trace_id] = len(parts)
            pause()

    try:
        path = write_archive(folder, oldest, lines(), _owner(store))
        if saved:
            pruned.archives.append(path)
        else:
            path.unlink()
    except OSError as error:
        raise StorageError(
            f"cannot write an archive in {folder}: {error.strerror or error}; its runs are still in the store"
        ) from error
    return saved


def _owner(store: Store) -> str:
    """Tells this store from others that archive to the same folder, even from the same path on other machines."""
    return f"{zlib.crc32(os.fsencode(f'{store.path} {store.path.stat().st_ino}')):08x}"


def _remove(store: Store, traces: dict[str, int | None], before: int, pruned: Pruned) -> None:
    with store.writing() as connection:
        connection.execute("BEGIN IMMEDIATE")
        for trace_id, saved_rows in traces.items():
            key = (trace_id,)
            [(rows, end)] = connection.execute("SELECT count(*), max(end_time) FROM spans WHERE trace_id = ?", key)
            if saved_rows not in (None, rows) or type(end) is not int or end >= before:
                continue  # more spans have come since
            pruned.traces += 1
            pruned.runs += connection.execute("DELETE FROM runs WHERE trace_id = ? AND +nested = 0", key).rowcount
            pieces.release(connection, trace_id)
            connection.execute("DELETE FROM spans WHERE trace_id = ?", key)
            connection.execute("DELETE FROM runs WHERE trace_id = ?", key)
        connection.execute("COMMIT")


def _give_back_space(store: Store, pause: Callable[[], None]) -> None:
    for _ in range(0, _free_pages(store), _PAGES_AT_ONCE):
        with store.writing() as connection:
            # With `execute`, this pragma would free only one page.
            connection.executescript(f"PRAGMA incremental_vacuum({_PAGES_AT_ONCE})")
        pause()


def write_archive(folder: Path, oldest: int, lines: Iterable[bytes], owner: str) -> Path:
    """Readers see the archive only once it is whole. Partial files that `owner` left earlier are removed."""
    make_folder(folder)
    for left in folder.glob(f".{owner}-*.partial"):
        left.unlink(missing_ok=True)
    moment, unique = datetime.fromtimestamp(oldest / 1e9, UTC), secrets.token_hex(4)
    path = folder / f"traces-{moment:%Y%m%dT%H%M%SZ}-{unique}.jsonl.gz"
    # Unique, or one writer could take another's file for its own and delete runs that were never archived.
    partial = folder / f".{owner}-{unique}.partial"
    write_whole(path, itertools.chain([_HEADER], lines), partial=partial, gzipped=True)
    return path


def _free_pages(store: Store) -> int:
    return sum(count for (count,) in store.query("PRAGMA freelist_count"))


@contextlib.contextmanager
def _only_pruner(store: Store, wait: float) -> Iterator[None]:
    """Keeps other processes from pruning.

    The lock is an empty database: it works on every system, and dies with its process.
    """
    path = Path(f"{store.path}-prune")
    with contextlib.ExitStack() as stack:
        try:
            create_private(path)
            lock = stack.enter_context(contextlib.closing(sqlite3.connect(path, timeout=wait, isolation_level=None)))
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise AlreadyPruning(f"another process is pruning {store.path}; try again later") from error
            raise StorageError(f"cannot lock {path}: {error}") from error
        yield
