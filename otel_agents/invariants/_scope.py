"""Which runs a rule applies to."""

import os
import sys
from collections import defaultdict
from typing import Any

from otel_agents._model.log import RunLog
from otel_agents.invariants._rule import Invariant, graphs_in


def applies(rule: Invariant, log: RunLog) -> bool:
    if isinstance(rule.graph, str):
        return rule.graph == log.graph
    if rule.graph is not None:
        if rule not in log.in_scope:
            log.in_scope[rule] = any(_is_run_of(graph, log) for graph in graphs_in(rule.graph))
        return log.in_scope[rule]
    if rule._nodes:
        return not log.nodes.isdisjoint(rule._nodes)
    return not log.reducer_keys.isdisjoint(rule._keys) if rule._keys else not log.nested


def _is_run_of(graph: Any, log: RunLog) -> bool:
    live = log.live_graph
    if live is None:
        nodes, stored = ({name for name in each if not name.startswith("__")} for each in (graph.nodes, log.nodes))
        return getattr(graph, "name", log.graph) == log.graph and (nodes <= stored if log.dynamic else nodes == stored)
    if _is_copy(live, graph):
        return True
    return graph.nodes.keys() <= live.nodes.keys() and any(_is_copy(live, twin) for twin in _twins(graph))


def _is_copy(live: Any, graph: Any) -> bool:
    """A copy shares its nodes, under any name. Another compilation of the same builder must keep the name."""
    if hasattr(graph, "compile"):
        return getattr(live, "builder", None) is graph
    if any(live.nodes.get(name) is node for name, node in graph.nodes.items()):
        return True
    builder = getattr(graph, "builder", None)
    return builder is not None and getattr(live, "builder", None) is builder and live.name == graph.name


def _twins(graph: Any) -> list[Any]:
    """The same variable in each other import of the file that defines the graph.

    A file of rules that imports the app's script gets a second copy of it, since the first is named `__main__`.
    """
    by_name: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for module in sys.modules.copy().values():
        variables = object.__getattribute__(module, "__dict__") if issubclass(type(module), type(sys)) else {}
        if type(path := variables.get("__file__")) is str:
            by_name[os.path.normpath(path)].append(variables)
    return [
        other[name]
        for imports in by_name.values()
        for variables in (imports if len(imports) > 1 else ())
        for name, value in variables.copy().items()
        if value is graph
        for other in imports
        if type(other.get(name)) is type(graph)
    ]
