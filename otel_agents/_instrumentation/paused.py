"""Keeps the steps of recently paused runs, since checkpoints lack their decisions, observations and hazards."""

from dataclasses import dataclass, field

from otel_agents._model.log import RunLog
from otel_agents._model.steps import NodeRun, Step

MAX_THREADS = 128


@dataclass
class Remembered:
    #: Committed steps, by the checkpoint that each one made.
    steps: dict[str, Step] = field(default_factory=dict)
    #: Tasks that finished in a step that was not committed, by id.
    finished: dict[str, NodeRun] = field(default_factory=dict)
    #: None unless this process has seen every invocation since the thread's last fresh input.
    cut_short: list[NodeRun] | None = None

    def calls_by(self, task_id: str) -> list[NodeRun]:
        return [node for node in self.finished.values() if node.caller and node.caller.task.id == task_id]


class PausedRuns:
    def __init__(self) -> None:
        self._threads: dict[tuple[str | None, str], Remembered] = {}

    def take(self, log: RunLog) -> Remembered:
        found = self._threads.pop((log.thread_id, log.checkpoint_ns), None)
        return found if found and log.resumed else Remembered(cut_short=None if log.resumed else [])

    def keep(self, log: RunLog, earlier: Remembered) -> None:
        earlier.steps.update((step._checkpoint_id, step) for step in log.steps if step._checkpoint_id)
        if log.steps and not log.steps[-1].committed:
            earlier.finished = {node.task.id: node for node in log.steps[-1].nodes if node.completed}
        if earlier.cut_short is not None:
            earlier.cut_short = [*earlier.cut_short, *log.cut_short()]
        self._threads[log.thread_id, log.checkpoint_ns] = earlier
        for oldest in list(self._threads)[:-MAX_THREADS]:
            self._threads.pop(oldest, None)
