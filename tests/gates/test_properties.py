"""Random conversations, under random rules."""

import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st
from langgraph.checkpoint.memory import InMemorySaver

import otel_agents
from otel_agents import invariant
from otel_agents.invariants import at_most, budget, called, never_runs, precedes
from tests.gates.support import (
    Desk,
    ainvoke,
    answer_all,
    by_hand,
    delegating,
    invoke,
    prebuilt,
    refunds,
    small,
    tool_node,
)
from tests.support.internals import judge
from tests.support.otlp import as_document, save
from tests.support.tracing import Traced


def team(tools, turns, saver=None):
    """A lead that makes the first reply's calls itself, beside two clerks that each make the rest."""
    return tool_node([*tools, delegating(prebuilt(tools, turns[1:]))], [[*turns[0], "delegate", "delegate"]], saver)


def behind_a_tool(tools, turns, saver=None):
    return prebuilt([delegating(prebuilt(tools, turns))], [["delegate"]], saver)


def capped(**options):
    def check(run):
        return sum(call.arguments["amount"] for call in (*run.tool_calls, run.call) if call.name == "refund") <= 200

    return invariant(check, name="capped", before=called("refund"), **options)


def spending(within, **options):
    return budget(tool_calls=5, tokens=10**6, **options)


RULES = [
    small,
    capped,
    spending,
    lambda **options: at_most(called("refund"), 2, **options),
    lambda **options: precedes(called("verify"), called("re*"), **options),
    lambda **options: never_runs(called("verify"), **options),
]
calls = st.sampled_from(["verify", *refunds(20, 90, 150)])
turns = st.lists(st.lists(calls, min_size=1, max_size=3), min_size=1, max_size=3)
scopes = st.sampled_from(["run", "request", "thread"])


def not_held(verdicts):
    return sorted(
        (each.invariant, each.call, each.call_id, each.verdict, each.message)
        for each in verdicts
        if each.call and each.verdict != "held"
    )


def play(rules, shape, conversation, run, desk):
    """Each stored invocation, with the live verdicts that the spans of its calls hold."""
    traced, saver = Traced().restart(*rules), InMemorySaver()
    for turn in conversation:
        app = shape(desk.tools, turn, saver)
        answer_all(run, app, run(app), lambda call: "approve" if call["args"].get("amount") == 90 else "no")
    with tempfile.TemporaryDirectory() as folder:
        save(file := Path(folder, "traces.json"), as_document(traced.spans))
        for stored in otel_agents.load_runs(source=str(file))[::-1]:
            spans = (span.attributes for span in traced.spans if f"{span.context.trace_id:032x}" == stored.trace_id)
            found = ((it.get("gen_ai.tool.call.id", ""), it.get("otel_agents.call.verdicts", ())) for it in spans)
            yield stored, sorted((call_id, verdict) for call_id, verdicts in found for verdict in verdicts)


@settings(max_examples=100)
@given(
    shape=st.sampled_from([prebuilt, tool_node, by_hand, behind_a_tool, team]),
    conversation=st.lists(turns, min_size=1, max_size=2),
    kinds=st.sets(st.sampled_from(range(len(RULES))), min_size=1, max_size=3),
    within=scopes,
    options=st.sampled_from([(False, "deny"), (True, "deny"), (True, "ask")]),
    run=st.sampled_from([invoke, ainvoke]),
)
def test_a_stored_run_gets_its_live_verdicts(shape, conversation, kinds, within, options, run):
    rules = [RULES[kind](within=within, enforce=options[0], on_violation=options[1]) for kind in sorted(kinds)]
    for stored, spans in play(rules, shape, conversation, run, Desk()):
        again = [each for each in judge(stored, rules) if each.call]
        assert sorted((each.call_id, f"{each.invariant}={each.verdict}") for each in again) == spans
        assert not_held(again) == not_held(stored.verdicts)


@settings(max_examples=25)
@given(conversation=st.lists(turns, min_size=1, max_size=2), kind=st.sampled_from(RULES), within=scopes)
def test_check_names_the_calls_that_a_new_gate_would_stop(conversation, kind, within):
    # A call that an earlier turn made does count in the stored thread, though the gate would have stopped it.
    conversation = conversation[:1] if within == "thread" else conversation
    rule = kind(within=within, enforce=True, on_violation="deny")
    tried = [judge(stored, [rule]) for stored, _ in play([], by_hand, conversation, invoke, Desk())]
    enforced = [stored.violations for stored, _ in play([rule], by_hand, conversation, invoke, Desk())]
    assert [[(each.step, each.message) for each in run if each.call and each.verdict != "held"] for run in tried] == [
        [(each.step, each.message) for each in run] for run in enforced
    ]


@settings(max_examples=25)
@given(shape=st.sampled_from([prebuilt, tool_node, team]), conversation=st.lists(turns, min_size=1, max_size=3))
def test_no_more_is_paid_than_the_gates_allow(shape, conversation):
    options, desk = {"within": "thread", "enforce": True, "on_violation": "deny"}, Desk()
    rules = [capped(**options), RULES[3](**options), RULES[4](**options)]
    list(play(rules, shape, conversation, invoke, desk))
    assert sum(desk.paid) <= 200 and len(desk.paid) <= 2
    assert desk.ran[:1] in ([], ["verify"])
