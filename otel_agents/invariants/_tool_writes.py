"""Writes that come from tool calls, or from the agents behind them: who made them, and which were lost."""

import copy
from collections.abc import Iterable, Sequence

from otel_agents import _semconv as semconv
from otel_agents._record.graph import KeyInfo
from otel_agents._record.notes import ToolCallRecord
from otel_agents._record.run import NodeRunRecord, RunRecord
from otel_agents._values.diff import same
from otel_agents._values.document import Recorded
from otel_agents.invariants._merge_hazards import FrozenWrite, Loss, lost_updates

# The reducers of deepagents' files, which keep the last version of each file without weighing it.
_FILE_REDUCERS = ("_file_data_reducer", "_file_data_delta_reducer")


def agents_behind(nodes: Iterable[NodeRunRecord], key: str) -> tuple[str, ...]:
    """For each attempt, the agents inside its tool calls that changed the key, or else its own agent."""
    return tuple(dict.fromkeys(name for node in nodes for name in _subagents(node, key) or [node.agent]))


def _tools(node: NodeRunRecord) -> list[str]:
    return [note.name for note in node.original.notes if isinstance(note, ToolCallRecord)]


def _subagents(node: NodeRunRecord, key: str) -> list[str]:
    runs = node.all_subgraphs if node.all_subgraphs and _tools(node) else []
    return [run.agent or run.title for run in sorted(runs, key=lambda run: run.start_time) if _changed(run, key)]


def _changed(run: RunRecord, key: str) -> bool:
    return not same(run.recorded(key, run.opening_step), run.recorded(key, run.last_step))


def explained(kind: str, key: str, nodes: Sequence[NodeRunRecord]) -> str:
    """A hazard's message, if the writers ran tools for an agent. A node's name would not say what happened."""
    if kind not in (semconv.LOST_UPDATE, semconv.WRITE_CONFLICT):
        return ""
    if not all(node.agent != node.name and _tools(node) for node in nodes):
        return ""
    agents = " and ".join(agents_behind(nodes, key))
    tools = " and ".join(dict.fromkeys(tool for node in nodes for tool in _tools(node)))
    if any(_subagents(node, key) for node in nodes):
        who = f"{agents}, called in parallel through {tools},"
    else:
        who = f"Parallel calls of {agents} to {tools}"
    if kind == semconv.WRITE_CONFLICT:
        advice = "Give it a reducer and write only the change, or make one call at a time."
        return f"{who} each wrote {key}, which takes one value in a step. {advice}"
    advice = "Have them write different parts, or make one call at a time."
    return f"{who} each wrote the same part of {key}, and only the last write was kept. {advice}"


def lost_files(
    info: KeyInfo, old: Recorded, writes: Sequence[FrozenWrite], merged: Recorded, known: Sequence[Loss]
) -> list[Loss]:
    """The edits to files that were lost, beyond the `known` ones. Under another reducer they may pass for a choice."""
    if info.name not in _FILE_REDUCERS:
        return []
    # A known loss of only a file's time stamp depends on which edit came first, and does not say that text was lost.
    reported = {loss.path[:1] for loss in known if loss.path[1:2] in ((), ("content",))}
    losses = lost_updates(old, writes, merged, blind=True)
    return [loss for loss in losses if loss.path[1:] == ("content",) and loss.path[:1] not in reported]


def lost_between_calls(
    info: KeyInfo, old: Recorded, writes: Sequence[FrozenWrite], merged: Recorded, known: Sequence[Loss]
) -> list[Loss]:
    """The updates lost where one attempt ran several tools at once, and so handed over the writes of all."""
    node = writes[0].node
    if known or any(write.node is not node for write in writes) or len(_tools(node)) < len(writes):
        return []
    as_rivals = [FrozenWrite(copy.copy(node), write.doc) for write in writes]
    return list(lost_updates(old, as_rivals, merged, blind=info.blind))
