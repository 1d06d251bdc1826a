"""Turns a pipeline's calls into steps.

Agents that start together share a step. A step is committed when the next agent starts, since only then is it known
what the pipeline's own code made of the results. That code's changes are a step with no nodes, so that the state before
an agent's step is what the agent received. For the same reason, agents that overlapped on different states get
separate steps, in the order in which they ended, each after a step that goes back to its state.
"""

import contextlib
import itertools
import weakref
from collections import Counter
from collections.abc import Iterable
from typing import Any

from opentelemetry import trace

from otel_agents._adapters.outcomes import ending_of
from otel_agents._adapters.plain import agent_names
from otel_agents._adapters.plain.agent_call import AgentCall, by_state
from otel_agents._adapters.plain.carried import Carrier, MovingTask
from otel_agents._adapters.plain.snapshots import Docs, Snapshotter, SnapshotTracker, changed, fields_of, updated
from otel_agents._record.graph import CONCURRENT_EDIT, LAST_TO_END, OTHER_STATE, PIPELINE_CODE, GraphInfo, KeyInfo
from otel_agents._record.notes import SourceRecord
from otel_agents._record.run import NodeRunRecord, TaskRecord
from otel_agents._recording.context import Current, calling_attempt, current_attempt, current_pipeline
from otel_agents._recording.entry import OpenEntry
from otel_agents._recording.open_call import enclosing_number
from otel_agents._recording.recorder import Recorder, unfinished
from otel_agents._recording.session import Session
from otel_agents._recording.step_effects import TaskWrites
from otel_agents._values.document import MISSING, Frozen
from otel_agents._values.freeze import freeze
from otel_agents._values.restore import restore
from otel_agents._values.unknown import UnknownValue
from otel_agents.invariants._rule import InvariantViolation

_MAX_REMEMBERED = 256
#: The agents that each pipeline has been seen to call, so that a rule still applies to a run which skips them.
_known_agents: weakref.WeakKeyDictionary[Session, dict[str, frozenset[str]]] = weakref.WeakKeyDictionary()
#: The pipelines under way.
pipelines: dict[Recorder, "Pipeline"] = {}


