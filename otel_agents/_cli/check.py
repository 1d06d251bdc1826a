"""`check`: judges stored runs, with rules that may have been written since."""

import contextlib
import dataclasses
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Annotated

import typer

from otel_agents import _semconv as semconv
from otel_agents._cli.options import LOCAL_STORE, Filters, InvariantsOption, JsonOption, Origin, limit_option
from otel_agents._cli.output import UsageError, print_json, say
from otel_agents._record.run import RunRecord
from otel_agents._storage.source import EVERY_RUN
from otel_agents._views.account import RunAccount
from otel_agents._views.check import check_json, check_lines
from otel_agents.invariants._call_judge import judge_stored_calls
from otel_agents.invariants._judge import judge_stored_steps
from otel_agents.invariants._loader import load_invariants
from otel_agents.invariants._rule import Invariant

_DEFAULT_RUNS = 100
_EXIT_CODES = {semconv.VERDICT_HELD: 0, semconv.VERDICT_VIOLATED: 1}
_NOT_ENOUGH_EVIDENCE = 3
_SERVICE_HELP = "Runs of this service. By default OTEL_SERVICE_NAME, or else all."


@dataclasses.dataclass(frozen=True)
class _Filters(Filters):
    service: Annotated[str | None, typer.Option(metavar="NAME", help=_SERVICE_HELP)] = None


def check(
    named: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]...", help="These runs, instead of the newest that match.")
    ] = None,
    invariants: InvariantsOption = None,
    limit: Annotated[int | None, limit_option(f"How many runs. By default, {_DEFAULT_RUNS}.")] = None,
    filters: _Filters = _Filters(),
    origin: Origin = LOCAL_STORE,
    as_json: JsonOption = False,
) -> None:
    """Judge stored runs. Exits with 1 if a rule was violated, and with 3 if there is not enough evidence."""
    if named and (limit or any(vars(filters).values())):
        raise UsageError("give RUNs or filters, not both")
    # `--service ''` asks for every service, whatever the variable says.
    service = os.environ.get("OTEL_SERVICE_NAME") if filters.service is None else filters.service
    service = None if named else service or None
    where = dataclasses.replace(filters, service=service).checked()
    # What the user's rules print must not end up in the JSON.
    with contextlib.redirect_stdout(sys.stderr):
        rules = _load_rules(invariants)
        source = origin.open()
        records: Iterable[RunRecord]
        if named:
            records = (record for reference in named for record in source.find_all(reference))
        else:
            records = map(source.load, source.runs(limit or _DEFAULT_RUNS, where)[::-1])
        judged = ((RunAccount(it), judge_stored_calls(it, rules), judge_stored_steps(it, rules)) for it in records)
        result = check_json(judged, (rule.name for rule in rules))
    if as_json:
        print_json({**result, "service": service})
    elif result["runs"]:
        say(*check_lines(result, service))
    else:
        of_service = f" of the service {service!r}" if service else ""
        matching = "" if where._replace(service=None) == EVERY_RUN else "matching "
        say(f"There are no {matching}runs{of_service} in {source.name}.")
    raise typer.Exit(_EXIT_CODES.get(result["verdict"], _NOT_ENOUGH_EVIDENCE))


def _load_rules(sources: list[str] | None) -> Sequence[Invariant]:
    if not sources:
        from otel_agents._settings import load_settings

        sources = list(load_settings().invariants)
    if not sources:
        raise UsageError("check needs rules: give --invariants FILE, or set OTEL_AGENTS_INVARIANTS")
    return load_invariants(sources)
