"""Finds the numbers and dates in a text, by their value."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from decimal import Decimal

from otel_agents._provenance.prose import numerals
from otel_agents._provenance.prose.clocks import find_clocks
from otel_agents._provenance.prose.dates import Day, find_dates
from otel_agents._provenance.prose.labels import is_label
from otel_agents._provenance.prose.text import blank, blank_spans, narrow
from otel_agents._provenance.prose.units import Measure, currency_at, currency_before, measure_at


@dataclass(frozen=True, slots=True)
class Figure:
    text: str
    start: int
    end: int
    #: What a number may mean, the likeliest first: "5m" is five metres or five million. A date or time has none.
    values: tuple[Decimal, ...] = ()
    days: tuple[Day, ...] = ()
    #: What a time of day may mean, in minutes after midnight.
    minutes: tuple[int, ...] = ()
    #: The worth of its last written digit, and what its digits were multiplied by.
    precision: Decimal = Decimal(1)
    scale: Decimal = Decimal(1)
    #: "%", a currency's sign, or "".
    unit: str = ""
    measure: Measure | None = None
    #: The start of the next word, which may be what it counts.
    noun: str = ""
    #: "about", "nearly", "over", "under" or "".
    hedge: str = ""
    #: 1 for a rise, -1 for a fall, or 0.
    trend: int = 0
    #: It may be no figure at all, like the numbers in "one of them", "GPT-4" and "Table 2".
    doubtful: bool = False
    #: The other number of a range or a score.
    partner: Decimal | None = None
    #: Like the 3 of "won 3-2", which means nothing without its partner.
    is_score: bool = False

    @property
    def is_article(self) -> bool:
        """Like "one of" and 一个, which count nothing."""
        return self.doubtful and self.text.lower() in ("one", "一")

    @property
    def is_ordinal(self) -> bool:
        """Like "the 12th" and 12日, which may be a day of the month."""
        return self.noun in ("st", "nd", "rd", "th", "日", "号")

    def __str__(self) -> str:
        name = self.measure.name if self.measure else ""
        return self.text if self.text.endswith(name) else f"{self.text} {name}"

    def is_same_as(self, other: "Figure") -> bool:
        units_agree = not (self.measure and other.measure) or self.measure.agrees_with(other.measure)
        return units_agree and (self.values, self.days, self.minutes) == (other.values, other.days, other.minutes)

    @property
    def is_money(self) -> bool:
        return self.unit not in ("", "%")

    @property
    def is_year(self) -> bool:
        is_bare = len(self.text) == 4 and not (self.unit or self.measure)
        return is_bare and bool(self.values) and 1500 <= self.values[0] < 2200

    @property
    def significant_digits(self) -> int:
        return len(self.values[0].normalize().as_tuple().digits)


def last_place(value: Decimal) -> Decimal:
    """The worth of the last digit that is not 0: 100 for 4,200."""
    return Decimal(1).scaleb(int(value.normalize().as_tuple().exponent))


_DIGITS = r"\d{1,3}(?:(?:,\d\d){1,8},\d{3}|(?:[,'’\u00a0\u202f\u2009]\d{3}){1,12})(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?|\.\d+"
# Forms that can only have a decimal comma, or points between thousands. Four groups of three may be an IP address.
_EUROPEAN = (
    r"(?<![\d.,])(?:[1-9]\d{0,2}(?:[. \u00a0\u202f]\d{3}){1,6},\d\d?|[1-9]\d{0,2}(?:\.\d{3}){2}(?:\.[3-9]00|\.000)?"
    r"|\d{1,9},\d\d?(?=\s?(?:[%€]|(?i:eur|percent|[mb]illion|mio|mrd)))|(?<=€)\d{1,9},\d\d?)(?!\d|[.,]\d)"
)
_PLACES = "[百千万萬亿億]"
_NUMBER = re.compile(
    rf"(?<!\d)(?P<digits>(?P<european>{_EUROPEAN})|{_DIGITS})(?P<exponent>[eE][+-]?\d\d?\b)?"
    rf"(?P<places>\s?[多余]?(?!千[米克瓦卡兆焦升]|百分|千分){_PLACES}{{1,3}}(?:\d{{1,4}}{_PLACES}{{1,2}}){{0,3}}(?:\d(?![\d\w]))?)?"
    rf"|(?P<english>(?i:{numerals.ENGLISH}))|(?P<chinese>{numerals.CHINESE})"
)
_NO_FIGURES = re.compile(
    r"(?:https?://|www\.)[!-~]+|(?<![\w.+-])[\w.+-]{1,64}@[\w-]+\.[\w.]+|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"
    r"|(?<![\w-])[\w-]{1,64}\.(?:md|txt|pdf|csv|json|html?|docx?|xlsx?|py)\b"
    rf"|(?<![\d.])(?!{_EUROPEAN})\d+(?:\.\d+){{2,}}",
    re.ASCII,
)
_SCALES = {**numerals.ENGLISH_SCALES, "lakh": 10**5, "crore": 10**7, "mn": 10**6, "bn": 10**9, "tn": 10**12}
_SCALES |= {"mil": 10**6, "mln": 10**6, "mio": 10**6, "bln": 10**9, "mrd": 10**9}
_LETTER_SCALES = {"k": 10**3, "m": 10**6, "b": 10**9, "t": 10**12, "mm": 10**6, "w": 10**4}
_SCALE = re.compile(
    rf"[\s-]?({'|'.join(_SCALES)})(?![a-z])|([kmbt]|(?-i:MM|w))(?![a-z\d/²³])", re.IGNORECASE | re.ASCII
)
_PERCENT = re.compile(r"\s?(?:%|per\s?cent(?:age(?:\spoints?)?)?\b|pct\b|pp\b|个百分点)", re.IGNORECASE)
_HUNDREDTHS = re.compile(r"\s?(?:basis points?\b|cents?\b|个基点)")
_GLUED = re.compile(r"(?!(?:x|st|nd|rd|th)\b)[A-Za-z]", re.ASCII)
_SUFFIX = re.compile(r"[A-Za-z]{1,4}(?![A-Za-z\d])")
_ZH_MEASURE = re.compile(
    "[多余]?(?:[人名个家元台辆吨件次户位倍年天岁项份所座条款种笔米场部艘架例起枚只支张套间栋层票届篇本头株棵亩斤克秒]"
    "|[美欧日港]元|公[里斤顷]|小时|分钟|英镑|平方|立方|千[米克瓦])"
)
_HEDGES = {
    hedge: re.compile(rf"(?:{words})\s?(?:US)?[$€£¥]?(?:百分之)?$", re.IGNORECASE)
    for hedge, words in (
        ("nearly", r"\b(?:nearly|almost|close to)|近"),
        ("under", r"\b(?:under|below|(?:less|fewer) than|up to)|不到|不足|低于|不超过|<"),
        ("over", r"\b(?:over|above|more than|at least|exceed(?:s|ed|ing)?|topp(?:ed|ing))|超过?|逾|突破|至少|高于|>"),
        ("about", r"\b(?:about|around|roughly|approx(?:imately|\.)|some|circa|estimated)|约[为有]?|大概|[~≈]"),
    )
}
_NEAR_A_TIME = re.compile(r"(?:\b(?:about|around|roughly|approximately|after|before|nearly|by)|[约~])\s?$", re.I)
_HEDGE_AFTER = re.compile(r"(?P<over>[多余+]|\D?以上)|(?P<about>\D{0,2}(?:左右|上下))")
_TREND = re.compile(
    r"(?:(?P<rise>\b(?:(?<!ma[dk]e )(?<!makes )up|r[io]se[sn]?|gr[eo]w(?:n|s|th)?|"
    r"(?:increas|gain|jump|climb|surg)(?:e[ds]?|s)?)"
    r"|增[长加]|上[升涨]|提[高升])"
    r"|\b(?:down|f[ae]ll(?:en|s)?|shrank|cut|(?:decreas|declin|dropp?|dipp?|slipp?|reduc)(?:e[ds]?|s)?)"
    r"|下[降跌滑]|减少|降低)"
    r"(?: by| of|了)?\s?(?:about |nearly |[约近])?(?:[$€£¥]|百分之)?$",
    re.IGNORECASE,
)
_NOUN = re.compile(r"\s?([A-Za-z]{1,4}|[\u3400-\u9fff])")
_RANGE = re.compile(r"\s?(?:[-–—~至到]|to|and)\s?[$€£¥]?")
_SCORE = re.compile(r"\s?[:比∶]\s?|(?P<dash>[-–])")
_ENUMERATOR = re.compile(r"(?<![\w)])\(\d\d?\)|(?<=[\s:;])\d\d?[)、]", re.ASCII)
_CONTEXT = 24
_LONGEST = 64
_HUNDREDTH = Decimal("0.01")


def find_figures(text: str) -> list[Figure]:
    """In the order of the text."""
    text = narrow(text)
    dates = [
        Figure(found[0].rstrip("."), *found.span(), days=days, doubtful=_is_vague(found[0], days[0]))
        for found, days in find_dates(text)
    ]
    times = [
        Figure(text[start:end].rstrip("."), start, end, minutes=minutes, hedge=_roughly(text, start), doubtful=doubtful)
        for start, end, minutes, doubtful in find_clocks(text)
    ]
    rest = _ENUMERATOR.sub(blank, _NO_FIGURES.sub(blank, _without(text, (*dates, *times))))
    fractions = [
        _with_surroundings(rest, Figure(found[0], *found.span(), (value,), precision=_HUNDREDTH, doubtful=doubtful))
        for found, value, doubtful in numerals.find_fractions(rest)
    ]
    numbers = list(_numbers(_without(rest, [each for each in fractions if each.text != "half"])))
    for index in range(len(numbers) - 1):
        first, second = numbers[index : index + 2]
        if _is_score(text, first, second):
            numbers[index : index + 2] = _paired(first, second, is_score=True)
        elif _RANGE.fullmatch(text, first.end, second.start):
            numbers[index : index + 2] = _range(first, second)
    for share, value in numerals.find_shares(text):
        numbers.append(Figure(share[0], *share.span(), (value,), unit="%", doubtful=True))
    for word, value in numerals.find_ordinals(text):
        numbers.append(Figure(word[0], *word.span(), (value,), doubtful=True))
    return sorted([*dates, *times, *fractions, *numbers], key=lambda figure: figure.start)


def _without(text: str, figures: Iterable[Figure]) -> str:
    return blank_spans(text, ((each.start, each.end) for each in figures))


def _is_vague(written: str, day: Day) -> bool:
    """A month alone, in words: 一月 is also "one month"."""
    return day.year is day.day is None and not written[0].isdigit()


def _roughly(text: str, start: int) -> str:
    return "about" if _NEAR_A_TIME.search(text, max(0, start - _CONTEXT), start) else ""


def _range(first: Figure, second: Figure) -> tuple[Figure, Figure]:
    """The first figure of "3 to 5 million" or "10-15%" shares the second's scale and unit."""
    if first.is_year and len(second.text) == 2:
        return first, replace(second, doubtful=True)
    if first.scale == 1 and not first.is_year and first.unit in ("", second.unit or first.unit):
        values = dict.fromkeys((first.values[0] * second.scale, *first.values))
        first = replace(first, values=tuple(values), unit=first.unit or second.unit, measure=second.measure)
    return _paired(first, second)


