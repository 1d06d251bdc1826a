"""Each scenario of the example, as its trace explains it."""

import json

import pytest
from langchain_core.language_models import FakeListChatModel

from tests.support.examples import FIBER_CUT_SCENARIOS

BROKEN = {
    "healthy": ([], []),
    "overcommit": (["no_overcommit"], []),
    "rebalanced": ([], []),
    "gated": (["no_overcommit"], []),
    "stale-view": ([], ["inconsistent_view"]),
    "overwrite": ([], ["lost_update"]),
    "maintenance": ([], []),
    "maintenance-unescalated": (["idle_region_escalates"], []),
    "black-hole": (["traffic_conserved"], []),
    "early-validation": (["sla_sees_whole_plan"], []),
    "model-upgrade": (["no_overcommit"], []),
}


def play(traced, name, seed=0, model=None):
    traced.spans.clear()
    traced.instrument(*FIBER_CUT_SCENARIOS[name].invariants)
    FIBER_CUT_SCENARIOS[name].play(seed, model)
    return traced.stored()


@pytest.mark.parametrize("name", FIBER_CUT_SCENARIOS)
def test_each_scenario_breaks_exactly_its_own_rule_whatever_the_seed(traced, name):
    for seed in range(40 if name == "healthy" else 4):
        run = play(traced, name, seed)
        assert ([verdict.invariant for verdict in run.violations], [kind for kind, _, _ in traced.hazards()]) == BROKEN[
            name
        ]
        assert {verdict.verdict for verdict in run.verdicts} <= {"held", "violated"}
        assert len(run.verdicts) == (2 if name == "gated" else 4)


def test_the_overcommit_is_four_shifts_that_each_fit(traced):
    run = play(traced, "overcommit")
    shifts = [plan["shift"] for plan in run.state["regions"].values()]
    assert (len(shifts), max(shifts) < 50, round(sum(shifts), 6)) == (4, True, 102)
    assert run.visits("merge")[0].next == ("validate_sla",)
    assert "102%" in run.violations[0].message


def test_a_total_that_is_over_at_the_merge_and_then_rebalanced_is_correct(traced):
    run = play(traced, "rebalanced")
    assert run.state_after("merge")["total_shift"] == 102
    assert (run.state["total_shift"] <= 100, run.state["applied"]) == (True, True)


def test_the_gate_stops_the_plan(traced):
    run = play(traced, "gated")
    assert (run.outcome, run.ran("apply_plan"), run.violations[0].enforced) == ("error", False, True)


def test_the_stale_view_is_dallass(traced):
    seen = {
        o.node: (o.value, round(o.time / 1e9 - o.as_of.timestamp())) for o in play(traced, "stale-view").observations
    }
    assert (seen["nyc"], seen["dal"]) == ((72, 0), (68, 4))


def test_the_overwrite_names_whose_readings_were_erased(traced):
    (merge,) = play(traced, "overwrite").merges("metrics")
    assert (merge.overwritten, merge.after) == (("dal", "lv", "nyc"), {"utilisation": 61})


def test_maintenance_pauses_for_a_human(traced):
    play(traced, "maintenance")
    assert [run.outcome for run in traced.stored_runs()] == ["interrupted", "ok"]


def test_the_upgrade_changes_san_francisco_alone(traced):
    before, after = (dict(play(traced, name).merges("regions")[0].writes) for name in ("healthy", "model-upgrade"))
    assert [node for node in before if before[node] != after[node]] == ["sf"]


def test_the_agents_vary_with_the_seed_and_repeat_with_it(traced):
    first, again, other = (play(traced, "healthy", seed).state["regions"] for seed in (1, 1, 2))
    assert first == again != other


def test_a_chat_model_can_stand_behind_the_same_graph(traced):
    answer = json.dumps({"shift": 28, "critical": 28, "confidence": 0.9, "reason": "there is room"})
    run = play(traced, "healthy", model=FakeListChatModel(responses=[answer]))
    assert (len(run.model_calls), [verdict.invariant for verdict in run.violations]) == (4, ["no_overcommit"])
