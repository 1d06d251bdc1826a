"""The queries in Grafana's files, on the real Prometheus and Jaeger, after the example has run."""

import json
import re
import time
from string import Template

import pytest

from deploy.stack.programs import ROOT
from tests.stack.support import (
    has_root,
    http,
    load_yaml,
    promql,
    received,
    run_demo,
    run_gates,
    run_orders,
    search,
)
from tests.support.waiting import eventually

SERVICE = "example"
STEP_SECONDS = 30
# The model calls of gates_app.py: two for each kind.
CLERK_CALLS = 6
VARIABLES = {"service": SERVICE, "graph": ".*", "__range": "3600s", "__interval": f"{STEP_SECONDS}s"}
DASHBOARD = json.loads((ROOT / "grafana/jaeger/dashboards/overview.json").read_text())
TARGETS = {panel["title"]: panel["targets"] for panel in DASHBOARD["panels"]}
PROMETHEUS_PANELS = [panel["title"] for panel in DASHBOARD["panels"] if panel["datasource"]["type"] == "prometheus"]


def filled(text):
    return Template(text).substitute(VARIABLES)


def values(prometheus, target):
    """Each series' values, asked for as Grafana does."""
    if target["instant"]:
        return [[float(series["value"][1])] for series in promql(prometheus, filled(target["expr"]))]
    now = time.time()
    query = {"query": filled(target["expr"]), "start": now - 3600, "end": now, "step": STEP_SECONDS}
    answer = http.post(f"{prometheus.url}/api/v1/query_range", data=query).json()
    assert answer["status"] == "success", answer
    return [[float(value) for _, value in series["values"]] for series in answer["data"]["result"]]


def summed(prometheus, title):
    return sum(value for target in TARGETS[title] for series in values(prometheus, target) for value in series)


@pytest.fixture(scope="module")
def run_spans(collector, prometheus):
    """Four short processes run. Returns the attributes of each run's span, by trace id."""
    run_demo(collector, SERVICE)
    run_demo(collector, SERVICE, "fiber-cut", "--scenario", "all", "--quiet")
    run_gates(collector, SERVICE, "denied", "approved", "waived")
    # The example's simulated agents call no model.
    *_, last = run_orders(collector, SERVICE, "chat", "overspent")
    # The last run of the last process, since a slow one exports before its end too.
    eventually(lambda: promql(prometheus, 'otel_agents_runs_total{otel_agents_graph="orders"} == 2'))
    eventually(lambda: has_root(received(collector)[last["trace_id"]]))
    return {
        trace_id: {attribute["key"]: attribute["value"] for attribute in span["attributes"]}
        for trace_id, spans in received(collector).items()
        for span in spans
        if "parentSpanId" not in span
    }


@pytest.fixture(scope="module")
def violating(run_spans):
    return {trace_id for trace_id, run in run_spans.items() if run["otel_agents.violated"]["boolValue"]}


@pytest.mark.parametrize("title", PROMETHEUS_PANELS)
def test_each_panel_has_data(prometheus, run_spans, title):
    for target in TARGETS[title]:
        eventually(lambda target=target: sum(map(sum, values(prometheus, target))) > 0)


def test_the_run_counts_are_exact_although_each_process_was_seen_only_at_its_end(prometheus, run_spans):
    eventually(lambda: summed(prometheus, "Runs") == summed(prometheus, "Runs by outcome") == len(run_spans))


@pytest.mark.parametrize("title", ["Tokens by model", "Tokens by agent"])
def test_the_token_counts_are_those_that_the_models_reported(prometheus, run_spans, title):
    tokens = {target["refId"]: sum(map(sum, values(prometheus, target))) for target in TARGETS[title]}
    assert tokens == {"input": 24 + 900 * CLERK_CALLS, "output": 10 + 100 * CLERK_CALLS}


def test_the_cost_is_that_of_the_agent_whose_model_has_a_price(prometheus, run_spans):
    [target] = TARGETS["Cost by agent"]
    found = promql(prometheus, filled(target["expr"].replace("$__interval", "$__range")))
    assert {each["metric"]["gen_ai_agent_name"]: float(each["value"][1]) for each in found} == {"buy": 0.022}
    assert summed(prometheus, "Cost by agent") == pytest.approx(0.022)
    assert summed(prometheus, "Calls of unknown cost") == 1 + CLERK_CALLS


def test_an_answered_call_is_one_violation_and_two_actions(prometheus, run_spans):
    def by_label(title):
        found = promql(prometheus, filled(TARGETS[title][0]["expr"].replace("$__interval", "$__range")))
        return {label: float(each["value"][1]) for each in found for label in each["metric"].values()}

    assert by_label("What gates did") == {"denied": 1, "asked": 1, "approved": 1, "waived": 1}
    assert by_label("Violations by invariant")["approved"] == 1
    assert by_label("Waivers by invariant") == {"waived": 1}


def test_the_table_lists_exactly_the_violating_traces(jaeger, violating):
    [target] = TARGETS["Violating traces"]
    tags = dict([target["tags"].split("=")])
    assert violating
    eventually(lambda: set(search(jaeger, filled(target["service"]), tags, limit=target["limit"])) == violating)


def test_an_exemplar_leads_to_a_violating_trace(prometheus, violating):
    [target] = TARGETS["Violations by invariant"]
    assert target["exemplar"]
    [source, _] = load_yaml(ROOT / "grafana/jaeger/provisioning/datasources/otel-agents.yaml")["datasources"]
    [destination] = source["jsonData"]["exemplarTraceIdDestinations"]
    answer = http.post(f"{prometheus.url}/api/v1/query_exemplars", data={"query": filled(target["expr"])}).json()
    linked = {exemplar["labels"][destination["name"]] for series in answer["data"] for exemplar in series["exemplars"]}
    assert linked
    assert linked <= violating


def test_the_variables_offer_the_service_and_its_graph(prometheus, run_spans):
    offered = {}
    for variable in DASHBOARD["templating"]["list"]:
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", filled(variable["query"])).groups()
        answer = http.get(f"{prometheus.url}/api/v1/label/{label}/values", params={"match[]": selector}).json()
        offered[variable["name"]] = answer["data"]
    assert offered["service"] == [SERVICE]
    assert "fiber-cut" in offered["graph"]


def test_grafanas_rules_run_and_only_those_for_violations_and_waivers_fire(prometheus, run_spans):
    [group] = load_yaml(ROOT / "grafana/jaeger/provisioning/alerting/otel-agents.yaml")["groups"]
    expressions = {rule["title"]: rule["data"][0]["model"]["expr"] for rule in group["rules"]}
    firing = ["InvariantViolated", "GateWaived"]
    eventually(lambda: [name for name in expressions if promql(prometheus, expressions[name])] == firing)
    results = promql(prometheus, expressions["InvariantViolated"])
    assert "no_overcommit" in {series["metric"]["invariant"] for series in results}
    assert all(float(series["value"][1]) > 0 for series in results)
