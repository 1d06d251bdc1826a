"""A run's spans say some things twice. Where the two disagree, something was lost on the way."""

import json
from collections.abc import Iterator

from otel_agents import _semconv as semconv
from otel_agents._record.run import RunRecord
from otel_agents._spans.calls import CALL_KINDS
from otel_agents._spans.event import Event, tally
from otel_agents._spans.stored import StoredSpan
from otel_agents._values.document import MISSING

_PREFIXES = (semconv.SCOPE, "gen_ai.")


def gaps(span: StoredSpan, members: list[StoredSpan], record: RunRecord, found: int) -> Iterator[str]:
    """`span` is the run's own, and `found` counts the spans that arrived, its subgraphs' included."""
    get = span.attributes.get
    if (expected := get(semconv.SPAN_COUNT)) is None:
        yield "the run's own span is missing or damaged: it may still be running, or have been killed"
    elif found < expected:
        yield f"{expected - found} of its {expected} spans are missing"
    if record.problems:
        return
    if not has_opening(span):
        yield "its opening state is missing"
    fields = get(semconv.EVENT_FIELDS)
    if type(fields) is int and tally(_as_we_name_them([span, *members]))[0] < fields:
        yield "some of its events, or of their attributes, are missing"
    if not _follows_trajectory(span, record):
        yield "its nodes' spans disagree with its trajectory"
    nodes = {node.span_id for step in record.steps for node in step.attempts}
    if any(
        each.attributes[semconv.CALLER] not in nodes for each in members if each.attributes[semconv.KIND] in CALL_KINDS
    ):
        yield "one of its calls belongs to none of its nodes"
    if not _writers_agree(members, record):
        yield "its merges disagree with what its nodes wrote"
    if record.command is not MISSING and type(record.command) is not dict:
        yield "its command is damaged"
    if _lacks_attribute(span, record):
        yield "an attribute of the run's own span is missing"


def _as_we_name_them(spans: list[StoredSpan]) -> Iterator[Event]:
    """Their events, less the attributes that were added or renamed on the way, which could make up for lost ones."""
    for name, attributes, time in (event for span in spans for event in span.events):
        yield Event(name, {key: value for key, value in attributes.items() if key.startswith(_PREFIXES)}, time)


def has_opening(span: StoredSpan) -> bool:
    return any(event.name == semconv.EVENT_DIFF for event in span.events)


def _follows_trajectory(span: StoredSpan, record: RunRecord) -> bool:
    rebuilt = [step.names for step in record.steps if step.attempts]
    # A long one is cut, by us or by a back end.
    written = span.attributes.get(semconv.TRAJECTORY, "").removesuffix("…")
    return json.dumps(rebuilt, ensure_ascii=False, separators=(",", ":")).startswith(written)


def _writers_agree(members: list[StoredSpan], record: RunRecord) -> bool:
    """A back end may drop an empty list, so an absent one is only missed if the other side says it had entries."""
    steps = {step.number: step for step in record.steps}
    unlisted = {span.span_id for span in members if semconv.WRITES not in span.attributes}
    for attributes in (span.attributes for span in members if span.attributes[semconv.KIND] == semconv.KIND_REDUCER):
        step, key, writers = steps[attributes[semconv.STEP]], attributes[semconv.KEY], attributes.get(semconv.WRITERS)
        for node in step.nodes if step.committed else ():
            handed = any(name == key for name, _ in node.write_values)
            if handed and (writers is None or node.span_id in unlisted):
                return False
    return True


def _lacks_attribute(span: StoredSpan, record: RunRecord) -> bool:
    """Whether one is absent that the rest of the record calls for."""
    last_nodes = record.steps[-1].nodes if record.steps and record.checkpoint_end else []
    paused = any(node.outcome == semconv.INTERRUPTED and node.caller is None for node in last_nodes)
    needed = {
        semconv.GRAPH_NODES: bool(record.nodes) and not record.dynamic,
        semconv.RESUMED: record.checkpoint_start is not None and record.input is MISSING,
        semconv.UNCOMMITTED_STEP: paused and record.outcome == semconv.INTERRUPTED,
    }
    return any(is_needed and name not in span.attributes for name, is_needed in needed.items())
