"""Lists the texts and numbers of a recorded value, and the places where something was withheld."""

import contextlib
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
    SCALARS,
    SCRUBBED,
    SHAPE,
    TYPE,
    Path,
    Recorded,
    is_message,
    is_object,
    type_of,
)
from otel_agents._values.render import public_name
from otel_agents._values.secret_names import is_secret_name
from otel_agents._values.walk import Form, Parts, by_plain_name, form_of, items_of, walk

# The members of a message that are searched. Its ids and token counts could match any number by chance.
_MESSAGE_CONTENT = frozenset({"content", "tool_calls", "invalid_tool_calls", "artifact"})
PARTLY_REDACTED = "was partly redacted"
_GAPS = {CUT: "was cut", REDACTED: "was redacted", SCRUBBED: PARTLY_REDACTED, SHAPE: "was captured as a shape only"}
_NO_TEXT = frozenset({"uuid", "timedelta", "complex", "int"})
_LAST_TOKEN = re.compile(r"[\w.,]{0,32}\s?\w{0,8}\Z")
_JSON = re.compile(r"\ufeff?\s*(?:```(?:json)?\s*)?([\[{].*)", re.DOTALL)
_MAX_DEPTH = 200
_NOT_CONTAINERS = (Form.SCALAR, Form.MARKER, Form.ATOM)
# A part's path, and its key if it is an entry of a dict, whose keys are data too.
_Place = tuple[Path, str | None]


class Leaf(NamedTuple):
    path: Path
    text: str
    #: How it was withheld, wholly or in part, or "" if it is all there.
    gap: str = ""
    #: Whether it is a number or a dict's key, and not a text.
    is_data: bool = False


def leaves(doc: Recorded, path: Path = (), within: Path = (), *, flags: bool = False) -> Iterator[Leaf]:
    """`within` restricts the walk to one place in the value. Paths name what the user would index by.

    `flags` adds true, false and null, which hold no figure but matter to a judge of meaning.
    """
    start: _Place = (path, None)
    for (at, key), part in walk(doc, start, _searched, within):
        if key is not None:
            yield Leaf(at, key, is_data=True)
        if part is None or part is MISSING or type(part) is bool:
            if flags and at and part is not MISSING:
                yield Leaf(at, json.dumps(part), is_data=True)
        elif type(part) is str:
            yield Leaf(at, part)
        elif type(part) is float or (type(part) is int and part.bit_length() < 1024):
            yield Leaf(at, repr(part), is_data=True)
        elif len(at) > _MAX_DEPTH:
            yield Leaf(at, "", "lies too deep")
        elif type(part) is not list and (form := form_of(part)) in _NOT_CONTAINERS:
            yield from _marker_or_atom(describe(part) if form is Form.SCALAR else part, at)


def _searched(place: _Place, parent: Recorded, inside: Parts) -> list[tuple[_Place, Recorded]]:
    path, form = place[0], form_of(parent)
    if form is Form.MARKER or form is Form.ATOM or len(path) > _MAX_DEPTH:
        return []
    if form is Form.MAPPING:
        return [(((*path, name), str(name)), MISSING if is_credential(str(name)) else part) for name, part in inside]
    if is_message(parent):
        return [(((*path, name), None), part) for name, part in inside if name in _MESSAGE_CONTENT]
    return [(((*path, name), None), part) for name, part in inside if isinstance(name, int) or not is_credential(name)]


def role_of(message: Recorded) -> Recorded:
    """Who spoke: the "type" of a LangChain message, or the "role" of a dict in a provider's form."""
    return message.get("type" if is_message(message) else "role")


def replies(doc: Recorded) -> Iterator[Path]:
    """The paths, as `leaves` gives them, of a model's messages in the value: objects or (role, text) pairs."""
    for path, part in walk(doc, Path(), _containers_in):
        if (items := items_of(part)) is not None:
            role = items[0] if len(items) == 2 and type_of(part) in (None, "tuple") else None
        elif is_object(part):
            role = role_of(part) if is_message(part) else by_plain_name(part).get("role")
        else:
            continue
        if type(role) is str and role in ("ai", "assistant"):
            yield path


def leaves_by_speaker(doc: Recorded, path: Path = ()) -> Iterator[tuple[Leaf, bool]]:
    """Each leaf, flags included, with whether it lies in a model's message."""
    said = {(*path, *each) for each in replies(doc)}
    for leaf in leaves(doc, path, flags=True):
        yield leaf, any(leaf.path[:end] in said for end in range(len(leaf.path) + 1))


def _containers_in(path: Path, parent: Recorded, inside: Parts) -> list[tuple[Path, Recorded]]:
    return [((*path, name), it) for name, it in inside if type(it) not in SCALARS and len(path) < _MAX_DEPTH]


def unpacked(found: Iterable[Leaf], *, flags: bool = False) -> Iterator[Leaf]:
    """Replaces a text that is JSON, as a tool's answer or a model's reply often is, by the leaves inside it."""
    for leaf in found:
        if leaf.gap or (doc := json_in(leaf.text)) is None:
            yield leaf
        else:
            yield from leaves(doc, leaf.path, flags=flags)


def json_in(text: str) -> Recorded:
    """The object or array that the text is, perhaps in a code fence. None if it is neither."""
    if body := _JSON.fullmatch(text):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(
                body[1].rstrip().removesuffix("```"),
                object_hook=lambda item: {k: v for k, v in item.items() if k != TYPE},
            )
    return None


def is_credential(name: str) -> bool:
    """Whether to skip this name's value: no figure comes from a key or a password, but one may from a "secret"."""
    return is_secret_name(name) and "secret" not in name.lower()


def _marker_or_atom(doc: Recorded, path: Path) -> Iterator[Leaf]:
    if type(kind := doc[TYPE]) is not str:
        yield Leaf(path, "", "is damaged")
    elif kind == CUT:
        # The cut may have gone through a figure, and left 12 of 1200.
        start = str(doc.get("start", ""))
        yield Leaf(path, start[:-48] + _LAST_TOKEN.sub("", start[-48:]), _GAPS[CUT])
    elif kind in _GAPS:
        yield Leaf(path, str(doc.get("text", "")), _GAPS[kind])
    elif "value" in doc and kind != "bytes":
        yield from leaves(None if kind in _NO_TEXT else doc["value"], path)
    elif kind != "enum":
        yield Leaf(path, "", f"is a {public_name(str(doc.get(CLASS, kind)))}, which cannot be read")
