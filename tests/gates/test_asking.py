import asyncio
import json
import uuid
from pathlib import Path
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.func import task
from langgraph.types import Command, RetryPolicy, interrupt

from otel_agents import InvariantViolation, Violation, invariant
from otel_agents.invariants import at_most, called, precedes
from tests.gates.support import (
    HELLO,
    THREAD,
    Clerk,
    actions,
    ainvoke,
    answer_all,
    both_ways,
    by_hand,
    delegating,
    every_shape,
    invoke,
    prebuilt,
    questions,
    refunds,
    small,
    tool_node,
)
from tests.support.graphs import chain, parallel
from tests.support.processes import python, write_script
from tests.support.versions import needs_langgraph

ASK = small(on_violation="ask")
APPROVE = Command(resume="approve")


@every_shape
@both_ways
def test_each_answer_is_for_its_own_call_and_no_call_runs_twice(traced, desk, shape, run):
    traced.instrument(ASK)
    app = shape(desk.tools, [["look", *refunds(200, 5, 300, 400)]], InMemorySaver())
    paused = run(app)
    assert set(desk.paid) <= {5}

    def decide(call):
        return "no" if call["args"]["amount"] == 300 else "approve"

    _, asked = answer_all(run, app, paused, decide, lambda: traced.restart(ASK))
    assert sorted(each["amount"] for each in asked) == [200, 300, 400]
    assert sorted(desk.ran, key=str) == [200, 400, 5, "look"]
    done = [action for each in traced.stored_runs() for action in actions(each) if action != "asked"]
    assert sorted(done) == ["approved", "approved", "rejected"]
    assert traced.hazards() == []


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@both_ways
def test_a_plain_answer_is_for_the_one_call_that_was_shown(traced, desk, run, durability):
    traced.instrument(ASK)
    app = tool_node(desk.tools, [[*refunds(200, 300), "look"]], InMemorySaver())
    ((first_id, first),) = questions(run(app, durability=durability)).items()
    # A call whose thread has not begun when the node pauses cannot ask first.
    shown = first["call"]["args"]["amount"]
    assert first["rules"] == [{"name": "small", "verdict": "violated", "message": "not true: A refund is at most 100."}]
    ((second_id, second),) = questions(run(app, APPROVE, durability=durability)).items()
    assert (second["call"]["args"], desk.paid) == ({"amount": 500 - shown}, [shown])
    # Neither the answer that the checkpoint still holds, nor a second delivery of it, reaches the other call.
    for again in (None, Command(resume={first_id: "approve"})):
        assert list(questions(run(app, again, durability=durability))) == [second_id]
    told = run(app, Command(resume="Offer a voucher."), durability=durability)["messages"][2:5]
    refused, look, paid = sorted(message.text for message in told)
    assert (look, paid) == ("one order", f"paid {shown}")
    assert refused.endswith("A person was asked, and did not approve it. They said: Offer a voucher.")
    assert sorted(desk.ran, key=str) == [shown, "look"]


def test_the_first_call_of_a_reply_asks_first_though_another_was_quicker(traced, desk):
    @tool
    async def settle() -> str:
        """Settle the claim."""
        await asyncio.sleep(0.05)
        return await desk.refund.ainvoke({"amount": 200})

    traced.instrument(ASK)
    app = tool_node([settle, desk.refund], [["settle", *refunds(300)]], InMemorySaver())
    assert [each["call"]["args"] for each in questions(ainvoke(app)).values()] == [{"amount": 200}]


@pytest.mark.parametrize("answer", ["Approve", "yes", True, {"type": "approve"}, ["approve"]])
def test_anything_else_denies(traced, desk, answer):
    traced.instrument(ASK)
    app = prebuilt(desk.tools, [refunds(200)], InMemorySaver())
    invoke(app)
    assert invoke(app, Command(resume=answer))["messages"][2].status == "error"
    assert not desk.ran


def test_twin_calls_need_an_approval_each(traced, desk):
    traced.instrument(ASK)
    app, answers = tool_node(desk.tools, [refunds(200, 200)], InMemorySaver()), iter(["no", "approve"])
    result, _ = answer_all(invoke, app, invoke(app), lambda call: next(answers))
    assert [message.status for message in result["messages"][2:4]] == ["error", "success"]
    assert desk.paid == [200]


