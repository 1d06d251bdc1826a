"""Finds the tool calls that a model has asked for, and that the nodes about to start will make."""

from collections.abc import Collection, Mapping

from otel_agents import _semconv as semconv
from otel_agents._model.run import Run
from otel_agents._model.steps import Task
from otel_agents._state.document import ITEMS, MARKERS, MISSING, SEQUENCES, Doc, is_object, members, type_of
from otel_agents._state.unknown import UnknownValue

_USUAL_KEY = "messages"


def requested_calls(run: Run, nodes: Collection[str]) -> list[str]:
    """The tool's name for each call. It reads only names and ids, which a trace keeps even without message text."""
    due = [task for task in run.pending if task.node in nodes]
    found = [(task, name) for task in due for name in _handed_to(task, run._log.reducer_keys)]
    if not (found and run._log.resumed):
        return [name for _, name in found]
    # A task that finished before a pause is not run again, and its calls are among those already made.
    earlier = run._log.history().cut_short or ()
    finished = {(node.step, node.task.index, node.name) for node in earlier if node.completed}
    return [name for task, name in found if (task.step, task.index, task.node) not in finished]


def _handed_to(task: Task, merged_keys: Collection[str]) -> list[str]:
    given = task._input
    if given is MISSING:
        state = {key: task._states.doc(key, task.step - 1) for key in task._states.keys(task.step - 1)}
        return _in_state(state, merged_keys)
    if task.kind == semconv.TASK_CALL and type(given) is dict and given.keys() == {"args", "kwargs"}:
        arguments = (*_items(given["args"]), *members(_known(given["kwargs"])).values())
        return [name for argument in arguments for name in _in_argument(argument, ())]
    return _in_argument(given, merged_keys)


def _in_argument(doc: Doc, merged_keys: Collection[str]) -> list[str]:
    """A `Send` hands a tool node one call, a list of calls or messages, or a state."""
    if not is_object(_known(doc)) or type_of(doc) in SEQUENCES or _is_message(doc):
        return _in_value(doc)
    if _is_call(doc):
        return [_name(doc)]
    if "tool_call" in doc:
        return _in_value([doc["tool_call"]])
    return _in_state(members(doc), merged_keys)


def _in_state(state: Mapping[str, Doc], merged_keys: Collection[str]) -> list[str]:
    if _USUAL_KEY in state and (found := _in_value(_known(state[_USUAL_KEY]))):
        return found
    for key, doc in state.items():
        if key == _USUAL_KEY:
            continue
        # Any key may be withheld, and mostly holds no chat. One with a reducer may well.
        last = doc[-1] if type(doc) is list and doc else doc
        if (key in merged_keys or type_of(last) not in MARKERS) and (found := _in_value(doc)):
            return found
    return []


def _in_value(doc: Doc) -> list[str]:
    """The calls in a list of calls, or the unanswered ones of the last reply in a list of messages."""
    items = [doc] if _is_message(doc) else _items(doc)
    if items and _is_call(_known(items[-1])):
        return [_name(item) for item in items if _is_call(_known(item))]
    answered = []
    for item in reversed(items):
        if not _is_message(_known(item)):
            break
        if "tool_calls" in item or item.get("role") == "assistant":
            calls = [_known(call) for call in _items(item.get("tool_calls"))]
            return [_name(call) for call in calls if is_object(call) and _known(call.get("id")) not in answered]
        if "tool_call_id" in item:
            answered.append(_known(item["tool_call_id"]))
    return []


def _items(doc: Doc) -> list[Doc]:
    listed = _known(doc[ITEMS]) if type_of(_known(doc)) in SEQUENCES else doc
    return listed if type(listed) is list else []


def _is_message(doc: Doc) -> bool:
    return is_object(doc) and (type_of(doc) == "message" or "role" in doc or "tool_calls" in doc)


def _is_call(doc: Doc) -> bool:
    return is_object(doc) and "name" in doc and "args" in doc and "id" in doc


def _name(call: Doc) -> str:
    function = _known(call.get("function"))
    return str(_known((function if is_object(function) else call).get("name")))


def _known(doc: Doc) -> Doc:
    # A text or an object that is not recorded whole could not have held calls.
    if type_of(doc) in MARKERS and doc.get("of") != "str" and type_of(doc) not in ("scrubbed", "opaque"):
        raise UnknownValue("the tool calls that were about to run were not recorded")
    return doc
