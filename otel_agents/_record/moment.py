"""A run's record as it stood at one moment. Rules, `why` and the public `Run` all read it through this."""

import dataclasses
from collections.abc import Iterator, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Literal, NamedTuple, TypeVar

from otel_agents import _semconv as semconv
from otel_agents._record.attempt_calls import CALLS_LOST, Callers, calls_of, is_made, time_of, tools_in, tools_under
from otel_agents._record.growing_list import GrowingList, as_growing
from otel_agents._record.notes import Hazard, InferredDecision, ToolCallRecord
from otel_agents._record.run import (
    RUNNING,
    History,
    MergeRecord,
    NodeRunRecord,
    NoteT,
    RunRecord,
    StepRecord,
    TaskRecord,
)
from otel_agents._record.step_index import AttemptIndex, index_of
from otel_agents._record.unfinished import still_running
from otel_agents._values.unknown import UnknownValue

_HAZARDS_LOST = "the hazards of an earlier invocation were not kept"

_T = TypeVar("_T")


class Moment(NamedTuple):
    phase: Literal["before", "after", "end"]
    #: How many of the record's steps are over.
    done: int
    #: Inside a step, the time up to which its attempts are visible.
    clock: int | None = None
    #: The @task call that the moment is about, if any.
    call: TaskRecord | None = None
    #: On a stored pipeline: agents overlapped, so the steps do not tell which of them had run by then.
    overlapped: bool = False
    #: The tool call that is about to be made, if the moment is about one. Calls that began after it are not visible.
    tool: ToolCallRecord | None = None
    #: Whether the subgraphs that are under way are visible too, as they are to a run that looks at its parent.
    deep: bool = False


