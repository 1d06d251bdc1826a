"""The commands for regression tests."""

import typer


def register(app: typer.Typer) -> None:
    pass
