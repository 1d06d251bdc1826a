"""What gates did to calls, in `show`, the decision log and the report."""

import html
import re

import pytest
from langgraph.checkpoint.memory import InMemorySaver

import otel_agents
from otel_agents.invariants import budget, called
from tests.gates.support import answer_all, behind_a_tool, invoke, prebuilt, refunds, small, tool_node
from tests.reading.support import recording
from tests.support.commands import cli


@pytest.fixture(params=["show", "report"])
def read(request, tmp_path, monkeypatch):
    """The words of a run, as a person sees them."""
    monkeypatch.setenv("COLUMNS", "400")

    def words(run="last"):
        if request.param == "show":
            return " ".join(cli("show", run).out.split())
        cli("report", run, "-o", tmp_path / "run.html")
        main = (tmp_path / "run.html").read_text().partition("<main>")[2].partition("</main>")[0]
        return " ".join(html.unescape(re.sub("<[^>]*>", "", main)).split())

    return words


@pytest.mark.parametrize("shape", [prebuilt, behind_a_tool])
def test_a_denied_call_was_not_made_and_did_not_stop_the_run(shape, desk, read):
    with recording(invariants=[small(on_violation="deny")]):
        invoke(shape(desk.tools, [refunds(5, 500)]))
    [verdict] = [each for each in cli("show", "last", "--json").json["verdicts"] if each["verdict"] != "held"]
    assert (verdict["action"], verdict["call"]) == ("denied", "refund")
    text = read()
    assert f"violated on a call of refund (id {verdict['call_id']})" in text and "the call was denied" in text
    assert "not made refund {amount: 500}" in text
    assert "stopped the run" not in text and "error after" not in text
    calls = [call for entry in cli("show", "last", "--decisions", "--json").json for call in entry["tool_calls"]]
    refused = {call["arguments"]["amount"]: call.get("refused") for call in calls if call["name"] == "refund"}
    assert refused == {5: None, 500: True}


def test_a_question_and_its_answers(desk, read):
    with recording(invariants=[small(on_violation="ask")]):
        app = prebuilt(desk.tools, [refunds(500, 501, 502, 503, 600)], InMemorySaver())
        answer_all(invoke, app, invoke(app), lambda call: "approve" if call["args"]["amount"] < 600 else "no")
    resumed, paused = (read(run["run_id"]) for run in cli("runs", "--json").json)
    assert "the run paused, to ask a person" in paused and "a gate asked for a person's approval" in paused
    assert "a person approved the call" in resumed and "a person rejected the call" in resumed
    assert "stopped the run" not in paused + resumed


def test_a_rejection_is_shown_though_the_rule_has_come_to_hold(desk, read):
    answered = []
    rule = otel_agents.invariant(
        lambda run: bool(answered), name="fickle", before=called("refund"), enforce=True, on_violation="ask"
    )
    with recording(invariants=[rule]):
        app = prebuilt(desk.tools, [refunds(500)], InMemorySaver())
        answer_all(invoke, app, invoke(app), lambda call: answered.append(call) or "no")
    assert "a person rejected the call" in read()


def test_a_waiver_has_its_reason_as_text(desk, read):
    with recording(invariants=[small()]), otel_agents.waive("small", reason="<b>[red]ticket\x1b 7"):
        invoke(prebuilt(desk.tools, [refunds(500)]))
    text = read()
    assert "the gate was waived: <b>[red]ticket\\x1b 7" in text and "not made" not in text


def test_many_calls_do_not_flood_the_verdicts(desk, read):
    with recording(invariants=[small(on_violation="deny")]):
        invoke(tool_node(desk.tools, [refunds(*range(60, 140))]))
    text = read()
    assert text.count("✓ small") <= 1 and 0 < text.count("the call was denied") < 30
    assert sum(each["verdict"] == "violated" for each in cli("show", "last", "--json").json["verdicts"]) == 39


def test_a_refused_model_call_is_not_a_model_call(desk, read):
    with recording(invariants=[budget(model_calls=1, enforce=True)]), pytest.raises(otel_agents.InvariantViolation):
        invoke(prebuilt(desk.tools, [refunds(5)]))
    text = read()
    assert "not made house-1" in text and text.count("model house-1 (") == 1 and "and stopped the run" in text
    log = cli("show", "last", "--decisions", "--json").json
    assert [len(entry["model_calls"]) for entry in log] == [1, 0, 0]
    assert ["refused_model_calls" in entry for entry in log] == [False, False, True]
    [run] = cli("runs", "--json").json
    assert (run["input_tokens"], run["output_tokens"]) == (900, 100)
