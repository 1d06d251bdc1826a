"""`replay`, `blame` and `explore`. They import `testing` only when they run, since it loads LangGraph."""

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

import otel_agents
from otel_agents._cli.golden import good_writes
from otel_agents._cli.options import LOCAL_STORE, InvariantsOption, JsonOption, Origin
from otel_agents._cli.output import UsageError, note, print_json, say
from otel_agents._record.run import RunRecord
from otel_agents._views.terminal import console, plain
from otel_agents._views.wording import counted

if TYPE_CHECKING:
    from otel_agents.testing._golden.files import CaseFile
    from otel_agents.testing._playback.recording import Recording
    from otel_agents.testing._replay.offline import OfflineMode
    from otel_agents.testing._replay.results import CaseResult
    from otel_agents.testing._replay.suite import Suite
    from otel_agents.testing._replay.writes import SavedWrites

CasesArgument = Annotated[list[Path], typer.Argument(metavar="DIR", help="Folders of golden cases, or single files.")]
GraphOption = Annotated[
    str,
    typer.Option("--graph", help="file.py:name, module:name or langgraph.json: a graph, a builder or a factory."),
]
StubsOption = Annotated[
    list[str] | None,
    typer.Option("--stub", help="A node that must not run: NODE returns nothing, NODE=file.py:name runs that instead."),
]
JobsOption = Annotated[int, typer.Option("--jobs", "-j", min=1, max=256, help="How many run at once.")]
TimeoutOption = Annotated[float, typer.Option(min=0, max=10**6, help="Seconds that one run may take; 0 for no limit.")]
TraceOption = Annotated[
    bool, typer.Option("--trace", help="Export the runs' spans, as the app would. By default, none is.")
]
AsyncOption = Annotated[bool, typer.Option("--async", help="Use ainvoke, even if no node looks async.")]
OfflineOption = Annotated[
    bool, typer.Option("--offline", help="Answer calls from each case's recording, and refuse connections.")
]
AllowHostOption = Annotated[
    list[str] | None, typer.Option("--allow-host", help="With --offline, a HOST or HOST:PORT that the app may reach.")
]

_DEFAULT_TIMEOUT = 300.0
_STYLES = {"passed": "green", "failed": "bold red", "undecided": "yellow", "drifted": "yellow"}


def _flag(name: str, text: str) -> Any:
    return typer.Option(name, help=text)


