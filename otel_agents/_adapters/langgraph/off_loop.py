"""Takes the snapshots of a large state in a thread, so that an async app's other requests go on meanwhile.

The engine's hooks cannot await. So their work waits here until the engine next does, which is before any node runs.
"""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from itertools import accumulate
from typing import Any

from otel_agents._guard import Guarded
from otel_agents._values.garbage import garbage_collector_paused
from otel_agents._values.rough_size import rough_size

#: In values. A snapshot of this many takes from 2 to 30 ms, where a thread takes a fifth of one.
LARGE = 20_000


def is_large(values: Iterable[Any]) -> bool:
    try:
        return any(size >= LARGE for size in accumulate(map(rough_size, values)))
    except Exception:  # reading the engine's tasks fails again where they are recorded, and is reported there
        return False


class OffLoop:
    """One run's waiting work, which is done in order."""

    def __init__(self, guarded: Guarded) -> None:
        self._guarded = guarded
        self.waiting: list[Callable[[], None]] = []
        self._under_way: Future[None] | None = None

    @property
    def has_work(self) -> bool:
        return bool(self.waiting or self._under_way)

    async def finish(self) -> None:
        """If this is cancelled, the work goes on, and a later call waits for it."""
        if self.waiting and not self._under_way:
            self._start()
        if self._under_way:
            await asyncio.shield(asyncio.wrap_future(self._under_way))
        self.finish_now()

    def finish_now(self) -> None:
        if self._under_way:
            self._under_way.result()
            self._under_way = None
        self._work()

    def _start(self) -> None:
        done, context = Future[None](), contextvars.copy_context()

        def work() -> None:
            try:
                # A full collection holds the interpreter's lock, and a large snapshot would set off several.
                with garbage_collector_paused():
                    context.run(self._work)
            finally:
                done.set_result(None)

        # Not the loop's executor, whose threads may all be waiting for this very run.
        try:
            threading.Thread(target=work, name="otel-agents-snapshot", daemon=True).start()
        except RuntimeError:  # out of threads, so the loop does the work
            return
        self._under_way = done

    def _work(self) -> None:
        while self.waiting:
            with self._guarded:
                self.waiting.pop(0)()
