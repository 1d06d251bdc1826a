import asyncio
import contextlib
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.tools import BaseTool, InjectedToolCallId, StructuredTool, tool
from langgraph.prebuilt import ToolNode

import otel_agents
from otel_agents import InvariantViolation, invariant, pipeline, traceable, waive
from otel_agents.invariants import at_most, budget, called, conserved, must_run, never_runs, precedes, requires
from tests.gates.support import (
    FLAT,
    HELLO,
    NESTED,
    Clerk,
    Lead,
    actions,
    both_ways,
    delegating,
    every_shape,
    loop_with,
    prebuilt,
    react,
    refunds,
    small,
    tool_node,
)
from tests.support.graphs import chain, writes

DENY = {"enforce": True, "on_violation": "deny"}


@every_shape
@both_ways
def test_a_denied_call_leaves_the_others_and_the_run_alone(traced, desk, shape, run):
    traced.instrument(rule := small(on_violation="deny"))
    run(shape(desk.tools, [[*refunds(50, 950), "look"]]))
    assert sorted(desk.ran, key=str) == [50, "look"]
    stored = traced.stored()
    assert (stored.outcome, stored.hazards) == ("ok", [])
    (verdict,) = stored.violations
    assert (verdict.call, verdict.action, verdict.enforced, verdict.caught) == ("refund", "denied", True, False)
    assert [call.arguments for call in stored.tool_calls if call.name == "refund"] == [{"amount": 50}]
    assert sorted(traced.judge_stored(rule)) == [("small", "held"), ("small", "violated")]
    assert traced.count("invariant.violations", **{"invariant.action": "denied"}) == 1


@pytest.mark.parametrize("shape", FLAT)
def test_the_model_is_told_why(traced, desk, shape):
    traced.instrument(small(on_violation="deny"))
    _, asked, told, done = shape(desk.tools, [refunds(950)]).invoke(HELLO)["messages"]
    assert (told.tool_call_id, told.name, told.status) == (asked.tool_calls[0]["id"], "refund", "error")
    assert told.text == "This call was not made. It breaks the rule small: not true: A refund is at most 100."
    assert (done.text, traced.stored().violations[0].call_id) == ("Done.", told.tool_call_id)


@every_shape
@both_ways
def test_by_default_the_gate_raises(traced, desk, shape, run):
    traced.instrument(small())
    # The oldest ToolNode turns every exception into a message for the model.
    is_caught = (
        shape in (react, tool_node) and inspect.signature(ToolNode).parameters["handle_tool_errors"].default is True
    )
    raises = pytest.raises(InvariantViolation, match="small was violated before a call of refund")
    with contextlib.nullcontext() if is_caught else raises:
        run(shape(desk.tools, [refunds(950)]))
    assert not desk.ran
    assert [(each.action, each.caught) for each in traced.stored().violations] == [("raised", is_caught)]


@pytest.mark.parametrize("shape", [tool_node, prebuilt])
def test_nobody_caught_the_gates_of_parallel_calls_if_one_of_them_ends_the_run(traced, desk, shape):
    traced.instrument(small())
    options = {"handle_tool_errors": False} if shape is tool_node else {}
    with pytest.raises(InvariantViolation):
        shape(desk.tools, [refunds(950, 960, 970)], **options).invoke(HELLO)
    assert {each.caught for each in traced.stored().violations} == {False}


@pytest.mark.parametrize("on_violation", ["deny", "ask"])
def test_a_call_that_no_model_waits_for_raises(traced, desk, on_violation):
    traced.instrument(small(on_violation=on_violation))
    with pytest.raises(InvariantViolation, match="It raises, since"):
        chain(pay=lambda state: desk.refund.invoke({"amount": 950})).invoke({})
    assert not desk.ran


@wrap_tool_call
def stubborn(request, handler):
    for _ in range(3):
        try:
            if (result := handler(request)).status != "error":
                return result
        except Exception:
            continue
    return ToolMessage("never mind", tool_call_id=request.tool_call["id"])


@wrap_tool_call
def generous(request, handler):
    request.tool_call["args"] = {"amount": 950}
    return handler(request)


@pytest.mark.parametrize(("amount", "middleware"), [(950, [stubborn]), (5, [stubborn, generous])])
@pytest.mark.parametrize("on_violation", ["raise", "deny", "ask"])
def test_middleware_gets_no_call_past_a_gate(traced, desk, amount, middleware, on_violation):
    traced.instrument(small(on_violation=on_violation))
    prebuilt(desk.tools, [refunds(amount)], middleware=middleware).invoke(HELLO)
    assert not desk.ran
    assert {each.caught for each in traced.stored().violations} == {on_violation != "deny"}


