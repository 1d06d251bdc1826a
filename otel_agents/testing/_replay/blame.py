"""Finds the fewest nodes that, run live among the recorded writes of a good run, bring a failure back."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from otel_agents.testing._golden.values import BadValue
from otel_agents.testing._paths import attempts_at
from otel_agents.testing._replay.changes import CannotTakeBack, can_take_back, changes, taken_back
from otel_agents.testing._replay.outcome import Outcome, Problem
from otel_agents.testing._replay.suite import BoundCase
from otel_agents.testing._replay.writes import Recording, Written, act, recording_of
from otel_agents.testing._tape import Tape
from otel_agents.testing._visit import StandIn, Visit

DEFAULT_BUDGET = 100
_MAX_CHANGES = 6
_Nodes = tuple[str, ...]


@dataclass
class Blame:
    failure: Problem
    #: Each is a smallest set of changed nodes that is enough for the failure. Empty if it needs none.
    culprits: list[tuple[str, ...]]
    #: Nodes that must be live too, but only to pass the bad value on.
    carriers: tuple[str, ...] = ()
    #: Nodes that were always live, because the good run has no usable writes for them.
    unrecorded: tuple[str, ...] = ()
    #: False if the budget ran out, so that a smaller set may exist. No node can be left out of this one.
    smallest: bool = True
    #: Whether the graph has a store, whose contents no recorded write repeats.
    has_store: bool = False
    runs: int = 0
    changes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return self._finding() + ("; what passes through the store is not followed" if self.has_store else "")

    def _finding(self) -> str:
        if self.culprits:
            text = " or ".join(" with ".join(nodes) for nodes in self.culprits)
            text += f" (carried on by {', '.join(self.carriers)})" if self.carriers else ""
            return text + ("" if self.smallest else "; the budget ran out, so a smaller set may exist")
        others = (
            f", or in {', '.join(self.unrecorded)}, which the good run has no writes for" if self.unrecorded else ""
        )
        return f"no recorded node: it fails on the good run's writes too, so look in edges, reducers and rules{others}"


def find_blame(case: BoundCase, good: Recording, failing: Outcome, budget: int = DEFAULT_BUDGET) -> Blame:
    """`failing` must have been played with a tape. Live nodes reuse it, so that a chance failure stays put."""
    return _Search(case, good, failing, budget).run()


class _Search:
    def __init__(self, case: BoundCase, good: Recording, failing: Outcome, budget: int) -> None:
        self._case, self._budget = case, budget
        self._failure = min(failing.failures, key=lambda problem: problem.kind != "invariant")
        self._tape = failing.steering.tape or Tape()
        usable = (each for each in good.visits if self._can_stand_in(each))
        self._written = {(each.node, each.visit): each for each in usable}
        self._nodes = tuple(dict.fromkeys(node for node, _ in self._written))
        self._runs = 0
        self._tried: dict[frozenset[str], Outcome] = {frozenset(self._nodes): failing}

    def run(self) -> Blame:
        blame = Blame(self._failure, [])
        blame.has_store = self._case.graph.store is not None
        if self._fails(()):
            visits = self._play(()).steering.visits.values()
            blame.unrecorded = tuple(dict.fromkeys(v.path for v in visits if not (v.parent or self._recorded(v))))
        else:
            self._accuse(blame)
        blame.runs = self._runs
        return blame

    def _accuse(self, blame: Blame) -> None:
        changed = {node: self._changes(node) for node in self._nodes}
        suspects = tuple(node for node in self._nodes if changed[node] or self._fails([node]))
        # These write what they did before. They stay live, since their old writes would hide a change upstream.
        steady = tuple(node for node in self._nodes if node not in suspects)
        if self._fails(steady):
            suspects, steady = self._nodes, ()
        found, blame.smallest = self._smallest_sets(suspects, steady)
        # Mixing old writes with new can fail by itself. A true cause also mends the run when it is held back.
        needed = [nodes for nodes in found if len(found) > 1 and not self._fails(set(self._nodes) - set(nodes))]
        found = needed or found
        blame.culprits = list(dict.fromkeys(self._without_bystanders(nodes, steady) for nodes in found))
        carriers = {*found[0], *self._fewest(steady, found[0])}.difference(*blame.culprits)
        blame.carriers = tuple(node for node in self._nodes if node in carriers)
        guilty = dict.fromkeys(node for nodes in blame.culprits for node in nodes)
        blame.changes = [line for node in guilty for line in changed[node]]

    def _smallest_sets(self, suspects: _Nodes, steady: _Nodes) -> tuple[list[_Nodes], bool]:
        left = self._budget
        for size in range(1, len(suspects) + 1):
            sets = list(itertools.islice(itertools.combinations(suspects, size), left + 1))
            if (left := left - len(sets)) < 0:
                break
            if found := [nodes for nodes in sets if self._fails((*nodes, *steady))]:
                return found, True
        fewest = self._fewest(suspects, steady)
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
        return self._failure in self._play(live).failures

    def _play(self, nodes: Iterable[str]) -> Outcome:
        if (live := frozenset(nodes)) not in self._tried:
            self._tried[live] = self._rerun(live, {})
        return self._tried[live]

    def _rerun(self, live: frozenset[str], take_back: dict[str, dict[int, tuple[Written, Written]]]) -> Outcome:
        builder = self._case.suite.builder

        def stand_in(visit: Visit) -> StandIn | None:
            written = None if visit.task.node in live else self._recorded(visit)
            return (lambda _: act(written, visit, self._case.graph, builder)) if written else None

        def amend(visit: Visit, output: Any) -> Any:
            pair = take_back.get(visit.path, {}).get(visit.number)
            return taken_back(output, *pair, lambda doc: builder.build(doc, ())) if pair else output

        self._runs += 1
        return self._case.play(tape=self._tape, recorded=stand_in, amend=amend)

    def _recorded(self, visit: Visit) -> Written | None:
        usable = visit.parent is None and (visit.is_call or hasattr(self._case.graph, "builder"))
        return self._written.get((visit.task.node, visit.number)) if usable else None

    def _can_stand_in(self, written: Written) -> bool:
        try:
            values = [value for _, value in (*written.update, *written.sends)]
            self._case.suite.builder.build([written.output, values, [each.value for each in written.said]], ())
        except BadValue:
            return False
        return True

    def _pairs(self, node: str) -> dict[int, tuple[Written, Written]] | None:
        """What the node did then and what it does now, when all else is as it was. None if it no longer finishes."""
        run = self._play([node]).run
        if not (run and any(each.completed for each in attempts_at(run, node))):
            return None
        now = (each for each in recording_of(run).visits if each.node == node)
        return {each.visit: (was, each) for each in now if (was := self._written.get((node, each.visit)))}

    def _changes(self, node: str) -> list[str]:
        pairs = self._pairs(node)
        if pairs is None:
            return [f"{node} did not finish"]
        return [f"{node}: {line}" for was, now in pairs.values() for line in changes(was, now)][:_MAX_CHANGES]

    def _without_bystanders(self, nodes: _Nodes, steady: _Nodes) -> _Nodes:
        """A node that only passes a bad value on looks changed too, if it adds a timestamp or words of its own.

        So its own differences are taken back while it runs. If the failure stays, they were not its cause.
        """
        cleared: dict[str, dict[int, tuple[Written, Written]]] = {}
        for node in reversed(nodes):
            pairs = self._pairs(node)
            if len(nodes) - len(cleared) > 1 and pairs and all(can_take_back(*pair) for pair in pairs.values()):
                outcome = self._rerun(frozenset((*nodes, *steady)), {**cleared, node: pairs})
                if self._failure in outcome.failures and not (
                    outcome.run and isinstance(outcome.run.error, CannotTakeBack)
                ):
                    cleared[node] = pairs
        return tuple(node for node in nodes if node not in cleared)
