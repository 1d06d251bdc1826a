"""Copies of attempts, calls and runs as they stood at a time when they had not ended."""

import dataclasses

from otel_agents._record.notes import InferredDecision, ModelCallRecord, NoteRecord, ToolCallRecord
from otel_agents._record.run import RUNNING, NodeRunRecord, RunRecord, StepRecord


def still_running(node: NodeRunRecord, clock: int, *, deep: bool) -> NodeRunRecord:
    begun = [record for record in node.subgraphs[:] if record.start_time <= clock]
    notes = [note for note in node.notes[:] if note.time <= clock and type(note) is not InferredDecision]
    return NodeRunRecord(
        node.task,
        node.attempt,
        start_time=node.start_time,
        span_id=node.span_id,
        agent=node.agent,
        caller=node.caller,
        notes=[as_it_stood(note, clock) for note in notes] if deep else notes,
        subgraphs=[
            record if 0 < record.end_time <= clock else _up_to(record, clock)
            for record in begun
            if deep or 0 < record.end_time <= clock
        ],
    )


def as_it_stood(note: NoteRecord, clock: int) -> NoteRecord:
    """A call that ended later, such as the one that holds the sub-agent, was still running."""
    if isinstance(note, ModelCallRecord) and note.end_time > clock:
        begun = ModelCallRecord(note.node, note.step, note.time, note.model, RUNNING, 0, agent=note.agent)
        begun.wrapper, begun.refused, begun.prompt, begun.tools = note.wrapper, note.refused, note.prompt, note.tools
        return begun
    if isinstance(note, ToolCallRecord) and note.end_time > clock:
        return dataclasses.replace(note, outcome=RUNNING, end_time=0, result=None, error=None)
    return note


def _up_to(record: RunRecord, clock: int) -> RunRecord:
    """A subgraph's run that was under way, as it stood then."""
    steps = []
    for step in record.steps[:]:
        begun = [node for node in step.attempts[:] if node.start_time <= clock]
        if all(0 < node.end_time <= clock for node in begun):
            steps += [step] if begun else []
        else:
            seen = [node if 0 < node.end_time <= clock else still_running(node, clock, deep=True) for node in begun]
            steps.append(StepRecord(step.number, step.states, step.tasks, seen))
    if (entry := record.entry) and not 0 < entry.end_time <= clock:
        entry = still_running(entry, clock, deep=True)
    return dataclasses.replace(record, steps=steps, entry=entry, outcome=RUNNING, end_time=0)
