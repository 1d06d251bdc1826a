"""Numbers and shares written in English or Chinese words."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal

_UNITS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_SMALL = {word: value for value, word in enumerate(f"{_UNITS} seventeen eighteen nineteen".split())}
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_SMALL.update((word, 20 + 10 * index) for index, word in enumerate(_TENS))
ENGLISH_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}

_WORD, _SCALE = "|".join(_SMALL), "|".join(ENGLISH_SCALES)
_GROUP = rf"(?:(?:{'|'.join(_TENS)})[- ](?:{'|'.join(list(_SMALL)[1:10])})|{_WORD})\b"
_SCALES = rf"(?:\s(?:{_SCALE}|dozen)\b){{1,2}}"
_FIRST = rf"{_GROUP}(?:\sand\sa\shalf\b|\spoint\s(?:{'|'.join(list(_SMALL)[:10])})\b)?"
ENGLISH = rf"\b(?:(?:{_FIRST}|(?:half\s)?an?){_SCALES}(?:\s(?:and\s)?{_GROUP}(?:{_SCALES})?){{0,6}}|{_FIRST})"

CHINESE_DIGITS = {**{digit: value for value, digit in enumerate("零一二三四五六七八九")}, "〇": 0, "两": 2, "兩": 2}
# The forms that are used on invoices and in contracts.
CHINESE_DIGITS |= {digit: value for value, digit in enumerate("壹贰叁肆伍陆柒捌玖", 1)}
CHINESE_PLACES = {"十": 10, "百": 100, "千": 1000, "万": 10**4, "萬": 10**4, "亿": 10**8, "億": 10**8}
CHINESE_PLACES |= {"拾": 10, "佰": 100, "仟": 1000}
_DIGIT, _PLACE = "".join(CHINESE_DIGITS), "".join(CHINESE_PLACES)
CHINESE = rf"[{_DIGIT}十][{_DIGIT}{_PLACE}]{{0,24}}(?:点[{_DIGIT}]{{1,6}}[{_PLACE}]{{0,2}})?"
_CHINESE_PART = re.compile(rf"([\d.]+|[{_DIGIT}点]+)|([{_PLACE}])")


def english_value(words: str) -> Decimal:
    total = group = Decimal(0)
    for word in re.findall(r"point \w+|\w+", " ".join(words.lower().split()).replace("and a half", "point five")):
        if word in ("hundred", "dozen"):
            group *= ENGLISH_SCALES.get(word, 12)
        elif word.startswith("point "):
            group += Decimal(_SMALL.get(word[6:], 0)) / 10
        elif word in ENGLISH_SCALES:
            total, group = total + group * ENGLISH_SCALES[word], Decimal(0)
        elif word == "half":
            group = Decimal("-0.5")  # the "a" that follows adds one
        elif word != "and":
            group += _SMALL.get(word, 1)
    return total + group


def chinese_value(text: str) -> Decimal:
    """Also of mixed forms, such as 3亿5000万."""
    total = group = number = Decimal(0)
    place = 1
    for digits, mark in _CHINESE_PART.findall(text):
        if digits:
            number = Decimal("".join(str(CHINESE_DIGITS.get(each, each)) for each in digits).replace("点", "."))
            place = place if len(digits) == 1 else 1
            continue
        place = CHINESE_PLACES[mark]
        if place < 10**4:
            group += (number or 1) * place
        elif place > total:
            total, group = (total + group + number) * place, Decimal(0)
        else:
            total, group = total + (group + number) * place, Decimal(0)
        number = Decimal(0)
    # A last digit alone takes the next lower place: 一万二 is 12,000.
    return total + group + number * max(1, place // 10)


_PARTS = {"third": 3, "quarter": 4, "fifth": 5, "tenth": 10}
_FIXED = {"half": 50, "halved": 50, "一半": 50, "半数": 50, "减半": 50, "doubled": 100, "tripled": 200}
_FIXED |= dict.fromkeys(("一倍", "翻倍", "翻番"), 100)
_ENGLISH_COUNT, _CHINESE_COUNT = "one|two|three|four|five|six|seven|eight|nine|ten", "[一二两三四五六七八九十]"
_SHARE = re.compile(
    r"(?P<fixed>\b(?:(?<!first )(?<!second )half(?= of| the)|(?:halved|doubled|tripled)\b)|一[半倍]|半数|减半|翻[倍番])"
    rf"|\b(?P<count>a|{_ENGLISH_COUNT})[ -](?P<part>{'|'.join(_PARTS)})s?(?: of\b|(?<=thirds))"
    rf"|\b(?P<some>{_ENGLISH_COUNT}) (?:in|out of) (?:every )?(?P<all>{_ENGLISH_COUNT})\b"
    rf"|(?P<whole>{_CHINESE_COUNT})分之(?P<of>{_CHINESE_COUNT})"
    rf"|(?<![\d.])(?<!{_CHINESE_COUNT})(?P<tenths>{_CHINESE_COUNT}|\d)(?:成(?P<more>{_CHINESE_COUNT})?|(?P<off>{_CHINESE_COUNT}|\.\d)?折)",
    re.IGNORECASE,
)


def find_shares(text: str) -> Iterator[tuple[re.Match[str], Decimal]]:
    """Shares and multiples such as "two-thirds", "one in four" and 八折, as percentages."""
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


_FRACTION = re.compile(
    r"(?<![\w.,/$])(?:(?P<whole>\d\d?)(?:[ -]| and )?)??"
    r"(?:(?<!\d)(?P<over>[1-7])\s?[/⁄]\s?(?P<under>[2348]|16)|(?P<sign>[¼-¾⅓-⅞]))"
    r"(?![\d/%]|[.,]\d)|\bhalf(?= an? )"
)
_MEASURED = re.compile(r"[\s-]?(?:cup|t(?:ea|able)spoon|tb?sp|inch|pound|lb|ounce|oz|mile|hour|gallon)", re.IGNORECASE)


def find_fractions(text: str) -> Iterator[tuple[re.Match[str], Decimal, bool]]:
    """Such as "1 1/2" and ¾, each with whether it may be a date or a score instead, for want of a unit."""
    for found in _FRACTION.finditer(text):
        part = int(found["over"]) / int(found["under"]) if found["over"] else unicodedata.numeric(found["sign"] or "½")
        if part < 1:
            yield found, int(found["whole"] or 0) + Decimal(f"{part:.2f}"), not _MEASURED.match(text, found.end())


_ORDINALS = "fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth fourteenth fifteenth sixteenth"
_ORDINAL_VALUES = {
    word: Decimal(value)
    for value, word in enumerate(f"{_ORDINALS} seventeenth eighteenth nineteenth twentieth".split(), 4)
}
_ORDINAL = re.compile(rf"\b(?:{'|'.join(_ORDINAL_VALUES)})\b(?! of)", re.IGNORECASE | re.ASCII)


def find_ordinals(text: str) -> Iterator[tuple[re.Match[str], Decimal]]:
    """From "fourth" on. The first three mostly order a text's own points."""
    return ((found, _ORDINAL_VALUES[found[0].lower()]) for found in _ORDINAL.finditer(text))
