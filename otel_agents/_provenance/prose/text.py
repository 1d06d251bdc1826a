"""Compares texts whatever their case, spacing and width."""

import re
import unicodedata
from collections.abc import Iterable

HAN = "\u3400-\u9fff\uf900-\ufaff"
_UNSPACED = f"{HAN}\u3040-\u30ff\u0e00-\u0e7f"
# One character for one, so that offsets stay valid. The full-width comma separates items, and never digits.
_NARROW = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F) if chr(code) != "，"} | {0x2212: 0x2D, 0x3000: 0x20}
_TOKEN = re.compile(rf"[{_UNSPACED}]|\d+(?:\.\d+)*|[^\W\d_{_UNSPACED}]+|(?<=\w)[+#]+(?!\w)")
_GROUPING = re.compile(r"(?<=\d)[,\u00a0\u202f\u2009](?=\d{3}(?!\d))")
_WORD = re.compile(rf"[^\W\d_{_UNSPACED}]{{3,}}|(?=([{_UNSPACED}]{{2}}))")
_COMMON = "the and for was were are has have had with that this from its their than into but not also about"
_STOP = frozenset(word[:5] for word in _COMMON.split())


def narrow(text: str) -> str:
    return text if text.isascii() else text.translate(_NARROW)


def blank(match: re.Match[str]) -> str:
    return " " * len(match[0])


def blank_spans(text: str, spans: Iterable[tuple[int, int]]) -> str:
    rest = list(text)
    for start, end in spans:
        rest[start:end] = " " * (end - start)
    return "".join(rest)


def spaced(text: str) -> str:
    """Its words, numbers and Chinese characters, each between spaces, so that `in` respects their edges."""
    folded = unicodedata.normalize("NFKC", _GROUPING.sub("", narrow(text))).casefold()
    return f" {' '.join(_TOKEN.findall(folded))} "


def topics(text: str) -> frozenset[str]:
    """The starts of its longer words, and its pairs of Chinese characters: a rough measure of what it is about."""
    return frozenset((match[0] or match[1])[:5].removesuffix("s") for match in _WORD.finditer(text.casefold())) - _STOP


def terms(text: str) -> frozenset[str]:
    """Its topics, and the short tokens that name a row or a column, such as 2019, Q1 and EU."""
    return topics(text).union(map(str.upper, re.findall(r"\b[A-Z]&?[A-Z]\b|(?:\b[A-Zq])?\d+", text)))


def has_han(text: str) -> bool:
    return re.search(f"[{HAN}]", text) is not None


def excerpt(text: str, at: int = 0, width: int = 160) -> str:
    start = max(0, min(at - width // 2, len(text) - width))
    return f"{'…' * (start > 0)}{' '.join(text[start : start + width].split())}{'…' * (start + width < len(text))}"
