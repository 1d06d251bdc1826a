"""Keeps running totals of a request's calls, so that judging one more does not mean reading all the others."""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeVar

from otel_agents import _semconv as semconv
from otel_agents._record.attempt_calls import Callers
from otel_agents._record.moment import Moment, RunAsOf
from otel_agents._record.notes import AgentCall, ModelCallRecord, ToolCallRecord, is_handed_on
from otel_agents._record.run import NodeRunRecord, RunRecord
from otel_agents._record.usage import usage_of
from otel_agents._values.document import MISSING, is_object
from otel_agents._values.unknown import UnknownValue, doubts_set_aside

_C = TypeVar("_C", ToolCallRecord, ModelCallRecord)


class PlacedCall(NamedTuple):
    """A call, with the runs that it was made in and the attempt in each, outermost first."""

    runs: tuple[RunRecord, ...]
    path: Callers
    call: AgentCall

    def path_in(self, record: RunRecord) -> Callers:
        return self.path[self.runs.index(record) :]


def place(record: RunRecord, node: NodeRunRecord, call: AgentCall) -> PlacedCall:
    runs = tuple(record.lineage())
    return PlacedCall(runs, (*filter(None, (run.calling_node for run in runs[1:])), node), call)


class _CallTally(Generic[_C]):
    """The calls of one kind under one run, those before a resume included. Time must not go back between uses."""

    def __init__(self, kind: type[_C], record: RunRecord, clock: int) -> None:
        self.calls: list[tuple[Callers, _C]] = []
        #: Why some calls are missing, if they are.
        self.gap: str | None = None
        self._kind: type[_C] = kind
        self._record, self._read = record, 0
        self._running: list[tuple[Callers, _C]] = []
        with doubts_set_aside():
            try:
                # At time 0 nothing of this invocation is visible. Its calls come from the log.
                for path, call in RunAsOf(record, Moment("before", 0, clock=0)).calls(kind, recorded=True):
                    if not is_handed_on(call):
                        self._begun(path, call)
                        self._ended(path, call)
                if record.resumed:  # what a restored node or a resumed subgraph has lost shows only in their step
                    RunAsOf(record, Moment("after", 0, clock, deep=True)).calls(kind)
            except UnknownValue as error:
                self.gap = str(error)

    def catch_up(self, log: list[PlacedCall], clock: int) -> None:
        for placed in log[self._read :]:
            if isinstance(placed.call, self._kind):
                self._running.append(entry := (placed.path_in(self._record), placed.call))
                self._begun(*entry)
        self._read, running, self._running = len(log), self._running, []
        for path, call in running:
            if 0 < call.end_time <= clock:
                self._ended(path, call)
            else:
                self._running.append((path, call))

    def _begun(self, path: Callers, call: _C) -> None:
        self.calls.append((path, call))

    def _ended(self, path: Callers, call: _C) -> None:
        raise NotImplementedError


class ToolTally(_CallTally[ToolCallRecord]):
    def __init__(self, record: RunRecord, clock: int) -> None:
        #: By the tool's name. A call that paused and was made again on the resume counts once.
        self.counts: Counter[str] = Counter()
        self.completed: dict[str, list[tuple[Callers, ToolCallRecord]]] = defaultdict(list)
        self._paused: dict[tuple[object, ...], list[NodeRunRecord]] = defaultdict(list)
        super().__init__(ToolCallRecord, record, clock)

    def resumes(self, path: Callers, call: ToolCallRecord) -> bool:
        """Whether it is a call that paused in an earlier invocation."""
        paused = self._paused.get((call.name, call.id, path[-1].task.id))
        return bool(paused and paused[0] is not path[0])

    def _begun(self, path: Callers, call: ToolCallRecord) -> None:
        super()._begun(path, call)
        if self.resumes(path, call):
            self._paused[call.name, call.id, path[-1].task.id].pop(0)
        else:
            self.counts[call.name] += 1

    def _ended(self, path: Callers, call: ToolCallRecord) -> None:
        if call.outcome == semconv.OK:
            self.completed[call.name].append((path, call))
        elif call.outcome == semconv.INTERRUPTED:
            self._paused[call.name, call.id, path[-1].task.id].append(path[0])


