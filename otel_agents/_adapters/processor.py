"""The span processor that an app adds to its own provider."""

from collections.abc import Callable, Iterable
from typing import Any

from otel_agents._model.run import Run
from otel_agents.invariants._processor import RuleProcessor, with_gates
from otel_agents.invariants._rule import Invariant


class InvariantSpanProcessor(RuleProcessor):
    """Has its rules evaluated on every run that its provider traces, and the trace tagged before export.

    `instrument(invariants=...)` makes one for you. Its place among a provider's processors does not matter.
    Its gates hold from the moment that it is made, with or without `instrument()`.
    """

    def __init__(self, invariants: Iterable[Invariant | Callable[[Run], Any]] = ()) -> None:
        super().__init__(invariants)
        if any(rule.enforce for rule in self.invariants):
            # Imported here, so that importing the package stays cheap.
            from otel_agents._adapters.lifecycle import lifecycle

            lifecycle.start_for_gates(self.invariants)
            with_gates.add(self)
