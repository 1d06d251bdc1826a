"""`otel_agents.testing` and golden cases, on runs whose calls were denied, asked about or waived."""

import asyncio
import time
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START
from langgraph.types import Command, interrupt

import otel_agents
from otel_agents.invariants import budget
from otel_agents.testing import arecord, assert_holds, assert_violates, faults, record
from tests.gates.support import (
    HELLO,
    THREAD,
    actions,
    answer_all,
    behind_a_tool,
    delegating,
    every_shape,
    invoke,
    prebuilt,
    questions,
    refunds,
    small,
    tool_node,
)
from tests.regression.apps import case_data
from tests.regression.conftest import Project
from tests.regression.test_pytest_plugin import CONFIGURATION, run_pytest
from tests.support.graphs import builder, chain
from tests.support.processes import write_script

ASK, DENY = small(on_violation="ask"), small(on_violation="deny")
FROM_THREAD = ("--checkpoints", "app.db", "--thread", "1")


@pytest.fixture
def project(tmp_path, monkeypatch):
    return Project(tmp_path, monkeypatch)


@pytest.fixture
def saver(project):
    with SqliteSaver.from_conn_string("app.db") as opened:
        yield opened


def allow_stops(project):
    path = project.folder / "golden/case.yaml"
    path.write_text(path.read_text() + "expect: {may_stop: true}\n")


@every_shape
def test_record_gives_its_answers_to_the_gates_in_order(shape, desk):
    app = shape(desk.tools, [refunds(5, 500, 600), refunds(700)])
    run = record(app, HELLO, invariants=[ASK], resume=["no", "approve", "approve"])
    assert (run.outcome, desk.paid) == ("ok", [5, 600, 700])
    assert [action for action in actions(run) if action != "asked"] == ["approved", "approved", "rejected"]
    assert_violates(run, ASK)
    assert_violates(run, "small")


def test_a_subgraphs_own_interrupts_are_answered_in_merge_order_whichever_comes_first():
    def asks(name, seconds):
        return lambda state: time.sleep(seconds) or {"log": [f"{name}: {interrupt(name)}"]}

    inner = builder([(START, "a"), (START, "b")], a=asks("a", 0.05), b=asks("b", 0)).compile()
    assert record(chain(inner=inner), {}, resume=["1", "2"]).state["log"] == ["a: 1", "b: 2"]


def test_two_sub_agents_under_one_node_keep_their_answers(desk, project):
    def make(saver=None):
        first = delegating(prebuilt(desk.tools, [refunds(5, 500), refunds(600)]), "first")
        second = delegating(prebuilt(desk.tools, [refunds(700)]), "second")
        return tool_node([first, second], [["first", "second"]], saver)

    def play():
        app = make(InMemorySaver())
        answer_all(invoke, app, invoke(app), lambda call: "approve" if call["args"]["amount"] == 600 else "no")

    project.trace(play, invariants=[ASK])
    project.add("last")
    assert case_data(project)["resume"] == ["no", "approve", "no"]


def test_arecord_does_too(desk):
    app = behind_a_tool(desk.tools, [refunds(500, 600)])
    asyncio.run(arecord(app, HELLO, invariants=[ASK], resume=["no", "approve"]))
    assert desk.paid == [600]


def test_like_calls_on_both_sides_of_a_pause_each_keep_their_verdict(desk):
    app = chain(pay=lambda state: {"log": [desk.refund.invoke({"amount": amount}) for amount in (500, 600)]})
    run = record(app, {}, invariants=[ASK], resume=["approve", "approve"])
    assert (desk.paid, actions(run)) == ([500, 600], ["approved", "approved", "asked", "asked"])


