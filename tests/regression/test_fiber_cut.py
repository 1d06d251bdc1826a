"""The example's own regression tests: its golden set, and a coordination test for each classic bug."""

import shutil

import pytest

from otel_agents.invariants import consistent_view, no_hazards
from otel_agents.testing import assert_holds, faults, record
from tests.regression.apps import GOLDEN, SAMPLES
from tests.support.examples import FIBER_CUT, REGIONS, Flaws, build_graph, no_overcommit

INCIDENT = {"link": "NYC-DAL", "headroom": 100}


def command(project, name, target, graph, *arguments):
    options = ("--graph", f"{FIBER_CUT}.graph:{graph}", "--invariants", "tests.regression.golden_rules")
    return project.cli(name, target, *options, "--json", *arguments)


def test_the_golden_set_passes_on_its_baselines(project):
    result = command(project, "replay", GOLDEN, "build_graph", "--fail-on-drift")
    assert result.code == 0, result.out
    assert result.json["passed"] >= 10


def test_the_model_upgrade_fails_old_incidents_and_san_francisco_is_named(project):
    shutil.copy(GOLDEN / "maintenance-at-peak.yaml", "kept.yaml")
    shutil.copy(SAMPLES / "writes-v1.json", "kept.writes.json")
    result = command(project, "replay", "kept.yaml", "after_model_upgrade", GOLDEN / "ordinary-day.yaml")
    assert result.code == 1
    for case in result.json["cases"]:
        assert [problem["name"] for problem in case["problems"]] == ["no_overcommit"]
        assert case["blame"]["culprits"] == [["sf"]]


def test_no_merge_order_breaks_the_sound_graph(project):
    result = command(project, "explore", GOLDEN / "maintenance-at-peak.yaml", "build_graph")
    assert (result.code, result.json["cases"][0]["exhaustive"], result.json["cases"][0]["runs"]) == (0, True, 24)


def plans_that_fit_alone_are_trimmed_together(graph):
    plan = {"action": "shift", "shift": 26, "critical": 20, "rate_limit": 0}
    forced = [faults.force(region, {"regions": {region: plan}}) for region in REGIONS]
    assert_holds(record(graph, INCIDENT, faults=forced), no_overcommit)


def all_regions_plan_on_one_fresh_reading(graph):
    assert_holds(record(graph, INCIDENT), consistent_view("backbone_utilisation", max_age=2))


def no_region_erases_anothers_reading(graph):
    for order in (list(REGIONS), list(REGIONS)[::-1]):
        assert_holds(record(graph, INCIDENT, faults=[faults.merge_order(*order)]), no_hazards("lost_update"))


@pytest.mark.parametrize(
    ("coordination_test", "flaws", "shown"),
    [
        (plans_that_fit_alone_are_trimmed_together, Flaws(faulty_edge=True), "104% of the headroom"),
        (all_regions_plan_on_one_fresh_reading, Flaws(stale_view=True), "dal saw 68, lv saw 72"),
        (no_region_erases_anothers_reading, Flaws(shared_metric=True), "nyc wrote metrics = {'utilisation': 72.0}"),
    ],
    ids=["overcommit", "stale view", "overwrite"],
)
def test_it_passes_on_the_sound_graph_and_fails_on_the_faulty_one(coordination_test, flaws, shown):
    coordination_test(build_graph())
    with pytest.raises(AssertionError) as failure:
        coordination_test(build_graph(flaws))
    assert shown in str(failure.value)
