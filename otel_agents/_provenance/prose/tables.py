"""Reads a table in a text, and the scale that its caption gives."""

import csv
import re
from decimal import Decimal
from typing import NamedTuple

from otel_agents._provenance.prose.numerals import CHINESE_PLACES, ENGLISH_SCALES
from otel_agents._provenance.prose.text import narrow

_SCALES = {**ENGLISH_SCALES, **CHINESE_PLACES, "百万": 10**6, "000": 10**3}
_SCALES |= {"k": 10**3, "m": 10**6, "mm": 10**6, "mn": 10**6, "b": 10**9, "bn": 10**9}
_WORDS, _SIGN = "(thousand|million|billion)s?", r"(?:[$€£¥]|\b(?:USD|EUR|GBP|RMB|CHF))"
_CAPTION = re.compile(
    rf"(?:\bin\s?(?:{_SIGN}\s?)?|{_SIGN}\s?|[(|]\s?){_WORDS}\b|{_SIGN}\s?['’]?(k|m[mn]?|bn?|000)s?\b(?![,.]\d)"
    r"|(?<!\d)[('’](000)s?\b|[:：(（]\s?(?:人民币)?(百万|[万亿]|千(?=元))",
    re.IGNORECASE,
)
_CELL = re.compile(
    r"(?P<sign>[^\d]{0,6}?)(?P<digits>\d{1,3}(?:,\d{3}){1,6}(?:\.\d{1,9})?|\d{1,18}(?:\.\d{1,9})?|\.\d{1,9})"
    r"\s?(?P<scale>k|m|bn?|thousand|[mb]illion|[万亿])?(?P<rest>[\s)%*元]{0,4})(?:\(\w\))?",
    re.IGNORECASE,
)
_SIGNS = re.compile(r"(?:[\s(*+–$€£¥-]|US|RMB|EUR|USD)*")


class Amount(NamedTuple):
    #: Negative if it is in brackets, as in accounts.
    value: Decimal
    is_percentage: bool
    #: Whether it has a scale of its own, which is in `value`.
    is_scaled: bool = False


def scales_in(text: str) -> frozenset[int]:
    """What it says that figures are in, as in "(in thousands)", "£m" or 单位：万元."""
    return frozenset(_SCALES[found[found.lastindex or 0].lower()] for found in _CAPTION.finditer(text))


def rows_in(text: str) -> list[list[str]]:
    """The cells of a table in Markdown, or with tabs, semicolons or commas between them. Empty if there is none."""
    lines = text.splitlines()
    if len(lines) < 2:
        return []
    if len(piped := [line.strip() for line in lines if line.count("|") > 1 or " | " in line]) > 1:
        rows = [line.removeprefix("|").removesuffix("|").split("|") for line in piped if line.strip("|-: ")]
    elif len(tabbed := [line for line in lines if "\t" in line.strip()]) > 1:
        rows = [line.split("\t") for line in tabbed]
    else:
        rows = _separated(lines, ";") or _separated(lines, ",")
    return [[cell.strip() for cell in row] for row in rows]


def _separated(lines: list[str], mark: str) -> list[list[str]]:
    lines = [line for line in lines if re.search(rf"{mark}\S", line)]
    try:
        rows = list(csv.reader(lines, delimiter=mark))
    except csv.Error:
        return []
    # Lines of prose have commas too, in "1,200".
    has_header = len(rows) > 1 and re.search(rf"[^\d\s{mark}]\d?{mark}\S", lines[0]) and f"{mark} " not in lines[0]
    is_regular = has_header and 3 * sum(len(row) == len(rows[0]) for row in rows) > 2 * len(rows)
    return rows if is_regular else []


def amount_in(cell: str) -> Amount | None:
    """None unless the cell is one number."""
    found = _CELL.fullmatch(narrow(cell).strip())
    if not found or not _SIGNS.fullmatch(found["sign"]):
        return None
    value = Decimal(found["digits"].replace(",", "")) * _SCALES.get((found["scale"] or "").lower(), 1)
    return Amount(-value if re.search("[-–(]", found["sign"]) else value, "%" in found["rest"], bool(found["scale"]))
