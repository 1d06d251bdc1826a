"""Tells numbers that state no fact from figures: those that name a thing, or talk about the text itself."""

import re

from otel_agents._provenance.prose.dates import MONTH_NAME

_PARTS_OF_A_TEXT = (
    r"table|fig(?:ure|\.)|section|chapter|step|page|pp?\.|para(?:graph|\.)?|part|appendix|item|no\.|version|phase|"
    r"passage|doc(?:ument)?|source|excerpt|snippet|chunk|context|reference|option|method|example|question|tip|"
    r"(?:search\s)?result|(?:foot)?note|review(?:er)?|exhibit|slide"
)
_LABELLED = re.compile(
    rf"(?:\b(?i:{_PARTS_OF_A_TEXT})s? ?(?:\d\d?(?:,|,? and|,? or| &|\s?[-–])\s?){{0,6}}"
    r"|[第#§¶]\s?|(?<![代发试意企])[图表]\s?|(?:步骤|段落|文档|资料|方案)\s?|[A-Za-z][-_]|\d/)$"
)
_NAMED = re.compile(
    rf"(?:[a-z,]\s(?!{MONTH_NAME}|[A-Z][a-z]+day )[A-Z][A-Za-z]+|"
    r"\b[A-Za-z]+[A-Z][A-Za-z]*|[^\x00-\x7f]\s?[A-Z][a-z]+) $"
)
# These name a thing in the world, so a wrong number sends the reader to the wrong one.
_IDENTIFIED = re.compile(
    r"\b(?:line|form|order|invoice|ticket|case|account|booking|flight|gate|seat|room|suite|route|highway|box|port|"
    r"article|rule)(?:\s(?:no\.|number|id))?\s?#?$",
    re.IGNORECASE,
)
_NOT_A_COUNT = re.compile(
    r"(?:(?<!\d\d)(?:st|nd|rd)|'s|(?<=0)s)\b|(?:st|nd|rd|th)[ -](?:century|quarter|step)|/\d|\s?(?:年代|世纪|季度)"
    r"|(?<!\d{3})(?<!\.\d)(?<!\.\d\d)点(?!\d)",
    re.IGNORECASE,
)
_RANKED = re.compile(r"\s?(?:分钟|[届名位轮次场号天局批])")
# A text that counts its own parts, as in "3 takeaways", takes that number from no source.
_OWN_PARTS = re.compile(
    r"\s(?:(?:key|main|simple|easy|given|provided)\s)?(?:takeaways|reasons|steps|ways|things|tips|lessons|findings|"
    r"factors|questions|sources|results|options|passages|documents|bullet points)\b"
    r"|[个大](?:原因|方面|要点|步骤|建议|因素)",
    re.IGNORECASE,
)
_LENGTH = re.compile(r"(?:\s?(?:[-–]|to)\s?\d{1,4})?(?:[ -](?:word|character|sentence|paragraph)s?\b|个?字)", re.I)
_SELF = re.compile(
    r"\b(?:summar|overview|here(?:['’]s| is| are)|answer|respon|recap|word count)|摘要|总结|概[括述]", re.I
)
_TOP_OF_A_SCALE = re.compile(
    r"(?:\d(?:[ -]?(?:stars?|points?))?\)? out of (?:a possible )?|scale of (?:[01] to )?|满分)$"
)
_SCALE_FOLLOWS = re.compile(r"[ -](?:point|star) scale|分制|(?<=scale of [01]) to \d")
_RATING = re.compile(r"\b(?:rat(?:ing|ed|es)|stars?|scor\w+|scale|g[ai]ve[sn]?)\b|分", re.IGNORECASE)
_OUT_OF = re.compile(r"/(?:5|10|100)\b(?!/)")
# What follows shows it to be a count, whatever comes before: "As a result 85 people", "In Florida 45 homes were".
_COUNTED = re.compile(r"\s(?:people\b|[a-z]+s\s(?:were|are|have|had)\b)")
# The digits of an id such as #48213 or ORD-77120, which COVID-19 and ISO-9001 do not reach.
_LONG_ID = 5
_CONTEXT, _SENTENCE = 48, 120


def is_label(text: str, start: int, end: int, *, is_plain: bool) -> bool:
    """Whether the digits here are no figure. `is_plain` means that they have no scale, currency or percent sign."""
    before, digits = text[max(0, start - _CONTEXT) : start], text[start:end]
    if len(digits) >= _LONG_ID and digits.isdigit() and before.endswith(("#", "-")):
        return False
    around = text[max(0, start - _SENTENCE) : end + _SENTENCE]
    if _OUT_OF.match(text, end) and _RATING.search(around):
        return False
    if _NOT_A_COUNT.match(text, end) or re.match(r"0\d\d|\d{3}-\d{4}\b", text[start : start + 9]):
        return True
    if _IDENTIFIED.search(before):
        return len(digits) == 1  # "Flight 1" and "Flight 2" only order a list
    if before.endswith("第") and _RANKED.match(text, end):
        return False
    if _COUNTED.match(text, end) and before.endswith(" ") and digits != "1":
        return False
    if label := _LABELLED.search(before):
        # In "the results 4,812 people saw", the word is no label.
        return not label[0][:1].isalpha() or (is_plain and len(digits.partition(".")[0]) < 4) or label[0][-1] in "-_"
    if not is_plain or "," in digits:
        return False
    if _LENGTH.match(text, end):
        return bool(_SELF.search(around)) or (before.endswith("(") and len(around) < _SENTENCE + 20)
    if _SCALE_FOLLOWS.match(text, end) or (digits in ("5", "5.0", "10", "100") and _is_top(before, around)):
        return True
    return bool(_NAMED.search(before) or (len(digits) < 2 + (digits == "10") and _OWN_PARTS.match(text, end)))


def _is_top(before: str, around: str) -> bool:
    return bool(_TOP_OF_A_SCALE.search(before) and _RATING.search(around))
