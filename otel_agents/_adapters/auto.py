"""The entry point that `opentelemetry-instrument` loads. It needs only these methods, not the base class."""

from collections.abc import Collection
from typing import Any

from otel_agents._adapters.api import instrument, uninstrument


class Instrumentor:
    def instrumentation_dependencies(self) -> Collection[str]:
        return ()

    def instrument(self, **options: Any) -> None:
        instrument(tracer_provider=options.get("tracer_provider"), meter_provider=options.get("meter_provider"))

    def uninstrument(self, **options: Any) -> None:
        uninstrument()
