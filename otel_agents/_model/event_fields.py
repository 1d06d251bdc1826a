"""A count of what a run's events hold. A processor that deletes an event or an attribute leaves no other sign."""

from collections.abc import Iterable, Mapping
from typing import Any

from otel_agents import _semconv as semconv


def count_fields(events: Iterable[tuple[str, Mapping[str, Any], int]]) -> int:
    """One for each of our events, and one for each of its attributes. Empty ones are left out, as a back end may."""
    count = 0
    for name, attributes, _ in events:
        if name.startswith(semconv.SCOPE):
            count += 1 + len([value for value in attributes.values() if value or value == 0])
    return count
