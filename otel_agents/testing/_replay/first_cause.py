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
from otel_agents.testing._replay.answers import is_known_whole
from otel_agents.testing._replay.case_run import CaseRun, Problem
from otel_agents.testing._replay.good_run import GoodRun
from otel_agents.testing._replay.pinning import PinnedPlayback
from otel_agents.testing._replay.suite import BoundCase
from otel_agents.testing._replay.writes import SavedWrites

# With a model that fails by chance, four like results on each side have a chance of 1 in 256 at most.
_CHECKS = 4
_MORE_CHECKS = 12
_NOT_REPEATED = "the failure did not come back when the run's own answers were given again"
_NOT_RECORDED = "the recording has no answer for a request that the search needs"
_BY_CHANCE = "the failure comes and goes with the models' answers, even on the same input"


@dataclass
class Rerun:
    case_run: CaseRun
    playback: PinnedPlayback
    #: None if it gave no verdict on the failure.
    fails: bool | None


@dataclass
class Cause:
    #: The event's position. None if the case fails with every event pinned, or if `doubt` says why none is known.
    at: int | None
    #: A rerun that failed, with that event live. If there is no event, the rerun to explain that by.
    failing: Rerun
    doubt: str = ""
    #: Offline, the events whose answers were assumed in the reruns on either side of this one.
    assumed: Collection[int] = ()


@dataclass
class _Range:
    """With the first `low` of the events `among` pinned, the case fails. With the first `high` it does not."""

    among: Sequence[int]
    always_pinned: Collection[int]
    low: int
    failing: Rerun
    high: int
    passing: Rerun

    def first(self, count: int) -> set[int]:
        return {*self.always_pinned, *self.among[:count]}

    def cause(self, doubt: str = "") -> Cause:
        assumed = self.failing.playback.assumed | self.passing.playback.assumed
        return Cause(self.among[self.low], self.failing, doubt, assumed)


class CauseSearch:
    def __init__(self, case: BoundCase, good: SavedWrites, failing: CaseRun, failure: Problem) -> None:
        self._case, self._failure, self._problems = case, failure, failing.problems
        self._cache = failing.injector.cache or OutputCache()
        self._source = self._of_failing_run = case.source or self._answering(_calls_of(failing))
        self.good = GoodRun(good, self._source)
        self.is_offline = case.source is not None
        self.runs = 0
        #: Whether two reruns with the same events pinned have had different results.
        self._has_met_chance = False

    def rerun(self, pinned: Collection[int], source: PlaybackSource | None = None) -> Rerun:
        made: list[PinnedPlayback] = []

        def new_playback() -> PinnedPlayback:
            made.append(PinnedPlayback(source or self._source, self.good, pinned))
            return made[-1]

        self.runs += 1
        case_run = self._case.run(
            cache=self._cache, stand_in_for=lambda task: made[-1].stand_in_for(task), new_playback=new_playback
        )
        return Rerun(case_run, made[-1], self._fails(case_run))

    def _fails(self, case_run: CaseRun) -> bool | None:
        if self._failure in case_run.failures:
            return True
        # Old and new events may not fit together. A run that breaks on that before it can fail has not passed.
        new = (problem for problem in case_run.problems if problem not in self._problems)
        is_broken = any(problem.kind == "crash" or problem.name == self._failure.name for problem in new)
        return None if is_broken or case_run.is_void or case_run.run is None else False

    def find(self, among: Sequence[int], pinned: Collection[int] = ()) -> Cause:
        """`among` are the events to search, in order. The `pinned` ones are so in every rerun."""
        self._source = self._of_failing_run
        if (whole := self.rerun({*pinned, *among})).fails:
            return Cause(None, whole)
        if not (failing := self.rerun(pinned)).fails:
            return Cause(None, failing, _NOT_REPEATED)
        left = _Range(among, pinned, 0, failing, len(among), whole)
        while True:
            if doubt := self._bisect(left):
                return Cause(None, left.failing, doubt)
            if self.is_offline or not self._may_be_chance(left):
                return left.cause()
            is_steady, later = self._try_again(left)
            if later is None:
                return left.cause("" if is_steady else _BY_CHANCE)
            if left.high == len(among):
                return Cause(None, later)
            # It fails with that event pinned too, so the cause comes later. That run's answers repeat its failure.
            self._source = self._answering(_calls_of(later.case_run))
            left = _Range(among, pinned, left.high, later, len(among), whole)

    def _bisect(self, left: _Range) -> str:
        """Narrows the range to one event, or else says why it cannot."""
        while left.high - left.low > 1:
            middle = (left.low + left.high) // 2
            if (tried := self.rerun(left.first(middle))).fails:
                left.low, left.failing = middle, tried
            elif tried.fails is None and not self.is_offline:
                return _no_verdict(tried)
            else:
                left.high, left.passing = middle, tried
        return _no_verdict(left.passing) if left.passing.fails is None else ""

    def _may_be_chance(self, left: _Range) -> bool:
        """Whether a model answered after the event, so that either result may have been luck."""
        later = (self.good.call_of(at) for at in left.failing.playback.reached if at > left.among[left.low])
        return left.passing.playback.asked_live or any(call and call.kind == "model" for call in later)

    def _try_again(self, left: _Range) -> tuple[bool, Rerun | None]:
        """Asks later models anew. Gives whether it always fails with the event live, and a failure with it pinned."""
        own = left.failing.playback.reached.get(left.among[left.low])
        fresh = self._answering(_calls_of(left.failing.case_run, only_model_call=own))
        is_steady = all(self.rerun(left.first(left.low), fresh).fails for _ in range(_CHECKS))
        self._has_met_chance |= not is_steady
        count = _MORE_CHECKS if self._has_met_chance else _CHECKS
        tries = (self.rerun(left.first(left.high), fresh) for _ in range(count))
        later = next((tried for tried in tries if tried.fails), None)
        self._has_met_chance |= later is not None
        return is_steady, later

    def carriers(self, at: int) -> tuple[str, ...]:
        """The other nodes of the top graph that must be live after this event, for the failure to come about."""
        events = self.good.events
        others = dict.fromkeys(event.top for event in events[at:] if event.top != events[at].top)
        own = {node: [each for each, event in enumerate(events) if event.top == node] for node in others}
        return tuple(node for node in others if self.rerun({*range(at), *own[node]}).fails is False)

    def _answering(self, calls: list[RecordedCall]) -> PlaybackSource:
        """A live call that repeats one of these gets its answer, so that a failure which is rare comes back."""
        options = self._case.file.case.offline.model_copy(update={"tools": {}})
        return PlaybackSource(
            CallIndex(calls, options, numbered=False), options, self._case.suite.builder, offline=False
        )


def _no_verdict(rerun: Rerun) -> str:
    return _NOT_RECORDED if rerun.playback.misses else f"a rerun gave no verdict: {rerun.case_run.problems[0]}"


def _calls_of(case_run: CaseRun, only_model_call: object = MISSING) -> list[RecordedCall]:
    """Those that can be played back. With `only_model_call`, the other calls of models are left out."""
    assert case_run.run
    calls = ((item.what, call) for item, call, _ in RunCalls(case_run.run).calls())
    found = [(what, call) for what, call in calls if call.runs or (not call.missing and is_known_whole(call.request))]
    return [
        call for what, call in found if call.kind != "model" or only_model_call is MISSING or what is only_model_call
    ]
