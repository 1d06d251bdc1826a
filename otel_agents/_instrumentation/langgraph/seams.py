"""Wraps the few methods of LangGraph's engine that tell the story of a run."""

import functools
import inspect
import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from otel_agents._guard import guard
from otel_agents._instrumentation.attempt import current_attempt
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
            if result and (follower := getattr(loop, _FOLLOWER, None)):
                method(follower, loop, result, *args[:1])
            return result

        def call(loop: Any, *args: Any, **kwargs: Any) -> Any:
            return report(loop, original(loop, *args, **kwargs), args)

        async def acall(loop: Any, *args: Any, **kwargs: Any) -> Any:
            return report(loop, await original(loop, *args, **kwargs), args)

        return acall if inspect.iscoroutinefunction(original) else call

    return wrap


def _do_write(original: Any) -> Any:
    def do_write(config: Any, writes: Any, *args: Any, **kwargs: Any) -> Any:
        attempt = current_attempt.get()
        if attempt is not None and attempt.returned is MISSING:
            with attempt.recorder.guarded:
                if engine.calling_task_id(config) == attempt.node.task.id:
                    attempt.returned, *_ = *engine.written_value(writes), MISSING
        return original(config, writes, *args, **kwargs)

    return do_write


class Seam(NamedTuple):
    owner: Any
    name: str
    wrap: Callable[[Any], Any]
    #: What cannot be recorded without it. None if only some versions of LangGraph have the feature.
    gives: str | None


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
    ]


class Hooks:
    """In place for as long as anyone holds them."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._holders = 0
        self._installed: list[tuple[Seam, Any, Any]] = []
        #: What this version of LangGraph does not let us record.
        self.lost: tuple[str, ...] = ()

    @property
    def working(self) -> list[str]:
        """What is being recorded."""
        return list(dict.fromkeys(s.gives for s, _, _ in self._installed if s.gives and s.gives not in self.lost))

    def acquire(self) -> None:
        with self._lock:
            self._holders += 1
            if self._holders == 1:
                self._install()

    def release(self) -> None:
        with self._lock:
            self._holders -= 1
            if self._holders == 0:
                self._uninstall()

    def _install(self) -> None:
        present = {seam: vars(seam.owner).get(seam.name) if seam.owner else None for seam in _seams()}
        gone = [seam for seam, original in present.items() if original is None and seam.gives]
        self.lost = tuple(dict.fromkeys(seam.gives for seam in gone if seam.gives))
        if gone:
            names = ", ".join(seam.name for seam in gone)
            message = f"this version of LangGraph lacks {names}, so {', '.join(self.lost)} cannot be traced"
            guard.warn_once("seams", f"{message}, and no invariant can hold; upgrade otel-agents")
        still_wrapped = {seam[:2] for seam, _, _ in self._installed}
        for seam, original in present.items():
            if original is not None and "runs" not in self.lost and seam[:2] not in still_wrapped:
                function = getattr(original, "__func__", original)
                wrapper = functools.wraps(function)(seam.wrap(function))
                placed = staticmethod(wrapper) if isinstance(original, staticmethod) else wrapper
                setattr(seam.owner, seam.name, placed)
                self._installed.append((seam, original, placed))

    def _uninstall(self) -> None:
        # Where someone has wrapped our wrapper, it has to stay. With no session, it does nothing.
        for entry in self._installed[:]:
            seam, original, placed = entry
            current = vars(seam.owner).get(seam.name)
            if current is placed:
                setattr(seam.owner, seam.name, original)
            if current is placed or current is original or current is None:
                self._installed.remove(entry)


hooks = Hooks()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(hooks, "_lock", threading.RLock()))
