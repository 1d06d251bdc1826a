"""What a list of runs shows of each."""

from typing import NamedTuple

from otel_agents import _semconv as semconv
from otel_agents._model.spans import SpanRecord


class RunSummary(NamedTuple):
    run_id: str
    trace_id: str
    nested: bool
    service: str
    graph: str
    thread_id: str | None
    start_time: int
    end_time: int
    outcome: str
    violations: tuple[str, ...]
    hazards: tuple[str, ...]


def summarise(span: SpanRecord) -> RunSummary:
    """From a run's own span."""
    get = span.attributes.get
    return RunSummary(
        span.span_id,
        span.trace_id,
        semconv.CALLER in span.attributes,
        span.service,
        str(get(semconv.WORKFLOW_NAME, "")),
        get(semconv.CONVERSATION_ID),
        span.start_time,
        span.end_time,
        str(get(semconv.OUTCOME, "")),
        tuple(get(semconv.VIOLATIONS) or ()),
        tuple(get(semconv.HAZARDS) or ()),
    )
