"""How a value is laid out, for all code that walks one: its form, its items and the names of its members.

These functions take frozen and encoded values alike, and do not raise for one from a damaged trace.
"""

import base64
import enum
import json

from otel_agents._values.document import (
    ITEMS,
    MAPPINGS,
    MARKERS,
    RECORDS,
    SEQUENCES,
    TYPE,
    Recorded,
    is_object,
    members,
    type_of,
)


class Form(enum.Enum):
    #: Plain JSON with nothing inside it, or a frozen leaf of any class.
    SCALAR = enum.auto()
    #: A list, tuple, set or deque.
    SEQUENCE = enum.auto()
    #: A dict of any class, whose names are data.
    MAPPING = enum.auto()
    #: A model, message, dataclass, named tuple or namespace, whose names come from its class.
    RECORD = enum.auto()
    #: Stands for a value that was cut, redacted or never captured.
    MARKER = enum.auto()
    #: An encoded leaf that JSON lacks, such as a date. An unknown "$type" counts as one.
    ATOM = enum.auto()


_FORMS: dict[str | None, Form] = {
    None: Form.MAPPING,
    **dict.fromkeys(SEQUENCES, Form.SEQUENCE),
    **dict.fromkeys(MAPPINGS, Form.MAPPING),
    **dict.fromkeys(RECORDS, Form.RECORD),
    **dict.fromkeys(MARKERS, Form.MARKER),
}


def form_of(doc: Recorded) -> Form:
    if is_object(doc):
        return _FORMS.get(type_of(doc), Form.ATOM)
    return Form.SEQUENCE if type(doc) is list else Form.SCALAR


def is_marker(doc: Recorded) -> bool:
    return type_of(doc) in MARKERS


def unboxed(doc: Recorded) -> Recorded:
    """A tuple, set or deque as a list, or as the marker that took the list's place. Any other value as it is."""
    return doc.get(ITEMS) if type_of(doc) in SEQUENCES else doc


def items_of(doc: Recorded) -> list[Recorded] | None:
    """None if the value is no sequence, or its items were withheld as a whole."""
    items = unboxed(doc)
    return items if type(items) is list else None


def member_name(kind: str | None, slot: str | int) -> str:
    """A member's name without the quotes of a mapping's text key. `kind` is the parent's "$type"."""
    name = str(slot)
    return plain_name(kind, name) if name[:1] == name[-1:] == '"' else name


def plain_name(kind: str | None, slot: str | int) -> str:
    """Like `member_name`, and gives the text of a key that is bytes or an enum member too."""
    name = str(slot)
    if kind not in MAPPINGS or not name.endswith(('"', "}")):
        return name
    if name[0] == '"' and "\\" not in name:
        return name[1:-1]
    try:
        key = json.loads(name)
        if type(key) is str:
            return key
        if key[TYPE] == "bytes":
            return text_of(base64.b64decode(key["value"])) or ""
        if key[TYPE] == "enum":
            return str(key["value"] if type(key.get("value")) is str else key["name"])
    except (ValueError, LookupError, TypeError):
        pass
    return name


def by_plain_name(doc: dict[str, Recorded]) -> dict[str, Recorded]:
    kind = doc.get(TYPE)
    return {plain_name(kind, slot): item for slot, item in members(doc).items()} if kind in MAPPINGS else members(doc)


def text_of(leaf: Recorded) -> str | None:
    """The text that a frozen leaf holds, if any. Runs none of the leaf's own code."""
    cls = type(leaf)
    if cls is bytes:
        data: bytes = leaf
        try:
            return data.decode()
        except UnicodeDecodeError:
            return data.decode("latin-1")
    if issubclass(cls, str):
        return str.__str__(leaf)
    return text_of(leaf._value_) if issubclass(cls, enum.Enum) else None
