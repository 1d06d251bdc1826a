"""Finds the event that brings a failure about, by bisection: with those before it pinned the case still fails, and
with it pinned too the case passes. All that led to that event is then as in the good run, so the change is its own.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from otel_agents._values.document import MISSING
from otel_agents.testing._output_cache import OutputCache
from otel_agents.testing._playback.capture import RunCalls
from otel_agents.testing._playback.matching import CallIndex
from otel_agents.testing._playback.playback import PlaybackSource
from otel_agents.testing._playback.recording import RecordedCall
from otel_agents.testing._replay.case_run import CaseRun, Problem
from otel_agents.testing._replay.pinning import GoodRun, PinnedPlayback
from otel_agents.testing._replay.suite import BoundCase
from otel_agents.testing._replay.writes import SavedWrites

# With a model that fails by chance, three like results on each side have a chance of 1 in 64 at most.
_CHECKS = 3
_MORE_CHECKS = 9


@dataclass
class Rerun:
    case_run: CaseRun
    playback: PinnedPlayback
    #: None if it met a miss, or did not end.
    fails: bool | None


@dataclass
class Cause:
    #: The event's position. None if the case fails with every event pinned, or if `doubt` says why none is known.
    at: int | None
    #: A rerun that failed, with that event live. If there is no event, the rerun to explain that by.
    failing: Rerun
    doubt: str = ""
    #: Whether, offline, the good run had to answer calls that today's models were never asked.
    assumed: bool = False


class CauseSearch:
    def __init__(self, case: BoundCase, good: SavedWrites, failing: CaseRun, failure: Problem) -> None:
        self._case, self._failure = case, failure
        self._cache = failing.injector.cache or OutputCache()
        self._source = case.source or self._answering(_calls_of(failing))
        self.good = GoodRun(good, self._source)
        self.runs = 0

    def rerun(self, pinned: Collection[int], source: PlaybackSource | None = None) -> Rerun:
        made: list[PinnedPlayback] = []

        def new_playback() -> PinnedPlayback:
            made.append(PinnedPlayback(source or self._source, self.good, pinned))
            return made[-1]

        self.runs += 1
        case_run = self._case.run(
            cache=self._cache, stand_in_for=lambda task: made[-1].stand_in_for(task), new_playback=new_playback
        )
        is_unknown = case_run.is_void or case_run.run is None
        return Rerun(case_run, made[-1], True if self._failure in case_run.failures else None if is_unknown else False)

    def find(self, among: Sequence[int], pinned: Collection[int] = ()) -> Cause:
        """`among` are the events to search, in order. The `pinned` ones are so in every rerun."""

        def first(count: int, source: PlaybackSource | None = None) -> Rerun:
            return self.rerun({*pinned, *among[:count]}, source)

        whole = first(len(among))
        if whole.fails:
            return Cause(None, whole)
        low, failing = 0, first(0)
        if not failing.fails:
            return Cause(None, failing, "the failure did not come back when the run's own answers were given again")
        while True:
            high, passing = len(among), whole
            while high - low > 1 and passing.fails is not None:
                middle = (low + high) // 2
                if (tried := first(middle)).fails:
                    low, failing = middle, tried
                elif tried.fails is None and not self._case.source:
                    return Cause(None, failing, f"a rerun gave no verdict: {tried.case_run.problems[-1].message}")
                else:
                    high, passing = middle, tried
            if passing.fails is None:
                return Cause(None, failing, "the recording has no answer for a request that the search needs")
            if not (passing.playback.asked_live or self._models_follow(failing, among[low])) or self._case.source:
                return Cause(among[low], failing, assumed=passing.playback.assumed)
            # Later calls got new answers, so either result may have been luck. Both sides are tried again.
            calls = _calls_of(failing.case_run, only_model_call=failing.playback.reached.get(among[low]))
            fresh = self._answering(calls)
            is_steady = all(first(low, fresh).fails for _ in range(_CHECKS))
            tries = (first(high, fresh) for _ in range(_CHECKS if is_steady else _MORE_CHECKS))
            if (later := next((tried for tried in tries if tried.fails), None)) is None:
                doubt = (
                    "" if is_steady else "the failure comes and goes with the models' answers, even on the same input"
                )
                return Cause(among[low], failing, doubt)
            if high == len(among):
                return Cause(None, later)
            low, failing, self._source = high, later, self._answering(_calls_of(later.case_run))

    def carriers(self, at: int) -> tuple[str, ...]:
        """The other nodes of the top graph that must be live after this event, for the failure to come about."""
        events = self.good.events
        others = dict.fromkeys(event.top for event in events[at:] if event.top != events[at].top)
        own = {node: [each for each, event in enumerate(events) if event.top == node] for node in others}
        return tuple(node for node in others if self.rerun({*range(at), *own[node]}).fails is False)

    def _models_follow(self, failing: Rerun, at: int) -> bool:
        events, calls = self.good.events, self.good.calls
        later = (events[each] for each in failing.playback.reached if each > at)
        return any(it.kind == "call" and it.at is not None and calls[it.at].kind == "model" for it in later)

    def _answering(self, calls: list[RecordedCall]) -> PlaybackSource:
        """A live call that repeats one of these gets its answer, so that a failure which is rare comes back."""
        options = self._case.file.case.offline.model_copy(update={"tools": {}})
        return PlaybackSource(
            CallIndex(calls, options, numbered=False), options, self._case.suite.builder, offline=False
        )


def _calls_of(case_run: CaseRun, only_model_call: object = MISSING) -> list[RecordedCall]:
    """Those that can be played back. With `only_model_call`, the other calls of models are left out."""
    assert case_run.run
    found = [(item.what, call) for item, call, _ in RunCalls(case_run.run).calls() if call.runs or not call.missing]
    return [
        call for what, call in found if call.kind != "model" or only_model_call is MISSING or what is only_model_call
    ]
