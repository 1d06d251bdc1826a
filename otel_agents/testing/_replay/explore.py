"""Searches merge orders, and faults if asked, for a run of a case that fails."""

import collections
import functools
import itertools
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from otel_agents._record.notes import ObservationRecord
from otel_agents._values.diff import differ
from otel_agents._values.freeze import freeze
from otel_agents._values.restore import restore
from otel_agents.testing import faults
from otel_agents.testing._barrier import Contention
from otel_agents.testing._explain import path_text
from otel_agents.testing._golden.files import save_case
from otel_agents.testing._golden.values import CaseConverter
from otel_agents.testing._output_cache import OutputCache
from otel_agents.testing._recorded_run import invocations
from otel_agents.testing._redactor import encoded
from otel_agents.testing._replay.case_run import CaseRun, Problem, Status, status_of, verdict_problems
from otel_agents.testing._replay.suite import BoundCase
from otel_agents.testing.faults import Fault


class _Choice(NamedTuple):
    """Alternative changes to one thing, such as the orders of one step. A run takes at most one of them."""

    #: Names the thing that they change. It is the same in every run.
    subject: tuple[object, ...]
    #: Those most likely to break something come first.
    options: list[Fault]
    #: False if there were too many to list.
    whole: bool = True


def _merge_orders(contention: Contention, limit: int, seed: int) -> _Choice:
    step, writers = contention
    whole = len(writers) <= 20 and math.factorial(len(writers)) - 1 <= limit
    # A reversal flips every pair, and the rotations let each writer be first and last.
    likely = (writers[::-1], *(writers[at:] + writers[:at] for at in range(1, min(len(writers), limit))))
    orders = dict.fromkeys((writers, *likely))
    rng = random.Random(repr((seed, contention)))
    if whole:
        orders.update(dict.fromkeys(itertools.permutations(writers)))
    while not whole and len(orders) <= limit:
        orders[tuple(rng.sample(writers, len(writers)))] = None
    options = [faults.merge_order(*order, step=step) for order in list(orders)[1:]]
    return _Choice(("order", step, frozenset(writers)), options, whole)


def _fault_choices(case_run: CaseRun) -> Iterator[_Choice]:
    tasks = list(case_run.injector.tasks.values())
    for task in sorted(tasks, key=lambda task: (task.path, task.visit)):
        if case_run.injector.stub_for(task) is None:
            path, when = task.path, task.visit
            fatal = (faults.fail, faults.time_out, faults.return_nothing)
            yield _Choice(("node", path, when), [make(path, visit=when) for make in (*fatal, faults.crash)])
            for tool in sorted(task.tools):
                yield _Choice(("tool", path, when, tool), [make(path, tool=tool, visit=when) for make in fatal])
            earlier = (other for other in tasks if other.parent is task.parent and other.record.step < task.record.step)
            if not task.is_call and any(earlier):
                yield _Choice(("state", path, when), [faults.stale_state(path, visit=when)])
        for key, merges in task.written.items():
            kinds = (faults.drop_write, faults.duplicate_write) if merges else (faults.drop_write,)
            options = [make(task.path, key, visit=task.visit) for make in kinds]
            yield _Choice(("write", task.path, task.visit, key), options)
    yield from _stale_readings(case_run)


def _stale_readings(case_run: CaseRun) -> Iterator[_Choice]:
    """Gives a node an observation's value from an earlier step. No value is invented."""
    latest: dict[str, ObservationRecord] = {}
    tasks = {task.record.id: task for task in case_run.injector.tasks.values()}
    for record in invocations(case_run.run) if case_run.run else ():
        for step in (step for member in record.family() for step in member.steps):
            seen = [(node, note) for node in step.nodes for note in node.notes if isinstance(note, ObservationRecord)]
            for node, note in seen:
                old, task = latest.get(note.name), tasks.get(node.task.id)
                if old and task and differ(old.value, note.value):
                    fault = faults.stale_observation(task.path, note.name, restore(old.value), visit=task.visit)
                    yield _Choice(("reading", task.path, task.visit, note.name), [fault])
            latest.update((note.name, note) for _, note in seen)


# The changes of one run, each under the subject of its choice.
_Changes = dict[tuple[object, ...], Fault]
_MAX_WAITING = 20_000
_MAX_PAIRS = 90


@dataclass(frozen=True)
class ExploreLimits:
    #: The most runs for a case, not counting those that shrink a failure.
    budget: int = 200
    seed: int = 0
    #: The most faults in one run. With 0, only merge orders change.
    max_faults: int = 0
    reuse: bool = True


