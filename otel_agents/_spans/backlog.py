"""Lets the spans and metrics of quick steps wait a moment, since making several in a row costs half as much."""

import collections
import contextvars
import threading
from collections.abc import Callable
from typing import Any, TypeVarTuple

from otel_agents._guard import Guarded

_Arguments = TypeVarTuple("_Arguments")
_LONGEST_WAIT_NS = 50_000_000


class Backlog:
    """One run's work, which is done in the order that it was added."""

    def __init__(self, guarded: Guarded, now: int) -> None:
        #: Work may wait only while something else calls `finish` now and then, in case the run hangs.
        self.may_wait = False
        self._guarded = guarded
        self._waiting: collections.deque[tuple[Callable[..., object], tuple[Any, ...]]] = collections.deque()
        self._lock = threading.RLock()
        self._due = now + _LONGEST_WAIT_NS
        # The app's span processors may read its context variables, whichever thread calls them.
        self._context = contextvars.copy_context()

    def add(self, work: Callable[[*_Arguments], object], *arguments: *_Arguments) -> None:
        self._waiting.append((work, arguments))
        if not self.may_wait:
            self.finish()

    def finish_if_due(self, now: int) -> None:
        if now > self._due:
            self._due = now + _LONGEST_WAIT_NS
            self.finish()

    def finish(self) -> None:
        with self._lock:
            while self._waiting:
                work, arguments = self._waiting.popleft()
                try:
                    work(*arguments)
                except Exception as fault:
                    self._guarded.caught(fault)

    def finish_from_outside(self) -> None:
        """For another thread than the run's. It does not wait for one that is already at work."""
        if self._waiting and self._lock.acquire(blocking=False):
            try:
                self._context.copy().run(self.finish)
            finally:
                self._lock.release()
