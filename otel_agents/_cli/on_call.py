"""The commands that read many runs at once: `findings` and `thread`."""

from typing import Annotated

import typer

from otel_agents._cli.options import LOCAL_STORE, NO_FILTERS, Filters, FullOption, JsonOption, Origin, limit_option
from otel_agents._cli.output import print_json
from otel_agents._findings.survey import FROM_A_SERVER, survey
from otel_agents._storage.source import THREAD_RUNS
from otel_agents._storage.summary import RunFilter
from otel_agents._views.account import RunAccount
from otel_agents._views.findings import finding_json, findings_parts
from otel_agents._views.terminal import console, draw
from otel_agents._views.transcriber import turns_of
from otel_agents._views.transcript_text import thread_json, thread_parts


def findings(
    limit: Annotated[
        int | None, limit_option(f"Only so many runs, the newest. By default all, or {FROM_A_SERVER} from a server.")
    ] = None,
    filters: Filters = NO_FILTERS,
    origin: Origin = LOCAL_STORE,
    as_json: JsonOption = False,
) -> None:
    """Group violations, hazards and errors by cause, and say what sets those runs apart from the sound ones."""
    where = filters.checked()
    source = origin.open()
    found = survey(source, where, limit)
    if as_json:
        print_json([finding_json(group) for group in found.groups])
    else:
        draw(console(), findings_parts(found, trace_ids=not source.finds_any_run_id))


def thread(
    thread_id: Annotated[str, typer.Argument(metavar="ID", help="The `thread_id` that the runs were given.")],
    full: FullOption = False,
    limit: Annotated[int, limit_option("Only so many runs, the newest.")] = THREAD_RUNS,
    service: Annotated[str | None, typer.Option(metavar="NAME", help="Only the runs of this service.")] = None,
    graph: Annotated[str | None, typer.Option(metavar="NAME", help="Only the runs of this graph.")] = None,
    origin: Origin = LOCAL_STORE,
    as_json: JsonOption = False,
) -> None:
    """Show a thread's runs as one conversation."""
    where = RunFilter(service, graph, thread_id).checked()
    turns = turns_of(map(RunAccount, origin.open().thread(where, limit)))
    if as_json:
        print_json(thread_json(thread_id, turns, full=full))
    else:
        draw(console(), thread_parts(thread_id, turns, full=full))
