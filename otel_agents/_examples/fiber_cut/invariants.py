"""What must be true of the whole system, which no single agent can see."""

from collections.abc import Mapping
from typing import Any

import otel_agents
from otel_agents._examples.fiber_cut.state import idle_regions, total_shift
from otel_agents.invariants import conserved, merged, precedes, requires


def some_region_has_no_action(state: Mapping[str, Any]) -> bool:
    return bool(idle_regions(state["regions"]))


traffic_conserved = conserved(
    lambda state: sum(state["paths"].values()), since="coordinator", tolerance=0.01, name="traffic_conserved"
)
sla_sees_whole_plan = precedes(merged("regions"), "validate_sla", name="sla_sees_whole_plan")
idle_region_escalates = requires(
    "escalate_to_human", when=some_region_has_no_action, before="apply_plan", name="idle_region_escalates"
)


@otel_agents.invariant(before="apply_plan", severity="critical")
def no_overcommit(run: otel_agents.Run) -> bool | otel_agents.Violation:
    plans, headroom = run.state["regions"], run.state["headroom"]
    total = total_shift(plans)
    if total <= headroom:
        return True
    shifts = {region: plan["shift"] for region, plan in plans.items() if plan["shift"]}
    sum_text = " + ".join(f"{shift:g}" for shift in shifts.values())
    message = f"the shifts come to {sum_text} = {total:g} Gbit/s, {total / headroom:.0%} of the headroom"
    return otel_agents.Violation(message, nodes=list(shifts))


INVARIANTS = [traffic_conserved, sla_sees_whole_plan, idle_region_escalates, no_overcommit]
