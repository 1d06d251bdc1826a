"""`export`: runs as OTLP JSON, or their decision log."""

import enum
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import typer

from otel_agents._cli import filters
from otel_agents._cli.options import FromOption, HeaderOption, open_source
from otel_agents._cli.output_file import STANDARD_OUTPUT, write_output
from otel_agents._cli.run_json import decision_log
from otel_agents._cli.terminal import UsageError, json_text, note
from otel_agents._record.run import RunRecord
from otel_agents._storage.source import EVERY_RUN, RunSource
from otel_agents._storage.summary import MOST_RUNS, run_filter

_DECISIONS_HEAD = {"format": "otel-agents decision log", "version": 1}


class Format(enum.StrEnum):
    OTLP = "otlp"
    DECISIONS = "decisions"


def register(app: typer.Typer) -> None:
    app.command()(export)


def export(
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="One run. Without it, every run that matches the filters.")
    ] = None,
    form: Annotated[Format, typer.Option("--format", help="The spans, or the decision log.")] = Format.OTLP,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A file, gzipped if it ends in .gz. By default, standard output."),
    ] = None,
    limit: Annotated[
        int | None, typer.Option("--limit", "--last", min=1, max=MOST_RUNS, help="Only so many, the newest.")
    ] = None,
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
    as_json: Annotated[bool, typer.Option("--json", hidden=True, help="Both formats are JSON.")] = False,
) -> None:
    """Write runs as OTLP JSON, which --from and the Collector read, or write their decision log."""
    where = run_filter(since, until, service, graph, thread, outcome, invariant, hazard)
    if run is not None and (where != EVERY_RUN or limit):
        raise UsageError("give a RUN or filters, not both")
    source = open_source(location, headers)
    if run is not None:
        # With what came before it, so that the file alone gives the same verdicts.
        record = source.find(run)
        records: Iterable[RunRecord] = [*source.earlier(record), record]
        groups = [list({each.trace_id: None for each in records})]
    else:
        found = source.runs(limit or MOST_RUNS, where)[::-1]
        if not found:
            raise UsageError(f"there are no {'' if where == EVERY_RUN else 'matching '}runs in {source.name}")
        records = map(source.load, found)
        groups = [[trace_id] for trace_id in {each.trace_id: None for each in found}]
    pieces = _otlp(source, groups) if form is Format.OTLP else _decisions(records)
    write_output(pieces, output or STANDARD_OUTPUT, source)


def _otlp(source: RunSource, groups: list[list[str]]) -> Iterator[bytes]:
    from otel_agents._storage.otlp_json import to_lines

    for trace_ids in groups:
        yield from to_lines([part for trace_id in trace_ids for part in source.trace(trace_id)])


def _decisions(records: Iterable[RunRecord]) -> Iterator[bytes]:
    """One JSON document, with an entry on each line."""
    yield json.dumps(_DECISIONS_HEAD).encode()[:-1] + b', "entries": ['
    separator = "\n"
    for record in records:
        if record.problems:
            note(f"run {record.id} is incomplete: {record.problems[0]}")
        for entry in decision_log(record):
            yield (separator + json_text(entry)).encode()
            separator = ",\n"
    yield b"\n]}\n"
