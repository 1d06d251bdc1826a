"""`stuck_loop` and `repeated_call`."""

import contextlib
import gc
import weakref
from typing import TypedDict

import pytest
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolRetryMiddleware
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.tools import ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, create_react_agent
from langgraph.types import Command, interrupt

from tests.agents.call_hazards import HELLO, found, invoke, line, model, said, speaker, thread, tool_giving
from tests.support.agents import asks_for
from tests.support.versions import needs, needs_langgraph

pytestmark = pytest.mark.filterwarnings("ignore:.*create_react_agent")
modes = pytest.mark.parametrize("mode", ["sync", "async"])
stock, charge = tool_giving("stock", "3 left"), tool_giving("charge", "paid")
PAY = ("charge", {"cents": 5})


def clerk(turns, *tools, **options):
    return create_agent(model(*map(asks_for, turns), "Done."), tools, name="clerk", **options)


@modes
@pytest.mark.parametrize("times", [2, 3, 6])
def test_the_same_call_with_the_same_result(traced, mode, times):
    invoke(line(front=clerk(["stock"] * times, stock)), mode)
    assert found(traced) == [("stuck_loop", "stock", "clerk")] * (times > 2)
    assert times == 2 or f"stock {times} times" in said(traced)


@pytest.mark.parametrize(
    ("turns", "results", "is_stuck"),
    [
        pytest.param(["check", "wait"] * 5, ["pending"] * 4 + ["ready"], False, id="polling"),
        pytest.param(["check", "wait"] * 5, ["pending"], True, id="polling in vain"),
        pytest.param([("check", {"page": n}) for n in range(5)], ["more"], False, id="pages"),
        pytest.param(["check"] * 4, [ToolException("busy")] * 3 + ["ready"], False, id="retries"),
        pytest.param([c for n in range(4) for c in (("wait", {"n": n}), "check")], ["red"], False, id="work between"),
        pytest.param(["check"] * 4, [object()], True, id="an object's text"),
    ],
)
def test_repeats_that_bring_something_new_are_silent(traced, turns, results, is_stuck):
    clerk(turns, tool_giving("check", *results), tool_giving("wait", "waited")).invoke(HELLO)
    assert found(traced) == [("stuck_loop", "check", "clerk")] * is_stuck


def test_the_same_error_is_stuck_whatever_comes_between(traced):
    turns = [*(each for n in range(3) for each in ("book", ("stock", {"n": n}))), ("book", {"room": 2})]
    clerk(turns, stock, tool_giving("book", *[ToolException("full")] * 3, "booked")).invoke(HELLO)
    assert found(traced) == [("stuck_loop", "book", "clerk")]


@needs_langgraph("1.1")
def test_a_tool_that_changes_the_state_makes_progress(traced):
    class Counted(AgentState):
        count: int

    @tool
    def add(runtime: ToolRuntime) -> Command:
        """Add one."""
        done = ToolMessage("ok", tool_call_id=runtime.tool_call_id)
        return Command(update={"count": runtime.state["count"] + 1, "messages": [done]})

    clerk(["add"] * 4, add, state_schema=Counted).invoke({**HELLO, "count": 0})
    assert found(traced) == []


@modes
@pytest.mark.parametrize("make", [create_agent, create_react_agent])
@pytest.mark.parametrize("is_same", [True, False])
def test_an_agent_that_runs_out_of_steps(traced, mode, make, is_same):
    replies = model(*(asks_for(("stock", {"item": is_same or n})) for n in range(9)))
    with contextlib.suppress(GraphRecursionError):
        invoke(line(front=make(replies, [stock], name="clerk")), mode, config={"recursion_limit": 8})
    ((kind, _, agent),) = found(traced)
    asker = "model" if make is create_agent else "agent"
    assert (kind, agent) == ("stuck_loop", "clerk")
    assert all(words in said(traced) for words in (f"{asker} → tools → {asker}", "stock", "the steps ran out"))


