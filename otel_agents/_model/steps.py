"""The parts of a `Run`: steps, their tasks, each attempt at a task, and merges. Each is a view of its record."""

from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any, TypeVar, overload

from otel_agents import _semconv as semconv
from otel_agents._model.notes import Decision, Observation, Source, copies, known_agent
from otel_agents._model.state import State
from otel_agents._record.notes import DecisionRecord, Failure, InferredDecision, ObservationRecord, SourceRecord
from otel_agents._record.run import MergeRecord, NodeRunRecord, StepRecord, TaskRecord, Viewable
from otel_agents._values.document import MISSING
from otel_agents._values.restore import restore
from otel_agents._values.unknown import UnknownValue

_ViewT = TypeVar("_ViewT", bound="_View")


class _View:
    __slots__ = ("_record",)

    def __init__(self, record: Viewable) -> None:
        self._record = record
        record.view = self


def _view(cls: type[_ViewT], record: Viewable) -> _ViewT:
    return record.view or cls(record)


def views(cls: type[_ViewT], records: Iterable[Viewable]) -> list[_ViewT]:
    return [record.view or cls(record) for record in records]


def read_only(name: str) -> Any:
    return property(attrgetter(f"_record.{name}"))


class Task(_View):
    """A node that is due to run. Unpacks as `(node, input)`."""

    __slots__ = ()
    _record: TaskRecord
    node: str = read_only("node")
    step: int = read_only("step")
    id: str = read_only("id")
    #: Its place among the tasks of its step.
    index: int = read_only("index")
    #: "send", "call" (a @task), "error_handler", or None for a node that an edge led to.
    kind: str | None = read_only("kind")

    @property
    def input(self) -> Any:
        """The argument of a Send, the `args` and `kwargs` of a @task, or else the state."""
        if self._record.input is not MISSING:
            return restore(self._record.input)
        if self.kind in (semconv.TASK_SEND, semconv.TASK_CALL):
            raise UnknownValue(f"the input of {self.node} was not recorded")
        return State(self._record.states, self.step - 1)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.node, self.input))

    def __repr__(self) -> str:
        return f"<{self.node} due in step {self.step}>"


class NodeRun(_View):
    """One attempt at a task. Times are nanoseconds since the epoch."""

    __slots__ = ()
    _record: NodeRunRecord
    name: str = read_only("task.node")
    step: int = read_only("task.step")
    outcome: str = read_only("outcome")
    completed: bool = read_only("completed")
    start_time: int = read_only("start_time")
    end_time: int = read_only("end_time")
    span_id: str = read_only("span_id")

    @property
    def task(self) -> Task:
        return _view(Task, self._record.task)

    @property
    def agent(self) -> str:
        """In a loop of a model and its tools, the loop's name. Elsewhere, the node's."""
        return known_agent(self._record.agent, self.name)

    @property
    def caller(self) -> "NodeRun | None":
        """For a @task, the attempt that called it."""
        return _view(NodeRun, self._record.caller) if self._record.caller else None

    @property
    def attempt(self) -> int:
        return self._recorded("attempts").attempt

    @property
    def next(self) -> tuple[str, ...]:
        """The nodes that it routed to."""
        return self._recorded("route").next

    @property
    def error(self) -> Failure | None:
        return self._recorded("errors").error

    @property
    def input(self) -> Any:
        return self.task.input

    @property
    def output(self) -> Any:
        """What a @task returned."""
        return None if self._record.output is MISSING else restore(self._record.output)

    @property
    def writes(self) -> dict[str, Any]:
        """What it wrote to each key: for a reducer's key, what it handed to the reducer."""
        node = self._record
        if node.writes_lost:
            raise UnknownValue(f"the writes of {self.name} belong to an earlier invocation")
        handed, after = dict(node.write_values), State(node.task.states, self.step)
        return {key: restore(handed[key]) if key in handed else after[key] for key in node.written_keys}

    @property
    def interrupts(self) -> list[Any]:
        return [restore(doc) for doc in self._record.interrupts]

    @property
    def decisions(self) -> list[Decision]:
        return copies(Decision, self._record.notes_of(DecisionRecord))

    @property
    def inferred_decisions(self) -> list[Decision]:
        """If it declared none: what its model chose, or where it routed."""
        known_agent(self._record.agent, self.name)  # a record that names no agents has no inferred decisions either
        return copies(Decision, self._record.notes_of(InferredDecision))

    @property
    def observations(self) -> list[Observation]:
        return copies(Observation, self._record.notes_of(ObservationRecord))

    @property
    def sources(self) -> list[Source]:
        return copies(Source, self._record.notes_of(SourceRecord))

    def __repr__(self) -> str:
        return f"<{self.name} in step {self.step}: {self.outcome}>"

    def _recorded(self, member: str) -> NodeRunRecord:
        if self._record.inferred:
            raise UnknownValue(f"checkpoints do not hold the {member} of {self.name} in step {self.step}")
        return self._record


