"""What a gate needs to know of earlier steps, as the JSON that is kept with a checkpoint, and back.

This is a stored format: tests/samples/checkpoint-evidence-1.json must stay readable.
"""

import collections
import contextlib
import dataclasses
import json
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from otel_agents import _semconv as semconv
from otel_agents._record import notes
from otel_agents._record.attempt_calls import calls_of
from otel_agents._record.moment import hazards_under, notes_under
from otel_agents._record.notes import Failure, Hazard
from otel_agents._record.run import MergeRecord, NodeRunRecord, StepRecord, TaskRecord
from otel_agents._record.timeline import States, Timeline
from otel_agents._values.document import MISSING, NOT_KEPT, Recorded
from otel_agents._values.unknown import UnknownValue, WithheldText

VERSION = 1
#: The record class of each kind of note, by the attribute of `Run` that lists it.
KINDS: dict[str, Any] = {
    "tool_calls": notes.ToolCallRecord,
    "model_calls": notes.ModelCallRecord,
    "decisions": notes.DecisionRecord,
    "inferred_decisions": notes.InferredDecision,
    "observations": notes.ObservationRecord,
    "sources": notes.SourceRecord,
    "hazards": Hazard,
}
#: The attributes of notes that hold the app's values. Each is kept only if a gate reads it.
VALUES = frozenset(
    {"arguments", "result", "choice", "reason", "rejected", "attributes", "value", "text", "prompt", "tools", "reply"}
)
#: The attributes of a step and its parts that LangGraph's own checkpoints lack.
DETAILS = frozenset(
    {"attempt", "attempts", "next", "error", "start_time", "end_time", "writes", "writers", "overwritten"}
)

Json = dict[str, Any]


def parse(text: object) -> Json | None:
    """None if it is not evidence that this release can read."""
    try:
        entry = json.loads(text) if isinstance(text, str) else None
    except (ValueError, RecursionError):
        return None
    return entry if type(entry) is dict and entry.get("version") == VERSION else None


