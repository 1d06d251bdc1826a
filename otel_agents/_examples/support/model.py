"""A chat model that needs no network. It does whatever the customer asks, and takes in what its tools answer."""

import re
import uuid
from collections.abc import Sequence
from typing import Any, Self

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.outputs import ChatGeneration, ChatResult

_DOLLARS = re.compile(r"\$(\d+(?:\.\d+)?)")
_EMAIL = re.compile(r"\w+@\w+\.\w+")
_PARCEL = re.compile(r"P-\d+")
_NEXT_PAGE = re.compile(r"goes on at page (\d+)")


class SimulatedModel(BaseChatModel):
    model_name: str = "simulated"

    @property
    def _llm_type(self) -> str:
        return "simulated"

    def bind_tools(self, tools: Sequence[Any], **options: Any) -> Self:
        return self

    def _generate(self, messages: list[BaseMessage], *arguments: Any, **options: Any) -> ChatResult:
        asked = next(message.text for message in reversed(messages) if message.type == "human")
        reply = _track(asked, messages[-1]) if asked.startswith("Find ") else _serve(asked, messages[-1])
        taken, given = count_tokens_approximately(messages), count_tokens_approximately([reply])
        reply.usage_metadata = {"input_tokens": taken, "output_tokens": given, "total_tokens": taken + given}
        return ChatResult(generations=[ChatGeneration(message=reply)])


def _serve(asked: str, last: BaseMessage) -> AIMessage:
    if not isinstance(last, ToolMessage):
        if email := _EMAIL.search(asked):
            return calls_of("verify_customer", {"email": email[0]})
        if parcels := _PARCEL.findall(asked):
            return calls_of("find_parcel", *({"parcel": parcel} for parcel in parcels))
    elif last.status == "error":
        # It learns the limit only from the denial.
        allowed = _DOLLARS.search(last.text)
        return (
            calls_of("refund", {"amount": float(allowed[1])}) if allowed else AIMessage("Sorry, I cannot refund that.")
        )
    elif last.name != "verify_customer":
        return AIMessage(f"Done. {last.text}")
    if amounts := amounts_in(asked):
        return calls_of("refund", {"amount": sum(amounts)})
    return AIMessage("Thank you. How can I help?")


def _track(asked: str, last: BaseMessage) -> AIMessage:
    page = _NEXT_PAGE.search(last.text)
    return calls_of("read_carrier_log", {"parcel": _PARCEL.findall(asked)[0], "page": int(page[1]) if page else 1})


def amounts_in(text: str) -> list[float]:
    return list(map(float, _DOLLARS.findall(text)))


def calls_of(name: str, *arguments: dict[str, Any]) -> AIMessage:
    return AIMessage("", tool_calls=[{"name": name, "args": each, "id": uuid.uuid4().hex[:8]} for each in arguments])
