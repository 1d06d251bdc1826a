"""Goes through the texts of a request or an answer, and finds the generated ids and withheld values in them."""

import re
from collections.abc import Callable
from typing import Any

from otel_agents._values.document import CLASS, OPAQUE, REDACTED, SCRUBBED, type_of
from otel_agents._values.secrets import MASK

#: A UUID, with or without its dashes. The id of a replay's thread has "test-" before it.
GENERATED_ID = re.compile(
    r"(?:test-)?(?<![0-9a-f])(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32})(?![0-9a-f])", re.IGNORECASE
)
# Subclasses of str and float that a plain value can stand in for: a message's `text`, and NumPy's.
_ACTS_AS_ITS_VALUE = re.compile(r"langchain_core\..*\bTextAccessor|numpy\b.*")
_NUMBERED = "00000000-0000-4000-8000-"


def numbered_id(number: int, like: str) -> str:
    """What a file holds in place of a generated id. It keeps the id's form, which the app may check."""
    made = f"{_NUMBERED}{number:012}"
    return made if "-" in like.removeprefix("test-") else made.replace("-", "")


def is_numbered(id: str) -> bool:
    return id.replace("-", "").startswith(_NUMBERED.replace("-", ""))


def with_texts(doc: Any, change: Callable[[str], str]) -> Any:
    """A copy of JSON data, with each text and each member's name changed."""
    if isinstance(doc, str):
        return change(doc)
    if isinstance(doc, dict):
        return {change(name): with_texts(item, change) for name, item in doc.items()}
    return [with_texts(item, change) for item in doc] if isinstance(doc, list) else doc


def masked(doc: Any, *, is_request: bool = False) -> Any:
    """An encoded value with `MASK` for what is secret or redacted. A request needs only an opaque object's class."""
    if type(doc) is list:
        return [masked(item, is_request=is_request) for item in doc]
    if type(doc) is not dict:
        return doc
    kind = type_of(doc)
    if kind in (SCRUBBED, REDACTED):
        return doc.get("text", MASK)
    if kind == OPAQUE and "value" in doc and (is_request or _ACTS_AS_ITS_VALUE.fullmatch(str(doc.get(CLASS)))):
        return masked(doc["value"])
    if kind == OPAQUE and is_request:
        return f"<{str(doc.get(CLASS)).rpartition('.')[2]}>"
    return {name: masked(item, is_request=is_request) for name, item in doc.items()}
