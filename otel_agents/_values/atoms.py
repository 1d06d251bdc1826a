"""Immutable values that JSON lacks, to a "$type" object and back."""

import base64
import enum
import sys
import zoneinfo
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PosixPath, WindowsPath
from typing import Any
from uuid import UUID

from otel_agents._values.document import CLASS, OPAQUE, REDACTED, SCALARS, TYPE, Unexplored, class_name

_MICROSECOND = timedelta(microseconds=1)
# For each class: its "$type", how it is written as text, and how that is read.
_AS_TEXT: dict[type, tuple[str, Callable[[Any], str], Callable[[str], Any]]] = {
    float: ("float", repr, float),
    int: ("int", hex, lambda text: int(text, 16)),
    complex: ("complex", repr, complex),
    bytes: ("bytes", lambda value: base64.b64encode(value).decode(), base64.b64decode),
    Decimal: ("decimal", str, Decimal),
    Fraction: ("fraction", str, lambda text: Fraction(*map(int, text.split("/")))),
    UUID: ("uuid", str, UUID),
    date: ("date", date.isoformat, date.fromisoformat),
    timedelta: ("timedelta", lambda value: str(value // _MICROSECOND), lambda text: int(text) * _MICROSECOND),
    PosixPath: ("path", str, Path),
    WindowsPath: ("path", str, Path),
}
_FROM_TEXT = {kind: read for kind, _, read in _AS_TEXT.values()}
_FROM_TEXT.update(datetime=datetime.fromisoformat, time=time.fromisoformat)


def describe(value: Any) -> dict[str, Any]:
    """The "$type" object for a leaf. Runs none of an unknown object's own code."""
    cls = type(value)
    if known := _AS_TEXT.get(cls):
        return {TYPE: known[0], "value": known[1](value)}
    if cls is Unexplored:
        return {TYPE: OPAQUE, CLASS: class_name(type(value.origin)), "reason": value.reason}
    if (cls is datetime or cls is time) and (moment := _describe_moment(value)):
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


def _describe_moment(value: datetime | time) -> dict[str, Any] | None:
    zone = value.tzinfo
    named = isinstance(zone, zoneinfo.ZoneInfo) and zone.key
    fixed = zone is None or type(zone) is timezone or type(zone).__module__.startswith("pydantic_core")
    if not (named or fixed):
        return None
    doc: dict[str, Any] = {TYPE: type(value).__name__, "value": value.isoformat()}
    if named:
        doc.update(zone=named, fold=value.fold)
    return doc


def is_comparable(value: Any) -> bool:
    """Whether `describe` captures all there is to this leaf."""
    cls = type(value)
    return cls in _AS_TEXT or cls is datetime or cls is time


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
