"""`Run`: what a rule, a test or a reviewer node sees of a run, as of some moment."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

from otel_agents import _semconv as semconv
from otel_agents._model.log import RunLog
from otel_agents._model.notes import Decision, Hazard, ModelCall, Observation, Source, ToolCall, Verdict
from otel_agents._model.steps import RUNNING, Merge, NodeRun, NoteT, Step, Task
from otel_agents._model.timeline import State
from otel_agents._state.document import MISSING
from otel_agents._state.restore import restore
from otel_agents._state.unknown import UnknownValue

_HAZARDS_LOST = "the hazards of an earlier invocation were not kept"
_CALLS_LOST = "the calls that were made before the run was resumed were not kept"


class Moment(NamedTuple):
    phase: Literal["before", "after", "end"]
    #: How many of the log's steps are over.
    done: int
    #: Inside a step, the time up to which its attempts are visible.
    clock: int | None = None
    #: The @task call that the moment is about, if any.
    call: Task | None = None
    #: On a stored run: whether the steps do not tell which agents had run by then, because they overlapped.
    blurred: bool = False
    #: The tool call that is about to be made, if the moment is about one. Calls that began after it are not visible.
    tool: ToolCall | None = None


class Trajectory(tuple[tuple[str, ...], ...]):
    """The node names of each step. `in`, `count` and `index` also take a name."""

    _log: RunLog

    def __contains__(self, item: object) -> bool:
        return self.count(item) > 0

    def count(self, item: Any) -> int:
        if not isinstance(item, str):
            return super().count(tuple(item))
        self._log.require_node(item)
        return sum(step.count(item) for step in self)

    def index(self, item: Any, *bounds: Any) -> int:
        if isinstance(item, str):
            self._log.require_node(item)
            return [item in step for step in self].index(True, *bounds)
        return super().index(tuple(item), *bounds)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list | tuple):
            return NotImplemented
        return list(self) == [tuple(step) if isinstance(step, list) else step for step in other]

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__


class Pending(tuple[Task, ...]):
    """The tasks that are due next. `in` also takes a name."""

    _log: RunLog

    def __contains__(self, item: object) -> bool:
        if not isinstance(item, str):
            return super().__contains__(item)
        self._log.require_node(item)
        return any(task.node == item for task in self)


class Run:
    """One run of a graph. On a resumed thread, its history reaches back to the last fresh input.

    Reading what was not recorded raises `UnknownValue`, which makes a rule's verdict `unknown`.
    """

    def __init__(self, log: RunLog, moment: Moment | None = None) -> None:
        self._log = log
        self._moment = moment or Moment("end", len(log.steps))

    def __repr__(self) -> str:
        return f"<Run {self.graph} {self.outcome}: {[step.names for step in self._own_steps]}>"

    @property
    def id(self) -> str:
        """The id of its span."""
        return self._log.id

    @property
    def trace_id(self) -> str:
        return self._log.trace_id

    @property
    def graph(self) -> str:
        return self._log.graph

    @property
    def thread_id(self) -> str | None:
        return self._log.thread_id

    @property
    def outcome(self) -> str:
        """ok, error, interrupted or cancelled; before its end, running."""
        return self._log.outcome if self._moment.phase == "end" else RUNNING

    @property
    def complete(self) -> bool:
        """Whether everything was recorded, and has arrived."""
        return not any(log.problems for log in self._log.family())

    @property
    def input(self) -> Any:
        doc = self._log.history().input
        if doc is MISSING:
            raise UnknownValue("the input was not recorded")
        return restore(doc)

    @cached_property
    def state(self) -> State:
        """The state as a mapping, whatever the schema."""
        return State(self._log.timeline, self._state_step)

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        return (*self._log.history().steps, *self._own_steps)

    @cached_property
    def trajectory(self) -> Trajectory:
        self._require_calls()
        trajectory = Trajectory(step.names for step in self.steps)
        trajectory._log = self._log
        return trajectory

    @cached_property
    def pending(self) -> Pending:
        """The tasks that are due next, each with its `node` and `input`."""
        pending = Pending(self._pending_tasks())
        pending._log = self._log
        return pending

    def visits(self, node: str) -> list[NodeRun]:
        """Each time that the node started, as the last attempt of that visit."""
        self._log.require_node(node)
        found = _visits_in(self._log.history().steps, node) + self._own_visits(node)
        if all(visit.task.kind == semconv.TASK_CALL for visit in found):
            self._require_calls(node)
        return found

    def ran(self, node: str) -> bool:
        """Whether the node has run to completion."""
        self._log.require_node(node)
        # What this invocation saw is enough for a yes, even if the history has gaps.
        return _any_completed(self._own_visits(node)) or _any_completed(self.visits(node))

    def state_before(self, node: str, visit: int = -1) -> State:
        """The state that the node received. `visit` is an index: by default the latest, or the one about to start."""
        if visit == -1 and self._moment.phase == "before" and any(task.node == node for task in self.pending):
            return self.state
        task = self._visit(node, visit).task
        return State(task._states, task.step - 1)

    def state_after(self, node: str, visit: int = -1) -> State:
        """The state after the barrier of the node's step, its siblings' writes included."""
        task = self._visit(node, visit).task
        return State(task._states, min(task.step, self._state_step))

    def merges(self, key: str) -> list[Merge]:
        self._log.require_reducer(key)
        return [merge for step in self.steps for merge in step.merges if merge.key == key and merge._writers != ()]

    @property
    def decisions(self) -> list[Decision]:
        """Its nodes' decisions, and those of their subgraphs. The same holds for what follows."""
        return self._notes(Decision)

    @property
    def observations(self) -> list[Observation]:
        return self._notes(Observation)

    @property
    def sources(self) -> list[Source]:
        return self._notes(Source)

    @property
    def tool_calls(self) -> list[ToolCall]:
        """In the order in which they began. Those of failed attempts count too, since they had their effect."""
        return [call for _, call in self._placed_calls(ToolCall)]

    @property
    def model_calls(self) -> list[ModelCall]:
        return [call for _, call in self._placed_calls(ModelCall)]

    @property
    def hazards(self) -> list[Hazard]:
        found: list[Hazard] = []
        for step in self.steps:
            nested = False
            for node in step.attempts:
                nested |= bool(node._notes_lost or node._earlier or node._subgraphs)
            if step._hazards is None:
                raise UnknownValue(_HAZARDS_LOST)
            if nested:
                found += (hazard for node in step._in_order() for hazard in hazards_under(node))
            if step._hazards:
                found += sorted(step._hazards, key=dataclasses.astuple)
        return found

    @property
    def subgraphs(self) -> list["Run"]:
        """The runs that this invocation's nodes started."""
        return [subgraph for step in self._own_steps for subgraph in subgraphs_of(step)]

    @property
    def verdicts(self) -> list[Verdict]:
        """The verdicts reached when it ran, those of its subgraphs included."""
        return [verdict for log in self._log.family() for verdict in log.verdicts]

    @property
    def violations(self) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if verdict.verdict == semconv.VERDICT_VIOLATED]

    @property
    def violated(self) -> bool:
        return bool(self.violations)

    @property
    def _state_step(self) -> int:
        done = self._moment.done
        return self._log.steps[done - 1].number if done else self._log.opening_step

    @cached_property
    def _own_steps(self) -> list[Step]:
        """The steps of this invocation in which something started."""
        self._require_sharp()
        return [step for step in (*self._log.steps[: self._moment.done], *self._open_step) if step.attempts]

    @cached_property
    def _open_step(self) -> list[Step]:
        """The step that the moment lies inside, if any, as it stood then."""
        phase, done, clock, call, *_ = self._moment
        if clock is None or done >= len(self._log.steps):
            return []
        return [_as_of(self._log.steps[done], clock, call if phase == "before" else None)]

    def _pending_tasks(self) -> Sequence[Task]:
        phase, done, clock, call, *_ = self._moment
        steps = self._log.steps
        if clock is not None:
            return [call] if call and phase == "before" else []
        if done < len(steps):
            return steps[done].tasks
        if steps and not steps[-1].committed:
            finished = {node.task.index for node in steps[-1].nodes if node.completed}
            return [] if self.outcome == semconv.OK else [t for t in steps[-1].tasks if t.index not in finished]
        if self._log.pending is None:
            raise UnknownValue("the run stopped before its next step was worked out")
        return self._log.pending

    def _visit(self, node: str, index: int) -> NodeRun:
        self._log.require_node(node)
        # Counting back, this invocation may be enough, even if the history has gaps.
        found = _nth_completed(self._own_visits(node), index) if index < 0 else None
        found = found or _nth_completed(self.visits(node), index)
        if found is None:
            raise LookupError(f"{node} has no visit {index}" if self.ran(node) else f"{node} has not run")
        return found

    def _own_visits(self, node: str) -> list[NodeRun]:
        self._require_sharp()
        return self._log.visits(node, self._moment.done) + _visits_in(self._open_step, node)

    def _notes(self, kind: type[NoteT]) -> list[NoteT]:
        return [note for step in self.steps for node in step.nodes for note in notes_under(node, kind)]

    def _placed_calls(self, kind: type[NoteT], *, recorded: bool = False) -> list[tuple[tuple[NodeRun, ...], NoteT]]:
        """Each call, under the attempts that led to it, outermost first. With `recorded`, there may have been more."""
        history, about = self._log.history(), self._moment.tool
        if history.cut_short is None:
            raise UnknownValue(_CALLS_LOST)
        if history.unrecorded_from is not None and not recorded:
            raise UnknownValue(
                f"the calls made in step {history.unrecorded_from} are not known, since a process that ran it was "
                "killed, is still running, or did not have this gate"
            )
        attempts = (*history.cut_short, *(node for step in self.steps for node in step.attempts))
        # A node that finished in a step which was then given up is in both.
        placed = {id(found[1]): found for node in attempts for found in calls_of(node, kind, about)}
        return sorted(placed.values(), key=lambda found: found[1].time)

    def _require_sharp(self) -> None:
        if self._moment.blurred:
            raise UnknownValue("agents overlapped, so it is not known which of them had run when this one began")

    def _require_calls(self, node: str | None = None) -> None:
        history, lost = self._log.history(), self._log.calls_lost.copy()
        lost.update(name for step in history.steps for attempt in step.attempts for name in attempt._calls_lost)
        if history.calls_lost or (lost if node is None else node in lost):
            raise UnknownValue(f"it is not known whether a node that was not run again had called {node or 'a task'}")