@pytest.mark.parametrize(
    ("limit", "words"), [(2, "as far as draft"), (9, "draft → review → draft"), (10, "draft → review → draft")]
)
def test_a_graph_with_no_calls_that_runs_out_of_steps(traced, limit, words):
    class Empty(TypedDict):
        pass

    builder = StateGraph(Empty).add_sequence([(name, lambda state: None) for name in ("plan", "draft", "review")])
    with pytest.raises(GraphRecursionError):
        builder.add_edge(START, "plan").add_edge("review", "draft").compile().invoke({}, {"recursion_limit": limit})
    assert found(traced) == [("stuck_loop", "draft", "draft", *["review"] * (limit > 2))]
    assert words in said(traced)


@needs("langgraph-swarm")
@pytest.mark.parametrize("laps", [1, 4])
def test_a_swarm_that_passes_the_work_round(traced, laps):
    from langgraph_swarm import create_handoff_tool, create_swarm

    def agent(name, other):
        replies = [asks_for((f"transfer_to_{other}", {"why": n})) for n in range(laps)]
        return create_agent(model(*replies, "Done."), [create_handoff_tool(agent_name=other)], name=name)

    create_swarm([agent("ann", "bob"), agent("bob", "ann")], default_active_agent="ann").compile().invoke(HELLO)
    assert found(traced) == [("stuck_loop", "transfer_to_ann", "ann", "bob")] * (laps > 1)
    assert laps == 1 or "ann → bob → ann" in said(traced)


@needs("langgraph-supervisor")
@pytest.mark.parametrize("answers", [["I cannot."], ["One.", "Two.", "Three.", "Four."]])
def test_a_supervisor_that_keeps_asking(traced, answers):
    from langgraph_supervisor import create_supervisor

    boss = model(*[asks_for("transfer_to_worker")] * 4, "Done.")
    create_supervisor([create_agent(model(*answers), name="worker")], model=boss).compile().invoke(HELLO)
    assert found(traced) == [("stuck_loop", "transfer_to_worker", "supervisor", "worker")] * (len(answers) == 1)


@pytest.mark.parametrize("drafts", [["Same."], ["One.", "Two.", "Three.", "Four."]])
def test_a_writer_and_a_critic(traced, drafts):
    writer = speaker(model(*drafts))
    builder = StateGraph(MessagesState).add_node("writer", lambda state: stock.invoke({}) and writer(state))
    builder.add_node("critic", speaker(model("Again."))).add_edge(START, "writer").add_edge("writer", "critic")
    builder.add_conditional_edges("critic", lambda state: END if len(state["messages"]) > 8 else "writer")
    builder.compile().invoke(HELLO)
    assert found(traced) == [("stuck_loop", "critic", "writer", "critic")] * (len(drafts) == 1)


@modes
@pytest.mark.parametrize("second", [5, 7])
def test_twice_in_one_reply(traced, mode, second):
    replies = model(asks_for(PAY, ("charge", {"cents": second})), "Done.")
    invoke(create_agent(replies, [tool_giving("charge", "receipt 1", "receipt 2")], name="clerk"), mode)
    assert found(traced) == [("repeated_call", "charge", "clerk")] * (second == 5)


def test_twice_in_one_reply_in_the_apps_own_node(traced):
    def desk(state):
        for asked in model(asks_for(PAY, PAY)).invoke(state["messages"]).tool_calls:
            charge.invoke(asked["args"])

    line(desk=desk).invoke(HELLO)
    assert found(traced) == [("repeated_call", "charge", "desk")]


@pytest.mark.parametrize("with_id", [True, False])
@pytest.mark.parametrize(
    ("turns", "kinds"), [([[PAY], [PAY]], []), ([[PAY, PAY]], ["repeated_call"]), ([[PAY]] * 3, ["stuck_loop"])]
)
def test_a_loop_within_one_step(traced, with_id, turns, kinds):
    replies = model(*(asks_for(*turn) for turn in turns), "Done.")

    @task
    def ask(chat):
        return replies.invoke(chat)

    @task
    def act(asked):
        paid = charge.invoke({**asked, "type": "tool_call"} if with_id else asked["args"])
        return paid if with_id else ToolMessage(paid, tool_call_id=asked["id"])

    @entrypoint()
    def agent(chat):
        while (reply := ask(chat).result()).tool_calls:
            chat = [*chat, reply, *(act(asked).result() for asked in reply.tool_calls)]

    agent.invoke(HELLO["messages"])
    assert [kind for kind, *_ in found(traced)] == kinds


