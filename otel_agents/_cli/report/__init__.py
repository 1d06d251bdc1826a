"""`report`: a run as one HTML page."""

from pathlib import Path
from typing import Annotated

import typer

from otel_agents._cli.options import FromOption, HeaderOption, RunArgument, open_source
from otel_agents._cli.output_file import write_output
from otel_agents._cli.terminal import console, plain


def register(app: typer.Typer) -> None:
    app.command()(report)


def report(
    run: RunArgument,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="By default, run-ID.html.")] = None,
    source: FromOption = None,
    headers: HeaderOption = None,
) -> None:
    """Write a run as one HTML page that works offline."""
    from otel_agents._cli.report.page import render

    runs = open_source(source, headers)
    log = runs.find(run)
    output = output or Path(f"run-{log.id}.html")
    write_output([render(log).encode()], output, runs)
    if output.is_file():
        console().print(plain(f"Wrote {output}."), soft_wrap=True)
