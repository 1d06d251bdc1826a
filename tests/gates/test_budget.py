import asyncio
import contextlib
import time

import pytest
from langchain.agents import create_agent
from langchain_core.language_models.fake import FakeListLLM
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from otel_agents import InvariantViolation
from otel_agents.invariants import budget
from tests.gates.support import (
    HELLO,
    Clerk,
    actions,
    answer_all,
    both_ways,
    delegating,
    every_shape,
    invoke,
    prebuilt,
    refunds,
)
from tests.support.agents import Scripted
from tests.support.graphs import chain

ENDLESS = [refunds(number) for number in range(8)]
#: A tenth of a dollar for each reply of the clerk.
PRICES = {"house-1": {"input": 100, "output": 100}}


@both_ways
@pytest.mark.parametrize("limit", [{"tokens": 3000}, {"tokens": 2500}, {"cost": 0.3}, {"model_calls": 3}], ids=str)
def test_the_model_is_not_called_once_the_budget_is_spent(traced, desk, limit, run):
    traced.instrument(rule := budget(**limit, enforce=True), prices=PRICES)
    with pytest.raises(InvariantViolation, match="budget was violated"):
        run(prebuilt(desk.tools, ENDLESS))
    stored = traced.stored()
    assert (len(stored.model_calls), stored.usage.input_tokens) == (3, 2700)
    assert [verdict for _, verdict in traced.judge_stored(rule)][-2:] == ["held", "violated"]


@every_shape
@both_ways
def test_every_agent_of_the_request_counts(traced, desk, shape, run):
    traced.instrument(budget(model_calls=4, enforce=True))
    with pytest.raises(InvariantViolation, match="5 model calls, where the budget is 4"):
        run(shape(desk.tools, ENDLESS))
    assert len(traced.stored().model_calls) == 4


@both_ways
@pytest.mark.parametrize(("limit", "calls"), [({"tokens": 5000}, range(5, 9)), ({"model_calls": 5}, [5])], ids=str)
def test_parallel_sub_agents_overshoot_by_no_more_than_the_calls_under_way(traced, desk, run, limit, calls):
    traced.instrument(budget(**limit, enforce=True))
    with pytest.raises(InvariantViolation):
        run(prebuilt([delegating(prebuilt(desk.tools, ENDLESS))], [["delegate"] * 4]))
    assert len(traced.stored().model_calls) in calls


def test_with_deny_the_model_can_still_answer(traced, desk):
    traced.instrument(budget(tool_calls=3, enforce=True, on_violation="deny"))
    assert prebuilt(desk.tools, [refunds(*range(8))]).invoke(HELLO)["messages"][-1].text == "Done."
    assert len(desk.paid) == 3


def test_one_more_tool_call_takes_one_approval(traced, desk):
    traced.instrument(budget(tool_calls=1, enforce=True, on_violation="ask"))
    app = prebuilt(desk.tools, [refunds(1), refunds(2)], InMemorySaver())
    _, asked = answer_all(invoke, app, invoke(app), lambda call: "approve")
    assert (asked, desk.paid) == ([{"amount": 2}], [1, 2])


def test_the_tool_that_holds_a_paused_sub_agent_is_not_asked_about(traced, desk):
    traced.instrument(rule := budget(tool_calls=1, enforce=True, on_violation="ask"))
    app = prebuilt([delegating(prebuilt(desk.tools, [refunds(1), refunds(2)]))], [["delegate"]], InMemorySaver())
    _, asked = answer_all(invoke, app, invoke(app), lambda call: "approve", lambda: traced.restart(rule))
    assert (asked, desk.paid) == ([{"amount": 1}, {"amount": 2}], [1, 2])


def test_a_model_call_cannot_be_denied_so_it_raises(traced, desk):
    traced.instrument(budget(model_calls=1, enforce=True, on_violation="deny"))
    with pytest.raises(InvariantViolation, match="It raises, since"):
        prebuilt(desk.tools, ENDLESS).invoke(HELLO)


@pytest.mark.parametrize("method", ["invoke", "stream"])
def test_a_person_can_allow_one_more_call(traced, method):
    def think(state):
        list(getattr(Clerk(), method)("Hello"))

    traced.instrument(budget(model_calls=1, enforce=True, on_violation="ask"))
    app = chain(checkpointer=InMemorySaver(), a=think, b=think, c=think)
    _, asked = answer_all(invoke, app, invoke(app, {}), lambda call: "approve")
    assert (len(asked), actions(traced.stored())) == (2, ["approved"])


@pytest.mark.parametrize("turns", [[], ENDLESS])
def test_an_unknown_price_is_never_held(traced, desk, turns):
    traced.instrument(rule := budget(cost=100))
    prebuilt(desk.tools, turns).invoke(HELLO)
    assert set(traced.verdicts()) == set(traced.judge_stored(rule)) == {("budget", "unknown")}
    assert "house-1 has no known price" in traced.stored().verdicts[0].message


