"""Acts on a live run's verdicts: records and counts them, tags the trace, and stops the run at a gate."""

import dataclasses
import logging
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING

from otel_agents import _semconv as semconv
from otel_agents._guard import logger
from otel_agents._record.notes import Verdict
from otel_agents._recording.gates import ENDINGS, refusal, unjudged
from otel_agents.invariants._judge import Finding, Judge
from otel_agents.invariants._rule import Invariant, InvariantViolation

if TYPE_CHECKING:
    from otel_agents._recording.recorder import Recorder


class Referee:
    def __init__(self, rules: Sequence[Invariant], judge: Judge, *, report_only: bool) -> None:
        self.rules = rules
        self.gates = () if report_only else tuple(rule for rule in rules if rule.enforce)
        self._judge = judge

    def ask(
        self, recorder: "Recorder", moment: Callable[[Judge], list[Finding]], *, gate: bool = False
    ) -> InvariantViolation | None:
        """Evaluate the rules that are due. Returns the exception to raise, if a gate is shut."""
        start = recorder.now()
        blocking = []
        for rule, verdict in moment(self._judge):
            if gate and rule in self.gates and verdict.verdict != semconv.VERDICT_HELD:
                verdict = dataclasses.replace(verdict, enforced=True)
                blocking.append(verdict)
            recorder.session.applied[rule] = True
            _note(recorder, verdict, start)
        if stop := refusal(blocking):
            recorder.note_refusal(stop, stop.verdicts)
        return stop

    def after_fault(self, recorder: "Recorder", nodes: Collection[str], step: int) -> InvariantViolation | None:
        """Recording failed on the way to these nodes, so their gates may not have been asked."""
        in_scope = [
            gate for gate in self.gates if not isinstance(gate.graph, str) or gate.graph == recorder.record.graph
        ]
        stop = unjudged(in_scope, nodes, recorder.record.problems[0], step)
        with recorder.guarded:
            if stop:
                recorder.note_refusal(stop, stop.verdicts)
                for verdict in stop.verdicts:
                    _note(recorder, verdict, recorder.now())
        return stop


def _note(recorder: "Recorder", verdict: Verdict, start: int) -> None:
    spans, record = recorder.spans, recorder.record
    record.verdicts.append(verdict)
    if verdict.verdict == semconv.VERDICT_VIOLATED:
        for member in recorder.lineage():
            member.violations[verdict.invariant] = None
    recorder.instruments.verdict(record.graph, verdict, spans.context)
    if verdict.verdict != semconv.VERDICT_HELD:
        with recorder.tracing:
            _record(recorder, verdict)
        with recorder.tracing:
            if spans.recording:
                spans.verdict(verdict, start, recorder.now())


def _record(recorder: "Recorder", verdict: Verdict) -> None:
    spans, record = recorder.spans, recorder.record
    # With no trace to show it, the log is the only place left. A test reports its verdicts itself.
    exported = spans.recording and spans.span.get_span_context().trace_flags.sampled
    unseen = verdict.verdict == semconv.VERDICT_VIOLATED and not exported and not recorder.session.interceptor
    level = logging.WARNING if unseen else logging.INFO
    if logger.isEnabledFor(level):
        where = f"trace {record.trace_id}" if exported else "not sampled"
        message = spans.events.text(verdict.message)
        ending = ENDINGS[verdict.verdict]
        logger.log(
            level,
            "otel-agents: invariant %s %s in %s (%s): %r",
            verdict.invariant,
            ending,
            record.graph,
            where,
            message,
        )
