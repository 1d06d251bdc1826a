"""Gives a test run a thread of its own: checkpointers in memory, an opening state, and earlier turns."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver, empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.pregel import Pregel

from otel_agents._adapters.langgraph import engine
from otel_agents._adapters.langgraph.thread_calls import ThreadCalls
from otel_agents._adapters.patches import Patch
from otel_agents._record.earlier_turns import EarlierTurns
from otel_agents._record.run import RunRecord
from otel_agents.testing._patching import set_to

# Every other way to a graph's checkpoints leads through one of these.
_METHODS = ("stream", "get_state", "get_state_history", "bulk_update_state")


class _StandIn(InMemorySaver):
    """A class of its own, so that it is never taken for one of the app's and replaced again."""


class StandInCheckpointers:
    """One run's in-memory checkpointers, one for each of the app's that the run meets."""

    def __init__(self) -> None:
        # The original is held so that no other object can get its id.
        self._by_id: dict[int, tuple[Any, _StandIn]] = {}

    def isolated(self, graph: Any) -> Any:
        own = graph.checkpointer
        saver = _StandIn(serde=getattr(own, "serde", None) or JsonPlusSerializer(pickle_fallback=True))
        return graph.copy({"checkpointer": self._by_id.setdefault(id(own), (own, saver))[1]})


#: Set while a node's code runs, so that the graphs which it calls get stand-ins too.
current_checkpointers: ContextVar[StandInCheckpointers | None] = ContextVar("otel_agents_checkpointers", default=None)
#: The id of the fresh thread, and what stands for its past.
_given_turns: ContextVar[tuple[str, EarlierTurns] | None] = ContextVar("otel_agents_earlier_turns", default=None)


def put_state(graph: Any, thread_id: str, state: Mapping[str, Any]) -> None:
    """Saves the state as a checkpoint. `update_state` would pass it through the reducers and trigger a node."""
    checkpoint = empty_checkpoint()
    checkpoint["channel_values"] = {key: value for key, value in state.items() if key in graph.channels}
    versions = checkpoint["channel_versions"]
    versions.update(dict.fromkeys(checkpoint["channel_values"], graph.checkpointer.get_next_version(None, None)))
    where: Any = {"configurable": {"thread_id": thread_id, "checkpoint_ns": ""}}
    graph.checkpointer.put(where, checkpoint, {"source": "loop", "step": -2, "parents": {}}, versions)


def after_turns(turns: EarlierTurns | None, thread_id: str) -> contextlib.AbstractContextManager[None]:
    """Inside it, rules with `within="thread"` take `turns` for this thread's past."""
    return set_to(_given_turns, None if turns is None else (thread_id, turns))


def _with_given_turns(original: Callable[..., None]) -> Callable[..., None]:
    def start(self: ThreadCalls, loop: Any, record: RunRecord) -> None:
        original(self, loop, record)
        # Set as the invocation starts, since a gate on its first node is judged before any task is seen.
        if (given := _given_turns.get()) and record.thread_id == given[0]:
            record.known_turns = given[1]

    return start


def _divert(original: Any) -> Any:
    def diverted(graph: Any, /, *args: Any, **kwargs: Any) -> Any:
        stand_ins, own = current_checkpointers.get(), graph.checkpointer
        if stand_ins and isinstance(own, BaseCheckpointSaver) and not isinstance(own, _StandIn):
            graph = stand_ins.isolated(graph)
        return original(graph, *args, **kwargs)

    return diverted


# Cached to keep the wrapper alive: LangGraph holds it only weakly, and a run may outlast the patch.
@functools.cache
def _drop_late_writes(original: Any) -> Any:
    """A node that ends just after its sibling failed finds the engine's pool closed, and its writes are not saved.

    LangGraph logs a traceback for that. Injected faults would cause hundreds, which would bury the results.
    """

    def put_writes(*args: Any, **kwargs: Any) -> None:
        try:
            original(*args, **kwargs)
        except RuntimeError as error:
            if "cannot schedule new futures" not in str(error):
                raise

    return put_writes


FRESH_THREAD_PATCHES = [
    *(Patch(Pregel, prefix + name, _divert, None) for name in _METHODS for prefix in ("", "a")),
    Patch(engine.SyncLoop, "put_writes", _drop_late_writes, None),
    Patch(ThreadCalls, "__init__", _with_given_turns, None),
]
