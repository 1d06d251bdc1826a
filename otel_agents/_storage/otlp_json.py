"""Reads and writes OTLP JSON, which is protobuf's JSON encoding with the ids in hex."""

import base64
import contextlib
import gzip
import io
import itertools
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from google.protobuf import json_format
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from otel_agents import _storage
from otel_agents._storage import StorageError, check_size
from otel_agents._storage.padding import PIECE, JsonPadding

ARCHIVE_FORMAT = "otel_agents.archive"
ARCHIVE_VERSION = 1
GZIP_START = b"\x1f\x8b"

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
_NOT_BLANK = re.compile(r"[^ \t\r\n\ufeff]")
_LAST_WORD = re.compile(r"[\w.+\\-]*\s*")
_decoder = json.JSONDecoder()


class _Unended(StorageError):
    """The text ends in the middle of a JSON document."""

    def __init__(self, name: str, line: int, position: int) -> None:
        super().__init__(f"{name} is truncated: the JSON that begins on line {line} has no end")
        self.line, self.position = line, position


def documents(stream: "io.BufferedReader[Any]", name: str, padding: JsonPadding | None) -> Iterator[tuple[Any, str]]:
    """Each JSON document in a stream, gzipped or not, with its place for error messages."""
    with unpacking_errors(name):
        yield from _read(_pieces(stream, name, padding), name)


@contextlib.contextmanager
def unpacking_errors(name: str) -> Iterator[None]:
    try:
        yield
    except EOFError as error:
        raise StorageError(f"{name} is truncated: its compressed data ends too early") from error
    except (gzip.BadGzipFile, zlib.error) as error:
        raise StorageError(f"{name} is corrupt: {error}") from error
    except UnicodeError as error:
        cause = "truncated in mid-character" if "end of data" in str(error) else "corrupt, or not UTF-8 text"
        raise StorageError(f"{name} is {cause}") from error


class _CountedReads:
    """Counts the bytes that are read from a stream, since a pipe cannot tell its position."""

    def __init__(self, stream: "io.BufferedReader[Any]") -> None:
        self._stream, self.count = stream, 0

    def read(self, size: int) -> bytes:
        data = self._stream.read(size)
        self.count += len(data)
        return data


def _pieces(stream: "io.BufferedReader[Any]", name: str, padding: JsonPadding | None) -> Iterator[str]:
    packed: Any = _CountedReads(stream) if stream.peek(2).startswith(GZIP_START) else None
    data: Any = gzip.GzipFile(fileobj=packed, mode="rb") if packed else stream
    start = data.peek(8)[:8]
    # The Collector's file exporter puts a length before each batch that is compressed or in protobuf.
    if start.startswith((b"\x00", b"\x28\xb5\x2f\xfd")):
        raise StorageError(
            f"{name} is binary, not OTLP JSON. If the Collector's file exporter wrote it, "
            "set `format: json` there, and no `compression`"
        )
    with io.TextIOWrapper(data, json.detect_encoding(start)) as text:
        while piece := text.read(PIECE):
            if padding:
                padding.check(piece, packed and packed.count)
            yield piece


def _read(pieces: Iterator[str], name: str) -> Iterator[tuple[Any, str]]:
    """Parses whole lines as they come."""
    held: list[str] = []
    number, size = 1, 0
    for piece in pieces:
        check_size(size + (piece.find("\n") + 1 or len(piece)), f"line {number} of {name}")
        if not (end := piece.rfind("\n") + 1):
            held.append(piece)
            size += len(piece)
            continue
        lines, held, size = "".join([*held, piece[:end]]), [piece[end:]], len(piece) - end
        try:
            yield from _parse(lines, number, name)
        except _Unended as cut:
            # The document may span several lines, so read the rest of the file as one text.
            held, number, size = [], cut.line, 0
            for rest in itertools.chain([lines[cut.position :], piece[end:]], pieces):
                check_size(size := size + len(rest), f"the document that begins on line {number} of {name}")
                held.append(rest)
            break
        number += lines.count("\n")
    lines, held = "".join(held), []
    yield from _parse(lines, number, name)


def _parse(text: str, number: int, name: str) -> Iterator[tuple[Any, str]]:
    position = end = 0
    while start := _NOT_BLANK.search(text, end):
        number += text.count("\n", position, start.start())
        position = start.start()
        origin = f"line {number} of {name}"
        try:
            document, end = _decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            line = number + text.count("\n", position, error.pos)
            # If the text ends inside a number or a word such as `true`, the error points to where that began.
            cut = error.msg.startswith("Unterminated") or _LAST_WORD.fullmatch(text, error.pos, error.pos + 4096)
            if cut and text[position] in "{[":
                raise _Unended(name, number, position) from error
            cause = f"{error.msg.removesuffix(' at')} at line {line}, column {error.colno}"
            raise StorageError(f"{name} is corrupt, or not JSON: {cause}") from error
        except RecursionError:
            raise StorageError(f"{origin} is nested too deeply") from None
        except ValueError as error:
            raise StorageError(f"{origin} has a number that is too long") from error
        yield document, origin


def by_trace(document: Any, origin: str) -> dict[str, list[Json]]:
    """A document's batches, split by trace. `origin` names it in errors."""
    traces: dict[str, list[Json]] = {}
    try:
        for batch in _batches(document, origin):
            for scope in _objects(batch, "scopeSpans"):
                spans: dict[str, list[Json]] = {}
                for span in _objects(scope, "spans"):
                    spans.setdefault(hex_id(_field(span, "traceId"), "traceId"), []).append(span)
                for trace_id, some in spans.items():
                    traces.setdefault(trace_id, []).append({**batch, "scopeSpans": [{**scope, "spans": some}]})
    except ValueError as error:
        raise StorageError(f"{origin} is not OTLP JSON: {error}") from error
    return traces


def spans_in(batches: Iterable[Json]) -> Iterator[Json]:
    return (span for batch in batches for scope in batch["scopeSpans"] for span in scope.get("spans", ()))


def to_protobuf(batches: list[Json], origin: str) -> TracesData:
    """Takes the batches that `by_trace` gave, and changes them in place."""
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
    if len(line) > _storage.MAX_DOCUMENT_BYTES and len(parts) > 1:
        del line
        yield from to_lines(parts[: len(parts) // 2])
        yield from to_lines(parts[len(parts) // 2 :])
    else:
        check_size(len(line), "a batch of spans, as JSON,")
        yield line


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
    """The id as full-length hex. Tempo writes ids in base64, and in search results as hex without leading zeros."""
    size = _ID_SIZES[name]
    if type(text) is str and text:
        with contextlib.suppress(ValueError):
            found = base64.b64decode(text, validate=True) if text[-1] == "=" else bytes.fromhex(text.zfill(2 * size))
            if len(found) == size:
                return found.hex()
    raise ValueError(f"a span's {name} is {'missing' if text is None else ascii(text)[:80]}")


def _batches(document: Any, origin: str) -> Iterator[Json]:
    for each in document if type(document) is list else [document]:
        if type(each) is not dict:
            raise ValueError("it holds something other than objects")
        if each.get(ARCHIVE_FORMAT, ARCHIVE_VERSION) != ARCHIVE_VERSION:
            raise StorageError(
                f"{origin} has archive format {ascii(each[ARCHIVE_FORMAT])[:20]}, "
                f"and this release reads up to {ARCHIVE_VERSION}; upgrade otel-agents"
            )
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
