"""Gives the runs of one call a session of their own."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from opentelemetry.metrics import NoOpMeterProvider
from opentelemetry.trace import NoOpTracerProvider

from otel_agents._export.destination import Destination
from otel_agents._instrumentation.langgraph.seams import hooks
from otel_agents._instrumentation.session import Session, sessions
from otel_agents._model.log import RunLog
from otel_agents._settings import load_settings
from otel_agents.invariants._processor import InvariantSpanProcessor
from otel_agents.invariants._rule import Invariant


def instrumented_rules() -> tuple[Invariant, ...]:
    return sessions.process.processor.invariants if sessions.process else ()


@contextlib.contextmanager
def scope(
    rules: Sequence[Invariant], on_run: Callable[[RunLog], None], interceptor: Any = None, *, export: bool = True
) -> Iterator[None]:
    """With `export`, spans and metrics go where `instrument()` sends them, if it was called."""
    process, outer = sessions.process, sessions.scoped.get()
    settings = process.settings if process else load_settings()
    destination = process.destination if process and export else _nowhere()

    def finished(log: RunLog) -> None:
        on_run(log)
        if outer and outer.on_run and outer.interceptor is None:
            outer.on_run(log)

    session = Session(settings, InvariantSpanProcessor(rules), destination, finished, interceptor)
    sessions.scoped.set(session)
    hooks.acquire()
    try:
        yield
    finally:
        hooks.release()
        # Not a reset: a fixture may be torn down in another context than it was set up in.
        sessions.scoped.set(outer)
        if process:
            process.applied.update((rule, True) for rule in rules if session.applied[rule] and rule in process.applied)


@functools.cache
def _nowhere() -> Destination:
    return Destination(NoOpTracerProvider(), NoOpMeterProvider(), load_settings())
