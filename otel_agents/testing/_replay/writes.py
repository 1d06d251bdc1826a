"""What each node of a good run wrote, kept so that it can stand in for the node."""

import collections
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import xxhash
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel, ValidationError, model_validator

from otel_agents import _semconv as semconv
from otel_agents._model.run import Run
from otel_agents._record.moment import notes_under
from otel_agents._record.notes import (
    DecisionRecord,
    ModelCallRecord,
    NoteRecord,
    ObservationRecord,
    SourceRecord,
    ToolCallRecord,
)
from otel_agents._record.run import NodeRunRecord, RunRecord, StepRecord, TaskRecord
from otel_agents._values.document import MISSING, NOT_KNOWN, TYPE, Recorded
from otel_agents._values.freeze import freeze
from otel_agents._values.unknown import UnknownValue
from otel_agents.testing._golden.case import CaseError
from otel_agents.testing._golden.files import CaseFile, dotted, write_file
from otel_agents.testing._golden.values import CaseConverter, ValueBuilder
from otel_agents.testing._graphs import needs_goto
from otel_agents.testing._recorded_run import invocations
from otel_agents.testing._redactor import RunRedactor
from otel_agents.testing._task import ControlledTask

VERSION = 1
SUFFIX = ".writes.json"
_FIELDS = {
    "decision": set(),
    "tool": {"outcome", "arguments", "result"},
    "model": {"outcome", "input_tokens", "output_tokens"},
}
_Encode = Callable[[Recorded, str], Recorded]


class SavedNote(BaseModel):
    """A decision, an observation or a source, or a call of a tool or a model."""

    kind: Literal["decision", "observation", "source", "tool", "model"]
    #: For a call, a dict of the fields that `_FIELDS` lists.
    value: Any
    name: str = ""
    #: A decision's confidence, or an observation's age in seconds.
    number: float | None = None
    rejected: str | None = None

    @model_validator(mode="after")
    def _has_its_fields(self) -> Self:
        needed = _FIELDS.get(self.kind)
        if needed is not None and not (isinstance(self.value, dict) and needed <= self.value.keys()):
            raise ValueError(f"this is not the value of a {self.kind}")
        return self


class SavedVisit(BaseModel):
    """One visit of a node."""

    node: str
    visit: int
    update: list[tuple[str, Any]] = []
    #: What a @task returned.
    output: Any = None
    next: list[str] = []
    sends: list[tuple[str, Any]] = []
    #: How many interrupts it raised.
    asked: int = 0
    said: list[SavedNote] = []


class SavedWrites(BaseModel):
    """The contents of a `.writes.json` file."""

    version: int
    #: A digest of what the case gave the graph when this was saved.
    given: str | None = None
    visits: list[SavedVisit]
    #: The nodes whose writes the trace does not hold whole.
    withheld: list[str] = []

    def save(self, file: CaseFile) -> None:
        self.given = _given(file)
        text = json.dumps(self.model_dump(exclude_defaults=True), indent=1)
        write_file(writes_path(file.path), f"{text}\n".encode())

    def fits(self, file: CaseFile) -> bool:
        """Whether the case's input is still the same. If not, blame would name a node that did not change."""
        return self.given in (None, _given(file))


def _given(file: CaseFile) -> str:
    case = file.case
    given = (case.input, case.state, case.context, case.resume, *filter(None, [case.config.configurable]))
    return xxhash.xxh3_64_hexdigest(ascii(given).encode())


def writes_path(case_path: Path) -> Path:
    return case_path.with_suffix(SUFFIX)


def load_writes(case_path: Path) -> SavedWrites | None:
    path = writes_path(case_path)
    try:
        data = json.loads(path.read_bytes())
        if isinstance(data, dict) and data.get("version") != VERSION:
            raise ValueError(f"it has format version {data.get('version')}, and this release reads {VERSION}")
        return SavedWrites.model_validate(data)
    except FileNotFoundError:
        return None
    except ValidationError as error:
        raise CaseError(f"{path}: {dotted(error.errors()[0]['loc'])}: {error.errors()[0]['msg']}") from None
    except (OSError, ValueError, RecursionError) as error:
        raise CaseError(f"cannot read {path}: {error}") from error


