"""Keeps a run away from the app's checkpointers, those of the graphs that its nodes call included."""

from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.pregel import Pregel

from otel_agents._adapters.patches import Hooks, Seam
from otel_agents.testing._task import current_task

# Every other way to a graph's checkpoints leads through one of these.
_METHODS = ("stream", "get_state", "get_state_history", "bulk_update_state")


class _StandIn(InMemorySaver):
    pass


class Savers:
    """One run's stand-ins, one for each checkpointer that it meets."""

    def __init__(self) -> None:
        # The original is held so that its id stays its own.
        self._by_id: dict[int, tuple[Any, _StandIn]] = {}

    def isolated(self, graph: Any) -> Any:
        own = graph.checkpointer
        saver = _StandIn(serde=getattr(own, "serde", None) or JsonPlusSerializer(pickle_fallback=True))
        return graph.copy({"checkpointer": self._by_id.setdefault(id(own), (own, saver))[1]})


def _divert(original: Any) -> Any:
    def diverted(graph: Any, /, *args: Any, **kwargs: Any) -> Any:
        visit, own = current_task.get(), graph.checkpointer
        if visit and visit.injector.savers and isinstance(own, BaseCheckpointSaver) and not isinstance(own, _StandIn):
            graph = visit.injector.savers.isolated(graph)
        return original(graph, *args, **kwargs)

    return diverted


saver_hooks = Hooks(lambda: [Seam(Pregel, prefix + name, _divert, None) for name in _METHODS for prefix in ("", "a")])
