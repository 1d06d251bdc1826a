"""Compares encoded values, and finds where they hold less than the real ones."""

import json
from collections.abc import Iterator
from typing import Any

from otel_agents._cli.brief import kind_of
from otel_agents._values.diff import same
from otel_agents._values.document import CLASS, CUT, ITEMS, MARKERS, MISSING, Doc, Path
from otel_agents._values.patch import to_pointer


def withheld(doc: Doc, path: Path = ()) -> Iterator[tuple[str, str]]:
    """The pointer and the kind of each marker that stands for a value."""
    if (kind := kind_of(doc)) in MARKERS:
        yield to_pointer(path), str(kind)
    elif type(doc) in (dict, list):
        for slot, item in doc.items() if type(doc) is dict else enumerate(doc):
            if type(item) in (dict, list):
                yield from withheld(item, (*path, slot))


def differences(old: Doc, new: Doc, path: Path = ()) -> Iterator[dict[str, Any]]:
    """Each is added, removed or changed, or else unknown: the trace does not hold enough to tell."""
    if old is MISSING or new is MISSING:
        if old is not new:
            yield _difference("added" if old is MISSING else "removed", path, old, new)
    elif kind_of(old) in MARKERS or kind_of(new) in MARKERS:
        if not (_has_digest(old) and _has_digest(new)):
            yield _difference("unknown", path, old, new)
        elif old["digest"] != new["digest"]:
            yield _difference("changed", path, old, new)
    elif type(old) is type(new) is list:
        yield from _in_lists(old, new, path)
    elif _is_whole_set(old) and _is_whole_set(new) and _same_kind(old, new):
        yield from _in_sets(old[ITEMS], new[ITEMS], (*path, ITEMS))
    elif type(old) is type(new) is dict and _same_kind(old, new):
        for name in {**old, **new}:
            yield from differences(old.get(name, MISSING), new.get(name, MISSING), (*path, name))
    elif not same(old, new):
        yield _difference("changed", path, old, new)


def _in_lists(old: list[Doc], new: list[Doc], path: Path) -> Iterator[dict[str, Any]]:
    """An item that was put in or taken out is one difference, and does not change all that follow it."""
    shorter, start, tail = min(len(old), len(new)), 0, 0
    while start < shorter and same(old[start], new[start]):
        start += 1
    while start + tail < shorter and same(old[-1 - tail], new[-1 - tail]):
        tail += 1
    longer = max(len(old), len(new))
    for index in range(longer - tail):
        pair = (items[index] if index < len(items) - tail else MISSING for items in (old, new))
        yield from differences(next(pair), next(pair), (*path, index))
    for index in range(-tail, 0):
        yield from differences(old[index], new[index], (*path, len(new) + index))


def _in_sets(old: list[Doc], new: list[Doc], path: Path) -> Iterator[dict[str, Any]]:
    before, after = ({json.dumps(item): index for index, item in enumerate(items)} for items in (old, new))
    yield from (_difference("removed", (*path, i), old[i], MISSING) for text, i in before.items() if text not in after)
    yield from (_difference("added", (*path, i), MISSING, new[i]) for text, i in after.items() if text not in before)


def _is_whole_set(doc: Doc) -> bool:
    return kind_of(doc) in ("set", "frozenset") and type(doc.get(ITEMS)) is list and not any(withheld(doc))


def _has_digest(doc: Doc) -> bool:
    return kind_of(doc) == CUT and "digest" in doc


def _same_kind(old: dict[str, Doc], new: dict[str, Doc]) -> bool:
    """A date or a decimal is compared as a whole."""
    is_leaf = kind_of(old) is not None and CLASS not in old and "value" in old
    return not is_leaf and (kind_of(old), old.get(CLASS)) == (kind_of(new), new.get(CLASS))


def _difference(change: str, path: Path, old: Doc, new: Doc) -> dict[str, Any]:
    sides = {name: doc for name, doc in (("old", old), ("new", new)) if doc is not MISSING}
    return {"change": change, "path": to_pointer(path), **sides}
