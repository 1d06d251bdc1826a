"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from otel_agents._settings import load_settings
from otel_agents._storage.store import Store

RunArgument = Annotated[
    str, typer.Argument(metavar="RUN", help="A trace or run id, a unique prefix of one, or `last`.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
FromOption = Annotated[str | None, typer.Option("--from", help="Where to read runs. By default, the local store.")]
InvariantsOption = Annotated[
    list[str] | None, typer.Option("--invariants", help="A file or module whose rules are all loaded. Can be repeated.")
]


def open_source(location: str | None) -> Store:
    """What `--from` names. Its `find(RUN)` gives a run's log."""
    return Store(Path(location) if location else load_settings().store)
