"""Holds traces that were read as JSON, compressed and mostly on disk, with a list of their runs."""

import marshal
import tempfile
import weakref
import zlib
from typing import Any

from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from otel_agents import _semconv as semconv
from otel_agents import _storage
from otel_agents._spans.stored import StoredSpan, from_otlp
from otel_agents._storage import otlp_json, too_large
from otel_agents._storage.otlp_json import Json
from otel_agents._storage.summary import RunIndex, is_child_of_run

_IN_MEMORY = 32 * 2**20


class Spool:
    def __init__(self) -> None:
        self.index = RunIndex()
        #: For each trace: where its parts are in the file, and where they came from.
        self.traces: dict[str, list[tuple[int, int, str]]] = {}
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def add(self, trace_id: str, batches: list[Json], origin: str) -> list[StoredSpan]:
        """Returns the spans that the list of runs was made from."""
        packed = zlib.compress(marshal.dumps(batches), 1)
        self.traces.setdefault(trace_id, []).append((self._file.seek(0, 2), len(packed), origin))
        self._file.write(packed)
        heads = list(from_otlp(otlp_json.to_protobuf(_heads(batches), origin).resource_spans))
        self.index.add(heads)
        return heads

    def trace(self, trace_id: str) -> list[TracesData]:
        parts, size = [], 0
        for offset, length, origin in self.traces.get(trace_id, ()):
            self._file.seek(offset)
            data = zlib.decompress(self._file.read(length))
            if (size := size + len(data)) > _storage.MAX_TRACE_BYTES:
                raise too_large(f"trace {trace_id}", _storage.MAX_TRACE_BYTES)
            parts.append(otlp_json.to_protobuf(marshal.loads(data), origin))
        return parts


def _heads(batches: list[Json]) -> list[Json]:
    """The spans of runs, and a few children of unfinished ones. Protobuf's JSON parser is too slow for them all."""
    for scope in (scope for batch in batches for scope in batch["scopeSpans"]):
        runs: list[Json] = []
        children: dict[tuple[str, str, str], Json] = {}
        for span in scope["spans"]:
            span.pop("events", None)
            kind = _text(span, semconv.KIND)
            if kind == semconv.KIND_RUN:
                runs.append(span)
            elif is_child_of_run(kind, _text(span, semconv.TASK_KIND)):
                parent = str(span.get("parentSpanId", span.get("parent_span_id")))
                name, verdict = _text(span, semconv.INVARIANT_NAME), _text(span, semconv.INVARIANT_VERDICT)
                children.setdefault((parent, str(name), str(verdict)), span)
        finished = {str(run.get("spanId")) for run in runs}
        scope["spans"] = [*runs, *(span for (parent, _, _), span in children.items() if parent not in finished)]
    return [batch for batch in batches if batch["scopeSpans"][0]["spans"]]


def _text(span: Json, name: str) -> Any:
    pairs = span.get("attributes")
    for pair in pairs if type(pairs) is list else ():
        if type(pair) is dict and pair.get("key") == name and type(value := pair.get("value")) is dict:
            return value.get("stringValue", value.get("string_value"))
    return None
