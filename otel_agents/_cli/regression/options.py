"""What `replay`, `explore` and `blame` share."""

import contextlib
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

import otel_agents
from otel_agents._cli.output import say
from otel_agents._views.terminal import console, plain

if TYPE_CHECKING:
    from otel_agents.testing._replay.suite import Suite

Cases = Annotated[list[Path], typer.Argument(metavar="DIR", help="Folders of golden cases, or single files.")]
Graph = Annotated[
    str,
    typer.Option("--graph", help="file.py:name, module:name or langgraph.json: a graph, a builder or a factory."),
]
Stubs = Annotated[
    list[str] | None,
    typer.Option("--stub", help="A node that must not run: NODE returns nothing, NODE=file.py:name runs that instead."),
]
Jobs = Annotated[int, typer.Option("--jobs", "-j", min=1, max=256, help="How many run at once.")]
Timeout = Annotated[float, typer.Option(min=0, max=10**6, help="Seconds that one run may take; 0 for no limit.")]
Trace = Annotated[bool, typer.Option("--trace", help="Export the runs' spans, as the app would. By default, none is.")]
Async = Annotated[bool, typer.Option("--async", help="Use ainvoke, even if no node looks async.")]

DEFAULT_TIMEOUT = 300.0
_STYLES = {"passed": "green", "failed": "bold red", "undecided": "yellow", "drifted": "yellow"}


def load_suite(
    graph: str, invariants: list[str] | None, stubs: list[str] | None, timeout: float, trace: bool, force_async: bool
) -> "Suite":
    from otel_agents.testing._replay.suite import Suite

    suite = Suite.load(
        graph, invariants or (), stubs or (), time_limit=timeout or None, export=trace, force_async=force_async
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
    futures = logging.getLogger("concurrent.futures")
    futures.addFilter(_is_worth_logging)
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
        futures.removeFilter(_is_worth_logging)


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """False for the traceback that is logged when a node ends after its sibling failed. It tells nothing."""
    return not (record.exc_info and "cannot schedule new futures" in str(record.exc_info[1]))


def print_case(status: str, name: str, remark: str, lines: Iterable[str]) -> None:
    say(plain(f"{status:<9} ", _STYLES[status]) + plain(name) + plain(f"  {remark}", "dim"))
    for line in lines:
        for part in line.splitlines():
            say(f"    {part}")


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
