"""Built-in rules. Each also takes the options of `otel_agents.invariant`."""

from otel_agents.invariants._budget import budget
from otel_agents.invariants._confidence import min_confidence
from otel_agents.invariants._grounded import grounded
from otel_agents.invariants._order_rules import at_most, must_run, never_runs, precedes, requires
from otel_agents.invariants._rule import Invariant, called, merged
from otel_agents.invariants._value_rules import conserved, consistent_view, no_hazards

__all__ = [
    "Invariant",
    "at_most",
    "budget",
    "called",
    "conserved",
    "consistent_view",
    "grounded",
    "merged",
    "min_confidence",
    "must_run",
    "never_runs",
    "no_hazards",
    "precedes",
    "requires",
]
