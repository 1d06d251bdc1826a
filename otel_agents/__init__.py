"""OpenTelemetry traces, state diffs and invariants for LangGraph multi-agent systems."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from otel_agents._adapters.api import InvariantSpanProcessor, flush, instrument, uninstrument
    from otel_agents._adapters.notes import current_run, decision, observe, source
    from otel_agents._adapters.plain.api import pipeline, traceable
    from otel_agents._load import load_run, load_runs
    from otel_agents._model.notes import Decision, ModelCall, Observation, Source, ToolCall
    from otel_agents._model.run import Run
    from otel_agents._model.steps import Merge, NodeRun, Step
    from otel_agents._provenance.audit import audit
    from otel_agents._provenance.nli import nli_judge
    from otel_agents._provenance.results import Audit, Link, Provenance, Sentence
    from otel_agents._provenance.why import why
    from otel_agents._record.notes import Hazard, Verdict
    from otel_agents._record.usage import Usage
    from otel_agents._values.unknown import UnknownValue
    from otel_agents.invariants._rule import InvariantViolation, Violation, invariant
    from otel_agents.invariants._waivers import waive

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
    "Usage",
    "Verdict",
    "Violation",
    "audit",
    "current_run",
    "decision",
    "flush",
    "instrument",
    "invariant",
    "load_run",
    "load_runs",
    "nli_judge",
    "observe",
    "pipeline",
    "source",
    "traceable",
    "uninstrument",
    "waive",
    "why",
]

# Names load on first use: pytest imports this package at every start, to find the plugin.
_HOMES = {
    "_adapters.api": ("InvariantSpanProcessor", "flush", "instrument", "uninstrument"),
    "_adapters.notes": ("current_run", "decision", "observe", "source"),
    "_adapters.plain.api": ("pipeline", "traceable"),
    "_load": ("load_run", "load_runs"),
    "_model.notes": ("Decision", "ModelCall", "Observation", "Source", "ToolCall"),
    "_model.run": ("Run",),
    "_model.steps": ("Merge", "NodeRun", "Step"),
    "_provenance.audit": ("audit",),
    "_provenance.nli": ("nli_judge",),
    "_provenance.results": ("Audit", "Link", "Provenance", "Sentence"),
    "_provenance.why": ("why",),
    "_record.notes": ("Hazard", "Verdict"),
    "_record.usage": ("Usage",),
    "_values.unknown": ("UnknownValue",),
    "invariants._rule": ("InvariantViolation", "Violation", "invariant"),
    "invariants._waivers": ("waive",),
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