def test_two_dice_and_a_retry_are_no_repeats(traced):
    tools = [tool_giving("roll", "1", "6"), tool_giving("charge", OSError(), OSError(), "paid")]
    retry = ToolRetryMiddleware(initial_delay=0, jitter=False)
    create_agent(model(asks_for("roll", "roll", PAY), "Done."), tools, middleware=[retry]).invoke(HELLO)
    assert found(traced) == []


@pytest.mark.parametrize("decision", ["approve", "reject"])
def test_twice_in_a_reply_that_a_person_reviewed(traced, decision):
    review, config = HumanInTheLoopMiddleware({"charge": True}), thread()
    replies = model(asks_for(PAY, PAY), "Done.")
    agent = create_agent(replies, [charge], middleware=[review], checkpointer=InMemorySaver(), name="clerk")
    agent.invoke(HELLO, config)
    agent.invoke(Command(resume={"decisions": [{"type": decision}] * 2}), config)
    assert found(traced) == [("repeated_call", "charge", "clerk")] * (decision == "approve")


def pause_and_resume(graph, mode="sync"):
    config = thread()
    assert "__interrupt__" in invoke(graph, mode, HELLO, config)
    invoke(graph, mode, Command(resume="yes"), config)


@modes
@pytest.mark.parametrize("where", ["before", "after", "task", "subgraph", "subgraph without checkpoints"])
def test_a_call_before_an_interrupt(traced, mode, where):
    def pay(state=None):
        charge.invoke({"cents": 5})

    def checkout(state):
        if where == "before":
            pay()
        elif where == "task" and mode == "sync":
            task(pay)().result()
        elif where.startswith("subgraph"):
            line(None if where == "subgraph" else False, pay=pay).invoke(state)
        interrupt("Send a receipt?")
        if where == "after":
            pay()

    pause_and_resume(line(InMemorySaver(), checkout=checkout), mode)
    agent = {"before": "checkout", "subgraph without checkpoints": "pay"}.get(where)
    assert found(traced) == [("repeated_call", "charge", agent)] * bool(agent)


@modes
@pytest.mark.parametrize("is_plain", [True, False])
def test_the_sibling_of_a_tool_that_pauses(traced, mode, is_plain):
    @tool
    def confirm() -> str:
        """Ask the customer."""
        return interrupt("Sure?")

    replies, tools = model(asks_for(PAY, "confirm"), "Done."), [charge, confirm]
    plain = line(InMemorySaver(), desk=speaker(replies), tools=ToolNode(tools))
    pause_and_resume(plain if is_plain else create_agent(replies, tools, checkpointer=InMemorySaver()), mode)
    assert [each[:2] for each in found(traced)] == [("repeated_call", "charge")] * is_plain


@pytest.mark.parametrize("drafts", [["One."], ["One.", "Two."]])
def test_a_draft_that_is_not_the_one_that_was_approved(traced, drafts):
    writer = model(*drafts)
    pause_and_resume(line(InMemorySaver(), draft=lambda state: interrupt(writer.invoke("Write.").text) and None))
    assert found(traced) == [("repeated_call", "draft", "draft")] * (len(drafts) - 1)


def test_a_paused_run_keeps_none_of_its_arguments_alive(traced):
    class Card:
        pass

    cards = weakref.WeakSet()

    def checkout(state):
        cards.add(card := Card())
        charge.invoke({"card": card})
        interrupt("Sure?")

    line(InMemorySaver(), checkout=checkout).invoke(HELLO, thread())
    gc.collect()
    assert not cards
