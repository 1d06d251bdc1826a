"""Names the agent or node, and the call, whose change brings a failure about.

Where nodes each run once, or hold no agents, sets of them are tried first, since it may take several. Inside those
nodes, and in a graph whose agents take turns, the good run's events are then searched one by one.
"""

import collections
import dataclasses
from collections.abc import Collection

from otel_agents.testing._replay.case_run import CaseRun
from otel_agents.testing._replay.explain_cause import CauseExplainer, Explanation
from otel_agents.testing._replay.finding import Blame
from otel_agents.testing._replay.first_cause import CauseSearch
from otel_agents.testing._replay.good_run import owner_of
from otel_agents.testing._replay.node_sets import NodeSetSearch
from otel_agents.testing._replay.suite import BoundCase
from otel_agents.testing._replay.writes import SavedWrites

DEFAULT_BUDGET = 100
_NO_VERDICT = "some reruns gave no verdict, as when a recording has no answer for them"


def find_blame(case: BoundCase, good: SavedWrites, failing: CaseRun, budget: int = DEFAULT_BUDGET) -> Blame:
    """`failing` must have run with a cache: reruns reuse its outputs, so that a flaky failure is repeated."""
    failure = min(failing.failures, key=lambda problem: problem.kind != "invariant")
    blame = Blame(failure, [], has_store=case.graph.store is not None)
    if not good.events:
        sets = NodeSetSearch(case, good, failing, blame, budget)
        sets.run()
        if sets.met_a_void_run:
            return Blame(failure, [], has_store=blame.has_store, runs=blame.runs, doubt=_NO_VERDICT)
        return _with_advice(blame, good, failing)
    search = CauseSearch(case, good, failing, failure)
    if _agents_take_turns(good) or _lacks_writes_among_agents(good, failing):
        found = _by_events(blame, search)
    else:
        found = _by_nodes(blame, NodeSetSearch(case, good, failing, dataclasses.replace(blame), budget), search)
    found.runs += search.runs
    return found


def _agents_take_turns(good: SavedWrites) -> bool:
    """If so, one node's saved writes would not fit what another does live, such as the ids of its tool calls."""
    at_top = [
        event for event in good.events if event.kind == "visit" and (event.within is None or event.at is not None)
    ]
    returns = max(collections.Counter(event.top for event in at_top).values(), default=0) > 1
    return any(event.in_agent for event in (good.events if returns else at_top))


def _lacks_writes_among_agents(good: SavedWrites, failing: CaseRun) -> bool:
    """A node with no saved writes is live in every set of nodes, so that its change would look like the next one's."""
    saved = {visit.node for visit in good.visits}
    wrote = (task for task in failing.injector.tasks.values() if not task.parent and task.written)
    is_lacking = bool(good.withheld) or any(task.record.node not in saved for task in wrote)
    return is_lacking and any(event.in_agent for event in good.events)


def _with_advice(blame: Blame, good: SavedWrites, failing: CaseRun) -> Blame:
    guilty = {node for nodes in blame.culprits for node in nodes}
    tasks = (task for task in failing.injector.tasks.values() if task.path in guilty)
    if good.version == 1 and any(task.attempt and task.attempt.subgraphs for task in tasks):
        blame.changes.append(
            "These writes were saved without what happens in subgraphs. Save them again to look inside."
        )
    return blame


def _by_events(blame: Blame, search: CauseSearch) -> Blame:
    """Searches all events of the good run."""
    events = search.good.events
    cause = search.find(range(len(events)))
    found = None if cause.at is None else CauseExplainer(search.good, cause.failing).explain(cause)
    if found and not found.doubt and cause.at is not None:
        _name(blame, [found])
        # The other nodes of a graph with no name are worth naming. Other agents pass results on as a matter of course.
        blame.carriers = search.carriers(cause.at) if events[cause.at].by == found.owner else ()
    elif doubt := found.doubt if found else cause.doubt:
        # Offline, a failing run that has pinned events is made up in part. The recorded one shows what really changed.
        if search.is_offline and not (found and found.suspect) and (recorded := search.rerun(())).fails:
            found = CauseExplainer(search.good, recorded).likeliest(doubt) or found
        blame.doubt = doubt
        if found:
            blame.suspect, blame.changes = found.suspect or found.owner, found.lines
    else:
        tasks = cause.failing.playback.unpinnable
        owners = (owner_of(task.attempt, task.recorder.record, task.path) for task in tasks if task.attempt)
        blame.unrecorded = tuple(dict.fromkeys(owners))
    return blame


