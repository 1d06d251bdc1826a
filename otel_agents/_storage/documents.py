"""Reads JSON documents from a stream: one, or many on lines, gzipped or not."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from typing import Any

from otel_agents._storage import errors
from otel_agents._storage.errors import StorageError

_BLANK = re.compile(r"[ \t\r\n\ufeff]*")
_decoder = json.JSONDecoder()


class _Unended(StorageError):
    pass


def documents(stream: "io.BufferedReader[Any]", name: str) -> Iterator[tuple[Any, str]]:
    """Each document, and words that say where it is."""
    try:
        yield from _read(_as_text(stream, name), name)
    except EOFError as error:
        raise StorageError(f"{name} is truncated: its compressed data ends too early") from error
    except (gzip.BadGzipFile, zlib.error) as error:
        raise StorageError(f"{name} is corrupt: {error}") from error
    except UnicodeError as error:
        cause = "truncated in mid-character" if "end of data" in str(error) else "corrupt, or not UTF-8 text"
        raise StorageError(f"{name} is {cause}") from error


def _as_text(stream: "io.BufferedReader[Any]", name: str) -> io.TextIOWrapper:
    data: Any = gzip.GzipFile(fileobj=stream) if stream.peek(2)[:2] == b"\x1f\x8b" else stream
    start = data.peek(8)[:8]
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return io.TextIOWrapper(data, "utf-16")
    # The Collector's file exporter puts a length before each batch that is compressed or in protobuf.
    if start.startswith((b"\x00", b"\x28\xb5\x2f\xfd")):
        raise StorageError(
            f"{name} is binary, not OTLP JSON. If the Collector's file exporter wrote it, "
            "set `format: json` there, and no `compression`"
        )
    return io.TextIOWrapper(data, "utf-8")


def _read(text: io.TextIOWrapper, name: str) -> Iterator[tuple[Any, str]]:
    limit, number = errors.MAX_DOCUMENT_BYTES, 0
    while line := text.readline(limit + 1):
        number += 1
        if len(line) > limit:
            raise errors.too_large(f"line {number} of {name}", limit)
        try:
            found = list(_parse(line, number, name))
        except _Unended:
            # The document may go on, and then the rest of the file is read as one text.
            line += text.read(limit + 1 - len(line))
            if len(line) > limit:
                raise errors.too_large(f"the document that begins on line {number} of {name}", limit) from None
            break
        yield from found
    yield from _parse(line, number, name)


def _parse(text: str, number: int, name: str) -> Iterator[tuple[Any, str]]:
    position = _skip(text, 0)
    while position < len(text):
        origin = f"line {number} of {name}"
        try:
            document, end = _decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            line = number + text.count("\n", position, error.pos)
            # A cut inside a number or a word such as `true` is reported at its start.
            cut = error.msg.startswith("Unterminated") or re.fullmatch(r"[\w.+\\-]*\s*", text[error.pos :][:4096])
            if cut and text[position] in "{[":
                raise _Unended(f"{name} is truncated: the JSON that begins on line {number} has no end") from error
            cause = f"{error.msg.removesuffix(' at')} at line {line}, column {error.colno}"
            raise StorageError(f"{name} is corrupt, or not JSON: {cause}") from error
        except RecursionError:
            raise StorageError(f"{origin} is nested too deeply") from None
        except ValueError as error:
            raise StorageError(f"{origin} has a number that is too long") from error
        yield document, origin
        start, position = position, _skip(text, end)
        number += text.count("\n", start, position)


def _skip(text: str, position: int) -> int:
    blank = _BLANK.match(text, position)
    return blank.end() if blank else position
