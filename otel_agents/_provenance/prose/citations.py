"""Citation marks, and the paragraphs that they count."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from otel_agents._provenance.prose.numerals import chinese_value
from otel_agents._provenance.prose.text import blank, blank_spans, narrow

CitationForms: TypeAlias = "str | re.Pattern[str] | Iterable[str | re.Pattern[str]] | None"

_LEAD = r"(?i:sources?|see|来源|來源|出处|资料来源|数据来源)\s?:\s?"
_NUMBER = r"(?:\d{1,6}|[一二三四五六七八九十百]{1,5})"
_NUMBERS = rf"{_NUMBER}(?:段?\s?(?:[-–~至到,，、和&]|,? and)\s?第?{_NUMBER}(?![\w-]*\.[A-Za-z])){{0,16}}"
_PARAGRAPH = re.compile(rf"[,，\s]*(?:(?i:\bparagraphs?|\bparas?\.?)|¶+|第)\s?({_NUMBERS})\s?(?:自然)?段?\s*$")
_INSIDE = r"(?:[^()\[\]【】\n]|\([^()\n]{0,40}\)|\n(?!\s*\n))"
_MARK = re.compile(
    rf"[(\[【]\s?(?:{_LEAD}({_INSIDE}{{1,400}})|({_INSIDE}{{1,200}}?\.[a-z]{{2,4}}[,，]{_INSIDE}{{1,40}}))[)\]】]"
)
# Marks such as [3] and (Smith, 2020) cannot be checked. They are blanked, so that their numbers count as no figures.
_OTHER_MARKS = re.compile(
    # After a key, as code prints a dict or an object, brackets hold data.
    r"(?<![\"']: )(?<![\"']:)(?<!=)[\[【]\^?\d{1,3}(?:\s?[-–,，]\s?\d{1,3}){0,16}(?:†[^\]】]{0,40})?[\]】]"
    r"|\((?:[A-Z][a-z]+(?: (?:and|&) [A-Z][a-z]+| et al\.),?|[A-Z][a-z]+,) [12]\d{3}[a-z]?(?:, pp?\. ?[\d–-]+)?\)"
)
_MAX_RANGE = 50


class Citation(NamedTuple):
    start: int
    end: int
    source: str
    #: Empty if it cites the source as a whole.
    paragraphs: tuple[int, ...]


class CitationMarks:
    """The built-in forms, and the user's own: patterns with a group `source`, and optionally one `paragraph`."""

    def __init__(self, forms: CitationForms = None) -> None:
        self._own: list[re.Pattern[str]] = []
        for form in [forms] if isinstance(forms, str | re.Pattern) else forms or ():
            try:
                pattern = re.compile(form)
            except re.error as error:
                raise ValueError(f"the citation form {form!r} is no regular expression: {error}") from None
            if "source" not in pattern.groupindex:
                raise ValueError(f"the citation form {pattern.pattern!r} needs a group (?P<source>...)")
            self._own.append(pattern)

    def split(self, text: str) -> tuple[str, list[Citation]]:
        """The text with its marks blanked out, which keeps its length, and the marks."""
        found: list[Citation] = []

        def own(match: re.Match[str]) -> str:
            numbers = _numbers(narrow(match.groupdict().get("paragraph") or ""))
            found.append(Citation(*match.span(), (match["source"] or "").strip(), numbers))
            return blank(match)

        for pattern in self._own:
            text = pattern.sub(own, text)
        marks = [match for match in _MARK.finditer(narrow(text)) if match[1] or _PARAGRAPH.search(match[2])]
        found += (citation for match in marks for citation in _citations(match))
        return _OTHER_MARKS.sub(blank, blank_spans(text, (match.span() for match in marks))), sorted(found)


def _citations(match: re.Match[str]) -> Iterator[Citation]:
    name = ""
    for part in re.split(r";|(?<=[\d段])[,，、]\s?(?=[^\s,，、]+\.[A-Za-z])", " ".join((match[1] or match[2]).split())):
        part = re.sub(f"^{_LEAD}", "", part.strip())
        place = _PARAGRAPH.search(part)
        name = (part[: place.start()] if place else part).strip(" `\"'《》“”") or name
        yield Citation(*match.span(), name, _numbers(place[1]) if place else ())


def _numbers(text: str) -> tuple[int, ...]:
    found: list[int] = []
    for dash, digits in re.findall(rf"([-–~至到]\s?第?)?({_NUMBER})", text):
        number = int(chinese_value(digits))
        found += range(found[-1] + 1, number + 1)[-_MAX_RANGE:] if dash and found else [number]
    return tuple(found)


def paragraphs(text: str) -> list[str]:
    """Blank lines separate them, and a heading counts as one. With no blank line, so do lines that are whole."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").strip()
    blocks = [block.strip() for block in re.split(r"\n\s*\n", text)]
    lines = [line.strip() for line in text.split("\n")]
    whole = all(line.startswith("#") or line.endswith(tuple('.!?。！？"”')) for line in lines)
    return lines if len(blocks) == 1 and whole else blocks
