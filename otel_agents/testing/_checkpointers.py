"""Keeps a run away from the app's checkpointers, those of the graphs that its nodes call included."""

import functools
from contextvars import ContextVar
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.pregel import Pregel

from otel_agents._adapters.langgraph import engine
from otel_agents._adapters.patches import Patch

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


CHECKPOINTER_PATCHES = [
    *(Patch(Pregel, prefix + name, _divert, None) for name in _METHODS for prefix in ("", "a")),
    Patch(engine.SyncLoop, "put_writes", _drop_late_writes, None),
]
