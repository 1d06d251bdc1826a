"""A background thread that does one job at intervals, or on request."""

import logging
import multiprocessing.util
import os
import threading
import time
import weakref
from collections.abc import Callable

from otel_agents._guard import guard
from otel_agents._storage.store import fork_guard

_workers: "weakref.WeakSet[Worker]" = weakref.WeakSet()
_inside = threading.local()
_forking = threading.local()
# Seconds. A round that takes longer is past its imports, and waits for the network or the disk.
_FORK_WAIT = 2.0


class Worker:
    """`job` returns whether nothing was lost. The thread starts on first use, and again after a fork."""

    def __init__(
        self,
        name: str,
        job: Callable[[], bool],
        interval: float,
        exit_timeout: float,
        is_behind: Callable[[], bool] = bool,
    ) -> None:
        self._is_behind = is_behind
        self._name = name
        self._job = job
        self._interval = interval
        self._exit_timeout = exit_timeout
        self._reset()
        _workers.add(self)

    def _reset(self) -> None:
        self.started = False
        self._stopped = False
        self._failed = False
        self._once = threading.Lock()
        self._busy = threading.Lock()
        self._busy_since = 0.0
        self._wake = threading.Event()
        self._waiting: list[tuple[threading.Event, list[bool]]] = []

    def start(self) -> None:
        if self.started or not self._once.acquire(blocking=False):
            return
        self.started = True
        try:
            threading.Thread(target=self._work, name=f"otel-agents-{self._name}", daemon=True).start()
        except RuntimeError as error:  # out of threads, or the interpreter is shutting down
            self._stopped = True
            guard.report(self._name, f"cannot start the thread that exports {self._name}: {error}")
        if multiprocessing.parent_process() is not None:
            # Its children leave through os._exit, which skips atexit.
            multiprocessing.util.Finalize(None, self.flush, (self._exit_timeout,), exitpriority=0)

    def wake(self) -> None:
        if not self._wake.is_set():
            self._wake.set()

    def request(self) -> Callable[[float], bool | None]:
        """Ask for a round now. The result waits for it, and gives None if time runs out first."""
        done, result = threading.Event(), list[bool]()
        if not self.started or self._stopped:
            return lambda timeout: not self.started
        self._waiting.append((done, result))
        self._wake.set()
        return lambda timeout: result[0] if done.wait(max(0.0, timeout)) else None

    def flush(self, timeout: float) -> bool:
        """Whether everything since the last flush was delivered, in time."""
        return bool(self.request()(timeout))

    def stop(self) -> None:
        self._stopped = True
        self._wake.set()

    def _work(self) -> None:
        _inside.complaint = ""
        while not self._stopped:
            self._wake.wait(self._interval)
            self._wake.clear()
            waiting = [self._waiting.pop() for _ in range(len(self._waiting))]
            try:
                self._busy_since = time.monotonic()
                with self._busy:
                    self._failed |= not self._job()
            except Exception as error:
                self._failed = True
                guard.report(self._name, f"cannot export {self._name}: {error}")
            for done, result in waiting:
                result.append(not (self._failed or self._is_behind()))
                done.set()
            self._failed &= not waiting


def last_complaint() -> str:
    """What an exporter last logged on this worker's thread."""
    return str(getattr(_inside, "complaint", ""))


def _keep_complaint(record: logging.LogRecord) -> bool:
    if not hasattr(_inside, "complaint") or record.levelno < logging.WARNING:
        return True
    if not _inside.complaint:
        _inside.complaint = record.getMessage()
    return False


def silence_exporter_logs() -> None:
    """Exporters log every retry. On our threads that gives way to one message of our own."""
    for name in list(logging.root.manager.loggerDict):
        if name.startswith("opentelemetry.exporter"):
            logging.getLogger(name).addFilter(_keep_complaint)


def _before_fork() -> None:
    """A child would inherit the locks of a round under way, such as an import's, locked for ever."""
    _forking.held = []
    for worker in list(_workers):
        if worker._busy.acquire(timeout=max(0.0, worker._busy_since + _FORK_WAIT - time.monotonic())):
            _forking.held.append(worker._busy)
    fork_guard.wait()


def _after_fork_in_parent() -> None:
    fork_guard.release()
    for lock in vars(_forking).pop("held", ()):
        lock.release()


def _after_fork_in_child() -> None:
    fork_guard.renew()
    for worker in list(_workers):
        worker._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)
