"""Units of measure and currencies, as they stand beside a number."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple


class Measure(NamedTuple):
    dimension: str
    #: Its size in the dimension's base unit. Several if usage varies, as for a ton or a gigabyte.
    sizes: tuple[Decimal, ...]
    offset: Decimal
    #: As it was written.
    name: str = ""

    def agrees_with(self, other: "Measure") -> bool:
        return self.dimension == other.dimension and not set(self.sizes).isdisjoint(other.sizes)

    def convert(self, value: Decimal, to: "Measure") -> Iterator[Decimal]:
        if self.dimension == to.dimension:
            yield from ((value + self.offset) * a / b - to.offset for a in self.sizes for b in to.sizes)


# A speed or a rate goes by its first part: 60 mph is 60 miles.
_TABLE = {
    "length": "1e-3 mm millimeter millimetre 毫米; 1e-2 cm centimeter centimetre 厘米; 1 m meter metre 米;"
    "1e3 km kph kilometer kilometre 公里 千米; .0254 inch inches 英寸; .3048 ft foot feet 英尺; .9144 yard;"
    "1609.344 mi mph mile 英里",
    "area": "1 m² m2 sqm square_meter square_metre 平方米; 1e6 km² km2 square_kilometer square_kilometre 平方公里;"
    "1e4 ha hectare 公顷; 4046.86 acre 英亩; 666.6667 亩; .092903 sq_ft square_foot square_feet; 2589988 square_mile",
    "volume": "1e-3 ml milliliter millilitre 毫升; 1 l liter litre 升; 3.78541/4.54609 gallon; 1e3 m³ 立方米;"
    ".00492892 tsp teaspoon; .0147868 tbsp tablespoon; .946353/1.13652 quart; .473176/.568261 pint",
    "mass": "1e-3 mg milligram 毫克; 1 g gram 克; 1e3 kg kilo kilogram 公斤 千克; 500 斤; 1e6 tonne metric_ton 吨;"
    "1e6/907185 ton; 453.592 lb pound 磅; 28.3495 oz ounce",
    "time": "1e-9 ns nanosecond; 1e-6 µs μs microsecond 微秒; 1e-3 ms msec millisecond 毫秒; 1 s sec second 秒;"
    "60 min minute 分钟; 3600 h hr hour 小时 个小时; 86400 d day 天; 604800 week 周 个星期;"
    "2592000/2628000 month 个月; 31536000 yr year 年",
    "data": "1 byte 字节; 1e3/1024 kb kib kilobyte; 1e6/1048576 mb mib megabyte; 1e9/1073741824 gb gib gigabyte;"
    "1e12/1099511627776 tb tib terabyte; 1e15/1125899906842624 pb pib petabyte;"
    "125 kbit kbps kilobit; 125e3 mbit mbps megabit; 125e6 gbit gbps gigabit; 125e9 tbit tbps terabit",
    "power": "1 watt 瓦; 1e3 kw kilowatt 千瓦; 1e6 mw megawatt 兆瓦; 1e9 gw gigawatt 吉瓦",
    "energy": "1 wh; 1e3 kwh kilowatt_hour 千瓦时; 1e6 mwh megawatt_hour 兆瓦时; 1e9 gwh gigawatt_hour; 1e12 twh",
    "frequency": "1 hz; 1e3 khz; 1e6 mhz; 1e9 ghz",
    "temperature": "9 °c ℃ degrees_celsius 摄氏度; 5 °f ℉ degrees_fahrenheit 华氏度",
}
_MEASURES = {
    name.replace("_", " "): Measure(dimension, tuple(map(Decimal, sizes.split("/"))), Decimal(-32 * ("°f" in names)))
    for dimension, units in _TABLE.items()
    for sizes, *names in map(str.split, units.split(";"))
    for name in names
}
_NAMES = "|".join(
    # 5G and 3D are names, and 5M is a scale. Only a word takes a plural.
    f"(?-i:{name})" if len(name) == 1 else name.replace(" ", "[ -]") + "s?" * (name[-1] != "s")
    for name in sorted(_MEASURES, key=len, reverse=True)
)
_MEASURE = re.compile(rf"[\s-]?[多余]?({_NAMES})(?:(?<![a-z])|(?![a-z]))", re.IGNORECASE)

# A sign that several currencies share agrees with each of them.
_CURRENCIES = {
    "HKD": r"HK\$|HKD|港[元币]",
    "AUD": r"AU?\$|AUD|澳元",
    "CAD": r"CA?\$|CAD|加元",
    "USD": r"US\$|USD|US\sdollars?|美元",
    "$": r"\$|dollars?",
    "€": "€|EUR|[Ee]uros?|欧元",
    "£": "£|GBP|英镑",
    "CHF": "CHF",
    "INR": r"₹|INR|Rs\.?|rupees?",
    "JPY": "JPY|yen|日元",
    "CNY": "RMB|CNY|yuan|人民币|元",
    "¥": "[¥￥]",
}
_SHARED = {"$": ("USD", "HKD", "AUD", "CAD"), "¥": ("JPY", "CNY")}
_ANY_CURRENCY = "|".join(f"({names})" for names in _CURRENCIES.values())
# 元 and 英镑 follow their amount: in "100元 200人", 200 is no price.
_BEFORE = re.compile(rf"(?:{_ANY_CURRENCY})(?<![a-z]{{3}})(?<!元)(?<!英镑)\s?-?$")
_AFTER = re.compile(rf"(?:(?<=Mio|Mrd)\.)?\s?[多余]?(?:{_ANY_CURRENCY})(?![\dA-Za-z])")
_ANYWHERE = re.compile(rf"(?<![A-Za-z])(?:{_ANY_CURRENCY})(?![A-Za-z]{{3}})")
_SIGNS = ("", *_CURRENCIES)


def measure_at(text: str, at: int) -> Measure | None:
    if found := _MEASURE.match(text, at):
        name = found[1].lower().replace("-", " ")
        if known := _MEASURES.get(name) or _MEASURES.get(name[:-1]):
            return known._replace(name=found[1])
    return None


def currency_before(before: str) -> str:
    found = _BEFORE.search(before, len(before) - 6)
    return _SIGNS[found.lastindex or 0] if found else ""


def currency_at(text: str, at: int) -> str:
    found = _AFTER.match(text, at)
    return _SIGNS[found.lastindex or 0] if found else ""


def currencies_in(text: str) -> frozenset[str]:
    return frozenset(_SIGNS[found.lastindex or 0] for found in _ANYWHERE.finditer(text))


def may_exchange(first: str, second: str, rate: Decimal) -> bool:
    """Whether one currency could be worth this many of another. Actual rates are not known."""
    limit = 200 if {first, second} & {"JPY", "INR", "¥"} else 12 if {first, second} & {"CNY", "HKD"} else Decimal("2.5")
    return rate * limit > 1 and rate < limit


def same_unit(first: str, second: str) -> bool:
    return first == second or first in _SHARED.get(second, ()) or second in _SHARED.get(first, ())
