"""The span processor that carries rules."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.trace import Span, SpanProcessor

from otel_agents._model.run import Run
from otel_agents.invariants._rule import Invariant, as_invariants

# Set while a run's span starts, to collect the processors that see it.
enlisting: ContextVar[list["InvariantSpanProcessor"] | None] = ContextVar("otel_agents_enlisting", default=None)


class InvariantSpanProcessor(SpanProcessor):
    """Has its rules evaluated on every run that its provider traces, and the trace tagged before export.

    `instrument(invariants=...)` makes one for you. Its place among a provider's processors does not matter.

    The work is not done in `on_end`: a gate must act mid-run, a sampler can skip every hook, and before
    SDK 1.46 an ending span cannot be written to. The processor enlists with the run instead, which
    evaluates the rules at each moment and tags its spans before it ends them.
    """

    def __init__(self, invariants: Iterable[Invariant | Callable[[Run], Any]] = ()) -> None:
        self.invariants = as_invariants(invariants)

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        if (enlisted := enlisting.get()) is not None:
            enlisted.append(self)


def processors_of(provider: object) -> list[InvariantSpanProcessor]:
    """Those added straight to an SDK provider. Unlike `on_start`, this finds them for unsampled runs too."""
    added = getattr(getattr(provider, "_active_span_processor", None), "_span_processors", ())
    return [processor for processor in added if isinstance(processor, InvariantSpanProcessor)]
