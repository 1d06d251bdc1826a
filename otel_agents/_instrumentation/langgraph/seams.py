"""Wraps the few methods of LangGraph's engine that tell the story of a run."""

import inspect
from collections.abc import Callable
from typing import Any

from otel_agents._guard import guard
from otel_agents._instrumentation.attempt import current_attempt
from otel_agents._instrumentation.hooks import Hooks, Seam
from otel_agents._instrumentation.langchain.seams import call_seams
from otel_agents._instrumentation.langgraph import engine
from otel_agents._instrumentation.langgraph.follower import LoopFollower, follow
from otel_agents._state.document import MISSING

_FOLLOWER = "_otel_agents"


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
            await follower.prefetch_history(loop)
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
            return original(loop, kind, error, traceback)
        except BaseException as raised:
            error = raised
            raise
        finally:
            follower.finish(loop, error)
            del error

    return exit


def _aexit(original: Any) -> Any:
    async def aexit(loop: Any, kind: Any, error: BaseException | None, traceback: Any) -> Any:
        follower = getattr(loop, _FOLLOWER, None)
        if follower is None:
            return await original(loop, kind, error, traceback)
        try:
            follower.leaving(loop)
            return await original(loop, kind, error, traceback)
        except BaseException as raised:
            error = raised
            raise
        finally:
            follower.finish(loop, error)
            del error

    return aexit


def _tick(original: Any) -> Any:
    def tick(loop: Any, *args: Any, **kwargs: Any) -> Any:
        follower = getattr(loop, _FOLLOWER, None)
        if follower is None:
            return original(loop, *args, **kwargs)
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
        Seam(engine.Loop, "accept_push", _then(LoopFollower.call_made), "@task calls"),
        Seam(engine.SyncLoop, "match_cached_writes", _then(LoopFollower.cache_hit), "cached nodes"),
        Seam(engine.AsyncLoop, "amatch_cached_writes", _then(LoopFollower.cache_hit), "cached nodes"),
        Seam(engine.SyncLoop, "schedule_error_handler", _then(LoopFollower.handler_added), None),
        Seam(engine.AsyncLoop, "aschedule_error_handler", _then(LoopFollower.handler_added), None),
        Seam(engine.ChannelWrite, "do_write", _do_write, "dropped writes"),
        *call_seams(),
    ]


hooks = Hooks(_seams)
