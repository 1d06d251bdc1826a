"""Puts faults and stubs into one test run, in place of the code of its nodes and tools."""

import collections
import contextlib
import dataclasses
import functools
import inspect
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp, GraphInterrupt

from otel_agents._adapters.patches import Patch, PatchSet
from otel_agents._model.state import State
from otel_agents._record.run import RunRecord, TaskRecord
from otel_agents._recording.open_call import current_call
from otel_agents._recording.recorder import Recorder
from otel_agents._values.diff import differ
from otel_agents._values.freeze import freeze
from otel_agents._values.restore import restore
from otel_agents.testing._barrier import Contention, disturb_barrier
from otel_agents.testing._fresh_thread import FRESH_THREAD_PATCHES, StandInCheckpointers, current_checkpointers
from otel_agents.testing._graphs import is_named, wrap_node_code
from otel_agents.testing._output_cache import CacheSlot, OutputCache
from otel_agents.testing._patching import set_to, with_swapped_self
from otel_agents.testing._task import ControlledTask, FaultPlan, current_task
from otel_agents.testing.faults import Fault

if TYPE_CHECKING:
    from otel_agents.testing._playback.playback import Playback

#: Gives a function to run in place of the task's node, or None if the node is to run.
StandInFor: TypeAlias = Callable[[ControlledTask], Callable[[Any], Any] | None]
#: Takes a task's output, and gives the output to use.
Amend: TypeAlias = Callable[[ControlledTask, Any], Any]

_INSTEAD_OF_RUNNING = ("time_out", "fail", "return_nothing", "force")
_ABSENT = object()


class Crash(GraphBubbleUp):
    """An injected crash. As a GraphBubbleUp it passes retries and handlers, and lets the node's siblings finish."""


@dataclass(eq=False)
class FaultInjector:
    """The `Interceptor` of a test run's session."""

    plan: FaultPlan
    stubs: Mapping[str, Any] = field(default_factory=dict)
    cache: OutputCache | None = None
    stand_in_for: StandInFor | None = None
    amend: Amend | None = None
    playback: "Playback | None" = None

    def __post_init__(self) -> None:
        #: By task id.
        self.tasks: dict[str, ControlledTask] = {}
        self.contentions: list[Contention] = []
        #: Set once the time limit has passed, after which no node starts.
        self.stopped = False
        #: None if the caller asked for the app's own checkpointer.
        self.checkpointers: StandInCheckpointers | None = None
        self._parents: dict[Recorder, ControlledTask | None] = {}
        self._visits: collections.Counter[tuple[ControlledTask | None, str]] = collections.Counter()

    @property
    def reused(self) -> int:
        """How many outputs came from the cache."""
        return self.cache.hits if self.cache else 0

    @property
    def records(self) -> list[RunRecord]:
        """Those of every invocation and subgraph so far, also of a run that never ended."""
        return [recorder.record for recorder in list(self._parents)]

    def before_task(self, recorder: Recorder, record: TaskRecord, engine_task: Any) -> None:
        if self.stopped:
            raise TimeoutError("the time limit has passed")
        with self.plan.lock:
            if recorder not in self._parents:
                self._parents[recorder] = self._caller_of(recorder)
                if self.playback:
                    self.playback.recorders.add(recorder)
            parent = self._parents[recorder]
            if task := self.tasks.get(record.id):
                task.recorder, task.record = recorder, record
            else:
                self._visits[parent, record.node] += 1
                task = ControlledTask(self.plan, recorder, record, parent, self._visits[parent, record.node])
                self.tasks[record.id] = task
        wrap_node_code(engine_task, lambda code: _NodeBody(code, task, self), is_call=task.is_call)

    def before_barrier(self, recorder: Recorder, tasks: Sequence[tuple[TaskRecord, Any]]) -> None:
        known = []
        for record, engine_task in tasks:
            if (task := self.tasks.get(record.id)) and not task.is_call:
                task.recorder, task.record = recorder, record
                known.append((task, engine_task))
        if known:
            self.contentions += disturb_barrier(self.plan, known)

    def observed(self, name: str, value: Any, as_of: Any) -> tuple[Any, Any]:
        if task := current_task.get():
            for fault in task.strike("stale_observation", only=lambda fault: fault.name == name):
                return fault.value, time.time() - fault.age
        return value, as_of

    def stub_for(self, task: ControlledTask) -> str | None:
        """The key in `stubs` that names the task, if any. `team/writer` wins over `writer`."""
        return max((name for name in self.stubs if is_named(task.path, name)), key=len, default=None)

    def _caller_of(self, recorder: Recorder) -> ControlledTask | None:
        if recorder.parent is None:
            return None
        # A thread that a node starts inherits no context variables, so there the caller is found through its record.
        callers = (task for task in self.tasks.values() if task.attempt and recorder.record in task.attempt.subgraphs)
        return current_task.get() or next(callers, None)


