"""Looks through the code of a node or a router, and the helpers of the same package that it uses."""

import functools
import inspect
import types
from collections.abc import Iterator
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableSequence, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langgraph.pregel import Pregel

from otel_agents._adapters.langgraph import engine
from otel_agents._adapters.notes import decision, observe, source
from otel_agents._record.graph import UnseenWork

_MAX_FUNCTIONS = 64
_LIBRARIES = ("langgraph.", "langchain_core.", "otel_agents._adapters.")
# Words in a node's code which show that it calls a model, makes a reply, or makes a tool's result.
_CALLS = ("invoke", "ainvoke", "stream", "astream", "batch", "abatch", "bind_tools", "create", "completion")
_REPLIES = ("AIMessage", "ai", "assistant")
_TOOL_RESULTS = ("ToolMessage", "tool_call_id")


def called_tasks(runnable: Any) -> Iterator[str]:
    """The names of the @task functions that the runnable's code refers to."""
    for found in _reachable(runnable):
        if type(found) is engine.TaskFunction:
            task: Any = found
            yield getattr(task.func, "__name__", None) or task.func.func.__name__


def unseen_work(proc: Any) -> UnseenWork:
    """What a task would have done had it run, judged from its code. `proc` is its body followed by its writers."""
    body = getattr(proc, "steps", [proc])[0]
    functions = functions_of(body)
    referred = [value for function in functions for value in referred_to(function)]
    takes_notes = any(value is known for value in referred for known in (decision, observe, source))
    return UnseenWork(tuple(sorted(set(called_tasks(body)))), takes_notes or not functions)


def registers_sources(graph: Any, node: str) -> bool:
    """Whether the node's code refers to `source`, which the package may not have loaded yet."""
    functions = functions_of(graph.nodes[node].bound, in_objects=True)
    referred = [value for function in functions for value in referred_to(function)]
    has_package = any(type(value) is types.ModuleType and value.__name__ == "otel_agents" for value in referred)
    return any(value is source for value in referred) or (has_package and "source" in _words(graph.nodes[node].bound))


def positional_names(proc: Any) -> tuple[str, ...]:
    body = getattr(proc, "steps", [proc])[0]
    try:
        parameters = inspect.signature(body.func or body.afunc).parameters.values()
    except (AttributeError, TypeError, ValueError):
        return ()
    return tuple(parameter.name for parameter in parameters if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD)


def may_read(runnable: Any, key: str) -> bool:
    """Whether the runnable may read the key. False only if its code can be inspected and never names the key."""
    functions = functions_of(runnable)
    constants = (value for function in functions for code in codes(function) for value in code.co_consts)
    names = (value for function in functions for value in referred_to(function))
    return not functions or any(type(value) is str and value == key for value in (*constants, *names))


def reads_tool_calls(runnable: Any) -> bool:
    return "tool_calls" in _words(runnable)


def runs_tools(runnable: Any) -> bool:
    """Whether it seems to carry out the tool calls of another node's model, and not to be an agent itself."""
    words = _words(runnable)
    if "tool_calls" not in words or "bind_tools" in words:
        return False
    used = list(_objects(runnable, words))
    is_wrapper = any(issubclass(type(value), Pregel) for value in used) and words.isdisjoint(_TOOL_RESULTS)
    return not (is_wrapper or any(map(_is_model, used)))


def may_call_model(runnable: Any) -> bool:
    """False only if its code can be inspected, and shows no sign of a model or of another runnable."""
    words = _words(runnable)
    is_code = bool(functions_of(runnable, in_objects=True))
    return not (is_code and words.isdisjoint(_CALLS)) or any(map(_is_model, _objects(runnable, words)))


def makes_replies(runnable: Any) -> bool:
    return may_call_model(runnable) or not _words(runnable).isdisjoint(_REPLIES)


def _words(runnable: Any) -> set[str]:
    """The names and texts in its code."""
    named = (code.co_names + code.co_consts for it in functions_of(runnable, in_objects=True) for code in codes(it))
    return {name for names in named for name in names if type(name) is str}


def _objects(runnable: Any, words: set[str]) -> Iterator[Any]:
    """What its code refers to, the arguments of a partial, and those members of its `self` that it names."""
    for function in functions_of(runnable, in_objects=True):
        yield from referred_to(function)
    for found in _reachable(runnable):
        if type(found) is functools.partial:
            yield from (*found.args, *found.keywords.values())
        elif type(found) is not types.FunctionType:
            owner = found.__self__ if type(found) is types.MethodType else found
            yield from (inspect.getattr_static(owner, word, None) for word in words)


def _is_model(value: Any) -> bool:
    kind = value if issubclass(type(value), type) else type(value)
    if kind is not value and issubclass(kind, RunnableSequence):  # a prompt and a model
        return any(map(_is_model, value.steps))
    if kind is not value and issubclass(kind, RunnableBindingBase | RunnableWithFallbacks):
        return _is_model(vars(value).get("bound") or vars(value).get("runnable"))
    return BaseChatModel in kind.__mro__


def functions_of(runnable: Any, *, in_objects: bool = False) -> list[types.FunctionType]:
    """With `in_objects`, a node that is an object stands for its `__call__`."""
    found = list(_reachable(runnable))
    if in_objects and found and type(found[0]) is not types.FunctionType:
        found.append(inspect.getattr_static(type(found[0]), "__call__", None))
    return [each for each in found if type(each) is types.FunctionType]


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
