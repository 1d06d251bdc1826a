"""Finds the loops of a model and its tools in a graph, whether they are prebuilt or built by hand."""

import sys
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from otel_agents._adapters.langgraph import engine
from otel_agents._adapters.langgraph.node_code import makes_replies, may_call_model, reads_tool_calls, runs_tools
from otel_agents._record.graph import AgentLoop

_PREBUILT = ("langchain.agents.factory", "langgraph.prebuilt.chat_agent_executor")


def plain_edges(builder: Any) -> dict[str, frozenset[str]]:
    targets: dict[str, set[str]] = defaultdict(set)
    for source, target in builder.edges:
        targets[source].add(target)
    for sources, target in builder.waiting_edges:
        for source in sources:
            targets[source].add(target)
    return {source: frozenset(found) for source, found in targets.items()}


def branches(builder: Any) -> dict[str, tuple[str, ...]]:
    """The options of each node that has a conditional edge, or that declares where its `Command` can go."""
    options = {name: list(node.ends) for name, node in builder.nodes.items() if node.ends}
    for name, routers in builder.branches.items():
        if routers:
            options.setdefault(name, []).extend(end for it in routers.values() for end in (it.ends or {}).values())
    return {name: tuple(dict.fromkeys(map(str, found))) for name, found in options.items()}


def tools_by_node(graph: Any) -> dict[str, frozenset[str]]:
    found = {name: _tool_node(node.bound) for name, node in graph.nodes.items()}
    return {name: frozenset(node.tools_by_name) for name, node in found.items() if node}


def _tool_node(runnable: Any) -> Any:
    # Not imported, since that is slow and an app that has a ToolNode has done it.
    cls = getattr(sys.modules.get("langgraph.prebuilt.tool_node"), "ToolNode", ())
    while not isinstance(runnable, cls):
        # A ToolNode is often wrapped, by `with_fallbacks` or `with_retry`.
        fields = getattr(runnable, "__dict__", {})
        if (runnable := fields.get("runnable") or fields.get("bound")) is None:
            return None
    return runnable


def agent_loop(graph: Any, builder: Any) -> AgentLoop:
    code = {name: node.bound for name, node in graph.nodes.items() if name != engine.START}
    if any(getattr(getattr(runnable, "func", None), "__module__", None) in _PREBUILT for runnable in code.values()):
        return AgentLoop(frozenset(code), prebuilt=True)
    if builder is None:  # an @entrypoint
        return next((AgentLoop(frozenset(code), name) for name in code if reads_tool_calls(code[name])), AgentLoop())
    certain = tools_by_node(graph).keys()
    likely = {name for name in code if runs_tools(code[name])}
    if not (certain or likely):
        return AgentLoop()
    ways = _ways(builder, set(code), {*certain, *likely})
    tools = {*certain, *(name for name in likely if name in _reached(ways, name, but=name))}
    sources = {name: {source for source in code if name in ways[source]} for name in code}
    returned_to = {name for tool in tools for name in ways[tool]}
    # A node between a model and its tools, such as a review by a person, only passes the calls on.
    tools |= {
        name
        for name in {source for tool in tools for source in sources[tool]} - returned_to
        if not may_call_model(code[name]) and sources[name] and sources[name] <= returned_to | tools
        if any(may_call_model(code[source]) for source in sources[name] - tools)
    }
    askers = {tool: _askers(tool, sources, tools) for tool in tools}
    asking = {name for names in askers.values() for name in names}
    # A node that only forces the first call is no agent of its own.
    models = {name for name in asking if name in returned_to or may_call_model(code[name])} or asking
    if not models:
        return AgentLoop()
    if len(models) > 1:
        sole = {tool: min(names) for tool, names in askers.items() if len(names) == 1}
        return AgentLoop(tool_nodes=frozenset(tools), askers=sole)
    (model,) = models
    members = {*asking, *tools}
    helpers = {name for name in ways[model] | returned_to if ways[name] and ways[name] <= members}
    members |= {name for name in helpers if not makes_replies(code[name])}
    return AgentLoop(frozenset(members), model if members != code.keys() else "")


def _askers(tool: str, sources: Mapping[str, set[str]], tools: set[str]) -> set[str]:
    """The nodes whose calls reach it. That need not be where the results go, which may be a grader or a writer."""
    back = {name: sources[name] if name in tools else set() for name in sources}
    return _reached(back, tool) - tools


def _ways(builder: Any, nodes: set[str], tools: set[str]) -> dict[str, set[str]]:
    """Where each node can go. One that does not say is taken to go to the tools, or from there back."""
    edges, options = plain_edges(builder), branches(builder)
    ways = {name: {*edges.get(name, ()), *options.get(name, ())} for name in nodes}
    routers = {name for name in nodes if options.get(name) == ()}
    # A node with no edge at all returns a `Command`, or else is the last.
    unsaid = routers | {name for name in nodes if not ways[name]}
    led_to = {target for name in nodes for target in ways[name]}
    # These look for tool calls, though no tool's results go back to them.
    seekers = {
        name
        for name in routers - {target for tool in tools for target in ways[tool]}
        if any(reads_tool_calls(branch.path) for branch in builder.branches[name].values())
    }
    for tool in tools:
        guessed = routers & ways[tool]
        if tool not in led_to:
            guessed = (guessed | seekers) - tools or (unsaid if tool in unsaid else unsaid & ways[tool] or routers)
        for name in guessed - tools:
            ways[name].add(tool)
    for tool in unsaid & tools:
        ways[tool] |= {name for name in nodes - tools if tool in ways[name]}
    return {name: targets & nodes for name, targets in ways.items()}


def _reached(ways: Mapping[str, set[str]], start: str, *, but: str = "") -> set[str]:
    """The nodes that can follow. The first step does not go to `but`."""
    found, waiting = set[str](), list(ways[start] - {but})
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += ways[name]
    return found
