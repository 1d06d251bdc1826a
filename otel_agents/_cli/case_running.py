"""What `replay`, `blame` and `explore` share: options, the loading of the app, output and the exit code."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

import otel_agents
from otel_agents._cli.output import UsageError, note, say
from otel_agents._views.terminal import console, plain

if TYPE_CHECKING:
    from otel_agents.testing._replay.offline import OfflineMode
    from otel_agents.testing._replay.suite import Suite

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

DEFAULT_TIMEOUT = 300.0
_STYLES = {"passed": "green", "failed": "bold red", "undecided": "yellow", "drifted": "yellow"}


def flag(name: str, text: str) -> Any:
    return typer.Option(name, help=text)


def offline_mode(offline: bool, allowed_hosts: list[str] | None) -> "OfflineMode | None":
    from otel_agents.testing._replay.offline import OfflineMode

    if allowed_hosts and not offline:
        raise UsageError("--allow-host goes with --offline")
    return OfflineMode(allowed_hosts or ()) if offline else None


def jobs_for(suite: "Suite", jobs: int) -> int:
    """Offline runs wait for no model. One goes at a time, so that a call from any thread is known to be its own."""
    return 1 if suite.offline else jobs


def warn_of_side_effects(suite: "Suite", command: str, how_often: str = "") -> None:
    if not suite.offline:
        note(f"{command} runs the real nodes, side effects included{how_often}. --stub NODE keeps one from running.")


def load_suite(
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
def progress(label: str, total: int) -> Iterator[Callable[[], None]]:
    """A bar on standard error, if that is a terminal."""
    from rich.progress import MofNCompleteColumn, Progress

    out = console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=out, transient=True, disable=not out.is_terminal, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total)
        yield lambda: bar.advance(task)


@contextlib.contextmanager
def running_nodes() -> Iterator[None]:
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


def print_case(status: str, name: str, remark: str, lines: Iterable[str]) -> None:
    say(plain(f"{status:<9} ", _STYLES[status]) + plain(name) + plain(f"  {remark}", "dim"))
    say(*(f"    {part}" for line in lines for part in line.splitlines()))


def exit_with_verdict(suite: "Suite", statuses: Iterable[str]) -> NoReturn:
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
