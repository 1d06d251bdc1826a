"""The same small job, built in each of the ways that people build agents."""

import warnings

from langchain.agents import create_agent
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, create_react_agent, tools_condition
from langgraph.types import Command

from tests.support.agents import Scripted

ASKED = {"messages": [("user", "How many nails?")]}
LOOK_UP = [[("stock", {"item": "nails"})]]


@tool
def stock(item: str) -> str:
    """Look up the stock of an item."""
    return f"3 {item}"


@tool
def refund(amount: int) -> str:
    """Pay money back."""
    return "paid"


class Replies(Scripted):
    """Gives `turns`, which are whole messages, in order. It passes on the tools that it is bound to."""

    seen: list = []  # noqa: RUF012

    def bind_tools(self, tools, **options):
        return self.bind(tools=tools, **options)

    def reply(self, turn):
        self.seen.append(turn)
        return self.turns[len(self.seen) - 1]


def prebuilt(name="clerk", turns=LOOK_UP, **options):
    return create_agent(Scripted(turns=turns), [stock, refund], name=name, **options)


def react(name="clerk"):
    with warnings.catch_warnings(action="ignore"):
        return create_react_agent(Scripted(turns=LOOK_UP), [stock, refund], name=name)


def calling(turns=LOOK_UP):
    model = Scripted(turns=turns)
    return lambda state: {"messages": [model.invoke(state["messages"])]}


def with_tool_node(name="clerk"):
    builder = StateGraph(MessagesState).add_node("think", calling()).add_node("tools", ToolNode([stock, refund]))
    builder.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")
    return builder.compile(name=name)


def run_tools(state):
    return {"messages": [stock.invoke(call) for call in state["messages"][-1].tool_calls]}


def with_own_tool_node(name="clerk"):
    builder = StateGraph(MessagesState).add_node("think", calling()).add_node("act", run_tools)
    builder.add_conditional_edges("think", lambda state: "act" if state["messages"][-1].tool_calls else END)
    return builder.add_edge(START, "think").add_edge("act", "think").compile(name=name)


class ToolRunner:
    def __call__(self, state):
        calls = state["messages"][-1].tool_calls
        return {"messages": [ToolMessage(stock.invoke(call["args"]), tool_call_id=call["id"]) for call in calls]}


def with_commands(name="clerk"):
    model = Scripted(turns=LOOK_UP)

    def think(state):
        reply = model.invoke(state["messages"])
        return Command(update={"messages": [reply]}, goto="act" if reply.tool_calls else END)

    builder = StateGraph(MessagesState).add_node("think", think).add_node("act", ToolRunner())
    return builder.add_edge(START, "think").add_edge("act", "think").compile(name=name)


def functional():
    @task
    def think(messages):
        return Scripted(turns=LOOK_UP).invoke(messages)

    @task
    def act(call):
        return stock.invoke(call)

    @entrypoint()
    def clerk(given):
        messages = list(given["messages"])
        while (reply := think(messages).result()).tool_calls:
            messages += [reply, *(act(call).result() for call in reply.tool_calls)]
        return reply

    return clerk


def behind_a_tool(inner):
    @tool
    def ask_the_clerk() -> str:
        """Ask the clerk."""
        return inner.invoke(ASKED)["messages"][-1].text

    return create_agent(Scripted(turns=[["ask_the_clerk"]]), [ask_the_clerk], name="lead")


def _look_up_then_answer():
    call = {"name": "stock", "args": {"item": "nails"}, "id": "look-up"}
    return Replies(turns=[AIMessage("", tool_calls=[call]), AIMessage("3")])


def supervisor():
    from langgraph_supervisor import create_supervisor

    clerk = create_agent(_look_up_then_answer(), [stock], name="clerk")
    with warnings.catch_warnings(action="ignore"):
        builder = create_supervisor([clerk], model=Scripted(turns=[["transfer_to_clerk"]]), supervisor_name="lead")
    return builder.compile()


def swarm():
    from langgraph_swarm import create_handoff_tool, create_swarm

    lead = create_agent(Scripted(turns=[["transfer_to_clerk"]]), [create_handoff_tool(agent_name="clerk")], name="lead")
    clerk = create_agent(_look_up_then_answer(), [stock], name="clerk")
    return create_swarm([lead, clerk], default_active_agent="lead").compile()


def deep():
    from deepagents import create_deep_agent

    clerk = {"name": "clerk", "description": "Knows stock.", "system_prompt": "Look it up.", "tools": [stock]}
    model = Scripted(turns=[[("task", {"description": "Count the nails.", "subagent_type": "clerk"})]])
    return create_deep_agent(model, subagents=[{**clerk, "model": Scripted(turns=LOOK_UP)}], name="lead")
