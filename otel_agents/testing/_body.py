"""Takes the place of a node's own code. The node's writers and conditional edges run after it, as ever."""

import contextlib
import copy
import dataclasses
import inspect
from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda, RunnableSequence
from langgraph.errors import GraphBubbleUp, GraphInterrupt

from otel_agents._model.state import State
from otel_agents._values.diff import differ
from otel_agents._values.freeze import freeze
from otel_agents._values.restore import restore
from otel_agents.testing._output_cache import CacheSlot
from otel_agents.testing._task import ControlledTask, current_task
from otel_agents.testing.faults import Fault


class Crash(GraphBubbleUp):
    """LangGraph lets this pass every retry and handler, and lets the node's siblings finish and be saved."""


def with_body(engine_task: Any, visit: ControlledTask) -> Any:
    proc = engine_task.proc
    # A @task lists no writers, and has one.
    writers = 1 if visit.is_call else len(engine_task.writers)
    if not writers:
        return NodeBody([proc], visit)
    if len(getattr(proc, "steps", ())) <= writers:
        return proc
    proc = copy.copy(proc)
    proc.steps = [NodeBody(proc.steps[:-writers], visit), *proc.steps[-writers:]]
    return proc


def error_for(fault: Fault) -> BaseException:
    error = fault.error
    if fault.kind == "time_out":
        return TimeoutError(f"injected by {fault}")
    if isinstance(error, type):
        error = error(f"injected by {fault}")
    return error if isinstance(error, BaseException) else ConnectionError(error or f"injected by {fault}")


def as_crash(error: Exception | SystemExit) -> Exception:
    """A SystemExit would end the test run, perhaps with a code that says all is well."""
    if isinstance(error, Exception):
        return error
    return RuntimeError(f"the app called sys.exit({error.code!r})").with_traceback(error.__traceback__)


def fresh_copy(value: Any) -> Any:
    """Reducers and nodes edit values in place, and the caller's own must survive that."""
    return restore(freeze(value))


class NodeBody(Runnable[Any, Any]):
    def __init__(self, steps: Sequence[Runnable[Any, Any]], visit: ControlledTask) -> None:
        self._real = steps[0] if len(steps) == 1 else RunnableSequence(*steps)
        self._visit = visit

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        with self._running():
            runnable, input, take = self._choose(input)
            return self._finish(runnable.invoke(input, config, **kwargs), take)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        with self._running():
            runnable, input, take = self._choose(input)
            return self._finish(await runnable.ainvoke(input, config, **kwargs), take)

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        token = current_task.set(self._visit)
        try:
            yield
        except GraphInterrupt:
            self._visit.disturbed = True
            raise
        except SystemExit as error:
            raise as_crash(error) from error
        finally:
            current_task.reset(token)

    def _choose(self, input: Any) -> tuple[Runnable[Any, Any], Any, CacheSlot | None]:
        """What runs, on which input, and where its output is kept for reuse."""
        visit, injector = self._visit, self._visit.injector
        for fault in injector.strike(visit, "time_out", "fail", "return_nothing", "force"):
            if fault.kind in ("time_out", "fail"):
                raise error_for(fault)
            return self._stand_in(fault.value), input, None
        input = self._view(input)
        if (name := injector.stub_for(visit)) is not None:
            visit.mark("stub")
            return self._stand_in(injector.stubs[name]), input, None
        if injector.recorded and (stand_in := injector.recorded(visit)):
            visit.mark("recorded")
            return RunnableLambda(stand_in), input, None
        take = injector.cache.take(visit, input) if injector.cache is not None else None
        if take and take.can_reuse():
            return RunnableLambda(lambda _: take.reuse()), input, None
        return self._real, input, take

    def _finish(self, output: Any, take: CacheSlot | None) -> Any:
        for fault in self._visit.injector.strike(self._visit, "crash"):
            raise Crash(str(fault))
        if take:
            take.keep(output)
        amend = self._visit.injector.amend
        return amend(self._visit, output) if amend else output

    def _stand_in(self, stub: Any) -> Runnable[Any, Any]:
        if isinstance(stub, Runnable):
            return stub
        if not callable(stub):
            return RunnableLambda(lambda _: fresh_copy(stub))
        if not self._visit.is_call:
            return RunnableLambda(stub)

        async def acall(arguments: Any) -> Any:
            return await stub(*arguments[0], **arguments[1])

        if inspect.iscoroutinefunction(stub):
            return RunnableLambda(acall)
        return RunnableLambda(lambda arguments: stub(*arguments[0], **arguments[1]))

    def _view(self, input: Any) -> Any:
        visit, seen = self._visit, input
        for fault in visit.injector.strike(visit, "stale_state", only=lambda fault: bool(self._stale(fault, input))):
            seen = _replace(seen, self._stale(fault, input))
        return seen

    def _stale(self, fault: Fault, input: Any) -> dict[str, Any]:
        """The keys that the node would see otherwise."""
        if fault.value is not None:
            return dict(fresh_copy(fault.value))
        if self._visit.is_call:
            return {}
        record = self._visit.recorder.record
        steps = [*record.history().steps, *record.steps]
        then = steps[max(0, len(steps) - 1 - fault.steps)]
        old, now = State(then.states, then.number - 1), State(record.timeline, steps[-1].number - 1)
        stale = {}
        for key in now:
            changed = key not in old or differ(freeze(old[key]), freeze(now[key]))
            if changed and (key in input if isinstance(input, dict) else hasattr(input, key)):
                stale[key] = old.get(key, _ABSENT if isinstance(input, dict) else None)
        return stale


_ABSENT = object()


def _replace(input: Any, values: dict[str, Any]) -> Any:
    if isinstance(input, dict):
        return {key: value for key, value in {**input, **values}.items() if value is not _ABSENT}
    if hasattr(input, "model_copy"):
        return input.model_copy(update=values)
    if dataclasses.is_dataclass(input) and not isinstance(input, type):
        return dataclasses.replace(input, **values)
    raise TypeError(f"stale_state needs a node whose input has keys, and this one got a {type(input).__name__}")