def test_an_approval_does_not_cover_edited_arguments(traced, desk):
    traced.instrument(ASK)
    app = tool_node(desk.tools, [refunds(200)], InMemorySaver())
    reply = invoke(app)["messages"][-1]
    edited = AIMessage("", id=reply.id, tool_calls=[{**reply.tool_calls[0], "args": {"amount": 900}}])
    result = invoke(app, Command(resume="approve", update={"messages": [edited]}))
    assert [each["call"]["args"] for each in questions(result).values()] == [{"amount": 900}]
    assert not desk.ran


def test_an_approval_does_not_cover_a_later_call(traced, desk):
    traced.instrument(ASK)
    app = prebuilt(desk.tools, [refunds(200), refunds(200)], InMemorySaver())
    invoke(app)
    assert questions(invoke(app, APPROVE)) and desk.paid == [200]


def test_an_approval_does_not_cover_a_rule_that_was_not_shown(traced, desk):
    traced.instrument(ASK)
    app = prebuilt(desk.tools, [refunds(200)], InMemorySaver())
    invoke(app)
    traced.restart(ASK, small(name="new", on_violation="ask"))
    assert [len(each["rules"]) for each in questions(invoke(app, APPROVE)).values()] == [2]
    assert not desk.ran


def test_a_refusal_stands_though_the_rule_has_come_to_hold(traced, desk):
    traced.instrument(ASK)
    app = prebuilt(desk.tools, [refunds(200)], InMemorySaver())
    invoke(app)
    traced.restart(at_most(called("refund"), 9, name="small", enforce=True, on_violation="ask"))
    invoke(app, Command(resume="no"))
    assert (desk.ran, actions(traced.stored())) == ([], ["rejected"])


@both_ways
@pytest.mark.parametrize("shape", [prebuilt, tool_node, by_hand])
def test_counts_go_on_across_pauses_and_workers(traced, desk, shape, run):
    rule = at_most(called("refund"), 2, enforce=True, on_violation="ask")
    traced.instrument(rule)
    app = shape(desk.tools, [refunds(1), refunds(2, 3, 4)], InMemorySaver())
    _, asked = answer_all(run, app, run(app), lambda call: "no", lambda: traced.restart(rule))
    assert (len(desk.paid), len(asked)) == (2, 2)
    assert {each.verdict for stored in traced.stored_runs() for each in stored.verdicts} == {"held", "violated"}


def test_a_node_that_calls_tools_itself_goes_on_where_it_was(traced, desk):
    def pay(state):
        return {"log": [desk.refund.invoke({"amount": amount}) for amount in (5, 200, 5, 200)]}

    traced.instrument(ASK)
    app = chain(checkpointer=InMemorySaver(), pay=pay)
    result, asked = answer_all(invoke, app, invoke(app, {}), lambda call: "approve")
    assert (desk.ran, len(asked)) == ([5, 200, 5, 200], 2)
    assert result["log"] == ["paid 5", "paid 200", "paid 5", "paid 200"]


def test_a_node_that_asks_its_model_again_is_not_asked_for_ever(traced, desk):
    def pay(state):
        (call,) = Clerk(turns=[refunds(200)]).invoke("Hello").tool_calls
        assert desk.refund.invoke(call).tool_call_id == call["id"]

    traced.instrument(ASK)
    app = chain(checkpointer=InMemorySaver(), pay=pay)
    invoke(app, {"n": 1})
    assert not questions(invoke(app, APPROVE)) and desk.paid == [200]


def test_a_result_that_cannot_be_kept_is_not_made_again(traced, desk):
    opened = []
    connect = tool("connect", description="Connect.")(lambda: opened.append(1) or object())
    traced.instrument(ASK)
    app = chain(
        checkpointer=InMemorySaver(), pay=lambda state: connect.invoke({}) and desk.refund.invoke({"amount": 200})
    )
    invoke(app, {})
    with pytest.raises(InvariantViolation, match="could not keep its result"):
        invoke(app, APPROVE)
    assert (opened, desk.ran) == ([1], [])


@pytest.mark.parametrize("error", [ValueError("no stock"), TimeoutError()], ids=repr)
def test_a_sibling_that_failed_does_not_run_again(traced, desk, error):
    tries = []

    @tool
    def ship() -> str:
        """Ship it."""
        tries.append(1)
        raise error

    traced.instrument(ASK)
    app = tool_node([ship, desk.refund], [["ship", *refunds(200)]], InMemorySaver(), handle_tool_errors=True)
    invoke(app)
    assert repr(error) in invoke(app, APPROVE)["messages"][2].text
    assert (tries, desk.paid) == ([1], [200])


