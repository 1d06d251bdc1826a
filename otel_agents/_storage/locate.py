"""Tells from a path or an address what kind of place holds the runs."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote

from otel_agents._storage import StorageError
from otel_agents._storage.source import RunSource
from otel_agents._storage.store import FILE_NAME, FILE_SUFFIXES, Store
from otel_agents._values.privacy import utf8_safe

_SQLITE_HEADER = b"SQLite format 3\x00"
HEADERS_VARIABLE = "OTEL_AGENTS_FROM_HEADERS"
_HEADER = re.compile(r"\s*([\w!#$%&'*+.^`|~-]+)\s*[:=]\s*([ -~]*?)\s*", re.ASCII)


def locate(location: str | None, headers: Sequence[str] = ()) -> RunSource:
    """Opens a path or a URL, or else the local store. Each of `headers` is "Name: value"."""
    if location is None:
        # The `store` setting, read here because loading the settings would double the time that a command takes.
        return Store(Path(os.environ.get("OTEL_AGENTS_STORE") or ".otel-agents"))
    if not location:
        raise StorageError("--from is empty")
    return _open_url(utf8_safe(location), _headers(headers)) if is_url(location) else _open_path(location)


def is_url(location: str) -> bool:
    return location.lower().startswith(("http://", "https://"))


def _open_path(location: str) -> RunSource:
    path = Path(os.path.expanduser(location))
    try:
        if not path.exists():
            raise StorageError(
                f"there is no file or folder {location}; the address of Jaeger or Tempo begins with http:// or https://"
                if ":" in location
                else f"there is no store, file or folder at {location}",
                FileNotFoundError,
            )
        if (path / FILE_NAME).is_file() or _is_database(path):
            return Store(path)
        for file in path.iterdir() if path.is_dir() else ():
            if file.name.lower() == FILE_NAME and file.is_file():
                return Store(file)
    except OSError as error:
        raise StorageError(f"cannot read {location}: {error.strerror}", type(error)) from error
    from otel_agents._storage.spool import Files

    return Files(path)


def _open_url(address: str, headers: Mapping[str, str]) -> RunSource:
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
    if path.suffix.lower() in FILE_SUFFIXES:
        return True
    with open(path, "rb") as file:
        return file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER


def _headers(given: Sequence[str]) -> dict[str, str]:
    listed = [unquote(entry) for entry in os.environ.get(HEADERS_VARIABLE, "").split(",") if entry.strip()]
    headers = {}
    for origin, entries in ((HEADERS_VARIABLE, listed), ("--header", given)):
        for number, entry in enumerate(entries, 1):
            if not (match := _HEADER.fullmatch(entry)):
                # Not quoted, since it may be a secret.
                raise StorageError(f"entry {number} of {origin} is not 'Name: value' or 'Name=value' in ASCII")
            headers[match[1].lower()] = match[2]
    return headers
