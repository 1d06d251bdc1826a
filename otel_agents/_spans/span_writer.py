"""Starts and ends the spans of one run, within the SDK's limits, and counts them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from opentelemetry import trace
from opentelemetry.context import Context

from otel_agents import _semconv as semconv
from otel_agents._spans.event_fields import tally

# The SDK keeps 128 events on a span, and a gRPC receiver takes 4 MiB in a request.
_MAX_EVENTS = 120
_FEW_EVENTS = 4
_MAX_TEXT = 500_000


class Event(NamedTuple):
    name: str
    attributes: Mapping[str, Any]
    time: int


class SpanWriter:
    def __init__(self, tracer: trace.Tracer, graph: str) -> None:
        self._tracer = tracer
        self._graph = graph
        self.started: list[None] = []
        self.fields: list[int] = []

    def start(
        self,
        name: str,
        parent: Context | None,
        attributes: Mapping[str, Any],
        time: int,
        kind: trace.SpanKind = trace.SpanKind.INTERNAL,
    ) -> trace.Span:
        self.started.append(None)  # atomic, unlike += on a number
        return self._tracer.start_span(name, parent, kind, attributes=attributes, start_time=time)

    def add_events(self, span: trace.Span, events: Sequence[Event], diff: Event | None = None) -> None:
        """The diff always stays on `span`. Events that do not fit continue on child spans."""
        if diff:
            self.fields.append(1 + len(diff.attributes))
            span.add_event(*diff)
        if not events:
            return
        fields, size = tally(events)
        self.fields.append(fields)
        diff_size = len(diff.attributes[semconv.PATCH]) if diff else 0
        pages: Sequence[Sequence[Event]] = (events,)
        if len(events) > _FEW_EVENTS or diff_size + size > _MAX_TEXT:
            # The app's own events are counted only here, since that takes a copy of them.
            pages = _paginate(events, len(getattr(span, "events", ())), diff_size)
        for event in pages[0]:
            span.add_event(*event)
        for page in pages[1:]:
            attributes = {semconv.KIND: semconv.KIND_OVERFLOW, semconv.WORKFLOW_NAME: self._graph}
            child = self.start(semconv.SPAN_OVERFLOW, trace.set_span_in_context(span), attributes, page[0].time)
            for event in page:
                child.add_event(*event)
            child.end(max(event.time for event in page))


def _paginate(events: Sequence[Event], taken: int, text: int) -> list[list[Event]]:
    pages: list[list[Event]] = [[]]
    for event in events:
        size = tally((event,))[1]
        if taken >= _MAX_EVENTS or (text and text + size > _MAX_TEXT):
            pages.append([])
            taken = text = 0
        pages[-1].append(event)
        taken += 1
        text += size
    return pages
