"""Puts plain values on the SDK's spans without its check of each, which is a tenth of what a plain node costs.

A span ends up just as the public methods would leave it. Those are called instead on any other version of the SDK, on
a span whose methods someone has replaced, and wherever a limit could apply. No other module reads a span's privates.
"""

# ruff: noqa: SLF001

from collections.abc import Mapping
from types import FunctionType, MethodType
from typing import Any

from opentelemetry.attributes import BoundedAttributes
from opentelemetry.sdk import trace as sdk
from opentelemetry.sdk.version import __version__

TESTED_SDK = "1.46."
_SCALARS = frozenset({str, bool, int, float})
_SCALARS_OR_NAMES = _SCALARS | {tuple}


def _original(method: object) -> object:
    is_sdks_own = type(method) is FunctionType and method.__globals__ is vars(sdk)
    return method if is_sdks_own and __version__.startswith(TESTED_SDK) else None


_SET_ATTRIBUTES, _ADD_EVENT = _original(sdk.Span.set_attributes), _original(sdk.Span.add_event)


def set_attributes(span: Any, found: Mapping[str, Any]) -> None:
    """A tuple among the values must hold only texts."""
    public = span.set_attributes
    if type(public) is MethodType and public.__func__ is _SET_ATTRIBUTES and span._end_time is None:
        held = span._attributes
        fits = held.max_value_len is None and len(held._dict) + len(found) <= (held.maxlen or 0)
        if fits and _SCALARS_OR_NAMES.issuperset(map(type, found.values())):
            held._dict.update(found)
            return
    public(found)


def add_event(span: Any, name: str, found: Mapping[str, Any], time: int) -> None:
    public = span.add_event
    if type(public) is MethodType and public.__func__ is _ADD_EVENT:
        limits = span._limits
        fits = limits.max_attribute_length is None and len(found) <= (limits.max_event_attributes or 0)
        if fits and _SCALARS.issuperset(map(type, found.values())):
            held = BoundedAttributes(limits.max_event_attributes)
            held._dict.update(found)
            span._add_event(sdk.Event(name, held, time))
            return
    public(name, found, time)
