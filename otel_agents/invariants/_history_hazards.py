"""Finds `broken_history`: a prompt in which tool calls and their results do not pair up."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Literal, NamedTuple

from otel_agents import _semconv as semconv
from otel_agents._record.notes import Hazard, ModelCallRecord
from otel_agents._record.run import NodeRunRecord, RunRecord
from otel_agents._values.diff import identical_prefix
from otel_agents.invariants import _calls as calls
from otel_agents.invariants._calls import Doc

# The most breaks that are traced to their cause in one request, and how many steps back the cause is sought.
_MAX_BREAKS = 8
_LOOK_BACK = 12
# Parts that a tool message answers, and whose ids the record lacks.
_OTHER_CALLS = ("computer_call", "custom_tool_call", "local_shell_call", "shell_call", "apply_patch_call")
# How `create_react_agent` refuses such a history before any model sees it.
_REFUSAL = "Found AIMessages with tool_calls that do not have a corresponding ToolMessage"
_END_OF_TURN = "Give each call a tool message before the chat goes on."


class _Break(NamedTuple):
    #: What the prompt lacks. "order" if it has both, with another message between them, and "id" if the
    #: call is followed by a result that has another id.
    lacks: Literal["result", "call", "order", "id"]
    id: str
    tool: str = ""
    #: For "id": the id that the result has.
    wrong_id: str = ""


class HistoryWatch:
    def __init__(self, record: RunRecord, reported: set[str]) -> None:
        """`reported` holds call ids, and is shared by the runs of a request, which pass one chat around."""
        self._record, self._reported = record, reported
        self._last_chats: dict[str, list[Doc]] = {}

    def check(self, call: ModelCallRecord) -> Iterator[Hazard]:
        prompt = calls.prompt_of(call)
        # A wrapper may mend the prompt, and the call that it then makes is checked.
        if not prompt or call.wrapper or len(self._reported) >= _MAX_BREAKS:
            return
        chat = prompt[1:] if prompt[0].get("role") == "system" else prompt
        # Only what is new is read, from the last reply that this node was sent before.
        start = max(identical_prefix(self._last_chats.get(call.node, []), chat) - 1, 0)
        while start and chat[start].get("role") != "assistant":
            start -= 1
        self._last_chats[call.node] = chat
        # A provider that keeps the chat itself is sent only the results.
        if call.outcome == semconv.OK and all(message.get("role") == "tool" for message in prompt):
            return
        for found in _breaks(chat[start:]):
            if found.id not in self._reported and len(self._reported) < _MAX_BREAKS:
                self._reported.add(found.id)
                yield self._explain(found, call)

    def _explain(self, found: _Break, call: ModelCallRecord) -> Hazard:
        agent, state = calls.agent_of(call), calls.state_messages(self._record, call.step - 1)
        if found.lacks == "id" and not _is_mislabelled(self._record, state, found):
            found = found._replace(lacks="result")
        names = (message.get("name") for message in state if calls.result_id(message) == found.id)
        tool = calls.name_in(found.tool or next((name for name in names if type(name) is str), ""))
        sent = (
            f"{agent}'s model was sent "
            + {
                "result": f"a call to {tool or 'a tool'} without its result",
                "call": f"a result of {tool or 'a tool'} without its call",
                "order": f"another message between a call to {tool or 'a tool'} and its result",
                "id": f"a call to {tool or 'a tool'} and a result with another id",
            }[found.lacks]
        )
        culprits: list[NodeRunRecord] = []
        if found.lacks == "order":
            rest = ". Add other messages only after all the results of a reply."
        elif found.lacks == "id":
            culprits = _answerers(self._record, found)
            rest = f", which {culprits[0].name} wrote. Set the tool message's tool_call_id to the id of the call."
        elif _holds(state, found):
            culprits = _preparers(self._record, found)
            name = culprits[0].name if culprits else f"the node {call.node!r}"
            rest = f", since {name} left that out of the prompt. Trim a call and its result together."
        elif culprits := _removers(self._record, found):
            rest = f", since {' and '.join(node.name for node in culprits)} removed that. Remove both or neither."
        elif found.lacks == "call":
            rest = ". Pass on the reply that made the call together with the result."
        elif culprits := _askers(self._record, found):
            rest = f", since {calls.agent_of(culprits[0])} asked for it and no result reached the chat. {_END_OF_TURN}"
        else:
            rest = f", as when an earlier run stopped before the tool had answered. {_END_OF_TURN}"
        own = [node.name for node in culprits if node.task.states is self._record.timeline]
        nodes, agents = dict.fromkeys((*own, call.node)), dict.fromkeys((*map(calls.agent_of, culprits), agent))
        return Hazard(semconv.BROKEN_HISTORY, tool or call.node, (*nodes,), call.step, "", (*agents,), sent + rest)


def refused_histories(record: RunRecord) -> Iterator[Hazard]:
    """For a run that failed: the history was so broken that the engine would not send it."""
    for node in record.steps[-1].attempts:
        if node.error and node.error.message.startswith(_REFUSAL) and not node.subgraphs:
            agent = calls.agent_of(node)
            message = f"{agent}'s chat has a tool call without its result, so no model was called. {_END_OF_TURN}"
            yield Hazard(semconv.BROKEN_HISTORY, node.name, (node.name,), node.step, "", (agent,), message)


def _breaks(chat: list[Doc]) -> list[_Break]:
    """Pairs calls and results by position, since some providers use an id again in a later reply."""
    found: dict[str, _Break] = {}
    asked: dict[str, Doc] = {}
    waiting: set[str] = set()
    strays: list[str] = []
    has_other_calls = False
    for message in [*chat, {}]:
        parts, is_reply = calls.parts_of(message), message.get("role") == "assistant"
        if len(parts) == 1 and parts[0].get("type") == "text" and not (asked or strays or has_other_calls):
            continue  # a shortcut, since most of a long history is only text
        if not is_reply and (results := _by_id(parts, "tool_call_response")):
            waiting -= results.keys()
            for id in results:
                if id not in asked and not has_other_calls:
                    late = found.get(id)
                    found[id] = late._replace(lacks="order") if late and late.tool else _Break("call", id)
                    strays += [] if late else [id]
            continue
        if waiting:
            unanswered = [_Break("result", id, str(part.get("name"))) for id, part in asked.items() if id in waiting]
            if len(strays) == len(unanswered):
                unanswered = [
                    each._replace(lacks="id", wrong_id=found.pop(id).id)
                    for each, id in zip(unanswered, strays, strict=True)
                ]
            found.update((each.id, each) for each in unanswered)
        asked, strays = _by_id(parts, "tool_call"), []
        has_other_calls = any(part.get("type") in _OTHER_CALLS for part in parts)
        # Providers differ on whether a call that could not be parsed needs a result.
        waiting = {id for id, part in asked.items() if "error" not in part}
    return list(found.values())


def _by_id(parts: list[Doc], kind: str) -> dict[str, Doc]:
    return {part["id"]: part for part in parts if part.get("type") == kind and part.get("id")}


def _holds(messages: list[Doc], found: _Break) -> bool:
    """Whether these messages of the state have what the prompt lacks."""
    if found.lacks == "result":
        return any(calls.result_id(message) == found.id for message in messages)
    return any(call["id"] == found.id for message in messages for call in calls.calls_in(message))


def _preparers(record: RunRecord, found: _Break) -> list[NodeRunRecord]:
    """The node of the step before, if it put a shorter copy of the chat under another key, for the model to use."""
    other_half = found._replace(lacks="call" if found.lacks == "result" else "result")
    for node in (node for step in record.steps[-2:-1] for node in step.nodes):
        for key in node.written_keys:
            messages = calls.messages_in(record.timeline.doc(key, node.step))
            if _holds(messages, other_half) and not _holds(messages, found):
                return [node]
    return []


def _removers(record: RunRecord, found: _Break) -> list[NodeRunRecord]:
    """The nodes that wrote to the chat in the step that took the missing message out of it."""
    for run in reversed(record.lineage()):
        if not (steps := [step for step in run.steps[-_LOOK_BACK:] if step.committed]):
            continue
        numbers = (steps[0].number - 1, *(step.number for step in steps))
        held = [_holds(calls.state_messages(run, number), found) for number in numbers]
        for step, (before, after) in zip(steps, pairwise(held), strict=True):
            if before and not after:
                return _writers_of_chat(run, step.nodes, found)
    return []


def _writers_of_chat(run: RunRecord, nodes: list[NodeRunRecord], found: _Break) -> list[NodeRunRecord]:
    def was_there(key: str, step: int) -> bool:
        return _holds(calls.messages_in(run.timeline.doc(key, step - 1)), found)

    writers = [node for node in nodes if any(was_there(key, node.step) for key in node.written_keys)]
    removing = [node for node in writers if any(each.get("type") == "remove" for each in calls.written_messages(node))]
    return removing or (writers if len(writers) == 1 else [])


def _is_mislabelled(record: RunRecord, state: list[Doc], found: _Break) -> bool:
    """A chat that lost its middle also has one call's result after another call."""
    result, call = found._replace(lacks="result"), _Break("call", found.wrong_id)
    was_trimmed = any(_holds(state, each) or _removers(record, each) for each in (result, call))
    return not was_trimmed and not _askers(record, call) and bool(_answerers(record, found))


def _answerers(record: RunRecord, found: _Break) -> list[NodeRunRecord]:
    """The node that first wrote the result with the wrong id, if that was in a recent step."""
    nodes = (node for step in record.steps[-_LOOK_BACK:] for node in step.nodes)
    return [node for node in nodes if found.wrong_id in map(calls.result_id, calls.written_messages(node))][:1]


def _askers(record: RunRecord, found: _Break) -> list[NodeRunRecord]:
    """The node whose model made the call, if that was in a recent step of this request."""
    for run in reversed(record.lineage()):
        for step in reversed(run.steps[-_LOOK_BACK:]):
            for node in (each for outer in step.attempts if outer.completed for each in outer.family()):
                models = (call for call in calls.own_calls(node) if isinstance(call, ModelCallRecord))
                if any(part.get("id") == found.id for call in models for part in calls.asked_by(call)):
                    return [node]
    return []
