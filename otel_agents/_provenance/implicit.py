"""The evidence of a run that registers no source: what code wrote, what models were shown, and earlier turns."""

import itertools
from collections.abc import Callable, Iterable, Iterator

from otel_agents._provenance.attempts import PlacedAttempt, written_by
from otel_agents._provenance.declared import Declared
from otel_agents._provenance.items import filled, one_for_each
from otel_agents._provenance.leaves import Leaf, leaves, leaves_by_speaker, role_of
from otel_agents._provenance.model_texts import NumberedCall
from otel_agents._provenance.model_words import ModelWords
from otel_agents._provenance.prose.passages import EvidenceItem
from otel_agents._provenance.prose.text import spaced
from otel_agents._record.run import RunRecord, StepRecord
from otel_agents._record.turns import earlier_turns
from otel_agents._values.document import Recorded, is_object
from otel_agents._values.walk import items_of

_EARLIER_STATE = "the thread's earlier state at "
# The fewest words of a text that make it a part of the audited one, and not a name or a label in it.
_SHORTEST_PART = 4
# A shorter text may be one of many like values in a list of records.
_LONG = 60


class AuditedWords:
    """Tells whether a value holds the audited text, which is no evidence for itself."""

    def __init__(self, text: str) -> None:
        self._words = spaced(text)

    def is_in(self, found: Iterable[Leaf]) -> bool:
        texts = (leaf.text for leaf in found if not leaf.is_data)
        return bool(self._words.strip()) and self._words in spaced("\n".join(texts))

    def has(self, leaf: Leaf) -> bool:
        words = spaced(leaf.text) if len(leaf.text) < 2 * len(self._words) else ""
        return words.count(" ") > _SHORTEST_PART and words in self._words


def from_writes(
    attempts: Iterable[PlacedAttempt],
    audited: AuditedWords,
    wanted: Callable[[PlacedAttempt, Leaf], bool],
    *,
    with_replies: bool = False,
) -> Iterator[tuple[PlacedAttempt, EvidenceItem]]:
    """A text counts where it was first written. Without `with_replies`, a message in a model's role is left out."""
    seen: set[object] = set()
    for attempt in sorted(attempts, key=lambda each: each.node.end_time):
        node = attempt.node
        for key, doc in written_by(attempt):
            marked = leaves_by_speaker(doc, (key,) if key else ())
            found = tuple(leaf for leaf, is_reply in marked if (with_replies or not is_reply) and wanted(attempt, leaf))
            if (key, found) in seen:
                continue
            seen.add((key, found))
            fresh = [leaf for leaf in found if leaf.text not in seen or len(leaf.text) < _LONG]
            seen.update(leaf.text for leaf in fresh)
            is_audited = audited.is_in(found)
            for own, part in itertools.groupby(fresh, lambda leaf: is_audited or audited.has(leaf)):  # noqa: B023
                name = f"what {node.name} wrote to {key}" if key else f"what {node.name} returned"
                item = EvidenceItem(name, is_numbered=False, time=node.end_time, repeats="anything", is_audited=own)
                item.branch = attempt.branch
                yield attempt, filled(item, (leaf._replace(path=leaf.path[bool(key) :]) for leaf in part), key)


def from_prompts(calls: Iterable[NumberedCall], words: ModelWords, audited: AuditedWords) -> Iterator[EvidenceItem]:
    """Each message counts where it was first shown."""
    seen: set[object] = set()
    for call in sorted(calls, key=lambda call: call.record.time):
        for part in words.reader.prompt(call.record):
            is_new = id(part) not in seen and (part.role, part.leaves) not in seen
            seen.add(id(part))
            if not is_new:
                continue
            seen.add((part.role, part.leaves))
            item = EvidenceItem(f"the prompt of {call}", is_numbered=False, time=call.record.time, repeats="anything")
            # A text that is shown to a reviewer is no evidence for itself. One that a model was to repeat is.
            reply = (leaf for each in words.reader.reply(call.record) for leaf in each.leaves)
            item.is_audited = audited.is_in(part.leaves) and not audited.is_in(reply)
            item.may_be_generated = part.role == "assistant" or item.is_audited
            item.is_prompt, item.branch = True, call.branch
            yield filled(item, part.leaves, "prompt")


def from_earlier_turns(
    record: RunRecord, opening: StepRecord, declared: Declared, attempts: list[PlacedAttempt], *, is_implicit: bool
) -> Iterator[EvidenceItem]:
    """The state that the thread had before. `is_implicit` lets its user's messages and plain tools' answers count."""
    state = {key: opening.states.doc(key, opening.number) for key in opening.states.keys(opening.number)}
    chat = [
        ((key, at), each)
        for key, doc in state.items()
        for at, each in enumerate(items_of(doc) or ())
        if _is_message(each)
    ]
    # Messages have no times, so their order stands in. The rest of the state may repeat any of them.
    messages = {place: (at - len(chat), message) for at, (place, message) in enumerate(chat)}
    has_one_user = is_implicit and not _may_speak_as_user(record, attempts)
    for place, found in itertools.groupby(leaves(state, flags=True), lambda leaf: leaf.path[:2]):
        time, message = messages.get(place, (0, None))
        role = role_of(message) if message else None
        is_named = role == "tool" and declared.has_tool(str(message.get("name")))
        is_users = is_implicit and role in ("human", "user") and not _is_written_by_code(message)
        is_users = is_users and (has_one_user or time == -len(chat))
        is_tools = is_implicit and role == "tool" and not is_named and _is_from_plain_tool(record, message)
        for leaf in found:
            is_declared = is_named or declared.has_key(leaf.path)
            counts = is_declared or is_users or is_tools
            for item in one_for_each(_EARLIER_STATE, [leaf], may_be_generated=not counts, time=time):
                item.repeats = "anything" if counts and not is_declared else "nothing"
                item.is_saved = not counts and (message is None or "tool_calls" in leaf.path)
                item.is_told = role in ("human", "user", "tool")
                item.cure = "" if role != "tool" else f"if {message.get('name')} runs no agent, declare it as evidence"
                yield item


def _is_message(doc: Recorded) -> bool:
    return is_object(doc) and "content" in doc and type(role_of(doc)) is str


def _may_speak_as_user(record: RunRecord, attempts: list[PlacedAttempt]) -> bool:
    """Whether a node may pass a model's words on as a user's, as a critic does. One that did not run may."""
    if record.agent or any(inner.agent for each in attempts for inner in each.node.all_subgraphs):
        return False
    written = (doc for each in attempts for _, doc in each.node.write_values)
    messages = (each for doc in written for each in items_of(doc) or (doc,) if _is_message(each))
    ran = {each.node.name for each in attempts}
    return not record.nodes <= ran or any(role_of(each) in ("human", "user") for each in messages)


def _is_written_by_code(message: Recorded) -> bool:
    """A supervisor passes an agent's answer on as a named user's message, and a summary of the chat is marked."""
    marks = message.get("additional_kwargs")
    return bool(message.get("name")) or (is_object(marks) and "lc_source" in marks)


def _is_from_plain_tool(record: RunRecord, message: Recorded) -> bool:
    """Only a stored turn says whether a tool's call held a model or an agent."""
    calls = [] if record.live_graph else earlier_turns(record).by_name.get(str(message.get("name")), [])
    # A call with no agent is known only from messages, or from a release that did not say.
    return bool(calls) and all(call.agent and not call.number for call in calls)