def replay(
    places: CasesArgument,
    graph: GraphOption,
    invariants: InvariantsOption = None,
    stubs: StubsOption = None,
    repeat: Annotated[int, typer.Option(min=1, max=10_000, help="Run each case this often, for a pass rate.")] = 1,
    min_pass_rate: Annotated[float, typer.Option(max=1, help="The share of a case's runs that must pass.")] = 1,
    drift_threshold: Annotated[
        float, typer.Option(min=0, max=1, help="Flag drift above this share of the path. By default, any.")
    ] = 0,
    watch: Annotated[list[str] | None, typer.Option(help="A node near which any drift is flagged.")] = None,
    fail_on_drift: Annotated[bool, _flag("--fail-on-drift", "Make flagged drift a failure.")] = False,
    accept_drift: Annotated[bool, _flag("--accept-drift", "Make each passing case's path its baseline.")] = False,
    save_writes: Annotated[bool, _flag("--save-writes", "Keep each passing case's writes, for blame.")] = False,
    record: Annotated[bool, _flag("--record", "Keep each case's calls and their answers, for --offline.")] = False,
    no_blame: Annotated[bool, _flag("--no-blame", "Do not rerun a failed case to find the node at fault.")] = False,
    jobs: JobsOption = 4,
    timeout: TimeoutOption = _DEFAULT_TIMEOUT,
    trace: TraceOption = False,
    force_async: AsyncOption = False,
    offline: OfflineOption = False,
    allowed_hosts: AllowHostOption = None,
    as_json: JsonOption = False,
    junit: Annotated[Path | None, typer.Option(help="Write a JUnit XML report to this file.")] = None,
    markdown: Annotated[Path | None, typer.Option(help="Write a Markdown summary to this file.")] = None,
) -> None:
    """Run golden cases on today's graph. The real nodes run, side effects included, unless you --stub them."""
    if accept_drift and fail_on_drift:
        raise UsageError("--accept-drift and --fail-on-drift contradict each other")
    if record and offline:
        raise UsageError("--record needs a live run, so it cannot go with --offline")
    if not min_pass_rate > 0:
        raise UsageError("--min-pass-rate must be above 0, or no case could fail")
    from otel_agents._adapters.langgraph.describe import describe
    from otel_agents._views import replay as reports
    from otel_agents.testing._golden.files import find_cases, load_case, write_file
    from otel_agents.testing._replay.results import ReplayPolicy, replay_cases
    from otel_agents.testing._replay.suite import BoundCase

    files = [load_case(path) for path in find_cases(places)]
    with _running_nodes():
        mode = _offline_mode(offline, allowed_hosts)
        suite = _load_suite(graph, invariants, stubs, timeout, trace, force_async, mode)
        cases = [BoundCase(suite, file) for file in files]
        for node in watch or ():
            if not any(node in step for file in files for step in file.case.baseline or ()):
                suite.require_node(node, "watch")
                if node not in describe(suite.graph).nodes:
                    raise UsageError(f"cannot watch {node}: drift sees a subgraph as one node, so watch that")
        _warn_of_side_effects(suite, "replay")
        if not suite.rules:
            note("no invariants were loaded, so only crashes, `expect` and drift are checked. See --invariants.")
        policy = ReplayPolicy(repeat, min_pass_rate, drift_threshold, watch or (), fail_on_drift, not no_blame)
        with _progress("Replaying", len(cases) * repeat) as advance:
            results = replay_cases(cases, policy, _jobs_for(suite, jobs), advance)
    for result in results:
        if result.verdict == "passed":
            _keep(result, baseline=accept_drift, writes=save_writes)
    refusals = [why for result in results if record and (why := _record_calls(result))]
    if as_json:
        print_json(reports.as_json(results))
    else:
        for result in results:
            _print_case(reports.label(result), result.case.file.name, reports.remark(result), result.lines())
        console().print("", plain(reports.summary(results), "bold"), sep="\n")
    for path, render in ((junit, reports.as_junit), (markdown, reports.as_markdown)):
        if path:
            write_file(path, render(results).encode(errors="backslashreplace"))
    if refusals:
        raise UsageError("\n".join(refusals))
    _exit_with_verdict(suite, (result.status for result in results))


def _record_calls(result: "CaseResult") -> str | None:
    """Saves the calls of a run that has the case's verdict. Gives the reason, if the run's record lacks something."""
    from otel_agents.testing._golden.case import CaseError
    from otel_agents.testing._playback.draft import draft_recording
    from otel_agents.testing._playback.recording import recording_path, save_recording

    file = result.case.file
    whole = [each for each in result.case_runs if each.run and each.run.complete and not each.is_void]
    run = next((each.run for each in sorted(whole, key=lambda each: each.status != result.verdict)), None)
    if run is None:
        note(f"{file.path}: nothing was recorded, since no run came to an end with its model.")
        return None
    try:
        draft = draft_recording(run, file.case)
    except CaseError as error:
        return f"{file.path}: {error}"
    save_recording(draft.data, file.path)
    for remark in (f"Wrote {recording_path(file.path)}", *draft.notes):
        note(remark)
    return None


def _keep(result: "CaseResult", *, baseline: bool, writes: bool) -> None:
    from otel_agents.testing._golden.files import set_baseline
    from otel_agents.testing._replay.drift import measure
    from otel_agents.testing._replay.good_run import writes_of

    file = result.case.file
    good = [case_run for case_run in result.case_runs if case_run.status == "passed"]
    path = next(path for path in result.paths if any(case_run.trajectory == list(path) for case_run in good))
    if baseline and (file.case.baseline is None or measure(file.case.baseline, path).changes):
        set_baseline(file, path)
        result.accepted = path
    if writes and good[0].run:
        saved = writes_of(good[0].run)
        saved.save(file)
        if withheld := ", ".join(saved.withheld):
            note(f"{file.path}: the writes of {withheld} are secret, redacted or not storable, so they were not saved.")


