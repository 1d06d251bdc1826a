"""OTLP's JSON encoding, to and from protobuf. It is protobuf's own, except that ids are hex."""

import base64
import contextlib
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from google.protobuf import json_format
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from otel_agents._storage import errors
from otel_agents._storage.errors import StorageError

ARCHIVE_FORMAT = "otel_agents.archive"
ARCHIVE_VERSION = 1

Json = dict[str, Any]

_ID_SIZES = {"traceId": 16, "spanId": 8, "parentSpanId": 8}
# Spellings that protobuf's own JSON allows, and Tempo's name for the batches.
_ALIASES = {
    "resourceSpans": ("resource_spans", "batches"),
    "scopeSpans": ("scope_spans", "instrumentationLibrarySpans"),
    "traceId": ("trace_id",),
    "spanId": ("span_id",),
    "parentSpanId": ("parent_span_id",),
}
_OTHER_SIGNALS = ("resourceMetrics", "resourceLogs", "resourceProfiles")


def by_trace(document: Any, origin: str) -> dict[str, list[Json]]:
    """A document's batches, split by trace. `origin` names it in errors."""
    traces: dict[str, list[Json]] = {}
    try:
        for batch in _batches(document):
            for scope in _objects(batch, "scopeSpans"):
                spans: dict[str, list[Json]] = {}
                for span in _objects(scope, "spans"):
                    spans.setdefault(hex_id(_field(span, "traceId"), "traceId"), []).append(span)
                for trace_id, some in spans.items():
                    traces.setdefault(trace_id, []).append({**batch, "scopeSpans": [{**scope, "spans": some}]})
    except ValueError as error:
        raise StorageError(f"{origin} is not OTLP JSON: {error}") from error
    except _Newer as error:
        raise StorageError(
            f"{origin} has archive format {error}, and this release reads up to {ARCHIVE_VERSION}; upgrade otel-agents"
        ) from None
    return traces


def spans_in(batches: Iterable[Json]) -> Iterator[Json]:
    return (span for batch in batches for scope in batch["scopeSpans"] for span in scope.get("spans", ()))


def to_protobuf(batches: list[Json], origin: str) -> TracesData:
    """From what `by_trace` gave, which this uses up."""
    try:
        _convert_ids(batches, lambda text, name: base64.b64encode(bytes.fromhex(hex_id(text, name))).decode())
        return json_format.ParseDict({"resourceSpans": batches}, TracesData(), ignore_unknown_fields=True)
    except Exception as error:  # on odd input the parser raises nearly anything, SystemError included
        # The parser names every field on the way down, and the cause last.
        cause = str(error).rpartition("Failed to parse ")[2]
        raise StorageError(f"{origin} is corrupt: {cause[:200]}") from error


def to_lines(parts: list[TracesData]) -> Iterator[bytes]:
    """One document on one line, or several if a reader would refuse so long a line."""
    line = _to_line(parts)
    if len(line) <= errors.MAX_DOCUMENT_BYTES:
        yield line
    elif len(parts) > 1:
        del line
        yield from to_lines(parts[: len(parts) // 2])
        yield from to_lines(parts[len(parts) // 2 :])
    else:
        raise errors.too_large("a batch of spans, as JSON,", errors.MAX_DOCUMENT_BYTES)


def _to_line(traces: Iterable[TracesData]) -> bytes:
    batches = [
        json_format.MessageToDict(batch, use_integers_for_enums=True)
        for data in traces
        for batch in data.resource_spans
        if batch.scope_spans
    ]
    _convert_ids(batches, lambda text, _: base64.b64decode(text).hex())
    return json.dumps({"resourceSpans": batches}, separators=(",", ":")).encode() + b"\n"


def hex_id(text: Any, name: str) -> str:
    """Tempo writes ids in base64, and in search results as hex without leading zeros."""
    size = _ID_SIZES[name]
    if type(text) is str and text:
        with contextlib.suppress(ValueError):
            found = base64.b64decode(text, validate=True) if text[-1] == "=" else bytes.fromhex(text.zfill(2 * size))
            if len(found) == size:
                return found.hex()
    raise ValueError(f"a span's {name} is {'missing' if text is None else ascii(text)[:80]}")


class _Newer(Exception):
    pass


def _batches(document: Any) -> Iterator[Json]:
    for each in document if type(document) is list else [document]:
        if type(each) is not dict:
            raise ValueError("it holds something other than objects")
        if each.get(ARCHIVE_FORMAT, ARCHIVE_VERSION) != ARCHIVE_VERSION:
            raise _Newer(ascii(each[ARCHIVE_FORMAT])[:20])
        # Jaeger and Tempo each put a wrapper around their answers.
        inner = next((each[name] for name in ("result", "trace") if type(each.get(name)) is dict), each)
        if _field(inner, "resourceSpans") is not None:
            yield from _objects(inner, "resourceSpans")
        elif type(each.get("data")) is list:
            raise ValueError("it looks like a download from Jaeger's pages; give --from the address of Jaeger instead")
        elif inner and not any(name in inner for name in _OTHER_SIGNALS):
            raise ValueError(f"it has no resourceSpans, only {ascii(list(inner)[:5])[1:-1][:200]}")


def _field(holder: Json, name: str) -> Any:
    if name not in holder:
        for alias in _ALIASES.get(name, ()):
            if alias in holder:
                holder[name] = holder.pop(alias)
    return holder.get(name)


def _objects(holder: Json, name: str) -> list[Json]:
    items = _field(holder, name)
    if items is None:
        return []
    if type(items) is not list or not all(type(item) is dict for item in items):
        raise ValueError(f"{name} is not a list of objects")
    return items


def _convert_ids(batches: list[Json], convert: Callable[[Any, str], str]) -> None:
    for span in spans_in(batches):
        for holder in (span, *_objects(span, "links")):
            for name in _ID_SIZES:
                if _field(holder, name) not in (None, ""):
                    holder[name] = convert(holder[name], name)
