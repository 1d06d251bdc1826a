"""One invocation of a graph: its steps, their tasks, each attempt at a task, and the merges."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from otel_agents import _semconv as semconv
from otel_agents._record.earlier_turns import EarlierTurns
from otel_agents._record.labels import NO_LABELS, Labels, shown_name
from otel_agents._record.notes import Call, Failure, Hazard, ModelCallRecord, NoteRecord, ToolCallRecord, Verdict
from otel_agents._record.progress import RUNNING as RUNNING
from otel_agents._record.progress import Progress
from otel_agents._record.timeline import States, Timeline
from otel_agents._values.document import MISSING, NOT_KNOWN, TYPE, Recorded
from otel_agents._values.unknown import UnknownValue

ENTRY = "entry"  # the kind of an entry router's task, which is in no step
COMPLETED = frozenset({semconv.OK, semconv.CACHED, semconv.RESTORED})

NoteT = TypeVar("NoteT", bound=NoteRecord)


class UnknownName(LookupError):
    """A rule names a node or a reducer's key that the graph lacks."""


@dataclass(slots=True, eq=False)
class Viewable:
    #: The read-only view that users were given, kept so that they get the same object each time.
    view: Any = field(default=None, init=False, repr=False)


@dataclass(slots=True, eq=False)
class TaskRecord(Viewable):
    """A node that is due to run."""

    node: str
    step: int
    id: str
    #: Its place among the tasks of its step.
    index: int
    states: States = field(repr=False)
    #: "send", "call" (a @task), "error_handler", or None for a node that an edge led to.
    kind: str | None = None
    #: MISSING if it received the state.
    input: Recorded = field(default=MISSING, repr=False)
    #: For a live call, the names of its function's positional parameters.
    parameters: tuple[str, ...] = ()


@dataclass(slots=True, eq=False, repr=False)
class NodeRunRecord(Viewable):
    """One attempt at a task. Times are nanoseconds since the epoch."""

    task: TaskRecord
    attempt: int = 1
    outcome: str = RUNNING
    start_time: int = 0
    end_time: int = 0
    span_id: str = ""
    #: Empty where it is not known, as in a trace from before agents were named.
    agent: str = ""
    #: The nodes that it routed to.
    next: tuple[str, ...] = ()
    error: Failure | None = None
    #: For a @task, the attempt that called it.
    caller: NodeRunRecord | None = None
    written_keys: tuple[str, ...] = ()
    #: The keys whose objects were edited in place while it ran beside other nodes, by it or by any of them.
    shared_keys: tuple[str, ...] = ()
    #: Whether, while it ran, a model was called in a thread that knew of no run, and so perhaps by it.
    unplaced_model_call: bool = False
    #: Only the writes that cannot be read from the state: those handed to a reducer, or never committed.
    write_values: list[tuple[str, Recorded]] = field(default_factory=list)
    output: Recorded = MISSING
    interrupts: Sequence[Recorded] = ()
    notes: list[NoteRecord] = field(default_factory=list)
    subgraphs: list[RunRecord] = field(default_factory=list)
    #: For a restored task, the attempt that ran it, if that is at hand.
    earlier: NodeRunRecord | None = None
    #: For a cached or restored task, the @task functions that it may have called when it did run.
    calls_lost: tuple[str, ...] = ()
    #: Whether its notes, and its writes, are unknown because it ran in an earlier invocation.
    notes_lost: bool = False
    writes_lost: bool = False
    #: It was inferred from checkpoints, which do not hold `attempt`, `next` or `error`.
    inferred: bool = False
    #: Lost notes that a gate's evidence kept, by kind. Each comes with the subgraph nodes under which it was made.
    kept_notes: Mapping[type, list[tuple[tuple[NodeRunRecord, ...], Any]]] | None = None

    @property
    def name(self) -> str:
        return self.task.node

    @property
    def step(self) -> int:
        return self.task.step

    @property
    def completed(self) -> bool:
        return self.outcome in COMPLETED

    @property
    def original(self) -> NodeRunRecord:
        """The attempt that really ran: for a restored task, the one in the earlier invocation."""
        return self.earlier.original if self.earlier else self

    @property
    def all_subgraphs(self) -> list[RunRecord]:
        return self.original.subgraphs

    def family(self) -> Iterator[NodeRunRecord]:
        """This attempt, and those in the subgraphs that it ran, at any depth."""
        yield self
        for subgraph in self.subgraphs:
            yield from (node for record in subgraph.family() for node in record.all_attempts())

    def notes_of(self, kind: type[NoteT]) -> list[NoteT]:
        """Its own notes of that kind. Raises UnknownValue if they were lost."""
        if self.kept_notes and kind in self.kept_notes:
            return [note for under, note in self.kept_notes[kind] if not under]
        # A cached node reuses an answer, with whatever was decided for it, but makes no call.
        if self.notes_lost and not (self.outcome == semconv.CACHED and kind in (ToolCallRecord, ModelCallRecord)):
            what = f"the {kind.plural} of {self.name} in step {self.step}"
            raise UnknownValue(f"{what} belong to an earlier invocation, and were not kept")
        return [note for note in self.notes if isinstance(note, kind)]

    def restore_from(self, earlier: NodeRunRecord) -> None:
        """It finished before a pause and is not run again, so what it reported is in that earlier attempt."""
        self.earlier, self.notes = earlier, earlier.notes
        self.notes_lost, self.kept_notes = earlier.notes_lost, earlier.kept_notes

    def cancel_running_calls(self) -> None:
        """Cancels the calls that never ended, such as a dropped stream or a thread that outlived the node."""
        for note in self.notes[:]:
            if isinstance(note, Call) and note.outcome == RUNNING:
                note.outcome, note.end_time = semconv.CANCELLED, max(note.time, self.end_time)

    def model_calls_made(self) -> list[ModelCallRecord]:
        """Its own model calls in this invocation, and its subgraphs'."""
        return [
            note
            for each in (self.family() if self.subgraphs else (self,))
            if each.outcome != semconv.RESTORED
            for note in each.notes
            if isinstance(note, ModelCallRecord)
        ]


