"""Apps that do random things, by a seed: loops that pause, many @task calls, and pipelines whose agents overlap."""

import asyncio
import contextlib
import operator
import random
from typing import Annotated, TypedDict

from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, RetryPolicy, interrupt

import otel_agents

NODES = ("a", "b", "c")
THREAD = {"configurable": {"thread_id": "1"}, "recursion_limit": 1000, "max_concurrency": 1}
RETRY = RetryPolicy(initial_interval=0, jitter=False, max_attempts=20, retry_on=ConnectionError)


class State(TypedDict):
    log: Annotated[list, operator.add]
    tally: Annotated[dict, operator.or_]


@tool
def verify(works: bool) -> str:
    """Check."""
    return "fine" if works else str(1 / 0)


@tool
def pay(works: bool) -> str:
    """Pay."""
    return "paid" if works else str(1 / 0)


def act(dice):
    for each in (verify, pay):
        if dice.random() < 0.25:
            with contextlib.suppress(ZeroDivisionError):
                each.invoke({"works": dice.random() < 0.7})
    if dice.random() < 0.3:
        otel_agents.decision("why not", confidence=dice.choice([0.2, 0.9]))
    if dice.random() < 0.3:
        otel_agents.observe("load", dice.choice([1, 1, 1, 2]))
    if dice.random() < 0.1:
        raise ConnectionError


def play_loop(seed, between=lambda dice: None, *, steps=14):
    """`between` is called at each pause."""
    dice = random.Random(seed)
    plan = [dice.sample(NODES, dice.choice([1, 1, 2])) for _ in range(steps)]
    inner = StateGraph(State).add_node("inner", lambda _: act(dice), retry_policy=RETRY).add_edge(START, "inner")
    inner, tries = inner.compile(checkpointer=False), {}

    def node(name):
        def run(state):
            at = len(state["log"])
            # Parallel nodes each have their own dice, as either may run first.
            own = tries.setdefault((name, at), random.Random(f"{seed} {name} {at}"))
            act(own)
            if len(plan[at]) == 1 and own.random() < 0.2:
                inner.invoke({})
            if own.random() < 0.25:
                interrupt("?")
            return {"tally": {own.choice([name, name, "shared"]): at + own.random()}}

        return run

    builder = StateGraph(State).add_node("turn", lambda state: {"log": [{"at": len(state["log"])}]})
    for name in NODES:
        builder.add_node(name, node(name), retry_policy=RETRY).add_edge(name, "turn")
    builder.add_conditional_edges("turn", lambda state: plan[len(state["log"])] if len(state["log"]) < steps else END)
    graph, given = builder.add_edge(START, "turn").compile(InMemorySaver()), {"log": [], "tally": {}}
    while asked := graph.invoke(given, THREAD).get("__interrupt__"):
        given = Command(resume={each.id: "yes" for each in asked})
        if dice.random() < 0.1:
            graph.update_state(THREAD, {"tally": {"edited": dice.random()}}, as_node="a")
            given = None
        between(dice)


def play_tasks(seed, *, calls=16):
    dice = random.Random(seed)

    def named(name):
        async def run(turns):
            act(dice)
            for _ in range(turns):
                await asyncio.sleep(0)

        return task(run, name=name)

    tasks = [named(name) for name in NODES]

    @entrypoint()
    async def flow(_):
        for _ in range(calls // 2):
            made = [dice.choice(tasks)(dice.randrange(3)) for _ in range(dice.choice([1, 1, 4]))]
            await asyncio.gather(*made, return_exceptions=True)

    with contextlib.suppress(ConnectionError):
        asyncio.run(flow.ainvoke({}))


def play_pipeline(seed, *, items=5):
    dice = random.Random(seed)

    def named(name):
        async def run(state, may_call=True):
            for _ in range(dice.randrange(4)):
                await asyncio.sleep(0)
            if may_call and dice.random() < 0.3:
                await dice.choice(agents)(state, False)
            with contextlib.suppress(ConnectionError):
                act(dice)
            return {**state, name: dice.randrange(3)}

        return otel_agents.traceable(run, name=name)

    agents = [named(name) for name in NODES]

    async def item(state):
        for _ in range(dice.randrange(1, 4)):
            with contextlib.suppress(otel_agents.InvariantViolation):
                state = await dice.choice(agents)(state)

    async def main():
        with otel_agents.pipeline("items", agents=agents):
            await asyncio.gather(*(item({"item": dice.randrange(3)}) for _ in range(items)))

    asyncio.run(main())
