"""Names the agent or node, and the call, whose change brings a failure about.

Where nodes each run once, or hold no agents, sets of them are tried first, since it may take several. Inside those
nodes, and in a graph whose agents take turns, the good run's events are then searched one by one.
"""

import collections
import dataclasses

from otel_agents.testing._replay.case_run import CaseRun
from otel_agents.testing._replay.explain_cause import CauseExplainer, Explanation
from otel_agents.testing._replay.finding import Blame
from otel_agents.testing._replay.first_cause import Cause, CauseSearch
from otel_agents.testing._replay.good_run import owner_of
from otel_agents.testing._replay.node_sets import NodeSetSearch
from otel_agents.testing._replay.suite import BoundCase
from otel_agents.testing._replay.writes import SavedWrites

DEFAULT_BUDGET = 100


def find_blame(case: BoundCase, good: SavedWrites, failing: CaseRun, budget: int = DEFAULT_BUDGET) -> Blame:
    """`failing` must have run with a cache: reruns reuse its outputs, so that a flaky failure is repeated."""
    failure = min(failing.failures, key=lambda problem: problem.kind != "invariant")
    blame = Blame(failure, [], has_store=case.graph.store is not None)
    search = CauseSearch(case, good, failing, failure) if good.events else None
    if not (search and _agents_take_turns(good)):
        sets = NodeSetSearch(case, good, failing, found := dataclasses.replace(blame), budget)
        sets.run()
        blame.runs = found.runs
        if not sets.met_a_void_run:
            return _gone_down(found, sets, search) if search else _with_advice(found, good, failing)
        if search is None:
            blame.doubt = "some reruns gave no verdict, as when a recording has no answer for them"
            return blame
    assert search
    cause = search.find(range(len(good.events)))
    _from_cause(blame, cause, search)
    # The other nodes of a graph with no name are worth naming. Other agents pass results on as a matter of course.
    if blame.culprits and cause.at is not None and good.events[cause.at].by == good.events[cause.at].owner:
        blame.carriers = search.carriers(cause.at)
    blame.runs += search.runs
    return blame


def _agents_take_turns(good: SavedWrites) -> bool:
    """Then one node's saved writes would not fit what another does live, such as the ids of its tool calls."""
    at_top = [
        event for event in good.events if event.kind == "visit" and (event.within is None or event.at is not None)
    ]
    returns = max(collections.Counter(event.top for event in at_top).values(), default=0) > 1
    return any(event.in_agent for event in (good.events if returns else at_top))


def _with_advice(blame: Blame, good: SavedWrites, failing: CaseRun) -> Blame:
    guilty = {node for nodes in blame.culprits for node in nodes}
    tasks = (task for task in failing.injector.tasks.values() if task.path in guilty)
    if good.version == 1 and any(task.attempt and task.attempt.subgraphs for task in tasks):
        blame.changes.append(
            "These writes were saved without what happens in subgraphs. Save them again to look inside."
        )
    return blame


def _from_cause(blame: Blame, cause: Cause, search: CauseSearch) -> Blame:
    explainer = CauseExplainer(search.good, cause.failing) if cause.failing.case_run.run else None
    if explainer and cause.at is None and cause.doubt and cause.failing.fails:
        cause = dataclasses.replace(cause, at=explainer.first_difference())
    if explainer is None or cause.at is None:
        tasks = (task for task in cause.failing.playback.unpinnable if task.attempt)
        owners = (owner_of(task.attempt, task.recorder.record, task.path) for task in tasks if task.attempt)
        blame.doubt, blame.unrecorded = cause.doubt, tuple(dict.fromkeys(owners))
        return blame
    found = explainer.explain(cause)
    blame.changes, blame.doubt = found.lines, found.doubt
    if found.doubt:
        blame.suspect = found.owner
    else:
        blame.culprits, blame.calls = [(found.owner,)], {found.owner: found.call} if found.call else {}
    return blame


def _gone_down(blame: Blame, sets: NodeSetSearch, search: CauseSearch) -> Blame:
    """Replaces each node that made calls or ran a graph with the agent or node in it that changed."""
    events = search.good.events
    deep = {event.top for event in events if event.kind != "visit" or event.within is not None}
    culprits, lines, carriers = [], list[str](), list(blame.carriers)
    for nodes in blame.culprits:
        if deep.isdisjoint(nodes):
            culprits.append(nodes)
            lines += (line for node in nodes for line in sets.changed[node])
            continue
        live = {*nodes, *sets.unchanged, *blame.carriers}
        pinned = {at for at, event in enumerate(events) if event.top not in live and event.kind == "visit"}
        cause = search.find([at for at, event in enumerate(events) if event.top in nodes], pinned)
        explainer = CauseExplainer(search.good, cause.failing) if cause.at is not None else None
        if explainer is None or cause.at is None:  # the nodes are still known
            culprits.append(nodes)
            lines += (line for node in nodes for line in sets.changed[node])
            continue
        first = events[cause.at].top
        found: dict[str, Explanation | None] = {first: (root := explainer.explain(cause))}
        if root.doubt and len(nodes) > 1:
            return _from_cause(dataclasses.replace(blame, culprits=[], runs=blame.runs + search.runs), cause, search)
        for node in (node for node in nodes if node != first):
            own = [at for at, event in enumerate(events) if event.top == node]
            # A model that words its answer anew looks changed, though it may only pass on what its prompt now says.
            if any(explainer.has_other_request(at) for at in own if at > cause.at):
                carriers.append(node)
            elif node in deep and (inner := search.find(own, pinned)).at is not None:
                found[node] = CauseExplainer(search.good, inner.failing).explain(inner)
            else:
                found[node] = None
        names = []
        for node in (node for node in nodes if node in found):
            if (each := found[node]) is None or each.doubt:
                names.append(node)
                lines += sets.changed[node]
            else:
                names.append(each.owner)
                lines += each.lines
                blame.calls.update({each.owner: each.call} if each.call else {})
        culprits.append(tuple(dict.fromkeys(names)))
    blame.culprits, blame.changes = list(dict.fromkeys(culprits)), list(dict.fromkeys(lines))
    blame.carriers, blame.runs = tuple(dict.fromkeys(carriers)), blame.runs + search.runs
    return blame
