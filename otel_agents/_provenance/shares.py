"""Shares and multiples in words, such as "two-thirds", "one in four" and 八折, as percentages."""

import re
from collections.abc import Iterator
from decimal import Decimal

from otel_agents._provenance.numerals import chinese_value, english_value

_PARTS = {"third": 3, "quarter": 4, "fifth": 5, "tenth": 10}
_FIXED = {"half": 50, "halved": 50, "一半": 50, "半数": 50, "减半": 50, "doubled": 100, "tripled": 200}
_FIXED |= dict.fromkeys(("一倍", "翻倍", "翻番"), 100)
_EN, _ZH = "one|two|three|four|five|six|seven|eight|nine|ten", "[一二两三四五六七八九十]"
_SHARE = re.compile(
    r"(?P<fixed>\b(?:(?<!first )(?<!second )half(?= of| the)|(?:halved|doubled|tripled)\b)|一[半倍]|半数|减半|翻[倍番])"
    rf"|\b(?P<count>a|{_EN})[ -](?P<part>{'|'.join(_PARTS)})s?(?: of\b|(?<=thirds))"
    rf"|\b(?P<some>{_EN}) (?:in|out of) (?:every )?(?P<all>{_EN})\b"
    rf"|(?P<whole>{_ZH})分之(?P<of>{_ZH})"
    rf"|(?<![\d.])(?<!{_ZH})(?P<tenths>{_ZH}|\d)(?:成(?P<more>{_ZH})?|(?P<off>{_ZH}|\.\d)?折)",
    re.IGNORECASE,
)


def find_shares(text: str) -> Iterator[tuple[re.Match[str], Decimal]]:
    for found in _SHARE.finditer(text):
        if found["fixed"]:
            yield found, Decimal(_FIXED.get(found[0].lower(), 50))
        elif found["count"]:
            yield found, english_value(found["count"]) * 100 / _PARTS.get(found["part"].lower(), 3)
        elif found["some"]:
            yield found, english_value(found["some"]) * 100 / english_value(found["all"])
        elif found["whole"]:
            yield found, chinese_value(found["of"]) * 100 / chinese_value(found["whole"])
        else:
            rest = (found["more"] or found["off"] or "").lstrip(".")
            yield found, chinese_value(found["tenths"]) * 10 + chinese_value(rest)
