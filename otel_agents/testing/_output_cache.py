"""Keeps what nodes returned, so that a later run can skip a node whose input is unchanged."""

import collections
from typing import Any, NamedTuple

import xxhash

from otel_agents import _semconv as semconv
from otel_agents._record.notes import AgentCall, Call, InferredDecision, InjectedFault, NoteRecord
from otel_agents._values.atoms import describe
from otel_agents._values.document import CLASS, OPAQUE, SCALARS, TYPE, Frozen, is_message, is_object
from otel_agents._values.freeze import freeze
from otel_agents._values.restore import restore
from otel_agents._values.unknown import UnknownValue
from otel_agents._values.walk import Parts, walk
from otel_agents.testing._task import ControlledTask

# A part's depth, its name, and whether it is a member of a message.
_Place = tuple[int, str | int, bool]


class _KeptOutput(NamedTuple):
    output: Frozen
    notes: list[NoteRecord]
    tools: frozenset[str]
    message_ids: list[str]


class OutputCache:
    """One run's use of the kept outputs. It shares them with `earlier`, and adds its own."""

    def __init__(self, earlier: "OutputCache | None" = None) -> None:
        #: By a node's path, the digest of its input, and which time in a run the node got that input.
        self.kept: dict[tuple[str, str, int], _KeptOutput] = earlier.kept if earlier else {}
        self.asked: collections.Counter[tuple[str, str]] = collections.Counter()
        self.hits = 0


class CacheSlot:
    """The place in the cache for one task's output on one input."""

    def __init__(self, cache: OutputCache, task: ControlledTask, input: Any) -> None:
        self._cache, self._task, self._input = cache, task, input
        self._digest, self._message_ids = _fingerprint(input)
        # A loop may ask the same thing until it likes the answer, so each time has a slot of its own.
        with task.plan.lock:
            cache.asked[task.path, self._digest] += 1
            self._key = (task.path, self._digest, cache.asked[task.path, self._digest])

    def can_reuse(self, *, with_calls: bool) -> bool:
        """Not if a fault is aimed at something that only happens when the node really runs.

        A playback counts calls, so under one a node that made any must make them again.
        """
        kept = self._cache.kept.get(self._key)
        if kept and not with_calls and any(isinstance(note, Call) for note in kept.notes):
            return False
        return kept is not None and not any(
            fault.tool in kept.tools or fault.kind in ("stale_observation", "crash") for _, fault in self._task.faults()
        )

    def reuse(self) -> Any:
        task, kept = self._task, self._cache.kept[self._key]
        with task.plan.lock:
            self._cache.hits += 1
        task.tools |= kept.tools
        task.mark("reused")
        task.repeat_notes(kept.notes)
        renamed = {old: new for old, new in zip(kept.message_ids, self._message_ids, strict=True) if old != new}
        return restore(_with_ids(kept.output, renamed) if renamed else kept.output)

    def keep(self, output: Any) -> None:
        """Keeps nothing if the node met a fault, ran a subgraph or a @task, broke a rule or edited its input."""
        task, node = self._task, self._task.attempt
        if node is None or task.disturbed or node.subgraphs or _fingerprint(self._input)[0] != self._digest:
            return
        if any(attempt.caller is node for attempt in task.recorder.record.steps[-1].attempts):
            return
        # A reused call is not judged again, so its violation would be lost.
        judged = (verdict for note in node.notes if isinstance(note, AgentCall) for _, verdict in note.verdicts)
        if any(verdict != semconv.VERDICT_HELD for verdict in judged):
            return
        doc = freeze(output)
        try:
            if not is_object(doc) or _fingerprint(restore(doc))[0] == _fingerprint(output)[0]:
                notes = [note for note in node.notes if not isinstance(note, InjectedFault | InferredDecision)]
                kept = _KeptOutput(doc, notes, frozenset(task.tools), self._message_ids)
                self._cache.kept.setdefault(self._key, kept)
        except UnknownValue:
            return


def _fingerprint(value: Any) -> tuple[str, list[str]]:
    """A digest of the value, and its messages' ids. Those differ in each run, so the digest leaves them out."""
    digest, ids = xxhash.xxh3_128(), []
    top: _Place = (0, "", False)
    for place, part in walk(freeze(value), top, _placed):
        if place[1:] == ("id", True) and type(part) is str:
            ids.append(part)
        else:
            digest.update(f"{place!a}{_own_content(part)!a},".encode())
    return digest.hexdigest(), ids


def _placed(place: _Place, parent: Frozen, inside: Parts) -> list[tuple[_Place, Frozen]]:
    return [((place[0] + 1, name, is_message(parent)), part) for name, part in inside]


def _own_content(doc: Frozen) -> object:
    """What tells a value from another, apart from its parts."""
    if is_object(doc):
        # The names too, since a walk gives the keys 1 and "1" the same one.
        return [(name, doc[name]) if TYPE in doc and name[:1] == "$" else name for name in doc]
    if type(doc) is list or type(doc) in SCALARS:
        return list if type(doc) is list else doc
    described = describe(doc)
    return (described[CLASS], id(doc)) if described[TYPE] == OPAQUE else described


def _with_ids(doc: Frozen, ids: dict[str, str]) -> Frozen:
    if type(doc) is list:
        return [_with_ids(item, ids) for item in doc]
    if not is_object(doc):
        return ids.get(doc, doc) if type(doc) is str else doc
    twin = doc.copy()
    twin.update((name, _with_ids(item, ids)) for name, item in doc.items())
    return twin
