"""Takes a graph from its input to its end, through pauses and injected crashes."""

import asyncio
import collections
import concurrent.futures.thread
import contextlib
import contextvars
import inspect
import threading
import uuid
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from otel_agents import _semconv as semconv
from otel_agents._adapters.langgraph import engine
from otel_agents._record.run import RUNNING, RunRecord
from otel_agents.invariants._rule import Invariant
from otel_agents.testing._checkpointers import StandInCheckpointers, checkpointer_patches
from otel_agents.testing._event_loop import retire_if_blocked, shared_loop
from otel_agents.testing._graphs import has_breakpoints, needs_async
from otel_agents.testing._injector import Crash, FaultInjector, as_exception, fresh_copy, tool_patches
from otel_agents.testing._recorded_run import RecordedRun
from otel_agents.testing._scope import scope

# The name of a method of the graph, and its arguments.
_Request = tuple[str, tuple[Any, ...], dict[str, Any]]


@dataclass
class OutOfTime(Exception):
    #: The nodes that were running when the time ran out.
    busy: list[str]
    #: Whether the shared event loop was blocked, perhaps by another run.
    blocked: bool


@dataclass
class GraphRunner:
    graph: Any
    input: Any
    rules: Sequence[Invariant]
    injector: FaultInjector
    config: Mapping[str, Any] = field(default_factory=dict)
    context: Any = None
    resume: Sequence[Any] = ()
    #: What the thread holds before the input.
    state: Mapping[str, Any] = field(default_factory=dict)
    export: bool = True
    force_async: bool = False
    #: The answers that no interrupt has asked for yet.
    unasked: collections.deque[Any] = field(init=False)

    def __post_init__(self) -> None:
        self.unasked = collections.deque(self.resume)

    def run(self, time_limit: float | None = None) -> RecordedRun:
        stubs = (*self.injector.stubs.values(), *(fault.value for fault in self.injector.plan.faults))
        loop = None
        if self.force_async or needs_async(self.graph) or any(map(inspect.iscoroutinefunction, stubs)):
            loop = shared_loop()
            future = asyncio.run_coroutine_threadsafe(self.arun(), loop)
        elif time_limit is None:
            return self._run_here()
        else:
            future = self._run_in_thread()
        try:
            if concurrent.futures.wait([future], time_limit).done:
                return future.result()
            tasks = list(self.injector.tasks.values())
            busy = sorted({task.path for task in tasks if (node := task.attempt) and node.outcome == RUNNING})
            self.injector.stopped = True
            _abandon_threads()
            raise OutOfTime(busy, loop is not None and retire_if_blocked(loop))
        finally:
            self.injector.stopped |= not future.done()
            future.cancel()

    async def arun(self) -> RecordedRun:
        with self._recording() as (graph, calls):
            reply: Any = None
            while not isinstance(request := calls.send(reply), RecordedRun):
                try:
                    reply = await getattr(graph, f"a{request[0]}")(*request[1], **request[2])
                except (Exception, SystemExit) as error:
                    reply = _Raised(as_exception(error))
            return request

    def _run_here(self) -> RecordedRun:
        with self._recording() as (graph, calls):
            reply: Any = None
            while not isinstance(request := calls.send(reply), RecordedRun):
                try:
                    reply = getattr(graph, request[0])(*request[1], **request[2])
                except (Exception, SystemExit) as error:
                    reply = _Raised(as_exception(error))
            return request

    def _run_in_thread(self) -> concurrent.futures.Future[RecordedRun]:
        future: concurrent.futures.Future[RecordedRun] = concurrent.futures.Future()
        future.set_running_or_notify_cancel()

        def work() -> None:
            try:
                future.set_result(self._run_here())
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
        return future

    @contextlib.contextmanager
    def _recording(self) -> Iterator[tuple[Any, Generator[_Request | RecordedRun, Any, None]]]:
        graph, config = self._graph_and_config()
        records: list[RunRecord] = []
        with scope(self.rules, records.append, self.injector, export=self.export):
            tool_patches.acquire()
            checkpointer_patches.acquire()
            try:
                yield graph, self._calls(config, records, resumable=bool(graph.checkpointer))
            finally:
                checkpointer_patches.release()
                tool_patches.release()

    def _graph_and_config(self) -> tuple[Any, dict[str, Any]]:
        """The graph and config to run. Only a caller who names a thread gets the graph's own checkpointer."""
        graph, configurable = self.graph, dict(self.config.get("configurable", {}))
        own = graph.checkpointer
        if hasattr(own, "put") and "thread_id" in configurable:
            if self.state:
                raise ValueError("state= starts a fresh thread, so it cannot go with a thread_id")
            return graph, dict(self.config)
        checkpointers = self.injector.checkpointers = StandInCheckpointers()
        config: Any = {**self.config, "configurable": {"thread_id": f"test-{uuid.uuid4().hex}", **configurable}}
        crashes = any(fault.kind == "crash" for fault in self.injector.plan.faults)
        if not (own or self.resume or self.state or crashes or has_breakpoints(graph)):
            return graph, config  # with no checkpointer, its state need not be serializable
        graph = checkpointers.isolated(graph)
        if self.state:
            _put_state(graph.checkpointer, config["configurable"]["thread_id"], self.state, graph)
        return graph, config

    def _calls(
        self, config: dict[str, Any], records: list[RunRecord], *, resumable: bool
    ) -> Generator[_Request | RecordedRun, Any, None]:
        """Yields each call to make on the graph, and finally the run. Sync and async callers make the calls."""
        answers, payload = self.unasked, fresh_copy(self.input)
        options = {} if self.context is None else {"context": self.context}
        while True:
            count = len(records)
            reply = yield "invoke", (payload, config), options
            error = reply.error if isinstance(reply, _Raised) else None
            if len(records) == count:
                raise error or RuntimeError("the graph's run was not recorded; see `otel-agents doctor`")
            # Any other record is of a graph that a node ran as a run of its own. Ours ends last.
            del records[count:-1]
            if isinstance(error, Crash):
                # An answer to the crashed node's interrupt was lost with its writes, so it is given again.
                answered = isinstance(payload, Command) and isinstance(payload.resume, dict)
                payload = Command(resume=payload.resume) if answered else None
                continue
            if error or records[-1].outcome != semconv.INTERRUPTED or not (answers and resumable):
                break
            snapshot = yield "get_state", (config,), {}
            if isinstance(snapshot, _Raised):
                raise snapshot.error
            unfinished = set(snapshot.next)
            tasks = [task for task in engine.in_merge_order(snapshot.tasks) if task.interrupts]
            tasks = [task for task in tasks if task.name in unfinished and not task.result] or tasks
            payload = _answer(answers, [each.id for task in tasks for each in task.interrupts])
            if payload is _NO_ANSWER:
                break
        private = (name for task in list(self.injector.tasks.values()) for name in task.recorder.graph.private_outputs)
        yield RecordedRun(records, error, self.injector.plan.struck, private)


