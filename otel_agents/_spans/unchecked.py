"""Puts plain values on the SDK's spans without its check of each, which is a tenth of what a plain node costs.

The public methods are called instead on any other version of the SDK, for any other value, wherever a limit could
apply, and if someone has replaced a function that would be skipped. No other module reads a span's private members.
"""

# ruff: noqa: SLF001

from collections.abc import Mapping
from types import FunctionType, MethodType
from typing import Any

from opentelemetry import attributes as sdk_attributes
from opentelemetry.attributes import BoundedAttributes
from opentelemetry.sdk import trace as sdk_trace
from opentelemetry.sdk.version import __version__

TESTED_SDK = "1.46."
_SCALARS = frozenset({str, bool, int, float})
_CHECKS = (
    (BoundedAttributes, "_set_items"),
    (BoundedAttributes, "_setitem_locked"),
    (sdk_attributes, "_clean_attribute_value"),
)


class UncheckedWrites:
    """Make one for each run, since an app can patch the SDK at any time, as to scrub what spans get."""

    def __init__(self) -> None:
        self._methods = _skippable_methods()

    def set_attributes(self, span: Any, found: Mapping[str, Any]) -> None:
        if self._may_skip(span.set_attributes, span, found) and span._end_time is None:
            held = span._attributes
            if held.max_value_len is None and len(held._dict) + len(found) <= (held.maxlen or 0):
                held._dict.update(found)
                return
        span.set_attributes(found)

    def add_event(self, span: Any, name: str, found: Mapping[str, Any], time: int) -> None:
        if self._may_skip(span.add_event, span, found):
            limits = span._limits
            if limits.max_attribute_length is None and len(found) <= (limits.max_event_attributes or 0):
                held = BoundedAttributes(limits.max_event_attributes)
                held._dict.update(found)
                span._add_event(sdk_trace.Event(name, held, time))
                return
        span.add_event(name, found, time)

    def _may_skip(self, method: object, span: object, found: Mapping[str, Any]) -> bool:
        if not (type(method) is MethodType and method.__self__ is span and method.__func__ in self._methods):
            return False
        for value in found.values():
            if type(value) not in _SCALARS and not (type(value) is tuple and _SCALARS.issuperset(map(type, value))):
                return False
        return True


def _skippable_methods() -> tuple[object, ...]:
    if not __version__.startswith(TESTED_SDK):
        return ()
    methods = sdk_trace.Span.set_attributes, sdk_trace.Span.add_event
    checks = [getattr(owner, name, None) for owner, name in _CHECKS]  # a patch release may rename one
    for functions, module in ((methods, sdk_trace), (checks, sdk_attributes)):
        if not all(type(each) is FunctionType and each.__globals__ is vars(module) for each in functions):
            return ()
    return methods
