"""From a violation to a webhook, through the Collector, Prometheus and Alertmanager at their shipped intervals."""

import time
from urllib.parse import parse_qsl, urlsplit

from tests.stack.support import http, promql, run_gates, run_orders
from tests.support.waiting import eventually

DEADLINE_SECONDS = 60


def firing(webhook, name, service):
    """The alerts that the webhook got, by process."""
    return {
        alert["labels"]["process"]: alert
        for alert in webhook.alerts
        if alert["status"] == "firing"
        and (alert["labels"]["alertname"], alert["labels"].get("service")) == (name, service)
    }


def follow_link(jaeger, alert):
    """The traces that Jaeger's page would list: it turns the link's lookback into a start and an end."""
    link = urlsplit(alert["annotations"]["search_url"])
    assert (link.netloc, link.path) == ("localhost:16686", "/search")
    query = dict(parse_qsl(link.query))
    now, days = time.time_ns() // 1000, int(query["lookback"].removesuffix("d"))
    query |= {"start": now - days * 86_400_000_000, "end": now}
    found = http.get(f"{jaeger.url}/api/traces", params=query).raise_for_status().json()["data"]
    return {trace["traceID"].zfill(32) for trace in found}


def test_violations_of_short_processes_alert_and_healthy_runs_do_not(jaeger, collector, prometheus, webhook):
    run_orders(collector, "healthy shop", "healthy", "express", "hazard")
    eventually(lambda: promql(prometheus, 'otel_agents_runs_total{service_name="healthy shop"}'))

    trace_ids = set()
    for processes in (1, 2):
        [run] = run_orders(collector, "shop", "overspent")
        trace_ids.add(run["trace_id"])
        eventually(lambda n=processes: len(firing(webhook, "InvariantViolated", "shop")) == n, DEADLINE_SECONDS)
    for process, alert in firing(webhook, "InvariantViolated", "shop").items():
        assert alert["labels"] == {
            "alertname": "InvariantViolated",
            "service": "shop",
            "graph": "orders",
            "invariant": "within_budget",
            "severity": "error",
            "process": process,
        }
        assert follow_link(jaeger, alert) == trace_ids

    # The healthy runs came first, so any alert about them would have arrived by now.
    assert {alert["labels"].get("service") for alert in webhook.alerts} == {"shop"}
    # Nor is one pending, except after a slow scrape.
    eventually(lambda: not promql(prometheus, 'ALERTS{alertname!="InvariantViolated"}'))


def test_a_rule_that_ends_in_error_alerts_and_odd_names_survive_the_link(jaeger, collector, prometheus, webhook):
    service = 'a&b="c" <é> #1'
    refund, broken = run_orders(collector, service, "refund", "broken-rule")
    for name, run in (("InvariantViolated", refund), ("InvariantRuleError", broken)):
        [alert] = eventually(lambda name=name: firing(webhook, name, service), DEADLINE_SECONDS).values()
        assert follow_link(jaeger, alert) == {run["trace_id"]}


def test_each_thing_that_a_gate_does_alerts_once(jaeger, collector, prometheus, webhook):
    traces = run_gates(collector, "desk", "denied", "approved", "rejected", "undecided", "waived")

    def seen():
        alerts = (alert for alert in webhook.alerts if alert["labels"].get("service") == "desk")
        return {tuple(it["labels"][name] for name in ("alertname", "invariant", "action")): it for it in alerts}

    expected = {
        ("InvariantViolated", "denied", "denied"),
        ("InvariantViolated", "approved", "asked"),
        ("InvariantViolated", "rejected", "asked"),
        ("GateUndecided", "undecided", "denied"),
        ("GateWaived", "waived", "waived"),
    }
    eventually(lambda: seen().keys() >= expected, DEADLINE_SECONDS)
    assert seen().keys() == expected
    assert len(promql(prometheus, 'ALERTS{service="desk"}')) == len(expected)
    for (_, kind, _), alert in seen().items():
        assert follow_link(jaeger, alert) == set(traces[kind])
