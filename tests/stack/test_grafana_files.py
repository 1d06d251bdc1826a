"""What can be checked of Grafana's and Tempo's files without running either."""

import json
import re
import subprocess
import sys

import pytest
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models.alerting import Rule
from grafana_foundation_sdk.models.dashboard import Dashboard

from deploy.stack.programs import ROOT, installed
from tests.contract.surface import recorded_names
from tests.stack.support import HERE, code_blocks, load_yaml

BACKENDS = ["jaeger", "tempo"]
NAMED_FILES = [
    *ROOT.glob("collector/*.yaml"),
    *(path for backend in BACKENDS for path in (ROOT / "grafana" / backend).rglob("*.*")),
    *(ROOT / f"docs/{page}.md" for page in ("alerting", "deployment", "scale", "searches")),
]


def dashboard(backend):
    return json.loads((ROOT / f"grafana/{backend}/dashboards/overview.json").read_text())


def provisioned(backend, kind):
    return load_yaml(ROOT / f"grafana/{backend}/provisioning/{kind}/otel-agents.yaml")


def traceql_errors(query):
    return json.loads(subprocess.check_output([installed("node"), HERE / "traceql/errors.js", query]))


def generate(*arguments):
    command = [sys.executable, "-m", "grafana.generate", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_sdk_reads_the_dashboard_and_rules_back_without_dropping_a_field(backend):
    def round_trip(model, content):
        return json.loads(json.dumps(model.from_json(content), cls=JSONEncoder))

    register_default_plugins()
    assert round_trip(Dashboard, dashboard(backend)) == dashboard(backend)
    for rule in provisioned(backend, "alerting")["groups"][0]["rules"]:
        assert round_trip(Rule, rule).items() >= rule.items()


@pytest.mark.parametrize("backend", BACKENDS)
def test_grafana_and_prometheus_have_the_same_rules(backend):
    [ours] = provisioned(backend, "alerting")["groups"]
    [theirs] = load_yaml(ROOT / f"grafana/{backend}/prometheus-rules.yaml")["groups"]
    assert theirs["rules"] == [
        {"alert": rule["title"], "expr": rule["data"][0]["model"]["expr"]}
        | {key: rule[key] for key in ("for", "labels", "annotations")}
        for rule in ours["rules"]
    ]


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_reference_leads_somewhere(backend):
    sources = {source["uid"] for source in provisioned(backend, "datasources")["datasources"]}
    assert {panel["datasource"]["uid"] for panel in dashboard(backend)["panels"]} == sources == {"prometheus", backend}
    alerting = provisioned(backend, "alerting")
    for rule in alerting["groups"][0]["rules"]:
        assert re.fullmatch(r"[\w-]{1,40}", rule["uid"])
        assert rule["condition"] == rule["data"][-1]["refId"]
        assert {query["datasourceUid"] for query in rule["data"]} <= sources | {"__expr__"}
        assert rule["notification_settings"]["receiver"] == alerting["contactPoints"][0]["name"]


def test_an_exemplar_links_to_its_trace():
    jaeger, tempo = (provisioned(backend, "datasources")["datasources"][0]["jsonData"] for backend in BACKENDS)
    [to_jaeger], [to_tempo] = jaeger["exemplarTraceIdDestinations"], tempo["exemplarTraceIdDestinations"]
    assert to_jaeger["url"] == "http://localhost:16686/trace/$${__value.raw}"
    assert "datasourceUid" not in to_jaeger
    assert to_tempo["datasourceUid"] == "tempo"


def test_tempo_can_return_the_largest_trace_that_it_takes_and_hides_no_new_one():
    config = load_yaml(ROOT / "deploy/tempo/tempo.yaml")
    on_the_way_out = [
        config["querier"]["frontend_worker"]["grpc_client_config"]["max_send_msg_size"],
        config["server"]["grpc_server_max_recv_msg_size"],
        config["server"]["grpc_server_max_send_msg_size"],
    ]
    assert min(on_the_way_out) > config["overrides"]["defaults"]["global"]["max_bytes_per_trace"]
    assert (config["query_frontend"]["query_end_cutoff"], config["live_store"]["fail_on_high_lag"]) == ("0s", False)


def test_the_dashboards_differ_only_in_their_table():
    """So the queries that test_dashboard_queries.py runs are those of both."""
    pairs = zip(dashboard("jaeger")["panels"], dashboard("tempo")["panels"], strict=True)
    assert [ours["title"] for ours, theirs in pairs if ours != theirs] == ["Violating traces"]


def test_every_traceql_query_parses():
    [table] = [panel for panel in dashboard("tempo")["panels"] if panel["type"] == "table"]
    rules = (ROOT / "grafana/tempo/prometheus-rules.yaml").read_text()
    in_links = re.findall(r"printf `(\{ resource.*?)`", rules)
    in_docs = [
        line
        for block in code_blocks(ROOT / "docs/searches.md", "traceql")
        for line in block.splitlines()
        if line and not line.startswith("//")
    ]
    assert (len(in_links), len(in_docs) >= 8) == (5, True)
    for query in [table["targets"][0]["query"], *in_links, *in_docs]:
        assert traceql_errors(re.sub(r"%q|\$\{service:doublequote\}", '"shop"', query)) == [], query
    assert traceql_errors("{ span.otel_agents.violated = }")


@pytest.mark.parametrize("path", NAMED_FILES, ids=lambda path: str(path.relative_to(ROOT)))
def test_every_telemetry_name_is_one_that_we_emit(path):
    known = recorded_names("telemetry")
    known |= {name.replace(".", "_") for name in known}
    suffix = re.compile(r"(_seconds)?(_total|_bucket|_sum|_count)$|\.\d+$")
    used = re.findall(r"\b(?:otel_agents|gen_ai)[._][\w.]*\w", path.read_text())
    calls = {"otel_agents.instrument", "otel_agents.flush"}
    assert {name for name in used if name not in known and suffix.sub("", name) not in known} - calls == set()


def test_the_generator_puts_your_address_in_links_and_notices_a_stale_file(tmp_path):
    addresses = "--jaeger-url", "https://traces.example/jaeger/", "--ui-url", "https://runs.example"
    assert generate("--output", tmp_path, *addresses).returncode == 0
    assert "https://runs.example/runs/last?" in (tmp_path / "tempo/prometheus-rules.yaml").read_text()
    assert "https://traces.example/jaeger/search?" in (tmp_path / "jaeger/prometheus-rules.yaml").read_text()
    sources = (tmp_path / "jaeger/provisioning/datasources/otel-agents.yaml").read_text()
    assert "https://traces.example/jaeger/trace/" in sources
    stale = generate("--output", tmp_path, "--check")
    assert stale.returncode == 1
    assert "prometheus-rules.yaml is out of date" in stale.stderr


@pytest.mark.parametrize("url", ["traces.example", "https://traces.example/{{ query }}"])
def test_the_generator_refuses_a_bad_address(tmp_path, url):
    result = generate("--output", tmp_path, "--grafana-url", url)
    assert result.returncode == 2
    assert "not an http or https URL" in result.stderr
