"""Runs the searches for hazards in one run's model and tool calls, and reports each bug once in a request."""

import threading
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from otel_agents import _semconv as semconv
from otel_agents._record.graph import GraphInfo
from otel_agents._record.notes import Hazard, ModelCallRecord
from otel_agents._record.run import RunRecord, StepRecord
from otel_agents._values.tables import items_in
from otel_agents.invariants import _calls as calls
from otel_agents.invariants._failure_hazards import hidden_failures
from otel_agents.invariants._handoff_hazards import HandoffWatch
from otel_agents.invariants._history_hazards import HistoryWatch, refused_histories
from otel_agents.invariants._loop_hazards import stuck_loops
from otel_agents.invariants._repeat_hazards import ReplyWatch, UnfinishedTasks
from otel_agents.invariants._unknown_tools import ToolNameWatch, unknown_subagents

_MAX_OF_A_KIND = 8


@dataclass
class _Request:
    """What the runs of one request share: whether any has made a call, and what they have reported."""

    has_calls: bool = False
    bugs: set[tuple[str, str, tuple[str, ...]]] = field(default_factory=set)
    kinds: Counter[str] = field(default_factory=Counter)
    broken_calls: set[str] = field(default_factory=set)


_requests: "weakref.WeakKeyDictionary[RunRecord, _Request]" = weakref.WeakKeyDictionary()
_lock = threading.Lock()
# One for the process, since a task's id is unique to its checkpoint.
_unfinished = UnfinishedTasks()


class CallWatch:
    """Made only for a run that has notes or subgraphs, or that failed."""

    def __init__(self, record: RunRecord, graph: GraphInfo) -> None:
        self._record, self._graph = record, graph
        with _lock:
            self._request = _requests.setdefault(record.lineage()[0], _Request())
        self._history = HistoryWatch(record, self._request.broken_calls)
        self._handoffs, self._replies = HandoffWatch(record), ReplyWatch(record)
        self._names = ToolNameWatch(record, graph)

    def after_step(self, step: StepRecord) -> list[Hazard]:
        return self._new(self._in_step(step))

    def at_end(self) -> list[Hazard]:
        return self._new(self._in_run())

    def _in_step(self, step: StepRecord) -> Iterator[Hazard]:
        by_node = {node: calls.own_calls(node) for node in step.attempts}
        if made := items_in(by_node.values()):
            self._request.has_calls = True
        elif not (self._request.has_calls and any(node.subgraphs for node in step.attempts)):
            return
        replies = [call for call in made if isinstance(call, ModelCallRecord)]
        for call in replies:
            yield from self._history.check(call)
        yield from self._names.check(replies)
        yield from unknown_subagents(made)
        yield from self._replies.check([(call, node) for node in step.nodes for call in by_node.get(node, ())])
        for node, own in by_node.items():
            yield from self._handoffs.check(step, node, own)
        if self._record.resumed and step is self._record.steps[0]:
            yield from _unfinished.repeats(step)

    def _in_run(self) -> Iterator[Hazard]:
        record = self._record
        yield from self._names.check()
        yield from stuck_loops(record, self._graph, self._request.has_calls)
        if record.outcome != semconv.OK:
            _unfinished.keep(record)
            yield from refused_histories(record)
        elif self._request.has_calls:
            yield from self._handoffs.at_end()
            if record.parent is None:
                yield from hidden_failures(record)

    def _new(self, found: Iterable[Hazard]) -> list[Hazard]:
        new, reported = [], self._request
        for hazard in found:
            bug = hazard.kind, hazard.key, hazard.agents
            with _lock:
                if bug not in reported.bugs and reported.kinds[hazard.kind] < _MAX_OF_A_KIND:
                    reported.bugs.add(bug)
                    reported.kinds[hazard.kind] += 1
                    new.append(hazard)
        return new
