"""A span as it is read back, whatever it was stored in."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans

from otel_agents import _semconv as semconv
from otel_agents._spans.event import Event

NAME_LISTS = (
    *(semconv.VIOLATIONS, semconv.HAZARDS, semconv.GRAPH_NODES, semconv.GRAPH_REDUCERS, semconv.WRITES, semconv.NEXT),
    *(semconv.WRITERS, semconv.OVERWRITTEN, semconv.INVARIANT_NODES, semconv.NODES, semconv.DECISION_REJECTED),
    *(semconv.CALLS_LOST, semconv.CAUGHT, semconv.CAUGHT_VERDICTS, semconv.AGENTS, semconv.TAGS),
    *(semconv.FINISH_REASONS, semconv.CALL_VERDICTS, semconv.SHARED_KEYS, semconv.CAUSES),
)
_LISTS = frozenset({*NAME_LISTS, semconv.WRITER_INDEXES, semconv.OVERWRITTEN_INDEXES})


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
    service_version: str = ""


def from_otlp(batches: Iterable[ResourceSpans]) -> Iterator[StoredSpan]:
    for batch in batches:
        resource = _attributes(batch.resource.attributes)
        service, version = (str(resource.get(name, "")) for name in ("service.name", "service.version"))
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
                    version,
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


def mended(span: StoredSpan) -> StoredSpan:
    """Undoes what back ends do: Jaeger gives lists as JSON text and sorts events, and the Collector splits values."""
    events = [Event(event.name, _mend(event.attributes), event.time) for event in span.events]
    events.sort(key=lambda event: event.time)
    return replace(span, attributes=_mend(span.attributes), events=events)


def _mend(attributes: Mapping[str, Any]) -> dict[str, Any]:
    fixed = dict(attributes)
    for name in _LISTS.intersection(fixed):
        fixed[name] = _as_tuple(fixed[name])
    for name in (semconv.PATCH, semconv.VALUE):
        parts = [fixed.get(name)]
        while f"{name}.{len(parts)}" in fixed:
            parts.append(fixed.pop(f"{name}.{len(parts)}"))
        if len(parts) > 1 and all(type(part) is str for part in parts):
            fixed[name] = "".join(map(str, parts))
    return fixed


def _as_tuple(value: Any) -> Any:
    try:
        items = json.loads(value) if type(value) is str else value
    except (ValueError, RecursionError):
        return value
    return tuple(items) if type(items) is list else value
