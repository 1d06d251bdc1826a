"""The hazards that only show in LangGraph's own structures."""

from collections.abc import Iterator
from typing import Any

from langgraph.types import Command

from otel_agents import _semconv as semconv
from otel_agents._adapters.langgraph import engine
from otel_agents._adapters.langgraph.loop import EngineLoop, EngineTask
from otel_agents._adapters.langgraph.node_code import may_read
from otel_agents._record.notes import Hazard
from otel_agents._record.run import NodeRunRecord, RunRecord
from otel_agents._values.document import MISSING

_MAX_DROPPED = 16


def dropped_writes(loop: EngineLoop, engine_task: EngineTask, node: NodeRunRecord, returned: Any) -> list[Hazard]:
    """The keys that a node returned and the state lacks."""
    if type(returned) is dict and returned.keys() <= loop.specs.keys():
        return []
    unknown = [(key, value) for key, value in _updates(returned) if key not in loop.specs]
    # A subgraph returns all its keys, so extra ones are no mistake. A remote graph's keys cannot be listed.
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
    dropped = [key for key in dropped if not any(may_read(router, key) for router in loop.routers(node.name))]
    return [Hazard(semconv.DROPPED_WRITE, key, (node.name,), node.step) for key in dropped[:_MAX_DROPPED]]


def _updates(returned: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(returned, dict):
        yield from returned.items()
    elif isinstance(returned, Command):
        if returned.graph != Command.PARENT:
            yield from _updates(returned.update)
    elif isinstance(returned, list | tuple):
        for item in returned:
            if engine.is_keyed_write(item):
                yield item
            elif isinstance(item, dict | Command):
                yield from _updates(item)


def starved_joins(loop: EngineLoop, record: RunRecord) -> Iterator[Hazard]:
    """At the end of a run: the joins that some of their branches reached, and that never ran."""
    for join, arrived, missing in loop.waiting_joins():
        ran = {node.name for step in record.steps for node in step.attempts}
        if record.resumed:
            ran.update(loop.nodes_run_on_thread)
        # A join can also be left waiting by an earlier input to the thread.
        if join not in ran and not ran.isdisjoint(arrived):
            yield Hazard(semconv.STARVED_JOIN, join, (join, *sorted(missing)), record.last_step)
