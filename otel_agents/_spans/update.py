"""Writes the span of an `update_state`. It belongs to no run, but its values pass the same policy as a node's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from opentelemetry.trace import Span, StatusCode, Tracer

from otel_agents import _semconv as semconv
from otel_agents._record.graph import GraphInfo
from otel_agents._record.notes import Failure
from otel_agents._record.run import NodeRunRecord, RunRecord, TaskRecord
from otel_agents._spans.event import Event
from otel_agents._spans.events import EventBuilder
from otel_agents._values.document import Frozen, Op
from otel_agents._values.patch_writer import KeyChange
from otel_agents._values.privacy import Privacy, utf8_safe


class Update(NamedTuple):
    #: Empty if it is not known.
    as_node: str
    writes: list[tuple[str, Frozen]]


@dataclass
class UpdateRecord:
    #: The graph that took the update, which is a subgraph if the config names one.
    graph: GraphInfo
    updates: Sequence[Update] = ()
    #: The state that it began from. It is not sent, but copies of the secrets in it are hidden.
    state: Mapping[str, Frozen] = field(default_factory=dict)
    checkpoint_ns: str = ""
    checkpoint_start: str = ""
    checkpoint_end: str = ""
    outcome: str = semconv.OK
    error: Failure | None = None


def start_update(tracer: Tracer, graph: str, thread_id: str | None) -> Span:
    found = {semconv.KIND: semconv.KIND_UPDATE, semconv.WORKFLOW_NAME: graph}
    if thread_id is not None:
        found[semconv.CONVERSATION_ID] = utf8_safe(thread_id)
    return tracer.start_span(f"{semconv.SPAN_UPDATE} {graph}", attributes=found)


def describe_update(span: Span, record: UpdateRecord, privacy: Privacy, time: int) -> None:
    graph = record.graph
    run = RunRecord(graph.name, graph.nodes, graph.reducer_keys)
    events = EventBuilder(run, graph, privacy)
    nodes = [
        NodeRunRecord(TaskRecord(as_node, 0, "", 0, run.timeline), end_time=time, write_values=writes)
        for as_node, writes in record.updates
    ]
    for node in nodes:
        node.written_keys = tuple(key for key, _ in node.write_values)
        if not node.name and graph.private_outputs:
            privacy.private_keys.update(node.written_keys)
    state = [KeyChange(key, [Op("add", (), doc)], doc) for key, doc in record.state.items()]
    events.learn(nodes, state)
    events.patches.patch(state)  # only to find the secrets

    def writes() -> list[Event]:
        return [_by(node.name, event) for node in nodes for event in events.results(node, ())]

    for event in privacy.encode_hiding_copies(writes):
        span.add_event(*event)
    found = {
        semconv.OUTCOME: record.outcome,
        semconv.AS_NODE: ", ".join(dict.fromkeys(node.name for node in nodes if node.name)),
        semconv.WRITES: list(dict.fromkeys(key for node in nodes for key in node.written_keys)),
        semconv.CHECKPOINT_NS: record.checkpoint_ns,
        semconv.CHECKPOINT_START: record.checkpoint_start,
        semconv.CHECKPOINT_END: record.checkpoint_end,
        semconv.CAPTURE: "shape" if privacy.policy.shape_only else "",
        semconv.ERROR_TYPE: record.error.type if record.error else "",
    }
    span.set_attributes({name: value for name, value in found.items() if value})
    if failure := record.error:
        message = events.text(failure.message)
        span.set_status(StatusCode.ERROR, f"{failure.type}: {message}" if message else failure.type)
        span.add_event(*events.failure(failure, time))


def _by(node: str, event: Event) -> Event:
    return event._replace(attributes={**event.attributes, semconv.NODE: node}) if node else event
