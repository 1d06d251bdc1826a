"""The `Run` that `record` returns, and how its nodes are found by their paths, such as `team/writer`."""

from collections.abc import Iterator, Sequence

from otel_agents._model.run import Run, unwrap
from otel_agents._record.moment import RunAsOf
from otel_agents._record.notes import Verdict
from otel_agents._record.run import NodeRunRecord, RunRecord
from otel_agents.testing._graphs import is_named, nearest
from otel_agents.testing.faults import Fault


class _WholeRun(RunAsOf):
    """What `unwrap` gives for a RecordedRun: its last invocation, which also knows the earlier ones."""

    def __init__(self, records: Sequence[RunRecord]) -> None:
        super().__init__(records[-1])
        self.invocations = tuple(records)


class RecordedRun(Run):
    """A run from its input to its end, however often it was paused or crashed and then resumed."""

    def __init__(self, records: Sequence[RunRecord], error: Exception | None, faults: Sequence[Fault]) -> None:
        super().__init__(records[-1])
        self._as_of = _WholeRun(records)
        #: What the graph raised, if anything.
        self.error = error
        #: The faults that struck, once for each time.
        self.faults = list(faults)

    @property
    def verdicts(self) -> list[Verdict]:
        # A step that is resumed is judged a second time, and its verdicts must not count twice. A call is not.
        earlier = [verdict for record in invocations(self)[:-1] for verdict in Run(record).verdicts]
        return [*earlier, *(verdict for verdict in super().verdicts if verdict.call or verdict not in earlier)]

    @property
    def subgraphs(self) -> list[Run]:
        return [subgraph for record in invocations(self) for subgraph in Run(record).subgraphs]


def invocations(run: Run) -> tuple[RunRecord, ...]:
    whole = unwrap(run)
    return whole.invocations if isinstance(whole, _WholeRun) else (whole.record,)


def records_of(run: Run) -> Iterator[tuple[str, RunRecord]]:
    """Every invocation of the graph and of its subgraphs, with the prefix of its nodes' paths."""
    stack = [("", record) for record in reversed(invocations(run))]
    while stack:
        prefix, record = stack.pop()
        yield prefix, record
        nodes = record.all_attempts()
        stack += ((f"{prefix}{node.name}/", inner) for node in nodes for inner in node.all_subgraphs)


def attempts_at(run: Run, name: str) -> list[NodeRunRecord]:
    steps = ((prefix, step) for prefix, record in records_of(run) for step in record.steps)
    return [node for prefix, step in steps for node in step.attempts if is_named(prefix + node.name, name)]


def misspelt(run: Run, name: str) -> str | None:
    """Why `parent/child` names no node, if so. A subgraph that a node calls is only known once it has run."""
    parent, _, child = name.rpartition("/")
    known = {node for prefix, record in records_of(run) if is_named(prefix[:-1], parent) for node in record.nodes}
    # Only a near miss counts as a typo. Any other name may be in a subgraph that this run did not call.
    if parent and child not in known and not attempts_at(run, name) and (near := nearest(child, known)):
        return f"the graph that {parent} ran has no node {child!r}{near}"
    return None
