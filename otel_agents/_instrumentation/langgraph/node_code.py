"""Looks through the code of a node or a router, and the helpers of the same package that it uses."""

import collections
import functools
import inspect
import sys
import types
from collections.abc import Iterator
from typing import Any

from otel_agents._instrumentation.graph_info import Hidden
from otel_agents._instrumentation.langgraph import engine
from otel_agents._instrumentation.notes import decision, observe, source
from otel_agents.invariants._rule import Invariant

_MAX_FUNCTIONS = 64
_MAX_OBJECTS = 512
_LIBRARIES = ("langgraph.", "langchain_core.", "otel_agents._instrumentation.")


def called_tasks(runnable: Any) -> Iterator[str]:
    """The names of the @task functions that it refers to."""
    for found in _reachable(runnable):
        if type(found) is engine.TaskFunction:
            task: Any = found
            yield getattr(task.func, "__name__", None) or task.func.func.__name__


def hidden_by_reuse(proc: Any) -> Hidden:
    """`proc` is a task's body followed by its writers."""
    body = getattr(proc, "steps", [proc])[0]
    functions = [found for found in _reachable(body) if type(found) is types.FunctionType]
    referred = [value for function in functions for value in _referred_to(function)]
    takes_notes = any(value is known for value in referred for known in (decision, observe, source))
    return Hidden(tuple(sorted(set(called_tasks(body)))), takes_notes or not functions)


def positional_names(proc: Any) -> tuple[str, ...]:
    body = getattr(proc, "steps", [proc])[0]
    try:
        parameters = inspect.signature(body.func or body.afunc).parameters.values()
    except (AttributeError, TypeError, ValueError):
        return ()
    return tuple(parameter.name for parameter in parameters if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD)


def may_read(runnable: Any, key: str) -> bool:
    """False only if its code is at hand, and never names this key."""
    functions = [found for found in _reachable(runnable) if type(found) is types.FunctionType]
    constants = (value for function in functions for code in _codes(function) for value in code.co_consts)
    names = (value for function in functions for value in _referred_to(function))
    return not functions or any(type(value) is str and value == key for value in (*constants, *names))


def names_used(rule: Any) -> set[str]:
    """The attributes that a rule's code may read: the names in it, and in the helpers and rules that it uses."""
    names, queue, seen = set[str](), collections.deque([rule]), set[int]()
    while queue and len(seen) < _MAX_OBJECTS:
        found = queue.popleft()
        if id(found) in seen:
            continue
        seen.add(id(found))
        cls = type(found)
        if cls is Invariant:
            parts = (found.check,) if found._reads is None else found._reads
            names.update(part for part in parts if type(part) is str)
            queue += parts
        elif cls is functools.partial:
            queue += (found.func, *found.args, *found.keywords.values())
        elif cls is types.MethodType:
            queue += (found.__func__, found.__self__)
        elif cls in (list, tuple) and len(found) < _MAX_FUNCTIONS:
            queue += filter(callable, found)
        elif cls is types.FunctionType and _is_the_apps(found.__module__):
            names.update(name for code in _codes(found) for name in code.co_names)
            queue += (*_referred_to(found), *(found.__defaults__ or ()), vars(found).get("__wrapped__"))
        elif cls is not types.FunctionType:
            for base in (found if issubclass(cls, type) else cls).__mro__:
                queue += vars(base).values() if _is_the_apps(base.__module__) else ()
    return names


def _is_the_apps(module: object) -> bool:
    package = str(module).partition(".")[0]
    is_library = package in ("otel_agents", "langgraph", "langchain", "langchain_core", "pydantic")
    return not is_library and (package == "__main__" or package not in sys.stdlib_module_names)


def _reachable(runnable: Any) -> Iterator[Any]:
    queue: list[Any] = [getattr(runnable, "func", None) or getattr(runnable, "afunc", None)]
    seen: set[int] = set()
    while queue and len(seen) < _MAX_FUNCTIONS:
        found = queue.pop()
        if id(found) in seen:
            continue
        seen.add(id(found))
        yield found
        if type(found) in (engine.TaskFunction, functools.partial):
            queue.append(found.func)
        elif type(found) is types.MethodType:
            queue.append(found.__func__)
        elif type(found) is types.FunctionType and not (found.__module__ or "").startswith(_LIBRARIES):
            queue += (value for value in _referred_to(found) if _is_worth_a_look(value, found))


def _codes(function: types.FunctionType) -> list[types.CodeType]:
    codes = [function.__code__]
    for code in codes:
        codes += (constant for constant in code.co_consts if type(constant) is types.CodeType)
    return codes


def _referred_to(function: types.FunctionType) -> Iterator[Any]:
    for code in _codes(function):
        for value in (function.__globals__[name] for name in code.co_names if name in function.__globals__):
            yield value
            if type(value) is types.ModuleType:  # as in `tasks.review(...)`
                yield from (vars(value)[name] for name in code.co_names if name in vars(value))
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # not yet assigned
            continue


def _is_worth_a_look(value: Any, referrer: types.FunctionType) -> bool:
    if type(value) is types.FunctionType:
        return (value.__module__ or "").partition(".")[0] == (referrer.__module__ or "").partition(".")[0]
    return type(value) is engine.TaskFunction
