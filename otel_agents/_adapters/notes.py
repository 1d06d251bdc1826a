"""What a node can add to its own span. Each function does nothing outside a run."""

import math
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from otel_agents._guard import guard
from otel_agents._model.run import Run
from otel_agents._record.moment import Moment
from otel_agents._record.notes import DecisionRecord, ObservationRecord, SourceRecord
from otel_agents._recording.context import current_attempt, current_pipeline, running_attempt
from otel_agents._values.freeze import freeze
from otel_agents.invariants._rule import as_tuple


def decision(
    reason: str,
    *,
    choice: Any = None,
    rejected: Iterable[Any] | Mapping[Any, str] | None = None,
    confidence: float | None = None,
    **attributes: Any,
) -> None:
    """Say what this node chose and why.

    `rejected` lists the other options, or maps each to why it lost. `confidence` is from 0 to 1.
    """
    if attempt := running_attempt():
        node, recorder = attempt.node, attempt.recorder
        with recorder.guarded:
            options = dict(rejected) if isinstance(rejected, Mapping) else list(as_tuple(rejected))
            given = {"reason": reason, "choice": choice, "rejected": options or None, "attributes": attributes or None}
            docs = {name: freeze(value) for name, value in given.items() if value is not None}
            note = DecisionRecord(node.name, node.step, recorder.now(), _number(confidence, "confidence"), docs)
            note.agent = node.agent
            node.notes.append(note)
            if note.confidence is not None:
                recorder.instruments.confidence(recorder.graph.name, node.name, note.confidence, attempt.context)
    else:
        _warn_between_agents("decision")


def observe(name: str, value: Any, *, as_of: datetime | float | None = None) -> None:
    """Say what this node read from the outside world. `as_of` is when it was true: a datetime, or Unix seconds."""
    if attempt := running_attempt():
        node, recorder = attempt.node, attempt.recorder
        if observed := getattr(recorder.session.interceptor, "observed", None):
            value, as_of = observed(name, value, as_of)
        with recorder.guarded:
            seconds = as_of.timestamp() if isinstance(as_of, datetime) else _number(as_of, "as_of")
            node.notes.append(
                ObservationRecord(node.name, node.step, recorder.now(), str(name), seconds, freeze(value))
            )
    else:
        _warn_between_agents("observe")


def source(id: str, text: str, *, rejected: str | None = None) -> None:
    """Register outside material that later text may rest on. `rejected` says why it was set aside instead."""
    if attempt := running_attempt():
        node, recorder = attempt.node, attempt.recorder
        with recorder.guarded:
            why = str(rejected) if rejected else None
            node.notes.append(SourceRecord(node.name, node.step, recorder.now(), str(id), why, freeze(text)))
    elif pipeline := current_pipeline.get():
        pipeline.add_source(id, rejected, text)


def current_run() -> Run | None:
    """The run so far, or None outside one. Its state is that of the last barrier, without this step's writes."""
    if attempt := running_attempt():
        recorder = attempt.recorder
        return Run(recorder.record, Moment("after", len(recorder.record.steps) - 1, recorder.now()))
    return None


def _warn_between_agents(function: str) -> None:
    if current_pipeline.get() and not current_attempt.get():
        guard.warn_once(function, f"{function}() records nothing in a pipeline's own code; call it inside an agent")


def _number(value: Any, argument: str) -> float | None:
    """These values often come from a model, and a bad one must not fail the node."""
    if value is None:
        return None
    try:
        if math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    guard.warn_once(argument, f"{argument} must be a finite number, so a {type(value).__name__} was left out")
    return None
