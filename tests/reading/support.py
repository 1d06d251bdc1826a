"""Makes traces for the commands to read."""

import contextlib

from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START
from langgraph.types import Command, Send, interrupt

import otel_agents
from tests.support.graphs import builder, chain, logs, thread


@contextlib.contextmanager
def recording(**settings):
    """What runs inside is in the local store afterwards."""
    otel_agents.instrument(**settings)
    yield
    assert otel_agents.flush()
    otel_agents.uninstrument()


def verdicts(result):
    """From `check --json`: for each run, each rule's verdict."""
    return [{verdict["invariant"]: verdict["verdict"] for verdict in run["verdicts"]} for run in result.json["runs"]]


@tool
def stock(item: str) -> dict:
    """How many are left."""
    return {"item": item, "left": 7}


def play_order():
    """A run with one of everything, which pauses once and is resumed."""

    def plan(state):
        otel_agents.decision("it is cheapest", choice="rail", rejected={"air": "too dear"}, confidence=0.8)
        otel_agents.source("tariff.md", "Rail costs 1,200.")
        return {"n": 1, "value": {"price": 1200, "route": ("Köln", "北京")}, "log": ["plan"]}

    def pack(state):
        otel_agents.observe("left", stock.invoke({"item": state["other"]})["left"])
        return {"log": [state["other"]], "metrics": {state["other"]: 1}}

    def weigh(state):
        otel_agents.decision("the scales say so", choice="heavy")
        return {"metrics": {"kg": 40}}

    inner = chain(name="customs", declare=lambda state: {"n": state["n"] + 1})
    made = builder(
        [(START, "plan"), ("pack", "approve"), ("pack", "weigh"), ("approve", "customs"), ("customs", "ship")],
        plan=plan,
        pack=pack,
        weigh=weigh,
        approve=lambda state: {"other": interrupt("ship it?")},
        customs=lambda state: {"n": inner.invoke({"n": state["n"]})["n"]},
        ship=logs("ship"),
    )
    made.add_conditional_edges("plan", lambda state: [Send("pack", {"other": item}) for item in ("nuts", "bolts")])
    graph, config = made.compile(InMemorySaver(), name="order"), thread()
    graph.invoke({"n": 0}, config)
    return graph.invoke(Command(resume="yes"), config)
