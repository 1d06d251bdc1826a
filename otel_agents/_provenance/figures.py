"""Finds the numbers and dates in a text, by their value."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal

from otel_agents._provenance import numerals
from otel_agents._provenance.dates import MONTH_NAME, Day, find_dates
from otel_agents._provenance.text import blank, narrow


@dataclass(frozen=True, slots=True)
class Figure:
    text: str
    start: int
    end: int
    #: What a number may mean, the likeliest first: "5m" is five metres or five million. A date has none.
    values: tuple[Decimal, ...] = ()
    days: tuple[Day, ...] = ()
    #: The worth of its last written digit, and what its digits were multiplied by.
    precision: Decimal = Decimal(1)
    scale: Decimal = Decimal(1)
    #: "%", a currency's sign, or "".
    unit: str = ""
    #: "about", "over", "under" or "".
    hedge: str = ""
    #: It may be no figure at all, like the numbers in "one of them", "GPT-4" and "Table 2".
    doubtful: bool = False

    @property
    def is_article(self) -> bool:
        """Like "one of" and 一个, which count nothing."""
        return self.doubtful and self.text.lower() in ("one", "一")

    @property
    def is_year(self) -> bool:
        return len(self.text) == 4 and bool(self.values) and 1500 <= self.values[0] < 2200 and not self.unit


_DIGITS = r"\d{1,3}(?:(?:,\d\d){1,8},\d{3}|(?:[,\u00a0\u202f\u2009]\d{3}){1,12})(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?|\.\d+"
_PLACES = "[百千万萬亿億]"
_NUMBER = re.compile(
    rf"(?<!\d)(?P<digits>{_DIGITS})(?P<exponent>[eE][+-]?\d\d?\b)?"
    rf"(?P<places>\s?[多余]?(?!千[米克瓦卡兆焦升]|百分|千分){_PLACES}{{1,3}}(?:\d{{1,4}}{_PLACES}{{1,2}}){{0,3}})?"
    rf"|(?P<english>(?i:{numerals.ENGLISH}))|(?P<chinese>{numerals.CHINESE})"
)
_NO_FIGURES = re.compile(
    r"(?:https?://|www\.)[!-~]+|(?<![\w.+-])[\w.+-]{1,64}@[\w-]+\.[\w.]+|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"
    r"|(?<![\w-])[\w-]{1,64}\.(?:md|txt|pdf|csv|json|html?|docx?|xlsx?|py)\b|(?<![\d.])\d+(?:\.\d+){2,}",
    re.ASCII,
)
_SCALES = {**numerals.ENGLISH_SCALES, "lakh": 10**5, "crore": 10**7, "mn": 10**6, "bn": 10**9, "tn": 10**12}
_LETTER_SCALES = {"k": 10**3, "m": 10**6, "b": 10**9, "t": 10**12}
_SCALE = re.compile(rf"[\s-]?({'|'.join(_SCALES)})(?![a-z])|([kmbt])(?![a-z\d/])", re.IGNORECASE | re.ASCII)
_PERCENT = re.compile(r"\s?(?:%|per\s?cent(?:age\spoints?)?\b|pct\b|pp\b|个百分点)", re.IGNORECASE)
_HUNDREDTHS = re.compile(r"\s?(?:basis points?\b|cents?\b|个基点)")
_FRACTIONS = {"half": 50, "一半": 50, "半数": 50, "a quarter of": 25, "three quarters of": 75}
_FRACTION = re.compile(
    r"\b(?<!first )(?<!second )half(?= of| the)|一半|半数|\b(?:a quarter|three quarters) of", re.IGNORECASE
)
_MEASURE = re.compile(
    r"(?!(?-i:G)\b)(?:x|[kmcnµ]?[mgsl]|[kmgtp]i?b(?:ps|it)?|[kmg]?(?:wh?|hz)|mph|min|hr?s?|lbs?|ft)(?![a-z\d])", re.I
)
_ZH_MEASURE = re.compile("[多余]?(?:[人名个家元台辆吨件次户位倍年天岁项份所座条款种笔米]|[美欧]元|公[里斤]|小时|分钟)")
_CURRENCIES = {
    "$": r"\$|USD|(?:US\s)?dollars?|美元",
    "€": "€|EUR|euros?|欧元",
    "£": "£|GBP|英镑",
    "¥": "[¥￥]|RMB|CNY|JPY|yuan|yen|日?元|人民币",
}
_BEFORE = {sign: re.compile(rf"(?:{names})\s?-?$") for sign, names in _CURRENCIES.items() if sign != "¥"}
_BEFORE["¥"] = re.compile(r"(?:[¥￥]|RMB|CNY|JPY|人民币)\s?-?$")
_AFTER = {sign: re.compile(rf"\s?[多余]?(?:{names})(?!\d)") for sign, names in _CURRENCIES.items()}
_HEDGES = {
    hedge: re.compile(rf"(?:{words})\s?(?:US)?[$€£¥]?(?:百分之)?$", re.IGNORECASE)
    for hedge, words in (
        ("under", r"\b(?:nearly|almost|under|below|(?:less|fewer) than|up to|close to)|近|不到|不足|低于|<"),
        ("over", r"\b(?:over|above|more than|at least|exceed(?:s|ed|ing)?|topp(?:ed|ing))|超过?|逾|突破|至少|高于|>"),
        ("about", r"\b(?:about|around|roughly|approx(?:imately|\.)|some|circa|estimated)|约[为有]?|大概|[~≈]"),
    )
}
_HEDGE_AFTER = re.compile(r"(?P<over>[多余+]|\D?以上)|(?P<about>\D{0,2}(?:左右|上下))")
_LABELS = (
    "table|fig(?:ure|\\.)|section|chapter|step|page|pp?\\.|para(?:graph|\\.)?|part|appendix|item|no\\.|version|phase"
)
_LABELLED = re.compile(rf"(?:\b(?i:{_LABELS})s?\s?|[第#§¶]\s?|(?<![代发试意企])[图表]\s?|步骤\s?|[A-Za-z][-_]|\d[:/])$")
_NAMED = re.compile(
    rf"(?:[a-z,]\s(?!{MONTH_NAME})[A-Z][A-Za-z]+|\b[A-Za-z]+[A-Z][A-Za-z]*|[^\x00-\x7f]\s?[A-Z][a-z]+)\s$"
)
_NOT_A_COUNT = re.compile(r"(?:st|nd|rd|th|'s)\b|(?<=0)s\b|[:/]\d|\s?(?:[ap]\.?m\b|年代|世纪|季度|点(?!\d)|[号时])")
# A text that counts its own parts, as in "3 takeaways", takes that number from no source.
_OWN_PARTS = re.compile(
    r"\s(?:(?:key|main|simple)\s)?(?:takeaways|reasons|steps|ways|things|tips|lessons|findings|factors|questions)\b"
    r"|[个大](?:原因|方面|要点|步骤|建议|因素)",
    re.IGNORECASE,
)
_RANGE = re.compile(r"\s?(?:[-–—~至到]|to|and)\s?[$€£¥]?")
_ENUMERATOR = re.compile(r"(?<![\w)])\(\d\d?\)|(?<=[\s:;])\d\d?[)、]", re.ASCII)
_CONTEXT = 24
_LONGEST = 64


def find_figures(text: str) -> list[Figure]:
    """In the order of the text."""
    text = narrow(text)
    dates = [
        Figure(text[start:end].rstrip("."), start, end, days=days, doubtful=days[0].year is days[0].day is None)
        for start, end, days in find_dates(text)
    ]
    rest = list(text)
    for date in dates:
        rest[date.start : date.end] = " " * (date.end - date.start)
    numbers = list(_numbers(_ENUMERATOR.sub(blank, _NO_FIGURES.sub(blank, "".join(rest)))))
    for index in range(len(numbers) - 1):
        first, second = numbers[index : index + 2]
        if _RANGE.fullmatch(text, first.end, second.start):
            numbers[index : index + 2] = _range(first, second)
    for share in _FRACTION.finditer(text):
        value = Decimal(_FRACTIONS.get(share[0].lower(), 50))
        numbers.append(Figure(share[0], *share.span(), (value,), unit="%", doubtful=True))
    return sorted([*dates, *numbers], key=lambda figure: figure.start)


def _range(first: Figure, second: Figure) -> tuple[Figure, Figure]:
    """The first figure of "3 to 5 million" or "10-15%" shares the second's scale and unit."""
    if first.is_year and len(second.text) == 2:
        return first, replace(second, doubtful=True)
    if first.scale == 1 and not first.is_year and first.unit in ("", second.unit or first.unit):
        values = dict.fromkeys((first.values[0] * second.scale, *first.values))
        first = replace(first, values=tuple(values), unit=first.unit or second.unit)
    return first, second