def _by_nodes(blame: Blame, sets: NodeSetSearch, search: CauseSearch) -> Blame:
    """Finds the nodes of the top graph first, and then the agent or node that changed in each."""
    sets.run()
    blame.runs = sets.blame.runs
    if sets.met_a_void_run:
        return _by_events(blame, search)
    inside = _InsideNodes(sets, search)
    found = [inside.explain(nodes) for nodes in sets.blame.culprits]
    # A node that runs a subgraph is not cached, so its models may have chosen the sets by chance. Events rule that out.
    has_subgraphs = any(event.kind == "input" for event in search.good.events)
    if has_subgraphs and not (inside.is_confirmed or search.is_offline):
        by_events = _by_events(blame, search)
        if by_events.culprits or by_events.doubt:
            return by_events
    blame = dataclasses.replace(sets.blame, culprits=[], changes=[], carriers=tuple(dict.fromkeys(inside.carriers)))
    for each in found:
        _name(blame, each)
    return blame


def _name(blame: Blame, together: list[Explanation]) -> None:
    """Adds a set of culprits."""
    blame.culprits = list(dict.fromkeys([*blame.culprits, tuple(dict.fromkeys(each.owner for each in together))]))
    blame.changes = list(dict.fromkeys([*blame.changes, *(line for each in together for line in each.lines)]))
    blame.calls = blame.calls | {each.owner: each.call for each in together if each.call}


class _InsideNodes:
    """Looks inside those nodes of a failing set that made calls or ran a graph."""

    def __init__(self, sets: NodeSetSearch, search: CauseSearch) -> None:
        self._sets, self._search, self._events = sets, search, search.good.events
        self._with_events = {event.top for event in self._events if event.kind != "visit" or event.within is not None}
        self.carriers = list(sets.blame.carriers)
        #: Whether a cause was found, beyond doubt, in each set that could be looked into.
        self.is_confirmed = True

    def explain(self, nodes: tuple[str, ...]) -> list[Explanation]:
        if self._with_events.isdisjoint(nodes):
            return list(map(self._as_a_whole, nodes))
        live = {*nodes, *self._sets.unchanged, *self._sets.blame.carriers}
        pinned = {at for at, event in enumerate(self._events) if event.top not in live and event.kind == "visit"}
        if (first := self._cause_in(nodes, pinned)) is None:
            self.is_confirmed = False
            return list(map(self._as_a_whole, nodes))
        start, explainer, explanation = first
        found = []
        for node in nodes:
            if node == self._events[start].top:
                found.append(explanation)
            # A model that words its answer anew looks changed, though it may only pass on what its prompt now says.
            elif any(explainer.has_other_request(at) for at in self._events_in([node]) if at > start):
                self.carriers.append(node)
            else:
                inner = self._cause_in([node], pinned) if node in self._with_events else None
                found.append(inner[2] if inner else self._as_a_whole(node))
        return found

    def _cause_in(self, nodes: Collection[str], pinned: set[int]) -> tuple[int, CauseExplainer, Explanation] | None:
        if (cause := self._search.find(self._events_in(nodes), pinned)).at is None:
            return None
        explainer = CauseExplainer(self._search.good, cause.failing)
        return None if (found := explainer.explain(cause)).doubt else (cause.at, explainer, found)

    def _events_in(self, nodes: Collection[str]) -> list[int]:
        return [at for at, event in enumerate(self._events) if event.top in nodes]

    def _as_a_whole(self, node: str) -> Explanation:
        return Explanation(node, "", self._sets.changed[node], "")
