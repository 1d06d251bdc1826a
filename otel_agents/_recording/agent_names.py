"""Says which agent each node of a run acts for."""

from collections.abc import Iterable
from contextvars import ContextVar

from otel_agents._record.graph import AgentLoop
from otel_agents._record.labels import UNNAMED, shown_name
from otel_agents._record.run import ENTRY, NodeRunRecord, RunRecord

#: The tool that is running, and the attempt that called it. An unnamed agent inside it takes its name.
running_tool: ContextVar[tuple[NodeRunRecord, str] | None] = ContextVar("otel_agents_tool", default=None)


class AgentNames:
    """Making it sets `record.agent`."""

    def __init__(self, record: RunRecord, loop: AgentLoop) -> None:
        self._record, self._loop = record, loop
        self.has_loop = bool(loop.nodes or loop.tool_nodes)
        if loop.nodes:
            record.agent = _name_of_loop(record, loop)

    def of_attempt(self, node: NodeRunRecord) -> str:
        if node.caller and node.caller.name in self._loop.nodes:
            return node.caller.agent
        return self.of_node(node.name)

    def of_node(self, name: str) -> str:
        if name in self._loop.nodes:
            return self._record.agent
        if name in self._loop.tool_nodes:
            routers = {node.agent for step in self._record.steps[-2:-1] for node in step.attempts if name in node.next}
            return routers.pop() if len(routers) == 1 else self._loop.askers.get(name, name)
        return name

    def of_nodes(self, names: Iterable[str], attempts: Iterable[NodeRunRecord]) -> tuple[str, ...]:
        known = {node.name: node.agent for node in attempts}
        return tuple(dict.fromkeys(known.get(name) or self.of_node(name) for name in names))


def _name_of_loop(record: RunRecord, loop: AgentLoop) -> str:
    caller, tool = record.calling_node, running_tool.get()
    tool_name = tool[1] if tool and tool[0] is caller else ""
    if caller is None or (caller.task.kind == ENTRY and not tool_name):
        return shown_name(record.graph, record.labels.run_name, record.labels.server_id, loop.fallback_name)
    return record.graph if record.graph != UNNAMED else tool_name or caller.name
