"""Run a graph in a test, with stubs and faults, and make assertions about its `Run`."""

from otel_agents.testing import faults
from otel_agents.testing._assertions import assert_holds, assert_ran, assert_violates
from otel_agents.testing._record import arecord, record
from otel_agents.testing._recorded_run import RecordedRun

__all__ = ["RecordedRun", "arecord", "assert_holds", "assert_ran", "assert_violates", "faults", "record"]
