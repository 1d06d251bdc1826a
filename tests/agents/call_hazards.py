"""Models, tools and readers for the tests of hazards in calls."""

import asyncio
import uuid
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.graph import START, MessagesState, StateGraph

from tests.support.agents import Scripted
from tests.support.tracing import attributes

HELLO = {"messages": [("user", "hello")]}


class Replies(Scripted):
    """Gives its replies in turn, and then the last one again. An exception is raised, and a text is an answer."""

    replies: Any
    count: int = 0

    def bind_tools(self, tools, **options):
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def _generate(self, messages, *arguments, **options):
        reply = self.replies[min(self.count, len(self.replies) - 1)]
        self.count += 1
        if isinstance(reply, Exception):
            raise reply
        reply = AIMessage(reply) if isinstance(reply, str) else reply
        calls = [{**call, "id": uuid.uuid4().hex} for call in reply.tool_calls]
        return ChatResult(generations=[ChatGeneration(message=reply.model_copy(update={"tool_calls": calls}))])


def model(*replies):
    return Replies(replies=replies)


def tool_giving(name, *results):
    """A tool that takes any arguments, and gives its results in the way that `Replies` does."""
    left = list(results)

    def run(**arguments):
        result = left.pop(0) if len(left) > 1 else left[0]
        if isinstance(result, Exception):
            raise result
        return result

    schema = {"type": "object", "properties": {}}
    return StructuredTool(name=name, description=name, args_schema=schema, func=run, handle_tool_error=True)


def speaker(chat_model):
    return lambda state: {"messages": [chat_model.invoke(state["messages"])]}


def line(checkpointer=None, **nodes):
    builder = StateGraph(MessagesState).add_sequence(list(nodes.items()))
    return builder.add_edge(START, next(iter(nodes))).compile(checkpointer, name="shop")


def thread():
    return {"configurable": {"thread_id": uuid.uuid4().hex}}


def invoke(graph, mode, given=HELLO, config=None):
    return graph.invoke(given, config) if mode == "sync" else asyncio.run(graph.ainvoke(given, config))


def found(traced):
    """(kind, key, agents) of every hazard so far, which must read back as it was sent."""
    sent = sorted((each["hazard.kind"], each["key"], *each["agents"]) for each in traced.events("hazard"))
    # Without its thread, a resumed run does not know its hazards.
    if not any(attributes(run).get("resumed") for run in traced.of_kind("run")):
        stored = [hazard for run in traced.stored_runs() for hazard in run.hazards]
        assert sorted((hazard.kind, hazard.key, *hazard.agents) for hazard in stored) == sent
    return sent


def said(traced):
    return " ".join(each["hazard.message"] for each in traced.events("hazard"))
