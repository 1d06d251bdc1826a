import itertools
import json
import warnings
from typing import Any

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool

import otel_agents
from tests.support.agents import asks_for
from tests.support.commands import cli


def agent(name, **update):
    return otel_agents.traceable(lambda state: {**state, **update}, name=name)


def reader(sources, rejected=(), **update):
    def read(state):
        for name, text in sources.items():
            otel_agents.source(name, text, rejected="too old" if name in rejected else None)
        return {**state, **update}

    return otel_agents.traceable(read, name="reader")


def run_of(*agents, state=None):
    with otel_agents.pipeline("p") as block:
        state = state or {"topic": "t"}
        for each in agents:
            state = each(state)
    return block.run


def command(*arguments):
    """The exit code and the output, parsed if it is JSON."""
    otel_agents.flush()
    result = cli(*arguments, expect=None)
    parsed = "--json" in arguments and result.code != 2
    return result.code, json.loads(result.out + result.err) if parsed else " ".join((result.out + result.err).split())


class Says(BaseChatModel):
    """`reply` is a text, a list of (tool, arguments), a message, or a function from the prompt to any of those."""

    reply: Any

    @property
    def _llm_type(self):
        return "says"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *arguments, **options):
        said = self.reply(messages) if callable(self.reply) else self.reply
        message = AIMessage(said) if isinstance(said, str) else asks_for(*said) if isinstance(said, list) else said
        return ChatResult(generations=[ChatGeneration(message=message)])


def ask(reply, prompt):
    return Says(reply=reply).invoke(prompt).content


def in_turn(*replies):
    """A model that gives these replies in order, counted from the user's last message."""

    def reply(messages):
        since = itertools.takewhile(lambda message: message.type != "human", reversed(messages))
        said = replies[min(sum(message.type == "ai" for message in since), len(replies) - 1)]
        return said(messages) if callable(said) else said

    return Says(reply=reply)


def last_answer(messages):
    """The last answer of a tool or of another agent, less the notes that a handoff leaves."""
    return next(each.text for each in reversed(messages) if each.text and "ransferr" not in each.text)


TRUE, FAKE = "Sales were 4,812 units.", "Returns were 977 units."
BOTH = f"{TRUE} {FAKE}"
ASKED = {"messages": [("user", "How were sales?")]}


@tool
def lookup() -> str:
    """Look sales up."""
    return TRUE


def _analyst():
    return create_agent(in_turn(["lookup"], BOTH), [lookup], name="analyst")


def behind_a_tool():
    @tool
    def delegate() -> str:
        """Ask the analyst."""
        return _analyst().invoke(ASKED)["messages"][-1].text

    return create_agent(in_turn(["delegate"], last_answer), [delegate], name="lead")


def supervised():
    create_supervisor = pytest.importorskip("langgraph_supervisor").create_supervisor
    replies = iter([["lookup"], BOTH])
    analyst = create_agent(Says(reply=lambda _: next(replies)), [lookup], name="analyst")
    with warnings.catch_warnings(action="ignore"):
        model = in_turn(["transfer_to_analyst"], last_answer)
        return create_supervisor([analyst], model=model, supervisor_name="lead").compile()


def deep(through_a_file=False):
    create_deep_agent = pytest.importorskip("deepagents").create_deep_agent
    task = [("task", {"description": "Look at sales.", "subagent_type": "analyst"})]
    write, read = [("write_file", {"file_path": "/a.md", "content": BOTH})], [("read_file", {"file_path": "/a.md"})]
    inner = in_turn(["lookup"], write, "It is in the file.") if through_a_file else in_turn(["lookup"], BOTH)
    analyst = {"name": "analyst", "description": "Sales.", "system_prompt": "Look.", "tools": [lookup], "model": inner}
    model = in_turn(task, read, BOTH) if through_a_file else in_turn(task, last_answer)
    return create_deep_agent(model, subagents=[analyst], name="lead")


#: In each, `analyst` looks TRUE up and adds FAKE, and `lead` repeats both.
TEAMS = {
    "behind a tool": behind_a_tool,
    "supervisor": supervised,
    "deepagents": deep,
    "deepagents, through a file": lambda: deep(through_a_file=True),
}
