"""Chooses which nodes of a wide step to show."""

from otel_agents import _semconv as semconv
from otel_agents._model.notes import Decision
from otel_agents._model.steps import NodeRun, Step


def standing_out(step: Step, count: int) -> list[NodeRun]:
    """The attempts that failed, broke a rule in a subgraph or were least confident, in the step's own order."""
    attempts = step._in_order()
    if len(attempts) <= count:
        return attempts
    chosen = set(sorted(attempts, key=_plainness)[:count])
    return [node for node in attempts if node in chosen]


def _plainness(node: NodeRun) -> tuple[bool, bool, bool, float]:
    logs = [log for subgraph in node._subgraphs for log in subgraph.family()]
    nodes = [node, *(below for log in logs for step in log.steps for below in step.attempts)]
    stated = (note.confidence for each in nodes for note in each._notes if isinstance(note, Decision))
    return (
        # One failure cancels its siblings, which must not crowd it out.
        node.outcome != semconv.ERROR,
        all(verdict.verdict == semconv.VERDICT_HELD for log in logs for verdict in log.verdicts),
        all(each.completed for each in nodes),
        min((each for each in stated if each is not None), default=1.0),
    )
