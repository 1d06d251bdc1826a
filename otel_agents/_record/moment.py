"""A run's record as it stood at one moment. Rules, `why` and the public `Run` all read it through this."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from otel_agents import _semconv as semconv
from otel_agents._record.notes import AgentCall, Hazard, InferredDecision, ModelCallRecord, NoteRecord, ToolCallRecord
from otel_agents._record.run import RUNNING, MergeRecord, NodeRunRecord, NoteT, RunRecord, StepRecord, TaskRecord
from otel_agents._values.unknown import UnknownValue

_HAZARDS_LOST = "the hazards of an earlier invocation were not kept"
_CALLS_LOST = "the calls that were made before the run was resumed were not kept"

#: The attempts under which a call was made, outermost first.
Callers = tuple[NodeRunRecord, ...]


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

    @cached_property
    def steps(self) -> tuple[StepRecord, ...]:
        return (*self.record.history().steps, *self.own_steps)

    @cached_property
    def own_steps(self) -> list[StepRecord]:
        """The steps of this invocation in which something started."""
        self._require_no_overlap()
        return [step for step in (*self.record.steps[: self.moment.done], *self._open_step) if step.attempts]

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
        self.record.require_node(node)
        found = _visits_in(self.record.history().steps, node) + self._own_visits(node)
        if all(visit.task.kind == semconv.TASK_CALL for visit in found):
            self.require_task_calls(node)
        return found

    def ran(self, node: str) -> bool:
        self.record.require_node(node)
        # This invocation is searched first, so that a yes does not need the history, which may have gaps.
        return any(visit.completed for find in (self._own_visits, self.visits) for visit in find(node))

    def completed_visit(self, node: str, index: int) -> NodeRunRecord:
        self.record.require_node(node)
        # A negative index may be found in this invocation, without the history, which may have gaps.
        found = _nth_completed(self._own_visits(node), index) if index < 0 else None
        found = found or _nth_completed(self.visits(node), index)
        if found is None:
            raise LookupError(f"{node} has no visit {index}" if self.ran(node) else f"{node} has not run")
        return found

    def merges(self, key: str) -> list[MergeRecord]:
        self.record.require_reducer(key)
        return [merge for step in self.steps for merge in step.merges if merge.key == key and merge.writer_nodes != ()]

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
        history, about = self.record.history(), self.moment.tool
        if history.cut_short is None:
            raise UnknownValue(_CALLS_LOST)
        if history.unrecorded_from is not None and not recorded:
            raise UnknownValue(
                f"the calls made in step {history.unrecorded_from} are not known, since a process that ran it was "
                "killed, is still running, or did not have this gate"
            )
        attempts = (*self.entries, *history.cut_short, *(node for step in self.steps for node in step.attempts))
        # Keyed by id, since a node that finished in a given-up step is in both `cut_short` and `steps`.
        placed = {id(found[1]): found for node in attempts for found in calls_of(node, kind, about)}
        return sorted(placed.values(), key=lambda found: found[1].time)

    def hazards(self) -> list[Hazard]:
        found = [hazard for node in self.entries[-1:] for hazard in hazards_under(node)]
        for step in self.steps:
            nested = False
            for node in step.attempts:
                nested |= bool(node.notes_lost or node.earlier or node.subgraphs)
            if step.hazards is None:
                raise UnknownValue(_HAZARDS_LOST)
            if nested:
                found += (hazard for node in step.ordered_attempts() for hazard in hazards_under(node))
            if step.hazards:
                found += sorted(step.hazards, key=dataclasses.astuple)
        return found + self.record.stepless_hazards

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

    def require_task_calls(self, node: str | None = None) -> None:
        """Raises UnknownValue if a call of this @task function, or of any, may be missing from the steps."""
        history, lost = self.record.history(), self.record.calls_lost.copy()
        lost.update(name for step in history.steps for attempt in step.attempts for name in attempt.calls_lost)
        if history.calls_lost or (lost if node is None else node in lost):
            raise UnknownValue(f"it is not known whether a node that was not run again had called {node or 'a task'}")

    @property
    def own_entry(self) -> list[NodeRunRecord]:
        """The entry router's attempt in this invocation, if any, as it stood then."""
        entry, clock = self.record.entry, self.moment.clock
        if entry is None or clock is None or 0 < entry.end_time <= clock:
            return [entry] if entry else []
        return [_still_running(entry, clock, deep=self.moment.deep)] if entry.start_time <= clock else []

    @cached_property
    def _open_step(self) -> list[StepRecord]:
        """The step that the moment lies inside, if any, as it stood then."""
        phase, done, clock, call, *_ = self.moment
        if clock is None or done >= len(self.record.steps):
            return []
        step, unstarted = self.record.steps[done], call if phase == "before" else None
        attempts = [
            node if 0 < node.end_time <= clock else _still_running(node, clock, deep=self.moment.deep)
            for node in step.attempts[:]
            if node.start_time <= clock and node.task is not unstarted
        ]
        return [StepRecord(step.number, step.states, step.tasks, attempts)]

    def _own_visits(self, node: str) -> list[NodeRunRecord]:
        self._require_no_overlap()
        return self.record.visits(node, self.moment.done) + _visits_in(self._open_step, node)

    def _require_no_overlap(self) -> None:
        if self.moment.overlapped:
            raise UnknownValue("agents overlapped, so it is not known which of them had run when this one began")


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