def _paired(first: Figure, second: Figure, *, is_score: bool = False) -> tuple[Figure, Figure]:
    return (
        replace(first, partner=second.values[0], is_score=is_score),
        replace(second, partner=first.values[0], is_score=is_score),
    )


def _is_score(text: str, first: Figure, second: Figure) -> bool:
    """Or a ratio, such as 16:9. With a dash, a range rises and a score falls."""
    mark = _SCORE.fullmatch(text, first.end, second.start)
    if not mark or not all(each.text.isdigit() and len(each.text) < 4 for each in (first, second)):
        return False
    # "Step 1: 2 eggs" and "Week 1: 20" are no scores.
    if first.doubtful or second.measure or (mark[0].endswith(" ") and text.isascii()):
        return False
    return not mark["dash"] or first.values[0] >= second.values[0]


def _numbers(text: str) -> Iterator[Figure]:
    for match in _NUMBER.finditer(text):
        if len(match[0]) <= _LONGEST and (figure := (_written if match["digits"] else _spelled)(text, match)):
            yield _with_surroundings(text, figure)


def _written(text: str, match: re.Match[str]) -> Figure | None:
    digits = match["digits"].replace(".", "").replace(",", ".") if match["european"] else match["digits"]
    (start, end), digits = match.span(), re.sub(r"[^\d.]", "", digits)
    before = text[max(0, start - _CONTEXT) : start]
    priced = currency_before(before)
    if digits[0] == "." and before[-1:].strip() and priced in ("", "INR"):  # a full stop with no space after it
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
    doubtful = is_label(text, start, end, is_plain=scale == 1 and not (priced or _unit(text, end)))
    if _GLUED.match(text, end) and not (doubtful or measure_at(text, end) or _unit(text, end)):
        if not _SUFFIX.match(text, end):
            return None
        doubtful = True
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
        if len(words) == 1 and not (counted or before.endswith("百分之")):
            return None
        # Two digits in a row are a guess (三四十) or a name (十四五), unless they spell a year.
        regular = not re.search("[一二两三四五六七八九]{2}", words.partition("点")[0]) or 1900 < value < 2100
        is_count = counted and value > 12 and not before.endswith(("几", "数", "第"))
        certain = regular and (is_count or before.endswith("百分之"))
    precision = last_place(value) if value >= 100 else min(last_place(value), Decimal(1))
    return Figure(words, start, end, (value,), precision=precision, doubtful=not certain)


