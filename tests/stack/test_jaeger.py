"""Runs of the library, through the Collector, as Jaeger stores and finds them."""

import json
import shlex
import subprocess

import jsonpatch
import pytest

from deploy.stack.programs import ROOT
from tests.stack.support import (
    as_dict,
    code_blocks,
    has_root,
    new_collector,
    received,
    run_demo,
    run_gates,
    run_orders,
    run_python,
    search,
    wait_until_stored,
)
from tests.support.waiting import eventually

# Over ten runs, so that the thread order-1 is a prefix of others.
KINDS = ["healthy", "overspent", "express", "refund", "hazard", "crash", "broken-rule", "large", *["healthy"] * 3]
REFUND_RULE = 'no "negative" refund & <b>more</b>\\é'


@pytest.fixture(scope="module")
def runs(jaeger, collector):
    runs = run_orders(collector, "shop", *KINDS)
    wait_until_stored(jaeger, collector, "shop", [run["trace_id"] for run in runs])
    return runs


def ids(runs, *kinds):
    return {run["trace_id"] for run in runs if run["kind"] in kinds}


def state_from_diffs(spans):
    events = [as_dict(log["fields"]) for span in spans for log in span["logs"]]
    diffs = [event for event in events if event["event"] == "otel_agents.state.diff"]
    state = {}
    for diff in sorted(diffs, key=lambda diff: diff["otel_agents.step"]):
        state = jsonpatch.apply_patch(state, json.loads(diff["otel_agents.patch"]))
    return state


@pytest.mark.parametrize(
    ("tags", "kinds"),
    [
        ({"otel_agents.violated": "true"}, ["overspent", "refund"]),
        ({"otel_agents.invariant.name": "within_budget"}, ["overspent"]),
        ({"otel_agents.invariant.name": REFUND_RULE}, ["refund", "broken-rule"]),
        ({"otel_agents.invariant.name": REFUND_RULE, "otel_agents.invariant.verdict": "violated"}, ["refund"]),
        ({"otel_agents.decision.choice": "express"}, ["express", "overspent"]),
        ({"otel_agents.has_hazards": "true"}, ["hazard"]),
    ],
)
def test_a_search_finds_exactly_the_matching_runs(jaeger, runs, tags, kinds):
    assert set(search(jaeger, "shop", tags)) == ids(runs, *kinds)


def run_teams(collector, service):
    return json.loads(run_python(collector, service, "-m", "tests.stack.team_app", PYTHONPATH=str(ROOT)))


def test_one_search_finds_the_runs_where_an_agent_chose_a_tool(jaeger, collector):
    teams = run_teams(collector, "teams")
    wait_until_stored(jaeger, collector, "teams", teams.values())
    for choice, team in [("clerk:stock", "delegated"), ("clerk:refund", "delegated"), ("lead:refund", "alone")]:
        assert list(search(jaeger, "teams", {"otel_agents.agent_and_tool": choice})) == [teams[team]]
    assert search(jaeger, "teams", {"otel_agents.agent_and_tool": "clerk:ask_the_clerk"}) == {}


def test_a_thread_is_found_by_its_whole_id(jaeger, runs):
    for run in runs:
        assert list(search(jaeger, "shop", {"gen_ai.conversation.id": run["thread"]})) == [run["trace_id"]]


def test_the_cookbooks_api_call_finds_the_violating_runs(jaeger, runs):
    [command] = code_blocks(ROOT / "docs/searches.md", "sh")
    command = command.replace("http://127.0.0.1:16686", jaeger.url).replace("my-agents", "shop")
    found = json.loads(subprocess.check_output(command, shell=True))["data"]
    assert {trace["traceID"].zfill(32) for trace in found} == ids(runs, "overspent", "refund")


def test_the_diffs_in_jaeger_rebuild_each_final_state(jaeger, runs):
    stored = search(jaeger, "shop")
    for run in runs:
        if run["kind"] != "crash":
            assert state_from_diffs(stored[run["trace_id"]]) == run["state"]
    [large] = ids(runs, "large")
    assert "otel_agents.patch.5" in json.dumps(stored[large]), "the large run no longer tests Badger's limit"


def test_traces_outlive_a_restart_of_jaeger(jaeger, runs):
    jaeger.stop()
    jaeger.start()
    assert set(search(jaeger, "shop")) == ids(runs, *KINDS)


@pytest.mark.parametrize("kill", [False, True], ids=["stopped", "killed"])
def test_queued_traces_outlive_a_restart_of_the_collector_while_jaeger_is_down(tmp_path, jaeger, kill):
    service = f"outage-{kill}"
    with new_collector(tmp_path, "jaeger.yaml", JAEGER_ENDPOINT=jaeger.address("otlp")) as collector:
        jaeger.stop()
        try:
            runs = run_orders(collector, service, *KINDS * 10)
            eventually(lambda: sum(map(has_root, received(collector).values())) == len(runs))
            collector.stop(kill=kill)
            collector.start()
        finally:
            jaeger.start()
        stored = wait_until_stored(jaeger, collector, service, ids(runs, *KINDS))
    assert set(stored) == ids(runs, *KINDS)


def test_each_search_of_the_cookbook_finds_a_run_of_the_example(jaeger, collector):
    run_demo(collector, "cookbook", "fiber-cut", "--scenario", "all", "--quiet")
    run_orders(collector, "cookbook", "crash", "broken-rule")
    run_teams(collector, "cookbook")
    run_gates(collector, "cookbook", "denied", "waived")
    searches = [
        dict(pair.split("=", 1) for pair in pairs)
        for block in code_blocks(ROOT / "docs/searches.md", "logfmt")
        for line in block.splitlines()
        if (pairs := shlex.split(line, comments=True))
    ]
    assert len(searches) >= 8

    def all_find_something():
        assert [tags for tags in searches if not search(jaeger, "cookbook", tags)] == []
        return True

    eventually(all_find_something)
