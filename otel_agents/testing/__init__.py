"""Run a graph in a test, and get its `Run`."""

from otel_agents.testing._record import record

__all__ = ["record"]
