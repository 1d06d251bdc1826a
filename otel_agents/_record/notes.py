"""What a node says about itself, the calls that it makes, and what is found about a run."""

import traceback
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal, TypeAlias

from otel_agents import _semconv as semconv
from otel_agents._values.document import MISSING, Recorded, class_name

VerdictKind: TypeAlias = Literal["held", "violated", "unknown", "error"]


@dataclass(slots=True)
class NoteRecord:
    #: What an error message calls notes of this kind.
    plural = "notes"
    node: str
    step: int
    #: Nanoseconds since the epoch. For a call, when it began.
    time: int
    #: Empty where it is not known, as in a trace from before agents were named.
    agent: str = field(default="", kw_only=True)


@dataclass(slots=True)
class DecisionRecord(NoteRecord):
    plural = "decisions"
    origin = semconv.ORIGIN_DECLARED
    confidence: float | None
    #: By name: "reason", "choice", "rejected" and "attributes", each only if the node gave it.
    values: dict[str, Recorded]


@dataclass(slots=True)
class InferredDecision(NoteRecord):
    """Like a `DecisionRecord`, but no kind of one, since rules about decisions read only those that were declared."""

    plural = "inferred decisions"
    confidence: float | None
    values: dict[str, Recorded]
    #: "model" or "route".
    origin: str
    #: Live only: the field of a structured output that gave the choice.
    choice_field: str = ""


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
class _CallRecord(NoteRecord):
    #: Tells it from its attempt's other calls. 0 unless a call or a run is inside it.
    number: int = field(default=0, kw_only=True)
    #: The `number` of the call that it was made inside, or 0.
    inside: int = field(default=0, kw_only=True)
    #: By name, what else a playback needs. MISSING where it would not be sent.
    details: Recorded = field(default=MISSING, kw_only=True)


@dataclass(slots=True)
class _NamedCall(_CallRecord):
    name: str
    outcome: str
    end_time: int
    arguments: Recorded
    result: Recorded
    error: "Failure | None" = field(default=None, kw_only=True)


@dataclass(slots=True)
class ToolCallRecord(_NamedCall):
    plural = "tool calls"
    #: A gate stopped it, so the tool did not run.
    refused: bool = False
    #: The name and the verdict of each rule that judged it.
    verdicts: tuple[tuple[str, str], ...] = field(default=(), kw_only=True)
    #: The id that the model gave the call, if a model asked for it.
    id: str | None = None
    #: A wrapper of the same name passed its own call on, unchanged. Rules about single calls see only the wrapper's.
    handed_on: bool = field(default=False, kw_only=True)
    #: Live only: where the `Command` that it returned goes, and whether that is in the parent graph.
    goto: tuple[str, ...] = ()
    to_parent: bool = False
    #: Live only: the reason in `error` is what the tool answered the model, so it is message text.
    error_is_message: bool = False


class RetrievalRecord(_NamedCall):
    """One call of a retriever. Its result is a list of {"id", "content"}."""


class EmbeddingRecord(_NamedCall):
    """One call of an embedding model. Its arguments are the texts, and its result the vectors' number and size."""


class StoreCallRecord(_NamedCall):
    """One read or write of the long-term store. Its name is the operation."""


@dataclass(slots=True)
class ModelCallRecord(_CallRecord):
    plural = "model calls"
    model: str
    outcome: str
    end_time: int
    input_tokens: int | None = None
    output_tokens: int | None = None
    #: US dollars. None if the price is not known.
    cost: float | None = None
    #: The reply came from LangChain's cache, so it used no tokens.
    cached: bool = False
    #: The model only passed the request on to others, whose calls are recorded and counted in its place.
    wrapper: bool = False
    #: Live only: a wrapper made this call, so the app got the wrapper's reply.
    wrapped: bool = False
    #: Lists of messages and of tool definitions, in the form of the GenAI conventions. MISSING if they are not known.
    prompt: Recorded = MISSING
    tools: Recorded = MISSING
    replies: Recorded = MISSING
    #: As the provider put it. Empty if it gave none.
    finish_reason: str = ""
    #: Live only: the ids of the replies, and the structure that they were asked to have, if any.
    reply_ids: tuple[str, ...] = ()
    output_format: Recorded = None
    error: "Failure | None" = None
    #: As for a tool call.
    refused: bool = False
    verdicts: tuple[tuple[str, str], ...] = ()

    @property
    def name(self) -> str:
        return self.model


NamedCall = ToolCallRecord | RetrievalRecord | EmbeddingRecord | StoreCallRecord
Call = ModelCallRecord | NamedCall
#: The calls that rules can judge.
AgentCall = ModelCallRecord | ToolCallRecord


def calls_among(notes: list[NoteRecord]) -> list[Call]:
    return [note for note in notes if isinstance(note, Call)]


def is_handed_on(call: object) -> bool:
    return isinstance(call, ToolCallRecord) and call.handed_on


def sources_of(call: Call) -> list[SourceRecord]:
    if not isinstance(call, ToolCallRecord | RetrievalRecord) or call.outcome != semconv.OK:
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
    """A sign of a coordination bug. `key` names what it is about, such as a state key, a node or a tool."""

    kind: str
    key: str
    nodes: tuple[str, ...]
    step: int
    path: str = ""
    #: The agents that did it.
    agents: tuple[str, ...] = field(default=(), compare=False)
    #: What happened and what to change. It holds names, and none of the app's values. Empty where the kind says it all.
    message: str = field(default="", compare=False)
    #: Set where a basic kind is found in a place that a bare `no_hazards()` does not cover, such as "store".
    variant: str = field(default="", compare=False)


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
    #: Whether this verdict shut a gate. Unless `action` says otherwise, that raised `InvariantViolation`.
    enforced: bool = False
    #: Whether the app caught that exception, so that it did not end the run. Known once the run is over.
    caught: bool = False
    #: What a gate on a call did: raised, denied, asked, approved or rejected. For any gate, waived. Otherwise empty.
    action: str = ""
    #: The name of the tool or model whose call was judged, and the id that a model gave that call.
    call: str = ""
    call_id: str = ""
    #: The reason that was given to `waive`.
    waiver: str = ""


def has_raised(verdict: Verdict) -> bool:
    return verdict.enforced and verdict.action in ("", semconv.ACTION_RAISED)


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
