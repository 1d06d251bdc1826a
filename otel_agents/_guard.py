"""The one place that our own failures go: logged once, counted, and kept from the app."""

import collections
import logging
from collections.abc import Callable
from types import TracebackType

logger = logging.getLogger("otel_agents")


class Guard:
    def __init__(self) -> None:
        self.strict = False
        self.counts: collections.Counter[str] = collections.Counter()
        self.on_count: Callable[[str, int], None] | None = None
        self._logged: set[str] = set()

    def caught(self, source: str, error: Exception) -> None:
        """A fault in our own code. Call from the `except` block."""
        message = f"internal error while tracing ({source}); the app is unaffected, but the trace is incomplete"
        self.report(source, message, error=error)
        if self.strict:
            raise error

    def report(self, source: str, message: str, *, count: int = 1, error: Exception | None = None) -> None:
        """A fault of the surroundings, such as a dead collector. Never raises, even when strict."""
        self.counts[source] += count
        self.warn_once(source, f"{message}. Repeats are counted, not logged.", error)
        if self.on_count is not None:
            try:
                self.on_count(source, count)
            except Exception as failure:
                self.warn_once("metrics", "cannot record metrics", failure)

    def warn_once(self, topic: str, message: str, error: Exception | None = None) -> None:
        if topic not in self._logged:
            self._logged.add(topic)
            logger.warning("otel-agents: %s", message, exc_info=error)

    def reset(self) -> None:
        self.counts.clear()
        self._logged.clear()
        self.on_count = None


guard = Guard()


class Guarded:
    """A `with` block that keeps a fault in recording from the app, and notes it in `problems`."""

    __slots__ = ("_problems",)

    def __init__(self, problems: list[str]) -> None:
        self._problems = problems

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> bool:
        if not isinstance(error, Exception):
            return False
        self.caught(error)
        return True

    def caught(self, error: Exception) -> None:
        """For code that runs at every step, where `try` is free and `with` costs two calls."""
        if not self._problems:
            self._problems.append(f"otel-agents failed while recording it ({type(error).__name__})")
        guard.caught("recording", error)
