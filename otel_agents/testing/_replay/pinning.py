"""Runs a case with some events of a good run *pinned*: they happen as they did then, whatever today's code would do."""

import contextlib
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from langgraph.errors import GraphBubbleUp
from langgraph.pregel import Pregel
from langgraph.types import Command

from otel_agents import _semconv as semconv
from otel_agents._adapters.patches import Patch, PatchSet
from otel_agents._record.held_messages import with_held
from otel_agents._record.labels import UNNAMED
from otel_agents._record.notes import Call
from otel_agents._record.run import ENTRY, NodeRunRecord
from otel_agents._recording.context import calling_attempt
from otel_agents._recording.open_call import OpenCall, enclosing_number
from otel_agents._values.compare import differences
from otel_agents._values.freeze import freeze
from otel_agents.invariants._evaluate import is_evaluating
from otel_agents.testing._golden.values import BadValue
from otel_agents.testing._patching import patched
from otel_agents.testing._playback import places
from otel_agents.testing._playback.matching import Key, LiveCall, caller_of
from otel_agents.testing._playback.playback import ChosenCall, Playback, PlaybackSource, current_playback
from otel_agents.testing._playback.requests import Request
from otel_agents.testing._redactor import encoded
from otel_agents.testing._replay.good_run import GoodRun, input_of
from otel_agents.testing._replay.visits import can_repeat, repeat_visit, takes_writes
from otel_agents.testing._task import ControlledTask


