"""Takes a graph from its input to its end, through pauses and injected crashes."""

import asyncio
import collections
import concurrent.futures.thread
import contextvars
import inspect
import threading
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from langgraph.types import Command

from otel_agents import _semconv as semconv
from otel_agents._adapters.langgraph import engine
from otel_agents._adapters.task_journal import QUESTION_PREFIX
from otel_agents._record.earlier_turns import EarlierTurns
from otel_agents._record.run import RUNNING, RunRecord
from otel_agents._values.document import MISSING
from otel_agents.invariants._rule import Invariant
from otel_agents.testing._event_loop import retire_if_blocked, shared_loop
from otel_agents.testing._fresh_thread import StandInCheckpointers, after_turns, put_state
from otel_agents.testing._graphs import has_breakpoints, needs_async
from otel_agents.testing._injector import Crash, FaultInjector, as_exception, fresh_copy
from otel_agents.testing._recorded_run import RecordedRun
from otel_agents.testing._scope import scope
from otel_agents.testing._waiting import in_answer_order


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
    #: The tool calls that the thread is to have made before the input.
    past: EarlierTurns | None = None

    def __post_init__(self) -> None:
        #: The answers that no interrupt has asked for yet.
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

    async def arun(self, *, sync: bool = False) -> RecordedRun:
        """Sync runs share this body: with `sync` it calls the graph's sync methods, and so never suspends."""
        graph, config = self._graph_and_config()
        records: list[RunRecord] = []
        past = after_turns(self.past, config["configurable"]["thread_id"])
        with past, scope(self.rules, records.append, self.injector, export=self.export):
            error = await self._invoke_to_the_end(graph, config, records, sync=sync)
            return RecordedRun(records, error, self.injector.plan.struck)

    def _run_here(self) -> RecordedRun:
        """Runs `arun` in this thread. It needs no event loop, since a sync run never suspends."""
        try:
            self.arun(sync=True).send(None)
        except StopIteration as done:
            return cast(RecordedRun, done.value)
        raise AssertionError("a sync run awaited something")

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
        if not (own or self.resume or self.state or self.past or crashes or has_breakpoints(graph)):
            return graph, config  # with no checkpointer, its state need not be serializable
        graph = checkpointers.isolated(graph)
        if self.state:
            put_state(graph, config["configurable"]["thread_id"], self.state)
        return graph, config

    async def _invoke_to_the_end(
        self, graph: Any, config: dict[str, Any], records: list[RunRecord], *, sync: bool
    ) -> Exception | None:
        """Returns what the last invocation raised."""
        answers, payload = self.unasked, fresh_copy(self.input)
        options = {} if self.context is None else {"context": self.context}
        last: list[Any] = []
        # A gate does not take one approval twice, so after a crash it asks again. Each is a question with its answer.
        lost: list[tuple[Any, Any]] = []
        while True:
            count = len(records)
            _, error = await _call(graph, "invoke", payload, config, sync=sync, **options)
            if len(records) == count:
                raise error or RuntimeError("the graph's run was not recorded; see `otel-agents doctor`")
            # A graph that a node invokes may leave a record too. Ours ends last, so only the last is kept.
            del records[count:-1]
            if isinstance(error, Crash):
                # An answer to the crashed node's interrupt was lost with its writes, so it is given again.
                answered = isinstance(payload, Command) and isinstance(payload.resume, dict)
                given = payload.resume if answered else {}
                lost = [(it.value, given[it.id]) for it in last if it.id.startswith(QUESTION_PREFIX) and it.id in given]
                payload = Command(resume=given) if answered else None
                continue
            if error or records[-1].outcome != semconv.INTERRUPTED or not ((answers or lost) and graph.checkpointer):
                return error
            snapshot, error = await _call(graph, "get_state", config, sync=sync)
            if error:
                raise error
            unfinished = set(snapshot.next)
            tasks = [task for task in engine.in_merge_order(snapshot.tasks) if task.interrupts]
            tasks = [task for task in tasks if task.name in unfinished and not task.result] or tasks
            asked = (in_answer_order(task.interrupts, records[-1], len(records)) for task in tasks)
            last = [each for interrupts in asked for each in interrupts]
            again, lost = {it.id: answer for it in last for question, answer in lost if it.value == question}, []
            payload = Command(resume=again) if again else _answer(answers, [each.id for each in last])
            if payload is MISSING:
                return None


async def _call(graph: Any, method: str, *args: Any, sync: bool, **kwargs: Any) -> tuple[Any, Exception | None]:
    """What the method or its async twin returned, or what it raised."""
    try:
        reply = getattr(graph, method if sync else f"a{method}")(*args, **kwargs)
        return reply if sync else await reply, None
    except (Exception, SystemExit) as error:
        return None, as_exception(error)


def _answer(answers: collections.deque[Any], interrupts: list[str]) -> Any:
    """The input that resumes the run, or MISSING. None in `answers` passes a breakpoint, and answers no interrupt."""
    while interrupts and answers and answers[0] is None:
        answers.popleft()
    if not answers:
        return MISSING
    if isinstance(answers[0], Command):
        return fresh_copy(answers.popleft())
    if not interrupts:
        if answers[0] is None:
            answers.popleft()
        return None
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
