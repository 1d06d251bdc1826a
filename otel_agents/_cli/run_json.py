"""A run as JSON, whole or as its decision log. Values are in their encoded form."""

import dataclasses
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from otel_agents._cli.state_values import StateValues
from otel_agents._record.notes import (
    DecisionRecord,
    InjectedFault,
    ModelCallRecord,
    ObservationRecord,
    RetrievalRecord,
    SourceRecord,
    ToolCallRecord,
    Verdict,
    true_at,
)
from otel_agents._record.run import NodeRunRecord, RunRecord, StepRecord
from otel_agents._storage.summary import RunSummary
from otel_agents._values.document import MISSING


def iso_time(nanoseconds: float) -> str:
    return datetime.fromtimestamp(nanoseconds / 1e9, UTC).isoformat()


def summary_json(run: RunSummary) -> dict[str, Any]:
    fields = {**run._asdict(), "start_time": iso_time(run.start_time), "end_time": iso_time(run.end_time)}
    return {**fields, "violated": bool(run.violations)}


def run_json(record: RunRecord, values: StateValues | None = None) -> dict[str, Any]:
    values = values or StateValues()
    violations = {v.invariant: None for member in record.family() for v in member.verdicts if v.verdict == "violated"}
    problems = [problem for member in record.family() for problem in member.problems]
    return _present(
        run_id=record.id,
        trace_id=record.trace_id,
        service=record.service,
        graph=record.graph,
        thread_id=record.thread_id,
        start_time=iso_time(record.start_time),
        end_time=iso_time(record.end_time),
        outcome=record.outcome,
        error=record.error and dataclasses.asdict(record.error),
        resumed=record.resumed,
        complete=not problems,
        problems=problems,
        violated=bool(violations),
        violations=list(violations),
        input=record.input,
        command=record.command,
        trajectory=[step.names for step in record.steps if step.attempts],
        steps=[_step(record, step, values) for step in record.steps],
        hazards=[dataclasses.asdict(hazard) for hazard in record.hazards()],
        verdicts=[verdict_json(member, verdict, values) for member in record.family() for verdict in member.verdicts],
    )


def verdict_json(record: RunRecord, verdict: Verdict, values: StateValues | None = None) -> dict[str, Any]:
    values = values or StateValues()
    reads = [_present(key=key, step=step, value=values.value(record, key, step)) for key, step in verdict.reads]
    return {**dataclasses.asdict(verdict), "graph": record.graph, "reads": reads}


def decision_log(record: RunRecord) -> list[dict[str, Any]]:
    """An entry for each attempt at a node. A subgraph's follow that of the node which ran it."""
    values = StateValues()
    where = {"trace_id": record.trace_id, "thread_id": record.thread_id}
    complete = not any(member.problems for member in record.family())
    return [
        {"run_id": member.id, **where, "graph": member.graph, "complete": complete, **_node(member, node, values)}
        for member, node in attempts_in(record)
    ]


def attempts_in(record: RunRecord) -> Iterator[tuple[RunRecord, NodeRunRecord]]:
    for step in record.steps:
        for node in step.ordered_attempts():
            yield record, node
            for subgraph in node.subgraphs:
                yield from attempts_in(subgraph)


def _step(record: RunRecord, step: StepRecord, values: StateValues) -> dict[str, Any]:
    merges = [
        {"key": merge.key, "reducer": merge.reducer, "writers": merge.writers, "overwritten": merge.overwritten}
        for merge in step.merges
    ]
    nodes = [
        {**_node(record, node, values), "subgraphs": [run_json(subgraph, values) for subgraph in node.subgraphs]}
        for node in step.ordered_attempts()
    ]
    patch = values.patch(record, record.timeline.all_keys(), step.number)
    return {"step": step.number, "committed": step.committed, "nodes": nodes, "merges": merges, "patch": patch}


def _node(record: RunRecord, node: NodeRunRecord, values: StateValues) -> dict[str, Any]:
    handed, notes = dict(node.write_values), node.notes
    return _present(
        step=node.step,
        node=node.name,
        attempt=node.attempt,
        outcome=node.outcome,
        start_time=iso_time(node.start_time),
        end_time=iso_time(node.end_time),
        received=values.received(record, node),
        input=node.task.input,
        output=node.output,
        writes=_present(
            **{key: handed[key] if key in handed else values.value(record, key, node.step) for key in node.written_keys}
        ),
        patch=values.patch(record, [key for key in node.written_keys if key not in handed], node.step),
        next=node.next,
        error=node.error and dataclasses.asdict(node.error),
        interrupts=node.interrupts,
        decisions=[
            {"choice": None, "reason": None, "rejected": [], **note.values, "confidence": note.confidence}
            for note in notes
            if isinstance(note, DecisionRecord)
        ],
        observations=[
            {"name": note.name, "value": note.value, "as_of": true_at(note.time, note.as_of).isoformat()}
            for note in notes
            if isinstance(note, ObservationRecord)
        ],
        sources=[{"id": n.id, "text": n.value, "rejected": n.rejected} for n in notes if isinstance(n, SourceRecord)],
        model_calls=[
            _call(note, model=note.model, input_tokens=note.input_tokens, output_tokens=note.output_tokens)
            for note in notes
            if isinstance(note, ModelCallRecord)
        ],
        tool_calls=[
            _call(note, name=note.name, arguments=note.arguments, result=note.result)
            for note in notes
            if isinstance(note, ToolCallRecord)
        ],
        retrievals=[_call(n, name=n.name, query=n.arguments) for n in notes if isinstance(n, RetrievalRecord)],
        faults=[{"kind": note.kind, "detail": note.detail} for note in notes if isinstance(note, InjectedFault)],
    )


def _call(call: ModelCallRecord | ToolCallRecord | RetrievalRecord, **fields: Any) -> dict[str, Any]:
    return _present(**fields, outcome=call.outcome, start_time=iso_time(call.time), end_time=iso_time(call.end_time))


def _present(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not MISSING}
