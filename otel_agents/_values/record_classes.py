"""The classes whose objects are frozen field by field: named tuples, pydantic models and dataclasses."""

import collections
import dataclasses
import functools
from typing import Any, NamedTuple

from otel_agents._values.document import CLASS, CUSTOM_TRUTH, TYPE, class_name

SEQUENCE_TYPES: tuple[Any, ...] = (list, tuple, set, frozenset, collections.deque)


class RecordClass(NamedTuple):
    #: The "$" members that each of its snapshots begins with.
    header: dict[str, Any]
    fields: tuple[str, ...]


@functools.lru_cache(maxsize=1024)
def record_class(cls: Any) -> RecordClass | None:
    """None for any other class. It can raise, since a metaclass may do so for an attribute that it lacks."""
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return RecordClass(header_of("namedtuple", cls), tuple(cls._fields))
    if issubclass(cls, (dict, *SEQUENCE_TYPES)):
        return None
    bases = {(base.__module__.partition(".")[0], base.__name__) for base in cls.__mro__}
    if ("pydantic", "BaseModel") in bases and hasattr(cls, "model_fields"):
        kind = "message" if ("langchain_core", "BaseMessage") in bases else "model"
        return RecordClass(header_of(kind, cls), tuple(cls.model_fields))
    if dataclasses.is_dataclass(cls):
        return RecordClass(header_of("dataclass", cls), tuple(field.name for field in dataclasses.fields(cls)))
    return None


def header_of(kind: str, cls: Any) -> dict[str, Any]:
    builtin_message = kind == "message" and cls.__module__.startswith("langchain_core.")
    header: dict[str, Any] = {TYPE: kind, CLASS: cls.__name__ if builtin_message else class_name(cls)}
    if hasattr(cls, "__bool__") or hasattr(cls, "__len__"):
        header[CUSTOM_TRUTH] = True
    return header
