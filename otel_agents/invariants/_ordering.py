"""Puts in order the events that rules can name: a node's visits, a key's merges and a tool's calls."""

import math
from typing import NamedTuple

from otel_agents import _semconv as semconv
from otel_agents._record.call_scope import CallScope
from otel_agents._record.notes import ToolCallRecord
from otel_agents._record.run import NodeRunRecord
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


def events_of(scope: CallScope, subject: Subject, *, recorded: bool = False) -> list[OrderedEvent]:
    run = scope.run
    if isinstance(subject, Merged):
        return [OrderedEvent(merge.step) for merge in run.merges(subject.key)]
    if isinstance(subject, Called):
        found = [OrderedEvent(call.step, (), call) for call in scope.other_calls(recorded=recorded)]
        found += (OrderedEvent(path[0].step, path, call) for path, call in scope.own_calls(recorded=recorded))
        return [each for each in found if each.call and _is_call_of(subject, each.call)]
    return [OrderedEvent(visit.step, (visit,)) for visit in run.visits(subject)]


def _is_call_of(tool: Called, call: ToolCallRecord) -> bool:
    # Comparing the name makes the rule `unknown` if that call may not have run.
    return tool.matches(call.name) and call.name == str.__str__(call.name)


def earliest(found: list[OrderedEvent]) -> list[OrderedEvent]:
    """The events to check an order against: whatever precedes these also precedes the rest."""
    if not found or found[0].call:
        return found  # parallel calls have no earliest
    if not found[0].attempts:
        return found[:1]
    # Times are comparable only within one invocation.
    states = found[0].attempts[0].task.states
    first_invocation = [each for each in found if each.attempts[0].task.states is states]
    return [min(first_invocation, key=lambda each: (each.attempts[0].start_time, each.step))]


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
