"""Searches merge orders, and faults if asked, for a run of a case that fails."""

import collections
import functools
import itertools
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from otel_agents._record.notes import ObservationRecord
from otel_agents._values.diff import differ
from otel_agents._values.freeze import freeze
from otel_agents._values.render import plural
from otel_agents._values.restore import restore
from otel_agents.testing import faults
from otel_agents.testing._barrier import Contention
from otel_agents.testing._explain import path_text
from otel_agents.testing._golden.files import save_case, write_file
from otel_agents.testing._golden.values import CaseConverter
from otel_agents.testing._output_cache import OutputCache
from otel_agents.testing._playback.recording import recording_path
from otel_agents.testing._recorded_run import invocations
from otel_agents.testing._redactor import encoded
from otel_agents.testing._replay.case_run import CaseRun, Problem, Status, status_of, undecided_case
from otel_agents.testing._replay.explore_cause import (
    CauseFinder,
    ExploreCause,
    Reruns,
    failures_under,
    only_orders,
    problems_under,
)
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


@dataclass(frozen=True)
class ExploreLimits:
    #: The most runs for a case, not counting those that shrink a failure or test it against chance.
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
    #: How many runs met a miss or had no model, and the tools that ran although the runs were offline.
    void_runs: int = 0
    tools_run: set[str] = field(default_factory=set)
    problems: list[Problem] = field(default_factory=list)
    #: The fewest changes that were shown to make the first problem more likely.
    changes: list[Fault] = field(default_factory=list)
    trajectory: list[tuple[str, ...]] | None = None
    saved: Path | None = None
    #: Whether a rerun with every node live failed in the same way. None if there was no such rerun.
    reproduced: bool | None = None
    reruns: Reruns | None = None
    #: Whether the search ended at a failure, even one that reruns left undecided.
    stopped: bool = False
    #: Whether smaller sets of changes were left untried.
    may_shrink: bool = False

    @property
    def status(self) -> Status:
        return status_of(self.problems)

    @property
    def coverage(self) -> str:
        limits, runs = self.limits, f"{self.runs} {plural('run', self.runs)}"
        if self.status == "failed" and self.reruns and not self.changes:
            return f"failed in {self.reruns.without_changes} of {self.reruns.runs_each} reruns with nothing changed"
        if self.status == "failed":
            return f"found in run {self.runs}" + ("" if self.changes else ", with nothing changed")
        if self.stopped:
            return f"stopped after {runs}"
        runs += f", of which {self.void_runs} gave no verdict" if self.void_runs else ""
        if self.exhaustive:
            with_faults = (
                f" with up to {limits.max_faults} {plural('fault', limits.max_faults)}" if limits.max_faults else ""
            )
            return f"exhaustive: every merge order{with_faults}, {runs}"
        singles = ", which took in every single change" if self.singles_done else ""
        return f"sampled with seed {limits.seed}: {runs}{singles}"

    def lines(self) -> Iterator[str]:
        for problem in self.problems:
            yield str(problem)
            yield from (f"  {line}" for line in problem.details)
        if self.changes:
            yield f"with: {_names(self.changes)}" + (" (fewer changes may be enough)" if self.may_shrink else "")
        if self.changes and self.reruns:
            yield f"reruns: it came in {_rates(self.reruns, 'these changes')}"
        if self.trajectory is not None:
            yield f"trajectory: {path_text(self.trajectory)}"
        if self.tools_run:
            yield f"offline: tools that ran: {', '.join(sorted(self.tools_run))}"
        if self.saved:
            yield f"saved: {self.saved}"

    def save(self, folder: Path) -> None:
        """Writes a copy of the case that has the changes as its faults."""
        file, failure = self.case.file, self.problems[0]
        name = f"{file.name}, with {_names(self.changes)}"
        injected = [*(file.parsed.data.get("faults") or ()), *map(fault_data, self.changes)]
        expect = file.case.expect.model_dump(exclude_defaults=True)
        if not only_orders(self.changes):
            expect = {"invariants": [failure.name], "may_stop": True, "may_fall_back": file.case.expect.may_fall_back}
            expect = {name: value for name, value in expect.items() if value}
        fields = {**file.parsed.data, "name": name, "faults": injected, "expect": expect, "baseline": None}
        stem = f"{file.path.stem}-{''.join(c if c.isalnum() or c == '_' else '-' for c in failure.name)}"
        paths = (folder / f"{stem}{f'-{n}' if n > 1 else ''}.yaml" for n in itertools.count(1))
        self.saved = next(path for path in paths if not path.exists())
        save_case(fields, self.saved)
        if self.case.source and (recording := recording_path(file.path)).exists():
            write_file(recording_path(self.saved), recording.read_bytes())


