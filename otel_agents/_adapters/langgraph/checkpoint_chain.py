"""Reads a thread's checkpoints back to its last fresh input, from a sync or an async checkpointer."""

from collections.abc import Callable, Generator
from typing import Any, NamedTuple, TypeVar

from otel_agents._adapters.langgraph import engine
from otel_agents._adapters.langgraph.journal import record_in

T = TypeVar("T")
#: How many checkpoints are read. For a gate the rest are read too, but their states are not kept.
MAX_CHECKPOINTS = 1000


class Gap(Exception):
    """Why the earlier steps are not known."""


class Search(NamedTuple):
    """Asks for the checkpoints that follow straight on a parent, and match."""

    config: Any
    parent_id: str | None
    metadata: dict[str, Any] | None
    matches: Callable[[Any], bool]

    def finds(self, saved: Any) -> bool:
        return parent_id(saved) == self.parent_id and self.matches(saved)


#: Yields a checkpoint's config or a Search, and is sent the answer.
Reading = Generator[Any, Any, T]


def read(saver: Any, reading: Reading[T]) -> T:
    answer: Any = None
    try:
        while True:
            asked = reading.send(answer)
            if isinstance(asked, Search):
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
            if isinstance(asked, Search):
                answer = [
                    saved async for saved in saver.alist(asked.config, filter=asked.metadata) if asked.finds(saved)
                ]
            else:
                answer = await saver.aget_tuple(asked)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]


class ChainEntry(NamedTuple):
    saved: Any
    #: Whether it is a copy of the one before it.
    is_copy: bool = False
    has_state: bool = True


def chain_to(config: Any, *, whole: bool) -> Reading[list[ChainEntry]]:
    """The checkpoints that led to this one, oldest first. Raises Gap."""
    chain: list[ChainEntry] = []
    saved = yield config
    while saved is not None:
        if len(chain) == MAX_CHECKPOINTS and not whole:
            raise Gap(f"the thread has more than {MAX_CHECKPOINTS} checkpoints since its last input")
        link = ChainEntry(saved) if len(chain) < MAX_CHECKPOINTS else _without_state(saved)
        source, entry = saved.metadata.get("source"), record_in(saved.metadata) or {}
        # A thread can also begin with update_state, or with an empty checkpoint that has no source.
        if source == "input" or "opening" in entry or (saved.parent_config is None and source in ("update", None)):
            return [link, *reversed(chain)]
        parent = None
        if saved.parent_config:
            parent = yield {"configurable": {**config["configurable"], **saved.parent_config["configurable"]}}
        if parent is None or not (step_of(parent) == step_of(saved) - 1 or entry.get("since") == parent_id(saved)):
            if source == "fork":
                link, parent = link._replace(is_copy=True), (yield from _original_of(saved, config))
            elif parent is not None or not saved.parent_config:
                raise Gap('the checkpoints of the thread have gaps, as with durability="exit"')
        chain.append(link)
        saved = parent
    raise Gap("the earlier checkpoints of the thread are no longer in its checkpointer")


def children_of(config: Any, parent: str | None, matches: Callable[[Any], bool], **metadata: Any) -> Search:
    thread = {name: value for name, value in config["configurable"].items() if name != "checkpoint_id"}
    return Search({"configurable": thread}, parent, metadata or None, matches)


def _original_of(copy: Any, config: Any) -> Reading[Any]:
    """LangGraph hangs a copy beside its original, one step further on."""

    def is_same(saved: Any) -> bool:
        return all(saved.checkpoint[part] == copy.checkpoint[part] for part in ("channel_versions", "versions_seen"))

    found = yield children_of(config, parent_id(copy), is_same, step=step_of(copy) - 1)
    if len(found) != 1:
        raise Gap("the checkpoint is a copy, and its original cannot be found")
    return found[0]


def _without_state(saved: Any) -> ChainEntry:
    values = {
        key: value for key, value in saved.checkpoint["channel_values"].items() if key in (engine.START, engine.SENDS)
    }
    return ChainEntry(saved._replace(checkpoint={**saved.checkpoint, "channel_values": values}), has_state=False)


def step_of(saved: Any) -> int:
    return int(saved.metadata["step"])


def parent_id(saved: Any) -> str | None:
    found: str | None = saved.parent_config["configurable"].get("checkpoint_id") if saved.parent_config else None
    return found
