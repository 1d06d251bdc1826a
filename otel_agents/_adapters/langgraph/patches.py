"""The wrappers on LangGraph's engine. Each hands a view of the loop to that loop's adapter, if it has one.

Those that run at every step spell out the usual call, which Python makes far more quickly than one with `*args`.
"""

import asyncio
import contextlib
import inspect
import sys
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any

from langgraph.errors import GraphInterrupt

from otel_agents._adapters.genai_spans import tracer_patches
from otel_agents._adapters.langchain.patches import call_patches
from otel_agents._adapters.langgraph import engine
from otel_agents._adapters.langgraph.adapter import LoopAdapter
from otel_agents._adapters.langgraph.interrupt_hazards import note_interrupt
from otel_agents._adapters.langgraph.loop import EngineLoop
from otel_agents._adapters.langgraph.new_run import adapter_for
from otel_agents._adapters.langgraph.remote import remote_patches
from otel_agents._adapters.langgraph.store import store_patches
from otel_agents._adapters.langgraph.updates import update_patches
from otel_agents._adapters.patches import Patch, PatchSet
from otel_agents._guard import guard
from otel_agents._recording.context import current_attempt
from otel_agents._recording.session import sessions
from otel_agents._values.document import MISSING
from otel_agents.invariants._gates import unjudged

_ADAPTER = "_otel_agents"
_TASK_STARTERS = ("run_with_retry", "arun_with_retry")


def _enter(original: Any) -> Any:
    def enter(loop: Any) -> Any:
        if (adapter := _attach(view := EngineLoop(loop))) is None:
            return original(loop)
        try:
            entered = original(loop)
        except BaseException as error:  # the engine then never calls exit
            adapter.finish(view, error)
            raise
        adapter.entered(view)
        try:
            if adapter.thread:
                adapter.thread.read_history(view)
        except BaseException as error:  # the loop is entered, so it must be left
            loop.__exit__(type(error), error, error.__traceback__)
            raise
        return entered

    return enter


def _aenter(original: Any) -> Any:
    async def aenter(loop: Any) -> Any:
        if (adapter := _attach(view := EngineLoop(loop))) is None:
            return await original(loop)
        try:
            entered = await original(loop)
        except BaseException as error:
            adapter.finish(view, error)
            raise
        adapter.entered(view)
        try:
            if adapter.thread:
                await adapter.thread.aread_history(view)
        except BaseException as error:
            await loop.__aexit__(type(error), error, error.__traceback__)
            raise
        return entered

    return aenter


def _attach(loop: EngineLoop) -> LoopAdapter | None:
    adapter = adapter_for(loop, tracing_patches.lost)
    if adapter is not None:
        setattr(loop.raw, _ADAPTER, adapter)
        # A run keeps the patches in place until it ends, even if tracing is switched off meanwhile.
        tracing_patches.acquire()
        adapter.on_finish = tracing_patches.release
    return adapter


def _exit(original: Any) -> Any:
    def exit(loop: Any, kind: Any, error: BaseException | None, traceback: Any) -> Any:
        if (adapter := getattr(loop, _ADAPTER, None)) is None:
            return original(loop, kind, error, traceback)
        try:
            adapter.leaving(EngineLoop(loop))
            suppressed = original(loop, kind, error, traceback)
        except BaseException as raised:
            error = raised
            raise
        finally:
            adapter.finish(EngineLoop(loop), error)
            del error
        if adapter.thread:
            adapter.thread.save_stop(EngineLoop(loop))
        return suppressed

    return exit