def _names(changes: list[Fault]) -> str:
    return ", ".join(map(str, changes)) or "no change"


def _rates(reruns: Reruns, changes: str) -> str:
    size = reruns.runs_each
    return f"{reruns.with_changes} of {size} with {changes}, and {reruns.without_changes} of {size} without"


def _not_shown(reruns: Reruns) -> str:
    return f"that may be chance, since in live reruns it came in {_rates(reruns, _names(reruns.changes))}"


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
        self._finder = CauseFinder(case.run, self._run_with, limits.seed)
        #: The first undecided run, if it had changes.
        self._undecided: tuple[list[Fault], CaseRun] | None = None

    def run(self) -> Exploration:
        result = self._result
        changes: _Changes | None = {}
        while changes is not None and result.runs < self._limits.budget:
            result.runs += 1
            injected = list(changes.values())
            case_run = self._run_with(injected)
            result.void_runs += case_run.is_void
            if playback := case_run.injector.playback:
                result.tools_run |= playback.tools_run
            if failures := failures_under(injected, case_run):
                self._report_failure(injected, failures, case_run)
                return result
            self._note_undecided(case_run, injected)
            self._queue_further_changes(changes, case_run)
            changes = self._next()
        result.exhaustive = changes is None and not self._left_out
        result.singles_done = not (self._waiting[1] or 1 in self._left_out or len(changes or ()) == 1)
        if self._undecided:
            self._report_undecided(*self._undecided)
        return result

    def _report_failure(self, changes: list[Fault], failures: list[Problem], case_run: CaseRun) -> None:
        result, failure = self._result, failures[0]
        result.stopped, result.problems, result.trajectory = True, failures, case_run.trajectory
        if not (changes or case_run.injector.reused):
            return
        cause = self._finder.find(changes, case_run)
        self._report(cause)
        result.reproduced = bool(cause.changes or (failure in cause.problems) or cause.reruns.with_changes)
        if cause.problems:
            return
        why = f"{failure}; {_not_shown(cause.reruns)}"
        if case_run.injector.reused and not result.reproduced:
            # Reuse can cause a failure, since a skipped node writes to no store or context.
            why += ". That run reused outputs. If nodes share more than the state, pass --no-reuse"
        result.problems = [Problem("undecided", failure.name, f"in run {result.runs}, {why}", failure.details)]

    def _report_undecided(self, changes: list[Fault], case_run: CaseRun) -> None:
        cause = self._finder.find(changes, case_run)
        self._report(cause)
        if not cause.problems:
            first, *rest = self._result.problems
            self._result.problems = [replace(first, message=f"{first.message}; {_not_shown(cause.reruns)}"), *rest]

    def _report(self, cause: ExploreCause) -> None:
        result = self._result
        result.changes, result.reruns, result.may_shrink = cause.changes, cause.reruns, cause.may_shrink
        result.problems, result.trajectory = cause.problems or result.problems, cause.case_run.trajectory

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
        if doubts := problems_under(changes, case_run):
            result.problems, result.trajectory = doubts, case_run.trajectory
            self._undecided = (changes, case_run) if changes else None
        elif not (changes or path_is_enough or (case_run.run and case_run.run.verdicts)):
            result.problems = [undecided_case("no invariant applied, so none could break")]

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
