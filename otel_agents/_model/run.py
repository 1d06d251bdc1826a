"""`Run`: what a rule, a test or a reviewer node sees of a run, as of some moment."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, Self, TypeVar

from otel_agents import _semconv as semconv
from otel_agents._model.notes import Decision, ModelCall, Observation, Source, ToolCall, copies
from otel_agents._model.state import State
from otel_agents._model.steps import Merge, NodeRun, Step, Steps, Task, read_only, views
from otel_agents._record import notes
from otel_agents._record.call_scope import CallMoment, CallScope, Within
from otel_agents._record.moment import Moment, RunAsOf
from otel_agents._record.notes import Hazard, Verdict
from otel_agents._record.run import RunRecord
from otel_agents._record.unfinished import as_it_stood
from otel_agents._record.usage import Usage, usage_of
from otel_agents._values.document import MISSING
from otel_agents._values.restore import restore
from otel_agents._values.unknown import UnknownValue

_T = TypeVar("_T")


class _SearchableByNode(tuple[_T, ...]):
    """A tuple that raises when searched for a node that the graph lacks, so that a typo cannot pass as "not found"."""

    def __new__(cls, items: Iterable[_T], *record: RunRecord) -> Self:
        return super().__new__(cls, items)

    def __init__(self, items: Iterable[_T], record: RunRecord) -> None:
        self._record = record


class Trajectory(_SearchableByNode[tuple[str, ...]]):
    """The node names of each step. `in`, `count` and `index` also take a name."""

    def __contains__(self, item: object) -> bool:
        return self.count(item) > 0

    def count(self, item: Any) -> int:
        if not isinstance(item, str):
            return super().count(tuple(item))
        self._record.require_node(item)
        return sum(step.count(item) for step in self)

    def index(self, item: Any, *bounds: Any) -> int:
        if isinstance(item, str):
            self._record.require_node(item)
            return [item in step for step in self].index(True, *bounds)
        return super().index(tuple(item), *bounds)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list | tuple):
            return NotImplemented
        return list(self) == [tuple(step) if isinstance(step, list) else step for step in other]

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__


class Pending(_SearchableByNode[Task]):
    """The tasks that are due next. `in` also takes a name."""

    def __contains__(self, item: object) -> bool:
        if not isinstance(item, str):
            return super().__contains__(item)
        self._record.require_node(item)
        return any(task.node == item for task in self)


class Run:
    """One run of a graph. On a resumed thread, its history reaches back to the last fresh input.

    Reading what was not recorded raises `UnknownValue`, which makes a rule's verdict `unknown`.
    """

    #: The id of its span.
    id: str = read_only("id")
    trace_id: str = read_only("trace_id")
    graph: str = read_only("graph")
    thread_id: str | None = read_only("thread_id")

    def __init__(self, record: RunRecord, moment: Moment | None = None) -> None:
        self._record = record
        self._as_of = RunAsOf(record, moment)
        self._scope = CallScope(self._as_of)

    def __repr__(self) -> str:
        return f"<Run {self.graph} {self.outcome}: {[step.names for step in self._as_of.own_steps]}>"

    @property
    def outcome(self) -> str:
        """ok, error, interrupted or cancelled; before its end, running. A stored one may be silent or dead instead."""
        return self._record.status or self._as_of.outcome

    @property
    def complete(self) -> bool:
        """Whether everything was recorded, and has arrived."""
        return not any(record.problems for record in self._record.family())

    @property
    def input(self) -> Any:
        doc = self._record.history().input
        if doc is MISSING:
            raise UnknownValue("the input was not recorded")
        return restore(doc)

    @cached_property
    def state(self) -> State:
        """The state as a mapping, whatever the schema."""
        return State(self._record.timeline, self._as_of.state_step)

    @cached_property
    def steps(self) -> Sequence[Step]:
        return Steps(self._as_of.steps)

    @cached_property
    def trajectory(self) -> Trajectory:
        self._as_of.require_task_calls()
        return Trajectory(self._as_of.steps.each("names", lambda step: [step.names]), self._record)

    @cached_property
    def pending(self) -> Pending:
        """The tasks that are due next, each with its `node` and `input`."""
        return Pending(views(Task, self._as_of.pending), self._record)

    def visits(self, node: str) -> list[NodeRun]:
        """Each time that the node started, as the last attempt of that visit."""
        return views(NodeRun, self._as_of.visits(node))

    def ran(self, node: str) -> bool:
        """Whether the node has run to completion."""
        return self._as_of.ran(node)

    def state_before(self, node: str, visit: int = -1) -> State:
        """The state that the node received. `visit` is an index: by default the latest, or the one about to start."""
        if visit == -1 and self._as_of.moment.phase == "before" and any(task.node == node for task in self.pending):
            return self.state
        task = self._as_of.completed_visit(node, visit).task
        return State(task.states, task.step - 1)

    def state_after(self, node: str, visit: int = -1) -> State:
        """The state after the barrier of the node's step, its siblings' writes included."""
        task = self._as_of.completed_visit(node, visit).task
        return State(task.states, min(task.step, self._as_of.state_step))

    def merges(self, key: str) -> list[Merge]:
        return views(Merge, self._as_of.merges(key))

    @property
    def decisions(self) -> list[Decision]:
        """Its nodes' decisions. Like observations, sources, calls and hazards, they include those of subgraphs."""
        return copies(Decision, self._as_of.notes(notes.DecisionRecord))

    @property
    def inferred_decisions(self) -> list[Decision]:
        """What the nodes that declared no decision chose, judged from their models' replies and their routes."""
        self._as_of.require_agents("inferred decisions")
        return copies(Decision, self._as_of.notes(notes.InferredDecision))

    @property
    def observations(self) -> list[Observation]:
        return copies(Observation, self._as_of.notes(notes.ObservationRecord))

    @property
    def sources(self) -> list[Source]:
        return copies(Source, self._as_of.notes(notes.SourceRecord))

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The tool calls in order of starting. Those of failed attempts count too, since they had their effect."""
        return copies(ToolCall, self._scope.calls(notes.ToolCallRecord))

    @property
    def call(self) -> Any:
        """The `ToolCall` that a rule with `called(...)` in `before=` or `after=` is about. At other moments, None."""
        if (about := self._scope.about) is None:
            return None
        made = as_it_stood(about.placed.call, about.clock)
        return copies(ToolCall if isinstance(made, notes.ToolCallRecord) else ModelCall, [made])[0]

    @property
    def model_calls(self) -> list[ModelCall]:
        return copies(ModelCall, self._scope.calls(notes.ModelCallRecord))

    @property
    def usage(self) -> Usage:
        """The tokens and cost of `model_calls`."""
        return usage_of(self._scope.calls(notes.ModelCallRecord))

    @property
    def hazards(self) -> list[Hazard]:
        return list(self._as_of.hazards())

    @property
    def subgraphs(self) -> list["Run"]:
        """The runs that this invocation's nodes started."""
        nodes = [*self._as_of.own_entry, *(node for step in self._as_of.own_steps for node in step.ordered_attempts())]
        return [Run(record) for node in nodes for record in node.all_subgraphs]

    @cached_property
    def parent(self) -> "Run | None":
        """The run whose node started this one, or None at the top. A rule sees it as it stood at the rule's moment."""
        found = self._as_of.parent()
        return found and Run(*found)

    @property
    def root(self) -> "Run":
        """The top-level run, which is the whole request."""
        run = self
        while run.parent:
            run = run.parent
        return run

    @property
    def verdicts(self) -> list[Verdict]:
        """The verdicts reached when it ran, those of its subgraphs included."""
        return [verdict for record in self._record.family() for verdict in record.verdicts]

    @property
    def violations(self) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if verdict.verdict == semconv.VERDICT_VIOLATED]

    @property
    def violated(self) -> bool:
        return bool(self.violations)


def unwrap(run: Run) -> RunAsOf:
    """The package's one way from the public view to the record behind it."""
    if not isinstance(run, Run):
        hint = "; current_run() is None outside a node, and with tracing off" if run is None else ""
        raise TypeError(f"expected a Run, got {run!r}{hint}")
    return run._as_of  # noqa: SLF001


def scope_of(run: Run) -> CallScope:
    """The calls that the view covers."""
    unwrap(run)  # raises if it is no Run
    return run._scope  # noqa: SLF001


def scoped(run: Run, within: Within, about: CallMoment | None = None) -> Run:
    """The same moment, with the calls that a rule's `within=` takes in."""
    view = Run(unwrap(run).record)
    view._as_of = unwrap(run)  # noqa: SLF001
    view._scope = CallScope(unwrap(run), within, about)  # noqa: SLF001
    return view
