"""The pipeline rules on a real pipeline that is broken. test_rule_timing.py covers how long they wait."""

import httpx
import pytest

from tests.stack.support import make_span, new_collector, promql, send
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def collector(tmp_path_factory, jaeger):
    variables = {"JAEGER_ENDPOINT": jaeger.address("otlp"), "COLLECTOR_QUEUE_BYTES": "1500000"}
    with new_collector(tmp_path_factory.mktemp("collector"), "jaeger.yaml", **variables) as server:
        yield server


def active(prometheus, name):
    alerts = [alert["metric"] for alert in promql(prometheus, f'ALERTS{{alertname="{name}"}}')]
    return {(alert.get("instance"), alert.get("exporter") or alert.get("cause")) for alert in alerts}


def test_an_outage_of_jaeger_raises_each_pipeline_alert_in_turn(jaeger, collector, prometheus):
    instance = collector.address("telemetry")
    eventually(lambda: len(promql(prometheus, "up == 1")) == 3 and not promql(prometheus, "ALERTS"))

    jaeger.stop()
    send(collector, make_span("outage", {"otel_agents.patch": "x" * 1_000_000}))
    eventually(lambda: active(prometheus, "PipelineDown") == {(jaeger.address("telemetry"), None)})
    eventually(lambda: active(prometheus, "PipelineStalled") == {(instance, "otlp_grpc/jaeger")})
    assert not active(prometheus, "PipelineLosingData")

    with pytest.raises(httpx.HTTPStatusError, match="503"):
        send(collector, make_span("outage", {"otel_agents.patch": "x" * 1_000_000}))
    eventually(
        lambda: active(prometheus, "PipelineLosingData") == {(instance, "queue full"), (instance, "spans refused")}
    )

    jaeger.start()
    eventually(lambda: not active(prometheus, "PipelineDown") and not active(prometheus, "PipelineStalled"))
