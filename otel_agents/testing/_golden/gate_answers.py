"""Tells which paused call each answer to a gate was for. A trace has the answers by id, and the questions without."""

from collections.abc import Mapping
from typing import Any, TypeVar

from otel_agents import _semconv as semconv
from otel_agents._adapters.task_journal import APPROVE, QUESTION_PREFIX
from otel_agents._record.call_log import calls_made_in
from otel_agents._record.notes import AgentCall, ToolCallRecord
from otel_agents._record.run import NodeRunRecord, RunRecord
from otel_agents._recording.call_gates import THEY_SAID
from otel_agents._values.document import Recorded

_T = TypeVar("_T")


def for_gates(answers: Mapping[str, Recorded]) -> dict[str, Recorded]:
    return {key: answer for key, answer in answers.items() if key.startswith(QUESTION_PREFIX)}


def askers_of(
    answers: Mapping[str, Recorded], waiting: Mapping[_T, NodeRunRecord], resumed: RunRecord
) -> dict[str, _T] | None:
    """By each answer's id, the task that it was for, going by what became of its call. None if that does not tell.

    Equal answers may change places. An answer that no call took, as when one is delivered twice, is left out.
    """
    again: dict[str, list[AgentCall]] = {}
    for placed in calls_made_in(resumed):
        again.setdefault(placed.path[-1].task.id, []).append(placed.call)
    approvals = [key for key, answer in answers.items() if answer == APPROVE]
    refusals = [key for key in answers if key not in approvals]
    found = {}
    for asker, node in waiting.items():
        if not any(isinstance(note, AgentCall) and _is_asked(note) for note in node.notes):
            continue
        if (call := _same_call(node.interrupts[0], again.get(node.task.id, []))) is None:
            return None
        if _is_asked(call):
            continue
        keys = refusals if call.refused else approvals
        if any(answers[key] != answers[keys[0]] for key in keys):
            keys = [key for key in keys if _was_told(call, answers[key], resumed)]
        if not keys:
            return None
        found[key := keys[0]] = asker
        (refusals if call.refused else approvals).remove(key)
    return found


def _is_asked(call: AgentCall) -> bool:
    return call.refused and call.outcome == semconv.INTERRUPTED


def _same_call(question: Any, calls: list[AgentCall]) -> AgentCall | None:
    """An id that the task's own code gave the call is another when the task runs again."""
    shown = question.get("call") if type(question) is dict else None
    if type(shown) is not dict:
        return None
    named = [call for call in calls if call.name == shown.get("name")]
    tools = [call for call in named if isinstance(call, ToolCallRecord)]
    by_id = [call for call in tools if call.id and call.id == shown.get("id")]
    alike = [call for call in tools if call.arguments == shown.get("args")] if tools else named
    return next(iter(by_id or alike), None)


def _was_told(call: AgentCall, answer: Recorded, resumed: RunRecord) -> bool:
    """Whether the result that the model got for this call quotes that answer."""
    if not (isinstance(call, ToolCallRecord) and type(answer) is str):
        return False
    nodes = (placed.path[-1] for placed in calls_made_in(resumed) if placed.call is call)
    written = (doc for node in nodes for _, doc in node.write_values)
    messages = (each for doc in written for each in (doc if type(doc) is list else [doc]) if type(each) is dict)
    results = (each.get("content") for each in messages if each.get("tool_call_id") == call.id)
    return any(type(text) is str and text.endswith(THEY_SAID + answer) for text in results)
