"""Drafts a case from a thread's checkpoints: one of its inputs, and what followed."""

import functools
import json
from itertools import pairwise
from typing import Any

from otel_agents._adapters.langgraph import engine
from otel_agents._adapters.langgraph.checkpoint_chain import (
    AnswerReader,
    called_tasks,
    chains_by_input,
    goto_from_caller,
    input_of,
    is_next_step,
    is_paused,
    lacks_delta_values,
    sends_at,
    source_of,
    state_of,
    untracked_paths,
    update_from_caller,
    was_resumed,
    woken_between,
)
from otel_agents._values.document import MISSING
from otel_agents._values.privacy import AS_SHAPE
from otel_agents._values.render import plural
from otel_agents.testing._golden.case import CaseError
from otel_agents.testing._golden.checkpoints import SavedThread, read_thread
from otel_agents.testing._golden.draft import CaseDraft
from otel_agents.testing._golden.earlier_turns import shown_by_messages


def draft_from_thread(location: str, thread_id: str, turn: int | None = None) -> CaseDraft:
    """`turn` counts the thread's inputs from 1. By default it is the last."""
    thread = read_thread(location, thread_id)
    turns = chains_by_input(thread.checkpoints)
    if not turns:
        raise CaseError(f'thread {thread_id!r} has no checkpoint with its input, as happens with durability="exit"')
    if turn is not None and not 1 <= turn <= len(turns):
        raise CaseError(
            f"thread {thread_id!r} has {len(turns)} {plural('input', len(turns))}, so there is no turn {turn}"
        )
    chain = turns[(turn or 0) - 1]
    first = chain[0]
    if input_of(first) is MISSING:
        raise CaseError(f"the checkpoints of thread {thread_id!r} do not hold its input")
    draft = CaseDraft(f"Thread {thread_id}, {first.checkpoint['ts'][:16].replace('T', ' ')} UTC", None)
    earlier = state_of(first) if first.parent_config else {}
    parts = {"input": input_of(first), "state": earlier, "resume": _answers(thread, chain, draft.notes)}
    # LangGraph saves the input whole, untracked keys included.
    untracked = tuple(("input", *path, *AS_SHAPE) for path in untracked_paths(thread.checkpoints))
    whole = thread.serializer.document(parts, untracked)
    draft.input, draft.state, draft.resume = whole["input"], whole["state"], whole["resume"]
    draft.past = shown_by_messages(draft.state) if first.parent_config else None
    if any(map(called_tasks, chain)):
        draft.notes.append("Checkpoints do not name @task calls, so there is no baseline. --accept-drift adds one.")
    elif not all(is_next_step(*pair) for pair in pairwise(chain)):
        draft.notes.append("The thread's checkpoints have gaps, so there is no baseline. --accept-drift adds one.")
    else:
        draft.baseline = [step for pair in pairwise(chain) if (step := _nodes_between(*pair))]
    if "update" in map(source_of, chain):
        draft.notes.append("The thread was edited with update_state after its input. The case does not repeat that.")
    if first.parent_config and lacks_delta_values(first):
        draft.notes.append("A DeltaChannel's earlier value is not in a checkpoint. Add it under `state` if it matters.")
    draft.paused = is_paused(chain[-1])
    draft.notes.append("Checkpoints hold no context or config. If the graph reads them, add `context` or `config`.")
    return draft


def _nodes_between(before: Any, after: Any) -> list[str]:
    if source_of(after) != "loop":
        return []
    woken = [name for name in woken_between(before, after) if not name.startswith("__")]
    return sorted([*woken, *(send.node for send in sends_at(before))])


def _gate_was_answered(saved: Any, *, step_finished: bool) -> bool:
    """A task saves its journal each time that a gate pauses it, so one that has gone on has ended or saved another."""
    writes = saved.pending_writes or ()
    paused = [json.loads(text)["task"] for _, channel, text in writes if channel == engine.JOURNAL]
    ended = {task for task, channel, _ in writes if channel not in (engine.INTERRUPT, engine.RESUME)}
    return bool(paused) and (step_finished or len(set(paused)) < len(paused) or not ended.isdisjoint(paused))


def _answers(thread: SavedThread, chain: list[Any], notes: list[str]) -> list[Any]:
    """The answers to interrupts, as a replay asks for them: by step, then by round, then in merge order."""
    answers: list[Any] = []
    reader = AnswerReader(thread.checkpoints, thread.task_paths)
    for saved, following in zip(chain, [*chain[1:], None], strict=True):
        if _gate_was_answered(saved, step_finished=following is not None):
            notes.append(
                f"A gate asked about a call, and checkpoints do not keep what it was told. Add answer "
                f"{len(answers) + 1}, and any later ones, to `resume`, or make the case from the run's trace."
            )
            break
        by_task, some_lost = reader.answers_at(saved, step_finished=following is not None)
        ranked = [
            (turn, thread.task_paths.get(task_id, ""), value)
            for task_id, values in by_task.items()
            for turn, value in enumerate(values)
        ]
        if len(by_task) > 1 and not all(map(thread.task_paths.get, by_task)):
            notes.append("This checkpointer does not record the order of parallel nodes. Check the order of `resume`.")
        given = [value for *_, value in sorted(ranked, key=lambda entry: entry[:2])]
        goto, update = goto_from_caller(saved), update_from_caller(saved)
        if goto or update:
            # One answer can go with the Command. Several need the ids of their interrupts, and so follow it.
            command = functools.partial(thread.serializer.command, goto, update)
            given = [command(resume=given[0])] if len(given) == 1 else [command(), *given]
        answers += given
        if some_lost:
            notes.append(f"LangGraph did not save answer {len(answers) + 1}. Add it, and any later ones, to `resume`.")
            break
        if following and not given and was_resumed(saved, following):
            answers.append(None)  # passes a breakpoint
    return answers
