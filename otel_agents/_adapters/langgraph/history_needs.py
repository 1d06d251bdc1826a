"""Tells whether an async run must read its thread's history before it goes on, since a rule cannot await.

A wrong no would make a verdict `unknown`. So the answer is no only where the code shows that it is.
"""

import dis
import functools
import inspect
import itertools
import sys
import types
import weakref
from collections.abc import Iterable
from typing import Any

from otel_agents._adapters.langgraph import engine
from otel_agents._adapters.langgraph.node_code import codes, referred_to
from otel_agents._values.document import SCALARS
from otel_agents.invariants._rule import Invariant, traits

#: The attributes of `Run` that lead to nothing from before a resume.
_OF_THIS_INVOCATION = frozenset(
    {"state", "pending", "call", "outcome", "complete", "graph", "thread_id", "id", "trace_id"}
)
#: Names by which code can get at a run without naming its parameter.
_BACK_DOORS = frozenset({"locals", "vars", "eval", "exec", "_getframe", "currentframe", "current_run"})
_FILLERS = ("EXTENDED_ARG", "PUSH_NULL", "PRECALL", "NOP", "MAKE_CELL", "LOAD_CLOSURE")
_MAX_HELPERS = 8
_MAX_OBJECTS = 1000
_LIBRARIES = ("langgraph", "langchain", "pydantic", "otel_agents")
_WRAPPERS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget",),
    **dict.fromkeys((classmethod, staticmethod), ("__func__",)),
    engine.TaskFunction: ("func",),
}
_asks_for_run: "weakref.WeakKeyDictionary[Any, bool]" = weakref.WeakKeyDictionary()


def may_read_history(rule: Invariant) -> bool:
    if (declared := traits(rule).reads) is not None:
        return bool(declared)
    try:
        return _may_read(rule.check, _MAX_HELPERS)
    except Exception:  # inspecting the app's objects can fail
        return True


def has_node_that_reads_run(graph: Any) -> bool:
    """Whether a node or tool, in it or in a subgraph, may lead to `current_run`."""
    try:
        if graph not in _asks_for_run:
            graphs = (graph, *(inner for _, inner in graph.get_subgraphs(recurse=True)))
            nodes = [node.bound for each in graphs for node in each.nodes.values()]
            nodes += [tool for node in nodes for tool in getattr(node, "tools_by_name", {}).values()]
            bodies = (getattr(node, name, None) for node in nodes for name in ("func", "afunc", "coroutine"))
            _asks_for_run[graph] = _leads_to_current_run([*nodes, *bodies])
        return _asks_for_run[graph]
    except Exception:
        return True


def _leads_to_current_run(queue: list[Any]) -> bool:
    """Follows what functions refer to, and every attribute of those objects whose name is in any of their code."""
    names = {"__call__", "__init__"}
    seen: dict[int, Any] = {}
    while queue:
        while queue:
            if id(found := queue.pop()) in seen or type(found) in SCALARS:
                continue
            seen[id(found)] = found
            if len(seen) > _MAX_OBJECTS or (type(found) is types.FunctionType and found.__name__ == "current_run"):
                return True
            if type(found) is types.FunctionType and not _is_library(found):
                names.update(*(code.co_names for code in codes(found)))
                queue += referred_to(found)
            else:
                queue += _held_by(found)
        own = [each for each in seen.values() if not _is_library(each)]
        members = (inspect.getattr_static(each, name, None) for each in own for name in names if name != "__class__")
        queue = [member for member in members if id(member) not in seen and type(member) not in SCALARS]
    return "current_run" in names


def _held_by(found: Any) -> Iterable[Any]:
    cls = type(found)
    if cls in (list, tuple, dict):
        return itertools.islice(found.values() if cls is dict else found, _MAX_OBJECTS)
    if cls is types.FunctionType:  # a library's wrapper around the app's code
        return (cell.cell_contents for cell in found.__closure__ or ())
    return (getattr(found, name) for name in _WRAPPERS.get(cls, ()))


def _is_library(found: Any) -> bool:
    cls = type(found)
    owner = found if cls is types.FunctionType or issubclass(cls, type) else cls
    package = str(found.__name__ if cls is types.ModuleType else owner.__module__).partition(".")[0]
    return package in sys.stdlib_module_names or package.startswith(_LIBRARIES)


def _may_read(function: Any, helpers: int) -> bool:
    """Of the run that it is called with, as its only argument."""
    place = 0
    if type(function) is types.MethodType:
        function, place = function.__func__, 1
    elif type(function) is not types.FunctionType:
        function, place = inspect.getattr_static(type(function), "__call__"), 1
    if type(function) is not types.FunctionType or function.__code__.co_argcount <= place or not helpers:
        return True
    run = function.__code__.co_varnames[place]
    return any(_code_may_read(function, code, run, helpers) for code in codes(function))


def _code_may_read(function: types.FunctionType, code: types.CodeType, run: str, helpers: int) -> bool:
    if not _BACK_DOORS.isdisjoint(code.co_names):
        return True
    is_cell = run in (*code.co_cellvars, *code.co_freevars)
    jumps = [each.offset for each in dis.get_instructions(code) if each.is_jump_target]
    found = [each for each in dis.get_instructions(code) if each.opname not in _FILLERS]
    for before, each, after in zip(found, found[1:], itertools.islice(found, 2, None), strict=False):
        # Since Python 3.13, one instruction can name two variables.
        names = each.argval if type(each.argval) is tuple else (each.argval,)
        if not ("FAST" in each.opname or "DEREF" in each.opname) or run not in names:
            continue
        if is_cell and "FAST" in each.opname:
            continue  # it hands the variable to an inner function, whose code is read too
        if "LOAD" not in each.opname or run in names[:-1]:
            return True
        if after.opname == "LOAD_ATTR" and after.argval in _OF_THIS_INVOCATION:
            continue
        is_call = before.opname == "LOAD_GLOBAL" and (after.opname, after.arg) == ("CALL", 1) and len(names) == 1
        # With a branch, as in `(first if flag else second)(run)`, the name before it need not be the one called.
        if not is_call or any(before.offset < at <= each.offset for at in jumps):
            return True
        if _may_read(function.__globals__[before.argval], helpers - 1):
            return True
    return False
