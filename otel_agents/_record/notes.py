"""What a node says about itself, the calls that it makes, and what is found about a run."""

import traceback
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal, TypeAlias

from otel_agents import _semconv as semconv
from otel_agents._values.document import Recorded, class_name

VerdictKind: TypeAlias = Literal["held", "violated", "unknown", "error"]


@dataclass(slots=True)
class NoteRecord:
    #: What an error message calls notes of this kind.
    plural = "notes"
    node: str
    step: int
    #: Nanoseconds since the epoch. For a call, when it began.
    time: int


@dataclass(slots=True)
class DecisionRecord(NoteRecord):
    plural = "decisions"
    confidence: float | None
    #: By name: "reason", "choice", "rejected" and "attributes", each only if the node gave it.
    values: dict[str, Recorded]


@dataclass(slots=True)
class ObservationRecord(NoteRecord):
    plural = "observations"
    name: str
    #: When the value was true, in seconds since the epoch, if the node said.
    as_of: float | None
    value: Recorded


def true_at(time: int, as_of: float | None) -> datetime:
    """When an observed value was true: `as_of` if the node gave one, or else when it was observed."""
    return datetime.fromtimestamp(time / 1e9 if as_of is None else as_of, UTC)


@dataclass(slots=True)
class SourceRecord(NoteRecord):
    plural = "sources"
    id: str
    #: Why it was set aside, or None if it was kept.
    rejected: str | None
    value: Recorded


@dataclass(slots=True)
class FetchedSource(SourceRecord):
    """A source that a call returned. It is exported once, as that call's result."""

    by_tool: bool = False


@dataclass(slots=True)
class _NamedCall(NoteRecord):
    name: str
    outcome: str
    end_time: int
    arguments: Recorded
    result: Recorded


@dataclass(slots=True)
class ToolCallRecord(_NamedCall):
    plural = "tool calls"
    #: A gate stopped it, so the tool did not run.
    refused: bool = False


class RetrievalRecord(_NamedCall):
    """One call of a retriever. Its result is a list of {"id", "content"}."""


@dataclass(slots=True)
class ModelCallRecord(NoteRecord):
    plural = "model calls"
    model: str
    outcome: str
    end_time: int
    input_tokens: int | None = None
    output_tokens: int | None = None


Call = ModelCallRecord | ToolCallRecord | RetrievalRecord


def sources_of(call: Call) -> list[SourceRecord]:
    if isinstance(call, ModelCallRecord) or call.outcome != semconv.OK:
        return []
    found = [(call.name, call.result)]
    if isinstance(call, RetrievalRecord) and type(call.result) is list:
        found = [
            (item["id"], item.get("content"))
            if type(item) is dict and type(item.get("id")) is str
            else (call.name, item)
            for item in call.result
        ]
    by_tool = isinstance(call, ToolCallRecord)
    return [FetchedSource(call.node, call.step, call.end_time, name, None, doc, by_tool) for name, doc in found]


@dataclass(slots=True)
class InjectedFault(NoteRecord):
    kind: str
    detail: str


@dataclass(frozen=True, slots=True)
class Hazard:
    """A sign of a coordination bug. `key` is a state key, an observation's name or a join node."""

    kind: str
    key: str
    nodes: tuple[str, ...]
    step: int
    path: str = ""


@dataclass(frozen=True, slots=True)
class Verdict:
    """One evaluation of one invariant."""

    invariant: str
    verdict: VerdictKind
    step: int
    severity: str = "error"
    message: str = ""
    nodes: tuple[str, ...] = ()
    #: The state keys that the rule read, each with the step after which it read them.
    reads: tuple[tuple[str, int], ...] = ()
    #: Whether this verdict shut a gate, which raised `InvariantViolation`.
    enforced: bool = False
    #: Whether the app caught that exception, so that it did not end the run. Known once the run is over.
    caught: bool = False


@dataclass(frozen=True, slots=True)
class Failure:
    """An exception, as recorded."""

    type: str
    message: str = ""
    stacktrace: str = field(default="", repr=False)


def failure_of(error: BaseException, *, with_stack: bool) -> Failure:
    stack = "".join(traceback.format_exception(error, limit=-32)) if with_stack else ""
    return Failure(class_name(type(error)), safe_str(error), stack)


def safe_str(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "<unprintable>"
