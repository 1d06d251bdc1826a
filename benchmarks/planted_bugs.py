"""Coordination bugs for the fiber-cut example. Each is an edit of its source, as a careless commit would make."""

import dataclasses
import sys
import types
from pathlib import Path
from unittest import mock

from otel_agents._examples import fiber_cut
from otel_agents._examples.fiber_cut.state import Flaws

MERGE_PLANS = "return dict(sorted({**plans, **update}.items()))"
JOIN = 'builder.add_edge(list(REGIONS), "merge")'
AGENT_RETURNS = 'return {"regions": {region: plan}, "metrics"'
AFTER_REBALANCE = 'builder.add_conditional_edges("rebalance", once_it_fits, ["escalate_to_human", onward])'
ROUTE = 'return "rebalance" if wanted > state["headroom"] else once_it_fits(state)'


@dataclasses.dataclass(frozen=True)
class Bug:
    summary: str
    #: The text to replace, and what replaces it.
    edit: tuple[str, str] | None = None
    #: Or one of the example's own flaws.
    flaw: str | None = None

    def graph(self):
        modules, edits = {}, 0
        for name in ("state", "agents", "graph"):
            source = (Path(fiber_cut.__file__).parent / f"{name}.py").read_text()
            if self.edit:
                edits += source.count(self.edit[0])
                source = source.replace(*self.edit)
            module = modules[f"{fiber_cut.__name__}.{name}"] = types.ModuleType(f"{fiber_cut.__name__}.{name}")
            with mock.patch.dict(sys.modules, modules):
                exec(compile(source, f"<{name}.py, edited>", "exec"), vars(module))
        assert edits == bool(self.edit), f"{self.summary}: its edit fits {edits} places"
        return module.build_graph(Flaws(**{self.flaw: True}) if self.flaw else Flaws())


BUGS = [
    # Routing
    Bug("The edge compares each shift with the headroom, not their sum", flaw="faulty_edge"),
    Bug("A region with no action is not escalated", flaw="no_escalation"),
    Bug(
        "Escalation is tested first, and then skips the rebalancing",
        (ROUTE, 'return "escalate_to_human" if idle_regions(state["regions"]) else ' + ROUTE.removeprefix("return ")),
    ),
    Bug("A rebalanced plan skips the escalation", (AFTER_REBALANCE, 'builder.add_edge("rebalance", onward)')),
    Bug(
        "An approved plan skips the SLA check",
        ('builder.add_edge("escalate_to_human", onward)', 'builder.add_edge("escalate_to_human", "apply_plan")'),
    ),
    Bug(
        "Las Vegas is never asked",
        ('builder.add_edge("coordinator", region)', 'region == "lv" or builder.add_edge("coordinator", region)'),
    ),
    # Order and joins
    Bug("The SLA is checked beside the regions, before their merge", flaw="early_validation"),
    Bug(
        "The plan is applied beside the SLA check, not after it",
        (
            "    return builder.compile(",
            '    builder.edges.discard(("validate_sla", "apply_plan"))\n'
            '    builder.add_conditional_edges("merge", lambda s: ["apply_plan"] * (after_merge(s) == onward))\n'
            '    builder.add_conditional_edges("rebalance", lambda s: ["apply_plan"] * (once_it_fits(s) == onward))\n'
            '    builder.add_edge("escalate_to_human", "apply_plan")\n'
            "    return builder.compile(",
        ),
    ),
    Bug(
        "Dallas takes a step longer, and the join fires for each branch",
        (
            JOIN,
            'builder.add_node("dal_review", lambda state: {}).add_edge("dal", "dal_review")\n'
            '    [builder.add_edge(source, "merge") for source in ("nyc", "dal_review", "lv", "sf")]',
        ),
    ),
    Bug(
        "The join waits for a node that is not on every path",
        (JOIN, 'builder.add_edge([*REGIONS, "rebalance"], "merge")'),
    ),
    # Merging
    Bug("The regions' reducer keeps only the last write", (MERGE_PLANS, "return update")),
    Bug("The regions' reducer keeps the first value, so trims are lost", (MERGE_PLANS, "return {**update, **plans}")),
    Bug(
        "The regions' key has no reducer",
        ("regions: Annotated[dict[str, Plan], merge_plans]", "regions: dict[str, Plan]"),
    ),
    Bug(
        "The reducer resets the plans when the first region's arrives, trusting the merge order",
        (MERGE_PLANS, 'return update if "dal" in update else {**plans, **update}'),
    ),
    Bug("All regions write one shared metric", flaw="shared_metric"),
    Bug(
        "Las Vegas files its plan under San Francisco's name",
        (AGENT_RETURNS, 'return {"regions": {"sf" if region == "lv" else region: plan}, "metrics"'),
    ),
    Bug(
        "Rebalancing writes to a misspelt key",
        ('return {"regions": trimmed, "total', 'return {"region": trimmed, "total'),
    ),
    # Shared state and views
    Bug(
        "Each agent takes its shift off the shared paths, in place",
        (AGENT_RETURNS, 'state["paths"][f"{region}:cut"] -= plan["shift"]\n        ' + AGENT_RETURNS),
    ),
    Bug("Dallas plans on a reading that is 4 seconds old", flaw="stale_view"),
    Bug(
        "The edge totals the coordinator's estimates, not the regions' plans",
        (
            'if flaws.faulty_edge else total_shift(state["regions"])',
            'if flaws.faulty_edge else sum(state["needs"].values())',
        ),
    ),
    # Hand-offs
    Bug("San Francisco alone becomes bolder", flaw="model_upgrade"),
    Bug("San Francisco's shifted traffic never reaches the backbone", flaw="black_hole"),
    Bug(
        "Rebalancing trims a shift, and does not rate-limit what it trimmed",
        ('round(plan["rate_limit"] + cut, 1)', 'plan["rate_limit"]'),
    ),
    Bug("The plan is applied though the human refused it", ('state.get("approval", "approve") != "approve"', "False")),
]
