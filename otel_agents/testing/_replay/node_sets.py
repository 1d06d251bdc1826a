"""Finds the fewest nodes that, run live among the recorded writes of a good run, bring a failure back."""

import itertools
from collections.abc import Callable, Collection, Iterable
from typing import Any

from otel_agents._record.held_messages import with_held
from otel_agents.testing._graphs import new_nodes_after
from otel_agents.testing._output_cache import OutputCache
from otel_agents.testing._recorded_run import attempts_at
from otel_agents.testing._replay.case_run import CaseRun
from otel_agents.testing._replay.finding import Blame
from otel_agents.testing._replay.good_run import writes_of
from otel_agents.testing._replay.suite import BoundCase
from otel_agents.testing._replay.visit_changes import MAX_CHANGES, CannotRevert, can_revert, changes, reverted
from otel_agents.testing._replay.visits import can_repeat, repeat_visit, takes_writes
from otel_agents.testing._replay.writes import SavedVisit, SavedWrites
from otel_agents.testing._task import ControlledTask

_Nodes = tuple[str, ...]
# For each visit of a node, what it did in the good run and what it does now.
_Pairs = dict[int, tuple[SavedVisit, SavedVisit]]


def _visits_of_added_nodes(case: BoundCase, good: SavedWrites, failing: CaseRun, among: _Nodes) -> list[SavedVisit]:
    """In the good run, a node that has since been put on its path wrote nothing. One that was renamed is not new."""
    graph, ran = case.graph, {visit.node for visit in good.visits}
    # A node that edits in place has no saved visit either, but the nodes before it lead to it.
    known = good.node_names().union(*(visit.next for visit in good.visits))
    if not (hasattr(graph, "builder") and ran <= graph.builder.nodes.keys()):
        return []
    added = {name for node in ran for name in new_nodes_after(graph, node, known) if name in among}
    tasks = (task for task in failing.injector.tasks.values() if not task.parent and task.record.node in added)
    return [SavedVisit(node=task.record.node, visit=task.visit) for task in tasks]


