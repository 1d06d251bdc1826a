"""Finds the secrets in a value by their names: a key, a pair's other half, or the item before in a list."""

import functools
from collections.abc import Iterator
from itertools import islice
from typing import Any

from otel_agents._values.assignments import is_secret_pair
from otel_agents._values.document import Recorded
from otel_agents._values.secret_names import (
    MAX_SECRET_NAME,
    Secrecy,
    is_count_name,
    is_location,
    is_only_words,
    looks_generated,
    secrecy_of,
    snake_case,
)
from otel_agents._values.walk import by_plain_name, items_of, parts, text_of

#: Lists up to this long are searched for a name before a value, as in a command's arguments or flat headers.
MAX_ARGUMENTS = 128
_NAME_WORDS = frozenset({"name", "key", "k", "header", "field", "variable", "var", "param", "parameter", "label"})
_VALUE_WORDS = frozenset({"value", "values", "val", "v"})
_MYSQL = ("mysql", "mariadb")
_SHORTEST_COPY = 8
_MAX_VISITED = 4096


@functools.lru_cache(maxsize=4096)
def may_name_a_secret(name: str) -> bool:
    """Whether a member of this name can be a secret, by itself or as the value of a pair."""
    return bool(secrecy_of(name)) or _is_value_name(name)


def is_secret_member(parent: dict[str, Recorded], name: str, value: Recorded) -> bool:
    if is_secret(name, value):
        return True
    if not _is_value_name(name):
        return False
    siblings = by_plain_name(parent)
    # A parameter from AWS, or a browser's cookie.
    if text_of(siblings.get("Type")) == "SecureString" or "httpOnly" in siblings:
        return True
    text = text_of(value) or ""
    is_quantity = type(value) is float or (type(value) is int and abs(value) < 1000)
    if is_quantity or (" " in text and is_only_words(text)):
        return False
    names = (text_of(item) or "" for other, item in siblings.items() if _last_word(other) in _NAME_WORDS)
    # A name with spaces is as likely to be a title, such as "Box of cookies".
    names = (found for found in names if len(found) <= MAX_SECRET_NAME and not (" " in found and is_only_words(text)))
    return any(is_secret(found, value) for found in names)


def is_secret(name: str, value: Any) -> bool:
    secrecy = secrecy_of(name)
    if secrecy is not Secrecy.CERTAIN:
        return bool(secrecy) and any(map(looks_generated, _texts(value)))
    cls = type(value)
    if value is None or cls is bool or (cls in (str, list, dict) and not value):
        return False
    if cls is str:
        return not is_location(name, value)
    return not (cls in (int, float) and is_count_name(name))


def follows_secret_name(items: list[Recorded], index: int) -> bool:
    name = _start_of(items[index - 1]) if index and len(items) <= MAX_ARGUMENTS else None
    if name is None or len(name) > MAX_SECRET_NAME:
        return False
    if _is_password_argument(_start_of(items[0]) or "", name, items[index]):
        return True
    if not secrecy_of(name):
        return False
    texts = _texts(items[index])
    # A longer list is as likely to hold words or the names of fields.
    is_pair = len(items) == 2 or name.startswith("--") or type(items[index]) is bytes
    return any(is_secret_pair(name, text) and (is_pair or looks_generated(text)) for text in texts)


def may_precede_a_secret(text: str) -> bool:
    """False if `follows_secret_name` can find nothing on account of this item of a list."""
    is_program = text == "curl" or text.startswith(_MYSQL)
    return is_program or (len(text) <= MAX_SECRET_NAME and bool(secrecy_of(text)))


def _start_of(item: Recorded) -> str | None:
    """An item's text. Of bytes, only enough is decoded to tell whether they are a name."""
    return text_of(item[: MAX_SECRET_NAME + 1] if type(item) is bytes else item)


def _is_password_argument(program: str, before: str, argument: Recorded) -> bool:
    """For the flags that take a password only in one program: curl's `-u name:password`, and mysql's `-ppassword`."""
    if program == "curl":
        return before in ("-u", "--user") and any(":" in text for text in _texts(argument))
    return program.startswith(_MYSQL) and any(text.startswith("-p") and len(text) > 2 for text in _texts(argument))


def copies_to_hide(secret: Recorded) -> Iterator[str]:
    """The texts in a secret that are unlikely to turn up elsewhere by chance."""
    text = text_of(secret)
    if text is None:
        yield from credentials_in(secret)
    elif len(text) >= _SHORTEST_COPY:
        yield text
        if " " in text and _is_key_like(token := text.rpartition(" ")[2]):  # as after "Bearer"
            yield token


def credentials_in(doc: Recorded) -> Iterator[str]:
    """What looks like a credential in a value that is itself withheld. Only the start of a large value is read."""
    queue: list[tuple[str, Recorded]] = [("", doc)]
    for name, item in queue:
        if (text := text_of(item)) is None:
            # Breadth first, so that one large member does not use up the visits. An item takes its list's name.
            inside = islice(parts(item), _MAX_VISITED - len(queue))
            queue += ((own if isinstance(own, str) else name, part) for own, part in inside)
        elif len(text) >= _SHORTEST_COPY:
            if is_secret(name, text):
                yield from copies_to_hide(text)
            elif _is_key_like(text) and _last_word(name) not in ("id", "ids"):
                yield text


def _is_key_like(text: str) -> bool:
    """Whether it looks generated and mixes cases. Hashes and UUIDs do not mix them, and are mostly ids."""
    return len(text) <= 4096 and " " not in text and not (text.islower() or text.isupper()) and looks_generated(text)


@functools.lru_cache(maxsize=4096)
def _is_value_name(name: str) -> bool:
    return _last_word(name) in _VALUE_WORDS or snake_case(name) in ("value_string", "value_text")


@functools.lru_cache(maxsize=4096)
def _last_word(name: str) -> str:
    return snake_case(name).rpartition("_")[2]


def _texts(value: Recorded) -> list[str]:
    """A text, or the first few of a sequence, such as a header's values or `(user, password)`."""
    return [text for item in (items_of(value) or [value])[:8] if (text := text_of(item)) is not None]
