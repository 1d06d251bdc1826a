"""The states in a thread's checkpoints, and what a process keeps of those that it has read."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from otel_agents._adapters.langgraph import engine
from otel_agents._adapters.langgraph.checkpoint_chain import ChainEntry, step_of
from otel_agents._record.graph import GraphInfo
from otel_agents._record.shared_values import SharedValues, unpacked
from otel_agents._values.document import MISSING, UNREADABLE, Frozen, Unexplored
from otel_agents._values.freeze import freeze
from otel_agents._values.unknown import UnknownValue

# Channels whose values cannot be read from a single checkpoint.
_NOT_SAVED = ("UntrackedValue", "DeltaChannel", "TranscriptChannel")


class ReadCheckpoints:
    """So that workers which take turns on a thread each read a checkpoint once, and not at every resume."""

    def __init__(self, specs: Mapping[str, Any]) -> None:
        self.kinds = {key: type(spec) for key, spec in specs.items()}
        #: Each without its state, by the id of its child. So the checkpoint at which a thread forks is read again.
        self.parents: dict[str, Any] = {}
        #: By the checkpoint's id.
        self.states: dict[str, dict[str, Frozen]] = {}
        self.values = SharedValues()

    def remember(self, chain: Sequence[ChainEntry]) -> None:
        """Not the newest two, whose writes may still be on their way, and none that is too far back to have a state."""
        for parent, child in itertools.pairwise(chain[:-1]):
            saved, child_id = parent.saved, child.saved.checkpoint["id"]
            if child_id not in self.parents and not child.is_copy and saved.checkpoint["id"] in self.states:
                # A subgraph writes the whole chat, and only which keys were written is of use.
                writes = [
                    (task, key, None if key in self.kinds else it) for task, key, it in saved.pending_writes or ()
                ]
                self.parents[child_id] = saved._replace(pending_writes=writes)


class CheckpointStates:
    def __init__(self, specs: Mapping[str, Any], graph: GraphInfo, earlier: ReadCheckpoints | None) -> None:
        self.defaults = graph.defaults
        self._specs = {key: specs[key] for key in graph.keys}
        fresh = ReadCheckpoints(self._specs)
        self.read = earlier if earlier and earlier.kinds == fresh.kinds else fresh
        self._values: dict[int, dict[str, Frozen]] = {}

    def keep(self, saved: Any) -> None:
        if (checkpoint_id := saved.checkpoint["id"]) not in self.read.states:
            held, keys = saved.checkpoint["channel_values"], filter(self._is_saved, self._specs)
            self.read.states[checkpoint_id] = {key: self._packed(key, held.get(key, engine.EMPTY)) for key in keys}
        self._values.setdefault(step_of(saved), self.read.states[checkpoint_id])

    def keys(self, step: int) -> list[str]:
        return sorted(key for key in self._specs if self.doc(key, step) is not MISSING)

    def doc(self, key: str, step: int) -> Frozen:
        if key not in self._specs:
            return MISSING
        if not self._is_saved(key):
            raise UnknownValue(f"checkpoints do not hold the earlier values of {key!r}")
        if step not in self._values:
            raise UnknownValue(f'the state after step {step} is too far back, or was not saved under durability="exit"')
        return unpacked(self._values[step][key])

    def _is_saved(self, key: str) -> bool:
        return type(self._specs[key]).__name__ not in _NOT_SAVED

    def _packed(self, key: str, saved_value: Any) -> Frozen:
        try:
            channel = self._specs[key].from_checkpoint(saved_value)
            return self.read.values.pack(key, freeze(channel.get())) if channel.is_available() else MISSING
        except Exception:  # a custom channel can raise, and that should affect only the rules that read this key
            return Unexplored(self._specs[key], UNREADABLE)
