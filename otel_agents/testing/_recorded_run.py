"""The `Run` that `record` returns."""

from collections.abc import Iterable, Sequence

from otel_agents._model.log import RunLog
from otel_agents._model.notes import Verdict
from otel_agents._model.run import Run
from otel_agents.testing._fault import Fault


class RecordedRun(Run):
    """A run from its input to its end, however often it was paused or crashed and then resumed."""

    def __init__(
        self, logs: Sequence[RunLog], error: Exception | None, faults: Sequence[Fault], private_nodes: Iterable[str]
    ) -> None:
        super().__init__(logs[-1])
        self._logs = tuple(logs)
        #: The nodes whose TracePolicy keeps their output out of traces.
        self._private_nodes = frozenset(private_nodes)
        #: What the graph raised, if anything.
        self.error = error
        #: The faults that struck, once for each time.
        self.faults = list(faults)

    @property
    def verdicts(self) -> list[Verdict]:
        # A resumed step is judged again before it starts.
        earlier = [verdict for log in self._logs[:-1] for verdict in Run(log).verdicts]
        return [*earlier, *(verdict for verdict in super().verdicts if verdict not in earlier)]

    @property
    def subgraphs(self) -> list[Run]:
        return [subgraph for log in self._logs for subgraph in Run(log).subgraphs]


def invocations(run: Run) -> tuple[RunLog, ...]:
    return run._logs if isinstance(run, RecordedRun) else (run._log,)
