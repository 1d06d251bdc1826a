"""Starts a run's writer, in the trace of the node that called it, and its processor."""

import functools
from collections.abc import Callable, Iterable

from opentelemetry import trace
from opentelemetry.context import Context

from otel_agents._export.instruments import Instruments
from otel_agents._guard import Guarded, guard
from otel_agents._record.graph import GraphInfo
from otel_agents._record.run import RunRecord
from otel_agents._recording.session import Session
from otel_agents._spans.writer import RunWriter
from otel_agents._values.privacy import Privacy
from otel_agents.invariants._processor import RunProcessor
from otel_agents.invariants._rule import Invariant


def start_writer(
    session: Session, record: RunRecord, graph: GraphInfo, caller: tuple[RunWriter, Context] | None
) -> RunWriter:
    """`caller` is the calling run's writer and its node's context.

    If the app's SDK raises, the run is still recorded and judged, with no spans.
    """
    contexts = [caller[1], None] if caller else []

    def start(tracer: trace.Tracer, message_text: bool, *, is_local: bool = False) -> RunWriter:
        privacy = caller[0].privacy if caller else Privacy(session.policy(message_text))
        # In a thread that lost the context, the current span is not in the caller's trace.
        traces = {trace.get_current_span(each).get_span_context().trace_id for each in contexts}
        parent = contexts[0] if len(traces) > 1 else None
        return RunWriter(record, graph, tracer, privacy, parent, is_local=is_local, sent=session.sent_states)

    try:
        route = session.destination.spans()
        return start(route.tracer, route.message_text, is_local=route.store is not None)
    except Exception as fault:
        # This run gets no span, so the fault is noted on its caller's, if it has a caller.
        Guarded((record.parent or record).span_problems).caught(fault)
        return start(trace.NoOpTracer(), False)


def start_processor(
    session: Session,
    record: RunRecord,
    writer: RunWriter,
    instruments: Instruments,
    collected: Iterable[Invariant],
    parent: RunProcessor | None,
    now: Callable[[], int],
) -> RunProcessor:
    """`collected` are the rules of the span processors that saw the run's span start."""
    rules = tuple(dict.fromkeys((*session.rules(), *collected)))
    count = functools.partial(session.count_verdict, instruments, record.graph, writer.context)
    report_only, quiet = session.settings.report_only, session.interceptor is not None
    processor = RunProcessor(rules, record, writer, parent, now, count, report_only=report_only, quiet=quiet)
    if session.gates_only:
        guard.warn_once("gates only", "gates are enforced, but nothing is traced until instrument() is called")
    for rule in rules:
        session.applied.setdefault(rule, False)
    return processor
