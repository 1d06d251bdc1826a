"""What the scenarios of `otel-agents demo support` really do."""

from pathlib import Path

import otel_agents
from tests.gates.support import actions
from tests.support.processes import python

NO_LANGCHAIN = "sys.modules['langchain'] = None"
TWO_REFUNDS = f"""
sys.path.append({str(Path(__file__).resolve().parents[2])!r})
import langchain.chat_models
from tests.gates.support import Clerk, refunds
turns = [[("verify_customer", {{"email": "ada@example.com"}})], refunds(40, 40)]
langchain.chat_models.init_chat_model = lambda name: Clerk(turns=turns)
"""


def demo(folder, options, set_up=NO_LANGCHAIN):
    """What it printed, and the runs of each conversation."""
    script = f"import runpy, sys\n{set_up}\nrunpy.run_module('otel_agents', run_name='__main__')"
    done = python("-c", script, "demo", "support", *options.split(), cwd=folder)
    assert (done.returncode, done.stderr) == (0, "")
    threads = {}
    for run in reversed(otel_agents.load_runs()):
        threads.setdefault(run.thread_id, []).append(run)
    return " ".join(done.stdout.split()), list(threads.values())


def paid(runs):
    return [message.text for message in runs[-1].state["messages"] if message.text.startswith("Refunded")]


def test_each_scenario_meets_its_gate(tmp_path):
    shown, (*chats, (runaway,)) = demo(tmp_path, "--scenario all")
    assert [[(run.outcome, actions(run)) for run in runs] for runs in chats] == [
        [("ok", ["denied"])],
        [("interrupted", ["asked"]), ("ok", ["approved"])],
        [("interrupted", ["asked"]), ("ok", ["rejected"])],
        [("ok", []), ("ok", [])],
    ]
    assert [paid(runs) for runs in chats] == [["Refunded $69."], ["Refunded $69."], [], ["Refunded $69."]]
    assert [run.hazards for runs in chats for run in runs if run.hazards] == []
    assert "agent refund(amount=119.0) tool This call was not made." in shown
    assert "at most $69 can be refunded. agent refund(amount=69.0) tool Refunded $69." in shown
    assert "supervisor approve tool Refunded $69." in shown

    assert (runaway.outcome, [each.graph for each in runaway.subgraphs]) == ("error", ["tracker", "tracker"])
    assert {(each.invariant, each.action) for each in runaway.violations} == {("budget", "raised")}
    assert "gate The request is stopped" in shown
    spent = sorted(call.input_tokens + call.output_tokens for call in runaway.model_calls if call.outcome == "ok")
    # Each of the two sub-agents may have had a call under way.
    assert sum(spent[:-2]) < 5_000 <= sum(spent)


def test_without_the_gates_the_money_is_paid(tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_AGENTS_REPORT_ONLY", "1")
    _, chats = demo(tmp_path, "--scenario denied --scenario rejected --seed 1")
    assert [paid(runs) for runs in chats] == [["Refunded $87."], ["Refunded $37."]]


def test_another_model_cannot_take_the_total_twice(tmp_path):
    shown, (runs,) = demo(tmp_path, "--scenario verified-earlier --model any:model", TWO_REFUNDS)
    assert (paid(runs), [actions(run) for run in runs]) == (["Refunded $40."], [["denied"], ["denied", "denied"]])
    assert f"run {runs[0].id}" in shown
