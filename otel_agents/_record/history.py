"""Puts together what a thread did before a resume.

Each source gives the parts that it has: this process's memory (`thread_memory`), the thread's checkpoints
(`_adapters.langgraph.checkpoint_history`), or the stored runs (`_storage.threads`).
"""

from collections.abc import Sequence

from otel_agents import _semconv as semconv
from otel_agents._record.growing_list import as_growing
from otel_agents._record.notes import ModelCallRecord
from otel_agents._record.run import History, NodeRunRecord, RunRecord, StepRecord
from otel_agents._record.shared_values import SharedValues
from otel_agents._record.step_index import runs_under_way


def join(parts: Sequence[History], *, calls_known: bool = True) -> History:
    """Joins parts into one history. They are in order, and the first begins at the thread's last fresh input."""
    return extended(History(input=parts[0].input), parts, calls_known=calls_known)


def extended(history: History, parts: Sequence[History], *, calls_known: bool = True) -> History:
    """The history with further parts. It costs only what they add, since the two share the rest."""
    steps = [step for part in parts for step in part.steps]
    stopped = [node for part in parts for node in part.cut_short or ()]
    entries = [node for part in parts for node in part.entries]
    every = (history, *parts)
    calls_known &= all(part.cut_short is not None for part in every)
    added = (*entries, *stopped, *(node for step in steps for node in step.attempts))
    return History(
        steps=as_growing(history.steps).plus(steps),
        input=history.input,
        opening=next((part.opening for part in every if part.opening), None),
        calls_lost=any(part.calls_lost for part in every),
        cut_short=as_growing(history.cut_short or ()).plus(stopped) if calls_known else None,
        unrecorded_from=next((part.unrecorded_from for part in every if part.unrecorded_from is not None), None),
        entries=(*history.entries, *entries),
        under_way=(*(run for run in history.under_way if not run.end_time), *runs_under_way(added)),
    )


def invocation(record: RunRecord, *, given_up: bool = False) -> History:
    """One invocation's part. `given_up`: an update_state followed, so the step that it stopped in starts afresh."""
    done = tuple(step for step in record.steps if step.committed and step.attempts)
    stopped = [step for step in record.steps[-1:] if not step.committed]
    last = stopped_in(stopped, given_up=given_up)
    opening = None if stopped_in_router(record) else StepRecord(record.opening_step, record.timeline)
    entries = (record.entry,) if record.entry else ()
    return History((*done, *last.steps), record.input, opening, cut_short=last.cut_short, entries=entries)


def shrink(record: RunRecord, values: SharedValues) -> None:
    """Makes a run that is over share with the thread's others whatever may hold the whole chat. It reads as before."""
    for run in (run for run in record.family() if run.end_time):
        _shrink(run, values, run.calling_node.name if run.calling_node else "")


def _shrink(run: RunRecord, values: SharedValues, caller: str) -> None:
    run.timeline.pack(lambda key, doc: values.pack((caller, "state", key), doc))
    run.input = values.share((caller, "input"), run.input)
    for node in run.all_attempts():
        place = caller, node.name
        node.task.input = values.share((place, "input"), node.task.input)
        node.write_values = [(key, values.share((place, "write", key), doc)) for key, doc in node.write_values]
        for call in (note for note in node.notes if isinstance(note, ModelCallRecord)):
            call.prompt = values.share((place, "prompt"), call.prompt)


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
