"""`replay`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from otel_agents._cli.options import InvariantsOption, JsonOption
from otel_agents._cli.output import UsageError, note, print_json
from otel_agents._cli.regression import options
from otel_agents._views.terminal import console, plain

if TYPE_CHECKING:
    from otel_agents.testing._replay.results import CaseResult


def _flag(name: str, text: str) -> typer.models.OptionInfo:
    return typer.Option(name, help=text)  # type: ignore[no-any-return]


def replay(
    places: options.Cases,
    graph: options.Graph,
    invariants: InvariantsOption = None,
    stubs: options.Stubs = None,
    repeat: Annotated[int, typer.Option(min=1, max=10_000, help="Run each case this often, for a pass rate.")] = 1,
    min_pass_rate: Annotated[float, typer.Option(max=1, help="The share of a case's runs that must pass.")] = 1,
    drift_threshold: Annotated[
        float, typer.Option(min=0, max=1, help="Flag drift above this share of the path. By default, any.")
    ] = 0,
    watch: Annotated[list[str] | None, typer.Option(help="A node near which any drift is flagged.")] = None,
    fail_on_drift: Annotated[bool, _flag("--fail-on-drift", "Make flagged drift a failure.")] = False,
    accept_drift: Annotated[bool, _flag("--accept-drift", "Make each passing case's path its baseline.")] = False,
    save_writes: Annotated[bool, _flag("--save-writes", "Keep each passing case's writes, for blame.")] = False,
    no_blame: Annotated[bool, _flag("--no-blame", "Do not rerun a failed case to find the node at fault.")] = False,
    jobs: options.Jobs = 4,
    timeout: options.Timeout = options.DEFAULT_TIMEOUT,
    trace: options.Trace = False,
    force_async: options.Async = False,
    as_json: JsonOption = False,
    junit: Annotated[Path | None, typer.Option(help="Write a JUnit XML report to this file.")] = None,
    markdown: Annotated[Path | None, typer.Option(help="Write a Markdown summary to this file.")] = None,
) -> None:
    """Run golden cases on today's graph. The real nodes run, side effects included, unless you --stub them."""
    if accept_drift and fail_on_drift:
        raise UsageError("--accept-drift and --fail-on-drift contradict each other")
    if not min_pass_rate > 0:
        raise UsageError("--min-pass-rate must be above 0, or no case could fail")
    from otel_agents._adapters.langgraph.describe import describe
    from otel_agents._views import replay as reports
    from otel_agents.testing._golden.files import find_cases, load_case, write_file
    from otel_agents.testing._replay.results import ReplayPolicy, replay_cases
    from otel_agents.testing._replay.suite import BoundCase

    files = [load_case(path) for path in find_cases(places)]
    with options.running_nodes():
        suite = options.load_suite(graph, invariants, stubs, timeout, trace, force_async)
        cases = [BoundCase(suite, file) for file in files]
        for node in watch or ():
            if not any(node in step for file in files for step in file.case.baseline or ()):
                suite.require_node(node, "watch")
                if node not in describe(suite.graph).nodes:
                    raise UsageError(f"cannot watch {node}: drift sees a subgraph as one node, so watch that")
        note("replay runs the real nodes, side effects included. --stub NODE keeps one from running.")
        if not suite.rules:
            note("no invariants were loaded, so only crashes, `expect` and drift are checked. See --invariants.")
        policy = ReplayPolicy(repeat, min_pass_rate, drift_threshold, watch or (), fail_on_drift, not no_blame)
        with options.progress("Replaying", len(cases) * repeat) as advance:
            results = replay_cases(cases, policy, jobs, advance)
    for result in results:
        if result.verdict == "passed":
            _keep(result, baseline=accept_drift, writes=save_writes)
    if as_json:
        print_json(reports.as_json(results))
    else:
        for result in results:
            options.print_case(reports.label(result), result.case.file.name, reports.remark(result), result.lines())
        console().print()
        console().print(plain(reports.summary(results), "bold"))
    for path, render in ((junit, reports.as_junit), (markdown, reports.as_markdown)):
        if path:
            write_file(path, render(results).encode(errors="backslashreplace"))
    options.exit_with_verdict(suite, (result.status for result in results))


def _keep(result: "CaseResult", *, baseline: bool, writes: bool) -> None:
    from otel_agents.testing._golden.files import set_baseline
    from otel_agents.testing._replay.drift import measure
    from otel_agents.testing._replay.writes import writes_of

    file = result.case.file
    good = [case_run for case_run in result.case_runs if case_run.status == "passed"]
    path = next(path for path in result.paths if any(case_run.trajectory == list(path) for case_run in good))
    if baseline and (file.case.baseline is None or measure(file.case.baseline, path).changes):
        set_baseline(file, path)
        result.accepted = path
    if writes and good[0].run:
        recording = writes_of(good[0].run)
        recording.save(file)
        if withheld := ", ".join(recording.withheld):
            note(f"{file.path}: the writes of {withheld} are secret, redacted or not storable, so they were not saved.")
