"""`run`: runs an unchanged script or module under instrumentation."""

import atexit
import builtins
import collections
import functools
import importlib.util
import json
import os
import pkgutil
import re
import shutil
import signal
import sys
import threading
from importlib.machinery import SourceFileLoader, SourcelessFileLoader
from pathlib import Path
from runpy import _run_module_as_main  # type: ignore[attr-defined]
from types import ModuleType
from typing import Annotated, Any

import typer

import otel_agents
from otel_agents._adapters.workers import instrument_workers
from otel_agents._cli.options import InvariantsOption
from otel_agents._cli.output import UsageError, say
from otel_agents._record.run import RunRecord
from otel_agents._settings import PREFIX, load_settings
from otel_agents._views.terminal import plain

_SIGTERM_SECONDS = 10


def run(
    context: typer.Context,
    command: Annotated[list[str], typer.Argument(metavar="APP [ARGS]...", help="A script, or with -m a module.")],
    module: Annotated[bool, typer.Option("-m", help="Run APP as a module, like `python -m`.")] = False,
    invariants: InvariantsOption = None,
) -> None:
    """Run an unchanged script with tracing on, and exit with its own code."""
    from otel_agents._recording.session import sessions

    target = command[0]
    # The script's folder takes the place of ours on the path. Under `python -P`, ours was never added.
    if not sys.flags.safe_path:
        del sys.path[0]
    sys.path.insert(0, _first_on_path(target, module=module))
    if not module and re.fullmatch(r"python[\d.]*", Path(target).name) and shutil.which(target):
        raise UsageError(f"leave out {target!r}: give the script itself, or -m and a module")
    if not (_module_exists(target) if module else Path(target).exists()):
        raise UsageError(f"there is no {'module' if module else 'file'} {target!r}")
    sys.argv = command
    if invariants:
        # In the environment, so that they stay in force when the script calls instrument() itself.
        sources = [os.path.abspath(source) if os.path.isfile(source) else source for source in invariants]
        os.environ[f"{PREFIX}INVARIANTS"] = json.dumps([*load_settings().invariants, *sources])
    violations: collections.Counter[str] = collections.Counter()
    atexit.register(_summarise, violations)
    otel_agents.instrument()
    if sessions.process:
        sessions.process.on_run = functools.partial(_count, violations)
        signal.signal(signal.SIGTERM, _flush_and_die)
        instrument_workers()
    # `main` starts the script after Typer has returned, so that Typer does not handle the script's exceptions.
    context.obj.append(functools.partial(_run_as_main, target, module=module))


def _module_exists(name: str) -> bool:
    # Checks only the top package, since finding the rest would run the user's code before tracing is on.
    try:
        return importlib.util.find_spec(name.partition(".")[0]) is not None
    except (ImportError, ValueError):
        return False


def _first_on_path(target: str, *, module: bool) -> str:
    if module:
        return os.getcwd()
    return os.path.abspath(target) if _holds_main(target) else os.path.dirname(os.path.realpath(target))


def _run_as_main(target: str, *, module: bool) -> None:
    """Runs it as `python` does.

    The public functions of `runpy` take `__main__` away once its last line has run, which breaks pickling in the
    threads and exit handlers that go on.
    """
    main: Any = ModuleType("__main__")
    main.__builtins__ = builtins
    sys.modules["__main__"] = main
    if module:
        _run_module_as_main(target)
    elif _holds_main(target):
        _run_module_as_main("__main__", alter_argv=False)
    else:
        path = main.__file__ = os.path.abspath(target)
        compiled = path.endswith(".pyc")
        loader = main.__loader__ = (SourcelessFileLoader if compiled else SourceFileLoader)("__main__", path)
        # A script's bytecode is never cached.
        code: Any = (
            loader.get_code("__main__") if compiled else compile(loader.get_data(path), path, "exec", dont_inherit=True)
        )
        exec(code, vars(main))


def _holds_main(target: str) -> bool:
    """Whether it is a folder or a zip file."""
    return pkgutil.get_importer(os.path.abspath(target)) is not None


def _count(violations: collections.Counter[str], record: RunRecord) -> None:
    violations.update(verdict.invariant for verdict in otel_agents.Run(record).violations)


def _summarise(violations: collections.Counter[str]) -> None:
    if violations:
        listed = ", ".join(f"{name} ({count}×)" if count > 1 else name for name, count in violations.items())
        say(plain(f"otel-agents: violated: {listed}", "red"), stderr=True)


def _flush_and_die(number: int, frame: object) -> None:
    """SIGTERM's default skips atexit. A script that sets its own handler replaces this one."""
    from otel_agents._adapters.lifecycle import lifecycle

    def deliver() -> None:
        lifecycle.end_unfinished_runs()
        otel_agents.flush(_SIGTERM_SECONDS)

    # In a thread, since the code that the signal interrupted may hold one of our locks.
    thread = threading.Thread(target=deliver, daemon=True)
    thread.start()
    thread.join(_SIGTERM_SECONDS)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
