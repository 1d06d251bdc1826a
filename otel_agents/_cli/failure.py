"""Ends a command that could not do its job. Python's own exit code would be 1, which here means a violation."""

import contextlib
import os
import sys
import traceback
from typing import NoReturn

from otel_agents._cli.output import UsageError, say
from otel_agents._settings import ConfigurationError, load_settings
from otel_agents._spans.run_reader import TraceFormatError
from otel_agents._storage import StorageError
from otel_agents._views.terminal import plain
from otel_agents.invariants._loader import LoadError

_BAD_INPUT = (UsageError, StorageError, TraceFormatError, ConfigurationError, LoadError)


def give_up(error: BaseException) -> NoReturn:
    message = _explained(error)
    if message is None and _is_strict():
        raise error
    with contextlib.suppress(OSError):
        if message is None:
            traceback.print_exception(error)
        message = message or f"the command stopped on an unexpected {type(error).__name__}, and reached no verdict"
        say(plain("error: ", "bold red") + plain(message), stderr=True)
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:  # Python would try again at exit, and change the exit code.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(2)


def _explained(error: BaseException) -> str | None:
    if isinstance(error, RecursionError):
        return "a value is nested too deeply to be handled"
    if isinstance(error, MemoryError):
        return "there is not enough memory for this input"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename or 'cannot read or write'}: {error.strerror}"
    return str(error) if isinstance(error, _BAD_INPUT) else None


def _is_strict() -> bool:
    try:
        return load_settings().strict
    except Exception:
        return False
