"""Says how the event that a search has found differs from the good run's, and what may still be doubted."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from otel_agents._record.notes import Call
from otel_agents._record.run import NodeRunRecord
from otel_agents._values.document import MISSING
from otel_agents._values.render import told_apart
from otel_agents.testing._playback import places
from otel_agents.testing._playback.capture import RunCalls
from otel_agents.testing._playback.recording import RecordedCall
from otel_agents.testing._recorded_run import invocations
from otel_agents.testing._redactor import RunRedactor
from otel_agents.testing._replay.answers import acts_otherwise, figures, follows_its_request, gist, is_known_whole
from otel_agents.testing._replay.first_cause import Cause, Rerun
from otel_agents.testing._replay.good_run import GoodRun, encoder_for, nested_visits, owner_of
from otel_agents.testing._replay.visit_changes import MAX_CHANGES, changes, difference_lines
from otel_agents.testing._replay.visits import saved_visits
from otel_agents.testing._replay.writes import SavedVisit
from otel_agents.testing._task import ControlledTask

_MAX_LENGTH = 100
_END_OF_HELD = re.compile(r"\.0\.\$held\.2\b")
_UNPINNED = "{} ran before that, and the good run has no writes that could stand in for it"


@dataclass
class Explanation:
    owner: str
    #: The call that changed, such as "model call 2" or "call of stock". Empty if it was no call.
    call: str
    lines: list[str]
    doubt: str
    #: Whom to look at before the owner: one that ran earlier, and that the good run did not have.
    suspect: str = ""


class CauseExplainer:
    def __init__(self, good: GoodRun, rerun: Rerun) -> None:
        assert rerun.case_run.run
        self._good, self._playback, self._run = good, rerun.playback, rerun.case_run.run
        self._calls = {id(item.what): call for item, call, _ in RunCalls(self._run).calls()}
        self._comparer = good.index.comparer()

    def explain(self, cause: Cause) -> Explanation:
        assert cause.at is not None
        owner = self._good.events[cause.at].owner
        unpinned = self._unpinned_before(cause.at)
        doubt = cause.doubt or (_UNPINNED.format(", ".join(sorted(unpinned))) if unpinned else "")
        doubt = doubt or self._doubt_of_assumed(cause, owner)
        at = self._in_place_of(cause.at)
        # Offline, the search stops at the first answer that is worded otherwise. A later one may say more.
        if cause.assumed and (later := self._first_to_act_otherwise(at)) is not None:
            at = later if self._good.events[later].owner == owner else at
        found = self._explanation(at, doubt)
        found.suspect = next((name for name, is_new in unpinned.items() if is_new), "")
        if not (found.lines or doubt):
            found.doubt = "nothing that was saved has changed at the point where the failure begins"
        return found

    def likeliest(self, doubt: str) -> Explanation | None:
        """Where to look first, if no cause is known: at the first change that is more than wording, or else any."""
        reworded = (at for at in sorted(self._playback.reached) if self._answers_otherwise(at))
        at = self._first_to_act_otherwise(0)
        at = next(reworded, None) if at is None else at
        return None if at is None else self._explanation(at, doubt)

    def _explanation(self, at: int, doubt: str) -> Explanation:
        lines = list(map(RunRedactor(self._run).text, self._lines(at)))
        return Explanation(self._good.events[at].owner, self._name(at), lines, doubt)

    def _in_place_of(self, at: int) -> int:
        """A visit can fail a rule through a call's arguments alone, which pinning the call's answer does not undo."""
        if self._good.events[at].kind != "visit" or self._changes_of_visit(at) != []:
            return at
        inside = (each for each, event in enumerate(self._good.events) if event.within == at)
        return next((each for each in inside if self.has_other_request(each)), at)

    def _answers_otherwise(self, at: int) -> bool:
        pair = self._pair(at)
        return pair is not None and not pair[0].runs and gist(pair[0].answer) != gist(pair[1].answer)

    def _first_to_act_otherwise(self, start: int) -> int | None:
        return next((at for at in sorted(self._playback.reached) if at >= start and self._acts_otherwise(at)), None)

    def _acts_otherwise(self, at: int) -> bool:
        if pair := self._pair(at):
            return not pair[0].runs and acts_otherwise(*pair)
        event, own = self._good.events[at], self._playback.reached[at]
        if event.kind == "input":
            return bool(event.input and own) and figures(event.input) != figures(own)
        was, now = self._good.writes.visit_of(event), self._visit(at)
        return bool(was and now and figures([was.update, was.output]) != figures([now.update, now.output]))

    def has_other_request(self, at: int) -> bool:
        pair = self._pair(at)
        return pair is not None and not self._comparer.same(pair[0].request, pair[1].request)

    def _pair(self, at: int) -> tuple[RecordedCall, RecordedCall] | None:
        was, now = self._good.call_of(at), self._calls.get(id(self._playback.reached.get(at)))
        return (was, now) if was and now else None

    def _name(self, at: int) -> str:
        if (call := self._good.call_of(at)) is None:
            return ""
        owner = self._good.events[at].owner
        alike = [
            each
            for each, event in enumerate(self._good.events)
            if event.owner == owner
            and (it := self._good.call_of(each))
            and (it.kind, it.name) == (call.kind, call.name)
        ]
        which = f" {alike.index(at) + 1} of {len(alike)}" if len(alike) > 1 else ""
        return f"model call{which}" if call.kind == "model" else f"call{which} {'to' if which else 'of'} {call.name}"

    def _lines(self, at: int) -> Iterator[str]:
        event, own = self._good.events[at], self._playback.reached.get(at)
        if own is None:
            yield f"{event.owner} no longer makes its {name}" if (name := self._name(at)) else f"{event.by} did not run"
        elif event.kind == "input":
            assert isinstance(own, list)
            lines = list(difference_lines(event.input[0], own[0], "input")) if event.input and own else []
            lines = [_END_OF_HELD.sub(": the number of messages", line) for line in lines]
            yield from (f"{event.owner} gives {event.by} another input: {line}" for line in lines[:MAX_CHANGES])
        elif pair := self._pair(at):
            was, now = pair
            if event.by == event.owner and event.within is not None:  # a node of the top graph, with no agent's name
                yield from self._changes_of_visit(event.within) or ()
            start = f"{event.owner}: its {self._name(at)}"
            if gist(was.answer) != gist(now.answer):
                old, new = told_apart(gist(was.answer), gist(now.answer), _MAX_LENGTH)
                yield f"{start} gave {old}, and now gives {new}"
            if self.has_other_request(at):
                yield f"{start} has another request"
                yield from (f"  {line}" for line in self._comparer.difference(was.request, now.request))
        elif event.kind == "visit":
            yield from [f"{event.by} did not finish"] if (found := self._changes_of_visit(at)) is None else found

    @functools.cached_property
    def _visits(self) -> dict[str, SavedVisit | None]:
        records, encode = invocations(self._run), encoder_for(self._run)
        return {node.task.id: visit for node, visit in saved_visits(records, encode)} | nested_visits(records, encode)

    def _visit(self, at: int) -> SavedVisit | None:
        task = self._playback.reached.get(at)
        return self._visits.get(task.record.id) if isinstance(task, ControlledTask) else None

    def _changes_of_visit(self, at: int) -> list[str] | None:
        event = self._good.events[at]
        was, now = self._good.writes.visit_of(event), self._visit(at)
        who = event.by if event.by == event.owner else f"{event.owner}, in its node {event.by.rpartition('/')[2]}"
        return [f"{who}: {line}" for line in changes(was, now)[:MAX_CHANGES]] if was and now else None

    def _unpinned_before(self, at: int) -> dict[str, bool]:
        """Who could not be pinned, and so may have changed what the event was given. True for one that is new."""
        owner, own = self._good.events[at].owner, self._playback.reached.get(at)
        if (pair := self._pair(at)) and is_known_whole(pair[0].request) and not self.has_other_request(at):
            return {}
        node = own.attempt if isinstance(own, ControlledTask) else None
        start = own.time if isinstance(own, Call) else node.start_time if node else float("inf")
        owners: dict[str, bool] = {}
        paired = set(map(id, self._playback.reached.values()))
        for task in self._playback.unpinnable:
            if (earlier := task.attempt) and _has_written(earlier) and 0 < earlier.end_time <= start:
                name = owner_of(earlier, task.recorder.record, places.of_live_node(task.recorder, earlier).by)
                owners[name] = owners.get(name, False) or id(task) not in paired
        if isinstance(own, Call):
            inputs = (event for event in self._good.events[:at] if event.kind == "input" and not event.input)
            owners = {it.owner: False for it in inputs if self._good.events[at].by.startswith(f"{it.by}/")} | owners
        return {name: is_new for name, is_new in owners.items() if name != owner}

    def _doubt_of_assumed(self, cause: Cause, owner: str) -> str:
        """An assumed answer hides a change in its model or tool. That shows only in the run that failed."""
        if cause.at in cause.assumed:
            return "the recording has no answer for the request that it gets in the good run"
        unexplained = (at for at in cause.assumed if (pair := self._pair(at)) and not follows_its_request(*pair))
        others = ", ".join(sorted({self._good.events[at].owner for at in unexplained} - {owner}))
        return others and f"the answers of {others} changed too, and only a live run can show whether that matters"


def _has_written(node: NodeRunRecord) -> bool:
    return node.completed and bool(node.written_keys or node.output is not MISSING)
