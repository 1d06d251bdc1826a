"""Tells from a rule's code what it may read, since that must be kept before the rule first runs."""

import collections
import dis
import functools
import gc
import importlib.util
import itertools
import sys
import types
from collections.abc import Iterator
from typing import Any

from otel_agents._adapters.langgraph.node_code import codes, referred_to
from otel_agents._values.document import SCALARS
from otel_agents.invariants._rule import Invariant, traits

#: Stands for every name. A rule that imports one of the app's modules inside a function may read anything.
ANYTHING = "*"
_MAX_OBJECTS = 512
_MAX_ITEMS = 64


def names_used(rule: Invariant) -> set[str]:
    """The attribute names in its code, and in the app's helpers, objects and rules that this uses."""
    names, seen, homes = set[str](), set[int](), set[str]()
    queue = collections.deque[Any]([rule])
    while queue and len(seen) < _MAX_OBJECTS:
        found = queue.popleft()
        if id(found) in seen:
            continue
        seen.add(id(found))
        cls = type(found)
        if cls is Invariant:
            declared = traits(found).reads
            parts = (found.check,) if declared is None else declared
            names.update(part for part in parts if isinstance(part, str))
            homes.update(_package(getattr(part, "__module__", "")) for part in parts)
            queue += parts
        elif cls is functools.partial:
            queue += (found.func, *found.args, *found.keywords.values())
        elif cls is types.MethodType:
            queue += (found.__func__, found.__self__)
        elif cls in (list, tuple, set, frozenset, dict):
            items = tuple(itertools.islice(found.values() if cls is dict else found, _MAX_ITEMS))
            queue += (item for item in items if type(item) not in SCALARS)
        elif cls is types.FunctionType:
            queue.append(vars(found).get("__wrapped__"))
            if _is_the_apps(found.__module__, homes):
                names.update(name for code in codes(found) for name in _names_in(code, homes))
                queue += (*referred_to(found), *(found.__defaults__ or ()))
        else:
            for base in (found if issubclass(cls, type) else cls).__mro__:
                queue += vars(base).values() if _is_the_apps(base.__module__, homes) else ()
            if cls in (staticmethod, classmethod) or _is_the_apps(cls.__module__, homes):
                queue += gc.get_referents(found)  # its attributes, with none of its own code run
    return names


def _names_in(code: types.CodeType, homes: set[str]) -> Iterator[str]:
    yield from code.co_names
    by_text = not {"getattr", "attrgetter"}.isdisjoint(code.co_names)
    for constant in code.co_consts:
        # A class pattern of `match` has its attributes in a tuple.
        texts = constant if type(constant) is tuple else (constant,) if by_text else ()
        yield from (text for text in texts if type(text) is str)
    if any(each.opname == "IMPORT_NAME" and _is_the_apps(each.argval, homes) for each in dis.get_instructions(code)):
        yield ANYTHING


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def _is_the_apps(module: object, homes: set[str]) -> bool:
    """Whether the module is the app's own code. An installed package is not, unless the rule is defined in it."""
    package = _package(module)
    if package == "otel_agents" or package in sys.stdlib_module_names:
        return False
    if package in homes or not package:
        return True
    spec = (
        getattr(sys.modules[package], "__spec__", None) if package in sys.modules else importlib.util.find_spec(package)
    )
    return "-packages" not in str(spec and (spec.origin or spec.submodule_search_locations))
