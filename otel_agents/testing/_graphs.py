"""What testing needs of a compiled graph. No other module here knows how LangGraph builds graphs and tasks."""

import copy
import difflib
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any

from langchain_core.runnables import Runnable, RunnableSequence

from otel_agents._adapters.langgraph import engine
from otel_agents._adapters.langgraph.describe import describe
from otel_agents.testing.faults import Fault

_SYNC_REFUSED = re.compile(r"(?i)\b(?:sync(?:hronous(?:ly)?)?|async(?:hronous)?|ainvoke)\b")


def compiled(graph: Any) -> Any:
    if hasattr(graph, "compile") and hasattr(graph, "nodes"):
        return graph.compile()
    if not (hasattr(graph, "channels") and hasattr(graph, "invoke")):
        raise TypeError(f"expected a LangGraph graph or its builder, got a {type(graph).__name__}")
    return graph


def with_subgraphs(graph: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The graph and the subgraphs that LangGraph can see, each with the prefix of its nodes' paths."""
    yield prefix, graph
    for name, node in graph.nodes.items():
        for subgraph in node.subgraphs:
            if hasattr(subgraph, "channels"):
                yield from with_subgraphs(subgraph, f"{prefix}{name}/")


def is_named(path: str, name: str) -> bool:
    """Whether `name` means the node at this path, such as `team/writer`."""
    return path == name or path.endswith(f"/{name}")


def no_such_node(graph: Any, name: str) -> str | None:
    """Why `name` cannot be a node of this graph, or None if it can."""
    paths = [prefix + node for prefix, member in with_subgraphs(graph) for node in describe(member).nodes]
    parent = name.rpartition("/")[0]
    # A node may call a subgraph that LangGraph cannot see from outside.
    opaque_parent = parent and not any(is_named(path.rpartition("/")[0], parent) for path in paths)
    if any(is_named(path, parent if opaque_parent else name) for path in paths):
        return None
    names = {*paths, *(path.rpartition("/")[2] for path in paths)}
    return f"the graph has no node {name!r}{nearest(name, names)}"


def nodes_named_by(fault: Fault) -> list[str]:
    return [fault.node] if fault.node else [label.partition("#")[0] for label in fault.order]


def nearest(name: str, known: Collection[str]) -> str:
    """A suggestion to append to an error's message, or nothing."""
    near = difflib.get_close_matches(name, known, n=1, cutoff=0.5)
    return f"; did you mean {near[0]!r}?" if near else ""


def wrap_node_code(
    engine_task: Any, wrap: Callable[[Runnable[Any, Any]], Runnable[Any, Any]], *, is_call: bool
) -> None:
    """Wraps the node's own code for this one task, and not the writers that follow it."""
    # LangGraph's node cache would keep the node from running, and must never hold what a stub returned.
    engine.replace_in_task(engine_task, "cache_key", None)
    proc = engine_task.proc
    # A @task has one writer, though it lists none.
    writers = 1 if is_call else len(engine_task.writers)
    if not writers:
        proc = wrap(proc)
    elif code := getattr(proc, "steps", ())[:-writers]:
        proc = copy.copy(proc)
        proc.steps = [wrap(code[0] if len(code) == 1 else RunnableSequence(*code)), *proc.steps[-writers:]]
    engine.replace_in_task(engine_task, "proc", proc)


def node_functions(graph: Any) -> list[Any]:
    """The functions behind the nodes of the graph and of its subgraphs."""
    bodies = (node.bound for _, member in with_subgraphs(graph) for node in member.nodes.values())
    return [found for body in bodies if (found := getattr(body, "func", None) or getattr(body, "afunc", None))]


def state_schemas(graph: Any) -> list[Any] | None:
    """None for an @entrypoint, which has no state schema."""
    return list(graph.builder.schemas) if hasattr(graph, "builder") else None


def known_keys(graph: Any) -> dict[str, Collection[str]]:
    """The keys of its "input" and of its "state". Empty if the state is not made of keys."""
    builder = getattr(graph, "builder", None)
    if not builder or "__root__" in builder.channels:
        return {}
    return {"input": builder.schemas[builder.input_schema], "state": builder.channels}


def needs_goto(graph: Any, node: str, target: str) -> bool:
    """Whether only a `Command` can lead from `node` to `target`, since no edge does."""
    builder = graph.builder
    joins = ((source, end) for sources, end in builder.waiting_edges for source in sources)
    if target not in builder.nodes or (node, target) in {*builder.edges, *joins}:
        return False
    if target in (builder.nodes[node].ends or ()):
        return True
    branches = builder.branches.get(node, {}).values()
    return not any(branch.ends is None or target in branch.ends.values() for branch in branches)


def new_nodes_after(graph: Any, node: str, known: Collection[str]) -> list[str]:
    """The nodes that are not `known`, and to which plain edges lead from `node`."""
    found = [node]
    for source in found:
        ends = {end for start, end in graph.builder.edges if start == source and end in graph.builder.nodes}
        found.extend(ends.difference(known, found))
    return found[1:]


def has_breakpoints(graph: Any) -> bool:
    return any(member.interrupt_before_nodes or member.interrupt_after_nodes for _, member in with_subgraphs(graph))


def needs_async(graph: Any) -> bool:
    """Whether some node, edge or tool has only an async form."""
    for _, member in with_subgraphs(graph):
        branches = getattr(getattr(member, "builder", None), "branches", {})
        edges = [branch.path for named in branches.values() for branch in named.values()]
        if any(map(_is_async_only, [*(node.bound for node in member.nodes.values()), *edges])):
            return True
    return False


def asks_for_async(error: Exception | None) -> bool:
    """Whether LangChain refused to `invoke` async-only middleware or tools, which `needs_async` cannot see."""
    return isinstance(error, NotImplementedError | TypeError) and bool(_SYNC_REFUSED.search(str(error)))


def _is_async_only(runnable: Any) -> bool:
    parts = vars(runnable)
    if parts.get("func") is None and (parts.get("afunc") or parts.get("coroutine")):
        return True
    inner = [*getattr(runnable, "steps", ()), *getattr(runnable, "tools_by_name", {}).values()]
    return any(map(_is_async_only, inner))
