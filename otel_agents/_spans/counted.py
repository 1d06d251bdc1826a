"""Starts a run's spans and adds their events. It counts both, so that a reader can tell whether any was lost."""

from collections.abc import Sequence

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind

from otel_agents import _semconv as semconv
from otel_agents._spans.attributes import Attributes
from otel_agents._spans.event import Event, paginate, tally
from otel_agents._spans.unchecked import UncheckedWrites


class CountedSpans:
    def __init__(self, tracer: trace.Tracer, graph: str) -> None:
        self.tracer = tracer
        self.unchecked = UncheckedWrites()
        self._graph = graph
        # Lists rather than sums, since appending is safe across threads.
        self.started: list[None] = []
        self.fields: list[int] = []

    def start(
        self, name: str, parent: Context | None, found: Attributes, time: int, kind: SpanKind = SpanKind.INTERNAL
    ) -> Span:
        self.started.append(None)
        return self.tracer.start_span(name, parent, kind, attributes=found, start_time=time)

    def add_diff(self, span: Span, patch: str, step: int, time: int, base_run: str = "") -> None:
        """With `base_run`, the patch applies to that run's last state."""
        name, found = semconv.EVENT_DIFF, {semconv.STEP: step, semconv.PATCH: patch}
        if base_run:
            name, found[semconv.BASE_RUN] = semconv.EVENT_CHANGES, base_run
        self.fields.append(1 + len(found))
        self.unchecked.add_event(span, name, found, time)

    def add_events(self, span: Span, events: Sequence[Event], patch: str) -> None:
        """`patch` is that of the diff which the span has already. Events that do not fit continue on child spans."""
        fields, size = tally(events)
        self.fields.append(fields)
        first, *overflow = paginate(events, size, span, len(patch))
        for name, attributes, time in first:
            self.unchecked.add_event(span, name, attributes, time)
        for page in overflow:
            found = {semconv.KIND: semconv.KIND_OVERFLOW, semconv.WORKFLOW_NAME: self._graph}
            child = self.start(semconv.SPAN_OVERFLOW, trace.set_span_in_context(span), found, page[0].time)
            for event in page:
                child.add_event(*event)
            child.end(max(event.time for event in page))
