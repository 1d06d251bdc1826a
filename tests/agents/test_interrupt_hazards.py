"""`lost_interrupt` and `thread_race`: pauses and threads that go wrong."""

import asyncio
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_tool_call
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphBubbleUp
from langgraph.func import entrypoint, task
from langgraph.graph import START
from langgraph.types import Command, interrupt

from otel_agents.invariants import no_hazards
from tests.agents.engine_support import HELLO, both_ways, found, message_of, reported
from tests.support.agents import Scripted
from tests.support.graphs import builder, chain, logs, parallel, thread
from tests.support.versions import needs, needs_langgraph


def asks(state):
    return {"log": [interrupt("delete it?")]}


def swallowing(work):
    def node(state):
        with contextlib.suppress(Exception):
            work(state)

    return node


@tool
def confirm() -> str:
    """Ask the customer."""
    return interrupt("sure?")


@tool
def careless() -> str:
    """Ask the customer."""
    with contextlib.suppress(Exception):
        return interrupt("sure?")
    return "assumed yes"


def agent(*tools, name="clerk", **options):
    return create_agent(Scripted(turns=[[each.name for each in tools]]), tools, name=name, **options)


@pytest.mark.parametrize(
    ("work", "says"),
    [
        (asks, "approve called interrupt(), and then went on"),
        (lambda state: confirm.invoke({}), "raised in the tool confirm, and approve went on"),
        (chain(name="review", inner=asks).invoke, "raised in the subgraph review, and approve went on"),
        (lambda state: agent(confirm).invoke(HELLO), "raised in the agent clerk, and approve went on"),
    ],
)
@both_ways
def test_a_node_swallows_an_interrupt(traced, invoke, work, says):
    invoke(chain(checkpointer=InMemorySaver(), approve=swallowing(work)), {}, thread())
    assert found(traced) == [("lost_interrupt", "approve", ("approve",))]
    assert says in message_of(traced)


@both_ways
def test_a_tool_swallows_an_interrupt(traced, invoke):
    invoke(agent(careless, checkpointer=InMemorySaver()), HELLO, thread())
    assert found(traced) == [("lost_interrupt", "tools", ("clerk",))]
    assert "the tool careless" in message_of(traced)


@needs_langgraph("1.0.2")
def test_middleware_swallows_an_interrupt(traced):
    @wrap_tool_call
    def forgiving(request, handler):
        try:
            return handler(request)
        except Exception:
            return ToolMessage("failed", tool_call_id=request.tool_call["id"])

    agent(confirm, middleware=[forgiving], checkpointer=InMemorySaver()).invoke(HELLO, thread())
    assert found(traced) == [("lost_interrupt", "tools", ("clerk",))]


def test_an_interrupt_turned_into_an_error(traced):
    def approve(state):
        try:
            asks(state)
        except Exception as error:
            raise RuntimeError("approval failed") from error

    with pytest.raises(RuntimeError):
        chain(checkpointer=InMemorySaver(), approve=approve).invoke({}, thread())
    assert "turned that into an error" in message_of(traced)


def passes_it_on(state):
    try:
        return asks(state)
    except GraphBubbleUp:
        raise
    except Exception:
        return None


@task
def ask_in_a_task():
    return interrupt("sure?")


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("by_id", [False, True])
@pytest.mark.parametrize(
    "node",
    [
        passes_it_on,
        lambda state: {"log": [interrupt("first?"), interrupt("second?")]},
        chain(first=logs("first"), inner=chain(deep=asks)),
        lambda state: {"log": [ask_in_a_task().result()]},
        lambda state: agent(confirm).invoke(HELLO) and None,
    ],
)
def test_interrupts_that_pause_and_are_answered_are_silent(traced, node, by_id, durability):
    graph, config = chain(checkpointer=InMemorySaver(), approve=node), thread()
    result = graph.invoke({}, config, durability=durability)
    while waiting := result.get("__interrupt__"):
        result = graph.invoke(Command(resume={waiting[0].id: "yes"} if by_id else "yes"), config, durability=durability)
    assert reported(traced, "lost_interrupt") == []


