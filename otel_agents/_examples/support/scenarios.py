"""Conversations, each of which meets one of the gates."""

import random
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

import otel_agents
from otel_agents._examples.support.graph import Order, build_graph
from otel_agents._examples.support.invariants import INVARIANTS, within_budget
from otel_agents._examples.support.model import SimulatedModel
from otel_agents.invariants import Invariant


@dataclass
class Conversation:
    #: Who spoke, and what they said or did.
    lines: list[tuple[str, str]] = field(default_factory=list)
    payments: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class ChatScenario:
    summary: str
    #: The customer's messages. `{total}` stands for the price of the order.
    turns: tuple[str, ...]
    #: What the simulated supervisor says when a gate asks.
    answer: str = "approve"
    invariants: tuple[Invariant, ...] = INVARIANTS

    def play(self, seed: int = 0, model: BaseChatModel | None = None) -> Conversation:
        """One conversation, in a thread of its own."""
        order = Order(id=f"A-{1000 + seed}", total=random.Random(seed).randrange(20, 100), parcels=["P-1", "P-2"])
        # The limit ends the trackers' search if the budget is not enforced.
        config = {"configurable": {"thread_id": f"chat-{uuid.uuid4().hex[:8]}"}, "recursion_limit": 100}
        chat = Conversation()
        with SqliteSaver.from_conn_string(":memory:") as saver:
            graph = build_graph(model or SimulatedModel(), chat.payments, saver)
            try:
                for turn in self.turns:
                    chat.lines.append(("customer", said := turn.format(total=order["total"])))
                    for line in self._turn(graph, {"messages": [HumanMessage(said)], "order": order}, config):
                        chat.lines.append(line)
            except otel_agents.InvariantViolation as stop:
                chat.lines.append(("gate", f"The request is stopped: {stop.verdicts[0].message}."))
        return chat

    def _turn(self, graph: Any, given: Any, config: dict[str, Any]) -> Iterator[tuple[str, str]]:
        while given:
            answers = {}
            for update in graph.stream(given, config, stream_mode="updates"):
                for question in update.pop("__interrupt__", ()):
                    broken = "; ".join(rule["message"] for rule in question.value["rules"])
                    yield "gate", f"Allow {_shown(question.value['call'])}? {broken}."
                    yield "supervisor", self.answer
                    answers[question.id] = self.answer
                for message in (message for written in update.values() for message in written.get("messages", ())):
                    if message.text:
                        yield "agent" if isinstance(message, AIMessage) else "tool", message.text
                    yield from (("agent", _shown(call)) for call in getattr(message, "tool_calls", ()))
            given = Command(resume=answers) if answers else None


def _shown(call: dict[str, Any]) -> str:
    return f"{call['name']}({', '.join(f'{name}={value!r}' for name, value in call['args'].items())})"


_BROKEN = "My lamp came broken. Please refund the ${total}."

SCENARIOS = {
    "denied": ChatScenario(
        "a refund of more than the order is denied, and the model corrects it",
        ("I am ada@example.com. My lamp came broken. Refund the ${total}, and $50 for my trouble.",),
    ),
    "approved": ChatScenario("nobody verified the customer, so a person is asked, and approves", (_BROKEN,)),
    "rejected": ChatScenario("the same question, and the person says no", (_BROKEN,), answer="Verify them first."),
    "verified-earlier": ChatScenario(
        "the customer was verified in an earlier turn, so nobody is asked", ("Hello, I am ada@example.com.", _BROKEN)
    ),
    "runaway": ChatScenario(
        "two sub-agents read a log that never ends, until the request's budget stops them",
        ("Where are my parcels P-1 and P-2?",),
        invariants=(within_budget,),
    ),
}
DEFAULT_SCENARIOS = ("denied", "approved", "runaway")