def test_the_apps_own_question_gets_its_own_answer(traced):
    answers = []

    @tool
    def refund(amount: int) -> str:
        """Pay money back."""
        answers.append(interrupt("To which card?"))
        return "paid"

    rules = ASK, at_most(called("refund"), 1, enforce=True)
    traced.instrument(*rules)
    app = tool_node([refund], [refunds(200)], InMemorySaver())
    invoke(app)
    assert list(questions(invoke(app, APPROVE)).values()) == ["To which card?"]
    traced.restart(*rules)
    assert list(questions(invoke(app, None)).values()) == ["To which card?"]
    assert not questions(invoke(app, Command(resume="Visa")))
    assert (answers, traced.hazards()) == (["Visa"], [])


@both_ways
@pytest.mark.parametrize("shape", [tool_node, by_hand])
def test_sub_agents_of_one_node_each_resume_their_own_run(traced, desk, shape, run):
    jobs = {"a": [["look"]], "b": [refunds(5), refunds(200)], "c": [refunds(300)]}
    team = [delegating(prebuilt(desk.tools, turns), name) for name, turns in jobs.items()]
    traced.instrument(ASK)
    app = shape(team, [list(jobs)], InMemorySaver())
    _, asked = answer_all(run, app, run(app), lambda call: "approve", lambda: traced.restart(ASK))
    assert (sorted(desk.ran, key=str), len(asked)) == ([200, 300, 5, "look"], 2)


def test_a_skipped_call_leaves_the_apps_answers_and_tasks_in_their_places(traced, desk):
    echo = task(lambda text: text, name="echo")

    @tool
    def delete(what: str) -> str:
        """Delete it."""
        return f"{echo(what).result()}: {interrupt(what)}"

    def work(state):
        calls = (delete, {"what": "tmp"}), (desk.refund, {"amount": 200}), (delete, {"what": "prod"})
        return {"log": [each.invoke(arguments) for each, arguments in calls]}

    traced.instrument(ASK)
    app = chain(checkpointer=InMemorySaver(), work=work)
    invoke(app, {})
    results = [invoke(app, Command(resume=answer)) for answer in ("yes", "approve", "no")]
    assert results[-1]["log"] == ["tmp: yes", "paid 200", "prod: no"]


@every_shape
def test_a_call_that_waits_does_not_run_until_it_is_answered(traced, desk, shape):
    traced.instrument(rule := precedes(called("verify"), called("refund"), enforce=True, on_violation="ask"))
    app = shape(desk.tools, [["verify", *refunds(1, 2)]], InMemorySaver())
    first = next(iter(questions(invoke(app))))
    for given in (Command(resume={first: "no"}), None):
        traced.restart(rule)
        assert questions(invoke(app, given)) and not desk.paid


def test_a_subgraphs_parallel_nodes_stay_unordered_across_a_pause(traced, desk):
    def pay(state):
        interrupt("Go on?")
        desk.refund.invoke({"amount": 1})

    traced.instrument(precedes(called("verify"), called("refund"), enforce=True))
    app = chain(
        checkpointer=InMemorySaver(), team=parallel(check=lambda state: desk.verify.invoke({}) and None, pay=pay)
    )
    invoke(app, {"n": 1})
    with pytest.raises(InvariantViolation, match="violated"):
        invoke(app, Command(resume="yes"))


def test_a_call_that_a_wrapper_handed_on_does_not_run_again(traced, desk):
    @tool
    def refund(amount: int) -> str:
        """Pay money back."""
        return desk.refund.invoke({"amount": amount}) + desk.look.invoke({})

    traced.instrument(at_most(called("look"), 0, enforce=True, on_violation="ask"))
    app = prebuilt([refund], [refunds(5)], InMemorySaver())
    invoke(app)
    assert not questions(invoke(app, APPROVE)) and desk.ran == [5, "look"]


def test_calls_inside_a_tool_are_not_mistaken_for_each_other_by_an_id(traced, desk):
    orders = iter([(5, 500), (500, 5)])

    @tool
    def settle(id: Annotated[str, InjectedToolCallId]) -> str:
        """Settle the claim."""
        calls = ({"type": "tool_call", "name": "refund", "args": {"amount": n}, "id": id} for n in next(orders))
        return ", ".join(desk.refund.invoke(call).text for call in calls)

    traced.instrument(ASK)
    app = prebuilt([settle], [["settle"]], InMemorySaver())
    invoke(app)
    assert (invoke(app, APPROVE)["messages"][2].text, desk.ran) == ("paid 500, paid 5", [5, 500])


