"""A call of a model, a tool, a retriever or the store while it is under way."""

from collections.abc import Collection
from contextvars import ContextVar
from typing import Any

from opentelemetry import context as otel_context

from otel_agents._record.notes import Call, ModelCallRecord, ToolCallRecord, failure_of, sources_of
from otel_agents._record.run import RUNNING
from otel_agents._recording.call_meter import CallMeter
from otel_agents._recording.entry import OpenEntry
from otel_agents._recording.recorder import OpenNodeRun
from otel_agents._spans.calls import CallDetails

#: The innermost call under way. It may be that of a node in an outer run.
current_call: ContextVar["OpenCall | None"] = ContextVar("otel_agents_call", default=None)


def enclosing_number(attempt: OpenNodeRun | None) -> int:
    """The number of the attempt's call inside which this code runs, or 0."""
    opened = current_call.get()
    return opened.numbered() if opened and opened.attempt is attempt else 0


class OpenCall(CallDetails):
    def __init__(self, attempt: OpenNodeRun, call: Call, *, as_span: bool = True) -> None:
        """Without `as_span`, as where another instrumentation makes the span, the call is an event of its node."""
        super().__init__(call)
        recorder, node, outer = attempt.recorder, attempt.node, current_call.get()
        self.attempt, call.agent = attempt, node.agent
        #: The call that this one is made inside, if the same attempt made that.
        self.outer: OpenCall | None = outer if outer and outer.attempt is attempt else None
        #: The tool that is called, until it hands the call on to another of its name.
        self.tool: Any = None
        #: For a tool, the writes of its task, and how many there were when it began.
        self.writes: tuple[Collection[Any], int] = (), 0
        if isinstance(attempt, OpenEntry):
            attempt.use()
        with recorder.lock:
            as_span = as_span and recorder.session.settings.model_spans
            self.context = recorder.writer.start_call(node, self, otel_context.get_current(), as_span=as_span)
            node.notes.append(call)
            self._position = len(node.notes)
        if self.outer:
            call.inside = self.outer.numbered()
        # A test records calls whether or not its spans are sent.
        if recorder.writer.privacy.policy.message_text or recorder.session.interceptor:
            call.details = {}
        #: That of this model call, or else of the model call that this one is made inside.
        self.meter: CallMeter | None = outer.meter if outer else None
        if isinstance(call, ModelCallRecord):
            self.meter = CallMeter(attempt, call, self.attributes, self.context, self.meter)

    def numbered(self) -> int:
        """Gives the call a number, for a call or a run inside it to refer to."""
        self.call.number = self._position
        return self._position

    def end(self, outcome: str, error: BaseException | None = None) -> None:
        call, recorder = self.call, self.attempt.recorder
        if call.outcome != RUNNING:
            return
        call.outcome, call.end_time = outcome, recorder.now()
        if error is not None:
            call.error = failure_of(error, with_stack=False)
        self.attempt.node.notes += sources_of(call)
        if self.meter and self.meter.call is call:
            self.meter.end()
        elif isinstance(call, ToolCallRecord) and not call.refused and recorder.session.settings.model_spans:
            recorder.instruments.tool_duration(recorder.graph.name, call, self.context)
