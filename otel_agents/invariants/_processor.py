"""Finds the rules that span processors bring to a run."""

import weakref
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.trace import Span, SpanProcessor

from otel_agents._model.run import Run
from otel_agents.invariants._rule import Invariant, as_invariants

# Set while a run's span starts, to collect the processors that see it.
enlisting: ContextVar[list["RuleProcessor"] | None] = ContextVar("otel_agents_enlisting", default=None)
#: The processors with gates that the app has made, and not shut down.
with_gates: "weakref.WeakSet[RuleProcessor]" = weakref.WeakSet()
_MAX_WRAPPERS = 8


class RuleProcessor(SpanProcessor):
    """Carries rules.

    The work is not done in `on_end`: a gate must act mid-run, a sampler can skip every hook, and before
    SDK 1.46 an ending span cannot be written to. The processor enlists with the run instead, which
    evaluates the rules at each moment and tags its spans before it ends them.
    """

    def __init__(self, invariants: Iterable[Invariant | Callable[[Run], Any]] = ()) -> None:
        self.invariants = as_invariants(invariants)

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        if (enlisted := enlisting.get()) is not None:
            enlisted.append(self)

    def shutdown(self) -> None:
        with_gates.discard(self)


def rules_on(provider: object, *, unplaced_gates: bool) -> list[Invariant]:
    """The rules of a provider's processors, wrapped ones included. No span is needed, so sampling cannot hide them.

    With `unplaced_gates`, the gates of all other processors count too, unless the provider clearly holds none of them.
    """
    found = list(_held_by(getattr(provider, "_active_span_processor", None), _MAX_WRAPPERS))
    rules = [rule for each in found if isinstance(each, RuleProcessor) for rule in each.invariants]
    if unplaced_gates and with_gates and not (found and all(map(_hides_nothing, found))):
        rules += (rule for each in list(with_gates) for rule in each.invariants if rule.enforce)
    return rules


def _held_by(processor: object, depth: int) -> Iterator[object]:
    if hasattr(type(processor), "on_end"):
        yield processor
        for value in tuple(getattr(processor, "__dict__", {}).values()) if depth else ():
            # A list of processors begins with one. Any other list may be long.
            many = type(value) in (list, tuple) and any(hasattr(type(first), "on_end") for first in value[:1])
            for inner in tuple(value) if many else (value,):
                yield from _held_by(inner, depth - 1)


def _hides_nothing(processor: object) -> bool:
    return isinstance(processor, RuleProcessor) or type(processor).__module__.startswith("opentelemetry.sdk.")
