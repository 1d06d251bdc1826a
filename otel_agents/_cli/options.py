"""The options that several commands share."""

import os
import re
from pathlib import Path
from typing import Annotated
from urllib.parse import unquote

import typer

from otel_agents._cli.terminal import UsageError, note
from otel_agents._storage.locate import is_url, open_path, open_url
from otel_agents._storage.source import RunSource
from otel_agents._storage.store import Store
from otel_agents._values.privacy import utf8_safe

_HEADERS_VARIABLE = "OTEL_AGENTS_FROM_HEADERS"
_HEADER = re.compile(r"\s*([\w!#$%&'*+.^`|~-]+)\s*[:=]\s*([ -~]*?)\s*", re.ASCII)

RunArgument = Annotated[
    str, typer.Argument(metavar="RUN", help="A trace or run id, a unique prefix of one, or `last`.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
FromOption = Annotated[
    str | None,
    typer.Option(
        "--from",
        help="A store, an OTLP JSON file, a folder of archives, or a Jaeger or Tempo URL. By default, the local store.",
    ),
]
HeaderOption = Annotated[
    list[str] | None,
    typer.Option(
        "--header", help=f"'Name: value', sent to Jaeger or Tempo. Can be repeated, and adds to {_HEADERS_VARIABLE}."
    ),
]
InvariantsOption = Annotated[
    list[str] | None, typer.Option("--invariants", help="A file or module whose rules are all loaded. Can be repeated.")
]


def open_source(location: str | None, headers: list[str] | None = None) -> RunSource:
    """What `--from` names. Its `find(RUN)` gives a run's log."""
    if location is None:
        # The `store` setting, read here because loading the settings would double the time that a command takes.
        source: RunSource = Store(Path(os.environ.get("OTEL_AGENTS_STORE") or ".otel-agents"))
    elif not location:
        raise UsageError("--from is empty")
    elif is_url(location):
        source = open_url(utf8_safe(location), _headers(headers or []))
    else:
        source = open_path(location)
    source.notify = note
    return source


def _headers(given: list[str]) -> dict[str, str]:
    listed = [unquote(entry) for entry in os.environ.get(_HEADERS_VARIABLE, "").split(",") if entry.strip()]
    headers = {}
    for origin, entries in ((_HEADERS_VARIABLE, listed), ("--header", given)):
        for number, entry in enumerate(entries, 1):
            if not (match := _HEADER.fullmatch(entry)):
                # Not quoted, since it may be a secret.
                raise UsageError(f"entry {number} of {origin} is not 'Name: value' or 'Name=value' in ASCII")
            headers[match[1].lower()] = match[2]
    return headers
