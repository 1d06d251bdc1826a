"""Masks the credentials in a text.

Each rule has a pattern for where to look. The check that lets most text through is all of those patterns in one, so
it cannot miss what a rule would find.
"""

import functools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from pydantic_core import SchemaValidator, core_schema

from otel_agents._values import assignments
from otel_agents._values.assignments import GAP
from otel_agents._values.extents import Extent
from otel_agents._values.secret_names import MAX_SECRET_NAME, STEMS, looks_generated

MASK = "[redacted]"


class _Rule(NamedTuple):
    """Its patterns must suit both Python and Rust's regex crate, which has no lookaround."""

    before: str
    after: str
    #: Given the text and the index between `before` and `after`, the span to mask.
    locate: Callable[[str, int], Extent | None]


# The patterns for a credential's fixed prefixes, and for what follows them.
_TOKENS = {
    "-----BEGIN ": r"[A-Z ]{0,20}PRIVATE KEY(?:[^-]|-(?!----END))*+(?:-----END [A-Z ]{0,40}-----)?",
    # Not the end of "task-", "risk-" or "desk-", nor a run of plain words.
    "sk-": r"(?<![aeiouAEIOU]sk-)(?=[a-z-]{0,64}[A-Z0-9]|[a-z-]{0,16}[a-z]{20})[\w-]{16,}",
    "sk_live_|sk_test_|rk_live_|rk_test_": r"\w{16,}",
    "gsk_|hf_|npm_|shpat_|whsec_|xai-|dop_v1_|sbp_|ntn_|r8_": r"[A-Za-z0-9]{30,}",
    "gh[pousr]_": r"[A-Za-z0-9]{20,}",
    "github_pat_|lsv2_pt_|lsv2_sk_|pcsk_": r"\w{20,}",
    r"glpat-|tvly-|pplx-|GOCSPX-|pypi-Ag|ya29\.|hvs\.": r"[\w-]{20,}",
    "xox[abeprs]-|xapp-1-": r"[\w-]{10,}",
    "AKIA|ASIA": r"[A-Z0-9]{16}",
    "AIza": r"[\w-]{30,}",
    r"SG\.": r"[\w-]{20,32}\.[\w-]{20,}",
    "eyJ": r"[\w-]{8,512}+\.[\w-]{8,}+(?:\.[\w-]*)?",
}
_TOKEN = re.compile("|".join(f"(?:{prefix}){body}" for prefix, body in _TOKENS.items()), re.ASCII)
_BEARER = re.compile(r"(?=[a-z]{0,64}[A-Z0-9._~+/-][\w.~+/-])[\w.~+/-]{16,}=*", re.ASCII)
_USERINFO = re.compile(
    r"://([^\s/:@\"]{0,256}+)(?::(?!\d{1,5}(?:[/\"',]|[?#][^@]{0,128}=))([^\s/\"]{0,512}|[^\s@\"]{1,128}))?@"
)
_WEBHOOK_URL = r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/|api\.telegram\.org/bot"
_WEBHOOK = re.compile(r"[\w/:-]{16,}")
_GO_PASSWORD = re.compile(r":([^\s:]++)\Z")
_ORACLE_PASSWORD = re.compile(r":thin:\w++/(\S++)\Z")
_TEMPLATE = re.compile(r"\$?\{\w*\}|\$[A-Z_]+|<[\w-]+>|\*+")


def _in_connection_string(text: str, at: int) -> Extent | None:
    """The password before the "@" for Oracle's JDBC driver, or for Go's MySQL driver."""
    pattern = _GO_PASSWORD if text.startswith(("@tcp(", "@unix("), at) else _ORACLE_PASSWORD
    found = pattern.search(text, max(0, at - 160), at)
    return found and found.span(1)


def _in_url(text: str, at: int) -> Extent | None:
    """A URL's password, or its user if that is a token."""
    found = _USERINFO.match(text, at)
    if found is None:
        return None
    if len(found[1]) >= 16 and looks_generated(found[1]):
        return found.start(1), found.end() - 1
    return found.span(2) if found[2] and not _TEMPLATE.fullmatch(found[2]) else None


