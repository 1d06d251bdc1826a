"""What a node said about itself and the calls that it made, as read-only copies of their records."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any, TypeVar

from otel_agents._record.notes import Failure, NoteRecord, true_at
from otel_agents._values.document import MISSING, Recorded
from otel_agents._values.restore import restore
from otel_agents._values.unknown import UnknownValue


@dataclass(frozen=True, slots=True)
class Note:
    node: str
    step: int
    #: Nanoseconds since the epoch.
    time: int


_NoteT = TypeVar("_NoteT", bound=Note)


def copies(cls: type[_NoteT], records: Iterable[NoteRecord]) -> list[_NoteT]:
    """Makes a `cls` of each record, by copying the fields of the same name. A leading underscore is ignored."""
    names = [each.name.removeprefix("_") for each in fields(cls)]
    return [cls(*[getattr(record, name) for name in names]) for record in records]


def known_agent(agent: str, node: str) -> str:
    if not agent:
        raise UnknownValue(f"the record does not say which agent {node} acted for")
    return agent


def _known(doc: Recorded, what: str) -> Any:
    if doc is MISSING:
        raise UnknownValue(f"{what} was not recorded")
    return restore(doc)


@dataclass(frozen=True, slots=True)
class Decision(Note):
    """What a node chose, and why."""

    confidence: float | None
    _values: dict[str, Recorded]
    #: "declared", or for an inferred decision "model" or "route".
    origin: str = "declared"
    _agent: str = ""

    @property
    def agent(self) -> str:
        return known_agent(self._agent, self.node)

    @property
    def reason(self) -> Any:
        return restore(self._values.get("reason"))

    @property
    def choice(self) -> Any:
        return restore(self._values.get("choice"))

    @property
    def rejected(self) -> Any:
        """A list of options, or a dict from each option to why it was rejected."""
        return restore(self._values.get("rejected", []))

    @property
    def attributes(self) -> Any:
        return restore(self._values.get("attributes", {}))


@dataclass(frozen=True, slots=True)
class Observation(Note):
    """What a node read from the outside world."""

    name: str
    _as_of: float | None
    _value: Recorded

    @property
    def value(self) -> Any:
        return restore(self._value)

    @property
    def as_of(self) -> datetime:
        """When the value was true: by default, when it was observed."""
        return true_at(self.time, self._as_of)


@dataclass(frozen=True, slots=True)
class Source(Note):
    """Outside material that a node took in, or set aside."""

    id: str
    #: Why it was set aside, or None if it was kept.
    rejected: str | None
    _value: Recorded

    @property
    def text(self) -> Any:
        return restore(self._value)


@dataclass(frozen=True, slots=True)
class ToolCall(Note):
    """One call of a tool. `time` is when it began."""

    name: str
    #: ok, error, interrupted or cancelled; until it ends, running.
    outcome: str
    end_time: int
    _arguments: Recorded
    _result: Recorded
    _agent: str = ""
    #: The id that the model gave it, if a model asked for it.
    id: str | None = field(default=None, compare=False)
    error: Failure | None = field(default=None, compare=False)

    @property
    def agent(self) -> str:
        return known_agent(self._agent, self.node)

    @property
    def arguments(self) -> Any:
        return restore(self._arguments)

    @property
    def result(self) -> Any:
        return restore(self._result)


@dataclass(frozen=True, slots=True)
class ModelCall(Note):
    """One call of a chat model. `time` is when it began. The counts are None if the provider gave none."""

    model: str
    outcome: str
    end_time: int
    input_tokens: int | None = None
    output_tokens: int | None = None
    #: US dollars. None if the price is not known.
    cost: float | None = None
    #: Whether the reply came from LangChain's cache.
    cached: bool = False
    #: As the provider put it. Empty if it gave none.
    finish_reason: str = ""
    error: Failure | None = field(default=None, compare=False)
    _agent: str = ""
    _prompt: Recorded = field(default=MISSING, repr=False, compare=False)
    _tools: Recorded = field(default=MISSING, repr=False, compare=False)
    _replies: Recorded = field(default=MISSING, repr=False, compare=False)

    @property
    def agent(self) -> str:
        return known_agent(self._agent, self.node)

    @property
    def prompt(self) -> Any:
        """The messages that it was shown, in the form of the GenAI conventions: each has a `role` and `parts`."""
        return _known(self._prompt, "the prompt")

    @property
    def tools(self) -> Any:
        """The definitions of the tools on offer."""
        return [] if self._tools is MISSING else restore(self._tools)

    @property
    def reply(self) -> Any:
        """The message that it answered with, or None if it ended without one."""
        has_none = type(self._replies) is not list and self.outcome != "ok"
        return None if has_none else _known(self._replies, "the reply")[0]
