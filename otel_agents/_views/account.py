"""What there is to tell of a run. The terminal, JSON and HTML each draw this, and choose only how much to show.

Nothing is worked out until it is asked for, since a run can have thousands of steps and huge values.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from otel_agents import _semconv as semconv
from otel_agents._record.labels import UNNAMED
from otel_agents._record.notes import (
    AgentCall,
    Call,
    DecisionRecord,
    FetchedSource,
    Hazard,
    ModelCallRecord,
    NamedCall,
    NoteRecord,
    ToolCallRecord,
    Verdict,
    calls_among,
    is_handed_on,
)
from otel_agents._record.run import MergeRecord, NodeRunRecord, RunRecord, StepRecord
from otel_agents._record.usage import Usage, usage_of
from otel_agents._values.document import MISSING, NOT_KNOWN, TYPE, Op, Recorded, type_of
from otel_agents._values.patch import to_pointer
from otel_agents._values.render import brief, words
from otel_agents._values.unknown import UnknownValue
from otel_agents._values.walk import is_marker

WORST_FIRST = (semconv.VERDICT_VIOLATED, semconv.VERDICT_ERROR, semconv.VERDICT_UNKNOWN, semconv.VERDICT_HELD)
_SHORT = 160


class RunAccount:
    def __init__(self, record: RunRecord) -> None:
        self.record = record
        called = (subgraph for node in record.all_attempts() for subgraph in node.subgraphs)
        self.subgraphs = {subgraph: RunAccount(subgraph) for subgraph in called}
        self._changes: dict[str, dict[int, list[Op]]] = {}
        self._last_state: tuple[int, Recorded] | None = None

    def family(self) -> Iterator[RunAccount]:
        """This run and its subgraphs' runs, at any depth."""
        yield self
        for subgraph in self.subgraphs.values():
            yield from subgraph.family()

    @property
    def outcome(self) -> str:
        return self.record.status or self.record.outcome

    @cached_property
    def problems(self) -> list[str]:
        """Why it or a subgraph's run is incomplete."""
        return [problem for run in self.family() for problem in run.record.problems]

    @cached_property
    def usage(self) -> Usage:
        return usage_of(call for node in self.record.all_attempts() for call in node.model_calls_made())

    def given(self, *names: str) -> list[tuple[str, Recorded]]:
        """The named values that the run was started with, if any: "input", "command" or "context"."""
        return [(name, doc) for name in names if (doc := getattr(self.record, name)) is not MISSING]

    @property
    def entry(self) -> NodeAccount | None:
        """The entry router's attempt, if it made a call or ran a graph."""
        return NodeAccount(self, self.record.entry) if self.record.entry else None

    def steps(self) -> Iterator[StepAccount]:
        return (StepAccount(self, step) for step in self.record.steps)

    def attempts(self) -> Iterator[NodeAccount]:
        """Every attempt at a node. A subgraph's follow that of the node which ran it."""
        for subgraph in self.entry.subgraphs() if self.entry else ():
            yield from subgraph.attempts()
        for node in (node for step in self.steps() for node in step.attempts()):
            yield node
            for subgraph in node.subgraphs():
                yield from subgraph.attempts()

    def pending(self) -> list[str]:
        return [task.node for task in self.record.pending or ()]

    def hazards(self) -> list[tuple[RunAccount, Hazard]]:
        return [(run, hazard) for run in self.family() for hazard in run.record.own_hazards()]

    def violations(self) -> list[str]:
        verdicts = (verdict for run in self.family() for verdict in run.record.verdicts)
        return list(dict.fromkeys(each.invariant for each in verdicts if each.verdict == semconv.VERDICT_VIOLATED))

    def verdicts(self) -> list[VerdictAccount]:
        """The verdicts of this run and of its subgraphs."""
        found = [(run, verdict) for run in self.family() for verdict in run.record.verdicts]
        totals = Counter((verdict.invariant, verdict.verdict, verdict.action) for _, verdict in found)
        seen: Counter[tuple[str, str, str]] = Counter()
        accounts = []
        for run, verdict in found:
            seen[kind := (verdict.invariant, verdict.verdict, verdict.action)] += 1
            accounts.append(VerdictAccount(run, verdict, seen[kind], totals[kind]))
        return accounts

    def state(self, step: int) -> Recorded:
        """After a step, with the schema's defaults, as the next nodes see it. MISSING if it is not known."""
        # Kept for the other nodes of the step, since going back in a timeline replays it.
        if self._last_state is None or self._last_state[0] != step:
            timeline = self.record.timeline
            try:
                keys = {*timeline.keys(step), *(() if TYPE in timeline.defaults else timeline.defaults)}
                self._last_state = step, {key: self.record.recorded(key, step) for key in sorted(keys)}
            except UnknownValue:
                self._last_state = step, MISSING
        return self._last_state[1]

    def changes(self, key: str) -> dict[int, list[Op]]:
        """What each step that changed the key did to it."""
        if key not in self._changes:
            self._changes[key] = dict(self.record.timeline.changes(key))
        return self._changes[key]

    def patch(self, keys: Iterable[str], step: int) -> list[dict[str, Any]]:
        """The JSON Patch that a step applied to these keys."""
        return [
            {"op": op.op, "path": to_pointer((key, *op.path)), **({} if op.op == "remove" else {"value": op.value})}
            for key in keys
            for op in self.changes(key).get(step, ())
        ]

    def change_text(self, key: str, step: int, limit: int) -> str:
        text = ""
        for op in self.changes(key).get(step, ()):
            path = "/".join(map(str, op.path))
            said = f"{path} removed".strip() if op.op == "remove" else path + ": " * bool(path) + brief(op.value, limit)
            if len(text := f"{text}; {said}" if text else said) > limit:
                break
        return words(text, limit) or ("(not known)" if self.record.problems else "(unchanged)")

    def writers(self, key: str, step: int) -> list[NodeAccount]:
        """The nodes whose writes made the key's value after that step: for a reducer's key, all of them so far."""
        steps = [each for each in self.record.steps if each.committed and each.number <= step]
        if key not in self.record.reducer_keys:
            last = max((number for number in self.changes(key) if number <= step), default=None)
            steps = [each for each in steps if each.number == last]
        return [NodeAccount(self, node) for each in steps for node in each.nodes if key in node.written_keys]


