"""Runs the command in this process, which is far quicker than `processes.cli`."""

import contextlib
import functools
import io
import json
import sys
from importlib.metadata import entry_points
from typing import NamedTuple
from unittest import mock

import pytest


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@functools.cache
def _main():
    return entry_points(group="console_scripts")["otel-agents"].load()


def cli(*arguments, expect=0):
    """`expect` is the exit code, or None for any."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with (
        mock.patch.object(sys, "argv", ["otel-agents", *map(str, arguments)]),
        mock.patch.object(sys, "excepthook", sys.excepthook),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as stop,
    ):
        _main()()
    result = Result(stop.value.code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())
    assert expect in (None, result.code), result
    return result


def refused(*arguments):
    """The message of a command that must exit with 2."""
    return cli(*arguments, expect=2).err
