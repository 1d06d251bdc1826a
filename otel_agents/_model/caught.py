"""Works out which of the exceptions that gates raised were caught by the app, which then went on."""

import dataclasses

from otel_agents import _semconv as semconv
from otel_agents._model.log import RunLog
from otel_agents._model.notes import Failure
from otel_agents._model.steps import RUNNING


def mark_caught(log: RunLog, caught: bool = False) -> None:
    """Sets `caught` on the verdicts of a run that is over, and on those of its subgraphs."""
    # A run that was cancelled, or whose end is lost, shows no sign of having gone on.
    cut_off = log.outcome in (semconv.CANCELLED, RUNNING)
    last = max((verdict.step for verdict in log.verdicts if verdict.enforced), default=None)
    for index, verdict in enumerate(log.verdicts):
        if verdict.enforced and (caught or verdict.step != last or not (cut_off or _is_violation(log.error))):
            log.verdicts[index] = dataclasses.replace(verdict, caught=True)
    for step in log.steps:
        for node in (node for node in step.attempts if node._subgraphs):
            passed_on = node.outcome == semconv.CANCELLED or _is_violation(node.error)
            ended_run = (cut_off or log.outcome == semconv.ERROR) and step is log.steps[-1] and node in step.nodes
            for subgraph in node._subgraphs:
                mark_caught(subgraph, caught or not (passed_on and ended_run))


def _is_violation(failure: Failure | None) -> bool:
    return failure is not None and failure.type.endswith(".InvariantViolation")
