"""One tracer in a process of its own. Reads each `Case` as a line, and answers it with a measurement."""

import functools
import gc
import importlib
import json
import logging
import os
import sys
import tempfile
import time
from collections.abc import Callable

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ALWAYS_ON
from workloads import WORKLOADS

SECONDS_PER_ROUND = 0.5
PEERS = {
    "OpenInference": ("openinference.instrumentation.langchain", "LangChainInstrumentor"),
    "Traceloop": ("opentelemetry.instrumentation.langchain", "LangchainInstrumentor"),
}


def set_up(name: str, exporter: InMemorySpanExporter, folder: str) -> Callable[[], object]:
    """Returns what completes a round's export."""
    provider = TracerProvider(ALWAYS_OFF if name == "unsampled" else ALWAYS_ON)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    meters = MeterProvider([InMemoryMetricReader()])
    if name in PEERS:
        module, instrumentor = PEERS[name]
        getattr(importlib.import_module(module), instrumentor)().instrument(
            tracer_provider=provider, meter_provider=meters
        )
    elif name != "untraced":
        import otel_agents

        os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
        if name == "local store":
            otel_agents.instrument(store=folder, strict=True)
            return otel_agents.flush
        # One rule after every step, and four at the end.
        rules = [
            otel_agents.invariant(lambda run: run.state.get("n", 0) >= 0, name="each step", every_step=True),
            otel_agents.invariant(lambda run: len(run.trajectory) > 0, name="trajectory"),
            otel_agents.invariant(lambda run: None not in run.state.values(), name="whole state"),
            otel_agents.invariant(lambda run: all(node.completed for node in run.steps[-1].nodes), name="nodes"),
            otel_agents.invariants.no_hazards(),
        ]
        chosen = rules if name == "five invariants" else []
        otel_agents.instrument(tracer_provider=provider, meter_provider=meters, invariants=chosen, strict=True)
    return lambda: None


def main(name: str, folder: str) -> None:
    # A peer gives each message attributes of its own, and the SDK warns for each span that has too many.
    logging.getLogger("opentelemetry.attributes").setLevel(logging.ERROR)
    exporter = InMemorySpanExporter()
    complete = set_up(name, exporter, folder)

    @functools.cache
    def prepared(workload: str, tasks: int, state: int) -> tuple[Callable[[], object], int]:
        run = WORKLOADS[workload](tasks, state)
        exporter.clear()
        run()
        size = encode_spans(exporter.get_finished_spans()).ByteSize()
        exporter.clear()
        return run, size

    for line in sys.stdin:
        workload, tasks, state, full_collections = line.split()
        run, size = prepared(workload, int(tasks), int(state))
        complete()
        seconds = SECONDS_PER_ROUND * min(max(int(tasks), int(state)), 3)
        if full_collections == "True":
            seconds *= 12  # enough for several of them
        else:
            # A full collection takes 60 ms to scan the imported modules, so whether one fell in a round would decide
            # its figure. Frozen, they are not scanned. What the runs allocate is still collected, and counted.
            gc.collect()
            gc.freeze()
        start, runs = time.process_time(), 0
        while time.process_time() - start < seconds:
            run()
            exporter.clear()
            runs += 1
        complete()
        print(json.dumps({"cpu": (time.process_time() - start) / runs, "bytes": size}), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], scratch)
