"""Builds span events, and the attributes that hold the app's values. Each value passes the privacy policy here."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from otel_agents import _semconv as semconv
from otel_agents._record import notes
from otel_agents._record.graph import GraphInfo
from otel_agents._record.notes import Failure, Hazard, Verdict
from otel_agents._record.run import NodeRunRecord, RunRecord, TaskRecord
from otel_agents._spans import decisions
from otel_agents._spans.attributes import MAX_READS, Attributes
from otel_agents._spans.calls import FORMS
from otel_agents._spans.event import UNDECLARED, Event, measured
from otel_agents._values.document import MISSING, SAME_AS_STATE, SCALARS, TYPE, Encoded, Frozen, is_object, members
from otel_agents._values.encode import Encoder, is_plain_key, to_json
from otel_agents._values.patch_writer import KeyChange, PatchWriter
from otel_agents._values.privacy import AS_SHAPE, HIDE, Cursor, Privacy, is_redacted
from otel_agents._values.secret_names import is_secret_name
from otel_agents._values.secrets import MASK
from otel_agents._values.unknown import UnknownValue
from otel_agents._values.verbatim import verbatim_size

_READS_BUDGET = 8192
# The key of these hazards is no name from the graph, so the app or a model may have built it from a value.
_UNDECLARED_KEYS = (semconv.DROPPED_WRITE, semconv.UNKNOWN_TARGET)
_AS_EVENTS = (
    *(notes.DecisionRecord, notes.InferredDecision, notes.ObservationRecord, notes.SourceRecord, notes.InjectedFault),
)


class EventBuilder:
    def __init__(self, record: RunRecord, graph: GraphInfo, privacy: Privacy) -> None:
        self._record = record
        self._graph = graph
        self._privacy = privacy
        self.patches = PatchWriter(privacy)
        self._message_keys = graph.message_keys
        self._private_nodes = graph.private_inputs | graph.private_outputs
        #: Then `may_send_text` gives the same for every node, at any time.
        self.withholds_no_node = not (self._private_nodes or self._message_keys)
        self._shape_only = privacy.policy.shape_only
        # Shared with subgraphs, which are handed the value under the same name whatever their own channel is.
        privacy.untracked_keys.update(graph.untracked_keys)
        privacy.state_keys.update(graph.keys)

    def learn(self, nodes: Iterable[NodeRunRecord], changes: Iterable[KeyChange]) -> None:
        """Find what is to be hidden before any copy of it is encoded."""
        privacy = self._privacy
        for node in nodes:
            if node.name in self._graph.private_outputs:
                privacy.private_keys.update(node.written_keys)
            for key, doc in node.write_values:
                privacy.learn(doc, privacy.for_copy(key))
            privacy.learn(node.output, privacy.for_copy())
        for key, ops, doc in changes:
            privacy.learn_changed(key, ops, doc)

    def learn_opening(self, changes: Iterable[KeyChange]) -> None:
        if self._privacy.is_selective:
            self.learn((), changes)
            for doc in (self._record.input, self._record.command, self._record.context):
                self._privacy.learn(doc, self._privacy.for_copy())

    def learn_given(self, state: Frozen) -> None:
        """Like `learn_opening`, while the input is not yet in the state."""
        for doc in (state, self._record.input, self._record.command, self._record.context):
            if doc is not MISSING:
                self._privacy.learn(doc, self._privacy.for_copy())
                self.argument(doc, {})  # secrets are found by encoding

    def given(self, state: Mapping[str, Frozen]) -> Iterator[Event]:
        """What the run started with. Call it last, since an interrupt's answer may turn out to be a redacted value."""
        record, time = self._record, self._record.start_time
        if record.input is not MISSING:
            yield Event(semconv.EVENT_INPUT, {semconv.VALUE: self.argument(record.input, state)}, time)
        if record.command is not MISSING:
            text = ",".join(f'"{name}":{self.argument(doc, {})}' for name, doc in record.command.items())
            yield Event(semconv.EVENT_COMMAND, {semconv.VALUE: f"{{{text}}}"}, time)
        if record.context is not MISSING:
            yield self._value(semconv.EVENT_CONTEXT, record.context, time)
        if record.timeline.defaults:
            yield self._value(semconv.EVENT_DEFAULTS, dict(record.timeline.defaults), time)

    def task_input(self, task: TaskRecord, state: Mapping[str, Frozen]) -> str:
        privacy = self._privacy
        hidden: Cursor = ()
        if task.node in self._graph.private_inputs:
            hidden = HIDE
        elif task.parameters:  # a positional argument is hidden as a key with its parameter's name would be
            named = enumerate(task.parameters)
            hidden = tuple(
                ("args", str(i)) for i, name in named if is_secret_name(name) or is_redacted(privacy.for_copy(name))
            )
        if hidden or privacy.is_selective:
            privacy.learn(task.input, (*privacy.for_copy(), *filter(None, hidden)))
        return self.argument(task.input, state, hidden)

    def pending(self, task: TaskRecord, input: str | None, time: int) -> Event:
        attributes = {semconv.NODE: task.node, semconv.STEP: task.step, semconv.TASK_INDEX: task.index}
        if task.kind:
            attributes[semconv.TASK_KIND] = task.kind
        if input is not None:
            attributes[semconv.VALUE] = input
        return Event(semconv.EVENT_PENDING, attributes, time)

    def results(self, node: NodeRunRecord, hazards: Iterable[Hazard]) -> Iterator[Event]:
        time = node.end_time
        for hazard in hazards:
            yield self.hazard(hazard, time)
        for key, doc in node.write_values:
            value = self._verbatim(doc) if is_plain_key(key) else ""
            if value and type(doc) is list:
                self.patches.verbatim = doc, value
            value = value or self._privacy.encode_hiding_copies(self._copy, key, doc, key in self._message_keys)
            yield Event(semconv.EVENT_WRITE, {semconv.KEY: key, semconv.VALUE: value}, time)
        for doc in node.interrupts:
            yield self._value(semconv.EVENT_INTERRUPT, doc, time)
        if node.output is not MISSING:
            yield self._value(semconv.EVENT_OUTPUT, node.output, time)

    def note_events(self, node: NodeRunRecord) -> list[Event]:
        """An event for each note but calls and the sources that they fetched, which the writer records itself."""
        return [self._note(note) for note in node.notes if type(note) in _AS_EVENTS]

    def tool_choices(self, node: NodeRunRecord) -> Iterator[Event]:
        """An event for each tool that its models chose. Agent and tool are one text, since Jaeger cannot join two."""
        chosen = {
            part["name"]: None
            for note in node.notes
            if type(note) is notes.ModelCallRecord and note.replies is not MISSING
            for reply in note.replies
            for part in reply["parts"]
            if part["type"] == "tool_call"
        }
        for tool in chosen:
            text = f"{node.agent}:{self._privacy.free_text(tool, 256)}"
            yield Event(semconv.EVENT_TOOL_CHOICE, {semconv.AGENT_AND_TOOL: text}, node.end_time)

    def may_send_text(self, node: str) -> bool:
        return self._privacy.policy.message_text and not (self._shape_only or self._is_private(node))

    def _is_private(self, node: str) -> bool:
        """A private node's text, or a redacted chat, must not leave in another form, such as a call's prompt."""
        privacy = self._privacy
        if node in self._private_nodes:
            return True
        return (
            bool(self._message_keys)
            and privacy.is_selective
            and any(is_redacted(privacy.for_key(key)) for key in self._message_keys)
        )

    def call_failure(self, call: notes.Call) -> Failure | None:
        is_text = isinstance(call, notes.ToolCallRecord) and call.error_is_message
        withheld = is_text and not self.may_send_text(call.node)
        return Failure(call.error.type, MASK) if call.error and withheld else call.error

    def call_text(self, call: notes.NamedCall) -> dict[str, str]:
        if not self.may_send_text(call.node):
            return {}
        (*_, arguments, result), is_query = FORMS[type(call)], isinstance(call, notes.RetrievalRecord)
        text = {arguments: self.text(str(call.arguments)) if is_query else self.argument(call.arguments, {})}
        return {**text, result: self.argument(call.result, {})} if call.outcome == semconv.OK else text

    def verdict_values(self, verdict: Verdict) -> Attributes:
        record, message = self._record, self.text(verdict.message)
        nodes = [name if name in record.nodes else self.text(name) for name in verdict.nodes]
        encoder, reads = Encoder(self._privacy, _READS_BUDGET), list[Encoded]()
        for key, step in verdict.reads[:MAX_READS]:
            try:
                doc = record.timeline.doc(key, step) if step >= record.opening_step else MISSING
            except UnknownValue:
                doc = MISSING
            if doc is not MISSING:
                reads.append({"key": key, "step": step, "value": encoder.encode(doc, encoder.key_cursor(key, doc))})
            elif not self._shape_only:
                reads.append({"key": key, "step": step})
        found = {semconv.INVARIANT_MESSAGE: message, semconv.INVARIANT_NODES: nodes}
        if verdict.waiver:  # an operator's words, and not the app's data, so they are sent even with capture="shape"
            found[semconv.INVARIANT_WAIVER] = self._privacy.free_text(verdict.waiver)
        return {**found, semconv.INVARIANT_READS: to_json(reads)}

    def _value(self, name: str, doc: Frozen, time: int) -> Event:
        return Event(name, {semconv.VALUE: self.argument(doc, {})}, time)

    def argument(self, doc: Frozen, state: Mapping[str, Frozen], hidden: Cursor = ()) -> str:
        """JSON for a value that may repeat the state. Members that are the state's own are only referred to."""
        is_own = not state or (is_object(doc) and state.keys().isdisjoint(doc))
        if is_own and not hidden and (text := self._verbatim(doc)):
            return text
        return self._privacy.encode_hiding_copies(self._argument, doc, state, hidden)

    def _verbatim(self, doc: Any) -> str:
        """A shortcut for the encoder. Empty unless the value needs no change."""
        privacy = self._privacy
        # Under a message reducer, even a bare text is a message.
        if not privacy.hides_only_by_content or (self._message_keys and not privacy.policy.message_text):
            return ""
        is_clean, _ = verbatim_size(doc, privacy.policy, privacy.policy.max_event_size)
        return to_json(doc) if is_clean else ""

    def _copy(self, key: str, doc: Frozen, messages: bool) -> str:
        """JSON for a write or an observation, which is hidden wherever the state key of that name is."""
        encoder = Encoder(self._privacy, share=True)
        cursor = encoder.key_cursor(key, doc, copy=True)
        if key not in self._privacy.state_keys:
            cursor += self._privacy.untracked_in(doc)
        return to_json(encoder.encode_messages(doc, cursor) if messages else encoder.encode(doc, cursor))

    def _argument(self, doc: Frozen, state: Mapping[str, Frozen], hidden: Cursor) -> str:
        encoder = Encoder(self._privacy, share=True)
        cursor = self._privacy.for_copy() + hidden
        if self._privacy.untracked_keys:
            if self._is_untracked_value(doc, state):
                return to_json(encoder.encode(doc, (*cursor, AS_SHAPE)))
            cursor += self._privacy.untracked_in(doc)
        if not is_object(doc) or is_redacted(hidden) or self._shape_only:
            root_is_messages = "__root__" in self._message_keys
            return to_json(encoder.encode_messages(doc, cursor) if root_is_messages else encoder.encode(doc, cursor))
        if state.keys().isdisjoint(doc) and self._message_keys.isdisjoint(doc):
            return to_json(encoder.encode(doc, cursor))
        shared = [name for name, item in members(doc).items() if name in state and item is state[name]]
        chats = [name for name in self._message_keys if name in doc and name not in shared]
        if not (shared or chats):
            return to_json(encoder.encode(doc, cursor))
        rest = doc.copy()
        for name in (*shared, *chats):
            rest[name] = None
        encoded = encoder.encode(rest, cursor)
        if is_object(encoded) and encoded.keys() == doc.keys():
            encoded = dict(encoded)
            encoded.update((name, {TYPE: SAME_AS_STATE}) for name in shared)
            encoded.update((name, encoder.encode_messages(doc[name], self._privacy.for_copy(name))) for name in chats)
        return to_json(encoded)

    def _is_untracked_value(self, doc: Frozen, state: Mapping[str, Frozen]) -> bool:
        """Whether an argument is an untracked key's value itself. Equal numbers are often one object by chance."""
        keys = self._privacy.untracked_keys
        is_distinct = type(doc) is str or type(doc) not in SCALARS
        return "__root__" in keys or (is_distinct and any(doc is state[key] for key in state if key in keys))

    def hazard(self, hazard: Hazard, time: int) -> Event:
        undeclared = self._shape_only and (hazard.kind in _UNDECLARED_KEYS or hazard.variant == "store")
        attributes = {
            semconv.HAZARD_KIND: hazard.kind,
            semconv.KEY: UNDECLARED if undeclared else self._privacy.free_text(hazard.key, 256),
            semconv.NODES: hazard.nodes,
            semconv.AGENTS: hazard.agents,
            semconv.STEP: hazard.step,
        }
        if hazard.variant:
            attributes[semconv.HAZARD_VARIANT] = hazard.variant
        if hazard.message and not self._shape_only:
            attributes[semconv.HAZARD_MESSAGE] = self._privacy.free_text(hazard.message, 1024)
        if hazard.path and not self._shape_only and not self._privacy.hides_path(hazard.key, hazard.path):
            attributes[semconv.HAZARD_PATH] = self._privacy.free_text(hazard.path, 256)
        return Event(semconv.EVENT_HAZARD, measured(attributes), time)

    def failure(self, failure: Failure, time: int) -> Event:
        attributes = {semconv.EXCEPTION_TYPE: failure.type}
        if not self._shape_only:
            attributes[semconv.EXCEPTION_MESSAGE] = self._privacy.free_text(failure.message)
            if failure.stacktrace:
                attributes[semconv.EXCEPTION_STACKTRACE] = self._privacy.free_text(failure.stacktrace, 16_384)
        return Event(semconv.EVENT_EXCEPTION, measured(attributes), time)

    def _note(self, note: notes.NoteRecord) -> Event:
        if isinstance(note, notes.DecisionRecord):
            return Event(semconv.EVENT_DECISION, measured(decisions.of_declared(note, self._privacy)), note.time)
        if isinstance(note, notes.InferredDecision):
            may_send, is_private = self.may_send_text(note.node), self._is_private(note.node)
            found = decisions.of_inferred(note, self._privacy, may_send_text=may_send, is_private=is_private)
            return Event(semconv.EVENT_INFERRED_DECISION, measured(found), note.time)
        if isinstance(note, notes.ObservationRecord):
            return Event(semconv.EVENT_OBSERVATION, measured(self._observation(note)), note.time)
        if isinstance(note, notes.SourceRecord):
            return Event(semconv.EVENT_SOURCE, measured(self._source(note)), note.time)
        assert isinstance(note, notes.InjectedFault)
        attributes = {semconv.FAULT_KIND: note.kind, semconv.FAULT_DETAIL: self.text(note.detail)}
        return Event(semconv.EVENT_FAULT, attributes, note.time)

    def text(self, text: str) -> str:
        return "" if self._shape_only else self._privacy.free_text(text)

    def _observation(self, observation: notes.ObservationRecord) -> dict[str, Any]:
        attributes: dict[str, Any] = {
            semconv.OBSERVATION_NAME: self._privacy.free_text(observation.name, 256),
            semconv.VALUE: self._privacy.encode_hiding_copies(self._copy, observation.name, observation.value, False),
        }
        if observation.as_of is not None:
            attributes[semconv.OBSERVATION_AS_OF] = observation.as_of
        return attributes

    def _source(self, source: notes.SourceRecord) -> dict[str, Any]:
        attributes = {semconv.SOURCE_ID: self.text(source.id), semconv.VALUE: self.argument(source.value, {})}
        if source.rejected is not None:
            attributes[semconv.SOURCE_REJECTED] = self.text(source.rejected)
        return attributes
