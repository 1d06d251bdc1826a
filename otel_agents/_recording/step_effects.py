"""Works out what a step did to the state: who changed each key, the merges, and their hazards."""

from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple, Protocol

from otel_agents import _semconv as semconv
from otel_agents._record.graph import GraphInfo
from otel_agents._record.notes import Hazard
from otel_agents._record.run import MergeRecord, NodeRunRecord, Owner, RunRecord, StepRecord
from otel_agents._recording.tracker import StateTracker
from otel_agents._values.diff import diff, same
from otel_agents._values.document import MISSING, Frozen, Op, is_message, is_object, type_of
from otel_agents._values.freeze import Freezer
from otel_agents._values.patch import to_pointer
from otel_agents._values.patch_writer import KeyChange
from otel_agents.invariants._merge_hazards import FrozenWrite, duplicators, lost_updates, returned_by_sends
from otel_agents.invariants._replaced_replies import replaced_replies
from otel_agents.invariants._tool_writes import agents_behind, explained, lost_between_calls, lost_files

# The most lost updates reported for one merge, so that a runaway step cannot flood a trace.
_MAX_LOSSES = 16
_LAST_WINS = (None, "dict", "ordereddict", "defaultdict")
_BY_KEY = attrgetter("key")


#: What one task handed back, as keys with their values.
TaskWrites = tuple[NodeRunRecord, Sequence[tuple[str, Any]]]


class Edit(NamedTuple):
    """A state value that was edited in place while a step's tasks ran."""

    key: str
    value: Any
    old: Frozen
    new: Frozen
    suspects: list[NodeRunRecord]


class EditWatch(Protocol):
    def hazards_of(self, record: RunRecord, edits: Sequence[Edit]) -> Iterable[Hazard]: ...


class _Merging(NamedTuple):
    """What is noted of a key before its reducer runs, since that may edit the writes or the old value."""

    writes: list[FrozenWrite]
    old: Frozen
    #: The live value that `old` was taken from.
    source: Any
    #: What that value had become, if it was edited in place. Otherwise MISSING.
    edited: Frozen


