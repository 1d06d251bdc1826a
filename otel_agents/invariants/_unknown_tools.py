"""Finds `unknown_target` for a tool call that names no tool."""

import difflib
import re
from collections.abc import Iterable, Iterator

from otel_agents import _semconv as semconv
from otel_agents._record.graph import GraphInfo
from otel_agents._record.notes import AgentCall, Hazard, ModelCallRecord, ToolCallRecord
from otel_agents._record.run import NodeRunRecord, RunRecord, StepRecord
from otel_agents._values.document import is_object
from otel_agents.invariants import _calls as calls

# How a `ToolNode` answers such a call.
_REFUSAL = "is not a valid tool"
_MAX_SUSPECTS = 16
# How the `task` tool of deepagents answers a call for a sub-agent that it lacks.
_NO_SUBAGENT = re.compile(r"We cannot invoke subagent (.*) because it does not exist, the only allowed types are (.*)")


class ToolNameWatch:
    """A name that no tool node has may be a structured output's, or a middleware's, so what became of it decides."""

    def __init__(self, record: RunRecord, graph: GraphInfo) -> None:
        self._record, self._graph = record, graph
        self._suspects: dict[str, ModelCallRecord] = {}
        #: How many of the run's steps have been read.
        self._read = 0

    def check(self, replies: Iterable[ModelCallRecord] = ()) -> Iterator[Hazard]:
        """Call with the model calls of a step that is closing, and once more as the run ends."""
        # A step that only refuses a call has no notes, so the steps since the last check are read too.
        steps, self._read = self._record.steps[self._read :], len(self._record.steps)
        yield from self._settle(steps)
        tools = self._graph.tools.values()
        for call in replies:
            for name in (str(part.get("name")) for part in calls.asked_by(call)):
                if not (tools and all(name in each for each in tools)) and len(self._suspects) < _MAX_SUSPECTS:
                    self._suspects[name] = call
        yield from self._settle(steps[-1:])

    def _settle(self, steps: list[StepRecord]) -> Iterator[Hazard]:
        if not self._suspects:
            return
        for node in (node for step in steps for node in step.attempts):
            for call in calls.own_calls(node):
                if isinstance(call, ToolCallRecord):
                    self._suspects.pop(call.name, None)
            for name, asker in list(self._suspects.items()):
                if self._refused(node, name, asker):
                    del self._suspects[name]
                    yield self._hazard(name, asker, node)

    def _refused(self, node: NodeRunRecord, name: str, asker: ModelCallRecord) -> bool:
        if node.error and node.error.type == "KeyError" and node.error.message == repr(name):
            return True
        ids = {part.get("id") for part in calls.asked_by(asker) if part.get("name") == name} - {None}
        results = [message for message in calls.written_messages(node) if calls.result_id(message) in ids]
        if any(type(text := each.get("content")) is str and f"{name} {_REFUSAL}" in text for each in results):
            return True
        # The app's own node may word its refusal in any way, so there the tools on offer decide.
        offered, has_it = _offered(asker), any(name in each for each in self._graph.tools.values())
        return bool(results and offered) and name not in offered and not has_it and node.name not in self._graph.tools

    def _hazard(self, name: str, asker: ModelCallRecord, node: NodeRunRecord) -> Hazard:
        agent, name = calls.agent_of(asker), calls.name_in(name)
        hint = _nearest(name, self._graph.tools.get(node.name) or _offered(asker))
        message = (
            f"{agent} called {name or 'a tool by a text that is no name'}, but the node {node.name!r} has no such "
            f"tool{hint}. Add the tool, or correct its name in the prompt."
        )
        nodes = tuple(dict.fromkeys((asker.node, node.name)))
        return Hazard(semconv.UNKNOWN_TARGET, name or node.name, nodes, node.step, "", (agent,), message)


def unknown_subagents(made: Iterable[AgentCall]) -> Iterator[Hazard]:
    for call in made:
        if not isinstance(call, ToolCallRecord) or call.name != "task":
            continue
        if type(call.result) is str and (refusal := _NO_SUBAGENT.fullmatch(call.result)):
            agent, name = calls.agent_of(call), calls.name_in(refusal[1])
            hint = _nearest(name, re.findall("`([^`]+)`", refusal[2]))
            message = (
                f"{agent} gave a task to {name or 'a text that is no name'}, but has no such sub-agent{hint}. "
                "Add the sub-agent, or correct its name in the prompt."
            )
            yield Hazard(semconv.UNKNOWN_TARGET, name or call.name, (call.node,), call.step, "", (agent,), message)


def _nearest(name: str, known: Iterable[str]) -> str:
    near = difflib.get_close_matches(name, sorted({*known} - {name}), n=1, cutoff=0.5)
    return f" (nearest: {near[0]})" if near else ""


def _offered(call: ModelCallRecord) -> frozenset[str]:
    """Empty if they are not known. A provider's own tool may be called by another name than it was offered under."""
    tools = call.tools if type(call.tools) is list else ()
    is_known = all(is_object(tool) and tool.get("type") == "function" for tool in tools)
    return frozenset(str(tool.get("name")) for tool in tools if is_known)
