"""Reads a thread's checkpoints: the chain that led to one, and what happened between two of them.

`saved` is a `CheckpointTuple` throughout. A resumed run's history and `golden add --checkpoints` both use this.
"""

import collections
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import xxhash
from langgraph.types import Send

from otel_agents._adapters.langgraph import engine
from otel_agents._adapters.langgraph.evidence import entry_in
from otel_agents._values.document import MISSING

T = TypeVar("T")
#: How many checkpoints are read. For a gate the rest are read too, but not their states.
MAX_CHECKPOINTS = 1000
_GO_TO = "branch:to:"


class Gap(Exception):
    """The thread's earlier steps cannot be worked out. The message says why."""


def why_unreadable(error: Exception) -> str:
    """For what reading a thread has raised."""
    unreadable = f"the thread's checkpoints could not be read ({type(error).__name__})"
    return str(error) if isinstance(error, Gap) else unreadable


class Search(NamedTuple):
    """Asks the checkpointer for the children of the checkpoint `parent_id` that pass `matches`."""

    config: Any
    parent_id: str | None
    metadata: dict[str, Any] | None
    matches: Callable[[Any], bool]

    def finds(self, saved: Any) -> bool:
        return parent_id(saved) == self.parent_id and self.matches(saved)


class ThreadScan(NamedTuple):
    """Asks the checkpointer to show `visit` the thread's newest checkpoints, those of subgraphs included."""

    thread_id: Any
    visit: Callable[[Any], None]


#: Yields a config, a Search or a ThreadScan and is sent the answer, so it serves both sync and async savers.
Reading = Generator[Any, Any, T]


def read(saver: Any, reading: Reading[T]) -> T:
    answer: Any = None
    try:
        while True:
            asked = reading.send(answer)
            if isinstance(asked, ThreadScan):
                for saved in saver.list({"configurable": {"thread_id": asked.thread_id}}, limit=MAX_CHECKPOINTS):
                    asked.visit(saved)
            elif isinstance(asked, Search):
                answer = list(filter(asked.finds, saver.list(asked.config, filter=asked.metadata)))
            else:
                answer = saver.get_tuple(asked)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]


async def aread(saver: Any, reading: Reading[T]) -> T:
    answer: Any = None
    try:
        while True:
            asked = reading.send(answer)
            if isinstance(asked, ThreadScan):
                async for saved in saver.alist({"configurable": {"thread_id": asked.thread_id}}, limit=MAX_CHECKPOINTS):
                    asked.visit(saved)
            elif isinstance(asked, Search):
                listed = saver.alist(asked.config, filter=asked.metadata)
                answer = [saved async for saved in listed if asked.finds(saved)]
            else:
                answer = await saver.aget_tuple(asked)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]


class ChainEntry(NamedTuple):
    saved: Any
    #: Whether it is a copy of the checkpoint before it, made to fork the thread.
    is_copy: bool = False


def chain_to(
    config: Any, *, whole: bool, keep_state: Callable[[Any], None] | None = None, parents: Mapping[str, Any] = {}
) -> Reading[list[ChainEntry]]:
    """The checkpoints that led to this one, oldest first. Raises Gap.

    They come without their states, since each holds its own copy. `keep_state` is shown them first, newest first.
    `parents` holds those that need not be read, each by the id of its child.
    """
    chain: list[ChainEntry] = []
    saved = yield config
    while saved is not None:
        if len(chain) == MAX_CHECKPOINTS and not whole:
            raise Gap(f"the thread has more than {MAX_CHECKPOINTS} checkpoints since its last input")
        if keep_state and len(chain) < MAX_CHECKPOINTS:
            keep_state(saved)
        found = _without_state(saved)
        source, entry = source_of(saved), entry_in(saved.metadata) or {}
        # A thread can also begin with update_state, or with an empty checkpoint that has no source.
        if source == "input" or "opening" in entry or (saved.parent_config is None and source in ("update", None)):
            return [found, *reversed(chain)]
        parent = parents.get(saved.checkpoint["id"])
        if parent is None and saved.parent_config:
            parent = yield {"configurable": {**config["configurable"], **saved.parent_config["configurable"]}}
        if parent is None or not (is_next_step(parent, saved) or entry.get("since") == parent_id(saved)):
            if source == "fork":
                found, parent = found._replace(is_copy=True), (yield from _original_of(saved, config))
            elif parent is not None or not saved.parent_config:
                raise Gap('the checkpoints of the thread have gaps, as with durability="exit"')
        chain.append(found)
        saved = parent
    raise Gap("the earlier checkpoints of the thread are no longer in its checkpointer")


