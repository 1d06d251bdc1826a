"""Judges one run of a case."""

import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from otel_agents import _semconv as semconv
from otel_agents._model.steps import RUNNING, NodeRun
from otel_agents.invariants._judge import safe_str
from otel_agents.invariants._rule import Invariant, InvariantViolation
from otel_agents.testing._explain import trajectory_of, writes_behind
from otel_agents.testing._golden.case import Case
from otel_agents.testing._graphs import is_named, nearest
from otel_agents.testing._recorded_run import RecordedRun
from otel_agents.testing._steering import Steering

Status = Literal["passed", "failed", "undecided"]
_FAILURES = ("invariant", "missing", "forbidden", "crash", "timeout")
_HEADINGS = {
    "invariant": "{} was violated",
    "missing": "{} did not run",
    "forbidden": "{} must not run",
    "crash": "{} crashed",
    "timeout": "{} timed out",
    "undecided": "{} is undecided",
}


@dataclass(frozen=True)
class Problem:
    """Two are equal if the same thing went wrong, whatever the values."""

    kind: str
    #: The invariant or the node.
    name: str
    message: str = field(default="", compare=False)
    #: The writes at fault, or a traceback.
    details: Sequence[str] = field(default=(), compare=False)

    @property
    def fails(self) -> bool:
        return self.kind in _FAILURES

    def __str__(self) -> str:
        return _HEADINGS[self.kind].format(self.name) + (f": {self.message}" if self.message else "")


@dataclass
class Outcome:
    steering: Steering
    problems: list[Problem]
    #: None if the run never began or never ended.
    run: RecordedRun | None = None

    @property
    def failures(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.fails]

    @property
    def broken_invariants(self) -> list[Problem]:
        """The violations that no gate stopped."""
        violated = [problem for problem in self.problems if problem.kind == "invariant"]
        return _past_gates(violated, self.run) if self.run else []

    @property
    def status(self) -> Status:
        return "failed" if self.failures else "undecided" if self.problems else "passed"

    @property
    def trajectory(self) -> list[tuple[str, ...]] | None:
        return None if self.run is None else trajectory_of(self.run)

    @classmethod
    def out_of_time(cls, steering: Steering, limit: float | None) -> "Outcome":
        visits = list(steering.visits.values())
        busy = sorted({visit.path for visit in visits if (node := visit.node) and node.outcome == RUNNING})
        return cls(steering, [Problem("timeout", ", ".join(busy) or "the graph", f"not done after {limit:g} s")])

    @classmethod
    def never_started(cls, steering: Steering, error: Exception) -> "Outcome":
        return cls(steering, [_crash("the graph", error)])


def judge_case(case: Case, rules: Sequence[Invariant], run: RecordedRun, steering: Steering) -> Outcome:
    problems = [*_violations(run), *_path_problems(case, run)]
    if case.expect.may_stop and run.outcome != semconv.OK:
        return Outcome(steering, _past_gates(list(dict.fromkeys(problems)), run), run)
    if run.error and not (isinstance(run.error, InvariantViolation) and problems):
        failed = [path for path, node in _attempts(run) if node.outcome == semconv.ERROR]
        problems.insert(0, _crash(failed[-1] if failed else "the graph", run.error))
    problems += _doubts(case, rules, run) if not problems else ()
    return Outcome(steering, list(dict.fromkeys(problems)), run)


def _past_gates(problems: list[Problem], run: RecordedRun) -> list[Problem]:
    """A gate that stopped the run has done its job."""
    shut = {verdict.invariant for verdict in run.verdicts if verdict.enforced}
    return [problem for problem in problems if problem.name not in shut]


def _crash(name: str, error: Exception) -> Problem:
    lines = "".join(traceback.format_tb(error.__traceback__, limit=-2)).splitlines()
    return Problem("crash", name, f"{type(error).__name__}: {safe_str(error)}", [line[2:] for line in lines])


def _violations(run: RecordedRun) -> Iterator[Problem]:
    for verdict in run.verdicts:
        if verdict.verdict == semconv.VERDICT_VIOLATED:
            yield Problem("invariant", verdict.invariant, verdict.message, writes_behind(run, verdict))
        elif verdict.verdict != semconv.VERDICT_HELD:
            yield Problem("undecided", verdict.invariant, f"{verdict.verdict}: {verdict.message}")


def _attempts(run: RecordedRun) -> Iterator[tuple[str, NodeRun]]:
    """Every attempt with its path. A node comes before those of its subgraphs."""
    stack = [("", log) for log in reversed(run._logs)]
    while stack:
        prefix, log = stack.pop()
        for node in (node for step in log.steps for node in step.attempts):
            yield prefix + node.name, node
            stack += ((f"{prefix}{node.name}/", inner) for inner in node._subgraphs)


def _path_problems(case: Case, run: RecordedRun) -> Iterator[Problem]:
    attempts = list(_attempts(run))
    for name in case.expect.must_run:
        if not any(node.completed and is_named(path, name) for path, node in attempts):
            why = ""
            if name not in run._log.nodes and "/" not in name and (near := nearest(name, run._log.nodes)):
                why = f"the graph has no such node{near}"
            elif run.outcome == semconv.INTERRUPTED:
                why = _pause(run)
            yield Problem("missing", name, why)
    for name in case.expect.must_not_run:
        if steps := [node.step for path, node in attempts if is_named(path, name)]:
            yield Problem("forbidden", name, f"it started in step {steps[0]}")


def _doubts(case: Case, rules: Sequence[Invariant], run: RecordedRun) -> Iterator[Problem]:
    """Why a run with no failure is still no pass."""
    judged = {verdict.invariant for verdict in run.verdicts}
    silent = [rule.name for rule in rules if rule.name not in judged]
    if not run.complete:
        yield Problem("undecided", "the case", "its run was not recorded whole")
    elif run.outcome == semconv.INTERRUPTED and silent and not _meant_to_pause(case, run):
        yield Problem("undecided", ", ".join(silent), _pause(run))
    elif case.expect.may_stop:
        return
    elif case.expect.invariants and silent:
        yield from (Problem("undecided", name, "its moment never came, so it checked nothing") for name in silent)
    elif rules and not judged and not (case.expect.must_run or case.expect.must_not_run):
        yield Problem("undecided", "the case", "no invariant applied to its run")


def _meant_to_pause(case: Case, run: RecordedRun) -> bool:
    path = trajectory_of(run)
    return bool(case.baseline and path and set(case.baseline[-1]) == set(path[-1]))


def _pause(run: RecordedRun) -> str:
    waiting = ", ".join(dict.fromkeys(task.node for task in run.pending)) if _knows_pending(run) else "a breakpoint"
    return f"the run paused at {waiting}, and `resume` has no answer left"


def _knows_pending(run: RecordedRun) -> bool:
    log = run._log
    return bool(log.pending or (log.steps and not log.steps[-1].committed))
