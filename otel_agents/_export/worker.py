"""A background thread that exports at intervals, on request, and again after a failure."""

import multiprocessing.util
import os
import threading
import time
import weakref
from collections.abc import Callable

from opentelemetry import context
from opentelemetry.context import _SUPPRESS_INSTRUMENTATION_KEY

from otel_agents._export.sender import Backoff
from otel_agents._guard import guard
from otel_agents._storage.store import fork_guard

_workers: "weakref.WeakSet[Worker]" = weakref.WeakSet()
_forking = threading.local()
# Seconds for which a fork waits for an export. A slower one is stuck on the network or the disk, not in an import.
_FORK_WAIT = 2.0


class FlushRequest:
    """One caller's wait for a worker to catch up."""

    def __init__(self, timeout: float, last_progress: Callable[[], float] | None, losses_before: int) -> None:
        """With `last_progress`, the timeout starts again whenever the export moves on."""
        self.asked_at = time.monotonic()
        #: The losses that earlier flushes have already reported.
        self.losses_before = losses_before
        self.timed_out = False
        self._timeout = timeout
        self._last_progress = last_progress
        self._caught_up = False
        self._answered = threading.Event()

    def deadline(self) -> float:
        return max(self.asked_at, self._last_progress() if self._last_progress else self.asked_at) + self._timeout

    def answer(self, *, caught_up: bool) -> None:
        self._caught_up = caught_up
        self._answered.set()

    def wait(self) -> bool:
        while not self._answered.wait(min(self.deadline() - time.monotonic(), threading.TIMEOUT_MAX)):
            if time.monotonic() >= self.deadline():
                self.timed_out = True
                return False
        return self._caught_up


class Worker:
    """The thread starts on first use, and again after a fork.

    `job` sends what is waiting. It returns False if `backoff` made it leave some of that for later.
    """

    def __init__(
        self, name: str, job: Callable[[], bool], interval: float, exit_timeout: float, backoff: Backoff
    ) -> None:
        self._name = name
        self._job = job
        self._interval = interval
        self._exit_timeout = exit_timeout
        self._backoff = backoff
        self.reset()
        _workers.add(self)

    def reset(self) -> None:
        self.started = False
        self.stopped = False
        #: How many flushes the thread has taken up.
        self.flushes = 0
        self._losses = 0
        self._losses_reported = 0
        self._once = threading.Lock()
        self._busy = threading.Lock()
        self._busy_since = 0.0
        self._wake = threading.Event()
        self._requests: list[FlushRequest] = []

    def start(self) -> None:
        if self.started or not self._once.acquire(blocking=False):
            return
        self.started = True
        try:
            threading.Thread(target=self._work, name=f"otel-agents-{self._name}", daemon=True).start()
        except RuntimeError as error:  # out of threads, or the interpreter is shutting down
            self.stopped = True
            guard.report(self._name, f"cannot start the thread that exports {self._name}: {error}")
        if multiprocessing.parent_process() is not None:
            # A multiprocessing worker ends with os._exit, which skips atexit.
            multiprocessing.util.Finalize(None, self.flush, (self._exit_timeout,), exitpriority=0)

    def wake(self) -> None:
        if not self._wake.is_set() and not self._backoff.remaining():
            self._wake.set()

    def note_loss(self) -> None:
        """Makes the next flush false."""
        self._losses += 1

    def request(self, timeout: float, *, extend_on_progress: bool = False) -> FlushRequest:
        """Ask for an export now. `delivered` waits for it."""
        last_progress = (lambda: self._backoff.answered_at) if extend_on_progress else None
        request = FlushRequest(timeout, last_progress, self._losses_reported)
        if not self.started or self.stopped:
            request.answer(caught_up=not self.started)
        else:
            self._requests.append(request)
            self._wake.set()
        return request

    def delivered(self, request: FlushRequest) -> bool:
        """Whether everything since the last flush was delivered, in time."""
        caught_up = request.wait()
        losses = self._losses_reported = self._losses
        return caught_up and losses == request.losses_before

    def flush(self, timeout: float) -> bool:
        return self.delivered(self.request(timeout))

    def stop(self) -> None:
        self.stopped = True
        self._wake.set()

    def pause(self) -> "threading.Lock | None":
        """Waits for the export under way, and gives the lock that holds off the next. None if that took too long."""
        idle = self._busy.acquire(timeout=max(0.0, self._busy_since + _FORK_WAIT - time.monotonic()))
        return self._busy if idle else None

    def _work(self) -> None:
        # Instrumentations of HTTP, gRPC and SQLite clients make no span where this key is set.
        context.attach(context.set_value(_SUPPRESS_INSTRUMENTATION_KEY, True, context.Context()))
        waiting: list[FlushRequest] = []
        caught_up = True
        while not self.stopped:
            self._wake.wait(self._interval if caught_up else min(self._interval, self._backoff.remaining()))
            self._wake.clear()
            if new := [self._requests.pop() for _ in range(len(self._requests))]:
                self.flushes += len(new)
                self._backoff.begin_flush()
                waiting += new
            caught_up = not self.stopped and self._run_job()
            for request in waiting.copy():
                if caught_up or not self._backoff.retries_in_time(request.asked_at, request.deadline()):
                    waiting.remove(request)
                    request.answer(caught_up=caught_up)
        for request in waiting:
            request.answer(caught_up=False)

    def _run_job(self) -> bool:
        try:
            self._busy_since = time.monotonic()
            with self._busy:
                return self._job()
        except Exception as error:
            self.note_loss()
            guard.report(self._name, f"cannot export {self._name}: {error}")
            return True


def _before_fork() -> None:
    """A lock that an export holds during the fork, such as an import lock, would stay locked in the child."""
    _forking.held = [lock for worker in list(_workers) if (lock := worker.pause())]
    fork_guard.wait()


def _after_fork_in_parent() -> None:
    fork_guard.release()
    for lock in vars(_forking).pop("held", ()):
        lock.release()


def _after_fork_in_child() -> None:
    fork_guard.renew()
    for worker in list(_workers):
        worker.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)
