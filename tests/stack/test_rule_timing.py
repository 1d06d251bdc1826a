"""When the alerts fire and clear, over hours of simulated samples, by `promtool test rules`."""

import json
import subprocess
from urllib.parse import urlencode

import pytest

from deploy.stack.programs import ROOT, installed
from tests.stack.support import load_yaml

VIOLATIONS = "otel_agents_invariant_violations_total"
EVALUATIONS = "otel_agents_invariant_evaluations_total"
APPS = 'job="otel-agents-apps"'
PIPELINE = 'job="otel-agents-pipeline",instance="collector"'
HOURS = 4


def series(metric=VIOLATIONS, extra='otel_agents_invariant_severity="error"', process="p1", invariant="budget"):
    names = f'service_name="shop",otel_agents_graph="orders",otel_agents_invariant_name={json.dumps(invariant)}'
    return f'{metric}{{{names},service_instance_id="{process}",{extra}}}'


def samples(*stretches):
    """One sample a minute, from (value, minutes) pairs. The value None is a gap."""
    return " ".join("_" if value is None else str(value) for value, minutes in stretches for _ in range(minutes))


def promtool(tmp_path, inputs, *, alert="", backend="jaeger", **checks):
    # Alone, since the rules of a group are all evaluated at every step.
    [group] = load_yaml(ROOT / f"grafana/{backend}/prometheus-rules.yaml")["groups"]
    group["rules"] = [rule for rule in group["rules"] if rule["alert"] == alert]
    assert group["rules"]
    (tmp_path / "rules.json").write_text(json.dumps({"groups": [group]}))
    input_series = [{"series": name, "values": values} for name, values in inputs.items()]
    test = {"interval": "1m", "input_series": input_series, **checks}
    (tmp_path / "test.json").write_text(
        json.dumps({"rule_files": ["rules.json"], "evaluation_interval": "1m", "tests": [test]})
    )
    result = subprocess.run([installed("promtool"), "test", "rules", tmp_path / "test.json"], capture_output=True)
    assert result.returncode == 0, (result.stdout + result.stderr).decode()[:3000]


def check_timing(tmp_path, alert, inputs, firing=(), either=()):
    """The alert fires in exactly these minutes. Prometheus 2 and 3 differ on a window's first instant: `either`."""
    firing_now = f'count(ALERTS{{alertname="{alert}",alertstate="firing"}}) > bool 0 or vector(0)'
    checks = [
        {"expr": firing_now, "eval_time": f"{minute}m", "exp_samples": [{"value": int(minute in firing)}]}
        for minute in range(HOURS * 60)
        if minute not in either
    ]
    promtool(tmp_path, inputs, alert=alert, promql_expr_test=checks)


def five_minutes_from(*starts):
    return {minute for start in starts for minute in range(start, start + 5)}


VIOLATION_STORIES = {
    "the first, in a process that goes on": ({series(): samples((None, 10), (1, 230))}, [10]),
    "scraped only once": ({series(): samples((None, 10), (1, 1))}, [10]),
    "a second short process": (
        {series(): samples((None, 10), (1, 15)), series(process="p2"): samples((None, 20), (1, 15))},
        [10, 20],
    ),
    "another, hours later": ({series(): samples((0, 10), (1, 170), (2, 60))}, [10, 180]),
    "only zeros": ({series(): samples((0, 240))}, []),
    "an old count across a 50 minute gap": ({series(): samples((3, 70), (None, 50), (3, 120))}, [0]),
    "a violation during that gap": ({series(): samples((3, 70), (None, 50), (4, 120))}, [0, 120]),
    "an old count after a gap of over an hour": ({series(): samples((3, 70), (None, 80), (3, 90))}, [0, 150]),
    "a restart under the same id": ({series(): samples((3, 70), (0, 170))}, [0]),
    "a restart under the same id, then a violation": ({series(): samples((3, 70), (1, 170))}, [0, 70]),
    "the process moves between Collectors": (
        {
            series(extra='pod="a"'): samples((0, 10), (1, 95), (None, 135)),
            series(extra='pod="b"'): samples((None, 90), (1, 150)),
        },
        [10],
    ),
    "it returns to a Collector that holds an older count": (
        {
            series(extra='pod="a"'): samples((0, 20), (1, 220)),
            series(extra='pod="b"'): samples((None, 10), (1, 25)),
        },
        [10],
    ),
}


