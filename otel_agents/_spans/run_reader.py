"""Reads one run's record from its own span and the spans that belong to it."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from otel_agents import _semconv as semconv
from otel_agents._record.labels import Labels
from otel_agents._record.notes import ModelCallRecord, Verdict, sources_of
from otel_agents._record.run import RUNNING, MergeRecord, NodeRunRecord, RunRecord, StepRecord, TaskRecord
from otel_agents._spans.attributes import RUN_FIELDS
from otel_agents._spans.calls import CALL_KINDS, read_call
from otel_agents._spans.damage import DIFFS, has_opening
from otel_agents._spans.entry import read_entry
from otel_agents._spans.event import Event
from otel_agents._spans.event_reader import (
    read_failure,
    read_hazard,
    read_json_list,
    read_note,
    read_reads,
    read_strings,
    read_value,
)
from otel_agents._spans.progress import read_progress
from otel_agents._spans.prompts import PromptReader
from otel_agents._spans.stored import StoredSpan
from otel_agents._values.document import CUT, MISSING, SAME_AS_STATE, TYPE, Op, Recorded, type_of
from otel_agents._values.patch import applied, parse_ops
from otel_agents._values.unknown import UnknownValue

#: Gives the last state of the run that a value of `BASE_RUN` names, or None.
FindBase = Callable[[str], Mapping[str, Recorded] | None]


class TraceFormatError(ValueError):
    """The spans are not a trace that this release can read."""


class RunReader:
    def __init__(self, span: StoredSpan, members: list[StoredSpan], bases: FindBase) -> None:
        self._span, self._members, self._bases = span, members, bases
        self._by_kind: dict[str, list[StoredSpan]] = defaultdict(list)
        self._overflow: dict[str, list[StoredSpan]] = defaultdict(list)
        for member in members:
            self._by_kind[str(member.attributes[semconv.KIND])].append(member)
        for page in self._by_kind[semconv.KIND_OVERFLOW]:
            self._overflow[page.parent_id].append(page)
        self._prompts = PromptReader()
        self._steps: dict[int, StepRecord] = {}
        self._tasks: dict[tuple[int, int], TaskRecord] = {}

    def read(self) -> RunRecord:
        try:
            self._record = self._header()
            self._read_diffs()
            self._read_nodes()
            for span in self._by_kind[semconv.KIND_REDUCER]:
                self._read_merge(span)
            self._read_run_events()
            self._read_verdicts()
            self._assemble()
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise TraceFormatError(f"run {self._span.span_id} is damaged: {type(error).__name__} {error}") from error
        return self._record

    def _header(self) -> RunRecord:
        span, get = self._span, self._span.attributes.get
        record = RunRecord(
            graph=str(span.attributes[semconv.WORKFLOW_NAME]),
            nodes=frozenset(read_strings(get(semconv.GRAPH_NODES))),
            reducer_keys=frozenset(read_strings(get(semconv.GRAPH_REDUCERS))),
            id=span.span_id,
            trace_id=span.trace_id,
            service=span.service,
            service_version=span.service_version,
            progress=read_progress(span.attributes),
            thread_id=get(semconv.CONVERSATION_ID),
            nested=semconv.CALLER in span.attributes,
            agent=str(get(semconv.AGENT_NAME, "")),
            labels=_labels(span.attributes),
            lacks_message_text=get(semconv.MESSAGE_TEXT) is False,
            shape_only=get(semconv.CAPTURE) == "shape",
            start_time=span.start_time,
            end_time=span.end_time,
            outcome=str(get(semconv.OUTCOME, RUNNING)),
            **{field: span.attributes[name] for field, name in RUN_FIELDS.items() if name in span.attributes},
        )
        if problem := get(semconv.INCOMPLETE):
            record.problems.append(str(problem))
        if any(map(_lost_our_data, (span, *self._members))):
            record.problems.append("a limit of the SDK or the back end dropped some of its events or attributes")
        return record

    def _events(self, span: StoredSpan) -> Iterator[Event]:
        yield from span.events
        for page in self._overflow.get(span.span_id, ()):
            yield from page.events

    def _read_diffs(self) -> None:
        record = self._record
        found = [e.attributes for s in (self._span, *self._members) for e in s.events if e.name in DIFFS]
        found.sort(key=lambda diff: int(diff[semconv.STEP]))
        if found:
            record.opening_step = int(found[0][semconv.STEP]) - (not has_opening(self._span))
        for diff in found:
            step = int(diff[semconv.STEP])
            try:
                ops = parse_ops(json.loads(diff[semconv.PATCH]))
                if base := diff.get(semconv.BASE_RUN):
                    ops = [Op("add", (key,), doc) for key, doc in applied(self._base_state(base), ops).items()]
            except (UnknownValue, ValueError, RecursionError) as error:
                damaged = f"the diff of step {step} is truncated or damaged"
                record.problems.append(str(error) if isinstance(error, UnknownValue) else damaged)
                record.timeline.lost_from = step
                return
            by_key: dict[str, list[Op]] = defaultdict(list)
            for op in ops:
                by_key[str(op.path[0])].append(op._replace(path=op.path[1:]))
            for key, key_ops in by_key.items():
                record.timeline.record(key, step, key_ops)

    def _base_state(self, run: str) -> dict[str, Recorded]:
        if (state := self._bases(run)) is None:
            name = run.rpartition("/")[2]
            raise UnknownValue(f"its state was sent as the changes since run {name}, which is missing or incomplete")
        return dict(state)

    def _state(self, key: str, step: int) -> Recorded:
        """MISSING if it is not known."""
        try:
            return self._record.timeline.doc(key, step)
        except UnknownValue:
            return MISSING

    def _step(self, number: int) -> StepRecord:
        return self._steps.get(number) or self._steps.setdefault(number, StepRecord(number, self._record.timeline))

    def _task(self, attributes: Mapping[str, Any]) -> TaskRecord:
        place = int(attributes[semconv.STEP]), int(attributes.get(semconv.TASK_INDEX, 0))
        if place not in self._tasks:
            name, task_id = str(attributes[semconv.NODE]), str(attributes.get(semconv.TASK_ID, ""))
            kind = attributes.get(semconv.TASK_KIND)
            self._tasks[place] = TaskRecord(name, place[0], task_id, place[1], self._record.timeline, kind)
        return self._tasks[place]

    def _read_nodes(self) -> None:
        nodes: dict[str, NodeRunRecord] = {}
        for span in self._by_kind[semconv.KIND_NODE]:
            get = span.attributes.get
            node = nodes[span.span_id] = NodeRunRecord(
                self._task(span.attributes),
                attempt=int(get(semconv.ATTEMPT, 1)),
                outcome=str(get(semconv.OUTCOME, RUNNING)),
                start_time=span.start_time,
                end_time=span.end_time,
                span_id=span.span_id,
                agent=str(get(semconv.AGENT_NAME, "")),
                next=read_strings(get(semconv.NEXT)),
                shared_keys=read_strings(get(semconv.SHARED_KEYS)),
                unplaced_model_call=bool(get(semconv.UNPLACED_MODEL_CALL)),
                written_keys=read_strings(get(semconv.WRITES)),
                notes_lost=get(semconv.OUTCOME) == semconv.RESTORED or bool(get(semconv.NOTES_LOST)),
                calls_lost=read_strings(get(semconv.CALLS_LOST)),
            )
            self._step(node.step).attempts.append(node)
            self._record.calls_lost.update(node.calls_lost)
            for event in self._events(span):
                self._read_node_event(node, event)
            if not node.notes and get(semconv.DECISION_ORIGIN) == semconv.ORIGIN_ROUTE:
                self._read_node_event(node, Event(semconv.EVENT_INFERRED_DECISION, span.attributes, span.end_time))
        for span in self._by_kind[semconv.KIND_NODE]:
            nodes[span.span_id].caller = nodes.get(span.parent_id)
        if entry := self._read_entry():
            nodes[entry.span_id] = entry
        for span in (span for kind in CALL_KINDS for span in self._by_kind[kind]):
            if caller := nodes.get(span.attributes[semconv.CALLER]):
                failures = (event.attributes for event in span.events if event.name == semconv.EVENT_EXCEPTION)
                self._read_call(caller, span.attributes, span.start_time, span.end_time, next(failures, None))
        self._prompts.resolve(lambda key: self._state(key, self._record.opening_step))
        for node in nodes.values():
            node.notes.sort(key=lambda note: note.time)

    def _read_entry(self) -> NodeRunRecord | None:
        if found := next((event for event in self._events(self._span) if event.name == semconv.EVENT_ENTRY), None):
            entry = self._record.entry = read_entry(self._record, found)
            for event in self._events(self._span):
                if event.name == semconv.EVENT_CALL:
                    self._read_node_event(entry, event)
        return self._record.entry

    def _read_call(
        self, node: NodeRunRecord, found: Mapping[str, Any], start: int, end: int, failure: Mapping[str, Any] | None
    ) -> None:
        call = read_call(node, found, start, end, read_failure(failure, self._record.shape_only) if failure else None)
        node.notes += (call, *sources_of(call))
        if isinstance(call, ModelCallRecord):
            self._prompts.add(call, found)

    def _read_node_event(self, node: NodeRunRecord, event: Event) -> None:
        name, attributes, time = event
        if name == semconv.EVENT_CALL:
            failure = attributes if semconv.EXCEPTION_TYPE in attributes else None
            self._read_call(node, attributes, time, int(attributes[semconv.END_TIME]), failure)
        elif name == semconv.EVENT_WRITE:
            node.write_values.append((str(attributes[semconv.KEY]), read_value(attributes)))
        elif name == semconv.EVENT_INPUT:
            node.task.input = self._argument(attributes, node.step - 1)
        elif name == semconv.EVENT_OUTPUT:
            node.output = read_value(attributes)
        elif name == semconv.EVENT_INTERRUPT:
            node.interrupts = [*node.interrupts, read_value(attributes)]
        elif name == semconv.EVENT_EXCEPTION and node.outcome == semconv.ERROR:
            node.error = read_failure(attributes, self._record.shape_only)
        elif note := read_note(node, event, self._record.shape_only):
            node.notes.append(note)

    def _argument(self, attributes: Mapping[str, Any], step: int) -> Recorded:
        doc = read_value(attributes)
        if type(doc) is dict:
            for name, item in doc.items():
                if type_of(item) == SAME_AS_STATE:
                    doc[name] = {TYPE: CUT} if (shared := self._state(name, step)) is MISSING else shared
        return doc

    def _read_merge(self, span: StoredSpan) -> None:
        get = span.attributes.get
        step, key = self._step(int(span.attributes[semconv.STEP])), str(span.attributes[semconv.KEY])
        writers = {node.task.index: node for node in step.nodes if key in node.written_keys}
        order = get(semconv.WRITER_INDEXES) or (writers if get(semconv.WRITERS) else ())
        in_order = tuple(writers[index] for index in order if index in writers)
        overwritten = read_strings(get(semconv.OVERWRITTEN))
        merge = MergeRecord(key, step.number, str(get(semconv.REDUCER)), step.states, in_order, overwritten)
        named = tuple(node.task.index for node in in_order if node.name in overwritten)
        merge.overwritten_indexes = get(semconv.OVERWRITTEN_INDEXES) or (
            named if len(named) == len(overwritten) else ()
        )
        step.merges.append(merge)

    def _read_run_events(self) -> None:
        record = self._record
        for name, attributes, time in self._events(self._span):
            if name == semconv.EVENT_INPUT:
                record.input = self._argument(attributes, record.opening_step)
            elif name == semconv.EVENT_COMMAND:
                record.command = read_value(attributes)
            elif name == semconv.EVENT_CONTEXT:
                record.context = read_value(attributes)
            elif name == semconv.EVENT_DEFAULTS:
                record.timeline.defaults = _Defaults(read_value(attributes))
            elif name == semconv.EVENT_EXCEPTION:
                record.error = read_failure(attributes, self._record.shape_only)
            elif name == semconv.EVENT_PENDING:
                task = self._task(attributes)
                if semconv.VALUE in attributes:
                    task.input = self._argument(attributes, task.step - 1)
                if task.kind in (semconv.TASK_CALL, semconv.TASK_HANDLER):
                    record.refused_calls.append((task, time))

    def _read_verdicts(self) -> None:
        verdicts = [
            Verdict(
                str(held["name"]), "held", int(held["step"]), str(held["severity"]), reads=read_reads(held["reads"])
            )
            for held in read_json_list(self._span.attributes.get(semconv.HELD_RULES))
        ]
        judged_at = self._record.judged_at = {}
        for span in self._by_kind[semconv.KIND_INVARIANT]:
            attributes = span.attributes
            verdicts.append(
                Verdict(
                    str(attributes[semconv.INVARIANT_NAME]),
                    attributes[semconv.INVARIANT_VERDICT],
                    int(attributes[semconv.STEP]),
                    str(attributes.get(semconv.INVARIANT_SEVERITY, "")),
                    str(attributes.get(semconv.INVARIANT_MESSAGE, "")),
                    read_strings(attributes.get(semconv.INVARIANT_NODES)),
                    read_reads(read_json_list(attributes.get(semconv.INVARIANT_READS))),
                    bool(attributes.get(semconv.INVARIANT_ENFORCED)),
                    action=str(attributes.get(semconv.INVARIANT_ACTION, "")),
                    call=str(attributes.get(semconv.INVARIANT_CALL, "")),
                    call_id=str(attributes.get(semconv.INVARIANT_CALL_ID, "")),
                    waiver=str(attributes.get(semconv.INVARIANT_WAIVER, "")),
                )
            )
            judged_at[verdicts[-1]] = min(span.end_time, judged_at.get(verdicts[-1], span.end_time))
        self._record.verdicts = sorted(verdicts, key=lambda verdict: verdict.step)

    def _assemble(self) -> None:
        record = self._record
        if (uncommitted := self._span.attributes.get(semconv.UNCOMMITTED_STEP)) is not None:
            self._step(int(uncommitted))
        record.pending = [] if record.outcome == semconv.OK else None
        for (number, _), task in sorted(self._tasks.items()):
            if number not in self._steps:
                record.pending = record.pending or []
                record.pending.append(task)
            elif task.kind not in (semconv.TASK_CALL, semconv.TASK_HANDLER):
                self._steps[number].tasks.append(task)
        spans = (*self._by_kind[semconv.KIND_NODE], *self._by_kind[semconv.KIND_REDUCER], self._span)
        for event in (event for span in spans for event in self._events(span) if event.name == semconv.EVENT_HAZARD):
            hazard = read_hazard(event.attributes, record.shape_only)
            hazards = self._step(hazard.step).hazards if self._steps else record.stepless_hazards
            assert hazards is not None
            hazards.append(hazard)
        record.steps = [self._steps[number] for number in sorted(self._steps)]
        for step in record.steps:
            step.committed = step.number != uncommitted and all(node.outcome != RUNNING for node in step.attempts)
            step.merges.sort(key=lambda merge: merge.key)
        record.nodes |= {task.node for task in self._tasks.values()}


class _Defaults(dict[str, Recorded]):
    """If the defaults as a whole were withheld, any key may have had one."""

    def __missing__(self, key: str) -> Recorded:
        if TYPE in self:
            raise UnknownValue("the state's defaults were not captured")
        raise KeyError(key)


def _labels(attributes: Mapping[str, Any]) -> Labels:
    ids, get = (semconv.USER_ID, semconv.SESSION_ID), attributes.get
    found = {name: str(it) for name, it in attributes.items() if name in ids or name.startswith(semconv.METADATA)}
    return Labels(
        str(get(semconv.RUN_NAME, "")), str(get(semconv.SERVER_ID, "")), read_strings(get(semconv.TAGS)), found
    )


def _lost_our_data(span: StoredSpan) -> bool:
    # The SDK drops the oldest events, and ours are added last. So if one of the app's is left, none of ours is lost.
    ours_only = all(event.name.startswith(semconv.SCOPE) or event.name == "exception" for event in span.events)
    required = all(name in span.attributes for name in (semconv.OUTCOME, semconv.NEXT, semconv.STEP))
    return bool((span.dropped_events and ours_only) or (span.dropped_attributes and not required))
