"""`doctor`: what is hooked, where telemetry goes, and what it holds."""

import os
from collections.abc import Iterator
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from rich.table import Column, Table

import otel_agents
from otel_agents._cli.options import JsonOption
from otel_agents._cli.output import print_json, say
from otel_agents._storage import StorageError
from otel_agents._storage.store import Store
from otel_agents._views.terminal import console, plain

if TYPE_CHECKING:
    from otel_agents._recording.session import Session


def doctor(as_json: JsonOption = False) -> None:
    """Say what is hooked, where spans and metrics would go from this environment, and what they hold."""
    from otel_agents._recording.session import sessions

    otel_agents.instrument()
    session = sessions.process
    facts: dict[str, Any] = {name: version(name) for name in ("otel-agents", "langgraph", "opentelemetry-sdk")}
    warnings = ["OTEL_AGENTS_DISABLED is set: nothing is traced, and no invariant is checked"]
    if session:
        facts.update(_facts(session))
        warnings = list(_warnings(session))
        session.applied.clear()  # no graph runs here, so do not warn at exit of rules that never applied
    if as_json:
        print_json({**facts, "warnings": warnings})
        return
    table = Table.grid(Column(style="bold"), Column(overflow="fold"), padding=(0, 2))
    for name, value in facts.items():
        table.add_row(name.replace("_", " "), plain(", ".join(value) or "none" if isinstance(value, list) else value))
    console().print(table, "An app that sets providers of its own gets the spans and metrics there instead.")
    for warning in warnings:
        say(plain(f"warning: {warning}", "yellow"))


def _facts(session: "Session") -> dict[str, Any]:
    from otel_agents._adapters.langgraph.patches import tracing_patches

    spans, settings = session.destination.spans(), session.settings
    shape_only = settings.capture == "shape"
    values = (
        f"state, decisions and errors, with secrets scrubbed and texts cut at {settings.max_string_length} characters"
    )
    return {
        "hooked": tracing_patches.working,
        "spans": spans.description,
        "metrics": session.destination.metrics().description,
        "capture": "shape: declared field names, types and sizes" if shape_only else f"values: {values}",
        "message_text": "recorded" if spans.message_text and not shape_only else "left out",
        "metric_labels": "names of graphs, nodes and invariants; no values or ids",
        "redact": list(settings.redact),
        "invariants": [rule.name for rule in session.processor.invariants],
        "gates": "report only" if settings.report_only else "enforced",
    }


def _warnings(session: "Session") -> Iterator[str]:
    from otel_agents._adapters.langgraph.patches import tracing_patches
    from otel_agents._export.destination import NOWHERE

    spans, metrics = session.destination.spans(), session.destination.metrics()
    if tracing_patches.lost:
        yield f"this version of LangGraph hides {', '.join(tracing_patches.lost)}; upgrade otel-agents"
    sampler = getattr(spans.provider, "sampler", None)
    described = sampler.get_description() if sampler else "AlwaysOnSampler"
    if not described.startswith(("AlwaysOnSampler", "ParentBased{root:AlwaysOnSampler")):
        yield (
            f"head sampling is on ({os.environ.get('OTEL_TRACES_SAMPLER', described)}): violations are still counted, "
            "but their traces can be lost. Sample in the Collector instead."
        )
    if spans.description == NOWHERE:
        yield "spans go nowhere, because OTEL_SDK_DISABLED or OTEL_TRACES_EXPORTER switches them off"
    if metrics.description == NOWHERE:
        yield f"metrics go nowhere, so no alert can fire. {_how_to_send_metrics()}"
    elif metrics.targets and not any(target.otlp for target in metrics.targets):
        yield f"metrics are only printed, so no alert can fire. {_how_to_send_metrics()}"
    otlp = [target.otlp for target in (*spans.targets, *metrics.targets) if target.otlp]
    yield from dict.fromkeys([*session.destination.ignored, *(problem for each in otlp for problem in each.problems())])
    if spans.store:
        yield from _store_problems(spans.store)


def _how_to_send_metrics() -> str:
    from otel_agents._export import environment

    if environment.switched_off("METRICS"):
        return "OTEL_SDK_DISABLED or OTEL_METRICS_EXPORTER switches them off."
    if environment.exporter_names("METRICS"):
        return "Add otlp to OTEL_METRICS_EXPORTER to send them."
    if environment.text("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"):
        return "The endpoint is for traces only. Set OTEL_EXPORTER_OTLP_METRICS_ENDPOINT to send them."
    return "Set OTEL_EXPORTER_OTLP_ENDPOINT to send them."


def _store_problems(store: Store) -> Iterator[str]:
    nearest = next(folder for folder in store.path.parents if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        yield f"the store cannot be written: {nearest} is not a writable folder"
    elif store.path.exists():
        try:
            store.runs(1)
        except StorageError as error:
            yield str(error)
