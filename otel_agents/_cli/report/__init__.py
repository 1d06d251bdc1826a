"""`report`: a run as one HTML page."""

import os
from pathlib import Path
from typing import Annotated

import typer

from otel_agents._cli.options import FromOption, HeaderOption, RunArgument, open_source
from otel_agents._cli.terminal import UsageError, console, plain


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
    from otel_agents._storage.whole_file import replacing

    runs = open_source(source, headers)
    log = runs.find(run)
    page, output = render(log).encode(), output or Path(f"run-{log.id}.html")
    try:
        if output.exists() and not output.is_file():  # a pipe, or a device such as /dev/stdout
            output.write_bytes(page)
            return
        if output.exists() and os.path.exists(runs.name) and output.samefile(runs.name):
            raise UsageError(f"{output} is where the run is read from; choose another file")
        target = output.resolve()
        with replacing(target, target.with_name(f".{target.name}.{os.getpid()}.partial")) as file:
            file.write(page)
    except OSError as error:
        raise UsageError(f"cannot write {output}: {error.strerror or error}") from error
    console().print(plain(f"Wrote {output}."), soft_wrap=True)
