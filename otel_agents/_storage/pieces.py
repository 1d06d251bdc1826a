"""Keeps the long texts of the store's spans in pieces, each of which is stored once.

Each run of a thread repeats its history, with a little added at the end, and past the size limit a little cut from the
start. So a text is divided at places that its content decides, and the pieces are grouped into a tree in the same way.
A new run then adds only the pieces that changed, and the few branches above them.
"""

import hashlib
import json
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from opentelemetry.proto.common.v1.common_pb2 import AnyValue
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from otel_agents import _storage

TABLES = (
    # `data` is zlib-compressed text, or else the digests of the pieces under it. `uses` counts what refers to it.
    """CREATE TABLE pieces (
        digest BLOB NOT NULL UNIQUE, is_text INTEGER NOT NULL, uses INTEGER NOT NULL, data BLOB NOT NULL)""",
    # For a row of `spans`, the texts that were taken out of it: JSON pairs of a place among its values, and a digest.
    "CREATE TABLE long_texts (id INTEGER PRIMARY KEY, texts TEXT NOT NULL)",
)
_PIECE_BY_DIGEST = "SELECT is_text, data FROM pieces WHERE digest = ?"
_DIGEST = 16
# In bytes: the shortest text that is divided, and the average piece. A smaller piece would compress poorly.
_LONG = 4096
_PIECE = 1024
_BRANCHES = 8
# What lies between the objects of a JSON list, and between its strings.
_OBJECTS, _STRINGS = b"},{", b'","'


class Piece(NamedTuple):
    digest: bytes
    #: A text, or the pieces under it.
    content: "bytes | list[Piece]"


def take_long_texts(otlp: bytes) -> tuple[bytes, dict[int, Piece]]:
    """The spans with their long texts emptied, and those texts by their place among the values."""
    if len(otlp) < _LONG:
        return otlp, {}
    data, taken = TracesData.FromString(otlp), {}
    for place, value in enumerate(_values(data)):
        if len(text := value.string_value) >= _LONG:
            taken[place], value.string_value = _tree(text.encode()), ""
    return data.SerializeToString() if taken else otlp, taken


def _values(data: TracesData) -> Iterator[AnyValue]:
    for span in (span for batch in data.resource_spans for scope in batch.scope_spans for span in scope.spans):
        for pairs in (span.attributes, *(event.attributes for event in span.events)):
            yield from (pair.value for pair in pairs)


def _tree(text: bytes) -> Piece:
    level = [Piece(_digest(b"t", part), part) for part in _parts(text)]
    while len(level) > 1:
        groups: list[list[Piece]] = [[]]
        for piece in level:
            groups[-1].append(piece)
            size = len(groups[-1])
            if size > 1 and (piece.digest[0] % _BRANCHES == 0 or size == 4 * _BRANCHES):
                groups.append([])
        level = [Piece(_digest(b"b", _digests(group)), group) for group in groups if group]
    return level[0]


def _parts(text: bytes) -> Iterator[bytes]:
    """Each item ends a part with a chance in proportion to its size, which its checksum decides."""
    start = end = 0
    for item in _items(text):
        end += len(item) + len(_OBJECTS)
        if zlib.crc32(item) % _PIECE < len(item) or end - start > 4 * _PIECE:
            yield text[start:end]
            start = end
    if start < len(text):
        yield text[start:]


def _items(text: bytes) -> Iterator[bytes]:
    for item in text.split(_OBJECTS):
        yield from item.split(_STRINGS) if len(item) > 2 * _PIECE else (item,)


def _digest(kind: bytes, data: bytes) -> bytes:
    # A cryptographic hash, since a crafted collision would put one user's text in place of another's.
    return hashlib.sha256(kind + data).digest()[:_DIGEST]


def _digests(pieces: Iterable[Piece]) -> bytes:
    return b"".join(piece.digest for piece in pieces)


def _split(digests: bytes) -> list[bytes]:
    return [digests[at : at + _DIGEST] for at in range(0, len(digests), _DIGEST)]


def save(connection: sqlite3.Connection, row: int, texts: dict[int, Piece]) -> None:
    listed = json.dumps([[place, piece.digest.hex()] for place, piece in texts.items()])
    connection.execute("INSERT OR REPLACE INTO long_texts VALUES (?, ?)", (row, listed))
    waiting = list(texts.values())
    for digest, content in waiting:
        if not connection.execute("UPDATE pieces SET uses = uses + 1 WHERE digest = ?", (digest,)).rowcount:
            data = zlib.compress(content, 1) if isinstance(content, bytes) else _digests(content)
            connection.execute("INSERT INTO pieces VALUES (?, ?, 1, ?)", (digest, isinstance(content, bytes), data))
            waiting += () if isinstance(content, bytes) else content


def release(connection: sqlite3.Connection, trace_id: str) -> None:
    """Deletes the long texts of a trace, except the pieces that others use."""
    rows = "FROM long_texts WHERE id IN (SELECT id FROM spans WHERE trace_id = ?)"
    waiting: list[bytes] = []
    for (texts,) in connection.execute(f"SELECT texts {rows}", (trace_id,)).fetchall():
        try:
            waiting += _listed(texts).values()
        except (ValueError, TypeError):  # damaged, so its pieces stay
            continue
    connection.execute(f"DELETE {rows}", (trace_id,))
    for digest in waiting:
        connection.execute("UPDATE pieces SET uses = uses - 1 WHERE digest = ?", (digest,))
        unused = "FROM pieces WHERE digest = ? AND uses <= 0"
        for is_text, data in connection.execute(f"SELECT is_text, data {unused}", (digest,)).fetchall():
            connection.execute(f"DELETE {unused}", (digest,))
            waiting += () if is_text or type(data) is not bytes else _split(data)


def _listed(texts: Any) -> dict[int, bytes]:
    return {int(place): bytes.fromhex(digest) for place, digest in json.loads(texts)}


def put_back(connection: sqlite3.Connection, data: TracesData, texts: str, count: Callable[[int], None]) -> None:
    """Raises ValueError if a piece is missing or damaged. `count` is told each size, and raises at too much."""
    values = list(_values(data))
    for place, root in _listed(texts).items():
        parts, waiting = [], [root]
        while waiting:
            digest = waiting.pop()
            is_text, stored = connection.execute(_PIECE_BY_DIGEST, (digest,)).fetchone() or (False, b"")
            content = zlib.decompressobj().decompress(stored, _storage.MAX_DOCUMENT_BYTES) if is_text else stored
            if _digest(b"t" if is_text else b"b", content) != digest or not 0 <= place < len(values):
                raise ValueError("a piece of one of its long texts is missing or damaged")
            count(max(len(content), _PIECE // 4))
            if is_text:
                parts.append(content)
            else:
                waiting += reversed(_split(content))
        values[place].string_value = b"".join(parts).decode()
