"""Keeps a fault in recording from the app, and from the run's verdicts."""

from types import TracebackType

from otel_agents._guard import guard
from otel_agents._model.log import RunLog


class Guarded:
    """A `with` block whose failure marks the run incomplete, and goes no further."""

    __slots__ = ("_log",)

    def __init__(self, log: RunLog) -> None:
        self._log = log

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> bool:
        if not isinstance(error, Exception):
            return False
        self.caught(error)
        return True

    def caught(self, error: Exception) -> None:
        """For code that runs at every step, where `try` is free and `with` costs two calls."""
        if not self._log.problems:
            self._log.problems.append(f"otel-agents failed while recording it ({type(error).__name__})")
        guard.caught("recording", error)
