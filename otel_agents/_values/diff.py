"""Compares values, without ever calling a user's `__eq__`."""

from itertools import compress, count
from operator import is_, is_not
from typing import Any

from otel_agents._values.atoms import describe, is_comparable
from otel_agents._values.document import CLASS, SCALARS, TYPE, Op, Path, Recorded, Tagged, Unexplored, is_object

# A list that lost up to this many items from its front is diffed as a sliding window, not item by item.
_MAX_SHIFT = 32


def same(first: Recorded, second: Recorded) -> bool:
    """Equal in value, type and order: 1 is not True here."""
    if first is second:
        return True
    cls = type(first)
    if cls is not type(second):
        return False
    if cls is float:
        return repr(first) == repr(second)
    if cls in SCALARS or cls is bytes:
        return bool(first == second)
    if cls is list:
        return len(first) == len(second) and all(map(same, first, second))
    if is_object(first):
        return list(first) == list(second) and all(map(same, first.values(), second.values()))
    if cls is Unexplored:
        return first.origin is second.origin
    return is_comparable(first) and describe(first) == describe(second)


def identical_prefix(first: list[Any], second: list[Any]) -> int:
    """How many leading items are the very same objects."""
    # Usually all of them are, which is quicker to check than to count.
    if all(map(is_, first, second)):
        return min(len(first), len(second))
    return next(compress(count(), map(is_not, first, second)), 0)


def differ(first: Recorded, second: Recorded) -> bool:
    """Certainly different in meaning: 1 is 1.0, dict order is ignored, and unknown objects may be equal."""
    if first is second:
        return False
    if is_object(first) and is_object(second):
        return first.keys() != second.keys() or any(differ(item, second[name]) for name, item in first.items())
    if type(first) is list and type(second) is list:
        return len(first) != len(second) or any(map(differ, first, second))
    if not (_is_transparent(first) and _is_transparent(second)):
        return False
    try:
        return bool(first != second) and not same(first, second)
    except ArithmeticError:  # a signalling NaN
        return False


def _is_transparent(doc: Recorded) -> bool:
    cls = type(doc)
    return cls in SCALARS or cls is list or is_object(doc) or is_comparable(doc) or describe(doc)[TYPE] == "enum"


def diff(old: Recorded, new: Recorded) -> list[Op]:
    """Operations that turn `old` into `new`. Each one's parent path is valid in both values."""
    ops: list[Op] = []
    _diff(old, new, (), ops)
    return ops


def extension(old: Any, new: Any) -> list[Op]:
    """What `diff` gives for a list that is known to begin with the whole of the old one."""
    return _or_replace([Op("add", (index,), new[index]) for index in range(len(old), len(new))], (), new)


def _or_replace(ops: list[Op], path: Path, new: list[Recorded]) -> list[Op]:
    return [Op("replace", path, new)] if len(ops) > 8 and len(ops) > len(new) * 2 // 3 else ops


def _diff(old: Recorded, new: Recorded, path: Path, ops: list[Op]) -> None:
    if old is new:
        return
    cls = type(new)
    if cls is type(old) and cls is list:
        _diff_lists(old, new, path, ops)
    elif cls is type(old) and is_object(new) and _is_same_kind(old, new):
        _diff_objects(old, new, path, ops)
    elif not same(old, new):
        ops.append(Op("replace", path, new))


def _is_same_kind(old: Recorded, new: Recorded) -> bool:
    if type(new) is not Tagged:
        return True
    # Two messages with different ids have nothing to do with each other.
    related = new[TYPE] != "message" or old.get("id") is None or same(old.get("id"), new.get("id"))
    return related and old[TYPE] == new[TYPE] and old.get(CLASS) == new.get(CLASS)


def _diff_objects(old: Recorded, new: Recorded, path: Path, ops: list[Op]) -> None:
    kept = [name for name in old if name in new]
    # A patch can only append members, and rules can see a dict's order.
    if kept != list(new)[: len(kept)]:
        ops.append(Op("replace", path, new))
        return
    if len(kept) < len(old):
        ops.extend(Op("remove", (*path, name)) for name in old if name not in new)
    for name, item in new.items():
        if name not in old:
            ops.append(Op("add", (*path, name), item))
        elif old[name] is not item:
            _diff(old[name], item, (*path, name), ops)


def _diff_lists(old: Any, new: Any, path: Path, ops: list[Op]) -> None:
    start, old_end, new_end = identical_prefix(old, new), len(old), len(new)
    while start < min(old_end, new_end) and same(old[start], new[start]):
        start += 1
    while start < min(old_end, new_end) and same(old[old_end - 1], new[new_end - 1]):
        old_end, new_end = old_end - 1, new_end - 1
    found: list[Op] = []
    if shift := _shift(old[start:old_end], new[start:new_end]):
        found += [Op("remove", (*path, start))] * shift
        paired = old_end = old_end - shift
    else:
        paired = min(old_end, new_end)
        for index in range(start, paired):
            _diff(old[index], new[index], (*path, index), found)
    found += [Op("remove", (*path, paired))] * (old_end - paired)
    found += [Op("add", (*path, index), new[index]) for index in range(paired, new_end)]
    ops += _or_replace(found, path, new)


def _shift(old: list[Recorded], new: list[Recorded]) -> int:
    """How many items fell off the front of `old`, if the rest of it begins `new`."""
    for shift in range(max(1, len(old) - len(new)), min(len(old) - 1, _MAX_SHIFT) + 1):
        if all(map(same, old[shift:], new)):
            return shift
    return 0
