"""Finds the text to audit in a run's state."""

from typing import NamedTuple

from otel_agents._model.run import Run, unwrap
from otel_agents._model.state import reads
from otel_agents._provenance.leaves import leaves, role_of
from otel_agents._values.document import ITEMS, MARKERS, MISSING, SEQUENCES, Recorded, is_object, type_of
from otel_agents._values.privacy import parse_pattern
from otel_agents._values.unknown import UnknownValue


class NoText(LookupError):
    """The state has no text at that key."""


class Subject(NamedTuple):
    text: str
    #: How some of it was withheld, if it was.
    gap: str
    #: The nodes that last wrote it.
    writers: tuple[str, ...]


def text_at(run: Run, key: str) -> Subject:
    """`key` may be a path, such as `article.body`. A list of messages stands for the last reply in it."""
    step = unwrap(run).state_step
    top, *path = [key] if key in unwrap(run).record.timeline.all_keys() else parse_pattern(key) or [key]
    if (seen := reads.get()) is not None:
        seen[top, step] = None
    try:
        doc = unwrap(run).record.timeline.doc(top, step)
    except UnknownValue:
        return Subject("", "is not known, since the run is incomplete", ())
    for part in path:
        doc = _child(doc, part)
    if doc is MISSING or doc is None:
        raise NoText(
            f"the state has no {key!r}; its keys are {', '.join(unwrap(run).record.timeline.keys(step)) or 'none'}"
        )
    found = [leaf for leaf in leaves(_last_reply(doc)) if not leaf.is_data and leaf.path[-1:] != ("type",)]
    if not found and doc not in ([], {}):
        raise NoText(f"{key!r} holds no text")
    writers: tuple[str, ...] = ()
    for each in unwrap(run).visible_steps():
        if each.committed:
            writers = tuple(dict.fromkeys(node.name for node in each.nodes if top in node.written_keys)) or writers
    # Nothing after a cut can be taken for whole, so the text ends at the first gap.
    end = next((index + 1 for index, leaf in enumerate(found) if leaf.gap and leaf.text and "cut" in leaf.gap), None)
    gap = next((leaf.gap for leaf in found if "cut" in leaf.gap), "") or next((f.gap for f in found if f.gap), "")
    return Subject("\n\n".join(leaf.text for leaf in found[:end]), gap, writers)


def _child(doc: Recorded, part: str) -> Recorded:
    if type_of(doc) in MARKERS:
        return doc
    doc = doc[ITEMS] if type_of(doc) in SEQUENCES else doc
    if type(doc) is list and part.removeprefix("-").isdecimal() and -len(doc) <= int(part) < len(doc):
        return doc[int(part)]
    return doc.get(part, MISSING) if is_object(doc) else MISSING


def _last_reply(doc: Recorded) -> Recorded:
    items = doc if type(doc) is list else [doc]
    messages = [item for item in items if is_object(item) and "content" in item and role_of(item)]
    if not messages:
        return doc
    reply = next((each for each in reversed(messages) if role_of(each) in ("ai", "assistant")), None)
    if reply is None:
        raise NoText("no message is a model's reply")
    content = reply["content"]
    return (
        [block.get("text") if type(block) is dict and not type_of(block) else block for block in content]
        if type(content) is list
        else content
    )
