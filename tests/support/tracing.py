"""The real SDK, with everything that it exports kept in memory."""

import json
from collections import defaultdict

import jsonpatch
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

import otel_agents
from tests.support.internals import judge, read_back


def attributes(holder):
    """A span's or an event's attributes, without our prefix."""
    return {name.removeprefix("otel_agents."): value for name, value in holder.attributes.items()}


def _place(span):
    """Threads decide which task of a step starts first, so time orders only what one node or caller does."""
    found = span.attributes
    kind, step = found.get("otel_agents.kind"), found.get("otel_agents.step")
    if step is None:
        return (0, span.start_time)
    if kind == "node":
        return (1, step, 0, found.get("otel_agents.task.index", 0), span.start_time)
    return (1, step, 1 if kind == "reducer" else 2, span.name, span.start_time)


def in_order(spans):
    """Each span with its depth, parents first."""
    known, children = {span.context.span_id for span in spans}, defaultdict(list)
    for span in spans:
        children[span.parent.span_id if span.parent and span.parent.span_id in known else None].append(span)

    def below(parent, depth):
        for span in sorted(children[parent], key=_place):
            yield span, depth
            yield from below(span.context.span_id, depth + 1)

    return list(below(None, 0))


class Traced(SpanProcessor):
    def __init__(self, **provider_options):
        #: `reports` are the spans that tell of progress, and `spans` all the others.
        self.spans, self.reports, self.open = [], [], set()
        self.provider = TracerProvider(shutdown_on_exit=False, **provider_options)
        self.provider.add_span_processor(self)
        self._reader = InMemoryMetricReader()
        self._meters = MeterProvider([self._reader], shutdown_on_exit=False)

    def on_start(self, span, parent_context=None):
        self.open.add(span.context.span_id)

    def on_end(self, span):
        self.open.discard(span.context.span_id)
        (self.reports if span.attributes.get("otel_agents.kind") == "progress" else self.spans).append(span)

    def instrument(self, *invariants, **options):
        otel_agents.instrument(
            tracer_provider=self.provider, meter_provider=self._meters, invariants=invariants, **options
        )
        return self

    def restart(self, *invariants, **options):
        """Forget what this process knows of paused runs."""
        otel_agents.uninstrument()
        return self.instrument(*invariants, **options)

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def one(self, name):
        (span,) = self.named(name)
        return span

    def of_kind(self, kind):
        return [span for span in self.spans if span.attributes.get("otel_agents.kind") == kind]

    @property
    def top(self):
        """The span of the run that ended last."""
        return self.of_kind("run")[-1]

    def events(self, name):
        return [attributes(e) for span in self.spans for e in span.events if e.name == f"otel_agents.{name}"]

    def hazards(self):
        return [(event["hazard.kind"], event["key"], event["nodes"]) for event in self.events("hazard")]

    def verdicts(self):
        """(invariant, verdict) for the last top-level run and its subgraphs, read from its spans."""
        return [(verdict.invariant, verdict.verdict) for verdict in self.stored().verdicts]

    def rebuilt_states(self, run=None):
        """The state after each step that changed it, by an independent JSON Patch library."""
        run = run or self.top
        owners = [run, *(span for span in self.spans if span.parent and span.parent.span_id == run.context.span_id)]
        diffs = [attributes(e) for span in owners for e in span.events if e.name == "otel_agents.state.diff"]
        state, states = {}, {}
        for diff in sorted(diffs, key=lambda diff: diff["step"]):
            state = states[diff["step"]] = jsonpatch.apply_patch(state, json.loads(diff["patch"]))
        return states

    def rebuilt_state(self, run=None):
        return list(self.rebuilt_states(run).values())[-1]

    def otlp(self):
        return encode_spans(self.spans).SerializeToString()

    def stored_runs(self, spans=None):
        """The top-level runs, as read back from OTLP."""
        return read_back(self.spans if spans is None else spans)

    def stored(self):
        return self.stored_runs()[-1]

    def judge_stored(self, *rules, spans=None):
        """(invariant, verdict) that these rules give on the last stored run."""
        return [(v.invariant, v.verdict) for v in judge(self.stored_runs(spans)[-1], rules)]

    def points(self, name):
        data = self._reader.get_metrics_data()
        metrics = [m for r in (data.resource_metrics if data else ()) for s in r.scope_metrics for m in s.metrics]
        return [point for metric in metrics if metric.name == name for point in metric.data.data_points]

    def count(self, name, **labels):
        points = self.points(f"otel_agents.{name}")
        return sum(point.value for point in points if labels.items() <= attributes(point).items())
