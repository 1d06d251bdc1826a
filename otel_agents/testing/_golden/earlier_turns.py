"""A case's `earlier_turns`: how it is made from what a thread did, and read for a replay."""

import contextlib
import json
from collections.abc import Collection, Mapping
from typing import Any

from otel_agents import _semconv as semconv
from otel_agents._record.earlier_turns import EarlierTurns
from otel_agents._record.notes import Failure, ToolCallRecord
from otel_agents._record.turns import calls_from_messages, with_calls
from otel_agents._values.document import CUT, MISSING, TYPE, Recorded, is_object
from otel_agents._values.unknown import UnknownValue, WithheldText
from otel_agents._values.walk import items_of
from otel_agents.testing._golden.case import Case, EarlierCall
from otel_agents.testing._golden.values import CaseConverter

FIELD = "earlier_turns"
#: Of all arguments and results together, so that a long thread still fits a case.
_MAX_CHARACTERS = 1_000_000
_INCOMPLETE = "the case does not have all the tool calls of the thread's earlier turns"


def shown_by_messages(state: Mapping[str, Recorded]) -> EarlierTurns:
    """Messages lack the calls of sub-agents and of nodes, and may have been trimmed."""
    turns = EarlierTurns(gap=_INCOMPLETE)
    with contextlib.suppress(UnknownValue):
        return with_calls(turns, calls_from_messages(filter(is_object, items_of(state.get("messages")) or ())))
    return turns


def as_field(turns: EarlierTurns, omit: Collection[str]) -> dict[str, Any] | None:
    """A value that cannot be kept is left out, and not refused: only a rule that reads it is then in doubt."""
    if FIELD in omit:
        return {"complete": False}
    entries, room = [], _MAX_CHARACTERS
    # Newest first, so that it is the oldest values that are left out.
    for call, is_unsure in reversed([*((it, False) for it in turns.calls), *((it, True) for it in turns.unsure)]):
        entry: dict[str, Any] = {"name": call.name, "id": call.id, "agent": call.agent, "node": call.node}
        entry["unsure"] = is_unsure
        entry |= {"outcome": call.outcome != semconv.OK and call.outcome, "error": call.error and call.error.type}
        entry = {name: value for name, value in entry.items() if value}
        for name, doc in (("arguments", call.arguments), ("result", call.result)):
            converter = CaseConverter()
            value = None if doc is MISSING else converter.convert(doc, name)
            if doc is not MISSING and not converter.withheld and (size := len(json.dumps(value))) <= room:
                entry[name], room = value, room - size
        entries.append(entry)
    field = {"tool_calls": entries[::-1]} if entries else {}
    return {**field, **({"complete": False} if turns.gap else {})} or None


def past_of(case: Case) -> EarlierTurns | None:
    if (past := case.earlier_turns) is None:
        # A fresh thread would otherwise pass for one that never called a tool.
        shown = shown_by_messages(case.state)
        return shown if shown.calls or shown.unsure else None
    calls = [(each.unsure, _record(each, time)) for time, each in enumerate(past.tool_calls)]
    return EarlierTurns(
        tuple(call for is_unsure, call in calls if not is_unsure),
        tuple(call for is_unsure, call in calls if is_unsure),
        gap=None if past.complete else _INCOMPLETE,
    )


def _record(call: EarlierCall, time: int) -> ToolCallRecord:
    arguments, result = (
        getattr(call, name) if name in call.model_fields_set else {TYPE: CUT} for name in ("arguments", "result")
    )
    error = Failure(call.error, WithheldText()) if call.error else None
    return ToolCallRecord(
        call.node, -1, time, call.name, call.outcome, time, arguments, result, id=call.id, agent=call.agent, error=error
    )
