"""Builds a Python value again: an exact copy from a frozen value, and the nearest there is from an encoded one."""

import collections
import functools
import json
from collections.abc import Callable, Iterable
from typing import Any, cast

from otel_agents._values.atoms import revive
from otel_agents._values.diff import same
from otel_agents._values.document import (
    CLASS,
    CUSTOM_TRUTH,
    ITEMS,
    MAPPINGS,
    MARKERS,
    NOT_KEPT,
    RECORDS,
    SEQUENCES,
    TYPE,
    UNREADABLE,
    KeyName,
    Path,
    Recorded,
    Tagged,
    Unexplored,
    class_name,
    is_message,
)
from otel_agents._values.freeze import freeze
from otel_agents._values.unknown import PartialDict, PartialList, StoredDefaultDict, StoredObject, Unreadable, readable
from otel_agents._values.walk import rebuild

_COLLECTIONS: dict[str, Callable[[Any], Any]] = {
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "dict": dict,
    "ordereddict": collections.OrderedDict,
    "counter": collections.Counter,
}
_REASONS = {
    "cut": "a value was cut to fit the size limit",
    "redacted": "a value was redacted",
    "scrubbed": "a secret was scrubbed from a text",
    "unmade": "a key was never written, and its default comes from a factory",
    "shape": "only the shape of values was captured",
}


def restore(doc: Recorded) -> Any:
    """A fresh value, so that whoever edits it changes neither the app's state nor the record."""
    return readable(rebuild(doc, _build, restore_tables=True))


def _build(doc: Any, contents: Any, path: Path) -> Any:
    cls = type(doc)
    if cls is list:
        return PartialList(contents) if Unreadable in map(type, contents) else contents
    if cls is dict:
        if TYPE in doc:
            return _decode(doc, contents)
        return PartialDict(contents) if Unreadable in map(type, contents.values()) else contents
    if cls is Tagged:
        return _thaw(doc, contents)
    if cls is Unexplored:
        is_lost = doc.reason == UNREADABLE
        return Unreadable(f"a {class_name(type(doc.origin))} raised when it was read") if is_lost else doc.origin
    return doc


def _build_sequence(doc: dict[str, Any], items: Any) -> Any:
    if type(items) is not list:
        return Unreadable(f"part of a {doc[TYPE]} was cut or redacted")
    return build_collection(doc, items)


def build_collection(doc: dict[str, Any], contents: Any) -> Any:
    """The sequence or mapping of the kind that `doc` names, from items or entries that are built already."""
    kind = doc[TYPE]
    return collections.deque(contents, doc.get("$maxlen")) if kind == "deque" else _COLLECTIONS[kind](contents)


def build_dataclass(cls: Any, attributes: dict[str, Any]) -> Any:
    """A dataclass with these attributes, made without running `__init__` or any other code of the class."""
    made = object.__new__(cls)
    for name, value in attributes.items():
        if not isinstance(getattr(cls, name, None), functools.cached_property):
            object.__setattr__(made, name, value)
    return made


def build_model(cls: Any, fields: dict[str, Any], given: Iterable[str], private: Any, *, has_extra: bool) -> Any:
    """A pydantic model, not validated. `fields` becomes its `__dict__`, and `given` names those that count as set."""
    declared = cls.model_fields
    extra = {name: fields.pop(name) for name in list(fields) if name not in declared}
    made = object.__new__(cls)
    object.__setattr__(made, "__dict__", fields)
    object.__setattr__(made, "__pydantic_fields_set__", set(given))
    object.__setattr__(made, "__pydantic_extra__", extra if has_extra else None)
    object.__setattr__(made, "__pydantic_private__", None if private is None else dict(private))
    return made


def _thaw(doc: Tagged, fields: dict[str, Any]) -> Any:
    kind, origin = doc[TYPE], doc.origin
    cls = type(origin)
    if hasattr(cls, "__del__") or (CLASS in doc and kind not in RECORDS):
        # No safe way to copy it, so the object itself serves for as long as it is unchanged.
        return origin if same(freeze(origin), doc) else Unreadable(f"a {doc[CLASS]} has changed since that step")
    if kind in SEQUENCES:
        return _build_sequence(doc, fields[ITEMS])
    if kind in MAPPINGS:
        entries = {cast(KeyName, name).key: value for name, value in fields.items()}
        if kind == "defaultdict":
            return collections.defaultdict(origin.default_factory, entries)
        return build_collection(doc, entries)
    if kind == "namedtuple":
        return tuple.__new__(cls, fields.values())
    if kind == "namespace":
        return cls(**fields)
    if kind == "dataclass":
        return build_dataclass(cls, {**getattr(origin, "__dict__", {}), **fields})
    private, extra = getattr(origin, "__pydantic_private__", None), getattr(origin, "__pydantic_extra__", None)
    return build_model(cls, fields, origin.__pydantic_fields_set__, private, has_extra=extra is not None)


def _decode(doc: dict[str, Any], fields: dict[str, Any]) -> Any:
    kind = doc[TYPE]
    try:
        if kind in RECORDS:
            return _decode_record(doc, fields)
        if doc == NOT_KEPT:
            return Unreadable("a value from before was not kept with the checkpoint, since no gate was seen to read it")
        if kind in MARKERS or (CLASS in doc and kind != "enum"):
            return Unreadable(_REASONS.get(kind) or f"a {doc[CLASS]} cannot be restored from a trace")
        if kind in SEQUENCES:
            return _build_sequence(doc, fields[ITEMS])
        return _decode_mapping(doc, fields) if kind in MAPPINGS else revive(doc)
    except Exception:  # a trace is foreign input: it may be damaged, or name an enum that is not loaded
        return Unreadable(f"a {doc.get(CLASS, kind)} cannot be restored from the trace")


def _decode_mapping(doc: dict[str, Any], fields: dict[str, Any]) -> Any:
    keys = [rebuild(json.loads(name), _build) for name in fields]
    if {Unreadable, StoredObject} & set(map(type, keys)):
        return Unreadable("a dict's keys cannot be restored from the trace")
    entries = dict(zip(keys, fields.values(), strict=True))
    if doc[TYPE] == "defaultdict":
        return StoredDefaultDict(entries)
    if Unreadable not in map(type, entries.values()):
        return build_collection(doc, entries)
    return PartialDict(entries) if doc[TYPE] == "dict" else Unreadable(f"part of a {doc[TYPE]} was cut or redacted")


def _decode_record(doc: dict[str, Any], fields: dict[str, Any]) -> Any:
    # A real message would let `field is None` pass on an `Unreadable`, so it may hold one only where None cannot be.
    whole = not any(type(v) is Unreadable for name, v in fields.items() if name not in ("content", "additional_kwargs"))
    if is_message(doc) and whole and (cls := message_classes().get(doc[CLASS])):
        message = cls.model_construct()
        message.__dict__.update((name, fields.pop(name)) for name in cls.model_fields if name in fields)
        message.__pydantic_fields_set__.update(message.__dict__)
        message.__pydantic_extra__.update(fields)
        return message
    return StoredObject(doc[CLASS].rpartition(".")[2], fields, truthy=not doc.get(CUSTOM_TRUTH))


@functools.cache
def message_classes() -> dict[str, Any]:
    from langchain_core import messages

    kinds = ("Human", "AI", "System", "Tool", "Function", "Chat")
    names = ["RemoveMessage", *(f"{kind}Message{suffix}" for kind in kinds for suffix in ("", "Chunk"))]
    return {name: getattr(messages, name) for name in names}
