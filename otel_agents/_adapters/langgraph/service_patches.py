"""The wrappers on what a graph reaches outside its loop: the long-term store, `update_state` and remote graphs."""

from otel_agents._adapters.patches import Patch


def service_patches() -> list[Patch]:
    return []
