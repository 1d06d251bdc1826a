"""Connects the gates that ask to one of LangGraph's loops: takes the answers, and keeps each task's journal."""

import asyncio
import concurrent.futures
import contextlib
import json
import uuid
import weakref
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any

from langgraph.errors import GraphInterrupt

from otel_agents._adapters.langgraph import engine
from otel_agents._adapters.langgraph.interrupt_hazards import answer_watches
from otel_agents._adapters.langgraph.loop import EngineLoop, loops_in
from otel_agents._adapters.task_journal import QUESTION_PREFIX, VERSION, Json, TaskJournal, journal_of
from otel_agents._recording.context import current_attempt
from otel_agents._recording.recorder import Recorder, unfinished

#: The loops in which a gate may ask, each with its recorder.
_asking: "weakref.WeakKeyDictionary[Any, Recorder]" = weakref.WeakKeyDictionary()


def approvals_for(loop: EngineLoop, recorder: Recorder) -> "Approvals | None":
    """None unless a gate may ask, and the run could then be resumed. Call once the loop is entered."""
    if loop.checkpointer is None or all(gate.on_violation != "ask" for gate in recorder.processor.gates):
        return None
    if not loop.is_nested:
        return Approvals(loop, recorder, None)
    caller = recorder.record.calling_node
    outer = journal_of(recorder.parent.last_attempt(caller.task)) if recorder.parent and caller else None
    return Approvals(loop, recorder, outer) if outer else None


def _journals_in(writes: Sequence[Any]) -> list[str]:
    return [text for _, channel, text in writes if channel == engine.JOURNAL]


def _latest_writes(loop: EngineLoop) -> Sequence[Any]:
    """An app can answer while it is still reading the paused run's stream, whose writes may not be saved yet."""
    others = loops_in(_asking)
    paused = [it for it in others if it.checkpoint_id == loop.loaded_id and _asking.get(it.raw) in unfinished]
    return max((tuple(each.pending_writes) for each in (*paused, loop)), key=lambda it: len(_journals_in(it)))


class Approvals:
    def __init__(self, loop: EngineLoop, recorder: Recorder, outer: TaskJournal | None) -> None:
        self._loop, self._recorder, self._outer = weakref.ref(loop.raw), recorder, outer
        self._serde = loop.checkpointer.serde
        writes = _latest_writes(loop) if recorder.record.resumed else ()
        _asking[loop.raw] = recorder
        found = map(json.loads, _journals_in(writes))
        readable = sorted((each for each in found if each["version"] == VERSION), key=lambda each: each["order"])
        self._saved: dict[str, Json] = {each["task"]: each for each in readable}
        self._answers = {**(outer.answers if outer else {}), **self._take_answers(loop, writes)}
        if outer and self._saved:
            loop.keep_finished_tasks()

    def _take_answers(self, loop: EngineLoop, writes: Sequence[Any]) -> dict[str, Any]:
        """The answers in this invocation's input, by interrupt id."""
        answer, waiting = (loop.command or {}).get("resume"), engine.interrupt_ids(writes)[1]
        is_plain = answer is not None and loop.answers_by_id is None
        is_for_a_gate = is_plain and len(waiting) == 1 and min(waiting).startswith(QUESTION_PREFIX)
        # A plain answer stays in the checkpoint, where the app's own next `interrupt()` would take it.
        if is_for_a_gate or (self._saved and not is_plain):
            loop.drop_plain_answer()
        return {min(waiting): answer} if is_for_a_gate else dict(loop.answers_by_id or {})

    def journal(self, config: Any) -> TaskJournal | None:
        """For the attempt that has just begun."""
        if (attempt := current_attempt.get()) is None:
            return None
        node, recorder = attempt.node, self._recorder
        outer = journal_of(recorder.last_attempt(node.caller.task)) if node.caller else self._outer
        journal = TaskJournal(node.task, self._saved.pop(node.task.id, None), self._answers, self._serde, outer)
        engine.wrap_counters(config, journal.counting)
        if journal.took_an_answer:
            self.save(journal, journal.without_approvals)
            if watch := answer_watches.get(recorder.record):
                watch.taken = True
        return journal

    def save(self, journal: TaskJournal, content: Callable[[], Json]) -> None:
        """Goes through the engine, ahead of the task's own interrupt, so it is kept whenever that is."""
        with self._recorder.guarded, journal.lock:
            journal.saved["order"] += 1
            if (loop := self._loop()) is not None:
                EngineLoop(loop).put_write(str(uuid.uuid4()), engine.JOURNAL, json.dumps(content()))

    def wrap(self, proc: Any) -> "JournalledProc":
        return JournalledProc(proc, self, self._recorder)


class JournalledProc:
    """Stands in for `task.proc`, inside `TracedProc`. A pause waits for the calls under way, to keep them."""

    def __init__(self, original: Any, approvals: Approvals, recorder: Recorder) -> None:
        self._original, self._approvals, self._recorder = original, approvals, recorder
        self._journal: TaskJournal | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def invoke(self, input: Any, config: Any, **kwargs: Any) -> Any:
        with self._attempt(config):
            try:
                return self._original.invoke(input, config, **kwargs)
            except GraphInterrupt:
                while calls := self._unfinished_calls():
                    concurrent.futures.wait(calls)
                raise

    async def ainvoke(self, input: Any, config: Any, **kwargs: Any) -> Any:
        async with self._async_attempt(config):
            return await self._original.ainvoke(input, config, **kwargs)

    async def astream(self, input: Any, config: Any, **kwargs: Any) -> AsyncIterator[Any]:
        async with self._async_attempt(config):
            async for chunk in self._original.astream(input, config, **kwargs):
                yield chunk

    def _unfinished_calls(self) -> "set[concurrent.futures.Future[None]]":
        return self._journal.unfinished_calls() if self._journal and self._journal.is_needed else set()

    @contextlib.asynccontextmanager
    async def _async_attempt(self, config: Any) -> AsyncIterator[None]:
        with self._attempt(config):
            try:
                yield
            except GraphInterrupt:
                while calls := self._unfinished_calls():
                    await asyncio.wait([asyncio.wrap_future(call) for call in calls])
                raise

    @contextlib.contextmanager
    def _attempt(self, config: Any) -> Iterator[None]:
        with self._recorder.guarded:
            self._journal = self._journal or self._approvals.journal(config)
            if self._journal and (attempt := current_attempt.get()):
                attempt.journal = self._journal
        try:
            yield
        except BaseException as error:
            if journal := self._journal:
                if isinstance(error, GraphInterrupt):
                    journal.ask_in_order(error)
                journal.stopped(is_paused=isinstance(error, GraphInterrupt))
                if journal.is_needed:
                    self._approvals.save(journal, lambda: journal.saved)
            raise
