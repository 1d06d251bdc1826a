"""Looks up the state for output that tells of every step, and keeps that output linear in the run's length."""

from collections.abc import Iterable
from typing import Any

from otel_agents._model.log import RunLog
from otel_agents._model.steps import NodeRun
from otel_agents._state.document import MISSING, TYPE, Doc, Op
from otel_agents._state.patch import to_pointer
from otel_agents._state.unknown import UnknownValue

# Sizes are roughly in characters of JSON.
_BUDGET = 4_000_000
_SMALL = 256
_ITEM_SIZE = 8


class StateValues:
    """A list that grows at each step would be repeated at each. So past a budget, large values are only named."""

    def __init__(self) -> None:
        self._left = _BUDGET
        self._changes: dict[tuple[RunLog, str], dict[int, list[Op]]] = {}
        self._last_state: dict[RunLog, tuple[int, dict[str, Doc] | None]] = {}

    def value(self, log: RunLog, key: str, step: int) -> Doc:
        return self._within_budget(log.recorded(key, step), key, step)

    def state(self, log: RunLog, step: int) -> dict[str, Doc] | None:
        """As a node sees it, with the schema's defaults. None if it is not known."""
        # Kept for the step's other nodes, since going back in a timeline replays it.
        if log not in self._last_state or self._last_state[log][0] != step:
            try:
                defaults = () if TYPE in log.timeline.defaults else log.timeline.defaults
                state = {key: log.recorded(key, step) for key in sorted({*log.timeline.keys(step), *defaults})}
            except UnknownValue:
                state = None
            self._last_state[log] = step, state
        return self._last_state[log][1]

    def received(self, log: RunLog, node: NodeRun) -> Doc:
        """The argument of a Send or a call, an entrypoint's input, or else the state."""
        if node.task._input is not MISSING:
            return node.task._input
        if log.entrypoint:
            return {TYPE: "unknown"} if log.input is MISSING else log.input
        if (state := self.state(log, node.step - 1)) is None:
            return {TYPE: "unknown"}
        return {key: self._within_budget(doc, key, node.step - 1) for key, doc in state.items() if doc is not MISSING}

    def patch(self, log: RunLog, keys: Iterable[str], step: int) -> list[dict[str, Any]]:
        """The JSON Patch that a step applied to these keys."""
        return [
            {"op": op.op, "path": to_pointer((key, *op.path)), **({} if op.op == "remove" else {"value": op.value})}
            for key in keys
            for op in self._changes_of(log, key).get(step, ())
        ]

    def _changes_of(self, log: RunLog, key: str) -> dict[int, list[Op]]:
        if (log, key) not in self._changes:
            self._changes[log, key] = dict(log.timeline.changes(key))
        return self._changes[log, key]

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
