"""OpenTelemetry traces, state diffs and invariants for LangGraph multi-agent systems."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from otel_agents._instrumentation.api import flush, instrument, uninstrument
    from otel_agents._instrumentation.notes import current_run, decision, observe, source
    from otel_agents._instrumentation.plain.api import pipeline, traceable
    from otel_agents._instrumentation.processor import InvariantSpanProcessor
    from otel_agents._model.notes import Decision, Hazard, ModelCall, Observation, Source, ToolCall, Verdict
    from otel_agents._model.run import Run
    from otel_agents._model.steps import Merge, NodeRun, Step
    from otel_agents._provenance.audit import audit
    from otel_agents._provenance.links import Link, Provenance
    from otel_agents._provenance.verdicts import Audit, Sentence
    from otel_agents._provenance.why import why
    from otel_agents._state.unknown import UnknownValue
    from otel_agents.invariants._rule import InvariantViolation, Violation, invariant

__all__ = [
    "Audit",
    "Decision",
    "Hazard",
    "InvariantSpanProcessor",
    "InvariantViolation",
    "Link",
    "Merge",
    "ModelCall",
    "NodeRun",
    "Observation",
    "Provenance",
    "Run",
    "Sentence",
    "Source",
    "Step",
    "ToolCall",
    "UnknownValue",
    "Verdict",
    "Violation",
    "audit",
    "current_run",
    "decision",
    "flush",
    "instrument",
    "invariant",
    "observe",
    "pipeline",
    "source",
    "traceable",
    "uninstrument",
    "why",
]

# Names load on first use: pytest imports this package at every start, to find the plugin.
_HOMES = {
    "_instrumentation.api": ("flush", "instrument", "uninstrument"),
    "_instrumentation.notes": ("current_run", "decision", "observe", "source"),
    "_instrumentation.plain.api": ("pipeline", "traceable"),
    "_instrumentation.processor": ("InvariantSpanProcessor",),
    "_model.notes": ("Decision", "Hazard", "ModelCall", "Observation", "Source", "ToolCall", "Verdict"),
    "_model.run": ("Run",),
    "_model.steps": ("Merge", "NodeRun", "Step"),
    "_provenance.audit": ("audit",),
    "_provenance.links": ("Link", "Provenance"),
    "_provenance.verdicts": ("Audit", "Sentence"),
    "_provenance.why": ("why",),
    "_state.unknown": ("UnknownValue",),
    "invariants._rule": ("InvariantViolation", "Violation", "invariant"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("invariants", "testing"):
            return importlib.import_module(f"{__name__}.{name}")
        for home, names in _HOMES.items():
            if name in names:
                value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{home}"), name)
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
