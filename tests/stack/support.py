"""Ports, waiting, running an app, and reading what the servers hold."""

import json
import os
import random
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import httpx
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import StatusCode, format_trace_id, set_span_in_context
from ruamel.yaml import YAML

from deploy.stack import servers
from deploy.stack.process import is_free
from tests.support.waiting import eventually

HERE = Path(__file__).parent
http = httpx.Client(trust_env=False, timeout=60)

# Below the kernel's range for outgoing connections, which could take the port of a server that a test has stopped.
# Each worker has a block of its own.
_FIRST_PORT = 20000 + 1000 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw11")[2:]) % 12)
_unused_ports = random.sample(range(_FIRST_PORT, _FIRST_PORT + 1000), 1000)


def free_port(_usual=None):
    while not is_free(port := _unused_ports.pop()):
        pass
    return port


def load_yaml(source):
    return YAML(typ="safe").load(source)


def new_collector(directory, *overlays, **variables):
    """A Collector from the shipped files, not yet started. `received` gives the spans that reached it."""
    variables["TRACES_FILE"] = str(directory / "traces.jsonl")
    return servers.collector(directory, [*overlays, HERE / "copy-to-file.yaml"], variables, free_port)


def traces_file(collector):
    return Path(collector.environment["TRACES_FILE"])


def received(collector):
    """The OTLP JSON spans in a Collector's file, by trace id."""
    traces = defaultdict(list)
    # What follows the last newline is still being written.
    for line in traces_file(collector).read_bytes().split(b"\n")[:-1]:
        for resource in json.loads(line)["resourceSpans"]:
            for scope in resource["scopeSpans"]:
                for span in scope["spans"]:
                    traces[span["traceId"]].append(span)
    return traces


def has_root(spans):
    return any("parentSpanId" not in span for span in spans)


def make_span(service, *events, attributes=None, error=None, parent=None):
    provider = TracerProvider(resource=Resource({"service.name": service}), shutdown_on_exit=False)
    span = provider.get_tracer("test").start_span("work", parent and set_span_in_context(parent), attributes=attributes)
    for event in events:
        span.add_event("event", event)
    if error:
        span.set_status(StatusCode.ERROR, error)
    span.end()
    return span


def send(collector, *spans):
    """Sends them in one request, and returns their trace ids."""
    body = encode_spans(spans).SerializeToString()
    headers = {"Content-Type": "application/x-protobuf"}
    http.post(f"{collector.url}/v1/traces", content=body, headers=headers).raise_for_status()
    return [format_trace_id(span.context.trace_id) for span in spans]


def app_environment(collector, service, **variables):
    """The environment of a process that sends its telemetry to this Collector, and to nowhere else."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("OTEL_", "LANGSMITH_"))}
    # On a busy machine, a Collector can take longer to answer than an exiting app waits by default.
    patient = {"OTEL_AGENTS_EXIT_TIMEOUT": "60", "OTEL_EXPORTER_OTLP_TIMEOUT": "60"}
    route = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_SERVICE_NAME": service}
    return inherited | patient | route | variables


def run_python(collector, service, *arguments, **variables):
    """Runs Python in a new process that sends to this Collector, and returns what it printed."""
    result = subprocess.run(
        [sys.executable, *arguments],
        env=app_environment(collector, service, **variables),
        cwd=collector.directory,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def run_orders(collector, service, *kinds, **variables):
    """One process that does a run of orders_app.py for each kind. Returns what it says of each run."""
    output = run_python(collector, service, HERE / "orders_app.py", *kinds, **variables)
    return [json.loads(line) for line in output.splitlines()]


def run_gates(collector, service, *kinds, **variables):
    """As `run_orders`, for gates_app.py. Returns the trace ids of each kind."""
    arguments = "-m", "tests.stack.gates_app", *kinds
    return json.loads(run_python(collector, service, *arguments, PYTHONPATH=str(HERE.parents[1]), **variables))


def run_demo(collector, service, *arguments):
    return run_python(collector, service, Path(sys.executable).with_name("otel-agents"), "demo", *arguments)


def search(jaeger, service, tags=None, **parameters):
    """Jaeger's traces that match, by trace id."""
    query = {"service": service, "tags": json.dumps(tags or {}), "limit": 5000} | parameters
    found = http.get(f"{jaeger.url}/api/traces", params=query).raise_for_status().json()["data"]
    return {trace["traceID"].zfill(32): trace["spans"] for trace in found}


def wait_until_stored(jaeger, collector, service, trace_ids):
    """Waits until Jaeger has every span that the Collector got of these traces. Returns the service's traces."""

    def whole():
        sent, stored = received(collector), search(jaeger, service)
        for trace_id in trace_ids:
            assert has_root(sent[trace_id]), f"{trace_id} has no root yet"
            assert {span["spanID"] for span in stored.get(trace_id, [])} == {span["spanId"] for span in sent[trace_id]}
        return stored

    return eventually(whole)


def as_dict(jaeger_fields):
    """A span's tags or an event's fields, with the values that the Collector split for Badger joined again."""
    values = {field["key"]: field["value"] for field in jaeger_fields}
    for name in ("otel_agents.patch", "otel_agents.value"):
        part = 1
        while f"{name}.{part}" in values:
            values[name] += values.pop(f"{name}.{part}")
            part += 1
    return values


def own_metric(server, name):
    lines = http.get(f"http://{server.address('telemetry')}/metrics").text.splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith((f"{name} ", f"{name}{{")))


def promql(prometheus, expression):
    answer = http.post(f"{prometheus.url}/api/v1/query", data={"query": expression}).json()
    assert answer["status"] == "success", answer
    return answer["data"]["result"]


def code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)\n```$", page.read_text(), re.MULTILINE | re.DOTALL)
