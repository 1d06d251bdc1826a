"""Graphs and values that several of these tests use."""

import dataclasses
import datetime
import decimal
import enum
import uuid
from pathlib import Path
from typing import Annotated, Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph, add_messages
from langgraph.runtime import Runtime
from langgraph.types import Command, interrupt
from pydantic import BaseModel
from ruamel.yaml import YAML

import otel_agents

GOLDEN = Path(__file__).parent / "golden"
SAMPLES = Path(__file__).parent / "samples"


def rule(check, name="rule", **options):
    """An invariant on the state."""
    return otel_agents.invariant(lambda run: bool(check(run.state)), name=name, **options)


def case_data(project):
    return YAML(typ="safe").load(project.folder / "golden" / "case.yaml")


class Tier(enum.Enum):
    GOLD = "gold"


class Customer(BaseModel):
    name: str
    tier: Tier
    since: datetime.date


class Ticket(BaseModel):
    customer: Customer
    amount: decimal.Decimal
    tags: set[str]
    reference: uuid.UUID
    opened: datetime.datetime
    messages: Annotated[list[AnyMessage], add_messages]
    answers: list[Any] = []


class Approval(BaseModel):
    by: str


@dataclasses.dataclass
class Desk:
    region: str
    limit: int = 5


def ticket():
    call = {"name": "look_up", "args": {"id": 7}, "id": "call-1"}
    return Ticket(
        customer=Customer(name="Zoë 雷", tier=Tier.GOLD, since=datetime.date(2020, 2, 29)),
        amount=decimal.Decimal("10.50"),
        tags={"refund", "no"},
        reference=uuid.UUID(int=7),
        opened=datetime.datetime(2026, 1, 2, 3, 4, tzinfo=datetime.UTC),
        messages=[
            HumanMessage("two\nlines: yes", id="1"),
            AIMessage("", tool_calls=[call], id="2"),
            ToolMessage("found", tool_call_id="call-1", id="3"),
        ],
    )


ANSWERS = [Approval(by="ops"), False]


def support_desk(seen, checkpointer=None):
    """It asks two questions, and appends what it was given to `seen`."""

    def read(state: Ticket, runtime: Runtime[Desk]):
        seen.append((state, runtime.context))

    def ask(state: Ticket):
        answers = [interrupt("who approves?"), interrupt("notify?")]
        seen.append(answers)
        return {"answers": answers}

    builder = StateGraph(Ticket, context_schema=Desk).add_sequence([read, ask]).add_edge(START, "read")
    return builder.compile(checkpointer)


def handle_ticket(checkpointer, context=None):
    graph, config = support_desk([], checkpointer), {"configurable": {"thread_id": "t-1"}}
    for payload in (ticket(), *(Command(resume=answer) for answer in ANSWERS)):
        graph.invoke(payload, config, context=context)


def unseen(graph):
    """A node that calls a graph which LangGraph cannot find from outside."""
    registry = {"graph": graph}
    return lambda state: registry["graph"].invoke(state)


@tool
def refund(amount: int) -> str:
    """Pay money back."""
    return f"refunded {amount}"


class Cashier(BaseChatModel):
    """Asks for two refunds at once, and then says that it is done."""

    amount: int = 5

    @property
    def _llm_type(self):
        return "cashier"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        calls = [{"name": "refund", "args": {"amount": n}, "id": uuid.uuid4().hex} for n in (self.amount, 1)]
        reply = AIMessage("done") if isinstance(messages[-1], ToolMessage) else AIMessage("", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=reply)])
