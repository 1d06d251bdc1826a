"""A model, tool or retriever call, from its start until its node's span ends."""

from typing import TYPE_CHECKING, Any

from opentelemetry import context as otel_context
from opentelemetry import trace

from otel_agents import _semconv as semconv
from otel_agents._record.notes import Call, Failure, ModelCallRecord, RetrievalRecord, sources_of
from otel_agents._record.run import RUNNING
from otel_agents._recording.attempt import Attempt, failure_of
from otel_agents._spans.calls import content_attributes, identify
from otel_agents._spans.span_writer import Event
from otel_agents._values.document import Doc

if TYPE_CHECKING:
    from otel_agents._spans.writer import RunSpans


class OpenCall:
    """Its span waits for the barrier, as its node's does: only then is it known which values to hide."""

    def __init__(self, attempt: Attempt, call: Call) -> None:
        recorder = attempt.recorder
        self.attempt = attempt
        self.call = call
        self.failure: Failure | None = None
        #: What is safe to export as it is.
        self.attributes: dict[str, Any] = {}
        #: Message text by attribute name. Filled only if `wants_text`.
        self.content: dict[str, Doc] = {}
        policy = recorder.privacy.policy
        self.wants_text = attempt.span is not None and policy.message_text and not policy.shape_only
        self._span: trace.Span | None = None
        self.context = otel_context.get_current()
        with recorder.lock:
            if attempt.span is not None and recorder.session.settings.model_spans:
                name, attributes = identify(call)
                attributes[semconv.CALLER] = attempt.node.span_id
                kind = trace.SpanKind.CLIENT if isinstance(call, ModelCallRecord) else trace.SpanKind.INTERNAL
                with recorder.tracing:
                    self._span = recorder.spans.writer.start(name, self.context, attributes, call.time, kind)
                    self.context = trace.set_span_in_context(self._span)
            attempt.calls.append(self)
            attempt.node.notes.append(call)

    def end(self, outcome: str, error: BaseException | None = None) -> None:
        call, recorder = self.call, self.attempt.recorder
        if call.outcome != RUNNING:
            return
        call.outcome, call.end_time = outcome, recorder.now()
        if outcome == semconv.ERROR and error is not None:
            self.failure = failure_of(error, with_stack=False)
        self.attempt.node.notes += sources_of(call)
        if isinstance(call, ModelCallRecord) and recorder.session.settings.model_spans:
            recorder.instruments.tokens(recorder.graph.name, call, self.context)

    def export(self, spans: "RunSpans") -> Event | None:
        """Ends the span. With model spans switched off, returns an event for the node that says the same."""
        call, node = self.call, self.attempt.node
        if call.outcome == RUNNING:  # a stream that was dropped, or a thread that outlived its node
            call.outcome, call.end_time = semconv.CANCELLED, max(call.time, node.end_time)
        span, self._span = self._span, None
        try:
            attributes = {**self.attributes, semconv.OUTCOME: call.outcome, **self._text(spans)}
            if span is None:
                return Event(
                    semconv.EVENT_CALL, {**identify(call)[1], **attributes, semconv.END_TIME: call.end_time}, call.time
                )
            span.set_attributes(attributes)
            if self.failure:
                span.add_event(*spans.fail(span, self.failure, call.end_time))
            return None
        finally:
            if span is not None:
                span.end(call.end_time)

    def discard(self) -> None:
        if self._span is not None:
            self._span.end()
            self._span = None

    def _text(self, spans: "RunSpans") -> dict[str, str]:
        call = self.call
        if not self.wants_text or self._is_private():
            return {}
        if isinstance(call, ModelCallRecord):
            return {name: spans.events.argument(doc, {}) for name, doc in self.content.items()}
        arguments, result = content_attributes(call)
        query = isinstance(call, RetrievalRecord)
        text = {
            arguments: spans.events.text(str(call.arguments)) if query else spans.events.argument(call.arguments, {})
        }
        return {**text, result: spans.events.argument(call.result, {})} if call.outcome == semconv.OK else text

    def _is_private(self) -> bool:
        """A private node's text, or a redacted chat, must not leave through a call's span in another form."""
        graph, privacy = self.attempt.recorder.graph, self.attempt.recorder.privacy
        private_node = self.call.node in graph.private_inputs or self.call.node in graph.private_outputs
        return private_node or any(() in privacy.for_key(key) for key in graph.message_keys)
