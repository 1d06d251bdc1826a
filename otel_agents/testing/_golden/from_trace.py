"""Drafts a case from the stored invocations of one run."""

import collections
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any

from langgraph.constants import END

from otel_agents import _semconv as semconv
from otel_agents._adapters.langgraph.checkpoint_chain import interrupt_id
from otel_agents._adapters.task_journal import APPROVE, QUESTION_PREFIX
from otel_agents._record.call_log import calls_made_in
from otel_agents._record.notes import AgentCall, ToolCallRecord
from otel_agents._record.run import NodeRunRecord, RunRecord
from otel_agents._record.turns import earlier_turns
from otel_agents._recording.call_gates import THEY_SAID
from otel_agents._storage.source import RunSource
from otel_agents._storage.summary import RunFilter
from otel_agents._values.document import CLASS, MISSING, RECORDS, TYPE, Recorded, members, type_of
from otel_agents.testing._golden.case import CaseError
from otel_agents.testing._golden.draft import CaseDraft
from otel_agents.testing._waiting import Asker, waiting_in

_MAX_LATER = 1000


def invocations_around(source: RunSource, reference: str) -> list[RunRecord]:
    """The named run, with the invocations that it resumed and those that resumed it, oldest first."""
    record = source.find(reference)
    if record.thread_id is not None and record.outcome != semconv.OK:
        later = RunFilter(graph=record.graph, thread_id=record.thread_id, since=record.start_time)
        for candidate in map(source.load, source.runs(_MAX_LATER, later)):
            if any(each.id == record.id for each in source.earlier(candidate)):
                return [*source.earlier(candidate), candidate]
    return [*source.earlier(record), record]


def draft_from_trace(records: Sequence[RunRecord]) -> CaseDraft:
    """`records` are the run's invocations, oldest first."""
    first, last = records[0], records[-1]
    hint = f"--checkpoints DATABASE --thread {first.thread_id or 'ID'}"
    if first.resumed:
        raise CaseError(f"run {last.id} was resumed, and the trace of its start is not at hand; try {hint}")
    if problem := next((record.problems[0] for record in records if record.problems), None):
        raise CaseError(f"run {last.id} is incomplete: {problem}; try {hint}")
    if first.input is MISSING and first.command is MISSING:
        raise CaseError(f"the input of run {last.id} was not recorded; try {hint}")
    day = datetime.fromtimestamp(first.start_time / 1e9, UTC)
    notes: list[str] = []
    draft = CaseDraft(
        f"Run {last.id} of {last.graph}, {day:%Y-%m-%d %H:%M} UTC",
        _command(first.command) if first.input is MISSING else first.input,
        context=first.context,
        resume=_answers(records, notes),
        baseline=_path_of(records),
        notes=notes,
        thread_hint=hint,
    )
    if first.checkpoint_start:
        _add_earlier_state(draft, first)
        draft.past = earlier_turns(first)
    if any(later.checkpoint_start != earlier.checkpoint_end for earlier, later in pairwise(records)):
        draft.notes.append(
            "The thread was edited with update_state while it was paused. The case does not repeat that."
        )
    if any(map(_is_keyed_by_interrupt_ids, draft.resume)):
        draft.notes.append(
            "An answer in `resume` is under an interrupt's id, which a replay lacks. Keep only its value."
        )
    draft.paused = last.outcome == semconv.INTERRUPTED
    verdicts = [verdict for record in records for member in record.family() for verdict in member.verdicts]
    if last.error or any(verdict.verdict == semconv.VERDICT_VIOLATED for verdict in verdicts):
        draft.notes.append("The baseline is the incident's own path. Once it is fixed, replay with --accept-drift.")
    if any(verdict.action not in ("", semconv.ACTION_RAISED) for verdict in verdicts):
        draft.notes.append("A gate acted on a rule that did not hold. If the case should pass so, set expect.may_stop.")
    if waived := next((verdict.invariant for verdict in verdicts if verdict.action == semconv.ACTION_WAIVED), None):
        draft.notes.append(f"{waived} was waived. A replay repeats that only if the graph's own code calls `waive`.")
    return draft


