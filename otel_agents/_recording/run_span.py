"""Starts a run's span, so that the run can be recorded and judged even if the user's SDK raises."""

from collections.abc import Callable
from typing import NamedTuple

from opentelemetry import trace

from otel_agents._record.run import RunRecord
from otel_agents._recording.attempt import Attempt
from otel_agents._recording.graph_info import GraphInfo
from otel_agents._recording.session import Session
from otel_agents._spans.writer import RunSpans
from otel_agents._values.privacy import Privacy
from otel_agents.invariants._processor import RuleProcessor, enlisting
from otel_agents.invariants._rule import Invariant


class StartedSpan(NamedTuple):
    spans: RunSpans
    privacy: Privacy
    #: The rules of the span processors that saw the span start.
    processor_rules: list[Invariant]


def start_run_span(
    session: Session, graph: GraphInfo, record: RunRecord, caller: Attempt | None, on_fault: Callable[[Exception], None]
) -> StartedSpan:
    """After a fault, the span is one that records nothing."""

    def start(tracer: trace.Tracer, message_text: bool) -> tuple[RunSpans, Privacy]:
        privacy = caller.recorder.privacy if caller else Privacy(session.policy(message_text))
        record.shape_only = privacy.policy.shape_only
        parent = None if caller is None or _is_inside(caller) else caller.context
        spans = RunSpans(tracer, record, privacy, graph.message_keys, parent)
        ids = spans.span.get_span_context()
        record.id, record.trace_id = f"{ids.span_id:016x}", f"{ids.trace_id:032x}"
        return spans, privacy

    enlisted: list[RuleProcessor] = []
    token = enlisting.set(enlisted)
    try:
        route = session.destination.spans()
        spans, privacy = start(route.tracer, route.message_text)
    except Exception as fault:
        on_fault(fault)
        spans, privacy = start(trace.NoOpTracer(), False)
    finally:
        enlisting.reset(token)
    return StartedSpan(spans, privacy, [rule for each in enlisted for rule in each.invariants])


def _is_inside(caller: Attempt) -> bool:
    """Whether the current span belongs to the caller's trace. It does not in a thread that lost the context."""
    trace_id = trace.get_current_span(caller.context).get_span_context().trace_id
    return trace.get_current_span().get_span_context().trace_id == trace_id
