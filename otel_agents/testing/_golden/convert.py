"""Turns recorded documents into the values of a case, and finds what is missing from them."""

from collections.abc import Collection
from typing import Any

from otel_agents._semconv import WHOLE_STATE_KEYS
from otel_agents._values.document import (
    CLASS,
    CUSTOM_TRUTH,
    ITEMS,
    MARKERS,
    OPAQUE,
    RECORDS,
    SEQUENCES,
    TYPE,
    Recorded,
    type_of,
)
from otel_agents._values.encode import Encoder
from otel_agents._values.privacy import CapturePolicy, Cursor, Privacy
from otel_agents._values.walk import member_name

UNCUT = CapturePolicy(
    message_text=True, max_string_length=10**9, max_event_size=10**10, whole_state_keys=WHOLE_STATE_KEYS
)


def encoded(frozen: Recorded, cursor: Cursor = ()) -> Recorded:
    """Cuts nothing, but scrubs secrets, since a case ends up in a repository."""
    return Encoder(Privacy(UNCUT)).encode(frozen, cursor)


class CaseConverter:
    """Gives None for a value that was withheld, and leaves out those at the dotted paths in `omit`."""

    def __init__(self, omit: Collection[str] = ()) -> None:
        self._omit = omit
        self.omitted: set[str] = set()
        #: The path of each value that the record does not hold, with the kind of its marker.
        self.withheld: dict[str, str] = {}

    def convert(self, doc: Recorded, path: str) -> Any:
        kind = type_of(doc)
        if type(doc) is list:
            return [self.convert(item, f"{path}.{at}") for at, item in enumerate(doc) if self.keeps(f"{path}.{at}")]
        if not isinstance(doc, dict):
            return doc
        if kind in MARKERS or kind == "unknown":
            self.withheld[path] = kind
            return None
        if kind == "defaultdict" or (kind and CLASS in doc and kind not in (*RECORDS, "enum")):
            self.withheld[path] = OPAQUE
            return None
        ported = {}
        for name, item in doc.items():
            inner = path if kind in SEQUENCES and name == ITEMS else f"{path}.{member_name(kind, name)}"
            if kind and name.startswith("$"):
                ported.update({} if name == CUSTOM_TRUTH else {name: item})
            elif not _is_message_default(kind, name, item) and (inner == path or self.keeps(inner)):
                ported[str(name)] = self.convert(item, inner)
        return ported

    def keeps(self, path: str) -> bool:
        if path in self._omit:
            self.omitted.add(path)
        return path not in self._omit


def _is_message_default(kind: str | None, name: str, item: Recorded) -> bool:
    return kind == "message" and name != "content" and (name == "type" or item in (None, [], {}))


def command(parts: dict[str, Recorded]) -> Recorded:
    return {TYPE: "dataclass", CLASS: "Command", **parts}
