"""The places that our own export can send to, and which of them the standard variables choose."""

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
from otel_agents._storage.summary import RunIndex


def choose(signal: Signal) -> tuple[list[Target], list[str]]:
    """The targets, and a message for each value in the variables that is ignored."""
    chosen: list[Target] = []
    ignored: list[str] = []
    if environment.switched_off(signal):
        return chosen, ignored
    names = environment.exporter_names(signal) or (["otlp"] if environment.implies_otlp(signal) else [])
    if otlp_name := next((name for name in names if name in OTLP_NAMES), None):
        settings = OtlpSettings(signal, OTLP_NAMES[otlp_name])
        chosen.append(_otlp(settings))
        ignored += settings.ignored
    if "console" in names:
        printer = ConsoleSpanExporter if signal == "TRACES" else ConsoleMetricExporter
        chosen.append(Target("the console", lambda: _send_with(printer(out=sys.stdout))))
    if unknown := ", ".join(repr(name) for name in names if name not in (*OTLP_NAMES, "console")):
        ignored.append(
            f"OTEL_{signal}_EXPORTER names {unknown}, which is not supported and gets nothing. "
            "Use otlp, console or none, or give instrument() a provider of your own."
        )
    return chosen, ignored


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
            store.write(chunks, list(RunIndex(map(_without_events, spans)).runs.values()))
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


def _send_with(exporter: Any) -> Send:
    """For the SDK's console exporters, which raise when they fail."""

    def send(data: Any) -> Reply:
        exporter.export(data)
        return Reply(Status.ACCEPTED)

    return send


def _otlp(settings: OtlpSettings) -> Target:
    # These imports are slow, so only a process that uses OTLP makes them.
    from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

    encode: Callable[[Any], Any] = encode_spans if settings.signal == "TRACES" else encode_metrics
    client_class = _client_class(settings)

    def connect() -> Send:
        send: Send = client_class(settings).send
        return lambda data: send(encode(data))

    return Target(settings.describe(), connect, settings)


def _client_class(settings: OtlpSettings) -> Any:
    if settings.is_grpc:
        from otel_agents._export.otlp_grpc import GrpcClient

        return GrpcClient
    from otel_agents._export.otlp_http import HttpClient

    return HttpClient
