"""Decides, for each call of one run, whether it is answered from a recording, runs, or is a miss."""

import collections
import contextlib
import threading
from collections.abc import Collection, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from langgraph.errors import GraphBubbleUp
from langgraph.types import interrupt

from otel_agents import _semconv as semconv
from otel_agents._record.held_messages import with_held
from otel_agents._recording.context import calling_attempt
from otel_agents._recording.open_call import OpenCall
from otel_agents._recording.recorder import Recorder
from otel_agents._values.secrets import MASK
from otel_agents.testing._golden.case import Offline
from otel_agents.testing._golden.values import ValueBuilder
from otel_agents.testing._patching import set_to
from otel_agents.testing._playback import places
from otel_agents.testing._playback.draft import described
from otel_agents.testing._playback.matching import CallIndex, Key, LiveCall
from otel_agents.testing._playback.network import NetworkGuard
from otel_agents.testing._playback.recording import OWN_ID, RecordedAnswer, RecordedCall
from otel_agents.testing._playback.requests import MODEL_KINDS, RequestReader, kind_of
from otel_agents.testing._playback.texts import GENERATED_ID, with_texts
from otel_agents.testing._redactor import encoded


class Missed(GraphBubbleUp):
    """Ends a run that the recording cannot answer. As a GraphBubbleUp it passes retries and error handlers."""


class Miss(NamedTuple):
    message: str
    details: Sequence[str] = ()


@dataclass(frozen=True)
class PlaybackSource:
    """What the playbacks of one case share."""

    index: CallIndex
    options: Offline
    builder: ValueBuilder
    #: Without it, a call that is not in the index is made for real.
    offline: bool = True
    allowed_hosts: Collection[str] = ()
    #: Why the index has no calls at all, and why its tools' interrupts cannot be played back, if so.
    absent: str = ""
    stale_resume: str = ""

    def lets_run(self, call: RecordedCall) -> bool:
        return call.kind == "tool" and self.options.tools.get(call.name, "run" if call.runs else "") == "run"


@dataclass
class ChosenCall:
    """A recorded call, chosen to answer a live one."""

    playback: "Playback"
    opened: OpenCall
    call: RecordedCall
    #: The calls that it made itself.
    inner: list["ChosenCall"] = field(default_factory=list)

    @property
    def answer(self) -> RecordedAnswer:
        return self.call.answer

    def build(self, doc: Any, functions: Sequence[Any] = ()) -> Any:
        """The Python value, with this run's own ids in it."""
        ids = self.playback.ids

        def own(text: str) -> str:
            if text == OWN_ID:
                return getattr(self.opened.call, "id", None) or text
            return GENERATED_ID.sub(lambda found: ids.get(found[0], found[0]), text) if ids else text

        builder = self.playback.source.builder.including(functions)
        return builder.build(with_held(self.opened.attempt.node.task, with_texts(doc, own)))

    def miss(self, why: str) -> NoReturn:
        self.playback.miss(f"{described(self.call)} cannot be played back: {why}")