@pytest.mark.parametrize("story", VIOLATION_STORIES)
def test_a_violation_fires_at_once_and_clears_after_five_minutes(tmp_path, story):
    inputs, starts = VIOLATION_STORIES[story]
    either = {start + 5 for start in starts}
    check_timing(tmp_path, "InvariantViolated", inputs, five_minutes_from(*starts), either)


def test_a_counter_that_is_reset_and_climbs_back_fires(tmp_path):
    inputs = {series(): samples((1, 70), (0, 1), (1, 169))}
    check_timing(tmp_path, "InvariantViolated", inputs, {0, 1, 2, 3, 4, 71, 72, 73}, {5, 74, 75})


def test_only_the_error_verdict_is_a_rule_error(tmp_path):
    def evaluations(verdict):
        return series("otel_agents_invariant_evaluations_total", f'otel_agents_invariant_verdict="{verdict}"')

    inputs = {evaluations(verdict): "1+1x240" for verdict in ("held", "violated", "unknown")}
    inputs[evaluations("error")] = samples((None, 100), (1, 140))
    check_timing(tmp_path, "InvariantRuleError", inputs, five_minutes_from(100), {105})


def of_gates(metric, *stories):
    """Counts that each start at their minute, from (minute, verdict, action)."""
    inputs = {}
    for minute, verdict, action in stories:
        labels = f'otel_agents_invariant_action="{action}"'
        labels += f',otel_agents_invariant_verdict="{verdict}"' if metric == EVALUATIONS else ""
        inputs[series(metric, labels)] = samples((None, minute), (1, 240 - minute))
    return inputs


ACTIONS = dict(
    zip(range(10, 150, 20), ["", "raised", "denied", "asked", "approved", "rejected", "waived"], strict=True)
)


@pytest.mark.parametrize(
    ("alert", "metric", "verdict", "actions"),
    [
        ("InvariantViolated", VIOLATIONS, "violated", ["", "raised", "denied", "asked"]),
        ("InvariantRuleError", EVALUATIONS, "error", ["", "raised", "denied", "asked", "waived"]),
        ("GateUndecided", EVALUATIONS, "unknown", ["raised", "denied", "asked"]),
        ("GateUndecided", EVALUATIONS, "violated", []),
        ("GateWaived", EVALUATIONS, "violated", ["waived"]),
        ("GateWaived", EVALUATIONS, "unknown", ["waived"]),
    ],
)
def test_what_a_gate_did_decides_the_alert_and_an_answer_is_quiet(tmp_path, alert, metric, verdict, actions):
    inputs = of_gates(metric, *((minute, verdict, action) for minute, action in ACTIONS.items()))
    starts = [minute for minute, action in ACTIONS.items() if action in actions]
    check_timing(tmp_path, alert, inputs, five_minutes_from(*starts), {start + 5 for start in starts})


def test_a_stuck_run_fires_until_it_moves_on(tmp_path):
    stuck = 'otel_agents_stuck_runs{service_name="shop",otel_agents_graph="orders",otel_agents_progress_place="ship"}'
    check_timing(tmp_path, "RunStuck", {stuck: samples((None, 10), (1, 5), (2, 15), (0, 210))}, range(10, 30))


def test_a_target_is_down_after_a_minute_and_not_for_one_failed_scrape(tmp_path):
    inputs = {f"up{{{APPS}}}": samples((1, 20), (0, 1), (1, 79), (0, 10), (1, 130)), f"up{{{PIPELINE}}}": "1x240"}
    check_timing(tmp_path, "PipelineDown", inputs, range(101, 110))


def test_a_scrape_job_that_was_never_set_up_is_down(tmp_path):
    check_timing(tmp_path, "PipelineDown", {f"up{{{PIPELINE}}}": "1x240"}, range(1, 240))


