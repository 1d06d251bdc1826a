"""Built-in rules about values, observations, decisions and hazards."""

import math
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any, Unpack

from otel_agents import _semconv as semconv
from otel_agents._model.run import Run, unwrap
from otel_agents._model.state import State
from otel_agents._record.moment import RunAsOf, notes_under
from otel_agents._record.notes import DecisionRecord, Hazard, ObservationRecord, true_at
from otel_agents._record.run import NodeRunRecord, StepRecord
from otel_agents._values.restore import restore
from otel_agents.invariants._observations import parallel_observations
from otel_agents.invariants._rule import Invariant, NotYet, Options, Violation, build


def conserved(
    quantity: Callable[[State], Any], *, since: str | None = None, tolerance: float = 0.0, **options: Unpack[Options]
) -> Invariant:
    """`quantity(state)` stays what it was at the start, or after the first visit of `since`.

    `tolerance` is relative: 0.01 allows 1% of that first value.
    """

    def check(run: Run) -> bool | Violation:
        if since is None:
            record = unwrap(run).record
            opening = record.history().opening or StepRecord(record.opening_step, record.timeline)
            baseline = State(opening.states, opening.number)
        elif run.ran(since):
            baseline = run.state_after(since, 0)
        else:
            raise NotYet(f"{since} has not run, so there is no value to compare with")
        was, now = quantity(baseline), quantity(run.state)
        if was is None or now is None:
            raise TypeError("the conserved quantity is None")
        if _agree(was, now, tolerance):
            return True
        return Violation(f"was {was} {f'after {since}' if since else 'at the start'}, and is now {now}")

    label = getattr(quantity, "__name__", "<lambda>")
    name = "conserved" if label == "<lambda>" else f"conserved_{label}"
    return build(check, name, options, [since] if since else [], reads=["steps"])


def _agree(first: Any, second: Any, tolerance: float) -> bool:
    if first == second:
        return True
    if not (hasattr(first, "__float__") and hasattr(second, "__float__")):
        return False
    gap = abs(float(first) - float(second))
    # Floats that were summed in another order differ in their last bits.
    rounding = isinstance(first, float) or isinstance(second, float)
    allowed = tolerance * abs(float(first)) + (1e-9 * max(1e-3, abs(float(first))) if rounding else 0)
    return math.isfinite(gap) and allowed > 0 and gap <= allowed


def _nodes_to_judge(run: RunAsOf) -> list[list[NodeRunRecord]]:
    """The nodes of each step. At the end, only this invocation's: earlier ones were judged when they paused."""
    if run.moment.phase != "end":
        return [step.nodes for step in run.steps]
    return [[node for node in step.nodes if node.outcome != semconv.RESTORED] for step in run.own_steps]


def consistent_view(
    observation: str | None = None,
    *,
    tolerance: float = 0.0,
    max_age: float | timedelta | None = None,
    **options: Unpack[Options],
) -> Invariant:
    """Parallel nodes' observations of this name, or of any name, agree and are fresh.

    `tolerance` is relative to the larger value. `max_age` is the most seconds between `as_of` and the observation.
    """
    age_limit = max_age.total_seconds() if isinstance(max_age, timedelta) else max_age

    def problems(nodes: list[NodeRunRecord]) -> Iterator[Violation]:
        for group in (group for group in parallel_observations(nodes) if observation in (None, group[0].name)):
            if not _all_agree([restore(seen.value) for seen in group], tolerance):
                views = ", ".join(f"{seen.node} saw {restore(seen.value)!r}" for seen in group[:8])
                yield Violation(f"{group[0].name}: {views}", sorted({seen.node for seen in group}))
        for seen in (seen for node in nodes for seen in notes_under(node, ObservationRecord)):
            age = seen.time / 1e9 - true_at(seen.time, seen.as_of).timestamp()
            if age_limit is not None and observation in (None, seen.name) and age > age_limit + 1e-5:
                yield Violation(f"{seen.name}: {seen.node} read a value {age:.1f} s old", [seen.node])

    def check(run: Run) -> bool | Violation:
        steps = _nodes_to_judge(unwrap(run))
        seen = {note.name for nodes in steps for node in nodes for note in notes_under(node, ObservationRecord)}
        if not (observation in seen if observation else seen):
            raise NotYet(f"no node has observed {repr(observation) if observation else 'anything'}")
        return next((problem for nodes in steps for problem in problems(nodes)), True)

    name = f"consistent_view_{observation}" if observation else "consistent_view"
    return build(check, name, options, irreversible=True, reads=["observations", "value"])


def _all_agree(values: list[Any], tolerance: float) -> bool:
    if all(hasattr(value, "__float__") for value in values):
        smaller, larger = sorted((min(values), max(values)), key=abs)
        return _agree(larger, smaller, tolerance)
    return all(value == values[0] for value in values[1:])


def min_confidence(threshold: float, escalate_to: str, **options: Unpack[Options]) -> Invariant:
    """After a decision with a confidence below the threshold, the node `escalate_to` runs."""

    def check(run: Run) -> bool | Violation:
        escalations = [visit for visit in unwrap(run).visits(escalate_to) if visit.completed]
        last = max(escalations, key=lambda visit: (visit.step, visit.start_time), default=None)
        unanswered = [
            decision
            for step in unwrap(run).steps
            for node in step.nodes
            if node.name != escalate_to and not (last and node.step < last.step)
            for decision in notes_under(node, DecisionRecord)
            if decision.confidence is not None
            and decision.confidence < threshold
            and not (last and last.task.kind == semconv.TASK_CALL and decision.time <= last.start_time)
        ]
        if not unanswered:
            return True
        doubts = ", ".join(f"{decision.node} ({decision.confidence:g})" for decision in unanswered[:8])
        message = f"confidence below {threshold:g} from {doubts}, and {escalate_to} did not follow"
        return Violation(message, list(dict.fromkeys(decision.node for decision in unanswered)))

    return build(check, "min_confidence", options, (escalate_to,), reads=["decisions"])


def no_hazards(*kinds: str, **options: Unpack[Options]) -> Invariant:
    """Makes hazards of these kinds a violation. "all" means every kind. With none, it means the eight basic ones."""
    if unknown := [kind for kind in kinds if kind not in (*semconv.HAZARD_KINDS, "all")]:
        raise ValueError(f"no hazard is called {unknown[0]!r}; the kinds are {', '.join(semconv.HAZARD_KINDS)}")

    def counts(hazard: Hazard) -> bool:
        if kinds:
            return hazard.kind in kinds or "all" in kinds
        return hazard.kind in semconv.BASIC_HAZARD_KINDS and not hazard.variant

    def check(run: Run) -> bool | Violation:
        hazards: list[Hazard] = unwrap(run).record.hazards() if unwrap(run).moment.phase == "end" else run.hazards
        found = list(filter(counts, hazards))
        if not found:
            if not set(kinds) <= set(semconv.BASIC_HAZARD_KINDS):
                unwrap(run).require_agents("these hazards")
            return True
        message = "; ".join(f"{hazard.kind} on {hazard.key} in step {hazard.step}" for hazard in found[:8])
        return Violation(message, list(dict.fromkeys(node for hazard in found for node in hazard.nodes)))

    return build(check, "no_hazards", options, irreversible=True, reads=["hazards"])