@dataclass
class Exploration:
    case: BoundCase
    limits: ExploreLimits
    runs: int = 0
    #: Whether every combination within the limits was run.
    exhaustive: bool = False
    #: Whether every change was tried on its own.
    singles_done: bool = False
    reused: int = 0
    problems: list[Problem] = field(default_factory=list)
    #: The fewest changes that were found to give the first problem.
    changes: list[Fault] = field(default_factory=list)
    trajectory: list[tuple[str, ...]] | None = None
    saved: Path | None = None
    #: Whether a rerun with every node live failed in the same way. None if there was no such rerun.
    reproduced: bool | None = None

    @property
    def status(self) -> Status:
        return status_of(self.problems)

    @property
    def coverage(self) -> str:
        limits, runs = self.limits, f"{self.runs} run{'s' * (self.runs != 1)}"
        if self.status == "failed":
            return f"found in run {self.runs}" + ("" if self.changes else ", with nothing changed")
        if self.reproduced is False:
            return f"stopped after {runs}"
        if self.exhaustive:
            with_faults = f" with up to {limits.max_faults} faults" if limits.max_faults else ""
            return f"exhaustive: every merge order{with_faults}, {runs}"
        singles = ", which took in every single change" if self.singles_done else ""
        return f"sampled with seed {limits.seed}: {runs}{singles}"

    def lines(self) -> Iterator[str]:
        for problem in self.problems:
            yield str(problem)
            yield from (f"  {line}" for line in problem.details)
        if self.changes:
            yield f"with: {', '.join(map(str, self.changes))}"
        if self.trajectory is not None:
            yield f"trajectory: {path_text(self.trajectory)}"
        if self.saved:
            doubt = "" if self.reproduced else " (with every node live, it did not fail this time)"
            yield f"saved: {self.saved}{doubt}"

    def save(self, folder: Path) -> None:
        """Writes a copy of the case that has the changes as its faults."""
        file, failure = self.case.file, self.problems[0]
        name = f"{file.name}, with {', '.join(map(str, self.changes))}"
        injected = [*(file.parsed.data.get("faults") or ()), *map(fault_data, self.changes)]
        expect = file.case.expect.model_dump(exclude_defaults=True)
        if not _only_orders(self.changes):
            expect = {"invariants": [failure.name], "may_stop": True}
        fields = {**file.parsed.data, "name": name, "faults": injected, "expect": expect, "baseline": None}
        stem = f"{file.path.stem}-{''.join(c if c.isalnum() or c == '_' else '-' for c in failure.name)}"
        paths = (folder / f"{stem}{f'-{n}' if n > 1 else ''}.yaml" for n in itertools.count(1))
        self.saved = next(path for path in paths if not path.exists())
        save_case(fields, self.saved)
        self.reproduced = self.reproduced or failure in self.case.run(self.changes).failures


def _only_orders(changes: list[Fault]) -> bool:
    return all(change.kind == "merge_order" for change in changes)


def _problems(case_run: CaseRun, changes: list[Fault]) -> list[Problem]:
    """Under a fault, a crash or another path may be the right behaviour, so only invariants count."""
    if _only_orders(changes):
        return case_run.problems
    if case_run.run is None:
        return [Problem("undecided", "the case", str(problem)) for problem in case_run.problems]
    return list(verdict_problems(case_run.run, past_gates=True))


def _failures(case_run: CaseRun, changes: list[Fault]) -> list[Problem]:
    return [problem for problem in _problems(case_run, changes) if problem.fails]


def fault_data(fault: Fault) -> dict[str, Any]:
    given = {name: getattr(fault, name) for name in Fault.model_fields if name in fault.model_fields_set}
    if fault.order:
        given["order"] = list(fault.order)
    return dict(CaseConverter().convert(encoded(freeze(given)), ""))


def explore_case(case: BoundCase, limits: ExploreLimits) -> Exploration:
    return _Explorer(case, limits).run()


