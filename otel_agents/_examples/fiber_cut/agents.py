"""The coordinator and the regional agents. They are simulated, unless given a chat model."""

import random
import time
from collections.abc import Callable

from langchain_core.language_models import BaseChatModel
from langchain_core.output_parsers import PydanticOutputParser
from pydantic import BaseModel, Field

import otel_agents
from otel_agents._examples.fiber_cut.state import REGIONS, Flaws, Incident, Plan

_PERCENT_OF_DEMAND = {"nyc": 26, "dal": 23, "lv": 19, "sf": 32}
_UTILISATION = {"nyc": 72.0, "dal": 64.0, "lv": 58.0, "sf": 61.0}


class Proposal(BaseModel):
    shift: float = Field(ge=0, description="Gbit/s to move to the backbone")
    critical: float = Field(ge=0, description="Gbit/s of that which must not be trimmed")
    confidence: float = Field(ge=0, le=1)
    reason: str


def _rng(state: Incident, agent: str) -> random.Random:
    return random.Random(f"{state.get('seed', 0)}/{state['link']}/{agent}")


def coordinator(state: Incident) -> Incident:
    rng, demand = _rng(state, "coordinator"), state.get("demand", 0.97)
    total = demand * state["headroom"]
    needs = {
        region: round(total * (share + rng.uniform(-0.3, 0.3)) / 100, 1) for region, share in _PERCENT_OF_DEMAND.items()
    }
    needs["nyc"] = round(needs["nyc"] + total - sum(needs.values()), 1)
    critical = demand > 1
    otel_agents.decision(
        f"{state['link']} is cut, and strands {total:g} Gbit/s of urgent traffic",
        choice="critical" if critical else "major",
        rejected=["major" if critical else "critical"],
        confidence=round(rng.uniform(0.9, 0.98), 2),
    )
    # Beside its urgent traffic, each region has 60% more that can wait.
    paths = {f"{region}:cut": round(need * 1.6, 1) for region, need in needs.items()}
    return {"impact": "critical" if critical else "major", "needs": needs, "paths": paths}


def regional_agent(region: str, flaws: Flaws, model: BaseChatModel | None) -> Callable[[Incident], Incident]:
    def agent(state: Incident) -> Incident:
        stale = flaws.stale_view and region == "dal"
        otel_agents.observe("backbone_utilisation", 68 if stale else 72, as_of=time.time() - (4 if stale else 0))
        stranded = state["paths"][f"{region}:cut"]
        if region in state.get("maintenance", ()):
            otel_agents.decision(
                "every other path is under maintenance", choice="none", rejected=["shift"], confidence=0.99
            )
            plan = Plan(action="none", shift=0, critical=0, rate_limit=0)
        else:
            bold = flaws.model_upgrade and region == "sf"
            proposal = _ask(model, state, region) if model else _simulate(state, region, bold=bold)
            shift = min(proposal.shift, stranded)
            otel_agents.decision(
                proposal.reason, choice="shift", rejected=["rate_limit_all"], confidence=proposal.confidence
            )
            plan = Plan(
                action="shift",
                shift=shift,
                critical=min(proposal.critical, shift),
                rate_limit=round(stranded - shift, 1),
            )
        metric = "utilisation" if flaws.shared_metric else f"{region}_utilisation"
        return {"regions": {region: plan}, "metrics": {metric: _UTILISATION[region]}}

    return agent


def _simulate(state: Incident, region: str, *, bold: bool) -> Proposal:
    rng = _rng(state, region)
    caution = 1 if state["impact"] == "critical" else rng.uniform(0.96, 1)
    shift = round(state["needs"][region] * caution * (1.5 if bold else 1), 1)
    return Proposal(
        shift=shift,
        critical=shift if bold else round(shift * 0.92, 1),
        confidence=round(rng.uniform(0.8, 0.95), 2),
        reason=f"{shift:g} Gbit/s fits in a headroom of {state['headroom']:g}",
    )


def _ask(model: BaseChatModel, state: Incident, region: str) -> Proposal:
    parser = PydanticOutputParser(pydantic_object=Proposal)
    prompt = (
        f"You run the network of {REGIONS[region]}. The link {state['link']} is cut, with {state['impact']} impact. "
        f"{state['paths'][f'{region}:cut']} Gbit/s of your traffic has no path, and {state['needs'][region]} of that "
        f"is urgent. The shared backbone has {state['headroom']} Gbit/s to spare. Say how much you shift to it; "
        f"the rest is rate-limited.\n{parser.get_format_instructions()}"
    )
    return parser.parse(model.invoke(prompt).text)
