"""Puts in order the events that rules can name: a node's visits, a key's merges and a tool's calls."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterator
from operator import attrgetter
from typing import NamedTuple

from otel_agents import _semconv as semconv
from otel_agents._record.attempt_calls import Callers
from otel_agents._record.call_scope import CallScope
from otel_agents._record.growing_list import GrowingList
from otel_agents._record.notes import ToolCallRecord
from otel_agents._record.run import RUNNING, NodeRunRecord
from otel_agents.invariants._rule import Called, Merged, Subject


class OrderedEvent(NamedTuple):
    step: int
    #: For a visit, its attempt. For a call, the attempts that it was made under, outermost first.
    #: Empty for a merge, and for a call outside the run.
    attempts: tuple[NodeRunRecord, ...] = ()
    call: ToolCallRecord | None = None

    @property
    def completed(self) -> bool:
        if self.call:
            return self.call.outcome == semconv.OK
        return not self.attempts or self.attempts[0].completed

    @property
    def key(self) -> Hashable:
        """Stands for it in what a `GrowingList` keeps. None under a running attempt, which is copied for each use."""
        if any(node.outcome == RUNNING for node in self.attempts):
            return None
        return self.step, self.attempts, self.call and (self.call.time, self.call.end_time, id(self.call))


def calls_of_tool(scope: CallScope, tool: Called, *, recorded: bool = False) -> GrowingList[OrderedEvent]:
    """In no order."""

    def event(found: tuple[Callers, ToolCallRecord]) -> list[OrderedEvent]:
        path, call = found
        return [OrderedEvent(path[0].step if path else call.step, path, call)] if _is_call_of(tool, call) else []

    others = GrowingList[tuple[Callers, ToolCallRecord]](((), call) for call in scope.other_calls(recorded=recorded))
    return (others + scope.own_calls(recorded=recorded)).each((tool, tool.is_pattern), event)


def _closed_events(scope: CallScope, subject: Subject, *, recorded: bool) -> GrowingList[OrderedEvent]:
    """All but the visits in the step that the moment lies inside."""
    if isinstance(subject, Called):
        return calls_of_tool(scope, subject, recorded=recorded)
    if isinstance(subject, Merged):
        return scope.run.merges(subject.key).each("events", lambda merge: [OrderedEvent(merge.step)])
    return scope.run.closed_visits(subject).each("events", lambda visit: [OrderedEvent(visit.step, (visit,))])


class Completed:
    """A subject's completed events."""

    def __init__(self, scope: CallScope, subject: Subject, *, recorded: bool = False) -> None:
        self._run, self._subject = scope.run, subject
        self._closed = _closed_events(scope, subject, recorded=recorded).where("completed", attrgetter("completed"))

    def __iter__(self) -> Iterator[OrderedEvent]:
        return itertools.chain(self._closed, self._open(math.inf))

    def __bool__(self) -> bool:
        return next(iter(self), None) is not None

    def has_one_before(self, event: OrderedEvent) -> bool:
        return any(ends_before(each, event) for each in self)

    def first_unpreceded(self, later: GrowingList[OrderedEvent]) -> OrderedEvent | None:
        """The first of these to begin that has none before it."""
        if (first := next(iter(self), None)) is None:
            return later.reduce("first", _first_to_begin)
        # Nearly always, the first of all comes before each of them.
        rest = _where(later, first.key and ("not after", first.key), lambda each: not ends_before(first, each))
        event = rest.reduce("first", _first_to_begin)
        if event is None or not self._precedes(event):
            return event
        return next((each for each in sorted(rest, key=_place) if not self._precedes(each)), None)

    def _precedes(self, event: OrderedEvent) -> bool:
        """Like `has_one_before`, for an event that the next check will ask about again."""
        if _where(self._closed, event.key and ("before", event.key), lambda each: ends_before(each, event)):
            return True
        until = event.attempts[0].start_time if event.attempts and not event.call else math.inf
        return any(ends_before(each, event) for each in self._open(until))

    def _open(self, until: float) -> Iterator[OrderedEvent]:
        visits = self._run.open_visits(self._subject) if isinstance(self._subject, str) else ()
        begun = itertools.takewhile(lambda found: found[0] <= until, visits)
        return (OrderedEvent(visit.step, (visit,)) for _, visit in begun if visit.completed)