def blame(
    target: Annotated[str, typer.Argument(metavar="RUN_OR_CASE", help="A good stored run, or a golden case's file.")],
    graph: GraphOption,
    invariants: InvariantsOption = None,
    good: Annotated[
        str | None, typer.Option(help="For a case: a good run of it. By default, its saved writes are used.")
    ] = None,
    origin: Origin = LOCAL_STORE,
    stubs: StubsOption = None,
    budget: Annotated[int, typer.Option(min=1, max=100_000, help="The most reruns that try sets in turn.")] = 100,
    timeout: TimeoutOption = _DEFAULT_TIMEOUT,
    force_async: AsyncOption = False,
    offline: OfflineOption = False,
    allowed_hosts: AllowHostOption = None,
    as_json: JsonOption = False,
) -> None:
    """Name the nodes whose change makes a once-good run fail. Their real code runs, unless you --stub them."""
    from otel_agents._views import replay as reports
    from otel_agents.testing._output_cache import OutputCache
    from otel_agents.testing._replay.blame import find_blame
    from otel_agents.testing._replay.results import CaseResult, ReplayPolicy
    from otel_agents.testing._replay.suite import BoundCase
    from otel_agents.testing._replay.visit_changes import start_difference

    mode = _offline_mode(offline, allowed_hosts)
    file, saved, start, recording = _case_and_writes(target, good, origin, offline=offline)
    with _running_nodes():
        case = BoundCase(_load_suite(graph, invariants, stubs, timeout, False, force_async, mode), file, recording)
        _warn_of_side_effects(case.suite, "blame", ", several times")
        case_run = case.run(cache=OutputCache())
        if start and case_run.run and (other := start_difference(start, case_run.run)):
            raise UsageError(f"run {start.id} began with other values than the case, so it cannot stand in: {other}")
        result = CaseResult(case, ReplayPolicy(), [case_run])
        if case_run.failures and case_run.run is not None:
            result.blame = find_blame(case, saved, case_run, budget)
    if as_json:
        print_json(reports.as_json([result]))
    else:
        remark = counted(result.blame.runs, "rerun") if result.blame else "no reruns"
        _print_case(result.status, file.name, remark, result.lines())
    _exit_with_verdict(case.suite, [result.status])


def _case_and_writes(
    target: str, good: str | None, origin: Origin, *, offline: bool
) -> "tuple[CaseFile, SavedWrites, RunRecord | None, Recording | None]":
    """The case, the writes of a good run of it, with --good that run's first invocation, and a stored run's calls."""
    from otel_agents.testing._golden.files import SUFFIXES, load_case, parse_case
    from otel_agents.testing._golden.from_trace import draft_from_trace, invocations_around
    from otel_agents.testing._playback.draft import draft_recording
    from otel_agents.testing._playback.recording import parse_recording
    from otel_agents.testing._replay.writes import load_writes, writes_path

    path = Path(target)
    if path.suffix.lower() not in SUFFIXES and not path.exists():
        if good:
            raise UsageError(f"--good goes with a case's file, and {target} is none")
        records = invocations_around(origin.open(), target)
        fields = {"name": f"run {records[-1].id}", **draft_from_trace(records).fields()}
        file = parse_case(json.dumps(fields), Path(records[-1].id))
        recording = parse_recording(draft_recording(records, file.case).data, file.path) if offline else None
        return file, good_writes(records), None, recording
    file = load_case(path)
    if good:
        records = invocations_around(origin.open(), good)
        return file, good_writes(records), records[0], None
    saved = load_writes(path)
    if saved is None:
        raise UsageError(f"there is no {writes_path(path)}; name a good run with --good, or use `replay --save-writes`")
    if not saved.fits(file):
        raise UsageError(f"the input of {path} has changed since its writes were saved; name a good run with --good")
    return file, saved, None, None


