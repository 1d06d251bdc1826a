"""Writes a run's log as spans, piece by piece as the run goes on."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import StatusCode

from otel_agents import _semconv as semconv
from otel_agents._record.notes import (
    DecisionRecord,
    Failure,
    Hazard,
    InjectedFault,
    ObservationRecord,
    SourceRecord,
    Verdict,
)
from otel_agents._record.run import MergeRecord, NodeRunRecord, RunRecord, TaskRecord
from otel_agents._spans.events import Events
from otel_agents._spans.span_writer import Event, SpanWriter
from otel_agents._values.document import MISSING, Doc
from otel_agents._values.encode import Encoder, to_json
from otel_agents._values.patch_writer import KeyChange, PatchWriter
from otel_agents._values.privacy import Privacy, utf8_safe
from otel_agents._values.unknown import UnknownValue

_MAX_TRAJECTORY = 16_384
_READS_BUDGET = 8192
_MAX_READS = 32
_AS_EVENTS = (DecisionRecord, ObservationRecord, SourceRecord, InjectedFault)
_ON_NODE = (semconv.DECISION_CHOICE, semconv.DECISION_REASON, semconv.DECISION_REJECTED, semconv.DECISION_CONFIDENCE)


class RunSpans:
    """Only `span`, `context` and `events` may be used unless `recording` is true."""

    def __init__(
        self,
        tracer: trace.Tracer,
        record: RunRecord,
        privacy: Privacy,
        message_keys: frozenset[str],
        parent: Context | None,
    ) -> None:
        self._record = record
        self._privacy = privacy
        self._mirror = PatchWriter(privacy)
        self._run_events: list[Event] = []
        self._tokens: list[tuple[int, int]] = []
        self._opening: Event | None = None
        self._opening_state: Mapping[str, Doc] = {}
        self.events = Events(privacy, message_keys)
        self.writer = SpanWriter(tracer, record.graph)
        attributes: dict[str, Any] = {
            semconv.KIND: semconv.KIND_RUN,
            semconv.OPERATION_NAME: semconv.SPAN_RUN,
            semconv.WORKFLOW_NAME: record.graph,
            semconv.SCHEMA: semconv.SCHEMA_VERSION,
            semconv.VIOLATED: False,
        }
        if record.thread_id is not None:
            attributes[semconv.CONVERSATION_ID] = utf8_safe(record.thread_id)
        self.span = self.writer.start(f"{semconv.SPAN_RUN} {record.graph}", parent, attributes, record.start_time)
        self.context = trace.set_span_in_context(self.span, parent)
        self.recording = self.span.is_recording()

    def opening(self, changes: Sequence[KeyChange], state: Mapping[str, Doc]) -> None:
        self._opening = self._diff(changes, self._record.opening_step, self._record.start_time)
        self._opening_state = dict(state)

    def _what_it_was_given(self) -> Iterator[Event]:
        """Encoded last, since an interrupt's answer may turn out to be a redacted value."""
        record, time = self._record, self._record.start_time
        if record.input is not MISSING:
            yield Event(
                semconv.EVENT_INPUT, {semconv.VALUE: self.events.argument(record.input, self._opening_state)}, time
            )
        if record.command is not MISSING:
            yield self.events.command(record.command, time)
        if record.context is not MISSING:
            yield self.events.value(semconv.EVENT_CONTEXT, record.context, time)
        if record.timeline.defaults:
            yield self.events.value(semconv.EVENT_DEFAULTS, dict(record.timeline.defaults), time)

    def start_node(self, node: NodeRunRecord, parent: Context) -> trace.Span:
        task = node.task
        attributes: dict[str, Any] = {
            semconv.KIND: semconv.KIND_NODE,
            semconv.WORKFLOW_NAME: self._record.graph,
            semconv.NODE: task.node,
            semconv.STEP: task.step,
            semconv.TASK_ID: task.id,
            semconv.ATTEMPT: node.attempt,
        }
        if task.index:
            attributes[semconv.TASK_INDEX] = task.index
        if task.kind:
            attributes[semconv.TASK_KIND] = task.kind
        return self.writer.start(f"{semconv.SPAN_NODE} {task.node}", parent, attributes, node.start_time)

    def describe_node(
        self,
        span: trace.Span,
        node: NodeRunRecord,
        changes: Sequence[KeyChange],
        hazards: Sequence[Hazard],
        input: str | None,
        calls: Iterable[Callable[["RunSpans"], Event | None]],
    ) -> None:
        time = node.end_time
        # The diff comes first: the secrets found in it are then hidden in the events too.
        diff = self._diff(changes, node.step, time) if changes else None
        attributes: dict[str, Any] = {
            semconv.OUTCOME: node.outcome,
            semconv.WRITES: node.written_keys,
            semconv.NEXT: node.next,
        }
        events = [] if input is None else [Event(semconv.EVENT_INPUT, {semconv.VALUE: input}, node.start_time)]
        if node.error:
            events.append(self.fail(span, node.error, time))
        for hazard in hazards:
            events.append(self.events.hazard(hazard, time))
        for key, doc in node.write_values:
            events.append(self.events.write(key, doc, time))
        for doc in node.interrupts:
            events.append(self.events.value(semconv.EVENT_INTERRUPT, doc, time))
        if node.output is not MISSING:
            events.append(self.events.value(semconv.EVENT_OUTPUT, node.output, time))
        # A restored node's notes are on the span of the invocation that ran it.
        if node.notes and node.outcome != semconv.RESTORED:
            events += (self.events.note(note) for note in node.notes if type(note) in _AS_EVENTS)
            events += (event for export in calls if (event := export(self)))
            last: Mapping[str, Any] = next(
                (e.attributes for e in reversed(events) if e.name == semconv.EVENT_DECISION), {}
            )
            attributes.update((name, last[name]) for name in _ON_NODE if name in last)
        if node.calls_lost:
            attributes[semconv.CALLS_LOST] = node.calls_lost
        if node.notes_lost and node.outcome != semconv.RESTORED:
            attributes[semconv.NOTES_LOST] = True
        if (node.notes or node.subgraphs) and any(tokens := node.tokens_used()):
            attributes[semconv.TOTAL_INPUT_TOKENS], attributes[semconv.TOTAL_OUTPUT_TOKENS] = tokens
            self._tokens.append(tokens)
        span.set_attributes(attributes)
        self.writer.add_events(span, events, diff)

    def merge(
        self, merge: MergeRecord, change: KeyChange | None, hazards: Sequence[Hazard], start: int, end: int
    ) -> None:
        attributes: dict[str, Any] = {
            semconv.KIND: semconv.KIND_REDUCER,
            semconv.WORKFLOW_NAME: self._record.graph,
            semconv.KEY: merge.key,
            semconv.REDUCER: merge.reducer,
            semconv.STEP: merge.step,
            semconv.WRITERS: merge.writers,
            semconv.OVERWRITTEN: merge.overwritten,
        }
        indexes = [node.task.index for node in merge.known_writers()]
        if indexes != sorted(indexes):
            attributes[semconv.WRITER_INDEXES] = indexes
        diff = self._diff([change], merge.step, end) if change else None
        events = [self.events.hazard(hazard, end) for hazard in hazards]
        span = self.writer.start(f"{semconv.SPAN_REDUCE} {merge.key}", self.context, attributes, start)
        try:
            self.writer.add_events(span, events, diff)
        finally:
            span.end(end)

    def verdict(self, verdict: Verdict, start: int, end: int) -> None:
        message = self.events.text(verdict.message)
        attributes: dict[str, Any] = {
            semconv.KIND: semconv.KIND_INVARIANT,
            semconv.WORKFLOW_NAME: self._record.graph,
            semconv.INVARIANT_NAME: verdict.invariant,
            semconv.INVARIANT_VERDICT: verdict.verdict,
            semconv.INVARIANT_SEVERITY: verdict.severity,
            semconv.INVARIANT_MESSAGE: message,
            semconv.INVARIANT_NODES: [self._node_name(name) for name in verdict.nodes],
            semconv.INVARIANT_READS: self._reads(verdict),
            semconv.INVARIANT_ENFORCED: verdict.enforced,
            semconv.STEP: verdict.step,
        }
        span = self.writer.start(f"{semconv.SPAN_INVARIANT} {verdict.invariant}", self.context, attributes, start)
        if verdict.verdict == semconv.VERDICT_VIOLATED:
            span.set_status(StatusCode.ERROR, message)
        span.end(end)

    def run_hazard(self, hazard: Hazard, time: int) -> None:
        self._run_events.append(self.events.hazard(hazard, time))

    def pending(self, task: TaskRecord, input: str | None, time: int) -> None:
        attributes = {semconv.NODE: task.node, semconv.STEP: task.step, semconv.TASK_INDEX: task.index}
        if task.kind:
            attributes[semconv.TASK_KIND] = task.kind
        if input is not None:
            attributes[semconv.VALUE] = input
        self._run_events.append(Event(semconv.EVENT_PENDING, attributes, time))

    def tag(self, outcome: str, violations: Sequence[str], hazards: Sequence[str]) -> None:
        """What alerts and sampling depend on. Kept apart from `describe_run`, so that it survives a fault there."""
        self.span.set_attributes(
            {
                semconv.OUTCOME: outcome,
                semconv.VIOLATED: bool(violations),
                semconv.VIOLATIONS: violations,
                semconv.HAZARDS: hazards,
                **({semconv.HAS_HAZARDS: True} if hazards else {}),
            }
        )

    def describe_run(self, extra: Mapping[str, Any], nested_spans: int) -> None:
        record = self._record
        if record.error:
            self._run_events.insert(0, self.fail(self.span, record.error, record.end_time))
        self.writer.add_events(self.span, [*self._what_it_was_given(), *self._run_events], self._opening)
        optional = {
            semconv.GRAPH_REDUCERS: sorted(record.reducer_keys),
            semconv.GRAPH_DYNAMIC: record.dynamic,
            semconv.GRAPH_ENTRYPOINT: record.entrypoint,
            semconv.CHECKPOINT_START: record.checkpoint_start,
            semconv.CHECKPOINT_PARENT: record.checkpoint_parent,
            semconv.CHECKPOINT_END: record.checkpoint_end,
            semconv.CHECKPOINT_START_ANSWERS: record.start_answers,
            semconv.CHECKPOINT_END_ANSWERS: record.end_answers,
            semconv.CHECKPOINT_NS: record.checkpoint_ns,
            semconv.RESUMED: record.resumed,
            semconv.CAPTURE: record.shape_only and "shape",
            semconv.HELD_RULES: self._held(),
            semconv.INCOMPLETE: "; ".join(dict.fromkeys((*record.problems, *record.span_problems))),
            **extra,
        }
        attributes: dict[str, Any] = {name: value for name, value in optional.items() if value}
        if record.steps and not record.steps[-1].committed:
            attributes[semconv.UNCOMMITTED_STEP] = record.steps[-1].number
        if self._tokens:
            attributes[semconv.TOTAL_INPUT_TOKENS] = sum(used[0] for used in self._tokens)
            attributes[semconv.TOTAL_OUTPUT_TOKENS] = sum(used[1] for used in self._tokens)
        attributes[semconv.TRAJECTORY] = self._trajectory()
        attributes[semconv.GRAPH_NODES] = sorted(record.nodes)
        attributes[semconv.EVENT_FIELDS] = sum(self.writer.fields)
        attributes[semconv.SPAN_COUNT] = len(self.writer.started) + nested_spans
        self.span.set_attributes(attributes)

    def _diff(self, changes: Sequence[KeyChange], step: int, time: int) -> Event:
        return Event(semconv.EVENT_DIFF, {semconv.STEP: step, semconv.PATCH: self._mirror.patch(changes)}, time)

    def fail(self, span: trace.Span, failure: Failure, time: int) -> Event:
        span.set_attribute(semconv.ERROR_TYPE, failure.type)
        message = self.events.text(failure.message)
        span.set_status(StatusCode.ERROR, f"{failure.type}: {message}" if message else failure.type)
        return self.events.failure(failure, time)

    def _node_name(self, name: str) -> str:
        return name if name in self._record.nodes else self.events.text(name)

    def _reads(self, verdict: Verdict) -> str:
        encoder = Encoder(self._privacy, _READS_BUDGET)
        found = []
        for key, step in verdict.reads[:_MAX_READS]:
            try:
                doc = self._record.timeline.doc(key, step) if step >= self._record.opening_step else MISSING
            except UnknownValue:
                doc = MISSING
            read = {"key": key, "step": step}
            if doc is not MISSING:
                read["value"] = encoder.encode(doc, encoder.key_cursor(key, doc))
            if doc is not MISSING or not self._record.shape_only:
                found.append(read)
        return to_json(found)

    def _held(self) -> str:
        """The last `held` of each rule. One JSON attribute, so that a search by invariant name does not match it."""
        last = {v.invariant: v for v in self._record.verdicts if v.verdict == semconv.VERDICT_HELD}
        known = set(self._record.timeline.all_keys()) if last else set()
        held = [
            {
                "name": name,
                "severity": verdict.severity,
                "step": verdict.step,
                "reads": [{"key": key, "step": step} for key, step in verdict.reads[:_MAX_READS] if key in known],
            }
            for name, verdict in last.items()
        ]
        return to_json(held) if held else ""

    def _trajectory(self) -> str:
        steps = [step.names for step in self._record.steps if step.attempts]
        text = json.dumps(steps, ensure_ascii=False, separators=(",", ":"))
        return text if len(text) <= _MAX_TRAJECTORY else text[:_MAX_TRAJECTORY] + "…"