class StepEffects:
    """Make it once the step's tasks are over, and before a reducer gets their writes. `results` are in merge order."""

    edits: Sequence[Edit] = ()
    #: The hazard of each model reply that replaced another message.
    replaced: Sequence[tuple[NodeRunRecord, Hazard]] = ()

    def __init__(
        self, graph: GraphInfo, tracker: StateTracker, run: RunRecord, step: StepRecord, results: Iterable[TaskWrites]
    ) -> None:
        self._graph = graph
        self._tracker = tracker
        self._run = run
        self._step = step
        self._writes: dict[str, list[tuple[NodeRunRecord, Any]]] = {}
        self._merging: dict[str, _Merging] = {}
        #: The freezer of each merged key's writes.
        self.freezers: dict[str, Freezer] = {}
        self.changes: dict[Owner, list[KeyChange]] = {}
        self.hazards: list[tuple[Owner, Hazard]] = []
        for node, writes in results:
            if writes:
                node.written_keys = (writes[0][0],) if len(writes) == 1 else tuple(dict(writes))
                for key, value in writes:
                    self._writes.setdefault(key, []).append((node, value))
        for key, written in self._writes.items():
            if key in graph.reducer_keys or len(written) > 1:
                self._merging[key] = self._before_merge(key)

    def _before_merge(self, key: str) -> _Merging:
        tracker, info, writes = self._tracker, self._graph.key(key), self._freeze_writes(key)
        old, source = tracker.docs.get(key, MISSING), tracker.source(key)
        edited = tracker.edited(key) if info.merges and not info.messages and not info.custom else MISSING
        if edited is not MISSING:
            self._note_edit(key, source, old, edited)
        return _Merging(writes, old, source, edited)

    def commit(self, changes: Iterable[KeyChange]) -> None:
        """The writes were applied, and the tracker has just seen these changes."""
        tracker, merges = self._tracker, {}
        for key, merging in self._merging.items():
            merges[key] = self._merge(key, merging.writes)
        for change in changes:
            key = change.key
            if key in self._writes:
                self.changes.setdefault(merges.get(key) or self._writes[key][0][0], []).append(change)
            else:
                self._unwritten(change, in_place=key in tracker.edited_in_place, report=True)
        for key, before in tracker.edited_in_place.items():
            # A reducer may edit its own value, so a merged key's edits were looked for before the merge.
            if key not in merges or not self._graph.key(key).merges:
                self._note_edit(key, tracker.source(key), before, tracker.docs[key])
        for key, merge in merges.items():
            self._inspect(merge, tracker.docs.get(key, MISSING))
        if len(self._step.merges) > 1:
            self._step.merges.sort(key=_BY_KEY)

    def abandon(self, values: Mapping[str, Any] | None) -> None:
        """The writes were not applied, but in-place edits stay. `values` is None if applying them failed midway."""
        for key, written in self._writes.items():
            if key not in self._merging:
                self._freeze_writes(key)
            exclusive = self._graph.key(key).exclusive
            rivals = [node for node, value in written if exclusive or self._graph.is_overwrite(value)]
            if values is None and len(rivals) > 1:
                self._report(None, semconv.WRITE_CONFLICT, key, rivals)
        if values is not None:
            for change in self._tracker.observe(values, self._step.number):
                # No hazard, since a node that did not finish may have meant to return what it edited.
                self._unwritten(change, in_place=True, report=False)

    def _note_edit(self, key: str, value: Any, old: Frozen, new: Frozen) -> None:
        suspects = self._suspects()
        if suspects and not self._graph.key(key).custom and not only_assigns_ids(diff(old, new), new):
            self.edits = [*self.edits, Edit(key, value, old, new, suspects)]
            for node in suspects if len(suspects) > 1 else ():
                node.shared_keys += (key,)

    def _freeze_writes(self, key: str) -> list[FrozenWrite]:
        freezer = self.freezers[key] = Freezer()
        writes = []
        for node, value in self._writes[key]:
            # The list itself is not watched, since the state may take over the watch and holds only its items.
            doc = freezer.freeze_all(value.copy()) if type(value) is list else freezer.freeze(value)
            writes.append(FrozenWrite(node, doc))
            node.write_values.append((key, doc))
        return writes

    def _merge(self, key: str, writes: Sequence[FrozenWrite]) -> MergeRecord:
        writers = tuple(dict(writes))
        merge = MergeRecord(key, self._step.number, self._graph.key(key).name, self._step.states, writers)
        self._step.merges.append(merge)
        return merge

    def _unwritten(self, change: KeyChange, *, in_place: bool, report: bool) -> None:
        suspects = self._suspects() if in_place else []
        owner: Owner = suspects[0] if len(suspects) == 1 else self._merge(change.key, ())
        self.changes.setdefault(owner, []).append(change)
        if (
            report
            and suspects
            and not self._graph.key(change.key).custom
            and not only_assigns_ids(change.ops, change.doc)
        ):
            self._report(owner, semconv.IN_PLACE_MUTATION, change.key, suspects)

    def _suspects(self) -> list[NodeRunRecord]:
        """The nodes that may have made an in-place edit: all that ran, since they share the state's objects."""
        ran = (semconv.OK, semconv.ERROR, semconv.INTERRUPTED, semconv.CANCELLED)
        return [node for node in self._step.nodes if node.outcome in ran and node.task.kind != semconv.TASK_CALL]

    def _inspect(self, merge: MergeRecord, new: Frozen) -> None:
        key, info = merge.key, self._graph.key(merge.key)
        writes, old, source, early = self._merging[key]
        if overwriters := [node for node, value in self._writes[key] if self._graph.is_overwrite(value)]:
            _set_overwritten(merge, set(merge.known_writers()).difference(overwriters))
            return
        if not info.lossless:
            self.replaced = [*self.replaced, *replaced_replies(self._run, key, old, writes, new)]
        if info.messages or info.custom or new is MISSING:
            return
        returned_old = {node for node, value in self._writes[key] if value is source}
        # No hazard if the node edited this value in place and then returned it, so that the merge changed nothing more.
        if early is not MISSING and not same(early, new) and not only_assigns_ids(diff(old, early), early):
            self._report(merge, semconv.IN_PLACE_MUTATION, key, self._suspects())
        elif nodes := duplicators(old, writes, new, key, returned_old):
            self._report(merge, semconv.DUPLICATED_ITEMS, key, nodes)
        elif writes[0].node.task.kind == semconv.TASK_SEND and returned_by_sends(self._run, key, old, writes, new):
            nodes = [write.node for write in writes]
            message = (
                f"Each {nodes[0].name} task returned the item that it was sent from {key}, so the reducer added those "
                "items again. Return the results under another key."
            )
            self._report(merge, semconv.DUPLICATED_ITEMS, key, nodes, message=message, variant="send")
        lossless = info.lossless or (info.union and not (is_object(new) and type_of(new) in _LAST_WINS))
        if len(writes) > 1 and not lossless:
            losses = list(lost_updates(old, writes, new, blind=info.blind))
            _set_overwritten(merge, {node for loss in losses for node in loss.losers})
            for path, lost, survivor in losses[:_MAX_LOSSES]:
                self._report(merge, semconv.LOST_UPDATE, key, [*lost, survivor], to_pointer(path))
            further = lost_files(info, old, writes, new, losses) or lost_between_calls(info, old, writes, new, losses)
            for path, lost, survivor in further[:_MAX_LOSSES]:
                self._report(merge, semconv.LOST_UPDATE, key, [*lost, survivor], to_pointer(path), variant="tools")

    def _report(
        self,
        owner: Owner,
        kind: str,
        key: str,
        nodes: Sequence[NodeRunRecord],
        path: str = "",
        message: str = "",
        variant: str = "",
    ) -> None:
        names, agents = tuple(dict.fromkeys(node.name for node in nodes)), agents_behind(nodes, key)
        message = message or explained(kind, key, nodes)
        self.hazards.append((owner, Hazard(kind, key, names, self._step.number, path, agents, message, variant)))


def _set_overwritten(merge: MergeRecord, losers: set[NodeRunRecord]) -> None:
    tasks = [node.task for node in merge.known_writers() if node in losers]
    merge.overwritten = tuple(task.node for task in tasks)
    merge.overwritten_indexes = tuple(task.index for task in tasks)


def only_assigns_ids(ops: Iterable[Op], doc: Frozen) -> bool:
    """Whether only message ids changed. `add_messages` sets them in place, even on messages under other keys."""
    for op in ops:
        parent = doc
        for part in op.path[:-1]:
            parent = parent[part]
        if op.path[-1:] != ("id",) or not is_message(parent):
            return False
    return True
