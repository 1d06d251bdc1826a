"""Evaluates rules just before and just after single calls: the same way for a live request and for a stored one."""

import dataclasses
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from otel_agents import _semconv as semconv
from otel_agents._model.run import Run, scoped
from otel_agents._record.call_log import CallLog, calls_made_in
from otel_agents._record.call_scope import CallMoment
from otel_agents._record.moment import Moment
from otel_agents._record.notes import AgentCall, ToolCallRecord, Verdict
from otel_agents._record.run import RunRecord
from otel_agents.invariants._evaluate import evaluate
from otel_agents.invariants._rule import Invariant, matches_any, traits
from otel_agents.invariants._scope import applies


class CallFinding(NamedTuple):
    rule: Invariant
    verdict: Verdict
    #: The run that the rule was given.
    record: RunRecord
    call: AgentCall


def about_calls(rules: Iterable[Invariant]) -> list[Invariant]:
    return [rule for rule in rules if traits(rule).before_tools or traits(rule).after_tools]


def due_before(rules: Iterable[Invariant], tool: object) -> list[Invariant]:
    """The rules to check before a call of this tool, or with None before a model call."""
    return [rule for rule in rules if traits(rule).is_budget or matches_any(traits(rule).before_tools, tool)]


def due_after(rules: Iterable[Invariant], call: AgentCall) -> list[Invariant]:
    has_result = isinstance(call, ToolCallRecord) and call.outcome == semconv.OK and not call.handed_on
    return [rule for rule in rules if has_result and matches_any(traits(rule).after_tools, call.name)]


def tool_of(call: AgentCall) -> str | None:
    return call.name if isinstance(call, ToolCallRecord) else None


def judged_run(rule: Invariant, runs: Sequence[RunRecord]) -> RunRecord | None:
    """Of the runs that a call is made in, the one that the rule is given. None if the rule is not for this call."""
    if rule.graph is None and not (traits(rule).nodes or traits(rule).keys):
        return runs[0] if traits(rule).is_budget else runs[-1]
    found = next((run for run in reversed(runs) if applies(rule, run)), None)
    # If no graph has the node that it names, the verdict says so. A gate then shuts, where silence would open it.
    return found or (runs[-1] if rule.graph is None else None)


def judge_call(rules: Iterable[Invariant], about: CallMoment) -> Iterator[CallFinding]:
    placed, call = about.placed, about.placed.call
    for rule in rules:
        if record := judged_run(rule, placed.runs):
            step = placed.path_in(record)[0].step
            done = bisect_left(record.steps, step, key=attrgetter("number"))
            moment = Moment("before" if about.is_before else "after", done, about.clock)
            if verdict := evaluate(rule, scoped(Run(record, moment), rule.within, about), step):
                call_id = call.id if isinstance(call, ToolCallRecord) else None
                yield CallFinding(
                    rule, dataclasses.replace(verdict, call=call.name, call_id=call_id or ""), record, call
                )


def judge_stored_calls(record: RunRecord, rules: Sequence[Invariant]) -> list[CallFinding]:
    """What these rules would have said of each call in a run that is over, in order."""
    if not (rules := about_calls(rules)):
        return []
    calls = list(calls_made_in(record.lineage()[0]))
    moments = [(each.call.time, True, each) for each in calls] + [(each.call.end_time, False, each) for each in calls]
    moments.sort(key=lambda moment: (moment[0], not moment[1]))
    logs, found = {rule: CallLog() for rule in rules}, list[CallFinding]()
    stopped: set[tuple[Invariant, int]] = set()
    for _, is_before, placed in moments:
        call = placed.call
        due = due_before(rules, tool_of(call)) if is_before else due_after(rules, call)
        for rule in due if record in placed.runs else ():
            if (rule, id(call)) not in stopped:
                found += (findings := list(judge_call([rule], CallMoment(placed, logs[rule], is_before))))
                if is_before and any(map(_would_have_stopped, findings)):
                    stopped.add((rule, id(call)))
        for rule in rules if is_before and not call.refused else ():
            if (rule, id(call)) not in stopped:
                logs[rule].add(placed)
    return found


def _would_have_stopped(finding: CallFinding) -> bool:
    """A new gate is tried as if it had been in force. A call that a rule of its name let through did count for it."""
    rule, verdict, _, call = finding
    was_judged = any(name == rule.name for name, _ in call.verdicts)
    return rule.enforce and verdict.verdict == semconv.VERDICT_VIOLATED and not was_judged
