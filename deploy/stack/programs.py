"""Finds the programs that the stack runs."""

import functools
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


class StackError(Exception):
    """A failure whose message is meant for the person at the terminal."""


@functools.cache
def built(name: str) -> str:
    """The path of `otelcol` or `jaeger`, which is built first if the cache lacks it."""
    result = subprocess.run([ROOT / "deploy/build-servers"], stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode:
        raise StackError("deploy/build-servers failed; its output says why.")
    return str(Path(result.stdout.strip()) / name)


def installed(*names: str) -> str:
    """The path of the first of these names that is on PATH."""
    for name in names:
        if path := shutil.which(name):
            return path
    raise StackError(f"{' or '.join(names)} is not on PATH. docs/deployment.md says how to install it.")
