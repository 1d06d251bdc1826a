"""The rules for the golden set: the app's own, and what is only a warning in production."""

from otel_agents._examples.fiber_cut.invariants import INVARIANTS
from otel_agents.invariants import consistent_view, no_hazards

CI_INVARIANTS = [*INVARIANTS, consistent_view(max_age=2), no_hazards()]
