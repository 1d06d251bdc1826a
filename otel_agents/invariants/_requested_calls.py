"""Finds the tool calls that a model has asked for, and that the nodes about to start will make."""

import functools
import operator
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

from otel_agents import _semconv as semconv
from otel_agents._record.moment import RunAsOf
from otel_agents._record.run import TaskRecord
from otel_agents._values.document import MISSING, Recorded, is_object, members, type_of
from otel_agents._values.unknown import UnknownValue
from otel_agents._values.walk import Form, form_of, is_marker, items_of, may_hide_parts, unboxed

_USUAL_KEY = "messages"
# Where LangChain's approval middleware keeps a reviewer's replacements for calls, by their ids.
_EDITS_KEY = "hitl_edited_tool_calls"


def requested_calls(run: RunAsOf, nodes: Collection[object]) -> list[str]:
    """The tool's name for each call. It reads only names and ids, which a trace keeps even without message text."""
    found = [(task, _handed_to(task, run.record.reducer_keys)) for task in run.pending if task.node in nodes]
    if run.record.resumed and any(calls for _, calls in found):
        # A task that finished before a pause is not run again, and its calls are among those already made.
        earlier = run.cut_short.where("completed", operator.attrgetter("completed"))
        finished = {(node.step, node.task.index, node.name) for node in earlier}
        found = [(task, calls) for task, calls in found if (task.step, task.index, task.node) not in finished]
    by_node: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
    for task, calls in found:
        edits = _known(task.states.doc(_EDITS_KEY, task.step - 1)) if calls else None
        for call in calls:
            call_id = str(_known(call.get("id")))
            by_node[task.node][call_id, _name(edits.get(call_id, call) if type(edits) is dict else call)] += 1
    # Several nodes that see one reply divide its calls between them, so each call counts once.
    shared = functools.reduce(operator.or_, by_node.values(), Counter[tuple[str, str]]())
    return [name for _, name in shared.elements()]


def requested_of(task: TaskRecord) -> list[tuple[str, str | None]]:
    """The tool's name and the id of each call that a model has asked this task to make."""
    return [(_name(call), str(_known(call.get("id")))) for call in _handed_to(task, ())]


def _handed_to(task: TaskRecord, merged_keys: Collection[str]) -> list[Recorded]:
    given = task.input
    if given is MISSING:
        state = {key: task.states.doc(key, task.step - 1) for key in task.states.keys(task.step - 1)}
        return _in_state(state, merged_keys)
    if task.kind == semconv.TASK_CALL and type(given) is dict and given.keys() == {"args", "kwargs"}:
        arguments = (*_items(given["args"]), *members(_known(given["kwargs"])).values())
        return [call for argument in arguments for call in _in_argument(argument, ())]
    return _in_argument(given, merged_keys)


def _in_argument(doc: Recorded, merged_keys: Collection[str]) -> list[Recorded]:
    """A `Send` hands a tool node one call, a list of calls or messages, or a state."""
    if form_of(_known(doc)) in (Form.SCALAR, Form.SEQUENCE) or _is_message(doc):
        return [item for item in _items(doc) if _is_call(_known(item))] or _unanswered(doc)
    call = _known(doc.get("tool_call", doc))
    return [call] if _is_call(call) else _in_state(members(doc), merged_keys)


def _in_state(state: Mapping[str, Recorded], merged_keys: Collection[str]) -> list[Recorded]:
    if _USUAL_KEY in state and (found := _unanswered(state[_USUAL_KEY])):
        return found
    for key, doc in state.items():
        # A withheld value makes the answer unknown only in a key with a reducer, since others rarely hold a chat.
        last = doc[-1] if type(doc) is list and doc else doc
        if key != _USUAL_KEY and (key in merged_keys or not is_marker(last)) and (found := _unanswered(doc)):
            return found
    return []


def _unanswered(doc: Recorded) -> list[Recorded]:
    """The calls of the last reply in a list of messages, if nothing but the answers to its other calls follows it."""
    answered = []
    for item in reversed([doc] if _is_message(doc) else _items(doc)):
        if not _is_message(_known(item)):
            break
        if "tool_call_id" not in item:
            calls = [_known(call) for call in _items(item.get("tool_calls"))]
            return [call for call in calls if is_object(call) and _known(call.get("id")) not in answered]
        answered.append(_known(item["tool_call_id"]))
    return []


def _items(doc: Recorded) -> list[Recorded]:
    return items_of(_known(unboxed(doc))) or []


def _is_message(doc: Recorded) -> bool:
    return is_object(doc) and (type_of(doc) == "message" or "role" in doc or "tool_calls" in doc)


def _is_call(doc: Recorded) -> bool:
    return is_object(doc) and "name" in doc and "args" in doc and "id" in doc


def _name(call: Recorded) -> str:
    function = _known(_known(call).get("function"))
    return str(_known((function if is_object(function) else call).get("name")))


def _known(doc: Recorded) -> Recorded:
    if may_hide_parts(doc):
        raise UnknownValue("the tool calls that were about to run were not recorded")
    return doc
