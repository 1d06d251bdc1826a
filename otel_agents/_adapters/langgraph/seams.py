"""Wraps the few methods of LangGraph's engine that tell the story of a run."""

import asyncio
import inspect
from collections.abc import Callable, Iterable
from typing import Any

from otel_agents._adapters.langchain.seams import call_seams
from otel_agents._adapters.langgraph import engine
from otel_agents._adapters.langgraph.follower import LoopFollower, follow
from otel_agents._adapters.patches import Hooks, Seam
from otel_agents._guard import guard
from otel_agents._recording.attempt import current_attempt
from otel_agents._recording.gates import unjudged
from otel_agents._recording.session import sessions
from otel_agents._values.document import MISSING

_FOLLOWER = "_otel_agents"
_TASK_STARTERS = ("run_with_retry", "arun_with_retry")


def _enter(original: Any) -> Any:
    def enter(loop: Any) -> Any:
        follower = _attach(loop)
        if follower is None:
            return original(loop)
        try:
            entered = original(loop)
        except BaseException as error:  # exit is never called then
            follower.finish(loop, error)
            raise
        follower.entered(loop)
        try:
            if follower.thread:
                follower.thread.catch_up(loop)
        except BaseException as error:  # the loop is entered, so it must be left
            loop.__exit__(type(error), error, error.__traceback__)
            raise
        return entered

    return enter


def _aenter(original: Any) -> Any:
    async def aenter(loop: Any) -> Any:
        follower = _attach(loop)
        if follower is None:
            return await original(loop)
        try:
            entered = await original(loop)
        except BaseException as error:
            follower.finish(loop, error)
            raise
        follower.entered(loop)
        try:
            if follower.thread:
                await follower.thread.acatch_up(loop)
        except BaseException as error:  # cancelled: the loop is entered, so it must be left
            await loop.__aexit__(type(error), error, error.__traceback__)
            raise
        return entered

    return aenter


def _attach(loop: Any) -> LoopFollower | None:
    follower = follow(loop, hooks.lost)
    if follower is not None:
        setattr(loop, _FOLLOWER, follower)
        # A run keeps the hooks in place until it ends, even if tracing is switched off meanwhile.
        hooks.acquire()
        follower.on_finish = hooks.release
    return follower


def _exit(original: Any) -> Any:
    def exit(loop: Any, kind: Any, error: BaseException | None, traceback: Any) -> Any:
        follower = getattr(loop, _FOLLOWER, None)
        if follower is None:
            return original(loop, kind, error, traceback)
        try:
            follower.leaving(loop)
            suppressed = original(loop, kind, error, traceback)
        except BaseException as raised:
            error = raised
            raise
        finally:
            follower.finish(loop, error)
            del error
        if follower.thread:
            follower.thread.sign_off(loop)
        return suppressed

    return exit


def _aexit(original: Any) -> Any:
    async def aexit(loop: Any, kind: Any, error: BaseException | None, traceback: Any) -> Any:
        follower = getattr(loop, _FOLLOWER, None)
        if follower is None:
            return await original(loop, kind, error, traceback)
        try:
            follower.leaving(loop)
            suppressed = await original(loop, kind, error, traceback)
        except BaseException as raised:
            error = raised
            # Cancelled: the engine's exit goes on, in a task that it hands over with the exception.
            if follower.thread and isinstance(raised, asyncio.CancelledError):
                follower.thread.asign_off(loop, next(filter(asyncio.isfuture, raised.args[-1:]), None))
            raise
        finally:
            follower.finish(loop, error)
            del error
        if follower.thread and (signing_off := follower.thread.asign_off(loop)):
            await asyncio.shield(signing_off)
        return suppressed

    return aexit


def _tick(original: Any) -> Any:
    def tick(loop: Any, *args: Any, **kwargs: Any) -> Any:
        follower = getattr(loop, _FOLLOWER, None)
        if follower is None:
            if more := original(loop, *args, **kwargs):
                _refuse_gated(loop.tasks.values(), loop.step)
            return more
        follower.before_tick(loop)
        more = original(loop, *args, **kwargs)
        if more:
            follower.step_prepared(loop)
        return more

    return tick


