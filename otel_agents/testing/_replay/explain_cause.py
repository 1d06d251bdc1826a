"""Says how the event that a search has found differs from the good run's, and what may still be doubted."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from otel_agents._record.notes import Call
from otel_agents._record.run import NodeRunRecord
from otel_agents._values.document import MISSING
from otel_agents._values.render import brief, told_apart
from otel_agents.testing._playback import places
from otel_agents.testing._playback.capture import RunCalls
from otel_agents.testing._playback.matching import parts_of
from otel_agents.testing._playback.recording import RecordedAnswer, RecordedCall
from otel_agents.testing._playback.texts import GENERATED_ID
from otel_agents.testing._recorded_run import invocations
from otel_agents.testing._redactor import RunRedactor
from otel_agents.testing._replay.first_cause import Cause, Rerun
from otel_agents.testing._replay.good_run import encoder_for, nested_visits, owner_of
from otel_agents.testing._replay.pinning import GoodRun
from otel_agents.testing._replay.visit_changes import MAX_CHANGES, changes, described
from otel_agents.testing._replay.visits import saved_visits
from otel_agents.testing._task import ControlledTask

_MAX_LENGTH = 100


@dataclass
class Explanation:
    owner: str
    #: The call that changed, such as "model call 2" or "call of stock". Empty if it was no call.
    call: str
    lines: list[str]
    doubt: str


class CauseExplainer:
    def __init__(self, good: GoodRun, rerun: Rerun) -> None:
        assert rerun.case_run.run
        self._good, self._playback, self._run = good, rerun.playback, rerun.case_run.run
        self._calls = {id(item.what): (item, call) for item, call, _ in RunCalls(self._run).calls()}
        self._comparer = good.index.comparer()

    def explain(self, cause: Cause) -> Explanation:
        assert cause.at is not None
        event, own = self._good.events[cause.at], self._playback.reached.get(cause.at)
        lines = list(map(RunRedactor(self._run).text, self._lines(cause.at)))
        doubt = cause.doubt or self._unpinned_before(event.owner, own, self.has_other_request(cause.at))
        if cause.assumed and not doubt and (others := sorted(self._said_something_new(cause.at) - {event.owner})):
            doubt = f"{', '.join(others)} also said something new after that, which only a live run can rule out"
        return Explanation(event.owner, self._name(cause.at), lines, doubt)

    def first_difference(self) -> int | None:
        """The first call whose answer is not the good run's."""
        pairs = ((at, pair) for at in sorted(self._playback.reached) if (pair := self._pair(at)))
        return next((at for at, (was, now) in pairs if not was.runs and _gist(was.answer) != _gist(now.answer)), None)

    def has_other_request(self, at: int) -> bool:
        pair = self._pair(at)
        return pair is not None and not self._comparer.same(pair[0].request, pair[1].request)

    def _was(self, at: int) -> RecordedCall | None:
        event = self._good.events[at]
        return self._good.calls[event.at] if event.kind == "call" and event.at is not None else None

    def _pair(self, at: int) -> tuple[RecordedCall, RecordedCall] | None:
        was, now = self._was(at), self._calls.get(id(self._playback.reached.get(at)))
        return (was, now[1]) if was and now else None

    def _name(self, at: int) -> str:
        if (call := self._was(at)) is None:
            return ""
        owner = self._good.events[at].owner
        alike = [
            each
            for each, event in enumerate(self._good.events)
            if event.owner == owner and (it := self._was(each)) and (it.kind, it.name) == (call.kind, call.name)
        ]
        what = "model call" if call.kind == "model" else f"call of {call.name}"
        return f"{what} {alike.index(at) + 1} of {len(alike)}" if len(alike) > 1 else what

    def _lines(self, at: int) -> Iterator[str]:
        event, own = self._good.events[at], self._playback.reached.get(at)
        if own is None:
            yield f"{event.owner} no longer makes its {name}" if (name := self._name(at)) else f"{event.by} did not run"
        elif event.kind == "input":
            assert isinstance(own, list)
            lines = list(described(event.input[0], own[0], "input")) if event.input and own else []
            yield from (f"{event.owner} gives {event.by} another input: {line}" for line in lines[:MAX_CHANGES])
        elif pair := self._pair(at):
            was, now = pair
            if event.by == event.owner and event.within is not None:  # a node of the top graph, with no agent's name
                yield from self._changes_of_visit(event.within) or ()
            start = f"{event.owner}: its {self._name(at)}"
            if _gist(was.answer) != _gist(now.answer):
                old, new = told_apart(_gist(was.answer), _gist(now.answer), _MAX_LENGTH)
                yield f"{start} gave {old}, and now gives {new}"
            if self.has_other_request(at):
                yield f"{start} has another request, although all before it is as in the good run"
                yield from (f"  {line}" for line in self._comparer.difference(was.request, now.request))
        elif event.kind == "visit":
            yield from [f"{event.by} did not finish"] if (found := self._changes_of_visit(at)) is None else found

    def _changes_of_visit(self, at: int) -> list[str] | None:
        event, task = self._good.events[at], self._playback.reached.get(at)
        records, encode = invocations(self._run), encoder_for(self._run)
        visits = {node.task.id: visit for node, visit in saved_visits(records, encode)} | nested_visits(records, encode)
        was, now = self._good.writes.visit_of(event), isinstance(task, ControlledTask) and visits.get(task.record.id)
        return [f"{event.by}: {line}" for line in changes(was, now)[:MAX_CHANGES]] if was and now else None

    def _unpinned_before(self, owner: str, own: object, has_other_request: bool) -> str:
        """A node that could not be pinned may have changed what the event was given."""
        if isinstance(own, Call) and not has_other_request:
            return ""
        node = own.attempt if isinstance(own, ControlledTask) else None
        start = own.time if isinstance(own, Call) else node.start_time if node else float("inf")
        owners = set()
        for task in self._playback.unpinnable:
            if (earlier := task.attempt) and _has_written(earlier) and 0 < earlier.end_time <= start:
                owners.add(owner_of(earlier, task.recorder.record, places.of_live_node(task.recorder, earlier).by))
        others = ", ".join(sorted(owners - {owner}))
        return others and f"{others} ran before that, and the good run has no writes that could stand in for it"

    def _said_something_new(self, at: int) -> set[str]:
        """Those whose later answers have changed, by more than words that are also new in their requests."""
        events, found = self._good.events, set()
        pinned = {id(own) for each, own in self._playback.reached.items() if each <= at}
        for item, now in self._calls.values():
            if now.kind != "model" or id(item.what) in pinned:
                continue
            before = [call for call in self._good.calls if (call.by, call.kind) == (now.by, "model")]
            said = [_words(_gist(call.answer)) for call in before]
            parts = {id(part): part for call in before for _, part in parts_of(call.request)}
            new = (words := _words(_gist(now.answer))).difference(*said)
            if words not in said and not (new and new <= _words(now.request) - _words(list(parts.values()))):
                known = (event.owner for event in events if event.kind == "call" and event.by == now.by)
                found.add(next(known, None) or owner_of(item.node, item.record, now.by))
        return found


def _has_written(node: NodeRunRecord) -> bool:
    return node.completed and bool(node.written_keys or node.output is not MISSING)


def _gist(answer: RecordedAnswer) -> Any:
    """An answer less its ids and metadata."""
    if answer.error:
        return f"<{answer.error.classes[0].rpartition('.')[2]}: {answer.error.message}>"
    if not answer.replies:
        found = answer.texts or answer.documents or answer.vectors or answer.result
        return json.loads(GENERATED_ID.sub("<id>", json.dumps(found)))
    reply = answer.replies[0]
    content = reply.get("content")
    blocks = content if isinstance(content, list) else [content]
    text = "".join(each.get("text", "") if isinstance(each, dict) else str(each or "") for each in blocks)
    calls = [*reply.get("tool_calls", ()), *reply.get("invalid_tool_calls", ())]
    shown = [f"{call.get('name')}({brief(call.get('args'), 10**6, python=True)})" for call in calls]
    return GENERATED_ID.sub("<id>", " ".join(filter(None, [text, *shown])))


def _words(doc: Any) -> set[str]:
    return set(re.findall(r"[^\W_]+", json.dumps(doc, ensure_ascii=False).replace("\\n", " ").lower()))
