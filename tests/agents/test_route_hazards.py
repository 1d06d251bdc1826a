"""`unknown_target` and `double_route`, and the sound routes that look like them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START
from langgraph.types import Command, Send, interrupt

from otel_agents.invariants import no_hazards
from otel_agents.testing import record
from tests.agents.engine_support import HELLO, both_ways, found, message_of
from tests.support.agents import Scripted
from tests.support.graphs import builder, chain, logs, thread
from tests.support.versions import needs


def claims(triage, *edges, **options):
    nodes = {"triage": triage, "refund": logs("refund"), "reject": logs("reject"), **options}
    return builder([(START, "triage"), *edges], **nodes)


def goes(goto, **options):
    return lambda state: Command(goto=goto, **options)


@pytest.mark.parametrize(
    "triage",
    [
        goes("rejected"),
        goes(["refund", "rejected"]),
        goes([Send("rejected", {}) for _ in range(30)]),
        lambda state: [Command(update={"n": 1}), Command(goto="rejected")],
        chain(inner=goes("rejected", graph=Command.PARENT)),
    ],
)
@both_ways
def test_a_goto_to_no_node_suggests_the_nearest(traced, invoke, triage):
    traced.instrument(no_hazards(name="basic"), no_hazards("all", name="all"))
    invoke(claims(triage).compile(name="claims"), {"log": []})
    assert found(traced) == [("unknown_target", "rejected", ("triage",))]
    assert message_of(traced) == (
        "triage routed to 'rejected', which is no node of claims, so that route was dropped. Did you mean 'reject'?"
    )
    assert dict(traced.verdicts()) == {"basic": "held", "all": "violated"}


@pytest.mark.parametrize(
    ("result", "key", "advice"),
    [
        ("Reject\n", "Reject\n", "Did you mean 'reject'?"),
        ([Send("refunds", {})], "refunds", "Did you mean 'refund'?"),
        ("END", "END", "Did you mean langgraph.graph.END?"),
        ("I would say that Ann should pay", "triage", "Add that node, or correct the name."),
    ],
)
def test_a_routers_result_that_is_no_node(traced, result, key, advice):
    claims(logs("triage")).add_conditional_edges("triage", lambda state: result).compile().invoke({})
    assert found(traced) == [("unknown_target", key, ("triage",))]
    assert message_of(traced).endswith(advice) and "Ann" not in message_of(traced)


@both_ways
def test_a_routers_result_that_its_path_map_lacks(traced, invoke):
    graph = claims(logs("triage")).add_conditional_edges("triage", lambda state: "denied", {"deny": "reject"})
    with pytest.raises(KeyError):
        invoke(graph.compile(), {})
    assert (
        message_of(traced) == "The router of triage returned 'denied', which its path map lacks. Did you mean 'deny'?"
    )


def test_a_key_error_in_the_router_itself_is_no_hazard(traced):
    with pytest.raises(KeyError):
        claims(logs("triage")).add_conditional_edges("triage", lambda s: s["n"], ["reject"]).compile().invoke({})
    assert found(traced) == []


def test_the_entry_router_and_the_callers_command(traced):
    claims(logs("triage")).add_conditional_edges(START, lambda state: "refnd").compile(name="claims").invoke({})
    assert found(traced) == [("unknown_target", "refnd", ("claims",))]
    graph, config = claims(lambda state: {"value": interrupt("?")}).compile(InMemorySaver(), name="claims"), thread()
    graph.invoke({}, config)
    graph.invoke(Command(resume="yes", goto=["rejct", END]), config)
    assert found(traced) == [("unknown_target", "rejct", ("claims",))]


@both_ways
def test_a_tool_that_forgets_the_parent_graph(traced, invoke):
    @tool
    def escalate() -> Command:
        """Pass it on."""
        return Command(goto="refund", update={"messages": [{"role": "tool", "content": "", "tool_call_id": "c"}]})

    class Asks(Scripted):
        def reply(self, turn):
            reply = super().reply(turn)
            for call in reply.tool_calls:
                call["id"] = "c"
            return reply

    desk = create_agent(Asks(turns=[["escalate"]]), [escalate], name="desk")
    invoke(claims(lambda state: desk.invoke(HELLO) and None).compile(), {})
    assert found(traced) == [("unknown_target", "refund", ("desk",))]
    assert "Command(graph=Command.PARENT)" in message_of(traced)


def test_a_run_whose_only_route_is_unknown_has_the_hazard_and_no_step(traced):
    builder([], refund=logs("refund")).add_conditional_edges(START, lambda state: "refnd").compile().invoke({})
    assert [hazard.key for hazard in traced.stored().hazards] == ["refnd"]
    assert not traced.stored().steps


def test_a_loop_reports_its_mistake_once(traced):
    def triage(state):
        return Command(update={"n": state["n"] + 1}, goto=["nowhere", "triage" if state["n"] < 5 else END])

    claims(triage).compile().invoke({"n": 0})
    assert found(traced) == [("unknown_target", "nowhere", ("triage",))]


@pytest.mark.parametrize(
    "triage",
    [
        goes("reject"),
        goes(["reject"]),
        goes(END),
        goes(Send("reject", {})),
        chain(a=goes("reject", graph=Command.PARENT)),
    ],
)
@both_ways
def test_a_goto_beside_a_static_edge(traced, invoke, triage):
    assert "refund" in invoke(claims(triage, ("triage", "refund")).compile(), {"log": []})["log"]
    assert found(traced) == [("double_route", "triage", ("triage",))]
    assert "the static edge from triage to refund fired as well" in message_of(traced)


@pytest.mark.parametrize(
    ("triage", "edge"),
    [
        (goes("refund"), "refund"),
        (goes("reject"), END),
        (goes("reject"), "last"),
        (goes((), update={"n": 1}), "refund"),
        (goes(["reject", "refund"]), "refund"),
        (goes([Send("reject", {})]), "refund"),
    ],
)
def test_routes_that_agree_or_fan_out_are_silent(traced, triage, edge):
    claims(triage, ("triage", edge), last=(logs("last"), {"defer": True})).compile().invoke({})
    assert found(traced) == []


@needs("langgraph-supervisor", "langgraph-swarm")
@pytest.mark.filterwarnings("ignore:.*create_react_agent")
@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("supervisor", []),
        ("writer", [("double_route", "clerk", ("clerk",))]),
        ("writter", [("unknown_target", "writter", ("clerk",))]),
    ],
)
def test_a_supervisors_worker_hands_off(traced, target, expected):
    from langgraph_supervisor import create_supervisor
    from langgraph_swarm import create_handoff_tool

    clerk_model = Scripted(turns=[[], [f"transfer_to_{target}"]])
    clerk = create_agent(clerk_model, [create_handoff_tool(agent_name=target)], name="clerk")
    team = [clerk, create_agent(Scripted(), name="writer")]
    create_supervisor(team, model=Scripted(turns=[["transfer_to_clerk"]])).compile().invoke(HELLO)
    assert found(traced) == expected


@settings(max_examples=40)
@given(st.lists(st.sampled_from(["refund", "reject", "typo", "other", END]), max_size=4), st.booleans())
def test_exactly_the_names_that_did_not_run_are_unknown(names, by_router):
    graph = claims(logs("triage") if by_router else goes(names))
    run = record(graph.add_conditional_edges("triage", lambda state: names if by_router else END), {"log": []})
    assert {hazard.key for hazard in run.hazards} == set(names) - {END, *run.state["log"]}