class _Explorer:
    """Each run shows which further changes it allows, so a change that opens a new path is followed there."""

    def __init__(self, case: BoundCase, limits: ExploreLimits) -> None:
        self._case, self._limits = case, limits
        self._result = Exploration(case, limits)
        self._cache = OutputCache() if limits.reuse else None
        self._rng = random.Random(limits.seed)
        #: The sets of changes still to try, by their size.
        self._waiting: dict[int, list[_Changes]] = collections.defaultdict(list)
        self._seen: set[frozenset[int]] = set()
        # Sets of changes are told apart by the ids of their faults, so each choice is made once.
        self._choices: dict[object, _Choice] = {}
        self._order_choice = functools.cache(lambda contention: _merge_orders(contention, limits.budget, limits.seed))
        #: The sizes at which some sets of changes were dropped, so that the search is not exhaustive.
        self._left_out: set[int] = set()

    def run(self) -> Exploration:
        result = self._result
        changes: _Changes | None = {}
        while changes is not None and result.runs < self._limits.budget:
            result.runs += 1
            injected = list(changes.values())
            case_run = self._run_with(injected)
            if failures := _failures(case_run, injected):
                result.changes, case_run = self._shrink(injected, failures[0], case_run)
                result.problems = sorted(_failures(case_run, result.changes), key=lambda p: p != failures[0])
                result.trajectory = case_run.trajectory
                if case_run.injector.reused:
                    self._confirm(failures[0])
                return result
            self._note_undecided(case_run, injected)
            self._queue_further_changes(changes, case_run)
            changes = self._next()
        result.exhaustive = changes is None and not self._left_out
        result.singles_done = not (self._waiting[1] or 1 in self._left_out or len(changes or ()) == 1)
        return result

    def _confirm(self, failure: Problem) -> None:
        """Reruns with no cache, since reuse can cause a failure: a skipped node writes to no store or context."""
        result = self._result
        result.reproduced = failure in _failures(self._case.run(result.changes), result.changes)
        if not result.reproduced:
            why = "but not with every node live. If nodes share more than the state, pass --no-reuse"
            result.problems = [Problem("undecided", failure.name, f"with reused outputs, {failure}; {why}")]

    def _run_with(self, changes: list[Fault]) -> CaseRun:
        case_run = self._case.run(changes, cache=self._cache)
        self._result.reused += case_run.injector.reused
        return case_run

    def _note_undecided(self, case_run: CaseRun, changes: list[Fault]) -> None:
        """Keeps the first undecided run, which has the fewest changes. The search goes on, for a real failure."""
        result, expect = self._result, self._case.file.case.expect
        if result.problems:
            return
        path_is_enough = not self._limits.max_faults and (expect.must_run or expect.must_not_run)
        if doubts := _problems(case_run, changes):
            result.problems, result.changes, result.trajectory = doubts, changes, case_run.trajectory
        elif not (changes or path_is_enough or (case_run.run and case_run.run.verdicts)):
            result.problems = [Problem("undecided", "the case", "no invariant applied, so none could break")]

    def _queue_further_changes(self, changes: _Changes, case_run: CaseRun) -> None:
        choices = [self._order_choice(each) for each in sorted(set(case_run.injector.contentions))]
        if sum(change.kind != "merge_order" for change in changes.values()) < self._limits.max_faults:
            choices += (self._choices.setdefault(each.subject, each) for each in _fault_choices(case_run))
        choices = [choice for choice in choices if choice.subject not in changes]
        size = len(changes) + 1
        # A subgraph that is called twice gets the same order both times, so different orders go untried.
        repeated = len(set(case_run.injector.contentions)) < len(case_run.injector.contentions)
        if repeated or not all(choice.whole for choice in choices):
            self._left_out.add(size)
        self._rng.shuffle(choices)
        # One option of each choice in turn, so that a step with many writers does not use up the budget.
        rounds = itertools.zip_longest(*([(choice.subject, each) for each in choice.options] for choice in choices))
        for subject, option in filter(None, itertools.chain.from_iterable(rounds)):
            child = {**changes, subject: option}
            if (key := frozenset(map(id, child.values()))) in self._seen:
                continue
            if len(self._waiting[size]) >= max(_MAX_WAITING, self._limits.budget):
                self._left_out.add(size)
                return
            self._seen.add(key)
            self._waiting[size].append(child)

    def _next(self) -> _Changes | None:
        """Single changes come first, but leave a third of the budget for combinations."""
        deeper = [size for size, waiting in self._waiting.items() if size > 1 and waiting]
        if self._waiting[1] and not (deeper and self._result.runs > self._limits.budget * 2 / 3):
            return self._waiting[1].pop(0)
        if not deeper:
            return None
        waiting = self._waiting[self._rng.choice(sorted(deeper))]
        return waiting.pop(self._rng.randrange(len(waiting)))

    def _shrink(self, changes: list[Fault], failure: Problem, case_run: CaseRun) -> tuple[list[Fault], CaseRun]:
        while True:
            for smaller in _smaller(changes):
                if smaller and failure in _failures(tried := self._run_with(smaller), smaller):
                    changes, case_run = smaller, tried
                    break
            else:
                return changes, case_run


def _smaller(changes: list[Fault]) -> Iterator[list[Fault]]:
    """One change fewer, or an order that moves fewer writers."""
    for at in range(len(changes)):
        yield changes[:at] + changes[at + 1 :]
    for at, change in enumerate(changes):
        if (count := len(order := change.order)) > 2:
            halves = (order[: count // 2], order[count // 2 :], order[:: count - 1])
            pairs = itertools.islice(itertools.permutations(order, 2), _MAX_PAIRS)
            one_fewer = (order[:gone] + order[gone + 1 :] for gone in range(count))
            for fewer in dict.fromkeys(each for each in (*halves, *one_fewer, *pairs) if len(each) > 1):
                yield [*changes[:at], faults.merge_order(*fewer, step=change.step), *changes[at + 1 :]]
