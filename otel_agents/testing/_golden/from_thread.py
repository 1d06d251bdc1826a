"""Drafts a case from a thread's checkpoints: its last fresh input, and what followed."""

import collections
from itertools import pairwise
from typing import Any

from langgraph.types import Send

from otel_agents._adapters.langgraph import engine
from otel_agents._values.privacy import AS_SHAPE, Cursor
from otel_agents.testing._golden.case import CaseError
from otel_agents.testing._golden.checkpoints import SavedThread, read_thread
from otel_agents.testing._golden.draft import CaseDraft, interrupt_id

_RESUME, _INTERRUPT = "__resume__", "__interrupt__"
_UNADDRESSED = (engine.NULL_TASK_ID, _RESUME)


def draft_from_thread(location: str, thread_id: str, turn: int | None = None) -> CaseDraft:
    """`turn` counts the thread's inputs from 1. By default it is the last."""
    thread = read_thread(location, thread_id)
    turns = _turns(thread)
    if not turns:
        raise CaseError(f'thread {thread_id!r} has no checkpoint with its input, as happens with durability="exit"')
    if turn is not None and not 1 <= turn <= len(turns):
        raise CaseError(f"thread {thread_id!r} has {len(turns)} inputs, so there is no turn {turn}")
    chain = turns[(turn or 0) - 1]
    values = dict(chain[0].checkpoint["channel_values"])
    if engine.START not in values:
        raise CaseError(f"the checkpoints of thread {thread_id!r} do not hold its input")
    document = thread.serializer.document
    draft = CaseDraft(f"Thread {thread_id}, {chain[0].checkpoint['ts'][:16].replace('T', ' ')} UTC", None)
    earlier = {key: value for key, value in values.items() if _is_state(key)} if chain[0].parent_config else {}
    answers = _answers(thread, chain, draft.notes)
    whole = document({"input": values[engine.START], "state": earlier, "resume": answers}, _untracked_input(thread))
    draft.input, draft.state, draft.resume = whole["input"], whole["state"], whole["resume"]
    if any(channel == engine.RETURN for saved in chain for _, channel, _ in saved.pending_writes or ()):
        draft.notes.append("Checkpoints do not name @task calls, so there is no baseline. --accept-drift adds one.")
    elif not all(after.metadata["step"] == before.metadata["step"] + 1 for before, after in pairwise(chain)):
        draft.notes.append("The thread's checkpoints have gaps, so there is no baseline. --accept-drift adds one.")
    else:
        draft.baseline = [step for before, after in pairwise(chain) if (step := _nodes_between(before, after))]
    if any(saved.metadata.get("source") == "update" for saved in chain):
        draft.notes.append("The thread was edited with update_state after its input. The case does not repeat that.")
    if chain[0].parent_config and chain[0].metadata.get("counters_since_delta_snapshot"):
        draft.notes.append("A DeltaChannel's earlier value is not in a checkpoint. Add it under `state` if it matters.")
    draft.paused = _is_paused(chain[-1])
    draft.notes.append("Checkpoints hold no context or config. If the graph reads them, add `context` or `config`.")
    return draft


def _turns(thread: SavedThread) -> list[list[Any]]:
    """The newest checkpoint's ancestry, split at each input. Branches that were left behind do not count."""
    by_id = {saved.checkpoint["id"]: saved for saved in thread.checkpoints if not _namespace(saved)}
    saved = by_id.pop(max(by_id, default=""), None)
    turns: list[list[Any]] = []
    chain: list[Any] = []
    while saved:
        chain.append(saved)
        if saved.metadata.get("source") == "input":
            turns.append(chain[::-1])
            chain = []
        saved = by_id.pop(saved.parent_config["configurable"]["checkpoint_id"], None) if saved.parent_config else None
    return turns[::-1]


def _untracked_input(thread: SavedThread) -> Cursor:
    """LangGraph saves the input whole. An UntrackedValue shows as a key with a version, but no value and no write."""
    versioned: set[str] = set()
    stored: set[str] = set()
    for saved in thread.checkpoints:
        if not _namespace(saved):
            versioned.update(saved.checkpoint["channel_versions"])
            stored.update(saved.checkpoint["channel_values"], (write[1] for write in saved.pending_writes or ()))
    return tuple(("input", *AS_SHAPE) if key == "__root__" else ("input", key, *AS_SHAPE) for key in versioned - stored)


