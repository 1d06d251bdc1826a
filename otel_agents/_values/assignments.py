"""Finds the value that a text gives to a secret's name: in env files, YAML, JSON, code, headers and commands.

Each function takes the text and the index of a separator, and returns the span to mask or None. A value is judged by
its first `PEEK` characters, and is read to its end only if it is masked, so that the work stays linear.
"""

import re
from typing import NamedTuple

from otel_agents._values.extents import (
    BARE,
    BLANK,
    NEWLINE,
    PEEK,
    Extent,
    bare_value,
    bracketed_value,
    end_of,
    generated_value,
    line_end,
    quoted_value,
    yaml_block,
)
from otel_agents._values.secret_names import (
    CONTEXT_NAMES,
    MAX_SECRET_NAME,
    QUERY_IDS,
    QUERY_NAMES,
    Secrecy,
    is_count_name,
    is_location,
    is_only_words,
    is_secret_name,
    looks_generated,
    secrecy_of,
    snake_case,
)

#: What can stand between a name and its separator, as in `env["NAME"] =` or `\"name\":`.
GAP = r"""[ \t"'`\\\]*?]"""
# Matched on the reversed text, since a pattern cannot look back over a varying length.
_NAME_BACKWARDS = re.compile(rf"({GAP}*+)((?:[\w.-](?!\\)|[^\Wnrt])++)", re.ASCII)
_BARE_NAME = re.compile(rf"[\w./-]{{1,{MAX_SECRET_NAME}}}", re.ASCII)
# A line can also start at an escaped newline, or where a quoted text starts.
_LINE_START = re.compile(r"""(?:^|[\n\r"'`{]|\\n)([ \t]*+(?:[-*>#<]++ *+)?+)(?:(?:export|set|ENV|ARG) +)?\Z""")
_PAIRED_NAME = r"""(?:[Nn]ame|NAME|[Kk]ey|KEY)\\*["']?\s?[:=]\s*+\\*["']?([\w./-]++)"""
_NAME_BEFORE_VALUE = re.compile(rf"(?s).*{_PAIRED_NAME}[^{{}}<>]*+\Z")
_NAME_AFTER_VALUE = re.compile(rf"[^{{}}]*?{_PAIRED_NAME}")

_LEAD = re.compile(r"(?:[=>](?= )|>(?=[\"']))?(?:\*\* )?[ \t]*+")
# A type or a wrapper before a literal: `key: str = "..."`, `key=SecretStr("...")`.
_ANNOTATION = re.compile(r"[A-Za-z][\w\[\]|. ]{0,40}= ?(?=[\"'])|Secret(?:Str|Bytes)?\((?=b?[\"'])")
_TO_SEMICOLON = re.compile(r"""[^;\n\r"']*+""")
_BLOCK_INDICATOR = re.compile(rf"(?:[|>][+\d-]{{0,2}})?[ \t]*(?={NEWLINE})")
_HEADER_VALUE = re.compile(
    r"(?i:basic|bearer|digest|token|api-?key|key|bot|negotiate|ntlm|oauth|ssws|sharedkey|aws4-[\w-]+) +(?=[^\s=])"
)
_PARAMETER = re.compile(r"""[\w.-]++=(?:[\w%]|\\*"[\w/])""")

_PLACEHOLDER = re.compile(
    r"""\$\{[\w.]+\}|\$?\{\{.*|\$\(.*|\$[A-Z_]+|\$[a-z_]+|%\(?[A-Za-z_]+[)%]?s?|\{[A-Za-z_.!]*\}|<[A-Za-z _-]+>
    |\[redacted\]?|[*.…•xX?_-]+""",
    re.VERBOSE,
)
_PLACEHOLDER_START = re.compile(r"\$\{[\w.]+\}|\$?\{\{|\$\(|\{[A-Za-z_.!]*\}|<[A-Za-z _-]+>|\[redacted\]")
_YAML_TAG = re.compile(r"![A-Za-z_]+ ")
# A header's scheme, whose credentials code fills in.
_SCHEME_ONLY = re.compile(r"(?:Bearer|Basic|Token) (?:\$?\{[\w.]+\}|\$[A-Z_]+|<[A-Za-z _-]+>|%s|\{\})?")
# A call, a subscript or a union of types. In a password, a bracket is left open or has a letter after it.
_CODE = re.compile(
    r"""(?:await\ )?[A-Za-z_][A-Za-z_.]*+
    (?:[(\[](?!\d|\w*+[)\]]\w|\w++(?:[\n;&]|\Z))|\[\d\](?![^\s,;.)])|(?<=_)\w+\(|\ \|\ )""",
    re.VERBOSE,
)
_VARIABLE = re.compile(r"[A-Za-z_]++(?:\.[A-Za-z_]++)*+(?![^\s,;)])")
_RECEIVERS = ("self.", "this.", "cls.", "args.", "cfg.", "config.", "settings.", "os.", "process.", "req.", "request.")
_PATH = re.compile(r"(?:~|\.{0,2})/[\w./-]*")
_NUMBER = re.compile(r"[$-]?\d[\d.,]*[%kKM]?")
_NO_VALUE = frozenset(
    """any bool boolean bytes denied disabled empty enabled expired false granted incorrect int invalid missing n/a nil
    no none null number off ok on optional pending read required secretstr str string true undefined unknown unset
    valid write yes""".split()  # noqa: SIM905
)
_PROSE = frozenset(
    """a an and are argument as at be by can flag for from has if in instead is it must not of on option or parameter
    should that the this to was when will with you your""".split()  # noqa: SIM905
)
# Names that are also everyday words, so that what follows them may be a sentence.
_EVERYDAY = frozenset({"authorization", "cookie", "cookies", "credential", "credentials", "secret", "secrets", "token"})