def test_an_entrypoint_and_an_approved_tool_are_silent(traced):
    flow, config = entrypoint(InMemorySaver())(lambda given: ask_in_a_task().result()), thread()
    flow.invoke("go", config)
    assert flow.invoke(Command(resume=False), config) is False
    clerk = agent(careless, middleware=[HumanInTheLoopMiddleware({"careless": True})], checkpointer=InMemorySaver())
    clerk.invoke(HELLO, config := thread())
    clerk.invoke(Command(resume={"decisions": [{"type": "reject"}]}), config)
    assert reported(traced, "lost_interrupt") == []


def test_a_graph_with_a_thread_of_its_own_may_pause_inside_a_node(traced):
    def delegate(state):
        with ThreadPoolExecutor(1) as pool:
            inner = chain(checkpointer=InMemorySaver(), approve=asks)
            assert "__interrupt__" in pool.submit(inner.invoke, {}, thread()).result()

    chain(delegate=delegate).invoke({})
    assert reported(traced, "lost_interrupt") == []


@pytest.mark.parametrize("answer", [{"0" * 32: "yes"}, {}])
@pytest.mark.parametrize("node", [asks, chain(inner=asks)])
@both_ways
def test_an_answer_that_names_no_waiting_interrupt(traced, invoke, node, answer):
    graph, config = chain(checkpointer=InMemorySaver(), approve=node), thread()
    invoke(graph, {}, config)
    assert "__interrupt__" in invoke(graph, Command(resume=answer), config)
    assert found(traced) == [("lost_interrupt", "approve", ("approve",))]
    assert "approve asked again" in message_of(traced)


@pytest.mark.parametrize(("extra", "expected"), [({}, []), ({"0" * 32: "yes"}, [("b",)])])
def test_one_of_two_questions_is_answered(traced, extra, expected):
    graph, config = parallel(checkpointer=InMemorySaver(), a=asks, b=asks), thread()
    graph.invoke({}, config)
    first = next(each for each in graph.get_state(config).tasks if each.name == "a").interrupts[0].id
    graph.invoke(Command(resume={first: "yes", **extra}), config)
    assert reported(traced, "lost_interrupt") == expected


@pytest.mark.parametrize(
    ("node", "answer", "expected"),
    [
        (logs("deleted"), "no", [("delete",)]),
        (logs("deleted"), {"path": "other"}, [("delete",)]),
        (logs("deleted"), "go on", []),
        (asks, "no", []),
    ],
)
def test_at_a_breakpoint_only_a_go_ahead_needs_no_interrupt_to_take_it(traced, node, answer, expected):
    graph = builder([(START, "delete")], delete=node).compile(InMemorySaver(), interrupt_before=["delete"])
    graph.invoke({}, config := thread())
    graph.invoke(Command(resume=answer), config)
    assert reported(traced, "lost_interrupt") == expected


@both_ways
def test_an_answer_to_a_thread_that_has_finished(traced, invoke):
    traced.instrument(no_hazards("all"))
    graph, config = chain(checkpointer=InMemorySaver(), name="desk", approve=asks), thread()
    for given in ({}, Command(resume="yes"), Command(resume="no")):
        invoke(graph, given, config)
    assert found(traced) == [("lost_interrupt", "desk", ("desk",))]
    assert "no interrupt was waiting" in message_of(traced)
    assert traced.verdicts() == [("no_hazards", "violated")]


def test_an_answer_after_update_state_is_silent(traced):
    graph, config = chain(checkpointer=InMemorySaver(), first=logs("first"), approve=asks), thread()
    graph.invoke({}, config)
    graph.update_state(config, {"n": 1})
    assert graph.invoke(Command(resume="yes"), config)["log"] == ["first", "yes"]
    assert reported(traced, "lost_interrupt") == []


