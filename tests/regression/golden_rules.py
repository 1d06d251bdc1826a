"""The rules for the fiber-cut golden set."""

import otel_agents
from otel_agents.invariants import consistent_view, no_hazards, precedes
from tests.support.examples import INVARIANTS, total_shift

#: The app's own rules, and two for what production only flags as a hazard.
BASIC_INVARIANTS = [*INVARIANTS, consistent_view(max_age=2), no_hazards()]

sla_precedes_apply = precedes("validate_sla", "apply_plan", name="sla_precedes_apply")


@otel_agents.invariant(after="apply_plan")
def refusal_is_final(run: otel_agents.Run) -> bool:
    """A plan that the human refused is not applied."""
    return run.state.get("approval", "approve") == "approve" or not run.state["applied"]


@otel_agents.invariant(after="apply_plan")
def nothing_left_on_the_cut(run: otel_agents.Run) -> bool:
    """A region that acts has shifted or rate-limited all its stranded traffic."""
    acting = [region for region, plan in run.state["regions"].items() if plan["action"] != "none"]
    return not run.state["applied"] or all(abs(run.state["paths"][f"{region}:cut"]) < 0.1 for region in acting)


@otel_agents.invariant(before="rebalance")
def rebalances_only_an_excess(run: otel_agents.Run) -> bool:
    """Plans that fit are left alone."""
    return bool(total_shift(run.state["regions"]) > run.state["headroom"])


CI_INVARIANTS = [
    *BASIC_INVARIANTS,
    sla_precedes_apply,
    refusal_is_final,
    nothing_left_on_the_cut,
    rebalances_only_an_excess,
]