class Spent(NamedTuple):
    model_calls: int
    tokens: int
    cost: float
    #: A model whose tokens, or whose cost, the sum lacks. Empty if there is none.
    uncounted: str
    unpriced: str
    #: A model whose call was cancelled before any reply, as by a timeout. It is like one that is still under way.
    cut_off: str
    #: Whether any call has ended.
    has_bill: bool


class ModelTally(_CallTally[ModelCallRecord]):
    def __init__(self, record: RunRecord, clock: int) -> None:
        self._count, self._tokens, self._cost = 0, 0, 0.0
        #: They are looked at again, since a model that wraps another can report the tokens later.
        self._without_tokens: list[ModelCallRecord] = []
        self._unpriced = self._cut_off = ""
        #: Of the calls that the run itself made: the last to be answered, and by tool the last that asked for it.
        self.last: ModelCallRecord | None = None
        self.last_asking: dict[object, ModelCallRecord] = {}
        super().__init__(ModelCallRecord, record, clock)

    def spent(self) -> Spent:
        while self._without_tokens and _has_tokens(self._without_tokens[-1]):
            self._add(self._without_tokens.pop())
        uncounted = self._without_tokens[-1].model if self._without_tokens else ""
        count = self._count + sum(not call.wrapper for _, call in self._running)
        return Spent(
            count, self._tokens, self._cost, uncounted, self._unpriced or uncounted, self._cut_off, self._count > 0
        )

    def _ended(self, path: Callers, call: ModelCallRecord) -> None:
        if len(path) == 1 and call.outcome == semconv.OK:
            self.last = call
            self.last_asking.update((name, call) for name, _ in asked_in(call))
        if not call.wrapper:
            self._count += 1
            if _has_tokens(call):
                self._add(call)
            elif call.outcome == semconv.CANCELLED and call.replies is MISSING:
                self._cut_off = call.model
            else:
                self._without_tokens.append(call)

    def _add(self, call: ModelCallRecord) -> None:
        taken, given, cost = usage_of([call])
        self._tokens, self._cost = self._tokens + taken + given, self._cost + (cost or 0)
        self._unpriced = self._unpriced or ("" if cost is not None else call.model)


def asked_in(call: ModelCallRecord) -> list[tuple[object, object]]:
    """The name and id of each tool call in its reply. Empty if the reply is not known."""
    parts = call.replies[0].get("parts") if type(call.replies) is list and call.replies else None
    if type(parts) is not list:
        return []
    return [(part.get("name"), part.get("id")) for part in parts if is_object(part) and part.get("type") == "tool_call"]


def _has_tokens(call: ModelCallRecord) -> bool:
    """Whether its tokens are known, as they are for a call that was free."""
    return None not in (call.input_tokens, call.output_tokens) or usage_of([call]).cost is not None


class CallLog:
    """The calls that one invocation of a request has begun, in order. Its users take turns."""

    def __init__(self) -> None:
        #: Why it may lack a call, if it may.
        self.gap: str | None = None
        #: Held while a call ends, so that whoever has held it since a time sees all that had ended by then.
        self.ending = threading.RLock()
        self._under: dict[RunRecord, list[PlacedCall]] = defaultdict(list)
        self._tools: dict[RunRecord, ToolTally] = {}
        self._models: dict[RunRecord, ModelTally] = {}

    def add(self, placed: PlacedCall) -> None:
        for record in placed.runs:
            self._under[record].append(placed)

    def tools(self, record: RunRecord, clock: int) -> ToolTally:
        tally = self._tools.get(record) or self._tools.setdefault(record, ToolTally(record, clock))
        tally.catch_up(self._under[record], clock)
        return tally

    def models(self, record: RunRecord, clock: int) -> ModelTally:
        tally = self._models.get(record) or self._models.setdefault(record, ModelTally(record, clock))
        tally.catch_up(self._under[record], clock)
        return tally


def calls_made_in(record: RunRecord) -> Iterator[PlacedCall]:
    """The model and tool calls of one invocation and its subgraphs, the refused ones included."""
    for run in record.family():
        for node in (node for node in run.all_attempts() if node.outcome != semconv.RESTORED):
            yield from (
                place(run, node, note) for note in node.notes if isinstance(note, AgentCall) and not is_handed_on(note)
            )
