"""Which runs a rule applies to."""

import os
import sys
from collections import defaultdict
from typing import Any

from otel_agents._record.run import RunRecord
from otel_agents.invariants._rule import Invariant, graphs_in, traits


def applies(rule: Invariant, record: RunRecord) -> bool:
    if isinstance(rule.graph, str):
        return rule.graph == record.graph
    if rule.graph is not None:
        if rule not in record.in_scope:
            record.in_scope[rule] = any(_is_run_of(graph, record) for graph in graphs_in(rule.graph))
        return record.in_scope[rule]
    if traits(rule).nodes:
        return not record.nodes.isdisjoint(traits(rule).nodes)
    return not record.reducer_keys.isdisjoint(traits(rule).keys) if traits(rule).keys else not record.nested


def _is_run_of(graph: Any, record: RunRecord) -> bool:
    live = record.live_graph
    if live is None:
        nodes, stored = ({name for name in each if not name.startswith("__")} for each in (graph.nodes, record.nodes))
        return getattr(graph, "name", record.graph) == record.graph and (
            nodes <= stored if record.dynamic else nodes == stored
        )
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
