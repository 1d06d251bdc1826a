"""The commands that list, show and write out stored runs."""

import enum
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import typer

from otel_agents._cli.options import (
    LOCAL_STORE,
    NO_FILTERS,
    Filters,
    FullOption,
    JsonOption,
    Origin,
    RunArgument,
    limit_option,
)
from otel_agents._cli.output import STANDARD_OUTPUT, UsageError, note, print_json, say, write_output
from otel_agents._record.run import RunRecord
from otel_agents._storage.source import EVERY_RUN, RunSource
from otel_agents._storage.summary import MOST_RUNS
from otel_agents._values.render import first_few, plural
from otel_agents._views.account import RunAccount
from otel_agents._views.run_json import decision_log, run_json, summary_json
from otel_agents._views.run_table import run_table
from otel_agents._views.run_text import decision_parts, finding_parts, header_parts, run_parts
from otel_agents._views.terminal import console, draw, plain
from otel_agents._views.transcriber import Transcriber
from otel_agents._views.transcript import notes_on
from otel_agents._views.transcript_text import transcript_json, transcript_parts
from otel_agents._views.wording import json_text

_DECISIONS_HEAD = {"format": "otel-agents decision log", "version": 1}
_MAX_NAMED = 8


class ExportFormat(enum.StrEnum):
    OTLP = "otlp"
    DECISIONS = "decisions"


def runs(
    limit: Annotated[int, limit_option("How many to list.")] = 20,
    filters: Filters = NO_FILTERS,
    origin: Origin = LOCAL_STORE,
    as_json: JsonOption = False,
) -> None:
    """List recorded runs, newest first."""
    where = filters.checked()
    source = origin.open()
    found = source.runs(limit, where)
    if as_json:
        print_json([summary_json(run) for run in found])
    elif not found:
        console().print("No runs." if where == EVERY_RUN else "No runs match.")
    else:
        draw(console(), run_table(found, trace_ids=not source.finds_any_run_id), wrap=False)


def show(
    run: RunArgument,
    decisions: Annotated[
        bool, typer.Option("--decisions", help="The decision log in full: what each agent received, chose and changed.")
    ] = False,
    transcript: Annotated[
        bool, typer.Option("--transcript", help="The run as a conversation: who said what, and each call.")
    ] = False,
    full: FullOption = False,
    origin: Origin = LOCAL_STORE,
    as_json: JsonOption = False,
) -> None:
    """Show a run: its steps, decisions, merges, hazards and verdicts."""
    if decisions and (transcript or full):
        raise UsageError("give --decisions or --transcript, not both")
    source = origin.open()
    account = RunAccount(source.find(run))
    said = Transcriber().read(account) if transcript or full else None
    if as_json and said is not None:
        print_json(transcript_json(account, said, full=full))
        return
    earlier = [each.id for each in source.earlier(account.record)]
    outer, inner = source.outer_run(account.record), source.inner_runs(account.record)
    if as_json:
        related = {"earlier_runs": earlier, "outer_run": outer and outer.id, "inner_runs": [run.id for run in inner]}
        print_json(decision_log(account) if decisions else {**run_json(account), **related})
        return
    out = console()
    if said is not None:
        draw(out, (*header_parts(account, given=False), *transcript_parts(said, full=full), *finding_parts(account)))
        draw(out, (plain(text, "dim") for text in notes_on([(account, said)])))
    else:
        draw(out, decision_parts(account) if decisions else run_parts(account, out.width))
        if not decisions and any(node.model_calls_made() for node in account.record.all_attempts()):
            out.print(plain("--transcript shows it as a conversation.", "dim"))
    if earlier:
        out.print(plain(f"It continues run {earlier[-1]}.", "dim"))
    if outer:
        out.print(plain(f"It was started by run {outer.id} ({outer.title}).", "dim"))
    if inner:
        named = first_few([f"{each.id} ({each.title})" for each in inner], _MAX_NAMED)
        out.print(plain(f"It started {plural('run', len(inner))} {named}.", "dim"))


def report(
    run: RunArgument,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="By default, run-ID.html. `-` is standard output.")
    ] = None,
    origin: Origin = LOCAL_STORE,
    as_json: JsonOption = False,
) -> None:
    """Write a run as one HTML page that works offline."""
    from otel_agents._views.page.run import run_page

    source = origin.open()
    record = source.find(run)
    output = output or Path(f"run-{record.id}.html")
    write_output([run_page(RunAccount(record)).encode()], output, source)
    if output == STANDARD_OUTPUT or not output.is_file():
        return
    if as_json:
        print_json({"run_id": record.id, "trace_id": record.trace_id, "output": str(output)})
    else:
        say(f"Wrote {output}.")


def export(
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="One run. Without it, every run that matches the filters.")
    ] = None,
    form: Annotated[ExportFormat, typer.Option("--format", help="The spans, or the decision log.")] = ExportFormat.OTLP,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A file, gzipped if it ends in .gz. By default, standard output."),
    ] = None,
    limit: Annotated[int | None, limit_option("Only so many, the newest.")] = None,
    filters: Filters = NO_FILTERS,
    origin: Origin = LOCAL_STORE,
    as_json: Annotated[bool, typer.Option("--json", hidden=True, help="Both formats are JSON.")] = False,
) -> None:
    """Write runs as OTLP JSON, which --from and the Collector read, or write their decision log."""
    where = filters.checked()
    if run is not None and (where != EVERY_RUN or limit):
        raise UsageError("give a RUN or filters, not both")
    source = origin.open()
    if run is not None:
        # With the runs that it continues, so that the file alone gives the same verdicts.
        record = source.find(run)
        records: Iterable[RunRecord] = [*source.earlier(record), record]
        groups = [list(dict.fromkeys(each.trace_id for each in records))]
    else:
        found = source.runs(limit or MOST_RUNS, where)[::-1]
        if not found:
            raise UsageError(f"there are no {'' if where == EVERY_RUN else 'matching '}runs in {source.name}")
        records = map(source.load, found)
        groups = [[trace_id] for trace_id in dict.fromkeys(each.trace_id for each in found)]
    pieces = _otlp(source, groups) if form is ExportFormat.OTLP else _decisions(records)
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
        for entry in decision_log(RunAccount(record)):
            yield (separator + json_text(entry)).encode()
            separator = ",\n"
    yield b"\n]}\n"
