"""Carries `otel-agents run` into workers that start a fresh interpreter. A forked worker inherits it."""

import multiprocessing.spawn
import os
import sys
from typing import Any

from otel_agents._adapters.api import instrument
from otel_agents._adapters.patches import Patch, PatchSet

_KEY = "otel_agents"


class _Setup:
    """Instruments the process that unpickles it."""

    def __reduce__(self) -> tuple[Any, ...]:
        from otel_agents._recording.session import sessions

        # A fork server's own environment may be older than these.
        variables = {name: value for name, value in os.environ.items() if name.startswith("OTEL_AGENTS_")}
        return (_set_up, (variables, sys.path)) if sessions.process else (_Setup, ())


def _with_setup(original: Any) -> Any:
    return lambda name: {**original(name), _KEY: _Setup()}


# This data reaches a worker before it imports the script, whose top level may run a graph.
_early_setup = PatchSet(lambda: [Patch(multiprocessing.spawn, "get_preparation_data", _with_setup, None)])


def instrument_workers() -> None:
    # Every process object copies this dict, also in pools with a launcher of their own, such as joblib's.
    vars(multiprocessing.current_process())["_config"][_KEY] = _Setup()
    if "forkserver" in multiprocessing.get_all_start_methods():
        # By default the server imports the script itself, where no gate is in place yet.
        multiprocessing.set_forkserver_preload([])
    _early_setup.acquire()


def _set_up(variables: dict[str, str], path: list[str]) -> _Setup:
    if not _early_setup.holders:
        os.environ.update(variables)
        sys.path[:] = path
        instrument()
        instrument_workers()
    return _Setup()
