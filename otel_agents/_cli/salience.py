"""Chooses which nodes of a wide step to show."""

from otel_agents import _semconv as semconv
from otel_agents._record.notes import DecisionRecord
from otel_agents._record.run import NodeRunRecord, StepRecord


def standing_out(step: StepRecord, count: int) -> list[NodeRunRecord]:
    """The attempts that failed, broke a rule in a subgraph or were least confident, in the step's own order."""
    attempts = step.ordered_attempts()
    if len(attempts) <= count:
        return attempts
    chosen = set(sorted(attempts, key=_plainness)[:count])
    return [node for node in attempts if node in chosen]


def _plainness(node: NodeRunRecord) -> tuple[bool, bool, bool, float]:
    records = [record for subgraph in node.subgraphs for record in subgraph.family()]
    nodes = [node, *(below for record in records for step in record.steps for below in step.attempts)]
    stated = (note.confidence for each in nodes for note in each.notes if isinstance(note, DecisionRecord))
    return (
        # One failure cancels its siblings, which must not crowd it out.
        node.outcome != semconv.ERROR,
        all(verdict.verdict == semconv.VERDICT_HELD for record in records for verdict in record.verdicts),
        all(each.completed for each in nodes),
        min((each for each in stated if each is not None), default=1.0),
    )
