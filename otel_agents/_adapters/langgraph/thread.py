"""Places a run in its checkpointed thread: what came before it, and what it leaves for the run after."""

import asyncio
import contextlib
import weakref
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from otel_agents import _semconv as semconv
from otel_agents._adapters.langgraph import engine
from otel_agents._adapters.langgraph.describe import may_hold_private_outputs
from otel_agents._adapters.langgraph.history import HistoryReader
from otel_agents._adapters.langgraph.journal import Journal, Write, needs_of, records_among
from otel_agents._guard import guard
from otel_agents._record.run import RUNNING
from otel_agents._recording.recorder import Recorder
from otel_agents._recording.session import sessions
from otel_agents.invariants._scope import applies

#: The loops that keep a journal, until they end.
_under_way: "weakref.WeakKeyDictionary[Any, ThreadFollower]" = weakref.WeakKeyDictionary()
# The event loop holds a task only weakly.
_signing_off: "set[asyncio.Task[None]]" = set()


class ThreadFollower:
    def __init__(self, recorder: Recorder, loop: Any) -> None:
        self._recorder = recorder
        self._reader: HistoryReader | None = None
        needs = needs_of(recorder)
        #: None unless a gate reads more than the state.
        self.journal = Journal(recorder, needs, loop.checkpointer.serde) if needs else None

    def entered(self, loop: Any) -> None:
        recorder, record = self._recorder, self._recorder.record
        loaded, source = loop.checkpoint_id_saved, loop.checkpoint_metadata.get("source")
        record.checkpoint_ns = "|".join(loop.checkpoint_ns)
        record.resumed = source is not None and (source != "input" or loop.checkpoint["id"] == loaded)
        if record.resumed or loop.step > 0:
            record.checkpoint_start = loaded
            if source == "update" and loop.prev_checkpoint_config:
                record.checkpoint_parent = loop.prev_checkpoint_config["configurable"].get("checkpoint_id")
            if may_hold_private_outputs(engine.graph_of(loop), loop.checkpoint["versions_seen"]):
                # A checkpoint does not say who wrote each key.
                recorder.privacy.private_keys.update(recorder.graph.keys.keys() & loop.checkpoint["channel_versions"])
        remembered = recorder.remembered = recorder.session.paused.take(record)
        remembered.saves_each_step = loop.durability != "exit"
        if self.journal:
            _under_way[loop] = self
        if not record.resumed:
            return
        marks = engine.stop_marks(loop.checkpoint_pending_writes)
        others = any(
            each.get("by") not in remembered.invocations for each in records_among(loop.checkpoint_pending_writes)
        )
        missed = remembered.missed_an_invocation(marks, others=others)
        # With a journal, the history itself says whether calls went unrecorded.
        record.missed_invocation = missed and not (self.journal and self.journal.counts_calls)
        record.start_answers = engine.answers_among(marks)
        if remembered.reached and remembered.reached[0] == loaded:
            record._history = remembered.reached[1]
        else:
            self._reader = HistoryReader(loop, loaded, recorder.graph, remembered, self.journal)
            if isinstance(loop, engine.SyncLoop):
                record.load_history = self._reader.read

    def catch_up(self, loop: Any) -> None:
        """With a journal the history is read now, before this run adds to it."""
        if self.journal and self._recorder.record.resumed:
            _save(loop, self._stop_of_suspended)
            if self._reader:
                self._recorder.record._history = self._reader.read()
            _save(loop, self._resuming)

    async def acatch_up(self, loop: Any) -> None:
        """A rule cannot await, so an async run reads its history ahead if any rule may need it."""
        recorder, record = self._recorder, self._recorder.record
        rules = recorder.referee.rules if recorder.referee and self._reader else ()
        wanted = self.journal or any(record.nested or record.dynamic or applies(rule, record) for rule in rules)
        if self.journal and record.resumed:
            await _asave(loop, self._stop_of_suspended)
        if self._reader and (wanted or recorder.session is not sessions.process):
            record._history = await self._reader.aread()
        if self.journal and record.resumed:
            await _asave(loop, self._resuming)

    def _resuming(self, loop: Any) -> Write:
        assert self.journal is not None
        return self.journal.resuming(loop, missed=bool(self._reader and self._reader.missed))

    def _stop_of_suspended(self, loop: Any) -> Write:
        """An app can answer an interrupt from the stream that told of it, before that stream has ended."""
        # A list of references is taken at once, while other threads start and end runs.
        for other in filter(None, (reference() for reference in _under_way.keyrefs())):
            is_same_step = other is not loop and other.checkpoint["id"] == loop.checkpoint_id_saved
            if is_same_step and (follower := _under_way.get(other)):
                outcomes = [node.outcome for step in follower._recorder.record.steps[-1:] for node in step.nodes]
                is_paused = semconv.INTERRUPTED in outcomes and RUNNING not in outcomes
                if follower.journal and self.journal and is_paused and len(outcomes) >= len(other.tasks):
                    write = follower.journal.stopping(other)
                    self.journal.order = follower.journal.order
                    return write
        return None

    def leaving(self, loop: Any) -> None:
        is_unsaved = loop.durability == "exit" and loop.checkpoint["id"] != loop.checkpoint_id_saved
        if self.journal and is_unsaved and not self._recorder.record.problems:
            self.journal.only_checkpoint(loop.checkpoint_metadata)

    def finished(self, loop: Any, outcome: str) -> None:
        recorder = self._recorder
        _under_way.pop(loop, None)
        recorder.record.checkpoint_end = loop.checkpoint["id"]
        if outcome != semconv.OK:
            recorder.remembered.marks |= (marks := engine.stop_marks(loop.checkpoint_pending_writes))
            recorder.record.end_answers = engine.answers_among(marks)

    def sign_off(self, loop: Any) -> None:
        """After the engine's exit, which waits for the nodes that were still running."""
        if self.journal:
            _save(loop, self.journal.stopping)

    def asign_off(self, loop: Any, engine_exit: Awaitable[Any] | None = None) -> "asyncio.Task[None] | None":
        """In a task of its own, since a cancel scope cancels each further await of the caller."""
        if (journal := self.journal) is None:
            return None

        async def sign_off() -> None:
            if engine_exit is not None:
                await asyncio.gather(engine_exit, return_exceptions=True)
            await _asave(loop, journal.stopping)

        _signing_off.add(task := asyncio.create_task(sign_off()))
        task.add_done_callback(_signing_off.discard)
        return task


def _save(loop: Any, make: Callable[[Any], Write]) -> None:
    with _reported():
        if write := make(loop):
            loop.checkpointer.put_writes(*write)


async def _asave(loop: Any, make: Callable[[Any], Write]) -> None:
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
