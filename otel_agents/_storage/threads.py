"""Joins a run to the earlier runs of its thread, by their checkpoints' ids."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

from otel_agents import _semconv as semconv
from otel_agents._record.earlier_turns import EarlierTurns
from otel_agents._record.history import extended, finished_in, invocation, join, shrink, stopped_in_router
from otel_agents._record.moment import RunAsOf
from otel_agents._record.notes import ToolCallRecord
from otel_agents._record.run import History, NodeRunRecord, RunRecord
from otel_agents._record.shared_values import SharedValues
from otel_agents._record.turns import from_own_record, with_input, with_turn
from otel_agents._spans.run_reader import TraceFormatError
from otel_agents._storage import StorageError
from otel_agents._storage.summary import RunFilter, RunSummary
from otel_agents._values.unknown import UnknownValue

# Limits of the searches for the previous run. It is nearly always the thread's latest, so a small search comes first.
_SEARCHES = (2, 200)
_MAX_TURNS = 1000
_MAX_CHAINS = 128


class _Gap(Exception):
    """The previous run cannot be identified. The message says why."""


@dataclass(slots=True, eq=False)
class _Link:
    """A run, in a chain of resumes."""

    record: RunRecord
    previous: "_Link | None" = None
    #: The run that had the fresh input, if that is an earlier one.
    first: RunRecord | None = None
    #: Why the chain does not reach back to a fresh input, if it does not.
    gap: str | None = None
    #: What the thread did before this run, once that is needed.
    history: History | None = None


@dataclass
class _Chain:
    """The runs since one fresh input that have been read, so that each is read once, however many follow it."""

    links: dict[tuple[str, str], _Link] = field(default_factory=dict)
    values: SharedValues = field(default_factory=SharedValues)


class Threads:
    def __init__(
        self, search: Callable[[int, RunFilter], list[RunSummary]], load: Callable[[RunSummary], RunRecord]
    ) -> None:
        self._search = search
        self._load = load
        #: The latest chain of each thread, graph and subgraph, with the one that was used last at the end.
        self._chains: dict[tuple[object, ...], _Chain] = {}
        #: By the thread, the last run whose earlier turns were worked out, so that its next turn need not go far back.
        self._latest_turns: dict[str | None, tuple[str, EarlierTurns]] = {}

    def joined(self, record: RunRecord) -> RunRecord:
        """Gives a history to the run and to each of its subgraphs that was resumed."""
        for member in record.family():
            if member.resumed and member.load_history is None:
                member.load_history = functools.partial(self._history, member)
                # Most rules want no history, but what these runs hold themselves depends on the ones before.
                if member.nested or _restored(member):
                    self._join(member)
            if member.resumed:
                member.load_resumed = functools.partial(self.earlier, member)
            if member.checkpoint_start and not member.checkpoint_ns:
                member.load_turns = functools.partial(self._turns, member)
                member.load_previous_turn = functools.partial(self._turn_before, member)
        return record

    def earlier(self, record: RunRecord) -> list[RunRecord]:
        link, found = self._link(record), []
        while not link.gap and link.previous:
            link = link.previous
            found.append(self.joined(link.record))
        return found[::-1]

    def _turns(self, record: RunRecord) -> EarlierTurns:
        """From the stored turns that lead up to this one, and from the messages that the first of those began with."""
        known_id, turns = self._latest_turns.get(record.thread_id, ("", EarlierTurns()))
        requests = [record]
        while requests[-1].id != known_id:
            first = self._first_of_turn(requests[-1])
            if len(requests) == _MAX_TURNS or (previous := self._previous_turn(first)) is None:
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
        link = self._link(record)
        return self.joined(link.first) if link.first and not link.gap else record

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

    def _join(self, record: RunRecord) -> _Link:
        link = self._link(record)
        _complete_from_previous(record, link)
        return link

    def _history(self, record: RunRecord) -> History:
        link = last = self._join(record)
        if last.gap:
            return History(gap=f"the run was resumed, and {last.gap}")
        unread = []
        while link.previous and link.history is None:
            unread.append((link.previous, link))
            link = link.previous
        for previous, link in reversed(unread):
            # An update_state between two runs makes a checkpoint of its own.
            given_up = link.record.checkpoint_start != previous.record.checkpoint_end
            parts = [invocation(self.joined(previous.record), given_up=given_up)]
            before, known = previous.history, not link.record.missed_invocation
            link.history = extended(before, parts, calls_known=known) if before else join(parts, calls_known=known)
        assert last.history is not None
        return last.history

    def _link(self, record: RunRecord) -> _Link:
        """Reads back to a run that is known already, or that had a fresh input."""
        if not record.resumed:
            return _Link(record)
        key = record.thread_id, record.graph, record.checkpoint_ns
        chain, new = self._chains.pop(key, None) or _Chain(), list[_Link]()
        while (known := chain.links.get((record.trace_id, record.id))) is None:
            new.append(_Link(record))
            shrink(record, chain.values)
            if not record.resumed:
                chain.links.clear()
                break
            try:
                record = self._find_previous(record)
            except _Gap as gap:
                new[-1].gap = str(gap)
                break
        for link in reversed(new):
            if known:
                link.previous, link.first, link.gap = known, known.first or known.record, known.gap
            _complete_from_previous(link.record, link)
            known = chain.links[link.record.trace_id, link.record.id] = link
        self._chains[key] = chain
        for oldest in list(self._chains)[:-_MAX_CHAINS]:
            self._chains.pop(oldest, None)
        assert known is not None
        return known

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


def _restored(record: RunRecord) -> list[NodeRunRecord]:
    return [node for step in record.steps[:1] for node in step.attempts if node.outcome == semconv.RESTORED]


def _complete_from_previous(record: RunRecord, link: _Link) -> None:
    """Fills in what only the previous run shows. `link.record` is the same run, but may have been read separately."""
    if link.gap or link.previous is None:
        record.missed_invocation = bool(link.gap)
        return
    previous = link.previous.record
    # A run that paused again in the same step left no new checkpoint. Only its extra answer reveals it.
    record.missed_invocation = record.start_answers > previous.end_answers
    # A task that finished before the pause is not run again, and what it reported is in the run before.
    if previous.steps and not previous.steps[-1].committed:
        finished = finished_in(previous.steps[-1])
        for node in _restored(record):
            if node.task.id and (earlier := finished.get(node.task.id)):
                node.restore_from(earlier)
