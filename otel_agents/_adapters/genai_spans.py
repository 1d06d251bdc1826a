"""Counts a call made straight through a provider's SDK as its node's model call, from another instrumentation's span.

The tracers are wrapped, since a span processor sees only its own provider, and nothing if the app has set up none.
"""

import json
import types
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk import trace as sdk
from opentelemetry.trace import NonRecordingSpan, Span, Status, StatusCode

from otel_agents import _semconv as semconv
from otel_agents._adapters.patches import Patch
from otel_agents._record.notes import Failure, ModelCallRecord
from otel_agents._record.run import RUNNING
from otel_agents._recording.call_gates import begin_judged, judging_after
from otel_agents._recording.context import calling_attempt
from otel_agents._recording.open_call import OpenCall, current_call
from otel_agents._recording.recorder import OpenNodeRun
from otel_agents._values.document import MISSING, Frozen
from otel_agents._values.freeze import freeze
from otel_agents.invariants._evaluate import is_evaluating
from otel_agents.invariants._rule import InvariantViolation

_OPERATIONS = ("chat", "text_completion", "generate_content")
_WATCHER = "_otel_agents"
_SYSTEM_INSTRUCTIONS = "gen_ai.system_instructions"
# The attributes that we keep, each with its names in earlier versions of the conventions.
_KEPT: dict[str, tuple[str, ...]] = {
    semconv.PROVIDER_NAME: ("gen_ai.system",),
    semconv.REQUEST_TEMPERATURE: (),
    semconv.REQUEST_MAX_TOKENS: (),
    semconv.RESPONSE_MODEL: (),
    semconv.RESPONSE_ID: (),
    semconv.TIME_TO_FIRST_CHUNK: (),
    semconv.ERROR_TYPE: (),
    # The price depends on these.
    semconv.SERVER_ADDRESS: (),
    "openai.request.service_tier": ("gen_ai.openai.request.service_tier",),
    "openai.response.service_tier": ("gen_ai.openai.response.service_tier",),
}
_COUNTS: dict[str, tuple[str, ...]] = {
    semconv.INPUT_TOKENS: ("gen_ai.usage.prompt_tokens",),
    semconv.OUTPUT_TOKENS: ("gen_ai.usage.completion_tokens",),
    semconv.CACHE_READ_TOKENS: ("gen_ai.usage.cache_read_input_tokens",),
    semconv.CACHE_WRITE_TOKENS: (
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
    ),
    semconv.REASONING_TOKENS: ("gen_ai.usage.reasoning_tokens",),
}


class _UnsentSpan(NonRecordingSpan):
    """Stands in for a span that records nothing, so that the instrumentation still says what the call used."""

    def __init__(self, span: Span, attributes: Mapping[str, Any]) -> None:
        super().__init__(span.get_span_context())
        self.attributes, self.status, self._is_open = dict(attributes), Status(), True

    def is_recording(self) -> bool:
        return self._is_open

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        self.attributes.update(attributes)

    def set_attribute(self, key: str, value: Any) -> None:
        self.attributes[key] = value

    def set_status(self, status: Status | StatusCode, description: str | None = None) -> None:
        self.status = status if isinstance(status, Status) else Status(status, description)

    def end(self, end_time: int | None = None) -> None:
        self._is_open = False


class _Watcher:
    """Waits for the end of one span, which is when its attributes are complete."""

    def __init__(self, attempt: OpenNodeRun, tracer: object, span: Any) -> None:
        self.tracer, self._attempt, self._span, self._time = tracer, attempt, span, attempt.recorder.now()
        if attempt.recorder.processor.call_log:
            self._opened = begin_judged(attempt, lambda: self._begin(attempt.recorder.now()), None)
        else:
            self._opened = self._open()
        vars(span).update({_WATCHER: self, "end": self._end})

    def _open(self) -> OpenCall | None:
        """None until the span says that it is a model call, which some do only at their end."""
        found, node = self._span.attributes, self._attempt.node
        if found.get(semconv.OPERATION_NAME) not in _OPERATIONS or node.outcome != RUNNING:
            return None
        return self._begin(self._time)

    def _begin(self, time: int) -> OpenCall:
        node = self._attempt.node
        call = ModelCallRecord(node.name, node.step, time, _model(self._span.attributes), RUNNING, 0)
        opened = OpenCall(self._attempt, call, as_span=isinstance(self._span, _UnsentSpan))
        call.details = {"sdk": True}
        return opened

    def _end(self, *args: Any, **options: Any) -> None:
        span = self._span
        vars(span).pop("end", None)
        try:
            with self._attempt.recorder.guarded:
                is_first = vars(span).pop(_WATCHER, None) is not None
                if is_first and (opened := self._opened or self._open()) and opened.call.outcome == RUNNING:
                    with judging_after(opened) if self._attempt.recorder.processor.call_log else nullcontext():
                        _finish(opened, span.attributes, span.status)
        finally:
            span.end(*args, **options)


def _model(found: Mapping[str, Any]) -> str:
    return str(found.get(semconv.REQUEST_MODEL) or found.get(semconv.RESPONSE_MODEL) or "unknown")