class RunAsOf:
    """The run at one moment, steps before a resume included. Reading what was not recorded raises `UnknownValue`."""

    def __init__(self, record: RunRecord, moment: Moment | None = None) -> None:
        self.record = record
        self.moment = moment or Moment("end", len(record.steps))
        self._is_whole = moment is None
        # Not a `cached_property`: on Python 3.11 that takes one lock for all runs, which could deadlock with a list's.
        self._closed: GrowingList[StepRecord] | None = None

    @property
    def outcome(self) -> str:
        return self.record.outcome if self.moment.phase == "end" else RUNNING

    @property
    def state_step(self) -> int:
        """The step after which the state is read."""
        done = self.moment.done
        if not done and any(node.outcome == RUNNING for node in self.own_entry):
            raise UnknownValue("the state is not known while the entry router runs; read run.input")
        return self.record.steps[done - 1].number if done else self.record.opening_step

    @property
    def steps(self) -> GrowingList[StepRecord]:
        return self._earlier(self.record.history().steps) + self.own_steps

    @property
    def own_steps(self) -> GrowingList[StepRecord]:
        """The steps of this invocation in which something started."""
        return self._own_closed + GrowingList(step for step in self._open_step if step.attempts)

    @property
    def closed_steps(self) -> GrowingList[StepRecord]:
        """Like `steps`, without the one that the moment lies inside."""
        return self._earlier(self.record.history().steps) + self._own_closed

    @property
    def cut_short(self) -> GrowingList[NodeRunRecord]:
        """Those of the history, as far as they are known."""
        return self._earlier(self.record.history().cut_short or ())

    @property
    def entries(self) -> tuple[NodeRunRecord, ...]:
        """The entry router's attempts. It has several if an invocation stopped in it."""
        return (*self.record.history().entries, *self.own_entry)

    def visible_steps(self) -> list[StepRecord]:
        """Like `own_steps`, but also those in which only a pipeline's own code ran."""
        over = self.record.steps[: self.moment.done]
        return [*over, *(step for step in self.own_steps[-1:] if not over or step.number > over[-1].number)]

    @cached_property
    def pending(self) -> Sequence[TaskRecord]:
        phase, done, clock, call, *_ = self.moment
        steps = self.record.steps
        if clock is not None:
            return [call] if call and phase == "before" else []
        if done < len(steps):
            return steps[done].tasks
        if steps and not steps[-1].committed:
            finished = {node.task.index for node in steps[-1].nodes if node.completed}
            return [] if self.outcome == semconv.OK else [t for t in steps[-1].tasks if t.index not in finished]
        if self.record.pending is None:
            raise UnknownValue("the run stopped before its next step was worked out")
        return self.record.pending

    def visits(self, node: str) -> list[NodeRunRecord]:
        return [*self.closed_visits(node), *self._open_visits_in_order(node)]

    def count_visits(self, node: str) -> int:
        return len(self.closed_visits(node)) + self._count_open_visits(node)

    def closed_visits(self, node: str) -> GrowingList[NodeRunRecord]:
        """Those in `closed_steps`. Raises UnknownValue if any visit may be missing, there or in the open step."""
        self.record.require_node(node)
        found = _visits_in(self.closed_steps, node)
        is_task = self._may_lack_task_calls(node) and not found.where("no call", _is_no_task_call)
        if is_task and not any(_is_no_task_call(visit) for _, visit in self.open_visits(node)):
            self.require_task_calls(node)
        return found

    def open_visits(self, node: str) -> Iterator[tuple[int, NodeRunRecord]]:
        """Those in the step that the moment lies inside, each with when its first attempt began, and in that order."""
        if index := self._open_index:
            for began, visit in index.visits(node, self.time(), self._unstarted):
                yield began, self._as_it_stood(visit)

    def own_visits(self, node: str) -> GrowingList[NodeRunRecord]:
        """Those in the steps of this invocation that are over."""
        return _visits_in(self._own_closed, node)

    def has_begun(self, node: str) -> bool:
        """Whether the node has started in this invocation."""
        return bool(self.own_visits(node) or self._count_open_visits(node))

    def ran(self, node: str) -> bool:
        self.record.require_node(node)
        # This invocation is searched first, so that a yes does not need the history, which may have gaps.
        if _completed(self.own_visits(node)) or any(it.completed for _, it in self.open_visits(node)):
            return True
        return bool(_completed(self.closed_visits(node)))

    def completed_visit(self, node: str, index: int) -> NodeRunRecord:
        self.record.require_node(node)
        last = GrowingList(visit for visit in self._open_visits_in_order(node) if visit.completed)
        # A negative index may be found in this invocation, without the history, which may have gaps.
        if index < 0 and -index <= len(own := _completed(self.own_visits(node)) + last):
            return own[index]
        found = _completed(self.closed_visits(node)) + last
        if not -len(found) <= index < len(found):
            raise LookupError(f"{node} has no visit {index}" if found else f"{node} has not run")
        return found[index]

    def merges(self, key: str) -> GrowingList[MergeRecord]:
        self.record.require_reducer(key)
        return self.closed_steps.each(
            ("merges", key), lambda step: (it for it in step.merges if it.key == key and it.writer_nodes != ())
        )

    def notes(self, kind: type[NoteT]) -> list[NoteT]:
        found = [note for node in self.entries[-1:] for note in notes_under(node, kind)]
        found += (note for step in self.steps for node in step.nodes for note in notes_under(node, kind))
        if kind is InferredDecision and not all(node.agent for step in self.steps for node in step.nodes):
            raise UnknownValue("the run was begun by a release that did not look for inferred decisions")
        if kind is InferredDecision and self._open_step:
            # Those of a step's own nodes are worked out as it ends, so a live rule has not seen them.
            nodes = (node for node in self._open_step[0].attempts if node.task.kind != semconv.TASK_CALL)
            later = {id(note) for node in nodes for note in node.notes}
            return [note for note in found if id(note) not in later]
        return found

    def calls(self, kind: type[NoteT], *, recorded: bool = False) -> list[tuple[Callers, NoteT]]:
        """The calls in order of starting. With `recorded`, gives those known even if an invocation left no record."""
        history, about = self._history_with_calls(recorded=recorded), self.moment.tool
        attempts = (*self.entries, *(history.cut_short or ()), *(node for step in self.steps for node in step.attempts))
        # Keyed by id, since a node that finished in a given-up step is in both `cut_short` and `steps`.
        placed = {id(found[1]): found for node in attempts for found in calls_of(node, kind, about)}
        return sorted(placed.values(), key=lambda found: found[1].time)

    def tool_calls(self, *, recorded: bool) -> GrowingList[tuple[Callers, ToolCallRecord]]:
        """The same tool calls as `calls` gives, in no order, and without reading each of them again."""
        self._history_with_calls(recorded=recorded)
        found = (GrowingList(self.entries) + self.cut_short).each("calls", tools_under)
        found += self.closed_steps.each("calls", tools_in)
        found = (found + self._open_attempts().each("calls", tools_under)).distinct("once", lambda it: id(it[1]))
        if (about := self.moment.tool) is None:
            return found.where("made", is_made)
        found = found.up_to("time", time_of, about.time)
        # A call that a gate stopped is seen only at its own moment. It is among the last.
        stopped = next((it for it in reversed(found) if it[1] is about), None) if about.refused else None
        return found.where("made", is_made) + GrowingList(filter(None, [stopped]))

    def hazards(self) -> GrowingList[Hazard]:
        found = GrowingList(hazard for node in self.entries[-1:] for hazard in hazards_under(node))
        found += self.closed_steps.each("hazards", _hazards_in)
        if self._open_attempts().each("hazards", hazards_under):
            found += GrowingList(_hazards_in(self._open_step[0]))
        return found + GrowingList(self.record.stepless_hazards)

    def parent(self) -> tuple[RunRecord, Moment | None] | None:
        """The calling run, and the moment at which to look at it."""
        record, caller = self.record, self.record.calling_node
        if record.parent is None or caller is None:
            if record.nested:
                raise UnknownValue("the run that called this one is not at hand")
            return None
        if self._is_whole and record.parent.end_time:
            return record.parent, None
        done = sum(step.number < caller.step for step in record.parent.steps)
        return record.parent, Moment("after", done, self.time(), deep=True)

    def time(self) -> int:
        """When the moment was, in a way that gives the same time live and on the stored run."""
        if self.moment.clock is not None:
            return self.moment.clock
        last, entry = self.record.steps[: self.moment.done][-1:], self.record.entry
        opened = entry.end_time if entry else self.record.start_time
        return max((node.end_time for step in last for node in step.attempts), default=opened)

    def require_agents(self, what: str) -> None:
        """Raises UnknownValue for a trace from before agents were named, which lacks more than their names."""
        nodes = (node for record in self.record.family() for step in record.steps for node in step.attempts)
        if (first := next(nodes, None)) and not first.agent:
            raise UnknownValue(f"the run was recorded by a release that did not look for {what}")

    def require_no_overlap(self) -> None:
        if self.moment.overlapped:
            raise UnknownValue("agents overlapped, so it is not known which of them had run when this one began")

    def require_task_calls(self, node: str | None = None) -> None:
        """Raises UnknownValue if a call of this @task function, or of any, may be missing from the steps."""
        if self._may_lack_task_calls(node):
            raise UnknownValue(f"it is not known whether a node that was not run again had called {node or 'a task'}")

    @property
    def own_entry(self) -> list[NodeRunRecord]:
        """The entry router's attempt in this invocation, if any, as it stood then."""
        entry, clock = self.record.entry, self.moment.clock
        if entry is None or clock is None or 0 < entry.end_time <= clock:
            return [entry] if entry else []
        return [still_running(entry, clock, deep=self.moment.deep)] if entry.start_time <= clock else []

    def _may_lack_task_calls(self, node: str | None) -> bool:
        history = self.record.history()
        names = as_growing(history.steps).each("lost", lambda step: (n for it in step.attempts for n in it.calls_lost))
        lost = self.record.calls_lost.union(names.distinct("once", str))
        return history.calls_lost or bool(lost if node is None else node in lost)

    def _history_with_calls(self, *, recorded: bool) -> History:
        history = self.record.history()
        if history.cut_short is None:
            raise UnknownValue(CALLS_LOST)
        if history.unrecorded_from is not None and not recorded:
            raise UnknownValue(
                f"the calls made in step {history.unrecorded_from} are not known, since a process that ran it was "
                "killed, is still running, or did not have this gate"
            )
        return history

    def _earlier(self, part: Sequence[_T]) -> GrowingList[_T]:
        """A part of the history. Nothing that is worked out from it is kept while it can still change."""
        return as_growing(part) if all(run.end_time for run in self.record.history().under_way) else GrowingList(part)

    @property
    def _own_closed(self) -> GrowingList[StepRecord]:
        self.require_no_overlap()
        if self._closed is None:
            self._closed = index_of(self.record).steps(self.record, self.moment.done)
        return self._closed

    @property
    def _unstarted(self) -> TaskRecord | None:
        return self.moment.call if self.moment.phase == "before" else None

    @property
    def _open_index(self) -> AttemptIndex | None:
        if self.moment.clock is None or self.moment.done >= len(self.record.steps):
            return None
        return index_of(self.record).attempts(self.record.steps[self.moment.done])

    @cached_property
    def _open_step(self) -> list[StepRecord]:
        """The step that the moment lies inside, if any, as it stood then."""
        _, done, clock, *_ = self.moment
        if clock is None or done >= len(self.record.steps):
            return []
        step, unstarted = self.record.steps[done], self._unstarted
        begun = [node for node in step.attempts[:] if node.start_time <= clock and node.task is not unstarted]
        return [StepRecord(step.number, step.states, step.tasks, list(map(self._as_it_stood, begun)))]

    def _open_attempts(self) -> GrowingList[NodeRunRecord]:
        """Those of the open step, in no order. Some that hold no call and no hazard are left out."""
        if (index := self._open_index) is None:
            return GrowingList()
        ended, rest = index.split(self.time(), self._unstarted)
        return ended + GrowingList(
            self._as_it_stood(it) for it in rest if it.notes or it.subgraphs or it.notes_lost or it.earlier
        )

    def _count_open_visits(self, node: str) -> int:
        return index.count(node, self.time(), self._unstarted) if (index := self._open_index) else 0

    def _open_visits_in_order(self, node: str) -> list[NodeRunRecord]:
        return sorted((visit for _, visit in self.open_visits(node)), key=attrgetter("task.index"))

    def _as_it_stood(self, node: NodeRunRecord) -> NodeRunRecord:
        clock = self.time()
        return node if 0 < node.end_time <= clock else still_running(node, clock, deep=self.moment.deep)


