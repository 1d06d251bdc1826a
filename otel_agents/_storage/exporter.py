"""The span exporter that writes to the local store."""

from collections import defaultdict
from collections.abc import Sequence

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from otel_agents._settings import Settings
from otel_agents._spans.stored import StoredSpan
from otel_agents._storage.janitor import Janitor
from otel_agents._storage.store import Store, TraceChunk
from otel_agents._storage.summary import RunIndex


class StoreExporter(SpanExporter):
    def __init__(self, store: Store, settings: Settings) -> None:
        from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

        self._encode = encode_spans
        self._store = store
        self._janitor = Janitor(store, settings.retention_days, archive=settings.retention_action == "archive")

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        traces: dict[int, list[ReadableSpan]] = defaultdict(list)
        for span in spans:
            traces[span.context.trace_id].append(span)
        # An export request and TracesData have the same wire format.
        chunks = [
            TraceChunk(f"{trace_id:032x}", max(s.end_time or 0 for s in part), self._encode(part).SerializeToString())
            for trace_id, part in traces.items()
        ]
        self._store.write(chunks, list(RunIndex(map(_without_events, spans)).runs.values()))
        self._janitor.attend()
        return SpanExportResult.SUCCESS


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
