"""Lists a run's attempts with those of its subgraphs and earlier invocations, and what each of them wrote."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from otel_agents._provenance.leaves import is_credential
from otel_agents._provenance.model_texts import NumberedCall, numbered
from otel_agents._record.moment import RunAsOf
from otel_agents._record.notes import FetchedSource, SourceRecord
from otel_agents._record.run import History, NodeRunRecord, RunRecord, StepRecord
from otel_agents._values.document import MISSING, Recorded
from otel_agents._values.unknown import UnknownValue, doubts_set_aside


class PlacedAttempt(NamedTuple):
    node: NodeRunRecord
    #: The names of its callers, and then its own.
    path: tuple[str, ...]
    #: Its step, if that became state.
    committed: StepRecord | None


class RunAttempts:
    def __init__(self, run: RunAsOf) -> None:
        self.all: list[PlacedAttempt] = []
        self.model_calls: list[NumberedCall] = []
        #: Whether every attempt is here with its notes.
        self.is_whole = True
        with doubts_set_aside():
            self._add(run.record, run.visible_steps(), run.own_entry, ())

    @property
    def registers_sources(self) -> bool:
        notes = (note for each in self.all for note in each.node.notes)
        return any(isinstance(note, SourceRecord) and not isinstance(note, FetchedSource) for note in notes)

    def _add(
        self, record: RunRecord, steps: Iterable[StepRecord], entry: Iterable[NodeRunRecord], via: tuple[str, ...]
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
        self.model_calls += numbered(placed)
        seen: set[RunRecord] = set()
        for node, committed in placed.items():
            self.is_whole &= not node.notes_lost
            self.all.append(PlacedAttempt(node, (*via, node.name), committed))
            for inner in (each for each in node.all_subgraphs if each not in seen):
                seen.add(inner)
                self._add(inner, inner.steps, filter(None, [inner.entry]), (*via, node.name))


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
    for key in node.written_keys if step and node.completed else ():
        if step and key not in handed and not is_credential(key):
            with doubts_set_aside():
                try:
                    doc = step.states.doc(key, step.number)
                except UnknownValue:
                    continue
            yield key, doc
    if node.output is not MISSING:
        yield "", node.output
