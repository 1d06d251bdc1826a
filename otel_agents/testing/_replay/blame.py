"""Finds the fewest nodes that, run live among the recorded writes of a good run, bring a failure back."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from otel_agents._state.diff import differ
from otel_agents._state.document import TYPE, is_object
from otel_agents.testing._golden.values import BadValue
from otel_agents.testing._replay.outcome import Outcome, Problem
from otel_agents.testing._replay.suite import BoundCase
from otel_agents.testing._replay.writes import Recording, Written, act, recording_of
from otel_agents.testing._tape import Tape
from otel_agents.testing._visit import StandIn, Visit

DEFAULT_BUDGET = 100
_Nodes = tuple[str, ...]


@dataclass
class Blame:
    failure: Problem
    #: Each is a smallest set of changed nodes that is enough for the failure. Empty if it needs none.
    culprits: list[tuple[str, ...]]
    #: Nodes that must be live too, and that write what they did before when given the same input.
    carriers: tuple[str, ...] = ()
    #: Nodes that were always live, because the good run has no usable writes for them.
    unrecorded: tuple[str, ...] = ()
    #: False if the budget ran out, so that a smaller set may exist. No node can be left out of this one.
    smallest: bool = True
    runs: int = 0
    changes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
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
        self._tried: dict[frozenset[str], Outcome] = {frozenset(self._nodes): failing}

    def run(self) -> Blame:
        blame = Blame(self._failure, [])
        if self._fails(()):
            visits = self._play(()).steering.visits.values()
            blame.unrecorded = tuple(dict.fromkeys(v.path for v in visits if not (v.parent or self._recorded(v))))
        else:
            self._accuse(blame)
        blame.runs = len(self._tried) - 1
        return blame

    def _accuse(self, blame: Blame) -> None:
        changes = {node: self._changes(node) for node in self._nodes}
        suspects = tuple(node for node in self._nodes if changes[node] or self._fails([node]))
        # These write what they did before. They stay live, since their old writes would hide a change upstream.
        steady = tuple(node for node in self._nodes if node not in suspects)
        if self._fails(steady):
            suspects, steady = self._nodes, ()
        found, blame.smallest = self._smallest_sets(suspects, steady)
        # Mixing old writes with new can fail by itself. A true cause also mends the run when it is held back.
        needed = [nodes for nodes in found if len(found) > 1 and not self._fails(set(self._nodes) - set(nodes))]
        blame.culprits = needed or found
        blame.carriers = self._fewest(steady, blame.culprits[0])
        guilty = dict.fromkeys(node for nodes in blame.culprits for node in nodes)
        blame.changes = [line for node in guilty for line in changes[node]]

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
        live = frozenset(nodes)

        def stand_in(visit: Visit) -> StandIn | None:
            written = None if visit.task.node in live else self._recorded(visit)
            suite = self._case.suite
            return (lambda _: act(written, visit, suite.graph, suite.builder)) if written else None

        if live not in self._tried:
            self._tried[live] = self._case.play(tape=self._tape, recorded=stand_in)
        return self._tried[live]

    def _recorded(self, visit: Visit) -> Written | None:
        usable = visit.parent is None and (visit.is_call or hasattr(self._case.suite.graph, "builder"))
        return self._written.get((visit.task.node, visit.number)) if usable else None

    def _can_stand_in(self, written: Written) -> bool:
        try:
            self._case.suite.builder.build([written.output, [v for _, v in (*written.update, *written.sends)]], ())
        except BadValue:
            return False
        return True

    def _changes(self, node: str) -> list[str]:
        """How the node's writes differ from the good run's, when all else is as it was then."""
        run = self._play([node]).run
        now = [each for each in recording_of(run._logs, live=True).visits if each.node == node] if run else []
        if not now:
            return [f"{node} did not finish"]
        lines = []
        for each in now:
            if was := self._written.get((node, each.visit)):
                old, new = map(_what_it_did, (was, each))
                lines += [f"{node}: {line}" for line in _differences(old, new, "")]
                if not lines and set(was.next) != set(each.next):
                    lines.append(f"{node}: went to {', '.join(each.next) or 'the end'}, not {', '.join(was.next)}")
        return lines[:6]


def _what_it_did(written: Written) -> dict[str, Any]:
    said = {f"({each.kind} {each.name})": each.value for each in written.said if each.kind == "observation"}
    return {**dict(written.update), "(output)": written.output, "(sends)": written.sends, **said}


def _differences(old: Any, new: Any, path: str) -> Iterable[str]:
    if is_object(old) and is_object(new):
        for name in {**old, **new}:
            if not (name == "id" and old.get(TYPE) == "message"):
                yield from _differences(old.get(name), new.get(name), f"{path}.{name}")
    elif isinstance(old, list | tuple) and isinstance(new, list | tuple) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _differences(*pair, f"{path}.{index}")
    elif differ(old, new):
        yield f"{path[1:]} was {old!r:.80}, and is now {new!r:.80}"
