"""Records a run as a case, and plays it back with every model down."""

import inspect
import json
import uuid
from typing import Any, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.graph import START, StateGraph

from otel_agents import invariant

HELLO = {"messages": [("user", "Hello")]}
THREAD = {"configurable": {"thread_id": "1"}}


class Model(BaseChatModel):
    """`reply` takes the messages, and gives a text, a message, or a list of (tool, arguments)."""

    reply: Any

    @property
    def _llm_type(self):
        return "test"

    def bind_tools(self, tools, **options):
        return self.bind(tools=tools, **options)

    def _generate(self, messages, *arguments, **options):
        said = self.reply(messages)
        if isinstance(said, list):
            calls = [{"name": name, "args": args, "id": f"call_{uuid.uuid4().hex}"} for name, args in said]
            said = AIMessage("", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=AIMessage(said) if isinstance(said, str) else said)])


def down(*arguments, **options):
    raise AssertionError("it was called for real")


class Out(TypedDict, total=False):
    given: Any
    out: Any


def one_node(function):
    """A graph whose node `work` writes what the function returns to `out`."""

    async def awork(state):
        return {"out": await function()}

    work = awork if inspect.iscoroutinefunction(function) else lambda state: {"out": function()}
    return StateGraph(Out).add_node("work", work).add_edge(START, "work").compile()


class Offline:
    def __init__(self, project):
        self.project, self.case = project, project.folder / "golden" / "case.yaml"
        self.file = self.case.with_suffix(".calls.json")
        #: The last state of each run that was replayed.
        self.states = []

        @invariant
        def keeps_the_state(run):
            self.states.append(dict(run.state))
            return True

        self._rule = keeps_the_state

    def record(self, act, *arguments, **settings):
        """`act` runs the app under tracing. Gives what it returned."""
        returned = []
        self.project.trace(lambda: returned.append(act()), **settings)
        self.added = self.project.add("last", "--record", *arguments)
        assert self.added.code == 0, self.added.err
        return returned[0]

    def replay(self, graph, *arguments, expect=0, rules=(), command="replay"):
        result = self.project.command(command, graph, "--offline", *arguments, rules=[self._rule, *rules])
        assert result.code == expect, result.out + result.err
        return result

    def add_to_case(self, text):
        self.case.write_text(f"{self.case.read_text()}{text}\n")

    @property
    def calls(self):
        return json.loads(self.file.read_text())["calls"]

    @property
    def out(self):
        return self.states[-1]["out"]


def said(state):
    """A chat, less its ids."""
    return [
        (each.type, each.text, [(call["name"], call["args"]) for call in getattr(each, "tool_calls", ())])
        for each in state["messages"]
    ]
