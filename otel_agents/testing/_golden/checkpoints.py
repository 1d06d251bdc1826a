"""Reads one thread from a LangGraph checkpointer's database, without writing to it."""

import collections
import contextlib
import datetime
import decimal
import json
import pathlib
import re
import sqlite3
import uuid
import zoneinfo
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import ormsgpack
from langgraph.types import Send

from otel_agents._values.document import CLASS, OPAQUE, REDACTED, TYPE, Recorded, Tagged
from otel_agents._values.freeze import Freezer
from otel_agents._values.privacy import Cursor
from otel_agents.testing._golden.case import CaseError
from otel_agents.testing._redactor import encoded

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
    """Reads checkpoints as frozen values. LangGraph's own serializer would import the classes that they name."""

    def __init__(self) -> None:
        self._freezer = Freezer()

    def document(self, value: Any, cursor: Cursor = ()) -> Recorded:
        return encoded(self._freezer.freeze(value), cursor)

    def command(self, goto: list[Send | str], update: list[tuple[str, Any]], **parts: Any) -> Tagged:
        """A `Command` as a case spells it. A real `Send` would be frozen as an opaque object."""
        send = {TYPE: "dataclass", CLASS: "Send"}
        targets = [self._tag(send, {"node": to.node, "arg": to.arg}) if isinstance(to, Send) else to for to in goto]
        given = {"goto": targets, "update": dict(update) if len(dict(update)) == len(update) else update}
        fields = {name: value for name, value in given.items() if value}
        return self._tag({TYPE: "dataclass", CLASS: "Command"}, {**fields, **parts})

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


class SavedThread(NamedTuple):
    #: The checkpoints of the thread and of its subgraphs.
    checkpoints: list[Any]
    #: For each task that wrote, its path, where the database keeps that.
    task_paths: dict[str, str]
    serializer: InertSerializer


def read_thread(location: str, thread_id: str) -> SavedThread:
    is_postgres = re.match(r"postgres(ql)?(\+\w+)?://|\w+=", location) and not Path(location).is_file()
    try:
        thread = (_read_postgres if is_postgres else _read_sqlite)(location, thread_id)
    except NotImplementedError as error:
        raise CaseError(f"the checkpoints are encrypted or pickled, and cannot be read here ({error})") from error
    if not thread.checkpoints:
        raise CaseError(f"there is no thread {thread_id!r} in {'that database' if is_postgres else location}")
    return thread


def _read_sqlite(location: str, thread_id: str) -> SavedThread:
    from langgraph.checkpoint.sqlite import SqliteSaver

    path = Path(location.removeprefix("sqlite:///")).expanduser()
    if not path.is_file():
        shown = location.partition("://")[0] + "://..." if "@" in location else location
        raise CaseError(f"there is no file {shown}; --checkpoints takes a SQLite file or a postgresql:// URL")
    serializer = InertSerializer()
    # LangGraph's saver migrates whatever it opens, so it gets an in-memory copy of the thread's rows.
    try:
        with contextlib.closing(sqlite3.connect("file::memory:", uri=True, check_same_thread=False)) as copy:
            saver = SqliteSaver(copy, serde=serializer)
            saver.setup()
            copy.execute("ATTACH ? AS theirs", (f"{path.resolve().as_uri()}?mode=ro",))
            for table in ("checkpoints", "writes"):
                ours, theirs = (_columns(copy, schema, table) for schema in ("main", "theirs"))
                if not theirs:
                    raise CaseError(f"{location} is not a LangGraph checkpointer's database: it has no table {table}")
                columns = ", ".join(column for column in ours if column in theirs)
                statement = f"INSERT INTO main.{table} ({columns}) SELECT {columns} FROM theirs.{table}"
                copy.execute(f"{statement} WHERE thread_id = ?", (thread_id,))
            has_paths = "task_path" in _columns(copy, "main", "writes")
            paths = dict(copy.execute("SELECT task_id, task_path FROM main.writes")) if has_paths else {}
            return SavedThread(list(saver.list({"configurable": {"thread_id": thread_id}})), paths, serializer)
    except CaseError:  # a ValueError too, which the next clause must not reword
        raise
    except (sqlite3.Error, ValueError) as error:
        raise CaseError(f"cannot read checkpoints from {location}: {error}") from error


def _columns(connection: sqlite3.Connection, schema: str, table: str) -> list[str]:
    return [row[1] for row in connection.execute(f"PRAGMA {schema}.table_info({table})")]


def _read_postgres(location: str, thread_id: str) -> SavedThread:
    try:
        import psycopg
        from langgraph.checkpoint.postgres import PostgresSaver
        from psycopg.rows import dict_row
    except ImportError as error:
        raise CaseError("reading from Postgres needs `pip install 'otel-agents[postgres]'`") from error

    serializer, address = InertSerializer(), re.sub(r"^(postgres(?:ql)?)\+\w+", r"\1", location)
    try:
        options: dict[str, Any] = {"connect_timeout": 10, **psycopg.conninfo.conninfo_to_dict(address)}
    except psycopg.Error:
        # The driver's message would repeat the password.
        raise CaseError("--checkpoints is not a valid Postgres address") from None
    try:
        with psycopg.connect(**options, row_factory=dict_row, prepare_threshold=None) as connection:
            connection.read_only = True
            saved = list(PostgresSaver(connection, serde=serializer).list({"configurable": {"thread_id": thread_id}}))
            query = "SELECT task_id, task_path FROM checkpoint_writes WHERE thread_id = %s"
            paths = {row["task_id"]: row["task_path"] for row in connection.execute(query, (thread_id,))}
            return SavedThread(saved, paths, serializer)
    except psycopg.errors.UndefinedTable as error:
        raise CaseError("that database has no LangGraph checkpoints") from error
    except (psycopg.Error, ValueError) as error:
        raise CaseError(f"cannot read checkpoints from Postgres: {str(error).partition(chr(10))[0]}") from error