def writes_of(run: Run | Sequence[RunRecord]) -> SavedWrites:
    """What each node wrote. Takes a live run, or a stored run's invocations, whose values are encoded already."""
    records = invocations(run) if isinstance(run, Run) else run
    encode: _Encode = RunRedactor(run).encode if isinstance(run, Run) else lambda doc, name: doc
    steps = [(record, step) for record in records for step in record.steps if step.committed]
    asked = collections.Counter(
        node.task.id for record in records for step in record.steps for node in step.attempts if node.interrupts
    )
    numbers: collections.Counter[str] = collections.Counter()
    writes = SavedWrites(version=VERSION, visits=[])
    for (record, step), following in zip(steps, [*(step for _, step in steps[1:]), None], strict=True):
        sends = [task for task in following.tasks if task.kind == semconv.TASK_SEND] if following else []
        editors = {name for each in step.hazards or () if each.kind == semconv.IN_PLACE_MUTATION for name in each.nodes}
        for node in step.nodes:
            numbers[node.name] += 1
            # Saved writes cannot repeat an edit in place. A node that calls @tasks is left out, and they are saved.
            if not node.completed or _makes_calls(node, step) or node.name in editors:
                continue
            own = [task for task in sends if task.node in node.next]
            sends = [task for task in sends if task not in own]
            if saved := _saved_visit(record, node, numbers[node.name], own, asked[node.task.id], encode):
                writes.visits.append(saved)
            else:
                writes.withheld = sorted({*writes.withheld, node.name})
    return writes


def _saved_visit(
    record: RunRecord, node: NodeRunRecord, visit: int, sends: list[TaskRecord], asked: int, encode: _Encode
) -> SavedVisit | None:
    """None if some value that it wrote is not known whole."""
    converter = CaseConverter()

    def convert(doc: Any, name: str = "") -> Any:
        return converter.convert({TYPE: NOT_KNOWN} if doc is MISSING else encode(doc, name), "")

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


def _saved_notes(node: NodeRunRecord, encode: _Encode) -> Iterator[SavedNote]:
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
        elif isinstance(note, ToolCallRecord):
            call = {"outcome": note.outcome, "arguments": convert(note.arguments), "result": convert(note.result)}
            yield SavedNote(kind="tool", name=note.name, value=call)
        elif isinstance(note, ModelCallRecord):
            call = {"outcome": note.outcome, "input_tokens": note.input_tokens, "output_tokens": note.output_tokens}
            yield SavedNote(kind="model", name=note.model, value=call)


def repeat_visit(saved: SavedVisit, task: ControlledTask, graph: Any, builder: ValueBuilder) -> Any:
    """Stands in for the node: repeats its interrupts and notes, and returns what it returned."""
    for _ in range(saved.asked):
        interrupt(f"the recorded question of {saved.node}")  # consumes one answer of `resume`
    task.repeat_notes([_note(said, time, builder) for time, said in enumerate(saved.said)])
    if task.is_call:
        return builder.build(saved.output)
    update = [(key, builder.build(value, (key,))) for key, value in saved.update]
    goto: list[Any] = [name for name in saved.next if needs_goto(graph, saved.node, name)]
    sends = [(name, argument) for name, argument in saved.sends if needs_goto(graph, saved.node, name)]
    return Command(update=update, goto=goto + [Send(name, builder.build(arg, (name,))) for name, arg in sends])


def _note(said: SavedNote, time: int, builder: ValueBuilder) -> NoteRecord:
    doc: Any = freeze(builder.build(said.value))
    if said.kind == "decision":
        return DecisionRecord("", 0, time, said.number, doc)
    if said.kind == "observation":
        return ObservationRecord("", 0, time, said.name, None if said.number is None else -said.number, doc)
    if said.kind == "tool":
        return ToolCallRecord("", 0, time, said.name, doc["outcome"], time, doc["arguments"], doc["result"])
    if said.kind == "model":
        return ModelCallRecord("", 0, time, said.name, doc["outcome"], time, doc["input_tokens"], doc["output_tokens"])
    return SourceRecord("", 0, time, said.name, said.rejected, doc)
