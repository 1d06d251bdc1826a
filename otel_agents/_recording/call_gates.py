"""Judges one model or tool call as it begins, and lets it through, denies it, asks about it or raises."""

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple, Protocol

from otel_agents import _semconv as semconv
from otel_agents._guard import guard
from otel_agents._record.call_log import place
from otel_agents._record.call_scope import CallMoment
from otel_agents._record.notes import AgentCall, ToolCallRecord, Verdict, is_handed_on
from otel_agents._recording.open_call import OpenCall
from otel_agents._recording.recorder import OpenNodeRun
from otel_agents._recording.tool_gates import Caller
from otel_agents._recording.unjudged_calls import gates_on
from otel_agents.invariants._call_judge import CallFinding, due_after, due_before, judge_call, tool_of
from otel_agents.invariants._gates import refusal, unjudged_call
from otel_agents.invariants._rule import InvariantViolation, matches_any, traits
from otel_agents.invariants._waivers import waived

#: What comes before a person's own words, at the end of a denial.
THEY_SAID = "They said: "
_FAULT = "otel-agents failed while recording a call of the request"
_CANNOT_DENY = "It raises, since only a tool that is given a model's whole call, with its id, can answer with an error"
_CANNOT_ASK = "It raises, since asking needs a checkpointer in each graph, a node to pause, and plain arguments"


class Denied(Exception):
    """The call must not be made. The message is for the model that asked for it."""


class Rejection(NamedTuple):
    #: The rules that asked, and the answer if it was a text.
    rules: Collection[str]
    answer: str


class Asker(Protocol):
    """Puts one call before a person, and remembers what they said of it."""

    def rejection(self) -> Rejection | None: ...

    def waiting(self) -> Collection[str]:
        """The rules of a question about it that has no answer yet."""

    def use_approval(self, rules: Collection[str]) -> bool:
        """Whether it was approved in spite of all these rules. An approval serves once."""

    def question(self, call: AgentCall, verdicts: Sequence[Verdict]) -> Exception | None:
        """The exception that pauses the run. None if an answer could not be tied to this call."""


def begin_judged(
    attempt: OpenNodeRun,
    begin: Callable[[], OpenCall],
    tool: str | None,
    callers: Sequence[Caller] = (),
    asker: Asker | None = None,
) -> OpenCall | None:
    """Raises if the call must not be made. `tool` is None for a model. `callers` come from `gated_callers`."""
    recorder, opened = attempt.recorder, None
    processor = recorder.processor
    stop: Exception | None
    with processor.call_lock:
        try:
            opened = begin()
            stop = _judge(opened, callers, asker)
        except Exception as fault:
            if processor.call_log:
                processor.call_log.gap = _FAULT
            recorder.guarded.caught(fault)
            gates, why = gates_on(recorder, tool), recorder.record.problems[0]
            stop = processor.refuse(unjudged_call(gates, tool or "a model", why, attempt.node.step))
            for each, node in callers:
                stop = stop or each.after_fault(fault, [node.name], node.step)
        if stop is None:
            return opened
        if opened and isinstance(opened.call, AgentCall):
            opened.call.refused = True
            with recorder.guarded:
                if isinstance(stop, InvariantViolation | Denied):
                    opened.end(semconv.ERROR, stop.__cause__ or stop)
                else:
                    opened.end(semconv.INTERRUPTED)
        raise stop


def _judge(opened: OpenCall, callers: Sequence[Caller], asker: Asker | None) -> Exception | None:
    attempt, call = opened.attempt, opened.call
    processor, log = attempt.recorder.processor, attempt.recorder.processor.call_log
    assert isinstance(call, AgentCall)
    stop: Exception | None = None
    for recorder, node in callers:
        assert isinstance(call, ToolCallRecord)
        stop = stop or recorder.processor.before_tool(node, call)
    if log is None or is_handed_on(call):
        return stop
    with log.ending:
        placed = place(attempt.recorder.record, attempt.node, call)
    if rules := due_before(processor.call_rules, tool_of(call)):
        findings = list(judge_call(rules, CallMoment(placed, log, is_before=True)))
        stop = _act(attempt, call, findings, asker, must_raise=stop is not None) or stop
    if stop is None:
        log.add(placed)
    return stop


