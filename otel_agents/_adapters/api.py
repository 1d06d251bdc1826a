"""Switches tracing on and off."""

import atexit
import os
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Literal

from opentelemetry.metrics import MeterProvider
from opentelemetry.trace import TracerProvider

from otel_agents._model.run import Run
from otel_agents.invariants._processor import RuleProcessor, with_gates
from otel_agents.invariants._rule import Invariant, as_tuple


def instrument(
    *,
    invariants: Iterable[Invariant | Callable[[Run], Any]] | None = None,
    tracer_provider: TracerProvider | None = None,
    meter_provider: MeterProvider | None = None,
    capture: Literal["values", "shape"] | None = None,
    redact: Iterable[str] | None = None,
    metadata_keys: Iterable[str] | None = None,
    ignore_hazards: Iterable[str] | None = None,
    max_string_length: int | None = None,
    max_event_size: int | None = None,
    max_prompt_size: int | None = None,
    full_state_every: int | None = None,
    store: str | os.PathLike[str] | None = None,
    retention_days: float | None = None,
    retention_action: Literal["archive", "delete"] | None = None,
    model_spans: bool | None = None,
    prices: Mapping[str, Mapping[str, float]] | str | os.PathLike[str] | None = None,
    progress_after: float | None = None,
    stuck_after: float | None = None,
    exit_timeout: float | None = None,
    report_only: bool | None = None,
    disabled: bool | None = None,
    strict: bool | None = None,
) -> None:
    """Trace every LangGraph graph in this process, whenever it was compiled.

    An argument that is left out keeps its value from an earlier call, or else comes from its
    OTEL_AGENTS_* variable. docs/configuration.md describes each. A bad value raises ValueError.
    """
    given = {name: value for name, value in locals().items() if value is not None}
    for name in given.keys() & {"redact", "metadata_keys", "ignore_hazards"}:
        given[name] = as_tuple(given[name])
    # Imported here, so that importing the package stays cheap.
    from otel_agents._adapters.lifecycle import lifecycle

    lifecycle.start(given)
    atexit.unregister(lifecycle.stop_at_exit)
    atexit.register(lifecycle.stop_at_exit)


def uninstrument() -> None:
    """Deliver what is queued, stop tracing new runs, and forget the arguments of `instrument()`."""
    from otel_agents._adapters.lifecycle import lifecycle

    lifecycle.stop()


def flush(timeout: float = 10.0) -> bool:
    """Export what has been recorded, and where each unfinished run is, waiting up to `timeout` seconds.

    Returns whether everything since the last flush was delivered. For a provider of your own, that is
    what its `force_flush` says.
    """
    from otel_agents._recording.session import sessions
    from otel_agents._recording.watchdog import watchdog

    began = time.monotonic()
    watchdog.report_all(began + timeout / 2)
    session = sessions.process
    return session is None or session.destination.flush(max(0, began + timeout - time.monotonic()))


class InvariantSpanProcessor(RuleProcessor):
    """Has its rules evaluated on every run that its provider traces, and the trace tagged before export.

    `instrument(invariants=...)` makes one for you. Its place among a provider's processors does not matter.
    Its gates hold from the moment that it is made, with or without `instrument()`.
    """

    def __init__(self, invariants: Iterable[Invariant | Callable[[Run], Any]] = ()) -> None:
        super().__init__(invariants)
        if any(rule.enforce for rule in self.invariants):
            from otel_agents._adapters.lifecycle import lifecycle

            lifecycle.start_for_gates(self.invariants)
            with_gates.add(self)


class Instrumentor:
    """The entry point that `opentelemetry-instrument` loads. It needs only these methods, not the base class."""

    def instrumentation_dependencies(self) -> Collection[str]:
        return ()

    def instrument(self, **options: Any) -> None:
        instrument(tracer_provider=options.get("tracer_provider"), meter_provider=options.get("meter_provider"))

    def uninstrument(self, **options: Any) -> None:
        uninstrument()
