"""Built-in rules about values, observations and hazards."""

import math
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any, Unpack

from otel_agents import _semconv as semconv
from otel_agents._model.run import Run, unwrap
from otel_agents._model.state import State
from otel_agents._record.growing_list import GrowingList
from otel_agents._record.moment import RunAsOf, notes_under
from otel_agents._record.notes import Hazard, ObservationRecord, true_at
from otel_agents._record.run import NodeRunRecord, StepRecord
from otel_agents._values.restore import restore
from otel_agents.invariants._observations import parallel_observations
from otel_agents.invariants._rule import Invariant, NotYet, Options, Violation, build

_MAX_NAMED = 8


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


def _nodes_to_judge(run: RunAsOf) -> GrowingList[list[NodeRunRecord]]:
    """The nodes of each step. At the end, only this invocation's: earlier ones were judged when they paused."""
    if run.moment.phase != "end":
        return run.steps.each("nodes", lambda step: [step.nodes])
    return GrowingList([node for node in step.nodes if node.outcome != semconv.RESTORED] for step in run.own_steps)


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
                views = ", ".join(f"{seen.node} saw {restore(seen.value)!r}" for seen in group[:_MAX_NAMED])
                yield Violation(f"{group[0].name}: {views}", sorted({seen.node for seen in group}))
        for seen in (seen for node in nodes for seen in notes_under(node, ObservationRecord)):
            age = seen.time / 1e9 - true_at(seen.time, seen.as_of).timestamp()
            if age_limit is not None and observation in (None, seen.name) and age > age_limit + 1e-5:
                yield Violation(f"{seen.name}: {seen.node} read a value {age:.1f} s old", [seen.node])

    def observed(nodes: list[NodeRunRecord]) -> bool:
        seen = {note.name for node in nodes for note in notes_under(node, ObservationRecord)}
        return observation in seen if observation else bool(seen)

    def check(run: Run) -> bool | Violation:
        steps = _nodes_to_judge(unwrap(run)).where(("observed", observation), observed)
        if not steps:
            raise NotYet(f"no node has observed {repr(observation) if observation else 'anything'}")
        problem = steps.first(("problem", tolerance, age_limit), lambda nodes: next(problems(nodes), None))
        return True if problem is None else problem

    name = f"consistent_view_{observation}" if observation else "consistent_view"
    return build(check, name, options, irreversible=True, reads=["observations", "value"])


def _all_agree(values: list[Any], tolerance: float) -> bool:
    if all(hasattr(value, "__float__") for value in values):
        smaller, larger = sorted((min(values), max(values)), key=abs)
        return _agree(larger, smaller, tolerance)
    return all(value == values[0] for value in values[1:])


def no_hazards(*kinds: str, **options: Unpack[Options]) -> Invariant:
    """Makes hazards of these kinds a violation. "all" means every kind. With none, it means the eight basic ones."""
    if unknown := [kind for kind in kinds if kind not in (*semconv.HAZARD_KINDS, "all")]:
        raise ValueError(f"no hazard is called {unknown[0]!r}; the kinds are {', '.join(semconv.HAZARD_KINDS)}")

    def counts(hazard: Hazard) -> bool:
        if kinds:
            return hazard.kind in kinds or "all" in kinds
        return hazard.kind in semconv.BASIC_HAZARD_KINDS and not hazard.variant

    def check(run: Run) -> bool | Violation:
        as_of = unwrap(run)
        hazards = GrowingList(as_of.record.hazards()) if as_of.moment.phase == "end" else as_of.hazards()
        found = hazards.where(("of kinds", kinds), counts)
        if not found:
            if not set(kinds) <= set(semconv.BASIC_HAZARD_KINDS):
                as_of.require_agents("these hazards")
            return True
        message = "; ".join(f"{hazard.kind} on {hazard.key} in step {hazard.step}" for hazard in found[:_MAX_NAMED])
        return Violation(message, list(found.each("nodes", lambda hazard: hazard.nodes).distinct("once", str)))

    # At the end, it reads nothing from before a resume.
    is_at_end = not any(options.get(moment) for moment in ("before", "after", "every_step"))
    return build(check, "no_hazards", options, irreversible=True, reads=[] if is_at_end else ["hazards"])
