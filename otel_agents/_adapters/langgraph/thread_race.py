"""Finds runs of one thread that overlapped in this process, so that neither built on the other's checkpoints."""

import collections
import weakref
from typing import NamedTuple

from otel_agents import _semconv as semconv
from otel_agents._record.notes import Hazard
from otel_agents._record.run import RunRecord
from otel_agents.invariants._calls import runner_of

_MAX_REMEMBERED = 16


class _Turn(NamedTuple):
    checkpointer: int
    #: The checkpoint that it loaded, which is empty on a new thread, and the last that it made. Ids sort by time.
    loaded: str
    made: str
    start_time: int
    end_time: int

    def raced(self, other: "_Turn") -> bool:
        is_same_thread = self.checkpointer == other.checkpointer or "" != self.loaded == other.loaded
        overlapped = self.start_time < other.end_time and other.start_time < self.end_time
        return is_same_thread and overlapped and self.made > other.loaded and other.made > self.loaded


#: By thread id and namespace, the turns that ended lately. An entry lasts while a run of that thread holds it.
_ended: "weakref.WeakValueDictionary[tuple[str | None, str], collections.deque[_Turn]]" = weakref.WeakValueDictionary()


class RaceWatch:
    """Make it before the run loads its checkpoint. Of two runs that raced, the later to end reports it."""

    __slots__ = ("_checkpointer", "_turns")

    def __init__(self, checkpointer: object, thread_id: str | None, namespace: str) -> None:
        self._checkpointer = id(checkpointer)
        self._turns = _ended.setdefault((thread_id, namespace), collections.deque(maxlen=_MAX_REMEMBERED))

    def ended(self, record: RunRecord, outcome: str, now: int) -> Hazard | None:
        loaded, made = record.checkpoint_start or "", record.checkpoint_end or ""
        if outcome == semconv.CANCELLED or made == loaded or not record.steps:
            return None
        if outcome == semconv.INTERRUPTED:  # the app may resume it while it still reads this run's stream
            now = max((node.end_time for node in record.steps[-1].attempts), default=now)
        turn, others = _Turn(self._checkpointer, loaded, made, record.start_time, now), tuple(self._turns)
        self._turns.append(turn)
        if others and any(map(turn.raced, others)):
            message = (
                f"Two runs of {runner_of(record)} went on from one checkpoint of a thread at once, so the "
                "thread keeps the work of only one. Let a run end before the next starts, as with a lock per thread."
            )
            nodes = tuple(dict.fromkeys(record.steps[0].names))
            return Hazard(semconv.THREAD_RACE, record.title, nodes, record.last_step, message=message)
        return None