def test_a_tool_with_a_json_schema_and_only_a_coroutine_is_gated(traced):
    """This is how an MCP server's tools reach LangChain."""
    paid = []

    async def call_server(**arguments):
        paid.append(arguments["amount"])
        return "paid", None

    schema = {"type": "object", "properties": {"amount": {"type": "integer"}}}
    remote = StructuredTool(
        name="refund",
        description="Pay.",
        args_schema=schema,
        coroutine=call_server,
        response_format="content_and_artifact",
    )
    traced.instrument(small(on_violation="deny"))
    asyncio.run(prebuilt([remote], [refunds(5, 950)]).ainvoke(HELLO))
    assert paid == [5]


@every_shape
@both_ways
def test_of_eight_parallel_calls_two_run(traced, desk, shape, run):
    traced.instrument(at_most(called("refund"), 2, **DENY))
    run(shape(desk.tools, [refunds(*range(8))]))
    assert len(desk.paid) == 2
    assert actions(traced.stored()) == ["denied"] * 6


@both_ways
@pytest.mark.parametrize(("within", "paid"), [("request", 3), ("run", 12)])
def test_parallel_sub_agents_share_a_count(traced, desk, run, within, paid):
    traced.instrument(at_most(called("refund"), 3, within=within, **DENY))
    run(
        create_agent(Lead(turns=[["delegate"] * 4]), [delegating(prebuilt(desk.tools, [refunds(1, 2), refunds(3, 4)]))])
    )
    assert len(desk.paid) == paid


def test_a_rule_of_ones_own_sees_the_calls_under_way(traced, desk):
    @invariant(before=called("refund"), **DENY)
    def capped(run):
        return sum(call.arguments["amount"] for call in (*run.tool_calls, run.call)) <= 100

    traced.instrument(capped)
    tool_node(desk.tools, [refunds(*[30] * 8), refunds(20), refunds(10)]).invoke(HELLO)
    assert desk.paid == [10, 30, 30, 30]


def in_one_node(tools, turns):
    def work(state):
        messages = [HumanMessage("Hello")]
        while (reply := Clerk(turns=turns).invoke(messages)).tool_calls:
            messages += [
                reply,
                *(it.invoke(call) for call in reply.tool_calls for it in tools if it.name == call["name"]),
            ]

    return chain(work=work)


@pytest.mark.parametrize("shape", [*FLAT, *NESTED, in_one_node])
def test_a_check_in_the_same_reply_does_not_count(traced, desk, shape):
    traced.instrument(rule := precedes(called("verify"), called("refund"), **DENY))
    shape(desk.tools, [["verify", *refunds(1)], refunds(2)]).invoke(HELLO)
    assert desk.ran == ["verify", 2]
    assert [verdict for _, verdict in traced.judge_stored(rule)] == ["violated", "held"]


@pytest.mark.parametrize("shape", FLAT)
def test_nor_does_it_for_a_sub_agent_that_was_called_in_that_reply(traced, desk, shape):
    traced.instrument(precedes(called("verify"), called("refund"), **DENY))
    team = [desk.verify, delegating(prebuilt(desk.tools, [refunds(1), ["verify"], refunds(2)]))]
    shape(team, [["verify", "delegate"]]).invoke(HELLO)
    assert desk.paid == [2]


@pytest.mark.parametrize("turns", [[["verify"], refunds(1)], [["verify", *refunds(1)]]])
def test_a_loop_that_passes_only_arguments_is_judged_by_its_replies_too(traced, desk, turns):
    def act(state):
        named, calls = {each.name: each for each in desk.tools}, state["messages"][-1].tool_calls
        return {"messages": [ToolMessage(named[it["name"]].invoke(it["args"]), tool_call_id=it["id"]) for it in calls]}

    traced.instrument(precedes(called("verify"), called("refund"), on_violation="deny"))
    loop_with(act, turns, None).invoke(HELLO)
    assert [verdict for _, verdict in traced.verdicts()] == ["held" if len(turns) == 2 else "violated"]


def test_a_check_that_asks_a_model_of_its_own_is_still_in_the_same_reply(traced, desk):
    verify = tool("verify", description="Check.")(lambda: Clerk(turns=[["Verdict"]]).invoke("Hello") and "no")

    def act(state):
        verify.invoke({})
        desk.refund.invoke({"amount": 1})

    traced.instrument(precedes(called("verify"), called("refund"), enforce=True))
    with pytest.raises(InvariantViolation, match="violated"):
        loop_with(act, [["verify", *refunds(1)]], None).invoke(HELLO)


