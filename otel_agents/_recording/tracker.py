"""Follows a run's state from barrier to barrier."""

from collections.abc import Mapping
from typing import Any

from otel_agents._record.timeline import Timeline
from otel_agents._values.diff import diff, extension, same
from otel_agents._values.document import MISSING, SCALARS, Frozen, Op, is_object
from otel_agents._values.freeze import Freezer
from otel_agents._values.patch_writer import KeyChange
from otel_agents._values.refreeze import IncrementalFreezer


class StateTracker:
    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        # Only for keys that have held something other than a scalar.
        self._freezers: dict[str, IncrementalFreezer] = {}
        #: The state as of the last barrier.
        self.docs: dict[str, Frozen] = {}
        #: The keys that changed at the last barrier and still hold the same object, each with its earlier value.
        self.edited_in_place: dict[str, Frozen] = {}

    def observe(self, values: Mapping[str, Any], step: int, written: Mapping[str, Freezer] = {}) -> list[KeyChange]:
        """Record how `values` differ from the last state seen. `written` has the freezer of each key's writes."""
        docs, freezers = self.docs, self._freezers
        changes, self.edited_in_place = [], {}
        for key, value in values.items():
            old = docs.get(key, MISSING)
            if old is value:  # an unchanged leaf: a frozen container is a copy, so never the same object
                continue
            if type(value) in SCALARS and key not in freezers:
                docs[key] = value
                if not same(old, value):
                    changes.append(KeyChange(key, [Op("add" if old is MISSING else "replace", (), value)], value))
                continue
            own = freezers.get(key) or freezers.setdefault(key, IncrementalFreezer())
            kept = value is own.source
            doc = docs[key] = own.refresh(value, written.get(key))
            if doc is old:
                continue
            compare = extension if own.extends and own.extends is old else diff
            if ops := [Op("add", (), doc)] if old is MISSING else compare(old, doc):
                changes.append(KeyChange(key, ops, doc))
                if kept:
                    self.edited_in_place[key] = old
        if len(docs) > len(values):
            for key in [key for key in docs if key not in values]:
                del docs[key]
                freezers.pop(key, None)
                changes.append(KeyChange(key, [Op("remove", ())], MISSING))
        for key, ops, doc in changes:
            self._timeline.record(key, step, ops, doc)
        return changes

    def size(self) -> int:
        """How many values are watched for edits in place."""
        return sum(own.size() for own in self._freezers.values())

    def source(self, key: str) -> Any:
        """The live container that the key last held."""
        return self._freezers[key].source if key in self._freezers else MISSING

    def edited(self, key: str) -> Frozen:
        """The key's new value if its object was edited in place since the last barrier, or else MISSING."""
        own = self._freezers.get(key)
        if own is None or same(doc := own.refresh(own.source), self.docs[key]):
            return MISSING
        return doc

    def freezer(self) -> Freezer:
        """A freezer that reuses the state's frozen values, for a value that may contain them."""
        freezer = Freezer()
        for key, own in self._freezers.items():
            freezer.adopt(own.source, self.docs[key])
        return freezer

    def freeze_input(self, value: Any) -> Frozen:
        """Freezes the input. Where it equals the state it shares the frozen values, so they are exported once."""
        freezer = self.freezer()
        for key, own in self._freezers.items() if type(value) is dict else ():
            if key in value:
                freezer.adopt(value[key], own.freeze_related(value[key]))
        doc = freezer.freeze(value)
        if is_object(doc):
            doc = doc.copy()
            doc.update({key: own for key, own in self.docs.items() if key in doc and same(doc[key], own)})
        return doc
