"""Finds the fewest changes that cause the problem of a run, and tells that from chance by reruns."""

import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from otel_agents._statistics import fisher_p
from otel_agents.testing import faults
from otel_agents.testing._replay.case_run import CaseRun, Problem, undecided_case, verdict_problems
from otel_agents.testing.faults import Fault

# A round has this many runs with the changes, and as many without. With five, no result could reach _LEVEL.
_ROUND_SIZE = 6
_MAX_ROUNDS = 4
# The p-value that counts as shown. Each round is another try at it, so it is far below 1 in 100.
_LEVEL = 0.002
_MAX_PAIRS = 90
# Past this many live reruns, no further smaller set is tried.
_MAX_RERUNS = 200

_RunWith = Callable[[list[Fault]], CaseRun]


def only_orders(changes: list[Fault]) -> bool:
    return all(change.kind == "merge_order" for change in changes)


def problems_under(changes: list[Fault], case_run: CaseRun) -> list[Problem]:
    """Under a fault, a crash or another path may be the right behaviour, so only invariants count."""
    if only_orders(changes):
        return case_run.problems
    if case_run.run is None:
        return [undecided_case(str(problem)) for problem in case_run.problems]
    found = list(verdict_problems(case_run.run, past_gates=True))
    return [each for each in case_run.problems if each in found or not each.fails] if case_run.is_void else found


def failures_under(changes: list[Fault], case_run: CaseRun) -> list[Problem]:
    return [problem for problem in problems_under(changes, case_run) if problem.fails]


@dataclass
class _Comparison:
    """As many runs with the changes as without, all with every node live."""

    changes: list[Fault]
    changed: list[CaseRun] = field(default_factory=list)
    unchanged: list[CaseRun] = field(default_factory=list)

    def counts(self, problem: Problem) -> tuple[int, int]:
        """How many runs had the problem with the changes, and how many without. Both are judged alike."""
        changed, unchanged = (
            sum(problem in problems_under(self.changes, each) for each in runs)
            for runs in (self.changed, self.unchanged)
        )
        return changed, unchanged

    def shows(self, problem: Problem) -> bool:
        """Whether the changes make the problem more likely, by Fisher's exact test, one-sided."""
        size, (changed, unchanged) = len(self.changed), self.counts(problem)
        return fisher_p(changed, size, unchanged, size) <= _LEVEL

    def looks_alike(self, smaller: list[Fault], problem: Problem, rerun: _RunWith) -> bool:
        """Guesses from a few runs whether `smaller` gives the problem about as often as the changes do."""
        often, rarely = ((count + 0.5) / (len(self.changed) + 1) for count in self.counts(problem))
        odds = 1.0
        for _ in range(2 * _ROUND_SIZE):
            seen = problem in problems_under(smaller, rerun(smaller))
            odds *= often / rarely if seen else (1 - often) / (1 - rarely)
            if not 1 / 30 < odds < 10:
                break
        return odds > 1

    def is_worth_more(self, problem: Problem) -> bool:
        changed, unchanged = self.counts(problem)
        # A rare problem gets a second round in which to come at all.
        return changed > unchanged or (not unchanged and len(self.changed) == _ROUND_SIZE)


def _compare(changes: list[Fault], problems: Sequence[Problem], rerun: _RunWith, rng: random.Random) -> _Comparison:
    """Reruns until the changes are shown to cause one of the problems, or are unlikely to be."""
    found = _Comparison(changes)
    for _ in range(_MAX_ROUNDS):
        # Taking turns would blame the changes for a service that fails every second call.
        for is_changed in rng.sample([True, False] * _ROUND_SIZE, 2 * _ROUND_SIZE):
            (found.changed if is_changed else found.unchanged).append(rerun(changes if is_changed else []))
        if any(map(found.shows, problems)) or not any(map(found.is_worth_more, problems)):
            break
    return found


@dataclass(frozen=True)
class Reruns:
    """How often a problem came with every node live. These are the keys of `reruns` in the JSON report."""

    #: The changes that were tested, whether or not they proved to be the cause.
    changes: list[Fault]
    #: The number of runs with the changes, which is also the number without.
    runs_each: int
    with_changes: int
    without_changes: int
    #: All live reruns, including those that tested other sets of changes.
    total: int


@dataclass(frozen=True)
class ExploreCause:
    #: Empty unless they were shown to make the problems more likely.
    changes: list[Fault]
    #: Empty if the changes were not shown to matter, and no run without them failed.
    problems: list[Problem]
    #: A run that had the problems.
    case_run: CaseRun
    reruns: Reruns
    #: Whether smaller sets of changes were left untried.
    may_shrink: bool = False


