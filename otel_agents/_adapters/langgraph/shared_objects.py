"""Finds in-place edits of an object that others hold too: parallel tasks, the caller, or another thread."""

import collections
import dis
import functools
import sys
import types
from collections.abc import Container, Iterator, Sequence
from typing import Any, NamedTuple

from otel_agents import _semconv as semconv
from otel_agents._adapters.langgraph.loop import EngineLoop, EngineTask
from otel_agents._adapters.langgraph.node_code import codes, functions_of
from otel_agents._record.notes import Hazard
from otel_agents._record.run import NodeRunRecord, RunRecord
from otel_agents._recording.recorder import Recorder
from otel_agents._recording.step_effects import Edit, only_assigns_ids
from otel_agents._values.diff import diff, same
from otel_agents._values.document import SCALARS, Frozen, is_object, members
from otel_agents._values.freeze import Freezer, freeze
from otel_agents.invariants._stored_state import note_edit
from otel_agents.invariants._tool_writes import agents_behind

_MAX_DEPTH = 4


class _Edited(NamedTuple):
    #: Kept alive, since a new object could otherwise get its id.
    value: Any
    doc: Frozen
    thread_id: str | None
    was_held: bool


#: The latest objects that runs edited in place.
_edited: collections.deque[_Edited] = collections.deque(maxlen=16)


def _references(given: dict[Any, Any]) -> list[tuple[int, int]]:
    """The id and the reference count of each value that can be edited."""
    return [(id(value), sys.getrefcount(value)) for value in given.values() if type(value) not in SCALARS]


_ONLY_IN_THE_INPUT = _references({"": []})[0][1]


class SharedObjects:
    """Make it before the loop is entered, while the engine has no references of its own to the input's values."""

    __slots__ = ("_held", "sent")

    def __init__(self, loop: EngineLoop, record: RunRecord) -> None:
        #: If the open step has parallel Sends: the freezer of their arguments, and the step's tasks by id.
        self.sent: tuple[Freezer, dict[str, EngineTask]] | None = None
        #: The ids of the input's values that something else refers to. The input keeps them alive.
        self._held: Container[int] = ()
        given = loop.input
        if type(given) is dict and not record.nested and not SCALARS.issuperset(map(type, given.values())):
            held = [id for id, count in _references(given) if count > _ONLY_IN_THE_INPUT]
            # A callback may have copied the input, and its copy would be taken for the caller's.
            if held and not loop.has_foreign_callbacks:
                self._held = held

    def before_merge(self, recorder: Recorder) -> None:
        """Checks what the Sends were given now, since a reducer may go on to edit it."""
        if self.sent and not self.sent[0].watch.intact():
            for hazard in self._edits_of_sends(recorder.record.steps[-1].nodes, None):
                recorder.report_once(hazard)

    def hazards_of(self, record: RunRecord, edits: Sequence[Edit]) -> Iterator[Hazard]:
        """For the state's values that were edited in place during the step."""
        yield from self._edits_of_sends(edits[0].suspects, edits)
        for edit in edits:
            editors = edit.suspects
            if len(editors) > 1:
                readers = [node for node in editors if not node.task.kind and _reads(record, node.name, edit.key)]
                editors = readers or editors
                if len(readers) > 1:
                    yield _in_parallel(edit.key, readers)
            note_edit(record, edit.key, edit.value, editors)
            # A subgraph's caller is a node, whose own run shows the edit if it matters.
            if record.nested:
                continue
            if harm := _harm_beyond_the_run(edit, record.thread_id, id(edit.value) in self._held):
                who = " or ".join(agents_behind(editors, edit.key))
                message = f"{who} edited {edit.key} in place, and {harm}. Edit a copy, and return that."
                yield _hazard(edit.key, editors, message)

    def _edits_of_sends(self, nodes: Sequence[NodeRunRecord], only: Sequence[Edit] | None) -> Iterator[Hazard]:
        """The objects that several Sends were given and that have changed. With `only`, just those state values."""
        if self.sent is None:
            return
        freezer, tasks = self.sent
        empty = set(map(id, freezer.watch.empty))
        found: dict[int, tuple[str, Any, Frozen, dict[NodeRunRecord, None]]] = {}

        def visit(node: NodeRunRecord, name: str, value: Any, doc: Frozen, depth: int) -> None:
            if id(value) in found:
                found[id(value)][3][node] = None
            # Otherwise the task put another object in this place, which edits only the container.
            elif id(value) in empty or freezer.freeze(value) is doc:
                found[id(value)] = name, value, doc, {node: None}
                for inner, child, before in _children(value, doc) if depth < _MAX_DEPTH else ():
                    visit(node, name or inner, child, before, depth + 1)

        for node in nodes:
            if node.task.kind == semconv.TASK_SEND and type(given := tasks[node.task.id].input) not in SCALARS:
                visit(node, "", given, node.task.input, 0)
        for name, value, doc, holders in found.values():
            is_wanted = len(holders) > 1 and (only is None or any(edit.value is value for edit in only))
            if is_wanted and not only_assigns_ids(ops := diff(doc, now := freeze(value)), now):
                member = next((op.path[0] for op in ops if op.path and type(op.path[0]) is str), "")
                yield _in_parallel(name or member or next(iter(holders)).name, list(holders))


