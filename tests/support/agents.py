"""A chat model that replies from a script, for tool-calling agents."""

import uuid
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult


def asks_for(*tools):
    """A reply that calls these tools, each a name or (name, arguments)."""
    calls = [(each, {}) if isinstance(each, str) else each for each in tools]
    return AIMessage("", tool_calls=[{"name": name, "args": args, "id": uuid.uuid4().hex} for name, args in calls])


class Scripted(BaseChatModel):
    """`turns` lists the tools to call in each reply. It keeps no count of its own, so any worker can go on."""

    turns: Any = ()

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *arguments, **options):
        turn = sum(message.type == "ai" for message in messages)
        return ChatResult(generations=[ChatGeneration(message=self.reply(turn))])

    def reply(self, turn):
        return asks_for(*self.turns[turn]) if turn < len(self.turns) else AIMessage("Done.")
