"""OTLP as JSON documents and as protobuf, converted without the package's own reader and writer."""

import base64
import copy
import json
from collections import defaultdict
from types import SimpleNamespace

from google.protobuf import json_format
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData


def spans_of(document):
    return [span for batch in document["resourceSpans"] for scope in batch["scopeSpans"] for span in scope["spans"]]


def with_spans(document, spans):
    batch = document["resourceSpans"][0]
    return {"resourceSpans": [{**batch, "scopeSpans": [{**batch["scopeSpans"][0], "spans": spans}]}]}


def by_trace(document):
    """A document for each trace id. All spans must have one resource and one scope."""
    (batch,) = document["resourceSpans"]
    (scope,) = batch["scopeSpans"]
    traces = defaultdict(list)
    for span in scope["spans"]:
        traces[span["traceId"]].append(span)
    return {trace_id: with_spans(document, spans) for trace_id, spans in traces.items()}


def save(path, *documents):
    path.write_text("".join(json.dumps(document) + "\n" for document in documents))
    return path


def as_document(spans):
    """SDK spans as an OTLP JSON document."""
    document = json_format.MessageToDict(encode_spans(spans), use_integers_for_enums=True)
    return _convert_ids(document, lambda text: base64.b64decode(text).hex())


def as_protobuf(document):
    document = _convert_ids(copy.deepcopy(document), lambda text: base64.b64encode(bytes.fromhex(text)).decode())
    return json_format.ParseDict(document, TracesData())


def _convert_ids(document, convert):
    """OTLP JSON has ids in hex, where protobuf's own JSON has base64."""
    for span in spans_of(document):
        for holder in (span, *span.get("links", ())):
            holder |= {name: convert(holder[name]) for name in ("traceId", "spanId", "parentSpanId") if name in holder}
    return document


def plain_spans(message):
    """The spans of a protobuf message, with ids in hex and attributes as Python values."""
    return [
        SimpleNamespace(
            name=span.name,
            trace_id=span.trace_id.hex(),
            span_id=span.span_id.hex(),
            start_time=span.start_time_unix_nano,
            end_time=span.end_time_unix_nano,
            attributes=_attributes(span),
            service=_attributes(batch.resource).get("service.name"),
        )
        for batch in message.resource_spans
        for scope in batch.scope_spans
        for span in scope.spans
    ]


def _attributes(holder):
    return {pair.key: _value(pair.value) for pair in holder.attributes}


def _value(value):
    kind = value.WhichOneof("value")
    return tuple(map(_value, value.array_value.values)) if kind == "array_value" else kind and getattr(value, kind)
