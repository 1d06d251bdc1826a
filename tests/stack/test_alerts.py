"""From a violation to a webhook, through the Collector, Prometheus and Alertmanager at their shipped intervals."""

import time
from urllib.parse import parse_qsl, urlsplit

from tests.on_call.support import listed, started
from tests.stack.support import app_environment, http, promql, run_gates, run_orders
from tests.support.commands import cli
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


def open_run(ui, alert):
    """The page that the alert's link leads to."""
    link = alert["annotations"]["run_url"].replace("http://localhost:8318", ui.url)
    return http.get(link, follow_redirects=True).raise_for_status()


def test_violations_of_short_processes_alert_and_healthy_runs_do_not(jaeger, collector, prometheus, webhook, ui):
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
        assert open_run(ui, alert).url.params["trace"] == run["trace_id"]

    # The healthy runs came first, so any alert about them would have arrived by now.
    assert {alert["labels"].get("service") for alert in webhook.alerts} == {"shop"}
    # Nor is one pending, except after a slow scrape.
    eventually(lambda: not promql(prometheus, 'ALERTS{alertname!="InvariantViolated"}'))


def test_a_rule_that_ends_in_error_alerts_and_odd_names_survive_the_link(jaeger, collector, prometheus, webhook, ui):
    service = 'a&b="c" <é> #1'
    refund, broken = run_orders(collector, service, "refund", "broken-rule")
    for name, run in (("InvariantViolated", refund), ("InvariantRuleError", broken)):
        [alert] = eventually(lambda name=name: firing(webhook, name, service), DEADLINE_SECONDS).values()
        assert follow_link(jaeger, alert) == {run["trace_id"]}
        assert open_run(ui, alert).url.params["trace"] == run["trace_id"]


def test_each_thing_that_a_gate_does_alerts_once(jaeger, collector, prometheus, webhook, ui):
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
        assert open_run(ui, alert).url.params["trace"] in traces[kind]


def test_a_stuck_run_alerts_with_a_link_to_where_it_waits_and_reads_as_dead_once_killed(
    jaeger, collector, prometheus, webhook, ui
):
    environment = app_environment(collector, "hanging", OTEL_AGENTS_STUCK_AFTER="2")
    with started("-m", "tests.on_call.hanging_app", 300, **environment) as app:
        try:
            [alert] = eventually(lambda: firing(webhook, "RunStuck", "hanging"), 2 * DEADLINE_SECONDS).values()
            place = "tools › tool delegate › clerk › tools › tool vendor"
            assert (alert["labels"]["graph"], alert["labels"]["place"]) == ("lead", place)
            page = open_run(ui, alert)
            assert f"stuck in {place} for" in page.text and follow_link(jaeger, alert) == {page.url.params["trace"]}
        finally:
            app.kill()
    (run,) = listed("--thread", "cust-7", "--from", jaeger.url)
    assert (run["outcome"], run["progress"]["place"]) == ("dead", place)
    assert "calls vendor" in cli("thread", "cust-7", "--from", jaeger.url).out
    assert [each["name"] for each in cli("findings", "--json", "--graph", "lead", "--from", jaeger.url).json] == [
        "dead"
    ]