def explore(
    places: CasesArgument,
    graph: GraphOption,
    invariants: InvariantsOption = None,
    stubs: StubsOption = None,
    faults: Annotated[bool, _flag("--faults", "Also fail nodes and tools, lose writes, and so on.")] = False,
    max_faults: Annotated[int, typer.Option(min=1, max=10, help="With --faults, the most in one run.")] = 2,
    budget: Annotated[int, typer.Option(min=1, max=100_000, help="The most runs for each case.")] = 200,
    seed: Annotated[int, typer.Option(help="Decides which runs are sampled, where not all fit the budget.")] = 0,
    save: Annotated[Path | None, typer.Option(help="Save each failure as a golden case in this folder.")] = None,
    no_reuse: Annotated[
        bool, _flag("--no-reuse", "Run every node every time, even on an input that it has had.")
    ] = False,
    jobs: JobsOption = 4,
    timeout: TimeoutOption = _DEFAULT_TIMEOUT,
    trace: TraceOption = False,
    force_async: AsyncOption = False,
    offline: OfflineOption = False,
    allowed_hosts: AllowHostOption = None,
    as_json: JsonOption = False,
) -> None:
    """Search for a merge order, or a fault, that breaks an invariant. The real nodes run, unless you --stub them."""
    from otel_agents._views import replay as reports
    from otel_agents.testing._golden.files import find_cases, load_case
    from otel_agents.testing._replay.explore import ExploreLimits, explore_case
    from otel_agents.testing._replay.results import in_parallel
    from otel_agents.testing._replay.suite import BoundCase

    files = [load_case(path) for path in find_cases(places)]
    limits = ExploreLimits(budget, seed, max_faults if faults else 0, not no_reuse)
    with _running_nodes():
        mode = _offline_mode(offline, allowed_hosts)
        suite = _load_suite(graph, invariants, stubs, timeout, trace, force_async, mode)
        cases = [BoundCase(suite, file) for file in files]
        _warn_of_side_effects(suite, "explore", ", many times")
        with _progress("Exploring", len(cases)) as advance:
            found = in_parallel(lambda case: explore_case(case, limits), cases, _jobs_for(suite, jobs), advance)
        for each in found:
            if save and each.status == "failed" and each.changes:
                each.save(save)
    if as_json:
        print_json(reports.explorations_json(found))
    else:
        for each in found:
            _print_case(each.status, each.case.file.name, each.coverage, each.lines())
        console().print("", plain(reports.explorations_summary(found), "bold"), sep="\n")
    _exit_with_verdict(suite, (each.status for each in found))


def _offline_mode(offline: bool, allowed_hosts: list[str] | None) -> "OfflineMode | None":
    from otel_agents.testing._replay.offline import OfflineMode

    if allowed_hosts and not offline:
        raise UsageError("--allow-host goes with --offline")
    return OfflineMode(allowed_hosts or ()) if offline else None


def _jobs_for(suite: "Suite", jobs: int) -> int:
    """Offline, one case runs at a time, so that a call from any thread is known to belong to it."""
    return 1 if suite.offline else jobs


def _warn_of_side_effects(suite: "Suite", command: str, how_often: str = "") -> None:
    if not suite.offline:
        note(f"{command} runs the real nodes, side effects included{how_often}. --stub NODE keeps one from running.")


def _load_suite(
    graph: str,
    invariants: list[str] | None,
    stubs: list[str] | None,
    timeout: float,
    trace: bool,
    force_async: bool,
    offline: "OfflineMode | None",
) -> "Suite":
    from otel_agents.testing._replay.suite import Suite

    suite = Suite.load(
        graph,
        invariants or (),
        stubs or (),
        time_limit=timeout or None,
        export=trace,
        force_async=force_async,
        offline=offline,
    )
    if trace:
        otel_agents.instrument()
    return suite


@contextlib.contextmanager
def _progress(label: str, total: int) -> Iterator[Callable[[], None]]:
    """A bar on standard error, if that is a terminal."""
    from rich.progress import MofNCompleteColumn, Progress

    out = console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=out, transient=True, disable=not out.is_terminal, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total)
        yield lambda: bar.advance(task)


@contextlib.contextmanager
def _running_nodes() -> Iterator[None]:
    """What the app or its child processes print goes to standard error, so standard output holds only the result."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except KeyboardInterrupt:
        _exit_now(130)  # the runs under way would otherwise go on, side effects included
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)


def _print_case(status: str, name: str, remark: str, lines: Iterable[str]) -> None:
    say(plain(f"{status:<9} ", _STYLES[status]) + plain(name) + plain(f"  {remark}", "dim"))
    say(*(f"    {part}" for line in lines for part in line.splitlines()))


def _exit_with_verdict(suite: "Suite", statuses: Iterable[str]) -> NoReturn:
    found = set(statuses)
    code = 1 if "failed" in found else 3 if "undecided" in found else 0
    if suite.has_hung:
        _exit_now(code)  # what the app does at exit may wait for the node that hangs
    raise typer.Exit(code)


def _exit_now(code: int) -> NoReturn:
    otel_agents.flush()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)
