"""Looks through the code of a node or a router, and the helpers of the same package that it uses."""

import functools
import inspect
import types
from collections.abc import Iterator
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableBinding, RunnableSequence

from otel_agents._adapters.langgraph import engine
from otel_agents._adapters.notes import decision, observe, source
from otel_agents._record.graph import UnseenWork

_MAX_FUNCTIONS = 64
_LIBRARIES = ("langgraph.", "langchain_core.", "otel_agents._adapters.")


def called_tasks(runnable: Any) -> Iterator[str]:
    """The names of the @task functions that the runnable's code refers to."""
    for found in reachable(runnable):
        if type(found) is engine.TaskFunction:
            task: Any = found
            yield getattr(task.func, "__name__", None) or task.func.func.__name__


def unseen_work(proc: Any) -> UnseenWork:
    """What a task would have done had it run, judged from its code. `proc` is its body followed by its writers."""
    body = getattr(proc, "steps", [proc])[0]
    functions = _functions(body)
    referred = [value for function in functions for value in referred_to(function)]
    takes_notes = any(value is known for value in referred for known in (decision, observe, source))
    return UnseenWork(tuple(sorted(set(called_tasks(body)))), takes_notes or not functions)


def positional_names(proc: Any) -> tuple[str, ...]:
    body = getattr(proc, "steps", [proc])[0]
    try:
        parameters = inspect.signature(body.func or body.afunc).parameters.values()
    except (AttributeError, TypeError, ValueError):
        return ()
    return tuple(parameter.name for parameter in parameters if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD)


def may_read(runnable: Any, key: str) -> bool:
    """Whether the runnable may read the key. False only if its code can be inspected and never names the key."""
    functions = _functions(runnable)
    constants = (value for function in functions for code in codes(function) for value in code.co_consts)
    names = (value for function in functions for value in referred_to(function))
    return not functions or any(type(value) is str and value == key for value in (*constants, *names))


def reads_tool_calls(runnable: Any) -> bool:
    named = (code.co_names + code.co_consts for it in _functions(runnable, in_objects=True) for code in codes(it))
    return any(type(name) is str and name == "tool_calls" for names in named for name in names)


def refers_to_model(runnable: Any) -> bool:
    for function in _functions(runnable, in_objects=True):
        if any("bind_tools" in code.co_names for code in codes(function)):
            return True
        for value in referred_to(function):
            if issubclass(type(value), RunnableSequence):  # a prompt and a model
                value = value.last
            if issubclass(type(value.bound if issubclass(type(value), RunnableBinding) else value), BaseChatModel):
                return True
    return False


def _functions(runnable: Any, *, in_objects: bool = False) -> list[types.FunctionType]:
    """With `in_objects`, a node that is an object stands for its `__call__`."""
    found = list(reachable(runnable))
    if in_objects and found and type(found[0]) is not types.FunctionType:
        found.append(inspect.getattr_static(type(found[0]), "__call__", None))
    return [each for each in found if type(each) is types.FunctionType]


def reachable(runnable: Any) -> Iterator[Any]:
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
            queue += (value for value in referred_to(found) if _is_worth_a_look(value, found))


def codes(function: types.FunctionType) -> list[types.CodeType]:
    found = [function.__code__]
    for code in found:
        found += (constant for constant in code.co_consts if type(constant) is types.CodeType)
    return found


def referred_to(function: types.FunctionType) -> Iterator[Any]:
    for code in codes(function):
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
