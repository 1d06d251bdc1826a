"""`runs` and `show`."""

from typing import Annotated

import typer
from rich.table import Table

from otel_agents._cli.options import FromOption, JsonOption, RunArgument, open_source
from otel_agents._cli.run_json import run_json, summary_json
from otel_agents._cli.run_view import draw_run, outcome_text
from otel_agents._cli.terminal import clock, console, duration, plain, print_json


def register(app: typer.Typer) -> None:
    app.command()(runs)
    app.command()(show)


def runs(
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="How many to list.")] = 20,
    source: FromOption = None,
    as_json: JsonOption = False,
) -> None:
    """List recorded runs, newest first."""
    found = open_source(source).runs(limit)
    if as_json:
        print_json([summary_json(run) for run in found])
        return
    table = Table(box=None, pad_edge=False)
    for name in ("run", "started", "took", "graph", "thread", "outcome", "violations", "hazards"):
        table.add_column(name, no_wrap=name == "run", overflow="fold")
    for run in found:
        table.add_row(
            plain(run.run_id),
            clock(run.start_time),
            duration(run.start_time, run.end_time),
            plain(run.graph),
            plain(run.thread_id or ""),
            outcome_text(run.outcome),
            plain(", ".join(run.violations), "red"),
            plain(", ".join(run.hazards), "yellow"),
        )
    out = console()
    if not out.is_terminal:
        out.width = 1000  # one line for each run, for grep
    out.print(table if found else "No runs.")


def show(run: RunArgument, source: FromOption = None, as_json: JsonOption = False) -> None:
    """Show a run: its steps, decisions, merges, hazards and verdicts."""
    log = open_source(source).find(run)
    if as_json:
        print_json(run_json(log))
    else:
        out = console()
        out.print(draw_run(log, out.width))
