"""Reads what we need to know of a compiled graph, once."""

import dataclasses
import functools
import inspect
import operator
import types
import weakref
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from otel_agents._instrumentation.graph_info import GraphInfo, KeyInfo
from otel_agents._instrumentation.langgraph import engine
from otel_agents._state.document import SCALARS, Doc
from otel_agents._state.freeze import freeze

_known: "weakref.WeakKeyDictionary[Any, tuple[Any, GraphInfo]]" = weakref.WeakKeyDictionary()
_MAX_FUNCTIONS = 64
_LIBRARIES = ("langgraph.", "langchain_core.", "otel_agents._instrumentation.")


def describe(graph: Any) -> GraphInfo:
    stamp = (graph.name, len(graph.nodes), len(graph.channels))
    known = _known.get(graph)
    if known is None or known[0] != stamp:
        known = _known[graph] = (stamp, _describe(graph))
    return known[1]


def _describe(graph: Any) -> GraphInfo:
    builder = getattr(graph, "builder", None)
    names = builder.channels if builder else [key for key in graph.channels if key not in (engine.START, engine.SENDS)]
    channels = {key: graph.channels[key] for key in names if hasattr(graph.channels.get(key), "is_available")}
    calls = {name for node in graph.nodes.values() for name in _called_tasks(node.bound)}
    sources: dict[str, set[str]] = defaultdict(set)
    for source, target in builder.edges if builder else ():
        sources[target].add(source)
    return GraphInfo(
        name=str(graph.name or "LangGraph"),
        nodes=frozenset(graph.nodes.keys() - {engine.START} | calls),
        keys={key: _key_info(channel) for key, channel in channels.items()},
        dynamic=bool(calls) or (builder is None and "__previous__" in graph.channels),
        joins={name: frozenset(found) for name, found in sources.items() if len(found) > 1 and name in graph.nodes},
        defaults=_defaults(builder.state_schema) if builder else {},
        private_inputs=_with_policy(graph, "process_inputs"),
        private_outputs=_with_policy(graph, "process_outputs"),
    )


def _key_info(channel: Any) -> KeyInfo:
    kind = type(channel).__name__
    if not type(channel).__module__.startswith("langgraph."):
        return KeyInfo(kind, merges=True, custom=True)
    if kind in ("LastValue", "EphemeralValue", "UntrackedValue", "AnyValue"):
        return KeyInfo(kind, exclusive=getattr(channel, "guard", kind == "LastValue"), blind=True)
    reducer = getattr(channel, "operator", None) or getattr(channel, "reducer", None)
    if reducer is None:
        known = kind in ("Topic", "TranscriptChannel")
        return KeyInfo(kind, merges=True, lossless=True, messages=kind == "TranscriptChannel", custom=not known)
    while isinstance(reducer, functools.partial):
        reducer = reducer.func
    name = getattr(reducer, "__name__", type(reducer).__name__)
    ours = (getattr(reducer, "__module__", None) or "").startswith("langgraph.")
    messages = ours and "messages" in name
    lossless = any(reducer is known for known in (operator.add, operator.iadd, operator.concat, operator.mul, max, min))
    # On bools and flags, "or" keeps every write.
    combines_bits = getattr(channel, "typ", None) in (bool, int)
    blind = (reducer is operator.or_ or reducer is operator.ior) and not combines_bits
    return KeyInfo(
        name,
        merges=True,
        blind=blind,
        lossless=lossless or (combines_bits and name in ("or_", "and_")),
        messages=messages,
    )


def _with_policy(graph: Any, processor: str) -> frozenset[str]:
    return frozenset(
        name for name, node in graph.nodes.items() if getattr(getattr(node, "trace_policy", None), processor, None)
    )


def may_hold_private_outputs(graph: Any, ran: Mapping[str, Any]) -> bool:
    """Whether a node that keeps its output out of traces has run on this thread, here or in a subgraph."""
    return any(
        name in describe(graph).private_outputs
        or any(hasattr(sub, "channels") and may_hold_private_outputs(sub, sub.nodes) for sub in node.subgraphs)
        for name, node in graph.nodes.items()
        if name in ran
    )


def _defaults(schema: Any) -> dict[str, Doc]:
    """The defaults that a node would see. A factory of the user's is never called."""
    if dataclasses.is_dataclass(schema):
        fields: Mapping[str, Any] = {field.name: field for field in dataclasses.fields(schema)}
    else:
        fields = getattr(schema, "model_fields", None) or {}
    found = {}
    for name, field in fields.items():
        if field.default_factory in (list, dict, set, tuple):
            found[name] = freeze(field.default_factory())
        elif type(field.default) in SCALARS or not type(field.default).__module__.startswith(
            ("dataclasses", "pydantic")
        ):
            found[name] = freeze(field.default)
    return found


def _called_tasks(runnable: Any) -> Iterator[str]:
    """The names of the @task functions that a node's code refers to, directly or through helpers."""
    queue: list[Any] = [getattr(runnable, "func", None) or getattr(runnable, "afunc", None)]
    seen: set[int] = set()
    while queue and len(seen) < _MAX_FUNCTIONS:
        function = queue.pop()
        if id(function) in seen:
            continue
        seen.add(id(function))
        if type(function) is engine.TaskFunction:
            yield getattr(function.func, "__name__", None) or function.func.func.__name__
            queue.append(function.func)
        elif type(function) is functools.partial:
            queue.append(function.func)
        elif type(function) is types.MethodType:
            queue.append(function.__func__)
        elif inspect.isfunction(function) and not (function.__module__ or "").startswith(_LIBRARIES):
            queue += (value for value in _referred_to(function) if _is_worth_a_look(value, function))


def _referred_to(function: types.FunctionType) -> Iterator[Any]:
    codes = [function.__code__]
    for code in codes:
        codes += (constant for constant in code.co_consts if type(constant) is types.CodeType)
        yield from (function.__globals__[name] for name in code.co_names if name in function.__globals__)
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # not yet assigned
            continue


def _is_worth_a_look(value: Any, referrer: types.FunctionType) -> bool:
    if type(value) is types.FunctionType:
        return (value.__module__ or "").partition(".")[0] == (referrer.__module__ or "").partition(".")[0]
    return type(value) is engine.TaskFunction
