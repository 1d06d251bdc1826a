"""Builds span events. Every value passes the privacy policy here."""

from collections.abc import Callable, Mapping
from typing import Any

from otel_agents import _semconv as semconv
from otel_agents._record.notes import (
    DecisionRecord,
    Failure,
    Hazard,
    InjectedFault,
    NoteRecord,
    ObservationRecord,
    SourceRecord,
)
from otel_agents._spans.event_fields import measured
from otel_agents._spans.span_writer import Event
from otel_agents._values.document import SAME_AS_STATE, SCALARS, TYPE, Doc, is_object, members
from otel_agents._values.encode import Encoder, to_json
from otel_agents._values.privacy import AS_SHAPE, Cursor, Privacy, utf8_safe

UNDECLARED = "(undeclared)"
_DECISION_BUDGET = 65_536
_MAX_REJECTED = 128


class Events:
    def __init__(self, privacy: Privacy, message_keys: frozenset[str]) -> None:
        self._privacy = privacy
        self._message_keys = message_keys
        self._shape_only = privacy.policy.shape_only

    def value(self, name: str, doc: Doc, time: int) -> Event:
        return Event(name, {semconv.VALUE: self.argument(doc, {})}, time)

    def argument(self, doc: Doc, state: Mapping[str, Doc], hidden: Cursor = ()) -> str:
        """JSON for a value that may mirror the state. Members that are the state's own are only referred to."""
        return self._settled(self._argument, doc, state, hidden)

    def _settled(self, encode: Callable[..., str], *arguments: Any) -> str:
        """Encodes again if a secret turned up after a copy of it had been written."""
        privacy = self._privacy
        known, text = len(privacy.hidden), encode(*arguments)
        return encode(*arguments) if privacy.hidden and privacy.slipped_into(text, known) else text

    def _copy(self, key: str, doc: Doc, messages: bool) -> str:
        """JSON for a write or an observation, which is hidden wherever the state key of that name is."""
        encoder = Encoder(self._privacy)
        cursor = encoder.key_cursor(key, doc, copy=True)
        if key not in self._privacy.state_keys:
            cursor += self._privacy.untracked_in(doc)
        return to_json(encoder.encode_messages(doc, cursor) if messages else encoder.encode(doc, cursor))

    def _argument(self, doc: Doc, state: Mapping[str, Doc], hidden: Cursor) -> str:
        encoder = Encoder(self._privacy)
        cursor = self._privacy.for_copy() + hidden
        if self._privacy.untracked_keys:
            if self._is_untracked_value(doc, state):
                return to_json(encoder.encode(doc, (*cursor, AS_SHAPE)))
            cursor += self._privacy.untracked_in(doc)
        if not is_object(doc) or () in hidden or self._shape_only:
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
        if encoded.keys() == doc.keys():
            encoded.update((name, {TYPE: SAME_AS_STATE}) for name in shared)
            encoded.update((name, encoder.encode_messages(doc[name], self._privacy.for_copy(name))) for name in chats)
        return to_json(encoded)

    def _is_untracked_value(self, doc: Doc, state: Mapping[str, Doc]) -> bool:
        """Whether an argument is an untracked key's value itself. Equal numbers are often one object by chance."""
        keys = self._privacy.untracked_keys
        is_distinct = type(doc) is str or type(doc) not in SCALARS
        return "__root__" in keys or (is_distinct and any(doc is state[key] for key in state if key in keys))

    def command(self, parts: Mapping[str, Doc], time: int) -> Event:
        text = ",".join(f'"{name}":{self.argument(doc, {})}' for name, doc in parts.items())
        return Event(semconv.EVENT_COMMAND, {semconv.VALUE: f"{{{text}}}"}, time)

    def write(self, key: str, doc: Doc, time: int) -> Event:
        value = self._settled(self._copy, key, doc, key in self._message_keys)
        return Event(semconv.EVENT_WRITE, {semconv.KEY: key, semconv.VALUE: value}, time)

    def hazard(self, hazard: Hazard, time: int) -> Event:
        undeclared = self._shape_only and hazard.kind == semconv.DROPPED_WRITE
        attributes = {
            semconv.HAZARD_KIND: hazard.kind,
            semconv.KEY: UNDECLARED if undeclared else self._privacy.free_text(hazard.key, 256),
            semconv.NODES: hazard.nodes,
            semconv.STEP: hazard.step,
        }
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

    def note(self, note: NoteRecord) -> Event:
        if isinstance(note, DecisionRecord):
            return Event(semconv.EVENT_DECISION, measured(self._decision(note)), note.time)
        if isinstance(note, ObservationRecord):
            return Event(semconv.EVENT_OBSERVATION, measured(self._observation(note)), note.time)
        if isinstance(note, SourceRecord):
            return Event(semconv.EVENT_SOURCE, measured(self._source(note)), note.time)
        assert isinstance(note, InjectedFault)
        return Event(
            semconv.EVENT_FAULT,
            {semconv.FAULT_KIND: note.kind, semconv.FAULT_DETAIL: self.text(note.detail)},
            note.time,
        )

    def text(self, text: str) -> str:
        return "" if self._shape_only else self._privacy.free_text(text)

    def _decision(self, decision: DecisionRecord) -> dict[str, Any]:
        """Searchable attributes, plus the JSON of each field that they do not give back exactly."""
        known = len(self._privacy.hidden)
        attributes = self._decision_fields(decision)
        return self._decision_fields(decision) if len(self._privacy.hidden) > known else attributes

    def _decision_fields(self, decision: DecisionRecord) -> dict[str, Any]:
        attributes: dict[str, Any] = {}
        inexact: dict[str, Doc] = {}
        encoder, cursor = Encoder(self._privacy, _DECISION_BUDGET), self._privacy.for_copy()
        for name, doc in decision.values.items():
            encoded = encoder.encode(doc, cursor + self._privacy.untracked_in(doc))
            if self._shape_only:
                inexact[name] = encoded
            elif name == "attributes":
                attributes[semconv.DECISION_ATTRIBUTES] = to_json(encoded)
            elif name == "rejected":
                listed = encoded if type(encoded) is list or TYPE not in encoded else [encoded]
                attributes[semconv.DECISION_REJECTED] = options = [_label(item) for item in listed][:_MAX_REJECTED]
                if options != encoded:
                    inexact[name] = encoded
            else:
                label = attributes[semconv.DECISION_REASON if name == "reason" else semconv.DECISION_CHOICE] = _label(
                    encoded
                )
                if label != encoded:
                    inexact[name] = encoded
        if decision.confidence is not None:
            attributes[semconv.DECISION_CONFIDENCE] = decision.confidence
        if inexact:
            attributes[semconv.VALUE] = to_json(inexact)
        return attributes

    def _observation(self, observation: ObservationRecord) -> dict[str, Any]:
        attributes: dict[str, Any] = {
            semconv.OBSERVATION_NAME: self._privacy.free_text(observation.name, 256),
            semconv.VALUE: self._settled(self._copy, observation.name, observation.value, False),
        }
        if observation.as_of is not None:
            attributes[semconv.OBSERVATION_AS_OF] = observation.as_of
        return attributes

    def _source(self, source: SourceRecord) -> dict[str, Any]:
        attributes = {semconv.SOURCE_ID: self.text(source.id), semconv.VALUE: self.argument(source.value, {})}
        if source.rejected is not None:
            attributes[semconv.SOURCE_REJECTED] = self.text(source.rejected)
        return attributes


def _label(encoded: Doc) -> str:
    """An encoded value as text to search by."""
    if type(encoded) is dict and TYPE in encoded:
        encoded = next((encoded[name] for name in ("text", "start", "value") if name in encoded), encoded)
    return utf8_safe(encoded) if type(encoded) is str else to_json(encoded)
