"""The span processor: evaluates rules at each moment of a run, shuts gates, and tags the trace."""

import dataclasses
import logging
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.trace import Span, SpanProcessor

from otel_agents import _semconv as semconv
from otel_agents._guard import Guarded, logger
from otel_agents._model.run import Run
from otel_agents._record.call_log import CallLog
from otel_agents._record.notes import Hazard, ToolCallRecord, Verdict
from otel_agents._record.run import NodeRunRecord, RunRecord, TaskRecord
from otel_agents._spans.writer import RunWriter
from otel_agents._values.unknown import UnknownValue
from otel_agents.invariants._call_judge import about_calls
from otel_agents.invariants._gates import ENDINGS, RaisedViolations, refusal, unjudged, warn_of_unseen_calls
from otel_agents.invariants._judge import Finding, Judge
from otel_agents.invariants._rule import Invariant, InvariantViolation, as_invariants
from otel_agents.invariants._waivers import waived

#: The processors with gates that the app has made, and not shut down.
with_gates: "weakref.WeakSet[RuleProcessor]" = weakref.WeakSet()
_collected: ContextVar[list[Invariant] | None] = ContextVar("otel_agents_collected_rules", default=None)
_MAX_WRAPPERS = 8


class RuleProcessor(SpanProcessor):
    """Carries rules on a tracer provider. For each run, those of all such processors go to one `RunProcessor`.

    The SDK's `on_end` cannot do the work: a gate must act mid-run, a sampler can skip every hook, and before
    SDK 1.46 an ending span cannot be written to.
    """

    def __init__(self, invariants: Iterable[Invariant | Callable[[Run], Any]] = ()) -> None:
        self.invariants = as_invariants(invariants)

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        if (rules := _collected.get()) is not None:
            rules += self.invariants

    def shutdown(self) -> None:
        with_gates.discard(self)


