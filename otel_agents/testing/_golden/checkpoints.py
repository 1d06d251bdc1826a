"""Reads one thread from a LangGraph checkpointer's database, without writing to it."""

import contextlib
import re
import sqlite3
from pathlib import Path
from typing import Any, NamedTuple

from otel_agents.testing._golden.case import CaseError
from otel_agents.testing._golden.checkpoint_values import InertSerializer


class Thread(NamedTuple):
    #: Those of its subgraphs too.
    checkpoints: list[Any]
    #: For each task that wrote, its path, where the database keeps that.
    task_paths: dict[str, str]
    serializer: InertSerializer


def read_thread(location: str, thread_id: str) -> Thread:
    is_postgres = re.match(r"postgres(ql)?(\+\w+)?://|\w+=", location) and not Path(location).is_file()
    try:
        thread = (_read_postgres if is_postgres else _read_sqlite)(location, thread_id)
    except NotImplementedError as error:
        raise CaseError(f"the checkpoints are encrypted or pickled, and cannot be read here ({error})") from error
    if not thread.checkpoints:
        raise CaseError(f"there is no thread {thread_id!r} in {'that database' if is_postgres else location}")
    return thread


def _read_sqlite(location: str, thread_id: str) -> Thread:
    from langgraph.checkpoint.sqlite import SqliteSaver

    path = Path(location.removeprefix("sqlite:///")).expanduser()
    if not path.is_file():
        shown = location.partition("://")[0] + "://..." if "@" in location else location
        raise CaseError(f"there is no file {shown}; --checkpoints takes a SQLite file or a postgresql:// URL")
    serializer = InertSerializer()
    # LangGraph's saver migrates whatever it opens, so it gets a copy of the thread's rows.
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
            return Thread(list(saver.list({"configurable": {"thread_id": thread_id}})), paths, serializer)
    except (sqlite3.Error, ValueError) as error:
        if isinstance(error, CaseError):
            raise
        raise CaseError(f"cannot read checkpoints from {location}: {error}") from error


def _columns(connection: sqlite3.Connection, schema: str, table: str) -> list[str]:
    return [row[1] for row in connection.execute(f"PRAGMA {schema}.table_info({table})")]


def _read_postgres(location: str, thread_id: str) -> Thread:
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
            return Thread(saved, paths, serializer)
    except psycopg.errors.UndefinedTable as error:
        raise CaseError("that database has no LangGraph checkpoints") from error
    except (psycopg.Error, ValueError) as error:
        raise CaseError(f"cannot read checkpoints from Postgres: {str(error).partition(chr(10))[0]}") from error
