"""The support agent, its tools, and the sub-agent that it sends after a parcel."""

from collections.abc import Sequence
from typing import Any, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.tools import BaseTool, tool
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

_SUPPORT = "You answer a shop's customers. Use your tools to do what they ask, and be brief. Their order is {order}."
_TRACKER = "You find parcels. Read the carrier's log, page by page, until you have found the parcel."


class Order(TypedDict):
    id: str
    total: float
    parcels: list[str]


class Chat(MessagesState, total=False):
    order: Order


@tool
def verify_customer(email: str) -> str:
    """Check that the customer is the one who placed the order."""
    return f"{email} placed this order."


@tool
def read_carrier_log(parcel: str, page: int) -> str:
    """Read one page of the carrier's log. The first is page 1."""
    return f"{parcel} is not on page {page}. The log goes on at page {page + 1}."


def build_graph(model: BaseChatModel, payments: list[float], saver: BaseCheckpointSaver[Any]) -> Any:
    """Each refund that is really made is added to `payments`."""
    tracker = _agent("tracker", model, _TRACKER, [read_carrier_log])

    @tool
    def refund(amount: float) -> str:
        """Pay this many dollars back to the customer."""
        payments.append(amount)
        return f"Refunded ${amount:g}."

    @tool
    def find_parcel(parcel: str) -> str:
        """Have a colleague find one parcel."""
        return str(tracker.invoke({"messages": [HumanMessage(f"Find {parcel}.")]})["messages"][-1].text)

    return _agent("support", model, _SUPPORT, [verify_customer, refund, find_parcel], saver)


def _agent(
    name: str,
    model: BaseChatModel,
    instructions: str,
    tools: Sequence[BaseTool],
    saver: BaseCheckpointSaver[Any] | None = None,
) -> Any:
    """The loop that `create_agent` makes. That is in the langchain package, which otel-agents does not need."""
    with_tools = model.bind_tools(tools)

    def reply(state: Chat) -> Chat:
        system = SystemMessage(instructions.format(order=state.get("order")))
        return {"messages": [with_tools.invoke([system, *state["messages"]])]}

    builder = StateGraph(Chat).add_node("model", reply).add_node("tools", ToolNode(tools))
    builder.add_edge(START, "model").add_conditional_edges("model", tools_condition, ["tools", END])
    return builder.add_edge("tools", "model").compile(saver, name=name)
