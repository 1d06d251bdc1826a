"""Tells a problem that some changes cause from one that comes by chance, by rerunning with and without them."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from otel_agents._statistics import fisher_p
from otel_agents.testing._replay.case_run import CaseRun, Problem, verdict_problems
from otel_agents.testing.faults import Fault

# A round has this many runs with the changes, and as many without. Five could never reach the level.
_ROUND_SIZE = 6
_MAX_ROUNDS = 4
# The p-value that counts as shown. Each round is another try at it, so it is far below 1 in 100.
_LEVEL = 0.002

Rerun = Callable[[list[Fault]], CaseRun]


def only_orders(changes: list[Fault]) -> bool:
    return all(change.kind == "merge_order" for change in changes)


def problems_under(changes: list[Fault], case_run: CaseRun) -> list[Problem]:
    """Under a fault, a crash or another path may be the right behaviour, so only invariants count."""
    if only_orders(changes):
        return case_run.problems
    if case_run.run is None:
        return [Problem("undecided", "the case", str(problem)) for problem in case_run.problems]
    found = list(verdict_problems(case_run.run, past_gates=True))
    return [each for each in case_run.problems if each in found or not each.fails] if case_run.is_void else found


def failures_under(changes: list[Fault], case_run: CaseRun) -> list[Problem]:
    return [problem for problem in problems_under(changes, case_run) if problem.fails]


@dataclass
class Comparison:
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

    def looks_alike(self, smaller: list[Fault], problem: Problem, rerun: Rerun) -> bool:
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


def compare(changes: list[Fault], problems: Sequence[Problem], rerun: Rerun, rng: random.Random) -> Comparison:
    """Reruns until the changes are shown to cause one of the problems, or are unlikely to be."""
    found = Comparison(changes)
    for _ in range(_MAX_ROUNDS):
        # Taking turns would blame the changes for a service that fails every second call.
        for is_changed in rng.sample([True, False] * _ROUND_SIZE, 2 * _ROUND_SIZE):
            (found.changed if is_changed else found.unchanged).append(rerun(changes if is_changed else []))
        if any(map(found.shows, problems)) or not any(map(found.is_worth_more, problems)):
            break
    return found