class Merge(_View):
    """One key's writes, combined at a barrier. It has no writers if the key changed by other means."""

    __slots__ = ()
    _record: MergeRecord
    key: str = read_only("key")
    step: int = read_only("step")
    reducer: str = read_only("reducer")
    #: The nodes that wrote the key, in merge order.
    writers: tuple[str, ...] = read_only("writers")
    #: The writers whose value was lost, wholly or in part.
    overwritten: tuple[str, ...] = read_only("overwritten")

    @property
    def writes(self) -> list[tuple[str, Any]]:
        """(node, value) for each write, in merge order."""
        nodes = self._record.known_writers()
        return [(node.name, restore(doc)) for node in nodes for key, doc in node.write_values if key == self.key]

    @property
    def before(self) -> Any:
        return State(self._record.states, self.step - 1).get(self.key)

    @property
    def after(self) -> Any:
        return State(self._record.states, self.step).get(self.key)

    def __repr__(self) -> str:
        return f"<merge of {self.key} in step {self.step}>"


class Step(_View):
    """One superstep. `number` is LangGraph's."""

    __slots__ = ()
    _record: StepRecord
    number: int = read_only("number")
    #: Whether its writes became state.
    committed: bool = read_only("committed")
    #: Its nodes sorted by name, since they have no order, and then its calls as they were made.
    names: tuple[str, ...] = read_only("names")

    @property
    def tasks(self) -> list[Task]:
        """The tasks that it began with. Calls and error handlers join later."""
        return views(Task, self._record.tasks)

    @property
    def attempts(self) -> list[NodeRun]:
        return views(NodeRun, self._record.attempts)

    @property
    def nodes(self) -> list[NodeRun]:
        """The last attempt at each task."""
        return views(NodeRun, self._record.nodes)

    @property
    def merges(self) -> list[Merge]:
        return views(Merge, self._record.merges)

    @property
    def state(self) -> State:
        """The state after this step."""
        return State(self._record.states, self.number)

    def __repr__(self) -> str:
        return f"<step {self.number}: {', '.join(self.names)}>"


class Steps(Sequence[Step]):
    """Serves as a tuple of steps, but makes only those that are read, so a rule on every step can ask for the last."""

    __slots__ = ("_records",)

    def __init__(self, records: Sequence[StepRecord]) -> None:
        self._records = records

    def __len__(self) -> int:
        return len(self._records)

    @overload
    def __getitem__(self, index: int) -> Step: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[Step, ...]: ...
    def __getitem__(self, index: int | slice) -> Step | tuple[Step, ...]:
        if isinstance(index, slice):
            return tuple(views(Step, self._records[index]))
        return _view(Step, self._records[index])

    def __iter__(self) -> Iterator[Step]:
        return (record.view or Step(record) for record in self._records)

    def __eq__(self, other: object) -> bool:
        return tuple(self) == tuple(other) if isinstance(other, tuple | Steps) else NotImplemented

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __add__(self, other: Sequence[Step]) -> tuple[Step, ...]:
        return (*self, *other)

    def __radd__(self, other: Sequence[Step]) -> tuple[Step, ...]:
        return (*other, *self)

    def __repr__(self) -> str:
        return repr(tuple(self))
