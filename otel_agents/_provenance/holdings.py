"""Where a run's state holds a value, step after step, at a cost that follows the changes."""

from collections import defaultdict

from otel_agents._provenance.leaves import is_credential, leaves
from otel_agents._provenance.needle import Needle, Sighting
from otel_agents._record.timeline import States, Timeline
from otel_agents._values.document import MISSING, Op
from otel_agents._values.unknown import UnknownValue

NOTHING = Sighting({}, {})


class Holdings:
    def __init__(self, needle: Needle) -> None:
        self._needle = needle
        self._changes: dict[int, list[tuple[str, list[Op]]]] = {}
        self.states: States | None = None
        #: Only the keys that have a hit or a gap.
        self.keys: dict[str, Sighting] = {}

    def __getitem__(self, key: str) -> Sighting:
        return self.keys.get(key, NOTHING)

    @property
    def has_value(self) -> bool:
        return any(found.hits for found in self.keys.values())

    def open(self, states: States, step: int) -> dict[str, Sighting]:
        """Move to the state of another invocation. Like `advance`, returns what each key in question held before."""
        self.states, self._changes = states, defaultdict(list)
        if isinstance(states, Timeline):
            for key in states.all_keys():
                for number, ops in states.changes(key):
                    self._changes[number].append((key, ops))
        return self._read_all(step)

    def advance(self, step: int) -> dict[str, Sighting]:
        states = self.states
        if not isinstance(states, Timeline) or (states.lost_from is not None and step >= states.lost_from):
            return self._read_all(step)
        return {key: self._read(key, step, ops) for key, ops in self._changes.get(step, ())}

    def _read_all(self, step: int) -> dict[str, Sighting]:
        assert self.states is not None
        try:
            keys = self.states.keys(step)
        except UnknownValue:
            self.keys = {"": Sighting({}, {(): "is not known"})}
            return {}
        return {key: self._read(key, step, []) for key in dict.fromkeys([*keys, *self.keys])}

    def _read(self, key: str, step: int, ops: list[Op]) -> Sighting:
        assert self.states is not None
        before = self[key]
        try:
            doc = MISSING if is_credential(key) else self.states.doc(key, step)
        except UnknownValue:
            found = Sighting({}, {(key,): "is not known"})
        else:
            if ops and (before is NOTHING or all(op.op == "add" and op.path for op in ops)):
                added = (leaf for op in ops if op.op != "remove" for leaf in leaves(doc, (key,), op.path))
                new = self._needle.scan(added)
                found = Sighting({**before.hits, **new.hits}, {**before.gaps, **new.gaps}) if any(new) else before
            else:
                found = self._needle.scan(leaves(doc, (key,)))
        if any(found):
            self.keys[key] = found
        else:
            self.keys.pop(key, None)
        return before
