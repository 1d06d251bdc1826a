"""`check`: judges stored runs, with rules that may have been written since."""

import collections
import contextlib
import dataclasses
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import typer

from otel_agents import _semconv as semconv
from otel_agents._cli import filters
from otel_agents._cli.options import FromOption, HeaderOption, InvariantsOption, JsonOption, open_source
from otel_agents._cli.run_json import iso_time
from otel_agents._cli.run_view import VERDICT_MARKS, outcome_text
from otel_agents._cli.terminal import UsageError, console, plain, print_json
from otel_agents._record.notes import Verdict
from otel_agents._record.run import RunRecord
from otel_agents._storage.source import EVERY_RUN
from otel_agents._storage.summary import MOST_RUNS, run_filter
from otel_agents.invariants._judge import judge_finished
from otel_agents.invariants._loader import load_invariants
from otel_agents.invariants._rule import Invariant

_DEFAULT_RUNS = 100
_WORST_FIRST = (semconv.VERDICT_VIOLATED, semconv.VERDICT_ERROR, semconv.VERDICT_UNKNOWN, semconv.VERDICT_HELD)
_EXIT_CODES = {semconv.VERDICT_HELD: 0, semconv.VERDICT_VIOLATED: 1}
_NOT_ENOUGH_EVIDENCE = 3


def register(app: typer.Typer) -> None:
    app.command()(check)


def check(
    named: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]...", help="These runs, instead of the newest that match.")
    ] = None,
    invariants: InvariantsOption = None,
    limit: Annotated[
        int | None,
        typer.Option("--limit", "--last", min=1, max=MOST_RUNS, help=f"How many runs. By default, {_DEFAULT_RUNS}."),
    ] = None,
    since: filters.Since = None,
    until: filters.Until = None,
    service: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Runs of this service. By default OTEL_SERVICE_NAME, or else all."),
    ] = None,
    graph: filters.Graph = None,
    thread: filters.Thread = None,
    outcome: filters.Outcome = None,
    invariant: filters.Invariant = None,
    hazard: filters.Hazard = None,
    location: FromOption = None,
    headers: HeaderOption = None,
    as_json: JsonOption = False,
) -> None:
    """Judge stored runs. Exits with 1 if a rule was violated, and with 3 if there is not enough evidence."""
    if named and any((limit, since, until, service, graph, thread, outcome, invariant, hazard)):
        raise UsageError("give RUNs or filters, not both")
    # `--service ''` asks for every service, whatever the variable says.
    service = None if named else (os.environ.get("OTEL_SERVICE_NAME") if service is None else service) or None
    where = run_filter(since, until, service, graph, thread, outcome, invariant, hazard)
    # What the user's rules print must not end up in the JSON.
    with contextlib.redirect_stdout(sys.stderr):
        rules = _load_rules(invariants)
        source = open_source(location, headers)
        records: Iterable[RunRecord]
        if named:
            records = (record for reference in named for record in source.find_all(reference))
        else:
            records = map(source.load, source.runs(limit or _DEFAULT_RUNS, where)[::-1])
        result = _judge_all(records, rules)
    if as_json:
        print_json({**result, "service": service})
    elif result["runs"]:
        _print(result, service)
    else:
        of_service = f" of the service {service!r}" if service else ""
        matching = "" if where._replace(service=None) == EVERY_RUN else "matching "
        console().print(plain(f"There are no {matching}runs{of_service} in {source.name}."), soft_wrap=True)
    raise typer.Exit(_EXIT_CODES.get(result["verdict"], _NOT_ENOUGH_EVIDENCE))


def _load_rules(sources: list[str] | None) -> Sequence[Invariant]:
    if not sources:
        from otel_agents._settings import load_settings

        sources = list(load_settings().invariants)
    if not sources:
        raise UsageError("check needs rules: give --invariants FILE, or set OTEL_AGENTS_INVARIANTS")
    return load_invariants(sources)


def _judge_all(records: Iterable[RunRecord], rules: Sequence[Invariant]) -> dict[str, Any]:
    runs = list({(record.trace_id, record.id): _judge(record, rules) for record in records}.values())
    tally = {rule.name: dict.fromkeys(_WORST_FIRST, 0) for rule in rules}
    for run in runs:
        by_rule = collections.defaultdict(list)
        for verdict in run["verdicts"]:
            by_rule[verdict["invariant"]].append(verdict["verdict"])
        for name, verdicts in by_rule.items():
            tally[name][str(_worst(verdicts))] += 1
    return {"verdict": _worst(run["verdict"] for run in runs), "invariants": tally, "runs": runs}


def _judge(record: RunRecord, rules: Sequence[Invariant]) -> dict[str, Any]:
    # Of a rule that is checked at every step, the first verdict of each kind tells enough.
    first: dict[tuple[str, str], Verdict] = {}
    for verdict in judge_finished(record, rules):
        first.setdefault((verdict.invariant, verdict.verdict), verdict)
    kinds = [kind for _, kind in first]
    problems = [problem for member in record.family() for problem in member.problems]
    # What is missing may be the very graph that a rule applies to.
    kinds += [semconv.VERDICT_UNKNOWN] if problems else []
    return {
        "run_id": record.id,
        "trace_id": record.trace_id,
        "graph": record.graph,
        "thread_id": record.thread_id,
        "start_time": iso_time(record.start_time),
        "outcome": record.outcome,
        "problems": problems,
        "verdict": _worst(kinds),
        "verdicts": [
            {
                name: value
                for name, value in dataclasses.asdict(verdict).items()
                if name not in ("reads", "enforced", "caught")
            }
            for verdict in first.values()
        ],
    }


def _worst(verdicts: Iterable[str | None]) -> str | None:
    present = set(verdicts)
    return next((kind for kind in _WORST_FIRST if kind in present), None)


def _print(result: dict[str, Any], service: str | None) -> None:
    out = console()
    for run in (run for run in result["runs"] if run["verdict"] not in (semconv.VERDICT_HELD, None)):
        thread = f" · thread {run['thread_id']}" if run["thread_id"] else ""
        facts = plain(f"  {run['graph']} · trace {run['trace_id']}{thread}", "dim")
        out.print(plain(f"run {run['run_id']}", "bold") + facts, soft_wrap=True)
        if run["problems"]:
            out.print(plain(f"  ? incomplete: {run['problems'][0]}", "yellow"), soft_wrap=True)
        hidden = (semconv.VERDICT_HELD, semconv.VERDICT_UNKNOWN) if run["problems"] else (semconv.VERDICT_HELD,)
        for verdict in (verdict for verdict in run["verdicts"] if verdict["verdict"] not in hidden):
            kind = verdict["verdict"]
            nodes = f" (nodes {', '.join(verdict['nodes'])})" if verdict["nodes"] else ""
            line = plain(f"  {VERDICT_MARKS[kind]} {verdict['invariant']} ") + outcome_text(kind)
            out.print(line + plain(f" at step {verdict['step']}: {verdict['message']}{nodes}"), soft_wrap=True)
    count = len(result["runs"])
    of_service = f" of {service}" if service else ""
    out.print(plain(f"Checked {count} run{'s' * (count != 1)}{of_service}.", "bold"), soft_wrap=True)
    for name, counts in result["invariants"].items():
        worst = _worst(kind for kind, number in counts.items() if number)
        summary = ", ".join(f"{kind} in {number}" for kind, number in counts.items() if number)
        mark = VERDICT_MARKS.get(worst or "", "-")
        out.print(plain(f"  {mark} {name}: {summary or 'applied to no run'}"), soft_wrap=True)
