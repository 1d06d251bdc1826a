"""Hazards in the reads and writes of the long-term store. They are looked for as a step closes."""

import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from otel_agents import _semconv as semconv
from otel_agents._record.notes import Hazard, ToolCallRecord
from otel_agents._record.run import NodeRunRecord, RunRecord, StepRecord
from otel_agents._values.diff import differ
from otel_agents._values.document import MISSING, Frozen, is_object
from otel_agents._values.freeze import freeze
from otel_agents.invariants._stored_state import VARIANT, HeldItem, edits_never_put, remember, was_edited

_MAX_PER_REQUEST = 20
_MAX_NAMED = 4
# Lists are searched item by item only up to this many comparisons.
_MAX_COMPARISONS = 100_000

#: An item's namespace and key.
Address = tuple[tuple[str, ...], str]
#: Something that can run beside others: an attempt, a tool call, or a subgraph's run.
Branch = NodeRunRecord | ToolCallRecord | RunRecord


class Access(NamedTuple):
    """One read or write of one item, which succeeded."""

    request: RunRecord
    node: NodeRunRecord
    tool: ToolCallRecord | None
    start: int
    end: int
    store_id: int
    address: Address
    is_write: bool
    #: None if there was no such item, or if it was deleted.
    value: Frozen
    held: HeldItem | None


class _Placed(NamedTuple):
    #: The branches of one step under which the access was made, outermost first. It stops at a subgraph's run.
    path: tuple[Branch, ...]
    access: Access


class _Write(NamedTuple):
    path: tuple[Branch, ...]
    access: Access
    #: For each branch of the path, the last read before this write: made anywhere under it, and made by itself.
    read_under: list[Access | None]
    read_by: list[Access | None]


# By attempt, until its step closes: its accesses and those of its subgraphs.
_open: dict[NodeRunRecord, list[_Placed]] = {}
_reported: "weakref.WeakKeyDictionary[RunRecord, set[tuple[str, str]]]" = weakref.WeakKeyDictionary()


def note_accesses(node: NodeRunRecord, path: tuple[Branch, ...], accesses: Iterable[Access]) -> None:
    _open.setdefault(node, []).extend([_Placed(path, access) for access in accesses])


def store_hazards(step: StepRecord) -> Iterator[Hazard]:
    """The writes that a parallel branch overwrote, and the edits in place that were never put."""
    if not _open:
        return
    by_item: dict[tuple[int, Address], list[_Placed]] = defaultdict(list)
    for placed in sorted((each for node in step.attempts for each in _open.pop(node, ())), key=lambda p: p.access.end):
        by_item[placed.access.store_id, placed.access.address].append(placed)
    for (_, (namespace, key)), accesses in by_item.items():
        name, reported = "/".join((*namespace, key)), _reported.setdefault(accesses[0].access.request, set())
        if held := accesses[-1].access.held:
            remember(accesses[0].access.request, name, held)
        for kind, search in ((semconv.LOST_UPDATE, _overwritten), (semconv.SHARED_MUTATION, _edited_in_place)):
            if (kind, name) not in reported and len(reported) < _MAX_PER_REQUEST and (found := search(accesses, name)):
                reported.add((kind, name))
                blamed, message = found
                nodes = tuple(dict.fromkeys(_node_in_step(each.path).name for each in blamed))
                agents = tuple(dict.fromkeys(each.access.node.agent for each in blamed))
                yield Hazard(kind, name, nodes, step.number, agents=agents, message=message, variant=VARIANT)


def store_hazards_at_end(request: RunRecord) -> list[Hazard]:
    """Call as a request ends well."""
    reported = _reported.get(request, ())
    return [hazard for hazard in edits_never_put(request) if (hazard.kind, hazard.key) not in reported]


def _overwritten(accesses: Sequence[_Placed], name: str) -> tuple[Sequence[_Placed], str] | None:
    read_under: dict[int, Access] = {}
    read_by: dict[int, Access] = {}
    last: _Write | None = None
    for path, access in accesses:
        if not access.is_write:
            read_under.update(dict.fromkeys(map(id, path), access))
            read_by[id(path[-1])] = access
            continue
        write = _Write(path, access, [read_under.get(id(b)) for b in path], [read_by.get(id(b)) for b in path])
        if last and _is_lost(last, write):
            pair = sorted([_Placed(*last[:2]), _Placed(path, access)], key=lambda each: _who(each.access))
            first, second = (_who(each.access) for each in pair)
            both = f"Two runs of {first}" if first == second else f"{first} and {second}"
            return pair, (
                f"{both} wrote the store's {name} in parallel, and one overwrote a change that it had not seen. "
                "Give each its own key, or run them one after the other."
            )
        last = write
    return None


