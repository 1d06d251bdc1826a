"""The attributes of run, node, merge and verdict spans that hold none of the app's values."""

from collections.abc import Callable, Iterator
from typing import Any

from otel_agents import _semconv as semconv
from otel_agents._record.labels import Labels
from otel_agents._record.notes import Verdict, has_raised
from otel_agents._record.run import MergeRecord, NodeRunRecord, RunRecord
from otel_agents._record.usage import Usage
from otel_agents._values.document import Encoded
from otel_agents._values.encode import to_json
from otel_agents._values.privacy import utf8_safe

Attributes = dict[str, Any]
MAX_READS = 32
_MAX_TRAJECTORY = 16_384
#: The fields of a `RunRecord` that its span holds as they are, unless they are empty or false.
RUN_FIELDS = {
    "dynamic": semconv.GRAPH_DYNAMIC,
    "entrypoint": semconv.GRAPH_ENTRYPOINT,
    "checkpoint_start": semconv.CHECKPOINT_START,
    "checkpoint_parent": semconv.CHECKPOINT_PARENT,
    "checkpoint_end": semconv.CHECKPOINT_END,
    "start_answers": semconv.CHECKPOINT_START_ANSWERS,
    "end_answers": semconv.CHECKPOINT_END_ANSWERS,
    "checkpoint_ns": semconv.CHECKPOINT_NS,
    "resumed": semconv.RESUMED,
    "inside": semconv.CALL_INSIDE,
}


def run_start(record: RunRecord) -> Attributes:
    found: Attributes = {
        semconv.KIND: semconv.KIND_RUN,
        semconv.OPERATION_NAME: semconv.SPAN_RUN,
        semconv.WORKFLOW_NAME: record.graph,
        semconv.SCHEMA: semconv.SCHEMA_VERSION,
        semconv.VIOLATED: False,
    }
    if record.thread_id is not None:
        found[semconv.CONVERSATION_ID] = utf8_safe(record.thread_id)
    return found


def of_labels(labels: Labels, scrub: Callable[[str], str]) -> Attributes:
    found: Attributes = {semconv.RUN_NAME: scrub(labels.run_name), semconv.SERVER_ID: scrub(labels.server_id)}
    found[semconv.TAGS] = [scrub(tag) for tag in labels.tags]
    return {**found, **{name: scrub(text) for name, text in labels.metadata.items()}}


def of_usage(usage: Usage) -> Attributes:
    found: Attributes = {} if usage.cost is None else {semconv.COST: usage.cost}
    if usage.input_tokens or usage.output_tokens:
        found[semconv.TOTAL_INPUT_TOKENS], found[semconv.TOTAL_OUTPUT_TOKENS] = usage[:2]
    return found


def run_end(record: RunRecord, more: Attributes) -> Attributes:
    """The attributes known at a run's end. Optional ones, `more` included, are left out if empty or false."""
    optional = {
        semconv.GRAPH_REDUCERS: sorted(record.reducer_keys),
        **{name: getattr(record, field) for field, name in RUN_FIELDS.items()},
        semconv.CAPTURE: record.shape_only and "shape",
        semconv.HELD_RULES: _held_rules(record),
        semconv.INCOMPLETE: "; ".join(dict.fromkeys((*record.problems, *record.span_problems))),
        **more,
    }
    found: Attributes = {name: value for name, value in optional.items() if value}
    if record.steps and not record.steps[-1].committed:
        found[semconv.UNCOMMITTED_STEP] = record.steps[-1].number
    path = trajectory(record)
    found[semconv.TRAJECTORY] = path if len(path) <= _MAX_TRAJECTORY else path[:_MAX_TRAJECTORY] + "…"
    found[semconv.GRAPH_NODES] = sorted(record.nodes)
    return found


def trajectory(record: RunRecord) -> str:
    return to_json([step.names for step in record.steps if step.attempts])


