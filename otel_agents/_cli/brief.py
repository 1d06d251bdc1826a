"""An encoded value in a few words."""

import json
import os
from collections.abc import Iterator

from otel_agents._values.document import CLASS, ITEMS, MAPPINGS, MISSING, RECORDS, SEQUENCES, Doc, members, type_of
from otel_agents._values.privacy import member_name

_as_json = json.JSONEncoder(ensure_ascii=False).encode


def brief(doc: Doc, limit: int = 80) -> str:
    text = ""
    for piece in _pieces(doc):
        text += piece
        if len(text) > limit:
            return text[: limit - 1] + "…"
    return text


def words(doc: Doc, limit: int = 400) -> str:
    """Like `brief`, but a text goes without quotes."""
    text = doc.get("text", doc) if kind_of(doc) == "scrubbed" else doc
    return (text if len(text) <= limit else text[: limit - 1] + "…") if isinstance(text, str) else brief(doc, limit)


def told_apart(old: Doc, new: Doc, limit: int) -> tuple[str, str]:
    """Two values in brief. If they look alike so, their JSON from just before where it differs."""
    if brief(old, limit) != brief(new, limit):
        return brief(old, limit), brief(new, limit)
    texts = _as_json(old), _as_json(new)
    start = max(0, len(os.path.commonprefix(texts)) - limit // 4)  # noqa: RUF071
    before, after = ("…" * bool(start) + words(text[start:], limit) for text in texts)
    return before, after


def kind_of(doc: Doc) -> str | None:
    """Like `type_of`, for a document that may be damaged."""
    kind = type_of(doc)
    return None if kind is None else str(kind)


def key_name(kind: str | None, name: str) -> str:
    """Like `member_name`, for a document that may be damaged."""
    try:
        return member_name(kind, name)
    except (ValueError, IndexError):
        return name


def _pieces(doc: Doc) -> Iterator[str]:
    kind = kind_of(doc) if type(doc) is dict else None
    if doc is MISSING:
        yield "(unset)"
    elif type(doc) is list:
        yield "["
        for index, item in enumerate(doc):
            yield ", " if index else ""
            yield from _pieces(item)
        yield "]"
    elif type(doc) is not dict:
        yield str(doc) if type(doc) is int else _as_json(doc)
    elif kind in SEQUENCES:
        yield from _pieces(doc.get(ITEMS))
    elif kind is None or kind in MAPPINGS or kind in RECORDS:
        yield f"{str(doc.get(CLASS, '')).rpartition('.')[2]}{{"
        shown = _telling_members(doc) if kind == "message" else members(doc)
        for index, (name, item) in enumerate(shown.items()):
            yield f"{', ' if index else ''}{key_name(kind, name)}: "
            yield from _pieces(item)
        yield "}"
    elif "text" in doc or "value" in doc:
        yield from _pieces(doc.get("text", doc.get("value")))
    else:
        size = doc.get("length", doc.get("size"))
        parts = (None if kind in ("shape", "opaque") else kind, doc.get("of", doc.get(CLASS)), size)
        yield f"<{' '.join(str(part) for part in parts if part is not None)}>"
        yield str(doc.get("start", ""))


def _telling_members(message: dict[str, Doc]) -> dict[str, Doc]:
    """Its id would take half the line, so that is shown only where it is all there is, as in a RemoveMessage."""
    filled = {name: item for name, item in members(message).items() if item and name != "type"}
    return {name: item for name, item in filled.items() if name != "id"} or filled
