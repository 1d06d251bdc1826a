"""The state after every step, kept as the changes between steps."""

from bisect import bisect_right
from collections.abc import Callable, Mapping
from itertools import chain
from operator import itemgetter
from typing import Protocol

from otel_agents._record.shared_values import unpacked
from otel_agents._values.document import MISSING, Op, Recorded
from otel_agents._values.patch import PatchError, applied
from otel_agents._values.unknown import UnknownValue

# A rule may compare the state with the one before, and with the first.
_KEPT_VALUES = 4


class States(Protocol):
    @property
    def defaults(self) -> Mapping[str, Recorded]: ...

    def keys(self, step: int) -> list[str]: ...

    def doc(self, key: str, step: int) -> Recorded:
        """The key's value after that step, or MISSING."""


class _KeyHistory:
    __slots__ = ("known", "latest", "ops", "restarts", "steps")

    def __init__(self) -> None:
        self.steps: list[int] = []
        self.ops: list[list[Op]] = []
        # Positions whose operations set the whole value, so that a replay can start there.
        self.restarts: list[int] = []
        # The last few values asked for, each with how many changes it includes.
        self.known: tuple[tuple[int, Recorded], ...] = ()
        # The value after the last change, if a live run gave it.
        self.latest: Recorded = MISSING

    def after(self, count: int) -> Recorded:
        start, doc = max((it for it in self.known if it[0] <= count), key=itemgetter(0), default=(0, MISSING))
        if start != count:
            doc = self._replayed(start, doc, count)
        self.known = (*(it for it in self.known if it[0] != count), (count, doc))[-_KEPT_VALUES:]
        return doc

    def _replayed(self, start: int, doc: Recorded, count: int) -> Recorded:
        nearest = bisect_right(self.restarts, count - 1)
        restart = self.restarts[nearest - 1] if nearest else 0
        if not restart < start < count:
            start, doc = restart, MISSING
        ops = list(chain.from_iterable(self.ops[start:count]))
        if ops and not ops[0].path and start == restart:
            doc = MISSING if ops[0].op == "remove" else unpacked(ops[0].value)
            del ops[0]
        return applied(doc, ops)


class Timeline:
    def __init__(self) -> None:
        self.defaults: Mapping[str, Recorded] = {}
        # From this step on nothing is certain, because a patch is missing or damaged.
        self.lost_from: int | None = None
        self._keys: dict[str, _KeyHistory] = {}

    def record(self, key: str, step: int, ops: list[Op], result: Recorded = MISSING) -> None:
        """Add a change, in step order. Paths are relative to the key. A live run has the `result` at hand."""
        history = self._keys.get(key) or self._keys.setdefault(key, _KeyHistory())
        if not ops[0].path:
            history.restarts.append(len(history.ops))
        history.ops.append(ops)
        history.latest = result
        history.steps.append(step)

    def changes(self, key: str) -> list[tuple[int, list[Op]]]:
        history = self._keys.get(key)
        found = list(zip(history.steps, history.ops, strict=False)) if history else []
        for step, (first, *rest) in found[:1]:
            found[0] = step, [first._replace(value=unpacked(first.value)), *rest]
        return found

    def pack(self, pack: Callable[[str, Recorded], Recorded]) -> None:
        """Call when the run is over. Each key's first and last value are swapped for what `pack` gives."""
        for key, history in self._keys.items():
            first, *rest = history.ops[0]
            if not first.path:
                history.ops[0] = [first._replace(value=pack(key, first.value)), *rest]
            history.latest, history.known = pack(key, history.latest), ()

    def all_keys(self) -> list[str]:
        return sorted(self._keys)

    def keys(self, step: int) -> list[str]:
        self._require(step)
        last_ops = {key: h.ops[n - 1][-1] for key, h in self._keys.items() if (n := bisect_right(h.steps, step))}
        return sorted(key for key, op in last_ops.items() if op.path or op.op != "remove")

    def doc(self, key: str, step: int) -> Recorded:
        self._require(step)
        history = self._keys.get(key)
        if history is None:
            return MISSING
        count = bisect_right(history.steps, step)
        if count == len(history.steps) and history.latest is not MISSING:
            return unpacked(history.latest)
        try:
            return history.after(count)
        except PatchError as error:
            raise UnknownValue(f"the diffs of {key!r} do not add up: {error}") from None

    def _require(self, step: int) -> None:
        if self.lost_from is not None and step >= self.lost_from:
            raise UnknownValue(f"the state is not known from step {self.lost_from} on")
