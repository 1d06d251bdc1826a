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
from otel_agents._model.calls import FetchedSource
from otel_agents._model.notes import Decision, Failure, Hazard, ModelCall, Observation, Source, ToolCall
from otel_agents._model.run import calls_of, hazards_under, notes_under
from otel_agents._model.steps import Merge, NodeRun, Step, Task
from otel_agents._model.timeline import States, Timeline
from otel_agents._state.document import CUT, TYPE, Doc
from otel_agents._state.unknown import UnknownValue, WithheldText

VERSION = 1
#: By the member of `Run` that gives them.
KINDS: dict[str, Any] = {
    "tool_calls": ToolCall,
    "model_calls": ModelCall,
    "decisions": Decision,
    "observations": Observation,
    "sources": Source,
    "hazards": Hazard,
}
#: The members of those that hold the app's values. Each is kept only if a gate reads it.
VALUES = frozenset({"arguments", "result", "choice", "reason", "rejected", "attributes", "value", "text"})
#: The members of a step and its parts that checkpoints do not give.
DETAILS = frozenset(
    {"attempt", "attempts", "next", "error", "start_time", "end_time", "writes", "writers", "overwritten"}
)
_NOT_KEPT = {TYPE: CUT}

Json = dict[str, Any]


def parse(text: object) -> Json | None:
    """None if it is not evidence that this release can read."""
    try:
        record = json.loads(text) if isinstance(text, str) else None
    except (ValueError, RecursionError):
        return None
    return record if type(record) is dict and record.get("version") == VERSION else None


class StepWriter:
    """`wanted` holds names from KINDS, VALUES and DETAILS. `encode` scrubs and caps a value."""

    def __init__(self, wanted: Collection[str], encode: Callable[[Doc], Doc]) -> None:
        self._kinds = [kind for kind in KINDS if kind in wanted]
        self._wanted = wanted
        self._keeps_writes = "writes" in wanted or "writers" in wanted or "overwritten" in wanted
        self._encode = encode

    def write(self, step: Step) -> Json:
        record: Json = {
            "step": step.number,
            "attempts": [self._attempt(node) for node in step.attempts],
            "merges": [
                [merge.key, [node.task.index for node in merge._writers], merge.overwritten]
                for merge in step.merges
                if merge._writers
            ],
        }
        if "hazards" in self._kinds and step._hazards is not None:
            record["hazards"] = [self._note(hazard) for hazard in step._hazards]
        return record

    def _attempt(self, node: NodeRun) -> Json:
        ran, task = node, node.task
        while ran._earlier:
            ran = ran._earlier
        record: Json = {"node": task.node, "id": task.id, "index": task.index, "outcome": node.outcome}
        record.update(start=ran.start_time, end=ran.end_time)
        rare = {"kind": task.kind, "retry": node.attempt - 1, "calls_lost": node._calls_lost, "next": node.next}
        record.update((name, value) for name, value in rare.items() if value)
        if node.caller:
            record["caller"] = node.caller.task.index
        if node.error:
            record["error"] = [node.error.type, self._label(node.error.message) if "error" in self._wanted else None]
        if self._keeps_writes:
            record["wrote"] = node._written
            record["handed"] = [[key, self._encode({key: doc}).get(key, _NOT_KEPT)] for key, doc in node._write_docs]
        for kind in self._kinds:
            # Left out if it is not known, which a reader must not take for "none".
            with contextlib.suppress(UnknownValue):
                record[kind] = list(self._notes(node, KINDS[kind]))
        return record

    def _notes(self, node: NodeRun, kind: Any) -> Iterator[Json]:
        if kind is Hazard:
            yield from map(self._note, hazards_under(node))
        elif kind in (ToolCall, ModelCall):
            graphs: dict[int, int] = {}
            for (_, *inner), call in calls_of(node, kind):
                under = [
                    [graphs.setdefault(id(task._states), len(graphs)), task.node, task.step, task.id, task.kind]
                    for task in (each.task for each in inner)
                ]
                yield {**self._note(call), "under": under} if under else self._note(call)
        else:
            own = set(map(id, node._notes_of(kind)))
            for note in notes_under(node, kind):
                yield (
                    self._note(note)
                    if id(note) in own
                    else {**self._note(note), "under": [[0, note.node, 0, "", None]]}
                )

    def _note(self, note: Any) -> Json:
        if isinstance(note, Hazard):
            return {**dataclasses.asdict(note), "key": self._label(note.key), "path": self._label(note.path)}
        record: Json = {"node": note.node, "step": note.step, "time": note.time}
        docs: dict[str, Doc] = {}
        if isinstance(note, ToolCall):
            record.update(name=note.name, outcome=note.outcome, end=note.end_time)
            docs = {"arguments": note._arguments, "result": note._result}
        elif isinstance(note, ModelCall):
            record.update(name=note.model, outcome=note.outcome, end=note.end_time)
            record["tokens"] = [note.input_tokens, note.output_tokens]
        elif isinstance(note, Decision):
            record["confidence"], docs = note.confidence, note._docs
        elif isinstance(note, Observation):
            record.update(name=note.name, as_of=note._as_of)
            docs = {"value": note._doc}
        else:
            record.update(name=self._label(note.id), rejected=note.rejected and self._label(note.rejected))
            if isinstance(note, FetchedSource):
                record["fetched_by"] = "tool" if note.by_tool else "retriever"
            docs = {"text": note._doc}
        if docs:
            record["values"] = {name: self._encode(doc) for name, doc in docs.items() if name in self._wanted}
            record["left_out"] = [name for name in docs if name not in self._wanted]
        return record

    def _label(self, text: str) -> str:
        encoded = self._encode(text)
        return encoded if type(encoded) is str else str(encoded.get("text") or encoded.get("start") or "")