@needs_langgraph("1.1")
def test_a_sibling_does_not_run_again_though_middleware_varies_its_arguments(traced, desk):
    def stamped(request, handler):
        request.tool_call["args"] = {**request.tool_call["args"], "key": str(uuid.uuid4())}
        return handler(request)

    traced.instrument(ASK)
    app = tool_node(desk.tools, [refunds(5, 200)], InMemorySaver(), wrap_tool_call=stamped)
    invoke(app)
    assert questions(invoke(app, APPROVE))
    assert not questions(invoke(app, Command(resume="no"))) and desk.paid == [5]


def test_an_answer_that_is_sent_again_to_its_checkpoint_pays_once(traced, desk):
    traced.instrument(ASK)
    app = tool_node(desk.tools, [refunds(200)], InMemorySaver())
    answer, paused = dict.fromkeys(questions(invoke(app)), "approve"), app.get_state(THREAD).config
    for _ in range(2):
        invoke(app, Command(resume=answer), paused)
    assert desk.paid == [200]


def test_a_retry_repeats_the_calls_after_an_approved_one_but_not_that_one(traced, desk):
    states = iter(["pending", "settled"])
    status = tool("status", description="Poll.")(lambda: next(states))

    def pay(state):
        desk.refund.invoke({"amount": 200})
        if status.invoke({}) == "pending":
            raise ConnectionError

    traced.instrument(ASK)
    app = chain(checkpointer=InMemorySaver(), pay=(pay, {"retry_policy": RetryPolicy(0, jitter=False)}))
    invoke(app, {"n": 1})
    assert not questions(invoke(app, APPROVE)) and desk.paid == [200]


def test_a_redacted_argument_that_a_rule_quotes_stays_hidden_after_the_resume(traced, desk, monkeypatch):
    monkeypatch.delenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")
    options = {"before": called("refund"), "enforce": True, "on_violation": "ask"}
    traced.restart(invariant(lambda run: Violation(f"{run.call.arguments} is new"), **options), redact=["amount"])
    app = prebuilt(desk.tools, [refunds(987654321)], InMemorySaver())
    invoke(app)
    invoke(app, Command(resume="no"))
    assert b"is new" in traced.otlp() and b"987654321" not in traced.otlp()


def test_a_sub_agent_that_keeps_no_checkpoints_cannot_ask(traced, desk):
    traced.instrument(ASK)
    inner = prebuilt(desk.tools, [refunds(200)], False)
    with pytest.raises(InvariantViolation, match="asking needs a checkpointer"):
        invoke(create_agent(Clerk(turns=[["delegate"]]), [delegating(inner)], checkpointer=InMemorySaver()))


def test_the_question_sends_no_arguments_without_message_text(traced, desk, monkeypatch):
    monkeypatch.delenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")
    traced.restart(ASK)
    assert "987654321" in str(questions(invoke(prebuilt(desk.tools, [refunds(987654321)], InMemorySaver()))))
    assert b"987654321" not in traced.otlp()


def test_an_answer_is_taken_while_the_paused_stream_is_still_open(traced, desk):
    traced.instrument(ASK, precedes(called("verify"), called("refund"), enforce=True))
    app = tool_node(desk.tools, [["verify"], ["look", *refunds(200)]], InMemorySaver())
    for update in app.stream(HELLO, THREAD, durability="sync"):
        if "__interrupt__" in update:
            invoke(app, APPROVE)
    assert desk.ran == ["verify", "look", 200]


WORKER = """
    import json, sys
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.types import Command
    import otel_agents
    from tests.gates.support import *

    otel_agents.instrument(invariants=[small(on_violation="ask")])
    with SqliteSaver.from_conn_string("threads.db") as saver:
        app = tool_node((desk := Desk()).tools, [["look", *refunds(200)]], saver)
        invoke(app, Command(resume="approve") if sys.argv[1:] else HELLO)
    print(json.dumps(desk.ran))
"""


def test_a_question_survives_a_restart(tmp_path):
    write_script(tmp_path, WORKER)
    env = {"PYTHONPATH": str(Path(__file__).parents[2])}
    ran = [json.loads(python("app.py", *more, cwd=tmp_path, env=env).stdout) for more in ([], ["resume"])]
    assert ran == [["look"], [200]]
    with SqliteSaver.from_conn_string(str(tmp_path / "threads.db")) as saver:
        assert saver.get(THREAD)["channel_values"].keys() == {"messages"}