class StepWriter:
    """`wanted` holds names from KINDS, VALUES and DETAILS. `encode` scrubs and caps a value."""

    def __init__(self, wanted: Collection[str], encode: Callable[[Recorded], Recorded]) -> None:
        self._kinds = [kind for kind in KINDS if kind in wanted]
        self._wanted = wanted
        self._keeps_writes = "writes" in wanted or "writers" in wanted or "overwritten" in wanted
        self._encode = encode

    def write(self, step: StepRecord) -> Json:
        entry: Json = {
            "step": step.number,
            "attempts": [self._attempt(node) for node in step.attempts],
            "merges": [
                [merge.key, [node.task.index for node in merge.writer_nodes], merge.overwritten]
                for merge in step.merges
                if merge.writer_nodes
            ],
        }
        if "hazards" in self._kinds and step.hazards is not None:
            entry["hazards"] = [self._note(hazard) for hazard in step.hazards]
        return entry

    def _attempt(self, node: NodeRunRecord) -> Json:
        ran, task = node.original, node.task
        entry: Json = {"node": task.node, "id": task.id, "index": task.index, "outcome": node.outcome}
        entry.update(start=ran.start_time, end=ran.end_time)
        rare = {"kind": task.kind, "retry": node.attempt - 1, "calls_lost": node.calls_lost, "next": node.next}
        rare["agent"] = node.agent
        entry.update((name, value) for name, value in rare.items() if value)
        if node.caller:
            entry["caller"] = node.caller.task.index
        if node.error:
            entry["error"] = self._error(node.error)
        if self._keeps_writes:
            entry["wrote"] = node.written_keys
            entry["handed"] = [[key, self._encode({key: doc}).get(key, NOT_KEPT)] for key, doc in node.write_values]
        for kind in self._kinds:
            # Left out if it is not known, which a reader must not take for "none".
            with contextlib.suppress(UnknownValue):
                entry[kind] = list(self._notes(node, KINDS[kind]))
        return entry

    def _notes(self, node: NodeRunRecord, kind: Any) -> Iterator[Json]:
        if kind is Hazard:
            yield from map(self._note, hazards_under(node))
        elif kind in (notes.ToolCallRecord, notes.ModelCallRecord):
            graphs: dict[int, int] = {}
            for (_, *inner), call in calls_of(node, kind):
                under = [
                    [graphs.setdefault(id(task.states), len(graphs)), task.node, task.step, task.id, task.kind]
                    for task in (each.task for each in inner)
                ]
                yield {**self._note(call), "under": under} if under else self._note(call)
        else:
            own = set(map(id, node.notes_of(kind)))
            for note in notes_under(node, kind):
                under = [] if id(note) in own else [[0, note.node, 0, "", None]]
                yield {**self._note(note), "under": under} if under else self._note(note)

    def _note(self, note: Any) -> Json:
        if isinstance(note, Hazard):
            texts = {name: self._label(getattr(note, name)) for name in ("key", "path", "message")}
            return {**dataclasses.asdict(note), **texts}
        entry: Json = {"node": note.node, "step": note.step, "time": note.time}
        entry.update({"agent": note.agent} if note.agent else {})
        if isinstance(note, notes.Call) and note.error:
            entry["error"] = self._error(note.error)
        docs: dict[str, Recorded] = {}
        if isinstance(note, notes.ToolCallRecord):
            entry.update(name=note.name, outcome=note.outcome, end=note.end_time, id=note.id)
            entry.update({"handed_on": True} if note.handed_on else {})
            docs = {"arguments": note.arguments, "result": note.result}
        elif isinstance(note, notes.ModelCallRecord):
            entry.update(name=note.model, outcome=note.outcome, end=note.end_time)
            entry["tokens"] = [note.input_tokens, note.output_tokens]
            entry.update(cost=note.cost, cached=note.cached, finish_reason=note.finish_reason)
            docs = {"prompt": note.prompt, "tools": [] if note.tools is MISSING else note.tools, "reply": note.replies}
            docs = {name: doc for name, doc in docs.items() if doc is not MISSING}
        elif isinstance(note, notes.DecisionRecord | notes.InferredDecision):
            entry["confidence"], entry["origin"], docs = note.confidence, note.origin, note.values
        elif isinstance(note, notes.ObservationRecord):
            entry.update(name=note.name, as_of=note.as_of)
            docs = {"value": note.value}
        else:
            entry.update(name=self._label(note.id), rejected=note.rejected and self._label(note.rejected))
            if isinstance(note, notes.FetchedSource):
                entry["fetched_by"] = "tool" if note.by_tool else "retriever"
            docs = {"text": note.value}
        if docs:
            entry["values"] = {name: self._encode(doc) for name, doc in docs.items() if name in self._wanted}
            entry["left_out"] = [name for name in docs if name not in self._wanted]
        return entry

    def tool_call(self, call: notes.ToolCallRecord) -> Json:
        return self._note(call)

    def _error(self, error: Failure) -> list[str | None]:
        return [error.type, self._label(error.message) if "error" in self._wanted else None]

    def _label(self, text: str) -> str:
        encoded = self._encode(text)
        return encoded if type(encoded) is str else str(encoded.get("text") or encoded.get("start") or "")


