"""The places that our own export can send to, and which of them the standard variables choose."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from opentelemetry.sdk.metrics.export import ConsoleMetricExporter
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import ConsoleSpanExporter

from otel_agents._export import environment
from otel_agents._export.environment import OTLP_NAMES, OtlpSettings, Signal
from otel_agents._export.sender import Reply, Send, Status, Target
from otel_agents._settings import Settings
from otel_agents._spans.stored import StoredSpan
from otel_agents._storage.store import Store, TraceChunk
from otel_agents._storage.summary import index_runs


def choose(signal: Signal, ignored: list[str]) -> list[Target]:
    """Adds a message to `ignored` for each value in the variables that is not valid."""
    if environment.switched_off(signal):
        return []
    chosen = []
    names = environment.exporter_names(signal) or (["otlp"] if environment.implies_otlp(signal) else [])
    if otlp_name := next((name for name in names if name in OTLP_NAMES), None):
        settings = OtlpSettings(signal, OTLP_NAMES[otlp_name])
        chosen.append(_otlp(settings))
        ignored += settings.ignored
    if "console" in names:
        printer = ConsoleSpanExporter if signal == "TRACES" else ConsoleMetricExporter
        chosen.append(Target("the console", lambda: functools.partial(_print, printer(out=sys.stdout))))
    if unknown := ", ".join(repr(name) for name in names if name not in (*OTLP_NAMES, "console")):
        ignored.append(
            f"OTEL_{signal}_EXPORTER names {unknown}, which is not supported and gets nothing. "
            "Use otlp, console or none, or give instrument() a provider of your own."
        )
    return chosen


def local_store(store: Store, settings: Settings) -> Target:
    def connect() -> Send:
        # These imports are slow, so the export thread makes them.
        from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

        from otel_agents._storage.retention import RetentionSweeper

        sweeper = RetentionSweeper(store, settings.retention_days, archive=settings.retention_action == "archive")

        def send(spans: list[ReadableSpan]) -> Reply:
            traces: dict[str, list[ReadableSpan]] = {}
            for span in spans:
                traces.setdefault(f"{span.context.trace_id:032x}", []).append(span)
            # An export request and TracesData have the same wire format.
            chunks = [
                TraceChunk(trace_id, max(span.end_time or 0 for span in part), encode_spans(part).SerializeToString())
                for trace_id, part in traces.items()
            ]
            store.write(chunks, list(index_runs(map(_without_events, spans), {}).values()))
            sweeper.sweep_if_due()
            return Reply(Status.ACCEPTED)

        return send

    return Target(f"the local store at {store.path}", connect)


def _without_events(span: ReadableSpan) -> StoredSpan:
    return StoredSpan(
        f"{span.context.trace_id:032x}",
        f"{span.context.span_id:016x}",
        f"{span.parent.span_id:016x}" if span.parent else "",
        span.name,
        span.start_time or 0,
        span.end_time or 0,
        dict(span.attributes or {}),
        service=str(span.resource.attributes.get("service.name", "")),
    )


def _print(exporter: Any, data: Any) -> Reply:
    exporter.export(data)  # the SDK's console exporters raise when they fail
    return Reply(Status.ACCEPTED)


def _otlp(settings: OtlpSettings) -> Target:
    # These imports are slow, so only a process that uses OTLP makes them.
    from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

    encode: Callable[[Any], Any] = encode_spans if settings.signal == "TRACES" else encode_metrics
    if settings.is_grpc:
        from otel_agents._export.otlp_grpc import GrpcClient
    else:
        from otel_agents._export.otlp_http import HttpClient

    def connect() -> Send:
        client = GrpcClient(settings) if settings.is_grpc else HttpClient(settings)
        return lambda data: client.send(encode(data))

    return Target(settings.describe(), connect, settings)
