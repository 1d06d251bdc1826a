"""Works out from its checkpoints what a resumed thread has done since its last fresh input."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from otel_agents import _semconv as semconv
from otel_agents._adapters.langgraph import engine
from otel_agents._adapters.langgraph.checkpoint_chain import (
    ChainEntry,
    Gap,
    Reading,
    aread,
    called_tasks,
    chain_to,
    children_of,
    input_of,
    read,
    sends_at,
    source_of,
    step_of,
    woken_between,
)
from otel_agents._adapters.langgraph.evidence_format import Json, read_step
from otel_agents._adapters.langgraph.journal import KEY, Journal, body_of, record_in, records_among
from otel_agents._record.run import History, MergeRecord, NodeRunRecord, StepRecord, TaskRecord
from otel_agents._recording.graph_info import GraphInfo
from otel_agents._recording.paused import Remembered
from otel_agents._values.document import MISSING, Doc
from otel_agents._values.freeze import freeze
from otel_agents._values.unknown import UnknownValue

# What these hold is not in the checkpoint itself.
_NOT_SAVED = ("UntrackedValue", "DeltaChannel", "TranscriptChannel")


class HistoryReader:
    """Takes each step from this process's memory, or else from the journal, or else from the checkpoints alone."""

    def __init__(
        self, loop: Any, checkpoint_id: str, graph: GraphInfo, remembered: Remembered, journal: Journal | None
    ) -> None:
        self._saver = loop.checkpointer
        self._specs = loop.specs
        self._has_start_node = engine.START in loop.nodes
        self._config = {"configurable": {**loop.checkpoint_config["configurable"], "checkpoint_id": checkpoint_id}}
        self._graph = graph
        self._remembered = remembered
        self._journal = journal
        self._cut_short = None if remembered.cut_short is None else tuple(remembered.cut_short)
        self._known = {*remembered.stops, *remembered.steps}
        #: Whether an invocation that kept no journal had stopped at the last checkpoint.
        self.missed = False

    def read(self) -> History:
        try:
            return read(self._saver, self._reading())
        except Exception as error:
            return _unreadable(error)

    async def aread(self) -> History:
        try:
            return await aread(self._saver, self._reading())
        except Exception as error:
            return _unreadable(error)

    def _reading(self) -> Reading[History]:
        chain = yield from chain_to(self._config, whole=self._journal is not None)
        self._states = _CheckpointStates(chain, self._specs, self._graph)
        first, last = chain[0].saved, chain[-1].saved
        fresh, start = source_of(first) == "input", record_in(first.metadata) or {}
        given = freeze(input_of(first)) if fresh else MISSING
        opening = step_of(first) + (fresh and self._has_start_node)
        if "opening" in start and not fresh:
            given, opening = body_of(start, self._saver.serde).get("input", MISSING), start["opening"]
        if opening > step_of(last):
            self._remembered.cut_short = []
            return History(input=given)  # the input has yet to be spread over the keys
        stopped = [self._stopped_at(link.saved) for link in chain]
        steps, calls_lost = self._kept_steps(start), False
        for (before, after), cut in zip(pairwise(chain), stopped, strict=False):
            source = source_of(after.saved)
            if source == "update" or after.is_copy:
                steps += self._discarded(before.saved, cut)
            elif source == "loop":
                made, lost = self._steps_between(before.saved, after.saved)
                steps, calls_lost = steps + made, calls_lost or lost
        if stopped[-1]:
            self._remembered.finished = {node.task.id: node for node in stopped[-1][-1].nodes if node.completed}
        cut_short, lost_from = self._cut_short, None
        if self._journal and self._journal.counts_calls:
            attempts = (node for cut in stopped for step in cut for node in step.attempts)
            cut_short = tuple(node for node in attempts if node.outcome != semconv.RESTORED)
            self._remembered.cut_short = list(cut_short)
            lost_from = yield from self._first_unaccounted(chain)
        # What this process remembers may be from before an input that another one was given, or before its turn.
        elif self._known.isdisjoint(link.saved.checkpoint["id"] for link in chain) or self._has_foreign(steps, stopped):
            cut_short = None
        opened = StepRecord(opening, self._states)
        return History(tuple(steps), given, opened, None, calls_lost, cut_short, lost_from)

    def _has_foreign(self, steps: list[StepRecord], stopped: list[list[StepRecord]]) -> bool:
        return any(step.states is self._states for step in (*steps, *(each for cut in stopped for each in cut)))

    def _kept_steps(self, entry: Json, *, committed: bool = True) -> list[StepRecord]:
        """The steps that a record stands for. Memory has more of them than was kept."""
        whole = self._remembered.invocations.get(entry.get("by", ""))
        if whole is not None and (not committed or "since" in entry or "opening" in entry):
            return [step for step in whole if step.committed == committed and step.attempts]
        found = (
            read_step(step, self._states, lambda key: self._graph.key(key).name, committed=committed)
            for step in body_of(entry, self._saver.serde).get("steps", ())
        )
        return [step for step in found if step.attempts]

    def _stopped_at(self, saved: Any) -> list[StepRecord]:
        """The step that began at this checkpoint, as each invocation that stopped in it left it."""
        stops = (entry for entry in records_among(saved.pending_writes) if entry["event"] == "stopped")
        return [step for entry in stops for step in self._kept_steps(entry, committed=False)]

    def _discarded(self, saved: Any, stopped: list[StepRecord]) -> list[StepRecord]:
        """What had finished of a step that was then given up. Those nodes ran, and may run again."""
        partial = stopped[-1].finished_part() if stopped else self._remembered.partial.get(saved.checkpoint["id"])
        return [partial] if partial else []

    def _steps_between(self, before: Any, after: Any) -> tuple[list[StepRecord], bool]:
        """And whether they called tasks whose names are not known."""
        entry = record_in(after.metadata)
        if entry and "since" in entry:
            return self._kept_steps(entry), False
        if step := self._remembered.steps.get(after.checkpoint["id"]):
            return [step], False
        rebuilt = self._rebuild_step(before, after)
        if entry is None:
            return ([rebuilt], called_tasks(before)) if rebuilt.attempts else ([], False)
        kept, sent = self._kept_steps(entry), {(task.index, task.node): task.input for task in rebuilt.tasks}
        for task in (task for step in kept for task in step.tasks):
            task.input = sent.get((task.index, task.node), MISSING)
        return kept, False

    def _first_unaccounted(self, chain: list[ChainEntry]) -> Reading[int | None]:
        """The first step in which some invocation may have made calls that the journal lacks."""
        first = None
        for link, following in zip(chain, [*chain[1:], None], strict=True):
            saved, made_by = link.saved, record_in(link.saved.metadata)
            entries = records_among(saved.pending_writes)
            next_by = (record_in(following.saved.metadata) or {}).get("by") if following else None
            arrived = {entry["by"] for entry in (*entries, *filter(None, [made_by]))}
            open_ = arrived - {entry["by"] for entry in entries if entry["event"] == "stopped"} - {next_by}
            went_on = following is not None and source_of(following.saved) == "loop"
            if open_:
                # It was killed here, unless it went on along another branch of the thread.
                children = yield children_of(self._config, saved.checkpoint["id"], bool)
                open_ -= {(record_in(child.metadata) or {}).get("by") for child in children}
                went_on |= not open_
            known = {tuple(mark) for entry in entries for mark in entry.get("marks", ())}
            unjournalled = made_by is None and source_of(saved) in ("input", "loop")
            missed = not (open_ or went_on) and (unjournalled or not engine.stop_marks(saved.pending_writes) <= known)
            self.missed = missed and following is None
            if first is None and (open_ or missed or any(entry.get("missed") for entry in entries)):
                first = step_of(saved) + 1
        return first

    def _rebuild_step(self, before: Any, after: Any) -> StepRecord:
        number, states = step_of(after), self._states
        writes = [write for write in before.pending_writes or () if write[1] != KEY]
        step = StepRecord(number, states, committed=True, hazards=None)
        pulled = [name for name in woken_between(before, after) if name in self._graph.nodes]
        sends = [send for send in sends_at(before) if send.node in self._graph.nodes]
        step.tasks += (
            TaskRecord(s.node, number, "", i, states, semconv.TASK_SEND, freeze(s.arg)) for i, s in enumerate(sends)
        )
        step.tasks += [TaskRecord(name, number, "", len(sends) + i, states) for i, name in enumerate(pulled)]
        failed = [value for _, channel, value in writes if channel == engine.ERROR_SOURCE_NODE]
        for task in step.tasks:
            outcome = semconv.ERROR if task.node in failed else semconv.OK
            if task.node in failed:
                failed.remove(task.node)
            step.attempts.append(NodeRunRecord(task, outcome=outcome, inferred=True, notes_lost=True, writes_lost=True))
        overridden = {channel for task_id, channel, _ in writes if task_id == engine.NULL_TASK_ID}
        by_nodes = {channel for task_id, channel, _ in writes if task_id != engine.NULL_TASK_ID}
        for key in sorted(self._graph.reducer_keys):
            changed = after.checkpoint["channel_versions"].get(key) != before.checkpoint["channel_versions"].get(key)
            if key in by_nodes or (changed and not by_nodes and key not in overridden):
                step.merges.append(MergeRecord(key, number, self._graph.key(key).name, states))
        return step


class _CheckpointStates:
    def __init__(self, chain: list[ChainEntry], specs: Mapping[str, Any], graph: GraphInfo) -> None:
        self.defaults = graph.defaults
        self._values = {
            step_of(link.saved): link.saved.checkpoint["channel_values"] for link in chain if link.has_state
        }
        self._specs = {key: specs[key] for key in graph.keys}

    def keys(self, step: int) -> list[str]:
        return sorted(key for key in self._specs if self.doc(key, step) is not MISSING)

    def doc(self, key: str, step: int) -> Doc:
        spec = self._specs.get(key)
        if spec is None:
            return MISSING
        if type(spec).__name__ in _NOT_SAVED:
            raise UnknownValue(f"checkpoints do not hold the earlier values of {key!r}")
        if step not in self._values:
            raise UnknownValue(f'the state after step {step} is too far back, or was not saved under durability="exit"')
        channel = spec.from_checkpoint(self._values[step].get(key, engine.EMPTY))
        return freeze(channel.get()) if channel.is_available() else MISSING


def _unreadable(error: Exception) -> History:
    unreadable = f"the thread's checkpoints could not be read ({type(error).__name__})"
    return History(gap=str(error) if isinstance(error, Gap) else unreadable)
