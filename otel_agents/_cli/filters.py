"""The options that choose runs."""

from typing import Annotated

import typer

from otel_agents._storage.summary import ANY, OUTCOMES, WHEN

Since = Annotated[str | None, typer.Option(metavar="WHEN", help=f"Runs that started from then on: {WHEN}.")]
Until = Annotated[str | None, typer.Option(metavar="WHEN", help="Runs that started before then.")]
Service = Annotated[str | None, typer.Option(metavar="NAME", help="Runs of this service.")]
Graph = Annotated[str | None, typer.Option(metavar="NAME", help="Runs of the graph with this name.")]
Thread = Annotated[str | None, typer.Option(metavar="ID", help="Runs of this thread.")]
Outcome = Annotated[str | None, typer.Option(help=f"Runs that ended so: {', '.join(OUTCOMES)}.")]
Invariant = Annotated[
    str | None, typer.Option(metavar="NAME", help=f"Runs that violated this invariant when they ran, or `{ANY}`.")
]
Hazard = Annotated[str | None, typer.Option(metavar="KIND", help=f"Runs with this kind of hazard, or `{ANY}`.")]
