"""A run as JSON, whole or as its decision log. Values are in their encoded form."""

import dataclasses
from typing import Any

from otel_agents._record.notes import (
    Call,
    DecisionRecord,
    EmbeddingRecord,
    InferredDecision,
    InjectedFault,
    ModelCallRecord,
    ObservationRecord,
    RetrievalRecord,
    SourceRecord,
    StoreCallRecord,
    ToolCallRecord,
    Verdict,
    true_at,
)
from otel_agents._record.progress import Progress
from otel_agents._storage.summary import RunSummary
from otel_agents._values.document import MISSING, NOT_KNOWN, TYPE, Recorded
from otel_agents._views.account import NodeAccount, RunAccount, StepAccount, VerdictAccount
from otel_agents._views.wording import iso_time, known_until

# Sizes are roughly in characters of JSON.
_BUDGET = 4_000_000
_SMALL = 256
_ITEM_SIZE = 8
_ONLY_IF_SET = ("action", "call", "call_id", "waiver")


class SizeBudget:
    """Limits the total size of values. Otherwise a list that grows at each step would be printed whole at each."""

    def __init__(self) -> None:
        self._left = _BUDGET

    def fit(self, doc: Recorded, key: str, step: int) -> Recorded:
        """A key's value after a step. Once the budget is spent, a large one is only named."""
        allowed = max(self._left, _SMALL)
        size = _size(doc, allowed)
        self._left -= size
        return doc if size <= allowed else {TYPE: "omitted", "key": key, "step": step}


def _size(doc: Recorded, limit: int) -> int:
    """Roughly its size as JSON. Counting stops once past the limit."""
    size, waiting = 0, [doc]
    while waiting and size <= limit:
        item = waiting.pop()
        if type(item) is str:
            size += len(item)
        elif type(item) in (list, dict) and (size := size + _ITEM_SIZE * len(item)) <= limit:
            waiting += item if type(item) is list else [*item, *item.values()]
    return size


def summary_json(run: RunSummary) -> dict[str, Any]:
    fields = {**run._asdict(), "start_time": iso_time(run.start_time), "end_time": iso_time(run.end_time)}
    del fields["causes"]
    fields["progress"] = _progress(run.progress, run.end_time, run.outcome)
    return _present(**fields, violated=bool(run.violations))


def _progress(progress: Progress | None, last_heard: int, outcome: str) -> Any:
    if progress is None:
        return MISSING
    seconds = (known_until(last_heard, outcome) - progress.since) / 1e9
    return {"place": progress.place, "since": iso_time(progress.since), "seconds": seconds, "stuck": progress.stuck}


def summary_of_record(run: RunAccount) -> dict[str, Any]:
    record = run.record
    return _present(
        run_id=record.id,
        trace_id=record.trace_id,
        service=record.service,
        graph=record.graph,
        agent=record.agent or None,
        run_name=record.labels.run_name or None,
        tags=record.labels.tags,
        metadata=dict(record.labels.metadata),
        usage=run.usage._asdict(),
        thread_id=record.thread_id,
        start_time=iso_time(record.start_time),
        end_time=iso_time(record.end_time),
        outcome=run.outcome,
        progress=_progress(record.progress, record.end_time, run.outcome),
        error=record.error and dataclasses.asdict(record.error),
        resumed=record.resumed,
        complete=not run.problems,
        problems=run.problems,
        violated=bool(violations := run.violations()),
        violations=violations,
    )


def run_json(run: RunAccount, budget: SizeBudget | None = None) -> dict[str, Any]:
    record, verdicts, budget = run.record, run.verdicts(), budget or SizeBudget()
    return _present(
        **summary_of_record(run),
        input=record.input,
        command=record.command,
        trajectory=[step.names for step in record.steps if step.attempts],
        entry=_with_subgraphs(run.entry, budget) if run.entry else MISSING,
        steps=[_step(step, budget) for step in run.steps()],
        hazards=[dataclasses.asdict(hazard) for _, hazard in run.hazards()],
        verdicts=[_verdict(verdict, budget) for verdict in verdicts],
    )


def decision_log(run: RunAccount) -> list[dict[str, Any]]:
    """An entry for each attempt at a node."""
    budget, entries = SizeBudget(), []
    for node in run.attempts():
        where = {"run_id": node.run.record.id, "trace_id": run.record.trace_id, "thread_id": run.record.thread_id}
        entries.append({**where, "graph": node.run.record.graph, "complete": not run.problems, **_node(node, budget)})
    return entries


def verdict_fields(verdict: Verdict) -> dict[str, Any]:
    return {name: value for name, value in dataclasses.asdict(verdict).items() if value or name not in _ONLY_IF_SET}


