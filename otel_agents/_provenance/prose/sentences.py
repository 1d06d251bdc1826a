"""Splits prose into sentences, and finds the quotations in one."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from otel_agents._provenance.prose.citations import Citation, CitationMarks
from otel_agents._provenance.prose.text import blank, has_han, spaced

_ITEM = (
    r"(?:[-*+•]\s|\d{1,3}(?:[.)]\s|[、）]|[.．](?![\d\s]))|[(（]\d{1,3}[)）]|[(（]?[一二三四五六七八九十]{1,3}[、)）])"
)
_LEADER = re.compile(rf"^[ \t>]*(?:#{{1,6}}\s+(?:\d+(?:\.\d+)+\.?\s|{_ITEM})?|\**{_ITEM})", re.MULTILINE)
# A line break alone ends nothing, since prose may be wrapped.
_BLOCK_BREAK = re.compile(r"\n[ \t\r]*(?=\n)|\n(?=[ \t]*\|)|(?<=[|:：])[ \r]*\n")
_CODE = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
_STOP = re.compile(r"""(?<![.!?…])[.!?…]++["'”’)\]*_]*+(?=\s|$|[\u3400-\u9fff])|[。！？]+[”’」』）*]*""")
_NEVER_LAST = "mr mrs ms dr prof st mt gen sen rep gov vs cf e.g i.e approx ca est fig vol no p pp para al"
_MAYBE_LAST = "inc ltd co corp jr sr etc dept jan feb mar apr jun jul aug sep sept oct nov dec"
_QUOTATION = re.compile(
    r'(?<![A-Za-z\d])"([^"]{1,1000})"|“([^“”]{1,1000})”|「([^「」]{1,1000})」|‘([^‘’]{1,1000})’(?![a-z])'
)
_SPEECH = re.compile(r"\b(?:said|says|wrote|writes|told|stated|called|calls|described|added)\b|说|表示|写道|指出|强调")
# A text that repeats the question, or gives its answer, quotes nobody.
_OWN_WORDS = re.compile(r"\b(?:question|answer (?:is|would be))[\s,:]{0,2}$", re.IGNORECASE)
_EXAMPLE = re.compile(r"(?:\b(?:ask|try|type|search for|such as|like|e\.g\.)|例如|比如|试试)[\s,:，：]{0,2}$", re.I)


class ProseSentence(NamedTuple):
    text: str
    #: The text with citation marks and list numbering blanked out.
    prose: str
    citations: list[Citation]
    is_heading: bool


def split_sentences(text: str, marks: CitationMarks) -> Iterator[ProseSentence]:
    text = text.removeprefix("\ufeff")
    prose, citations = marks.split(_CODE.sub(blank, text))
    # A line that held only a citation mark is blank in the prose, but belongs to the sentence before it.
    hard = {match.end() for match in _BLOCK_BREAK.finditer(prose) if not text[match.start() : match.end()].strip()}
    headings = set()
    for leader in _LEADER.finditer(prose):
        hard.add(leader.start())
        if "#" in leader[0]:
            headings.add(leader.start())
            hard.add(prose.find("\n", leader.end()) % (len(prose) + 1))
    prose = _LEADER.sub(blank, prose)
    mark_ends = {citation.start: citation.end for citation in citations}
    edges = sorted({0, *hard, len(text)})
    cited = iter(citations)
    citation = next(cited, None)
    for block_start, block_end in itertools.pairwise(edges):
        start = block_start
        for stop in (*_stops(prose, block_start, block_end), block_end):
            end = _past_marks(text, max(start, stop), block_end, mark_ends)
            own = []
            while citation and citation.start < end:
                own.append(citation._replace(start=citation.start - start, end=citation.end - start))
                citation = next(cited, None)
            if re.search(r"[^\W_]", prose[start:end]):
                yield ProseSentence(" ".join(text[start:end].split()), prose[start:end], own, block_start in headings)
            start = end


def _stops(prose: str, start: int, end: int) -> Iterator[int]:
    quoted = {at for quote in _QUOTATION.finditer(prose, start, end) for at in range(quote.start(), quote.end() - 1)}
    for stop in _STOP.finditer(prose, start, end):
        following = prose[stop.end() : stop.end() + 500].lstrip()[:1]
        if stop.end() - 1 in quoted or (stop[0][0] in ".!?…" and following.islower()):
            continue
        if stop[0] == ".":
            word = re.split(r"[^A-Za-z.]", prose[max(0, stop.start() - 12) : stop.start()])[-1]
            is_initial = re.fullmatch(r"[A-Z]|(?:[A-Za-z]\.)+[A-Za-z]", word)
            is_short = word.lower() in _MAYBE_LAST.split() and not following.isupper()
            if is_initial or is_short or word.lower() in _NEVER_LAST.split():
                continue
        yield stop.end()


def _past_marks(text: str, end: int, limit: int, mark_ends: dict[int, int]) -> int:
    """A citation mark after the full stop still belongs to the sentence."""
    at = end
    while at < limit and (text[at].isspace() or at in mark_ends):
        end, at = (mark_ends[at], mark_ends[at]) if at in mark_ends else (end, at + 1)
    return end


class Quotation(NamedTuple):
    text: str
    start: int
    #: The stretches between its ellipses and insertions, each as `spaced` gives it.
    parts: tuple[str, ...]
    #: A few words in quotes are as often a term, or irony.
    doubtful: bool


def find_quotations(prose: str) -> Iterator[Quotation]:
    shortest = 2 if _SPEECH.search(prose) else 5
    for match in _QUOTATION.finditer(prose):
        words = match[match.lastindex or 0]
        parts = tuple(spaced(part) for part in re.split(r"\.{3,}|…+|\[[^\]]*\]", words) if spaced(part).strip())
        length = len(spaced(words).split()) / (2.5 if has_han(words) else 1)
        if parts:
            is_example = _EXAMPLE.search(prose, max(0, match.start() - 16), match.start()) is not None
            is_own = _OWN_WORDS.search(prose, max(0, match.start() - 24), match.start()) is not None
            yield Quotation(match[0], match.start(), parts, length < shortest or is_example or is_own)
