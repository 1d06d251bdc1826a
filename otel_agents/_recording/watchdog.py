"""Reports where slow runs are, since a run's own span comes only at its end, and counts those that are stuck.

A thread looks at the open runs a few times a second. All that a run does for this is to join and leave a dict.
"""

import itertools
import os
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Protocol

from otel_agents._export.instruments import Instruments
from otel_agents._guard import guard
from otel_agents._record.places import RunPlace, latest_attempts, under_way
from otel_agents._record.progress import LONGEST_INTERVAL, Progress, this_process
from otel_agents._record.run import RunRecord
from otel_agents._recording.session import Session, sessions
from otel_agents._spans.writer import RunWriter
from otel_agents._values.privacy import utf8_safe

# All in seconds.
_TICK = 0.25
_SHORTEST_INTERVAL = 5.0
# The thread ends once there has been no run for this long.
_LINGER = 10.0


class OpenRun(Protocol):
    record: RunRecord
    session: Session
    writer: RunWriter
    instruments: Instruments
    now: Callable[[], int]


@dataclass(slots=True)
class _Reported:
    """What was last said of a request. Times are nanoseconds on the run's clock."""

    #: When a report is due in any case.
    due: int
    #: Tells whether the work under way is still the same. None once it is known to have moved on.
    work: list[tuple[int, int]] | None = None
    #: The place under which it is counted as stuck, if it is.
    stuck_at: str = ""


class Watchdog:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._runs: dict[RunRecord, OpenRun] = {}
        self._reported: dict[RunRecord, _Reported] = {}
        self._has_thread = threading.Lock()
        self._looking = threading.RLock()

    def add(self, run: OpenRun) -> None:
        if run.session.settings.progress_after and not (run.session.interceptor or run.session.gates_only):
            self._runs[run.record] = run
            if not self._has_thread.locked() and self._has_thread.acquire(blocking=False):
                try:
                    threading.Thread(target=self._watch, name="otel-agents-progress", daemon=True).start()
                except RuntimeError as error:  # out of threads, or the interpreter is shutting down
                    self._has_thread.release()
                    guard.warn_once("progress", f"cannot start the thread that reports slow runs: {error}")

    def remove(self, run: OpenRun) -> None:
        self._runs.pop(run.record, None)
        if self._reported:
            self._count(run, self._reported.pop(run.record, None), "")

    def report_all(self, deadline: float) -> None:
        """Reports each request that has moved since its last report, however young it is.

        An app's own exporter may block, so this stops at `deadline`, by `time.monotonic`.
        """
        if self._runs and self._looking.acquire(timeout=min(max(0, deadline - time.monotonic()), _LINGER)):
            try:
                self._look(itertools.takewhile(lambda _: time.monotonic() < deadline, self._requests()), at_once=True)
            finally:
                self._looking.release()

    def _watch(self) -> None:
        last_seen = time.monotonic()
        while True:
            time.sleep(_TICK)
            if self._runs:
                last_seen = time.monotonic()
                with self._looking:
                    self._look(self._requests(), at_once=False)
            elif sessions.process is None or time.monotonic() - last_seen > _LINGER:
                self._has_thread.release()
                # A run that came just before the release did not start a thread.
                if not (self._runs and self._has_thread.acquire(blocking=False)):
                    return

    def _requests(self) -> list[OpenRun]:
        """A subgraph is reported with its caller, unless it has outlived that."""
        runs = self._runs.copy()
        return [run for run in runs.values() if run.record.parent not in runs]

    def _look(self, runs: Iterable[OpenRun], *, at_once: bool) -> None:
        for run in runs:
            try:
                self._look_at(run, at_once=at_once)
            except Exception as error:
                guard.report("progress", "cannot report where a slow run is", error=error)

    def _look_at(self, run: OpenRun, *, at_once: bool) -> None:
        record, settings, now = run.record, run.session.settings, run.now()
        delay = int(settings.progress_after * 1e9)
        last = self._reported.get(record) or _Reported(record.start_time + delay)
        if last.work is None and now < last.due and not at_once:
            return
        places = under_way(record)
        work = [(id(it.call or it.node), it.since) for it in places]
        stuck_at = (_text(places[0]) or "between steps") if _is_stuck(run, places[0], now) else ""
        is_due = now >= last.due or stuck_at != last.stuck_at or (at_once and work != last.work)
        if not is_due:
            if work != last.work:  # Most work is over within the delay, and so is never reported.
                last.work, last.due = None, min(last.due, now + delay)
            return
        interval = min(max(_SHORTEST_INTERVAL, (now - record.start_time) / 4e9), LONGEST_INTERVAL)
        self._count(run, self._reported.pop(record, None), stuck_at)
        self._reported[record] = _Reported(now + int(interval * 1e9), work, stuck_at)
        try:
            self._write(run, places[0], interval, now, with_subgraphs=work != last.work)
        finally:
            if record not in self._runs:  # it ended meanwhile
                self.remove(run)
        run.session.destination.hurry(metrics=stuck_at != last.stuck_at)

    def _write(self, run: OpenRun, place: RunPlace, interval: float, now: int, *, with_subgraphs: bool) -> None:
        waiting = [(run, place)]
        while waiting:
            run, place = waiting.pop()
            if run.writer.exported:
                progress = Progress(_text(place), place.since, interval, this_process(), _is_stuck(run, place, now))
                run.writer.progress(progress, now)
            for node in latest_attempts(run.record) if with_subgraphs else ():
                inner = filter(None, map(self._runs.get, node.subgraphs[:]))
                waiting += ((each, under_way(each.record)[0]) for each in inner)

    def _count(self, run: OpenRun, last: _Reported | None, stuck_at: str) -> None:
        """`last` must have been taken out of `_reported`, so that two threads cannot both undo its count."""
        was_at = last.stuck_at if last else ""
        for place, change in ((was_at, -1), (stuck_at, 1)):
            if place and was_at != stuck_at:
                run.instruments.stuck(run.record.graph, place, change)


def _is_stuck(run: OpenRun, place: RunPlace, now: int) -> bool:
    return now - place.since > run.session.settings.stuck_after * 1e9


def _text(place: RunPlace) -> str:
    return utf8_safe(str(place)[:1024])


watchdog = Watchdog()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=watchdog.reset)
