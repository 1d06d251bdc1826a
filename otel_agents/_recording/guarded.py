"""Keeps a fault in recording from the app, and notes what it has left incomplete."""

from types import TracebackType

from otel_agents._guard import guard


class Guarded:
    """A `with` block whose failure is added to `problems`, and goes no further."""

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
