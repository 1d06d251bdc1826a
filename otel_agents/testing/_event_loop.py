"""The event loop of async runs. One serves them all, since a model's client stays bound to the first that uses it."""

import asyncio
import concurrent.futures
import contextlib
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

LOOP_THREAD = "otel-agents-testing"
_BLOCKED_AFTER_SECONDS = 1.0
_lock = threading.Lock()
_current: asyncio.AbstractEventLoop | None = None


def shared_loop() -> asyncio.AbstractEventLoop:
    global _current
    with _lock:
        if _current is None:
            _current = asyncio.new_event_loop()
            # The default is a handful of threads, for which the sync nodes of concurrent runs would queue.
            _current.set_default_executor(concurrent.futures.ThreadPoolExecutor(256))
            threading.Thread(target=_serve, args=(_current,), name=LOOP_THREAD, daemon=True).start()
        return _current


def on_shared_loop(coroutine: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
    return asyncio.run_coroutine_threadsafe(coroutine, shared_loop())


def retire_if_blocked(loop: asyncio.AbstractEventLoop) -> bool:
    """Whether code that never awaits is blocking the loop. If so, later runs get a new loop."""
    global _current
    answered = threading.Event()
    loop.call_soon_threadsafe(answered.set)
    if answered.wait(_BLOCKED_AFTER_SECONDS):
        return False
    with _lock:
        _current = None if _current is loop else _current
    return True


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # A task that raises one of these stops the loop, though whoever awaits the task gets the error too.
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
