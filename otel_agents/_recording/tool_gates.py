"""Checks a rule that limits a tool again at each call of that tool, inside the nodes of the rule's `before=`.

Before the node, only the calls that a model asked for can be foreseen. The node's own code, a retry, middleware or a
subgraph can make others.
"""

from collections.abc import Iterable, Iterator

from otel_agents._guard import guard
from otel_agents._record.run import RUNNING, NodeRunRecord
from otel_agents._recording.recorder import OpenNodeRun, Recorder
from otel_agents._recording.session import sessions
from otel_agents.invariants._gates import unjudged
from otel_agents.invariants._judge import limits_under_a_node
from otel_agents.invariants._rule import Invariant, traits
from otel_agents.invariants._scope import applies

Caller = tuple[Recorder, NodeRunRecord]


def gated_callers(attempt: OpenNodeRun | None, nodes_in_config: list[str], tool: object) -> list[Caller]:
    """Of the attempt and the nodes that it runs under, those named in `before=` of a rule that limits the tool.

    Raises at the gate of a node that is not running, as when a thread outlives it: that call could not be counted.
    """
    if attempt is None and nodes_in_config and (session := sessions.active()):
        why = f"{tool} was called for a node that is not running here"
        if stop := unjudged(_limiting(session.gates(), tool), nodes_in_config, why):
            raise stop
    found = []
    for recorder, node in _callers(attempt) if attempt else ():
        if node.outcome != RUNNING:
            gates = _limiting(recorder.processor.gates, tool)
            gates = [gate for gate in gates if node.name in gate.before and applies(gate, recorder.record)]
            if stop := unjudged(gates, [node.name], f"{tool} was called after {node.name} had ended", node.step):
                raise stop
        elif any(node.name in rule.before for rule in _limiting(recorder.processor.rules, tool)):
            found.append((recorder, node))
    return found


def _limiting(rules: Iterable[Invariant], tool: object) -> list[Invariant]:
    return [rule for rule in rules if limits_under_a_node(rule, tool)]


def warn_of_misplaced_gates(attempt: OpenNodeRun, tool: object) -> None:
    """Warns if a gate on this tool names a node that the graph lacks, which would otherwise show only at exit."""
    for gate in _limiting(attempt.recorder.processor.gates, tool):
        if traits(gate).before_tools:
            continue
        if gate.graph is None and all(each.record.nodes.isdisjoint(gate.before) for each in attempt.recorder.lineage()):
            guard.warn_once(
                f"misplaced {gate.name}",
                f"gate {gate.name} did not see {tool} run in the node {attempt.node.name!r}, since that graph has no "
                f"node {gate.before[0]!r}. Add the node to before=.",
            )


def _callers(attempt: OpenNodeRun) -> Iterator[Caller]:
    node: NodeRunRecord | None = attempt.node
    for recorder in attempt.recorder.lineage():
        while node is not None:
            yield recorder, node
            node = node.caller
        node = recorder.record.calling_node
    if recorder.outlived:
        yield from _callers(recorder.outlived)
