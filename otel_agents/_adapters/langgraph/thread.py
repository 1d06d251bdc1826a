"""Places a run in its checkpointed thread: what came before it, and what it leaves for the run after."""

import asyncio
import contextlib
import weakref
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from otel_agents import _semconv as semconv
from otel_agents._adapters.langgraph import engine
from otel_agents._adapters.langgraph.checkpoint_history import HistoryReader
from otel_agents._adapters.langgraph.describe import may_hold_private_outputs
from otel_agents._adapters.langgraph.evidence import EvidenceWriter, PendingWrite, entries_among, needs_of
from otel_agents._adapters.langgraph.history_needs import has_node_that_reads_run, may_read_history
from otel_agents._adapters.langgraph.loop import EngineLoop, loops_in
from otel_agents._adapters.langgraph.thread_calls import ThreadCalls
from otel_agents._adapters.langgraph.thread_race import RaceWatch
from otel_agents._guard import guard
from otel_agents._record.run import RUNNING
from otel_agents._recording.recorder import Recorder
from otel_agents._recording.session import sessions
from otel_agents.invariants._scope import applies

#: The loops that keep evidence, until they end.
_under_way: "weakref.WeakKeyDictionary[Any, ThreadAdapter]" = weakref.WeakKeyDictionary()
# The event loop holds a task only weakly.
_saving: "set[asyncio.Task[None]]" = set()


