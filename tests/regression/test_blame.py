import collections
import itertools
import json
import uuid

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, Send, interrupt

import otel_agents
from otel_agents.invariants import consistent_view
from tests.regression.apps import Cashier, refund, rule
from tests.support.graphs import builder, chain, parallel, writes

FITS = rule(lambda state: sum(state["metrics"].values()) <= 10, "fits")


def team(calls=None, **amounts):
    def agent(name, amount):
        def node(state):
            if calls is not None:
                calls[name] += 1
            return {"metrics": {name: amount() if callable(amount) else amount}}

        return node

    return parallel(**{name: agent(name, amount) for name, amount in amounts.items()})


def blamed(project, good, bad, *, rules=(FITS,), case="input: {}"):
    project.case(case)
    assert project.replay(good, "--save-writes", rules=rules).code == 0
    result = project.replay(bad, "--json", rules=rules)
    assert result.code == 1
    return result.json["cases"][0]["blame"]


@pytest.mark.parametrize(
    ("amounts", "culprits"),
    [
        ({"a": 3, "b": 9, "c": 2}, [["b"]]),
        ({"a": 5, "b": 5, "c": 2}, [["a", "b"]]),
        ({"a": 4, "b": 4, "c": 4}, [["a", "b", "c"]]),
        ({"a": 9, "b": 9, "c": 3}, [["a"], ["b"]]),
    ],
)
def test_the_smallest_set_is_named(project, amounts, culprits):
    assert blamed(project, team(a=2, b=2, c=2), team(**amounts))["culprits"] == culprits


def test_no_node_is_asked_twice_so_a_chance_failure_is_explained_too(project):
    calls, moods = collections.Counter(), itertools.chain([9], itertools.repeat(2))
    blame = blamed(project, team(a=2, b=2), team(calls, a=2, b=lambda: next(moods)))
    assert (blame["culprits"], blame["changes"]) == ([["b"]], ["b: metrics.b was 2, and is now 9"])
    assert calls == {"a": 1, "b": 1}


def test_a_recorded_node_does_not_run(project):
    inputs = []

    def graph(first):
        return chain(a=writes(n=first), b=lambda state: inputs.append(state["n"]) or {"metrics": {"b": state["n"]}})

    blame = blamed(project, graph(1), graph(11))
    assert (blame["culprits"], blame["carriers"]) == ([["a"]], ["b"])
    # The good run, the failing one, and b alone on a's recorded write.
    assert inputs == [1, 11, 1]


def test_a_harmless_change_upstream_is_not_blamed(project):
    def graph(wording, amount):
        return chain(a=writes(value=wording), b=writes(metrics={"b": amount}))

    assert blamed(project, graph("hi", 1), graph("hello", 11))["culprits"] == [["b"]]


def test_a_changed_edge_is_blamed_on_no_agent(project):
    def graph(limit):
        made = builder([(START, "a")], a=writes(metrics={"a": 11}), trim=writes(metrics={"a": 1}))
        return made.add_conditional_edges("a", lambda state: "trim" if state["metrics"]["a"] > limit else END)

    assert blamed(project, graph(10), graph(20))["culprits"] == []
    assert "look in edges, reducers and rules" in project.replay(graph(20), rules=[FITS]).out


def test_recorded_nodes_keep_their_commands_sends_and_questions(project):
    def graph(factor):
        def boss(state):
            return Command(goto=[Send("worker", interrupt("first?")), Send("worker", 2)])

        def last(state):
            return {"metrics": {"last": interrupt("second?") * factor}}

        nodes = {"boss": boss, "worker": lambda n: {"metrics": {f"w{n}": n}}, "last": last}
        return builder([(START, "boss"), ("worker", "last")], **nodes)

    blame = blamed(project, graph(1), graph(3), case="input: {}\nresume: [1, 3]")
    assert (blame["culprits"], blame["changes"]) == ([["last"]], ["last: metrics.last was 3, and is now 9"])


@pytest.mark.parametrize(
    "first",
    [
        chain(inner=lambda state: Command(graph=Command.PARENT, goto="b", update={"log": ["a"]})),
        lambda state: Command(goto="b", update={"log": ["a"]}),
    ],
    ids=["from a subgraph", "from a node"],
)
def test_a_recorded_handoff_is_repeated(project, first):
    def graph(amount):
        return builder([(START, "a")], a=first, b=writes(metrics={"b": amount}))

    assert blamed(project, graph(1), graph(11))["culprits"] == [["b"]]


def test_a_changed_observation_is_found(project):
    def graph(load):
        return parallel(
            a=lambda state: otel_agents.observe("load", 72), b=lambda state: otel_agents.observe("load", load)
        )

    assert blamed(project, graph(72), graph(68), rules=[consistent_view()])["culprits"] == [["b"]]


def test_a_task_of_the_functional_api_is_named(project):
    def graph(amount):
        first, second = task(name="first")(lambda: 2), task(name="second")(lambda: amount)

        @entrypoint()
        def main(_):
            return first().result() + second().result()

        return main

    rules = [rule(lambda state: state["__end__"] < 10)]
    assert blamed(project, graph(2), graph(9), rules=rules)["culprits"] == [["second"]]


def chat(text):
    return chain(MessagesState, a=lambda state: {"messages": [AIMessage("a")]}, b=writes(messages=[("ai", text)]))


def test_a_stored_run_serves_as_the_good_one(project):
    rules = [rule(lambda state: [each.content for each in state["messages"]] == ["q", "a", "fine"])]
    project.trace(lambda: chat("fine").invoke({"messages": [("user", "q")]}))
    assert project.add("last").code == 0
    assert "name a good run with --good" in project.command("blame", chat("rude"), target="golden/case.yaml").err
    for target, *more in (["last"], ["golden/case.yaml", "--good", "last"]):
        result = project.command("blame", chat("rude"), *more, rules=rules, target=target)
        assert (result.code, "blame: b\n" in result.out) == (1, True), result
    assert project.command("blame", chat("fine"), rules=rules, target="last").code == 0


