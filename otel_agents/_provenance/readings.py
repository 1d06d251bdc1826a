"""What digits may also mean, where their notation is in doubt."""

import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import NamedTuple

from otel_agents._provenance.text import narrow

_FORMS: list[tuple[re.Pattern[str], Callable[[str], str]]] = [
    (re.compile(pattern), read)
    for pattern, read in (
        # 12.000 and 1 200, with thousands marked as in Europe
        (r"(?<![\d.,])[1-9]\d{0,2}(?:[. ]\d{3}){1,6}(?!\d)", lambda text: re.sub("[. ]", "", text)),
        # 3,5 with a decimal comma
        (r"(?<![\d.,])\d{1,12},\d{1,6}(?![\d]|[.,]\d)", lambda text: text.replace(",", ".")),
        # FY24, '24 and 2023-24
        (r"(?:(?<=FY)|(?<=FY )|(?<= ['’])|(?<=20\d\d[-–/]))\d\d(?![\d/-])", lambda text: f"20{text}"),
        # ORD88213 and FY2024
        (r"(?<=[A-Z]{2})\d{2,18}(?![\da-zA-Z])", str),
    )
]
_FIELD = re.compile(r"(?<![\d.])\d{1,18}(?:\.\d{1,18})?")
# In prose, a space follows every comma that is not inside a number.
_CSV = re.compile(r"[A-Za-z],[A-Za-z\d]|\d,[A-Za-z]|[\[(]\d{1,18},\d|\n\d{1,18},\d[\d,.]{0,200}\r?\n")


class Reading(NamedTuple):
    start: int
    end: int
    value: Decimal


def other_readings(text: str) -> Iterator[Reading]:
    text = narrow(text)
    for form, read in _FORMS:
        yield from (Reading(*found.span(), Decimal(read(found[0]))) for found in form.finditer(text))
    if _CSV.search(text):
        yield from (Reading(*found.span(), Decimal(found[0])) for found in _FIELD.finditer(text))