def _where(
    events: GrowingList[OrderedEvent], key: Hashable, test: Callable[[OrderedEvent], bool]
) -> GrowingList[OrderedEvent]:
    return GrowingList(filter(test, events)) if key is None else events.where(key, test)


def _place(event: OrderedEvent) -> tuple[bool, float]:
    """The calls of other runs come first."""
    return bool(event.attempts), _times(event)[0]


def _first_to_begin(first: OrderedEvent, second: OrderedEvent) -> OrderedEvent:
    return min(first, second, key=_place)


def _is_call_of(tool: Called, call: ToolCallRecord) -> bool:
    # Comparing the name makes the rule `unknown` if that call may not have run.
    return tool.matches(call.name) and call.name == str.__str__(call.name)


def earliest(scope: CallScope, subject: Subject, *, recorded: bool) -> GrowingList[OrderedEvent]:
    """The events to check an order against: whatever precedes these also precedes the subject's others."""
    found = _closed_events(scope, subject, recorded=recorded)
    if isinstance(subject, Called):
        return found  # parallel calls have no earliest
    if isinstance(subject, Merged):
        return found.head(1)
    best = found.reduce("earliest", _earlier_visit)
    for began, visit in scope.run.open_visits(subject):
        if best and (best.attempts[0].start_time < began or best.attempts[0].task.states is not visit.task.states):
            break
        event = OrderedEvent(visit.step, (visit,))
        best = _earlier_visit(best, event) if best else event
    return GrowingList([best] if best else [])


def _earlier_visit(first: OrderedEvent, second: OrderedEvent) -> OrderedEvent:
    node, other = first.attempts[0], second.attempts[0]
    # Times are comparable only within one invocation.
    is_comparable = node.task.states is other.task.states
    return second if is_comparable and (other.start_time, second.step) < (node.start_time, first.step) else first


def ends_before(first: OrderedEvent, second: OrderedEvent) -> bool:
    if any(each.call and not each.attempts for each in (first, second)):
        return first.call is not second.call and _times(first)[1] <= _times(second)[0]
    # A merge follows all the nodes of its step.
    if not first.attempts:
        return first.step < second.step
    if not second.attempts:
        return first.step <= second.step
    node, other = first.attempts[0], second.attempts[0]
    if not (first.call or second.call):
        return _visit_ends_before(node, other)
    if not second.call and _is_within(node, other):
        return False  # a retry or a resume is the same visit, which began before any call that it made
    node, other = node.original, other.original  # a restored task has the times of the resume
    if node.task.states is not other.task.states and node.step != other.step:
        return node.step < other.step  # two invocations may have run by different clocks
    end = first.call.end_time if first.call else node.end_time
    start = second.call.time if second.call else other.start_time
    return end <= start and first.call is not second.call and not _under_parallel_nodes(first, second)


def _times(event: OrderedEvent) -> tuple[float, float]:
    if event.call:
        return event.call.time, event.call.end_time
    return (event.attempts[0].start_time, event.attempts[0].end_time) if event.attempts else (math.inf, math.inf)


def _is_within(node: NodeRunRecord, visit: NodeRunRecord) -> bool:
    return node.task.id == visit.task.id or (node.caller is not None and _is_within(node.caller, visit))


def _under_parallel_nodes(first: OrderedEvent, second: OrderedEvent) -> bool:
    """Two nodes of one step are unordered, whichever happened to be quicker."""
    for node, other in zip(first.attempts, second.attempts, strict=False):
        if node.task.id != other.task.id:
            same_graph = node is first.attempts[0] or node.task.states is other.task.states
            began_with_step = {node.task.kind, other.task.kind} <= {None, semconv.TASK_SEND}
            return same_graph and began_with_step and node.step == other.step
    return False


def _visit_ends_before(node: NodeRunRecord, other: NodeRunRecord) -> bool:
    if node.step < other.step:
        # In a plain pipeline, a slow agent is carried into a later step than the one that it began in.
        same_run = node.task.states is other.task.states
        return not (same_run and other.start_time < node.end_time)
    both_calls = node.task.kind == other.task.kind == semconv.TASK_CALL
    return node.step == other.step and both_calls and node is not other and node.end_time <= other.start_time
