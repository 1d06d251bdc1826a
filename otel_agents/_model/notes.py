"""What a node said about itself and the calls that it made, as read-only copies of their records."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any, TypeVar

from otel_agents._record.notes import NoteRecord, true_at
from otel_agents._values.document import Recorded
from otel_agents._values.restore import restore


@dataclass(frozen=True, slots=True)
class Note:
    node: str
    step: int
    #: Nanoseconds since the epoch.
    time: int


_NoteT = TypeVar("_NoteT", bound=Note)


def copies(cls: type[_NoteT], records: Iterable[NoteRecord]) -> list[_NoteT]:
    """Makes a `cls` of each record, by copying the fields of the same name. A leading underscore is ignored."""
    names = [field.name.removeprefix("_") for field in fields(cls)]
    return [cls(*[getattr(record, name) for name in names]) for record in records]


@dataclass(frozen=True, slots=True)
class Decision(Note):
    """What a node chose, and why."""

    confidence: float | None
    _values: dict[str, Recorded]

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
