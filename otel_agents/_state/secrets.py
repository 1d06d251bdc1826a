"""Masks the credentials in a text.

Each rule starts at an anchor: a literal, which is the quickest thing to scan for. The rules that share an anchor are
compiled into one pattern. It serves both as the check that lets most text through and to find what to mask.
"""

import functools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from otel_agents._state import assignments
from otel_agents._state.assignments import GAP, Span
from otel_agents._state.secret_names import ENDINGS, is_secret_name, looks_generated

__all__ = ["MASK", "is_secret_name", "scrub"]

MASK = "[redacted]"


class _Rule(NamedTuple):
    anchor: str
    #: A pattern that must match just after the anchor.
    condition: str
    #: Given the text and the anchor's index, the span to mask.
    locate: Callable[[str, int], Span | None]
    #: The characters that can stand just before the anchor, as the inside of a character class. Empty for any.
    follows: str = ""


def _token(prefix: str, body: str) -> _Rule:
    """A credential that starts with a fixed prefix. Its anchor is the prefix's first character that is not a-z."""
    offset = next(
        index for index, character in enumerate(prefix) if not character.islower() and not character.isdigit()
    )
    whole = re.compile(re.escape(prefix) + body, re.ASCII)

    def locate(text: str, at: int) -> Span | None:
        found = whole.match(text, at - offset)
        return found and found.span()

    condition = f"(?<={re.escape(prefix[: offset + 1])})(?={re.escape(prefix[offset + 1 :])})"
    return _Rule(prefix[offset], condition, locate, prefix[offset - 1] if offset else "")


def _after_bearer(text: str, at: int) -> Span | None:
    found = _BEARER.match(text, at)
    return found and found.span(1)


_BEARER = re.compile(r"earer (?=[a-z]{0,64}[A-Z0-9._~+/-][\w.~+/-])([\w.~+/-]{16,}=*)", re.ASCII)
_USERINFO = re.compile(r"://([^\s/:@\"']{0,256}+)(?::(?!\d{1,5}[/?#\"',])([^\s/\"]{0,512}|[^\s@\"]{1,128}))?@")
_WEBHOOK = re.compile(r"://hooks\.slack\.com/services/([\w/]{16,})")
_GO_PASSWORD = re.compile(r":([^\s:]++)\Z")
_ORACLE_PASSWORD = re.compile(r":thin:\w++/(\S++)\Z")
_TEMPLATE = re.compile(r"\$?\{\w*\}|\$[A-Z_]+|<[\w-]+>|\*+")


def _in_connection_string(text: str, at: int) -> Span | None:
    """The password before the "@" for Oracle's JDBC driver, or for Go's MySQL driver."""
    pattern = _GO_PASSWORD if text.startswith(("@tcp(", "@unix("), at) else _ORACLE_PASSWORD
    found = pattern.search(text, max(0, at - 160), at)
    return found and found.span(1)


def _in_url(text: str, at: int) -> Span | None:
    """A URL's password, its user if that is a token, or the path of a Slack webhook."""
    if webhook := _WEBHOOK.match(text, at):
        return webhook.span(1)
    found = _USERINFO.match(text, at)
    if found is None:
        return None
    if len(found[1]) >= 16 and looks_generated(found[1]):
        return found.start(1), found.end() - 1
    return found.span(2) if found[2] and not _TEMPLATE.fullmatch(found[2]) else None


def _name_ending() -> str:
    """The last three characters of a secret's name, in any case. Each branch starts with a literal, to fail fast."""
    branches = []
    for first in sorted({ending[0] for ending in ENDINGS}):
        rests = "|".join(sorted(ending[1:].replace("_", "[_.-]") for ending in ENDINGS if ending[0] == first))
        branches += [f"{re.escape(each)}(?i:{rests})" for each in ("_.-" if first == "_" else first + first.upper())]
    return f"(?:{'|'.join(branches)})"


_ENDING = _name_ending()
# One or two digits after a word, but not the hour of a timestamp.
_NUMBERED = r"(?:.[A-Za-z_.-]\d|[A-Za-z_.-]\d\d(?<!\dT\d\d))"
_NAME = f"(?:{_ENDING}|{_NUMBERED})"
# A name, perhaps with a gap after it. Past two characters of gap, the name is left for `locate` to read.
_AFTER_NAME = (
    rf"(?<={_ENDING}.)|(?<=[^A-Za-z].)(?:(?<={_NUMBERED}.)"
    rf"|(?<={GAP}.)(?:(?<={_NAME}..)|(?<={GAP}..)(?:(?<={_NAME}...)|(?<={GAP}...))))"
)
# A name that is only possibly a secret's can end in anything, but its value has a long run of letters and digits.
_BEFORE_TOKEN = r"""[ \\"']{0,12}+[\w+/=.\\"'-]{12}(?<=(?=[\w+/=.\\"'-]{0,64}?[A-Za-z0-9+]{12}).{12})"""
_QUOTED_NAME = rf"""(?=, ?b?\\*["'])(?:(?<={_NAME}.)|(?<=\\.)|,{_BEFORE_TOKEN})"""

