"""Immutable values that JSON lacks, to a "$type" object and back."""

import base64
import datetime
import decimal
import enum
import fractions
import pathlib
import sys
import uuid
import zoneinfo
from collections.abc import Callable
from typing import Any

from otel_agents._values.document import CLASS, OPAQUE, REDACTED, SCALARS, TYPE, Unexplored, class_name

_AS_TEXT: dict[type, tuple[str, Callable[[Any], str]]] = {
    float: ("float", repr),
    int: ("int", hex),
    complex: ("complex", repr),
    bytes: ("bytes", lambda value: base64.b64encode(value).decode()),
    decimal.Decimal: ("decimal", str),
    fractions.Fraction: ("fraction", str),
    uuid.UUID: ("uuid", str),
    datetime.date: ("date", datetime.date.isoformat),
    datetime.timedelta: ("timedelta", lambda value: str(value // datetime.timedelta(microseconds=1))),
    pathlib.PosixPath: ("path", str),
    pathlib.WindowsPath: ("path", str),
}

_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "float": float,
    "int": lambda text: int(text, 16),
    "complex": complex,
    "bytes": base64.b64decode,
    "decimal": decimal.Decimal,
    "fraction": lambda text: fractions.Fraction(*map(int, text.split("/"))),
    "uuid": uuid.UUID,
    "date": datetime.date.fromisoformat,
    "timedelta": lambda text: datetime.timedelta(microseconds=int(text)),
    "path": pathlib.Path,
    "datetime": datetime.datetime.fromisoformat,
    "time": datetime.time.fromisoformat,
}


def describe(value: Any) -> dict[str, Any]:
    """The "$type" object for a leaf. Runs none of an unknown object's own code."""
    cls = type(value)
    if known := _AS_TEXT.get(cls):
        return {TYPE: known[0], "value": known[1](value)}
    if cls is Unexplored:
        return {TYPE: OPAQUE, CLASS: class_name(type(value.origin)), "reason": value.reason}
    if (cls is datetime.datetime or cls is datetime.time) and (moment := _describe_moment(value)):
        return moment
    if issubclass(cls, enum.Enum):
        member = {TYPE: "enum", CLASS: f"{cls.__module__}:{cls.__qualname__}", "name": value._name_}
        return {**member, "value": value._value_} if type(value._value_) in SCALARS else member
    if any(base.__module__.startswith("pydantic") and "Secret" in base.__name__ for base in cls.__mro__):
        return {TYPE: REDACTED}
    opaque: dict[str, Any] = {TYPE: OPAQUE, CLASS: class_name(cls)}
    if issubclass(cls, str):
        opaque["value"] = str.__str__(value)
    elif issubclass(cls, float):
        opaque["value"] = float.__float__(value)
    elif issubclass(cls, int):
        opaque["value"] = int.__int__(value)
    return opaque


def _describe_moment(value: datetime.datetime | datetime.time) -> dict[str, Any] | None:
    zone = value.tzinfo
    named = isinstance(zone, zoneinfo.ZoneInfo) and zone.key
    fixed = zone is None or type(zone) is datetime.timezone or type(zone).__module__.startswith("pydantic_core")
    if not (named or fixed):
        return None
    doc: dict[str, Any] = {TYPE: type(value).__name__, "value": value.isoformat()}
    if named:
        doc.update(zone=named, fold=value.fold)
    return doc


def is_comparable(value: Any) -> bool:
    """Whether `describe` captures all there is to this leaf."""
    cls = type(value)
    return cls in _AS_TEXT or cls is datetime.datetime or cls is datetime.time


def revive(doc: dict[str, Any]) -> Any:
    """The inverse of `describe`. Raises if this process cannot rebuild the value."""
    if doc[TYPE] == "enum":
        return _loaded_enum(doc[CLASS])[doc["name"]]
    if type(doc["value"]) is not str:
        raise LookupError(doc[TYPE])
    value = _FROM_TEXT[doc[TYPE]](doc["value"])
    return value.replace(tzinfo=zoneinfo.ZoneInfo(doc["zone"]), fold=doc["fold"]) if "zone" in doc else value


def _loaded_enum(name: str) -> type[enum.Enum]:
    # Only looks among loaded modules: a trace must never cause an import.
    module, _, qualified = name.partition(":")
    found: Any = sys.modules[module]
    for part in qualified.split("."):
        found = vars(found)[part]
    if not (isinstance(found, type) and issubclass(found, enum.Enum)):
        raise LookupError(name)
    return found