def chains_by_input(checkpoints: Sequence[Any]) -> list[list[Any]]:
    """The ancestors of a thread's newest checkpoint, oldest first and split at each input. Gaps are allowed."""
    by_id = {saved.checkpoint["id"]: saved for saved in checkpoints if not namespace_of(saved)}
    saved = by_id.pop(max(by_id, default=""), None)
    chains: list[list[Any]] = []
    chain: list[Any] = []
    while saved:
        chain.append(saved)
        if source_of(saved) == "input":
            chains.append(chain[::-1])
            chain = []
        saved = by_id.pop(parent_id(saved), None)
    return chains[::-1]


def children_of(config: Any, parent: str | None, matches: Callable[[Any], bool], **metadata: Any) -> Search:
    thread = {name: value for name, value in config["configurable"].items() if name != "checkpoint_id"}
    return Search({"configurable": thread}, parent, metadata or None, matches)


def _original_of(copy: Any, config: Any) -> Reading[Any]:
    """Finds the checkpoint that a fork copied: it has the same parent, and a step number that is one lower."""

    def is_same(saved: Any) -> bool:
        return all(saved.checkpoint[part] == copy.checkpoint[part] for part in ("channel_versions", "versions_seen"))

    found = yield children_of(config, parent_id(copy), is_same, step=step_of(copy) - 1)
    if len(found) != 1:
        raise Gap("the checkpoint is a copy, and its original cannot be found")
    return found[0]


def _without_state(saved: Any) -> ChainEntry:
    held = saved.checkpoint["channel_values"]
    values = {key: held[key] for key in (engine.START, engine.SENDS) if key in held}
    return ChainEntry(saved._replace(checkpoint={**saved.checkpoint, "channel_values": values}))


def step_of(saved: Any) -> int:
    return int(saved.metadata["step"])


def parent_id(saved: Any) -> str | None:
    found: str | None = saved.parent_config["configurable"].get("checkpoint_id") if saved.parent_config else None
    return found


def source_of(saved: Any) -> str | None:
    """What made the checkpoint: "input", "loop" for a step, "update" for update_state, or "fork"."""
    source: str | None = saved.metadata.get("source")
    return source


def namespace_of(saved: Any) -> str:
    """Empty for the top-level graph."""
    return str(saved.config["configurable"].get("checkpoint_ns", ""))


def is_next_step(before: Any, after: Any) -> bool:
    return step_of(after) == step_of(before) + 1


def input_of(saved: Any) -> Any:
    """The input that the checkpoint holds, or MISSING."""
    return saved.checkpoint["channel_values"].get(engine.START, MISSING)


def state_of(saved: Any) -> dict[str, Any]:
    """Its values without the channels that LangGraph routes by. An entrypoint's `previous` counts as state."""
    values, routing = saved.checkpoint["channel_values"], ("__", "branch:", "join:", "start:")
    return {key: value for key, value in values.items() if key == "__previous__" or not key.startswith(routing)}


def lacks_delta_values(saved: Any) -> bool:
    """Whether the value of some DeltaChannel is only in earlier checkpoints."""
    return bool(saved.metadata.get("counters_since_delta_snapshot"))


def untracked_paths(checkpoints: Sequence[Any]) -> list[tuple[str, ...]]:
    """Where the state holds an UntrackedValue, which shows as a key with a version, but no value and no write."""
    top = [saved for saved in checkpoints if not namespace_of(saved)]
    stored = {key for saved in top for key in (*saved.checkpoint["channel_values"], *_written_channels(saved))}
    versioned = {key for saved in top for key in saved.checkpoint["channel_versions"]}
    return [() if key == "__root__" else (key,) for key in versioned - stored]


def woken_between(before: Any, after: Any) -> list[str]:
    """The nodes that an edge led to in the step between two checkpoints, and LangGraph's own, such as `__start__`."""
    old, new = before.checkpoint["versions_seen"], after.checkpoint["versions_seen"]
    return sorted(name for name, versions in new.items() if versions and versions != old.get(name))


def sends_at(saved: Any) -> list[Send]:
    """The `Send`s due after this checkpoint. Those of a `Command` that resumes the thread replace the saved ones."""
    sends = _from_caller(saved, engine.SENDS) or saved.checkpoint["channel_values"].get(engine.SENDS, ())
    return [send for send in sends if isinstance(send, Send)]


