"""Reads what a step's tasks wrote, and looks for the writes and routes that the engine will drop."""

from collections.abc import Iterator, Mapping

from otel_agents import _semconv as semconv
from otel_agents._adapters.langgraph import engine
from otel_agents._adapters.langgraph.engine_hazards import dropped_writes
from otel_agents._adapters.langgraph.loop import EngineLoop
from otel_agents._adapters.langgraph.route_hazards import check_routes
from otel_agents._record.graph import GraphInfo
from otel_agents._record.notes import failure_of
from otel_agents._record.run import RUNNING, TaskRecord
from otel_agents._recording.open_step import OpenStep
from otel_agents._recording.recorder import OpenNodeRun, Recorder
from otel_agents._recording.step_effects import TaskWrites
from otel_agents._values.document import MISSING


def task_results(
    loop: EngineLoop, recorder: Recorder, tasks: Mapping[str, TaskRecord], *, committing: bool
) -> Iterator[TaskWrites]:
    """In merge order. `tasks` are by id. Unless `committing`, only the tasks that completed count."""
    keys, step = recorder.graph.keys, recorder.step
    assert step is not None
    engine_tasks = list(loop.tasks.values())
    for engine_task in engine.in_merge_order(engine_tasks) if len(engine_tasks) > 1 else engine_tasks:
        task = tasks.get(engine_task.id)
        attempt = step.last.get(task) if task else None
        if attempt is None:
            continue
        node, writes = attempt.node, tuple(engine_task.writes)
        if node.outcome in (RUNNING, semconv.CANCELLED):
            errors = (value for key, value in writes if key == engine.ERROR and isinstance(value, Exception))
            if error := next(errors, None):
                recorder.reclassify(node, failure_of(error, with_stack=False))
        if (committing or node.completed) and node.task.kind != semconv.TASK_CALL:
            updates, targets = loop.split(writes, keys)
            node.next = targets or node.next
            # Most nodes return a dict of state keys and go on to one known node, which needs no closer look.
            is_dict = type(returned := attempt.returned) is dict
            is_plain = is_dict and returned.keys() <= keys.keys()
            if not is_plain and returned is not MISSING and node.outcome == semconv.OK:
                step.hazards += ((node, hazard) for hazard in dropped_writes(loop, engine_task, node, returned))
            routes = len(writes) - len(updates)
            if routes and not (routes == 1 and is_dict and node.next and node.next[0] in recorder.graph.nodes):
                check_routes(loop, attempt, writes)
            yield node, updates


def plain_result(loop: EngineLoop, graph: GraphInfo, step: OpenStep[OpenNodeRun]) -> TaskWrites | None:
    """A shortcut for the usual step of a graph of named nodes. None for any other step, and if the graph has a join.

    An edge leads to one node. At its first try, it returns a dict of keys that have no reducer, and has at most one
    edge to follow.
    """
    engine_tasks = loop.tasks
    if len(engine_tasks) != 1 or len(step.attempts) != 1 or graph.joins:
        return None
    (engine_task,), (attempt,) = engine_tasks.values(), step.attempts
    node, returned = attempt.node, attempt.returned
    targets = graph.plain_next.get(node.task.node)
    if type(returned) is not dict or targets is None or node.outcome != semconv.OK or node.task.kind:
        return None
    # The writes are read too, since the node's code can add to them through its config.
    writes = list(engine_task.writes)
    if targets and not (writes and writes.pop()[0] == engine.ROUTE_TO + targets[0]):
        return None
    keys = tuple(returned)
    if [key for key, _ in writes] != [*keys] or not graph.unmerged_keys.issuperset(keys):
        return None
    node.written_keys, node.next = keys, targets
    return node, writes
