"""Reads checkpoints' values as documents. LangGraph's own reader would import the classes that they name."""

import collections
import datetime
import decimal
import json
import pathlib
import uuid
import zoneinfo
from collections.abc import Callable
from typing import Any

import ormsgpack
from langgraph.types import Send

from otel_agents._values.document import CLASS, OPAQUE, REDACTED, TYPE, Doc, Tagged
from otel_agents._values.freeze import Freezer
from otel_agents._values.privacy import Cursor
from otel_agents.testing._golden.portable import encoded

# LangGraph's msgpack extension types. Each holds a module, a class name and what to build it from.
_ONE_ARGUMENT, _ARGUMENTS, _KEYWORDS, _METHOD, _PYDANTIC_1, _PYDANTIC_2 = range(6)
_DELTA_SNAPSHOT = 7

_STANDARD: dict[str, Callable[..., Any]] = {
    "builtins.set": set,
    "builtins.frozenset": frozenset,
    "collections.deque": collections.deque,
    "datetime.date": datetime.date,
    "datetime.datetime": datetime.datetime.fromisoformat,
    "datetime.time": datetime.time,
    "datetime.timedelta": datetime.timedelta,
    "datetime.timezone": datetime.timezone,
    "decimal.Decimal": decimal.Decimal,
    "pathlib.PosixPath": pathlib.Path,
    "pathlib._local.PosixPath": pathlib.Path,
    "uuid.UUID": uuid.UUID,
    "zoneinfo.ZoneInfo": zoneinfo.ZoneInfo,
    "langgraph.types.Send": lambda node, arg, *timeout: Send(node, arg),
}


class InertSerializer:
    def __init__(self) -> None:
        self._freezer = Freezer()

    def document(self, value: Any, cursor: Cursor = ()) -> Doc:
        return encoded(self._freezer.freeze(value), cursor)

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        raise TypeError("this serializer only reads")

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        kind, payload = data
        if kind == "msgpack":
            return self._unpack(payload)
        if kind == "json":
            return json.loads(payload)
        if kind in ("null", "bytes", "bytearray"):
            return None if kind == "null" else bytes(payload)
        if kind == "pickle":
            return self._tag({TYPE: OPAQUE, CLASS: "pickle"})
        raise NotImplementedError(kind)

    def _unpack(self, payload: bytes) -> Any:
        return ormsgpack.unpackb(payload, ext_hook=self._extension, option=ormsgpack.OPT_NON_STR_KEYS)

    def _extension(self, code: int, payload: bytes) -> Any:
        if code == _DELTA_SNAPSHOT:
            return self._unpack(payload)
        if code > _PYDANTIC_2:
            return self._tag({TYPE: OPAQUE, CLASS: f"extension {code}"})
        module, name, given, *_ = self._unpack(payload)
        full = f"{module}.{name}"
        if build := _STANDARD.get(full):
            try:
                return build(*given) if code == _ARGUMENTS else build(**given) if code == _KEYWORDS else build(given)
            except (TypeError, ValueError, LookupError):  # such as a set of models
                return self._tag({TYPE: OPAQUE, CLASS: full})
        if code in (_KEYWORDS, _PYDANTIC_1, _PYDANTIC_2):
            if module.startswith("langchain_core.messages"):
                return self._tag({TYPE: "message", CLASS: name}, given)
            return self._tag({TYPE: "dataclass" if code == _KEYWORDS else "model", CLASS: full}, given)
        if module.startswith("pydantic") or "Secret" in name:
            return self._tag({TYPE: REDACTED})
        if code == _ONE_ARGUMENT and module != "ipaddress":
            return self._tag({TYPE: "enum", CLASS: f"{module}:{name}"}, {"value": given})
        return self._tag({TYPE: OPAQUE, CLASS: full})

    def _tag(self, header: dict[str, str], fields: Any = None) -> Tagged:
        doc = Tagged(header)
        doc.update((name, self._freezer.freeze(value)) for name, value in dict(fields or {}).items())
        doc.origin = None
        self._freezer.adopt(doc, doc)
        return doc