def test_a_node_whose_writes_were_withheld_is_a_suspect_and_never_cleared(project):
    def graph(amount):
        return parallel(a=writes(metrics={"a": 1}), b=writes(value="x" * 99, metrics={"b": amount}))

    project.trace(lambda: graph(1).invoke({"n": 0}), max_string_length=64)
    result = project.command("blame", graph(11), "--json", rules=[FITS], target="last")
    blame = result.json["cases"][0]["blame"]
    assert (blame["culprits"], blame["unrecorded"]) == ([], ["b"])


def test_writes_saved_for_another_input_blame_nobody(project):
    graph = chain(a=lambda state: {"metrics": {"a": state["n"]}})
    project.case("input: {n: 1}")
    assert project.replay(graph, "--save-writes", rules=[FITS]).code == 0
    path = project.case("input: {n: 11}")
    result = project.replay(graph, rules=[FITS])
    assert (result.code, "blame:" in result.out, "input has changed" in result.out) == (1, False, True)
    assert project.command("blame", graph, rules=[FITS], target=path).code == 2


def test_a_violating_run_is_no_good_run(project):
    project.trace(lambda: team(a=11).invoke({"n": 0}), invariants=[FITS])
    assert "violated fits, and blame needs" in project.add("last", "--save-writes").err


@pytest.mark.parametrize("text", ['{"version": 2}', '{"version": 1, "visits": [{}]}', "{"])
def test_damaged_writes_are_refused(project, text):
    project.case("input: {}").with_suffix(".writes.json").write_text(text)
    result = project.replay(team(a=1))
    assert (result.code, "case.writes.json" in result.err) == (2, True)


def relay(amount, factor, wrap=lambda update: update):
    """The second node passes the first one's amount on, beside words that differ every time."""

    def second(state):
        return wrap({"value": {"total": state["n"] * factor, "said": uuid.uuid4().hex}})

    return chain(first=writes(n=amount), second=second)


@pytest.mark.parametrize("wrap", [lambda update: update, lambda update: Command(update=update)])
@pytest.mark.parametrize(
    ("amount", "factor", "culprits", "carriers"),
    [(9, 2, [["first"]], ["second"]), (1, 20, [["second"]], []), (3, 4, [["first", "second"]], [])],
)
def test_a_node_is_not_blamed_for_differences_that_do_not_matter(project, wrap, amount, factor, culprits, carriers):
    rules = [rule(lambda state: state["value"]["total"] < 10)]
    blame = blamed(project, relay(1, 2, wrap), relay(amount, factor, wrap), rules=rules)
    assert (blame["culprits"], blame["carriers"]) == (culprits, carriers)


def test_a_rule_on_tool_calls_finds_the_model_that_asked_for_them(project):
    @otel_agents.invariant
    def small_refunds(run):
        return len(run.model_calls) == 2 and 0 < sum(call.arguments["amount"] for call in run.tool_calls) < 10

    good, bad = (create_agent(Cashier(amount=amount), [refund]) for amount in (5, 50))
    blame = blamed(project, good, bad, rules=[small_refunds], case="input: {messages: [hi]}")
    assert (blame["culprits"], blame["carriers"]) == ([["model"]], ["tools"])
    assert blame["changes"][0] == "model: messages.0.tool_calls.0.args.amount was 5, and is now 50"
    assert not any(".id was" in line for line in blame["changes"])


def test_a_node_that_edits_in_place_is_never_cleared(project):
    def graph(amount):
        return chain(a=lambda state: state["value"].update(n=amount), b=writes(n=1))

    rules = [rule(lambda state: state["value"]["n"] < 10)]
    blame = blamed(project, graph(1), graph(20), rules=rules, case="input: {value: {n: 99}}")
    assert (blame["culprits"], blame["unrecorded"]) == ([], ["a"])


def test_blame_says_that_it_does_not_follow_a_store(project):
    good, bad = (team(a=amount).copy({"store": InMemoryStore()}) for amount in (1, 20))
    assert blamed(project, good, bad)["has_store"]
    assert "the store is not followed" in project.replay(bad, rules=[FITS]).out


def test_a_good_run_of_another_input_is_refused(project):
    graph = chain(a=lambda state: {"metrics": {"a": state["n"]}})
    project.trace(lambda: graph.invoke({"n": 1}))
    project.case("input: {n: 20}")
    result = project.command("blame", graph, "--good", "last", rules=[FITS], target="golden/case.yaml")
    assert (result.code, "n was 1, and is now 20" in result.err) == (2, True)


def test_a_crash_is_blamed_on_the_node_that_made_the_bad_value(project):
    def graph(amount):
        def passes_on(state):
            return {"value": state["n"], "log": [uuid.uuid4().hex]}

        return chain(a=writes(n=amount), b=passes_on, c=lambda state: {"other": 1 // state["value"]})

    blame = blamed(project, graph(1), graph(0), rules=())
    assert (blame["culprits"], blame["carriers"]) == ([["a"]], ["b", "c"])


def test_a_damaged_decision_in_the_writes_is_refused(project):
    visit = {"node": "a", "visit": 1, "said": [{"kind": "decision", "value": 3}]}
    project.case("input: {}").with_suffix(".writes.json").write_text(json.dumps({"version": 1, "visits": [visit]}))
    result = project.replay(team(a=20), rules=[FITS])
    assert (result.code, "case.writes.json: visits.0.said.0" in result.err) == (2, True)
