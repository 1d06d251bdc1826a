import collections

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, RemoveMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState
from langgraph.types import Send, interrupt

import otel_agents
from otel_agents.invariants import consistent_view
from tests.regression.apps import Cashier, refund, rule
from tests.support.graphs import builder, chain, logs, parallel, writes

ANYTHING = rule(lambda state: True)


def explored(project, graph, check, *arguments, case="input: {}"):
    project.case(case)
    result = project.explore(graph, "--json", *arguments, rules=[check])
    (found,) = result.json["cases"]
    assert result.code == {"passed": 0, "failed": 1, "undecided": 3}[found["status"]]
    return found


def two_steps():
    edges = [(START, name) for name in "abc"] + [(["a", "b", "c"], name) for name in "xy"]
    return builder(edges, **{name: logs(name) for name in "abcxy"}).compile()


def fan_out(count):
    made = builder([], worker=lambda n: {"log": [n]})
    return made.add_conditional_edges(START, lambda state: [Send("worker", n) for n in range(1, count + 1)]).compile()


def test_a_small_space_is_searched_whole_and_says_so(project):
    seen = []
    found = explored(project, two_steps(), rule(lambda state: not seen.append("".join(state["log"]))))
    assert (found["status"], found["exhaustive"], found["runs"], len(set(seen))) == ("passed", True, 12, 12)
    assert "exhaustive: every merge order, 12 runs" in project.explore(two_steps(), rules=[ANYTHING]).out


def test_a_subgraph_is_searched_but_not_whole_if_it_runs_twice(project):
    team = parallel(a=logs("a"), b=logs("b"))
    found = explored(project, chain(team=team), rule(lambda state: state["log"] == ["a", "b"]))
    assert found["changes"] == [{"kind": "merge_order", "order": ["team/b", "team/a"], "step": 1}]
    twice = builder([], team=team).add_conditional_edges(START, lambda state: [Send("team", {}), Send("team", {})])
    assert not explored(project, twice, ANYTHING)["exhaustive"]


def test_writers_of_different_keys_have_no_order_to_try(project):
    assert explored(project, parallel(a=logs("a"), b=writes(n=1)), ANYTHING)["runs"] == 1


def test_a_large_space_is_sampled_by_the_seed_and_says_so(project):
    def orders(seed):
        seen = []
        check = rule(lambda state: not seen.append(state["log"]))
        found = explored(project, fan_out(6), check, "--budget", 12, "--seed", seed)
        assert (found["exhaustive"], found["runs"]) == (False, 12)
        return seen

    assert orders(1) == orders(1) != orders(2)
    assert "sampled with seed 0: 2 runs" in project.explore(fan_out(6), "--budget", 2, rules=[ANYTHING]).out


def test_a_failure_is_shrunk_and_saved_as_a_case_that_reproduces_it(project):
    check = rule(lambda state: state["log"].index(3) < state["log"].index(7), "in_order")
    found = explored(project, fan_out(8), check, "--save", "found")
    assert [problem["name"] for problem in found["problems"]] == ["in_order"]
    (change,) = found["changes"]
    assert len(change["order"]) == 2
    assert (found["saved"], found["reproduced"]) == ("found/case-in_order.yaml", True)
    assert project.replay(fan_out(8), rules=[check], target="found").code == 1
    assert project.replay(fan_out(8), rules=[rule(bool, "in_order")], target="found").code == 0


def test_a_failure_that_needs_two_steps_reordered_keeps_both(project):
    found = explored(project, two_steps(), rule(lambda state: (state["log"][0], state["log"][3]) != ("c", "y")))
    assert sorted((each["step"], len(each["order"])) for each in found["changes"]) == [(1, 2), (2, 2)]


