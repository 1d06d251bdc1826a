"""Puts together what a thread did before a resume.

Each source gives the parts that it has: this process's memory (`thread_memory`), the thread's checkpoints
(`_adapters.langgraph.checkpoint_history`), or the stored runs (`_storage.threads`).
"""

from collections.abc import Sequence

from otel_agents import _semconv as semconv
from otel_agents._record.run import History, NodeRunRecord, RunRecord, StepRecord


def join(parts: Sequence[History], *, calls_known: bool = True) -> History:
    """Joins parts into one history. They are in order, and the first begins at the thread's last fresh input."""
    cut_short = [part.cut_short for part in parts]
    return History(
        steps=tuple(step for part in parts for step in part.steps),
        input=parts[0].input,
        opening=next((part.opening for part in parts if part.opening), None),
        calls_lost=any(part.calls_lost for part in parts),
        cut_short=tuple(n for each in cut_short for n in each or ()) if calls_known and None not in cut_short else None,
        unrecorded_from=next((part.unrecorded_from for part in parts if part.unrecorded_from is not None), None),
        entries=tuple(node for part in parts for node in part.entries),
    )


def invocation(record: RunRecord, *, given_up: bool = False) -> History:
    """One invocation's part. `given_up`: an update_state followed, so the step that it stopped in starts afresh."""
    done = tuple(step for step in record.steps if step.committed and step.attempts)
    stopped = [step for step in record.steps[-1:] if not step.committed]
    last = stopped_in(stopped, given_up=given_up)
    opening = None if stopped_in_router(record) else StepRecord(record.opening_step, record.timeline)
    entries = (record.entry,) if record.entry else ()
    return History((*done, *last.steps), record.input, opening, cut_short=last.cut_short, entries=entries)


def stopped_in_router(record: RunRecord) -> bool:
    """Then its input has not become state. That takes a step number in the invocation that resumes it."""
    return record.entry is not None and record.entry.step > record.opening_step


def stopped_in(tries: Sequence[StepRecord], *, given_up: bool) -> History:
    """The part of a step that was not committed, as each invocation that stopped in it left it.

    If the step was given up, its finished nodes count as a step. Otherwise the next invocation restores them.
    """
    ran = tuple(node for step in tries for node in step.attempts if node.outcome != semconv.RESTORED)
    if given_up and tries and (finished := [node for node in tries[-1].attempts if node.completed]):
        step = tries[-1]
        return History((StepRecord(step.number, step.states, attempts=finished, hazards=step.hazards),), cut_short=ran)
    return History(cut_short=ran)


def finished_in(step: StepRecord) -> dict[str, NodeRunRecord]:
    """The attempts that completed, by task id."""
    return {node.task.id: node for node in step.nodes if node.completed}
