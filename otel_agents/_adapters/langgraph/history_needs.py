"""Tells whether an async run must read its thread's history before it goes on, since a rule cannot await.

A wrong no would make a verdict `unknown`. So the answer is no only where the code shows that it is.
"""

import dis
import inspect
import itertools
import types
import weakref
from typing import Any

from otel_agents._adapters.langgraph.node_code import codes, functions_of
from otel_agents.invariants._rule import Invariant, traits

#: The attributes of `Run` that lead to nothing from before a resume.
_OF_THIS_INVOCATION = frozenset(
    {"state", "pending", "call", "outcome", "complete", "graph", "thread_id", "id", "trace_id"}
)
#: Names by which code can get at a run without naming its parameter.
_BACK_DOORS = frozenset({"locals", "vars", "eval", "exec", "_getframe", "currentframe", "current_run"})
_FILLERS = ("EXTENDED_ARG", "PUSH_NULL", "PRECALL", "NOP", "MAKE_CELL", "LOAD_CLOSURE")
_MAX_HELPERS = 8
_asks_for_run: "weakref.WeakKeyDictionary[Any, bool]" = weakref.WeakKeyDictionary()


def may_read_history(rule: Invariant) -> bool:
    if (declared := traits(rule).reads) is not None:
        return bool(declared)
    try:
        return _may_read(rule.check, _MAX_HELPERS)
    except Exception:  # inspecting the app's objects can fail
        return True


def has_node_that_reads_run(graph: Any) -> bool:
    """Whether the code of a node, in it or in a subgraph, names `current_run`."""
    try:
        if graph not in _asks_for_run:
            graphs = (graph, *(inner for _, inner in graph.get_subgraphs(recurse=True)))
            nodes = (node for each in graphs for node in each.nodes.values())
            functions = (it for node in nodes for it in functions_of(node.bound, in_objects=True))
            _asks_for_run[graph] = any("current_run" in code.co_names for it in functions for code in codes(it))
        return _asks_for_run[graph]
    except Exception:
        return True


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
