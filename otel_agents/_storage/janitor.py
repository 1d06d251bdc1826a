"""Applies the retention settings in the background."""

import threading
import time

from otel_agents._guard import guard
from otel_agents._storage.store import Store

_INTERVAL = 3600
# How long the export thread waits for a round, so that even a process which is about to exit does some of it.
_HEAD_START = 0.5
# After that it rests this many times as long as it works, to leave the interpreter to the app.
_REST = 4
_BURST = 0.01


class Janitor:
    def __init__(self, store: Store, days: float, *, archive: bool) -> None:
        self._store = store
        self._days = days
        self._archive = store.archive if archive else None
        self._due = time.monotonic()
        self._thread: threading.Thread | None = None
        self._working_since = 0.0

    def attend(self) -> None:
        """Start a round, if one is due. Never raises."""
        now = time.monotonic()
        if not self._days or now < self._due or (self._thread and self._thread.is_alive()):
            return
        self._due = now + min(_INTERVAL, self._days * 86_400)
        self._working_since = now + _HEAD_START
        # A daemon, since being cut off at any point loses nothing.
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
            from otel_agents._storage import retention

            try:
                pruned = retention.prune(self._store, retention.cutoff(self._days), self._archive, pause=self._pause)
            except (retention.AlreadyPruning, _OutOfTime):
                return
            if pruned.problems:
                guard.report("retention", f"cannot archive some old runs: {pruned.problems[0]}")
        except Exception as error:
            guard.report("retention", f"cannot remove old runs from the store: {error}")

    def _pause(self) -> None:
        worked = time.monotonic() - self._working_since
        if worked > _BURST:
            if self._thread is None:
                raise _OutOfTime
            time.sleep(min(worked * _REST, 1))
            self._working_since = time.monotonic()


class _OutOfTime(Exception):
    """A round that has no thread of its own ends with its head start."""
