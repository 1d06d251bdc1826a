"""`broken_history`, `lost_handoff` and `unknown_target` for tools."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware, before_model, wrap_model_call, wrap_tool_call
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, create_react_agent
from langgraph.types import Command
from pydantic import BaseModel

from otel_agents.invariants import no_hazards
from tests.agents.call_hazards import HELLO, found, invoke, line, model, said, speaker, tool_giving
from tests.support.agents import Scripted, asks_for
from tests.support.versions import needs, needs_langgraph

pytestmark = pytest.mark.filterwarnings("ignore:.*create_react_agent")
modes = pytest.mark.parametrize("mode", ["sync", "async"])
stock = tool_giving("stock", "3 left")


def call(*ids):
    return AIMessage("", tool_calls=[{"name": "stock", "args": {}, "id": each} for each in ids])


def result(id):
    return ToolMessage("3 left", tool_call_id=id, name="stock")


def clerk(*middleware, lookups=4):
    replies = [asks_for(("stock", {"item": n})) for n in range(lookups)]
    return create_agent(model(*replies, "Done."), [stock], middleware=middleware, name="clerk")


@modes
@pytest.mark.parametrize("keep", [2, 3])
def test_the_node_that_removed_a_call_is_named_once(traced, mode, keep):
    @before_model
    def trim(state, runtime):
        return {"messages": [RemoveMessage(message.id) for message in state["messages"][1:-keep]]}

    invoke(clerk(trim), mode)
    assert found(traced) == [("broken_history", "stock", "clerk")] * (keep == 3)
    assert ("trim.before_model removed" in said(traced)) == (keep == 3)


def test_a_prompt_that_was_trimmed_apart_from_the_state(traced):
    @wrap_model_call
    def window(request, handler):
        return handler(request.override(messages=request.messages[-3:]))

    traced.instrument(no_hazards(name="basic"), no_hazards("all", name="all"))
    clerk(window).invoke(HELLO)
    assert found(traced) == [("broken_history", "stock", "clerk")]
    assert "the node 'model' left that out of the prompt" in said(traced)
    assert dict(traced.verdicts()) == {"basic": "held", "all": "violated"}


def test_a_hook_that_prepares_a_broken_prompt(traced):
    replies = model(asks_for("stock"), asks_for(("stock", {"item": 2})), "Done.")
    hook = {"pre_model_hook": lambda state: {"llm_input_messages": state["messages"][-3:]}}
    create_react_agent(replies, [stock], **hook).invoke(HELLO)
    assert "pre_model_hook left that out" in said(traced)


@pytest.mark.parametrize(
    ("history", "words"),
    [
        ([call("a", "b"), result("b"), result("a")], ""),
        ([call("a"), result("a"), call("a"), result("a")], ""),
        ([call("a"), result("a"), call("a"), HumanMessage("well?")], "a call to stock without its result"),
        ([call("a", "b"), result("a")], "a call to stock without its result"),
        ([AIMessage([{"type": "computer_call", "call_id": "a"}]), result("a")], ""),
        ([result("a")], "a result of stock without its call"),
        ([call("a"), HumanMessage("hurry"), result("a")], "between a call to stock and its result"),
        ([AIMessage("", invalid_tool_calls=[{"name": "stock", "args": "{", "id": "a"}]), result("a")], ""),
    ],
)
def test_a_history_is_reported_once_however_many_agents_get_it(traced, history, words):
    line(first=speaker(model("One.")), second=clerk(lookups=1)).invoke({"messages": [("user", "hi"), *history]})
    assert found(traced) == [("broken_history", "stock", "first")] * bool(words)
    assert words in said(traced)


def test_a_history_is_broken_exactly_if_one_message_of_a_pair_is_gone(traced):
    @settings(max_examples=25)
    @given(st.lists(st.integers(1, 3), min_size=1, max_size=4), st.none() | st.integers(0, 20))
    def check(sizes, gone):
        turns = [[f"{turn}-{n}" for n in range(size)] for turn, size in enumerate(sizes)]
        history = [message for ids in turns for message in (call(*ids), *map(result, ids))]
        if gone is not None:
            del history[gone % len(history)]
        traced.spans.clear()
        line(desk=speaker(model("Done."))).invoke({"messages": [("user", "hi"), *history]})
        assert found(traced) == [("broken_history", "stock", "desk")] * (gone is not None)

    check()


def test_a_history_that_the_engine_refuses(traced):
    with pytest.raises(ValueError, match="ToolMessage"):
        create_react_agent(model("Done."), [stock], name="clerk").invoke({"messages": [call("a"), ("user", "hi")]})
    assert found(traced) == [("broken_history", "agent", "clerk")]


@needs_langgraph("1.1.0")
def test_a_summary_keeps_the_history_whole(traced):
    clerk(SummarizationMiddleware(model("So far."), trigger=("messages", 4), keep=("messages", 3))).invoke(HELLO)
    assert found(traced) == []


@needs("deepagents")
def test_deepagents_mends_a_history_and_delegates(traced):
    from deepagents import create_deep_agent

    looks = Scripted(turns=[[("ls", {"path": "/"})]])
    helper = {"name": "helper", "description": "Helps.", "system_prompt": "Help.", "model": looks}
    tasks = [("task", {"description": f"job {n}", "subagent_type": "helper"}) for n in range(7)]
    lead = model(asks_for(*tasks[:3]), *map(asks_for, tasks[3:]), "Done.")
    create_deep_agent(lead, subagents=[helper]).invoke({"messages": [call("a"), ("user", "go on")]})
    assert {"broken_history", "stuck_loop", "hidden_failure"}.isdisjoint(kind for kind, *_ in found(traced))


def swarm(make, *replies):
    from langgraph_swarm import create_handoff_tool, create_swarm

    others = ["billing", "shipping"]
    desk = make(model(*replies), [stock, *(create_handoff_tool(agent_name=name) for name in others)], name="desk")
    agents = [desk, *(create_agent(model("Here."), name=name) for name in others)]
    return create_swarm(agents, default_active_agent="desk").compile()


@needs("langgraph-swarm")
@modes
@pytest.mark.parametrize("make", [create_agent, create_react_agent])
class TestSwarm:
    def test_a_tool_beside_a_handoff(self, traced, mode, make):
        invoke(swarm(make, asks_for("transfer_to_billing", "stock")), mode)
        assert found(traced) == [("broken_history", "stock", "desk", "billing"), ("lost_handoff", "stock", "desk")]

    def test_two_handoffs_in_one_reply(self, traced, mode, make):
        winner = invoke(swarm(make, asks_for("transfer_to_billing", "transfer_to_shipping")), mode)["active_agent"]
        loser = "transfer_to_shipping" if winner == "billing" else "transfer_to_billing"
        assert [each for each in found(traced) if each[0] == "lost_handoff"] == [("lost_handoff", loser, "desk")]

    def test_a_handoff_that_comes_alone(self, traced, mode, make):
        invoke(swarm(make, asks_for("stock"), asks_for("transfer_to_billing")), mode)
        assert found(traced) == []


@needs("langgraph-supervisor")
@modes
@pytest.mark.parametrize("beside", ["transfer_to_shipping", "stock"])
def test_a_supervisor_hands_off_to_two_at_once_but_drops_a_result(traced, mode, beside):
    from langgraph_supervisor import create_supervisor

    agents = [create_agent(model("Here."), name=name) for name in ("billing", "shipping")]
    boss = model(asks_for("transfer_to_billing", beside), "Done.")
    answer = invoke(create_supervisor(agents, model=boss, tools=[stock]).compile(), mode)
    heard = {message.name for message in answer["messages"]}
    lost = [name for name in ("transfer_to_billing", beside) if name.removeprefix("transfer_to_") not in heard]
    assert found(traced) == [("lost_handoff", name, "supervisor") for name in lost]


@pytest.mark.parametrize("caught", [Exception, KeyError])
def test_a_handoff_that_an_except_swallowed(traced, caught):
    @tool
    def escalate() -> Command:
        """Hand over."""
        return Command(goto="billing", graph=Command.PARENT)

    def front(state):
        with contextlib.suppress(caught):
            create_agent(model(asks_for("escalate")), [escalate], name="desk").invoke(state)

    builder = StateGraph(MessagesState).add_node(front).add_node("billing", lambda state: None)
    builder.add_edge(START, "front").compile().invoke(HELLO)
    assert found(traced) == [("lost_handoff", "escalate", "desk")] * (caught is Exception)


@pytest.mark.parametrize("returned", [True, False])
def test_a_command_that_the_apps_own_node_dropped(traced, returned):
    def front(state):
        command = tool_giving("escalate", Command(goto="billing")).invoke({})
        return command if returned else None

    builder = StateGraph(MessagesState).add_node(front).add_node("billing", lambda state: None)
    builder.add_edge(START, "front").compile().invoke(HELLO)
    assert found(traced) == [("lost_handoff", "escalate", "front")] * (not returned)


@modes
@pytest.mark.parametrize("make", [create_agent, create_react_agent])
def test_an_unknown_tool_with_the_nearest_name(traced, mode, make):
    replies = model(asks_for("stocks"), asks_for("stocks", "stock"), "Done.")
    invoke(make(replies, [stock, tool_giving("pay", "")], name="clerk"), mode)
    assert found(traced) == [("unknown_target", "stocks", "clerk")]
    assert "(nearest: stock)" in said(traced)


def test_an_unknown_tool_in_the_last_step(traced):
    line(desk=speaker(model(asks_for("stocks"))), tools=ToolNode([stock])).invoke(HELLO)
    assert found(traced) == [("unknown_target", "stocks", "shop")]


@pytest.mark.parametrize("raises", [True, False])
def test_an_unknown_tool_in_the_apps_own_node(traced, raises):
    def act(state):
        (asked,) = state["messages"][-1].tool_calls
        return {"messages": [{}[asked["name"]] if raises else ToolMessage("What?", tool_call_id=asked["id"])]}

    with contextlib.suppress(KeyError):
        line(desk=speaker(model(asks_for("stocks")).bind_tools([stock])), act=act).invoke(HELLO)
    assert found(traced) == [("unknown_target", "stocks", "shop")]
    assert "(nearest: stock)" in said(traced)


@needs_langgraph("1.1.0")
def test_a_structured_output_and_a_middlewares_tool_are_known(traced):
    class Count(BaseModel):
        left: int

    @wrap_tool_call
    def serve(request, handler):
        return ToolMessage("Served.", tool_call_id=request.tool_call["id"])

    replies = model(asks_for("extra"), asks_for(("Count", {"left": "?"})), asks_for(("Count", {"left": 3})))
    agent = create_agent(replies, [stock], middleware=[serve], response_format=ToolStrategy(Count))
    assert agent.invoke(HELLO)["structured_response"] == Count(left=3)
    assert found(traced) == []
