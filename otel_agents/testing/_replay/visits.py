"""Saves what one visit of a node did, and repeats that in the node's place."""

import collections
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from langgraph.types import Command, Send, interrupt

from otel_agents import _semconv as semconv
from otel_agents._record.held_messages import by_position, with_held
from otel_agents._record.moment import notes_under
from otel_agents._record.notes import (
    DecisionRecord,
    ModelCallRecord,
    NoteRecord,
    ObservationRecord,
    SourceRecord,
    ToolCallRecord,
    is_handed_on,
)
from otel_agents._record.run import NodeRunRecord, RunRecord, StepRecord, TaskRecord
from otel_agents._values.document import CLASS, MISSING, NOT_KNOWN, TYPE, Recorded, is_message
from otel_agents._values.freeze import freeze
from otel_agents._values.unknown import UnknownValue
from otel_agents.testing._golden.values import BadValue, CaseConverter, ValueBuilder
from otel_agents.testing._graphs import needs_goto, new_nodes_after, state_schemas
from otel_agents.testing._playback.texts import GENERATED_ID
from otel_agents.testing._replay.writes import SavedNote, SavedVisit
from otel_agents.testing._task import ControlledTask

Encode = Callable[[Recorded, str], Recorded]


def saved_visits(records: Sequence[RunRecord], encode: Encode) -> Iterator[tuple[NodeRunRecord, SavedVisit | None]]:
    """`records` are the invocations of one graph's run. A visit is None if what it wrote is not known whole."""
    steps = [(record, step) for record in records for step in record.steps]
    asked = collections.Counter(node.task.id for _, step in steps for node in step.attempts if node.interrupts)
    numbers: collections.Counter[str] = collections.Counter()
    for (record, step), following in zip(steps, [*(step for _, step in steps[1:]), None], strict=False):
        due = following.tasks if following else record.pending or []
        sends = [task for task in due if task.kind == semconv.TASK_SEND]
        editors = {name for each in step.hazards or () if each.kind == semconv.IN_PLACE_MUTATION for name in each.nodes}
        for node in step.nodes if step.committed else ():
            numbers[node.name] += 1
            # Saved writes cannot repeat an edit in place. A node that calls @tasks is left out, and they are saved.
            if not node.completed or _makes_calls(node, step) or node.name in editors:
                continue
            own = [task for task in sends if task.node in node.next]
            sends = [task for task in sends if task not in own]
            yield node, _saved_visit(record, node, numbers[node.name], own, asked[node.task.id], encode)


def _saved_visit(
    record: RunRecord, node: NodeRunRecord, visit: int, sends: list[TaskRecord], asked: int, encode: Encode
) -> SavedVisit | None:
    """None if some value that it wrote is not known whole."""
    converter, placed = CaseConverter(), by_position(node.task)

    def convert(doc: Any, name: str = "") -> Any:
        return converter.convert({TYPE: NOT_KNOWN} if doc is MISSING else placed(encode(doc, name)), "")

    handed = {key for key, _ in node.write_values}
    from_state = [(key, record.recorded(key, node.step)) for key in node.written_keys if key not in handed]
    saved = SavedVisit(
        node=node.name,
        visit=visit,
        update=[(key, convert(doc, key)) for key, doc in (*node.write_values, *from_state)],
        output=None if node.output is MISSING else convert(node.output),
        next=[name for name in node.next if all(task.node != name for task in sends)],
        sends=[(task.node, convert(task.input)) for task in sends],
        asked=asked,
        said=list(_saved_notes(node, encode)),
    )
    return None if converter.withheld else saved


def _makes_calls(node: NodeRunRecord, step: StepRecord) -> bool:
    calls = [other for other in step.attempts if other.task.kind == semconv.TASK_CALL]
    return any(call.caller is not None and call.caller.task is node.task for call in calls)


