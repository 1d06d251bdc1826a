"""Turns a pipeline's calls into steps.

Agents that start together share a step. A step is committed when the next agent starts, since only then is it known
what the pipeline's own code made of the results. That code's changes are a step with no nodes, so that the state before
an agent's step is what the agent received. For the same reason, agents that overlapped on different states get
separate steps, in the order in which they ended, each after a step that goes back to its state.
"""

import itertools
import weakref
from collections import Counter
from collections.abc import Iterable
from typing import Any

from otel_agents import _semconv as semconv
from otel_agents._adapters.plain.api import agent_names
from otel_agents._adapters.plain.snapshots import Camera, Docs, SnapshotTracker, changed, fields_of, updated
from otel_agents._adapters.plain.visit import Visit, by_state
from otel_agents._provenance.labels import CONCURRENT_EDIT, LAST_TO_END, OTHER_STATE, PIPELINE_CODE
from otel_agents._record.notes import SourceRecord
from otel_agents._record.run import RUNNING, NodeRunRecord, TaskRecord
from otel_agents._recording.attempt import Attempt
from otel_agents._recording.graph_info import GraphInfo, KeyInfo, Written
from otel_agents._recording.recorder import Recorder, unfinished
from otel_agents._recording.session import Session
from otel_agents._recording.step_effects import Result
from otel_agents._values.document import MISSING, Doc
from otel_agents._values.restore import restore
from otel_agents._values.unknown import UnknownValue
from otel_agents.invariants._rule import InvariantViolation

_MAX_REMEMBERED = 256
#: The agents that each pipeline has been seen to call, so that a rule still applies to a run which skips them.
_known_agents: weakref.WeakKeyDictionary[Session, dict[str, frozenset[str]]] = weakref.WeakKeyDictionary()


