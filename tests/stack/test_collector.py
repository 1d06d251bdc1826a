"""The Collector's files on the real Collector, fed with plain OpenTelemetry spans."""

import os
import subprocess

import pytest
from ruamel.yaml import YAML

from deploy.stack.process import Server
from deploy.stack.programs import ROOT, built
from tests.stack.support import (
    HERE,
    as_dict,
    free_port,
    load_yaml,
    make_span,
    new_collector,
    own_metric,
    received,
    search,
    send,
    wait_until_stored,
)
from tests.support.waiting import eventually

PATCH, VALUE, VIOLATED = "otel_agents.patch", "otel_agents.value", "otel_agents.violated"

COLLECTOR = ROOT / "collector"
CUT = "[cut by the Collector]"


def validate(directory, *overlays):
    configs = [f"--config={COLLECTOR / name}" for name in ("base.yaml", *overlays)]
    environment = os.environ | {"COLLECTOR_QUEUE_DIR": str(directory)}
    return subprocess.run([built("otelcol"), "validate", *configs], env=environment, capture_output=True, text=True)


def through_jaeger(jaeger, collector, span):
    [trace_id] = send(collector, span)
    [stored] = wait_until_stored(jaeger, collector, span.resource.attributes["service.name"], [trace_id])[trace_id]
    return stored


@pytest.fixture
def otlp_receiver(tmp_path):
    ports = {"grpc": free_port(), "http": free_port()}
    variables = {"GRPC_PORT": str(ports["grpc"]), "HEALTH_PORT": str(ports["http"])}
    with Server(
        "receiver",
        [built("otelcol"), f"--config={HERE / 'otlp-receiver.yaml'}"],
        tmp_path,
        ports,
        f"http://127.0.0.1:{ports['http']}/",
        variables | {"TRACES_FILE": str(tmp_path / "received.jsonl")},
    ) as server:
        yield server


@pytest.mark.parametrize("route", ["jaeger.yaml", "tempo.yaml", "both.yaml"])
@pytest.mark.parametrize("extra", [[], ["sampling.yaml"]], ids=["all", "sampled"])
def test_each_overlay_is_valid(tmp_path, route, extra):
    result = validate(tmp_path, route, *extra)
    assert result.returncode == 0, result.stderr


def test_the_base_without_a_route_is_refused(tmp_path):
    result = validate(tmp_path)
    assert result.returncode != 0
    assert "at least one exporter" in result.stderr


def test_scale_out_balances_by_trace_id_with_valid_client_and_queue_settings(tmp_path):
    """Our build has no load_balancing exporter, so the settings that it shares with otlp_grpc are validated on that."""
    overlay = load_yaml(COLLECTOR / "scale-out.yaml")
    assert overlay["service"]["pipelines"] == {"traces": {"exporters": ["load_balancing"]}}
    balancer = overlay["exporters"]["load_balancing"]
    assert balancer.pop("routing_key") == "traceID"
    assert list(balancer.pop("resolver")) == ["dns"]
    client = balancer.pop("protocol")["otlp"]

    endpoint = {"endpoint": "127.0.0.1:4317"}
    exporters = {"otlp_grpc/client": client | endpoint, "otlp_grpc/queue": balancer | endpoint}
    stand_in = {"exporters": exporters, "service": {"pipelines": {"traces": {"exporters": list(exporters)}}}}
    YAML().dump(stand_in, tmp_path / "stand-in.yaml")
    result = validate(tmp_path, tmp_path / "stand-in.yaml")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("route", ["tempo.yaml", "both.yaml"])
def test_a_24_mb_request_arrives_unchanged_through_a_4_mib_link(tmp_path, jaeger, otlp_receiver, route):
    patch = "x" * 1_000_000
    spans = [make_span(route, *[{PATCH: patch}] * 3) for _ in range(8)]
    endpoints = {"TEMPO_ENDPOINT": otlp_receiver.address("grpc"), "JAEGER_ENDPOINT": jaeger.address("otlp")}
    with new_collector(tmp_path / "collector", route, **endpoints) as collector:
        trace_ids = send(collector, *spans)
        eventually(lambda: set(received(otlp_receiver)) == set(trace_ids))
        for [span] in received(otlp_receiver).values():
            attributes = [event["attributes"] for event in span["events"]]
            assert attributes == [[{"key": PATCH, "value": {"stringValue": patch}}]] * 3
        if route == "both.yaml":
            for [span] in wait_until_stored(jaeger, collector, route, trace_ids).values():
                assert [as_dict(log["fields"])[PATCH] for log in span["logs"]] == [patch] * 3
        else:
            assert search(jaeger, route) == {}


@pytest.mark.parametrize("name", [PATCH, VALUE])
@pytest.mark.parametrize(
    "text",
    ["a" * 60_000, "a" * 60_001, "a" * 120_000, "a" * 120_001, "a🚚条é" * 40_001, "a" + "🚚" * 590_000],
    ids=lambda text: f"{len(text.encode())} bytes",
)
def test_a_value_too_long_for_badger_is_split_without_loss(jaeger, collector, name, text):
    span = make_span(f"split {name} {len(text)}", {name: text, "nodes": ["a", "b"]}, {name: "short"})
    events = [as_dict(log["fields"]) for log in through_jaeger(jaeger, collector, span)["logs"]]
    assert events == [{"event": "event", name: text, "nodes": '["a","b"]'}, {"event": "event", name: "short"}]


def test_other_long_text_is_cut_and_marked_so_that_its_span_is_stored(jaeger, collector):
    text = "条" * 30_000
    span = make_span("cut", {"exception.message": text}, attributes={"db.query.text": text}, error=text)
    stored = through_jaeger(jaeger, collector, span)
    tags, event = as_dict(stored["tags"]), as_dict(stored["logs"][0]["fields"])
    for value in (tags["db.query.text"], tags["otel.status_description"], event["exception.message"]):
        assert value.endswith(CUT)
        assert text.startswith(value.removesuffix(CUT))


def test_spans_that_badger_refuses_are_counted_and_block_no_others(tmp_path, jaeger):
    variables = {"JAEGER_ENDPOINT": jaeger.address("otlp"), "JAEGER_SPLIT_VALUES": "false"}
    with new_collector(tmp_path, "jaeger.yaml", **variables) as collector:
        # Each fills a batch, and there are more of them than the Collector has senders.
        for _ in range(6):
            send(collector, make_span("refused", {PATCH: "x" * 1_100_000}))
        trace_ids = send(collector, make_span("refused"))
        assert list(wait_until_stored(jaeger, collector, "refused", trace_ids)) == trace_ids
        eventually(lambda: own_metric(jaeger, "otelcol_exporter_send_failed_spans") >= 6)


def test_a_violation_later_than_the_sampling_wait_is_kept_without_the_earlier_spans(tmp_path, jaeger):
    variables = {"JAEGER_ENDPOINT": jaeger.address("otlp"), "SAMPLING_WAIT": "1s", "SAMPLING_PERCENT": "0"}
    run = make_span("late", attributes={VIOLATED: True})
    with new_collector(tmp_path, "jaeger.yaml", "sampling.yaml", **variables) as collector:
        [trace_id] = send(collector, make_span("late", parent=run))
        eventually(lambda: own_metric(collector, "otelcol_processor_tail_sampling_global_count_traces_sampled"))
        send(collector, run)
        [kept] = eventually(lambda: search(jaeger, "late"))[trace_id]
    assert as_dict(kept["tags"])[VIOLATED] is True
