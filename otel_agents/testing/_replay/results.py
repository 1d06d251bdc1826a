"""Replays a case, perhaps several times, and sums up what came of it."""

import collections
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from otel_agents.testing._explain import path_text
from otel_agents.testing._output_cache import OutputCache
from otel_agents.testing._replay.blame import find_blame
from otel_agents.testing._replay.case_run import CaseRun, Problem, Status
from otel_agents.testing._replay.drift import Drift, measure
from otel_agents.testing._replay.finding import Blame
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


class Played(NamedTuple):
    #: How many calls were answered from the recording, and how many it has answers for.
    answered: int
    recorded: int
    tools_run: list[str]


@dataclass
class CaseResult:
    case: BoundCase
    policy: ReplayPolicy
    case_runs: list[CaseRun] = field(default_factory=list)
    seconds: float = 0
    blame: Blame | None = None
    writes_outdated: bool = False
    #: The path that has just become its baseline.
    accepted: Sequence[Sequence[str]] | None = None

    @property
    def passes(self) -> int:
        return sum(case_run.status == "passed" for case_run in self.case_runs)

    @property
    def verdict(self) -> Status:
        """Its status, if drift is ignored."""
        total = len(self.case_runs)
        if self.passes / total >= self.policy.min_pass_rate:
            return "passed"
        could_pass = sum(case_run.status != "failed" for case_run in self.case_runs)
        return "undecided" if could_pass / total >= self.policy.min_pass_rate else "failed"

    @property
    def status(self) -> Status:
        return "failed" if self.policy.fail_on_drift and self.drifted else self.verdict

    @property
    def problems(self) -> dict[Problem, int]:
        """Each problem with the number of runs that had it, failures first."""
        counts = collections.Counter(problem for case_run in self.case_runs for problem in case_run.problems)
        return dict(sorted(counts.items(), key=lambda pair: not pair[0].fails))

    @property
    def paths(self) -> list[Sequence[tuple[str, ...]]]:
        """The paths that its runs took, the most frequent first."""
        whole = (case_run for case_run in self.case_runs if not case_run.is_void)
        taken = (tuple(path) for case_run in whole if (path := case_run.trajectory) is not None)
        return [path for path, _ in collections.Counter(taken).most_common()]

    @property
    def drift(self) -> Drift | None:
        """The drift of the run furthest from the baseline. None if there is no baseline, or no change."""
        baseline, policy = self.case.file.case.baseline, self.policy
        if baseline is None:
            return None
        found = (measure(baseline, path, policy.drift_threshold, policy.watch) for path in self.paths)
        return max((each for each in found if each.changes), key=lambda d: (d.flagged, d.distance), default=None)

    @property
    def drifted(self) -> bool:
        return self.accepted is None and (drift := self.drift) is not None and drift.flagged

    @property
    def played(self) -> Played | None:
        """None unless it ran offline."""
        if (source := self.case.source) is None:
            return None
        playbacks = [playback for case_run in self.case_runs if (playback := case_run.injector.playback)]
        ran = {name for playback in playbacks for name in playback.tools_run}
        answerable = {at for at, call in enumerate(source.index.calls) if not source.lets_run(call)}
        answered = answerable.intersection(at for playback in playbacks for at in playback.used)
        return Played(len(answered), len(answerable), sorted(ran))

    @property
    def notes(self) -> list[str]:
        notes = [*self.case.notes, *dict.fromkeys(note for case_run in self.case_runs for note in case_run.notes)]
        if self.writes_outdated:
            notes.append("no blame, since the case's input has changed since its writes were saved")
        return notes

    def lines(self) -> Iterator[str]:
        """The report that is printed under the case's name and status."""
        for problem, count in self.problems.items():
            yield f"{problem}" + (f" ({count} of {len(self.case_runs)} runs)" if len(self.case_runs) > 1 else "")
            yield from (f"  {line}" for line in problem.details)
        if self.blame:
            yield f"blame: {self.blame}"
            yield from (f"  {line}" for line in self.blame.changes)
        troubled = next((case_run for case_run in self.case_runs if case_run.problems), None)
        if troubled and troubled.trajectory is not None:
            yield f"trajectory: {path_text(troubled.trajectory)}"
        if played := self.played:
            ran = f"tools that ran: {', '.join(played.tools_run)}" if played.tools_run else "no tool ran"
            calls = "call was" if played.recorded == 1 else "calls were"
            yield f"offline: {played.answered} of {played.recorded} recorded {calls} played back; {ran}"
        if self.accepted is not None:
            yield f"new baseline: {path_text(self.accepted)}"
        elif self.drifted:
            yield f"drift: {self.drift}"
        yield from (f"note: {note}" for note in self.notes)


def never_applied(results: Sequence[CaseResult]) -> list[str]:
    """The rules that checked nothing in any case, as happens with a misspelt node."""
    runs = (case_run.run for result in results for case_run in result.case_runs if case_run.run)
    judged = {verdict.invariant for run in runs for verdict in run.verdicts}
    return list(dict.fromkeys(rule.name for result in results for rule in result.case.rules if rule.name not in judged))


def replay_cases(
    cases: Sequence[BoundCase], policy: ReplayPolicy, jobs: int = 1, on_progress: Callable[[], None] = lambda: None
) -> list[CaseResult]:
    results = [CaseResult(case, policy) for case in cases]
    # Read first, so that a damaged file stops the command before anything has run.
    saved_writes = {case: load_writes(case.file.path) if policy.blame else None for case in cases}

    def run_once(result: CaseResult) -> tuple[CaseRun, float]:
        start = time.monotonic()
        return result.case.run(cache=OutputCache() if saved_writes[result.case] else None), time.monotonic() - start

    def blame(result: CaseResult) -> None:
        good = saved_writes[result.case]
        # Each rerun of a case that hangs would take the whole time limit.
        failing = [each for each in result.case_runs if each.failures and each.run is not None]
        if good and failing and result.verdict == "failed":
            result.writes_outdated = not good.fits(result.case.file)
            result.blame = None if result.writes_outdated else find_blame(result.case, good, failing[0])

    due = [result for result in results for _ in range(policy.repeat)]
    for result, (case_run, seconds) in zip(due, in_parallel(run_once, due, jobs, on_progress), strict=True):
        result.case_runs.append(case_run)
        result.seconds += seconds
    in_parallel(blame, results, jobs)
    return results


def in_parallel(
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
