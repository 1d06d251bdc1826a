"""Incidents, each on the graph with some flaw or none."""

import contextlib
import uuid
from dataclasses import dataclass, field

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

import otel_agents
from otel_agents._examples.fiber_cut.graph import build_graph
from otel_agents._examples.fiber_cut.invariants import INVARIANTS, no_overcommit
from otel_agents._examples.fiber_cut.state import Flaws, Incident
from otel_agents.invariants import Invariant


@dataclass(frozen=True)
class IncidentScenario:
    summary: str
    flaws: Flaws = field(default_factory=Flaws)
    incident: Incident = field(default_factory=Incident)
    gated: bool = False

    @property
    def invariants(self) -> list[Invariant]:
        gate = otel_agents.invariant(no_overcommit.check, before="apply_plan", severity="critical", enforce=True)
        return [gate if self.gated and rule is no_overcommit else rule for rule in INVARIANTS]

    def play(self, seed: int = 0, model: BaseChatModel | None = None) -> None:
        """Handle one incident, in a thread of its own. If it asks for a human, the answer is yes."""
        incident: Incident = {"link": "NYC-DAL", "headroom": 100, "seed": seed, **self.incident}
        config: RunnableConfig = {"configurable": {"thread_id": f"incident-{uuid.uuid4().hex[:8]}"}}
        with SqliteSaver.from_conn_string(":memory:") as saver, contextlib.suppress(otel_agents.InvariantViolation):
            graph = build_graph(self.flaws, model, saver)
            if "__interrupt__" in graph.invoke(incident, config):
                graph.invoke(Command(resume="approve"), config)


_HEAVY: Incident = {"demand": 1.02}
_NO_PATH: Incident = {"maintenance": ["lv"]}

SCENARIOS = {
    "healthy": IncidentScenario("the four plans fit, and every rule holds"),
    "overcommit": IncidentScenario(
        "four sensible shifts add up to 102%, and a faulty edge lets them through", Flaws(faulty_edge=True), _HEAVY
    ),
    "rebalanced": IncidentScenario("the same shifts, trimmed because the edge works", incident=_HEAVY),
    "gated": IncidentScenario(
        "the same shifts and the faulty edge, stopped by a gate", Flaws(faulty_edge=True), _HEAVY, gated=True
    ),
    "stale-view": IncidentScenario("Dallas plans on a reading that is 4 seconds old", Flaws(stale_view=True)),
    "overwrite": IncidentScenario(
        "the agents write one metric, and the last writer erases the rest", Flaws(shared_metric=True)
    ),
    "maintenance": IncidentScenario("Las Vegas has no path left, so a human is asked", incident=_NO_PATH),
    "maintenance-unescalated": IncidentScenario(
        "Las Vegas has no path left, and nobody is asked", Flaws(no_escalation=True), _NO_PATH
    ),
    "black-hole": IncidentScenario("San Francisco's shifted traffic disappears", Flaws(black_hole=True)),
    "early-validation": IncidentScenario(
        "the SLA is checked before the plans are merged", Flaws(early_validation=True)
    ),
    "model-upgrade": IncidentScenario(
        "San Francisco alone becomes bolder, and a healthy incident overcommits", Flaws(model_upgrade=True)
    ),
}
DEFAULT_SCENARIOS = ("healthy", "overcommit")
