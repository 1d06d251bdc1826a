"""Assembles the commands."""

import importlib
import os
import sys
from collections.abc import Iterable
from typing import Annotated, Any

import typer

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
    for name in () if launch else ("stdout", "stderr"):
        if getattr(sys, name) is None:  # closed, as by `>&-`
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    excepthook = sys.excepthook
    try:
        app(prog_name="otel-agents")
    except launches as request:
        start = request.start
    except (SystemExit, KeyboardInterrupt):
        raise
    except BaseException as error:
        from otel_agents._cli.failure import give_up

        give_up(error)
    else:
        return
    finally:
        sys.excepthook = excepthook
    # Outside every handler, so that the script's exceptions and exit code stay its own.
    start()


def __getattr__(name: str) -> typer.Typer:
    if name != "app":
        raise AttributeError(name)
    return build_app()
