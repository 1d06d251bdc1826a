"""A node while it runs."""

import traceback
from contextvars import ContextVar, Token
from typing import TYPE_CHECKING, Any

from opentelemetry import context as otel_context
from opentelemetry.trace import Span

from otel_agents._record.notes import Failure
from otel_agents._record.run import NodeRunRecord
from otel_agents._values.document import MISSING, class_name
from otel_agents.invariants._judge import safe_str

if TYPE_CHECKING:
    from otel_agents._recording.open_call import OpenCall
    from otel_agents._recording.recorder import Recorder

current_attempt: ContextVar["Attempt | None"] = ContextVar("otel_agents_attempt", default=None)
current_pipeline: ContextVar[Any] = ContextVar("otel_agents_pipeline", default=None)


class Attempt:
    __slots__ = ("calls", "context", "node", "recorder", "returned", "span")

    def __init__(
        self, recorder: "Recorder", node: NodeRunRecord, span: Span | None, context: otel_context.Context
    ) -> None:
        self.recorder = recorder
        self.node = node
        #: None if the run is not sampled, and once the span has ended.
        self.span = span
        self.context = context
        self.calls: list[OpenCall] = []
        #: What the node's function returned, where the engine lets us see it.
        self.returned: Any = MISSING

    def release(self) -> None:
        """End whatever spans a fault of ours left open, and let go of the app's objects."""
        calls, span, self.calls, self.span, self.returned = self.calls, self.span, [], None, MISSING
        for call in calls:
            with self.recorder.tracing:
                call.discard()
        if span is not None:
            with self.recorder.tracing:
                span.end(self.node.end_time)


class Current:
    """Makes a context, and an attempt, current for the length of a `with` block."""

    __slots__ = ("_attempt", "_context", "_tokens")
    _tokens: tuple[Token[otel_context.Context], Token[Attempt | None]]

    def __init__(self, context: otel_context.Context, attempt: Attempt | None) -> None:
        self._context = context
        self._attempt = attempt

    def __enter__(self) -> None:
        self._tokens = otel_context.attach(self._context), current_attempt.set(self._attempt)

    def __exit__(self, *exception: object) -> None:
        try:
            current_attempt.reset(self._tokens[1])
        except ValueError:  # an abandoned coroutine is being collected, in some other context
            return
        otel_context.detach(self._tokens[0])


def failure_of(error: BaseException, *, with_stack: bool) -> Failure:
    stack = "".join(traceback.format_exception(error, limit=-32)) if with_stack else ""
    return Failure(class_name(type(error)), safe_str(error), stack)
