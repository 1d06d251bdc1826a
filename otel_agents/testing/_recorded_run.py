"""The `Run` that `record` returns."""

from collections.abc import Iterable, Sequence

from otel_agents._model.run import Run, unwrap
from otel_agents._record.notes import Verdict
from otel_agents._record.run import RunRecord
from otel_agents.testing._fault import Fault


class RecordedRun(Run):
    """A run from its input to its end, however often it was paused or crashed and then resumed."""

    def __init__(
        self,
        records: Sequence[RunRecord],
        error: Exception | None,
        faults: Sequence[Fault],
        private_nodes: Iterable[str],
    ) -> None:
        super().__init__(records[-1])
        self._records = tuple(records)
        #: The nodes whose TracePolicy keeps their output out of traces.
        self._private_nodes = frozenset(private_nodes)
        #: What the graph raised, if anything.
        self.error = error
        #: The faults that struck, once for each time.
        self.faults = list(faults)

    @property
    def verdicts(self) -> list[Verdict]:
        # A resumed step is judged again before it starts.
        earlier = [verdict for record in self._records[:-1] for verdict in Run(record).verdicts]
        return [*earlier, *(verdict for verdict in super().verdicts if verdict not in earlier)]

    @property
    def subgraphs(self) -> list[Run]:
        return [subgraph for record in self._records for subgraph in Run(record).subgraphs]


def invocations(run: Run) -> tuple[RunRecord, ...]:
    return run._records if isinstance(run, RecordedRun) else (unwrap(run).record,)