_RULES = (
    _token("-----BEGIN ", r"[A-Z ]{0,20}PRIVATE KEY(?:[^-]|-(?!----END))*+(?:-----END [A-Z ]{0,40}-----)?"),
    # Not the end of "task-", "risk-" or "desk-", nor a run of plain words.
    _token("sk-", r"(?<![aeiouAEIOU]sk-)(?=[a-z-]{0,64}[A-Z0-9]|[a-z-]{0,16}[a-z]{20})[\w-]{16,}"),
    *(_token(prefix, r"\w{16,}") for prefix in ("sk_live_", "sk_test_", "rk_live_", "rk_test_")),
    *(_token(prefix, r"[A-Za-z0-9]{30,}") for prefix in ("gsk_", "hf_", "npm_", "shpat_", "whsec_", "xai-")),
    *(_token(f"gh{kind}_", r"[A-Za-z0-9]{20,}") for kind in "pousr"),
    *(_token(prefix, r"\w{20,}") for prefix in ("github_pat_", "lsv2_pt_", "lsv2_sk_")),
    *(_token(prefix, r"[\w-]{20,}") for prefix in ("glpat-", "tvly-", "pplx-")),
    *(_token(f"xox{kind}-", r"[\w-]{10,}") for kind in "abeprs"),
    *(_token(prefix, r"[A-Z0-9]{16}") for prefix in ("AKIA", "ASIA")),
    _token("AIza", r"[\w-]{30,}"),
    _token("eyJ", r"[\w-]{8,512}+\.[\w-]{8,}+(?:\.[\w-]*)?"),
    _Rule("earer ", "(?<=[Bb]earer )", _after_bearer),
    _Rule(":", "//", _in_url),
    _Rule("@", "", _in_connection_string),
    *(_Rule(separator, f"{_AFTER_NAME}|{_BEFORE_TOKEN}", assignments.after_separator) for separator in ":="),
    _Rule("-", r"(?<![\w-]-)(?=-?[A-Za-z])", assignments.after_flag, r"\s\"'`"),
    *(_Rule(quote, _QUOTED_NAME, assignments.after_quoted_name) for quote in "\"'"),
    _Rule("'", rf"(?<= ')(?<={_NAME} ')", lambda text, at: assignments.after_space(text, at - 1)),
    _Rule(
        "_", "(?=(?i:key|token|secret|password) )", lambda text, at: assignments.after_space(text, text.find(" ", at))
    ),
    _Rule("assword ", r"(?:is )?\S{12}", lambda text, at: assignments.after_space(text, at + len("assword"))),
    _Rule(">", rf"(?<={_NAME}>)", assignments.in_element),
)
_SHORTEST = 6
_SHORT = 32
# The hashes of texts that held no credential. Each turn of a thread sends its whole history again.
_clean: set[int] = set()
_MAX_CLEAN = 16_384
_FLAGS = re.ASCII | re.DOTALL


def _pattern(anchor: str) -> str:
    literal, rules = re.escape(anchor), [rule for rule in _RULES if rule.anchor == anchor]
    # Hyphens are common in prose. One test of the character before rules out all the rules that name it.
    follows = "".join(rule.follows for rule in rules)
    narrow = "|".join(rule.condition for rule in rules if rule.follows)
    branches = [f"(?<![^{follows}]{literal})(?:{narrow})"] if narrow else []
    branches += [rule.condition for rule in rules if not rule.follows]
    return f"{literal}(?:{'|'.join(branches)})"


_SCANS = tuple(
    (anchor, re.compile(_pattern(anchor), _FLAGS).search) for anchor in dict.fromkeys(rule.anchor for rule in _RULES)
)
# In a short text, one search for all the anchors is quicker than one for each.
_has_anchor = re.compile("|".join(re.escape(anchor) for anchor, _ in _SCANS)).search


@functools.cache
def _rules_at(anchor: str) -> list[tuple[re.Pattern[str], _Rule]]:
    """Compiled when first needed, since most anchors never get this far."""
    rules = (rule for rule in _RULES if rule.anchor == anchor)
    return [(re.compile(f"{re.escape(anchor)}(?:{rule.condition})", _FLAGS), rule) for rule in rules]


def scrub(text: str) -> str:
    """The text with anything shaped like a credential masked."""
    if len(text) < _SHORTEST or hash(text) in _clean or (len(text) <= _SHORT and not _has_anchor(text)):
        return text
    spans: list[Span] = []
    for anchor, search in _SCANS:
        if anchor in text and (found := search(text)):
            spans += _spans_from(anchor, found)
    if spans:
        return _masked(text, spans)
    if len(_clean) >= _MAX_CLEAN:
        _clean.clear()
    _clean.add(hash(text))
    return text


def _spans_from(anchor: str, first: re.Match[str]) -> Iterator[Span]:
    text = first.string
    found: re.Match[str] | None = first
    while found:
        at = found.start()
        resume = at + 1
        for condition, rule in _rules_at(anchor):
            if condition.match(text, at) and (span := rule.locate(text, at)) and span[0] < span[1]:
                yield span
                resume = max(resume, span[1])
        found = first.re.search(text, resume)


def _masked(text: str, spans: list[Span]) -> str:
    pieces: list[str] = []
    copied = 0
    for start, end in sorted(spans):
        if start > copied or not pieces:
            pieces += (text[copied:start], MASK)
        copied = max(copied, end)
    return "".join([*pieces, text[copied:]])
