"""Steers one recorded run: decides which faults strike, and puts a `Body` in each node's place."""

import collections
import random
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from otel_agents._adapters.langgraph import engine
from otel_agents._record.run import TaskRecord
from otel_agents._recording.recorder import Recorder
from otel_agents.testing._barrier import Contention, disturb_barrier
from otel_agents.testing._body import with_body
from otel_agents.testing._graphs import is_named
from otel_agents.testing._output_cache import OutputCache
from otel_agents.testing._savers import Savers
from otel_agents.testing._task import ControlledTask, StandIn, current_task
from otel_agents.testing.faults import Fault


@dataclass(eq=False)
class FaultInjector:
    """The `Interceptor` of a session."""

    faults: Sequence[Fault] = ()
    stubs: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    #: Outputs to reuse where a node's input is unchanged. New ones are added to it.
    cache: OutputCache | None = None
    #: Gives what stands in for a task, if it is not to run.
    recorded: Callable[[ControlledTask], StandIn | None] | None = None
    #: Has the last word on each task's output.
    amend: Callable[[ControlledTask, Any], Any] | None = None

    def __post_init__(self) -> None:
        self.visits: dict[str, ControlledTask] = {}
        self.contentions: list[Contention] = []
        self.struck: list[Fault] = []
        #: How often this run has met each node and input.
        self.inputs_seen: collections.Counter[tuple[str, str]] = collections.Counter()
        self.reused = 0
        #: Set once the time limit has passed, after which no node starts.
        self.stopped = False
        #: None if the caller asked for the app's own checkpointer.
        self.savers: Savers | None = None
        self.lock = threading.RLock()
        self._parents: dict[Recorder, ControlledTask | None] = {}
        self._numbers: collections.Counter[tuple[ControlledTask | None, str]] = collections.Counter()
        self._chances: collections.Counter[tuple[int, ControlledTask]] = collections.Counter()
        self._strikes: collections.Counter[tuple[int, ControlledTask]] = collections.Counter()

    def before_task(self, recorder: Recorder, task: TaskRecord, engine_task: Any) -> None:
        if self.stopped:
            raise TimeoutError("the time limit has passed")
        with self.lock:
            if recorder not in self._parents:
                self._parents[recorder] = self._caller_of(recorder)
            parent = self._parents[recorder]
            if visit := self.visits.get(task.id):
                visit.recorder, visit.task = recorder, task
            else:
                self._numbers[parent, task.node] += 1
                visit = self.visits[task.id] = ControlledTask(
                    self, recorder, task, parent, self._numbers[parent, task.node]
                )
        # A cache would hide today's node, and must never be filled with what a stub returned.
        engine.replace_in_task(engine_task, "cache_key", None)
        engine.replace_in_task(engine_task, "proc", with_body(engine_task, visit))

    def _caller_of(self, recorder: Recorder) -> ControlledTask | None:
        if recorder.parent is None:
            return None
        # A thread that a node starts has no context, and is known only by the config that it was handed.
        callers = (visit for visit in self.visits.values() if visit.node and recorder.record in visit.node.subgraphs)
        return current_task.get() or next(callers, None)

    def before_barrier(self, recorder: Recorder, tasks: Sequence[tuple[TaskRecord, Any]]) -> None:
        known = []
        for task, engine_task in tasks:
            if (visit := self.visits.get(task.id)) and not visit.is_call:
                visit.recorder, visit.task = recorder, task
                known.append((visit, engine_task))
        if known:
            self.contentions += disturb_barrier(self, known)

    def observed(self, name: str, value: Any, as_of: Any) -> tuple[Any, Any]:
        if visit := current_task.get():
            for fault in self.strike(visit, "stale_observation", only=lambda fault: fault.name == name):
                return fault.value, time.time() - fault.age
        return value, as_of

    def stub_for(self, visit: ControlledTask) -> str | None:
        return max((name for name in self.stubs if is_named(visit.path, name)), key=len, default=None)

    def idle(self, faults: Sequence[Fault]) -> list[Fault]:
        """Those of these faults that were certain to strike, given the chance, and never had it."""
        struck = set(map(id, self.struck))
        return [fault for fault in faults if fault.probability == 1 and id(fault) not in struck]

    def aimed_at(self, visit: ControlledTask) -> Iterator[tuple[int, Fault]]:
        for index, fault in enumerate(self.faults):
            # A tool that a node calls by way of its subgraph is still that node's.
            target: ControlledTask | None = visit
            while fault.tool and fault.node and target and not is_named(target.path, fault.node):
                target = target.parent
            if target and fault.visit in (None, target.number) and is_named(target.path, fault.node or target.path):
                yield index, fault

    def strike(
        self, visit: ControlledTask, *kinds: str, only: Callable[[Fault], bool] = lambda fault: not fault.tool
    ) -> Iterator[Fault]:
        """The faults of these kinds that strike now. Each is counted and marked as it is taken."""
        for index, fault in self.aimed_at(visit):
            if fault.kind in kinds and only(fault) and self._draw(index, fault, visit):
                visit.disturbed = True
                self.note(fault, visit)
                yield fault

    def note(self, fault: Fault, visit: ControlledTask) -> None:
        self.struck.append(fault)
        visit.mark(fault.kind, str(fault).removeprefix(fault.kind))

    def dice(self, *place: object) -> random.Random:
        """Drawn by place, so that the order in which threads happen to run changes nothing."""
        return random.Random(repr((self.seed, *place)))

    def _draw(self, index: int, fault: Fault, visit: ControlledTask) -> bool:
        with self.lock:
            limit = fault.times or (1 if fault.kind == "crash" else None)
            self._chances[index, visit] += 1
            lucky = self.dice(index, visit.place, self._chances[index, visit]).random() >= fault.probability
            if lucky or self._strikes[index, visit] == limit:
                return False
            self._strikes[index, visit] += 1
            return True