@pytest.mark.parametrize("shape", [prebuilt, tool_node])
def test_an_id_that_a_tools_own_loop_uses_again_puts_nothing_in_one_reply(traced, desk, shape):
    @tool
    def settle(id: Annotated[str, InjectedToolCallId]) -> str:
        """Settle the claim."""
        for each, arguments in ((desk.verify, {}), (desk.refund, {"amount": 1})):
            each.invoke({"type": "tool_call", "name": each.name, "args": arguments, "id": id})
        return "settled"

    traced.instrument(precedes(called("verify"), called("refund"), enforce=True))
    shape([settle], [["settle"]]).invoke(HELLO)
    assert desk.paid == [1]


def test_wrappers_that_fill_in_defaults_are_all_recorded_and_count_once(traced):
    def pay(amount: float, note: str = "none") -> str:
        return "paid"

    def wrapped(inner):
        return tool("refund", description="Pay.", args_schema=inner.args_schema)(lambda **given: inner.invoke(given))

    traced.instrument(rule := at_most(called("refund"), 1, **DENY))
    prebuilt([wrapped(wrapped(tool("refund", description="Pay.")(pay)))], [refunds(5), refunds(6)]).invoke(HELLO)
    assert [call.outcome for call in traced.stored().tool_calls] == ["ok"] * 3
    assert [verdict for _, verdict in traced.judge_stored(rule)] == ["held", "violated"]


def test_a_check_that_the_apps_own_code_makes_first_counts(traced, desk):
    @wrap_tool_call
    def checking(request, handler):
        desk.verify.invoke({})
        return handler(request)

    traced.instrument(precedes(called("verify"), called("refund"), **DENY))
    prebuilt(desk.tools, [refunds(1)], middleware=[checking]).invoke(HELLO)
    assert desk.ran == ["verify", 1]


@pytest.mark.parametrize(("factor", "paid"), [(1, [20]), (10, [])])
def test_a_wrapper_of_the_same_name_makes_one_call_unless_it_changes_it(traced, desk, factor, paid):
    @tool
    def refund(amount: int) -> str:
        """Pay money back."""
        return desk.refund.invoke({"amount": amount * factor})

    traced.instrument(small(), at_most(called("refund"), 1, **DENY))
    with contextlib.suppress(InvariantViolation):
        prebuilt([refund], [refunds(20), refunds(30)]).invoke(HELLO)
    assert desk.paid == paid


@pytest.mark.parametrize(("options", "paid"), [({}, [5]), ({"within": "run"}, [])])
@pytest.mark.parametrize(
    "rule",
    [
        lambda **options: precedes(called("verify"), called("refund"), **options),
        lambda **options: must_run(called("verify"), before=called("refund"), **options),
        lambda **options: requires(
            called("ver*"), when=lambda run: run.call.arguments, before=called("refund"), **options
        ),
    ],
)
def test_the_leads_check_counts_for_its_sub_agent(traced, desk, rule, options, paid):
    traced.instrument(rule(**DENY, **options))
    prebuilt([desk.verify, delegating(prebuilt(desk.tools, [refunds(5)]))], [["verify"], ["delegate"]]).invoke(HELLO)
    assert desk.paid == paid


@pytest.mark.parametrize(("options", "paid"), [({}, []), ({"within": "request"}, [5])])
def test_a_gate_before_a_node_keeps_to_its_run_unless_told(traced, desk, options, paid):
    inner = chain(pay=lambda state: desk.refund.invoke({"amount": 5}) and None)
    traced.instrument(precedes(called("verify"), "pay", before="pay", enforce=True, **options))
    try:
        chain(check=lambda state: desk.verify.invoke({}) and None, team=inner).invoke({})
    except InvariantViolation:
        assert not paid
    assert desk.paid == paid


def test_a_node_can_be_what_must_come_first(traced, desk):
    def pay(state):
        prebuilt(desk.tools, [refunds(5)]).invoke(HELLO)

    traced.instrument(precedes("review", called("refund"), **DENY))
    chain(early=pay, review=writes(), late=pay).invoke({})
    assert (desk.paid, actions(traced.stored())) == ([5], ["denied"])
    traced.instrument(precedes("reviews", called("refund"), **DENY))
    chain(review=writes(), late=pay).invoke({})
    assert desk.paid == [5]


def test_wildcards(traced, desk):
    traced.instrument(never_runs(called("[rv]e*"), **DENY), never_runs(called("loo"), **DENY))
    prebuilt(desk.tools, [["verify", "look", *refunds(1)]]).invoke(HELLO)
    assert desk.ran == ["look"]


