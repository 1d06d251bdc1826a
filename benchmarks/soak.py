"""Many runs with every kind of ending, 200 at a time: is memory flat, and is every span in its own trace?

    python benchmarks/soak.py [--runs N] [--fault-runs N]

Half the runs go through threads and half through asyncio. Then the same mix meets collectors that are down, slow and
refusing. Exits with 1 if anything is amiss.
"""

import argparse
import asyncio
import collections
import contextlib
import gc
import logging
import operator
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, interrupt
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider

import otel_agents
from otel_agents import _semconv as semconv
from otel_agents._guard import guard
from otel_agents._recording.session import sessions

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.support.receivers import HttpReceiver, free_port

AT_ONCE = 200
# Each ending, with the outcome and the violations that its last run must have.
ENDINGS = {
    "ok": ("ok", ()),
    "violated": ("ok", ("watch",)),
    "gated": ("error", ("gate",)),
    "error": ("error", ()),
    "endless": ("error", ()),
    "paused": ("interrupted", ()),
    "resumed": ("ok", ()),
    "abandoned": ("cancelled", ()),
}
# Python objects that may be alive at the end beyond those after warm-up, as a share.
MAX_GROWTH = 0.02


class State(TypedDict):
    job: str
    log: Annotated[list[str], operator.add]


def work(state: State) -> dict[str, Any]:
    otel_agents.decision(state["job"])
    return {"log": [state["job"]]}


def finish(state: State) -> None:
    otel_agents.decision(state["job"])
    if state["job"].startswith("error"):
        raise ValueError(state["job"])
    if state["job"].startswith(("paused", "resumed")):
        interrupt(state["job"])


def unless(ending: str) -> Any:
    return lambda run: not run.state["job"].startswith(ending) or otel_agents.Violation(run.state["job"])


RULES = [
    otel_agents.invariant(unless("violated"), name="watch"),
    otel_agents.invariant(unless("gated"), name="gate", before="finish", enforce=True),
]
SAVER = InMemorySaver()
_builder = StateGraph(State).add_node("a", work).add_node("b", work).add_node(finish)
_builder.add_edge(START, "a").add_edge(START, "b").add_edge(["a", "b"], "finish")
_builder.add_conditional_edges("finish", lambda state: "finish" if state["job"].startswith("endless") else END)
GRAPH: Any = _builder.compile(SAVER)
EXPECTED = (ValueError, GraphRecursionError, otel_agents.InvariantViolation)


def job(number: int) -> tuple[str, dict[str, Any], dict[str, Any]]:
    ending = list(ENDINGS)[number % len(ENDINGS)]
    name = f"{ending}-{number}"
    return ending, {"job": name}, {"configurable": {"thread_id": name}, "recursion_limit": 3}


def in_thread(number: int) -> None:
    ending, given, config = job(number)
    with contextlib.suppress(*EXPECTED):
        if ending == "abandoned":
            next(GRAPH.stream(given, config))
        else:
            GRAPH.invoke(given, config)
        if ending == "resumed":
            GRAPH.invoke(Command(resume=1), config)


async def in_task(number: int) -> None:
    ending, given, config = job(number)
    with contextlib.suppress(*EXPECTED):
        if ending == "abandoned":
            async with contextlib.aclosing(GRAPH.astream(given, config)) as stream:
                await anext(stream)
        else:
            await GRAPH.ainvoke(given, config)
        if ending == "resumed":
            await GRAPH.ainvoke(Command(resume=1), config)


def wave(start: int) -> None:
    async def gather() -> None:
        await asyncio.gather(*map(in_task, range(start, start + AT_ONCE)))

    if start // AT_ONCE % 2:
        asyncio.run(gather())
    else:
        with ThreadPoolExecutor(AT_ONCE) as pool:
            list(pool.map(in_thread, range(start, start + AT_ONCE)))
    for saved in (SAVER.storage, SAVER.writes, SAVER.blobs):
        saved.clear()


