"""The apps that `otel-agents demo` runs. They are private, and the only realistic apps that the tests have."""

from otel_agents._examples import fiber_cut
from otel_agents._examples.fiber_cut.graph import build_graph
from otel_agents._examples.fiber_cut.invariants import INVARIANTS, no_overcommit
from otel_agents._examples.fiber_cut.scenarios import SCENARIOS as FIBER_CUT_SCENARIOS
from otel_agents._examples.fiber_cut.state import REGIONS, Flaws, total_shift
from otel_agents._examples.writer.scenarios import SCENARIOS as WRITER_SCENARIOS

__all__ = [
    "FIBER_CUT_SCENARIOS",
    "INVARIANTS",
    "REGIONS",
    "WRITER_SCENARIOS",
    "Flaws",
    "build_graph",
    "no_overcommit",
    "total_shift",
]

#: Module names, for `--graph` and `--invariants`.
FIBER_CUT = fiber_cut.__name__
FIBER_CUT_RULES = f"{FIBER_CUT}.invariants"


def play(*scenarios):
    """Runs these scenarios of the fiber-cut example, with no rule in force."""
    for name in scenarios:
        FIBER_CUT_SCENARIOS[name].play()
