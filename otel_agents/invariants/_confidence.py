"""The built-in rule that a doubtful decision is escalated."""

import functools
import math
from typing import NamedTuple, Unpack

from otel_agents import _semconv as semconv
from otel_agents._model.run import Run, unwrap
from otel_agents._record.moment import notes_under
from otel_agents._record.notes import DecisionRecord
from otel_agents._record.run import NodeRunRecord, StepRecord
from otel_agents._values.unknown import UnknownValue, doubts_set_aside
from otel_agents.invariants._rule import Invariant, Options, Violation, build

_MAX_NAMED = 8


class _Unanswered(NamedTuple):
    """The doubtful decisions of some steps, from the step of the last escalation in them."""

    escalation: NodeRunRecord | None
    #: The first few, the nodes of all, and the time of the earliest.
    decisions: tuple[DecisionRecord, ...] = ()
    nodes: tuple[str, ...] = ()
    since: float = math.inf
    #: Why there may be more.
    gap: str | None = None

    def then(self, later: "_Unanswered") -> "_Unanswered":
        if later.escalation:
            return later
        decisions, nodes = (*self.decisions, *later.decisions), dict.fromkeys((*self.nodes, *later.nodes))
        since, gap = min(self.since, later.since), self.gap or later.gap
        return _Unanswered(self.escalation, decisions[:_MAX_NAMED], tuple(nodes), since, gap)


def _answered_until(escalation: NodeRunRecord | None) -> float:
    """A @task answers what was decided before it was called, even in its own step."""
    return escalation.start_time if escalation and escalation.task.kind == semconv.TASK_CALL else -math.inf


def min_confidence(threshold: float, escalate_to: str, **options: Unpack[Options]) -> Invariant:
    """After a decision with a confidence below the threshold, the node `escalate_to` runs."""

    def in_step(answered_until: float, step: StepRecord) -> list[_Unanswered]:
        nodes = step.nodes
        escalations = [node for node in nodes if node.name == escalate_to and node.completed]
        last = max(escalations, key=lambda visit: visit.start_time, default=None)
        try:
            with doubts_set_aside():  # a later escalation answers even the decisions that are not known
                made = [it for node in nodes if node.name != escalate_to for it in notes_under(node, DecisionRecord)]
        except UnknownValue as error:
            return [_Unanswered(last, gap=str(error))]
        until = _answered_until(last) if last else answered_until
        found = [it for it in made if it.confidence is not None and it.confidence < threshold and it.time > until]
        if not (found or last):
            return []
        deciders, since = dict.fromkeys(it.node for it in found), min((it.time for it in found), default=math.inf)
        return [_Unanswered(last, tuple(found[:_MAX_NAMED]), tuple(deciders), since)]

    def unanswered(run: Run, answered_until: float) -> _Unanswered:
        key = "unanswered", threshold, escalate_to, answered_until
        by_step = unwrap(run).steps.each(key, functools.partial(in_step, answered_until))
        return by_step.reduce("all", _Unanswered.then) or _Unanswered(None)

    def check(run: Run) -> bool | Violation:
        unwrap(run).closed_visits(escalate_to)  # raises if an escalation may be missing
        found = unanswered(run, -math.inf)
        # A pipeline's agent can decide, call the escalation, and end in a later step than that call.
        if found.since <= (until := _answered_until(found.escalation)):
            found = unanswered(run, until)
        if found.gap:
            raise UnknownValue(found.gap)
        if not found.decisions:
            return True
        doubts = ", ".join(f"{decision.node} ({decision.confidence:g})" for decision in found.decisions)
        return Violation(f"confidence below {threshold:g} from {doubts}, and {escalate_to} did not follow", found.nodes)

    return build(check, "min_confidence", options, (escalate_to,), reads=["decisions"])
