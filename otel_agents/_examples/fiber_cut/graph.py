"""The graph: coordinate, plan in parallel, merge, mend, validate, apply."""

import math
from typing import Any

from langchain_core.language_models import BaseChatModel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import interrupt

import otel_agents
from otel_agents._examples.fiber_cut.agents import coordinator, regional_agent
from otel_agents._examples.fiber_cut.state import REGIONS, Flaws, Incident, idle_regions, total_shift


def merge(state: Incident) -> Incident:
    return {"total_shift": total_shift(state["regions"])}


def rebalance(state: Incident) -> Incident:
    """Trim what is not critical, in proportion, until the plans fit."""
    plans = state["regions"]
    excess = total_shift(plans) - state["headroom"]
    flexible = sum(plan["shift"] - plan["critical"] for plan in plans.values())
    share = min(1, excess / flexible) if flexible else 0
    trimmed = {}
    for region, plan in plans.items():
        cut = math.ceil((plan["shift"] - plan["critical"]) * share * 10 - 1e-6) / 10
        trimmed[region] = plan.copy()
        trimmed[region]["shift"] = round(plan["shift"] - cut, 1)
        trimmed[region]["rate_limit"] = round(plan["rate_limit"] + cut, 1)
    otel_agents.decision(f"the plans are {excess:.1f} Gbit/s over the headroom", choice="trim", confidence=0.9)
    return {"regions": trimmed, "total_shift": total_shift(trimmed)}


def escalate_to_human(state: Incident) -> Incident:
    return {"approval": interrupt({"question": "Apply the plan?", "without": idle_regions(state["regions"])})}


def validate_sla(state: Incident) -> Incident:
    met = all(plan["shift"] >= plan["critical"] for plan in state["regions"].values())
    reason = f"checked the critical traffic of {len(state['regions'])} regions"
    otel_agents.decision(reason, choice="met" if met else "breached", confidence=0.95)
    return {"sla_met": met}


def build_graph(
    flaws: Flaws = Flaws(),  # noqa: B008 (frozen)
    model: BaseChatModel | None = None,
    checkpointer: BaseCheckpointSaver[Any] | None = None,
) -> CompiledStateGraph[Incident]:
    onward = "apply_plan" if flaws.early_validation else "validate_sla"

    def after_merge(state: Incident) -> str:
        shifts = [plan["shift"] for plan in state["regions"].values()]
        wanted = max(shifts, default=0) if flaws.faulty_edge else total_shift(state["regions"])
        return "rebalance" if wanted > state["headroom"] else once_it_fits(state)

    def once_it_fits(state: Incident) -> str:
        return "escalate_to_human" if idle_regions(state["regions"]) and not flaws.no_escalation else onward

    def apply_plan(state: Incident) -> Incident:
        if state.get("approval", "approve") != "approve":
            return {"applied": False}
        paths = dict(state["paths"])
        for region, plan in state["regions"].items():
            paths[f"{region}:cut"] = round(paths[f"{region}:cut"] - plan["shift"] - plan["rate_limit"], 1)
            paths[f"{region}:backbone"] = 0 if flaws.black_hole and region == "sf" else plan["shift"]
            paths[f"{region}:queued"] = plan["rate_limit"]
        return {"paths": paths, "applied": True}

    builder = StateGraph(Incident)
    for node in (coordinator, merge, rebalance, escalate_to_human, validate_sla, apply_plan):
        builder.add_node(node)
    builder.add_edge(START, "coordinator")
    for region in REGIONS:
        builder.add_node(region, regional_agent(region, flaws, model))  # type: ignore[arg-type]
        builder.add_edge("coordinator", region)
    builder.add_edge(list(REGIONS), "merge")
    builder.add_conditional_edges("merge", after_merge, ["rebalance", "escalate_to_human", onward])
    builder.add_conditional_edges("rebalance", once_it_fits, ["escalate_to_human", onward])
    builder.add_edge("escalate_to_human", onward)
    builder.add_edge(*(("coordinator", "validate_sla") if flaws.early_validation else ("validate_sla", "apply_plan")))
    return builder.compile(checkpointer, name="fiber-cut")


def with_faulty_edge() -> CompiledStateGraph[Incident]:
    """For `--graph`: the edge after the merge lets an overcommit through."""
    return build_graph(Flaws(faulty_edge=True))


def after_model_upgrade() -> CompiledStateGraph[Incident]:
    """For `--graph`: San Francisco has become bolder."""
    return build_graph(Flaws(model_upgrade=True))