class PinnedPlayback(Playback):
    """Pairs each visit, call and input of a run with an event of the good run. What is not pinned is live."""

    def __init__(self, source: PlaybackSource, good: GoodRun, pinned: Collection[int]) -> None:
        super().__init__(source)
        self.good, self._pinned = good, pinned
        #: What this run has for each event: a task, a call, or the list that holds an input.
        self.reached: dict[int, ControlledTask | Call | list[Any]] = {}
        #: The tasks whose own code ran although the good run has no event for them, or one that cannot be repeated.
        self.unpinnable: list[ControlledTask] = []
        #: Whether a model was really called.
        self.asked_live = False
        #: The events whose requests an offline run's recording lacks, so that their answers had to be assumed.
        self.assumed: set[int] = set()
        self._events_of_tasks: dict[str, int | None] = {}
        self._good_comparer = good.index.comparer()

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        with patched(_input_patches), super().active():
            yield

    def stand_in_for(self, task: ControlledTask) -> Callable[[Any], Any] | None:
        if (node := task.attempt) is None:
            return None
        with self._lock:
            if task.record.id not in self._events_of_tasks:
                place = places.of_live_node(task.recorder, node)
                within = self._event_around(node.caller or task.recorder.record.calling_node)
                self._events_of_tasks[task.record.id] = self._claim(within, "visit", place.by, place.branch, task)
        at = self._events_of_tasks[task.record.id]
        if at is not None and at not in self._pinned:
            return None
        saved, builder = None if at is None else self.good.writes.visit_of(self.good.events[at]), self.good.builder
        builder = builder.of_graph(task.recorder.record.live_graph)
        if saved and takes_writes(task) and can_repeat(saved, builder):
            return lambda _: repeat_visit(saved, task, builder, self.good.nodes)
        self.unpinnable.append(task)
        return None

    def _event_around(self, node: NodeRunRecord | None) -> int | None:
        """-1 for a task that the good run did not have."""
        if node is None:
            return None
        if node.task.kind == ENTRY:
            return next(iter(self.good.within[None, "visit", node.name]), -1)
        at = self._events_of_tasks.get(node.task.id)
        return -1 if at is None else at

    def _claim(
        self, within: int | None, kind: str, by: object, branch: Mapping[str, str], own: Any, key: Key | None = None
    ) -> int | None:
        """The first event that is left in that visit, of those most like this one."""

        def likeness(at: int) -> tuple[bool, int]:
            event = self.good.events[at]
            is_same = key is not None and event.at is not None and self.good.index.keys[event.at] == key
            return is_same, len(event.branch.items() & branch.items())

        def is_free(at: int) -> bool:
            """A call that paused is made again."""
            taken = self.reached.get(at)
            return taken is None or (isinstance(taken, Call) and taken.outcome == semconv.INTERRUPTED)

        left = filter(is_free, self.good.within.get((within, kind, by), ()))
        if (at := max(left, key=likeness, default=None)) is not None:
            self.reached[at] = own
        return at

    def _choose(self, opened: OpenCall, live: LiveCall) -> ChosenCall | None:
        with self._lock:
            within, caller = self._event_around(opened.attempt.node), caller_of(live.place.by, live.kind, live.name)
            key = self._good_comparer.key(live.request)
            at = self._claim(within, "call", caller, live.place.branch, opened.call, key)
        try:
            chosen = self._as_in_good_run(opened, live, at) if at in self._pinned else None
            chosen = chosen or super()._choose(opened, live)
        except GraphBubbleUp:
            self.reached.pop(-1 if at is None else at, None)
            raise
        self.asked_live |= chosen is None and live.kind == "model"
        return chosen

    def _as_in_good_run(self, opened: OpenCall, live: LiveCall, at: int | None) -> ChosenCall | None:
        """A tool that holds an agent runs, so that the agent's own events decide."""
        position = None if at is None else self.good.events[at].at
        if position is None or self.good.calls[position].missing or self.good.calls[position].runs:
            return None
        return self._use(opened, live, self.good.calls, position)

    def _unanswered(self, opened: OpenCall, live: LiveCall, key: Key, equal: list[int]) -> ChosenCall | None:
        at = next((at for at, own in self.reached.copy().items() if own is opened.call), None)
        if self.source.offline and at is not None and (good := self.good.call_of(at)):
            if good.runs:
                return None
            is_as_before = self._good_comparer.same(good.request, live.request)
            if chosen := self._as_in_good_run(opened, live, at) if is_as_before else self._to_latest(opened, live):
                self.assumed.add(at)
                return chosen
        return super()._unanswered(opened, live, key, equal)

    def _to_latest(self, opened: OpenCall, live: LiveCall) -> ChosenCall | None:
        """Pinning makes a chat part old and part new. It gets the recorded reply to its latest messages."""
        index, latest = self.source.index, _latest_messages(live.request)
        with self._lock:
            found = [
                at
                for at in index.of_caller(live)
                if latest["messages"] and self._comparer.same(_latest_messages(index.calls[at].request), latest)
            ]
        return self._use(opened, live, index.calls, found[0]) if len(found) == 1 else None

    def input_for(self, graph: Any, given: Any) -> Any:
        """What a subgraph that is about to start gets as its input."""
        if (attempt := calling_attempt()) is None or given is None or isinstance(given, Command):
            return given
        node, inside = attempt.node, enclosing_number(attempt)
        place = places.inside_call(places.of_live_node(attempt.recorder, node), node, inside)
        place = places.with_graph(place, graph.name or UNNAMED)
        own = input_of(node, freeze(given), lambda doc, name: encoded(doc))
        with self._lock:
            at = self._claim(self._event_around(node), "input", place.by, place.branch, own)
        good = self.good.events[at].input if at is not None and at in self._pinned else []
        if good and own and any(differences(good, own, exact=False)):
            with contextlib.suppress(BadValue):
                return self.good.builder.of_graph(graph).build(with_held(node.task, good[0]))
        return given


def _latest_messages(request: Request) -> Request:
    """Those that came after the model last spoke."""
    messages = reversed(request.get("messages", ()))
    return {"messages": list(itertools.takewhile(lambda it: it.get("role") != "assistant", messages))}


def _with_pinned_input(original: Any) -> Any:
    def stream(graph: Any, /, input: Any = None, *args: Any, **kwargs: Any) -> Any:
        if isinstance(playback := current_playback(), PinnedPlayback) and not is_evaluating():
            input = playback.input_for(graph, input)
        return original(graph, input, *args, **kwargs)

    return stream


_input_patches = PatchSet(lambda: [Patch(Pregel, name, _with_pinned_input, None) for name in ("stream", "astream")])
