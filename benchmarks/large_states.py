"""What a long thread takes in the store and over OTLP, and how long a large state holds the event loop.

python benchmarks/large_states.py
"""

import asyncio
import dataclasses
import operator
import os
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langchain_core.messages import HumanMessage
from langgraph.graph import START, StateGraph
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from overhead import table
from pydantic import BaseModel
from workloads import make_agent, text

import otel_agents

TURNS = (100, 1000)
ROWS = 100_000


def talk(size_so_far: Callable[[], int]) -> list[str]:
    """The chat is passed in, since a checkpointer in memory would take gigabytes."""
    agent, messages, sizes = make_agent(calls=0), [], []
    for turn in range(1, TURNS[-1] + 1):
        given = {"messages": [*messages, HumanMessage(text(1000, turn))]}
        messages = agent.invoke(given, {"configurable": {"thread_id": "t"}})["messages"]
        if turn % 10 == 0:
            size = size_so_far()
            sizes += [size] if turn in TURNS else []
    otel_agents.uninstrument()
    return [*(f"{size / 1e6:.2f} MB" for size in sizes), f"{sizes[-1] / sizes[0]:.1f}"]


def in_the_store(folder: str) -> list[str]:
    otel_agents.instrument(store=folder)
    return talk(lambda: otel_agents.flush() and sum(file.stat().st_size for file in Path(folder).iterdir()))


def over_otlp(full_state_every: int) -> list[str]:
    provider, exporter, sizes = TracerProvider(), InMemorySpanExporter(), list[int]()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    otel_agents.instrument(tracer_provider=provider, full_state_every=full_state_every)

    def sent() -> int:
        sizes.append(encode_spans(exporter.get_finished_spans()).ByteSize())
        exporter.clear()
        return sum(sizes)

    return talk(sent)


class Rows(TypedDict):
    rows: Any
    merged: Annotated[list[Any], operator.add]


@dataclasses.dataclass
class Row:
    id: int
    tags: list[str]


class Model(BaseModel):
    id: int
    tags: list[str]


async def longest_block(given: dict[str, Any], written: dict[str, Any], name: str = "no rule") -> str:
    """By the clock, so that waiting for another thread counts."""

    async def node(state: Rows) -> Any:
        return written

    graph: Any = StateGraph(Rows).add_node("first", node).add_edge(START, "first").compile(name=name)
    run, longest = asyncio.create_task(graph.ainvoke(given)), 0.0
    while not run.done():
        start = time.perf_counter()
        await asyncio.sleep(0.001)
        longest = max(longest, time.perf_counter() - start)
    run.result()
    return f"{longest * 1000:.0f} ms"


def blocks(make: Callable[[int], Any]) -> list[str]:
    rows = list(map(make, range(ROWS)))
    ways = (({"rows": rows}, {}), ({}, {"rows": rows}), ({}, {"merged": rows}), ({"rows": rows}, {}, "gated"))
    return [asyncio.run(longest_block(*way)) for way in ways]


def main(folder: str) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30, 3 * 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (900, 900))
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
    gate = otel_agents.invariant(
        lambda run: len(run.state["rows"]) == ROWS, name="whole", graph="gated", before="first", enforce=True
    )
    otel_agents.instrument(store=f"{folder}/rows", invariants=[gate])
    dicts = blocks(lambda n: {"id": n, "name": f"n{n}", "tags": ["a", "b"], "price": n * 1.5})
    rows = [["dicts", *dicts], ["dataclasses", *blocks(lambda n: Row(n, ["a", "b"]))]]
    rows += [["tuples", *blocks(lambda n: (n, f"n{n}", n * 1.5))]]
    rows += [["pydantic models", *blocks(lambda n: Model(id=n, tags=["a", "b"]))]]
    table([f"{ROWS:,} rows", "In the input", "Written by a node", "Merged by a reducer", "Read by a gate"], rows)
    otel_agents.uninstrument()
    rows = [["The local store", *in_the_store(f"{folder}/chat")]]
    rows += [["OTLP", *over_otlp(1)], ["OTLP, `full_state_every=50`", *over_otlp(50)]]
    table(["Where", *(f"{turns:,} turns" for turns in TURNS), "Ratio"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
