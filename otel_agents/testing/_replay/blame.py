"""Finds the fewest nodes that, run live among the recorded writes of a good run, bring a failure back."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from langgraph.types import Command

from otel_agents._record.run import RunRecord
from otel_agents._values.compare import differences
from otel_agents._values.diff import differ
from otel_agents._values.document import MISSING, TYPE
from otel_agents._values.render import brief
from otel_agents.testing._golden.files import dotted
from otel_agents.testing._golden.values import BadValue, CaseConverter
from otel_agents.testing._graphs import state_schemas
from otel_agents.testing._output_cache import OutputCache
from otel_agents.testing._recorded_run import RecordedRun, attempts_at, invocations
from otel_agents.testing._redactor import RunRedactor
from otel_agents.testing._replay.case_run import CaseRun, Problem
from otel_agents.testing._replay.suite import BoundCase
from otel_agents.testing._replay.writes import SavedVisit, SavedWrites, repeat_visit, writes_of
from otel_agents.testing._task import ControlledTask

DEFAULT_BUDGET = 100
_MAX_CHANGES = 6
_MAX_LENGTH = 80
_Nodes = tuple[str, ...]
# For each visit of a node, what it did in the good run and what it does now.
_Pairs = dict[int, tuple[SavedVisit, SavedVisit]]


@dataclass
class Blame:
    failure: Problem
    #: Each is a smallest set of changed nodes that is enough for the failure. Empty if it needs none.
    culprits: list[tuple[str, ...]]
    #: Nodes that must be live too, but only to pass the bad value on.
    carriers: tuple[str, ...] = ()
    #: Nodes that were always live, because the good run has no usable writes for them.
    unrecorded: tuple[str, ...] = ()
    #: False if the budget ran out, so that a smaller set may exist, though every node in this one is needed.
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


def find_blame(case: BoundCase, good: SavedWrites, failing: CaseRun, budget: int = DEFAULT_BUDGET) -> Blame:
    """`failing` must have run with a cache: reruns reuse its outputs, so that a flaky failure is repeated."""
    return _BlameSearch(case, good, failing, budget).run()


class _BlameSearch:
    """Reruns a case with some nodes *live*, which run today's code. The rest repeat the good run's writes."""

    def __init__(self, case: BoundCase, good: SavedWrites, failing: CaseRun, budget: int) -> None:
        self._case, self._budget = case, budget
        self._failure = min(failing.failures, key=lambda problem: problem.kind != "invariant")
        self._cache = failing.injector.cache or OutputCache()
        usable = (each for each in good.visits if self._can_stand_in(each))
        self._saved = {(each.node, each.visit): each for each in usable}
        self._nodes = tuple(dict.fromkeys(node for node, _ in self._saved))
        self._blame = Blame(self._failure, [], has_store=case.graph.store is not None)
        self._tried: dict[frozenset[str], CaseRun] = {frozenset(self._nodes): failing}

    def run(self) -> Blame:
        blame = self._blame
        if self._fails(()):
            tasks = self._with_live(()).injector.tasks.values()
            blame.unrecorded = tuple(dict.fromkeys(v.path for v in tasks if not (v.parent or self._saved_for(v))))
            return blame
        changed = {node: self._changes(node) for node in self._nodes}
        suspects = tuple(node for node in self._nodes if changed[node] or self._fails([node]))
        # Unchanged nodes stay live, since their recorded writes would hide a change upstream.
        unchanged = tuple(node for node in self._nodes if node not in suspects)
        if self._fails(unchanged):
            suspects, unchanged = self._nodes, ()
        found, blame.smallest = self._smallest_sets(suspects, unchanged)
        # A mix of old and new writes can fail by itself. For a true cause, the run passes when all but it are live.
        needed = [nodes for nodes in found if len(found) > 1 and not self._fails(set(self._nodes) - set(nodes))]
        found = needed or found
        blame.culprits = list(dict.fromkeys(self._without_bystanders(nodes, unchanged) for nodes in found))
        carriers = {*found[0], *self._fewest(unchanged, found[0])}.difference(*blame.culprits)
        blame.carriers = tuple(node for node in self._nodes if node in carriers)
        guilty = dict.fromkeys(node for nodes in blame.culprits for node in nodes)
        blame.changes = [line for node in guilty for line in changed[node]]
        return blame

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
            return (lambda _: repeat_visit(saved, task, self._case.graph, builder)) if saved else None

        def amend(task: ControlledTask, output: Any) -> Any:
            pair = to_revert.get(task.path, {}).get(task.visit)
            return reverted(output, *pair, builder.build) if pair else output

        self._blame.runs += 1
        return self._case.run(cache=self._cache, stand_in_for=stand_in, amend=amend)

    def _saved_for(self, task: ControlledTask) -> SavedVisit | None:
        usable = task.parent is None and (task.is_call or state_schemas(self._case.graph) is not None)
        return self._saved.get((task.record.node, task.visit)) if usable else None

    def _can_stand_in(self, saved: SavedVisit) -> bool:
        try:
            values = [value for _, value in (*saved.update, *saved.sends)]
            self._case.suite.builder.build([saved.output, values, [each.value for each in saved.said]])
        except BadValue:
            return False
        return True

    def _pairs(self, node: str) -> _Pairs | None:
        """What the node did then and what it does now, when all else is as it was. None if it no longer finishes."""
        run = self._with_live([node]).run
        if not (run and any(each.completed for each in attempts_at(run, node))):
            return None
        now = (each for each in writes_of(run).visits if each.node == node)
        return {each.visit: (was, each) for each in now if (was := self._saved.get((node, each.visit)))}

    def _changes(self, node: str) -> list[str]:
        pairs = self._pairs(node)
        if pairs is None:
            return [f"{node} did not finish"]
        return [f"{node}: {line}" for was, now in pairs.values() for line in changes(was, now)][:_MAX_CHANGES]

    def _without_bystanders(self, nodes: _Nodes, unchanged: _Nodes) -> _Nodes:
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


class CannotRevert(TypeError):
    """An output cannot be reverted in part. A TypeError, since LangGraph's default policy does not retry those."""


