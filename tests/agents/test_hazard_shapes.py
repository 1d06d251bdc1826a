"""Hazards in apps that are built by hand, span several turns, or pass an object between the store and the state."""

import contextlib

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware, wrap_model_call
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import ToolException
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_store
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from tests.agents.call_hazards import HELLO, found, invoke, line, model, said, speaker, thread, tool_giving
from tests.support.agents import asks_for
from tests.support.versions import needs

modes = pytest.mark.parametrize("mode", ["sync", "async"])
ITEM = ("users",), "u1"


class Desk(MessagesState):
    page: int
    profile: dict


@modes
@pytest.mark.parametrize(
    ("rooms", "results", "is_stuck"),
    [
        ([1, 2, 1, 1], ["full"] * 4, True),
        ([1, 1], ["full"] * 2, False),
        ([1, 2, 3], ["full"] * 3, False),
        ([1, 1, 1], ["full", "closed", "full"], False),
        ([1, 1, 1], [None] * 3, False),
    ],
)
def test_a_call_that_fails_in_turn_after_turn(traced, mode, rooms, results, is_stuck):
    book = tool_giving("book", *(ToolException(error) if error else "booked" for error in results))
    replies = [reply for room in rooms for reply in (asks_for(("book", {"room": room})), "Anything else?")]
    agent, config = create_agent(model(*replies), [book], checkpointer=InMemorySaver(), name="clerk"), thread()
    for _ in rooms:
        invoke(agent, mode, config=config)
    assert found(traced) == [("stuck_loop", "book", "clerk")] * is_stuck
    assert ("book 3 times in this chat" in said(traced)) == is_stuck


@modes
@pytest.mark.parametrize("progress", [None, "result", "state", "own state"])
def test_a_loop_whose_tools_are_plain_functions(traced, mode, progress):
    def act(state):
        (call,) = state["messages"][-1].tool_calls
        result = ToolMessage(str(len(state["messages"]) * (progress == "result")), tool_call_id=call["id"])
        return {"messages": [result], "page": state["page"] + (progress == "state")}

    speak = speaker(model(*[asks_for("turn_page")] * 4, "Done."))

    def think(state):
        return {**speak(state), "page": state["page"] + (progress == "own state")}

    builder = StateGraph(Desk).add_node(think).add_node(act)
    builder.add_conditional_edges("think", lambda state: "act" if state["messages"][-1].tool_calls else END)
    invoke(builder.add_edge(START, "think").add_edge("act", "think").compile(name="clerk"), mode, {**HELLO, "page": 0})
    assert [hazard[:2] for hazard in found(traced)] == [("stuck_loop", "turn_page")] * (not progress)


@pytest.mark.parametrize("tries", [2, 4])
def test_a_structured_output_that_keeps_failing(traced, tries):
    class Count(BaseModel):
        nails: int

    replies = model(*[asks_for(("Count", {"nails": "many"}))] * tries, asks_for(("Count", {"nails": 3})))
    create_agent(replies, response_format=ToolStrategy(Count), name="clerk").invoke(HELLO)
    assert found(traced) == [("stuck_loop", "Count", "clerk")] * (tries > 2)


def test_a_cycle_is_named_without_middleware(traced):
    tools, limit = [tool_giving("stock", "3 left")], ModelCallLimitMiddleware(run_limit=4)
    create_agent(model(asks_for("stock")), tools, middleware=[limit]).invoke(HELLO)
    assert "going round model → tools → model." in said(traced)


@pytest.mark.parametrize(("result", "again", "is_hidden"), [("saved", 0, 1), ("saved", 1, 0), (ToolException(), 0, 0)])
def test_a_tool_that_ran_on_a_call_that_was_cut_off(traced, result, again, is_hidden):
    cut = asks_for(("save", {"text": "Dear"})).model_copy(update={"response_metadata": {"finish_reason": "length"}})
    replies = model(cut, *[asks_for(("save", {"text": "Dear Ann"}))] * again, "Done.")
    create_agent(replies, [tool_giving("save", result)], name="clerk").invoke(HELLO)
    assert found(traced) == [("hidden_failure", "clerk", "clerk")] * is_hidden