def _matching(pattern: re.Pattern[str]) -> Callable[[str, int], Extent | None]:
    return lambda text, at: (found := pattern.match(text, at)) and found.span()


# Python skips ahead quickly only if each branch starts with a plain character.
_STEM = "|".join(f"{first}(?i:{stem[1:]})" for stem in STEMS for first in (stem[0], stem[0].upper()))
_NAME = rf"(?:{_STEM})[A-Za-z0-9_.-]{{0,{MAX_SECRET_NAME}}}+"
_RULES = (
    _Rule("", "|".join(_TOKENS), _matching(_TOKEN)),
    _Rule("Bearer |bearer ", "[!-~]{16}", _matching(_BEARER)),
    _Rule(_WEBHOOK_URL, "", _matching(_WEBHOOK)),
    _Rule("", r'://[^ \n"@]{0,800}+@', _in_url),
    _Rule("", r"@(?:tcp|unix)\(", _in_connection_string),
    _Rule(r":thin:[!-~]{0,160}", "@", _in_connection_string),
    *(_Rule(f"{_NAME}{GAP}{{0,128}}+", separator, assignments.after_separator) for separator in ":="),
    _Rule(r"""^|[\s"'`]""", "--?[A-Za-z]", assignments.after_flag),
    _Rule(rf"{_NAME}\\{{0,7}}", r"""["'], ?b?\\{0,7}["']""", assignments.after_quoted_name),
    _Rule(_NAME, " (?:is )?(?:'|[!-~]{0,11}[0-9A-Z][!-~]|[!-~]{20})", assignments.after_space),
    _Rule("IDENTIFIED BY ", "[\"']", assignments.in_quotes),
    _Rule(_NAME, ">", assignments.in_element),
)
_SHORTEST = 6


@functools.cache
def _check_for(*rules: _Rule) -> Callable[[str | bytes], bool]:
    """Whether a text has a place for these rules to look.

    pydantic's engine reads a text once for any number of patterns. Python's takes many times as long.
    """
    pattern = "|".join(f"(?:{rule.before})(?:{rule.after})" for rule in rules)
    # Repeat limits keep Python's search linear. Rust's is linear anyway, and they would multiply its states.
    unlimited = re.sub(r"\{0,\d+\}\+?", "*", pattern)
    return SchemaValidator(core_schema.str_schema(pattern=unlimited, regex_engine="rust-regex")).isinstance_python


_any_rule_applies = _check_for(*_RULES)


def _checkable(text: str) -> str | bytes:
    # A lone surrogate would fail the check, as if the text were clean.
    return text if text.isascii() else text.encode("ascii", "replace")


def may_hold_secret(text: str) -> bool:
    return _any_rule_applies(_checkable(text))


def scrub(text: str) -> str:
    """The text with anything shaped like a credential masked."""
    if len(text) < _SHORTEST or not _any_rule_applies(checked := _checkable(text)):
        return text
    spans = [span for rule in _RULES if _check_for(rule)(checked) for span in _spans(text, rule)]
    return _masked(text, spans) if spans else text


def _spans(text: str, rule: _Rule) -> Iterator[Extent]:
    search, resume = _pattern_of(rule).search, 0
    while found := search(text, resume):
        at = found.start(1)
        resume = at + 1
        if (span := rule.locate(text, at)) and span[0] < span[1]:
            yield span
            resume = max(resume, span[1])


@functools.cache
def _pattern_of(rule: _Rule) -> re.Pattern[str]:
    """Compiled when first needed, since most rules never get this far."""
    return re.compile(f"(?:{rule.before})({rule.after})", re.ASCII)


def _masked(text: str, spans: list[Extent]) -> str:
    pieces: list[str] = []
    copied = 0
    for start, end in sorted(spans):
        if start > copied or not pieces:
            pieces += (text[copied:start], MASK)
        copied = max(copied, end)
    return "".join([*pieces, text[copied:]])
