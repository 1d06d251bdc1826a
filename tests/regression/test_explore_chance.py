"""`explore` blames a merge order or a fault only if it makes a failure more likely than chance does."""

import itertools
import random

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.graph import START

from tests.regression.apps import Cashier, refund, rule
from tests.regression.test_explore import explored
from tests.support.graphs import builder, chain, logs

GOOD = rule(lambda state: state.get("value") != "bad", "good")
SWAPPED = [{"kind": "merge_order", "order": ["b", "a"], "step": 1}]


def judged(is_bad, writers="ab"):
    """Parallel writers, and then a node that answers badly when `is_bad(log)` says so."""
    edges = [*((START, name) for name in writers), (list(writers), "judge")]
    nodes = {name: logs(name) for name in writers}
    return builder(edges, **nodes, judge=lambda state: {"value": "bad" if is_bad(state["log"]) else "ok"}).compile()


def luck(rate, seed, first=(False, True)):
    """Bad at this rate. By default the first run passes and the second fails, so a change is suspected."""
    rng = random.Random(seed)
    draws = itertools.chain(first, (rng.random() < rate for _ in itertools.count()))
    return lambda *ignored: next(draws)


def is_swapped(log):
    return log.index("b") < log.index("a")


@pytest.mark.parametrize("flags", [(), ("--no-reuse",)])
@pytest.mark.parametrize("rate", [0.2, 0.5, 0.9])
def test_a_flaky_node_fails_with_nothing_changed(project, rate, flags):
    for seed in (1, 2):
        found = explored(project, judged(luck(rate, seed)), GOOD, "--seed", seed, "--save", "found", *flags)
        assert (found["status"], found["changes"], found["saved"], found["runs"]) == ("failed", [], None, 2)
        assert found["reruns"]["without_changes"] > 0


def test_the_report_says_how_often_the_case_failed_by_itself(project):
    project.case("input: {}")
    out = project.explore(judged(luck(1, 0)), rules=[GOOD]).out
    assert "failed in 6 of 6 reruns with nothing changed" in out
    assert "merge_order" not in out


def test_a_node_that_fails_every_second_time_is_no_order_bug(project):
    turns = itertools.cycle([False, True])
    found = explored(project, judged(lambda log: next(turns)), GOOD)
    assert (found["status"], found["changes"]) == ("failed", [])


def test_a_failure_that_never_comes_again_is_undecided(project):
    found = explored(project, judged(luck(0, 0)), GOOD, "--no-reuse")
    assert (found["status"], found["changes"], found["reproduced"]) == ("undecided", [], False)
    assert found["reruns"] == {
        "changes": SWAPPED,
        "runs_each": 12,
        "with_changes": 0,
        "without_changes": 0,
        "total": 24,
    }
    (problem,) = found["problems"]
    assert "may be chance" in problem["message"]
    assert "--no-reuse" not in problem["message"]


def test_a_steady_order_bug_takes_a_dozen_reruns(project):
    calls = []
    found = explored(project, judged(lambda log: calls.append(log) or is_swapped(log)), GOOD, "--save", "found")
    assert (found["status"], found["changes"], found["reproduced"], len(calls)) == ("failed", SWAPPED, True, 2 + 12)
    assert found["reruns"] == {"changes": SWAPPED, "runs_each": 6, "with_changes": 6, "without_changes": 0, "total": 12}


@pytest.mark.parametrize("seed", range(3))
def test_an_order_bug_that_shows_half_of_the_time_is_found_and_shrunk(project, seed):
    # The search sees it, and each of the next runs, which try to shrink the order, misses it.
    shows = luck(0.5, seed, first=[True, False, False, False, False])
    found = explored(project, judged(lambda log: is_swapped(log) and shows(), "abc"), GOOD, "--no-reuse")
    assert found["status"] == "failed"
    assert [len(change["order"]) for change in found["changes"]] == [2]
    assert found["changes"][0]["order"] in (["b", "a"], ["c", "a"])


def test_bad_luck_while_shrinking_does_not_lead_to_the_wrong_order(project):
    # The third run tries b before a, which is harmless.
    unlucky = luck(0, 0, first=[False, False, True])
    graph = judged(lambda log: unlucky() or log == ["c", "b", "a"], "abc")
    found = explored(project, graph, GOOD, "--no-reuse")
    assert [change["order"] for change in found["changes"]] == [["c", "a"]]


def test_only_the_rule_that_the_order_breaks_is_reported_with_it(project):
    project.case("input: {}")
    rules = [GOOD, rule(lambda state: not is_swapped(state["log"]), "in_order")]
    (found,) = project.explore(judged(luck(0.5, 0)), "--json", rules=rules).json["cases"]
    assert (found["changes"], [problem["name"] for problem in found["problems"]]) == (SWAPPED, ["in_order"])


def test_a_fault_is_not_blamed_for_a_flaky_node(project):
    is_bad = luck(0.5, 0)
    graph = chain(judge=lambda state: {"value": "bad" if is_bad() else "ok"}, after=logs("after"))
    found = explored(project, graph, GOOD, "--faults", "--no-reuse")
    assert (found["status"], found["changes"]) == ("failed", [])
    assert found["reruns"]["changes"][0]["kind"] != "merge_order"


def test_an_order_is_not_blamed_for_a_rule_that_chance_keeps_from_deciding(project):
    found = explored(project, judged(luck(0.5, 0)), rule(lambda state: {"ok": True}[state["value"]]))
    assert (found["status"], found["changes"]) == ("undecided", [])
    assert "may be chance" in found["problems"][0]["message"]


def cashier(is_bad):
    class Moody(Cashier):
        def _generate(self, messages, *arguments, **options):
            if isinstance(messages[-1], ToolMessage) and is_bad(messages[-1].content):
                return ChatResult(generations=[ChatGeneration(message=AIMessage("sorry"))])
            return super()._generate(messages, *arguments, **options)

    return create_agent(Moody(), [refund])


@pytest.mark.parametrize("flags", [(), ("--no-reuse",)])
def test_an_agent_with_parallel_tool_calls(project, flags):
    done, case = rule(lambda state: state["messages"][-1].content == "done"), "input: {messages: [hi]}"
    flaky = explored(project, cashier(luck(0.5, 0)), done, *flags, case=case)
    assert (flaky["status"], flaky["changes"], flaky["runs"]) == ("failed", [], 2)
    trusts_the_order = explored(project, cashier(lambda last: last != "refunded 1"), done, *flags, case=case)
    assert [change["order"] for change in trusts_the_order["changes"]] == [["tools#2", "tools#1"]]
