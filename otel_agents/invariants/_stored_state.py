"""Finds `shared_mutation` where a store's own object got into the state, and a later node edited it there."""

import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from otel_agents import _semconv as semconv
from otel_agents._record.notes import Hazard
from otel_agents._record.run import NodeRunRecord, RunRecord
from otel_agents._values.diff import diff, differ
from otel_agents._values.document import Frozen
from otel_agents._values.freeze import freeze

VARIANT = "store"
_MAX_ITEMS = 64
_MAX_CONTAINERS = 1000


@dataclass(slots=True, eq=False)
class HeldItem:
    """The very object that a store holds, as it was right after an access."""

    value: object
    snapshot: Frozen
    is_still_held: Callable[[], bool]
    #: False once it is known that an edit could not be put down to this access.
    can_blame: bool = True
    #: Due at the end of the request, unless the item is put again by then.
    hazard: Hazard | None = None


#: By request, the items that its closed steps read or wrote, by name.
_seen: "weakref.WeakKeyDictionary[RunRecord, dict[str, HeldItem]]" = weakref.WeakKeyDictionary()


def remember(request: RunRecord, name: str, held: HeldItem) -> None:
    items = _seen.setdefault(request, {})
    earlier = items.get(name)
    if (earlier or len(items) < _MAX_ITEMS) and not (earlier and earlier.hazard and earlier.is_still_held()):
        items[name] = held


def note_edit(record: RunRecord, key: str, value: object, editors: Sequence[NodeRunRecord]) -> None:
    """Call for a value of the state that was edited in place."""
    items = list(_seen.get(record.lineage()[0], {}).items())
    inside = _containers(value) if items and editors else set()
    for name, held in items if inside else ():
        is_shared = not held.hazard and held.is_still_held() and not inside.isdisjoint(_containers(held.value))
        if is_shared and was_edited(held.snapshot, freeze(held.value)):
            nodes = tuple(dict.fromkeys(node.name for node in editors))
            agents = tuple(dict.fromkeys(node.agent for node in editors))
            message = (
                f"{' or '.join(agents)} edited {key} in place, and the store holds that object in {name}, so an "
                "in-memory store changed as a database would not. Edit a copy, and put it if the change should last."
            )
            held.hazard = Hazard(semconv.SHARED_MUTATION, name, nodes, editors[0].step, "", agents, message, VARIANT)


def edits_never_put(request: RunRecord) -> Iterator[Hazard]:
    """Call as a request ends well."""
    for held in _seen.pop(request, {}).values():
        if held.hazard and held.is_still_held():
            yield held.hazard


def was_edited(before: Frozen, now: Frozen) -> bool:
    # LangGraph itself gives an id to a message that a node returns.
    return differ(before, now) and any(
        op.path[-1:] != ("id",) or _has_value_at(before, op.path) for op in diff(before, now)
    )


def _has_value_at(doc: Frozen, path: Iterable[str | int]) -> bool:
    try:
        for part in path:
            doc = doc[part]
    except LookupError:
        return False
    return doc is not None


def _containers(value: object) -> set[int]:
    """The ids of the dicts and lists in a value. A large value is read only in part."""
    found, queue = set[int](), [value]
    for each in queue:
        if isinstance(each, dict | list) and id(each) not in found:
            found.add(id(each))
            queue += list(each.values() if isinstance(each, dict) else each)[: max(_MAX_CONTAINERS - len(queue), 0)]
    return found
