"""The hazards that only show in LangGraph's own structures."""

from collections.abc import Iterator
from typing import Any

from langgraph.types import Command

from otel_agents import _semconv as semconv
from otel_agents._adapters.langgraph import engine
from otel_agents._adapters.langgraph.node_code import may_read
from otel_agents._record.notes import Hazard
from otel_agents._record.run import NodeRunRecord, RunRecord
from otel_agents._values.document import MISSING

_MAX_DROPPED = 16


def dropped_writes(loop: Any, engine_task: Any, node: NodeRunRecord, returned: Any) -> list[Hazard]:
    """The keys that a node returned and the state lacks."""
    if type(returned) is dict and returned.keys() <= loop.specs.keys():
        return []
    unknown = [(key, value) for key, value in _updates(returned) if key not in loop.specs]
    # A subgraph hands back all its keys, and its caller takes those that it wants.
    if not unknown or any(not hasattr(graph, "channels") for graph in engine_task.subgraphs):
        return []
    inner = {key for record in node.subgraphs for key in record.timeline.all_keys()}
    given = engine_task.input if type(engine_task.input) is dict else {}
    dropped = [
        key
        for key, value in unknown
        if type(key) is str and not key.startswith("__") and key not in inner and given.get(key, MISSING) is not value
    ]
    # LangGraph lets a node pass extra keys to its own router, which is no mistake if the router reads them.
    branches = getattr(getattr(engine.graph_of(loop), "builder", None), "branches", {}).get(node.name, {})
    routers = [branch.path for branch in branches.values() if branch.input_schema is None]
    dropped = [key for key in dropped if not any(may_read(router, key) for router in routers)]
    return [Hazard(semconv.DROPPED_WRITE, key, (node.name,), node.step) for key in dropped[:_MAX_DROPPED]]


def _updates(returned: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(returned, dict):
        yield from returned.items()
    elif isinstance(returned, Command):
        if returned.graph != Command.PARENT:
            yield from _updates(returned.update)
    elif isinstance(returned, list | tuple):
        for item in returned:
            if type(item) is tuple and len(item) == 2 and type(item[0]) is str:
                yield item
            elif isinstance(item, dict | Command):
                yield from _updates(item)


def starved_joins(loop: Any, record: RunRecord) -> Iterator[Hazard]:
    """At the end of a run: the joins that some of their branches reached, and that never ran."""
    for name, channel in loop.channels.items():
        if name.startswith("join:") and channel.seen and (missing := channel.names - channel.seen):
            ran = {node.name for step in record.steps for node in step.attempts}
            if record.resumed:
                ran.update(loop.checkpoint["versions_seen"])
            for join in loop.trigger_to_nodes.get(name, ()):
                # A barrier can also be left over from an earlier input to the thread.
                if join not in ran and not ran.isdisjoint(channel.seen):
                    yield Hazard(semconv.STARVED_JOIN, join, (join, *sorted(missing)), record.last_step)
