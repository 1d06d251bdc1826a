"""Counts of what events hold. Deleting an event or an attribute, or cutting a plain text, leaves no other sign."""

from collections.abc import Iterable, Mapping
from typing import Any

from otel_agents import _semconv as semconv

_PLAIN_TEXT = (
    *(semconv.DECISION_REASON, semconv.DECISION_CHOICE, semconv.DECISION_REJECTED, semconv.OBSERVATION_NAME),
    *(semconv.SOURCE_ID, semconv.SOURCE_REJECTED, semconv.KEY, semconv.HAZARD_PATH),
    *(semconv.EXCEPTION_MESSAGE, semconv.EXCEPTION_STACKTRACE),
)
# A limit below this would cut ids too, and leave no run readable.
_NEVER_CUT = 32


def count_fields(events: Iterable[tuple[str, Mapping[str, Any], int]]) -> int:
    """One for each of our events, and one for each of its attributes. Empty ones are left out, as a back end may."""
    count = 0
    for name, attributes, _ in events:
        if name.startswith(semconv.SCOPE):
            count += 1 + len([value for value in attributes.values() if value or value == 0])
    return count


def measured(attributes: dict[str, Any]) -> dict[str, Any]:
    length = _text_length(attributes)
    return {**attributes, semconv.TEXT_LENGTH: length} if length > _NEVER_CUT else attributes


def was_shortened(attributes: Mapping[str, Any]) -> bool:
    """Whether a length limit, of the SDK or a back end, has cut one of the event's plain texts."""
    return bool(attributes.get(semconv.TEXT_LENGTH, 0) > _text_length(attributes))


def _text_length(attributes: Mapping[str, Any]) -> int:
    values = (attributes[name] for name in _PLAIN_TEXT if name in attributes)
    return sum(sum(map(len, value)) if isinstance(value, list | tuple) else len(str(value)) for value in values)
