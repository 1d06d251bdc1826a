"""Hazards in one key's merge, judged from frozen values. A false alarm costs more than a miss."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from otel_agents._record.run import NodeRunRecord, RunRecord
from otel_agents._values.atoms import is_comparable
from otel_agents._values.diff import differ, same
from otel_agents._values.document import MISSING, Path, Recorded, is_object, members, type_of
from otel_agents._values.walk import Form, form_of, items_of, member_name


class FrozenWrite(NamedTuple):
    node: NodeRunRecord
    doc: Recorded


class Loss(NamedTuple):
    path: Path
    losers: list[NodeRunRecord]
    survivor: NodeRunRecord


def lost_updates(
    old: Recorded, writes: Sequence[FrozenWrite], merged: Recorded, *, blind: bool, path: Path = ()
) -> Iterator[Loss]:
    """The paths to which writers gave different values, of which only the last survived.

    A `blind` reducer is known to keep the last value without weighing it. Any other may be choosing the best.
    """
    last = writes[-1]
    losers = [w for w in writes if w.node is not last.node and _is_new_value(w.doc, old) and differ(w.doc, last.doc)]
    survived = not differ(merged, last.doc)
    if _has_members(merged) and _has_members(last.doc):
        records = [write for write in writes if _has_members(write.doc)]
        if survived:
            if not blind and _is_best_record(old, records, merged):
                return
            if erased := [w.node for w in losers if _has_members(w.doc) and _erased_members(w.doc, old, merged)]:
                yield Loss(path, erased, last.node)
                return
        by_member: dict[str, list[FrozenWrite]] = defaultdict(list)
        for write in records:
            for name, doc in members(write.doc).items():
                by_member[name].append(FrozenWrite(write.node, doc))
        for name, rivals in by_member.items():
            if len(rivals) > 1 and name in merged:
                inner = (*path, member_name(type_of(merged), name))
                yield from lost_updates(_member(old, name), rivals, merged[name], blind=blind, path=inner)
    elif survived:
        lost = [write.node for write in losers if not _is_contained(write.doc, merged, blind=blind)]
        if lost and type(merged) is str:  # The reducer does not join texts, so "v2" is in "v29" by chance.
            lost = [write.node for write in losers]
        if lost and (blind or not _may_be_deliberate(old, [write.doc for write in writes], merged)):
            yield Loss(path, lost, last.node)


def _has_members(doc: Recorded) -> bool:
    return form_of(doc) not in (Form.SCALAR, Form.SEQUENCE)


def _member(doc: Recorded, name: str) -> Recorded:
    return doc.get(name, MISSING) if _has_members(doc) else MISSING


def _is_new_value(doc: Recorded, old: Recorded) -> bool:
    """A writer that hands back the old value, or nothing, has nothing to lose."""
    if doc is None or (type(doc) in (str, list, dict) and not doc):
        return False
    return old is MISSING or differ(doc, old)


def _erased_members(doc: Recorded, old: Recorded, merged: Recorded) -> bool:
    return any(name not in merged and _is_new_value(item, _member(old, name)) for name, item in members(doc).items())


def _is_contained(doc: Recorded, merged: Recorded, *, blind: bool) -> bool:
    if type(doc) is str and type(merged) is str:
        return not blind and doc in merged
    part, whole = items_of(doc), items_of(merged)
    if part is None or whole is None:
        return False
    too_costly = len(part) * len(whole) > 10_000
    return too_costly or all(any(same(a, b) for b in whole) for a in part)


def _may_be_deliberate(old: Recorded, written: list[Recorded], survivor: Recorded) -> bool:
    """Whether a maximum, a minimum or a sum explains the survivor."""
    if (kept := items_of(survivor)) is not None:
        return _may_be_a_selection(items_of(old) or [], [items_of(doc) or [] for doc in written], kept)
    values: list[Any] = [value for value in (old, *written) if value is not MISSING and value is not None]
    if not all(type(value) in (str, bool) or is_comparable(value) for value in values):
        return True
    with contextlib.suppress(TypeError, ArithmeticError):
        return bool(survivor == max(values) or survivor == min(values) or survivor == sum(values))
    return False


def _may_be_a_selection(old: list[Recorded], written: list[list[Recorded]], kept: list[Recorded]) -> bool:
    """A window of the newest items, a top-k or the greatest of some tuples can each leave just the last write."""
    if old and all(len(items) <= len(old) for items in written):
        return True
    if not all(type(item) is str or is_comparable(item) for items in (old, *written) for item in items):
        return False
    ranked = bool(kept) and type(kept[0]) is not str
    candidates = written if ranked and not old else [old, *written]
    with contextlib.suppress(TypeError, ArithmeticError):
        return kept in (max(candidates), min(candidates))
    return False


def _is_best_record(old: Recorded, records: Sequence[FrozenWrite], survivor: Recorded) -> bool:
    """Whether the survivor leads on some number, as under a reducer that keeps the best-scored record."""
    for name, score in members(survivor).items():
        scores = [_member(write.doc, name) for write in records]
        contested = all(map(is_comparable, scores)) and any(differ(score, each) for each in scores)
        if contested and _may_be_deliberate(_member(old, name), scores, score):
            return True
    return False


def duplicators(
    old: Recorded, writes: Sequence[FrozenWrite], merged: Recorded, key: str, returned_old: set[NodeRunRecord]
) -> list[NodeRunRecord]:
    """The writers that handed the list's existing items back to a reducer that appends."""
    if not (type(old) is list and old and type(merged) is list):
        return []
    lists = [write for write in writes if type(write.doc) is list]
    if len(merged) < len(old) + sum(len(write.doc) for write in lists):
        return []
    return [
        node
        for node, doc in lists
        if len(doc) >= len(old)
        and all(map(same, old, doc))
        and (node in returned_old or _inherited(node, key) or _is_clearly_a_repeat(old, doc))
    ]


def returned_by_sends(run: RunRecord, key: str, old: Recorded, writes: Sequence[FrozenWrite], merged: Recorded) -> bool:
    """Whether Sends were made from this list's items, and each task handed its own back to a reducer that appends."""
    if not (type(old) is list and old and type(merged) is list):
        return False
    # Sends are merged in the order in which they were made, so one pass over the list finds their items.
    remaining, count = iter(old), 0
    for node, doc in writes:
        if type(doc) is not list or not doc or not _was_sent(doc, node.task.input):
            return False
        if not all(any(same(item, each) for each in remaining) for item in doc):
            return False
        count += len(doc)
    if len(merged) != len(old) + count:
        return False
    # The list must be where the items came from, and not the results of an earlier round or turn.
    workers = {write.node.name for write in writes}
    for step in run.steps[-2::-1]:
        if writers := {node.name for node in step.attempts if key in node.written_keys}:
            return workers.isdisjoint(writers)
    return is_object(run.input) and same(run.input.get(key, MISSING), old)


def _was_sent(items: list[Recorded], given: Recorded) -> bool:
    parts = [given, *members(given).values()] if is_object(given) else [given]
    return any(same(items, part) or (len(items) == 1 and same(items[0], part)) for part in parts)


def _inherited(node: NodeRunRecord, key: str) -> bool:
    return any(record.timeline.doc(key, record.opening_step) not in (MISSING, []) for record in node.subgraphs)


def _is_clearly_a_repeat(old: list[Recorded], written: Recorded) -> bool:
    """False where it may be meant: a loop can well append ["tick"] to ["tick"], or [1, 2] to [1]."""
    if len(written) == len(old) or all(same(item, written[0]) for item in written):
        return False
    return len(old) > 2 or not all(type(item) in (int, float, bool) for item in old)
