"""Prints the figures of docs/scale.md: `python -m tests.stack.measure_sizes`."""

import json
import tempfile
import time
from pathlib import Path

from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from deploy.stack import servers
from tests.stack.support import (
    free_port,
    new_collector,
    own_metric,
    received,
    run_demo,
    run_orders,
    traces_file,
)
from tests.support.waiting import eventually

WORKLOADS = {
    "fiber-cut": lambda collector: run_demo(
        collector, "sizes", "fiber-cut", "--scenario", "healthy", "--repeat", "1000", "--interval", "0", "--quiet"
    ),
    "large state": lambda collector: run_orders(collector, "sizes", *["large"] * 100),
}


def otlp_bytes(collector):
    def as_protobuf(fields):
        # OTLP JSON has ids in hex, where protobuf's JSON wants base64. Any ids of the right length will do.
        return fields | {key: "A" * (22 if key == "traceId" else 11) for key in fields if key.endswith("Id")}

    with traces_file(collector).open() as lines:
        requests = (json.loads(line, object_hook=as_protobuf) for line in lines)
        return sum(ParseDict(request, ExportTraceServiceRequest()).ByteSize() for request in requests)


def measure_storage(directory, workload):
    with (
        servers.jaeger(directory / "jaeger", free_port) as jaeger,
        new_collector(directory / "collector", "jaeger.yaml", JAEGER_ENDPOINT=jaeger.address("otlp")) as collector,
    ):
        workload(collector)
        spans = own_metric(collector, "otelcol_receiver_accepted_spans")
        eventually(lambda: own_metric(jaeger, "otelcol_exporter_sent_spans") == spans)
    runs = len(received(collector))
    disk = sum(path.stat().st_blocks * 512 for path in (jaeger.directory / "data").rglob("*"))
    sent = otlp_bytes(collector)
    return f"{runs} runs, each {spans / runs:.0f} spans, {sent / runs:,.0f} B of OTLP, {disk / runs:,.0f} B on disk"


def measure_sampler(directory, workload):
    with new_collector(directory, "tempo.yaml", "sampling.yaml", SAMPLING_PERCENT="0") as collector:
        before = own_metric(collector, "otelcol_process_memory_rss")
        workload(collector)
        time.sleep(2)
        grown = own_metric(collector, "otelcol_process_memory_rss") - before
    return f"{grown / len(received(collector)):,.0f} B in the sampler"


if __name__ == "__main__":
    for name, workload in WORKLOADS.items():
        with tempfile.TemporaryDirectory() as folder:
            print(f"{name}: {measure_storage(Path(folder), workload)}, {measure_sampler(Path(folder) / 's', workload)}")