class ThreadAdapter:
    def __init__(self, recorder: Recorder, loop: EngineLoop) -> None:
        self._recorder = recorder
        self._reader: HistoryReader | None = None
        self._thread_calls: ThreadCalls | None = None
        needs = needs_of(recorder)
        #: None unless a gate reads more than the state.
        self.evidence = EvidenceWriter(recorder, needs, loop.checkpointer.serde) if needs else None
        # A subgraph has checkpoints of its own, and a caller who names a checkpoint means to fork the thread.
        may_race = not (loop.is_nested or recorder.record.nested or loop.names_its_checkpoint)
        self._race = RaceWatch(loop.checkpointer, recorder.record.thread_id, loop.namespace) if may_race else None

    def entered(self, loop: EngineLoop) -> None:
        recorder, record = self._recorder, self._recorder.record
        loaded, source = loop.loaded_id, loop.metadata.get("source")
        record.checkpoint_ns = loop.namespace
        record.resumed = source is not None and (source != "input" or loop.checkpoint_id == loaded)
        if record.resumed or loop.step > 0:
            record.checkpoint_start = loaded
            if source == "update":
                record.checkpoint_parent = loop.parent_checkpoint_id
            if may_hold_private_outputs(loop.graph, loop.nodes_run_on_thread):
                # A checkpoint does not say who wrote each key.
                recorder.writer.privacy.private_keys.update(recorder.graph.keys.keys() & loop.keys_written_on_thread)
        memory = recorder.memory = recorder.session.paused.take(record)
        memory.saves_each_step = loop.saves_each_step
        if self.evidence:
            _under_way[loop.raw] = self
        if not loop.is_nested and any(rule.within == "thread" for rule in recorder.processor.rules):
            self._thread_calls = ThreadCalls(loop, record)
            if self.evidence and self.evidence.counts_calls:
                self.evidence.thread_calls = self._thread_calls.listed
        if not record.resumed:
            return
        marks = engine.stop_marks(loop.pending_writes)
        others = any(each.get("by") not in memory.invocations for each in entries_among(loop.pending_writes))
        missed = memory.missed_an_invocation(marks, others=others)
        # With evidence, the history itself says whether calls went unrecorded.
        record.missed_invocation = missed and not (self.evidence and self.evidence.counts_calls)
        record.start_answers = engine.answers_among(marks)
        if memory.reached and memory.reached[0] == loaded:
            record.known_history = memory.reached[1]
        else:
            self._reader = HistoryReader(loop, recorder.graph, memory, self.evidence)
            if loop.is_sync:
                record.load_history = self._reader.read

    def read_history(self, loop: EngineLoop) -> None:
        """A run that keeps evidence reads its history at once, before its own entries are mixed in."""
        if self._thread_calls:
            self._thread_calls.read()
        if self.evidence and self._recorder.record.resumed:
            _save(loop, self._stop_of_suspended)
            if self._reader:
                self._recorder.record.known_history = self._reader.read()
            _save(loop, self._resuming)

    async def aread_history(self, loop: EngineLoop) -> None:
        """A rule cannot await, so an async run reads its history ahead if any rule may need it."""
        recorder, record = self._recorder, self._recorder.record
        if self._thread_calls:
            await self._thread_calls.aread()
        if self.evidence and record.resumed:
            await _asave(loop, self._stop_of_suspended)
        if self._reader and (self.evidence or recorder.session is not sessions.process or self._wants_history()):
            record.known_history = await self._reader.aread()
        if self.evidence and record.resumed:
            await _asave(loop, self._resuming)

    def _wants_history(self) -> bool:
        record, processor = self._recorder.record, self._recorder.processor
        is_shared = record.nested or record.dynamic or processor.call_rules or self._thread_calls
        rules = [rule for rule in processor.rules if is_shared or rule.within != "run" or applies(rule, record)]
        if self._thread_calls or any(map(may_read_history, rules)):
            return True
        return bool(rules) and any(has_node_that_reads_run(run.live_graph) for run in record.lineage())

    def _resuming(self, loop: EngineLoop) -> PendingWrite:
        assert self.evidence is not None
        return self.evidence.resuming(loop, missed=bool(self._reader and self._reader.missed))

    def _stop_of_suspended(self, loop: EngineLoop) -> PendingWrite:
        """An app can resume while it is still reading the paused run's stream. That run's stop is then saved here."""
        for other in loops_in(_under_way):
            is_same_step = other.raw is not loop.raw and other.checkpoint_id == loop.loaded_id
            if is_same_step and (adapter := _under_way.get(other.raw)) and adapter.is_paused(other):
                assert adapter.evidence is not None and self.evidence is not None
                write = adapter.evidence.stopping(other)
                self.evidence.order = adapter.evidence.order
                return write
        return None

    def is_paused(self, loop: EngineLoop) -> bool:
        outcomes = [node.outcome for step in self._recorder.record.steps[-1:] for node in step.nodes]
        return semconv.INTERRUPTED in outcomes and RUNNING not in outcomes and len(outcomes) >= len(loop.tasks)

    def leaving(self, loop: EngineLoop) -> None:
        is_unsaved = not loop.saves_each_step and loop.checkpoint_id != loop.loaded_id
        if self.evidence and is_unsaved and not self._recorder.record.problems:
            self.evidence.only_checkpoint(loop.metadata)

    def finished(self, loop: EngineLoop, outcome: str) -> None:
        recorder = self._recorder
        _under_way.pop(loop.raw, None)
        recorder.record.checkpoint_end = loop.checkpoint_id
        race, self._race = self._race, None
        if race and (hazard := race.ended(recorder.record, outcome, recorder.now())):
            recorder.report(hazard)
        if outcome != semconv.OK:
            recorder.memory.marks |= (marks := engine.stop_marks(loop.pending_writes))
            recorder.record.end_answers = engine.answers_among(marks)

    def save_stop(self, loop: EngineLoop) -> None:
        """Call after the engine's exit, which waits for the nodes that were still running."""
        if self.evidence:
            _save(loop, self.evidence.stopping)

    def asave_stop(self, loop: EngineLoop, engine_exit: Awaitable[Any] | None = None) -> "asyncio.Task[None] | None":
        """Saves the stop in a new task, since under a cancel scope each await of a cancelled caller fails."""
        if (evidence := self.evidence) is None:
            return None

        async def save_stop() -> None:
            if engine_exit is not None:
                await asyncio.gather(engine_exit, return_exceptions=True)
            await _asave(loop, evidence.stopping)

        _saving.add(task := asyncio.create_task(save_stop()))
        task.add_done_callback(_saving.discard)
        return task


def _save(loop: EngineLoop, make: Callable[[EngineLoop], PendingWrite]) -> None:
    with _reported():
        if write := make(loop):
            loop.checkpointer.put_writes(*write)


async def _asave(loop: EngineLoop, make: Callable[[EngineLoop], PendingWrite]) -> None:
    with _reported():
        if write := make(loop):
            await loop.checkpointer.aput_writes(*write)


@contextlib.contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        message = "cannot keep a gate's evidence in the checkpointer, so another process may not get past that gate"
        guard.report("checkpoints", message, error=error)
