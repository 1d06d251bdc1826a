"""Takes from a good run what blame needs: each node's writes, and the order of all that happened inside the nodes."""

import collections
from collections.abc import Iterator, Sequence
from typing import Any

from otel_agents._model.run import Run
from otel_agents._record.held_messages import by_position
from otel_agents._record.labels import UNNAMED
from otel_agents._record.run import NodeRunRecord, RunRecord
from otel_agents._values.document import MISSING, Recorded
from otel_agents.testing._golden.values import CaseConverter
from otel_agents.testing._playback.capture import RunCalls
from otel_agents.testing._playback.matching import CallIndex, caller_of
from otel_agents.testing._playback.outline import OutlineItem
from otel_agents.testing._playback.playback import PlaybackSource
from otel_agents.testing._playback.recording import RecordedCall
from otel_agents.testing._playback.texts import masked
from otel_agents.testing._recorded_run import invocations
from otel_agents.testing._redactor import RunRedactor
from otel_agents.testing._replay.visits import Encode, saved_visits
from otel_agents.testing._replay.writes import VERSION, SavedEvent, SavedVisit, SavedWrites


class GoodRun:
    """A good run's events, by the visit that they happened in. Reruns share it."""

    def __init__(self, writes: SavedWrites, source: PlaybackSource) -> None:
        self.writes, self.events, self.calls = writes, writes.events, writes.calls
        self.index = CallIndex(writes.calls, source.options, numbered=False)
        self.builder, self.nodes = source.builder, writes.node_names()
        self.within: dict[tuple[int | None, str, object], list[int]] = collections.defaultdict(list)
        for at, event in enumerate(self.events):
            by = caller_of(call.by, call.kind, call.name) if (call := self.call_of(at)) else event.by
            self.within[event.within, event.kind, by].append(at)

    def call_of(self, at: int) -> RecordedCall | None:
        event = self.events[at]
        return self.calls[event.at] if event.kind == "call" and event.at is not None else None


def encoder_for(run: Run | Sequence[RunRecord]) -> Encode:
    """A stored run's values are encoded already."""
    return RunRedactor(run).encode if isinstance(run, Run) else lambda doc, name: doc


def writes_of(run: Run | Sequence[RunRecord], *, with_events: bool = True) -> SavedWrites:
    """Takes a live run, or a stored run's invocations."""
    records, encode = invocations(run) if isinstance(run, Run) else run, encoder_for(run)
    found = list(saved_visits(records, encode))
    withheld = sorted({node.name for node, visit in found if visit is None})
    writes = SavedWrites(version=VERSION, visits=[visit for _, visit in found if visit], withheld=withheld)
    if with_events:
        _EventLister(RunCalls(run), encode, writes, [node.task.id for node, visit in found if visit]).fill()
    return writes


def nested_visits(records: Sequence[RunRecord], encode: Encode) -> dict[str, SavedVisit | None]:
    """The visits in subgraphs, by task id."""
    # A subgraph that paused goes on in the same namespace.
    runs: dict[object, list[RunRecord]] = collections.defaultdict(list)
    for member in (member for record in records for member in record.family() if member is not record):
        resumes = member.resumed and member.checkpoint_ns in runs
        runs[member.checkpoint_ns if resumes or member.checkpoint_ns not in runs else member].append(member)
    return {node.task.id: visit for run in runs.values() for node, visit in saved_visits(run, encode)}


def input_of(node: NodeRunRecord, given: Recorded, encode: Encode) -> list[Any]:
    """What the attempt handed a subgraph, in a list. That is empty if the input is not known whole."""
    if given is MISSING or given is None:
        return []
    converter, encoded = CaseConverter(), encode(by_position(node.task, whole=True)(given), "")
    value = converter.convert(encoded, "")
    return [] if converter.withheld or masked(encoded) != encoded else [value]


def owner_of(node: NodeRunRecord, record: RunRecord, by: str) -> str:
    """The agent, if the node is part of one that has a name. Otherwise the node's path `by`, or at the top its name."""
    if _is_in_agent(node, record) and node.agent != UNNAMED:
        return node.agent
    return by if record.nested else node.name


def _is_in_agent(node: NodeRunRecord, record: RunRecord) -> bool:
    return bool(node.agent) and (node.agent != node.name or record.agent == node.agent)


class _EventLister:
    def __init__(self, source: RunCalls, encode: Encode, writes: SavedWrites, top_tasks: list[str]) -> None:
        self._source, self._encode, self._writes = source, encode, writes
        self._top = {task: at for at, task in enumerate(top_tasks)}
        self._calls = {item: (at, call) for at, (item, call, _) in enumerate(source.calls())}
        self._attempts = {it.node.task.id: it for it in source.attempts}

    def fill(self) -> None:
        outline = self._source.outline
        if all(it.is_attempt for top in outline for it in top.family()):
            return
        self._nested = nested_visits(self._source.records, self._encode)
        found = [pair for item in outline for pair in self._under(item, None, item.node.name)]
        ends = {item.node.task.id: at for at, (_, item, _) in enumerate(found) if item.is_attempt}
        for event, _, within in found:
            event.within = None if within is None else ends[within]
        self._writes.events = [event for event, _, _ in found]
        self._writes.calls = [call for _, call in self._calls.values()]

    def _under(
        self, item: OutlineItem, within: str | None, top: str
    ) -> Iterator[tuple[SavedEvent, OutlineItem, str | None]]:
        """`within` is the id of the task that the item is in. A task that was tried again has one event, at its end."""
        node, what = item.node, item.what
        top = node.name if item.is_attempt and not item.record.nested else top
        owner = owner_of(node, item.record, self._attempts[node.task.id].place.by)
        fields: dict[str, Any] = {"by": item.place.by, "branch": dict(item.place.branch), "owner": owner, "top": top}
        fields["in_agent"] = _is_in_agent(node, item.record)
        if isinstance(what, RunRecord) and f"{item.place.by}()" not in item.place.branch and not what.resumed:
            yield SavedEvent(kind="input", input=input_of(node, what.input, self._encode), **fields), item, within
        for inner in item.inside:
            yield from self._under(inner, node.task.id if item.is_attempt else within, top)
        if item in self._calls:
            yield SavedEvent(kind="call", at=self._calls[item][0], **fields), item, within
        elif item.is_attempt and self._attempts[node.task.id] is item:
            at, visit = self._top.get(node.task.id), self._nested.get(node.task.id)
            yield SavedEvent(kind="visit", at=at, visit=visit, **fields), item, within
