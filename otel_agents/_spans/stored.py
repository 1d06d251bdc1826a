"""A span as it is read back, whatever it was stored in."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans

from otel_agents._spans.event import Event


@dataclass(slots=True)
class StoredSpan:
    """Ids are lower-case hex, and times are nanoseconds since the epoch."""

    trace_id: str
    span_id: str
    parent_id: str
    name: str
    start_time: int
    end_time: int
    attributes: dict[str, Any]
    events: list[Event] = field(default_factory=list)
    service: str = ""
    dropped_attributes: int = 0
    dropped_events: int = 0


def from_otlp(batches: Iterable[ResourceSpans]) -> Iterator[StoredSpan]:
    for batch in batches:
        service = str(_attributes(batch.resource.attributes).get("service.name", ""))
        for scope in batch.scope_spans:
            for span in scope.spans:
                yield StoredSpan(
                    span.trace_id.hex(),
                    span.span_id.hex(),
                    span.parent_span_id.hex(),
                    span.name,
                    span.start_time_unix_nano,
                    span.end_time_unix_nano,
                    _attributes(span.attributes),
                    [Event(event.name, _attributes(event.attributes), event.time_unix_nano) for event in span.events],
                    service,
                    span.dropped_attributes_count + sum(event.dropped_attributes_count for event in span.events),
                    span.dropped_events_count,
                )


def _attributes(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    return {pair.key: _value(pair.value) for pair in pairs}


def _value(value: AnyValue) -> Any:
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return tuple(map(_value, value.array_value.values))
    if kind == "kvlist_value":
        return _attributes(value.kvlist_value.values)
    return getattr(value, kind) if kind else None