def _finish(opened: OpenCall, found: Mapping[str, Any], status: Status) -> None:
    call, kept = opened.call, opened.attributes
    assert isinstance(call, ModelCallRecord)
    for names, classes in ((_KEPT, (str, int, float)), (_COUNTS, (int,))):
        for name, earlier in names.items():
            if values := [found[each] for each in (name, *earlier) if type(found.get(each)) in classes]:
                kept[name] = values[0]
    call.model = _model(found)
    tokens = kept.pop(semconv.INPUT_TOKENS, None), kept.pop(semconv.OUTPUT_TOKENS, None)
    if any(tokens):  # OpenAI's instrumentation gives zeros for a stream that did not report its usage
        call.input_tokens, call.output_tokens = tokens
    replies = _listed(found.get(semconv.OUTPUT_MESSAGES))
    reasons = found.get(semconv.FINISH_REASONS) or [
        each["finish_reason"] for each in replies if each.get("finish_reason")
    ]
    if isinstance(reasons, list | tuple) and reasons:
        kept[semconv.FINISH_REASONS], call.finish_reason = [*map(str, reasons)], str(reasons[0])
    prompt, system = _listed(found.get(semconv.INPUT_MESSAGES)), _listed(found.get(_SYSTEM_INSTRUCTIONS))
    call.prompt = _messages([{"role": "system", "parts": system}, *prompt] if prompt and system else prompt)
    call.replies = _messages(replies)
    tools = [{"type": "function", **tool} for tool in _listed(found.get(semconv.TOOL_DEFINITIONS))]
    call.tools = freeze(tools) if tools and all(type(tool.get("name")) is str for tool in tools) else MISSING
    if status.status_code is StatusCode.ERROR:
        call.error = Failure(str(kept.get(semconv.ERROR_TYPE, "Exception")), status.description or "")
    opened.end(semconv.ERROR if call.error else semconv.OK)


def _listed(text: Any) -> list[dict[str, Any]]:
    """The objects in a JSON attribute. Empty if it is absent, or was cut by a limit on its length."""
    try:
        items = json.loads(text) if type(text) is str else None
    except (ValueError, RecursionError):
        return []
    return items if type(items) is list and all(type(item) is dict for item in items) else []


def _messages(messages: list[dict[str, Any]]) -> Frozen:
    if not messages or not all(type(each.get("parts")) is list and "role" in each for each in messages):
        return MISSING
    if not all(map(_is_part, (part for each in messages for part in each["parts"]))):
        return MISSING
    return freeze([{**each, "parts": [*map(_without_bytes, each["parts"])]} for each in messages])


def _is_part(part: Any) -> bool:
    kind = part.get("type") if type(part) is dict else None
    return type(kind) is str and (kind != "tool_call" or type(part.get("name")) is str)


def _without_bytes(part: dict[str, Any]) -> dict[str, Any]:
    if part["type"] == "blob" or str(part.get("uri"))[:5].lower() == "data:":
        media = {"modality": part.get("modality") or "document", "mime_type": part.get("mime_type")}
        return {"type": "blob", **media, "content": "", "omitted": True}
    return part


def _watched(attempt: OpenNodeRun, tracer: object, span: Span, name: Any, context: Any, found: Any) -> Span:
    operation = found.get(semconv.OPERATION_NAME) or str(name).partition(" ")[0]
    if operation not in _OPERATIONS or is_evaluating():
        return span
    outer = current_call.get()
    if outer and outer.attempt is attempt and isinstance(outer.call, ModelCallRecord):
        return span  # a LangChain model is making the call, and that is counted already
    if "langchain" in getattr(getattr(span, "instrumentation_scope", None), "name", ""):
        return span
    # Two instrumentations may trace one call. One alone nests its spans only if a stream was left open.
    above = getattr(trace.get_current_span(context), _WATCHER, None)
    if above is not None and above.tracer is not tracer:
        return span
    if not span.is_recording():
        span = _UnsentSpan(span, found)
    if isinstance(span, _UnsentSpan | sdk.Span):
        _Watcher(attempt, tracer, span)
    return span


def _start_span(original: Any) -> Any:
    def start_span(tracer: Any, name: Any, *args: Any, **options: Any) -> Any:
        span = original(tracer, name, *args, **options)
        found = args[2] if len(args) > 2 else options.get("attributes")
        found = found if isinstance(found, Mapping) else {}
        if semconv.KIND in found:
            if vars(type(tracer)).get("start_span") is start_span:
                # Our own tracer goes round this wrapper from now on, so that a node's span costs no more.
                tracer.start_span = types.MethodType(original, tracer)
        elif attempt := calling_attempt():
            try:
                return _watched(attempt, tracer, span, name, args[0] if args else options.get("context"), found)
            except InvariantViolation:  # a budget is used up, and the instrumentation has not made the call yet
                span.end()
                raise
            except Exception as fault:
                attempt.recorder.guarded.caught(fault)
        return span

    return start_span


def tracer_patches() -> list[Patch]:
    return [Patch(owner, "start_span", _start_span, None) for owner in (sdk.Tracer, trace.NoOpTracer)]
