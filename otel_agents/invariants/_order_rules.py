"""Built-in rules about which nodes run, and in what order."""

import inspect
from collections.abc import Callable
from typing import Any, Unpack

from otel_agents import _semconv as semconv
from otel_agents._model.run import Run
from otel_agents._model.steps import NodeRun
from otel_agents.invariants._rule import Invariant, Merged, Options, Violation, build


def precedes(first: str | Merged, second: str | Merged, **options: Unpack[Options]) -> Invariant:
    """Every visit of `second` has an earlier, completed one of `first`. Nodes of one step are unordered."""

    def check(run: Run) -> bool | Violation:
        # Only the earliest visit needs a look: whatever precedes it precedes the rest.
        if isinstance(second, Merged):
            step, visit = next((merge.step for merge in run.merges(second.key)), None), None
        else:
            visits = run.visits(second)
            # Times are comparable only within one invocation.
            first_invocation = [node for node in visits if node.task._states is visits[0].task._states]
            visit = min(first_invocation, key=lambda node: (node.start_time, node.step), default=None)
            step = visit.step if visit else None
        if step is None and not (isinstance(second, str) and _starting(run, second)):
            return True
        if isinstance(first, Merged):
            earlier = any(step is None or merge.step < step for merge in run.merges(first.key))
        else:
            completed = [node for node in run.visits(first) if node.completed]
            earlier = any(step is None or _ends_before(node, step, visit) for node in completed)
        if earlier:
            return True
        when = "is about to run" if step is None else f"came in step {step}"
        return Violation(f"{second} {when} with no earlier {first}", [n for n in (second, first) if isinstance(n, str)])

    return build(
        check,
        f"{first}_precedes_{second}".replace("(", "_").replace(")", ""),
        options,
        (first, second),
        irreversible=True,
    )


def _ends_before(node: NodeRun, step: int, other: NodeRun | None) -> bool:
    """`other` is None for that step's merge, which follows all its nodes."""
    if other is None:
        return node.step <= step
    if node.step < step:
        # In a plain pipeline, a slow agent is carried into a later step than the one that it began in.
        same_run = node.task._states is other.task._states
        return not (same_run and other.start_time < node.end_time)
    both_calls = node.task.kind == other.task.kind == semconv.TASK_CALL
    return node.step == step and both_calls and node is not other and node.end_time <= other.start_time


def _starting(run: Run, node: str) -> int:
    """How many visits are about to start."""
    return sum(task.node == node for task in run.pending) if run._moment.phase == "before" else 0


def must_run(node: str, *others: str, **options: Unpack[Options]) -> Invariant:
    """Each of these nodes runs to completion."""
    nodes = (node, *others)

    def check(run: Run) -> bool | Violation:
        missing = [name for name in nodes if not run.ran(name)]
        return Violation(f"{', '.join(missing)} did not run", missing) if missing else True

    return build(check, "_".join(("must_run", *map(str, nodes))), options, nodes)


def never_runs(node: str, *others: str, **options: Unpack[Options]) -> Invariant:
    """None of these nodes ever starts."""
    nodes = (node, *others)

    def check(run: Run) -> bool | Violation:
        # What this invocation saw comes first, since it decides even if the history has gaps.
        started = {visit.name for step in run._own_steps for visit in step.attempts}
        found = [name for name in nodes if name in started or _starting(run, name)]
        found = found or [name for name in nodes if run.visits(name)]
        return Violation(f"{', '.join(found)} must never run", found) if found else True

    return build(check, "_".join(("never_runs", *map(str, nodes))), options, nodes, irreversible=True)


def at_most(node: str, visits: int, **options: Unpack[Options]) -> Invariant:
    """The node is visited at most this often. Each `Send` is a visit; a retry is not."""
    if not isinstance(visits, int) or visits < 0:
        raise ValueError(f"at_most needs a number of visits, got {visits!r}")

    def check(run: Run) -> bool | Violation:
        count = len(run.visits(node)) + _starting(run, node)
        return count <= visits or Violation(f"{count} visits of {node}, where at most {visits} are allowed", [node])

    return build(check, f"at_most_{visits}_{node}", options, (node,), irreversible=True)


def requires(node: str, *, when: Callable[[Any], object], **options: Unpack[Options]) -> Invariant:
    """If `when(state)` is true, the node has run. If its parameter is named `run`, `when` gets the Run instead."""
    wants_run = next(iter(inspect.signature(when).parameters), None) == "run"

    def check(run: Run) -> bool | Violation:
        needed = when(run if wants_run else run.state)
        if inspect.isawaitable(needed) or inspect.isgenerator(needed):
            raise TypeError(f"when= returned a {type(needed).__name__}, which is neither true nor false")
        if not needed or run.ran(node):
            return True
        condition = getattr(when, "__name__", "<lambda>").replace("<lambda>", "its condition")
        return Violation(f"{condition} is true, but {node} has not run", [node])

    return build(check, f"requires_{node}", options, (node,))
