"""Replays a case, perhaps several times, and sums up what came of it."""

import collections
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import TypeVar

from otel_agents.testing._explain import path_text
from otel_agents.testing._output_cache import OutputCache
from otel_agents.testing._replay.blame import Blame, find_blame
from otel_agents.testing._replay.case_run import CaseRun, Problem, Status
from otel_agents.testing._replay.drift import Drift, measure
from otel_agents.testing._replay.suite import BoundCase
from otel_agents.testing._replay.writes import load_writes

T = TypeVar("T")


@dataclass(frozen=True)
class ReplayPolicy:
    repeat: int = 1
    min_pass_rate: float = 1
    drift_threshold: float = 0
    watch: Collection[str] = ()
    fail_on_drift: bool = False
    blame: bool = True


@dataclass
class CaseResult:
    case: BoundCase
    policy: ReplayPolicy
    outcomes: list[CaseRun] = field(default_factory=list)
    seconds: float = 0
    blame: Blame | None = None
    writes_outdated: bool = False
    #: The path that has just become its baseline.
    accepted: Sequence[Sequence[str]] | None = None

    @property
    def passes(self) -> int:
        return sum(outcome.status == "passed" for outcome in self.outcomes)

    @property
    def verdict(self) -> Status:
        """Drift aside."""
        total = len(self.outcomes)
        if self.passes / total >= self.policy.min_pass_rate:
            return "passed"
        could_pass = sum(outcome.status != "failed" for outcome in self.outcomes)
        return "undecided" if could_pass / total >= self.policy.min_pass_rate else "failed"

    @property
    def status(self) -> Status:
        return "failed" if self.policy.fail_on_drift and self.drifted else self.verdict

    @property
    def problems(self) -> dict[Problem, int]:
        """Each with the number of runs that had it, failures first."""
        counts = collections.Counter(problem for outcome in self.outcomes for problem in outcome.problems)
        return dict(sorted(counts.items(), key=lambda pair: not pair[0].fails))

    @property
    def paths(self) -> list[Sequence[tuple[str, ...]]]:
        """The paths that its runs took, the most frequent first."""
        taken = (tuple(path) for outcome in self.outcomes if (path := outcome.trajectory) is not None)
        return [path for path, _ in collections.Counter(taken).most_common()]

    @property
    def drift(self) -> Drift | None:
        """That of the run which strayed furthest. None if there is no baseline, or no change."""
        baseline, policy = self.case.file.case.baseline, self.policy
        if baseline is None:
            return None
        found = (measure(baseline, path, policy.drift_threshold, policy.watch) for path in self.paths)
        return max((each for each in found if each.changes), key=lambda d: (d.flagged, d.distance), default=None)

    @property
    def drifted(self) -> bool:
        return self.accepted is None and (drift := self.drift) is not None and drift.flagged

    @property
    def notes(self) -> list[str]:
        notes = [*self.case.notes, *dict.fromkeys(note for outcome in self.outcomes for note in outcome.notes)]
        if self.writes_outdated:
            notes.append("no blame, since the case's input has changed since its writes were saved")
        return notes

    def lines(self) -> Iterator[str]:
        """All that a person needs to know beside its name and status."""
        for problem, count in self.problems.items():
            yield f"{problem}" + (f" ({count} of {len(self.outcomes)} runs)" if len(self.outcomes) > 1 else "")
            yield from (f"  {line}" for line in problem.details)
        if self.blame:
            yield f"blame: {self.blame}"
            yield from (f"  {line}" for line in self.blame.changes)
        troubled = next((outcome for outcome in self.outcomes if outcome.problems), None)
        if troubled and troubled.trajectory is not None:
            yield f"trajectory: {path_text(troubled.trajectory)}"
        if self.accepted is not None:
            yield f"new baseline: {path_text(self.accepted)}"
        elif self.drifted:
            yield f"drift: {self.drift}"
        yield from (f"note: {note}" for note in self.notes)


def never_applied(results: Sequence[CaseResult]) -> list[str]:
    """The rules that checked nothing in any case, as happens with a misspelt node."""
    runs = (outcome.run for result in results for outcome in result.outcomes if outcome.run)
    judged = {verdict.invariant for run in runs for verdict in run.verdicts}
    return list(dict.fromkeys(rule.name for result in results for rule in result.case.rules if rule.name not in judged))


def replay_cases(
    cases: Sequence[BoundCase], policy: ReplayPolicy, jobs: int = 1, on_progress: Callable[[], None] = lambda: None
) -> list[CaseResult]:
    results = [CaseResult(case, policy) for case in cases]
    # Read first, so that a damaged one stops the command before anything has run.
    recordings = {case: load_writes(case.file.path) if policy.blame else None for case in cases}

    def play(result: CaseResult) -> tuple[CaseRun, float]:
        start = time.monotonic()
        return result.case.run(cache=OutputCache() if recordings[result.case] else None), time.monotonic() - start

    def blame(result: CaseResult) -> None:
        good = recordings[result.case]
        # Each rerun of a case that hangs would take the whole time limit.
        failing = [each for each in result.outcomes if each.failures and each.run is not None]
        if good and failing and result.verdict == "failed":
            result.writes_outdated = not good.fits(result.case.file)
            result.blame = None if result.writes_outdated else find_blame(result.case, good, failing[0])

    due = [result for result in results for _ in range(policy.repeat)]
    for result, (outcome, seconds) in zip(due, side_by_side(play, due, jobs, on_progress), strict=True):
        result.outcomes.append(outcome)
        result.seconds += seconds
    side_by_side(blame, results, jobs)
    return results


def side_by_side(
    work: Callable[..., T], items: Sequence[object], jobs: int, on_progress: Callable[[], None] = lambda: None
) -> list[T]:
    """The results, in the order of `items`."""
    pool = ThreadPoolExecutor(jobs)
    try:
        futures = [pool.submit(copy_context().run, work, item) for item in items]
        for future in as_completed(futures):
            future.result()
            on_progress()
        return [future.result() for future in futures]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
