"""The built-in rules, as they judge one call that is about to be made. They read totals, and not each earlier call."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from otel_agents import _semconv as semconv
from otel_agents._record.attempt_calls import Callers
from otel_agents._record.call_log import asked_in
from otel_agents._record.call_scope import CallMoment, CallScope, unsure_reason
from otel_agents._record.notes import ModelCallRecord, ToolCallRecord
from otel_agents._record.run import RunRecord
from otel_agents._values.render import plural
from otel_agents._values.unknown import UnknownValue
from otel_agents.invariants._ordering import Completed, OrderedEvent, ends_before
from otel_agents.invariants._requested_calls import requested_of
from otel_agents.invariants._rule import Called, Subject, Violation


class NextCall(NamedTuple):
    scope: CallScope
    about: CallMoment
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
            is_met = Completed(self.scope, first).has_one_before(this)
        return is_met or self.violation(f"{self.call.name} is about to be called with no earlier {first}")

    def is_within(self, tool: Called, limit: int) -> bool | Violation:
        tally, turns = self.scope.tools(), self.scope.turns
        count = sum(times for name, times in tally.counts.items() if tool.matches(name))
        count += sum(len(calls) for name, calls in turns.by_name.items() if tool.matches(name))
        count += not tally.resumes(self._path_from_top(), self.call)
        if count > limit:
            return self.violation(too_many(count, "call", tool.tool, limit))
        if count + sum(tool.matches(call.name) for call in turns.unsure) > limit:
            raise UnknownValue(unsure_reason(tool.tool))
        if gap := tally.gap or self.scope.turns_gap():
            raise UnknownValue(gap)
        return True

    def _path_from_top(self) -> Callers:
        return self.about.placed.path_in(self.scope.top)

    def _is_earlier(self, made: tuple[Callers, ToolCallRecord]) -> bool:
        (path, call), own = made, self._path_from_top()
        if not ends_before(OrderedEvent(path[0].step, path, call), OrderedEvent(own[0].step, own, self.call)):
            return False
        for level, run in enumerate(self.about.placed.runs[-len(own) :][: len(path)]):
            if self._in_one_reply(run, (path[level:], call), (own[level:], self.call)):
                return False
            if path[level].task.id != own[level].task.id:
                # After a resume, only the step's own list shows that two nodes of a subgraph began together.
                tasks = run.steps[0].tasks if run.resumed and run.steps else []
                return not {path[level].task.id, own[level].task.id} <= {task.id for task in tasks}
        return True

    def _in_one_reply(self, run: RunRecord, *both: tuple[Callers, ToolCallRecord]) -> bool:
        """Whether the run's model asked for both at once, or for the tools that they are made in.

        It then saw neither result, whichever of the calls was quicker.
        """
        (first_path, first), (path, second) = both
        made = [_with_outer_calls(*each) for each in both]
        handed = set(requested_of(path[0].task))
        if any((call.name, call.id) in handed for call in made[1]):
            is_same_task = first_path[0].task.id == path[0].task.id
            if is_same_task and _are_apart([it for it in calls if (it.name, it.id) in handed] for calls in made):
                return True
            # A @task is handed one call at a time, so only the reply shows what came with it.
            if path[0].task.kind != semconv.TASK_CALL and all(call.id for calls in made for call in calls):
                return False
        models = self.about.log.models(run, self.about.clock)
        if (run.lacks_message_text or run.shape_only) and models.last and models.last.time < first.end_time:
            raise UnknownValue(f"it is not known whether one reply asked for both {first.name} and {second.name}")
        replies = (models.last_asking.get(call.name) for call in made[1])
        return first_path[0].step == path[0].step and any(
            _are_apart([call for call in calls if _is_asked_in(reply, call)] for calls in made)
            for reply in replies
            if reply and reply.end_time <= first.time
        )


def _is_asked_in(reply: ModelCallRecord, call: ToolCallRecord) -> bool:
    """A loop may hand a tool only the arguments, and the call then has no id."""
    return any(name == call.name and call.id in (id, None) for name, id in asked_in(reply))


def _with_outer_calls(path: Callers, call: ToolCallRecord) -> list[ToolCallRecord]:
    """The call itself, or if a subgraph made it, the calls of tools that it may lie in."""
    if len(path) == 1:
        return [call]
    begun = (note for note in path[0].notes[:] if isinstance(note, ToolCallRecord) and not note.refused)
    return [note for note in begun if note.time <= call.time and not 0 < note.end_time < call.time]


def _are_apart(found: Iterable[list[ToolCallRecord]]) -> bool:
    """Whether each of two lists has a call, and they share none."""
    first, second = ({(call.name, call.id) for call in calls} for calls in found)
    return bool(first and second) and first.isdisjoint(second)


def next_call(scope: CallScope, *subjects: Subject) -> NextCall | None:
    """The call that the moment is before, if it is a call of one of these."""
    about = scope.about
    if about is None or not about.is_before or not isinstance(call := about.placed.call, ToolCallRecord):
        return None
    is_named = any(isinstance(subject, Called) and subject.matches(call.name) for subject in subjects)
    return NextCall(scope, about, call, about.placed.path_in(scope.run.record)) if is_named else None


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


def too_many(count: int, unit: str, what: object, limit: int) -> str:
    return f"{count} {plural(unit, count)} of {what}, where at most {limit} {'is' if limit == 1 else 'are'} allowed"
