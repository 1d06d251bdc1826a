"""Reads what we need to know of a compiled graph, once."""

import dataclasses
import functools
import operator
import weakref
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from langgraph.channels import UntrackedValue

from otel_agents._adapters.langgraph import engine
from otel_agents._adapters.langgraph.agent_loop import agent_loop, branches, plain_edges, tools_by_node
from otel_agents._adapters.langgraph.node_code import called_tasks
from otel_agents._record.graph import GraphInfo, KeyInfo
from otel_agents._values.document import TYPE, UNMADE, Frozen
from otel_agents._values.freeze import freeze

_LOSSLESS = (operator.add, operator.iadd, operator.concat, operator.mul, operator.and_, max, min)
_known: "weakref.WeakKeyDictionary[Any, tuple[Any, GraphInfo]]" = weakref.WeakKeyDictionary()


def describe(graph: Any) -> GraphInfo:
    stamp = (graph.name, len(graph.nodes), len(graph.channels), engine.default_trace_policy())
    known = _known.get(graph)
    if known is None or known[0] != stamp:
        known = _known[graph] = (stamp, _describe(graph))
    return known[1]


def _describe(graph: Any) -> GraphInfo:
    builder = getattr(graph, "builder", None)
    names = builder.channels if builder else [key for key in graph.channels if key not in (engine.START, engine.SENDS)]
    channels = {key: graph.channels[key] for key in names if hasattr(graph.channels.get(key), "is_available")}
    calls = {name for node in graph.nodes.values() for name in called_tasks(node.bound)}
    sources: dict[str, set[str]] = defaultdict(set)
    for source, target in builder.edges if builder else ():
        sources[target].add(source)
    entrypoint = builder is None and "__previous__" in graph.channels
    return GraphInfo(
        name=str(graph.name or "LangGraph"),
        nodes=frozenset(graph.nodes.keys() - {engine.START} | calls),
        keys={key: _key_info(channel)._replace(untracked=is_untracked(channel)) for key, channel in channels.items()},
        dynamic=bool(calls) or entrypoint,
        entrypoint=entrypoint,
        joins={name: frozenset(found) for name, found in sources.items() if len(found) > 1 and name in graph.nodes},
        defaults=_defaults(builder.state_schema) if builder else {},
        edges=plain_edges(builder) if builder else None,
        branches=branches(builder) if builder else {},
        loop=agent_loop(graph, builder),
        tools=tools_by_node(graph),
        private_inputs=_with_policy(graph, "process_inputs"),
        private_outputs=_with_policy(graph, "process_outputs"),
        is_overwrite=engine.is_overwrite,
    )


def is_untracked(channel: Any) -> bool:
    return isinstance(channel, UntrackedValue)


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
    package = (getattr(reducer, "__module__", None) or "").partition(".")[0] if "messages" in name else ""
    messages, chat = package == "langgraph", package == "deepagents"
    lossless = any(reducer is known for known in _LOSSLESS)
    union = reducer is operator.or_ or reducer is operator.ior
    return KeyInfo(name, merges=True, blind=union, lossless=lossless, union=union, messages=messages, chat=chat)


def _with_policy(graph: Any, processor: str) -> frozenset[str]:
    return frozenset(name for name, node in graph.nodes.items() if engine.has_trace_processor(node, processor))


def may_hold_private_outputs(graph: Any, ran: Mapping[str, Any]) -> bool:
    """Whether a node that keeps its output out of traces has run on this thread, here or in a subgraph."""
    return any(
        name in describe(graph).private_outputs
        or any(hasattr(sub, "channels") and may_hold_private_outputs(sub, sub.nodes) for sub in node.subgraphs)
        for name, node in graph.nodes.items()
        if name in ran
    )


def _defaults(schema: Any) -> dict[str, Frozen]:
    """The defaults that a node would see. A factory of the user's is never called."""
    if dataclasses.is_dataclass(schema):
        fields: Mapping[str, Any] = {field.name: field for field in dataclasses.fields(schema)}
    else:
        fields = getattr(schema, "model_fields", None) or {}
    found = {}
    for name, field in fields.items():
        if field.default_factory in (list, dict, set, tuple):
            found[name] = freeze(field.default_factory())
        elif callable(field.default_factory):
            found[name] = {TYPE: UNMADE}
        elif not type(field.default).__module__.startswith(("dataclasses", "pydantic")):  # their "no default" marker
            found[name] = freeze(field.default)
    return found
