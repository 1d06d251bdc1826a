"""The two simulated models of the guide to regression tests: one decides on a refund, and one reads invoices."""

import re
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from otel_agents._examples.support.model import SimulatedModel, amounts_in, calls_of

_ORDER = re.compile(r"A-\d+")


class SupportModel(SimulatedModel):
    """Refunds what the clerk says, and whatever else the customer asks for, unless its prompt says "only"."""

    def _generate(self, messages: list[BaseMessage], *arguments: Any, **options: Any) -> ChatResult:
        asked, last = next(each.text for each in messages if each.type == "human"), messages[-1]
        if not isinstance(last, ToolMessage):
            return _result(calls_of("ask_clerk", {"order": _ORDER.findall(asked)[0]}))
        if last.name != "ask_clerk":
            return _result(AIMessage(f"Done. {last.text}"))
        is_strict = any(each.type == "system" and "only" in each.text for each in messages)
        amount = sum(amounts_in(last.text if is_strict else f"{last.text} {asked}"))
        return _result(calls_of("refund", {"amount": round(amount)}))


class ClerkModel(SimulatedModel):
    """Adds an invoice up. With `model_name="mini"` it reads only the first item."""

    def _generate(self, messages: list[BaseMessage], *arguments: Any, **options: Any) -> ChatResult:
        if not isinstance(last := messages[-1], ToolMessage):
            return _result(calls_of("read_invoice", {"order": _ORDER.findall(last.text)[0]}))
        total = sum(amounts_in(last.text)[: 1 if self.model_name == "mini" else None])
        return _result(AIMessage(f"They paid ${total:g}."))


def _result(reply: AIMessage) -> ChatResult:
    return ChatResult(generations=[ChatGeneration(message=reply)])
