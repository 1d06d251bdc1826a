"""The wrappers on what a graph reaches outside its loop: the store, `update_state`, remote graphs and model SDKs."""

from otel_agents._adapters.genai_spans import tracer_patches
from otel_agents._adapters.langgraph.remote import remote_patches
from otel_agents._adapters.langgraph.store import store_patches
from otel_agents._adapters.langgraph.updates import update_patches
from otel_agents._adapters.patches import Patch


def service_patches() -> list[Patch]:
    return [*store_patches(), *update_patches(), *remote_patches(), *tracer_patches()]
