"""Finds a model's new reply that took the place of another message, because a reducer matches them by id."""

from collections import Counter
from collections.abc import Iterator, Sequence

from otel_agents import _semconv as semconv
from otel_agents._record.notes import Hazard, ModelCallRecord
from otel_agents._record.run import NodeRunRecord, RunRecord
from otel_agents._values.diff import same
from otel_agents._values.document import Frozen, is_message
from otel_agents.invariants._merge_hazards import FrozenWrite


def replaced_replies(
    record: RunRecord, key: str, old: Frozen, writes: Sequence[FrozenWrite], merged: Frozen
) -> Iterator[tuple[NodeRunRecord, Hazard]]:
    """An edit by id is told apart by its id: no model gave that id to a reply during the attempt."""
    if not _may_have_replaced(old, writes, merged):
        return
    old = old if type(old) is list else []
    written = [(node, doc if type(doc) is list else [doc]) for node, doc in writes]
    if any(is_message(item) and item.get("type") == "remove" for _, items in written for item in items):
        return
    holders: dict[str | None, tuple[NodeRunRecord | None, Frozen]] = {_id(item): (None, item) for item in old}
    kept = Counter(map(_id, merged))
    for node, items in written:
        fresh = Counter(each for call in node.model_calls_made() if not call.wrapped for each in call.reply_ids)
        for item in items:
            id = _id(item)
            if id is not None and id in fresh and id in holders and kept[id] == 1:
                author, earlier = holders[id]
                # With equal content, it may be the history that was handed back. A lone copy comes from a cache.
                is_another = not same(earlier, item) or len(items) == 1
                if is_another and (author is not node or fresh[id] > 1) and not _reported_under(node):
                    yield node, _hazard(key, node, author.agent if author else _author(record, id, node))
                    return
            holders[id] = node, item


def _may_have_replaced(old: Frozen, writes: Sequence[FrozenWrite], merged: Frozen) -> bool:
    """Whether the merge kept fewer items than it was given, and a writer may have called a model."""
    given, has_calls = len(old) if type(old) is list else 0, False
    for node, doc in writes:
        given += len(doc) if type(doc) is list else 1
        has_calls = has_calls or bool(node.notes or node.subgraphs)
    return has_calls and type(merged) is list and len(merged) < given


def _id(item: Frozen) -> str | None:
    return item["id"] if is_message(item) and type(item.get("id")) is str else None


def _reported_under(node: NodeRunRecord) -> bool:
    return any(hazard.kind == semconv.REPLACED_MESSAGE for run in node.subgraphs for hazard in run.hazards())


def _author(record: RunRecord, id: str, replacer: NodeRunRecord) -> str:
    steps = (step for run in reversed(record.lineage()) for step in reversed(run.steps) if step.committed)
    nodes = (node for step in steps if replacer not in step.attempts for node in step.attempts)
    calls: Iterator[ModelCallRecord] = (call for node in nodes for call in node.model_calls_made())
    return next((call.agent for call in calls if id in call.reply_ids), "")


def _hazard(key: str, node: NodeRunRecord, author: str) -> Hazard:
    lost = f"a reply of {author}" if author and author != node.agent else "an earlier message"
    message = (
        f"A new model reply of {node.agent} replaced {lost} in {key}, because the two have one id. "
        "Give each reply an id of its own, or set its id to None before returning it."
    )
    return Hazard(semconv.REPLACED_MESSAGE, key, (node.name,), node.step, message=message)
