"""Writes a run's record as spans while the run goes on. No other code starts, changes or ends a span."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Concatenate, ParamSpec

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode

from otel_agents import _semconv as semconv
from otel_agents._guard import Guarded
from otel_agents._record.causes import HAZARD, RunCause, causes_of
from otel_agents._record.graph import GraphInfo
from otel_agents._record.labels import NO_LABELS
from otel_agents._record.notes import Failure, Hazard, InferredDecision, ModelCallRecord, Verdict
from otel_agents._record.progress import Progress
from otel_agents._record.run import NodeRunRecord, Owner, RunRecord, StepRecord, TaskRecord
from otel_agents._record.usage import Usage, total, usage_of
from otel_agents._spans import attributes, decisions
from otel_agents._spans.attributes import Attributes
from otel_agents._spans.calls import CallDetails, ending, identify
from otel_agents._spans.counted import CountedSpans
from otel_agents._spans.display import Display
from otel_agents._spans.entry import entry_event
from otel_agents._spans.event import Event
from otel_agents._spans.events import EventBuilder
from otel_agents._spans.progress import of_progress, open_spans
from otel_agents._spans.prompts import PromptWriter
from otel_agents._spans.sent_states import SentStates
from otel_agents._values.document import MISSING, Frozen
from otel_agents._values.patch_writer import KeyChange
from otel_agents._values.privacy import Privacy, utf8_safe

_P = ParamSpec("_P")
_DECISIONS = (semconv.EVENT_DECISION, semconv.EVENT_INFERRED_DECISION)


def _if_recording(method: Callable[Concatenate["RunWriter", _P], None]) -> Callable[Concatenate["RunWriter", _P], None]:
    """Does nothing for a run that is not sampled. A fault, ours or the SDK's, only marks the trace incomplete."""

    @functools.wraps(method)
    def write(writer: "RunWriter", /, *args: _P.args, **kwargs: _P.kwargs) -> None:
        if writer.recording:
            try:
                method(writer, *args, **kwargs)
            except Exception as fault:
                writer.guarded.caught(fault)

    return write


def _id_of(span: Span) -> str:
    return f"{span.get_span_context().span_id:016x}"