class RunProcessor:
    """The processor's work on one run. The recorder tells it of each moment.

    The `before_` methods return the exception to raise if a gate is shut. If they raise, call `refuse_unjudged`.
    """

    def __init__(
        self,
        rules: Sequence[Invariant],
        record: RunRecord,
        writer: RunWriter,
        parent: "RunProcessor | None",
        now: Callable[[], int],
        on_verdict: Callable[[Invariant | None, Verdict], None],
        *,
        report_only: bool,
        quiet: bool,
    ) -> None:
        """`quiet` is for a test, which reports violations itself."""
        self.rules = rules
        self.gates = () if report_only else tuple(rule for rule in rules if rule.enforce)
        self.parent = parent
        #: Held while rules judge a call of the request, so that parallel calls count each other.
        self.call_lock: threading.RLock = parent.call_lock if parent else threading.RLock()
        self.call_rules = about_calls(rules) if rules else []
        #: The request's calls, if any rule is about single calls.
        self.call_log: CallLog | None = parent.call_log if parent else None
        if self.call_rules and self.call_log is None:
            self.call_log = CallLog()
            self.call_log.gap = "the request began before this rule was declared" if parent else None
        #: The names of the violated rules and the kinds of hazard, in order, those of subgraphs included.
        self.violations: dict[str, None] = {}
        self.hazard_kinds: dict[str, None] = {}
        #: Whether a gate has shut, here or in a subgraph.
        self.gate_shut = False
        self._record, self._writer, self._now, self._on_verdict, self._quiet = record, writer, now, on_verdict, quiet
        self._judge = Judge(rules, record)
        self._guarded = Guarded(record.problems)
        self._raised = RaisedViolations()

    def for_record(self, record: RunRecord) -> "RunProcessor":
        """This processor, or that of a run above."""
        return self.parent.for_record(record) if self.parent and record is not self._record else self

    def before_step(self) -> InvariantViolation | None:
        index = len(self._record.steps) - 1
        self._after_step(index - 1)
        return self._evaluate(self._judge.before_step, index, gate=True)

    def before_call(self, task: TaskRecord, time: int) -> InvariantViolation | None:
        return self._evaluate(self._judge.before_call, len(self._record.steps) - 1, task, time, gate=True)

    def before_tool(self, node: NodeRunRecord, call: ToolCallRecord) -> InvariantViolation | None:
        return self._evaluate(self._judge.before_tool, node, call, gate=True)

    def after_call(self, node: NodeRunRecord) -> None:
        with self._guarded:
            self._evaluate(self._judge.after_call, len(self._record.steps) - 1, node)

    def at_end(self) -> None:
        self._after_step(len(self._record.steps) - 1)
        with self._guarded:
            self._evaluate(self._judge.at_end)

    def refuse_unjudged(self, nodes: Collection[str], step: int) -> InvariantViolation | None:
        """Recording failed on the way to these nodes, so their gates may not have been evaluated."""
        in_scope = [gate for gate in self.gates if not isinstance(gate.graph, str) or gate.graph == self._record.graph]
        return self.refuse(unjudged(in_scope, nodes, self._record.problems[0], step))

    def refuse(self, stop: InvariantViolation | None) -> InvariantViolation | None:
        """Records the exception of gates that were not evaluated, as far as recording still works."""
        with self._guarded:
            if stop:
                self.will_raise(stop, stop.verdicts)
                for verdict in stop.verdicts:
                    self.report(None, verdict, self._now())
        return stop

    def hazard_found(self, hazard: Hazard) -> None:
        for each in self._lineage():
            each.hazard_kinds[hazard.kind] = None

    def will_raise(self, error: BaseException, verdicts: tuple[Verdict, ...]) -> None:
        """A gate's exception, or one that it led to, is about to be raised in this run."""
        for each in self._lineage():
            each.gate_shut = True
        self._raised.exceptions.append((error, verdicts))

    def attempt_failed(self, node: NodeRunRecord, error: BaseException) -> None:
        if self.gate_shut:
            self._raised.attempt_errors[node] = error

    def mark_caught(self, error: BaseException | None) -> None:
        """The run has ended with this error. Any gate's exception that did not lead to it was caught by the app."""
        if self.gate_shut:
            raised, self._raised = self._raised, RaisedViolations()
            if (uncaught := raised.mark_caught(self._record, error)) and self.parent and error:
                self.parent.will_raise(error, uncaught)

    def tag(self, outcome: str) -> None:
        self._writer.tag(outcome, tuple(self.violations), tuple(self.hazard_kinds))

    def _after_step(self, index: int) -> None:
        """Called only once the next step is worked out, so that these rules can read `pending`."""
        if index >= 0 and self._record.steps[index].committed:
            with self._guarded:
                self._evaluate(self._judge.after_step, index)
                # In the step that a run resumes, a call may be answered from before the pause.
                if self.call_rules and (index or not self._record.resumed):
                    with suppress(UnknownValue):
                        warn_of_unseen_calls(self._record.steps[index], self.call_rules)

    def _evaluate(
        self, moment: Callable[..., list[Finding]], *args: Any, gate: bool = False
    ) -> InvariantViolation | None:
        if not self.rules:
            return None
        start, blocking = self._now(), []
        for rule, verdict in moment(*args):
            if gate and rule in self.gates and verdict.verdict != semconv.VERDICT_HELD:
                verdict = waived(rule, verdict) or dataclasses.replace(verdict, enforced=True)
                blocking += [verdict] if verdict.enforced else []
            self.report(rule, verdict, start)
        if stop := refusal(blocking):
            self.will_raise(stop, stop.verdicts)
        return stop

    def report(self, rule: Invariant | None, verdict: Verdict, start: int) -> None:
        self._record.verdicts.append(verdict)
        if verdict.verdict == semconv.VERDICT_VIOLATED:
            for each in self._lineage():
                each.violations[verdict.invariant] = None
        self._on_verdict(rule, verdict)
        if verdict.verdict != semconv.VERDICT_HELD:
            with self._writer.guarded:
                self._log(verdict)
        if verdict.verdict != semconv.VERDICT_HELD or verdict.action:
            self._writer.verdict(verdict, start, self._now())

    def _log(self, verdict: Verdict) -> None:
        # With no trace to show a violation, the log is the only place left.
        unseen = (verdict.verdict == semconv.VERDICT_VIOLATED or verdict.waiver) and not (
            self._writer.exported or self._quiet
        )
        level = logging.WARNING if unseen else logging.INFO
        if logger.isEnabledFor(level):
            where = f"trace {self._record.trace_id}" if self._writer.exported else "not sampled"
            what = verdict.invariant, ENDINGS[verdict.verdict], self._record.graph, where
            waiver = f" (waived: {verdict.waiver})" if verdict.waiver else ""
            message = self._writer.events.text(verdict.message + waiver)
            logger.log(level, "otel-agents: invariant %s %s in %s (%s): %r", *what, message)

    def _lineage(self) -> Iterator["RunProcessor"]:
        each: RunProcessor | None = self
        while each:
            yield each
            each = each.parent


@contextmanager
def collecting_rules() -> Iterator[list[Invariant]]:
    """Gives the rules of each processor that sees a span start inside the block."""
    rules: list[Invariant] = []
    token = _collected.set(rules)
    try:
        yield rules
    finally:
        _collected.reset(token)


def rules_on(provider: object, *, unplaced_gates: bool) -> list[Invariant]:
    """The rules of a provider's processors, wrapped ones included. No span is needed, so sampling cannot hide them.

    With `unplaced_gates`, all other processors' gates count too if a wrapper on the provider may be hiding them.
    """
    found = list(_held_by(getattr(provider, "_active_span_processor", None), _MAX_WRAPPERS))
    rules = [rule for each in found if isinstance(each, RuleProcessor) for rule in each.invariants]
    if unplaced_gates and with_gates and not (found and all(map(_hides_nothing, found))):
        rules += (rule for each in list(with_gates) for rule in each.invariants if rule.enforce)
    return rules


def _held_by(processor: object, depth: int) -> Iterator[object]:
    if hasattr(type(processor), "on_end"):
        yield processor
        for value in tuple(getattr(processor, "__dict__", {}).values()) if depth else ():
            # Search a list only if its first item is a processor, since other lists, such as queues, may be long.
            many = type(value) in (list, tuple) and any(hasattr(type(first), "on_end") for first in value[:1])
            for inner in tuple(value) if many else (value,):
                yield from _held_by(inner, depth - 1)


def _hides_nothing(processor: object) -> bool:
    return isinstance(processor, RuleProcessor) or type(processor).__module__.startswith("opentelemetry.sdk.")