def _aexit(original: Any) -> Any:
    async def aexit(loop: Any, kind: Any, error: BaseException | None, traceback: Any) -> Any:
        if (adapter := getattr(loop, _ADAPTER, None)) is None:
            return await original(loop, kind, error, traceback)
        if adapter.off_loop and adapter.off_loop.has_work and kind is not GeneratorExit:
            try:
                await adapter.off_loop.finish()
            except BaseException as cancelled:  # the loop must still be left
                await leave(adapter, loop, type(cancelled), cancelled, cancelled.__traceback__)
                raise
        return await leave(adapter, loop, kind, error, traceback)

    async def leave(adapter: LoopAdapter, loop: Any, kind: Any, error: BaseException | None, traceback: Any) -> Any:
        try:
            adapter.leaving(EngineLoop(loop))
            suppressed = await original(loop, kind, error, traceback)
        except BaseException as raised:
            error = raised
            # Cancelled: the engine's exit goes on, in a task that it hands over with the exception.
            if adapter.thread and isinstance(raised, asyncio.CancelledError):
                adapter.thread.asave_stop(EngineLoop(loop), next(filter(asyncio.isfuture, raised.args[-1:]), None))
            raise
        finally:
            adapter.finish(EngineLoop(loop), error)
            del error
        if adapter.thread and (saving := adapter.thread.asave_stop(EngineLoop(loop))):
            await asyncio.shield(saving)
        return suppressed

    return aexit


def _tick(original: Any) -> Any:
    def tick(loop: Any, *args: Any, **kwargs: Any) -> Any:
        if (adapter := getattr(loop, _ADAPTER, None)) is None:
            if more := original(loop, *args, **kwargs):
                view = EngineLoop(loop)
                _refuse_gated(view.tasks.values(), view.step)
            return more
        view = EngineLoop(loop)
        if not adapter.opened:
            adapter.before_tick(view)
        if more := original(loop, *args, **kwargs) if args or kwargs else original(loop):
            adapter.step_prepared(view)
        return more

    return tick


def _after_tick(original: Any) -> Any:
    def after_tick(loop: Any, *args: Any, **kwargs: Any) -> Any:
        if (adapter := getattr(loop, _ADAPTER, None)) is None:
            return original(loop, *args, **kwargs)
        adapter.before_barrier(view := EngineLoop(loop))
        try:
            return original(loop, *args, **kwargs) if args or kwargs else original(loop)
        finally:
            adapter.after_barrier(view)

    return after_tick


def _amatch_cached_writes(original: Any) -> Any:
    """The engine awaits this between preparing a step and running it."""
    match = _then(LoopAdapter.cache_hit, awaited=True)(original)

    async def amatch(loop: Any, *args: Any, **kwargs: Any) -> Any:
        if (adapter := getattr(loop, _ADAPTER, None)) and adapter.off_loop and adapter.off_loop.has_work:
            await adapter.catch_up(EngineLoop(loop))
        return await match(loop, *args, **kwargs)

    return amatch


