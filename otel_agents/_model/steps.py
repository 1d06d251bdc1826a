"""The parts of a run: steps, their tasks, each attempt at a task, and merges."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from otel_agents import _semconv as semconv
from otel_agents._model.notes import Decision, Failure, Hazard, ModelCall, Note, Observation, Source, ToolCall
from otel_agents._model.timeline import State, States
from otel_agents._state.document import MISSING, Doc
from otel_agents._state.restore import restore
from otel_agents._state.unknown import UnknownValue

if TYPE_CHECKING:
    from otel_agents._model.log import RunLog

RUNNING = "running"
COMPLETED = frozenset({semconv.OK, semconv.CACHED, semconv.RESTORED})

NOT_KEPT = "belong to an earlier invocation, and were not kept"
_PLURALS: dict[type, str] = {
    Decision: "decisions",
    Observation: "observations",
    Source: "sources",
    ToolCall: "tool calls",
    ModelCall: "model calls",
}

NoteT = TypeVar("NoteT", bound=Note)


@dataclass(slots=True, eq=False)
class Task:
    """A node that is due to run. Unpacks as `(node, input)`."""

    node: str
    step: int
    id: str
    #: Its place among the tasks of its step.
    index: int
    _states: States = field(repr=False)
    #: "send", "call" (a @task), "error_handler", or None for a node that an edge led to.
    kind: str | None = None
    _input: Doc = field(default=MISSING, repr=False)
    #: For a live call, the names of its function's positional parameters.
    _parameters: tuple[str, ...] = field(default=(), repr=False)

    @property
    def input(self) -> Any:
        """The argument of a Send, the `args` and `kwargs` of a @task, or else the state."""
        if self._input is not MISSING:
            return restore(self._input)
        if self.kind in (semconv.TASK_SEND, semconv.TASK_CALL):
            raise UnknownValue(f"the input of {self.node} was not recorded")
        return State(self._states, self.step - 1)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.node, self.input))


@dataclass(slots=True, eq=False)
class NodeRun:
    """One attempt at a task. Times are nanoseconds since the epoch."""

    task: Task
    attempt: int = 1
    outcome: str = RUNNING
    start_time: int = 0
    end_time: int = 0
    span_id: str = ""
    #: The nodes that it routed to.
    next: tuple[str, ...] = ()
    error: Failure | None = None
    #: For a @task, the attempt that called it.
    caller: "NodeRun | None" = field(default=None, repr=False)
    _written: tuple[str, ...] = ()
    #: The writes that the state does not show as they were: to reducers, or never committed.
    _write_docs: list[tuple[str, Doc]] = field(default_factory=list, repr=False)
    _output: Doc = field(default=MISSING, repr=False)
    _interrupts: list[Doc] = field(default_factory=list, repr=False)
    _notes: list[Note] = field(default_factory=list, repr=False)
    _subgraphs: "list[RunLog]" = field(default_factory=list, repr=False)
    #: For a restored task, the attempt that ran it, if this process remembers it.
    _earlier: "NodeRun | None" = field(default=None, repr=False)
    #: True if it ran in an earlier invocation, of which only the checkpoints are at hand.
    _notes_lost: bool = field(default=False, repr=False)
    #: For a task that was not run again, the @task functions that it may have called when it was.
    _calls_lost: tuple[str, ...] = field(default=(), repr=False)
    #: True if even its writes and route are not known.
    _writes_lost: bool = field(default=False, repr=False)
    #: The lost notes that a checkpoint kept, by kind. Each comes with the nodes of subgraphs under which it was made.
    _kept: "Mapping[type, list[tuple[tuple[NodeRun, ...], Any]]] | None" = field(default=None, repr=False)

    @property
    def name(self) -> str:
        return self.task.node

    @property
    def step(self) -> int:
        return self.task.step

    @property
    def input(self) -> Any:
        return self.task.input

    @property
    def output(self) -> Any:
        """What a @task returned."""
        return None if self._output is MISSING else restore(self._output)

    @property
    def completed(self) -> bool:
        return self.outcome in COMPLETED

    @property
    def writes(self) -> dict[str, Any]:
        """What it wrote to each key: for a reducer's key, what it handed to the reducer."""
        if self._writes_lost:
            raise UnknownValue(f"the writes of {self.name} belong to an earlier invocation")
        handed, after = dict(self._write_docs), State(self.task._states, self.step)
        return {key: restore(handed[key]) if key in handed else after[key] for key in self._written}

    @property
    def interrupts(self) -> list[Any]:
        return [restore(doc) for doc in self._interrupts]

    @property
    def decisions(self) -> list[Decision]:
        return self._notes_of(Decision)

    @property
    def observations(self) -> list[Observation]:
        return self._notes_of(Observation)

    @property
    def sources(self) -> list[Source]:
        return self._notes_of(Source)

    @property
    def _all_subgraphs(self) -> "list[RunLog]":
        return self._earlier._all_subgraphs if self._earlier else self._subgraphs

    def _notes_of(self, kind: type[NoteT]) -> list[NoteT]:
        if self._kept and kind in self._kept:
            return [note for under, note in self._kept[kind] if not under]
        # A cached node reuses an answer, with whatever was decided for it, but makes no call.
        if self._notes_lost and not (self.outcome == semconv.CACHED and kind in (ToolCall, ModelCall)):
            raise UnknownValue(f"the {_PLURALS.get(kind, 'notes')} of {self.name} in step {self.step} {NOT_KEPT}")
        return [note for note in self._notes if isinstance(note, kind)]


