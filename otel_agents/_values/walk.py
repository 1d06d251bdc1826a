"""The one walker of values: `walk` visits their parts, and `rebuild` makes something of them from the inside out.

Every function here takes frozen and encoded values alike, and does not raise for one from a damaged trace.
"""

import base64
import enum
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias, TypeVar

from otel_agents._values.document import (
    CLASS,
    ITEMS,
    MAPPINGS,
    MARKERS,
    RECORDS,
    SCALARS,
    SEQUENCES,
    TYPE,
    Path,
    Recorded,
    is_object,
    members,
    type_of,
)
from otel_agents._values.table_restore import restore_table

#: What lies directly inside a value, each with the index or the name that the user knows it by.
Parts: TypeAlias = Iterable[tuple[str | int, Recorded]]
_Place = TypeVar("_Place")
_Enter: TypeAlias = Callable[[_Place, Recorded, Parts], Iterable[tuple[_Place, Recorded]]]
_CONTAINERS = SEQUENCES | MAPPINGS | RECORDS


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


def parts(doc: Recorded) -> Parts:
    if not is_object(doc):
        return enumerate(doc) if type(doc) is list else ()
    if TYPE not in doc:
        return doc.items()
    if (kind := type_of(doc)) in MAPPINGS:
        return ((plain_name(kind, slot), part) for slot, part in members(doc).items())
    return enumerate(items_of(doc) or ()) if kind in SEQUENCES else members(doc).items()


def walk(doc: Recorded, place: _Place, enter: _Enter[_Place], within: Path = ()) -> Iterator[tuple[_Place, Recorded]]:
    """The value and what is inside it, in order, each with its place, such as a path.

    `enter(place, container, parts)` picks the parts to visit, and gives each its place.
    `within`, the path of a patch's operation, leads straight to one part, as far as the value has that path.
    """
    inner = doc
    if type(doc) is not list and type_of(doc) in SEQUENCES:
        inner, within = doc.get(ITEMS), within[1:]
        doc = doc if type(inner) is list else inner  # a marker in place of a tuple's items stands for the tuple
    yield place, doc
    only = _part_at(inner, str(within[0])) if within else None
    for found in enter(place, doc, [only] if only else parts(inner)):
        if (cls := type(found[1])) in SCALARS or (cls in (list, dict) and not found[1]):
            yield found
        else:
            yield from walk(found[1], found[0], enter, within[1:] if only else ())


def _part_at(doc: Recorded, slot: str) -> tuple[str | int, Recorded] | None:
    if type(doc) is list:
        return (int(slot), doc[int(slot)]) if slot.isdecimal() and int(slot) < len(doc) else None
    return (plain_name(type_of(doc), slot), doc[slot]) if is_object(doc) and slot in doc else None


def rebuild(
    doc: Any, build: Callable[[Recorded, Any, Path], Any], path: Path = (), *, restore_tables: bool = False
) -> Any:
    """Calls `build(part, contents, path)` for each part, innermost first. `{}` and a list of scalars are just copied.

    `contents` holds its built items or members, in a list or a dict. It is None for a marker, an atom, a leaf, or an
    app's own subclass of a container, which cannot be made from its items. With `restore_tables`, a long list of
    rows that are alike is restored at once.
    """
    cls: type = type(doc)
    if (cls is dict and not doc) or (cls is list and SCALARS.issuperset(map(type, doc))):
        return doc.copy()
    if cls is list:
        if restore_tables and (table := restore_table(doc)):
            return table
        items = [rebuild(item, build, (*path, index), restore_tables=restore_tables) for index, item in enumerate(doc)]
        return build(doc, items, path)
    if cls is dict and TYPE not in doc:
        contents = doc.copy()
    elif is_object(doc) and type_of(doc) in (RECORDS if CLASS in doc else _CONTAINERS):
        contents = members(doc)
    else:
        return doc if cls in SCALARS else build(doc, None, path)
    for name, item in contents.items():
        if type(item) not in SCALARS:
            contents[name] = rebuild(item, build, (*path, name), restore_tables=restore_tables)
    return build(doc, contents, path)


def is_marker(doc: Recorded) -> bool:
    return type_of(doc) in MARKERS


def may_hide_parts(doc: Recorded) -> bool:
    """Whether it is a marker for what may have been a container. A withheld text or an opaque object was none."""
    return is_marker(doc) and doc.get("of") != "str" and type_of(doc) not in ("scrubbed", "opaque")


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


def by_plain_name(doc: Recorded) -> dict[str, Any]:
    """An object's members. A plain dict is not copied, since the encoder may ask once for each of its entries."""
    return {str(name): part for name, part in parts(doc)} if type_of(doc) in MAPPINGS else members(doc)


def text_of(leaf: Any) -> str | None:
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