def _is_paused(saved: Any) -> bool:
    """At an interrupt, or at a breakpoint, which leaves nothing but the nodes that are due."""
    written = {channel for _, channel, _ in saved.pending_writes or ()}
    due = _sent_to(saved) or any(key.startswith("branch:to:") for key in saved.checkpoint["channel_values"])
    return _INTERRUPT in written or (bool(due) and engine.ERROR not in written)


def _namespace(saved: Any) -> str:
    return str(saved.config["configurable"].get("checkpoint_ns", ""))


def _is_state(channel: str) -> bool:
    return channel == "__previous__" or not channel.startswith(("__", "branch:", "join:", "start:"))


def _nodes_between(before: Any, after: Any) -> list[str]:
    if after.metadata.get("source") != "loop":
        return []
    old, new = before.checkpoint["versions_seen"], after.checkpoint["versions_seen"]
    woken = [name for name, seen in new.items() if seen and seen != old.get(name) and not name.startswith("__")]
    return sorted([*woken, *_sent_to(before)])


def _sent_to(saved: Any) -> list[str]:
    return [send.node for send in saved.checkpoint["channel_values"].get(engine.SENDS, ()) if isinstance(send, Send)]


def _answers(thread: SavedThread, chain: list[Any], notes: list[str]) -> list[Any]:
    """In the order in which a replay asks: by step, then round by round through the tasks in merge order."""
    answers: list[Any] = []
    inner = sorted(filter(_namespace, thread.checkpoints), key=lambda saved: saved.checkpoint["id"])
    names = {name for saved in thread.checkpoints for name in _names_in(saved)}
    for saved, following in zip(chain, [*chain[1:], None], strict=True):
        own = saved.checkpoint["id"]
        by_task: dict[str, list[Any]] = collections.defaultdict(list)
        short = []
        for holder in (saved, *(each for each in inner if each.metadata.get("parents", {}).get("") == own)):
            outer_task = _namespace(holder).partition("|")[0].partition(":")[2]
            writes = sorted(holder.pending_writes or (), key=lambda write: thread.task_paths.get(write[0], ""))
            for task_id, channel, value in writes:
                if channel == _RESUME and task_id != engine.NULL_TASK_ID:
                    by_task[outer_task or task_id] += value
                    if following and _asked_again(holder, task_id, len(value), names):
                        short.append(outer_task or task_id)
        # A task that asks several times keeps all its answers but the last, which is there only if given without an id.
        latest = [value for task_id, channel, value in saved.pending_writes or () if (task_id, channel) == _UNADDRESSED]
        if latest and by_task and (short or all(values[-1] != latest[0] for values in by_task.values())):
            by_task[short.pop() if short else list(by_task)[-1]] += latest
        ranked = [
            (turn, thread.task_paths.get(task_id, ""), value)
            for task_id, values in by_task.items()
            for turn, value in enumerate(values)
        ]
        if len(by_task) > 1 and not all(map(thread.task_paths.get, by_task)):
            notes.append("This checkpointer does not record the order of parallel nodes. Check the order of `resume`.")
        answers += [value for *_, value in sorted(ranked, key=lambda entry: entry[:2])]
        if short:
            notes.append(f"LangGraph did not save answer {len(answers) + 1}. Add it, and any later ones, to `resume`.")
            break
        if following and not ranked and _resumed_at(saved) != _resumed_at(following):
            answers.append(None)
    return answers


def _names_in(saved: Any) -> list[str]:
    return [*saved.checkpoint["versions_seen"], *_sent_to(saved)]


def _asked_again(saved: Any, task_id: str, answered: int, names: set[str]) -> bool:
    asked = (value for task, channel, value in saved.pending_writes if (task, channel) == (task_id, _INTERRUPT))
    ids = {each.get("id") for interrupts in asked for each in interrupts if isinstance(each, dict)}
    return any(interrupt_id(_namespace(saved), name, task_id, answered) in ids for name in names)


def _resumed_at(saved: Any) -> Any:
    return saved.checkpoint["versions_seen"].get(_INTERRUPT)
