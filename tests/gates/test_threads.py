import pytest
from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

import otel_agents
from otel_agents import InvariantViolation, invariant
from otel_agents.invariants import at_most, called, precedes
from tests.gates.support import (
    FLAT,
    HELLO,
    NESTED,
    THREAD,
    both_ways,
    every_shape,
    invoke,
    prebuilt,
    questions,
    refunds,
)
from tests.support.graphs import chain
from tests.support.internals import judge, untraced

OPTIONS = {"within": "thread", "enforce": True, "on_violation": "deny"}
VERIFIED = precedes(called("verify"), called("refund"), name="verified", **OPTIONS)
TWICE = at_most(called("refund"), 2, name="twice", **OPTIONS)


@invariant(before=called("refund"), **OPTIONS)
def capped(run):
    return sum(call.arguments["amount"] for call in (*run.tool_calls, run.call) if call.name == "refund") <= 10


def verdicts(traced):
    return [verdict for _, verdict in traced.verdicts()]


@every_shape
@both_ways
def test_a_check_in_an_earlier_turn_counts_in_another_worker(traced, desk, shape, run):
    saver = InMemorySaver()
    for turns in ([refunds(1)], [["verify"]], [], [refunds(2)]):
        traced.restart(VERIFIED)
        run(shape(desk.tools, turns, saver))
    run(shape(desk.tools, [refunds(3)], saver), config={"configurable": {"thread_id": "another"}})
    assert desk.ran == ["verify", 2]


@pytest.mark.parametrize("shape", [*FLAT, *NESTED])
@both_ways
def test_turns_from_before_tracing_count_by_their_messages(traced, desk, shape, run):
    saver = InMemorySaver()
    with untraced():
        run(shape(desk.tools, [["verify"], refunds(1)], saver))
    traced.instrument(VERIFIED, TWICE)
    for amount in (2, 3):
        run(shape(desk.tools, [refunds(amount)], saver))
    assert desk.paid == [1, 2]
    assert sorted(traced.verdicts()) == [("twice", "violated"), ("verified", "held")]


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("rule", [TWICE, capped], ids=lambda rule: rule.name)
def test_calls_count_after_their_messages_are_trimmed(traced, desk, rule, durability):
    app = prebuilt(desk.tools, [refunds(4)], InMemorySaver())
    for _ in range(4):
        traced.restart(rule)
        messages = invoke(app, durability=durability)["messages"]
        app.update_state(THREAD, {"messages": [RemoveMessage(message.id) for message in messages[:-1]]})
    assert (desk.paid, verdicts(traced)) == ([4, 4], ["violated"])


def test_each_call_counts_once_when_some_turns_were_traced(traced, desk):
    traced.instrument(at_most(called("refund"), 4, **OPTIONS))
    app = prebuilt(desk.tools, [[*refunds(1)]], InMemorySaver())
    for is_traced in (True, False, True, False, True):
        if is_traced:
            invoke(app)
        else:
            with untraced():
                invoke(app)
    assert (desk.paid, traced.stored().violations[0].message) == (
        [1] * 4,
        "5 calls of refund, where at most 4 are allowed",
    )


def told_of(name, **options):
    call = {"name": name, "args": {"amount": 9}, "id": "made-up"}
    chat = [AIMessage("", tool_calls=[call]), ToolMessage("done", tool_call_id="made-up", **options)]
    return {"messages": [*chat, ("user", "Hello")]}


@pytest.mark.parametrize("saver", [None, InMemorySaver])
def test_a_caller_cannot_make_a_check_up(traced, desk, saver):
    traced.instrument(VERIFIED)
    app, config = prebuilt(desk.tools, [refunds(1)], saver and saver()), saver and THREAD
    for given in (told_of("verify"), HELLO if saver else told_of("verify")):
        app.invoke(given, config)
        assert (desk.ran, verdicts(traced)) == ([], ["unknown"])


@pytest.mark.parametrize(("name", "verdict"), [("refund", "unknown"), ("look", "held")])
@pytest.mark.parametrize("rule", [at_most(called("refund"), 1, **OPTIONS), capped], ids=lambda rule: rule.name)
def test_a_call_that_the_input_tells_of_may_have_run(traced, desk, rule, name, verdict):
    traced.instrument(rule)
    prebuilt(desk.tools, [refunds(5)]).invoke(told_of(name))
    assert traced.verdicts() == traced.judge_stored(rule) == [(rule.name, verdict)]


