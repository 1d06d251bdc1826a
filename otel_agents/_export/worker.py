"""A background thread that exports at intervals, on request, and again after a failure."""

import multiprocessing.util
import os
import threading
import time
import weakref
from collections.abc import Callable

from opentelemetry import context
from opentelemetry.context import _SUPPRESS_INSTRUMENTATION_KEY

from otel_agents._export.sender import Sender
from otel_agents._guard import guard
from otel_agents._storage import store

_workers: "weakref.WeakSet[Worker]" = weakref.WeakSet()
_forking = threading.local()
# Seconds for which a fork waits for an export. A slower one is stuck on the network or the disk, not in an import.
_FORK_WAIT = 2.0


class FlushRequest:
    """One caller's wait for a worker to catch up."""

    def __init__(self, worker: "Worker", timeout: float, extend_on_progress: bool) -> None:
        self.asked_at = time.monotonic()
        self.timed_out = self.caught_up = False
        self.answered = threading.Event()
        self._worker, self._timeout, self._extend = worker, timeout, extend_on_progress
        self._losses_before = worker.losses_reported

    def deadline(self) -> float:
        return max(self.asked_at, self._worker.sender.answered_at if self._extend else self.asked_at) + self._timeout

    def wait(self) -> bool:
        while not self.answered.wait(min(self.deadline() - time.monotonic(), threading.TIMEOUT_MAX)):
            if time.monotonic() >= self.deadline():
                self.timed_out = True
                return False
        return self.caught_up

    def delivered(self) -> bool:
        """Waits, and says whether everything since the last flush was delivered in time."""
        caught_up = self.wait()
        losses = self._worker.losses_reported = self._worker.losses
        return caught_up and losses == self._losses_before


class Worker:
    """The thread starts on first use, and again after a fork.

    `job` sends what is waiting. It returns False if a failure made it leave some of that for later.
    """

    def __init__(self, sender: Sender, job: Callable[[], bool], interval: float, exit_timeout: float) -> None:
        self.sender, self._name = sender, sender.name
        self._job = job
        self._interval = interval
        self._exit_timeout = exit_timeout
        self.reset()
        _workers.add(self)

    def reset(self) -> None:
        self.started = False
        self.stopped = False
        #: Set at each flush, for a job that must then do more than usual. The job clears it.
        self.urgent = False
        #: A flush is false if there have been losses that no earlier flush reported.
        self.losses = self.losses_reported = 0
        self._once = threading.Lock()
        self._busy = threading.RLock()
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
            self.mark_failed()
            guard.report(self._name, f"cannot start the thread that exports {self._name}: {error}")
        if multiprocessing.parent_process() is not None:
            # A multiprocessing worker ends with os._exit, which skips atexit.
            multiprocessing.util.Finalize(None, self.flush, (self._exit_timeout,), exitpriority=0)

    def mark_failed(self) -> None:
        """For an export that could not be set up. No thread is started after this, and no flush claims success."""
        self.started = self.stopped = True

    def wake(self) -> None:
        if not self._wake.is_set() and not self.sender.wait_left():
            self._wake.set()

    def request(self, timeout: float, *, extend_on_progress: bool = False) -> FlushRequest:
        """Asks for an export now. With `extend_on_progress`, the timeout starts again at each answer of the target."""
        request = FlushRequest(self, timeout, extend_on_progress)
        if not self.started or self.stopped:
            request.caught_up = not self.started
            request.answered.set()
        else:
            self._requests.append(request)
            self._wake.set()
        return request

    def flush(self, timeout: float) -> bool:
        return self.request(timeout).delivered()

    def stop(self) -> None:
        self.stopped = True
        self._wake.set()

    def busy(self) -> "threading.RLock":
        """The lock to hold for any part of an export, which a fork waits for."""
        self._busy_since = time.monotonic()
        return self._busy

    def pause(self) -> "threading.RLock | None":
        """Waits for the export under way, and gives the lock that holds off the next. None if that took too long."""
        idle = self._busy.acquire(timeout=max(0.0, self._busy_since + _FORK_WAIT - time.monotonic()))
        return self._busy if idle else None

    def _work(self) -> None:
        # Instrumentations of HTTP, gRPC and SQLite clients make no span where this key is set.
        context.attach(context.set_value(_SUPPRESS_INSTRUMENTATION_KEY, True, context.Context()))
        waiting: list[FlushRequest] = []
        caught_up = True
        while not self.stopped:
            self._wake.wait(self._interval if caught_up else min(self._interval, self.sender.wait_left()))
            self._wake.clear()
            if new := [self._requests.pop() for _ in range(len(self._requests))]:
                self.urgent = True
                self.sender.begin_flush()
                waiting += new
            caught_up = not self.stopped and self._run_job()
            for request in waiting.copy():
                if caught_up or not self.sender.retries_in_time(request.asked_at, request.deadline()):
                    waiting.remove(request)
                    request.caught_up = caught_up
                    request.answered.set()
        for request in waiting:
            request.answered.set()

    def _run_job(self) -> bool:
        try:
            with self.busy():
                return self._job()
        except Exception as error:
            self.losses += 1
            guard.report(self._name, f"cannot export {self._name}: {error}")
            return True


def _before_fork() -> None:
    """A lock that an export holds during the fork, such as an import lock, would stay locked in the child."""
    _forking.held = [lock for worker in list(_workers) if (lock := worker.pause())]
    # This one comes last, since an export may need it.
    if store.in_use.acquire(timeout=_FORK_WAIT):
        _forking.held.append(store.in_use)


def _after_fork_in_parent() -> None:
    for lock in vars(_forking).pop("held", ()):
        lock.release()


def _after_fork_in_child() -> None:
    store.in_use = threading.RLock()
    for worker in list(_workers):
        worker.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)
