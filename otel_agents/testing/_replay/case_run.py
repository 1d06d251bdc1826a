"""Judges one run of a case."""

import site
import sysconfig
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from otel_agents import _semconv as semconv
from otel_agents._model.run import unwrap
from otel_agents._record.notes import Verdict, has_raised, safe_str
from otel_agents._record.run import RunRecord
from otel_agents._values.secrets import scrub
from otel_agents.invariants._rule import InvariantViolation
from otel_agents.testing._explain import call_behind, trajectory_of, writes_behind
from otel_agents.testing._golden.case import Case
from otel_agents.testing._graphs import nearest
from otel_agents.testing._injector import FaultInjector
from otel_agents.testing._recorded_run import RecordedRun, attempts_at, misspelt
from otel_agents.testing._redactor import RunRedactor
from otel_agents.testing._runner import GraphRunner, OutOfTime, unasked_text

Status = Literal["passed", "failed", "undecided"]
# The prefixes of files that are not the app's: the standard library, installed packages, and this package.
_LIBRARIES = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    str(Path(__file__).parents[2] / "_"),
    str(Path(__file__).parents[1]),
)
_IF_NONE_IS_DUE = "If that is right, as after a fix that avoids a gated call, name a node in expect.must_run."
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
        return self.kind != "undecided"

    def __str__(self) -> str:
        return _HEADINGS[self.kind].format(self.name) + (f": {self.message}" if self.message else "")


def undecided_case(message: str, *details: str) -> Problem:
    return Problem("undecided", "the case", message, details)


def status_of(problems: Sequence[Problem]) -> Status:
    return "failed" if any(problem.fails for problem in problems) else "undecided" if problems else "passed"


@dataclass
class CaseRun:
    injector: FaultInjector
    problems: list[Problem]
    #: None if the run never began or never ended.
    run: RecordedRun | None = None
    notes: Sequence[str] = ()
    #: Whether it met a miss or had no model, so that its verdicts from then on say nothing about the app.
    is_void: bool = False

    @property
    def failures(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.fails]

    @property
    def status(self) -> Status:
        return status_of(self.problems)

    @property
    def trajectory(self) -> list[tuple[str, ...]] | None:
        return None if self.run is None else trajectory_of(self.run)


def timeout_problem(late: OutOfTime, limit: float | None, *, started: bool) -> Problem:
    message = f"not done after {limit:g} s"
    if late.blocked:
        message += ", while async code blocked the event loop that runs share; --jobs 1 tells whose it is"
    if late.blocked and not started:
        return undecided_case(message)
    return Problem("timeout", ", ".join(late.busy) or "the graph", message)


def judge_case(case: Case, runner: GraphRunner, run: RecordedRun) -> CaseRun:
    injector, stopped = runner.injector, run.outcome != semconv.OK
    excused = case.expect.may_stop and stopped
    problems = [
        *verdict_problems(run, past_gates=case.expect.may_stop, past_raises=excused),
        *_path_problems(case, run),
    ]
    if run.error and not (excused or (isinstance(run.error, InvariantViolation) and problems)):
        problems.insert(0, crash_problem(run.error, _failed_node(unwrap(run).record), RunRedactor(run).text))
    names = (*case.expect.must_not_run, *injector.stubs)
    problems += (Problem("undecided", name, why) for name in names if (why := misspelt(run, name)))
    problems = problems or list(_reasons_undecided(case, runner, run))
    notes = [unasked_text(len(runner.unasked))] if runner.unasked and not stopped else []
    return CaseRun(injector, list(dict.fromkeys(problems)), run, notes)


