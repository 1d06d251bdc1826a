"""Refuses data that is mostly padding, before it is parsed.

A limit on the ratio of compression would not do: a real chat repeats itself, and can compress as well as padding. But
what repeats there is inside strings, which are cheap to read. It is the rest, the markup, that takes time and memory,
and real markup compresses only so far, since each span has a random id.
"""

import io
import re
import zlib

from otel_agents._storage import StorageError, check_size

#: How much is unpacked at a time.
PIECE = 2**18
_FREE_MARKUP = 2 * 2**20
# Our archives have 6 to 12, and about 20 where thousands of tasks wait.
_MARKUP_PER_PACKED_BYTE = 64
# Starting a document takes about as long as reading this much markup.
_MARKUP_PER_DOCUMENT = 256
_BETWEEN_DOCUMENTS = re.compile(r"[}\]]\s*+[{\[]")
# Protobuf's tags and short lengths are control characters, of which texts hold few but these three.
_PROTOBUF_MARKUP = bytes(set(range(32)) - set(b"\t\n\r"))
# The tag of `TracesData.resource_spans`. The parser would skip any other field, however many there are.
_FIRST_TAG = b"\x0a"


class MarkupBudget:
    """Shared by the files of a folder or the rows of a trace, so that many small ones get no further than one."""

    def __init__(self) -> None:
        self._left = _FREE_MARKUP

    def drop_surplus(self) -> None:
        """Drops the allowance left over from earlier files, so that it cannot cover padding in the next."""
        self._left = min(self._left, _FREE_MARKUP)

    def earn(self, packed_bytes: int) -> None:
        self._left += packed_bytes * _MARKUP_PER_PACKED_BYTE

    def spend(self, markup: int, name: str) -> None:
        self._left -= markup
        if self._left < 0:
            raise StorageError(f"{name} is mostly padding: it unpacks to far more blanks and markup than runs would")


class JsonPadding:
    """Looks at one JSON text as it is read."""

    def __init__(self, name: str, budget: MarkupBudget) -> None:
        self._name, self._budget = name, budget
        self._packed = 0
        self._in_string = False
        self._open_escape = ""
        budget.drop_surplus()

    def check(self, piece: str, packed: int | None) -> None:
        """`packed` is how many compressed bytes have been read so far, if the text was compressed."""
        is_whole = len(piece) == PIECE
        # Without the escaped quotes, each quote begins or ends a string.
        piece = (self._open_escape + piece).replace("\\\\", "").replace('\\"', "")
        self._open_escape = "\\" if piece.endswith("\\") else ""
        quotes = piece.count('"')
        if is_whole and not (quotes or self._in_string):
            raise StorageError(f"{self._name} is mostly padding: it goes on for {PIECE // 1024} KiB with no JSON field")
        if packed is not None:
            markup = "".join(piece.split('"')[self._in_string :: 2])
            self._budget.earn(packed - self._packed)
            # Four spaces count as one, since an indented file is mostly spaces.
            size = quotes + len(markup) - markup.count(" ") * 3 // 4
            self._budget.spend(size + _MARKUP_PER_DOCUMENT * len(_BETWEEN_DOCUMENTS.findall(markup)), self._name)
            self._packed = packed
        self._in_string ^= bool(quotes % 2)


def unpacked_protobuf(packed: bytes, name: str, budget: MarkupBudget) -> bytes:
    inflater, data = zlib.decompressobj(), io.BytesIO()
    budget.earn(len(packed))
    # Larger pieces, since each call copies the rest of the input.
    while piece := inflater.decompress(packed, 16 * PIECE):
        check_size(data.tell() + len(piece), f"a batch of {name}")
        if not (data.tell() or piece.startswith(_FIRST_TAG)):
            raise StorageError(f"{name} is corrupt: a batch of it does not begin with spans")
        budget.spend(len(piece) - len(piece.translate(None, _PROTOBUF_MARKUP)), name)
        data.write(piece)
        packed = inflater.unconsumed_tail
    if not inflater.eof:
        raise StorageError(f"{name} is corrupt: a batch of its spans is truncated")
    return data.getvalue()
