"""The facts about one run that another run may or may not share."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, Final, NamedTuple

from otel_agents import _semconv as semconv
from otel_agents._provenance.leaves import json_in
from otel_agents._record.notes import DecisionRecord, InferredDecision, ModelCallRecord, ToolCallRecord
from otel_agents._record.places import is_same_failure
from otel_agents._record.run import NodeRunRecord, RunRecord
from otel_agents._values.document import MISSING, Recorded, is_message
from otel_agents._values.unknown import UnknownValue
from otel_agents._values.walk import Form, Parts, form_of, walk

VERSION, TAG, INPUT, MODEL = "version", "tag", "input", "model"
DECISION, TOOL, WRITE, NODE = "decision", "tool", "write", "node"
# What a trait of a tool is about, if not just that it was called.
ARGUMENT, RESULT, FAILURE = "argument", "result", "failure"
# A write of any value. It is reported only where runs lack it.
WRITTEN = "written"
#: Stands for an empty list or mapping.
EMPTY: Final = ()
_MAX_DEPTH = 4
_MAX_PARTS = 100
# A longer text is prose, which two runs rarely share.
_LONGEST_TEXT = 80

Scalar = str | int | float | bool | tuple[()] | None


class Subject(NamedTuple):
    kind: str
    agent: str = ""
    #: A tool, a node, a state key or a label.
    name: str = ""
    aspect: str = ""
    #: Inside the value, such as ".items[].price".
    path: str = ""


class Trait(NamedTuple):
    subject: Subject
    value: Scalar
    #: Nanoseconds into the run.
    time: int


def traits_of(record: RunRecord, earlier: Iterable[RunRecord] = ()) -> Iterator[Trait]:
    """`earlier` are the runs that it continues. Their traits come before its start."""
    for each in earlier:
        yield from (it._replace(time=it.time + each.start_time - record.start_time) for it in traits_of(each))
    if record.service_version:
        yield Trait(Subject(VERSION), record.service_version, 0)
    for tag in record.labels.tags:
        yield Trait(Subject(TAG, name=tag), True, 0)
    for name, text in record.labels.metadata.items():
        yield Trait(Subject(TAG, name=name.removeprefix(f"{semconv.METADATA}."), aspect="metadata"), text, 0)
    for name, doc in (("input", record.input), ("context", record.context), ("command", record.command)):
        yield from _of_value(Subject(INPUT, name=name), doc, 0)
    for run in record.family():
        attempts = run.all_attempts()
        tools = {note.name for node in attempts for note in node.notes if isinstance(note, ToolCallRecord)}
        for subject, value, time in (trait for node in attempts for trait in _of_node(run, node, tools)):
            yield Trait(subject, value, time - record.start_time)


def _of_node(run: RunRecord, node: NodeRunRecord, tools: set[str]) -> Iterator[Trait]:
    agent = node.agent or node.name
    yield Trait(Subject(NODE, agent, node.name), True, node.start_time)
    for note in node.notes:
        if isinstance(note, ModelCallRecord) and not note.wrapper:
            yield Trait(Subject(MODEL, agent), note.model, note.time)
        elif isinstance(note, ToolCallRecord):
            tool = Subject(TOOL, agent, note.name)
            yield Trait(tool, True, note.time)
            yield from _of_value(tool._replace(aspect=ARGUMENT), note.arguments, note.time)
            if note.outcome == semconv.OK:
                yield from _of_value(tool._replace(aspect=RESULT), note.result, note.end_time)
            elif note.error and not note.refused and not is_same_failure(note.error, run.error):
                yield Trait(tool._replace(aspect=FAILURE), note.error.type, note.end_time)
        elif isinstance(note, DecisionRecord | InferredDecision):
            choice = note.values.get("choice", MISSING)
            if note.origin != semconv.ORIGIN_MODEL or str(choice) not in tools:  # or else the call says the same
                yield from _of_value(Subject(DECISION, agent, node.name), choice, note.time)
    yield from (Trait(Subject(WRITE, agent, key, WRITTEN), True, node.end_time) for key in node.written_keys)
    for key, doc in _writes(run, node):
        yield from _of_value(Subject(WRITE, agent, key), doc, node.end_time)


def _writes(run: RunRecord, node: NodeRunRecord) -> Iterator[tuple[str, Recorded]]:
    yield from node.write_values
    for key in set(node.written_keys).difference(key for key, _ in node.write_values):
        try:
            yield key, run.timeline.doc(key, node.step)
        except UnknownValue:  # A run that has not ended lacks its opening state, but a whole new value needs none.
            ops = dict(run.timeline.changes(key)).get(node.step, ())
            yield from ((key, op.value) for op in ops if not op.path and op.op != "remove")


def _of_value(subject: Subject, doc: Recorded, time: int) -> Iterator[Trait]:
    if type(doc) is str and (parsed := json_in(doc)) is not None:  # LangChain turns a tool's answer into JSON text
        doc = parsed
    for path, part in itertools.islice(walk(doc, tuple[str, ...](), _fields), _MAX_PARTS):
        # An atom, such as an enum member or a decimal, counts as its value.
        value: Any = part.get("value", MISSING) if form_of(part) is Form.ATOM else part
        is_number = type(value) in (int, float) and abs(value) < 1e100
        if is_number or value is None or type(value) is bool or (type(value) is str and len(value) <= _LONGEST_TEXT):
            yield Trait(subject._replace(path="".join(path)), value, time)
        elif value in ([], {}):
            yield Trait(subject._replace(path="".join(path)), EMPTY, time)


def _fields(path: tuple[str, ...], parent: Recorded, inside: Parts) -> Iterator[tuple[tuple[str, ...], Recorded]]:
    # A message repeats a call, which is a trait already.
    if len(path) < _MAX_DEPTH and form_of(parent) not in (Form.MARKER, Form.ATOM) and not is_message(parent):
        yield from (((*path, "[]" if type(name) is int else f".{name}"), part) for name, part in inside)