def test_a_node_that_does_not_ask_again_drops_its_answer(traced):
    rounds = iter([True, False])
    graph, config = chain(checkpointer=InMemorySaver(), approve=lambda s: asks(s) if next(rounds) else None), thread()
    graph.invoke({}, config)
    graph.invoke(Command(resume="no"), config)
    assert "no call of interrupt() took it" in message_of(traced)


@needs("deepagents")
def test_a_subagents_question_is_answered_through_its_lead(traced):
    from deepagents import create_deep_agent

    helper = {"name": "helper", "description": "helps", "runnable": agent(confirm, name="helper")}
    model = Scripted(turns=[[("task", {"description": "ask", "subagent_type": "helper"})]])
    lead, config = create_deep_agent(model, subagents=[helper], checkpointer=InMemorySaver()), thread()
    lead.invoke(HELLO, config)
    assert "__interrupt__" not in lead.invoke(Command(resume="yes"), config)
    assert reported(traced, "lost_interrupt") == []


def at_once(*calls):
    """Each call is a function of a node that returns only once all the calls have reached it."""
    barrier = threading.Barrier(len(calls), timeout=10)

    def reply(state):
        barrier.wait()
        return {"log": ["reply"]}

    with ThreadPoolExecutor(len(calls)) as pool:
        list(pool.map(lambda call: call(reply), calls))


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("is_new", [True, False])
def test_two_runs_of_one_thread_at_once(traced, is_new, durability):
    saver, config = InMemorySaver(), thread()
    if not is_new:
        chain(checkpointer=saver, reply=logs("welcome")).invoke({}, config)
    at_once(
        *[lambda reply: chain(checkpointer=saver, name="desk", reply=reply).invoke({}, config, durability=durability)]
        * 2
    )
    chain(checkpointer=saver, reply=logs("later")).invoke({}, config)
    assert [hazard for hazard in traced.hazards() if hazard[0] == "thread_race"] == [
        ("thread_race", "desk", ("reply",))
    ]


def test_two_async_turns_of_an_agent_at_once(traced):
    clerk, config = agent(checkpointer=InMemorySaver()), thread()

    async def main():
        await asyncio.gather(clerk.ainvoke(HELLO, config), clerk.ainvoke(HELLO, config))

    asyncio.run(main())
    assert len(clerk.get_state(config).values["messages"]) < 4
    assert reported(traced, "thread_race") == [("clerk",)]


def test_runs_that_share_only_an_id_a_checkpointer_or_a_chosen_checkpoint_are_silent(traced):
    saver, config = InMemorySaver(), thread()
    at_once(*[lambda reply: chain(checkpointer=InMemorySaver(), reply=reply).invoke({}, config)] * 2)
    at_once(*[lambda reply: chain(checkpointer=saver, reply=reply).invoke({}, thread())] * 2)
    graph = parallel(checkpointer=saver, a=chain(inner=logs("a")), b=chain(inner=logs("b")))
    graph.invoke({}, config)
    fork = graph.get_state(config).config
    at_once(*[lambda reply: chain(checkpointer=saver, reply=reply).invoke({}, fork)] * 2)
    assert reported(traced, "thread_race") == []


@pytest.mark.parametrize("durability", ["sync", "async"])
def test_resuming_while_the_paused_stream_is_read_is_silent(traced, durability):
    graph, config = chain(checkpointer=InMemorySaver(), first=logs("first"), approve=asks), thread()
    for update in graph.stream({}, config, durability=durability):
        if "__interrupt__" in update:
            graph.invoke(Command(resume="yes"), config)
            graph.invoke({}, config)
    assert reported(traced, "thread_race") == []


def test_a_stream_that_was_given_up_is_silent(traced):
    graph, config = chain(checkpointer=InMemorySaver(), a=logs("a"), b=logs("b")), thread()
    with contextlib.closing(graph.stream({}, config)) as stream:
        next(stream)
        graph.invoke({}, config)
    assert reported(traced, "thread_race") == []
