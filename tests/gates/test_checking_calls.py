"""`check` on single calls of stored runs."""

import contextlib
import random
import sys
import types

import pytest
from langgraph.checkpoint.memory import InMemorySaver

import otel_agents
from otel_agents.invariants import at_most, budget, called, precedes
from tests.gates.support import (
    HELLO,
    answer_all,
    behind_a_tool,
    every_shape,
    invoke,
    prebuilt,
    refunds,
    small,
    tool_node,
)
from tests.reading.support import recording
from tests.support.commands import cli
from tests.support.graphs import chain, writes


@pytest.fixture
def check(monkeypatch):
    def run(rules, *arguments, expect=1):
        module = types.ModuleType("new_rules")
        module.rules = rules
        monkeypatch.setitem(sys.modules, "new_rules", module)
        return cli("check", "--invariants", "new_rules", *arguments, expect=expect)

    return run


def listed(result):
    return [call for run in result.json["runs"] for call in run.get("calls", ())]


def amounts(result):
    return sorted(call["arguments"]["amount"] for call in listed(result))


def flat(result):
    return " ".join(result.out.split())


@every_shape
def test_it_names_each_call_that_a_gate_would_have_stopped(shape, desk, check):
    with recording():
        invoke(shape(desk.tools, [refunds(5, 500), refunds(600)]))
    result = check([small(on_violation="deny")], "--json")
    first, second = listed(result)
    assert (first["arguments"], second["arguments"]) == ({"amount": 500}, {"amount": 600})
    assert (first["call"], first["would"], first["refused"], first["action"]) == ("refund", "deny", False, None)
    [run] = result.json["runs"]
    ids = [verdict["call_id"] for verdict in run["verdicts"] if verdict["verdict"] == "violated"]
    assert ids == [first["call_id"], second["call_id"]]
    assert result.json["invariants"] == {"small": {"violated": 1, "error": 0, "unknown": 0, "held": 0}}
    text = flat(check([small(on_violation="deny")]))
    place = f"agent {first['agent']}, step {first['step']}, id {first['call_id']}"
    assert (
        f"before refund {{amount: 500}} ({place}): not true: A refund is at most 100. the gate would have denied"
        in text
    )
    assert "would have stopped 2 of 3 calls, in 1 run" in text


@pytest.mark.parametrize("from_file", [False, True])
def test_a_week_of_threads_is_judged_with_each_ones_earlier_turns(desk, check, tmp_path, from_file):
    chance, saver, verified, unverified, total = random.Random(4), InMemorySaver(), set(), [], 0
    with recording():
        for amount in range(1, 17):
            thread = chance.choice("abcd")
            if chance.random() < 0.25:
                verified.add(thread)
                turns = [["verify"]]
            else:
                total += 1
                unverified += [] if thread in verified else [amount]
                turns = [refunds(amount)]
            behind_a_tool(desk.tools, turns, saver).invoke(HELLO, {"configurable": {"thread_id": thread}})
    assert 1 < len(unverified) < total
    source = []
    if from_file:
        cli("export", "--since", "7d", "-o", tmp_path / "week.jsonl")
        source = ["--from", tmp_path / "week.jsonl"]
    rules = [precedes(called("verify"), called("refund"), within="thread", enforce=True, on_violation="ask")]
    result = check(rules, "--since", "7d", "--json", *source)
    assert amounts(result) == unverified
    assert {call["would"] for call in listed(result)} == {"ask"}
    count = len(unverified)
    assert f"would have stopped {count} of {total} calls, in {count} runs" in check(rules, "--since", "7d", *source).out
    # Turns outside the chosen runs still count.
    newest = check(rules, "--last", 4, "--json", *source, expect=None)
    assert amounts(newest) == [amount for amount in unverified if amount > 12]
    assert all(counts["unknown"] == 0 for counts in newest.json["calls"].values())