def calls_of(
    node: NodeRunRecord, kind: type[NoteT], about: ToolCallRecord | None = None
) -> list[tuple[Callers, NoteT]]:
    """The calls that were made under this attempt. With `about`, that call and those that began before it."""
    if node.outcome == semconv.RESTORED and node.earlier:
        return []  # they count under the attempt that made them
    # Kept calls come from an earlier invocation, so they came first whatever that machine's clock said.
    until = about.time if about and node.kept_notes is None else math.inf
    return [
        (path, call)
        for path, call in _calls_under((node,), kind)
        if call is about or (call.time <= until and not _is_no_call(call))
    ]


def _is_no_call(call: object) -> bool:
    """A gate stopped it, or the model only passed it on to one whose call is listed."""
    return isinstance(call, AgentCall) and (call.refused or (isinstance(call, ModelCallRecord) and call.wrapper))


def _calls_under(path: Callers, kind: type[NoteT]) -> Iterator[tuple[Callers, NoteT]]:
    if (kept := path[-1].kept_notes) and kind in kept:
        yield from (((*path, *under), call) for under, call in kept[kind])
        return
    yield from ((path, call) for call in path[-1].notes_of(kind))
    if any(record.missed_invocation for record in path[-1].all_subgraphs):
        raise UnknownValue(_CALLS_LOST)
    for node in (node for record in path[-1].all_subgraphs for node in record.all_attempts()):
        # Each invocation of a subgraph hangs under the attempt that made it, so a restored node would count twice.
        if node.outcome != semconv.RESTORED:
            yield from _calls_under((*path, node), kind)


def _visits_in(steps: Sequence[StepRecord], node: str) -> list[NodeRunRecord]:
    return [visit for step in steps for visit in step.nodes if visit.name == node]


def _nth_completed(visits: list[NodeRunRecord], index: int) -> NodeRunRecord | None:
    completed = (visit for visit in (reversed(visits) if index < 0 else visits) if visit.completed)
    return next(itertools.islice(completed, -index - 1 if index < 0 else index, None), None)


def _still_running(node: NodeRunRecord, clock: int, *, deep: bool) -> NodeRunRecord:
    begun = [record for record in node.subgraphs[:] if record.start_time <= clock]
    notes = [note for note in node.notes[:] if note.time <= clock and type(note) is not InferredDecision]
    return NodeRunRecord(
        node.task,
        node.attempt,
        start_time=node.start_time,
        span_id=node.span_id,
        agent=node.agent,
        caller=node.caller,
        notes=[as_it_stood(note, clock) for note in notes] if deep else notes,
        subgraphs=[
            record if 0 < record.end_time <= clock else _up_to(record, clock)
            for record in begun
            if deep or 0 < record.end_time <= clock
        ],
    )


def as_it_stood(note: NoteRecord, clock: int) -> NoteRecord:
    """A call that ended later, such as the one that holds the sub-agent, was still running."""
    if isinstance(note, ModelCallRecord) and note.end_time > clock:
        begun = ModelCallRecord(note.node, note.step, note.time, note.model, RUNNING, 0, agent=note.agent)
        begun.wrapper, begun.refused, begun.prompt, begun.tools = note.wrapper, note.refused, note.prompt, note.tools
        return begun
    if isinstance(note, ToolCallRecord) and note.end_time > clock:
        return dataclasses.replace(note, outcome=RUNNING, end_time=0, result=None, error=None)
    return note


def _up_to(record: RunRecord, clock: int) -> RunRecord:
    """A subgraph's run that was under way, as it stood then."""
    steps = []
    for step in record.steps[:]:
        begun = [node for node in step.attempts[:] if node.start_time <= clock]
        if all(0 < node.end_time <= clock for node in begun):
            steps += [step] if begun else []
        else:
            seen = [node if 0 < node.end_time <= clock else _still_running(node, clock, deep=True) for node in begun]
            steps.append(StepRecord(step.number, step.states, step.tasks, seen))
    if (entry := record.entry) and not 0 < entry.end_time <= clock:
        entry = _still_running(entry, clock, deep=True)
    return dataclasses.replace(record, steps=steps, entry=entry, outcome=RUNNING, end_time=0, _visits={}, _indexed=0)