def subgraphs_of(step: Step) -> list[Run]:
    return [Run(log) for node in step._in_order() for log in node._all_subgraphs]


def notes_under(node: NodeRun, kind: type[NoteT]) -> Iterator[NoteT]:
    if node._kept and kind in node._kept:
        yield from (note for _, note in node._kept[kind])
        return
    yield from node._notes_of(kind)
    for log in node._all_subgraphs:
        yield from Run(log)._notes(kind)


def hazards_under(node: NodeRun) -> list[Hazard]:
    """Those of its subgraphs."""
    if node._kept and Hazard in node._kept:
        return [hazard for _, hazard in node._kept[Hazard]]
    if node._notes_lost and node.outcome != semconv.CACHED:
        raise UnknownValue(_HAZARDS_LOST)
    return [hazard for log in node._all_subgraphs for hazard in Run(log).hazards]


def calls_of(
    node: NodeRun, kind: type[NoteT], about: ToolCall | None = None
) -> list[tuple[tuple[NodeRun, ...], NoteT]]:
    """The calls that were made under this attempt. With `about`, that call and those that began before it."""
    if node.outcome == semconv.RESTORED and node._earlier:
        return []  # they count under the attempt that made them
    # Another invocation may have run by another clock, and came earlier whatever that says.
    until = about.time if about and node._kept is None else math.inf
    return [
        (path, call)
        for path, call in _calls_under((node,), kind)
        if call is about or (call.time <= until and not (isinstance(call, ToolCall) and call._refused))
    ]


