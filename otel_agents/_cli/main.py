"""Assembles the commands."""

import importlib
import os
import sys
from collections.abc import Callable, Iterable
from typing import Annotated

import typer

from otel_agents._cli.options import with_groups

# Each command, and the module that has a function or a group of that name. Only the one that was typed is loaded.
_COMMANDS = {
    "demo": "demo",
    "run": "launch",
    "runs": "reading",
    "findings": "on_call",
    "show": "reading",
    "thread": "on_call",
    "state": "state",
    "report": "reading",
    "ui": "ui",
    "why": "provenance",
    "audit": "provenance",
    "check": "check",
    "golden": "golden",
    "replay": "regression",
    "blame": "regression",
    "explore": "regression",
    "export": "reading",
    "prune": "prune",
    "doctor": "doctor",
}
_CONTEXT_SETTINGS = {
    "run": {"allow_interspersed_args": False},  # the options after the script are the script's
    "why": {"ignore_unknown_options": True},  # a negative number is a value, and not an option
}


def build_app(names: Iterable[str] = _COMMANDS) -> typer.Typer:
    app = typer.Typer(name="otel-agents", no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_top_level)
    for name in names:
        command = getattr(importlib.import_module(f"{__package__}.{_COMMANDS[name]}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(context_settings=_CONTEXT_SETTINGS.get(name))(with_groups(command))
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
    names = [name for name in sys.argv[1:2] if name in _COMMANDS] or _COMMANDS
    app = build_app(names)
    scripts: list[Callable[[], None]] = []
    for name in () if "run" in names else ("stdout", "stderr"):
        if getattr(sys, name) is None:  # closed, as by `>&-`
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    excepthook = sys.excepthook
    try:
        app(prog_name="otel-agents", obj=scripts)
    except (SystemExit, KeyboardInterrupt) as stop:
        if not scripts or getattr(stop, "code", None) != 0:
            raise
    except BaseException as error:
        from otel_agents._cli.failure import give_up

        give_up(error)
    finally:
        sys.excepthook = excepthook
    # Outside every handler, so that the script's exceptions and exit code stay its own.
    for start in scripts:
        start()