def notes_under(node: NodeRunRecord, kind: type[NoteT]) -> Iterator[NoteT]:
    """The attempt's notes of this kind, and those of its subgraphs."""
    if node.kept_notes and kind in node.kept_notes:
        yield from (note for _, note in node.kept_notes[kind])
        return
    yield from node.notes_of(kind)
    for record in node.all_subgraphs:
        yield from RunAsOf(record).notes(kind)


def hazards_under(node: NodeRunRecord) -> list[Hazard]:
    """The hazards in the subgraphs that the attempt ran."""
    if node.kept_notes and Hazard in node.kept_notes:
        return [hazard for _, hazard in node.kept_notes[Hazard]]
    if node.notes_lost and node.outcome != semconv.CACHED:
        raise UnknownValue(_HAZARDS_LOST)
    return [hazard for record in node.all_subgraphs for hazard in RunAsOf(record).hazards()]


def _hazards_in(step: StepRecord) -> list[Hazard]:
    if step.hazards is None:
        raise UnknownValue(_HAZARDS_LOST)
    found = [hazard for node in step.ordered_attempts() for hazard in hazards_under(node)]
    return found + sorted(step.hazards, key=dataclasses.astuple)


def _visits_in(steps: GrowingList[StepRecord], node: str) -> GrowingList[NodeRunRecord]:
    return steps.each(("visits", node), lambda step: (visit for visit in step.nodes if visit.name == node))


def _completed(visits: GrowingList[NodeRunRecord]) -> GrowingList[NodeRunRecord]:
    return visits.where("completed", attrgetter("completed"))


def _is_no_task_call(visit: NodeRunRecord) -> bool:
    return visit.task.kind != semconv.TASK_CALL
