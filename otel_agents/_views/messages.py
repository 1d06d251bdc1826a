"""Reads a chat's messages as text, from LangChain's objects, a provider's dicts, pairs, or a recorded prompt."""

from collections.abc import Iterator
from typing import NamedTuple

from otel_agents._values.document import MISSING, REDACTED, Recorded, is_message, is_object, members, type_of
from otel_agents._values.render import brief, role_name, words
from otel_agents._values.walk import Form, form_of, is_marker, items_of

WHOLE = 10**7
NOT_RECORDED = "(not recorded)"
_ROLES = ("user", "assistant", "system", "developer", "tool")


class RequestedCall(NamedTuple):
    id: str
    name: str
    arguments: Recorded


class ChatMessage(NamedTuple):
    role: str
    text: str
    name: str = ""
    id: str = ""
    reasoning: str = ""
    requests: tuple[RequestedCall, ...] = ()
    #: For a tool's result: the id of the call, and whether it failed.
    answers: str = ""
    failed: bool = False

    @property
    def content(self) -> tuple[object, ...]:
        """The same for two copies of a message, whatever form each has."""
        return self.role, self.text, self.answers, *(request.id for request in self.requests)

    @property
    def whole_text(self) -> str:
        thought = self.reasoning and f"(thought: {self.reasoning})"
        calls = (call_text(each.name, each.arguments) for each in self.requests)
        return "\n".join(filter(None, (thought, self.text, *calls)))


def call_text(name: str, arguments: Recorded, limit: int = WHOLE) -> str:
    """As in `refund(amount=950)`."""
    if type(arguments) is dict and not type_of(arguments):
        return words(f"{name}({', '.join(f'{key}={brief(doc, limit)}' for key, doc in arguments.items())})", limit)
    return words(f"{name}({'' if arguments is None or arguments is MISSING else text_of(arguments)})", limit)


def text_of(doc: Recorded) -> str:
    """A message's content, or a tool's result."""
    if type_of(doc) == REDACTED:
        return NOT_RECORDED
    if type(doc) is list and doc and all(type(it) is dict and it.get("type") == "text" for it in doc):
        return "\n".join(map(_block_text, doc))
    if is_marker(doc) and type(doc.get("start")) is str:
        return f"{doc['start']}… (cut when it was recorded)"
    return words(doc, WHOLE)


def as_message(doc: Recorded) -> ChatMessage | None:
    if (pair := items_of(doc)) is not None:
        is_pair = len(pair) == 2 and type(pair[0]) is str and role_name(pair[0]) in _ROLES
        return ChatMessage(role_name(pair[0]), _content(pair[1])) if is_pair else None
    if not is_object(doc) or form_of(doc) in (Form.MARKER, Form.ATOM):
        return None
    role, content = doc.get("role") or doc.get("type"), doc.get("content", doc.get("parts", MISSING))
    if not (is_message(doc) or (content is not MISSING and role and (role_name(role) in _ROLES or "parts" in doc))):
        return None
    blocks = [it for it in (*(items_of(content) or ()), *(items_of(doc.get("tool_calls")) or ())) if type(it) is dict]
    requests = {each.id or each.name: each for each in filter(None, map(_request, blocks))}
    thoughts = (it.get("content") or it.get(it["type"]) for it in blocks if it.get("type") in ("reasoning", "thinking"))
    answered = next((it.get("id") for it in blocks if it.get("type") == "tool_call_response"), doc.get("tool_call_id"))
    return ChatMessage(
        role_name(role),
        _content(content),
        _name(doc.get("name")),
        _name(doc.get("id")),
        "\n".join(text_of(each) for each in thoughts if each),
        tuple(requests.values()),
        _name(answered),
        doc.get("status") == "error",
    )


def messages_in(doc: Recorded) -> list[ChatMessage]:
    """The message that the value is, or those in the list that it is."""
    if message := as_message(doc):
        return [message]
    return list(filter(None, map(as_message, items_of(doc) or ())))


def messages_of_state(state: Recorded) -> list[ChatMessage]:
    return [message for doc in (state.values() if type(state) is dict else ()) for message in messages_in(doc)]


def split_input(doc: Recorded) -> tuple[list[ChatMessage], Recorded]:
    """The messages in a run's input, and the rest of it, which is MISSING if there is none."""
    if found := messages_in(doc):
        return found, MISSING
    if form_of(doc) not in (Form.MAPPING, Form.RECORD):
        return [], MISSING if doc is None else doc
    rest = {}
    for key, value in members(doc).items():
        items = (items_of(value) or [value]) if key == "messages" and value != [] else []
        # LangGraph takes a bare text for the user's.
        said = [as_message(it) or ChatMessage("user", text_of(it)) for it in items] or messages_in(value)
        found += said
        if not said and value != []:
            rest[key] = value
    return found, rest or MISSING


def _name(doc: Recorded) -> str:
    return doc if type(doc) is str else ""


def _content(doc: Recorded) -> str:
    blocks = items_of(doc)
    return ("" if doc is None or doc is MISSING else text_of(doc)) if blocks is None else "\n".join(_texts(blocks))


def _texts(blocks: list[Recorded]) -> Iterator[str]:
    for block in blocks:
        if type(block) is not dict or type_of(block):
            yield text_of(block)
        elif not (_request(block) or block.get("type") in ("reasoning", "thinking")):
            yield _block_text(block)


def _block_text(block: Recorded) -> str:
    for name in ("text", "response", "content"):
        if block.get(name):
            return text_of(block[name])
    kind = block.get("modality") or block.get("type")
    return "" if kind in ("text", "tool_call_response") else f"({words(kind or 'content', 40)})"


def _request(block: Recorded) -> RequestedCall | None:
    inner = block["function"] if type(block.get("function")) is dict else block
    arguments = next((inner[name] for name in ("args", "arguments", "input") if name in inner), MISSING)
    if "name" not in inner or (arguments is MISSING and block.get("type") != "server_tool_call"):
        return None
    return RequestedCall(_name(block.get("call_id") or block.get("id")), words(inner["name"], 200), arguments)
