"""Reads back what `events` wrote: values, notes, hazards and failures."""

import json
from collections.abc import Mapping
from typing import Any

from otel_agents import _semconv as semconv
from otel_agents._record import notes
from otel_agents._record.notes import Failure, Hazard
from otel_agents._record.run import NodeRunRecord
from otel_agents._spans.event import UNDECLARED, Event, was_shortened
from otel_agents._values.document import CUT, TYPE, Recorded
from otel_agents._values.secrets import MASK
from otel_agents._values.unknown import WithheldText

_DECISION_FIELDS = {"reason": semconv.DECISION_REASON, "choice": semconv.DECISION_CHOICE}


def read_strings(value: Any) -> tuple[str, ...]:
    return tuple(map(str, value)) if value else ()


def read_json(text: Any) -> Recorded:
    try:
        return json.loads(text)
    except (ValueError, TypeError, RecursionError):
        return {TYPE: CUT}


def read_json_list(text: Any) -> list[Any]:
    found = read_json(text)
    return found if type(found) is list else []


def read_value(attributes: Mapping[str, Any]) -> Recorded:
    return read_json(attributes.get(semconv.VALUE))


def read_reads(entries: list[Any]) -> tuple[tuple[str, int], ...]:
    return tuple((str(entry["key"]), int(entry["step"])) for entry in entries)


def read_failure(attributes: Mapping[str, Any], shape_only: bool) -> Failure:
    withheld = shape_only or was_shortened(attributes)
    message = _free_text(attributes.get(semconv.EXCEPTION_MESSAGE), withheld)
    stacktrace = _free_text(attributes.get(semconv.EXCEPTION_STACKTRACE), withheld)
    return Failure(str(attributes.get(semconv.EXCEPTION_TYPE, "")), message, stacktrace)


def _free_text(value: Any, left_out: bool) -> str:
    text = "" if value is None else str(value)
    return WithheldText(text) if left_out or MASK in text or text.endswith("…") or text == UNDECLARED else text


def read_hazard(attributes: Mapping[str, Any], shape_only: bool) -> Hazard:
    cut = was_shortened(attributes)
    return Hazard(
        str(attributes[semconv.HAZARD_KIND]),
        _free_text(attributes[semconv.KEY], cut),
        read_strings(attributes.get(semconv.NODES)),
        int(attributes[semconv.STEP]),
        _free_text(attributes.get(semconv.HAZARD_PATH), shape_only or cut),
        read_strings(attributes.get(semconv.AGENTS)),
        _free_text(attributes.get(semconv.HAZARD_MESSAGE), shape_only or cut),
        str(attributes.get(semconv.HAZARD_VARIANT, "")),
    )


def _perhaps_cut(doc: Recorded) -> Recorded:
    return list(map(_perhaps_cut, doc)) if type(doc) is list else {TYPE: CUT, "of": "str", "start": doc}


def read_note(node: NodeRunRecord, event: Event, shape_only: bool) -> notes.NoteRecord | None:
    name, attributes, time = event
    where, get = (node.name, node.step, time), attributes.get
    cut = was_shortened(attributes)
    withheld = shape_only or cut
    if name in (semconv.EVENT_DECISION, semconv.EVENT_INFERRED_DECISION):
        docs = {field: attributes[key] for field, key in _DECISION_FIELDS.items() if key in attributes}
        if semconv.DECISION_REJECTED in attributes:
            docs["rejected"] = list(read_strings(get(semconv.DECISION_REJECTED)))
        if cut:
            docs = {field: _perhaps_cut(doc) for field, doc in docs.items()}
        if semconv.DECISION_ATTRIBUTES in attributes:
            docs["attributes"] = read_json(get(semconv.DECISION_ATTRIBUTES))
        if semconv.VALUE in attributes:
            exact = read_value(attributes)
            docs.update(dict.fromkeys(docs, exact) if TYPE in exact else exact)
        decided = *where, get(semconv.DECISION_CONFIDENCE), docs
        if name == semconv.EVENT_DECISION:
            return notes.DecisionRecord(*decided, agent=node.agent)
        return notes.InferredDecision(*decided, str(get(semconv.DECISION_ORIGIN, "")), agent=node.agent)
    if name == semconv.EVENT_OBSERVATION:
        observed = _free_text(get(semconv.OBSERVATION_NAME), cut)
        return notes.ObservationRecord(*where, observed, get(semconv.OBSERVATION_AS_OF), read_value(attributes))
    if name == semconv.EVENT_SOURCE:
        rejected = _free_text(get(semconv.SOURCE_REJECTED), withheld) if semconv.SOURCE_REJECTED in attributes else None
        source_id = _free_text(get(semconv.SOURCE_ID), withheld)
        return notes.SourceRecord(*where, source_id, rejected, read_value(attributes))
    if name == semconv.EVENT_FAULT:
        return notes.InjectedFault(*where, str(get(semconv.FAULT_KIND)), str(get(semconv.FAULT_DETAIL, "")))
    return None