class Playback:
    def __init__(self, source: PlaybackSource) -> None:
        self.source = source
        self.misses: list[Miss] = []
        #: The rules that had been violated before the first miss, while the run still followed the recording.
        self.violated_before: set[str] = set()
        #: The positions in the index of the calls that have been answered.
        self.used: set[int] = set()
        self.tools_run: set[str] = set()
        self.asked_a_model = False
        #: The name that a model had when it was recorded, by the name that it has now.
        self.other_models: dict[str, str] = {}
        #: This run's generated ids, by those that the recording has in their places.
        self.ids: dict[str, str] = {}
        self.recorders: set[Recorder] = set()
        self._lock = threading.RLock()
        self._requests = RequestReader(encoded)
        self._comparer = source.index.comparer()
        # By task, caller and request: the positions of the answers that each invocation was given.
        self._given: dict[tuple[str, str, Key], dict[Recorder, list[int]]] = collections.defaultdict(dict)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        with set_to(_own, self), contextlib.ExitStack() as stack:
            if self.source.offline:
                _offline.append(self)
                stack.callback(_offline.remove, self)
                stack.enter_context(NetworkGuard(self.source.allowed_hosts, self._refused).active())
            yield

    def stop_if_missed(self) -> None:
        if self.misses:
            raise Missed(self.misses[0].message)

    def miss(self, message: str, details: Sequence[str] = ()) -> NoReturn:
        self._note(Miss(message, details))
        raise Missed(message)

    def _note(self, miss: Miss) -> None:
        with self._lock:
            if not self.misses:
                verdicts = (verdict for recorder in self.recorders.copy() for verdict in recorder.record.verdicts[:])
                self.violated_before = {it.invariant for it in verdicts if it.verdict == semconv.VERDICT_VIOLATED}
            if miss not in self.misses:
                self.misses.append(miss)

    def _refused(self, address: str) -> None:
        attempt = calling_attempt()
        who = places.of_live_node(attempt.recorder, attempt.node).by if attempt else "the app"
        cure = f"No recorded call stands for it. Stub the node, or let it through with --allow-host {address}"
        self._note(Miss(f"{who} tried to connect to {address}, which was refused offline", [cure]))

    @property
    def used_calls(self) -> list[RecordedCall]:
        return [self.source.index.calls[at] for at in sorted(self.used)]

    @property
    def masked(self) -> list[RecordedCall]:
        """The calls whose answers were given with a mask in place of a secret."""
        return [call for call in self.used_calls if not call.runs and MASK in repr(call.answer)]

    def choose_for(self, opened: OpenCall) -> ChosenCall | None:
        """None if the call is to be made for real."""
        attempt, call = opened.attempt, opened.call
        place = places.of_call(places.of_live_node(attempt.recorder, attempt.node), attempt.node, call)
        with self._lock:
            live = LiveCall(place, kind_of(call), call.name, self._requests.read(call))
        self.asked_a_model |= live.kind == "model"
        chosen = self._choose(opened, live)
        if chosen is None and live.kind == "tool":
            self.tools_run.add(live.name)
        return chosen

    def _choose(self, opened: OpenCall, live: LiveCall) -> ChosenCall | None:
        index = self.source.index
        choice = self.source.options.tools.get(live.name) if live.kind == "tool" else None
        with self._lock:
            key = self._comparer.key(live.request)
            equal = index.equal_to(live, key)
            at = self._next(opened, live, key, equal)
        always_runs = (own := index.of_caller(live)) and all(index.calls[each].runs for each in own)
        if choice == "run" or (choice is None and (always_runs or (at is not None and index.calls[at].runs))):
            return None
        if at is None:
            return self._unanswered(opened, live, key, equal)
        try:
            return self._use(opened, live, index.calls, at)
        except GraphBubbleUp:  # it has paused, and is answered when it is made again
            with self._lock:
                self.used.discard(at)
            raise

    def _next(self, opened: OpenCall, live: LiveCall, key: Key, equal: list[int]) -> int | None:
        recorder, given = opened.attempt.recorder, self._given[opened.attempt.node.task.id, live.place.by, key]
        at = self.source.index.choose(equal, live, self.used)
        own = given.setdefault(recorder, [])
        if at is None and len(given) > 1:
            # The task was resumed more often than when it was recorded, and gets what it got the last time.
            before = [each for each in list(given.values())[-2] if each not in own]
            at = self.source.index.choose(sorted(before), live, ())
        if at is not None:
            own.append(at)
            self.used.add(at)
        return at

    def _use(self, opened: OpenCall, live: LiveCall, calls: Sequence[RecordedCall], at: int) -> ChosenCall:
        call = calls[at]
        chosen = ChosenCall(self, opened, call, self._inner(opened, calls, at))
        with self._lock:
            if live.kind in MODEL_KINDS and live.name != call.name:
                self.other_models[live.name] = call.name
            recorded, own = (self._comparer.generated_ids(each.request) for each in (call, live))
            if len(recorded) == len(own):
                self.ids.update(zip(recorded, own, strict=True))
        for question in call.asks:
            interrupt(chosen.build(question))
        if why := call.missing or (call.asks and self.source.stale_resume):
            chosen.miss(why)
        return chosen

    def _inner(self, opened: OpenCall, calls: Sequence[RecordedCall], at: int) -> list[ChosenCall]:
        """The calls that are listed after this one and were made right inside it."""
        path, found = f"{calls[at].by}/{calls[at].name}", []
        for later in range(at + 1, len(calls)):
            if not f"{calls[later].by}/".startswith(f"{path}/"):
                break
            if calls is self.source.index.calls:
                self.used.add(later)
            if calls[later].by == path:
                found.append(ChosenCall(self, opened, calls[later], self._inner(opened, calls, later)))
        return found

    def _unanswered(self, opened: OpenCall, live: LiveCall, key: Key, equal: list[int]) -> ChosenCall | None:
        if not self.source.offline:
            return None
        index = self.source.index
        what = described(RecordedCall(by=live.place.by, kind=live.kind, name=live.name, request={}))
        if any(at not in self.used for at in equal) and not any(
            places.is_on_branch(index.calls[at].branch, live.place.branch) for at in equal
        ):
            self.miss(
                f"{what} was recorded on several parallel branches with different answers, and this is none of them"
            )
        if equal:
            self.miss(f"{what} is made more often than it was recorded with this request")
        with self._lock:
            nearest = index.nearest(live, key, self.used)
        if nearest is None:
            self.miss(f"{what} is not in the recording{self.source.absent and f': {self.source.absent}'}")
        near = index.calls[nearest]
        if not (lines := self._comparer.difference(near.request, live.request)):
            self.miss(f"{what} is not in the recording, which has this request only from {near.by}")
        whose = "" if near.by == live.place.by else f", which {near.by} made"
        cure = "If the change is meant, run `replay --record`. If the text varies by itself, list it in offline.ignore."
        self.miss(f"{what} differs from the nearest recorded request{whose}", [*lines, cure])


_own: ContextVar[Playback | None] = ContextVar("otel_agents_playback", default=None)
_offline: list[Playback] = []


def current_playback() -> Playback | None:
    """A thread with no context of ours may have been started by a node, so it is held to an offline run too."""
    return _own.get() or next(reversed(_offline), None)
