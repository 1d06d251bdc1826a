"""The four graphs that overhead is measured on. `tasks` multiplies how many nodes run, and `state` what they run on."""

import operator
import random
from collections.abc import Callable
from itertools import pairwise
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Send

Workload = Callable[[], object]
_CONFIG: Any = {"recursion_limit": 10_000}
_SENTENCE = "the a plan of load, route. link is cut and we shift 72 Gbit/s to long-haul backbone: (see notes)"


class Counter(TypedDict, total=False):
    n: int
    document: str


class Results(TypedDict):
    results: Annotated[list[int], operator.add]


def _text(size: int, seed: int) -> str:
    return " ".join(random.Random(seed).choices(_SENTENCE.split(), k=size // 3))[:size]


def _counting(nodes: int) -> Any:
    builder = StateGraph(Counter)
    names = [f"n{index}" for index in range(nodes)]
    for name in names:
        builder.add_node(name, lambda state: {"n": state["n"] + 1})
    for source, target in pairwise([START, *names]):
        builder.add_edge(source, target)
    return builder.compile()


def chain(tasks: int, state: int) -> Workload:
    """20 nodes, each of which adds 1."""
    graph = _counting(20 * tasks)
    return lambda: graph.invoke({"n": 0}, _CONFIG)


def fan_out(tasks: int, state: int) -> Workload:
    """50 Sends into one list."""
    builder: Any = StateGraph(Results)
    builder.add_node("work", lambda job: {"results": [job["index"]]})
    builder.add_conditional_edges(START, lambda _: [Send("work", {"index": n}) for n in range(50 * tasks)])
    graph = builder.compile()
    return lambda: graph.invoke({"results": []}, _CONFIG)


def chat(tasks: int, state: int) -> Workload:
    """50 turns on 200 messages of 1 KB."""
    texts = [_text(1000, seed) for seed in range(200 * state + 50 * tasks)]
    builder = StateGraph(MessagesState)
    builder.add_node("reply", lambda now: {"messages": [AIMessage(texts[len(now["messages"])])]})
    builder.add_edge(START, "reply")
    builder.add_conditional_edges("reply", lambda now: "reply" if len(now["messages"]) < len(texts) else END)
    graph: Any = builder.compile()
    return lambda: graph.invoke({"messages": [HumanMessage(text) for text in texts[: 200 * state]]}, _CONFIG)


def big_value(tasks: int, state: int) -> Workload:
    """10 nodes beside an untouched 1 MB."""
    graph, document = _counting(10 * tasks), _text(1_000_000 * state, 0)
    return lambda: graph.invoke({"n": 0, "document": document}, _CONFIG)


WORKLOADS = {"chain": chain, "fan-out": fan_out, "chat": chat, "big-value": big_value}
