"""Lists a run's attempts with those of its subgraphs and earlier invocations, and what each of them wrote."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from otel_agents import _semconv as semconv
from otel_agents._provenance.leaves import is_credential
from otel_agents._provenance.model_texts import NumberedCall, numbered
from otel_agents._provenance.prose.passages import Branch
from otel_agents._record.moment import RunAsOf
from otel_agents._record.notes import SourceRecord
from otel_agents._record.run import RUNNING, History, NodeRunRecord, RunRecord, StepRecord
from otel_agents._values.document import MISSING, Recorded
from otel_agents._values.unknown import UnknownValue, doubts_set_aside


class PlacedAttempt(NamedTuple):
    node: NodeRunRecord
    #: The names of its callers, and then its own.
    path: tuple[str, ...]
    #: Its step, if that became state.
    committed: StepRecord | None
    branch: Branch

    @property
    def may_hide_a_model(self) -> bool:
        return self.node.unplaced_model_call or self.node.outcome == semconv.CACHED


class RunAttempts:
    def __init__(self, run: RunAsOf) -> None:
        self._record = run.record
        self.all: list[PlacedAttempt] = []
        self.model_calls: list[NumberedCall] = []
        #: Whether every attempt is here with its notes.
        self.is_whole = True
        with doubts_set_aside():
            self._add(run.record, run.visible_steps(), run.own_entry, None)

    @cached_property
    def registers_sources(self) -> bool:
        """Or is still to, so that a rule early in a run has no more evidence than one at its end."""
        record = self._record
        nodes = (*(each.node for each in self.all), *(node for each in record.family() for node in each.all_attempts()))
        if any(type(note) is SourceRecord for node in nodes for note in node.notes):
            return True
        due = record.nodes - {each.path[0] for each in self.all} if record.outcome == RUNNING else ()
        return any(record.registers_sources and record.registers_sources(record.live_graph, name) for name in due)

    def _add(
        self,
        record: RunRecord,
        steps: Iterable[StepRecord],
        entry: Iterable[NodeRunRecord],
        caller: PlacedAttempt | None,
    ) -> None:
        try:
            history = record.history()
        except UnknownValue:
            history = History(cut_short=None)
        self.is_whole &= history.cut_short is not None and not (record.problems or record.missed_invocation)
        placed: dict[NodeRunRecord, StepRecord | None] = dict.fromkeys((*history.entries, *entry))
        placed |= dict.fromkeys(history.cut_short or ())
        for step in (*history.steps, *steps):
            placed |= dict.fromkeys(step.attempts, step if step.committed else None)
        via, outer = (caller.path, caller.branch) if caller else ((), ())
        branches: dict[int, Branch] = {}
        seen: set[RunRecord] = set()
        for node, committed in placed.items():
            self.is_whole &= not node.notes_lost
            # A @task works for its caller, so it is in no branch of its own.
            branch = outer if node.caller else (*outer, (node.step, node.task.index))
            branches.update((id(note), branch) for note in node.notes)
            self.all.append(attempt := PlacedAttempt(node, (*via, node.name), committed, branch))
            for inner in (each for each in node.all_subgraphs if each not in seen):
                seen.add(inner)
                self._add(inner, inner.steps, filter(None, [inner.entry]), attempt)
        self.model_calls += (call._replace(branch=branches[id(call.record)]) for call in numbered(placed))


def whole_request(run: RunAsOf) -> RunAsOf | None:
    """The top-level run as it stood at this run's moment, or None if it is not at hand."""
    with doubts_set_aside():
        try:
            while parent := run.parent():
                run = RunAsOf(*parent)
            run.visible_steps()
        except UnknownValue:
            return None
    return run


def written_by(attempt: PlacedAttempt) -> Iterator[tuple[str, Recorded]]:
    """Each key that it wrote, with the value. The key is empty for what it returned to its caller."""
    node, step = attempt.node, attempt.committed
    handed = {key for key, _ in node.write_values}
    yield from ((key, doc) for key, doc in node.write_values if not is_credential(key))
    for key in node.written_keys:
        if step and node.completed and key not in handed and not is_credential(key):
            with doubts_set_aside():
                try:
                    doc = step.states.doc(key, step.number)
                except UnknownValue:
                    continue
            yield key, doc
    if node.output is not MISSING:
        yield "", node.output