@dataclass
class _Raised:
    error: Exception


_NO_ANSWER = object()


def _answer(answers: collections.deque[Any], interrupts: list[str]) -> Any:
    """The input that resumes the run. None in `answers` passes a breakpoint, and cannot answer an interrupt."""
    while interrupts and answers and answers[0] is None:
        answers.popleft()
    if not answers:
        return _NO_ANSWER
    if isinstance(answers[0], Command):
        return fresh_copy(answers.popleft())
    if not interrupts:
        return answers.popleft() if answers[0] is None else None
    given = {}
    for interrupt in interrupts:
        if answers and not isinstance(answers[0], Command | None):
            given[interrupt] = fresh_copy(answers.popleft())
    return Command(resume=given)


def _abandon_threads() -> None:
    """At exit Python joins the threads of every pool, daemons too, and would wait for ever for a node that hangs."""
    awaited = getattr(concurrent.futures.thread, "_threads_queues", {})
    for thread in threading.enumerate():
        if thread.daemon:
            awaited.pop(thread, None)


def unasked_text(count: int) -> str:
    return f"the run ended without asking for the last {f'{count} answers' if count > 1 else 'answer'} in `resume`"


def _put_state(saver: InMemorySaver, thread_id: str, state: Mapping[str, Any], graph: Any) -> None:
    """Saves the state as a checkpoint. `update_state` would pass it through the reducers and trigger a node."""
    checkpoint = empty_checkpoint()
    checkpoint["channel_values"] = {key: value for key, value in state.items() if key in graph.channels}
    versions = checkpoint["channel_versions"]
    versions.update(dict.fromkeys(checkpoint["channel_values"], saver.get_next_version(None, None)))
    where: Any = {"configurable": {"thread_id": thread_id, "checkpoint_ns": ""}}
    saver.put(where, checkpoint, {"source": "loop", "step": -2, "parents": {}}, versions)
