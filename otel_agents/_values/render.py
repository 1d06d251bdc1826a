"""Shows an encoded value as short text. It may come from a damaged trace, so nothing here trusts its shape."""

import json
import os
from collections.abc import Iterator, Sequence

from otel_agents._values.document import CLASS, MISSING, OPAQUE, SCRUBBED, SHAPE, Recorded, is_message, members, type_of
from otel_agents._values.walk import Form, form_of, member_name, unboxed

_as_json = json.JSONEncoder(ensure_ascii=False).encode
_BOOKKEEPING = ("id", "response_metadata", "usage_metadata", "additional_kwargs")
_ROLES = {"human": "user", "ai": "assistant"}


def brief(doc: Recorded, limit: int = 80, *, python: bool = False) -> str:
    """At most `limit` characters, spelled like JSON or like Python. It reads no more of the value than it shows."""
    text, dots = "", "..." if python else "…"
    for piece in _pieces(doc, python):
        text += piece
        if len(text) > limit:
            return text[: limit - len(dots)] + dots
    return text


def words(doc: Recorded, limit: int = 400) -> str:
    """Like `brief`, but a text goes without quotes."""
    text = doc.get("text", doc) if type_of(doc) == SCRUBBED else doc
    return (text if len(text) <= limit else text[: limit - 1] + "…") if isinstance(text, str) else brief(doc, limit)


def first_few(names: Sequence[str], limit: int = 12) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")


def public_name(dotted: str) -> str:
    """A class's name, without its module if that is private, which means nothing to the reader."""
    *modules, name = dotted.split(".")
    return name if any(part.startswith(("_", "<")) for part in modules) else dotted


def role_name(role: Recorded) -> str:
    """LangChain's "human" and "ai" as everyone else calls them."""
    name = words(role, 40).removesuffix("MessageChunk").lower()
    return _ROLES.get(name, name)


def told_apart(old: Recorded, new: Recorded, limit: int) -> tuple[str, str]:
    """Both values in brief. If those texts are equal, their JSON instead, from just before where it differs."""
    if brief(old, limit) != brief(new, limit):
        return brief(old, limit), brief(new, limit)
    texts = _as_json(old), _as_json(new)
    start = max(0, len(os.path.commonprefix(texts)) - limit // 4)  # noqa: RUF071
    before, after = ("…" * bool(start) + words(text[start:], limit) for text in texts)
    return before, after


def _pieces(doc: Recorded, python: bool) -> Iterator[str]:
    form = form_of(doc)
    if form is Form.SCALAR:
        yield "(unset)" if doc is MISSING else repr(doc) if python or type(doc) is int else _as_json(doc)
    elif type(doc) is list:
        yield "["
        for index, item in enumerate(doc):
            yield ", " if index else ""
            yield from _pieces(item, python)
        yield "]"
    elif form is Form.SEQUENCE:
        yield from _pieces(unboxed(doc), python)
    elif is_message(doc) and not python:
        yield from _message_pieces(doc)
    elif form in (Form.MAPPING, Form.RECORD):
        yield from _object_pieces(doc, python, keywords=python and form is Form.RECORD)
    elif python and "value" in doc:
        yield str(doc["value"])
    elif "text" in doc or "value" in doc:
        yield from _pieces(doc.get("text", doc.get("value")), python)
    else:
        kind, size = type_of(doc), doc.get("length", doc.get("size"))
        parts = (None if kind in (SHAPE, OPAQUE) else kind, doc.get("of", doc.get(CLASS)), size)
        yield f"<{' '.join(public_name(str(part)) for part in parts if part is not None)}>"
        yield str(doc.get("start", ""))


def _object_pieces(doc: Recorded, python: bool, *, keywords: bool) -> Iterator[str]:
    kind = type_of(doc)
    opening, between, closing = ("(", "=", ")") if keywords else ("{", ": ", "}")
    yield str(doc.get(CLASS, "")).rpartition(".")[2] + opening
    for index, (name, item) in enumerate((_message_members(doc) if kind == "message" else members(doc)).items()):
        label = (name if kind else repr(name)) if python else member_name(kind, name)
        yield f"{', ' if index else ''}{label}{between}"
        yield from _pieces(item, python)
    yield closing


def _message_pieces(message: Recorded) -> Iterator[str]:
    """As in `assistant: "One moment." refund({amount: 5})`."""
    role, name, calls = role_name(message.get("type", "")), message.get("name"), message.get("tool_calls")
    if role == "remove":
        yield f"remove message {words(message.get('id'))}"
        return
    yield " ".join(
        filter(None, (role or "message", name and words(name, 80), "failed" * (message.get("status") == "error")))
    )
    yield ":"
    if message.get("content") or not calls:
        yield " "
        yield from _pieces(message.get("content", ""), python=False)
    for call in calls if type(calls) is list else ():
        is_call = type(call) is dict and "name" in call
        yield f" {words(call['name'], 80)}(" if is_call else " ("
        yield from _pieces(call.get("args", {}) if is_call else call, python=False)
        yield ")"


def _message_members(message: Recorded) -> dict[str, Recorded]:
    """Its id and metadata would fill the line, so they are shown only if there is nothing else, as in RemoveMessage."""
    filled = {name: item for name, item in members(message).items() if item and name != "type"}
    return {name: item for name, item in filled.items() if name not in _BOOKKEEPING} or filled


def plural(thing: str, count: float) -> str:
    return thing if count == 1 else f"{thing}s"