def test_a_queue_is_stalled_only_while_nothing_leaves_it(tmp_path):
    inputs = {
        f'otelcol_exporter_queue_size{{{PIPELINE},exporter="jaeger"}}': samples((500, 180), (0, 60)),
        f'otelcol_exporter_sent_spans{{{PIPELINE},exporter="jaeger"}}': "1+1x100 101x49 102+1x28 130x60",
    }
    check_timing(tmp_path, "PipelineStalled", inputs, range(105, 151))


def test_a_back_end_that_never_answered_stalls_the_queue(tmp_path):
    inputs = {f'otelcol_exporter_queue_size{{{PIPELINE},exporter="jaeger"}}': samples((0, 30), (500, 210))}
    check_timing(tmp_path, "PipelineStalled", inputs, range(32, 240))


@pytest.mark.parametrize(
    ("alert", "counter"),
    [
        ("PipelineLosingData", f"otelcol_receiver_refused_spans{{{PIPELINE}}}"),
        ("PipelineLosingData", f"otelcol_receiver_refused_metric_points{{{PIPELINE}}}"),
        ("PipelineLosingData", f"otelcol_exporter_enqueue_failed_spans{{{PIPELINE}}}"),
        ("PipelineLosingData", f"otelcol_exporter_send_failed_spans{{{PIPELINE}}}"),
        ("PipelineLosingData", f'tempo_discarded_spans_total{{{PIPELINE},reason="trace_too_large"}}'),
        ("TracerFailing", 'otel_agents_internal_errors_total{service_name="shop",otel_agents_error_source="diff"}'),
    ],
)
def test_the_first_loss_fires(tmp_path, alert, counter):
    check_timing(tmp_path, alert, {counter: samples((None, 30), (7, 210))}, five_minutes_from(30), {35})


@pytest.mark.parametrize(
    ("alert", "counter"),
    [
        ("PipelineLosingData", f'tempo_discarded_spans_total{{{PIPELINE},reason="rate_limited"}}'),
        ("TracerFailing", 'otel_agents_internal_errors_total{service_name="shop",otel_agents_error_source="metrics"}'),
    ],
)
def test_a_failure_that_a_retry_makes_good_is_quiet(tmp_path, alert, counter):
    check_timing(tmp_path, alert, {counter: samples((None, 30), (7, 210))})


@pytest.mark.parametrize("backend", ["jaeger", "tempo"])
def test_the_alert_names_the_violation_and_links_to_its_search(tmp_path, backend):
    invariant = 'a "b" & c\\ } || {{ true #é'
    quoted = json.dumps(invariant, ensure_ascii=False)
    if backend == "jaeger":
        tags = f'{{"otel_agents.invariant.name":{quoted},"otel_agents.invariant.verdict":"violated"}}'
        link = "http://localhost:16686/search?" + urlencode({"lookback": "2d", "service": "shop", "tags": tags})
    else:
        traceql = (
            f'{{ resource.service.name = "shop" && span.otel_agents.invariant.name = {quoted}'
            ' && span.otel_agents.invariant.verdict = "violated" } with (most_recent=true)'
        )
        query = {"refId": "A", "datasource": {"type": "tempo", "uid": "tempo"}, "queryType": "traceql"}
        pane = {
            "datasource": "tempo",
            "queries": [query | {"query": traceql}],
            "range": {"from": "now-2d", "to": "now"},
        }
        panes = json.dumps({"a": pane}, separators=(",", ":"), ensure_ascii=False)
        link = "http://localhost:3000/explore?" + urlencode({"schemaVersion": 1, "panes": panes})
    run = "http://localhost:8318/runs/last?" + urlencode(
        {"service": "shop", "invariant": invariant, "verdict": "violated"}
    )
    expected = {
        "exp_labels": {
            "service": "shop",
            "graph": "orders",
            "invariant": invariant,
            "process": "p1",
            "severity": "error",
        },
        "exp_annotations": {
            "summary": f"shop: a run of orders violated {invariant}",
            "search_url": link,
            "run_url": run,
        },
    }
    check = {"eval_time": "1m", "alertname": "InvariantViolated", "exp_alerts": [expected]}
    inputs = {series(invariant=invariant): "1 1"}
    promtool(tmp_path, inputs, alert="InvariantViolated", backend=backend, alert_rule_test=[check])
