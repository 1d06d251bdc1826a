"""Runs the searches for hazards that read a run's notes and calls, and names the agents of every hazard."""

import dataclasses
from collections.abc import Callable, Iterable

from otel_agents import _semconv as semconv
from otel_agents._guard import Guarded
from otel_agents._record.graph import GraphInfo
from otel_agents._record.notes import Hazard
from otel_agents._record.run import NodeRunRecord, Owner, RunRecord, StepRecord
from otel_agents._recording.agent_names import AgentNames
from otel_agents.invariants._call_hazards import CallWatch
from otel_agents.invariants._observations import inconsistent_views
from otel_agents.invariants._store_hazards import store_hazards, store_hazards_at_end

Found = tuple[Owner, Hazard]


class HazardSearch:
    def __init__(self, record: RunRecord, graph: GraphInfo, agents: AgentNames) -> None:
        self._record, self._graph, self._agents = record, graph, agents
        #: Reported while no step was open.
        self.waiting: list[Hazard] = []
        self._calls: CallWatch | None = None

    def in_notes(self, step: StepRecord) -> list[Found]:
        """Call as a step closes, if any of its attempts has notes or ran a subgraph."""
        views = inconsistent_views(step.nodes, step.number) if len(step.attempts) > 1 else ()
        found = (*views, *store_hazards(step), *self._in_calls(lambda watch: watch.after_step(step)))
        return [(None, hazard) for hazard in found]

    def at_end(self, given: Iterable[Hazard]) -> list[Found]:
        found = [*given, *self.waiting]
        if self._record.steps and (self._calls or self._record.error):
            found += self._in_calls(CallWatch.at_end)
            if self._record.parent is None and self._record.outcome == semconv.OK:
                found += store_hazards_at_end(self._record)
        return [(None, hazard) for hazard in found]

    def _in_calls(self, search: Callable[[CallWatch], list[Hazard]]) -> list[Hazard]:
        with Guarded(self._record.problems):
            self._calls = self._calls or CallWatch(self._record, self._graph)
            return search(self._calls)
        return []

    def completed(self, step: StepRecord, owner: Owner, hazard: Hazard) -> Found:
        """With its step and its agents, and an owner whose span is still open."""
        agents = hazard.agents or self._agents.of_nodes(hazard.nodes, step.attempts)
        if isinstance(owner, NodeRunRecord) and (owner.task.kind == semconv.TASK_CALL or owner.step != step.number):
            owner = None
        return owner, dataclasses.replace(hazard, agents=agents, step=step.number)
