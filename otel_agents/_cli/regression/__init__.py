"""The commands for regression tests."""

import typer

from otel_agents._cli.regression import blame, explore, golden, replay


def register(app: typer.Typer) -> None:
    cases = typer.Typer(help="Make golden cases, for `replay` and `explore`.", no_args_is_help=True)
    cases.command()(golden.add)
    app.add_typer(cases, name="golden")
    app.command()(replay.replay)
    app.command()(blame.blame)
    app.command()(explore.explore)