@dataclass(slots=True, eq=False)
class MergeRecord(Viewable):
    """One key's writes, combined at a barrier. It has no writers if the key changed by other means."""

    key: str
    step: int
    reducer: str
    states: States = field(repr=False)
    #: In merge order. None if the merge belongs to an earlier invocation.
    writer_nodes: tuple[NodeRunRecord, ...] | None = None
    #: The writers whose value was lost, wholly or in part.
    overwritten: tuple[str, ...] = ()
    #: The indexes of their tasks, which tell Sends of one node apart. Empty if they are not known.
    overwritten_indexes: tuple[int, ...] = ()

    @property
    def writers(self) -> tuple[str, ...]:
        return tuple([node.task.node for node in self.known_writers()])

    def known_writers(self) -> tuple[NodeRunRecord, ...]:
        if self.writer_nodes is None:
            raise UnknownValue(f"the writers of {self.key!r} belong to an earlier invocation")
        return self.writer_nodes


#: The attempt or merge whose span carries a diff or a hazard. None stands for the run.
Owner = NodeRunRecord | MergeRecord | None


@dataclass(slots=True, eq=False)
class StepRecord(Viewable):
    number: int
    states: States = field(repr=False)
    #: The tasks that it began with. Calls and error handlers join later.
    tasks: list[TaskRecord] = field(default_factory=list)
    attempts: list[NodeRunRecord] = field(default_factory=list)
    merges: list[MergeRecord] = field(default_factory=list)
    #: Whether its writes became state.
    committed: bool = False
    #: None if the step belongs to an earlier invocation, whose hazards were not kept.
    hazards: list[Hazard] | None = field(default_factory=list)
    checkpoint_id: str | None = None

    @property
    def nodes(self) -> list[NodeRunRecord]:
        """The last attempt at each task."""
        if len(self.attempts) == 1:
            return self.attempts[:]
        return list({node.task.index: node for node in self.ordered_attempts()}.values())

    @property
    def names(self) -> tuple[str, ...]:
        if len(self.attempts) == 1:
            return (self.attempts[0].task.node,)
        tasks = [node.task for node in self.nodes]
        calls = [task.node for task in tasks if task.kind == semconv.TASK_CALL]
        return (*sorted(task.node for task in tasks if task.kind != semconv.TASK_CALL), *calls)

    def ordered_attempts(self) -> list[NodeRunRecord]:
        """By task, and then by try. `attempts` is in the order in which threads happened to start them."""
        if len(self.attempts) < 2 or self.attempts[0].inferred:
            return self.attempts[:]
        return sorted(self.attempts, key=lambda node: (node.task.index, node.attempt))


