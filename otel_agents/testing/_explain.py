"""A run and its verdicts in plain text, for a failed test."""

from collections.abc import Iterable, Iterator, Sequence

from otel_agents._model.run import Run, unwrap
from otel_agents._record.notes import Verdict
from otel_agents._record.run import NodeRunRecord, StepRecord
from otel_agents._values.document import MISSING
from otel_agents._values.render import brief, plural
from otel_agents._values.unknown import UnknownValue
from otel_agents.testing._recorded_run import invocations
from otel_agents.testing._redactor import RunRedactor

_MAX_WRITES = 12
_MAX_LENGTH = 240


def path_text(steps: Iterable[Sequence[str]]) -> str:
    return " > ".join(step[0] if len(step) == 1 else f"[{', '.join(step)}]" for step in steps) or "(no node ran)"


def _steps_of(run: Run) -> Sequence[StepRecord]:
    """If the thread's history is not known, only the steps that this process saw."""
    try:
        return unwrap(run).steps
    except UnknownValue:
        return [step for record in invocations(run) for step in record.steps if step.attempts]


def trajectory_of(run: Run) -> list[tuple[str, ...]]:
    return [step.names for step in _steps_of(run)]


def writes_behind(run: Run, verdict: Verdict, redactor: RunRedactor) -> list[str]:
    """The writes that made the values which the rule read, and those of the nodes that it names."""
    steps = _steps_of(run)
    found: dict[tuple[NodeRunRecord, str], None] = {}
    for key, read_at in verdict.reads:
        for step in reversed([step for step in steps if step.number <= read_at and step.committed]):
            writers = [node for node in step.nodes if key in node.written_keys]
            found.update(((node, key), None) for node in writers)
            if writers and key not in unwrap(run).record.reducer_keys:
                break
    if not found:
        named = (node for step in steps for node in step.nodes if node.name in verdict.nodes)
        found = {(node, key): None for node in named for key in node.written_keys}
    ordered = sorted(found, key=lambda write: write[0].step)
    lines = [
        f"step {node.step}: {node.name} wrote {key} = {_written(node, key, redactor)}"
        for node, key in ordered[-_MAX_WRITES:]
    ]
    more = len(ordered) - _MAX_WRITES
    return lines if more <= 0 else [f"({more} earlier {plural('write', more)})", *lines]


def call_behind(verdict: Verdict, redactor: RunRedactor) -> list[str]:
    """The call that was judged and what its gate did, if there is either."""
    parts = [f"call of {verdict.call}" + (verdict.call_id and f" (id {verdict.call_id})")] if verdict.call else []
    parts += filter(None, (verdict.action, verdict.waiver))
    return [redactor.text(": ".join(parts))] if parts else []


def explain(run: Run, verdicts: Iterable[Verdict] = ()) -> Iterator[str]:
    redactor = RunRedactor(run)
    for verdict in verdicts:
        yield f"{verdict.invariant} {verdict.verdict} in step {verdict.step}: {redactor.text(verdict.message)}"
        yield from (f"  {line}" for line in (*call_behind(verdict, redactor), *writes_behind(run, verdict, redactor)))
    yield f"trajectory: {path_text(trajectory_of(run))}"
    if faults := getattr(run, "faults", ()):
        yield f"faults: {', '.join(dict.fromkeys(map(str, faults)))}"
    if error := unwrap(run).record.error:
        yield f"error: {error.type}: {redactor.text(error.message)}"
    elif run.outcome != "ok":
        yield f"outcome: {run.outcome}"


def _written(node: NodeRunRecord, key: str, redactor: RunRedactor) -> str:
    try:
        doc = dict(node.write_values).get(key, node.task.states.doc(key, node.step))
    except UnknownValue:
        doc = MISSING
    if node.writes_lost or doc is MISSING:
        return "(not recorded)"
    return brief(redactor.encode(doc, key), _MAX_LENGTH, python=True)