def _calls_under(path: tuple[NodeRun, ...], kind: type[NoteT]) -> Iterator[tuple[tuple[NodeRun, ...], NoteT]]:
    if (kept := path[-1]._kept) and kind in kept:
        yield from (((*path, *under), call) for under, call in kept[kind])
        return
    yield from ((path, call) for call in path[-1]._notes_of(kind))
    if any(log.missed_invocation for log in path[-1]._all_subgraphs):
        raise UnknownValue(_CALLS_LOST)
    for node in (node for log in path[-1]._all_subgraphs for step in log.steps for node in step.attempts):
        # Each invocation of a subgraph hangs under the attempt that made it, so a restored node would count twice.
        if node.outcome != semconv.RESTORED:
            yield from _calls_under((*path, node), kind)


def _visits_in(steps: Sequence[Step], node: str) -> list[NodeRun]:
    return [visit for step in steps for visit in step.nodes if visit.name == node]


def _any_completed(visits: list[NodeRun]) -> bool:
    return any(visit.completed for visit in visits)


def _nth_completed(visits: list[NodeRun], index: int) -> NodeRun | None:
    completed = (visit for visit in (reversed(visits) if index < 0 else visits) if visit.completed)
    return next(itertools.islice(completed, -index - 1 if index < 0 else index, None), None)


def _as_of(step: Step, clock: int, unstarted: Task | None) -> Step:
    """The step as it stood at that time."""
    attempts = [
        node if 0 < node.end_time <= clock else _still_running(node, clock)
        for node in step.attempts[:]
        if node.start_time <= clock and node.task is not unstarted
    ]
    return Step(step.number, step._states, step.tasks, attempts)


def _still_running(node: NodeRun, clock: int) -> NodeRun:
    return NodeRun(
        node.task,
        node.attempt,
        start_time=node.start_time,
        span_id=node.span_id,
        caller=node.caller,
        _notes=[note for note in node._notes[:] if note.time <= clock],
        _subgraphs=[log for log in node._subgraphs[:] if 0 < log.end_time <= clock],
    )