def _numbers(text: str) -> Iterator[Figure]:
    for match in _NUMBER.finditer(text):
        if len(match[0]) <= _LONGEST and (figure := (_written if match["digits"] else _spelled)(text, match)):
            yield _with_surroundings(text, figure)


def _written(text: str, match: re.Match[str]) -> Figure | None:
    (start, end), digits = match.span(), re.sub(r"[^\d.]", "", match["digits"])
    before = text[max(0, start - _CONTEXT) : start]
    priced = any(sign.search(before) for sign in _BEFORE.values())
    if digits[0] == "." and before[-1:].strip() and not priced:  # a full stop with no space after it
        start, digits, before = start + 1, digits[1:], before + "."
    if re.search("[A-Za-z]$", before) and not priced:
        return None
    number, scale = Decimal(digits + (match["exponent"] or "")), Decimal(1)
    values: tuple[Decimal, ...] = (number,)
    if places := re.sub(r"[\s多余]", "", match["places"] or ""):
        values = (numerals.chinese_value(digits + places),)
        scale = Decimal(1) if re.search(r"\d", places) else numerals.chinese_value("1" + places)
    elif word := _SCALE.match(text, end):
        end, scale = word.end(), Decimal(_SCALES[word[1].lower()] if word[1] else _LETTER_SCALES[word[2].lower()])
        values = (number * scale,) if word[1] or priced else (number * scale, number)
    doubtful = bool(
        _LABELLED.search(before) or _NOT_A_COUNT.match(text, end) or (number <= 10 and _OWN_PARTS.match(text, end))
    )
    if re.match("[A-Za-z]", text[end : end + 1]) and not (doubtful or _MEASURE.match(text, end) or _unit(text, end)):
        return None
    doubtful |= (
        scale == 1 and "," not in match[0] and bool(_NAMED.search(before)) and not _unit(text, end) and not priced
    )
    doubtful |= bool(re.match(r"0\d\d|\d{3}-\d{4}\b", text[start : start + 9]))  # a code, or a phone number
    if re.search(r"(?:^|[\s(:=\[，$€£¥为]|[^\x00-\x7f年月日万亿元])-$", before):
        start, values = start - 1, tuple(-value for value in values)
    precision = Decimal(1).scaleb(int(number.as_tuple().exponent)) * scale
    return Figure(text[start:end], start, end, values, precision=precision, scale=scale, doubtful=doubtful)