class Pipeline:
    def __init__(
        self, session: Session, name: str, agents: frozenset[str], thread_id: str | None, *, alone: bool = False
    ) -> None:
        self._keys: dict[str, KeyInfo] = {}
        self._snapshotter = Snapshotter()
        self._opened = False
        self._running: dict[AgentCall, None] = {}
        #: The same, by the id of the object that each was given.
        self._running_on: dict[int, dict[AgentCall, None]] = {}
        self._ended: list[AgentCall] = []
        self._refused: list[TaskRecord] = []
        self.carrier = Carrier()
        self._indexes = itertools.count()
        #: What the pipeline's own code registered as sources, for the next agent: id, why rejected, text.
        self._sources: list[tuple[str, str | None, Frozen]] = []
        #: Whether its agents return only the keys that they changed, once one has shown it.
        self._returns_updates: bool | None = None
        #: Whether it is the run of one agent that was called outside any pipeline.
        self.alone = alone
        #: The objects that may hold the state now, the likeliest first.
        self.states: tuple[Any, ...] = ()
        #: The node that was current when it began. An agent called under another node is that node's call.
        self.outer, caller = current_attempt.get(), calling_attempt()
        caller = caller if caller and caller.recorder.session is session else None
        if isinstance(caller, OpenEntry):  # it has no step, so even a single agent is a run under it
            with caller.recorder.guarded:
                caller.use()
        elif alone:
            caller = None
        nodes = agents or _known_agents.get(session, {}).get(name, frozenset())
        graph = GraphInfo(name, nodes, self._keys, dynamic=not agents)
        self.recorder = Recorder(session, graph, thread_id, caller, SnapshotTracker)
        self.record = self.recorder.record
        self.record.inside = enclosing_number(caller)
        self.record.callable_names = agent_names
        pipelines[self.recorder] = self

    def __enter__(self) -> None:
        """Makes it the current pipeline."""
        self._current = Current(trace.set_span_in_context(self.recorder.writer.span), self.outer)
        self._current.__enter__()
        self._token = current_pipeline.set(self)

    def __exit__(self, *exception: object) -> None:
        with contextlib.suppress(ValueError):  # left in another context than it was entered in
            current_pipeline.reset(self._token)
        self._current.__exit__()

    def add_source(self, id: str, rejected: str | None, text: object) -> None:
        if not self.record.end_time:
            with self.recorder.lock, self.recorder.guarded:
                self._sources.append((str(id), str(rejected) if rejected else None, freeze(text)))

    def begin_agent(self, name: str, state: Any) -> AgentCall | InvariantViolation | None:
        """An agent is about to run. None if the pipeline is over."""
        with self.recorder.lock:
            if self.recorder not in unfinished:
                return None
            received = None if state is MISSING else self._snapshotter.snapshot(state)
            sharers = self._running_on.get(id(state), {})
            if not self._opened:
                self._opened = True
                self.recorder.open(received or {}, 0, input=received)
            if self._ended:
                self._commit_agents(state, received)
            if received is not None:
                self._commit_edits(received, CONCURRENT_EDIT if sharers else PIPELINE_CODE)
                self.states = (state,)
            self.record.nodes |= {name}
            task, refusal = self._schedule(name)
            if refusal:
                return refusal
            attempt = self.recorder.start(task)
            assert attempt is not None
            self.carrier.follow(attempt)
            self._hand_sources_to(attempt.node)
            call = AgentCall(attempt, state, self.recorder.tracker.docs, bool(self._running), bool(sharers))
            # If there are several, they are marked already.
            for other in self._running if len(self._running) == 1 else ():
                other.overlapped = True
            for other in sharers if len(sharers) == 1 else ():
                other.shared = True
            self._running[call] = self._running_on.setdefault(id(state), {})[call] = None
            return call

    def end_agent(self, call: AgentCall, returned: Any, outcome: str, error: BaseException | None) -> None:
        with self.recorder.lock:
            if self.recorder not in unfinished:
                return
            sharers = self._running_on[id(call.given)]
            del self._running[call], sharers[call]
            if not sharers:
                del self._running_on[id(call.given)]
            self.recorder.end(call.attempt, outcome, error)
            call.end(returned, self._snapshotter)
            self._ended.append(call)
            self.states = (call.state, call.given)

    def end(self, returned: Any, error: BaseException | None) -> None:
        """`returned` is what the pipeline's function returned, if it has one."""
        with self.recorder.guarded:
            try:
                with self.recorder.lock, self.recorder.guarded:
                    if self.recorder in unfinished:
                        self._commit_rest(returned)
                self._remember_agents()
            finally:
                pipelines.pop(self.recorder, None)
                self.recorder.finish(*ending_of(error))

    def _commit_rest(self, returned: Any) -> None:
        if not self._opened:
            self._opened = True
            self.recorder.open({}, 0)
        self.states = ()
        if self._ended:
            last = self._ended[-1]
            self._hand_sources_to(last.attempt.node)
            state = self._final_state(last, returned)
            final = None if state is MISSING else self._snapshotter.snapshot(state)
            combined = self._commit_agents(state, final)
            if final is None and combined is not None:
                self._commit_edits(combined, OTHER_STATE)
            elif final is not None and not self._running:
                self._commit_edits(final, PIPELINE_CODE)
        if self.carrier.is_loaded:
            self._open_step([])

    def _hand_sources_to(self, node: NodeRunRecord) -> None:
        sources, self._sources = self._sources, []
        node.notes += (SourceRecord(node.name, node.step, node.start_time, *source) for source in sources)

    def _final_state(self, last: AgentCall, returned: Any) -> Any:
        """The object that certainly holds the last state, or MISSING."""
        if isinstance(returned, type(last.given)) and (fields_of(returned) or {}).keys() >= last.before.keys() > set():
            return returned
        if last.overlapped:
            return last.given if all(call.state is last.given for call in self._ended) else MISSING
        if last.lacks_keys:
            applied = last.given is not MISSING and changed(last.after, self._snapshotter.snapshot(last.given))
            return last.given if applied else MISSING if self._is_update(last, MISSING, None) else last.state
        return last.state

    def _schedule(self, name: str) -> tuple[TaskRecord, InvariantViolation | None]:
        if self.carrier.is_loaded:
            self._open_step([])  # so that the gate sees the agents that are still running
        step = self.recorder.step.record if self.recorder.step else None
        if not self._running and step is None:
            self._indexes = itertools.count()
        number, index = step.number if step else self.record.last_step + 1, next(self._indexes)
        task = MovingTask(name, number, f"{self.record.id}-{number}-{index}", index, self.record.timeline)
        if step is None:
            refusal = self._open_step([task])
            self._refused += [task] if refusal else []
        elif not (refusal := self.recorder.admit(task, None)):
            step.tasks.append(task)
        return task, refusal

    def _commit_agents(self, next_state: Any, received: Docs | None) -> Docs | None:
        """Commits the agents that have ended. `received` is the state that the pipeline went on with, if known.

        Returns the state with all their writes. None if agents that were given different states wrote the same key,
        as when each works on one item of a list.
        """
        start, combined, clash = self.recorder.tracker.docs, dict[str, Frozen](), False
        ended, self._ended = self._ended, []
        for group in by_state(ended):
            self._commit_edits(group[0].before, OTHER_STATE)
            if self.recorder.step is None:
                self._open_step([])
            changes = self._commit_group(group, next_state, received)
            clash |= not combined.keys().isdisjoint(changes)
            combined.update(changes)
        return None if clash else updated(start, combined)

    def _commit_group(self, calls: list[AgentCall], next_state: Any, received: Docs | None) -> Docs:
        edits: Docs = {}
        own: list[Docs] = []
        for call in calls:
            is_update = self._is_update(call, next_state, received)
            changes, edited = call.effects(is_update=is_update, next_state=next_state)
            own.append(changes)
            edits.update(edited)
        writers = Counter(key for changes in own for key in changes)
        results: list[TaskWrites] = [
            (call.attempt.node, [(key, _value(doc) if writers[key] > 1 else None) for key, doc in docs.items()])
            for call, docs in zip(calls, own, strict=True)
        ]
        self._label(edits, CONCURRENT_EDIT)
        self._label(writers, LAST_TO_END)
        combined = edits | {key: doc for changes in own for key, doc in changes.items()}
        self._commit(calls, results, updated(self.recorder.tracker.docs, combined))
        return combined

    def _is_update(self, call: AgentCall, next_state: Any, received: Docs | None) -> bool:
        """Whether it returned only the keys that it changed. If unsure, yes: it must not seem to delete the others."""
        if not call.lacks_keys:
            self._returns_updates = False if call.repeats_keys else self._returns_updates
            return False
        if received is not None and not call.overlapped:
            self._returns_updates = not (next_state is call.returned or call.is_all_that_remains(received))
            return self._returns_updates
        if call.overlapped or self._returns_updates is None:
            return not call.repeats_keys
        return self._returns_updates

    def _commit_edits(self, state: Docs, label: str) -> None:
        if edits := changed(self.recorder.tracker.docs, state):
            if self.recorder.step is None:
                self.recorder.begin_step(self.record.last_step + 1, [])
            self._label(edits, label)
            self._commit([], [], state)

    def _label(self, keys: Iterable[str], name: str) -> None:
        # `custom` turns off the search for hazards: the app's code combines the results, and we only infer how.
        self._keys.update(dict.fromkeys(keys, KeyInfo(name, custom=True)))

    def _commit(self, calls: list[AgentCall], results: list[TaskWrites], state: Docs) -> None:
        """Agents that are still running, or that ended on another state, are moved on to the next step."""
        step = self.recorder.step
        assert step is not None
        self.carrier.take_from(step, (call.attempt for call in calls), self._refused)
        self.recorder.writer.never_started(self._refused, self.recorder.now())
        self._refused = []
        self.recorder.reach_barrier(results)
        for node, _ in results:
            node.written_keys = tuple(key for key in node.written_keys if key in state)
        self.recorder.commit(state)

    def _open_step(self, tasks: list[TaskRecord]) -> InvariantViolation | None:
        refusal = self.recorder.begin_step(self.record.last_step + 1, tasks)
        assert self.recorder.step is not None
        self.carrier.hand_to(self.recorder.step)
        return refusal

    def _remember_agents(self) -> None:
        known = _known_agents.setdefault(self.recorder.session, {})
        if self.recorder.graph.dynamic and (self.record.graph in known or len(known) < _MAX_REMEMBERED):
            nodes = self.record.nodes | known.get(self.record.graph, frozenset())
            if len(nodes) <= _MAX_REMEMBERED:
                known[self.record.graph] = nodes


def _value(doc: Frozen) -> Any:
    try:
        return None if doc is MISSING else restore(doc)
    except UnknownValue:
        return doc.origin