def test_a_path_that_only_another_order_opens_is_searched_too(project):
    made = builder(
        [(START, "a"), (START, "b"), (["a", "b"], "join")], **{n: logs(n) for n in ("a", "b", "join", "x", "y")}
    )
    made.add_conditional_edges("join", lambda state: ["x", "y"] if state["log"][0] == "b" else [])
    assert len(explored(project, made, rule(lambda state: state["log"][-1] != "x"))["changes"]) == 2


def test_nodes_are_asked_again_only_when_their_input_changed(project):
    calls = collections.Counter()

    def agent(name):
        return lambda state: calls.update([name]) or {"log": [name]}

    edges = [*((START, name) for name in "abc"), (["a", "b", "c"], "judge")]
    graph = builder(edges, **{name: agent(name) for name in ("a", "b", "c", "judge")}).compile()
    assert explored(project, graph, ANYTHING)["reused"] == 15
    assert calls == {"a": 1, "b": 1, "c": 1, "judge": 6}
    calls.clear()
    explored(project, graph, ANYTHING, "--no-reuse")
    assert set(calls.values()) == {6}


def test_reuse_sees_past_the_ids_that_messages_are_given(project):
    calls = []

    def trims(state):
        calls.append("trim")
        return {"messages": [RemoveMessage(state["messages"][0].id)]}

    graph = parallel(MessagesState, trim=trims, b=writes(messages=[AIMessage("b")]), c=writes(messages=[("ai", "c")]))
    check = rule(lambda state: sorted(each.content for each in state["messages"]) == ["b", "c"])
    found = explored(project, graph, check, case="input: {messages: [{role: user, content: q}]}")
    assert (found["status"], found["runs"], calls) == ("passed", 6, ["trim"])


def test_a_node_is_reused_when_its_input_has_keys_that_are_not_texts(project):
    calls = []
    edges = [(START, "first"), ("first", "reads"), ("reads", "a"), ("reads", "b")]
    graph = builder(edges, first=writes(value={1: "one"}), reads=calls.append, a=logs("a"), b=logs("b"))
    found = explored(project, graph, rule(lambda state: len(state["log"]) == 2))
    assert (found["status"], found["runs"], len(calls)) == ("passed", 2, 1)


def test_a_node_that_asks_or_edits_its_input_is_never_skipped(project):
    def edits(state):
        state["value"].append("edited")

    edges = [(START, "first"), ("first", "second"), ("second", "edits"), ("edits", "a"), ("edits", "b")]
    nodes = {"first": lambda state: {"n": interrupt(1)}, "second": lambda state: {"other": interrupt(state["n"])}}
    graph = builder(edges, **nodes, edits=edits, a=logs("a"), b=logs("b"))
    check = rule(lambda state: (state["value"], state["other"]) == (["edited"], "two"))
    found = explored(project, graph, check, case="input: {value: []}\nresume: [1, two]")
    assert (found["status"], found["runs"]) == ("passed", 2)


@tool
def price() -> int:
    """Today's price."""
    return 5


def trusting(state):
    return {"value": price.invoke({})}


def observes(value):
    return lambda state: otel_agents.observe("load", value)


def charging():
    ledger = []
    return chain(a=lambda state: ledger.append(1) or {"n": len(ledger)})


@pytest.mark.parametrize(
    ("graph", "check", "kind"),
    [
        (chain(a=logs("a")), rule(lambda state: len(state["log"]) < 2), "duplicate_write"),
        (chain(a=trusting), rule(lambda state: state.get("value", 0) is not None), "return_nothing"),
        (charging, rule(lambda state: state.get("n", 1) == 1), "crash"),
        (
            chain(a=writes(n=2), b=lambda state: {"value": state.get("n", 1)}),
            rule(lambda state: state.get("value", 2) == state.get("n", 1) or "n" not in state),
            "stale_state",
        ),
        (
            builder([(START, "a"), ("a", "x"), ("a", "y")], a=observes(1), x=observes(2), y=observes(2)),
            consistent_view(),
            "stale_observation",
        ),
    ],
)
def test_with_the_flag_faults_are_tried_too(project, graph, check, kind):
    assert explored(project, graph, check)["status"] == "passed"
    found = explored(project, graph, check, "--faults", "--save", "found")
    assert ([change["kind"] for change in found["changes"]], found["reproduced"]) == ([kind], True)
    assert project.replay(graph, rules=[check], target="found").code == 1


