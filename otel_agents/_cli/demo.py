"""`demo`: runs an example app, and shows what its trace reveals."""

import importlib
import itertools
import shlex
import time
from collections.abc import Callable
from typing import Annotated

import typer
from rich.console import Group, RenderableType
from rich.table import Table

import otel_agents
from otel_agents._cli.options import chat_model
from otel_agents._cli.output import UsageError, say
from otel_agents._record.run import RunRecord
from otel_agents._spans.reader import read_runs
from otel_agents._spans.stored import from_otlp
from otel_agents._views.account import RunAccount
from otel_agents._views.run_text import run_parts
from otel_agents._views.terminal import console, draw, plain

# Each module has SCENARIOS and DEFAULT_SCENARIOS. A scenario may name a `figure` to follow and a `key` to audit.
# One with `turns` is a conversation, which is shown as it went.
_EXAMPLES = {
    "fiber-cut": "otel_agents._examples.fiber_cut.scenarios",
    "writer": "otel_agents._examples.writer.scenarios",
    "support": "otel_agents._examples.support.scenarios",
}


def demo(
    example: Annotated[str, typer.Argument(help=f"One of: {', '.join(_EXAMPLES)}.")] = "fiber-cut",
    scenario: Annotated[list[str] | None, typer.Option(help="A scenario's name, or `all`. Can be repeated.")] = None,
    seed: Annotated[int, typer.Option(help="Varies the simulated agents.")] = 0,
    model: Annotated[str | None, typer.Option(help="A real chat model, as provider:name.")] = None,
    repeat: Annotated[
        int, typer.Option(min=0, help="Rounds to play, each with the next seed. 0 goes on until stopped.")
    ] = 1,
    interval: Annotated[float, typer.Option(min=0, max=86_400, help="Seconds to wait between scenarios.")] = 0,
    quiet: Annotated[bool, typer.Option("--quiet", help="Print one line for each scenario.")] = False,
) -> None:
    """Run an example app, and show what its trace reveals."""
    if example not in _EXAMPLES:
        raise UsageError(f"there is no example {example!r}; the examples are {', '.join(_EXAMPLES)}")
    module = importlib.import_module(_EXAMPLES[example])
    names = list(module.SCENARIOS) if scenario and "all" in scenario else scenario or module.DEFAULT_SCENARIOS
    names = [name.replace("_", "-").replace(" ", "-") for name in names]
    if unknown := [name for name in names if name not in module.SCENARIOS]:
        raise UsageError(f"{example} has no scenario {unknown[0]!r}; it has {', '.join(module.SCENARIOS)}")
    chosen_model = chat_model(model) if model else None
    out = console()
    otel_agents.instrument()
    destination, read_back = _copy_spans()
    rounds = range(repeat) if repeat else itertools.count()
    for count, (number, name) in enumerate((number, name) for number in rounds for name in names):
        time.sleep(interval if count else 0)
        chosen = module.SCENARIOS[name]
        otel_agents.instrument(invariants=chosen.invariants)
        out.print(
            plain(f"{example}, {name}", "bold reverse") + plain(f" {chosen.summary} ({model or 'simulated agents'})")
        )
        played = chosen.play(seed + number, chosen_model)
        records = read_back()
        if not quiet:
            if hasattr(chosen, "turns"):
                out.print(_conversation(played.lines), "")
            for record in records:
                if len(names) == 1 or not (hasattr(chosen, "figure") or hasattr(chosen, "turns")):
                    draw(out, [*run_parts(RunAccount(record), out.width), plain("")])
                if hasattr(chosen, "figure"):
                    out.print(_why_and_audit(record, chosen.figure, chosen.key, briefly=len(names) > 1), "")
            if not records:
                out.print("Its trace was not sampled, so there is nothing to show.")
    if otel_agents.flush():
        hint = " Try `otel-agents runs` and `otel-agents show last`." if "local store" in destination else ""
        say(f"The traces went to {destination}.{hint}")


def _conversation(lines: list[tuple[str, str]]) -> RenderableType:
    grid = Table.grid(padding=(0, 0, 0, 2), pad_edge=True)
    for speaker, said in lines:
        grid.add_row(plain(speaker, "dim"), plain(said))
    return grid


def _why_and_audit(record: RunRecord, figure: str, key: str, *, briefly: bool) -> RenderableType:
    from otel_agents._provenance.audit import audit_recorded, text_at
    from otel_agents._provenance.declared import Declared
    from otel_agents._provenance.prose.citations import CitationMarks
    from otel_agents._views.provenance import draw_audit, draw_provenance

    run = otel_agents.Run(record)
    subject = text_at(run, key)
    return Group(
        plain(f"$ otel-agents why {record.id} {shlex.quote(figure)}", "dim"),
        draw_provenance(otel_agents.why(run, figure)),
        plain(f"$ otel-agents audit {record.id} --key {key}", "dim"),
        draw_audit(
            audit_recorded(run, subject.text, subject.gap, None, CitationMarks(), Declared()), problems_only=briefly
        ),
    )


def _copy_spans() -> tuple[str, Callable[[], list[RunRecord]]]:
    """Where spans go, and a function that reads back the runs which went there since its last call."""
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    from otel_agents._recording.session import sessions

    route = sessions.process.destination.spans() if sessions.process else None
    if route is None or not isinstance(route.provider, TracerProvider):
        raise UsageError("tracing is switched off, so the demo would have nothing to show; see `otel-agents doctor`")
    copies = InMemorySpanExporter()
    route.provider.add_span_processor(SimpleSpanProcessor(copies))

    def read_back() -> list[RunRecord]:
        spans = copies.get_finished_spans()
        copies.clear()
        return read_runs(from_otlp(encode_spans(spans).resource_spans))

    return route.description, read_back
