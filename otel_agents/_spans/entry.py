"""An entry router's attempt as an event of the run's span, and back. Its calls name that span as their caller."""

from otel_agents import _semconv as semconv
from otel_agents._record.run import ENTRY, NodeRunRecord, RunRecord, TaskRecord
from otel_agents._spans.event import Event

FIELDS = (semconv.NODE, semconv.STEP, semconv.TASK_ID, semconv.AGENT_NAME, semconv.OUTCOME, semconv.END_TIME)


def entry_event(node: NodeRunRecord) -> Event:
    values = node.name, node.step, node.task.id, node.agent, node.outcome, node.end_time
    return Event(semconv.EVENT_ENTRY, dict(zip(FIELDS, values, strict=True)), node.start_time)


def read_entry(record: RunRecord, event: Event) -> NodeRunRecord:
    name, step, task_id, agent, outcome, end = (event.attributes[field] for field in FIELDS)
    task = TaskRecord(name, step, task_id, 0, record.timeline, ENTRY)
    return NodeRunRecord(task, 1, outcome, event.time, end, record.id, agent)