@pytest.mark.parametrize("shape", [prebuilt, tool_node, behind_a_tool])
def test_a_call_that_was_asked_about_counts_once_and_shows_its_answer(shape, desk, check):
    rule = small(on_violation="ask")
    with recording(invariants=[rule]):
        app = shape(desk.tools, [refunds(5, 500, 600)], InMemorySaver())
        answer_all(invoke, app, invoke(app), lambda call: "approve" if call["args"]["amount"] == 500 else "no")
    result = check([rule], "--json")
    actions = {(call["arguments"]["amount"], call["action"], call["refused"]) for call in listed(result)}
    assert actions == {(500, "asked", True), (600, "asked", True), (500, "approved", False), (600, "rejected", True)}
    text = check([rule]).out
    assert "would have stopped 2 of 3 calls" in text
    assert "approved by a person" in text and "rejected by a person" in text


def test_it_says_what_a_gate_of_the_time_did(desk, check):
    with recording(invariants=[small(name="old", on_violation="deny")]):
        invoke(prebuilt(desk.tools, [refunds(500)]))
        with otel_agents.waive("old", reason="ticket 7"):
            invoke(prebuilt(desk.tools, [refunds(600)]))
    text = flat(check([small()]))
    assert "would have raised; at the time, it was denied by old" in text
    assert "at the time, it was let through by a waiver of old: ticket 7" in text


def test_calls_with_no_id_keep_their_own_actions_and_cannot_be_denied(desk, check):
    def pay(state):
        with contextlib.suppress(otel_agents.InvariantViolation):
            desk.refund.invoke({"amount": 500})
        with otel_agents.waive("small", reason="agreed"):
            desk.refund.invoke({"amount": 600})

    with recording(invariants=[small()]):
        chain(pay=pay).invoke({})
    for way in ("deny", "ask"):
        calls = listed(check([small(on_violation=way)], "--json"))
        assert [(call["would"], call["action"]) for call in calls] == [("raise", "raised"), ("raise", "waived")]


def test_only_a_gate_before_a_call_would_have_stopped_it(desk, check):
    with recording():
        invoke(prebuilt(desk.tools, [refunds(5, 500)]))
    later = small(name="later", before=(), after=called("refund"), enforce=False)
    result = check([small(enforce=False), later], "--json")
    assert [(call["moment"], call["would"]) for call in listed(result)] == [("before", None), ("after", None)]
    assert check([small(enforce=False), later]).out.count("violated by 1 of 2 calls, in 1 run") == 2


def test_a_budget_names_the_model_call(desk, check):
    with recording():
        invoke(prebuilt(desk.tools, [refunds(5)]))
    text = flat(check([budget(model_calls=1, enforce=True)]))
    assert "before the model house-1 (agent clerk, step 3)" in text and "would have stopped 1 of 3 calls" in text


def test_a_flood_is_capped_in_text_and_whole_in_json(desk, check):
    with recording():
        for _ in range(11):
            invoke(tool_node(desk.tools, [refunds(*range(8))]))
    rules = [at_most(called("refund"), 1, enforce=True, on_violation="deny")]
    assert len(listed(check(rules, "--json"))) == 77
    text = flat(check(rules))
    assert text.count("would have denied it") == 50 and text.count("on 2 more calls") == 10
    assert "on 7 calls; --json lists them" in text and "would have stopped 77 of 88 calls, in 11 runs" in text


def test_without_arguments_it_claims_nothing_and_says_how_to_record_them(desk, check, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "NO_CONTENT")
    with recording():
        invoke(prebuilt(desk.tools, [refunds(500)]))
    text = flat(check([small()], expect=3))
    assert "could not be decided for 1" in text and "would have" not in text
    assert "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY" in text


def test_rules_about_steps_get_no_keys_about_calls(check):
    rule = otel_agents.invariant(lambda run: False, name="never")
    with recording(invariants=[rule]):
        chain(a=writes(n=1)).invoke({})
    result = check([rule], "--json").json
    assert "calls" not in result and "calls" not in result["runs"][0]
    for verdict in (*result["runs"][0]["verdicts"], *cli("show", "last", "--json").json["verdicts"]):
        assert verdict.keys().isdisjoint({"action", "call", "call_id", "waiver"})