def verdict_problems(run: RecordedRun, *, past_gates: bool = False, past_raises: bool = True) -> Iterator[Problem]:
    """With `past_gates`, a gate that acted has done its job, and is no problem. One that raised needs `past_raises`."""
    first: dict[tuple[str, bool], Verdict] = {}
    for verdict in run.verdicts:
        is_excused = past_gates and (past_raises if has_raised(verdict) else bool(verdict.action))
        if verdict.verdict != semconv.VERDICT_HELD and not is_excused:
            first.setdefault((verdict.invariant, verdict.verdict == semconv.VERDICT_VIOLATED), verdict)
    for (name, violated), verdict in first.items():
        redactor = RunRedactor(run)
        message = redactor.text(verdict.message)
        if violated:
            details = [*call_behind(verdict, redactor), *writes_behind(run, verdict, redactor)]
            yield Problem("invariant", name, message, details)
        else:
            yield Problem("undecided", name, f"{verdict.verdict}: {message}")


def _failed_node(record: RunRecord) -> str | None:
    """The path of the node whose error ended the run. Others may have failed too, and been retried or handled."""
    error = record.error and (record.error.type, record.error.message)
    nodes = record.steps[-1].nodes if record.steps and not record.steps[-1].committed else []
    failed = [node for node in nodes if node.outcome == semconv.ERROR]
    exact = [node for node in failed if node.error and (node.error.type, node.error.message) == error]
    if not failed:
        return None
    # A @task comes after the node that called it.
    node = (exact or failed)[-1]
    ended_alike = (
        inner for inner in node.subgraphs if inner.error and node.error and inner.error.type == node.error.type
    )
    return "/".join([node.name, *list(filter(None, map(_failed_node, ended_alike)))[-1:]])


def crash_problem(error: Exception, node: str | None = None, scrub: Callable[[str], str] = scrub) -> Problem:
    frames = traceback.extract_tb(error.__traceback__)
    # The last frames are mostly a library's, which say nothing of where the app went wrong.
    own = [frame for frame in frames if not frame.filename.startswith(_LIBRARIES)]
    lines = [scrub(line[2:]) for line in "".join(traceback.format_list(own[-2:])).splitlines()]
    return Problem("crash", node or "the graph", scrub(f"{type(error).__name__}: {safe_str(error)}"), lines)


def _path_problems(case: Case, run: RecordedRun) -> Iterator[Problem]:
    nodes = unwrap(run).record.nodes
    for name in case.expect.must_run:
        if not any(node.completed for node in attempts_at(run, name)):
            why = ""
            if name not in nodes and "/" not in name and (near := nearest(name, nodes)):
                why = f"the graph has no such node{near}"
            elif run.outcome == semconv.INTERRUPTED:
                why = _pause(run)
            yield Problem("missing", name, why)
    for name in case.expect.must_not_run:
        if started := attempts_at(run, name):
            yield Problem("forbidden", name, f"it started in step {started[0].step}")


def _reasons_undecided(case: Case, runner: GraphRunner, run: RecordedRun) -> Iterator[Problem]:
    """Why a run with no failure is still no pass."""
    expect, judged = case.expect, {verdict.invariant for verdict in run.verdicts}
    if not run.complete:
        yield undecided_case("its run was not recorded whole")
    elif run.outcome == semconv.INTERRUPTED and not (expect.may_pause or expect.may_stop):
        yield undecided_case(f"{_pause(run)}; add one, or set expect.may_pause")
    # The case's own faults come first, before those that a search adds.
    elif idle := runner.injector.plan.never_struck(len(case.faults)):
        yield undecided_case(f"{idle[0]} never struck, so it was not tested; correct or remove it")
    elif expect.invariants and not expect.may_stop:
        silent = (name for name in expect.invariants if name not in judged)
        yield from (Problem("undecided", name, "its moment never came, so it checked nothing") for name in silent)
    elif runner.rules and not (judged or expect.must_run or expect.must_not_run or expect.may_stop):
        yield undecided_case("no invariant applied to its run", _IF_NONE_IS_DUE)


def _pause(run: RecordedRun) -> str:
    record = unwrap(run).record
    knows_pending = record.pending or (record.steps and not record.steps[-1].committed)
    waiting = ", ".join(dict.fromkeys(task.node for task in run.pending)) if knows_pending else "a breakpoint"
    return f"the run paused at {waiting}, and `resume` has no answer left"
