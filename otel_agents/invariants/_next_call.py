"""The built-in rules, as they judge one call that is about to be made. They read totals, and not each earlier call."""

from collections.abc import Iterator
from typing import NamedTuple

from otel_agents import _semconv as semconv
from otel_agents._record.call_scope import CallScope, unsure_reason
from otel_agents._record.moment import Callers
from otel_agents._record.notes import ToolCallRecord
from otel_agents._values.unknown import UnknownValue
from otel_agents.invariants._ordering import OrderedEvent, ends_before, events_of
from otel_agents.invariants._requested_calls import requested_ids
from otel_agents.invariants._rule import Called, Subject, Violation


class NextCall(NamedTuple):
    scope: CallScope
    call: ToolCallRecord
    #: The attempts that it is made under, from the rule's own run down.
    path: Callers

    def violation(self, message: str) -> Violation:
        return Violation(message, [self.path[0].name])

    def follows(self, first: Subject) -> bool | Violation:
        if isinstance(first, Called):
            is_met = any(map(self._is_earlier, _completed(self.scope, first))) or _done_in_a_turn(self.scope, first)
            if not is_met:
                _require_all_calls(self.scope, first)
        else:
            this = OrderedEvent(self.path[0].step, self.path, self.call)
            is_met = any(each.completed and ends_before(each, this) for each in events_of(self.scope, first))
        return is_met or self.violation(f"{self.call.name} is about to be called with no earlier {first}")

    def is_within(self, tool: Called, limit: int) -> bool | Violation:
        tally, turns = self.scope.tools(), self.scope.turns
        count = sum(times for name, times in tally.counts.items() if tool.matches(name))
        count += sum(len(calls) for name, calls in turns.by_name.items() if tool.matches(name))
        count += not tally.resumes(self._path_from_top(), self.call)
        if count > limit:
            return self.violation(f"{count} calls of {tool.tool}, where at most {limit} are allowed")
        if count + sum(tool.matches(call.name) for call in turns.unsure) > limit:
            raise UnknownValue(unsure_reason(tool.tool))
        if gap := tally.gap or self.scope.turns_gap():
            raise UnknownValue(gap)
        return True

    def _path_from_top(self) -> Callers:
        assert self.scope.about
        return self.scope.about.placed.path_in(self.scope.top)

    def _is_earlier(self, made: tuple[Callers, ToolCallRecord]) -> bool:
        (path, call), own = made, self._path_from_top()
        # The model asked for the calls of one reply before it saw any result, whichever of them was quicker.
        if call.id and path[-1].task.id == own[-1].task.id and {call.id, self.call.id} <= requested_ids(own[-1].task):
            return False
        return ends_before(OrderedEvent(path[0].step, path, call), OrderedEvent(own[0].step, own, self.call))


def next_call(scope: CallScope, *subjects: Subject) -> NextCall | None:
    """The call that the moment is before, if it is a call of one of these."""
    about = scope.about
    if about is None or not about.is_before or not isinstance(call := about.placed.call, ToolCallRecord):
        return None
    is_named = any(isinstance(subject, Called) and subject.matches(call.name) for subject in subjects)
    return NextCall(scope, call, about.placed.path_in(scope.run.record)) if is_named else None


def has_completed(scope: CallScope, tool: Called) -> bool:
    """For the moment of a call."""
    if next(_completed(scope, tool), None) or _done_in_a_turn(scope, tool):
        return True
    _require_all_calls(scope, tool)
    return False


def _completed(scope: CallScope, tool: Called) -> Iterator[tuple[Callers, ToolCallRecord]]:
    return (made for name, calls in scope.tools().completed.items() if tool.matches(name) for made in calls)


def _done_in_a_turn(scope: CallScope, tool: Called) -> bool:
    made = (call for name, calls in scope.turns.by_name.items() if tool.matches(name) for call in calls)
    return any(call.outcome == semconv.OK for call in made)


def _require_all_calls(scope: CallScope, tool: Called) -> None:
    """Raises UnknownValue unless it is certain that no other call of the tool has completed."""
    if gap := scope.tools().gap or scope.turns_gap():
        raise UnknownValue(gap)
    if any(tool.matches(call.name) and call.outcome != semconv.ERROR for call in scope.turns.unsure):
        raise UnknownValue(unsure_reason(tool.tool))
