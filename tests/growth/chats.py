"""An agent that chats, and what its runs say of the chat."""

import random

from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver

from tests.support.graphs import thread


def text(seed, size=1000):
    """It does not compress, so only keeping it once can save space."""
    return random.Random(seed).randbytes(size // 2).hex()


def assistant(saver=None):
    replies = (AIMessage(text(-number)) for number in range(1, 10_000))
    return create_agent(GenericFakeChatModel(messages=replies), system_prompt="Be brief.", checkpointer=saver)


def talk(turns, size=1000):
    """Gives the chat as it was after each turn."""
    agent, config, chats = assistant(InMemorySaver()), thread(), []
    for turn in range(turns):
        chats.append(
            [it.content for it in agent.invoke({"messages": [("user", text(turn, size))]}, config)["messages"]]
        )
    return chats


def chat_of(run):
    return [message.content for message in run.state["messages"]]


def prompt_of(run):
    return [message["parts"][0]["content"] for message in run.model_calls[0].prompt[1:]]
