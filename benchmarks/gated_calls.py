"""What a gate adds to the CPU time of a traced call, and whether that grows with the number of earlier calls.

    python benchmarks/gated_calls.py [SHAPE ...] [--most N]

Each contender has a process of its own, which is held in the middle of a request. Once all have made the same number of
calls, they take turns to make ten more. A figure is the median over rounds of the ratio to the contender with no rule.
"""

import argparse
import contextlib
import itertools
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, TypedDict

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, StateGraph
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from overhead import table

import otel_agents
from otel_agents.invariants import Invariant, at_most, budget, called, precedes

SIZES = (10, 100, 1_000, 10_000)
BATCH, ROUNDS = 10, 31
MOST_BYTES, MOST_SECONDS = 3 * 2**30, 300
PLAIN, SAVED = "no rule", "no rule, with a checkpointer"
PAY, PLENTY = called("pay"), 10**9


def small(run: otel_agents.Run) -> bool:
    return run.call.arguments["amount"] <= 100


def reads_all(run: otel_agents.Run) -> bool:
    # Only the timed calls read the others, or it would take minutes to get to the last of them.
    return not run.call.arguments["timed"] or sum(call.name == "pay" for call in run.tool_calls) < PLENTY


#: Each with its rule, and the contender that it is compared with.
CONTENDERS: dict[str, tuple[Invariant | None, str]] = {
    PLAIN: (None, PLAIN),
    "reads `run.call`": (otel_agents.invariant(small, before=PAY, enforce=True), PLAIN),
    "`at_most`": (at_most(PAY, PLENTY, enforce=True), PLAIN),
    "`precedes`": (precedes(called("verify"), PAY, enforce=True), PLAIN),
    "`budget`": (budget(tokens=PLENTY, tool_calls=PLENTY, seconds=PLENTY, enforce=True), PLAIN),
    "reads `run.tool_calls`": (otel_agents.invariant(reads_all, before=PAY, enforce=True), PLAIN),
    SAVED: (None, SAVED),
    '`"ask"`, never asking': (otel_agents.invariant(small, before=PAY, enforce=True, on_violation="ask"), SAVED),
    '`at_most`, `within="thread"`': (at_most(PAY, PLENTY, within="thread", enforce=True), SAVED),
}
#: Where the calls are made, with the contenders that are of interest there and the most earlier calls.
SHAPES = {
    "node": (list(CONTENDERS), SIZES[-1]),
    "steps": (list(CONTENDERS), SIZES[-1]),
    "sub-agents": (list(CONTENDERS), SIZES[-1]),
    "models": ([PLAIN, "`budget`"], SIZES[-1]),
    "turns": (list(CONTENDERS)[-3:], 1_000),
}


class Count(TypedDict):
    n: int


@tool
def verify() -> str:
    """Check the customer."""
    return "verified"


@tool
def pay(amount: int, timed: bool) -> str:
    """Pay."""
    return "paid"


def looping(node: Callable[[], object], *, again: bool = True) -> Any:
    """Its state is one number, so that the graph's own cost for each step is flat."""

    def work(state: Count) -> Count:
        node()
        return {"n": state["n"] + 1}

    return StateGraph(Count).add_node(work).add_edge(START, "work").add_edge("work", "work" if again else END)


def batches() -> Iterator[bool]:
    """Says for each call whether it is timed. Reads "CALLS TIMED" lines, and answers each with its CPU time."""
    for line in sys.stdin:
        calls, timed = map(int, line.split())
        start = time.process_time()
        yield from itertools.repeat(bool(timed), calls)
        print((time.process_time() - start) / calls, flush=True)
    os._exit(0)  # the request has no end


def work(shape: str, name: str) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (MOST_SECONDS, MOST_SECONDS))
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
    rule, baseline = CONTENDERS[name]
    providers = {"tracer_provider": TracerProvider(), "meter_provider": MeterProvider([InMemoryMetricReader()])}
    otel_agents.instrument(**providers, invariants=[rule] if rule else [], strict=True)
    usage = {"input_tokens": 9, "output_tokens": 1, "total_tokens": 10}
    model = GenericFakeChatModel(messages=(AIMessage("Yes.", usage_metadata=usage) for _ in itertools.count()))
    numbered = enumerate(batches())

    def call() -> None:
        number, timed = next(numbered)
        if shape == "models":
            model.invoke("Well?")
        elif number == 0:
            verify.invoke({})
        else:
            pay.invoke({"type": "tool_call", "name": "pay", "args": {"amount": 1, "timed": timed}, "id": str(number)})

    def calls(count: int) -> None:
        for _ in range(count):
            call()

    helper = looping(lambda: calls(BATCH), again=False)
    sub_agent = helper.compile()
    builder = {
        "node": looping(lambda: calls(PLENTY)),
        "sub-agents": looping(lambda: sub_agent.invoke({"n": 0})),
        "turns": helper,
    }.get(shape) or looping(call)
    saver = InMemorySaver() if baseline == SAVED else None
    graph, options = builder.compile(saver), {"durability": "sync"} if saver else {}
    while True:
        graph.invoke({"n": 0}, {"configurable": {"thread_id": "1"}, "recursion_limit": PLENTY}, **options)


def measure(shape: str, names: list[str], sizes: list[int]) -> Iterator[dict[str, list[float]]]:
    """For each size, the seconds for one call in each round."""
    with contextlib.ExitStack() as stack:
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [sys.executable, __file__, shape, "--worker"]
        workers = {name: stack.enter_context(subprocess.Popen([*command, name], **pipes)) for name in names}

        def ask(name: str, calls: int, *, timed: bool) -> float:
            print(calls, int(timed), file=workers[name].stdin, flush=True)
            return float(workers[name].stdout.readline() or sys.exit(f"{name} failed, or reached a cap, in {shape}"))

        made = 0
        for size in sizes:
            for name in names if size > made else ():
                ask(name, size - made, timed=False)
            # The smallest size has fewer rounds, so as to end where the next one begins.
            rounds = [{name: ask(name, BATCH, timed=True) for name in names} for _ in range(min(ROUNDS, size - 1))]
            made = size + BATCH * len(rounds)
            yield {name: [each[name] for each in rounds] for name in names}


def cell(rounds: dict[str, list[float]], name: str) -> str:
    rule, baseline = CONTENDERS[name]
    if rule is None:
        return f"{statistics.median(rounds[name]) * 1000:.2f} ms"
    return f"{statistics.median(own / bare for own, bare in zip(rounds[name], rounds[baseline], strict=True)):.2f}x"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shapes", nargs="*", help=f"any of {', '.join(SHAPES)}; by default all")
    parser.add_argument("--most", type=int, default=SIZES[-1], help="leave out the sizes above this")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if unknown := set(given.shapes) - set(SHAPES):
        parser.error(f"there is no shape {min(unknown)!r}")
    if given.worker:
        work(given.shapes[0], given.worker)
    if hasattr(os, "sched_setaffinity"):  # cores differ in speed, by what else runs on them
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    for shape in given.shapes or SHAPES:
        names, most = SHAPES[shape]
        sizes = [size for size in SIZES if size <= min(most, given.most)]
        found = list(measure(shape, names, sizes))
        rows = ([name, *(cell(rounds, name) for rounds in found)] for name in names)
        table([shape, *(f"{size:,}" for size in sizes)], rows)
