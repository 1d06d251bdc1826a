"""Begins to record a loop that is being entered, under the session and the node that it belongs to."""

from collections.abc import Sequence

from otel_agents._adapters.langgraph.adapter import LoopAdapter
from otel_agents._adapters.langgraph.describe import describe
from otel_agents._adapters.langgraph.labels import labels_of
from otel_agents._adapters.langgraph.loop import EngineLoop
from otel_agents._adapters.langgraph.node_code import registers_sources
from otel_agents._guard import guard
from otel_agents._record.run import RUNNING
from otel_agents._recording.context import attempts_by_task_id, current_attempt
from otel_agents._recording.entry import OpenEntry
from otel_agents._recording.open_call import enclosing_number
from otel_agents._recording.recorder import Recorder, unfinished
from otel_agents._recording.session import sessions
from otel_agents.invariants._evaluate import is_evaluating


def adapter_for(loop: EngineLoop, lost: Sequence[str]) -> LoopAdapter | None:
    """None if the loop is not to be recorded. `lost` names what this version of LangGraph hides."""
    try:
        caller = current_attempt.get() or attempts_by_task_id.get(loop.calling_task_id)
        outlived = None
        if caller is not None and (caller.node.outcome != RUNNING or caller.recorder not in unfinished):
            caller, outlived = None, caller  # a background job that outlived the node which started it
        session = sessions.active()
        if caller is not None and session is sessions.process and not is_evaluating():
            session = caller.recorder.session
        if session is None:
            return None
        graph = loop.graph
        caller = caller if caller and caller.recorder.session is session else None
        if isinstance(caller, OpenEntry):
            with caller.recorder.guarded:
                caller.use()
        labels = labels_of(loop.config, session.settings.metadata_keys, session.policy(False))
        recorder = Recorder(session, describe(graph), loop.thread_id, caller, labels=labels)
        recorder.record.live_graph, recorder.outlived = graph, outlived
        recorder.record.registers_sources = registers_sources
        recorder.record.inside = enclosing_number(caller)
        is_after_its_request = outlived and all(each not in unfinished for each in outlived.recorder.lineage())
        if (log := recorder.processor.call_log) and loop.is_nested and not (caller or is_after_its_request):
            log.gap = "the node that called this run has ended, or is not being recorded"
        if lost:
            recorder.record.problems.append(f"this version of LangGraph hides {', '.join(lost)}")
        return LoopAdapter(loop, recorder)
    except Exception as error:
        guard.caught("recording", error)
        return None
