"""`blame`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from otel_agents._cli.options import FromOption, HeaderOption, InvariantsOption, JsonOption, open_source
from otel_agents._cli.output import UsageError, note, print_json
from otel_agents._cli.regression import options
from otel_agents._cli.regression.golden import good_recording

if TYPE_CHECKING:
    from otel_agents._record.run import RunRecord
    from otel_agents.testing._golden.files import CaseFile
    from otel_agents.testing._replay.writes import SavedWrites


def blame(
    target: Annotated[str, typer.Argument(metavar="RUN_OR_CASE", help="A good stored run, or a golden case's file.")],
    graph: options.Graph,
    invariants: InvariantsOption = None,
    good: Annotated[
        str | None, typer.Option(help="For a case: a good run of it. By default, its saved writes are used.")
    ] = None,
    source: FromOption = None,
    headers: HeaderOption = None,
    stubs: options.Stubs = None,
    budget: Annotated[int, typer.Option(min=1, max=100_000, help="The most reruns that try sets in turn.")] = 100,
    timeout: options.Timeout = options.DEFAULT_TIMEOUT,
    force_async: options.Async = False,
    as_json: JsonOption = False,
) -> None:
    """Name the nodes whose change makes a once-good run fail. Their real code runs, unless you --stub them."""
    from otel_agents._views import replay as reports
    from otel_agents.testing._output_cache import OutputCache
    from otel_agents.testing._replay.blame import find_blame, start_difference
    from otel_agents.testing._replay.results import CaseResult, ReplayPolicy
    from otel_agents.testing._replay.suite import BoundCase

    file, recording, start = _case_and_writes(target, good, source, headers)
    with options.running_nodes():
        case = BoundCase(options.load_suite(graph, invariants, stubs, timeout, False, force_async), file)
        note("blame runs the real nodes, side effects included, several times. --stub NODE keeps one from running.")
        case_run = case.run(cache=OutputCache())
        if start and case_run.run and (other := start_difference(start, case_run.run)):
            raise UsageError(f"run {start.id} began with other values than the case, so it cannot stand in: {other}")
        result = CaseResult(case, ReplayPolicy(), [case_run])
        if case_run.failures and case_run.run is not None:
            result.blame = find_blame(case, recording, case_run, budget)
    if as_json:
        print_json(reports.as_json([result]))
    else:
        remark = f"{result.blame.runs} reruns" if result.blame else "no reruns"
        options.print_case(result.status, file.name, remark, result.lines())
    options.exit_with_verdict(case.suite, [result.status])


def _case_and_writes(
    target: str, good: str | None, source: str | None, headers: list[str] | None
) -> "tuple[CaseFile, SavedWrites, RunRecord | None]":
    """The case, the writes of a good run of it, and with --good that run's first invocation."""
    from otel_agents.testing._golden.files import SUFFIXES, load_case, parse_case
    from otel_agents.testing._golden.from_trace import draft_from_trace, invocations_around
    from otel_agents.testing._replay.writes import load_writes, writes_path

    path = Path(target)
    if path.suffix.lower() not in SUFFIXES and not path.exists():
        if good:
            raise UsageError(f"--good goes with a case's file, and {target} is none")
        records = invocations_around(open_source(source, headers), target)
        fields = {"name": f"run {records[-1].id}", **draft_from_trace(records).fields()}
        return parse_case(json.dumps(fields), Path(records[-1].id)), good_recording(records), None
    file = load_case(path)
    if good:
        records = invocations_around(open_source(source, headers), good)
        return file, good_recording(records), records[0]
    recording = load_writes(path)
    if recording is None:
        raise UsageError(f"there is no {writes_path(path)}; name a good run with --good, or use `replay --save-writes`")
    if not recording.fits(file):
        raise UsageError(f"the input of {path} has changed since its writes were saved; name a good run with --good")
    return file, recording, None