def _unit(text: str, end: int) -> tuple[str, int] | None:
    if percent := _PERCENT.match(text, end):
        return "%", percent.end()
    return (sign, end) if (sign := currency_at(text, end)) else None


def _with_surroundings(text: str, figure: Figure) -> Figure:
    start, before = figure.start, text[max(0, figure.start - _CONTEXT) : figure.start]
    trend = _trend(before, figure)
    if part := _HUNDREDTHS.match(text, figure.end):
        end, value = part.end(), figure.values[0] / 100
        unit, values = ("", (value, figure.values[0])) if "cent" in part[0] else ("%", (value,))
        figure = replace(figure, values=values, precision=figure.precision / 100, unit=unit)
        return replace(figure, text=text[start:end], end=end, trend=trend)
    priced = currency_before(before)
    unit, end = (None if priced else _unit(text, figure.end)) or (priced, figure.end)
    if before.endswith("百分之"):
        unit, start = "%", start - 3
    after = _HEDGE_AFTER.match(text, end)
    hedge = next((name for name, words in _HEDGES.items() if words.search(before)), after and after.lastgroup)
    hedge = "over" if re.search("[多余]", figure.text) else hedge or ""
    noun = _NOUN.match(text, end)
    return replace(
        figure,
        text=text[start:end],
        start=start,
        end=end,
        unit=unit,
        measure=None if unit else _measure(text, figure),
        noun=noun[1].lower() if noun else "",
        hedge=hedge,
        trend=trend,
        doubtful=figure.doubtful and unit != "%",
    )