def test_a_result_with_the_wrong_id(traced):
    def answer(state):
        return {"messages": [ToolMessage("3 left", tool_call_id="1")]}

    line(ask=speaker(model(asks_for("stock"))), answer=answer, write=speaker(model("Done."))).invoke(HELLO)
    ((kind, key, *_),) = found(traced)
    assert (kind, key) == ("broken_history", "stock")
    assert "a result with another id, which answer wrote" in said(traced)


def test_a_prompt_that_lost_its_middle_is_not_taken_for_a_wrong_id(traced):
    @wrap_model_call
    def shorten(request, handler):
        return handler(request.override(messages=[*request.messages[:2], *request.messages[2:][-1:]]))

    replies = model(*(asks_for(("stock", {"item": item})) for item in "ab"), "Done.")
    create_agent(replies, [tool_giving("stock", "3 left")], middleware=[shorten]).invoke(HELLO)
    assert "left that out of the prompt" in said(traced)
    assert "another id" not in said(traced)


@needs("deepagents")
@pytest.mark.parametrize("name", ["research", "researcher"])
def test_a_task_for_a_sub_agent_that_does_not_exist(traced, name):
    from deepagents import create_deep_agent

    helper = {"name": "researcher", "description": "Reads.", "system_prompt": "Read.", "model": model("Found.")}
    lead = model(asks_for(("task", {"description": "Look it up.", "subagent_type": name})), "Done.")
    create_deep_agent(lead, subagents=[helper], name="lead").invoke(HELLO)
    assert found(traced) == [("unknown_target", "research", "lead")] * (name == "research")
    assert name == "researcher" or "nearest: researcher" in said(traced)


def test_text_in_the_place_of_a_tools_name_stays_out(traced):
    text = "Ann Lee's card ends in 4242"
    broken = AIMessage("", invalid_tool_calls=[{"name": text, "args": "{", "id": "a"}])
    create_agent(model(asks_for(text), broken), [tool_giving("stock", "3 left")], name="clerk").invoke(HELLO)
    line(ask=speaker(model(asks_for(text))), write=speaker(model("Done."))).invoke(HELLO)
    assert {hazard[0] for hazard in found(traced)} == {"unknown_target", "hidden_failure", "broken_history"}
    assert "4242" not in str(traced.events("hazard"))


@pytest.mark.parametrize("caught", [Exception, KeyError])
def test_an_interrupt_of_a_task_that_its_caller_swallows(traced, caught):
    @task
    def ask():
        return interrupt("Refund it?")

    @entrypoint(checkpointer=InMemorySaver())
    def refund(given):
        with contextlib.suppress(caught):
            return ask().result()

    config = thread()
    if refund.invoke({}, config):
        assert refund.invoke(Command(resume="yes"), config) == "yes"
    assert found(traced) == [("lost_interrupt", "refund", "refund")] * (caught is Exception)


@modes
@pytest.mark.parametrize("source", ["get", "put", "copy", "get, and put back"])
def test_a_stores_object_that_is_edited_in_the_state(traced, mode, source):
    def load(state):
        profile = {"tags": []}
        get_store().put(*ITEM, profile)
        return {"profile": {"put": profile, "copy": {"tags": []}}.get(source) or get_store().get(*ITEM).value}

    def tag(state):
        state["profile"]["tags"].append("vip")
        return {"profile": state["profile"]}

    def save(state):
        if source == "get, and put back":
            get_store().put(*ITEM, state["profile"])

    builder = StateGraph(Desk).add_sequence([load, tag, save]).add_edge(START, "load")
    invoke(builder.compile(store=InMemoryStore()), mode)
    assert found(traced) == [("shared_mutation", "users/u1", "tag")] * (source in ("get", "put"))


def test_the_author_of_a_reply_that_another_agent_replaced(traced):
    agents = {name: create_agent(model(AIMessage(name, id="reply-0")), name=name) for name in ("research", "review")}
    line(**agents).invoke(HELLO)
    assert "reply of review replaced a reply of research" in said(traced)
