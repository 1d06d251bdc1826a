"""Assembles the commands."""

import sys

import typer

from otel_agents._cli import demo, doctor, launch, provenance, reading, regression, report
from otel_agents._cli.terminal import UsageError, fail
from otel_agents._model.run_reader import TraceFormatError
from otel_agents._settings import ConfigurationError
from otel_agents._storage.errors import StorageError
from otel_agents.invariants._loader import LoadError

app = typer.Typer(
    name="otel-agents",
    help="Traces, state diffs and invariants for LangGraph multi-agent systems.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for _module in (demo, launch, reading, report, provenance, regression, doctor):
    _module.register(app)


def main() -> None:
    try:
        app(prog_name="otel-agents")
    except launch.Launch as request:
        start = request.start
    except (UsageError, StorageError, TraceFormatError, ConfigurationError, LoadError) as error:
        fail(str(error))
        sys.exit(2)
    else:
        return
    # Outside every handler, so that the script's exceptions and exit code stay its own.
    start()