def _spelled(text: str, match: re.Match[str]) -> Figure | None:
    (start, end), words = match.span(), match[0]
    before = text[max(0, start - _CONTEXT) : start]
    if match["english"]:
        value = numerals.english_value(words)
        certain: object = (value > 12 and not words.lower().startswith("a")) or _PERCENT.match(text, end)
    else:
        value, counted = numerals.chinese_value(words), _ZH_MEASURE.match(text, end)
        if text[end : end + 1] == "成" and len(words) == 1:
            return Figure(words + "成", start, end + 1, (value * 10,), precision=Decimal(10), unit="%", doubtful=True)
        if len(words) == 1 and not (counted or before.endswith("百分之")):
            return None
        # Two digits in a row are a guess (三四十) or a name (十四五), unless they spell a year.
        regular = not re.search("[一二两三四五六七八九]{2}", words.partition("点")[0]) or 1900 < value < 2100
        certain = regular and (
            before.endswith("百分之") or (counted and value > 12 and before[-1:] not in tuple("几数第"))
        )
    step = Decimal(1).scaleb(int(value.normalize().as_tuple().exponent))
    return Figure(
        words, start, end, (value,), precision=step if value >= 100 else min(step, Decimal(1)), doubtful=not certain
    )


def _unit(text: str, end: int) -> tuple[str, int] | None:
    if percent := _PERCENT.match(text, end):
        return "%", percent.end()
    return next(((sign, end) for sign, names in _AFTER.items() if names.match(text, end)), None)


def _with_surroundings(text: str, figure: Figure) -> Figure:
    if part := _HUNDREDTHS.match(text, figure.end):
        values, words = (figure.values[0] / 100, *figure.values), text[figure.start : part.end()]
        unit = "" if "cent" in part[0] else "%"
        return replace(
            figure,
            text=words,
            end=part.end(),
            values=values[: 1 if unit else 2],
            precision=figure.precision / 100,
            unit=unit,
        )
    start, before = figure.start, text[max(0, figure.start - _CONTEXT) : figure.start]
    priced = next((sign for sign, names in _BEFORE.items() if names.search(before)), figure.unit)
    unit, end = (None if priced else _unit(text, figure.end)) or (priced, figure.end)
    if before.endswith("百分之"):
        unit, start = "%", start - 3
    after = _HEDGE_AFTER.match(text, end)
    hedge = next((name for name, words in _HEDGES.items() if words.search(before)), after and after.lastgroup)
    hedge = "over" if re.search("[多余]", figure.text) else hedge or ""
    doubtful = figure.doubtful and (unit != "%" or figure.unit == "%")
    return replace(figure, text=text[start:end], start=start, end=end, unit=unit, hedge=hedge, doubtful=doubtful)
