"""The names that a user knows an object's members by. A mapping's members are named by their keys' JSON text."""

import base64
import enum
import json

from otel_agents._values.document import MAPPINGS, TYPE, Doc, members


def plain_name(kind: str | None, slot: str | int) -> str:
    """For a key that is a text, bytes or an enum member, its text. `kind` is the parent's "$type"."""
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
            return _decoded(base64.b64decode(key["value"]))
        if key[TYPE] == "enum":
            return str(key["value"] if type(key.get("value")) is str else key["name"])
    except (ValueError, LookupError, TypeError):
        pass
    return name


def by_plain_name(doc: dict[str, Doc]) -> dict[str, Doc]:
    kind = doc.get(TYPE)
    return {plain_name(kind, slot): item for slot, item in members(doc).items()} if kind in MAPPINGS else members(doc)


def text_of(leaf: Doc) -> str | None:
    """The text that a frozen leaf holds, if any. Runs none of the leaf's own code."""
    cls = type(leaf)
    if cls is bytes:
        return _decoded(leaf)
    if issubclass(cls, str):
        return str.__str__(leaf)
    return text_of(leaf._value_) if issubclass(cls, enum.Enum) else None


def _decoded(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("latin-1")