def test_a_stale_reading_keeps_its_type(project):
    graph = builder([(START, "a"), ("a", "x"), ("a", "y")], a=observes((1,)), x=observes((2,)), y=observes((2,)))
    (change,) = explored(project, graph, consistent_view(), "--faults")["changes"]
    assert change["value"] == {"$type": "tuple", "items": [1]}


def test_a_failure_that_needs_two_faults(project):
    graph, check = chain(a=logs("a"), b=logs("b")), rule(lambda state: state["log"])
    found = explored(project, graph, check, "--faults", "--max-faults", 1)
    assert (found["status"], found["exhaustive"]) == ("passed", True)
    assert len(explored(project, graph, check, "--faults")["changes"]) == 2


def test_failing_loudly_under_a_fault_is_no_finding(project):
    gate = rule(lambda state: "n" in state, before="b", enforce=True)
    found = explored(project, chain(a=writes(n=1), b=logs("b")), gate, "--faults", "--max-faults", 1)
    assert found["status"] == "passed"


def test_a_saved_fault_passes_once_the_graph_refuses_to_go_on(project):
    check = rule(lambda state: "n" in state, before="pay")
    explored(project, chain(a=writes(n=1), b=logs("b"), pay=logs("pay")), check, "--faults", "--save", "found")
    careful = chain(a=writes(n=1), b=lambda state: {"value": state["n"]}, pay=logs("pay"))
    assert project.replay(careful, rules=[check], target="found").code == 0
    gate = rule(lambda state: "n" in state, before="pay", enforce=True)
    assert project.replay(chain(a=writes(n=1), pay=logs("pay")), rules=[gate], target="found").code == 0


def test_a_case_that_already_fails_and_one_that_checks_nothing(project):
    found = explored(project, two_steps(), rule(lambda state: False))
    assert (found["status"], found["changes"], found["runs"]) == ("failed", [], 1)
    assert project.explore(chain(a=logs("a"))).code == 3


def test_a_reused_node_still_shows_its_calls_to_the_rules(project):
    @otel_agents.invariant
    def both_refunds_were_made(run):
        results = sorted(call.result for call in run.tool_calls)
        return results == ["refunded 1", "refunded 5"] and len(run.model_calls) == 2

    found = explored(project, create_agent(Cashier(), [refund]), both_refunds_were_made, case="input: {messages: [hi]}")
    assert (found["status"], found["runs"], found["reused"] > 0) == ("passed", 2, True)


def test_a_rule_that_a_fault_keeps_from_deciding_is_no_pass(project):
    found = explored(project, chain(a=writes(value=1)), rule(lambda state: state["value"] < 5), "--faults")
    assert (found["status"], found["problems"][0]["message"]) == ("undecided", "error: KeyError: 'value'")
    assert len(found["changes"]) == 1


def test_a_failure_that_only_reuse_causes_is_no_finding(project):
    def notes(state, runtime):
        runtime.context["seen"].append("a")
        return {"log": ["a"]}

    edges = [(START, "a"), (START, "b"), (["a", "b"], "c")]
    graph = builder(edges, a=notes, b=logs("b"), c=lambda state, runtime: {"n": len(runtime.context["seen"])})
    check, case = rule(lambda state: state["n"] == 1), "input: {}\ncontext: {seen: []}"
    found = explored(project, graph, check, case=case)
    assert (found["status"], "--no-reuse" in found["problems"][0]["message"]) == ("undecided", True)
    assert explored(project, graph, check, "--no-reuse", case=case)["status"] == "passed"
