"""Says who made a call, in terms that are the same in every run, whichever of its threads is the quickest."""

import contextlib
import json
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import xxhash

from otel_agents._record.call_log import asked_in
from otel_agents._record.labels import UNNAMED
from otel_agents._record.notes import Call, ModelCallRecord, ToolCallRecord
from otel_agents._record.run import NodeRunRecord, RunRecord, TaskRecord
from otel_agents._recording.recorder import Recorder
from otel_agents._values.document import MISSING, Recorded, is_message
from otel_agents._values.unknown import UnknownValue
from otel_agents._values.walk import walk
from otel_agents.invariants._requested_calls import requested_of
from otel_agents.testing._playback.texts import GENERATED_ID


class Place(NamedTuple):
    #: The nodes, tools and graphs from the top of the run down, such as `tools/delegate/worker/model`.
    by: str = ""
    #: For each start of that path, which of several parallel ones is meant.
    branch: Mapping[str, str] = {}

    def below(self, name: str, which: object = None) -> "Place":
        by = f"{self.by}/{name}" if self.by else name
        return Place(by, self.branch if which is None else {**self.branch, by: str(which)})


_live_runs: "weakref.WeakKeyDictionary[Recorder, Place]" = weakref.WeakKeyDictionary()


def is_on_branch(recorded: Mapping[str, str], live: Mapping[str, str]) -> bool:
    """A recorded branch names only the levels at which the run had several."""
    return recorded.items() <= live.items()


def of_node(run: Place, record: RunRecord, node: NodeRunRecord, admitted: Callable[[], Any] = dict) -> Place:
    """`run` is the place of `record`. `admitted` gives a live step's @task calls, which may not have started yet."""
    if (caller := node.caller) is None:
        return run.below(node.name, node.task.index)
    # Parallel nodes share the numbers of their step's @task calls, so a call is counted among its caller's alone.
    attempts = (each for step in record.steps if step.number == node.step for each in step.attempts[:])
    tasks: set[TaskRecord] = {each.task for each in attempts if each.caller and each.caller.task is caller.task}
    tasks.update(task for task, (by, _) in admitted().items() if by and by.node.task is caller.task)
    rank = sum(task.node == node.name and task.index < node.task.index for task in tasks)
    return of_node(run, record, caller, admitted).below(node.name, rank)


def inside_call(place: Place, node: NodeRunRecord, number: int) -> Place:
    """The place inside the attempt's call with this number. `place` is the attempt's."""
    outer = number and next((it for it in node.notes[:] if isinstance(it, Call) and it.number == number), None)
    if not outer:
        return place
    return inside_call(place, node, outer.inside).below(outer.name, position_in_reply(node, outer))


def of_call(place: Place, node: NodeRunRecord, call: Call) -> Place:
    """Who made the call, with the call's own position among those of a reply. `place` is the attempt's."""
    caller = inside_call(place, node, call.inside)
    return Place(caller.by, caller.below(call.name, position_in_reply(node, call)).branch)


def with_graph(caller: Place, graph: str) -> Place:
    return caller if graph in (UNNAMED, caller.by.rpartition("/")[2]) else caller.below(graph)


def of_subgraph(place: Place, node: NodeRunRecord, record: RunRecord, *, live: bool = False) -> Place:
    """Runs of one graph by one caller are told apart by their inputs, and only then by the order of their starts."""
    caller = with_graph(inside_call(place, node, record.inside), record.graph)
    twins = [each for each in node.subgraphs[:] if (each.graph, each.inside) == (record.graph, record.inside)]
    if len(twins) == 1 and not live:
        return caller
    digest = _input_digest(record)
    rank = sum(each.start_time < record.start_time and _input_digest(each) == digest for each in twins)
    return Place(caller.by, {**caller.branch, f"{caller.by}()": f"{digest}#{rank}"})


def of_live_node(recorder: Recorder, node: NodeRunRecord) -> Place:
    step = recorder.step
    return of_node(of_live_run(recorder), recorder.record, node, step.admitted.copy if step else dict)


def of_live_run(recorder: Recorder) -> Place:
    record = recorder.record
    if not (recorder.parent and record.calling_node):
        return Place()
    if recorder not in _live_runs:
        caller = of_live_node(recorder.parent, record.calling_node)
        _live_runs[recorder] = of_subgraph(caller, record.calling_node, record, live=True)
    return _live_runs[recorder]


def position_in_reply(node: NodeRunRecord, call: Call) -> int | None:
    """None if no model asked for the call."""
    if not isinstance(call, ToolCallRecord) or call.id is None:
        return None
    for note in reversed(node.notes[:]):
        asked = asked_in(note) if isinstance(note, ModelCallRecord) and note.time <= call.time else []
        if call.id in (ids := [id for _, id in asked]):
            return ids.index(call.id)
    with contextlib.suppress(UnknownValue, ValueError):
        return [id for _, id in requested_of(node.task)].index(call.id)
    return None


def _input_digest(record: RunRecord) -> str:
    def enter(place: None, parent: Recorded, inside: Iterable[tuple[Any, Recorded]]) -> list[tuple[None, Recorded]]:
        return [(None, part) for name, part in inside if name == "content" or not is_message(parent)]

    given = () if record.input is MISSING else walk(record.input, None, enter)
    leaves = [part for _, part in given if type(part) in (str, int, float)]
    inherited = record.parent.labels.tags if record.parent else ()
    labels = [record.labels.run_name, sorted(set(record.labels.tags).difference(inherited))]
    return xxhash.xxh32_hexdigest(GENERATED_ID.sub("", json.dumps([leaves, labels])).encode())