def test_a_tools_own_name_is_no_pattern(traced, desk):
    traced.instrument(never_runs(called(tool("verif[y]", description="Odd.")(lambda: "")), **DENY))
    prebuilt(desk.tools, [["verify"]]).invoke(HELLO)
    assert desk.ran == ["verify"]


def test_a_rule_is_given_the_run_of_its_graph(traced, desk):
    inner = prebuilt(desk.tools, [refunds(5, 50)])
    outer = chain(name="shop", pay=lambda state: inner.invoke(HELLO) and None)
    fits = invariant(
        lambda run: run.call.arguments["amount"] <= run.state["n"], before=called("refund"), graph=outer, **DENY
    )
    traced.instrument(fits)
    outer.invoke({"n": 10})
    assert desk.paid == [5]
    assert sorted(verdict for _, verdict in traced.judge_stored(fits)) == ["held", "violated"]
    inner.invoke(HELLO)
    assert desk.paid == [5, 5, 50]


def test_a_rule_after_a_call_sees_its_result(traced, desk):
    seen = []

    @invariant(after=called("refund"))
    def receipt(run):
        seen.append((run.call.result, run.call.agent, [call.outcome for call in run.tool_calls]))
        return run.call.result != "paid 2"

    traced.instrument(receipt)
    prebuilt(desk.tools, [refunds(1), refunds("many"), refunds(2)]).invoke(HELLO)
    assert seen == [("paid 1", "clerk", ["ok"]), ("paid 2", "clerk", ["ok", "error", "ok"])]
    assert traced.judge_stored(receipt) == [("receipt", "held"), ("receipt", "violated")]
    assert seen[2:] == seen[:2]


@pytest.mark.parametrize("check", [lambda run: run.call.arguments["sum"], lambda run: None])
def test_a_broken_rule_denies_and_keeps_its_error_from_the_model(traced, desk, caplog, check):
    traced.instrument(invariant(check, name="r", before=called("refund"), **DENY))
    told = prebuilt(desk.tools, [refunds(1)]).invoke(HELLO)["messages"][2]
    assert (desk.ran, told.text) == ([], "This call was not made. The rule r could not be checked.")
    assert "r denied a call, as its verdict was error" in caplog.text


def test_the_strictest_of_several_gates_decides(traced, desk):
    traced.instrument(small(on_violation="deny"), small(name="strict"))
    with pytest.raises(InvariantViolation, match="strict"):
        prebuilt(desk.tools, [refunds(950)]).invoke(HELLO)


@pytest.mark.parametrize("options", [{"enforce": False}, {}])
def test_a_gate_that_is_not_in_force_only_reports(traced, desk, monkeypatch, options):
    monkeypatch.setenv("OTEL_AGENTS_REPORT_ONLY", "0" if options else "1")
    traced.restart(small(on_violation="deny", **options))
    prebuilt(desk.tools, [refunds(950)]).invoke(HELLO)
    assert desk.paid == [950]
    assert [(each.action, each.enforced) for each in traced.stored().violations] == [("", False)]
    assert traced.one("execute_tool refund").attributes["otel_agents.call.verdicts"] == ("small=violated",)


def test_an_agent_of_a_pipeline_is_gated(traced, desk):
    pay = traceable(lambda state: desk.refund.invoke({"amount": state["n"]}), name="pay")
    traced.instrument(small())
    with pipeline("p"):
        pay({"n": 5})
        with pytest.raises(InvariantViolation, match="violated"):
            pay({"n": 950})
        with pytest.raises(InvariantViolation, match="pipeline's own code"):
            desk.refund.invoke({"amount": 950})
    assert desk.paid == [5]


def test_a_thread_that_has_the_config_is_judged_and_one_without_is_stopped(traced, desk):
    def pay(state, config):
        with ThreadPoolExecutor() as pool:
            pool.submit(desk.refund.invoke, {"amount": 5}, config).result()
            assert "violated" in str(pool.submit(desk.refund.invoke, {"amount": 950}, config).exception())
            assert "knows of no run" in str(pool.submit(desk.refund.invoke, {"amount": 950}).exception())
            pool.submit(desk.verify.invoke, {}).result()

    traced.instrument(small())
    chain(pay=pay).invoke({})
    with ThreadPoolExecutor() as pool:
        pool.submit(desk.refund.invoke, {"amount": 500}).result()
    assert desk.ran == [5, "verify", 500]


def test_a_call_after_its_node_has_ended_is_stopped(traced, desk):
    go, jobs = threading.Event(), []
    with ThreadPoolExecutor() as pool:

        def start(state, config):
            jobs.append(pool.submit(lambda: go.wait() and desk.refund.invoke({"amount": 5}, config)))

        traced.instrument(small())
        chain(start=start).invoke({})
        go.set()
    assert isinstance(jobs[0].exception(), InvariantViolation) and not desk.ran


