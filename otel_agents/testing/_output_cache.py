"""Keeps what nodes returned, so that a later run need not ask them the same thing again."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import xxhash

from otel_agents._record.notes import Call, InjectedFault, NoteRecord, ObservationRecord
from otel_agents._values.atoms import describe
from otel_agents._values.document import CLASS, OPAQUE, SCALARS, TYPE, Doc, is_object
from otel_agents._values.freeze import freeze
from otel_agents._values.restore import restore
from otel_agents._values.unknown import UnknownValue
from otel_agents.testing._task import ControlledTask


class _Kept(NamedTuple):
    output: Doc
    notes: list[NoteRecord]
    tools: frozenset[str]
    message_ids: list[str]


class OutputCache:
    def __init__(self) -> None:
        self.kept: dict[tuple[str, str, int], _Kept] = {}

    def take(self, visit: ControlledTask, input: Any) -> "CacheSlot":
        return CacheSlot(self, visit, input)


class CacheSlot:
    """One node's go at one input."""

    def __init__(self, cache: OutputCache, visit: ControlledTask, input: Any) -> None:
        self._tape, self._visit, self._input = cache, visit, input
        self._digest, self._message_ids = _fingerprint(input)
        # A loop that asks the same thing until the answer suits it must get its second answer too.
        with visit.injector.lock:
            seen = visit.injector.inputs_seen
            seen[visit.path, self._digest] += 1
            self._key = (visit.path, self._digest, seen[visit.path, self._digest])

    def can_reuse(self) -> bool:
        kept = self._tape.kept.get(self._key)
        return kept is not None and not any(
            fault.tool in kept.tools or fault.kind in ("stale_observation", "crash")
            for _, fault in self._visit.injector.aimed_at(self._visit)
        )

    def reuse(self) -> Any:
        visit, kept = self._visit, self._tape.kept[self._key]
        with visit.injector.lock:
            visit.injector.reused += 1
        visit.tools |= kept.tools
        visit.mark("reused")
        repeat_notes(visit, kept.notes)
        renamed = {old: new for old, new in zip(kept.message_ids, self._message_ids, strict=True) if old != new}
        return restore(_rename(kept.output, renamed) if renamed else kept.output)

    def keep(self, output: Any) -> None:
        """Unless the node did more than turn its input into this output."""
        visit, node = self._visit, self._visit.node
        if node is None or visit.disturbed or node.subgraphs or _fingerprint(self._input)[0] != self._digest:
            return
        if any(attempt.caller is node for attempt in visit.recorder.record.steps[-1].attempts):
            return
        doc = freeze(output)
        try:
            if not is_object(doc) or _fingerprint(restore(doc))[0] == _fingerprint(output)[0]:
                notes = [note for note in node.notes if not isinstance(note, InjectedFault)]
                self._tape.kept.setdefault(self._key, _Kept(doc, notes, frozenset(visit.tools), self._message_ids))
        except UnknownValue:
            return


def repeat_notes(visit: ControlledTask, notes: Sequence[NoteRecord]) -> None:
    """Rules read what a node said and called, so that is repeated too: in its order, as of now."""
    node, now = visit.node, visit.recorder.now()
    assert node is not None
    times = sorted({time for note in notes for time in (note.time, getattr(note, "end_time", note.time))})
    moved = {time: now + rank for rank, time in enumerate(times)}
    for note in notes:
        twin = dataclasses.replace(note, node=node.name, step=node.step, time=moved[note.time])
        if isinstance(twin, Call):
            twin.end_time = moved[twin.end_time]
        elif isinstance(twin, ObservationRecord) and twin.as_of is not None:
            twin.as_of += (twin.time - note.time) / 1e9  # it stays as old as it was then
        node.notes.append(twin)


def _fingerprint(value: Any) -> tuple[str, list[str]]:
    """A digest, and the ids of the messages that it leaves out: LangGraph makes those up anew in each run."""
    digest, ids = xxhash.xxh3_128(), []

    def add(doc: Doc) -> None:
        if type(doc) is list or is_object(doc):
            digest.update(b"[" if type(doc) is list else b"{")
            for name, item in enumerate(doc) if type(doc) is list else doc.items():
                if name == "id" and doc.get(TYPE) == "message" and type(item) is str:
                    ids.append(item)
                else:
                    add(name)
                    add(item)
            digest.update(b"]")
            return
        if type(doc) not in SCALARS:
            described = describe(doc)
            doc = (described[CLASS], id(doc)) if described[TYPE] == OPAQUE else described
        digest.update(f"{doc!a},".encode())

    add(freeze(value))
    return digest.hexdigest(), ids


def _rename(doc: Doc, ids: dict[str, str]) -> Doc:
    if type(doc) is list:
        return [_rename(item, ids) for item in doc]
    if not is_object(doc):
        return ids.get(doc, doc) if type(doc) is str else doc
    twin = doc.copy()
    twin.update((name, _rename(item, ids)) for name, item in doc.items())
    return twin
