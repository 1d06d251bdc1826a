"""A run as JSON. Values are in their encoded form."""

import dataclasses
from datetime import UTC, datetime
from typing import Any

from otel_agents._model.log import RunLog
from otel_agents._model.notes import Decision, Fault, Observation, Source, Verdict
from otel_agents._model.steps import NodeRun, Step
from otel_agents._state.document import MISSING
from otel_agents._storage.summary import RunSummary


def iso_time(nanoseconds: float) -> str:
    return datetime.fromtimestamp(nanoseconds / 1e9, UTC).isoformat()


def summary_json(run: RunSummary) -> dict[str, Any]:
    fields = {**run._asdict(), "start_time": iso_time(run.start_time), "end_time": iso_time(run.end_time)}
    return {**fields, "violated": bool(run.violations)}


def run_json(log: RunLog) -> dict[str, Any]:
    violations = {v.invariant: None for member in log.family() for v in member.verdicts if v.verdict == "violated"}
    problems = [problem for member in log.family() for problem in member.problems]
    return _present(
        run_id=log.id,
        trace_id=log.trace_id,
        service=log.service,
        graph=log.graph,
        thread_id=log.thread_id,
        start_time=iso_time(log.start_time),
        end_time=iso_time(log.end_time),
        outcome=log.outcome,
        error=log.error and dataclasses.asdict(log.error),
        resumed=log.resumed,
        complete=not problems,
        problems=problems,
        violated=bool(violations),
        violations=list(violations),
        input=log.input,
        command=log.command,
        trajectory=[step.names for step in log.steps if step.attempts],
        steps=[_step(log, step) for step in log.steps],
        hazards=[dataclasses.asdict(hazard) for hazard in log.hazards()],
        verdicts=[verdict_json(member, verdict) for member in log.family() for verdict in member.verdicts],
    )


def verdict_json(log: RunLog, verdict: Verdict) -> dict[str, Any]:
    reads = [_present(key=key, step=step, value=log.recorded(key, step)) for key, step in verdict.reads]
    return {**dataclasses.asdict(verdict), "graph": log.graph, "reads": reads}


def _step(log: RunLog, step: Step) -> dict[str, Any]:
    merges = [
        {"key": merge.key, "reducer": merge.reducer, "writers": merge.writers, "overwritten": merge.overwritten}
        for merge in step.merges
    ]
    nodes = [_node(log, node) for node in step._in_order()]
    return {"step": step.number, "committed": step.committed, "nodes": nodes, "merges": merges}


def _node(log: RunLog, node: NodeRun) -> dict[str, Any]:
    handed, notes = dict(node._write_docs), node._notes
    return _present(
        node=node.name,
        attempt=node.attempt,
        outcome=node.outcome,
        start_time=iso_time(node.start_time),
        end_time=iso_time(node.end_time),
        input=node.task._input,
        output=node._output,
        writes=_present(
            **{key: handed[key] if key in handed else log.recorded(key, node.step) for key in node._written}
        ),
        next=node.next,
        error=node.error and dataclasses.asdict(node.error),
        interrupts=node._interrupts,
        decisions=[{**note._docs, "confidence": note.confidence} for note in notes if isinstance(note, Decision)],
        observations=[
            {"name": note.name, "value": note._doc, "as_of": note.as_of.isoformat()}
            for note in notes
            if isinstance(note, Observation)
        ],
        sources=[{"id": n.id, "text": n._doc, "rejected": n.rejected} for n in notes if isinstance(n, Source)],
        faults=[{"kind": note.kind, "detail": note.detail} for note in notes if isinstance(note, Fault)],
        subgraphs=[run_json(subgraph) for subgraph in node._subgraphs],
    )


def _present(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not MISSING}
