"""Reads from the checkpointer what a resumed thread has done since its last fresh input."""

from bisect import bisect_right
from collections.abc import Generator, Mapping
from itertools import pairwise
from typing import Any

from langgraph.types import Send

from otel_agents import _semconv as semconv
from otel_agents._instrumentation.graph_info import GraphInfo
from otel_agents._instrumentation.langgraph import engine
from otel_agents._instrumentation.paused import Remembered
from otel_agents._model.log import History
from otel_agents._model.steps import Merge, NodeRun, Step, Task
from otel_agents._state.document import MISSING, Doc
from otel_agents._state.freeze import freeze
from otel_agents._state.unknown import UnknownValue

MAX_CHECKPOINTS = 1000
# What these hold is not in the checkpoint itself.
_NOT_SAVED = ("UntrackedValue", "DeltaChannel", "TranscriptChannel")


class HistoryReader:
    def __init__(self, loop: Any, checkpoint_id: str, graph: GraphInfo, remembered: Remembered) -> None:
        self._saver = loop.checkpointer
        self._specs = loop.specs
        self._has_start_node = engine.START in loop.nodes
        self._config = {"configurable": {**loop.checkpoint_config["configurable"], "checkpoint_id": checkpoint_id}}
        self._graph = graph
        self._remembered = remembered
        self._cut_short = None if remembered.cut_short is None else tuple(remembered.cut_short)
        self._known = {*remembered.stops, *remembered.steps}

    def read(self) -> History:
        walk = self._walk()
        try:
            config = next(walk)
            while True:
                config = walk.send(self._saver.get_tuple(config))
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]
        except Exception as error:
            return _unreadable(error)

    async def aread(self) -> History:
        walk = self._walk()
        try:
            config = next(walk)
            while True:
                config = walk.send(await self._saver.aget_tuple(config))
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]
        except Exception as error:
            return _unreadable(error)

    def _walk(self) -> Generator[Any, Any, History]:
        """Yields the config of each checkpoint that it wants, newest first, and is sent that checkpoint."""
        chain: list[Any] = []
        config = self._config
        while len(chain) < MAX_CHECKPOINTS:
            saved = yield config
            if saved is None or (chain and _step(saved) != _step(chain[-1]) - 1):
                break
            chain.append(saved)
            source = saved.metadata.get("source")
            # A thread can also begin with update_state.
            if source == "input" or (saved.parent_config is None and source == "update"):
                return self._build(chain[::-1])
            if saved.parent_config is None:
                break
            config = {"configurable": {**self._config["configurable"], **saved.parent_config["configurable"]}}
        if len(chain) == MAX_CHECKPOINTS:
            return History(gap=f"the thread has more than {MAX_CHECKPOINTS} checkpoints since its last input")
        return History(gap='the checkpoints of the thread have gaps, as with durability="exit"')

    def _build(self, chain: list[Any]) -> History:
        states = _CheckpointStates(chain, self._specs, self._graph)
        first = chain[0]
        fresh = first.metadata.get("source") == "input"
        steps, calls_lost = [], False
        for before, after in pairwise(chain):
            source = after.metadata.get("source")
            if source == "update" and (partial := self._remembered.partial.get(before.checkpoint["id"])):
                steps.append(partial)
            if source != "loop":
                continue
            if step := self._remembered.steps.get(after.checkpoint["id"]):
                steps.append(step)
            elif (step := self._rebuild_step(before, after, states)).attempts:
                steps.append(step)
                calls_lost |= any(channel == engine.RETURN for _, channel, _ in before.pending_writes or ())
        given = first.checkpoint["channel_values"].get(engine.START, MISSING) if fresh else MISSING
        opening = _step(first) + (fresh and self._has_start_node)
        if opening > _step(chain[-1]):
            return History(input=freeze(given))  # the input has yet to be spread over the keys
        # What this process remembers may be from before an input that another one was given.
        ids = {saved.checkpoint["id"] for saved in chain}
        cut_short = None if ids.isdisjoint(self._known) else self._cut_short
        return History(tuple(steps), freeze(given), Step(opening, states), calls_lost=calls_lost, cut_short=cut_short)

    def _rebuild_step(self, before: Any, after: Any, states: "_CheckpointStates") -> Step:
        number, writes = _step(after), before.pending_writes or ()
        step = Step(number, states, committed=True, _hazards=None)
        seen = before.checkpoint["versions_seen"]
        # Only an edge leaves its mark in versions_seen. A Send is found among those that were waiting.
        pulled = [
            name
            for name, versions in after.checkpoint["versions_seen"].items()
            if name in self._graph.nodes and versions and versions != seen.get(name)
        ]
        sent = [
            value for task_id, channel, value in writes if task_id == engine.NULL_TASK_ID and channel == engine.SENDS
        ]
        waiting = sent or before.checkpoint["channel_values"].get(engine.SENDS, ())
        sends = [send for send in waiting if isinstance(send, Send) and send.node in self._graph.nodes]
        step.tasks += (
            Task(s.node, number, "", i, states, semconv.TASK_SEND, freeze(s.arg)) for i, s in enumerate(sends)
        )
        step.tasks += [Task(name, number, "", len(sends) + i, states) for i, name in enumerate(sorted(pulled))]
        failed = [value for _, channel, value in writes if channel == engine.ERROR_SOURCE_NODE]
        for task in step.tasks:
            outcome = semconv.ERROR if task.node in failed else semconv.OK
            if task.node in failed:
                failed.remove(task.node)
            step.attempts.append(NodeRun(task, outcome=outcome, _notes_lost=True, _writes_lost=True))
        overridden = {channel for task_id, channel, _ in writes if task_id == engine.NULL_TASK_ID}
        by_nodes = {channel for task_id, channel, _ in writes if task_id != engine.NULL_TASK_ID}
        for key in sorted(self._graph.reducer_keys):
            changed = after.checkpoint["channel_versions"].get(key) != before.checkpoint["channel_versions"].get(key)
            if key in by_nodes or (changed and not by_nodes and key not in overridden):
                step.merges.append(Merge(key, number, self._graph.key(key).name, states))
        return step


class _CheckpointStates:
    def __init__(self, chain: list[Any], specs: Mapping[str, Any], graph: GraphInfo) -> None:
        self.defaults = graph.defaults
        self._steps = [_step(saved) for saved in chain]
        self._values = [saved.checkpoint["channel_values"] for saved in chain]
        self._specs = {key: specs[key] for key in graph.keys}

    def keys(self, step: int) -> list[str]:
        return sorted(key for key in self._specs if self.doc(key, step) is not MISSING)

    def doc(self, key: str, step: int) -> Doc:
        spec = self._specs.get(key)
        if spec is None:
            return MISSING
        if type(spec).__name__ in _NOT_SAVED:
            raise UnknownValue(f"checkpoints do not hold the earlier values of {key!r}")
        values = self._values[max(0, bisect_right(self._steps, step) - 1)]
        channel = spec.from_checkpoint(values.get(key, engine.EMPTY))
        return freeze(channel.get()) if channel.is_available() else MISSING


def _step(saved: Any) -> int:
    return int(saved.metadata["step"])


def _unreadable(error: Exception) -> History:
    return History(gap=f"the thread's checkpoints could not be read ({type(error).__name__})")
