"""Works out from its checkpoints what a resumed thread has done since its last fresh input."""

import dataclasses
import itertools
from typing import Any

from otel_agents import _semconv as semconv
from otel_agents._adapters.langgraph import checkpoint_chain, engine
from otel_agents._adapters.langgraph.attempts import has_entry_router
from otel_agents._adapters.langgraph.checkpoint_chain import ChainEntry, Reading, aread, read, source_of, step_of
from otel_agents._adapters.langgraph.checkpoint_states import CheckpointStates
from otel_agents._adapters.langgraph.evidence import KEY, EvidenceWriter, body_of, entries_among, entry_in
from otel_agents._adapters.langgraph.evidence_format import Json, read_step
from otel_agents._adapters.langgraph.loop import EngineLoop
from otel_agents._record.graph import GraphInfo
from otel_agents._record.history import finished_in, join, stopped_in
from otel_agents._record.run import History, MergeRecord, NodeRunRecord, StepRecord, TaskRecord
from otel_agents._record.thread_memory import ThreadMemory
from otel_agents._values.document import MISSING
from otel_agents._values.freeze import freeze


class HistoryReader:
    """Takes each step from this process's memory, or else from the evidence, or else from the checkpoints alone."""

    def __init__(
        self, loop: EngineLoop, graph: GraphInfo, memory: ThreadMemory, evidence: EvidenceWriter | None
    ) -> None:
        self._saver = loop.checkpointer
        self._specs = loop.specs
        self._has_start_node = loop.has_start_node
        self._has_router = has_entry_router(loop)
        self._config = loop.loaded_config
        self._graph = graph
        self._memory = memory
        self._evidence = evidence
        self._cut_short, self._entries = memory.cut_short, memory.entries
        # How much this process knew by now. The history may be read after this invocation has added to that.
        self._known = len(memory.stops), len(memory.steps)
        #: Whether an invocation that kept no evidence had stopped at the last checkpoint.
        self.missed = False

    def read(self) -> History:
        try:
            return read(self._saver, self._reading())
        except Exception as error:
            return History(gap=checkpoint_chain.why_unreadable(error))

    async def aread(self) -> History:
        try:
            return await aread(self._saver, self._reading())
        except Exception as error:
            return History(gap=checkpoint_chain.why_unreadable(error))

    def _reading(self) -> Reading[History]:
        chain = yield from self._chain()
        first, last = chain[0].saved, chain[-1].saved
        fresh, start = source_of(first) == "input", entry_in(first.metadata) or {}
        given = freeze(checkpoint_chain.input_of(first)) if fresh else MISSING
        opening = step_of(first) + (fresh and self._has_start_node)
        if "opening" in start and not fresh:
            given, opening = body_of(start, self._saver.serde).get("input", MISSING), start["opening"]
        has_opened = opening <= step_of(last)
        if not (has_opened or self._has_router):
            self._memory.cut_short = ()
            return History(input=given)  # it stopped before its input became state, and nothing has run
        stopped = [self._stopped_at(link.saved) for link in chain]
        parts = [
            History(tuple(self._kept_steps(start)), given, StepRecord(opening, self._states) if has_opened else None)
        ]
        for link, following, tries in zip(chain, [*chain[1:], None], stopped, strict=True):
            given_up = following is not None and (source_of(following.saved) == "update" or following.is_copy)
            parts.append(stopped_in(tries, given_up=given_up))
            if given_up and not tries and (remembered := self._memory.stopped.get(link.saved.checkpoint["id"])):
                parts.append(History(stopped_in([remembered], given_up=True).steps))
            elif following and not given_up and source_of(following.saved) == "loop":
                parts.append(self._between(link.saved, following.saved))
        history = dataclasses.replace(join(parts), entries=self._kept_entries(chain))
        if stopped[-1]:
            self._memory.finished = finished_in(stopped[-1][-1])
        if self._evidence and self._evidence.counts_calls:
            self._memory.cut_short, self._memory.entries = history.cut_short, history.entries
            return dataclasses.replace(history, unrecorded_from=(yield from self._first_unaccounted(chain)))
        # No evidence holds the calls, so they come from memory, which is stale if another process ran part of this.
        by_others = any(step.states is self._states for steps in (history.steps, *stopped) for step in steps)
        known = {
            *itertools.islice(self._memory.stops, self._known[0]),
            *itertools.islice(self._memory.steps, self._known[1]),
        }
        is_stale = by_others or known.isdisjoint(link.saved.checkpoint["id"] for link in chain)
        if is_stale or self._cut_short is None:
            return dataclasses.replace(history, cut_short=None)
        return dataclasses.replace(history, cut_short=self._cut_short, entries=self._entries)

    def _chain(self) -> Reading[list[ChainEntry]]:
        # A replay can add calls to an old checkpoint, so a rule that counts them has each one read afresh.
        may_reuse = not (self._evidence and self._evidence.counts_calls)
        states = self._states = CheckpointStates(self._specs, self._graph, self._memory.read if may_reuse else None)
        whole, parents = self._evidence is not None, states.read.parents
        chain = yield from checkpoint_chain.chain_to(self._config, whole=whole, keep_state=states.keep, parents=parents)
        if may_reuse:
            states.read.remember(chain)
            self._memory.read = states.read
        return chain

    def _kept_entries(self, chain: list[ChainEntry]) -> tuple[NodeRunRecord, ...]:
        """The entry router's attempts in the evidence. One can be there twice, and memory may have more of it."""
        found: dict[int, NodeRunRecord] = {}
        for saved in (link.saved for link in chain) if self._has_router else ():
            for kept in (entry_in(saved.metadata) or {}, *entries_among(saved.pending_writes)):
                if "router" in kept:
                    step = read_step(body_of(kept["router"], self._saver.serde), self._states, str, committed=False)
                    found.update((node.start_time, node) for node in step.attempts)
        found.update((node.start_time, node) for node in self._entries if node.start_time in found)
        return tuple(found.values())

    def _kept_steps(self, entry: Json, *, committed: bool = True) -> list[StepRecord]:
        """The steps in an entry of the evidence. If this process ran them, its memory has them in more detail."""
        whole = self._memory.invocations.get(entry.get("by", ""))
        if whole is not None and (not committed or "since" in entry or "opening" in entry):
            return [step for step in whole if step.committed == committed and step.attempts]
        found = (
            read_step(step, self._states, lambda key: self._graph.key(key).name, committed=committed)
            for step in body_of(entry, self._saver.serde).get("steps", ())
        )
        return [step for step in found if step.attempts]

    def _stopped_at(self, saved: Any) -> list[StepRecord]:
        """The step that began at this checkpoint, as each invocation that stopped in it left it."""
        stops = (entry for entry in entries_among(saved.pending_writes) if entry["event"] == "stopped")
        return [step for entry in stops for step in self._kept_steps(entry, committed=False)]

    def _between(self, before: Any, after: Any) -> History:
        entry = entry_in(after.metadata)
        if entry and "since" in entry:
            return History(tuple(self._kept_steps(entry)))
        if step := self._memory.steps.get(after.checkpoint["id"]):
            return History((step,))
        inferred = self._infer_step(before, after)
        if entry is None:
            if not inferred.attempts:
                return History()
            return History((inferred,), calls_lost=checkpoint_chain.called_tasks(before))
        kept, sent = self._kept_steps(entry), {(task.index, task.node): task.input for task in inferred.tasks}
        for task in (task for step in kept for task in step.tasks):
            task.input = sent.get((task.index, task.node), MISSING)
        return History(tuple(kept))

    def _first_unaccounted(self, chain: list[ChainEntry]) -> Reading[int | None]:
        """The first step in which some invocation may have made calls that the evidence lacks."""
        first = None
        for link, following in zip(chain, [*chain[1:], None], strict=True):
            saved, made_by = link.saved, entry_in(link.saved.metadata)
            entries = entries_among(saved.pending_writes)
            next_by = (entry_in(following.saved.metadata) or {}).get("by") if following else None
            arrived = {entry["by"] for entry in (*entries, *filter(None, [made_by]))}
            open_ = arrived - {entry["by"] for entry in entries if entry["event"] == "stopped"} - {next_by}
            went_on = following is not None and source_of(following.saved) == "loop"
            if open_:
                # These invocations got here and saved no stop: they were killed, or went on along another branch.
                children = yield checkpoint_chain.children_of(self._config, saved.checkpoint["id"], bool)
                open_ -= {(entry_in(child.metadata) or {}).get("by") for child in children}
                went_on |= not open_
            known = {tuple(mark) for entry in entries for mark in entry.get("marks", ())}
            no_evidence = made_by is None and source_of(saved) in ("input", "loop")
            missed = not (open_ or went_on) and (no_evidence or not engine.stop_marks(saved.pending_writes) <= known)
            self.missed = missed and following is None
            if first is None and (open_ or missed or any(entry.get("missed") for entry in entries)):
                first = step_of(saved) + 1
        return first

    def _infer_step(self, before: Any, after: Any) -> StepRecord:
        number, states = step_of(after), self._states
        writes = [write for write in before.pending_writes or () if write[1] not in (KEY, engine.JOURNAL)]
        step = StepRecord(number, states, committed=True, hazards=None)
        pulled = [name for name in checkpoint_chain.woken_between(before, after) if name in self._graph.nodes]
        sends = [send for send in checkpoint_chain.sends_at(before) if send.node in self._graph.nodes]
        step.tasks += (
            TaskRecord(s.node, number, "", i, states, semconv.TASK_SEND, freeze(s.arg)) for i, s in enumerate(sends)
        )
        step.tasks += [TaskRecord(name, number, "", len(sends) + i, states) for i, name in enumerate(pulled)]
        failed = [value for _, channel, value in writes if channel == engine.ERROR_SOURCE_NODE]
        for task in step.tasks:
            outcome = semconv.ERROR if task.node in failed else semconv.OK
            if task.node in failed:
                failed.remove(task.node)
            node = NodeRunRecord(task, outcome=outcome, inferred=True, notes_lost=True, writes_lost=True)
            # The name of a loop's agent depends on how it was invoked, which a checkpoint does not say.
            node.agent = "" if task.node in self._graph.loop.nodes | self._graph.loop.tool_nodes else task.node
            step.attempts.append(node)
        overridden = {channel for task_id, channel, _ in writes if task_id == engine.NULL_TASK_ID}
        by_nodes = {channel for task_id, channel, _ in writes if task_id != engine.NULL_TASK_ID}
        for key in sorted(self._graph.reducer_keys):
            changed = after.checkpoint["channel_versions"].get(key) != before.checkpoint["channel_versions"].get(key)
            if key in by_nodes or (changed and not by_nodes and key not in overridden):
                step.merges.append(MergeRecord(key, number, self._graph.key(key).name, states))
        return step