def _atick(original: Any) -> Any:
    """Runs a step's tasks. Its end is the last await before the barrier."""

    async def atick(runner: Any, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        async with contextlib.aclosing(original(runner, *args, **kwargs)) as ticks:
            async for tick in ticks:
                yield tick
        if adapter := getattr(loop := engine.loop_of(runner), _ADAPTER, None):
            await adapter.tasks_done(EngineLoop(loop))

    return atick


def _put_checkpoint(original: Any) -> Any:
    def put_checkpoint(loop: Any, metadata: Any, *args: Any, **kwargs: Any) -> Any:
        if (adapter := getattr(loop, _ADAPTER, None)) and adapter.thread:
            adapter.saving(EngineLoop(loop), metadata)
        return original(loop, metadata, *args, **kwargs) if args or kwargs else original(loop, metadata)

    return put_checkpoint


def _start_task(original: Any) -> Any:
    def start(task: Any, *args: Any, **kwargs: Any) -> Any:
        if not getattr(task.proc, "passed_its_gates", False):
            _refuse_gated([task])
        return original(task, *args, **kwargs)

    async def astart(task: Any, *args: Any, **kwargs: Any) -> Any:
        if not getattr(task.proc, "passed_its_gates", False):
            _refuse_gated([task])
        return await original(task, *args, **kwargs)

    return astart if inspect.iscoroutinefunction(original) else start


def _refuse_gated(tasks: Iterable[Any], step: int = -1) -> None:
    """For tasks that no adapter has checked: raises if any has a gate, so that the gate fails closed."""
    if session := sessions.active():
        why = "otel-agents is not following this run, which began before instrument() or could not be recorded"
        if tracing_patches.lost:
            why = f"this version of LangGraph hides {', '.join(tracing_patches.lost)}"
        if stop := unjudged(session.gates(), [task.name for task in tasks], why, step):
            raise stop


def can_stop_tasks() -> bool:
    return all(hasattr(engine.runner, name) for name in _TASK_STARTERS)


def _then(method: Callable[..., None], *, awaited: bool = False) -> Callable[[Any], Any]:
    """A wrapper that hands the original's result, and its first argument if any, to a method of the adapter."""

    def wrap(original: Any) -> Any:
        def report(loop: Any, result: Any, args: tuple[Any, ...]) -> Any:
            if adapter := getattr(loop, _ADAPTER, None):
                method(adapter, EngineLoop(loop), result, *args[:1])
            return result

        def call(loop: Any, *args: Any, **kwargs: Any) -> Any:
            result = original(loop, *args, **kwargs)
            return result and report(loop, result, args)

        async def acall(loop: Any, *args: Any, **kwargs: Any) -> Any:
            result = await original(loop, *args, **kwargs)
            return result and report(loop, result, args)

        return acall if awaited else call

    return wrap


def _do_write(original: Any) -> Any:
    def do_write(config: Any, writes: Any, *args: Any, **kwargs: Any) -> Any:
        attempt = current_attempt.get()
        if attempt is not None and attempt.returned is MISSING:
            try:
                attempt.returned = engine.returned_value(config, writes, attempt.node.task.id)
            except Exception as error:
                guard.caught("recording", error)
        return original(config, writes, *args, **kwargs) if args or kwargs else original(config, writes)

    return do_write


def _init_interrupt(original: Any) -> Any:
    # Apps import `interrupt` by name, so a patch on it would miss them.
    def init(error: GraphInterrupt, *args: Any, **kwargs: Any) -> None:
        original(error, *args, **kwargs)
        try:
            note_interrupt(sys._getframe(1))  # noqa: SLF001
        except Exception as fault:
            guard.caught("recording", fault)

    return init


def _patches() -> list[Patch]:
    # `awaited` is stated, not detected, since another library may have wrapped an async method in a plain function.
    return [
        Patch(engine.SyncLoop, "__enter__", _enter, "runs"),
        Patch(engine.SyncLoop, "__exit__", _exit, "runs"),
        Patch(engine.AsyncLoop, "__aenter__", _aenter, "runs"),
        Patch(engine.AsyncLoop, "__aexit__", _aexit, "runs"),
        Patch(engine.Loop, "tick", _tick, "nodes and gates"),
        Patch(engine.Loop, "after_tick", _after_tick, "state diffs and merges"),
        Patch(engine.Loop, "_put_checkpoint", _put_checkpoint, None),
        Patch(engine.Loop, "accept_push", _then(LoopAdapter.call_made), "@task calls"),
        Patch(engine.SyncLoop, "match_cached_writes", _then(LoopAdapter.cache_hit), "cached nodes"),
        Patch(engine.AsyncLoop, "amatch_cached_writes", _amatch_cached_writes, "cached nodes"),
        Patch(engine.Runner, "atick", _atick, None),
        Patch(engine.SyncLoop, "schedule_error_handler", _then(LoopAdapter.handler_added), None),
        Patch(engine.AsyncLoop, "aschedule_error_handler", _then(LoopAdapter.handler_added, awaited=True), None),
        Patch(engine.ChannelWrite, "do_write", _do_write, "dropped writes"),
        Patch(GraphInterrupt, "__init__", _init_interrupt, None),
        *(Patch(engine.runner, name, _start_task, None, alone=True) for name in _TASK_STARTERS),
        *call_patches(),
        *store_patches(),
        *update_patches(),
        *remote_patches(),
        *tracer_patches(),
    ]


tracing_patches = PatchSet(_patches)
