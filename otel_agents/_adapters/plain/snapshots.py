"""Reads a pipeline's state as keys and frozen values, whatever its class."""

import dataclasses
import enum
import functools
import types
from collections.abc import Mapping
from typing import Any, TypeAlias

from otel_agents._recording.tracker import StateTracker
from otel_agents._values.diff import diff, same
from otel_agents._values.document import MISSING, Frozen, Op
from otel_agents._values.freeze import Freezer
from otel_agents._values.patch_writer import KeyChange
from otel_agents._values.refreeze import IncrementalFreezer

Docs: TypeAlias = dict[str, Frozen]

#: The one key of a state that has no fields, such as a string or a list.
WHOLE = "state"
_NOT_RECORDS = (str, bytes, int, float, list, tuple, set, enum.Enum, type, types.FunctionType, types.ModuleType)


def fields_of(state: Any) -> dict[str, Any] | None:
    """None for a value that has no named parts. Properties are not evaluated."""
    cls: Any = type(state)
    if issubclass(cls, Mapping):
        return {str(key): value for key, value in list(state.items())}
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return dict(zip(state._fields, state, strict=True))
    if issubclass(cls, _NOT_RECORDS):
        return None
    if dataclasses.is_dataclass(cls):
        found = {field.name: getattr(state, field.name, MISSING) for field in dataclasses.fields(cls)}
    elif hasattr(cls, "__pydantic_fields_set__"):
        found = {**vars(state), **(state.__pydantic_extra__ or {})}
    else:
        found = {name: getattr(state, name, MISSING) for name in _slots(cls)}
        own = getattr(state, "__dict__", None) if cls.__dictoffset__ else None
        if not found and own is None:
            return None
        found.update((name, value) for name, value in list((own or {}).items()) if not str(name).startswith("_"))
    return {name: value for name, value in found.items() if value is not MISSING}


@functools.lru_cache(maxsize=256)
def _slots(cls: type) -> tuple[str, ...]:
    declared = (item for base in cls.__mro__ if "__slots__" in vars(base) for item in vars(base).items())
    return tuple(name for name, slot in declared if type(slot) is types.MemberDescriptorType and name[0] != "_")


def changed(old: Docs, new: Docs) -> Docs:
    """The keys that differ, each with its new value, or with MISSING if it is gone."""
    found = {key: doc for key, doc in new.items() if key not in old or not same(old[key], doc)}
    found.update((key, MISSING) for key in old if key not in new)
    return found


def updated(old: Docs, changes: Docs) -> Docs:
    return {key: doc for key, doc in {**old, **changes}.items() if doc is not MISSING}


class Snapshotter:
    """Takes snapshots of one pipeline's states. A value that did not change keeps its frozen copy."""

    def __init__(self) -> None:
        self._freezers: dict[str, IncrementalFreezer] = {}

    def snapshot(self, state: Any) -> Docs:
        fields, old = fields_of(state), self._freezers
        values = {WHOLE: state} if fields is None else fields
        self._freezers = {key: old.get(key) or IncrementalFreezer() for key in values}
        return {key: self._freezers[key].refresh(value) for key, value in values.items()}


class SnapshotTracker(StateTracker):
    """Is given frozen values instead of live ones, since a step is committed later than its agents end."""

    def observe(self, values: Mapping[str, Any], step: int, written: Mapping[str, Freezer] = {}) -> list[KeyChange]:
        changes = []
        for key, doc in changed(self.docs, dict(values)).items():
            if doc is MISSING:
                ops = [Op("remove", ())]
            else:
                ops = diff(self.docs[key], doc) if key in self.docs else [Op("add", (), doc)]
            if ops:
                changes.append(KeyChange(key, ops, doc))
                self._timeline.record(key, step, ops, doc)
        self.docs = dict(values)
        return changes

    def freeze_input(self, value: Any) -> Frozen:
        return self.docs.copy()