def _saved_notes(node: NodeRunRecord, encode: Encode) -> Iterator[SavedNote]:
    def convert(doc: Recorded, name: str = "") -> Any:
        return CaseConverter().convert(encode(doc, name), "")

    try:
        notes = list(notes_under(node, NoteRecord))
    except UnknownValue:
        return
    for note in notes:
        if isinstance(note, DecisionRecord):
            yield SavedNote(
                kind="decision", value={name: convert(doc) for name, doc in note.values.items()}, number=note.confidence
            )
        elif isinstance(note, ObservationRecord):
            age = None if note.as_of is None else round(note.time / 1e9 - note.as_of, 2)
            yield SavedNote(kind="observation", name=note.name, value=convert(note.value, note.name), number=age)
        elif isinstance(note, SourceRecord):
            yield SavedNote(kind="source", name=note.id, value=convert(note.value), rejected=note.rejected)
        elif isinstance(note, ToolCallRecord) and not is_handed_on(note):
            call = {"outcome": note.outcome, "arguments": convert(note.arguments), "result": convert(note.result)}
            yield SavedNote(kind="tool", name=note.name, value={**call, "refused": True} if note.refused else call)
        elif isinstance(note, ModelCallRecord):
            call = {"outcome": note.outcome, "input_tokens": note.input_tokens, "output_tokens": note.output_tokens}
            yield SavedNote(kind="model", name=note.model, value=call)


def can_repeat(saved: SavedVisit, builder: ValueBuilder) -> bool:
    values = [value for _, value in (*saved.update, *saved.sends)]
    # A file of version 1 names the messages to remove by ids, which no other run has.
    if any(map(GENERATED_ID.search, removed_ids(saved))):
        return False
    try:
        builder.build([saved.output, values, [each.value for each in saved.said]])
    except BadValue:
        return False
    return True


def removed_ids(saved: SavedVisit) -> list[str]:
    docs = (doc for _, value in (*saved.update, *saved.sends) for doc in (value if type(value) is list else [value]))
    return [str(doc.get("id")) for doc in docs if is_message(doc) and doc.get(CLASS) == "RemoveMessage"]


def takes_writes(task: ControlledTask) -> bool:
    """An @entrypoint has no state that saved writes could go to."""
    return task.is_call or state_schemas(task.recorder.record.live_graph) is not None


def repeat_visit(saved: SavedVisit, task: ControlledTask, builder: ValueBuilder, known: Collection[str]) -> Any:
    """Stands in for the node: repeats its interrupts, notes and output. `known` are the nodes of the good run."""
    for _ in range(saved.asked):
        interrupt(f"the recorded question of {saved.node}")  # consumes one answer of `resume`
    task.repeat_notes([_note(said, time, builder) for time, said in enumerate(saved.said)])

    def build(doc: Any) -> Any:
        return builder.build(with_held(task.record, doc))

    if task.is_call:
        return build(saved.output)
    graph, update = task.recorder.record.live_graph, [(key, build(value)) for key, value in saved.update]
    # If a node has been put in between, a `goto` would pass it by, and its edge would then run the next node again.
    ways = [saved.node, *new_nodes_after(graph, saved.node, known)]
    goto: list[Any] = [name for name in saved.next if all(needs_goto(graph, way, name) for way in ways)]
    sends = [(name, argument) for name, argument in saved.sends if needs_goto(graph, saved.node, name)]
    return Command(update=update, goto=goto + [Send(name, build(arg)) for name, arg in sends])


def _note(said: SavedNote, time: int, builder: ValueBuilder) -> NoteRecord:
    doc: Any = freeze(builder.build(said.value))
    if said.kind == "decision":
        return DecisionRecord("", 0, time, said.number, doc)
    if said.kind == "observation":
        return ObservationRecord("", 0, time, said.name, None if said.number is None else -said.number, doc)
    if said.kind == "tool":
        fields = doc["outcome"], time, doc["arguments"], doc["result"], bool(doc.get("refused"))
        return ToolCallRecord("", 0, time, said.name, *fields)
    if said.kind == "model":
        return ModelCallRecord("", 0, time, said.name, doc["outcome"], time, doc["input_tokens"], doc["output_tokens"])
    return SourceRecord("", 0, time, said.name, said.rejected, doc)
