"""The counters and histograms that a run records."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.metrics import Histogram, MeterProvider, NoOpMeterProvider

from otel_agents import _semconv as semconv
from otel_agents._guard import guard
from otel_agents._record.notes import ModelCallRecord, ToolCallRecord, Verdict
from otel_agents._record.run import NodeRunRecord

_P = ParamSpec("_P")
_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900)
_BATCH_NANOSECONDS = 500_000_000
_INSTANT = 0.005
_NO_SPAN = trace.set_span_in_context(trace.INVALID_SPAN, Context())
_SHARES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1.0)
# The buckets that the GenAI conventions advise: 0.01 s to 81.92 s.
_CALL_SECONDS = tuple(0.01 * 2**power for power in range(14))
_UNKNOWN = "unknown"
# Each has the span attribute that it sums, its name and its description.
_TOKEN_COUNTERS = (
    (semconv.INPUT_TOKENS, semconv.METRIC_INPUT_TOKENS, "Tokens sent to models"),
    (semconv.OUTPUT_TOKENS, semconv.METRIC_OUTPUT_TOKENS, "Tokens that models wrote"),
    (semconv.CACHE_READ_TOKENS, semconv.METRIC_CACHE_READ_TOKENS, "Input tokens read from a provider's cache"),
    (semconv.CACHE_WRITE_TOKENS, semconv.METRIC_CACHE_WRITE_TOKENS, "Input tokens written to a provider's cache"),
    (semconv.REASONING_TOKENS, semconv.METRIC_REASONING_TOKENS, "Output tokens spent on reasoning"),
)


def _never_raises(method: Callable[_P, None]) -> Callable[_P, None]:
    """A meter provider can run the app's code, such as an exemplar filter. Its failure must not affect the run."""

    def record(*args: _P.args, **kwargs: _P.kwargs) -> None:
        try:
            method(*args, **kwargs)
        except Exception as error:
            guard.report("metrics", "cannot record metrics", error=error)

    return record


class Instruments:
    def __init__(self, provider: MeterProvider, on_violation: Sequence[Callable[[], None]] = ()) -> None:
        self._on_violation = on_violation
        meter = provider.get_meter(semconv.SCOPE)
        self._runs = meter.create_counter(semconv.METRIC_RUNS, "{run}", "Runs of a graph or subgraph that have ended")
        self._evaluations = meter.create_counter(semconv.METRIC_EVALUATIONS, "{evaluation}", "Verdicts of invariants")
        self._violations = meter.create_counter(semconv.METRIC_VIOLATIONS, "{violation}", "Violations of invariants")
        self._hazards = meter.create_counter(semconv.METRIC_HAZARDS, "{hazard}", "Signs of coordination bugs")
        self._stuck = meter.create_up_down_counter(semconv.METRIC_STUCK_RUNS, "{run}", "Runs that make no progress")
        self._errors = meter.create_counter(semconv.METRIC_INTERNAL_ERRORS, "{error}", "Failures to trace or export")
        self._tokens = {name: meter.create_counter(metric, "{token}", text) for name, metric, text in _TOKEN_COUNTERS}
        self._cost = meter.create_counter(semconv.METRIC_COST, "{USD}", "Cost of the model calls whose price is known")
        self._unpriced = meter.create_counter(semconv.METRIC_UNPRICED_CALLS, "{call}", "Model calls of unknown cost")

        def histogram(name: str, unit: str, description: str, buckets: Sequence[float]) -> Histogram:
            return meter.create_histogram(name, unit, description, explicit_bucket_boundaries_advisory=buckets)

        self._model_duration = histogram(semconv.METRIC_MODEL_DURATION, "s", "Time of a model call", _CALL_SECONDS)
        self._tool_duration = histogram(semconv.METRIC_TOOL_DURATION, "s", "Time of a tool call", _CALL_SECONDS)
        self.node_duration = histogram(semconv.METRIC_NODE_DURATION, "s", "Time of one attempt at a node", _SECONDS)
        self._confidence = histogram(semconv.METRIC_CONFIDENCE, "", "Confidence of decisions", _SHARES)

    @_never_raises
    def run(self, graph: str, outcome: str, context: Context) -> None:
        self._runs.add(1, {semconv.GRAPH: graph, semconv.OUTCOME: outcome}, context)

    @_never_raises
    def verdict(self, graph: str, verdict: Verdict, context: Context) -> None:
        labels = {semconv.GRAPH: graph, semconv.INVARIANT_NAME: verdict.invariant}
        is_undecided_gate = verdict.enforced and verdict.verdict != semconv.VERDICT_VIOLATED
        if verdict.action or is_undecided_gate:
            labels[semconv.INVARIANT_ACTION] = verdict.action or semconv.ACTION_RAISED
        self._evaluations.add(1, {**labels, semconv.INVARIANT_VERDICT: verdict.verdict}, context)
        labels[semconv.INVARIANT_SEVERITY] = verdict.severity
        if verdict.verdict == semconv.VERDICT_VIOLATED:
            self._violations.add(1, labels, context)
            for callback in self._on_violation:
                callback()

    @_never_raises
    def hazard(self, graph: str, kind: str, context: Context) -> None:
        self._hazards.add(1, {semconv.GRAPH: graph, semconv.HAZARD_KIND: kind}, context)

    @_never_raises
    def stuck(self, graph: str, place: str, change: int) -> None:
        self._stuck.add(change, {semconv.GRAPH: graph, semconv.PROGRESS_PLACE: place}, _NO_SPAN)

    @_never_raises
    def confidence(self, graph: str, node: str, confidence: float, context: Context) -> None:
        self._confidence.record(confidence, {semconv.GRAPH: graph, semconv.NODE: node}, context)

    @_never_raises
    def usage(
        self, graph: str, call: ModelCallRecord, attributes: Mapping[str, Any], context: Context, *, tokens: bool
    ) -> None:
        """`attributes` are those of the call's span."""
        labels = _model_labels(graph, call, attributes)
        if call.cost is None:
            self._unpriced.add(1, labels, context)
        else:
            self._cost.add(call.cost, labels, context)
        counts = {**attributes, semconv.INPUT_TOKENS: call.input_tokens, semconv.OUTPUT_TOKENS: call.output_tokens}
        # The conventions require a modality, and LangChain does not tell text from pictures.
        labels = {**labels, semconv.TOKEN_MODALITY: _UNKNOWN}
        for name, counter in self._tokens.items() if tokens else ():
            if type(count := counts.get(name)) is int and count > 0:
                counter.add(count, labels, context)

    @_never_raises
    def model_duration(
        self, graph: str, call: ModelCallRecord, attributes: Mapping[str, Any], context: Context
    ) -> None:
        _record_duration(self._model_duration, call, _model_labels(graph, call, attributes), context)

    @_never_raises
    def tool_duration(self, graph: str, call: ToolCallRecord, context: Context) -> None:
        labels = {**_caller_labels(graph, call), semconv.TOOL_NAME: call.name}
        _record_duration(self._tool_duration, call, labels, context)

    def internal_error(self, source: str, count: int) -> None:
        self._errors.add(count, {semconv.ERROR_SOURCE: source})