def _held_rules(record: RunRecord) -> str:
    """The last `held` of each rule. One JSON attribute, so that a search by invariant name does not match it."""
    last = {v.invariant: v for v in record.verdicts if v.verdict == semconv.VERDICT_HELD and not v.action}
    known = set(record.timeline.all_keys()) if last else set()
    held: list[Encoded] = [
        {
            "name": name,
            "severity": verdict.severity,
            "step": verdict.step,
            "reads": [{"key": key, "step": step} for key, step in verdict.reads[:MAX_READS] if key in known],
        }
        for name, verdict in last.items()
    ]
    return to_json(held) if held else ""


def caught(record: RunRecord) -> Attributes:
    """The gates whose exception the app caught."""
    verdicts = ((key, member.verdicts[index]) for key, member, index in enforced_verdicts(record))
    names = {key: verdict.invariant for key, verdict in verdicts if verdict.caught}
    return {semconv.CAUGHT: sorted(set(names.values())), semconv.CAUGHT_VERDICTS: list(names)}


def enforced_verdicts(record: RunRecord) -> Iterator[tuple[str, RunRecord, int]]:
    """Each verdict whose gate raised: its name in a trace, its run, and its index among that run's verdicts."""
    for member in record.family():
        indexes = [index for index, verdict in enumerate(member.verdicts) if has_raised(verdict)]
        yield from ((f"{member.id}:{place}", member, index) for place, index in enumerate(indexes))


def node_start(shared: Attributes, node: NodeRunRecord) -> Attributes:
    """`shared` holds those that all the nodes of the run have."""
    task = node.task
    found: Attributes = {
        **shared,
        semconv.NODE: task.node,
        semconv.AGENT_NAME: node.agent,
        semconv.STEP: task.step,
        semconv.TASK_ID: task.id,
        semconv.ATTEMPT: node.attempt,
    }
    if task.index:
        found[semconv.TASK_INDEX] = task.index
    if task.kind:
        found[semconv.TASK_KIND] = task.kind
    return found


def node_end(node: NodeRunRecord) -> Attributes:
    found: Attributes = {semconv.OUTCOME: node.outcome, semconv.WRITES: node.written_keys, semconv.NEXT: node.next}
    if node.shared_keys:
        found[semconv.SHARED_KEYS] = node.shared_keys
    if node.unplaced_model_call:
        found[semconv.UNPLACED_MODEL_CALL] = True
    if node.calls_lost:
        found[semconv.CALLS_LOST] = node.calls_lost
    if node.notes_lost and node.outcome != semconv.RESTORED:
        found[semconv.NOTES_LOST] = True
    return found


def of_merge(graph: str, merge: MergeRecord) -> Attributes:
    writers = merge.known_writers()
    found: Attributes = {
        semconv.KIND: semconv.KIND_REDUCER,
        semconv.WORKFLOW_NAME: graph,
        semconv.KEY: merge.key,
        semconv.REDUCER: merge.reducer,
        semconv.STEP: merge.step,
        # Lists, since `isinstance` remembers that they are sequences, and works that out anew for each tuple.
        semconv.WRITERS: [node.task.node for node in writers],
        semconv.OVERWRITTEN: list(merge.overwritten),
    }
    if len(writers) > 1:
        indexes = [node.task.index for node in writers]
        if indexes != sorted(indexes):
            found[semconv.WRITER_INDEXES] = indexes
        if merge.overwritten and len(set(merge.writers)) < len(indexes):
            found[semconv.OVERWRITTEN_INDEXES] = merge.overwritten_indexes
    return found


def of_verdict(graph: str, verdict: Verdict) -> Attributes:
    about = {semconv.INVARIANT_CALL: verdict.call, semconv.INVARIANT_CALL_ID: verdict.call_id}
    return {
        **{name: text for name, text in {**about, semconv.INVARIANT_ACTION: verdict.action}.items() if text},
        semconv.KIND: semconv.KIND_INVARIANT,
        semconv.WORKFLOW_NAME: graph,
        semconv.INVARIANT_NAME: verdict.invariant,
        semconv.INVARIANT_VERDICT: verdict.verdict,
        semconv.INVARIANT_SEVERITY: verdict.severity,
        semconv.INVARIANT_ENFORCED: verdict.enforced,
        semconv.STEP: verdict.step,
    }