def read_step(record: Json, states: States, reducer_of: Callable[[str], str], *, committed: bool) -> Step:
    """Raises KeyError, TypeError or ValueError if the record is damaged."""
    number, tasks, last = int(record["step"]), dict[int, Task](), dict[int, NodeRun]()
    hazards = [_read_hazard(each) for each in record["hazards"]] if "hazards" in record else None
    step = Step(number, states, committed=committed, _hazards=hazards)
    for each in record["attempts"]:
        index = int(each["index"])
        task = tasks.setdefault(
            index, Task(str(each["node"]), number, str(each["id"]), index, states, each.get("kind"))
        )
        node = NodeRun(task, each.get("retry", 0) + 1, str(each["outcome"]), int(each["start"]), int(each["end"]))
        node.caller, last[index] = last.get(each.get("caller")), node
        node._notes_lost, node._writes_lost, node.next = True, "wrote" not in each, tuple(each.get("next", ()))
        node._written, node._write_docs = tuple(each.get("wrote", ())), [(k, doc) for k, doc in each.get("handed", ())]
        if "error" in each:
            node.error = Failure(each["error"][0], WithheldText() if each["error"][1] is None else each["error"][1])
        node._calls_lost = tuple(each.get("calls_lost", ()))
        node._kept = {cls: list(_read_notes(cls, each[kind])) for kind, cls in KINDS.items() if kind in each}
        if task.kind == semconv.TASK_CALL:
            node._output = _NOT_KEPT
        step.attempts.append(node)
    step.tasks = [task for task in tasks.values() if task.kind in (None, semconv.TASK_SEND)]
    for key, indexes, overwritten in record["merges"]:
        writers = tuple(last[index] for index in indexes)
        known = None if any(node._writes_lost for node in writers) else writers
        step.merges.append(Merge(key, number, reducer_of(key), states, known, tuple(overwritten)))
    return step


def _read_notes(kind: Any, records: Iterable[Json]) -> Iterator[tuple[tuple[NodeRun, ...], Any]]:
    graphs: dict[int, States] = collections.defaultdict(Timeline)
    for each in records:
        under = (Task(node, step, id, 0, graphs[graph], how) for graph, node, step, id, how in each.get("under", ()))
        yield tuple(map(NodeRun, under)), _read_hazard(each) if kind is Hazard else _read_note(kind, each)


def _read_note(kind: Any, record: Json) -> Any:
    where = str(record["node"]), int(record["step"]), int(record["time"])
    docs = {**record.get("values", {}), **dict.fromkeys(record.get("left_out", ()), _NOT_KEPT)}
    if kind is ToolCall:
        return ToolCall(*where, record["name"], record["outcome"], record["end"], docs["arguments"], docs["result"])
    if kind is ModelCall:
        return ModelCall(*where, record["name"], record["outcome"], record["end"], *record["tokens"])
    if kind is Decision:
        return Decision(*where, record["confidence"], docs)
    if kind is Observation:
        return Observation(*where, record["name"], record["as_of"], docs["value"])
    if "fetched_by" in record:
        return FetchedSource(*where, record["name"], None, docs["text"], record["fetched_by"] == "tool")
    return Source(*where, record["name"], record["rejected"], docs["text"])


def _read_hazard(record: Json) -> Hazard:
    return Hazard(record["kind"], record["key"], tuple(record["nodes"]), record["step"], record["path"])