def test_a_failed_assertion_names_the_call_and_what_the_gate_did(desk):
    app = prebuilt(desk.tools, [refunds(5, 500)])
    denied = record(app, HELLO, invariants=[DENY])
    assert_violates(denied, DENY)
    with pytest.raises(AssertionError, match=r"call of refund \(id \w+\): denied"):
        assert_holds(denied)
    with otel_agents.waive(DENY, reason="ticket 7"):
        waived = record(app, HELLO, invariants=[DENY])
    with pytest.raises(AssertionError, match="waived: ticket 7"):
        assert_holds(waived, "small")
    assert desk.paid == [5, 5, 500]
    assert_holds(record(prebuilt(desk.tools, [refunds(5)]), HELLO, invariants=[DENY]), DENY, "small")


def test_budgets(desk, agent_runs):
    app, tight = behind_a_tool(desk.tools, [refunds(5)]), budget(model_calls=2, enforce=True)
    run = agent_runs.record(app, HELLO, invariants=[tight])
    assert isinstance(run.error, otel_agents.InvariantViolation) and len(run.model_calls) == 2
    assert_violates(run, tight)
    assert_holds(record(app, HELLO), budget(model_calls=4))


@every_shape
@pytest.mark.parametrize("one_at_a_time", [False, True])
def test_a_case_from_a_trace_gives_each_call_its_own_answer(shape, one_at_a_time, desk, project):
    answers = {500: "too much", 600: "approve", 700: "ask Ada", 800: "approve", 900: "never"}
    turns = [refunds(500, 600, 700), refunds(800, 900)]

    def play():
        app = shape(desk.tools, turns, InMemorySaver())
        result = invoke(app)
        while waiting := list(questions(result).items())[::-1]:
            given = waiting[:1] if one_at_a_time else waiting
            result = invoke(app, Command(resume={id: answers[it["call"]["args"]["amount"]] for id, it in given}))

    project.trace(play, invariants=[ASK])
    assert project.add("last").code == 0
    assert case_data(project)["resume"] == list(answers.values())
    allow_stops(project)
    desk.ran.clear()
    result = project.replay(shape(desk.tools, turns), "--fail-on-drift", rules=[ASK])
    assert (result.code, desk.paid) == (0, [600, 800]), result


def test_plain_answers_to_a_gate_and_to_the_app_keep_their_order(desk, project):
    def pay(state):
        return {"log": [interrupt("who?"), desk.refund.invoke({"amount": 500}), interrupt("more?")]}

    def play():
        app = chain(checkpointer=InMemorySaver(), pay=pay)
        for given in ({}, Command(resume="Ada"), Command(resume="approve"), Command(resume="no")):
            app.invoke(given, THREAD)

    project.trace(play, invariants=[ASK])
    project.add("last")
    assert case_data(project)["resume"] == ["Ada", "approve", "no"]


def test_a_denied_call_fails_a_case_unless_it_may_stop(desk, project):
    app = prebuilt(desk.tools, [refunds(500)])
    project.trace(lambda: invoke(app), invariants=[DENY])
    assert "expect.may_stop" in project.add("last").err
    result = project.replay(app, rules=[DENY])
    assert result.code == 1 and "): denied" in result.out
    allow_stops(project)
    assert project.replay(app, rules=[DENY]).code == 0
    # A rule that only watches has stopped nothing.
    assert project.replay(app, rules=[small(enforce=False)]).code == 1


def test_explore_keeps_each_answer_with_its_call(desk, project):
    project.case("input: {messages: [[user, Hello]]}\nresume: ['no', approve]\nexpect: {may_stop: true}")
    result = project.explore(prebuilt(desk.tools, [refunds(500, 600)]), rules=[ASK])
    assert set(desk.paid) == {600} and "small was violated" not in result.out, result


def test_a_crash_after_an_approval_does_not_move_it_to_another_call(desk):
    app = prebuilt(desk.tools, [refunds(500), refunds(600)])
    run = record(app, HELLO, invariants=[ASK], resume=["approve", "no"], faults=[faults.crash("tools")])
    assert (run.outcome, set(desk.paid)) == ("ok", {500})