def _act(
    attempt: OpenNodeRun, call: AgentCall, findings: list[CallFinding], asker: Asker | None, *, must_raise: bool
) -> Exception | None:
    """Records the verdicts, and gives what is to be raised in place of the call."""
    processor, rejection = attempt.recorder.processor, asker.rejection() if asker else None
    waiting, shut = asker.waiting() if asker else (), list[int]()
    for at, (rule, verdict, *_) in enumerate(findings):
        is_broken = rule in processor.gates and verdict.verdict != semconv.VERDICT_HELD
        # Once a person has been asked, only they can let the call through, even if the rule has come to hold since.
        is_rejected = rejection and rule.name in rejection.rules
        is_broken |= rule in processor.gates and rule.name in waiting
        if is_broken and not is_rejected and (passed := waived(rule, verdict)):
            findings[at] = findings[at]._replace(verdict=passed)
        elif is_broken or is_rejected:
            shut.append(at)
    ways = {findings[at].rule.on_violation for at in shut} | ({"raise"} if must_raise else set())
    action, remark, question = semconv.ACTION_RAISED, "", None
    if "raise" in ways:
        pass
    elif rejection or "deny" in ways:
        if isinstance(call, ToolCallRecord) and call.id is not None:
            action = semconv.ACTION_REJECTED if rejection else semconv.ACTION_DENIED
        else:
            remark = _CANNOT_DENY
    elif (asker and asker.use_approval({findings[at].rule.name for at in shut})) or not shut:
        action = semconv.ACTION_APPROVED
    elif asker and (question := asker.question(call, [findings[at].verdict for at in shut])):
        action = semconv.ACTION_ASKED
    else:
        remark = _CANNOT_ASK
    for at in shut:
        acted = dataclasses.replace(findings[at].verdict, action=action, enforced=action != semconv.ACTION_APPROVED)
        findings[at] = findings[at]._replace(verdict=acted)
    _report(attempt, findings, call.time)
    stop = refusal([findings[at].verdict for at in shut], remark)
    if stop is None or action in (semconv.ACTION_APPROVED, semconv.ACTION_ASKED):
        return question
    if action == semconv.ACTION_RAISED:
        processor.will_raise(stop, stop.verdicts)
        return stop
    denied = Denied(" ".join(_explain(stop.verdicts, rejection)))
    denied.__cause__ = stop
    return denied


def _explain(verdicts: Sequence[Verdict], rejection: Rejection | None) -> Iterator[str]:
    yield "This call was not made."
    for verdict in verdicts:
        if verdict.verdict == semconv.VERDICT_VIOLATED:
            yield f"It breaks the rule {verdict.invariant}: {verdict.message.rstrip('.')}."
        elif verdict.verdict != semconv.VERDICT_HELD:
            # Such a message is for the rule's author, who would otherwise see only a model that gives up.
            warning = f"{verdict.invariant} denied a call, as its verdict was {verdict.verdict}; the trace says why"
            guard.warn_once(f"undecided {verdict.invariant}", warning)
            yield f"The rule {verdict.invariant} could not be checked."
    if rejection:
        yield "A person was asked, and did not approve it." + (rejection.answer and f" {THEY_SAID}{rejection.answer}")


def _report(attempt: OpenNodeRun, findings: list[CallFinding], start: int) -> None:
    writer = attempt.recorder.writer
    for rule, verdict, record, call in findings:
        if verdict.message and isinstance(call, ToolCallRecord):  # it may quote a value that is to be redacted
            writer.privacy.learn([call.arguments, call.result], writer.privacy.for_copy())
        call.verdicts += ((rule.name, verdict.verdict),)
        attempt.recorder.processor.for_record(record).report(rule, verdict, start)


@contextlib.contextmanager
def judging_after(opened: OpenCall) -> Iterator[None]:
    """For the block that ends a call, in a request with rules about calls."""
    attempt, call = opened.attempt, opened.call
    processor, log = attempt.recorder.processor, attempt.recorder.processor.call_log
    assert log
    is_due = any(matches_any(traits(rule).after_tools, call.name) for rule in processor.call_rules)
    try:
        with processor.call_lock if is_due else contextlib.nullcontext():
            with log.ending:
                yield
            if isinstance(call, AgentCall) and (rules := due_after(processor.call_rules, call)):
                about = CallMoment(place(attempt.recorder.record, attempt.node, call), log, is_before=False)
                _report(attempt, list(judge_call(rules, about)), call.end_time)
    except Exception:
        log.gap = _FAULT
        raise