def _measure(text: str, figure: Figure) -> Measure | None:
    if figure.is_year and re.match(r"\s?(?:年|year|s\b)", text[figure.end : figure.end + 5]):
        return None
    # The letter of "1500m" was taken for a scale, but may be the unit.
    return measure_at(text, figure.end - (len(figure.values) > 1 and figure.text.endswith("m")))


def _trend(before: str, figure: Figure) -> int:
    if words := _TREND.search(before):
        return 1 if words["rise"] else -1
    return -1 if figure.values[0] < 0 else int(before.endswith(" +"))


_OTHER_NOTATIONS: dict[re.Pattern[str], Callable[[str], str]] = {
    # 12.000 and 1 200, with thousands marked as in Europe
    re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:[. ]\d{3}){1,6}(?!\d)"): lambda text: re.sub("[. ]", "", text),
    # 3,5 with a decimal comma
    re.compile(r"(?<![\d.,])\d{1,12},\d{1,6}(?![\d]|[.,]\d)"): lambda text: text.replace(",", "."),
    # FY24, '24 and 2023-24
    re.compile(r"(?:(?<=FY)|(?<=FY )|(?<= ['’])|(?<=20\d\d[-–/]))\d\d(?![\d/-])"): lambda text: f"20{text}",
    # ORD88213 and FY2024
    re.compile(r"(?<=[A-Z]{2})\d{2,18}(?![\da-zA-Z])"): str,
}
_FIELD = re.compile(r"(?<![\d.])\d{1,18}(?:\.\d{1,18})?")
# In prose, a space follows every comma that is not inside a number.
_CSV = re.compile(r"[A-Za-z],[A-Za-z\d]|\d,[A-Za-z]|[\[(]\d{1,18},\d|\n\d{1,18},\d[\d,.]{0,200}\r?\n")
Reading = tuple[re.Match[str], Decimal]


def other_readings(text: str) -> Iterator[Reading]:
    """What digits may also mean, where their notation is in doubt."""
    text = narrow(text)
    for form, read in _OTHER_NOTATIONS.items():
        yield from ((found, Decimal(read(found[0]))) for found in form.finditer(text))
    if _CSV.search(text):
        yield from ((found, Decimal(found[0])) for found in _FIELD.finditer(text))
