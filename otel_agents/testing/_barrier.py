"""The faults that strike when a step's writes are merged: lost writes, repeated writes, and another merge order."""

import collections
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from otel_agents import _semconv as semconv
from otel_agents._adapters.langgraph import engine
from otel_agents.testing._graphs import is_named
from otel_agents.testing._task import ControlledTask, FaultPlan
from otel_agents.testing.faults import Fault


class Contention(NamedTuple):
    """Tasks of one step that write the same key, so that their order can matter."""

    step: int
    #: In LangGraph's own order, named as `merge_order` takes them.
    writers: tuple[str, ...]


def disturb_barrier(plan: FaultPlan, tasks: Sequence[tuple[ControlledTask, Any]]) -> list[Contention]:
    """Applies the faults by editing LangGraph's task in each pair. Returns where the merge order can matter."""
    ours = {id(engine_task): task for task, engine_task in tasks}
    engine_tasks = {ours[id(each)]: each for each in engine.in_merge_order(each for _, each in tasks)}
    # A task that finished before a pause has no span in this trace, so its faults are marked on a sibling's.
    restored = {task for task in engine_tasks if task.attempt and task.attempt.outcome == semconv.RESTORED}
    marked = next((task for task in engine_tasks if task.attempt and task not in restored), tasks[0][0])
    for task, engine_task in engine_tasks.items():
        for fault in _change_writes(task, engine_task.writes):
            if task in restored:
                marked.mark_fault(fault)
    step = marked.record.step
    labels = _labels(list(engine_tasks))
    order = list(engine_tasks)
    for fault in plan.faults:
        if fault.kind == "merge_order" and fault.step in (None, step) and _reorder(fault, order, labels):
            plan.struck.append(fault)
            marked.mark_fault(fault)
    # The engine merges in the order of the tasks' paths and reads them for nothing else, so they are swapped.
    for task, path in zip(order, [each.path for each in engine_tasks.values()], strict=True):
        engine.replace_in_task(engine_tasks[task], "path", path)
    return [Contention(step, tuple(labels[task] for task in group)) for group in _contending(list(engine_tasks))]


def _change_writes(task: ControlledTask, writes: Any) -> Iterator[Fault]:
    graph = task.recorder.graph
    task.written = {key: graph.key(key).merges for key, _ in writes if key in graph.keys}

    def keys(fault: Fault) -> set[str]:
        if fault.key is not None:
            return task.written.keys() & {fault.key}
        return {key for key, merges in task.written.items() if merges or fault.kind == "drop_write"}

    for fault in task.strike("drop_write", "duplicate_write", only=lambda fault: bool(keys(fault))):
        hit, copies = keys(fault), 0 if fault.kind == "drop_write" else 2
        changed = [write for write in writes for _ in range(copies if write[0] in hit else 1)]
        writes.clear()
        writes.extend(changed)
        yield fault


def _labels(tasks: list[ControlledTask]) -> dict[ControlledTask, str]:
    """The names that `merge_order` takes: `worker#2` where a node has several tasks in the step."""
    totals = collections.Counter(task.path for task in tasks)
    seen: collections.Counter[str] = collections.Counter()
    labels = {}
    for task in tasks:
        seen[task.path] += 1
        labels[task] = f"{task.path}#{seen[task.path]}" if totals[task.path] > 1 else task.path
    return labels


def _reorder(fault: Fault, order: list[ControlledTask], labels: dict[ControlledTask, str]) -> bool:
    """Rearranges `order` in place. False if the fault names fewer than two of this step's tasks."""
    if not fault.order:
        first = order[0]
        first.plan.random_for(first.place, first.record.step).shuffle(order)
        return len(order) > 1
    named = (
        task for name in fault.order for task in labels if is_named(labels[task], name) or is_named(task.path, name)
    )
    moved = dict.fromkeys(named)
    for slot, task in zip([slot for slot, task in enumerate(order) if task in moved], moved, strict=True):
        order[slot] = task
    return len(moved) > 1


def _contending(tasks: list[ControlledTask]) -> Iterator[list[ControlledTask]]:
    """Groups of tasks that are linked by keys which more than one of them wrote."""
    groups: list[set[str]] = []
    for task in tasks:
        touching = [keys for keys in groups if not keys.isdisjoint(task.written)]
        groups = [*(keys for keys in groups if keys not in touching), set(task.written).union(*touching)]
    for keys in groups:
        if len(group := [task for task in tasks if not keys.isdisjoint(task.written)]) > 1:
            yield group
