"""Looks up the state for output that tells of every step, and keeps that output linear in the run's length."""

from collections.abc import Iterable
from typing import Any

from otel_agents._record.run import NodeRunRecord, RunRecord
from otel_agents._values.document import MISSING, TYPE, Doc, Op
from otel_agents._values.patch import to_pointer
from otel_agents._values.unknown import UnknownValue

# Sizes are roughly in characters of JSON.
_BUDGET = 4_000_000
_SMALL = 256
_ITEM_SIZE = 8


class StateValues:
    """A list that grows at each step would be repeated at each. So past a budget, large values are only named."""

    def __init__(self) -> None:
        self._left = _BUDGET
        self._changes: dict[tuple[RunRecord, str], dict[int, list[Op]]] = {}
        self._last_state: dict[RunRecord, tuple[int, dict[str, Doc] | None]] = {}

    def value(self, record: RunRecord, key: str, step: int) -> Doc:
        return self._within_budget(record.recorded(key, step), key, step)

    def state(self, record: RunRecord, step: int) -> dict[str, Doc] | None:
        """As a node sees it, with the schema's defaults. None if it is not known."""
        # Kept for the step's other nodes, since going back in a timeline replays it.
        if record not in self._last_state or self._last_state[record][0] != step:
            try:
                defaults = () if TYPE in record.timeline.defaults else record.timeline.defaults
                state = {key: record.recorded(key, step) for key in sorted({*record.timeline.keys(step), *defaults})}
            except UnknownValue:
                state = None
            self._last_state[record] = step, state
        return self._last_state[record][1]

    def received(self, record: RunRecord, node: NodeRunRecord) -> Doc:
        """The argument of a Send or a call, an entrypoint's input, or else the state."""
        if node.task.input is not MISSING:
            return node.task.input
        if record.entrypoint:
            return {TYPE: "unknown"} if record.input is MISSING else record.input
        if (state := self.state(record, node.step - 1)) is None:
            return {TYPE: "unknown"}
        return {key: self._within_budget(doc, key, node.step - 1) for key, doc in state.items() if doc is not MISSING}

    def patch(self, record: RunRecord, keys: Iterable[str], step: int) -> list[dict[str, Any]]:
        """The JSON Patch that a step applied to these keys."""
        return [
            {"op": op.op, "path": to_pointer((key, *op.path)), **({} if op.op == "remove" else {"value": op.value})}
            for key in keys
            for op in self._changes_of(record, key).get(step, ())
        ]

    def _changes_of(self, record: RunRecord, key: str) -> dict[int, list[Op]]:
        if (record, key) not in self._changes:
            self._changes[record, key] = dict(record.timeline.changes(key))
        return self._changes[record, key]

    def _within_budget(self, doc: Doc, key: str, step: int) -> Doc:
        allowed = max(self._left, _SMALL)
        size = _size(doc, allowed)
        self._left -= size
        return doc if size <= allowed else {TYPE: "omitted", "key": key, "step": step}


def _size(doc: Doc, limit: int) -> int:
    """It stops counting once past the limit."""
    size, waiting = 0, [doc]
    while waiting and size <= limit:
        item = waiting.pop()
        if type(item) is str:
            size += len(item)
        elif type(item) in (list, dict) and (size := size + _ITEM_SIZE * len(item)) <= limit:
            waiting += item if type(item) is list else [*item, *item.values()]
    return size
