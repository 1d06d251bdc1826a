"""A small traced app. Does one run for each kind named on the command line, and prints a JSON line about it."""

import json
import operator
import secrets
import sys
import time
from typing import Annotated, TypedDict

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from opentelemetry import trace

import otel_agents

SLOW_SECONDS = 125
PRICES = {"priced-1": {"input": 1000, "output": 2000}}


class State(TypedDict):
    kind: str
    spent: Annotated[int, operator.add]
    returned: Annotated[int, operator.add]
    notes: Annotated[list, operator.add]
    labels: Annotated[dict, operator.or_]


class OutOfStock(Exception):
    pass


trace_ids = []


def plan(state):
    trace_ids.append(trace.format_trace_id(trace.get_current_span().get_span_context().trace_id))
    choice = "express" if state["kind"] in ("express", "overspent") else "standard"
    otel_agents.decision("it fits the deadline", choice=choice, confidence=0.8)
    if state["kind"] == "large":
        # About 380 kB that is not ASCII and compresses badly: just under what the library records whole.
        return {"notes": ["🚚 " + " 条".join(secrets.token_hex(3) for _ in range(420)) for _ in range(90)]}
    return {"notes": ["planned"]}


def ask(model):
    reply = AIMessage("north", usage_metadata={"input_tokens": 12, "output_tokens": 5, "total_tokens": 17})
    reply.response_metadata["model_name"] = model
    GenericFakeChatModel(messages=iter([reply])).invoke("Which supplier?")


def buy(state):
    if state["kind"] == "chat":
        ask("priced-1")
    return {"spent": 60, "labels": {"buyer": "north"}}


def ship(state):
    if state["kind"] == "chat":
        ask("unpriced-1")
    if state["kind"] == "slow":
        time.sleep(SLOW_SECONDS)
    if state["kind"] == "crash":
        raise OutOfStock
    return {
        "spent": 60 if state["kind"] in ("overspent", "slow") else 10,
        "returned": -1 if state["kind"] == "refund" else 0,
        "labels": {"buyer" if state["kind"] == "hazard" else "shipper": "south"},
    }


@otel_agents.invariant(after="ship")
def within_budget(run):
    return run.state["spent"] <= 100


@otel_agents.invariant(name='no "negative" refund & <b>more</b>\\é')
def no_negative_refund(run):
    if run.state["kind"] == "broken-rule":
        raise ZeroDivisionError
    return run.state["returned"] >= 0


def main(kinds):
    otel_agents.instrument(invariants=[within_budget, no_negative_refund], prices=PRICES)
    builder = StateGraph(State).add_node(plan).add_node(buy).add_node(ship)
    builder.add_edge(START, "plan").add_edge("plan", "buy").add_edge("plan", "ship")
    graph = builder.compile(name="orders", checkpointer=InMemorySaver())
    for number, kind in enumerate(kinds, start=1):
        thread = f"order-{number}"
        try:
            state = graph.invoke({"kind": kind}, {"configurable": {"thread_id": thread}})
        except OutOfStock:
            state = None
        print(json.dumps({"kind": kind, "thread": thread, "trace_id": trace_ids[-1], "state": state}))
        # Faster than any real agent, this loop would overflow the SDK's queue.
        if number % 100 == 0:
            assert otel_agents.flush(timeout=60)


if __name__ == "__main__":
    main(sys.argv[1:])
