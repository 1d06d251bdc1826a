"""Tells whether a frozen value can be exported just as it is, which most can.

That is several times quicker than encoding it. It must never pass a value that `Encoder` would change, and may refuse
one that it would not.
"""

import math
from collections.abc import Collection
from typing import Any

from otel_agents._values.document import MAPPINGS, TYPE, Tagged
from otel_agents._values.member_names import names_of
from otel_agents._values.message_text import is_role
from otel_agents._values.named_secrets import MAX_ARGUMENTS, is_secret_member, may_precede_a_secret
from otel_agents._values.privacy import CapturePolicy
from otel_agents._values.secrets import may_hold_secret
from otel_agents._values.tables import MANY, column_of, items_in

#: In bytes of JSON: the least that an item or a member takes.
ITEM_SIZE = 8


def width_of(text: str) -> int:
    """Bytes for each character. Binary data that was decoded as text is mostly escapes."""
    return 6 if "\0" in text[:64] else 1 if text.isascii() else 3


def verbatim_size(doc: Any, policy: CapturePolicy, limit: int) -> tuple[bool, int]:
    """Whether it needs no change and fits the limit. With that, its size in bytes, or how much of it was read."""
    # Values that are still to be read, every text, and the items of lists that may hold a name and its value.
    columns: list[Collection[Any]] = [(doc,)]
    texts: list[str] = []
    listed: list[Any] = []
    size = 0
    for column in columns:
        if size > limit:
            return False, limit
        if len(column) >= MANY and (found := _read_column(list(column), policy, limit - size, columns, texts, listed)):
            size += found
            continue
        for item in column:
            cls = type(item)
            if cls is str:
                texts.append(item)
            elif item is None:
                pass
            elif cls is dict or cls is Tagged:
                if item:
                    if size > limit or (found := _size_of_names(item, policy, limit)) > limit:
                        return False, size
                    size += found
                    columns.append(item.values())
            elif cls is list:
                if item:
                    size += len(item) * ITEM_SIZE
                    columns.append(item)
                    if 1 < len(item) <= MAX_ARGUMENTS:
                        listed += item
            elif cls is bool:
                pass
            elif cls is int and (bits := item.bit_length()) < 1024:
                size += bits // 3
            elif cls is float and math.isfinite(item):
                size += ITEM_SIZE
            else:
                return False, size
    if not texts:
        return size <= limit, min(size, limit)
    size += (length := sum(map(len, texts)))
    if size > limit or (length > policy.max_string_length and max(map(len, texts)) > policy.max_string_length):
        return False, min(size, limit)
    # A line break can only add to what the patterns find: they take it as they take the start of a text.
    joined = "\n".join(texts)
    if not joined.isascii() or "\0" in joined:
        size += sum(len(text) * (width_of(text) - 1) for text in texts)
    return size <= limit and not (may_hold_secret(joined) or (listed and _has_a_name(listed, policy))), size


def _has_a_name(listed: list[Any], policy: CapturePolicy) -> bool:
    """Whether one of these items may say that the next is a secret, or a message's text."""
    texts = {item for item in listed if type(item) is str}
    return any(map(may_precede_a_secret, texts)) or (not policy.message_text and any(map(is_role, texts)))


def _size_of_names(doc: Any, policy: CapturePolicy, limit: int) -> int:
    """What an object takes without its values. More than the limit if its names call for a change."""
    if len(doc) * 2 * ITEM_SIZE > limit or (type(doc) is Tagged and doc[TYPE] in MAPPINGS):
        return limit + 1
    names = names_of(doc)
    if not names.harmless or (names.text and not policy.message_text):
        return limit + 1
    if names.secret and any(is_secret_member(doc, name, doc[name]) for name in names.secret):
        return limit + 1
    return len(doc) * ITEM_SIZE + names.size


def _read_column(
    column: list[Any],
    policy: CapturePolicy,
    limit: int,
    columns: list[Collection[Any]],
    texts: list[str],
    listed: list[Any],
) -> int:
    """Reads values of one kind at once, and gives their size. 0 if they must be read one by one."""
    cls = type(column[0])
    if cls is Tagged or not {cls}.issuperset(map(type, column)):
        return 0
    if cls is str:
        texts += column
        return 1
    if cls is int and (bits := int.bit_length(max(max(column), -min(column)))) <= 64:
        return len(column) * (bits // 3)
    if cls is float and math.isfinite(sum(column)):
        return len(column) * ITEM_SIZE
    if cls is list and 0 < (size := sum(map(len, column)) * ITEM_SIZE) <= limit:
        if {str}.issuperset(map(type, items := items_in(column))):
            texts += items
            listed += set(items)
        else:
            columns.append(items)
            listed += items
        return size
    if cls is dict and column[0] and (size := len(column) * _size_of_names(column[0], policy, limit)) <= limit:
        if names_of(first := column[0]).secret or sum(map(len, column)) != len(column) * len(first):
            return 0
        try:
            columns += [column_of(column, name) for name in first]
        except KeyError:
            return 0
        return size
    return 0