@dataclass(frozen=True, slots=True)
class History:
    """What the thread did between its last fresh input and this invocation."""

    steps: Sequence[StepRecord] = ()
    input: Recorded = MISSING
    #: The state right after the fresh input, as a step with no nodes. None if this invocation had that input.
    opening: StepRecord | None = None
    #: Why the steps are not known, if they are not.
    gap: str | None = None
    #: Whether `steps` lacks some @task calls, since checkpoints do not name them.
    calls_lost: bool = False
    #: The attempts of steps that a pause or a failure cut short, whose calls still count. None if they are not known.
    cut_short: Sequence[NodeRunRecord] | None = ()
    #: The first step in which an invocation stopped without leaving a record, so that `cut_short` may lack calls.
    unrecorded_from: int | None = None
    #: The `RunRecord.entry` of each invocation that had one.
    entries: tuple[NodeRunRecord, ...] = ()
    #: The subgraphs' runs that had not ended when this was put together, and so may still change it.
    under_way: tuple[RunRecord, ...] = ()


@dataclass(eq=False)
class RunRecord:
    graph: str
    nodes: frozenset[str]
    reducer_keys: frozenset[str]
    #: Whether it can make @task calls that `nodes` does not list.
    dynamic: bool = False
    #: Whether it is an @entrypoint, whose function receives the input rather than the state.
    entrypoint: bool = False
    #: Live only: the graph object.
    live_graph: Any = field(default=None, repr=False)
    #: Live only: whether, in that graph, the code of the node with this name refers to `source`.
    registers_sources: Callable[[Any, str], bool] | None = field(default=None, repr=False)
    #: A cache, by rule: whether this is a run of the graph object that the rule names.
    in_scope: dict[object, bool] = field(default_factory=dict, repr=False)
    #: Live only: names that a rule may use without being taken for a typo, though the run has not called them yet.
    callable_names: Container[str] = ()
    id: str = ""
    trace_id: str = ""
    service: str = ""
    service_version: str = ""
    thread_id: str | None = None
    nested: bool = False
    #: The run whose node started this one, and that node's attempt, if they are at hand.
    parent: RunRecord | None = field(default=None, repr=False)
    calling_node: NodeRunRecord | None = field(default=None, repr=False)
    #: The `number` of that attempt's call, such as of a tool, inside which it ran. 0 if the node itself ran it.
    inside: int = 0
    #: Its name as an agent, if the graph is a loop of a model and its tools.
    agent: str = ""
    labels: Labels = NO_LABELS
    shape_only: bool = False
    #: Stored only: when each verdict that has a span was first given.
    judged_at: dict[Verdict, int] | None = None
    #: Stored only: message text was not switched on.
    lacks_message_text: bool = False
    start_time: int = 0
    end_time: int = 0
    outcome: str = RUNNING
    #: Stored only, while `outcome` is "running": its last report, and whether it is running, silent or dead.
    progress: Progress | None = None
    status: str = ""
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
    load_turns: Callable[[], EarlierTurns] | None = None
    #: Stored only: the invocations that it resumes, and the last one of the thread's turn before.
    load_resumed: Callable[[], list[RunRecord]] | None = None
    load_previous_turn: Callable[[], RunRecord | None] | None = None
    known_turns: EarlierTurns | None = None
    opening_step: int = -1
    input: Recorded = MISSING
    command: Recorded = MISSING
    context: Recorded = MISSING
    timeline: Timeline = field(default_factory=Timeline)
    steps: list[StepRecord] = field(default_factory=list)
    #: The attempt of the router that picks the first nodes, if that made a call or ran a graph.
    entry: NodeRunRecord | None = None
    #: The hazards of a run in which no step began, as when an answer is given to a thread that has finished.
    stepless_hazards: list[Hazard] = field(default_factory=list)
    #: The tasks due after the last step, or None if they were never worked out.
    pending: list[TaskRecord] | None = None
    #: The @task functions that may have been called under a task which was restored or cached.
    calls_lost: set[str] = field(default_factory=set)
    #: The calls that a gate stopped, each with its time.
    refused_calls: list[tuple[TaskRecord, int]] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    #: Why the record is incomplete. Empty if it is whole.
    problems: list[str] = field(default_factory=list)
    #: Live only: why its spans are incomplete. Live rules read the record, so these do not concern them.
    span_problems: list[str] = field(default_factory=list)
    known_history: History | None = None
    #: Its `StepIndex`, once one is needed.
    index: Any = field(default=None, init=False, repr=False)

    def history(self) -> History:
        """Raises UnknownValue if there are gaps."""
        if self.known_history is None:
            if not self.resumed:
                self.known_history = History(input=self.input)
            elif self.load_history is None:
                raise UnknownValue("the run was resumed, and what the thread did before is not at hand")
            else:
                self.known_history = self.load_history()
        if self.known_history.gap:
            raise UnknownValue(self.known_history.gap)
        return self.known_history

    @property
    def title(self) -> str:
        return shown_name(self.graph, self.labels.run_name, self.labels.server_id, self.agent if self.nested else "")

    @property
    def last_step(self) -> int:
        return self.steps[-1].number if self.steps else self.opening_step

    def all_attempts(self) -> list[NodeRunRecord]:
        return [*filter(None, [self.entry]), *(node for step in self.steps for node in step.attempts)]

    def family(self) -> Iterator[RunRecord]:
        """This run and its subgraphs' runs, at any depth."""
        waiting = [self]
        while waiting:
            yield (run := waiting.pop())
            waiting += reversed([subgraph for node in run.all_attempts() for subgraph in node.subgraphs])

    def lineage(self) -> list[RunRecord]:
        """The runs from the top of the request down to this one, as far as they are at hand."""
        runs = [self]
        while above := runs[-1].parent:
            runs.append(above)
        return runs[::-1]

    def hazards(self) -> list[Hazard]:
        """The hazards of this invocation alone, its subgraphs included."""
        return [hazard for record in self.family() for hazard in record.own_hazards()]

    def own_hazards(self) -> list[Hazard]:
        return [*self.stepless_hazards, *(hazard for step in self.steps for hazard in step.hazards or ())]

    def require_node(self, name: str) -> None:
        if name not in self.nodes:
            # A @task may simply not have been called, so in a graph with those only a near miss is taken for a typo.
            near = difflib.get_close_matches(name, self.nodes, n=1, cutoff=0.88 if self.dynamic else 0)
            if near and self.dynamic and name in self.callable_names:
                self.nodes |= {name}  # so that it is no typo on the stored run either
            elif near or not self.dynamic:
                raise UnknownName(_no_such(f"graph {self.graph!r} has no node {name!r}", near))

    def require_reducer(self, key: str) -> None:
        if key not in self.reducer_keys:
            near = difflib.get_close_matches(key, self.reducer_keys, n=1, cutoff=0)
            raise UnknownName(_no_such(f"graph {self.graph!r} has no key {key!r} with a reducer", near))

    def recorded(self, key: str, step: int) -> Recorded:
        """A key's value after a step, for display: a marker stands for what this record does not hold."""
        try:
            doc = self.timeline.doc(key, step) if step >= self.opening_step else {TYPE: NOT_KNOWN}
        except UnknownValue:
            return {TYPE: NOT_KNOWN}
        return self.timeline.defaults.get(key, MISSING) if doc is MISSING else doc


def _no_such(problem: str, near: list[str]) -> str:
    return f"{problem}; did you mean {near[0]!r}?" if near else problem
