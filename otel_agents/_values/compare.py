"""Lists where two encoded values differ, for a person to read. The patches that are stored come from `diff`."""

import json
from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias

from otel_agents._values.diff import differ, same
from otel_agents._values.document import CLASS, CUT, ITEMS, MISSING, Path, Recorded, is_message, is_object, type_of
from otel_agents._values.walk import is_marker, items_of

_Kind: TypeAlias = Literal["added", "removed", "changed", "unknown"]
# The parts of two containers that correspond: the path to them, the old part and the new one.
_Pairs: TypeAlias = Iterator[tuple[Path, Recorded, Recorded]]


class Difference(NamedTuple):
    #: "unknown" if the trace does not hold enough of the values to tell.
    change: _Kind
    path: Path
    #: MISSING on the side that has nothing there.
    old: Recorded
    new: Recorded


def differences(old: Recorded, new: Recorded, path: Path = (), *, exact: bool = True) -> Iterator[Difference]:
    """With `exact=False`, which compares two runs of one golden case, every difference is a "changed".

    Then 1 equals 1.0, an absent member equals None, and the ids of messages and tool calls do not count.
    """
    pairs = _exact_pairs(old, new) if exact else _loose_pairs(old, new)
    if pairs is not None:
        for below, old_part, new_part in pairs:
            yield from differences(old_part, new_part, (*path, *below), exact=exact)
    elif change := _exact_change(old, new) if exact else "changed" if differ(old, new) else None:
        yield Difference(change, path, old, new)


def withheld(doc: Recorded, path: Path = ()) -> Iterator[tuple[Path, str]]:
    """The path and the kind of each marker. Unlike those of `walk`, the paths lead through the JSON as it is shown."""
    if is_marker(doc):
        yield path, str(type_of(doc))
    elif type(doc) is dict or type(doc) is list:
        for slot, item in doc.items() if type(doc) is dict else enumerate(doc):
            if type(item) in (dict, list):
                yield from withheld(item, (*path, slot))


def _exact_change(old: Recorded, new: Recorded) -> _Kind | None:
    if old is MISSING or new is MISSING:
        return None if old is new else "added" if old is MISSING else "removed"
    if is_marker(old) or is_marker(new):
        if not all(type_of(doc) == CUT and "digest" in doc for doc in (old, new)):
            return "unknown"
        return None if old["digest"] == new["digest"] else "changed"
    return None if same(old, new) else "changed"


def _exact_pairs(old: Recorded, new: Recorded) -> _Pairs | None:
    """The parts to compare one by one, or None if the two values are compared as wholes."""
    if type(old) is type(new) is list:
        return _list_pairs(old, new)
    if not type(old) is type(new) is dict or (type_of(old), old.get(CLASS)) != (type_of(new), new.get(CLASS)):
        return None
    is_leaf = type_of(old) is not None and CLASS not in old and "value" in old  # such as a date or a decimal
    if is_leaf or is_marker(old):
        return None
    if _is_whole_set(old) and _is_whole_set(new):
        return _set_pairs(old[ITEMS], new[ITEMS])
    return (((name,), old.get(name, MISSING), new.get(name, MISSING)) for name in {**old, **new})


def _loose_pairs(old: Recorded, new: Recorded) -> _Pairs | None:
    if is_object(old) and is_object(new):
        ids = ("id", "tool_call_id") if is_message(old) or old.get("type") == "tool_call" else ()
        return (((name,), old.get(name), new.get(name)) for name in {**old, **new} if name not in ids)
    if isinstance(old, list | tuple) and isinstance(new, list | tuple) and len(old) == len(new):
        return (((index,), item, new[index]) for index, item in enumerate(old))
    return None


def _list_pairs(old: list[Recorded], new: list[Recorded]) -> _Pairs:
    """Equal tails are lined up, so that an item which was put in or taken out does not change all that follow it."""
    shorter, start, tail = min(len(old), len(new)), 0, 0
    while start < shorter and same(old[start], new[start]):
        start += 1
    while start + tail < shorter and same(old[-1 - tail], new[-1 - tail]):
        tail += 1
    for index in range(max(len(old), len(new)) - tail):
        old_item, new_item = (items[index] if index < len(items) - tail else MISSING for items in (old, new))
        yield (index,), old_item, new_item
    for index in range(-tail, 0):
        yield (len(new) + index,), old[index], new[index]


def _set_pairs(old: list[Recorded], new: list[Recorded]) -> _Pairs:
    before, after = ({json.dumps(item): index for index, item in enumerate(items)} for items in (old, new))
    yield from (((ITEMS, index), old[index], MISSING) for text, index in before.items() if text not in after)
    yield from (((ITEMS, index), MISSING, new[index]) for text, index in after.items() if text not in before)


def _is_whole_set(doc: Recorded) -> bool:
    return type_of(doc) in ("set", "frozenset") and items_of(doc) is not None and not any(withheld(doc))