def _path_of(records: Sequence[RunRecord]) -> list[list[str]]:
    """A step that was paused and taken up again counts once."""
    steps = {step.number: step for record in records for step in record.steps if step.attempts}
    return [list(step.names) for step in steps.values()]


def _command(parts: Any) -> Recorded:
    # `parts` comes last, so that a marker for a cut command keeps its "$type" and is refused.
    return {TYPE: "dataclass", CLASS: "Command", **parts}


def _is_keyed_by_interrupt_ids(answer: Recorded) -> bool:
    return isinstance(answer, dict) and bool(answer) and all(re.fullmatch("[0-9a-f]{32}", key) for key in answer)


def _add_earlier_state(draft: CaseDraft, record: RunRecord) -> None:
    """A trace starts after the input was merged. For a key with a reducer, that merged value becomes the input."""
    opening = {key: record.recorded(key, record.opening_step) for key in record.timeline.keys(record.opening_step)}
    keyed = isinstance(draft.input, dict) and type_of(draft.input) in (None, *RECORDS)
    given = members(draft.input) if keyed else {}
    draft.state = {key: doc for key, doc in opening.items() if key not in given and key != END}
    if whole := {key: opening[key] for key in given if key in record.reducer_keys and key in opening}:
        draft.input = dict(draft.input, **whole)
        draft.notes.append(f"The thread had earlier turns, so the case's input holds their {', '.join(whole)} too.")


def _answers(records: Sequence[RunRecord], notes: list[str]) -> list[Recorded]:
    """The answers to interrupts, as a replay asks for them: by step, then by round, then in merge order."""
    found: list[tuple[tuple[Any, ...], Recorded]] = []
    rounds: collections.Counter[Asker] = collections.Counter()
    # The round of a replay in which each waiting task asks, and the next round under each task of the top graph.
    turns: dict[Asker, int] = {}
    next_turns: collections.Counter[tuple[Any, ...]] = collections.Counter()
    for before, record in pairwise(records):
        parts = {} if record.command is MISSING else dict(record.command)
        waiting = dict(waiting_in(before))
        if parts.keys() != {"resume"} or not waiting:
            if parts or (before.outcome == semconv.INTERRUPTED and not waiting):
                found.append(((record.opening_step + 1, len(found), ()), _command(parts) if parts else None))
            continue
        answer = parts["resume"]
        ids = {interrupt_id(*asker, count): asker for asker in waiting for count in {0, rounds[asker]}}
        step = record.opening_step + 1
        for asker, (place, _) in waiting.items():
            turns.setdefault(asker, next_turns[step, *place[:2]])
        keyed = answer if _is_keyed_by_interrupt_ids(answer) else {}
        if to_gates := {key: item for key, item in keyed.items() if key.startswith(QUESTION_PREFIX)}:
            paused = {asker: node for asker, (_, node) in waiting.items()}
            if (placed := _askers_of(to_gates, paused, record)) is None:
                notes.append(
                    f"The trace does not say which call each answer in step {step} was for. "
                    "Add those, and any later ones, to `resume`."
                )
                found = [pair for pair in found if pair[0][0] < step]
                break
            ids.update(placed)
            answer = {key: item for key, item in answer.items() if key in ids}
            if not answer:
                continue
        by_id = isinstance(answer, dict) and answer and answer.keys() <= ids.keys()
        given = [(ids[key], item) for key, item in answer.items()] if by_id else [(next(iter(waiting)), answer)]
        for asker, value in given:
            turn, place = turns[asker] if by_id else len(found), waiting[asker].place
            found.append(((step, turn, place), value))
            turns[asker], next_turns[step, *place[:2]] = turn + 1, max(turn + 1, next_turns[step, *place[:2]])
            rounds[asker] += 1
    return [answer for _, answer in sorted(found, key=lambda pair: pair[0])]


def _askers_of(
    answers: Mapping[str, Recorded], waiting: Mapping[Asker, NodeRunRecord], resumed: RunRecord
) -> dict[str, Asker] | None:
    """The task that each answer to a gate was for, by the answer's id. None if that cannot be told.

    A trace has the answers by id and the questions without, so this goes by what became of each call. Equal answers
    may be swapped, which does no harm. One that no call took, as when it is delivered twice, is left out.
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
