"""The local store's files and tables."""

import os
import sqlite3
import time
from pathlib import Path

from otel_agents._storage.errors import StorageError

VERSION = 1
APPLICATION_ID = 0x4F544147  # "OTAG"
BUSY_SECONDS = 30

_TABLES = (
    # The spans: zlib-compressed OTLP protobuf (TracesData), a row for each trace in each exported batch.
    """CREATE TABLE spans (
        id INTEGER PRIMARY KEY, trace_id TEXT NOT NULL, end_time INTEGER NOT NULL, otlp BLOB NOT NULL)""",
    "CREATE INDEX spans_by_trace ON spans (trace_id, end_time)",
    "CREATE INDEX spans_by_time ON spans (end_time)",
    # An index of the run spans. It holds nothing that `spans` does not.
    """CREATE TABLE runs (
        run_id TEXT NOT NULL, trace_id TEXT NOT NULL, nested INTEGER NOT NULL, service TEXT NOT NULL,
        graph TEXT NOT NULL, thread_id TEXT, start_time INTEGER NOT NULL, end_time INTEGER NOT NULL,
        outcome TEXT NOT NULL, violations TEXT NOT NULL, hazards TEXT NOT NULL,
        PRIMARY KEY (run_id, trace_id))""",
    "CREATE INDEX runs_by_time ON runs (nested, start_time)",
    "CREATE INDEX runs_by_trace ON runs (trace_id)",
    "CREATE INDEX runs_by_thread ON runs (thread_id, start_time)",
)


def create_files(database: Path) -> None:
    """Make the folder and the file, for their owner only and out of git's sight."""
    folder = database.parent
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    ignore = folder / ".gitignore"
    if not ignore.exists():
        # By name, since the user may have chosen a folder that holds other things.
        ignore.write_text(f"/.gitignore\n/{database.name}*\n/archive/\n")
    create_private(database)


def create_private(database: Path) -> None:
    # Closing a descriptor drops the process's SQLite locks on that file, so never open one that exists.
    try:
        os.close(os.open(database, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    except FileExistsError:
        return


def is_initialised(connection: sqlite3.Connection, database: Path) -> bool:
    """False for an empty database. Raises if it is someone else's, or of a newer format."""
    application, version, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not (application or version or tables):
        return False
    if application != APPLICATION_ID:
        raise StorageError(f"{database} is a SQLite database, but not an otel-agents store")
    if version > VERSION:
        raise StorageError(
            f"{database} has store format {version}, and this release reads up to {VERSION}; upgrade otel-agents"
        )
    return True


def initialise(connection: sqlite3.Connection, database: Path) -> None:
    if is_initialised(connection, database):
        return
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            # Changing the journal mode does not wait for other processes, as other statements do.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    connection.execute("BEGIN IMMEDIATE")
    if not is_initialised(connection, database):
        for statement in _TABLES:
            connection.execute(statement)
        connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        connection.execute(f"PRAGMA user_version = {VERSION}")
    connection.execute("COMMIT")
