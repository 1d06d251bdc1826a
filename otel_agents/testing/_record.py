"""Runs a graph under a session of its own."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from opentelemetry.metrics import NoOpMeterProvider
from opentelemetry.trace import NoOpTracerProvider

from otel_agents._export.destination import Destination
from otel_agents._instrumentation.langgraph.seams import hooks
from otel_agents._instrumentation.session import Session, sessions
from otel_agents._model.log import RunLog
from otel_agents._model.run import Run
from otel_agents._settings import load_settings
from otel_agents.invariants._processor import InvariantSpanProcessor
from otel_agents.invariants._rule import Invariant, InvariantViolation


def record(
    graph: Any, input: Any, *, invariants: Iterable[Invariant | Callable[[Run], Any]] = (), **options: Any
) -> Run:
    """Invoke the graph with these rules, and return its run. Further arguments go to `invoke`."""
    logs: list[RunLog] = []
    with _scope(InvariantSpanProcessor(invariants), logs.append), contextlib.suppress(InvariantViolation):
        graph.invoke(input, **options)
    return Run(logs[-1])


@contextlib.contextmanager
def _scope(processor: InvariantSpanProcessor, on_run: Callable[[RunLog], None]) -> Iterator[None]:
    process = sessions.process
    settings = process.settings if process else load_settings()
    nowhere = Destination(NoOpTracerProvider(), NoOpMeterProvider(), settings)
    token = sessions.scoped.set(Session(settings, processor, process.destination if process else nowhere, on_run))
    hooks.acquire()
    try:
        yield
    finally:
        hooks.release()
        sessions.scoped.reset(token)
