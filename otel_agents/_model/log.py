"""The whole record of one invocation of a graph, live or read back. `Run` is the view that users get of it."""

import difflib
import threading
from bisect import bisect_right
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from otel_agents import _semconv as semconv
from otel_agents._model.notes import Failure, Hazard, Verdict
from otel_agents._model.steps import RUNNING, NodeRun, Step, Task
from otel_agents._model.timeline import Timeline
from otel_agents._state.document import MISSING, TYPE, Doc
from otel_agents._state.unknown import UnknownValue


class UnknownName(LookupError):
    """A rule names a node or a reducer's key that the graph lacks."""


@dataclass(frozen=True, slots=True)
class History:
    """What the thread did between its last fresh input and this invocation."""

    steps: tuple[Step, ...] = ()
    input: Doc = MISSING
    #: The state that the fresh input opened, as a step with no nodes. None if it is this invocation's own.
    opening: Step | None = None
    #: Why the steps are not known, if they are not.
    gap: str | None = None
    #: Checkpoints do not name @task calls.
    calls_lost: bool = False
    #: The attempts of the steps that a pause or a failure cut short. Visits or not, their calls were made.
    cut_short: tuple[NodeRun, ...] | None = ()
    #: The first step in which an invocation stopped without leaving a record, so that `cut_short` may lack calls.
    unrecorded_from: int | None = None


@dataclass(eq=False)
class RunLog:
    graph: str
    nodes: frozenset[str]
    reducer_keys: frozenset[str]
    #: Whether it can make @task calls that `nodes` does not list.
    dynamic: bool = False
    #: Whether it is an @entrypoint, whose function receives the input rather than the state.
    entrypoint: bool = False
    #: Live only: the graph object.
    live_graph: Any = field(default=None, repr=False)
    #: Whether it is a run of the graph object that each rule names, once that has been worked out.
    in_scope: dict[object, bool] = field(default_factory=dict, repr=False)
    #: Live only: names that are no misspellings, though it has not called them yet.
    callable_names: Container[str] = ()
    id: str = ""
    trace_id: str = ""
    service: str = ""
    thread_id: str | None = None
    nested: bool = False
    shape_only: bool = False
    start_time: int = 0
    end_time: int = 0
    outcome: str = RUNNING
    error: Failure | None = None
    checkpoint_start: str | None = None
    checkpoint_parent: str | None = None
    checkpoint_end: str | None = None
    checkpoint_ns: str = ""
    resumed: bool = False
    #: How many answers to interrupts its first and its last checkpoint held.
    start_answers: int = 0
    end_answers: int = 0
    #: Whether an invocation that is not at hand lies between this one and the one before.
    missed_invocation: bool = False
    load_history: Callable[[], History] | None = None
    opening_step: int = -1
    input: Doc = MISSING
    command: Doc = MISSING
    context: Doc = MISSING
    timeline: Timeline = field(default_factory=Timeline)
    steps: list[Step] = field(default_factory=list)
    #: The tasks due after the last step, or None if they were never worked out.
    pending: list[Task] | None = None
    #: The @task functions that may have been called under a task which was restored or cached.
    calls_lost: set[str] = field(default_factory=set)
    #: The calls that a gate stopped, each with its time.
    refused_calls: list[tuple[Task, int]] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    #: Why the record is incomplete. Empty if it is whole.
    problems: list[str] = field(default_factory=list)
    #: Live only: why its spans are incomplete. Live rules read the record, so these do not concern them.
    span_problems: list[str] = field(default_factory=list)
    _history: History | None = None
    #: The visits of each node in the first `_indexed` steps, so that a rule on every step does not scan them all.
    _visits: dict[str, list[NodeRun]] = field(default_factory=dict, repr=False)
    _indexed: int = 0
    _indexing: threading.Lock = field(default_factory=threading.Lock, repr=False)

    def history(self) -> History:
        """Raises UnknownValue if there are gaps."""
        if self._history is None:
            if not self.resumed:
                self._history = History(input=self.input)
            elif self.load_history is None:
                raise UnknownValue("the run was resumed, and what the thread did before is not at hand")
            else:
                self._history = self.load_history()
        if self._history.gap:
            raise UnknownValue(self._history.gap)
        return self._history

    def visits(self, node: str, done: int) -> list[NodeRun]:
        """The last attempt of each visit, in the first `done` steps."""
        with self._indexing:
            while self._indexed < done and self.steps[self._indexed].committed:
                for visit in self.steps[self._indexed].nodes:
                    self._visits.setdefault(visit.name, []).append(visit)
                self._indexed += 1
            known, rest = self._visits.get(node, []), self.steps[self._indexed : done]
            count = bisect_right(known, self.steps[done - 1].number, key=attrgetter("step")) if done else 0
            return known[:count] + [visit for step in rest for visit in step.nodes if visit.name == node]

    @property
    def last_step(self) -> int:
        return self.steps[-1].number if self.steps else self.opening_step

    def family(self) -> Iterator["RunLog"]:
        """This run and its subgraphs' runs, at any depth."""
        yield self
        for step in self.steps:
            for node in step.attempts:
                for subgraph in node._subgraphs:
                    yield from subgraph.family()

    def hazards(self) -> list[Hazard]:
        """Those of this invocation alone, its subgraphs included."""
        return [hazard for log in self.family() for step in log.steps for hazard in step._hazards or ()]

    def partial_step(self) -> Step | None:
        """The nodes that finished in its last step, if that was not committed."""
        return self.steps[-1]._finished_part() if self.steps and not self.steps[-1].committed else None

    def cut_short(self) -> list[NodeRun]:
        """What ran of its last step, if that was not committed."""
        attempts = (node for step in self.steps[-1:] if not step.committed for node in step.attempts)
        return [node for node in attempts if node.outcome != semconv.RESTORED]

    def require_node(self, name: str) -> None:
        if name not in self.nodes:
            # A graph with calls may simply not have made this one, so only a near miss is taken for a typo.
            near = difflib.get_close_matches(name, self.nodes, n=1, cutoff=0.88 if self.dynamic else 0)
            if near and self.dynamic and name in self.callable_names:
                self.nodes |= {name}  # so that the stored run does not take it for one either
            elif near or not self.dynamic:
                raise UnknownName(_no_such(f"graph {self.graph!r} has no node {name!r}", near))

    def require_reducer(self, key: str) -> None:
        if key not in self.reducer_keys:
            near = difflib.get_close_matches(key, self.reducer_keys, n=1, cutoff=0)
            raise UnknownName(_no_such(f"graph {self.graph!r} has no key {key!r} with a reducer", near))

    def recorded(self, key: str, step: int) -> Doc:
        """A key's document after a step, for display: a marker stands for what this log does not hold."""
        try:
            doc = self.timeline.doc(key, step) if step >= self.opening_step else {TYPE: "unknown"}
        except UnknownValue:
            return {TYPE: "unknown"}
        return self.timeline.defaults.get(key, MISSING) if doc is MISSING else doc


def _no_such(problem: str, near: list[str]) -> str:
    return f"{problem}; did you mean {near[0]!r}?" if near else problem
