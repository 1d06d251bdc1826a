"""What a node says about itself, and what is found about a run."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, TypeAlias

from otel_agents._state.document import Doc
from otel_agents._state.restore import restore

VerdictKind: TypeAlias = Literal["held", "violated", "unknown", "error"]


@dataclass(slots=True)
class Note:
    node: str
    step: int
    #: Nanoseconds since the epoch.
    time: int


@dataclass(slots=True)
class Decision(Note):
    """What a node chose, and why."""

    confidence: float | None
    _docs: dict[str, Doc]

    @property
    def reason(self) -> Any:
        return restore(self._docs.get("reason"))

    @property
    def choice(self) -> Any:
        return restore(self._docs.get("choice"))

    @property
    def rejected(self) -> Any:
        """A list of options, or a dict from each option to why it was rejected."""
        return restore(self._docs.get("rejected", []))

    @property
    def attributes(self) -> Any:
        return restore(self._docs.get("attributes", {}))


@dataclass(slots=True)
class Observation(Note):
    """What a node read from the outside world."""

    name: str
    #: When the value was true, in seconds since the epoch, if the node said.
    _as_of: float | None
    _doc: Doc

    @property
    def value(self) -> Any:
        return restore(self._doc)

    @property
    def as_of(self) -> datetime:
        """When the value was true: by default, when it was observed."""
        return datetime.fromtimestamp(self.time / 1e9 if self._as_of is None else self._as_of, UTC)


@dataclass(slots=True)
class Source(Note):
    """Outside material that a node took in, or set aside."""

    id: str
    #: Why it was set aside, or None if it was kept.
    rejected: str | None
    _doc: Doc

    @property
    def text(self) -> Any:
        return restore(self._doc)


@dataclass(slots=True)
class ToolCall(Note):
    """One call of a tool. `time` is when it began."""

    name: str
    #: ok, error, interrupted or cancelled; until it ends, running.
    outcome: str
    end_time: int
    _arguments: Doc
    _result: Doc
    #: A gate stopped it, so the tool did not run.
    _refused: bool = field(default=False, repr=False)

    @property
    def arguments(self) -> Any:
        return restore(self._arguments)

    @property
    def result(self) -> Any:
        return restore(self._result)


@dataclass(slots=True)
class ModelCall(Note):
    """One call of a chat model. `time` is when it began. The counts are None if the provider gave none."""

    model: str
    outcome: str
    end_time: int
    input_tokens: int | None = None
    output_tokens: int | None = None


@dataclass(slots=True)
class Fault(Note):
    """A fault that a test injected."""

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