_FLAG = re.compile(r"(--?[A-Za-z][\w.-]*+) +(?![\s-])")
_USER_FLAG = re.compile(r"""(?:-[uU] ?|--(?:proxy-)?user[ =])\\*["']?([^\s:"'\\]{0,128}):([^\s"'\\]*)""")
_SHORT_FLAGS = {
    "-p": re.compile(r"\b(?:mysql\w*|mariadb|mongo\w*|sshpass|(?:docker|podman|az|registry) login)\b[^\n|;&]*\Z"),
    "-a": re.compile(r"\bredis-cli\b[^\n|;&]*\Z"),
    "-b": re.compile(r"\bcurl\b[^|;&]*\Z"),
}
_COMMA = re.compile(r"""["'], ?""")
_ELEMENT = re.compile(r">([^<]++)</")


class _Name(NamedTuple):
    text: str
    start: int
    #: What stands between it and the separator.
    gap: str

    @property
    def is_quoted(self) -> bool:
        return '"' in self.gap or "'" in self.gap


def after_separator(text: str, at: int) -> Extent | None:
    """For `name=value` and `name: value`."""
    name = _name_before(text, at)
    if name is None or text.startswith(("::", "://"), at):
        return None
    label = name.text
    if text.startswith("==", at):
        is_secret = secrecy_of(label) or _is_signature_name(label)
        return generated_value(text, end_of(BLANK, text, at + 2)) if is_secret else None
    if not secrecy_of(label) and not label.lower().endswith(CONTEXT_NAMES):
        return None
    before = text[max(0, name.start - PEEK) : name.start]
    start = end_of(_LEAD, text, at + 1)
    if not secrecy_of(label) and label.lower().endswith("value"):
        label = _paired_name(before, text[start : start + PEEK])
    if secrecy_of(label) is Secrecy.CERTAIN:
        return _value(text, at, start, name._replace(text=label), before)
    if text[at] == "=" and before.endswith(("?", "&", "&amp;")) and label.lower().endswith(QUERY_NAMES + QUERY_IDS):
        return _in_query(text, start, label)
    is_signature = (text[at] == "=" or name.is_quoted) and _is_signature_name(label)
    # The name may be two words, as in "API key: ...".
    is_two_words = label.lower() == "key" and before.endswith(" ") and is_secret_name(f"{before[-24:]}key")
    return generated_value(text, start) if secrecy_of(label) or is_signature or is_two_words else None


def _paired_name(before: str, after: str) -> str:
    """The name that goes with a `value`, as in `{"name": "API_KEY", "value": ...}`."""
    is_first = before.rstrip(" \n\\\"'").endswith("{")
    pair = _NAME_AFTER_VALUE.match(after) if is_first else _NAME_BEFORE_VALUE.match(before)
    return pair[1] if pair else ""