def _harm_beyond_the_run(edit: Edit, thread_id: str | None, is_held: bool) -> str:
    """Empty if there is none. Also remembers the objects that this edit changed."""
    has_leaked = False
    for value, old, new in _changed_parts(edit.value, edit.old, edit.new):
        for earlier in (each for each in tuple(_edited) if each.value is value):
            if thread_id and earlier.thread_id and earlier.thread_id != thread_id:
                has_leaked |= same(earlier.doc, old)
            elif value is edit.value and not earlier.was_held:
                is_held = False  # an earlier run's result, which the caller passes on to carry a conversation over
        _edited.append(_Edited(value, new, thread_id, is_held))
    if has_leaked:
        return "this thread began with the edits that another thread made to that object"
    return "the caller still holds that object, so its next use has these edits" if is_held else ""


def _changed_parts(value: Any, old: Frozen, new: Frozen) -> Iterator[tuple[Any, Frozen, Frozen]]:
    """The object, and those inside it on the way to its first change, each with its snapshots before and after."""
    yield value, old, new
    if is_object(old) and is_object(new):
        for name, child, before in _children(value, old):
            if name in new and not same(before, new[name]):
                yield from _changed_parts(child, before, new[name])
                return


def _children(value: Any, doc: Frozen) -> Iterator[tuple[str, Any, Frozen]]:
    """The containers in a live value, each with its name and its place in the value's snapshot."""
    if type(value) is list and type(doc) is list:
        yield from (("", *pair) for pair in zip(value, doc, strict=False) if type(pair[0]) not in SCALARS)
    elif is_object(doc):
        fields = value if type(value) is dict else getattr(value, "__dict__", {})
        for name, before in members(doc).items():
            if type(child := fields.get(name)) not in SCALARS:
                yield name, child, before


def _in_parallel(key: str, nodes: Sequence[NodeRunRecord]) -> Hazard:
    names = list(dict.fromkeys(node.name for node in nodes))
    who = " and ".join(names) if len(names) > 1 else f"Several tasks of {names[0]}"
    message = (
        f"{who} ran in parallel on one {key} object, which was edited in place, so what each saw depends on timing. "
        "Edit a copy, and return the change for a reducer to merge."
    )
    return _hazard(key, nodes, message)


def _hazard(key: str, nodes: Sequence[NodeRunRecord], message: str) -> Hazard:
    names = tuple(dict.fromkeys(node.name for node in nodes))
    return Hazard(semconv.SHARED_MUTATION, key, names, nodes[0].step, agents=agents_behind(nodes, key), message=message)


def _reads(record: RunRecord, node: str, key: str) -> bool:
    """Whether the node's code looks the key up. Naming it in what the node returns does not count."""
    runnable = getattr(record.live_graph.nodes.get(node), "bound", None)
    return any(key in _looked_up(code) for function in functions_of(runnable) for code in codes(function))


@functools.lru_cache(maxsize=256)
def _looked_up(code: types.CodeType) -> frozenset[str]:
    """The names in `x["name"]`, `x["name"] += y`, `x.get("name")`, `x.setdefault("name")` and `x.name`."""
    steps, names = list(dis.get_instructions(code)), set()
    for before, step, after in zip(steps, steps[1:], steps[2:], strict=False):
        is_subscript = after.opname in ("BINARY_SUBSCR", "COPY") or after.argrepr == "[]"
        is_key = step.opname == "LOAD_CONST" and (is_subscript or before.argval in ("get", "setdefault"))
        if type(step.argval) is str and (is_key or step.opname == "LOAD_ATTR"):
            names.add(step.argval)
    return frozenset(names)
