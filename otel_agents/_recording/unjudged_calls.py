"""Deals with a call that no running attempt is known to have made. A gated one cannot be judged, and is stopped."""

import threading
from collections.abc import Iterable, Sequence

from otel_agents._guard import logger
from otel_agents._record.run import RUNNING
from otel_agents._recording.context import current_attempt, current_pipeline
from otel_agents._recording.recorder import Recorder, unfinished
from otel_agents._recording.session import sessions
from otel_agents.invariants._call_judge import due_before, judged_run
from otel_agents.invariants._gates import unjudged_call
from otel_agents.invariants._rule import Invariant, traits
from otel_agents.invariants._waivers import waiver_of


def gates_on(recorder: Recorder, tool: str | None) -> list[Invariant]:
    """The gates on a call of this tool, or with None of a model, in this run."""
    runs = recorder.record.lineage()
    return [gate for gate in due_before(recorder.processor.gates, tool) if judged_run(gate, runs)]


def refuse_unjudged(tool: str | None, tasks: Sequence[tuple[str, str]], why: str = "") -> None:
    """Raises if the call may belong to a request that has a gate on it.

    `tasks` are the (node, task id) pairs in its config. `why` is needed only if an attempt is running.
    """
    attempt, session = current_attempt.get(), sessions.active()
    recorder = attempt.recorder if attempt else _running(tasks[0][1]) if tasks else None
    if recorder:
        *_, top = recorder.lineage()
        # A job that goes on after the request is no part of what the request spends.
        gates = gates_on(recorder, tool) if top in unfinished else _but_budgets(gates_on(recorder, tool))
        why = why or "the node that makes it has ended, or is not being recorded"
    elif session is None:
        return
    elif tasks:
        gates, why = _but_budgets(due_before(session.gates(), tool)), "the node that makes it is not running here"
    elif current_pipeline.get() is not None:
        gates, why = due_before(session.gates(), tool), "it is made in a pipeline's own code, and not in an agent"
    elif tool is not None and threading.current_thread() is not threading.main_thread():
        under_way = (each for each in unfinished.copy() if each.processor.call_rules)
        gates = _but_budgets(dict.fromkeys(gate for each in under_way for gate in gates_on(each, tool)))
        why = "it is made in a thread that knows of no run, while one is under way. Give it the node's config"
    else:
        return
    for gate in filter(waiver_of, gates):
        logger.warning("otel-agents: %s was waived for a call that no trace shows: %r", gate.name, waiver_of(gate))
    if stop := unjudged_call([gate for gate in gates if not waiver_of(gate)], tool or "a model", why):
        if recorder and recorder in unfinished:
            recorder.processor.refuse(stop)
        raise stop


def note_unplaced_model_call() -> None:
    """A node's own thread may lack our context. `audit` must then not take the model's words for the node's."""
    if current_attempt.get() is None and threading.current_thread() is not threading.main_thread():
        for recorder in unfinished.copy():
            for node in (node for step in recorder.record.steps[-1:] for node in step.attempts[:]):
                node.unplaced_model_call |= node.outcome == RUNNING


def _but_budgets(gates: Iterable[Invariant]) -> list[Invariant]:
    return [gate for gate in gates if not traits(gate).is_budget]


def _running(task_id: str) -> Recorder | None:
    """The run under way that has, or had, this task."""
    for recorder in unfinished.copy():
        if recorder.processor.call_rules and any(t.id == task_id for s in recorder.record.steps[:] for t in s.tasks):
            return recorder
    return None
