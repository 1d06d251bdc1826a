"""A run and its verdicts in plain text, for a failed test."""

import reprlib
from collections.abc import Iterable, Iterator, Sequence

from otel_agents._model.notes import Verdict
from otel_agents._model.run import Run
from otel_agents._model.steps import NodeRun, Step
from otel_agents._state.unknown import UnknownValue
from otel_agents.testing._recorded_run import invocations

_MAX_WRITES = 12
_short = reprlib.Repr()
_short.maxdict = _short.maxlist = 8
_short.maxstring = _short.maxother = 80


def path_text(steps: Iterable[Sequence[str]]) -> str:
    return " > ".join(step[0] if len(step) == 1 else f"[{', '.join(step)}]" for step in steps) or "(no node ran)"


def steps_of(run: Run) -> Sequence[Step]:
    try:
        return run.steps
    except UnknownValue:
        return [step for log in invocations(run) for step in log.steps if step.attempts]


def trajectory_of(run: Run) -> list[tuple[str, ...]]:
    return [step.names for step in steps_of(run)]


def verdict_text(verdict: Verdict) -> str:
    return f"{verdict.invariant} {verdict.verdict} in step {verdict.step}: {verdict.message}"


def writes_behind(run: Run, verdict: Verdict) -> list[str]:
    """The writes that made the values which the rule read, and those of the nodes that it names."""
    steps = steps_of(run)
    found: dict[tuple[NodeRun, str], None] = {}
    for key, read_at in verdict.reads:
        for step in reversed([step for step in steps if step.number <= read_at and step.committed]):
            writers = [node for node in step.nodes if key in node._written]
            found.update(((node, key), None) for node in writers)
            if writers and key not in run._log.reducer_keys:
                break
    if not found:
        named = (node for step in steps for node in step.nodes if node.name in verdict.nodes)
        found = {(node, key): None for node in named for key in node._written}
    ordered = sorted(found, key=lambda write: write[0].step)
    lines = [f"step {node.step}: {node.name} wrote {key} = {_value(node, key)}" for node, key in ordered[-_MAX_WRITES:]]
    return lines if len(ordered) <= _MAX_WRITES else [f"({len(ordered) - _MAX_WRITES} earlier writes)", *lines]


def explain(run: Run, verdicts: Iterable[Verdict] = ()) -> Iterator[str]:
    for verdict in verdicts:
        yield verdict_text(verdict)
        yield from (f"  {line}" for line in writes_behind(run, verdict))
    yield f"trajectory: {path_text(trajectory_of(run))}"
    if faults := getattr(run, "faults", ()):
        yield f"faults: {', '.join(dict.fromkeys(map(str, faults)))}"
    if error := run._log.error:
        yield f"error: {error.type}: {error.message}"
    elif run.outcome != "ok":
        yield f"outcome: {run.outcome}"


def _value(node: NodeRun, key: str) -> str:
    try:
        return _short.repr(node.writes[key])
    except (UnknownValue, KeyError):
        return "(not recorded)"