class _NodeBody(Runnable[Any, Any]):
    """Wraps a node's own code. Its writers and conditional edges run afterwards, as usual."""

    def __init__(self, code: Runnable[Any, Any], task: ControlledTask, injector: FaultInjector) -> None:
        self._code, self._task, self._injector = code, task, injector

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        with self._running():
            runnable, input, slot = self._choose(input)
            return self._finish(runnable.invoke(input, config, **kwargs), slot)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        with self._running():
            runnable, input, slot = self._choose(input)
            return self._finish(await runnable.ainvoke(input, config, **kwargs), slot)

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        with set_to(current_task, self._task), set_to(current_checkpointers, self._injector.checkpointers):
            try:
                yield
            except GraphInterrupt:
                self._task.disturbed = True
                raise
            except SystemExit as error:
                raise as_exception(error) from error

    def _choose(self, input: Any) -> tuple[Runnable[Any, Any], Any, CacheSlot | None]:
        """What runs, on which input, and where its output is kept for reuse."""
        task, injector = self._task, self._injector
        if injector.playback:
            injector.playback.stop_if_missed()
        for fault in task.strike(*_INSTEAD_OF_RUNNING):
            return self._as_runnable(_result_of(fault)), input, None
        input = self._made_stale(input)
        if (name := injector.stub_for(task)) is not None:
            task.mark("stub")
            return self._as_runnable(injector.stubs[name]), input, None
        if injector.stand_in_for and (stand_in := injector.stand_in_for(task)):
            task.mark("recorded")
            return RunnableLambda(stand_in), input, None
        slot = CacheSlot(injector.cache, task, input) if injector.cache else None
        if slot and slot.can_reuse(with_calls=injector.playback is None):
            return RunnableLambda(lambda _: slot.reuse()), input, None
        task.ran_its_code = task.attempt is not None
        return self._code, input, slot

    def _finish(self, output: Any, slot: CacheSlot | None) -> Any:
        for fault in self._task.strike("crash"):
            raise Crash(str(fault))
        if slot:
            slot.keep(output)
        amend = self._injector.amend
        return amend(self._task, output) if amend else output

    def _as_runnable(self, stub: Any) -> Runnable[Any, Any]:
        if isinstance(stub, Runnable):
            return stub
        if not callable(stub):
            return RunnableLambda(lambda _: fresh_copy(stub))
        if not self._task.is_call:
            return RunnableLambda(stub)

        # The input of a @task is the pair of its positional and keyword arguments.
        async def acall(arguments: Any) -> Any:
            return await stub(*arguments[0], **arguments[1])

        if inspect.iscoroutinefunction(stub):
            return RunnableLambda(acall)
        return RunnableLambda(lambda arguments: stub(*arguments[0], **arguments[1]))

    def _made_stale(self, input: Any) -> Any:
        seen = input
        for fault in self._task.strike("stale_state", only=lambda fault: bool(self._stale_values(fault, input))):
            seen = _with_values(seen, self._stale_values(fault, input))
        return seen

    def _stale_values(self, fault: Fault, input: Any) -> dict[str, Any]:
        """The keys of the input that the fault changes, with their stale values."""
        if fault.value is not None:
            return dict(fresh_copy(fault.value))
        if self._task.is_call:
            return {}
        record = self._task.recorder.record
        steps = [*record.history().steps, *record.steps]
        then = steps[max(0, len(steps) - 1 - fault.steps)]
        old, now = State(then.states, then.number - 1), State(record.timeline, steps[-1].number - 1)
        stale = {}
        for key in now:
            changed = key not in old or differ(freeze(old[key]), freeze(now[key]))
            if changed and (key in input if isinstance(input, dict) else hasattr(input, key)):
                stale[key] = old.get(key, _ABSENT if isinstance(input, dict) else None)
        return stale


def _with_values(input: Any, values: dict[str, Any]) -> Any:
    if isinstance(input, dict):
        return {key: value for key, value in {**input, **values}.items() if value is not _ABSENT}
    if hasattr(input, "model_copy"):
        return input.model_copy(update=values)
    if dataclasses.is_dataclass(input) and not isinstance(input, type):
        return dataclasses.replace(input, **values)
    raise TypeError(f"stale_state needs a node whose input has keys, and this one got a {type(input).__name__}")


def _result_of(fault: Fault) -> Any:
    """What a node or tool gives in place of running: the fault's value is returned, or its error is raised."""
    if fault.kind == "time_out":
        raise TimeoutError(f"injected by {fault}")
    if fault.kind != "fail":
        return fault.value
    error = fault.error(f"injected by {fault}") if isinstance(fault.error, type) else fault.error
    raise error if isinstance(error, BaseException) else ConnectionError(error or f"injected by {fault}")


def _under_faults(tool: BaseTool) -> BaseTool:
    """The tool, or a faulty copy for this one call. The copy keeps the tool's own error handling and callbacks."""
    task = current_task.get()
    if task is None:
        return tool
    task.tools.add(tool.name)
    fault = next(task.strike(*_INSTEAD_OF_RUNNING, only=lambda fault: fault.tool == tool.name), None)
    if fault is None:
        return tool

    def run(*args: Any, **kwargs: Any) -> Any:
        if opened := current_call.get():
            opened.call.details = {"fault": True}  # a recording leaves it out, since the fault strikes again
        result = fresh_copy(_result_of(fault))
        return (result, None) if tool.response_format == "content_and_artifact" else result

    async def arun(*args: Any, **kwargs: Any) -> Any:
        return run()

    faulty = tool.model_copy()
    vars(faulty).update(_run=run, _arun=arun)
    return faulty


_TOOL_PATCHES = [
    Patch(BaseTool, name, functools.partial(with_swapped_self, _under_faults), "tool faults")
    for name in ("run", "arun")
]
injector_patches = PatchSet(lambda: [*_TOOL_PATCHES, *FRESH_THREAD_PATCHES])


def as_exception(error: Exception | SystemExit) -> Exception:
    """Turns a SystemExit into an error, since it would end the test process, perhaps with exit code 0."""
    if isinstance(error, Exception):
        return error
    return RuntimeError(f"the app called sys.exit({error.code!r})").with_traceback(error.__traceback__)


def fresh_copy(value: Any) -> Any:
    """Reducers and nodes may edit a value in place, so they never get the caller's own."""
    return restore(freeze(value))
