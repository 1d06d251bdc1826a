"""Finds where a value that begins at some index of a text ends: bare, in quotes, in brackets or as a YAML block.

Where there is a `limit`, it bounds how many characters are read, and None lifts it.
"""

import re
from typing import TypeAlias

from otel_agents._values.secret_names import looks_generated

#: A start and an end index.
Extent: TypeAlias = tuple[int, int]

PEEK = 256

_QUOTE = re.compile(r"""[bfru]?(\\{0,7})("{3}|'{3}|["'`])""")
_BRACKET = re.compile(r"[\[\](){}]")
_REST_OF_LINE = re.compile(r"(?:[^\n\r\\]|\\++(?![nr]))*+")
# Punctuation is part of a password, unless it closes something or another `name=` follows.
BARE = re.compile(r"""(?:[^\s&;,"'`)\]}\\<]|[&;,](?![\w .-]{1,32}[=:]|[\s"'\\]|$)|["')\]}<](?=\w)|\\(?![nr"'\\]))++""")
NEWLINE = r"(?:\r?\n|(?:\\++r)?\\++n)"
BLANK = re.compile(r"(?:\s|\\++[rn])*+")


def end_of(pattern: re.Pattern[str], text: str, start: int, limit: int | None = PEEK) -> int:
    found = pattern.match(text, start, len(text) if limit is None else start + limit)
    return found.end() if found else start


def bare_value(text: str, start: int, limit: int | None = PEEK) -> Extent | None:
    end = end_of(BARE, text, start, limit)
    return (start, end) if end > start else None


def quoted_value(text: str, start: int, limit: int | None = PEEK) -> Extent | None:
    """What is inside the quotes that open at `start`. They may be escaped, as in JSON inside JSON."""
    opening = _QUOTE.match(text, start)
    if opening is None:
        return None
    escapes, quote = len(opening[1]), opening[2]
    # Each level of escaping doubles the backslashes before a quote that is part of the value.
    closing = rf"(?<!\\)(?:\\{{{2 * escapes + 2}}})*+(\\{{{escapes}}}{quote})(?!{quote})"
    stop = len(text) if limit is None else min(len(text), opening.end() + limit)
    if text.startswith(opening[1] + quote, opening.end()):
        return opening.end(), opening.end()
    found = re.compile(closing).search(text, opening.end(), stop)
    return opening.end(), found.start(1) if found else stop


def generated_value(text: str, start: int) -> Extent | None:
    """The value at `start`, if it looks like a key that a machine made."""
    if text.startswith("(", start) and _QUOTE.match(text, start + 1):  # as in `auth=("user", "value")`
        return bracketed_value(text, start)
    span = quoted_value(text, start) or bare_value(text, start)
    value = text[span[0] : span[1]] if span else ""
    if "://" in value or not looks_generated(value) or value.count(" ") > 1:
        return None
    return quoted_value(text, start, None) or bare_value(text, start, None)


def yaml_block(text: str, indicator: re.Match[str], indent: int) -> Extent | None:
    """The YAML lines under a key: a block scalar, or else a list or a mapping that holds something generated."""
    newline, content = NEWLINE, _REST_OF_LINE.pattern
    line = rf"(?:{newline}[ \t]*+(?={newline}))*+{newline}(?:[ \t]{{{indent + 1},}}+|[ \t]{{{indent}}}- ){content}"
    lines, start = re.compile(f"(?:{line})++"), indicator.end()
    end = end_of(lines, text, start)
    if end == start or not (indicator[0].strip() or looks_generated(text[start:end])):
        return None
    return end_of(BLANK, text, start), end_of(lines, text, start, None)


def bracketed_value(text: str, start: int) -> Extent | None:
    """A list of values, or ODBC's `{value}`. A nested mapping is masked only if it holds something generated."""
    inside = text[start + 1 : _closing_bracket(text, start, start + PEEK)]
    is_list = text[start] == "[" and _QUOTE.match(inside.lstrip())
    is_odbc = text[start] == "{" and text[start - 1] == "=" and inside and not re.search(r"""["':]""", inside)
    is_secret = is_list or is_odbc or looks_generated(inside)
    return (start + 1, _closing_bracket(text, start, len(text))) if is_secret else None


def _closing_bracket(text: str, start: int, stop: int) -> int:
    depth = 0
    for bracket in _BRACKET.finditer(text, start, stop):
        depth += 1 if bracket[0] in "[({" else -1
        if not depth:
            return bracket.start()
    return min(stop, len(text))


def line_end(text: str, start: int, before: str, limit: int | None = PEEK) -> int:
    """The end of the line, or of the quoted text that began with the name."""
    if before.endswith(('"', "'")):
        return end_of(re.compile(rf"(?:[^\n\r\\{before[-1]}]|\\(?![nr\"']))*+"), text, start, limit)
    return end_of(_REST_OF_LINE, text, start, limit)