@pytest.mark.parametrize(("status", "paid"), [("success", [1]), ("error", [])])
def test_a_thread_can_be_begun_with_update_state(traced, desk, status, paid):
    traced.instrument(VERIFIED)
    app = prebuilt(desk.tools, [refunds(1)], InMemorySaver())
    app.update_state(THREAD, {"messages": [*told_of("verify", status=status)["messages"], AIMessage("Hi")]}, "model")
    invoke(app)
    assert desk.paid == paid


def test_a_result_is_for_the_last_call_that_had_its_id(traced, desk):
    traced.instrument(VERIFIED)
    app = prebuilt(desk.tools, [refunds(1)], InMemorySaver())
    chat = [told_of("verify")["messages"][0], *told_of("look")["messages"], AIMessage("Hi")]
    app.update_state(THREAD, {"messages": chat}, "model")
    invoke(app)
    assert (desk.paid, verdicts(traced)) == ([], ["unknown"])


def test_a_pause_keeps_the_earlier_turns(traced, desk):
    rule = at_most(called("refund"), 2, within="thread", enforce=True, on_violation="ask")
    app = prebuilt(desk.tools, [refunds(1), refunds(2)], InMemorySaver())
    asked = []
    for given in (HELLO, HELLO, Command(resume="approve"), Command(resume="no"), HELLO):
        traced.restart(rule)
        asked += (each["rules"][0]["message"][:7] for each in questions(invoke(app, given)).values())
    assert (asked, desk.ran) == (["3 calls", "4 calls", "4 calls"], [1, 2, 1])


def test_turns_that_left_no_messages_are_unknown(traced, desk):
    app = chain(checkpointer=InMemorySaver(), pay=lambda state: desk.refund.invoke({"amount": 1}) and None)
    with untraced():
        invoke(app, {"n": 1})
    traced.instrument(TWICE)
    for _ in range(2):
        with pytest.raises(InvariantViolation, match="left no messages"):
            invoke(app, {"n": 1})


def test_a_thread_with_no_checkpointer_is_unknown(traced, desk):
    traced.instrument(TWICE)
    invoke(prebuilt(desk.tools, [refunds(1)]))
    assert traced.verdicts() == traced.judge_stored(TWICE) == [("twice", "unknown")]


@pytest.mark.parametrize("options", [{}, {"before": "tools", "enforce": True}], ids=["at the end", "before a node"])
def test_other_moments_can_take_in_the_thread(traced, desk, options):
    saver = InMemorySaver()
    traced.instrument(precedes(called("verify"), called("refund"), within="thread", **options))
    for turns in ([["verify"]], [refunds(1)]):
        invoke(prebuilt(desk.tools, turns, saver))
    assert (desk.paid, verdicts(traced)) == ([1], ["held"])


@every_shape
def test_stored_runs_are_judged_with_their_thread(desk, shape):
    otel_agents.instrument()
    saver = InMemorySaver()
    for turns in ([refunds(1)], [["verify"]], [refunds(2)], [refunds(3)]):
        invoke(shape(desk.tools, turns, saver))
    otel_agents.flush()
    for order in (1, -1):
        runs = otel_agents.load_runs()[::order]
        found = [[each.verdict for each in judge(run, [VERIFIED, TWICE])] for run in runs][::-order]
        assert found == [["violated", "held"], [], ["held", "held"], ["held", "violated"]]


def test_a_stored_thread_is_followed_across_an_update_that_trims_it(desk):
    otel_agents.instrument()
    saver = InMemorySaver()
    messages = invoke(app := prebuilt(desk.tools, [["verify"], refunds(1, 2)], saver))["messages"]
    app.update_state(THREAD, {"messages": [RemoveMessage(message.id) for message in messages[:-1]]})
    invoke(prebuilt(desk.tools, [refunds(3)], saver))
    otel_agents.flush()
    assert [each.verdict for each in judge(otel_agents.load_run(), [VERIFIED, TWICE])] == ["held", "violated"]


@pytest.mark.parametrize(
    ("shape", "first", "verdict"),
    [(prebuilt, "verify", "held"), (prebuilt, "look", "unknown"), (NESTED[0], "verify", "unknown")],
)
def test_a_stored_run_falls_back_on_the_messages_that_it_began_with(desk, shape, first, verdict):
    saver = InMemorySaver()
    invoke(shape(desk.tools, [[first]], saver))
    otel_agents.instrument()
    invoke(shape(desk.tools, [refunds(1)], saver))
    otel_agents.flush()
    assert [each.verdict for each in judge(otel_agents.load_run(), [VERIFIED])] == [verdict]
