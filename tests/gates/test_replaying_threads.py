"""Golden cases from a later turn of a thread, under rules that count the earlier turns' calls."""

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver

from otel_agents import invariant
from otel_agents.invariants import at_most, called, precedes
from tests.gates.support import behind_a_tool, invoke, prebuilt, refunds
from tests.regression.apps import case_data
from tests.regression.conftest import Project

VERIFIED = precedes(called("verify"), called("refund"), name="verified", within="thread", enforce=True)
ONCE = at_most(called("refund"), 1, name="once", within="thread", enforce=True)


@invariant(before=called("refund"), within="thread")
def capped(run):
    return sum(call.arguments["amount"] for call in (*run.tool_calls, run.call) if call.name == "refund") <= 10


@pytest.fixture
def project(tmp_path, monkeypatch):
    return Project(tmp_path, monkeypatch)


def two_turns(project, desk, shape, first, second):
    """Traces them, and gives the app of the second."""
    with SqliteSaver.from_conn_string("app.db") as saver:
        project.trace(lambda: [invoke(shape(desk.tools, turns, saver)) for turns in (first, second)])
    return shape(desk.tools, second)


@pytest.mark.parametrize("shape", [prebuilt, behind_a_tool])
def test_a_check_in_an_earlier_turn_counts(project, desk, shape):
    app = two_turns(project, desk, shape, [["verify"]], [refunds(5)])
    project.add("last", "--record")
    assert project.replay(app, "--offline", rules=[VERIFIED, ONCE, capped]).code == 0


def test_a_payment_in_an_earlier_turn_counts(project, desk):
    app = two_turns(project, desk, behind_a_tool, [refunds(6)], [refunds(7)])
    project.add("last")
    assert "capped was violated" in project.replay(app, rules=[capped]).out
    assert "once was violated" in project.replay(app, rules=[ONCE]).out
    project.add("last", "--omit", "earlier_turns")
    assert case_data(project)["earlier_turns"] == {"complete": False}
    assert project.replay(app, rules=[capped]).code == 3


def test_checkpoints_give_the_calls_in_their_messages_and_leave_the_rest_open(project, desk):
    app = two_turns(project, desk, prebuilt, [refunds(1)], [refunds(2)])
    project.add("--checkpoints", "app.db", "--thread", "1")
    assert "once was violated" in project.replay(app, rules=[ONCE]).out
    assert project.replay(app, rules=[capped]).code == 3


@pytest.mark.parametrize(
    ("earlier", "code"),
    [
        ("earlier_turns: {tool_calls: [{name: refund, arguments: {amount: 1}}]}", 0),
        ("earlier_turns: {tool_calls: [{name: refund, arguments: {amount: 9}}]}", 1),
        ("earlier_turns: {tool_calls: [{name: refund, args: {amount: 9}}]}", 2),
        ("earlier_turns: {tool_calls: [{name: refund}]}", 3),
        ("state: {messages: [{role: ai, content: '', tool_calls: [{name: refund, id: a, args: {amount: 9}}]}]}", 3),
    ],
)
def test_a_case_that_a_person_wrote(project, desk, earlier, code):
    project.case(f"input: {{messages: [Hello]}}\n{earlier}\n")
    assert project.replay(prebuilt(desk.tools, [refunds(2)]), rules=[capped]).code == code


def test_a_gate_on_the_first_node_sees_the_earlier_calls(project, desk):
    project.case("input: {messages: [Hello]}\nearlier_turns: {tool_calls: [{name: verify}]}\n")
    gate = precedes(called("verify"), "model", before="model", within="thread", enforce=True)
    assert project.replay(prebuilt(desk.tools, []), rules=[gate]).code == 0
