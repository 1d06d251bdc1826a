"""Joins a run to the earlier runs of its thread, by their checkpoints' ids."""

import functools
import itertools
import weakref
from collections.abc import Callable

from otel_agents import _semconv as semconv
from otel_agents._record.earlier_turns import EarlierTurns
from otel_agents._record.history import finished_in, invocation, join, stopped_in_router
from otel_agents._record.moment import RunAsOf
from otel_agents._record.notes import ToolCallRecord
from otel_agents._record.run import History, RunRecord
from otel_agents._record.turns import from_own_record, with_input, with_turn
from otel_agents._spans.run_reader import TraceFormatError
from otel_agents._storage import StorageError
from otel_agents._storage.summary import RunFilter, RunSummary
from otel_agents._values.unknown import UnknownValue

# Limits of the searches for the previous run. It is nearly always the thread's latest, so a small search comes first.
_SEARCHES = (2, 200)
_MAX_CHAIN = 1000


class _Gap(Exception):
    """The previous run cannot be identified. The message says why."""


class Threads:
    def __init__(
        self, search: Callable[[int, RunFilter], list[RunSummary]], load: Callable[[RunSummary], RunRecord]
    ) -> None:
        self._search = search
        self._load = load
        self._previous: weakref.WeakKeyDictionary[RunRecord, RunRecord] = weakref.WeakKeyDictionary()
        #: By the thread, the last run whose earlier turns were worked out, so that its next turn need not go far back.
        self._latest_turns: dict[str | None, tuple[str, EarlierTurns]] = {}

    def joined(self, record: RunRecord) -> RunRecord:
        """Gives a history to the run and to each of its subgraphs that was resumed."""
        for member in record.family():
            if member.resumed and member.load_history is None:
                self._join(member)
            if member.resumed:
                member.load_resumed = functools.partial(self.earlier, member)
            if member.checkpoint_start and not member.checkpoint_ns:
                member.load_turns = functools.partial(self._turns, member)
                member.load_previous_turn = functools.partial(self._turn_before, member)
        return record

    def earlier(self, record: RunRecord) -> list[RunRecord]:
        try:
            return [self.joined(each) for each in self._chain(record)]
        except _Gap:
            return []

    def _turns(self, record: RunRecord) -> EarlierTurns:
        """From the stored turns that lead up to this one, and from the messages that the first of those began with."""
        known_id, turns = self._latest_turns.get(record.thread_id, ("", EarlierTurns()))
        requests = [record]
        while requests[-1].id != known_id:
            first = self._first_of_turn(requests[-1])
            if len(requests) == _MAX_CHAIN or (previous := self._previous_turn(first)) is None:
                turns = from_own_record(first)
                break
            requests.append(previous)
        for previous, each in itertools.pairwise(reversed(requests)):
            made = (call for _, call in RunAsOf(previous).calls(ToolCallRecord))
            turns = with_input(with_turn(turns, made), each)
        self._latest_turns[record.thread_id] = record.id, turns
        return turns

    def _turn_before(self, record: RunRecord) -> RunRecord | None:
        return self._previous_turn(self._first_of_turn(record))

    def _first_of_turn(self, record: RunRecord) -> RunRecord:
        return next(iter(self.earlier(record)), record)

    def _previous_turn(self, record: RunRecord) -> RunRecord | None:
        if record.resumed or record.checkpoint_start is None:
            return None
        try:
            found = self._find(record, lambda earlier: _is_turn_before(earlier, record))
        except _Gap as gap:
            raise UnknownValue(str(gap)) from gap
        if found and found.problems:
            raise UnknownValue(f"the earlier run {found.id} of the thread is incomplete")
        return found and self.joined(found)

    def _join(self, record: RunRecord) -> None:
        try:
            chain = [*self._chain(record), record]
        except _Gap as gap:
            history = History(gap=f"the run was resumed, and {gap}")
            record.load_history, record.missed_invocation = lambda: history, True
            return
        for count, (previous, each) in enumerate(itertools.pairwise(chain), 2):
            if each.load_history is None:
                _restore_notes(each, previous)
                # A run that paused again in the same step left no new checkpoint. Only its extra answer reveals it.
                each.missed_invocation = each.start_answers > previous.end_answers
                each.load_history = functools.partial(self._history, chain[:count])

    def _history(self, chain: list[RunRecord]) -> History:
        """What the thread did before the last run of the chain."""
        # An update_state between two runs makes a checkpoint of its own.
        parts = [
            invocation(self.joined(record), given_up=later.checkpoint_start != record.checkpoint_end)
            for record, later in itertools.pairwise(chain)
        ]
        return join(parts, calls_known=not any(record.missed_invocation for record in chain))

    def _chain(self, record: RunRecord) -> list[RunRecord]:
        chain: list[RunRecord] = []
        while record.resumed:
            if len(chain) == _MAX_CHAIN:
                raise _Gap(f"its thread has more than {_MAX_CHAIN} runs since its last input")
            if record not in self._previous:
                self._previous[record] = self._find_previous(record)
            chain.append(record := self._previous[record])
        return chain[::-1]

    def _find_previous(self, record: RunRecord) -> RunRecord:
        if record.thread_id is None or record.checkpoint_start is None:
            raise _Gap("it does not say from which checkpoint")
        if found := self._find(record, lambda earlier: _leads_to(earlier, record)):
            return found
        raise _Gap("the run that stopped at its checkpoint is not here, or more than one update_state lies between")

    def _find(self, record: RunRecord, is_wanted: Callable[[RunRecord], bool]) -> RunRecord | None:
        where = RunFilter(graph=record.graph, thread_id=record.thread_id, until=record.start_time, nested=True)
        try:
            for limit in _SEARCHES:
                for candidate in map(self._load, self._search(limit, where)):
                    if candidate.start_time < record.start_time and is_wanted(candidate):
                        return candidate
        except (StorageError, TraceFormatError) as error:
            raise _Gap(f"the earlier runs of its thread cannot be read: {error}") from error
        return None


def _is_turn_before(earlier: RunRecord, record: RunRecord) -> bool:
    if earlier.checkpoint_ns or earlier.checkpoint_end is None:
        return False
    # Saving the input and spreading it take a step number each. Only an update_state can take just one more.
    is_updated = not record.entrypoint and record.opening_step == _step_reached(earlier) + 3
    return earlier.checkpoint_end == record.checkpoint_start or is_updated


def _step_reached(record: RunRecord) -> int:
    return max((step.number for step in record.steps if step.committed), default=record.opening_step)


def _leads_to(earlier: RunRecord, record: RunRecord) -> bool:
    end = earlier.checkpoint_end
    if end is None or earlier.checkpoint_ns != record.checkpoint_ns:
        return False
    if end not in (record.checkpoint_start, record.checkpoint_parent):
        return False
    if earlier.problems:
        raise _Gap(f"the earlier run {earlier.id} is incomplete")
    # An update_state takes a step number of its own.
    extra = record.opening_step - _step_reached(earlier) - (end != record.checkpoint_start)
    if not 0 <= extra <= stopped_in_router(earlier):
        raise _Gap(f"its steps do not follow on from those of run {earlier.id}")
    return True


def _restore_notes(record: RunRecord, previous: RunRecord) -> None:
    """A task that finished before the pause is not run again, and what it reported is in the run before."""
    if not (record.steps and previous.steps) or previous.steps[-1].committed:
        return
    finished = finished_in(previous.steps[-1])
    for node in record.steps[0].attempts:
        if node.outcome == semconv.RESTORED and node.task.id and (earlier := finished.get(node.task.id)):
            node.restore_from(earlier)
