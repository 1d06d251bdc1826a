"""What a `Run` can see of its log."""

from otel_agents._model.run import Run
from otel_agents._model.steps import Step


def visible_steps(run: Run) -> list[Step]:
    """This invocation's steps as of the run's moment, also those in which only a pipeline's own code ran."""
    over = run._log.steps[: run._moment.done]
    return [*over, *(step for step in run._own_steps[-1:] if not over or step.number > over[-1].number)]


def require_run(run: Run) -> Run:
    if not isinstance(run, Run):
        hint = "; current_run() is None outside a node, and with tracing off" if run is None else ""
        raise TypeError(f"expected a Run, got {run!r}{hint}")
    return run