def _verdict(verdict: VerdictAccount, budget: SizeBudget) -> dict[str, Any]:
    reads = [_present(key=key, step=step, value=budget.fit(doc, key, step)) for key, step, doc in verdict.reads()]
    return {**verdict_fields(verdict.record), "graph": verdict.run.record.graph, "reads": reads}


def _step(step: StepAccount, budget: SizeBudget) -> dict[str, Any]:
    run, record = step
    merges = [
        {"key": merge.key, "reducer": merge.reducer, "writers": merge.writers, "overwritten": merge.overwritten}
        for merge in record.merges
    ]
    nodes = [_with_subgraphs(node, budget) for node in step.attempts()]
    patch = run.patch(run.record.timeline.all_keys(), record.number)
    return {"step": record.number, "committed": record.committed, "nodes": nodes, "merges": merges, "patch": patch}


def _with_subgraphs(node: NodeAccount, budget: SizeBudget) -> dict[str, Any]:
    return {**_node(node, budget), "subgraphs": [run_json(subgraph, budget) for subgraph in node.subgraphs()]}


def _node(account: NodeAccount, budget: SizeBudget) -> dict[str, Any]:
    node, notes = account.record, account.record.notes
    models = [note for note in notes if isinstance(note, ModelCallRecord) and not note.wrapper]
    return _present(
        step=node.step,
        node=node.name,
        agent=node.agent or None,
        attempt=node.attempt,
        outcome=node.outcome,
        start_time=iso_time(node.start_time),
        end_time=iso_time(node.end_time),
        received=_received(account, budget),
        input=account.argument,
        output=node.output,
        writes=_writes(account, budget),
        patch=account.patch(),
        next=node.next,
        error=node.error and dataclasses.asdict(node.error),
        interrupts=list(node.interrupts),
        decisions=[_decision(note) for note in notes if isinstance(note, DecisionRecord)],
        inferred_decisions=[{**_decision(n), "origin": n.origin} for n in notes if isinstance(n, InferredDecision)],
        observations=[
            {"name": note.name, "value": note.value, "as_of": true_at(note.time, note.as_of).isoformat()}
            for note in notes
            if isinstance(note, ObservationRecord)
        ],
        sources=[{"id": n.id, "text": n.value, "rejected": n.rejected} for n in notes if isinstance(n, SourceRecord)],
        model_calls=[_model_call(call, budget) for call in models if not call.refused],
        refused_model_calls=[_call(call, model=call.model) for call in models if call.refused] or MISSING,
        tool_calls=[
            _call(note, name=note.name, arguments=note.arguments, result=note.result, refused=note.refused or MISSING)
            for note in notes
            if isinstance(note, ToolCallRecord)
        ],
        retrievals=[_call(n, name=n.name, query=n.arguments) for n in notes if isinstance(n, RetrievalRecord)],
        embeddings=[_call(n, model=n.name, texts=n.arguments) for n in notes if isinstance(n, EmbeddingRecord)],
        store_calls=[
            _call(note, operation=note.name, arguments=note.arguments, result=note.result)
            for note in notes
            if isinstance(note, StoreCallRecord)
        ],
        faults=[{"kind": note.kind, "detail": note.detail} for note in notes if isinstance(note, InjectedFault)],
    )


def _decision(note: DecisionRecord | InferredDecision) -> dict[str, Any]:
    return {"choice": None, "reason": None, "rejected": [], **note.values, "confidence": note.confidence}


def _model_call(call: ModelCallRecord, budget: SizeBudget) -> dict[str, Any]:
    texts = {"prompt": call.prompt, "tools": call.tools, "replies": call.replies}
    return _call(
        call,
        model=call.model,
        input_tokens=call.input_tokens,
        output_tokens=call.output_tokens,
        cost=call.cost,
        finish_reason=call.finish_reason or None,
        **{name: budget.fit(doc, name, call.step) for name, doc in texts.items() if doc is not MISSING},
    )


def _received(node: NodeAccount, budget: SizeBudget) -> Recorded:
    if (given := node.received()) is MISSING:
        return {TYPE: NOT_KNOWN}
    if not node.got_state:
        return given
    return {key: budget.fit(doc, key, node.record.step - 1) for key, doc in given.items() if doc is not MISSING}


def _writes(node: NodeAccount, budget: SizeBudget) -> dict[str, Recorded]:
    docs = ((key, doc) for key in node.record.written_keys if (doc := node.written(key)) is not MISSING)
    return {key: doc if node.handed(key) else budget.fit(doc, key, node.record.step) for key, doc in docs}


def _call(call: Call, **fields: Any) -> dict[str, Any]:
    fields["error"] = dataclasses.asdict(call.error) if call.error else MISSING
    return _present(**fields, outcome=call.outcome, start_time=iso_time(call.time), end_time=iso_time(call.end_time))


def _present(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not MISSING}
