"""Assembles the commands."""

import importlib
import sys
from collections.abc import Iterable
from typing import Annotated, Any

import typer

from otel_agents._cli.terminal import UsageError, fail

# The commands that each module registers. Only the module of the command that was typed is imported.
_MODULES = {
    "demo": ("demo",),
    "launch": ("run",),
    "reading": ("runs", "show"),
    "state": ("state",),
    "report": ("report",),
    "provenance": ("why", "audit"),
    "check": ("check",),
    "regression": ("golden", "replay", "blame", "explore"),
    "export": ("export",),
    "prune": ("prune",),
    "doctor": ("doctor",),
}


def build_app(modules: Iterable[str] = _MODULES) -> typer.Typer:
    app = typer.Typer(name="otel-agents", no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_top_level)
    for name in modules:
        importlib.import_module(f"{__package__}.{name}").register(app)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"otel-agents {version('otel-agents')}")
        raise typer.Exit


def _top_level(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Traces, state diffs and invariants for LangGraph multi-agent systems."""


def main() -> None:
    needed = [module for module, commands in _MODULES.items() if sys.argv[1:2] and sys.argv[1] in commands]
    app = build_app(needed or _MODULES)
    launch = sys.modules.get(f"{__package__}.launch")
    launches: Any = launch.Launch if launch else ()
    try:
        app(prog_name="otel-agents")
    except launches as request:
        start = request.start
    except RecursionError:
        fail("a value is nested too deeply to be handled")
        sys.exit(2)
    except _input_errors() as error:
        fail(str(error))
        sys.exit(2)
    else:
        return
    # Outside every handler, so that the script's exceptions and exit code stay its own.
    start()


def _input_errors() -> tuple[type[Exception], ...]:
    if not isinstance(sys.exception(), Exception):
        return ()  # every command ends in SystemExit, and should not pay for these imports
    from otel_agents._model.run_reader import TraceFormatError
    from otel_agents._settings import ConfigurationError
    from otel_agents._storage.errors import StorageError
    from otel_agents.invariants._loader import LoadError

    return UsageError, StorageError, TraceFormatError, ConfigurationError, LoadError


def __getattr__(name: str) -> typer.Typer:
    if name != "app":
        raise AttributeError(name)
    return build_app()