def test_a_model_that_reports_no_tokens_shuts_a_gate_on_tokens(traced, desk):
    traced.instrument(budget(tokens=10**6, enforce=True))
    with pytest.raises(InvariantViolation, match="did not report its tokens"):
        create_agent(Scripted(turns=ENDLESS), desk.tools).invoke(HELLO)


def test_a_node_with_several_model_calls_gets_through_them_one_approval_at_a_time(traced):
    traced.instrument(budget(model_calls=0, enforce=True, on_violation="ask"))
    app = chain(checkpointer=InMemorySaver(), a=lambda state: {"log": [Clerk().invoke("Hello").text for _ in range(3)]})
    result, asked = answer_all(invoke, app, invoke(app, {}), lambda call: "approve")
    assert (len(asked), result["log"]) == (3, ["Done."] * 3)


def test_a_call_that_timed_out_leaves_the_total_unknown_but_stops_nothing(traced):
    class Slow(Clerk):
        async def _agenerate(self, *given, **options):
            await asyncio.Event().wait()

    async def think(state):
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(Slow().ainvoke("Hello"), 0.02)
        return {"value": (await Clerk().ainvoke("Hello")).text}

    traced.instrument(budget(tokens=5000, enforce=True))
    assert asyncio.run(chain(think=think).ainvoke({}))["value"] == "Done."
    assert [each.verdict for each in traced.stored().verdicts if not each.call] == ["held", "unknown"]


@pytest.mark.parametrize("method", ["invoke", "stream"])
def test_a_model_that_does_not_chat_counts_too(traced, method):
    model, said = FakeListLLM(responses=["a"]), []
    traced.instrument(budget(model_calls=2, enforce=True))
    with pytest.raises(InvariantViolation):
        chain(think=lambda state: said.extend("".join(getattr(model, method)("Hello")) for _ in range(6))).invoke({})
    assert (said, len(traced.stored().model_calls)) == (["a", "a"], 2)


def test_a_last_call_that_goes_over_is_reported(traced):
    traced.instrument(rule := budget(tokens=500, enforce=True))
    assert prebuilt([], []).invoke(HELLO)["messages"][-1].text == "Done."
    assert traced.judge_stored(rule) == [("budget", "held"), ("budget", "violated")]
    assert [each.message for each in traced.stored().violations] == ["1,000 tokens are spent, of a budget of 500"]


def test_each_request_has_its_own(traced, desk):
    traced.instrument(budget(tokens=2000, enforce=True))
    app = prebuilt(desk.tools, [refunds(1)], InMemorySaver())
    for _ in range(3):
        invoke(app)
    assert desk.paid == [1, 1, 1]


def test_one_agent_can_have_its_own(traced, desk):
    inner = prebuilt(desk.tools, [refunds(1, 2, 3)])
    traced.instrument(budget(tool_calls=2, graph=inner, within="run", enforce=True, on_violation="deny"))
    create_agent(Clerk(turns=[["delegate"], ["delegate"]]), [delegating(inner)]).invoke(HELLO)
    assert len(desk.paid) == 4


@pytest.mark.parametrize("limit", [{"tokens": 3000}, {"tool_calls": 3}], ids=str)
def test_what_was_spent_before_a_pause_counts_in_another_worker(traced, desk, limit):
    wait = tool("wait", description="Wait.")(lambda: interrupt("Go on?"))
    traced.instrument(rule := budget(**limit, enforce=True))
    app = prebuilt([wait, desk.refund], [refunds(1), ["wait"], *ENDLESS], InMemorySaver())
    invoke(app)
    traced.restart(rule)
    with pytest.raises(InvariantViolation, match="violated"):
        invoke(app, Command(resume="yes"))
    assert desk.paid == [0, 1]


def test_seconds_count_work_and_not_waiting(traced, desk):
    def work(state):
        time.sleep(0.6)
        desk.verify.invoke({})

    traced.instrument(rule := budget(seconds=1.1, enforce=True))
    steps = {"a": work, "wait": lambda state: interrupt("Go on?") and desk.look.invoke({}) and None, "b": work}
    app = chain(checkpointer=InMemorySaver(), **steps)
    invoke(app, {})
    time.sleep(0.6)
    traced.restart(rule)
    with pytest.raises(InvariantViolation, match=r"seconds are spent, of a budget of 1\.1"):
        invoke(app, Command(resume="yes"))
    assert desk.ran == ["verify", "look"]


def test_a_model_outside_any_run_is_left_alone(traced):
    traced.instrument(budget(model_calls=0, enforce=True))
    assert Clerk().invoke("Hello").text == "Done."
