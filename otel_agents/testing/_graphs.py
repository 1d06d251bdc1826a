"""What can be learned of a compiled graph without running it."""

import difflib
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from otel_agents._adapters.langgraph.describe import describe

_SYNC_REFUSED = re.compile(r"(?i)\b(?:sync(?:hronous(?:ly)?)?|async(?:hronous)?|ainvoke)\b")


def compiled(graph: Any) -> Any:
    if hasattr(graph, "compile") and hasattr(graph, "nodes"):
        return graph.compile()
    if not (hasattr(graph, "channels") and hasattr(graph, "invoke")):
        raise TypeError(f"expected a LangGraph graph or its builder, got a {type(graph).__name__}")
    return graph


def family(graph: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The graph and the subgraphs that LangGraph can see, each with the prefix of its nodes' paths."""
    yield prefix, graph
    for name, node in graph.nodes.items():
        for subgraph in node.subgraphs:
            if hasattr(subgraph, "channels"):
                yield from family(subgraph, f"{prefix}{name}/")


def is_named(path: str, name: str) -> bool:
    """Whether `name` means the node at this path, such as `team/writer`."""
    return path == name or path.endswith(f"/{name}")


def no_such_node(graph: Any, name: str) -> str | None:
    """Why `name` cannot be a node of this graph, or None if it can."""
    paths = [prefix + node for prefix, member in family(graph) for node in describe(member).nodes]
    parent = name.rpartition("/")[0]
    # A node may call a subgraph that LangGraph cannot see from outside.
    opaque_parent = parent and not any(is_named(path.rpartition("/")[0], parent) for path in paths)
    if any(is_named(path, parent if opaque_parent else name) for path in paths):
        return None
    names = {*paths, *(path.rpartition("/")[2] for path in paths)}
    return f"the graph has no node {name!r}{nearest(name, names)}"


def nearest(name: str, known: Collection[str]) -> str:
    near = difflib.get_close_matches(name, known, n=1, cutoff=0.5)
    return f"; did you mean {near[0]!r}?" if near else ""


def has_breakpoints(graph: Any) -> bool:
    return any(member.interrupt_before_nodes or member.interrupt_after_nodes for _, member in family(graph))


def needs_async(graph: Any) -> bool:
    """Whether some node, edge or tool has only an async form."""
    for _, member in family(graph):
        branches = getattr(getattr(member, "builder", None), "branches", {})
        edges = [branch.path for named in branches.values() for branch in named.values()]
        if _any_async([*(node.bound for node in member.nodes.values()), *edges]):
            return True
    return False


def asks_for_async(error: Exception | None) -> bool:
    """Whether this is how LangChain refuses to `invoke` async-only middleware or tools, which nothing shows earlier."""
    return isinstance(error, NotImplementedError | TypeError) and bool(_SYNC_REFUSED.search(str(error)))


def _any_async(runnables: Iterable[Any]) -> bool:
    for runnable in runnables:
        parts = vars(runnable)
        if parts.get("func") is None and (parts.get("afunc") or parts.get("coroutine")):
            return True
        inner = [*getattr(runnable, "steps", ()), *getattr(runnable, "tools_by_name", {}).values()]
        if _any_async(inner):
            return True
    return False
