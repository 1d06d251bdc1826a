"""A support desk whose tools say when they really ran, in each of the shapes that people give an agent."""

import asyncio
import time
import warnings

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, convert_to_messages
from langchain_core.tools import StructuredTool, tool
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, create_react_agent, tools_condition
from langgraph.types import Command

from otel_agents import invariant
from otel_agents.invariants import called
from tests.support.agents import Scripted
from tests.support.versions import needs

HELLO = {"messages": [("user", "Hello")]}
THREAD = {"configurable": {"thread_id": "1"}}


class Desk:
    def __init__(self):
        #: "verify", "look" or the amount of a refund, for each call that ran.
        self.ran = []

        @tool
        def verify() -> str:
            """Check who the customer is."""
            self.ran.append("verify")
            return "verified"

        @tool
        def refund(amount: int) -> str:
            """Pay money back."""
            time.sleep(0.002)
            self.ran.append(amount)
            return f"paid {amount}"

        def look() -> str:
            """Look the order up."""
            time.sleep(0.03)
            self.ran.append("look")
            return "one order"

        async def alook() -> str:
            await asyncio.sleep(0.03)
            self.ran.append("look")
            return "one order"

        self.verify, self.refund, self.look = verify, refund, StructuredTool.from_function(look, alook)
        self.tools = [self.verify, self.refund, self.look]

    @property
    def paid(self):
        return sorted(each for each in self.ran if isinstance(each, int))


def refunds(*amounts):
    return [("refund", {"amount": amount}) for amount in amounts]


def small(**options):
    options = {"name": "small", "before": called("refund"), "enforce": True, **options}

    def check(run):
        """A refund is at most 100."""
        return run.call.arguments["amount"] <= 100

    return invariant(check, **options)


class Clerk(Scripted):
    """Plays `turns` from the start after each message of the user's. Each reply uses 1,000 tokens."""

    model_name: str = "house-1"

    def _generate(self, messages, *arguments, **options):
        since = max(at for at, message in enumerate(messages) if message.type == "human")
        own = [message for message in messages[since:] if message.type == "ai" and not _is_handoff(message)]
        result = super()._generate(own)
        usage = {"input_tokens": 900, "output_tokens": 100, "total_tokens": 1000}
        result.generations[0].message.usage_metadata = usage
        return result


def _is_handoff(message):
    return any(call["name"].startswith("transfer") for call in message.tool_calls)


class Lead(Scripted):
    """Makes the calls of `turns[0]` after each message of the user's."""

    def _generate(self, messages, *arguments, **options):
        return super()._generate([] if messages[-1].type == "human" else [AIMessage("")])


def prebuilt(tools, turns, saver=None, **options):
    return create_agent(Clerk(turns=turns), tools, name="clerk", checkpointer=saver, **options)


def react(tools, turns, saver=None):
    with warnings.catch_warnings(action="ignore"):
        return create_react_agent(Clerk(turns=turns), tools, name="clerk", checkpointer=saver)


def loop_with(act, turns, saver):
    model = Clerk(turns=turns)
    builder = StateGraph(MessagesState).add_node("think", lambda state: {"messages": [model.invoke(state["messages"])]})
    builder.add_node("tools", act).add_edge(START, "think").add_edge("tools", "think")
    return builder.add_conditional_edges("think", tools_condition, ["tools", END]).compile(saver, name="clerk")


def tool_node(tools, turns, saver=None, **options):
    return loop_with(ToolNode(tools, **options), turns, saver)


def by_hand(tools, turns, saver=None):
    named = {each.name: each for each in tools}

    def act(state):
        return {"messages": [named[call["name"]].invoke(call) for call in state["messages"][-1].tool_calls]}

    return loop_with(act, turns, saver)


def functional(tools, turns, saver=None):
    named = {each.name: each for each in tools}
    think = task(lambda messages: Clerk(turns=turns).invoke(messages), name="think")
    act = task(lambda call: named[call["name"]].invoke(call), name="act")

    @entrypoint(checkpointer=saver)
    def clerk(given):
        messages = convert_to_messages(given["messages"])
        while (reply := think(list(messages)).result()).tool_calls:
            messages += [reply, *(each.result() for each in [act(call) for call in reply.tool_calls])]
        return {"messages": [*messages, reply]}

    return clerk


def delegating(inner, name="delegate"):
    def delegate() -> str:
        """Hand the job to the clerk."""
        return inner.invoke(HELLO)["messages"][-1].text

    async def adelegate() -> str:
        return (await inner.ainvoke(HELLO))["messages"][-1].text

    return StructuredTool.from_function(delegate, adelegate, name=name)


def behind_a_tool(tools, turns, saver=None):
    lead = Lead(turns=[["delegate"]])
    return create_agent(lead, [delegating(prebuilt(tools, turns))], name="lead", checkpointer=saver)


def supervisor(tools, turns, saver=None):
    from langgraph_supervisor import create_supervisor

    with warnings.catch_warnings(action="ignore"):
        builder = create_supervisor([prebuilt(tools, turns)], model=Lead(turns=[["transfer_to_clerk"]]))
    return builder.compile(saver)


def deep(tools, turns, saver=None):
    from deepagents import create_deep_agent

    clerk = {"name": "clerk", "description": "Pays.", "system_prompt": "Pay.", "tools": tools}
    lead = Lead(turns=[[("task", {"description": "Pay.", "subagent_type": "clerk"})]])
    return create_deep_agent(lead, subagents=[{**clerk, "model": Clerk(turns=turns)}], name="lead", checkpointer=saver)


FLAT = [prebuilt, react, tool_node, by_hand, functional]
NESTED = [
    behind_a_tool,
    pytest.param(supervisor, marks=needs("langgraph-supervisor")),
    pytest.param(deep, marks=needs("deepagents")),
]
every_shape = pytest.mark.parametrize("shape", [*FLAT, *NESTED])


def invoke(app, given=HELLO, config=THREAD, **options):
    return app.invoke(given, config, **options)


def ainvoke(app, given=HELLO, config=THREAD, **options):
    return asyncio.run(app.ainvoke(given, config, **options))


both_ways = pytest.mark.parametrize("run", [invoke, ainvoke])


def questions(result):
    return {each.id: each.value for each in result.get("__interrupt__", ())}


def answer_all(run, app, result, decide, before_each=lambda: None, **options):
    """Answers until the run ends. Gives its result, and the arguments of each call that was asked about."""
    asked = []
    while waiting := questions(result):
        assert len(asked) < 20
        asked += (value["call"].get("args") for value in waiting.values())
        before_each()
        result = run(app, Command(resume={id: decide(value["call"]) for id, value in waiting.items()}), **options)
    return result, asked


def actions(run):
    return sorted(verdict.action for verdict in run.verdicts if verdict.action)
