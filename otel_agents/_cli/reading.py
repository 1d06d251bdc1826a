"""`runs` and `show`."""

from collections.abc import Iterator
from typing import Annotated

import typer
from rich.cells import cell_len
from rich.text import Text

from otel_agents._cli import filters
from otel_agents._cli.decision_view import decision_parts
from otel_agents._cli.layout import draw
from otel_agents._cli.options import FromOption, HeaderOption, JsonOption, RunArgument, open_source
from otel_agents._cli.run_json import decision_log, run_json, summary_json
from otel_agents._cli.run_view import outcome_text, run_parts
from otel_agents._cli.terminal import clock, console, duration, plain, print_json
from otel_agents._storage.source import EVERY_RUN
from otel_agents._storage.summary import MOST_RUNS, RunSummary, run_filter

# A longer text pushes the rest of its own line along, and not every line.
_WIDEST_COLUMN = 40


def register(app: typer.Typer) -> None:
    app.command()(runs)
    app.command()(show)


def runs(
    limit: Annotated[int, typer.Option("--limit", "--last", min=1, max=MOST_RUNS, help="How many to list.")] = 20,
    since: filters.Since = None,
    until: filters.Until = None,
    service: filters.Service = None,
    graph: filters.Graph = None,
    thread: filters.Thread = None,
    outcome: filters.Outcome = None,
    invariant: filters.Invariant = None,
    hazard: filters.Hazard = None,
    location: FromOption = None,
    headers: HeaderOption = None,
    as_json: JsonOption = False,
) -> None:
    """List recorded runs, newest first."""
    where = run_filter(since, until, service, graph, thread, outcome, invariant, hazard)
    source = open_source(location, headers)
    found = source.runs(limit, where)
    if as_json:
        print_json([summary_json(run) for run in found])
    elif not found:
        console().print("No runs." if where == EVERY_RUN else "No runs match.")
    else:
        rows = [_cells(run) for run in found]
        unwanted = {"service"} if len({run.service for run in found}) == 1 else set()
        unwanted |= {"trace"} if source.finds_any_run_id else set()
        draw(console(), _table([name for name in rows[0] if name not in unwanted], rows), wrap=False)


def _cells(run: RunSummary) -> dict[str, Text]:
    return {
        "run": plain(run.run_id),
        "trace": plain(run.trace_id),
        "started": plain(clock(run.start_time)),
        "took": plain(duration(run.start_time, run.end_time)),
        "service": plain(run.service),
        "graph": plain(run.graph),
        "thread": plain(run.thread_id or ""),
        "outcome": outcome_text(run.outcome),
        "violations": plain(", ".join(run.violations), "red"),
        "hazards": plain(", ".join(run.hazards), "yellow"),
    }


def _table(columns: list[str], rows: list[dict[str, Text]]) -> Iterator[Text]:
    """One line for each run, however wide, for grep."""
    rows = [{name: plain(name, "bold") for name in columns}, *rows]
    widths = {name: min(_WIDEST_COLUMN, max(cell_len(row[name].plain) for row in rows)) for name in columns}
    for row in rows:
        line = Text()
        for name in columns:
            line.append_text(row[name]).append(" " * (2 + max(0, widths[name] - cell_len(row[name].plain))))
        line.rstrip()
        yield line


def show(
    run: RunArgument,
    decisions: Annotated[
        bool, typer.Option("--decisions", help="The decision log in full: what each agent received, chose and changed.")
    ] = False,
    location: FromOption = None,
    headers: HeaderOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a run: its steps, decisions, merges, hazards and verdicts."""
    source = open_source(location, headers)
    record = source.find(run)
    earlier = [each.id for each in source.earlier(record)]
    if as_json:
        print_json(decision_log(record) if decisions else {**run_json(record), "earlier_runs": earlier})
        return
    out = console()
    draw(out, decision_parts(record) if decisions else run_parts(record, out.width))
    if earlier:
        out.print(plain(f"It continues run {earlier[-1]}.", "dim"))