def _not_in_checkpoints(member: str) -> Any:
    def refuse(node: NodeRun) -> NoReturn:
        raise UnknownValue(f"checkpoints do not hold the {member} of {node.name} in step {node.step}")

    return property(refuse, lambda node, value: None)


class CheckpointedNodeRun(NodeRun):
    """A visit of which only the checkpoints are at hand."""

    __slots__ = ()
    attempt = _not_in_checkpoints("attempts")
    next = _not_in_checkpoints("route")
    error = _not_in_checkpoints("errors")

    def __repr__(self) -> str:
        return f"<{self.name} in step {self.step}: {self.outcome}>"


@dataclass(slots=True, eq=False)
class Merge:
    """One key's writes, combined at a barrier. It has no writers if the key changed by other means."""

    key: str
    step: int
    reducer: str
    _states: States = field(repr=False)
    #: In merge order. None if the merge belongs to an earlier invocation.
    _writers: tuple[NodeRun, ...] | None = field(default=None, repr=False)
    #: The writers of whose values something was lost.
    overwritten: tuple[str, ...] = ()

    @property
    def writers(self) -> tuple[str, ...]:
        return tuple(node.name for node in self._known_writers())

    @property
    def writes(self) -> list[tuple[str, Any]]:
        """(node, value) for each write, in merge order."""
        nodes = self._known_writers()
        return [(node.name, restore(doc)) for node in nodes for key, doc in node._write_docs if key == self.key]

    @property
    def before(self) -> Any:
        return State(self._states, self.step - 1).get(self.key)

    @property
    def after(self) -> Any:
        return State(self._states, self.step).get(self.key)

    def _known_writers(self) -> tuple[NodeRun, ...]:
        if self._writers is None:
            raise UnknownValue(f"the writers of {self.key!r} belong to an earlier invocation")
        return self._writers


@dataclass(slots=True, eq=False)
class Step:
    """One superstep. `number` is LangGraph's."""

    number: int
    _states: States = field(repr=False)
    #: The tasks that it began with. Calls and error handlers join later.
    tasks: list[Task] = field(default_factory=list)
    attempts: list[NodeRun] = field(default_factory=list)
    merges: list[Merge] = field(default_factory=list)
    #: Whether its writes became state.
    committed: bool = False
    #: None if the step belongs to an earlier invocation, of which only the checkpoints are at hand.
    _hazards: list[Hazard] | None = field(default_factory=list, repr=False)
    _checkpoint_id: str | None = field(default=None, repr=False)

    @property
    def nodes(self) -> list[NodeRun]:
        """The last attempt at each task."""
        return list({node.task.index: node for node in self._in_order()}.values())

    @property
    def names(self) -> tuple[str, ...]:
        """Its nodes sorted by name, since they have no order, and then its calls as they were made."""
        if len(self.attempts) == 1:
            return (self.attempts[0].task.node,)
        tasks = [node.task for node in self.nodes]
        calls = [task.node for task in tasks if task.kind == semconv.TASK_CALL]
        return (*sorted(task.node for task in tasks if task.kind != semconv.TASK_CALL), *calls)

    @property
    def state(self) -> State:
        """The state after this step."""
        return State(self._states, self.number)

    def _finished_part(self) -> "Step | None":
        """Of a step that was not committed, the nodes that finished."""
        finished = [node for node in self.attempts if node.completed]
        return Step(self.number, self._states, attempts=finished, _hazards=self._hazards) if finished else None

    def _in_order(self) -> list[NodeRun]:
        if len(self.attempts) < 2 or type(self.attempts[0]) is CheckpointedNodeRun:
            return self.attempts[:]
        return sorted(self.attempts, key=lambda node: (node.task.index, node.attempt))