class PipelineRecorder(Recorder):
    def __init__(
        self, session: Session, name: str, agents: frozenset[str], thread_id: str | None, caller: Attempt | None
    ) -> None:
        self._keys: dict[str, KeyInfo] = {}
        self._camera = Camera()
        self._opened = False
        self._running: list[Visit] = []
        self._ended: list[Visit] = []
        self._refused: list[TaskRecord] = []
        self._carried: list[Attempt] = []
        self._indexes = itertools.count()
        #: What the pipeline's own code registered as sources, for the next agent: id, why rejected, text.
        self.loose_sources: list[tuple[str, str | None, Doc]] = []
        #: Whether its agents return only the keys that they changed, once one has shown it.
        self._returns_updates: bool | None = None
        #: Whether it is the run of one agent that was called outside any pipeline.
        self.alone = False
        #: The objects that may hold the state now, the likeliest first.
        self.states: tuple[Any, ...] = ()
        nodes = agents or _known_agents.get(session, {}).get(name, frozenset())
        super().__init__(session, GraphInfo(name, nodes, self._keys, dynamic=not agents), thread_id, caller)
        self.tracker = SnapshotTracker(self.record.timeline)
        self.record.callable_names = agent_names

    def enter(self, name: str, state: Any) -> Visit | InvariantViolation | None:
        """An agent is about to run. None if the pipeline is over."""
        with self.lock:
            if self not in unfinished:
                return None
            received = None if state is MISSING else self._camera.snapshot(state)
            sharers = [visit for visit in self._running if visit.given is state]
            if not self._opened:
                self._opened = True
                self.open(received or {}, 0, input=received)
            if self._ended:
                self._commit_agents(state, received)
            if received is not None:
                self._commit_edits(received, CONCURRENT_EDIT if sharers else PIPELINE_CODE)
                self.states = (state,)
            self.record.nodes |= {name}
            task, refusal = self._schedule(name)
            if refusal:
                return refusal
            attempt = self.start(task)
            assert attempt is not None
            self._hand_sources_to(attempt.node)
            visit = Visit(attempt, state, self.tracker.docs, bool(self._running), bool(sharers))
            for other in self._running:
                other.overlapped, other.shared = True, other.shared or other.given is state
            self._running.append(visit)
            return visit

    def leave(self, visit: Visit, returned: Any, outcome: str, error: BaseException | None) -> None:
        with self.lock:
            if self not in unfinished:
                return
            self._running.remove(visit)
            self.end(visit.attempt, outcome, error)
            visit.end(returned, self._camera)
            self._ended.append(visit)
            self.states = (visit.state, visit.given)

    def conclude(self, returned: Any = None) -> None:
        """Commit what is left. `returned` is what the pipeline's function returned, if it has one."""
        with self.lock, self.guarded:
            if self not in unfinished:
                return
            if not self._opened:
                self._opened = True
                self.open({}, 0)
            if self._ended:
                self._hand_sources_to(self._ended[-1].attempt.node)
            state = self._final_state(returned)
            final = None if state is MISSING else self._camera.snapshot(state)
            self.states = ()
            if self._ended:
                combined = self._commit_agents(state, final)
                if final is None and combined is not None:
                    self._commit_edits(combined, OTHER_STATE)
            if final is not None and not self._running:
                self._commit_edits(final, PIPELINE_CODE)
            if self._carried:
                self._open_step([])
            _stamp(self._attempts)

    def finish(self, *ending: Any, **options: Any) -> None:
        try:
            self.conclude()
            self._remember_agents()
        finally:
            super().finish(*ending, **options)

    def _hand_sources_to(self, node: NodeRunRecord) -> None:
        sources, self.loose_sources = self.loose_sources, []
        node.notes += (SourceRecord(node.name, node.step, node.start_time, *source) for source in sources)

    def _final_state(self, returned: Any) -> Any:
        """The object that certainly holds the last state, or MISSING."""
        last = self._ended[-1] if self._ended else None
        if last is None:
            return MISSING
        if isinstance(returned, type(last.given)) and (fields_of(returned) or {}).keys() >= last.before.keys() > set():
            return returned
        if last.overlapped:
            return last.given if all(visit.state is last.given for visit in self._ended) else MISSING
        if last.lacks_keys:
            applied = last.given is not MISSING and changed(last.after, self._camera.snapshot(last.given))
            return last.given if applied else MISSING if self._is_update(last, MISSING, None) else last.state
        return last.state

    def _schedule(self, name: str) -> tuple[TaskRecord, InvariantViolation | None]:
        if self._carried:
            self._open_step([])  # so that the gate sees the agents that are still running
        step = self._step
        if not self._running and step is None:
            self._indexes = itertools.count()
        number, index = step.number if step else self.record.last_step + 1, next(self._indexes)
        task = TaskRecord(name, number, f"{self.record.id}-{number}-{index}", index, self.record.timeline)
        if step is None:
            refusal = self._open_step([task])
            self._refused += [task] if refusal else []
        elif not (refusal := self.admit(task, None)):
            step.tasks.append(task)
        return task, refusal

    def _commit_agents(self, next_state: Any, received: Docs | None) -> Docs | None:
        """`received` is the state that the pipeline went on with, if that is known.

        Returns the state with all their writes, unless two groups wrote one key, as agents on separate items do.
        """
        start, combined, clash = self.tracker.docs, dict[str, Doc](), False
        for group in by_state(self._ended):
            self._commit_edits(group[0].before, OTHER_STATE)
            if self._step is None:
                self._open_step([])
            self._ended = [visit for visit in self._ended if visit not in group]
            changes = self._commit_group(group, next_state, received)
            clash |= not combined.keys().isdisjoint(changes)
            combined.update(changes)
        return None if clash else updated(start, combined)

    def _commit_group(self, visits: list[Visit], next_state: Any, received: Docs | None) -> Docs:
        edits: Docs = {}
        writes: Docs = {}
        own: list[Docs] = []
        for visit in visits:
            is_update = self._is_update(visit, next_state, received)
            changes, edited = visit.effects(is_update=is_update, next_state=next_state)
            own.append(changes)
            writes.update(changes)
            edits.update(edited)
        writers = Counter(key for changes in own for key in changes)
        results = [
            Result(visit.attempt.node, [Written(k, _value(doc) if writers[k] > 1 else None) for k, doc in docs.items()])
            for visit, docs in zip(visits, own, strict=True)
        ]
        self._label(edits, CONCURRENT_EDIT)
        self._label(writes, LAST_TO_END)
        self._commit(results, updated(self.tracker.docs, {**edits, **writes}))
        return {**edits, **writes}

    def _is_update(self, visit: Visit, next_state: Any, received: Docs | None) -> bool:
        """Whether the keys that it did not return live on. In doubt they do, so that no agent is wrongly blamed."""
        if not visit.lacks_keys:
            self._returns_updates = False if visit.repeats_keys else self._returns_updates
            return False
        if received is not None and not visit.overlapped:
            self._returns_updates = not (next_state is visit.returned or visit.is_all_that_remains(received))
            return self._returns_updates
        if visit.overlapped or self._returns_updates is None:
            return not visit.repeats_keys
        return self._returns_updates

    def _commit_edits(self, state: Docs, label: str) -> None:
        if edits := changed(self.tracker.docs, state):
            if self._step is None:
                self.begin_step(self.record.last_step + 1, [])
            self._label(edits, label)
            self._commit([], state)

    def _label(self, keys: Iterable[str], name: str) -> None:
        # How the pipeline combines results is its own business, so no merge of ours is searched for hazards.
        self._keys.update(dict.fromkeys(keys, KeyInfo(name, custom=True)))

    def _commit(self, results: list[Result], state: Docs) -> None:
        """Agents that are still running, or wait for a step of their own, leave this one to join the next."""
        step = self._step
        assert step is not None
        moving = {attempt.node for attempt in self._attempts if attempt.node.outcome == RUNNING}
        moving.update(visit.attempt.node for visit in self._ended)
        carried = [attempt for attempt in self._attempts if attempt.node in moving]
        if carried:
            tasks = {node.task for node in moving}
            self._attempts = [attempt for attempt in self._attempts if attempt.node not in moving]
            step.attempts = [node for node in step.attempts if node not in moving]
            step.tasks = [task for task in step.tasks if task not in tasks]
            self._carried = carried
        for task in self._refused if self.spans.recording else ():
            self._step_spans.never_started(task, self.now())
        self._refused = []
        _stamp(self._attempts)
        self.reach_barrier(results)
        for node, _ in results:
            node.written_keys = tuple(key for key in node.written_keys if key in state)
        self.commit(state)

    def _open_step(self, tasks: list[TaskRecord]) -> InvariantViolation | None:
        refusal = self.begin_step(self.record.last_step + 1, tasks)
        step, carried, self._carried = self.record.steps[-1], self._carried, []
        for attempt in carried:
            task = attempt.node.task
            task.step = step.number
            if task.kind is None:
                step.tasks.append(task)
            else:
                _stamp([attempt])
            step.attempts.append(attempt.node)
            self._attempts.append(attempt)
            self._last[task] = attempt
        return refusal

    def _remember_agents(self) -> None:
        known = _known_agents.setdefault(self.session, {})
        if self.graph.dynamic and (self.record.graph in known or len(known) < _MAX_REMEMBERED):
            nodes = self.record.nodes | known.get(self.record.graph, frozenset())
            if len(nodes) <= _MAX_REMEMBERED:
                known[self.record.graph] = nodes


def _stamp(attempts: Iterable[Attempt]) -> None:
    """Put the step on spans that are about to end. Doing so at every move would slow a wide fan-out."""
    for attempt in attempts:
        if attempt.span is not None:
            with attempt.recorder.tracing:
                attempt.span.set_attribute(semconv.STEP, attempt.node.step)


def _value(doc: Doc) -> Any:
    try:
        return None if doc is MISSING else restore(doc)
    except UnknownValue:
        return doc.origin