class NodeSetSearch:
    """Reruns a case with some nodes *live*, which run today's code. The rest repeat the good run's writes."""

    def __init__(self, case: BoundCase, good: SavedWrites, failing: CaseRun, blame: Blame, budget: int) -> None:
        self._case, self._budget, self._known = case, budget, good.node_names()
        self.blame, self._failure = blame, blame.failure
        self._cache = failing.injector.cache or OutputCache()
        usable = (each for each in good.visits if can_repeat(each, case.suite.builder))
        self._saved = {(each.node, each.visit): each for each in usable}
        self._good, self._failing = good, failing
        self._nodes = tuple(dict.fromkeys(node for node, _ in self._saved))
        self._tried: dict[frozenset[str], CaseRun] = {frozenset(self._nodes): failing}
        #: The nodes that have not changed, and what has changed in each of the others.
        self.unchanged: _Nodes = ()
        self.changed: dict[str, list[str]] = {}

    @property
    def met_a_void_run(self) -> bool:
        """If so, a set of nodes may have been cleared only because its run gave no verdict."""
        return any(each.is_void and self._failure not in each.failures for each in self._tried.values())

    def run(self) -> None:
        """Fills the `Blame` in."""
        blame = self.blame
        if self._fails(()):
            tasks = self._with_live(()).injector.tasks.values()
            blame.unrecorded = tuple(dict.fromkeys(v.path for v in tasks if not (v.parent or self._saved_for(v))))
            return
        changed = self.changed = {node: self._changes(node) for node in self._nodes}
        suspects = tuple(node for node in self._nodes if changed[node] or self._fails([node]))
        # Unchanged nodes stay live, since their recorded writes would hide a change upstream.
        unchanged = tuple(node for node in self._nodes if node not in suspects)
        if self._fails(unchanged):
            suspects, unchanged = self._nodes, ()
        found, blame.smallest = self._smallest_sets(suspects, unchanged)
        # A mix of old and new writes can fail by itself. For a true cause, the run passes when all but it are live.
        needed = [nodes for nodes in found if len(found) > 1 and not self._fails(set(self._nodes) - set(nodes))]
        found = needed or found
        blame.culprits = list(dict.fromkeys(self._without_carriers(nodes, unchanged) for nodes in found))
        carriers = {*found[0], *self._fewest(unchanged, found[0])}.difference(*blame.culprits)
        blame.carriers = tuple(node for node in self._nodes if node in carriers)
        guilty = dict.fromkeys(node for nodes in blame.culprits for node in nodes)
        blame.changes = [line for node in guilty for line in changed[node]]
        blame.unrecorded = self._always_live_before(guilty)
        self.unchanged = unchanged
        self._try_added_nodes()

    def _try_added_nodes(self) -> None:
        """Blames a new node instead, if the case passes without its writes and the culprits then do as they did."""
        blame, good = self.blame, self._good
        if not (added := _visits_of_added_nodes(self._case, good, self._failing, blame.unrecorded)):
            return
        good = good.model_copy(update={"visits": [*good.visits, *added]})
        other = NodeSetSearch(self._case, good, self._failing, Blame(self._failure, []), self._budget)
        other._known = self._known  # the added nodes are still new
        if other._with_live(self._nodes).status == "passed":
            other.run()
        blame.runs += other.blame.runs
        guilty = {node for nodes in other.blame.culprits for node in nodes}
        if guilty and guilty.isdisjoint(self._nodes):
            for name in ("culprits", "carriers", "changes", "unrecorded", "smallest"):
                setattr(blame, name, getattr(other.blame, name))
            self.changed, self.unchanged = other.changed, other.unchanged

    def _always_live_before(self, guilty: Collection[str]) -> _Nodes:
        """A change in a node that has no saved writes looks like one in the node that reads them."""
        tasks = [task for task in self._with_live(self._nodes).injector.tasks.values() if not task.parent]
        last = max((task.record.step for task in tasks if task.record.node in guilty), default=-1)
        earlier = (task for task in tasks if task.record.step < last and task.written)
        return tuple(dict.fromkeys(task.path for task in earlier if task.record.node not in self._nodes))

    def _smallest_sets(self, suspects: _Nodes, unchanged: _Nodes) -> tuple[list[_Nodes], bool]:
        """The smallest sets that fail when live, and whether the budget was enough to be sure of that."""
        left = self._budget
        for size in range(1, len(suspects) + 1):
            sets = list(itertools.islice(itertools.combinations(suspects, size), left + 1))
            if (left := left - len(sets)) < 0:
                break
            if found := [nodes for nodes in sets if self._fails((*nodes, *unchanged))]:
                return found, True
        fewest = self._fewest(suspects, unchanged)
        return [fewest], len(fewest) <= size

    def _fewest(self, nodes: _Nodes, beside: _Nodes) -> _Nodes:
        """Those of `nodes` that the failure cannot do without, while the nodes `beside` are live."""
        if self._fails(beside):
            return ()
        for node in nodes:
            fewer = tuple(other for other in nodes if other != node)
            nodes = fewer if self._fails((*fewer, *beside)) else nodes
        return nodes

    def _fails(self, live: Iterable[str]) -> bool:
        return self._failure in self._with_live(live).failures

    def _with_live(self, nodes: Iterable[str]) -> CaseRun:
        if (live := frozenset(nodes)) not in self._tried:
            self._tried[live] = self._rerun(live, to_revert={})
        return self._tried[live]

    def _rerun(self, live: frozenset[str], to_revert: dict[str, _Pairs]) -> CaseRun:
        builder = self._case.suite.builder

        def stand_in(task: ControlledTask) -> Callable[[Any], Any] | None:
            saved = None if task.record.node in live else self._saved_for(task)
            return (lambda _: repeat_visit(saved, task, builder, self._known)) if saved else None

        def amend(task: ControlledTask, output: Any) -> Any:
            pair = to_revert.get(task.path, {}).get(task.visit)
            return reverted(output, *pair, lambda doc: builder.build(with_held(task.record, doc))) if pair else output

        self.blame.runs += 1
        return self._case.run(cache=self._cache, stand_in_for=stand_in, amend=amend)

    def _saved_for(self, task: ControlledTask) -> SavedVisit | None:
        usable = task.parent is None and takes_writes(task)
        return self._saved.get((task.record.node, task.visit)) if usable else None

    def _pairs(self, node: str) -> _Pairs | None:
        """What the node did then and what it does now, when all else is as it was. None if it no longer finishes."""
        run = self._with_live([node]).run
        if not (run and any(each.completed for each in attempts_at(run, node))):
            return None
        now = (each for each in writes_of(run, with_events=False).visits if each.node == node)
        return {each.visit: (was, each) for each in now if (was := self._saved.get((node, each.visit)))}

    def _changes(self, node: str) -> list[str]:
        pairs = self._pairs(node)
        if pairs is None:
            return [f"{node} did not finish"]
        return [f"{node}: {line}" for was, now in pairs.values() for line in changes(was, now)][:MAX_CHANGES]

    def _without_carriers(self, nodes: _Nodes, unchanged: _Nodes) -> _Nodes:
        """Leaves out the nodes that only pass a bad value on, but look changed because they add, say, a timestamp.

        Each is rerun with its own differences reverted. If the failure stays, that node was not the cause.
        """
        cleared: dict[str, _Pairs] = {}
        for node in reversed(nodes):
            pairs = self._pairs(node)
            if len(nodes) - len(cleared) > 1 and pairs and all(can_revert(*pair) for pair in pairs.values()):
                case_run = self._rerun(frozenset((*nodes, *unchanged)), {**cleared, node: pairs})
                error = case_run.run and case_run.run.error
                if self._failure in case_run.failures and not isinstance(error, CannotRevert):
                    cleared[node] = pairs
        return tuple(node for node in nodes if node not in cleared)