def read_step(entry: Json, states: States, reducer_of: Callable[[str], str], *, committed: bool) -> StepRecord:
    """Raises KeyError, TypeError or ValueError if the entry is damaged."""
    number, tasks, last = int(entry["step"]), dict[int, TaskRecord](), dict[int, NodeRunRecord]()
    hazards = [_read_hazard(each) for each in entry["hazards"]] if "hazards" in entry else None
    step = StepRecord(number, states, committed=committed, hazards=hazards)
    for each in entry["attempts"]:
        index = int(each["index"])
        task = TaskRecord(str(each["node"]), number, str(each["id"]), index, states, each.get("kind"))
        task = tasks.setdefault(index, task)
        node = NodeRunRecord(task, each.get("retry", 0) + 1, str(each["outcome"]), int(each["start"]), int(each["end"]))
        node.caller, last[index] = last.get(each.get("caller")), node
        node.notes_lost, node.writes_lost, node.next = True, "wrote" not in each, tuple(each.get("next", ()))
        node.written_keys, node.calls_lost = tuple(each.get("wrote", ())), tuple(each.get("calls_lost", ()))
        node.write_values = [(key, doc) for key, doc in each.get("handed", ())]
        node.agent, node.error = each.get("agent", ""), _read_error(each)
        node.kept_notes = {cls: list(_read_notes(cls, each[kind])) for kind, cls in KINDS.items() if kind in each}
        if task.kind == semconv.TASK_CALL:
            node.output = NOT_KEPT
        step.attempts.append(node)
    step.tasks = [task for task in tasks.values() if task.kind in (None, semconv.TASK_SEND)]
    for key, indexes, overwritten in entry["merges"]:
        writers = tuple(last[index] for index in indexes)
        known = None if any(node.writes_lost for node in writers) else writers
        step.merges.append(MergeRecord(key, number, reducer_of(key), states, known, tuple(overwritten)))
    return step


def _read_notes(kind: Any, entries: Iterable[Json]) -> Iterator[tuple[tuple[NodeRunRecord, ...], Any]]:
    graphs: dict[int, States] = collections.defaultdict(Timeline)
    for each in entries:
        under = (
            TaskRecord(node, step, id, 0, graphs[graph], how) for graph, node, step, id, how in each.get("under", ())
        )
        yield tuple(map(NodeRunRecord, under)), _read_hazard(each) if kind is Hazard else _read_note(kind, each)


def read_tool_call(entry: Json) -> notes.ToolCallRecord:
    call: notes.ToolCallRecord = _read_note(notes.ToolCallRecord, entry)
    return call


def _read_error(entry: Json) -> Failure | None:
    kind, message = entry.get("error", (None, None))
    return None if kind is None else Failure(kind, WithheldText() if message is None else message)


def _read_note(kind: Any, entry: Json) -> Any:
    note = _read_fields(kind, entry)
    note.agent = entry.get("agent", "")
    if isinstance(note, notes.Call):
        note.error = _read_error(entry)
    if isinstance(note, notes.ToolCallRecord):
        note.handed_on = entry.get("handed_on", False)
    return note


def _read_fields(kind: Any, entry: Json) -> Any:
    where = str(entry["node"]), int(entry["step"]), int(entry["time"])
    docs = {**entry.get("values", {}), **dict.fromkeys(entry.get("left_out", ()), NOT_KEPT)}
    if kind is notes.ToolCallRecord:
        return notes.ToolCallRecord(
            *where, entry["name"], entry["outcome"], entry["end"], docs["arguments"], docs["result"], id=entry.get("id")
        )
    if kind is notes.ModelCallRecord:
        call = notes.ModelCallRecord(*where, entry["name"], entry["outcome"], entry["end"], *entry["tokens"])
        call.cost, call.cached = entry.get("cost"), entry.get("cached", False)
        call.finish_reason = entry.get("finish_reason", WithheldText())
        call.prompt, call.tools, call.replies = (docs.get(name, NOT_KEPT) for name in ("prompt", "tools", "reply"))
        return call
    if kind is notes.InferredDecision:
        return notes.InferredDecision(*where, entry["confidence"], docs, entry["origin"])
    if kind is notes.DecisionRecord:
        return notes.DecisionRecord(*where, entry["confidence"], docs)
    if kind is notes.ObservationRecord:
        return notes.ObservationRecord(*where, entry["name"], entry["as_of"], docs["value"])
    if "fetched_by" in entry:
        return notes.FetchedSource(*where, entry["name"], None, docs["text"], entry["fetched_by"] == "tool")
    return notes.SourceRecord(*where, entry["name"], entry["rejected"], docs["text"])


def _read_hazard(entry: Json) -> Hazard:
    more = tuple(entry.get("agents", ())), entry.get("message", ""), entry.get("variant", "")
    return Hazard(entry["kind"], entry["key"], tuple(entry["nodes"]), entry["step"], entry["path"], *more)
