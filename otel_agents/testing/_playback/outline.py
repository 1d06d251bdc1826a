"""A finished run as a tree of attempts, calls and subgraphs, in an order that the timing of threads does not change."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from otel_agents import _semconv as semconv
from otel_agents._record.notes import AgentCall, Call, ModelCallRecord, StoreCallRecord, calls_among
from otel_agents._record.run import NodeRunRecord, RunRecord
from otel_agents._values.document import MISSING
from otel_agents._values.render import brief
from otel_agents.testing._playback import places
from otel_agents.testing._playback.places import Place
from otel_agents.testing._playback.texts import GENERATED_ID
from otel_agents.testing._redactor import encoded


@dataclass(eq=False)
class OutlineItem:
    what: NodeRunRecord | Call | RunRecord
    place: Place
    #: The attempt that it is, or that made it, and that attempt's run.
    node: NodeRunRecord
    record: RunRecord
    inside: list["OutlineItem"]

    @property
    def is_attempt(self) -> bool:
        return self.what is self.node

    def family(self) -> Iterator["OutlineItem"]:
        yield self
        for inner in self.inside:
            yield from inner.family()


def outline_of(records: Sequence[RunRecord]) -> list[OutlineItem]:
    """`records` are a run's invocations. It leaves out calls of the store, and calls that were never really made."""
    return [item for record in records for item in _of_run(record, Place())]


def _of_run(record: RunRecord, place: Place) -> list[OutlineItem]:
    nodes = [*filter(None, [record.entry]), *(node for step in record.steps for node in step.ordered_attempts())]
    called: dict[NodeRunRecord | None, list[NodeRunRecord]] = collections.defaultdict(list)
    for node in nodes:
        called[node.caller].append(node)

    def of_attempt(node: NodeRunRecord) -> OutlineItem:
        here = places.of_node(place, record, node)
        # A restored attempt shares the notes of the one that ran.
        calls = [] if node.outcome == semconv.RESTORED else calls_among(node.notes)
        within: dict[int, list[Call | RunRecord]] = collections.defaultdict(list)
        for call in calls:
            within[call.inside].append(call)
        for subgraph in node.subgraphs:
            within[subgraph.inside].append(subgraph)

        def inside(number: int) -> Iterator[OutlineItem]:
            for what in within.pop(number, ()):
                if isinstance(what, RunRecord):
                    there = places.of_subgraph(here, node, what)
                    yield OutlineItem(what, there, node, record, _of_run(what, there))
                    continue
                inner = _in_order(inside(what.number)) if what.number else []
                if isinstance(what, StoreCallRecord):
                    yield from inner
                elif not _was_kept_from_running(what):
                    yield OutlineItem(what, places.of_call(here, node, what), node, record, inner)

        return OutlineItem(node, here, node, record, _in_order([*inside(0), *map(of_attempt, called[node])]))

    return [of_attempt(node) for node in called[None]]


def _was_kept_from_running(call: Call) -> bool:
    is_fault = type(call.details) is dict and "fault" in call.details
    return is_fault or (isinstance(call, AgentCall) and call.refused)


def _in_order(items: Iterable[OutlineItem]) -> list[OutlineItem]:
    """By time, but what ran side by side is ordered by what it is."""
    groups: list[list[OutlineItem]] = []
    end, was_asked = 0, False
    for item in sorted(items, key=_start):
        is_asked = _position(item) is not None
        if groups and (_start(item) < end or (is_asked and was_asked)):
            groups[-1].append(item)
        else:
            groups.append([item])
        end, was_asked = max(end, item.what.end_time), is_asked
    return [item for group in groups for item in (sorted(group, key=_identity) if len(group) > 1 else group)]


def _start(item: OutlineItem) -> int:
    return item.what.time if isinstance(item.what, Call) else item.what.start_time


def _position(item: OutlineItem) -> int | None:
    found = item.place.branch.get(f"{item.place.by}/{item.what.name}") if isinstance(item.what, Call) else None
    return None if found is None else int(found)


def _identity(item: OutlineItem) -> tuple[Any, ...]:
    if isinstance(item.what, NodeRunRecord):
        return item.what.task.index, item.place.by, ""
    if isinstance(item.what, RunRecord):
        return -1, item.place.by, item.place.branch.get(f"{item.place.by}()", "")
    call = item.what
    if isinstance(call, ModelCallRecord):
        asked = call.prompt[-1] if type(call.prompt) is list and call.prompt else None
    else:
        asked = None if call.arguments is MISSING else call.arguments
    return _position(item) or 0, call.name, GENERATED_ID.sub("", brief(encoded(asked), 4000))