def _value(text: str, at: int, start: int, name: _Name, before: str) -> Extent | None:
    """The value of a name that is certainly a secret's. It begins at `start`, after the separator at `at`."""
    label, line = name.text, _LINE_START.search(before, max(0, len(before) - 64))
    if header := _header(text, start, label, before):
        return header
    if annotation := _ANNOTATION.match(text, start):
        start = annotation.end()
    is_setting = bool(line) or name.is_quoted or (text[at] == "=" and not name.gap) or label.lower() not in _EVERYDAY
    if quoted := quoted_value(text, start):
        value = text[quoted[0] : quoted[1]]
        is_prose = not is_setting and " " in value and is_only_words(value)
        is_blank = not value.strip() or _PLACEHOLDER.fullmatch(value) or _SCHEME_ONLY.fullmatch(value)
        return None if is_prose or is_blank or is_location(label, value) else quoted_value(text, start, None)
    if text[at] == ":" and (block := _BLOCK_INDICATOR.match(text, start)):
        return yaml_block(text, block, len(line[1])) if line else None
    if _PLACEHOLDER_START.match(text, start, start + PEEK) or (text[at] == ":" and _YAML_TAG.match(text, start)):
        return None
    if _CODE.match(text, start, start + PEEK) or _is_variable(text, start, label, is_spaced=start > at + 1):
        return generated_value(text, start)
    if text.startswith(("[", "(", "{"), start):
        return bracketed_value(text, start)
    if text[at] == "=" and not name.gap:
        return _after_equals(text, start, label, before, starts_line=bool(line)) if start == at + 1 else None
    if start == at + 1 and not name.is_quoted and (not line or label.lower() in _EVERYDAY):
        # Such as a part of an ARN or of a URL, or a cache's key.
        return None if before.endswith((":", "/")) else generated_value(text, start)
    return _after_colon(text, start, label, before, starts_line=bool(line) and not name.is_quoted)


def _is_variable(text: str, start: int, name: str, *, is_spaced: bool) -> bool:
    """Whether code gives the name another variable or a type. Where a setting would look the same, it is a setting."""
    found = _VARIABLE.match(text, start, start + PEEK)
    if found is None or not is_only_words(value := found[0]):
        return False
    if value.startswith(_RECEIVERS) or name.startswith(("self.", "this.")):
        return True
    is_argument = text.startswith((",", ")"), found.end())
    if secrecy_of(value) and (is_argument or (is_spaced and "." in value)):
        return True
    # People make up passwords and secrets, such as "my_password". They do not make up tokens and API keys.
    last_word = snake_case(name).rpartition("_")[2]
    if not is_spaced or last_word not in ("token", "key") or "secret_key" in snake_case(name):
        return False
    return value.lower().endswith(last_word) or (last_word == "token" and not value.isalpha())


def after_flag(text: str, at: int) -> Extent | None:
    """For `--password value`, `curl -u user:value` and `mysql -pvalue`."""
    before = text[max(0, at - PEEK) : at]
    if (user := _USER_FLAG.match(text, at, at + 2 * PEEK)) and ("curl" in before or looks_generated(user[2])):
        if looks_generated(user[1]):
            return user.start(1), user.end()
        return None if _PLACEHOLDER.fullmatch(user[2]) else user.span(2)
    flag = _FLAG.match(text, at, at + PEEK)
    command = _SHORT_FLAGS.get(text[at : at + 2])
    if command and command.search(before):
        start = at + 2 + text.startswith(" ", at + 2)
        # After `mysql -p`, a separate word is the database.
        if text.startswith("-", start) or (start > at + 2 and re.search("mysql|mariadb", before)):
            return None
    elif flag is None or not (secrecy := secrecy_of(flag[1])):
        return None
    elif secrecy is Secrecy.POSSIBLE:
        return generated_value(text, flag.end())
    else:
        start = flag.end()
    span = quoted_value(text, start) or bare_value(text, start)
    value = text[span[0] : span[1]] if span else ""
    is_metavariable = value.isupper() and is_only_words(value)
    if _is_no_secret(value, flag[1] if flag else "") or value.lower() in _PROSE or is_metavariable:
        return None
    return quoted_value(text, start, None) or bare_value(text, start, None)


def after_quoted_name(text: str, at: int) -> Extent | None:
    """For the text of a pair, such as `('password', 'value')`. `at` is the name's closing quote."""
    name, comma = _name_before(text, at), _COMMA.match(text, at)
    if not (name and comma and text.endswith(text[at], 0, name.start) and (span := quoted_value(text, comma.end()))):
        return None
    value = text[span[0] : span[1]]
    is_secret = is_secret_pair(name.text, value) and not _PLACEHOLDER.fullmatch(value)
    return quoted_value(text, comma.end(), None) if is_secret else None


def after_space(text: str, at: int) -> Extent | None:
    """For `PASSWORD 'value'` in SQL, and `ENV API_KEY value`. Only a generated value tells these from prose."""
    name = _name_before(text, at)
    start = at + len(" is " if text.startswith(" is ", at) else " ")
    return generated_value(text, start) if name and secrecy_of(name.text) is Secrecy.CERTAIN else None


def in_quotes(text: str, at: int) -> Extent | None:
    """For SQL's `IDENTIFIED BY 'value'`."""
    span = quoted_value(text, at)
    return None if span is None or _PLACEHOLDER.fullmatch(text, *span) else quoted_value(text, at, None)