class CauseFinder:
    def __init__(self, run_live: _RunWith, run_reusing: _RunWith, seed: int) -> None:
        self._run_live, self._run_reusing = run_live, run_reusing
        self._rng = random.Random(f"reruns {seed}")
        self._count = 0
        self._saw_chance = False

    def find(self, changes: list[Fault], case_run: CaseRun) -> ExploreCause:
        """Only live reruns count as proof: the run that was found may be luck, and reuse repeats a node's bad luck."""
        failures = failures_under(changes, case_run)
        suspects = [(changes, failures or problems_under(changes, case_run))]
        if failures and (fewer := self._shrink_quickly(changes, failures[0])) is not changes:
            # Chance may have led to the wrong smaller set, so the whole one is tested if that one is cleared.
            suspects.insert(0, (fewer, failures))
        tried = []
        for suspect, problems in suspects:
            tried.append(comparison := _compare(suspect, problems, self._rerun, self._rng))
            shown = next(filter(comparison.shows, problems), None)
            # A failure with nothing changed matters more than the cause of an undecided run.
            if shown and (shown.fails or not any(each.failures for each in comparison.unchanged)):
                return self._caused_by(comparison, shown)
            self._saw_chance = True
        for comparison in reversed(tried):
            if failed := [each for each in comparison.unchanged if each.failures]:
                return self._fails_unchanged(comparison, failed, problems[0])
        return ExploreCause([], [], case_run, self._reruns(tried[-1], tried[-1].counts(problems[0])))

    def _rerun(self, changes: list[Fault]) -> CaseRun:
        self._count += 1
        return self._run_live(changes)

    def _reruns(self, comparison: _Comparison, counts: tuple[int, int]) -> Reruns:
        return Reruns(comparison.changes, len(comparison.changed), *counts, self._count)

    def _fails_unchanged(self, comparison: _Comparison, failed: list[CaseRun], suspected: Problem) -> ExploreCause:
        example = next((each for each in failed if suspected in each.failures), failed[0])
        problems = sorted(example.failures, key=lambda problem: problem != suspected)
        changed = sum(problems[0] in each.failures for each in comparison.changed)
        unchanged = sum(problems[0] in each.failures for each in failed)
        return ExploreCause([], problems, example, self._reruns(comparison, (changed, unchanged)))

    def _caused_by(self, comparison: _Comparison, problem: Problem) -> ExploreCause:
        may_shrink = False
        if problem.fails:
            comparison, may_shrink = self._shrink_with_proof(comparison, problem)
        changes = comparison.changes
        example = next(each for each in comparison.changed if problem in problems_under(changes, each))
        # Another problem of that run may have come by chance.
        alike = (each for each in problems_under(changes, example) if each.fails == problem.fails)
        problems = sorted(filter(comparison.shows, alike), key=lambda each: each != problem)
        return ExploreCause(
            changes, problems, example, self._reruns(comparison, comparison.counts(problem)), may_shrink
        )

    def _shrink_quickly(self, changes: list[Fault], failure: Problem) -> list[Fault]:
        """Trusts one run of each smaller set, which is right unless chance plays a part."""
        for smaller in (*_one_fewer(changes), *_fewer_writers(changes)):
            if failure in failures_under(smaller, self._run_reusing(smaller)):
                return self._shrink_quickly(smaller, failure)
        return changes

    def _shrink_with_proof(self, comparison: _Comparison, failure: Problem) -> tuple[_Comparison, bool]:
        """Drops what chance kept in the set. Also says whether it gave up."""
        changes = comparison.changes
        # An order has many smaller ones, so they are tried again only where chance was seen.
        self._saw_chance |= comparison.counts(failure) != (len(comparison.changed), 0)
        for smaller in (*_one_fewer(changes), *(_fewer_writers(changes) if self._saw_chance else ())):
            if self._count >= _MAX_RERUNS:
                return comparison, True
            if comparison.looks_alike(smaller, failure, self._rerun):
                tested = _compare(smaller, [failure], self._rerun, self._rng)
                if tested.shows(failure):
                    return self._shrink_with_proof(tested, failure)
        return comparison, False


def _one_fewer(changes: list[Fault]) -> Iterator[list[Fault]]:
    for at in range(len(changes) if len(changes) > 1 else 0):
        yield changes[:at] + changes[at + 1 :]


def _fewer_writers(changes: list[Fault]) -> Iterator[list[Fault]]:
    """The same changes, but for one order that moves fewer writers."""
    for at, change in enumerate(changes):
        if (count := len(order := change.order)) > 2:
            halves = (order[: count // 2], order[count // 2 :], order[:: count - 1])
            pairs = itertools.islice(itertools.permutations(order, 2), _MAX_PAIRS)
            one_fewer = (order[:gone] + order[gone + 1 :] for gone in range(count))
            for fewer in dict.fromkeys(each for each in (*halves, *one_fewer, *pairs) if len(each) > 1):
                yield [*changes[:at], faults.merge_order(*fewer, step=change.step), *changes[at + 1 :]]
