"""Remembers the state that each thread's last run left, so that the next can send only what differs from it."""

import collections
import json
import threading
from collections.abc import Mapping
from typing import NamedTuple

from otel_agents._record.run import RunRecord
from otel_agents._values.diff import diff
from otel_agents._values.document import Encoded, Op
from otel_agents._values.encode import to_json
from otel_agents._values.patch import as_json

# In characters of JSON, over all threads. One that is forgotten only sends its whole state again.
_MAX_SIZE = 64_000_000
_ENTRY_SIZE = 1000


class SentState(NamedTuple):
    #: The run that left it, as `TRACE_ID/RUN_ID`.
    run: str
    #: How many runs a reader needs to rebuild it.
    runs: int
    json: str

    def patch_to(self, state: Mapping[str, Encoded]) -> str:
        # Both are read back, so that they are compared as a reader has them.
        old, new = json.loads(self.json), json.loads(to_json(state))
        ops = [Op("remove", (key,)) for key in old if key not in new]
        for key, doc in new.items():
            found = diff(old[key], doc) if key in old else [Op("add", (), doc)]
            ops += (op._replace(path=(key, *op.path)) for op in found)
        return to_json([as_json(op.op, op.path, op.value) for op in ops])


class SentStates:
    def __init__(self, full_every: int) -> None:
        self._full_every = full_every
        self._states: collections.OrderedDict[tuple[str, ...], SentState] = collections.OrderedDict()
        self._size = 0
        self._lock = threading.RLock()

    def base_for(self, record: RunRecord) -> SentState | None:
        return self._states.get(_place(record))

    def keep(self, record: RunRecord, state: Mapping[str, Encoded], base: SentState | None) -> None:
        """`base` is what the run itself began from."""
        runs, place = base.runs + 1 if base else 1, _place(record)
        is_usable = runs < self._full_every and not (record.problems or record.span_problems)
        sent = SentState(f"{record.trace_id}/{record.id}", runs, to_json(state)) if is_usable else None
        with self._lock:
            self._forget(place)
            if sent:
                self._states[place] = sent
                self._size += _ENTRY_SIZE + len(sent.json)
            while self._size > _MAX_SIZE:
                self._forget(next(iter(self._states)))

    def _forget(self, place: tuple[str, ...]) -> None:
        if sent := self._states.pop(place, None):
            self._size -= _ENTRY_SIZE + len(sent.json)


def _place(record: RunRecord) -> tuple[str, ...]:
    """Each sub-agent of a thread has a state of its own."""
    return str(record.thread_id), record.graph, record.calling_node.name if record.calling_node else ""