def _after_tick(original: Any) -> Any:
    def after_tick(loop: Any, *args: Any, **kwargs: Any) -> Any:
        follower = getattr(loop, _FOLLOWER, None)
        if follower is None:
            return original(loop, *args, **kwargs)
        follower.before_barrier(loop)
        try:
            return original(loop, *args, **kwargs)
        finally:
            follower.after_barrier(loop)

    return after_tick


def _put_checkpoint(original: Any) -> Any:
    def put_checkpoint(loop: Any, metadata: Any, *args: Any, **kwargs: Any) -> Any:
        if loop.checkpointer is not None and (follower := getattr(loop, _FOLLOWER, None)):
            follower.saving(loop, metadata)
        return original(loop, metadata, *args, **kwargs)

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
    """Nobody has asked the gates of these tasks."""
    if session := sessions.active():
        why = "otel-agents is not following this run, which began before instrument() or could not be recorded"
        if hooks.lost:
            why = f"this version of LangGraph hides {', '.join(hooks.lost)}"
        if stop := unjudged(session.gates(), [task.name for task in tasks], why, step):
            raise stop


def can_stop_tasks() -> bool:
    return all(hasattr(engine.runner, name) for name in _TASK_STARTERS)


def _then(method: Callable[..., None]) -> Callable[[Any], Any]:
    """A wrapper that hands the original's result, and its first argument if any, to a method of the follower."""

    def wrap(original: Any) -> Any:
        def report(loop: Any, result: Any, args: tuple[Any, ...]) -> Any:
            if follower := getattr(loop, _FOLLOWER, None):
                method(follower, loop, result, *args[:1])
            return result

        def call(loop: Any, *args: Any, **kwargs: Any) -> Any:
            result = original(loop, *args, **kwargs)
            return result and report(loop, result, args)

        async def acall(loop: Any, *args: Any, **kwargs: Any) -> Any:
            result = await original(loop, *args, **kwargs)
            return result and report(loop, result, args)

        return acall if inspect.iscoroutinefunction(original) else call

    return wrap


def _do_write(original: Any) -> Any:
    def do_write(config: Any, writes: Any, *args: Any, **kwargs: Any) -> Any:
        attempt = current_attempt.get()
        if attempt is not None and attempt.returned is MISSING:
            try:
                attempt.returned = engine.returned_value(config, writes, attempt.node.task.id)
            except Exception as error:
                guard.caught("recording", error)
        return original(config, writes, *args, **kwargs)

    return do_write


def _seams() -> list[Seam]:
    return [
        Seam(engine.SyncLoop, "__enter__", _enter, "runs"),
        Seam(engine.SyncLoop, "__exit__", _exit, "runs"),
        Seam(engine.AsyncLoop, "__aenter__", _aenter, "runs"),
        Seam(engine.AsyncLoop, "__aexit__", _aexit, "runs"),
        Seam(engine.Loop, "tick", _tick, "nodes and gates"),
        Seam(engine.Loop, "after_tick", _after_tick, "state diffs and merges"),
        Seam(engine.Loop, "_put_checkpoint", _put_checkpoint, None),
        Seam(engine.Loop, "accept_push", _then(LoopFollower.call_made), "@task calls"),
        Seam(engine.SyncLoop, "match_cached_writes", _then(LoopFollower.cache_hit), "cached nodes"),
        Seam(engine.AsyncLoop, "amatch_cached_writes", _then(LoopFollower.cache_hit), "cached nodes"),
        Seam(engine.SyncLoop, "schedule_error_handler", _then(LoopFollower.handler_added), None),
        Seam(engine.AsyncLoop, "aschedule_error_handler", _then(LoopFollower.handler_added), None),
        Seam(engine.ChannelWrite, "do_write", _do_write, "dropped writes"),
        *(Seam(engine.runner, name, _start_task, None, alone=True) for name in _TASK_STARTERS),
        *call_seams(),
    ]


hooks = Hooks(_seams)
