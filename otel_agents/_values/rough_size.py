"""Guesses how large a live value is, in a few microseconds and without running any of its code."""

import contextlib
from itertools import islice
from typing import Any

from otel_agents._values.document import SCALARS
from otel_agents._values.record_classes import SEQUENCE_TYPES

_DEPTH = 5
_MEMBERS = 16


def rough_size(value: Any, depth: int = _DEPTH) -> int:
    """The number of values in it. A long container is taken to be like its first few items."""
    cls = type(value)
    if cls in SCALARS or not depth:
        return 1
    with contextlib.suppress(Exception):  # another thread resized it, or it is an object with no attributes
        if issubclass(cls, dict):
            length = dict.__len__(value)
            some = list(islice(dict.values(value), _MEMBERS if length <= _MEMBERS or depth > 3 else 2))
        elif base := next((base for base in SEQUENCE_TYPES if issubclass(cls, base)), None):
            length, some = base.__len__(value), list(islice(base.__iter__(value), 2))
        else:
            return rough_size(object.__getattribute__(value, "__dict__"), depth)
        return 1 + sum(rough_size(item, depth - 1) for item in some) * length // (len(some) or 1)
    return 1
