"""Which calls a rule sees: those of its run, of the whole request, or of the thread."""

import dataclasses
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeVar, cast

from otel_agents import _semconv as semconv
from otel_agents._record.attempt_calls import Callers
from otel_agents._record.call_log import CallLog, ModelTally, PlacedCall, ToolTally, calls_made_in
from otel_agents._record.earlier_turns import EarlierTurns
from otel_agents._record.growing_list import GrowingList
from otel_agents._record.moment import RunAsOf
from otel_agents._record.notes import ModelCallRecord, ToolCallRecord
from otel_agents._record.run import RUNNING, RunRecord
from otel_agents._record.turns import earlier_turns
from otel_agents._record.unfinished import as_it_stood
from otel_agents._values.unknown import UnknownValue, WithheldText, doubt

Within = Literal["run", "request", "thread"]
_C = TypeVar("_C", ToolCallRecord, ModelCallRecord)


class CallMoment(NamedTuple):
    """A moment just before or just after one call."""

    placed: PlacedCall
    log: CallLog
    is_before: bool

    @property
    def clock(self) -> int:
        return self.placed.call.time - 1 if self.is_before else self.placed.call.end_time


def unsure_reason(tool: str) -> str:
    return f"an earlier call of {tool} has no result, or is only in messages that were given as input"


class _UnsureName(WithheldText):
    """The name of a call that may not have run. A rule that looks for other tools can still be decided."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        if is_equal := str.__eq__(self, other) is True:
            doubt(unsure_reason(str.__str__(self)))
        return is_equal

    def __ne__(self, other: object) -> bool:
        return not self == other


class CallScope:
    def __init__(self, run: RunAsOf, within: Within = "run", about: CallMoment | None = None) -> None:
        self.run, self.within, self.about = run, within, about

    @property
    def top(self) -> RunRecord:
        """The run under which all the calls of this turn lie."""
        if self.within == "run":
            return self.run.record
        runs = self.run.record.lineage()
        if runs[0].nested:
            raise UnknownValue("the run that called this one is not at hand")
        if problem := next((run.problems[0] for run in runs if run.problems), None):
            raise UnknownValue(f"the request is incomplete: {problem}")
        return runs[0]

    @property
    def turns(self) -> EarlierTurns:
        if self.within != "thread":
            return EarlierTurns()
        runs = self.run.record.lineage()
        # A graph with a thread of its own can run inside one that has none.
        holder = next((run for run in runs if run.thread_id is not None), self.top)
        turns = earlier_turns(holder)
        if holder is self.top:
            return turns
        return dataclasses.replace(turns, calls=tuple(call for call in turns.calls if call.time < self.top.start_time))

    def turns_gap(self) -> str | None:
        """Why the earlier turns may have had more calls than are known."""
        turns, about = self.turns, self.about
        if turns.gap or not turns.by_messages:
            return turns.gap
        if about and isinstance(about.placed.call, ToolCallRecord) and about.placed.call.id is None:
            return "earlier turns are known only by their messages, which lack the calls that a node makes itself"
        return None

    def tools(self) -> ToolTally:
        log, clock = self._log()
        return log.tools(self.top, clock)

    def models(self) -> ModelTally:
        log, clock = self._log()
        return log.models(self.top, clock)

    def calls(self, kind: type[_C]) -> list[_C]:
        """All of them, in order of starting."""
        if self.within == "run" and not self.about:
            return [call for _, call in self.run.calls(kind)]
        if kind is ModelCallRecord and self.within == "thread":
            raise UnknownValue("the model calls of a thread's earlier turns are not kept")
        found: list[Any] = self._of_earlier_turns()
        made = self._of_this_turn(kind, self.top)
        if self.about and kind is ToolCallRecord:
            made = _less_those_made_again(made, (self.about.placed.path_in(self.top), self.about.placed.call))
        return found + [call for _, call in made]

    def own_calls(self, *, recorded: bool) -> GrowingList[tuple[Callers, ToolCallRecord]]:
        """The tool calls under the run itself, in no order. With `recorded`, those known even if others are not."""
        if self.about:
            return GrowingList(self._of_this_turn(ToolCallRecord, self.run.record, recorded=recorded))
        return self.run.tool_calls(recorded=recorded)

    def other_calls(self, *, recorded: bool) -> list[ToolCallRecord]:
        """The rest: those of earlier turns, and of other agents."""
        earlier = list(self.turns.calls if recorded else self._of_earlier_turns())
        if self.top is self.run.record:
            return earlier
        own = {(call.time, call.node) for _, call in self.own_calls(recorded=recorded)}
        found = self._of_this_turn(ToolCallRecord, self.top, recorded=recorded)
        return earlier + [call for _, call in found if (call.time, call.node) not in own]

    def _of_earlier_turns(self) -> list[ToolCallRecord]:
        if gap := self.turns_gap():
            raise UnknownValue(gap)
        unsure = (dataclasses.replace(call, name=_UnsureName(call.name)) for call in self.turns.unsure)
        return [*self.turns.calls, *unsure]

    def _of_this_turn(self, kind: type[_C], record: RunRecord, *, recorded: bool = False) -> list[tuple[Callers, _C]]:
        if self.about is None:
            run = self.run
            while run.record is not record and (above := run.parent()):
                run = RunAsOf(*above)
            return run.calls(kind, recorded=recorded)
        log, clock = self._log()
        tally = log.tools(record, clock) if kind is ToolCallRecord else log.models(record, clock)
        if tally.gap and not recorded:
            raise UnknownValue(tally.gap)
        found = (
            # A call of an earlier invocation has ended, whatever that machine's clock said.
            (path, as_it_stood(call, clock) if path[0].task.states is record.timeline else call)
            for path, call in tally.calls
            if not (isinstance(call, ModelCallRecord) and call.wrapper)
        )
        return cast(list[tuple[Callers, _C]], list(found))

    def _log(self) -> tuple[CallLog, int]:
        if self.about:
            if self.about.log.gap:
                raise UnknownValue(self.about.log.gap)
            return self.about.log, self.about.clock
        return self._rebuilt_log

    @cached_property
    def _rebuilt_log(self) -> tuple[CallLog, int]:
        """For a moment that is about no call, such as a budget's at the end."""
        log, is_over = CallLog(), self.run.outcome != RUNNING and self.top is self.run.record
        clock = 2**63 if is_over else self.run.time()
        for placed in sorted(calls_made_in(self.top), key=lambda placed: placed.call.time):
            if placed.call.time <= clock and not placed.call.refused:
                log.add(placed)
        return log, clock


def _less_those_made_again(made: list[tuple[Callers, Any]], judged: tuple[Callers, Any]) -> list[tuple[Callers, Any]]:
    """A call that paused is made again on the resume, and must not be taken for an earlier call of that tool."""
    paused: dict[tuple[object, ...], list[int]] = {}
    redone = set()
    is_listed = any(call is judged[1] for _, call in made)
    for at, (path, call) in enumerate(made if is_listed else [*made, judged]):
        same = paused.setdefault((call.name, call.id, path[-1].task.id), [])
        if same and made[same[0]][0][0] is not path[0]:
            redone.add(same.pop(0))
        if call.outcome == semconv.INTERRUPTED:
            same.append(at)
    return [entry for at, entry in enumerate(made) if at not in redone]
