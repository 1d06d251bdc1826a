"""Tells from a path or an address what kind of place holds the runs."""

import os
from collections.abc import Mapping
from pathlib import Path

from otel_agents._storage.errors import StorageError
from otel_agents._storage.source import RunSource
from otel_agents._storage.store import FILE_NAME, FILE_SUFFIXES, Store

_SQLITE_HEADER = b"SQLite format 3\x00"


def is_url(location: str) -> bool:
    return location.lower().startswith(("http://", "https://"))


def open_path(location: str) -> RunSource:
    path = Path(os.path.expanduser(location))
    try:
        if not path.exists():
            raise StorageError(
                f"there is no file or folder {location}; the address of Jaeger or Tempo begins with http:// or https://"
                if ":" in location
                else f"there is no store, file or folder at {location}"
            )
        if (path / FILE_NAME).is_file() or _is_database(path):
            return Store(path)
    except OSError as error:
        raise StorageError(f"cannot read {location}: {error.strerror}") from error
    from otel_agents._storage.files import Files

    return Files(path)


def open_url(address: str, headers: Mapping[str, str]) -> RunSource:
    from otel_agents._storage import jaeger, tempo
    from otel_agents._storage.http import Server

    server = Server(address, headers)
    if (server.get(tempo.ECHO) or b"").strip() == b"echo":
        return tempo.Tempo(server)
    if (services := server.listing(jaeger.SERVICES, "services")) is not None:
        return jaeger.Jaeger(server, services)
    try:
        said = server.safe(server.get(tempo.ECHO, required=True) or b"")
        answer = f"{server.name}{tempo.ECHO} answered: {said or 'nothing'}"
    except StorageError as error:
        answer = str(error)
    raise StorageError(
        f"{server.name} answers as neither Jaeger ({jaeger.SERVICES}) nor Tempo ({tempo.ECHO}); "
        f"give the address of the query service itself, by default on port 16686 or 3200. {answer}"
    )


def _is_database(path: Path) -> bool:
    if not path.is_file():
        return False
    if path.suffix in FILE_SUFFIXES:
        return True
    with open(path, "rb") as file:
        return file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