def _is_lost(first: _Write, second: _Write) -> bool:
    fork = next(
        (at for at, pair in enumerate(zip(first.path, second.path, strict=False)) if pair[0] is not pair[1]), -1
    )
    if fork < 0 or not _are_parallel(first.path[fork], second.path[fork]):
        return False
    # Of two writes that overlap, either may have landed last.
    is_ordered = first.access.end < second.access.start
    return _ignores(second, first, fork) and (is_ordered or _ignores(first, second, fork))


def _ignores(write: _Write, other: _Write, fork: int) -> bool:
    """Whether `write` was made without knowing of `other`, and undoes what that changed."""
    read, base = _last_read(write, fork), _last_read(other, fork)
    if read and read.end >= other.access.start:
        got_old_value = read.start <= other.access.end and base and not differ(read.value, base.value)
        if not got_old_value:
            return False
    value, changed = write.access.value, other.access.value
    if value is None or changed is None:
        # To delete an item, or to make it anew, is a choice. To put back what was read before a delete is not.
        return value is not None and read is not None and read.value is not None
    return not _keeps(value, changed, base.value if base else MISSING)


def _last_read(write: _Write, fork: int) -> Access | None:
    """By the write's own branch, or by a caller, which may have passed the value down."""
    return max(filter(None, (write.read_under[fork], *write.read_by[:fork])), key=lambda read: read.end, default=None)


def _keeps(value: Frozen, changed: Frozen, before: Frozen) -> bool:
    """Whether `value` holds all that is new in `changed`, which was `before`."""
    if not differ(value, changed) or (before is not MISSING and not differ(changed, before)):
        return True
    if is_object(value) and is_object(changed):
        old = before if is_object(before) else {}
        if any(name in value and name not in changed for name in old):
            return False
        return all(
            _member_kept(value.get(name, MISSING), item, old.get(name, MISSING)) for name, item in changed.items()
        )
    if type(value) is type(changed) is list and (type(before) is not list or len(changed) >= len(before)):
        if len(value) * len(changed) > _MAX_COMPARISONS:
            return len(value) > len(changed)
        return all(any(not differ(item, other) for other in value) for item in changed)
    return False


def _member_kept(value: Frozen, changed: Frozen, before: Frozen) -> bool:
    return before is not MISSING and not differ(changed, before) if value is MISSING else _keeps(value, changed, before)


def _are_parallel(one: Branch, other: Branch) -> bool:
    if isinstance(one, NodeRunRecord) and isinstance(other, NodeRunRecord):
        if one.task is other.task:
            return False
        if {one.task.kind, other.task.kind} <= {None, semconv.TASK_SEND}:
            return True  # the tasks of a step have no order, even if one happened to end before the other began
    first, second = sorted((one, other), key=_start)
    if type(first) is not type(second) and _end(second) <= _end(first):
        return False  # a tool may have started that subgraph or @task itself
    return _start(second) < _end(first)


def _start(branch: Branch) -> int:
    return branch.time if isinstance(branch, ToolCallRecord) else branch.start_time


def _end(branch: Branch) -> float:
    return branch.end_time or float("inf")


def _edited_in_place(accesses: Sequence[_Placed], name: str) -> tuple[Sequence[_Placed], str] | None:
    # A subgraph's accesses were checked as its own step closed.
    own = [(each, held) for each in accesses if (held := each.access.held) and each.access.node in each.path]
    own = [(each, held) for each, held in own if held.is_still_held()]
    if not own:
        return None
    value = own[-1][1].value
    now = freeze(value)
    suspects = [(each, held) for each, held in own if was_edited(held.snapshot, now)]
    if not suspects or _is_shared_with_open_step(value) or not all(held.can_blame for _, held in suspects):
        return None
    # One that had ended when another still saw the same value did not edit it.
    latest, seen = suspects[-1][0].access, suspects[-1][1].snapshot
    blamed = [each for each, held in suspects if _end(each.path[-1]) > latest.start or differ(held.snapshot, seen)]
    who = list(dict.fromkeys(_who(each.access) for each in blamed))
    names = " or ".join(who[:_MAX_NAMED] + ["another"] * (len(who) > _MAX_NAMED))
    return blamed, (
        f"{names} edited the store's {name} in place without putting it back, which changes an in-memory store "
        "but not a database. Edit a copy, and put it if the change should last."
    )


def _is_shared_with_open_step(value: object) -> bool:
    """Whether a step that is still open, perhaps of another request, also got the object. Then neither is blamed."""
    others = [
        held
        for node, accesses in list(_open.items())
        for _, access in accesses[:]
        if access.node is node and (held := access.held) and held.value is value
    ]
    for held in others:
        held.can_blame = False
    return bool(others)


def _node_in_step(path: Sequence[Branch]) -> NodeRunRecord:
    return [branch for branch in path if isinstance(branch, NodeRunRecord)][-1]


def _who(access: Access) -> str:
    node = access.node
    if access.tool:
        return f"{node.agent}'s tool {access.tool.name}"
    return node.name if node.agent == node.name else f"{node.agent}'s node {node.name}"
