"""Whole traces, as the pinned versions give them. After an intended change, run this file with --snapshot-update."""

import json
import re
from importlib.metadata import version

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from syrupy.extensions.single_file import SingleFileSnapshotExtension, WriteMode

import otel_agents
from tests.contract.apps import APPS, one_of_each_metric
from tests.support.tracing import in_order

ID = re.compile(r"(?<![0-9a-z])(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32}|[0-9a-f]{16})\b")
# These are xxh3 digests of values, which only look like ids.
DIGEST = re.compile(r'"digest": ?"$')
# A pipeline's nested calls are numbered from a million, by one counter for the whole process.
NESTED_CALL_INDEX = re.compile(r"(?:(?<=task\.index = )|(?<=>-))\d{7}")


class Text(SingleFileSnapshotExtension):
    file_extension = "txt"
    _write_mode = WriteMode.TEXT


class Telemetry:
    def __init__(self, monkeypatch):
        self.monkeypatch, self.exporter, self.reader = monkeypatch, InMemorySpanExporter(), InMemoryMetricReader()
        self.tracers = TracerProvider(shutdown_on_exit=False)
        self.tracers.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.meters = MeterProvider([self.reader], shutdown_on_exit=False)

    def instrument(self, message_text=False, **options):
        if message_text:
            self.monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
        otel_agents.instrument(tracer_provider=self.tracers, meter_provider=self.meters, **options)
        return self.tracers


def steady(attributes):
    found = dict(attributes)
    if stack := found.get("exception.stacktrace"):
        found["exception.stacktrace"] = "<stack trace>"
        # The length counts the stack trace, and so the paths in it.
        found["otel_agents.text_length"] = f"<stack trace> + {found['otel_agents.text_length'] - len(stack)}"
    if "otel_agents.end_time" in found:
        found["otel_agents.end_time"] = f"<time, {type(found['otel_agents.end_time']).__name__}>"
    return found


def attribute_lines(attributes, indent):
    """A text follows a colon as it is, which keeps JSON readable. Any other type follows an equals sign."""
    for name, value in sorted(steady(attributes).items()):
        plain = isinstance(value, str) and value.isprintable() and value and value == value.strip()
        yield f"{indent}{name}: {value}" if plain else f"{indent}{name} = {json.dumps(value, ensure_ascii=False)}"


def scope_text(scope):
    release = "<version>" if scope.version == version("otel-agents") else scope.version
    return " ".join(filter(None, [scope.name, release, scope.schema_url]))


def span_lines(span, depth):
    indent = "    " * depth
    parent = f"{span.parent.span_id:016x}" if span.parent else None
    status = span.status.status_code.name + (f" {span.status.description!r}" if span.status.description else "")
    yield f"{indent}{span.context.span_id:016x} {span.name}"
    scope = scope_text(span.instrumentation_scope)
    yield f"{indent}  ({span.kind.name}, {status}, parent {parent}, {span.context.trace_id:032x}, {scope})"
    yield from attribute_lines(span.attributes, indent + "  ")
    for link in span.links:
        yield f"{indent}  link to {link.context.span_id:016x} in {link.context.trace_id:032x}"
        yield from attribute_lines(link.attributes, indent + "    ")
    for event in span.events:
        yield f"{indent}  event {event.name}"
        yield from attribute_lines(event.attributes, indent + "    ")


def with_placeholders(lines, spans):
    """Equal ids get equal placeholders, so what refers to what is kept."""
    traces = dict.fromkeys(span.context.trace_id for span in spans)
    names = {f"{span.context.span_id:016x}": f"<span {n}>" for n, span in enumerate(spans, 1)}
    names |= {f"{trace_id:032x}": f"<trace {n}>" for n, trace_id in enumerate(traces, 1)}
    others = {}

    def placeholder(match):
        if DIGEST.search(match.string[: match.start()][-12:]):
            return match[0]
        return names.get(match[0]) or others.setdefault(match[0], f"<id {len(others) + 1}>")

    return "".join(ID.sub(placeholder, line) + "\n" for line in lines)


def trace_text(spans):
    ordered = in_order(spans)
    assert len(ordered) == len(spans)
    lines = [line for span, depth in ordered for line in span_lines(span, depth)]
    text = with_placeholders(lines, [span for span, _ in ordered])
    first = min(map(int, NESTED_CALL_INDEX.findall(text)), default=0)
    return NESTED_CALL_INDEX.sub(lambda index: str(int(index[0]) - first + 1_000_000), text)


def metric_lines(metric, scope):
    data = metric.data
    yield f"{metric.name} ({type(data).__name__}, unit {metric.unit!r}, {scope_text(scope)})"
    yield f"  {metric.description}".rstrip()
    for point in sorted(data.data_points, key=lambda point: sorted(point.attributes.items())):
        if hasattr(point, "value"):
            yield f"  value {point.value}, monotonic {data.is_monotonic}"
        else:
            measured = "" if metric.unit == "s" else f", sum {point.sum}"
            yield f"  count {point.count}{measured}, bounds {list(point.explicit_bounds)}"
        yield from attribute_lines(point.attributes, "    ")
        # A duration has an exemplar only if the node happened to be slow.
        for exemplar in () if metric.unit == "s" else point.exemplars:
            yield f"    exemplar {exemplar.span_id:016x} in {exemplar.trace_id:032x}"


@pytest.fixture
def telemetry(monkeypatch):
    return Telemetry(monkeypatch)


@pytest.fixture
def snapshot(snapshot):
    return snapshot.use_extension(Text)


@pytest.mark.parametrize("name", APPS)
def test_trace(name, telemetry, snapshot):
    APPS[name](telemetry.instrument)
    assert trace_text(telemetry.exporter.get_finished_spans()) == snapshot


def test_metrics(telemetry, snapshot):
    one_of_each_metric(telemetry.instrument)
    (resource,) = telemetry.reader.get_metrics_data().resource_metrics
    metrics = [(metric, each.scope) for each in resource.scope_metrics for metric in each.metrics]
    lines = [line for pair in sorted(metrics, key=lambda pair: pair[0].name) for line in metric_lines(*pair)]
    spans = [span for span, _ in in_order(telemetry.exporter.get_finished_spans())]
    assert with_placeholders(lines, spans) == snapshot
