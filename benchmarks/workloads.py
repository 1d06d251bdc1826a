"""The graphs that overhead is measured on. `tasks` multiplies how many nodes run, and `state` what they run on."""

import functools
import operator
import random
from collections.abc import Callable
from itertools import pairwise
from typing import Annotated, Any, TypedDict

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Send

Workload = Callable[[], object]
_CONFIG: Any = {"recursion_limit": 10_000}
_SENTENCE = "the a plan of load, route. link is cut and we shift 72 Gbit/s to long-haul backbone: (see notes)"


class Counter(TypedDict, total=False):
    n: int
    document: str
    rows: list[dict[str, Any]]


class Results(TypedDict):
    results: Annotated[list[int], operator.add]


def text(size: int, seed: int) -> str:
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
    texts = [text(1000, seed) for seed in range(200 * state + 50 * tasks)]
    builder = StateGraph(MessagesState)
    builder.add_node("reply", lambda now: {"messages": [AIMessage(texts[len(now["messages"])])]})
    builder.add_edge(START, "reply")
    builder.add_conditional_edges("reply", lambda now: "reply" if len(now["messages"]) < len(texts) else END)
    graph: Any = builder.compile()
    return lambda: graph.invoke({"messages": [HumanMessage(text) for text in texts[: 200 * state]]}, _CONFIG)


def big_value(tasks: int, state: int) -> Workload:
    """10 nodes beside an untouched 1 MB."""
    graph, document = _counting(10 * tasks), text(1_000_000 * state, 0)
    return lambda: graph.invoke({"n": 0, "document": document}, _CONFIG)


class ScriptedModel(BaseChatModel):
    """Makes `calls` tool calls after each question, one at a time, and then answers."""

    calls: int

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Any, **options: Any) -> Any:
        return self.bind(tools=[convert_to_openai_tool(each) for each in tools])

    def _generate(self, messages: list[BaseMessage], *args: Any, **options: Any) -> ChatResult:
        made = next(index for index, each in enumerate(reversed(messages)) if each.type == "human") // 2
        usage: Any = {"input_tokens": 500, "output_tokens": 20, "total_tokens": 520}
        call = {"name": "look_up", "args": {"page": made}, "id": f"call_{len(messages)}"}
        said: Any = {"content": "", "tool_calls": [call]} if made < self.calls else {"content": text(200, 0)}
        return ChatResult(generations=[ChatGeneration(message=AIMessage(**said, usage_metadata=usage))])


def make_agent(calls: int, saver: InMemorySaver | None = None) -> Any:
    pages = [text(2000, seed) for seed in range(calls)]

    @tool
    def look_up(page: int) -> str:
        """Reads a page of the notes."""
        return pages[page]

    return create_agent(ScriptedModel(calls=calls), [look_up], system_prompt=text(2000, -1), checkpointer=saver)


def agent(tasks: int, state: int) -> Workload:
    """`create_agent` with a system prompt of 2 KB, and ten tool calls with results of 2 KB."""
    graph = make_agent(10 * tasks)
    return lambda: graph.invoke({"messages": [HumanMessage("What do the notes say?")]}, _CONFIG)


def next_turn(tasks: int, state: int, calls: int = 10) -> Workload:
    """One turn of that agent, on a thread of 400 messages of 1 KB."""
    graph = make_agent(calls * tasks, saver := InMemorySaver())
    config: Any = {**_CONFIG, "configurable": {"thread_id": "t", "checkpoint_ns": ""}}
    history = [(AIMessage if seed % 2 else HumanMessage)(text(1000, seed)) for seed in range(400 * state)]
    graph.update_state(config, {"messages": history}, as_node="model")
    saved: Any = saver.get_tuple(config)

    def run() -> None:
        saver.delete_thread("t")
        saver.put(config, saved.checkpoint, saved.metadata, saved.checkpoint["channel_versions"])
        graph.invoke({"messages": [HumanMessage("What do the notes say?")]}, config)

    return run


def rows(tasks: int, state: int) -> Workload:
    """5 nodes beside 10,000 small dicts."""
    graph = _counting(5 * tasks)
    table = [{"id": n, "name": f"n{n}", "price": n * 1.5} for n in range(10_000 * state)]
    return lambda: graph.invoke({"n": 0, "rows": table}, _CONFIG)


WORKLOADS: dict[str, Callable[[int, int], Workload]] = {
    "chain": chain,
    "fan-out": fan_out,
    "chat": chat,
    "big-value": big_value,
    "agent": agent,
    "next-turn": next_turn,
    "short-turn": functools.partial(next_turn, calls=1),
    "rows": rows,
}
