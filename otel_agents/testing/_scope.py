"""The sessions that runs are recorded under in tests."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from opentelemetry.metrics import NoOpMeterProvider
from opentelemetry.trace import NoOpTracerProvider

from otel_agents._adapters.langgraph.patches import tracing_patches
from otel_agents._export.destination import Destination
from otel_agents._record.run import RunRecord
from otel_agents._recording.session import Session, sessions
from otel_agents._settings import load_settings
from otel_agents.invariants._processor import RuleProcessor
from otel_agents.invariants._rule import Invariant
from otel_agents.testing._injector import FaultInjector, injector_patches
from otel_agents.testing._patching import patched, set_to
from otel_agents.testing._process import current_settings

_OnRun = Callable[[RunRecord], None]


@contextlib.contextmanager
def scope(rules: Sequence[Invariant], on_run: _OnRun, injector: FaultInjector, *, export: bool) -> Iterator[None]:
    """Records the runs inside it. With `export`, their spans and metrics go where `instrument()` sends them."""
    process = sessions.process
    destination = process.destination if process and export else _no_export()
    finished = _both(on_run, process.on_run if process else None)
    session = Session(current_settings(), RuleProcessor(rules), destination, finished, injector)
    try:
        with set_to(sessions.scoped, session), patched(tracing_patches), patched(injector_patches):
            if injector.playback:
                from otel_agents.testing._playback.stand_ins import playing_back

                with playing_back(injector.playback):
                    yield
            else:
                yield
    finally:
        if process:
            process.applied.update((rule, True) for rule in rules if session.applied[rule] and rule in process.applied)


@contextlib.contextmanager
def watching(on_run: _OnRun) -> Iterator[None]:
    """Calls `on_run` for every run in the process, in any thread or task, with or without `instrument()`."""
    session = instrumented = sessions.process
    if session is None:
        # A later instrument() replaces this session and takes over its patches. It would also keep the destination
        # if the settings were the same, so these name another store.
        settings = load_settings().model_copy(update={"store": Path(os.devnull)})
        session = sessions.process = Session(settings, RuleProcessor(()), _no_export.__wrapped__())
        tracing_patches.acquire()
    before, session.on_run = session.on_run, _both(on_run, session.on_run)
    try:
        yield
    finally:
        if sessions.process is session and instrumented is None:
            sessions.process = None
            tracing_patches.release()
        elif sessions.process:
            sessions.process.on_run = before


def _both(first: _OnRun, second: _OnRun | None) -> _OnRun:
    def both(record: RunRecord) -> None:
        first(record)
        if second:
            second(record)

    return both


@functools.cache
def _no_export() -> Destination:
    return Destination(NoOpTracerProvider(), NoOpMeterProvider(), load_settings())
