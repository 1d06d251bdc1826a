"""The faults that strike at the barrier: lost writes, repeated writes, and another merge order."""

import collections
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from otel_agents import _semconv as semconv
from otel_agents._adapters.langgraph import engine
from otel_agents.testing._graphs import is_named
from otel_agents.testing._task import ControlledTask
from otel_agents.testing.faults import Fault

if TYPE_CHECKING:
    from otel_agents.testing._injector import FaultInjector


class Contention(NamedTuple):
    """Tasks of one step whose writes meet in a key, so that their order can matter."""

    step: int
    #: In LangGraph's own order, named as `merge_order` takes them.
    writers: tuple[str, ...]


def disturb_barrier(injector: "FaultInjector", tasks: Sequence[tuple[ControlledTask, Any]]) -> list[Contention]:
    visits = {id(engine_task): visit for visit, engine_task in tasks}
    by_visit = {visits[id(task)]: task for task in engine.in_merge_order(task for _, task in tasks)}
    # A task that finished before a pause has its span in the earlier trace, so a sibling's takes the mark.
    witness = next((v for v in by_visit if v.node and v.node.outcome != semconv.RESTORED), tasks[0][0])
    for visit, engine_task in by_visit.items():
        for fault in _change_writes(injector, visit, engine_task.writes):
            if visit.node and visit.node.outcome == semconv.RESTORED:
                witness.mark(fault.kind, str(fault).removeprefix(fault.kind))
    labels = _labels(list(by_visit))
    order = list(by_visit)
    for fault in injector.faults:
        if fault.kind == "merge_order" and fault.step in (None, witness.task.step) and _reorder(fault, order, labels):
            injector.note(fault, witness)
    # The engine merges in the order of the tasks' paths, and has no further use for them.
    for visit, path in zip(order, [task.path for task in by_visit.values()], strict=True):
        engine.replace_in_task(by_visit[visit], "path", path)
    return [Contention(witness.task.step, tuple(map(labels.__getitem__, group))) for group in _rivals(list(by_visit))]


def _change_writes(injector: "FaultInjector", visit: ControlledTask, writes: Any) -> Iterator[Fault]:
    graph = visit.recorder.graph
    visit.written = {key: graph.key(key).merges for key, _ in writes if key in graph.keys}

    def keys(fault: Fault) -> set[str]:
        if fault.key is not None:
            return visit.written.keys() & {fault.key}
        return {key for key, merges in visit.written.items() if merges or fault.kind == "drop_write"}

    for fault in injector.strike(visit, "drop_write", "duplicate_write", only=lambda fault: bool(keys(fault))):
        hit, copies = keys(fault), 0 if fault.kind == "drop_write" else 2
        changed = [write for write in writes for _ in range(copies if write[0] in hit else 1)]
        writes.clear()
        writes.extend(changed)
        yield fault


def _labels(visits: list[ControlledTask]) -> dict[ControlledTask, str]:
    totals = collections.Counter(visit.path for visit in visits)
    seen: collections.Counter[str] = collections.Counter()
    labels = {}
    for visit in visits:
        seen[visit.path] += 1
        labels[visit] = f"{visit.path}#{seen[visit.path]}" if totals[visit.path] > 1 else visit.path
    return labels


def _reorder(fault: Fault, order: list[ControlledTask], labels: dict[ControlledTask, str]) -> bool:
    """Whether the fault names two or more of this step's tasks."""
    if not fault.order:
        first = order[0]
        first.injector.dice(first.place, first.task.step).shuffle(order)
        return len(order) > 1
    named = (v for name in fault.order for v in labels if is_named(labels[v], name) or is_named(v.path, name))
    moved = dict.fromkeys(named)
    for slot, visit in zip([slot for slot, visit in enumerate(order) if visit in moved], moved, strict=True):
        order[slot] = visit
    return len(moved) > 1


def _rivals(visits: list[ControlledTask]) -> Iterator[list[ControlledTask]]:
    groups: list[set[str]] = []
    for visit in visits:
        touching = [keys for keys in groups if not keys.isdisjoint(visit.written)]
        groups = [*(keys for keys in groups if keys not in touching), set(visit.written).union(*touching)]
    for keys in groups:
        if len(group := [visit for visit in visits if not keys.isdisjoint(visit.written)]) > 1:
            yield group
