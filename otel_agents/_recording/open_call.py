"""A model, tool or retriever call while it is under way."""

from opentelemetry import context as otel_context

from otel_agents._record.notes import Call, ModelCallRecord, failure_of, sources_of
from otel_agents._record.run import RUNNING
from otel_agents._recording.recorder import OpenNodeRun
from otel_agents._spans.calls import CallDetails


class OpenCall(CallDetails):
    def __init__(self, attempt: OpenNodeRun, call: Call) -> None:
        recorder, node = attempt.recorder, attempt.node
        writer, policy = recorder.writer, recorder.writer.privacy.policy
        super().__init__(call, wants_text=writer.is_open(node) and policy.message_text and not policy.shape_only)
        self.attempt = attempt
        with recorder.lock:
            as_span = recorder.session.settings.model_spans
            self.context = writer.start_call(node, self, otel_context.get_current(), as_span=as_span)
            node.notes.append(call)

    def end(self, outcome: str, error: BaseException | None = None) -> None:
        call, recorder = self.call, self.attempt.recorder
        if call.outcome != RUNNING:
            return
        call.outcome, call.end_time = outcome, recorder.now()
        if error is not None:
            self.failure = failure_of(error, with_stack=False)
        self.attempt.node.notes += sources_of(call)
        if isinstance(call, ModelCallRecord) and recorder.session.settings.model_spans:
            recorder.instruments.tokens(recorder.graph.name, call, self.context)