def _caller_labels(graph: str, call: ModelCallRecord | ToolCallRecord) -> dict[str, str]:
    return {semconv.GRAPH: graph, semconv.NODE: call.node, semconv.AGENT_NAME: call.agent}


def _model_labels(graph: str, call: ModelCallRecord, attributes: Mapping[str, Any]) -> dict[str, str]:
    labels = {**_caller_labels(graph, call), semconv.REQUEST_MODEL: call.model}
    labels[semconv.OPERATION_NAME] = semconv.SPAN_CHAT
    labels[semconv.PROVIDER_NAME] = attributes.get(semconv.PROVIDER_NAME) or _UNKNOWN
    if model := attributes.get(semconv.RESPONSE_MODEL):
        labels[semconv.RESPONSE_MODEL] = model
    return labels


def _record_duration(
    histogram: Histogram, call: ModelCallRecord | ToolCallRecord, labels: dict[str, str], context: Context
) -> None:
    if call.error:
        labels[semconv.ERROR_TYPE] = call.error.type
    histogram.record((call.end_time - call.time) / 1e9, labels, context)


@functools.cache
def no_instruments() -> Instruments:
    return Instruments(NoOpMeterProvider())


class Durations:
    """One run's node durations. They are recorded in batches, which costs far less than between nodes."""

    def __init__(self, instruments: Instruments, graph: str, now: int) -> None:
        self._histogram = instruments.node_duration
        self._graph = graph
        self._waiting: list[tuple[NodeRunRecord, Context]] = []
        self._due = now + _BATCH_NANOSECONDS

    def add(self, node: NodeRunRecord, context: Context) -> None:
        self._waiting.append((node, context))
        if node.end_time > self._due:
            self._due = node.end_time + _BATCH_NANOSECONDS
            self.record()

    @_never_raises
    def record(self) -> None:
        waiting, self._waiting = self._waiting, []
        for node, context in waiting:
            seconds = (node.end_time - node.start_time) / 1e9
            labels = {semconv.GRAPH: self._graph, semconv.NODE: node.task.node}
            # An exemplar costs a little, and nobody looks for the trace of a node that was instant.
            self._histogram.record(seconds, labels, context if seconds > _INSTANT else _NO_SPAN)
