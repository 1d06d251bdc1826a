"""What a model call was shown and what it said, as texts."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from otel_agents import _semconv as semconv
from otel_agents._provenance.leaves import Leaf, leaves
from otel_agents._provenance.prose.passages import Branch
from otel_agents._record.notes import ModelCallRecord
from otel_agents._record.run import NodeRunRecord
from otel_agents._values.document import MISSING, Recorded, type_of

_NOT_TEXT = "held a picture, a file or another part that is not recorded as text"
_PROVIDER_TOOL = "used a tool of the provider's own, whose result is not recorded"
_CONTENT = ("content", "arguments", "response")
_TEXT_PARTS = ("text", "reasoning", "refusal", "tool_call", "function_call", "tool_call_response")


class MessagePart(NamedTuple):
    role: str
    leaves: tuple[Leaf, ...]
    is_arguments: bool = False


class NumberedCall(NamedTuple):
    record: ModelCallRecord
    #: Its place among its agent's model calls in that run of the graph, from 1.
    number: int
    branch: Branch = ()

    def __str__(self) -> str:
        return f"model call {self.number} of {self.record.agent or self.record.node}"


def numbered(attempts: Iterable[NodeRunRecord]) -> list[NumberedCall]:
    """The calls that these attempts of one graph made themselves, less those that reached no model of their own."""
    made = {id(note): note for node in attempts for note in node.notes if isinstance(note, ModelCallRecord)}
    counts, found = Counter[str](), []
    for call in sorted(made.values(), key=lambda call: call.time):
        if not (call.wrapper or call.refused):
            counts[call.agent] += 1
            found.append(NumberedCall(call, counts[call.agent]))
    return found


class MessageReader:
    """Each prompt repeats most of the last, so a message is read once."""

    def __init__(self) -> None:
        # By id, with the message itself, so that no other object gets that id.
        self._known: dict[int, tuple[Recorded, list[MessagePart]]] = {}

    def prompt(self, call: ModelCallRecord) -> list[MessagePart]:
        return [*self._parts(call.prompt), *self._read(call.tools, _descriptions)]

    def reply(self, call: ModelCallRecord) -> list[MessagePart]:
        has_none = call.outcome != semconv.OK and type(call.replies) is not list
        return [] if has_none else self._parts(call.replies)

    def unseen(self, call: ModelCallRecord) -> str:
        """Why the model may have been shown more than the prompt's texts, or "" if it was not."""
        if gap := next((leaf.gap for part in self.prompt(call) for leaf in part.leaves if leaf.gap), ""):
            return f"its prompt {gap}"
        uses_a_tool = any(leaf.gap == _PROVIDER_TOOL for part in self.reply(call) for leaf in part.leaves)
        return f"its reply {_PROVIDER_TOOL}" if uses_a_tool else ""

    def _parts(self, messages: Recorded) -> list[MessagePart]:
        if type(messages) is not list:
            found = [Leaf((), "", "was not recorded")] if messages is MISSING else leaves(messages)
            return [MessagePart("", tuple(found))]
        return [part for message in messages for part in self._read(message, _message_parts)]

    def _read(self, doc: Recorded, read: Callable[[Recorded], Iterator[MessagePart]]) -> list[MessagePart]:
        if id(doc) not in self._known:
            self._known[id(doc)] = doc, list(read(doc))
        return self._known[id(doc)][1]


def hides_words(leaf: Leaf) -> bool:
    """Whether text is missing here, and not a picture or a provider's own tool."""
    return leaf.gap not in ("", _NOT_TEXT, _PROVIDER_TOOL)


def _message_parts(message: Recorded) -> Iterator[MessagePart]:
    if type_of(message) or type(message) is not dict or type(parts := message.get("parts")) is not list:
        yield MessagePart("", tuple(leaf for leaf in leaves(message) if leaf.gap))
        return
    for part in parts:
        kind = part.get("type") if type(part) is dict else None
        role = "tool" if kind == "tool_call_response" else str(message.get("role"))
        yield MessagePart(role, tuple(_part_leaves(part)), kind in ("tool_call", "function_call"))


def _part_leaves(part: Recorded) -> Iterator[Leaf]:
    if type_of(part) or type(part) is not dict or type(kind := part.get("type")) is not str:
        yield from leaves(part)
    elif kind.startswith("server_tool"):
        yield Leaf((), "", _PROVIDER_TOOL)
    elif type(blocks := part.get("blocks")) is list:
        yield from (leaf for block in blocks for leaf in _part_leaves(block))
    elif kind not in _TEXT_PARTS:
        yield Leaf((), "", _NOT_TEXT) if kind != "redacted_thinking" else Leaf((), "")
    else:
        content = next((part[name] for name in _CONTENT if name in part), None)
        yield from leaves(content, flags=True)
        if type(content) is list and any(type(block) is dict and "modality" in block for block in content):
            yield Leaf((), "", _NOT_TEXT)


def _descriptions(tools: Recorded) -> Iterator[MessagePart]:
    """A gap here is passed over: it would leave every figure of an agent in doubt."""
    for leaf in leaves(tools):
        if leaf.path[-1:] == ("description",) and not leaf.is_data:
            yield MessagePart("system", (Leaf((), leaf.text),))