class StepAccount(NamedTuple):
    run: RunAccount
    record: StepRecord

    def attempts(self) -> list[NodeAccount]:
        return [NodeAccount(self.run, node) for node in self.record.ordered_attempts()]

    @property
    def size(self) -> int:
        """One, and the steps of its subgraphs."""
        return 1 + sum(len(run.record.steps) for _, subgraph in self.subgraphs() for run in subgraph.family())

    def recovered(self) -> set[NodeRunRecord]:
        """The failed attempts whose task got through at a later try."""
        done = {node.task for node in self.record.nodes if node.completed}
        return {node for node in self.record.attempts if node.outcome == semconv.ERROR and node.task in done}

    def most_notable(self, count: int) -> list[NodeAccount]:
        """Of a wide step, the attempts that failed, broke a rule in a subgraph or were least confident, in order."""
        attempts = self.attempts()
        if len(attempts) <= count:
            return attempts
        recovered = self.recovered()
        ranked = sorted((node.record for node in attempts), key=lambda it: (it in recovered, _notable_first(it)))
        chosen = set(ranked[:count])
        return [node for node in attempts if node.record in chosen]

    def subgraphs(self) -> list[tuple[NodeRunRecord, RunAccount]]:
        """Each with the attempt that ran it."""
        return [(node.record, subgraph) for node in self.attempts() for subgraph in node.subgraphs()]

    def unstarted(self) -> list[str]:
        started = {node.task for node in self.record.attempts}
        return [task.node for task in self.record.tasks if task not in started]

    @property
    def handed_off(self) -> bool:
        """Whether a node sent a Command to the parent graph. Nothing else ends a run well in mid-step."""
        cut_short = self.run.record.outcome == semconv.OK and not self.record.committed
        return cut_short and any(node.completed for node in self.record.attempts)


def merge_writers(merge: MergeRecord) -> list[tuple[NodeRunRecord, str, bool]]:
    """Each writer, its name, and whether it was overwritten. Sends of one node are numbered."""
    writers, lost = merge.writer_nodes or (), set(merge.overwritten_indexes)
    is_alike = len(set(merge.writers if writers else ())) < len(writers)
    return [(it, f"{it.name} {n}" if is_alike else it.name, it.task.index in lost) for n, it in enumerate(writers, 1)]


def failed_calls(node: NodeRunRecord) -> list[Call]:
    """Its own calls that were made and failed."""
    calls = (call for call in calls_among(node.notes) if call.outcome == semconv.ERROR)
    return [call for call in calls if not (isinstance(call, AgentCall) and call.refused) and not is_handed_on(call)]


def retried_calls(node: NodeRunRecord) -> list[Call]:
    """Those of its failed calls that it made again."""
    calls = calls_among(node.notes)
    return [it for it in failed_calls(node) if any(each.time >= it.end_time and _is_repeat(it, each) for each in calls)]


