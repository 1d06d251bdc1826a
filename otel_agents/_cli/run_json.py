"""A run as JSON, whole or as its decision log. Values are in their encoded form."""

import dataclasses
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from otel_agents._cli.state_values import StateValues
from otel_agents._model.calls import Retrieval
from otel_agents._model.log import RunLog
from otel_agents._model.notes import Decision, Fault, ModelCall, Observation, Source, ToolCall, Verdict
from otel_agents._model.steps import NodeRun, Step
from otel_agents._state.document import MISSING
from otel_agents._storage.summary import RunSummary


def iso_time(nanoseconds: float) -> str:
    return datetime.fromtimestamp(nanoseconds / 1e9, UTC).isoformat()


def summary_json(run: RunSummary) -> dict[str, Any]:
    fields = {**run._asdict(), "start_time": iso_time(run.start_time), "end_time": iso_time(run.end_time)}
    return {**fields, "violated": bool(run.violations)}


def run_json(log: RunLog, values: StateValues | None = None) -> dict[str, Any]:
    values = values or StateValues()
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
        steps=[_step(log, step, values) for step in log.steps],
        hazards=[dataclasses.asdict(hazard) for hazard in log.hazards()],
        verdicts=[verdict_json(member, verdict, values) for member in log.family() for verdict in member.verdicts],
    )


def verdict_json(log: RunLog, verdict: Verdict, values: StateValues | None = None) -> dict[str, Any]:
    values = values or StateValues()
    reads = [_present(key=key, step=step, value=values.value(log, key, step)) for key, step in verdict.reads]
    return {**dataclasses.asdict(verdict), "graph": log.graph, "reads": reads}


def decision_log(log: RunLog) -> list[dict[str, Any]]:
    """An entry for each attempt at a node. A subgraph's follow that of the node which ran it."""
    values = StateValues()
    where = {"trace_id": log.trace_id, "thread_id": log.thread_id}
    complete = not any(member.problems for member in log.family())
    return [
        {"run_id": member.id, **where, "graph": member.graph, "complete": complete, **_node(member, node, values)}
        for member, node in attempts_in(log)
    ]


def attempts_in(log: RunLog) -> Iterator[tuple[RunLog, NodeRun]]:
    for step in log.steps:
        for node in step._in_order():
            yield log, node
            for subgraph in node._subgraphs:
                yield from attempts_in(subgraph)


def _step(log: RunLog, step: Step, values: StateValues) -> dict[str, Any]:
    merges = [
        {"key": merge.key, "reducer": merge.reducer, "writers": merge.writers, "overwritten": merge.overwritten}
        for merge in step.merges
    ]
    nodes = [
        {**_node(log, node, values), "subgraphs": [run_json(subgraph, values) for subgraph in node._subgraphs]}
        for node in step._in_order()
    ]
    patch = values.patch(log, log.timeline.all_keys(), step.number)
    return {"step": step.number, "committed": step.committed, "nodes": nodes, "merges": merges, "patch": patch}


def _node(log: RunLog, node: NodeRun, values: StateValues) -> dict[str, Any]:
    handed, notes = dict(node._write_docs), node._notes
    return _present(
        step=node.step,
        node=node.name,
        attempt=node.attempt,
        outcome=node.outcome,
        start_time=iso_time(node.start_time),
        end_time=iso_time(node.end_time),
        received=values.received(log, node),
        input=node.task._input,
        output=node._output,
        writes=_present(
            **{key: handed[key] if key in handed else values.value(log, key, node.step) for key in node._written}
        ),
        patch=values.patch(log, [key for key in node._written if key not in handed], node.step),
        next=node.next,
        error=node.error and dataclasses.asdict(node.error),
        interrupts=node._interrupts,
        decisions=[
            {"choice": None, "reason": None, "rejected": [], **note._docs, "confidence": note.confidence}
            for note in notes
            if isinstance(note, Decision)
        ],
        observations=[
            {"name": note.name, "value": note._doc, "as_of": note.as_of.isoformat()}
            for note in notes
            if isinstance(note, Observation)
        ],
        sources=[{"id": n.id, "text": n._doc, "rejected": n.rejected} for n in notes if isinstance(n, Source)],
        model_calls=[
            _call(note, model=note.model, input_tokens=note.input_tokens, output_tokens=note.output_tokens)
            for note in notes
            if isinstance(note, ModelCall)
        ],
        tool_calls=[
            _call(note, name=note.name, arguments=note._arguments, result=note._result)
            for note in notes
            if isinstance(note, ToolCall)
        ],
        retrievals=[_call(n, name=n.name, query=n._arguments) for n in notes if isinstance(n, Retrieval)],
        faults=[{"kind": note.kind, "detail": note.detail} for note in notes if isinstance(note, Fault)],
    )


def _call(call: ModelCall | ToolCall | Retrieval, **fields: Any) -> dict[str, Any]:
    return _present(**fields, outcome=call.outcome, start_time=iso_time(call.time), end_time=iso_time(call.end_time))


def _present(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not MISSING}
