"""Reads a live run's calls and chats, for the searches for hazards in them."""

import json
import re
from typing import Any

from otel_agents import _semconv as semconv
from otel_agents._record.labels import UNNAMED
from otel_agents._record.notes import AgentCall, ModelCallRecord
from otel_agents._record.run import NodeRunRecord, RunRecord
from otel_agents._values.atoms import describe, is_comparable
from otel_agents._values.document import Frozen, is_object

#: A part of a message in the form of the GenAI conventions, or a message in the state.
Doc = dict[str, Any]

# Providers allow no longer name. Anything else is text that a model put in the wrong place.
_NAME = re.compile(r"[\w.:/\-]{1,64}( [\w\-]{1,24})?")


def own_calls(node: NodeRunRecord) -> list[AgentCall]:
    """The model and tool calls that an attempt made in this invocation, in the order in which they began."""
    if node.outcome == semconv.RESTORED:
        return []
    return [
        note
        for note in node.notes
        if isinstance(note, AgentCall) and not (note.refused and isinstance(note, ModelCallRecord))
    ]


def calls_under(node: NodeRunRecord) -> list[AgentCall]:
    """Its own calls, and those of its subgraphs."""
    return [call for each in node.family() for call in own_calls(each)] if node.subgraphs else own_calls(node)


def parts_of(message: Frozen) -> list[Doc]:
    parts = message.get("parts") if is_object(message) else None
    return [part for part in parts if is_object(part)] if type(parts) is list else []


def reply_of(call: ModelCallRecord) -> list[Doc] | None:
    """The parts of the reply that the app got. None if it got none from this call, or if they are not known."""
    is_known = call.outcome == semconv.OK and not call.wrapped and type(call.replies) is list and call.replies
    return parts_of(call.replies[0]) if is_known else None


def asked_by(call: ModelCallRecord) -> list[Doc]:
    """The tool calls in the reply that could be parsed."""
    return [part for part in reply_of(call) or () if part.get("type") == "tool_call" and "error" not in part]


def name_in(name: object) -> str:
    """A name that a model wrote. Empty if it is not shaped like one, since hazards hold no message text."""
    return name if type(name) is str and _NAME.fullmatch(name) else ""


def results_in(message: Frozen) -> list[Doc]:
    """The results of tool calls in a message of a prompt."""
    return [part for part in parts_of(message) if part.get("type") == "tool_call_response" and part.get("id")]


def prompt_of(call: ModelCallRecord) -> list[Doc]:
    return call.prompt if type(call.prompt) is list else []


def fingerprint(doc: Frozen) -> int | None:
    """A number that equal values share. None for a value with an object in it that cannot be compared."""
    try:
        return hash(doc if type(doc) is str else (json.dumps(doc, sort_keys=True, default=_atom),))
    except (TypeError, ValueError):
        return None


def _atom(value: object) -> object:
    if not is_comparable(value):
        raise TypeError
    return describe(value)


def content_of(parts: list[Doc]) -> int | None:
    """A fingerprint of what a message says, without the ids, which are new in each reply."""
    return fingerprint([[part.get(name) for name in ("content", "name", "arguments", "response")] for part in parts])


def question_of(call: ModelCallRecord) -> int | None:
    """A fingerprint of the prompt's last message, and of its place in the chat. None if the prompt is not known."""
    if not (prompt := prompt_of(call)):
        return None
    return fingerprint([len(prompt) - (prompt[0].get("role") == "system"), content_of(parts_of(prompt[-1]))])


def messages_in(doc: Frozen) -> list[Doc]:
    """The messages in a value of the state, or in a write to it."""
    items = doc if type(doc) is list else [doc]
    return [item for item in items if is_object(item) and ("content" in item or "tool_calls" in item)]


def state_messages(record: RunRecord, step: int) -> list[Doc]:
    """The messages under any key, after that step."""
    timeline = record.timeline
    if timeline.lost_from is not None:
        return []
    return [message for key in timeline.all_keys() for message in messages_in(timeline.doc(key, step))]


def written_messages(node: NodeRunRecord) -> list[Doc]:
    return [message for _, doc in node.write_values for message in messages_in(doc)]


def calls_in(message: Doc) -> list[Doc]:
    """The tool calls of a message in the state."""
    calls = message.get("tool_calls")
    return [call for call in calls if is_object(call) and type(call.get("id")) is str] if type(calls) is list else []


def result_id(message: Doc) -> str | None:
    """The id of the call that a message in the state answers."""
    found = message.get("tool_call_id")
    return found if type(found) is str else None


def runner_of(record: RunRecord) -> str:
    """What a message calls the run's agent or graph."""
    return record.agent or title_of(record)


def title_of(record: RunRecord) -> str:
    return "the graph" if record.title == UNNAMED else record.title


def agent_of(made: AgentCall | NodeRunRecord) -> str:
    return made.agent or (made.name if isinstance(made, NodeRunRecord) else made.node)