def _is_repeat(call: Call, later: Call) -> bool:
    if later is call or later.name != call.name:
        return False
    if isinstance(call, ModelCallRecord) and isinstance(later, ModelCallRecord):
        return bool(call.prompt == later.prompt and not is_marker(call.prompt))
    if isinstance(call, ToolCallRecord) and isinstance(later, ToolCallRecord) and call.id:
        return call.id == later.id
    if not (isinstance(call, NamedCall) and isinstance(later, NamedCall)):
        return False
    return call.arguments == later.arguments and not is_marker(call.arguments)


def _notable_first(node: NodeRunRecord) -> tuple[bool, int, bool, bool, bool, float]:
    nodes = list(node.family())
    verdicts = (verdict for subgraph in node.subgraphs for record in subgraph.family() for verdict in record.verdicts)
    stated = (note.confidence for each in nodes for note in each.notes if isinstance(note, DecisionRecord))
    return (
        # A failed node comes first, ahead of the siblings that its failure cancelled.
        node.outcome != semconv.ERROR,
        -node.attempt if node.outcome == semconv.ERROR else 0,
        all(verdict.verdict == semconv.VERDICT_HELD for verdict in verdicts),
        all(each.completed for each in nodes),
        not any(map(failed_calls, nodes)),
        min((each for each in stated if each is not None), default=1.0),
    )


class NodeAccount(NamedTuple):
    """One attempt at a node."""

    run: RunAccount
    record: NodeRunRecord

    @property
    def argument(self) -> Recorded:
        """What a Send or a call gave it, or else MISSING."""
        return self.record.task.input

    @property
    def title(self) -> str:
        node = self.record
        return node.name if node.agent in ("", node.name, UNNAMED) else f"{node.name} · {node.agent}"

    @property
    def got_state(self) -> bool:
        return self.argument is MISSING and not (self.run.record.entrypoint or self.record is self.run.record.entry)

    def received(self) -> Recorded:
        """The argument of a Send or a call, an entrypoint's input, or else the state. MISSING if it is not known."""
        if self.got_state:
            return self.run.state(self.record.step - 1)
        return self.run.record.input if self.argument is MISSING else self.argument

    @property
    def shows_argument(self) -> bool:
        """False for the Send with which a prebuilt agent hands a call to its tool node, since the call is shown."""
        given = self.argument[0] if type(self.argument) is list and len(self.argument) == 1 else self.argument
        call = given.get("tool_call", given) if type(given) is dict else None
        ids = [note.id for note in self.notes() if isinstance(note, ToolCallRecord) and note.id]
        return given is not MISSING and not (
            type(call) is dict and call.get("type") == "tool_call" and call.get("id") in ids
        )

    def notes(self) -> list[NoteRecord]:
        """Leaves out the sources that calls fetched, since each call already shows its result."""
        return [note for note in self.record.notes if not isinstance(note, FetchedSource)]

    def handed(self, key: str) -> list[Recorded]:
        """Its writes to the key that the state does not show: those handed to a reducer, or never committed."""
        return [doc for name, doc in self.record.write_values if name == key]

    def written(self, key: str) -> Recorded:
        handed = self.handed(key)
        return handed[-1] if handed else self.run.record.recorded(key, self.record.step)

    def write_text(self, key: str, limit: int) -> str:
        """What it wrote to the key. Of a long value that it only edited, the edits."""
        if handed := self.handed(key):
            return words("; ".join(brief(doc, limit) for doc in handed), limit)
        doc = self.written(key) if self.record.step in self.run.changes(key) else MISSING
        # A short value says more than the edits that lead to it.
        if doc is not MISSING and type_of(doc) != NOT_KNOWN and len(text := brief(doc, _SHORT)) < _SHORT:
            return words(text, limit)
        return self.run.change_text(key, self.record.step, limit)

    def patch(self, keys: Iterable[str] | None = None) -> list[dict[str, Any]]:
        """What its writes changed in the state. Keys that `handed` covers are left out."""
        keys = self.record.written_keys if keys is None else keys
        return self.run.patch((key for key in keys if not self.handed(key)), self.record.step)

    def subgraphs(self) -> list[RunAccount]:
        return [self.run.subgraphs[subgraph] for subgraph in self.record.subgraphs]


class VerdictAccount(NamedTuple):
    run: RunAccount
    record: Verdict
    #: A rule can give the same verdict at every step, or in every subgraph. This is the `nth` of `total`, from 1.
    nth: int
    total: int

    @property
    def is_finding(self) -> bool:
        """A verdict that held counts if a gate acted: a person may reject a call after the rule has come to hold."""
        return self.record.verdict != semconv.VERDICT_HELD or bool(self.record.action)

    def reads(self) -> Iterator[tuple[str, int, Recorded]]:
        """Each key that the rule read, the step after which it read it, and the value."""
        return ((key, step, self.run.record.recorded(key, step)) for key, step in self.record.reads)