class Audit(SpanProcessor):
    """Each span says which job it belongs to, and must be in that job's trace."""

    def __init__(self) -> None:
        self.counts: collections.Counter[str] = collections.Counter()
        self.open_traces: dict[int, list[ReadableSpan]] = {}
        # The job of each recent trace. A report of progress is no part of its run's count, and may come after its end.
        self._jobs: dict[int, object] = {}
        self._lock = threading.Lock()

    def on_start(self, span: Any, parent_context: object = None) -> None:
        if span.parent is None:
            with self._lock:
                self._jobs[span.context.trace_id] = span.attributes[semconv.CONVERSATION_ID]
                if len(self._jobs) > 4 * AT_ONCE:
                    del self._jobs[next(iter(self._jobs))]

    def on_end(self, span: ReadableSpan) -> None:
        with self._lock:
            if (found := span.attributes or {}).get(semconv.KIND) == semconv.KIND_PROGRESS:
                self.counts["reports"] += 1
                self.counts["wrong"] += self._jobs.get(span.context.trace_id) != found[semconv.CONVERSATION_ID]
                return
            spans = self.open_traces.setdefault(span.context.trace_id, [])
            spans.append(span)
            if span.parent is None:
                self._check(dict(span.attributes or {}), self.open_traces.pop(span.context.trace_id))

    def _check(self, run: dict[str, Any], spans: list[ReadableSpan]) -> None:
        name = run[semconv.CONVERSATION_ID]
        ending = name.partition("-")[0]
        expected = ENDINGS["paused" if ending == "resumed" and semconv.RESUMED not in run else ending]
        claims = (semconv.DECISION_REASON, semconv.INVARIANT_MESSAGE)
        self.counts["runs"] += 1
        self.counts["spans"] += len(spans)
        self.counts["wrong"] += (run[semconv.OUTCOME], run[semconv.VIOLATIONS]) != expected
        self.counts["wrong"] += len(spans) != run[semconv.SPAN_COUNT]
        self.counts["wrong"] += any(
            (span.attributes or {}).get(claim, name) != name for span in spans for claim in claims
        )


def memory() -> tuple[int, float]:
    gc.collect()
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return sys.getallocatedblocks(), resident / 1e6


def soak(runs: int) -> bool:
    audit, provider = Audit(), TracerProvider()
    provider.add_span_processor(audit)
    meters = MeterProvider([InMemoryMetricReader()])
    otel_agents.instrument(invariants=RULES, tracer_provider=provider, meter_provider=meters, strict=True)
    samples, start = [], 0
    for tenth in range(1, 11):
        while audit.counts["runs"] < runs * tenth / 10:
            wave(start)
            start += AT_ONCE
        samples.append(memory())
        print(f"{audit.counts['runs']:>7} runs: {samples[-1][0]} allocated blocks, {samples[-1][1]:.0f} MB resident")
    otel_agents.uninstrument()
    growth = samples[-1][0] / samples[0][0] - 1
    print(f"{dict(audit.counts)}, {len(audit.open_traces)} traces left open, blocks grew {growth:+.2%} after warm-up")
    return not audit.counts["wrong"] and not audit.open_traces and growth < MAX_GROWTH


def faulty_collector(fault: str, runs: int) -> bool:
    """Every span must be either delivered or counted as lost."""
    made: list[None] = []

    class Counting(SpanProcessor):
        def on_end(self, span: ReadableSpan) -> None:
            made.append(None)

    with HttpReceiver(status=400 if fault == "refusing" else 200, delay=3 * (fault == "slow")) as receiver:
        down = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_port()}", "OTEL_EXPORTER_OTLP_TIMEOUT": "2"}
        os.environ.update(
            {"OTEL_BSP_MAX_QUEUE_SIZE": "1024", "OTEL_METRICS_EXPORTER": "none", "OTEL_EXPORTER_OTLP_TIMEOUT": "9"}
        )
        os.environ.update(down if fault == "down" else receiver.env)
        otel_agents.instrument(invariants=RULES, strict=True)
        assert sessions.process is not None
        provider: Any = sessions.process.destination.spans().provider
        provider.add_span_processor(Counting())
        began = time.perf_counter()
        for start in range(0, runs, AT_ONCE):
            wave(start)
        seconds = time.perf_counter() - began
        otel_agents.flush(120)
        otel_agents.uninstrument()
        delivered, lost = len(receiver.spans), guard.counts["spans"] + guard.counts["dropped_spans"]
    print(f"{fault:>8}: {seconds:.1f} s for {runs} jobs; {len(made)} spans, {delivered} arrived, {lost} counted lost")
    return delivered + lost == len(made)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--fault-runs", type=int, default=1000)
    arguments = parser.parse_args()
    logging.getLogger("otel_agents").setLevel(logging.ERROR)
    # LangGraph logs a late commit there when a stream is abandoned, traced or not.
    logging.getLogger("concurrent.futures").disabled = True
    results = [soak(arguments.runs)]
    results += [faulty_collector(fault, arguments.fault_runs) for fault in ("healthy", "down", "slow", "refusing")]
    sys.exit(not all(results))