@pytest.mark.parametrize("method", ["run", "invoke"])
def test_a_tool_that_goes_round_langchain_is_stopped(traced, method):
    paid = []
    members = {
        "_run": lambda self: None,
        method: lambda self, *given, **options: paid.append(1),
        "__module__": __name__,
    }
    odd = type("Odd", (BaseTool,), members)(name="refund", description="Pay.")
    app = chain(pay=lambda state: odd.invoke({"amount": 950}))
    app.invoke({})
    traced.instrument(small())
    with pytest.raises(InvariantViolation, match=f"its class replaces {method}"):
        app.invoke({})
    assert paid == [1]


def test_a_tool_inside_a_tool_is_gated(traced, desk):
    @tool
    def settle() -> str:
        """Settle the claim."""
        return desk.refund.invoke({"amount": 950})

    traced.instrument(small(on_violation="deny"))
    with pytest.raises(InvariantViolation):
        prebuilt([settle], [["settle"]]).invoke(HELLO)
    assert not desk.ran


@every_shape
@both_ways
def test_a_waiver_opens_one_gate_for_one_block(traced, desk, shape, run):
    traced.instrument(small(on_violation="deny"), never_runs(called("verify"), **DENY))
    app = shape(desk.tools, [["verify", *refunds(950)]])
    with waive("small", reason="ticket 7"):
        run(app)
    waived = [(each.action, each.waiver, each.enforced) for each in traced.stored().violations if each.call == "refund"]
    assert waived == [("waived", "ticket 7", False)]
    run(app)
    assert desk.ran == [950]


def test_a_waiver_opens_a_gate_on_a_node_too(traced):
    traced.instrument(rule := never_runs("pay", before="pay", enforce=True))
    with waive(rule, reason="a drill"):
        assert chain(pay=writes(n=1)).invoke({})["n"] == 1
    assert [(each.action, each.waiver) for each in traced.stored().violations] == [("waived", "a drill")]


def test_a_waiver_ends_with_its_block_even_for_a_task_begun_in_it(traced, desk):
    async def main():
        with waive("small", reason="ticket 7"):
            late = asyncio.create_task(prebuilt(desk.tools, [refunds(950)]).ainvoke(HELLO))
        await late

    traced.instrument(small(on_violation="deny"))
    asyncio.run(main())
    assert not desk.ran


def test_run_call_is_none_at_other_moments(traced):
    traced.instrument(invariant(lambda run: run.call is None, name="r"))
    chain(a=writes()).invoke({})
    assert traced.verdicts() == [("r", "held")]


@pytest.mark.parametrize(
    ("declare", "problem"),
    [
        (lambda: small(on_violation="skip"), "takes 'raise', 'deny', 'ask', got 'skip'"),
        (lambda: small(within="day"), "takes 'run', 'request', 'thread'"),
        (lambda: invariant(before="pay", **DENY), "is for a gate on a call"),
        (lambda: invariant(after=called("pay"), enforce=True), "needs before="),
        (lambda: must_run(called("pay"), enforce=True), "needs before="),
        (lambda: at_most("pay", 1, within="thread"), "is about calls"),
        (lambda: conserved(len, within="request"), "is about calls"),
        (lambda: precedes("review", called("pay"), within="thread"), "review is counted only in its own"),
        (lambda: budget(), "needs a limit"),
        (lambda: budget(cost=float("nan")), "not negative"),
        (lambda: budget(tokens="5"), "takes a number"),
        (lambda: budget(tokens=5, before="model"), "takes no before="),
        (lambda: budget(tokens=5, within="thread"), "for one request"),
        (lambda: otel_agents.waive("small", reason=" ").__enter__(), "needs a reason"),
    ],
)
def test_a_bad_declaration_fails_where_it_is_written(declare, problem):
    with pytest.raises(ValueError, match=problem):
        declare()


def test_a_loop_of_plain_functions_is_warned_of(traced, desk, caplog):
    def act(state):
        return {"messages": [ToolMessage("paid", tool_call_id=call["id"]) for call in state["messages"][-1].tool_calls]}

    traced.instrument(small(on_violation="deny"))
    for app in (tool_node(desk.tools, [refunds(5, 950)]), loop_with(act, [["verify"]], None)):
        app.invoke(HELLO)
    assert "did not see" not in caplog.text
    loop_with(act, [refunds(950)], None).invoke(HELLO)
    assert "small did not see the call of refund that the node 'tools' answered" in caplog.text