def goto_from_caller(saved: Any) -> list[Send | str]:
    """The `goto` of a `Command` that resumed the thread at this checkpoint."""
    nodes = [channel.removeprefix(_GO_TO) for channel, _ in _caller_writes(saved) if channel.startswith(_GO_TO)]
    return [*nodes, *_from_caller(saved, engine.SENDS)]


def update_from_caller(saved: Any) -> list[tuple[str, Any]]:
    """The `update` of a `Command` that resumed the thread here, as pairs, since it can write one key twice."""
    control = (engine.RESUME, engine.SENDS)
    return [(key, value) for key, value in _caller_writes(saved) if key not in control and not key.startswith(_GO_TO)]


def called_tasks(saved: Any) -> bool:
    """Whether the step that follows called a @task. Checkpoints do not name those."""
    return engine.RETURN in _written_channels(saved)


def is_paused(saved: Any) -> bool:
    """Whether the thread waits here at an interrupt, or at a breakpoint, which shows only as nodes still due."""
    written = _written_channels(saved)
    due = sends_at(saved) or any(key.startswith(_GO_TO) for key in saved.checkpoint["channel_values"])
    return engine.INTERRUPT in written or (bool(due) and engine.ERROR not in written)


def was_resumed(before: Any, after: Any) -> bool:
    """Whether the thread was resumed between the two, at an interrupt or at a breakpoint."""
    old, new = before.checkpoint["versions_seen"], after.checkpoint["versions_seen"]
    return bool(old.get(engine.INTERRUPT) != new.get(engine.INTERRUPT))


class AnswerReader:
    """Finds the answers to a thread's interrupts, those that its subgraphs raised included."""

    def __init__(self, checkpoints: Sequence[Any], task_paths: Mapping[str, str]) -> None:
        self._inner = sorted(filter(namespace_of, checkpoints), key=lambda saved: saved.checkpoint["id"])
        self._task_paths = task_paths
        self._nodes = {name for saved in checkpoints for name in saved.checkpoint["versions_seen"]}
        self._nodes.update(send.node for saved in checkpoints for send in sends_at(saved))

    def answers_at(self, saved: Any, *, step_finished: bool) -> tuple[dict[str, list[Any]], bool]:
        """The answers of each top-level task in the step that follows, and whether LangGraph lost one."""
        by_task: dict[str, list[Any]] = collections.defaultdict(list)
        lacking = []
        below = (each for each in self._inner if each.metadata.get("parents", {}).get("") == saved.checkpoint["id"])
        for holder in (saved, *below):
            outer_task = namespace_of(holder).partition("|")[0].partition(":")[2]
            writes = sorted(holder.pending_writes or (), key=lambda write: self._task_paths.get(write[0], ""))
            for task_id, channel, value in writes:
                if channel == engine.RESUME and task_id != engine.NULL_TASK_ID:
                    by_task[outer_task or task_id] += value
                    if step_finished and self._asked_again(holder, task_id, len(value)):
                        lacking.append(outer_task or task_id)
        # A task that interrupts several times saves all its answers but the last. That one is saved only as a write
        # of the resuming `Command`, and only if the answer was not keyed by an interrupt's id.
        last = _from_caller(saved, engine.RESUME)
        if last and by_task and (lacking or all(values[-1] != last[0] for values in by_task.values())):
            by_task[lacking.pop() if lacking else list(by_task)[-1]] += last
        return by_task, bool(lacking)

    def _asked_again(self, saved: Any, task_id: str, answered: int) -> bool:
        asked = (value for task, key, value in saved.pending_writes if (task, key) == (task_id, engine.INTERRUPT))
        ids = {each.get("id") for interrupts in asked for each in interrupts if isinstance(each, dict)}
        return any(interrupt_id(namespace_of(saved), name, task_id, answered) in ids for name in self._nodes)


def interrupt_id(namespace: str, node: str, task_id: str, answered: int) -> str:
    """The id that LangGraph gives a task's next interrupt, once the task has that many answers."""
    parts = (namespace, f"{node}:{task_id}", str(answered or ""))
    return xxhash.xxh3_128_hexdigest("|".join(filter(None, parts)).encode())


def _written_channels(saved: Any) -> set[str]:
    return {channel for _, channel, _ in saved.pending_writes or ()}


def _caller_writes(saved: Any) -> list[tuple[str, Any]]:
    """What a `Command` from outside the graph wrote, as (channel, value). Such writes belong to no task."""
    return [(key, value) for task_id, key, value in saved.pending_writes or () if task_id == engine.NULL_TASK_ID]


def _from_caller(saved: Any, channel: str) -> list[Any]:
    return [value for key, value in _caller_writes(saved) if key == channel]
