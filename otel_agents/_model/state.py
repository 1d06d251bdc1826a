"""`State`: a run's state after one step, as a read-only mapping."""

from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from otel_agents._record.timeline import States
from otel_agents._values.document import MISSING
from otel_agents._values.restore import restore
from otel_agents._values.unknown import UnknownValue

# Set while a rule runs: the (key, step) pairs that it has read, in order.
reads: ContextVar[dict[tuple[str, int], None] | None] = ContextVar("otel_agents_reads", default=None)


class State(Mapping[str, Any]):
    """The state after one step. Keys can also be read as attributes."""

    __slots__ = ("_restored", "_states", "_step")

    def __init__(self, states: States, step: int) -> None:
        self._states = states
        self._step = step
        self._restored: dict[str, Any] = {}

    def __getitem__(self, key: str) -> Any:
        if (seen := reads.get()) is not None:
            seen[key, self._step] = None
        if key not in self._restored:
            doc = self._states.doc(key, self._step)
            # A key that nobody wrote reads as the schema's default, as it does for a node.
            self._restored[key] = restore(self._states.defaults[key] if doc is MISSING else doc)
        return self._restored[key]

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_") or not (key in self or key in self._states.defaults):
            raise AttributeError(f"the state has no key {key!r}")
        return self[key]

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and self._states.doc(key, self._step) is not MISSING

    def __iter__(self) -> Iterator[str]:
        return iter(self._states.keys(self._step))

    def __len__(self) -> int:
        return len(self._states.keys(self._step))

    def __repr__(self) -> str:
        try:
            return repr(dict(self))
        except UnknownValue:
            return f"<state after step {self._step}, partly unknown>"
