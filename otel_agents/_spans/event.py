"""A span event, and its size.

Sizes are written into the trace, since deleting an event or an attribute, or cutting a text, leaves no other sign.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from otel_agents import _semconv as semconv

#: Stands for the key of a dropped write when only shapes are captured, since the app may have built it from a value.
UNDECLARED = "(undeclared)"
_PLAIN_TEXT = (
    *(semconv.DECISION_REASON, semconv.DECISION_CHOICE, semconv.DECISION_REJECTED, semconv.OBSERVATION_NAME),
    *(semconv.SOURCE_ID, semconv.SOURCE_REJECTED, semconv.KEY, semconv.HAZARD_PATH, semconv.HAZARD_MESSAGE),
    *(semconv.EXCEPTION_MESSAGE, semconv.EXCEPTION_STACKTRACE),
)
# Texts up to this long need no recorded length: a limit that cut them would cut ids too, and no run could be read.
_NEVER_CUT = 32
# The SDK keeps 128 events on a span, and a gRPC receiver takes 4 MiB in a request.
_MAX_EVENTS = 120
_FEW_EVENTS = 4
_MAX_TEXT = 500_000


class Event(NamedTuple):
    name: str
    attributes: Mapping[str, Any]
    time: int


def paginate(events: Sequence[Event], size: int, span: object, text: int) -> Sequence[Sequence[Event]]:
    """The events that fit on a span which has `text` characters already, and then those for each further span."""
    if len(events) <= _FEW_EVENTS and text + size <= _MAX_TEXT:
        return (events,)
    # The app's own events are counted only here, since that takes a copy of them.
    taken, pages = len(getattr(span, "events", ())), [list[Event]()]
    for event in events:
        size = tally((event,))[1]
        if taken >= _MAX_EVENTS or (text and text + size > _MAX_TEXT):
            pages.append([])
            taken = text = 0
        pages[-1].append(event)
        taken += 1
        text += size
    return pages


def tally(events: Iterable[tuple[str, Mapping[str, Any], int]]) -> tuple[int, int]:
    """The number of fields, and the characters of text.

    A field is one of our events or one of its attributes. Empty ones are left out, as a back end may do.
    """
    fields = size = 0
    for name, attributes, _ in events:
        filled = 1
        for value in attributes.values():
            if value or value == 0:
                filled += 1
                if type(value) is str:
                    size += len(value)
        if name.startswith(semconv.SCOPE):
            fields += filled
    return fields, size


def measured(attributes: dict[str, Any]) -> dict[str, Any]:
    length = _text_length(attributes)
    return {**attributes, semconv.TEXT_LENGTH: length} if length > _NEVER_CUT else attributes


def was_shortened(attributes: Mapping[str, Any]) -> bool:
    """Whether a length limit, of the SDK or a back end, has cut one of the event's plain texts."""
    return bool(attributes.get(semconv.TEXT_LENGTH, 0) > _text_length(attributes))


def _text_length(attributes: Mapping[str, Any]) -> int:
    values = (attributes[name] for name in _PLAIN_TEXT if name in attributes)
    return sum(sum(map(len, value)) if isinstance(value, list | tuple) else len(str(value)) for value in values)
