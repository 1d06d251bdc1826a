"""`report`: a run as one HTML page."""

from pathlib import Path
from typing import Annotated

import typer

from otel_agents._cli.options import FromOption, HeaderOption, JsonOption, RunArgument, open_source
from otel_agents._cli.output_file import STANDARD_OUTPUT, write_output
from otel_agents._cli.terminal import console, plain, print_json


def register(app: typer.Typer) -> None:
    app.command()(report)


def report(
    run: RunArgument,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="By default, run-ID.html. `-` is standard output.")
    ] = None,
    source: FromOption = None,
    headers: HeaderOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a run as one HTML page that works offline."""
    from otel_agents._cli.report.page import render

    runs = open_source(source, headers)
    record = runs.find(run)
    output = output or Path(f"run-{record.id}.html")
    write_output([render(record).encode()], output, runs)
    if output == STANDARD_OUTPUT or not output.is_file():
        return
    if as_json:
        print_json({"run_id": record.id, "trace_id": record.trace_id, "output": str(output)})
    else:
        console().print(plain(f"Wrote {output}."), soft_wrap=True)