def changes(was: SavedVisit, now: SavedVisit) -> list[str]:
    found = [*_described(_wrote(was), _wrote(now)), *_described(_noted(was), _noted(now))]
    if not found and set(was.next) != set(now.next):
        return [f"went to {', '.join(now.next) or 'the end'}, not {', '.join(was.next) or 'the end'}"]
    return found


def _described(old: Any, new: Any, *path: str) -> Iterator[str]:
    for each in differences(old, new, path, exact=False):
        was, now = (brief(doc, _MAX_LENGTH, python=True) for doc in (each.old, each.new))
        yield f"{dotted(each.path)} was {was}, and is now {now}"


def start_difference(stored: RunRecord, run: RecordedRun) -> str | None:
    """How the two runs' opening states differ, as far as both are known."""
    live, redactor = invocations(run)[0], RunRedactor(run)
    pairs = {"context": (stored.context, live.context)}
    pairs |= {
        key: (stored.recorded(key, stored.opening_step), live.recorded(key, live.opening_step))
        for key in sorted({*stored.timeline.all_keys(), *live.timeline.all_keys()})
    }
    if stored.dynamic and MISSING not in (stored.input, live.input):
        pairs["input"] = (stored.input, live.input)
    for key, (old, new) in pairs.items():
        converter = CaseConverter()
        was = None if old is MISSING else converter.convert(old, key)
        now = None if new is MISSING else converter.convert(redactor.encode(new, key), key)
        if not converter.withheld and (difference := next(_described(was, now, key), None)):
            return difference
    return None


def can_revert(was: SavedVisit, now: SavedVisit) -> bool:
    """Whether the two differ only in the values that they returned."""
    return set(was.next) == set(now.next) and not any(_described(_noted(was), _noted(now)))


def reverted(output: Any, was: SavedVisit, now: SavedVisit, build: Callable[[Any], Any]) -> Any:
    """A live output, with the old value wherever `now` differs from `was`."""
    if differ(was.output, now.output):
        return _with_old_values(output, was.output, now.output, build)
    update = output.update if isinstance(output, Command) else output
    if not isinstance(update, dict):
        raise CannotRevert("only a dict of writes can be taken back in part")
    update = _with_old_values(update, dict(was.update), dict(now.update), build)
    return dataclasses.replace(output, update=update) if isinstance(output, Command) else update


def _with_old_values(live: Any, was: Any, now: Any, build: Callable[[Any], Any]) -> Any:
    if not any(differences(was, now, exact=False)):
        return live
    if all(type(each) is dict and TYPE not in each for each in (live, was, now)):
        kept = {name: item for name, item in live.items() if name in was or name not in now}
        shared = {
            name: _with_old_values(kept[name], was[name], now[name], build) for name in was.keys() & now & kept.keys()
        }
        return {**kept, **{name: build(was[name]) for name in was if name not in now}, **shared}
    if all(type(each) is list and len(each) == len(was) for each in (was, now, live)):
        return [_with_old_values(*each, build) for each in zip(live, was, now, strict=True)]
    return build(was)


def _wrote(saved: SavedVisit) -> dict[str, Any]:
    return {**dict(saved.update), "(output)": saved.output}


def _noted(saved: SavedVisit) -> dict[str, Any]:
    """What a rule or the next step sees of a visit, beside its writes. Prose differs every time, and is left out."""
    noted: dict[str, Any] = {"(sends)": [list(send) for send in saved.sends]}
    for each in saved.said:
        if each.kind == "observation":
            noted[f"(observation {each.name})"] = each.value
        elif each.kind == "decision":
            noted["(decision)"] = {"choice": each.value.get("choice"), "confidence": each.number}
    noted["(tool calls)"] = sorted(each.name for each in saved.said if each.kind == "tool")
    return noted