def in_element(text: str, at: int) -> Extent | None:
    """For `<password>value</password>`. `at` is the end of the opening tag."""
    name = _name_before(text, at)
    if not (name and text.endswith(("<", ":"), 0, name.start) and secrecy_of(name.text) is Secrecy.CERTAIN):
        return None
    element = _ELEMENT.match(text, at)
    return element.span(1) if element and not _is_no_secret(element[1].strip()[:PEEK], name.text) else None


def is_secret_pair(name: str, value: str) -> bool:
    """Whether two neighbouring texts are a secret's name and its value, and not two names or two words."""
    if not (_BARE_NAME.fullmatch(name) and (secrecy := secrecy_of(name))):
        return False
    if secrecy is Secrecy.POSSIBLE:
        return looks_generated(value)
    if name.startswith("--"):
        return not value.startswith("-") and not _is_no_secret(value[:PEEK], name)
    return not is_only_words(value) and (looks_generated(value) or not secrecy_of(value[:PEEK]))


def _name_before(text: str, at: int) -> _Name | None:
    found = _NAME_BACKWARDS.match(text[max(0, at - MAX_SECRET_NAME - 32) : at][::-1])
    return found and _Name(found[2][::-1], at - found.end(), found[1])


def _is_no_secret(value: str, name: str) -> bool:
    if not value or value.lower().rstrip(".") in _NO_VALUE or _PLACEHOLDER.fullmatch(value):
        return True
    if _NUMBER.fullmatch(value):
        return len(value) < (10 if is_count_name(name) else 4)
    return bool(_PATH.fullmatch(value)) and not looks_generated(value)


def _in_query(text: str, start: int, name: str) -> Extent | None:
    value = text[start : end_of(BARE, text, start)]
    is_named = name.lower() in QUERY_NAMES or _is_signature_name(name)
    if is_named and len(value) >= 6 and not is_only_words(value):
        return bare_value(text, start, None)
    return generated_value(text, start) if secrecy_of(name) or name.lower() in QUERY_IDS else None


def _is_signature_name(name: str) -> bool:
    return name.lower().endswith("signature")


def _header(text: str, start: int, name: str, before: str) -> Extent | None:
    """A value of several parts: a scheme and its credentials, or cookies."""
    if scheme := _HEADER_VALUE.match(text, start, start + PEEK):
        start = scheme.end()
        if not _PARAMETER.match(text, start, start + PEEK):
            value = text[start : (end := end_of(BARE, text, start))]
            is_word = len(value) < 16 and value.islower() and is_only_words(value)
            is_prose = is_word and (value.endswith(".") or text.startswith((" ", ","), end))
            is_secret = not (is_prose or _is_no_secret(value, "") or _PLACEHOLDER_START.match(text, start))
            return bare_value(text, start, None) if is_secret else None
    elif not ("cookie" in name.lower() and _PARAMETER.match(text, start, start + PEEK)):
        return None
    return start, line_end(text, start, before, None)


def _after_equals(text: str, start: int, name: str, before: str, *, starts_line: bool) -> Extent | None:
    """For `name=value`. With no spaces round the `=` it cannot be prose, so even a plain word is masked."""
    if _is_no_secret(value := text[start : end_of(BARE, text, start)], name):
        return None
    end = end_of(BARE, text, start, None)
    if before.rstrip(" ").endswith(";") and text.startswith(";", stop := end_of(_TO_SEMICOLON, text, end)):
        return start, stop
    if starts_line and value.isalpha() and is_only_words(text[start : (stop := line_end(text, start, before))]):
        return start, max(stop, end)
    return start, end


def _after_colon(text: str, start: int, name: str, before: str, *, starts_line: bool) -> Extent | None:
    """`name: words` and `name = words` can be prose, so words are masked only where a setting would stand."""
    end = end_of(BARE, text, start)
    if _is_no_secret(value := text[start:end], name):
        return None
    rest = text[start : line_end(text, start, before)].partition(" #")[0].rstrip()
    words = rest.split()
    is_sentence = rest.endswith((".", "?", ",", ":")) or not _PROSE.isdisjoint(map(str.lower, words))
    is_setting = starts_line and not is_sentence and rest.isascii()
    if is_setting and len(words) > 1:
        is_setting = name.lower() not in _EVERYDAY and not name.istitle()
    if is_setting and not (name.istitle() and name.lower() in _EVERYDAY and is_only_words(value)):
        return start, max(start + len(rest), end_of(BARE, text, start, None))
    is_word = len(value) < 6 or is_only_words(value.strip("(*:/")) or ("://" in value and "@" not in value)
    if not is_word:
        return bare_value(text, start, None)
    return generated_value(text, end + 1) if text.startswith(" ", end) and "=" not in rest else None
