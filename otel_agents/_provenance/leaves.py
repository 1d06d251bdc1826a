"""Lists the texts and numbers of a recorded value, and the places where something was withheld."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from otel_agents._values.atoms import describe
from otel_agents._values.document import (
    CLASS,
    CUT,
    MISSING,
    REDACTED,
    SCRUBBED,
    SHAPE,
    TYPE,
    Path,
    Recorded,
    is_object,
    members,
    type_of,
)
from otel_agents._values.secret_names import is_secret_name
from otel_agents._values.walk import Form, form_of, items_of, member_name, unboxed

# The members of a message that are searched. Its ids and token counts could match any number by chance.
_MESSAGE_CONTENT = frozenset({"content", "tool_calls", "invalid_tool_calls", "artifact"})
PARTLY_REDACTED = "was partly redacted"
_GAPS = {CUT: "was cut", REDACTED: "was redacted", SCRUBBED: PARTLY_REDACTED, SHAPE: "was captured as a shape only"}
_NO_TEXT = frozenset({"uuid", "timedelta", "complex", "int"})
_LAST_TOKEN = re.compile(r"[\w.,]{0,32}\s?\w{0,8}\Z")
_JSON = re.compile(r"\s*[\[{]")
_MAX_DEPTH = 200


class Leaf(NamedTuple):
    path: Path
    text: str
    #: How it was withheld, wholly or in part, or "" if it is all there.
    gap: str = ""
    #: Whether it is a number or a dict's key, and not a text.
    is_data: bool = False


def leaves(doc: Recorded, path: Path = (), within: Path = ()) -> Iterator[Leaf]:
    """`within` restricts the walk to one place in the value. Paths name what the user would index by."""
    if doc is None or doc is MISSING or type(doc) is bool:
        return
    if type(doc) is str:
        yield Leaf(path, doc)
    elif type(doc) is float or (type(doc) is int and doc.bit_length() < 1024):
        yield Leaf(path, repr(doc), is_data=True)
    elif len(path) > _MAX_DEPTH:
        yield Leaf(path, "", "lies too deep")
    elif type(doc) is list:
        index = int(within[0]) if within and str(within[0]).isdigit() else len(doc)
        for at in [index] if index < len(doc) else range(len(doc)):
            yield from leaves(doc[at], (*path, at), within[1:] if at == index else ())
    elif not is_object(doc):
        yield from leaves(describe(doc), path)
    elif (kind := doc.get(TYPE)) is not None and type(kind) is not str:
        yield Leaf(path, "", "is damaged")
    elif (form := form_of(doc)) is Form.SEQUENCE:
        yield from leaves(unboxed(doc), path, within[1:])
    elif form in (Form.MARKER, Form.ATOM):
        yield from _marker_or_atom(doc, str(kind), path)
    else:
        yield from _members(doc, kind, path, within)


def _members(doc: dict[str, Recorded], kind: str | None, path: Path, within: Path) -> Iterator[Leaf]:
    names_are_data = form_of(doc) is Form.MAPPING
    chosen = str(within[0]) if within and within[0] in doc else None
    for slot, item in members(doc).items() if chosen is None else [(chosen, doc[chosen])]:
        if kind == "message" and slot not in _MESSAGE_CONTENT:
            continue
        name = member_name(kind, slot)
        if names_are_data:
            yield Leaf((*path, name), name, is_data=True)
        if not is_credential(name):
            yield from leaves(item, (*path, name), within[1:] if chosen is not None else ())


def role_of(message: dict[str, Recorded]) -> Recorded:
    """Of a LangChain message, or of a dict in a provider's form."""
    return message.get("type" if message.get(TYPE) == "message" else "role")


def replies(doc: Recorded, path: Path = ()) -> Iterator[Path]:
    """Where it holds a model's messages, as objects or as (role, text) pairs. The paths are those of `leaves`."""
    kind, items = type_of(doc), items_of(doc)
    children: list[tuple[str | int, Recorded]]
    if items is not None:
        children = list(enumerate(items))
        role = items[0] if len(items) == 2 and kind in (None, "tuple") else None
    elif is_object(doc):
        children = [(member_name(kind, slot), item) for slot, item in members(doc).items()]
        role = role_of(doc) if kind == "message" else dict(children).get("role")
    else:
        return
    if type(role) is str and role in ("ai", "assistant"):
        yield path
    if len(path) < _MAX_DEPTH:
        for name, item in children:
            yield from replies(item, (*path, name))


def unpacked(found: Iterable[Leaf]) -> Iterator[Leaf]:
    """Replaces a text that is JSON, as a tool's answer often is, by the leaves inside it."""
    for leaf in found:
        if leaf.gap or not _JSON.match(leaf.text):
            yield leaf
            continue
        try:
            doc = json.loads(leaf.text, object_hook=lambda item: {k: v for k, v in item.items() if k != TYPE})
        except (ValueError, RecursionError):
            yield leaf
        else:
            yield from leaves(doc, leaf.path)


def is_credential(name: str) -> bool:
    """A key or a password is never searched: no figure comes from one. What is merely named "secret" is."""
    return is_secret_name(name) and "secret" not in name.lower()


def _marker_or_atom(doc: dict[str, Recorded], kind: str, path: Path) -> Iterator[Leaf]:
    if kind == CUT:
        # The cut may have gone through a figure, and left 12 of 1200.
        start = str(doc.get("start", ""))
        yield Leaf(path, start[:-48] + _LAST_TOKEN.sub("", start[-48:]), _GAPS[CUT])
    elif kind in _GAPS:
        yield Leaf(path, str(doc.get("text", "")), _GAPS[kind])
    elif "value" in doc and kind != "bytes":
        yield from leaves(None if kind in _NO_TEXT else doc["value"], path)
    elif kind != "enum":
        yield Leaf(path, "", f"is a {doc.get(CLASS, kind)}, which cannot be read")
