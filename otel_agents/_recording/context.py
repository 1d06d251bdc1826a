"""Which node and which pipeline the running code belongs to. It imports little, for apps that run with tracing off."""

from contextvars import ContextVar, Token
from typing import TYPE_CHECKING, Protocol

from opentelemetry import context as otel_context

from otel_agents._record.run import ENTRY, RUNNING

if TYPE_CHECKING:
    from otel_agents._recording.recorder import OpenNodeRun


class OpenPipeline(Protocol):
    def add_source(self, id: str, rejected: str | None, text: object) -> None: ...


current_attempt: ContextVar["OpenNodeRun | None"] = ContextVar("otel_agents_attempt", default=None)
current_pipeline: ContextVar[OpenPipeline | None] = ContextVar("otel_agents_pipeline", default=None)
#: Finds the attempt for a thread that a node started: it has the task id in its config, but not our context.
attempts_by_task_id: dict[str, "OpenNodeRun"] = {}


def calling_attempt() -> "OpenNodeRun | None":
    """The current attempt, unless this code has outlived it."""
    attempt = current_attempt.get()
    return attempt if attempt is not None and attempt.node.outcome == RUNNING else None


def running_attempt() -> "OpenNodeRun | None":
    """The same, but never an entry router's. That holds only calls and subgraphs, as it has no step and no span."""
    attempt = current_attempt.get()
    is_running = attempt is not None and attempt.node.outcome == RUNNING and attempt.node.task.kind != ENTRY
    return attempt if is_running else None


class Current:
    """Makes a context, and an attempt, current for the length of a `with` block."""

    __slots__ = ("_attempt", "_context", "_tokens")
    _tokens: "tuple[Token[otel_context.Context], Token[OpenNodeRun | None]]"

    def __init__(self, context: otel_context.Context, attempt: "OpenNodeRun | None") -> None:
        self._context = context
        self._attempt = attempt

    def __enter__(self) -> None:
        self._tokens = otel_context.attach(self._context), current_attempt.set(self._attempt)

    def __exit__(self, kind: object = None, error: BaseException | None = None, traceback: object = None) -> None:
        try:
            current_attempt.reset(self._tokens[1])
        except ValueError:  # an abandoned coroutine is being collected, in some other context
            return
        otel_context.detach(self._tokens[0])