class RunWriter:
    """The spans of nodes and calls stay open until their step ends: only then is it known which values to hide."""

    _reported_input = False

    def __init__(
        self,
        record: RunRecord,
        graph: GraphInfo,
        tracer: trace.Tracer,
        privacy: Privacy,
        parent: Context | None,
        *,
        is_local: bool,
        sent: SentStates | None,
    ) -> None:
        """`is_local`: the spans go to the local store, so that only we read them.

        With `sent`, the opening state may be written as its changes from an earlier run's last.
        """
        self.privacy = privacy
        self.events = EventBuilder(record, graph, privacy)
        self._prompts = PromptWriter(privacy, functools.partial(self.events.argument, state={}), is_local=is_local)
        is_displayed = privacy.policy.message_text and not (is_local or privacy.policy.shape_only)
        self._display = Display(record, graph, privacy) if is_displayed else None
        self.guarded = Guarded(record.span_problems)
        #: How many spans each of its subgraphs wrote.
        self.nested_spans: list[int] = []
        self._record, self._graph = record, graph
        self._spans = CountedSpans(tracer, record.graph)
        self._usage: list[Usage] = []
        # Each open span, with the step that it began in.
        self.open_nodes: dict[NodeRunRecord, tuple[Span, int]] = {}
        self.open_calls: dict[NodeRunRecord, list[tuple[CallDetails, Span | None]]] = {}
        self._inputs: dict[TaskRecord, str] = {}
        self._run_events: list[Event] = []
        # With the run whose last state it applies to, if any.
        self._opening_patch = self._opening_base = ""
        self._opening_state: Mapping[str, Frozen] = {}
        name = f"{semconv.SPAN_RUN} {record.graph}"
        found = attributes.run_start(record)
        self._thread = {} if record.thread_id is None else {semconv.CONVERSATION_ID: found[semconv.CONVERSATION_ID]}
        self._on_nodes = {semconv.KIND: semconv.KIND_NODE, semconv.WORKFLOW_NAME: record.graph, **self._thread}
        self.span = self._spans.start(name, parent, found, record.start_time)
        self.context = trace.set_span_in_context(self.span, parent)
        self.recording = self.span.is_recording()
        ids = self.span.get_span_context()
        self.exported = self.recording and ids.trace_flags.sampled
        self._sent = sent if self.exported and not is_local and record.thread_id is not None else None
        self._base = self._sent.base_for(record) if self._sent else None
        record.id, record.trace_id = f"{ids.span_id:016x}", f"{ids.trace_id:032x}"
        record.shape_only = privacy.policy.shape_only

    @property
    def span_count(self) -> int:
        return len(self._spans.started) + sum(self.nested_spans)

    def is_open(self, node: NodeRunRecord) -> bool:
        return node in self.open_nodes

    @_if_recording
    def opening(self, changes: Sequence[KeyChange], state: Mapping[str, Frozen]) -> None:
        self.events.learn_opening(changes)
        self._opening_patch = self.events.patches.patch(changes)
        self._opening_state, exported = dict(state), self.events.patches.exported()
        self._prompts.opened(exported)
        if self._base:
            self._opening_patch, self._opening_base = self._base.patch_to(exported), self._base.run
        if self._display:
            self._display.opened()

    def start_entry(self, state: Frozen) -> None:
        """The entry router's verdicts and subgraphs are written before the opening state, so look for secrets now."""
        with self.guarded:
            self.events.learn_given(state)
        if self.recording and self._record.entry:
            self.open_calls[self._record.entry] = []

    @_if_recording
    def end_entry(self, node: NodeRunRecord) -> None:
        self._run_events += (entry_event(node), *self.events.tool_choices(node))
        calls = self.open_calls.get(node, [])
        while calls:
            self._run_events += self._end_call(*calls.pop(0))
        if made := node.model_calls_made():
            self._usage.append(usage_of(made))

    @_if_recording
    def tasks_due(self, tasks: Iterable[TaskRecord], state: Mapping[str, Frozen]) -> None:
        """Call before the state moves on, since an input refers to the keys that it shares with it."""
        for task in tasks:
            if task.input is not MISSING and task not in self._inputs:
                self._inputs[task] = self.events.task_input(task, state)

    @_if_recording
    def never_started(self, tasks: Iterable[TaskRecord], time: int) -> None:
        self._run_events += (self.events.pending(task, self._inputs.pop(task, None), time) for task in tasks)

    def start_node(self, node: NodeRunRecord, parent: Context | None) -> Context:
        """Returns the context for the node's code to run in."""
        span = self.span
        if self.recording:
            try:
                name, found = f"{semconv.SPAN_NODE} {node.task.node}", attributes.node_start(self._on_nodes, node)
                span = self._spans.start(name, parent or self.context, found, node.start_time)
                self.open_nodes[node] = span, node.task.step
                node.span_id = _id_of(span)
            except Exception as fault:
                self.guarded.caught(fault)
        return trace.set_span_in_context(span)

    def start_call(self, node: NodeRunRecord, details: CallDetails, context: Context, *, as_span: bool) -> Context:
        """Without a span of its own, a call becomes an event of its node."""
        if node in self.open_nodes or (node is self._record.entry and node in self.open_calls):
            span, call = None, details.call
            if as_span:
                with self.guarded:
                    name, found = identify(call)
                    kind = SpanKind.CLIENT if isinstance(call, ModelCallRecord) else SpanKind.INTERNAL
                    found.update({**self._thread, semconv.CALLER: node.span_id})
                    span = self._spans.start(name, context, found, call.time, kind)
                    context = trace.set_span_in_context(span)
            self.open_calls.setdefault(node, []).append((details, span))
        return context

    @_if_recording
    def end_early(self, node: NodeRunRecord) -> None:
        """Ends the span of a node that wrote no state, and so need not wait for the end of its step."""
        self.events.learn([node], ())
        self._end_node(node, (), ())

    def end_step(
        self,
        step: StepRecord,
        changes: Mapping[Owner, list[KeyChange]],
        hazards: Iterable[tuple[Owner, Hazard]],
        barrier_start: int,
        end: int,
    ) -> None:
        if not self.recording:
            return
        try:
            if self.privacy.policy.patterns or self.privacy.private_keys or self._graph.private_outputs:
                self.events.learn(step.attempts, [change for owned in changes.values() for change in owned])
            seen: dict[Owner, list[Hazard]] = {}
            for owner, hazard in hazards:
                seen.setdefault(owner, []).append(hazard)
            for node in step.attempts[:]:
                if node.end_time:  # one with no end started as the step closed, and ends its own span
                    self._end_node(node, changes.get(node, ()), seen.get(node, ()))
            if self._display:
                self._display.step_ended()
            for merge in step.merges:
                patch = self.events.patches.patch(changes[merge][:1]) if merge in changes else ""
                events = [self.events.hazard(hazard, end) for hazard in seen[merge]] if merge in seen else ()
                name, found = f"{semconv.SPAN_REDUCE} {merge.key}", attributes.of_merge(self._record.graph, merge)
                span = self._spans.start(name, self.context, found, barrier_start)
                try:
                    if patch:
                        self._spans.add_diff(span, patch, merge.step, end)
                    if events:
                        self._spans.add_events(span, events, patch)
                finally:
                    span.end(end)
            for hazard in seen.get(None, ()):
                self.run_hazard(hazard, end)
        except Exception as fault:
            self.guarded.caught(fault)

    def end_plain_step(self, node: NodeRunRecord, changes: Sequence[KeyChange]) -> None:
        """`end_step` for a step of one attempt, with no merges and no hazards."""
        if not self.recording:
            return
        try:
            if self.privacy.policy.patterns or self.privacy.private_keys or self._graph.private_outputs:
                self.events.learn([node], changes)
            self._end_node(node, changes, ())
            if self._display:
                self._display.step_ended()
        except Exception as fault:
            self.guarded.caught(fault)
        finally:
            if self.open_nodes:
                self.end_leftovers(node)

    def end_leftovers(self, node: NodeRunRecord) -> None:
        """Ends whatever spans a fault left open."""
        spans = [span for _, span in self.open_calls.pop(node, ())]
        for span in filter(None, (*spans, self.open_nodes.pop(node, (None,))[0])):
            with self.guarded:
                span.end(node.end_time)

    @_if_recording
    def verdict(self, verdict: Verdict, start: int, end: int) -> None:
        found = {**attributes.of_verdict(self._record.graph, verdict), **self.events.verdict_values(verdict)}
        span = self._spans.start(f"{semconv.SPAN_INVARIANT} {verdict.invariant}", self.context, found, start)
        if verdict.verdict == semconv.VERDICT_VIOLATED:
            span.set_status(StatusCode.ERROR, found[semconv.INVARIANT_MESSAGE])
        span.end(end)

    @_if_recording
    def run_hazard(self, hazard: Hazard, time: int) -> None:
        self._run_events.append(self.events.hazard(hazard, time))

    @_if_recording
    def tag(self, outcome: str, violations: Sequence[str], hazards: Sequence[str]) -> None:
        """Sets the attributes that alerts and sampling need. Apart from `describe_run`, to survive a fault there."""
        tags: Attributes = {semconv.OUTCOME: outcome, semconv.VIOLATED: bool(violations)}
        tags[semconv.VIOLATIONS], tags[semconv.HAZARDS] = violations, hazards
        self.span.set_attributes({**tags, semconv.HAS_HAZARDS: True} if hazards else tags)

    @_if_recording
    def describe_run(self, *, detached: bool, gate_shut: bool, has_hazards: bool) -> None:
        """`detached`: the run that called it has already ended."""
        record, caller = self._record, self._record.calling_node
        failure = [self._fail(self.span, record.error, record.end_time)] if record.error else []
        events = [*self.events.given(self._opening_state), *failure, *self._run_events]
        if patch := self._opening_patch:
            self._spans.add_diff(self.span, patch, record.opening_step, record.start_time, self._opening_base)
        self._spans.add_events(self.span, events, patch)
        more: Attributes = {semconv.CALLER: caller and caller.span_id, semconv.DETACHED: detached}
        more[semconv.AGENT_NAME] = record.agent
        if (has_hazards or record.error) and not record.nested:
            more[semconv.CAUSES] = list(map(self._cause_text, causes_of(record)))
        if self._display and self.events.may_send_text(""):
            more.update(self._display.of_run())
        if record.labels is not NO_LABELS:
            more.update(attributes.of_labels(record.labels, self.events.text))
        found = attributes.run_end(record, {**more, **attributes.caught(record)} if gate_shut else more)
        if not (self.privacy.policy.message_text or record.shape_only):
            found[semconv.MESSAGE_TEXT] = False
        if self._usage:
            found.update(attributes.of_usage(total(self._usage)))
        found[semconv.EVENT_FIELDS], found[semconv.SPAN_COUNT] = sum(self._spans.fields), self.span_count
        self.span.set_attributes(found)
        if self._sent and patch:
            self._sent.keep(record, self.events.patches.exported(), self._base)

    def _cause_text(self, cause: RunCause) -> str:
        """Of its parts, only a hazard's key can hold a value. The others are names, which spans have too."""
        place = self.privacy.free_text(cause.place) if cause.kind == HAZARD else cause.place
        return utf8_safe(str(cause._replace(place=place)))

    def progress(self, progress: Progress, now: int) -> None:
        """Tells where the unfinished run is. It is called from another thread, and is no part of the run's count."""
        record, events = self._record, []
        # Until the opening state has been searched for secrets, a copy of one in the input would get out.
        is_searched = self._opening_patch or record.entry in self.open_calls
        if is_searched and not (self._reported_input or record.nested or record.input is MISSING):
            given = {semconv.VALUE: self.events.argument(record.input, {})}
            self._reported_input, events = True, [Event(semconv.EVENT_INPUT, given, record.start_time)]
        calls = {
            node: [(details.call, _id_of(span) if span else "") for details, span in opened[:]]
            for node, opened in self.open_calls.copy().items()
        }
        events += open_spans([node for node in self.open_nodes.copy() if node.span_id], calls)
        labels = attributes.of_labels(record.labels, self.events.text) if record.labels is not NO_LABELS else {}
        found = {**of_progress(record, progress), **{name: value for name, value in labels.items() if value}}
        name = f"{semconv.SPAN_PROGRESS} {record.graph}"
        span = self._spans.tracer.start_span(name, self.context, attributes=found, start_time=record.start_time)
        for event in events:
            span.add_event(*event)
        span.end(now)

    def end_run(self) -> None:
        with self.guarded:
            self.span.end(self._record.end_time)

    def _end_node(self, node: NodeRunRecord, changes: Sequence[KeyChange], hazards: Sequence[Hazard]) -> None:
        if (opened := self.open_nodes.pop(node, None)) is None:
            return
        (span, first_step), time = opened, node.end_time
        try:
            # The diff comes first: the secrets found in it are then hidden in the events too.
            patch = self.events.patches.patch(changes) if changes else ""
            found, given = attributes.node_end(node), self._inputs.pop(node.task, None)
            if node.task.step != first_step:  # a pipeline's slow agent ends in a later step than it began in
                found[semconv.STEP] = node.task.step
            events = [] if given is None else [Event(semconv.EVENT_INPUT, {semconv.VALUE: given}, node.start_time)]
            if node.error:
                events.append(self._fail(span, node.error, time))
            if hazards or node.write_values or node.interrupts or node.output is not MISSING:
                events += self.events.results(node, hazards)
            # A restored node's notes are on the span of the invocation that ran it.
            route = note if len(node.notes) == 1 and isinstance(note := node.notes[0], InferredDecision) else None
            if route and node.outcome != semconv.RESTORED:
                found.update(decisions.of_route(route))
            elif node.notes and node.outcome != semconv.RESTORED:
                events += (*self.events.note_events(node), *self.events.tool_choices(node))
                for last in [event.attributes for event in events if event.name in _DECISIONS][-1:]:
                    found.update((name, last[name]) for name in decisions.ON_NODE if name in last)
                calls = self.open_calls.get(node, [])
                while calls:
                    events += self._end_call(*calls.pop(0))
                self.open_calls.pop(node, None)
            if ((node.notes and not route) or node.subgraphs) and (made := node.model_calls_made()):
                self._usage.append(usage := usage_of(made))
                found.update(attributes.of_usage(usage))
            if self._display and (self.events.withholds_no_node or self.events.may_send_text(node.task.node)):
                self._display.add_to_node(found, node, given, patch, events)
            self._spans.unchecked.set_attributes(span, found)
            if patch:
                self._spans.add_diff(span, patch, node.task.step, time)
            if events:
                self._spans.add_events(span, events, patch)
        finally:
            span.end(time)

    def _end_call(self, details: CallDetails, span: Span | None) -> list[Event]:
        call = details.call
        try:
            if isinstance(call, ModelCallRecord):
                text = self._prompts.attributes(call, with_text=self.events.may_send_text(call.node))
            else:
                text = self.events.call_text(call)
            if call.details and call.details is not MISSING and self.events.may_send_text(call.node):
                text[semconv.CALL_DETAILS] = self.events.argument(call.details, {})
            found, failure = {**details.attributes, **ending(call), **text}, self.events.call_failure(call)
            if span is None:
                found = {**identify(call)[1], **found, semconv.END_TIME: call.end_time}
                found.update(self.events.failure(failure, call.end_time).attributes if failure else {})
                return [Event(semconv.EVENT_CALL, found, call.time)]
            span.set_attributes(found)
            if failure:
                span.add_event(*self._fail(span, failure, call.end_time))
            return []
        finally:
            if span is not None:
                span.end(call.end_time)

    def _fail(self, span: Span, failure: Failure, time: int) -> Event:
        span.set_attribute(semconv.ERROR_TYPE, failure.type)
        message = self.events.text(failure.message)
        span.set_status(StatusCode.ERROR, f"{failure.type}: {message}" if message else failure.type)
        return self.events.failure(failure, time)