def test_pytest_collects_a_case_with_a_gate(project):
    app = """
        from tests.gates.support import Desk, prebuilt, refunds, small
        graph, rule = prebuilt(Desk().tools, [refunds(500)]), small(on_violation="ask")
    """
    write_script(project.folder, app)
    write_script(project.folder, CONFIGURATION + f"    pythonpath = {Path(__file__).parents[2]}\n", name="pytest.ini")
    project.case("input: {messages: [[user, Hello]]}\nresume: [approve]\nexpect: {may_stop: true}", "expected")
    project.case("input: {messages: [[user, Hello]]}\nresume: [approve]", "unexpected")
    out = run_pytest(project.folder).stdout
    assert "1 failed, 1 passed" in out and "): asked" in out, out


def test_a_case_says_that_it_lacks_a_waiver(desk, project):
    with otel_agents.waive("small", reason="agreed"):
        project.trace(lambda: invoke(prebuilt(desk.tools, [refunds(500)])), invariants=[DENY])
    assert "small was waived" in project.add("last").err


@pytest.mark.parametrize("shape", [prebuilt, tool_node, behind_a_tool])
@pytest.mark.parametrize("answered", [0, 1, 2])
def test_a_case_from_checkpoints_says_when_it_lacks_a_gates_answer(shape, answered, desk, project, saver):
    def play():
        app = shape(desk.tools, [refunds(500, 600)], saver)
        result = invoke(app)
        for _ in range(answered):
            result = invoke(app, Command(resume={next(iter(questions(result))): "approve"}))

    project.trace(play, invariants=[ASK])
    result = project.add(*FROM_THREAD)
    assert ("Add answer 1, and any later ones" in " ".join(result.err.split())) == bool(answered)
    data = case_data(project)
    assert "resume" not in data and "@task" not in result.err
    assert ("expect" in data) == (answered < 2)


def test_checkpoints_still_give_the_answers_before_a_gates(desk, project, saver):
    def play():
        app = chain(
            checkpointer=saver,
            who=lambda state: {"other": interrupt("who?")},
            pay=lambda state: {"log": [desk.refund.invoke({"amount": 500})]},
            more=lambda state: {"other": interrupt("more?")},
        )
        for given in ({}, Command(resume="Ada"), Command(resume="approve"), Command(resume="no")):
            app.invoke(given, THREAD)

    project.trace(play, invariants=[ASK])
    assert "Add answer 2" in " ".join(project.add(*FROM_THREAD).err.split())
    assert case_data(project)["resume"] == ["Ada"]
    assert case_data(project)["baseline"] == [["who"], ["pay"], ["more"]]


def test_a_fix_that_avoids_the_gated_call_is_told_how_to_pass(project, desk):
    fixed, case = prebuilt(desk.tools, []), "input: {messages: [Hello]}\n"
    project.case(case)
    code, out, _ = project.replay(fixed, rules=[DENY])
    assert code == 3 and "expect.must_run" in out
    project.case(case + "expect: {must_run: [model]}\n")
    assert project.replay(fixed, rules=[DENY]).code == 0


def test_a_trace_that_was_cut_names_the_other_way_to_record(project):
    def rows() -> str:
        """List the rows."""
        return "row, " * 4000

    project.trace(lambda: invoke(prebuilt([rows], [["rows"]])))
    code, _, err = project.add("last", "--record")
    assert code == 2 and "replay --record" in err


def test_a_call_that_paused_is_not_its_own_earlier_call():
    def refund(amount: int) -> str:
        """Pay money back."""
        return interrupt("Pay?")

    @otel_agents.invariant(before=otel_agents.invariants.called("refund"), enforce=True)
    def capped(run):
        return sum(call.arguments["amount"] for call in (*run.tool_calls, run.call)) <= 10

    assert_holds(record(prebuilt([refund], [refunds(6), refunds(4)]), HELLO, invariants=[capped], resume=["y", "y"]))
