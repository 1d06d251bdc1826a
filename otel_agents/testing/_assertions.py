"""Assertions whose failures show the trajectory and the writes at fault."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

from otel_agents import _semconv as semconv
from otel_agents._model.run import Run, unwrap
from otel_agents._record.notes import Verdict
from otel_agents._record.run import NodeRunRecord
from otel_agents.invariants._judge import judge_finished
from otel_agents.invariants._rule import Invariant, InvariantViolation, as_invariants
from otel_agents.testing._explain import explain
from otel_agents.testing._recorded_run import attempts_at, invocations, misspelt, records_of

__tracebackhide__ = True

Rule = Invariant | Callable[[Run], Any] | str


def assert_holds(run: Run, *invariants: Rule) -> None:
    """Each rule applied to the run, and held. With none given, the run ended well and all its own verdicts held."""
    verdicts = [] if invariants else run.verdicts
    for rule in invariants:
        name, found = _verdicts(run, rule)
        if not found:
            _fail(f"{name} never applied to this run, so it checked nothing", run)
        verdicts += found
    if bad := [verdict for verdict in verdicts if verdict.verdict != semconv.VERDICT_HELD]:
        _fail(f"{', '.join(dict.fromkeys(verdict.invariant for verdict in bad))} did not hold", run, bad)
    if not invariants and run.outcome != semconv.OK:
        _fail("the run did not reach its end", run)
    if not verdicts:
        _fail("no invariant applied to this run, so nothing was checked", run)


def assert_violates(run: Run, invariant: Rule) -> None:
    """The rule was violated: proof that it can fail, or that a known bug is still there."""
    name, found = _verdicts(run, invariant)
    if not any(verdict.verdict == semconv.VERDICT_VIOLATED for verdict in found):
        undecided = [verdict for verdict in found if verdict.verdict != semconv.VERDICT_HELD]
        _fail(f"{name} was not violated" if found else f"{name} never applied to this run", run, undecided)


def assert_ran(run: Run, *nodes: str, without: Iterable[str] = ()) -> None:
    """Each of `nodes` ran to completion, and none of `without` started."""
    if missing := [node for node in nodes if not any(each.completed for each in _attempts(run, node))]:
        _fail(f"{', '.join(missing)} did not run", run)
    if unwanted := [node for node in ([without] if isinstance(without, str) else without) if _attempts(run, node)]:
        _fail(f"{', '.join(unwanted)} ran", run)


def _attempts(run: Run, name: str) -> list[NodeRunRecord]:
    """The node's attempts. Raises for a name that no graph of the run has, since a typo in `without` would pass."""
    if problem := misspelt(run, name):
        raise ValueError(problem)
    first = name.partition("/")[0]
    inner = any(first in record.nodes for prefix, record in records_of(run) if prefix)
    # `run.visits` also finds what ran before the thread was resumed, and raises for an unknown name.
    own = [] if inner and first not in unwrap(run).record.nodes else run.visits(first)
    return [*(own if first == name else ()), *attempts_at(run, name)]


def _verdicts(run: Run, rule: Rule) -> tuple[str, list[Verdict]]:
    if isinstance(rule, str):
        return rule, [verdict for verdict in run.verdicts if verdict.invariant == rule]
    (judged,) = as_invariants([rule])
    return judged.name, [verdict for record in invocations(run) for verdict in judge_finished(record, [judged])]


def _fail(summary: str, run: Run, verdicts: Sequence[Verdict] = ()) -> NoReturn:
    error = getattr(run, "error", None)
    cause = None if isinstance(error, InvariantViolation) else error
    raise AssertionError("\n".join([summary, *explain(run, verdicts)])) from cause
