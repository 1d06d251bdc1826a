"""The options that several commands share."""

from typing import Annotated

import typer

from otel_agents._cli.terminal import note
from otel_agents._storage.locate import HEADERS_VARIABLE, locate
from otel_agents._storage.source import RunSource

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
        "--header", help=f"'Name: value', sent to Jaeger or Tempo. Can be repeated, and adds to {HEADERS_VARIABLE}."
    ),
]
InvariantsOption = Annotated[
    list[str] | None, typer.Option("--invariants", help="A file or module whose rules are all loaded. Can be repeated.")
]


def open_source(location: str | None, headers: list[str] | None = None) -> RunSource:
    """What `--from` names."""
    source = locate(location, headers or ())
    source.notify = note
    return source
