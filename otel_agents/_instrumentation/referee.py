"""Acts on a live run's verdicts: records and counts them, tags the trace, and stops the run at a gate."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from otel_agents import _semconv as semconv
from otel_agents._guard import logger
from otel_agents._model.notes import Verdict
from otel_agents.invariants._judge import Finding, Judge
from otel_agents.invariants._rule import Invariant, InvariantViolation

if TYPE_CHECKING:
    from otel_agents._instrumentation.recorder import Recorder


class Referee:
    def __init__(self, rules: Sequence[Invariant], judge: Judge) -> None:
        self.rules = rules
        self._judge = judge

    def ask(
        self, recorder: "Recorder", moment: Callable[[Judge], list[Finding]], *, gate: bool = False
    ) -> InvariantViolation | None:
        """Evaluate the rules that are due. Returns the exception to raise, if a gate is shut."""
        start = recorder.now()
        enforcing = gate and not recorder.session.settings.report_only
        blocking = []
        for rule, verdict in moment(self._judge):
            if enforcing and rule.enforce and verdict.verdict != semconv.VERDICT_HELD:
                verdict = dataclasses.replace(verdict, enforced=True)
                blocking.append(verdict)
            recorder.session.applied[rule] = True
            recorder.log.verdicts.append(verdict)
            with recorder.guarded:
                _publish(recorder, verdict, start)
        if not blocking:
            return None
        reasons = (f"invariant {v.invariant} {_ENDINGS[v.verdict]} before step {v.step}: {v.message}" for v in blocking)
        return InvariantViolation("; ".join(reasons), blocking)


_ENDINGS = {"violated": "was violated", "unknown": "could not be decided", "error": "ended in an error"}


def _publish(recorder: "Recorder", verdict: Verdict, start: int) -> None:
    spans, log = recorder.spans, recorder.log
    violated = verdict.verdict == semconv.VERDICT_VIOLATED
    if violated:
        for member in recorder.lineage():
            member.violations[verdict.invariant] = None
    recorder.instruments.verdict(log.graph, verdict, spans.context)
    if verdict.verdict == semconv.VERDICT_HELD:
        return
    if spans.recording:
        spans.verdict(verdict, start, recorder.now())
    # With no trace to show it, the log is the only place left. A test reports its verdicts itself.
    exported = spans.span.get_span_context().trace_flags.sampled
    level = logging.WARNING if violated and not exported and not recorder.session.interceptor else logging.INFO
    if logger.isEnabledFor(level):
        where = f"trace {log.trace_id}" if exported else "not sampled"
        message = spans.events.text(verdict.message)
        ending = _ENDINGS[verdict.verdict]
        logger.log(
            level, "otel-agents: invariant %s %s in %s (%s): %r", verdict.invariant, ending, log.graph, where, message
        )
