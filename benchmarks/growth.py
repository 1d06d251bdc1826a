"""Whether a cost stays in proportion to the size of the work: each case at its usual size, and at ten times that.

    python benchmarks/growth.py [WORD ...]

A cost is CPU time or memory for one unit of work, such as a step. Growth is that cost at ten times the size over the
cost at the usual size, so 1.0 is linear. Where LangGraph's own cost for a unit grows too, a case has a baseline, and
growth compares the ratios to it. Each case has a process of its own, with 3 GB and 90 s of CPU.
"""

import argparse
import asyncio
import contextlib
import functools
import gc
import io
import itertools
import json
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypedDict
from unittest import mock

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, StateGraph
from langgraph.graph.message import add_messages
from langgraph.types import Command, interrupt
from opentelemetry.sdk.trace import TracerProvider
from overhead import table

import otel_agents
from otel_agents import invariants as built_in
from otel_agents._recording.session import sessions
from otel_agents.invariants import Invariant, at_most, called, precedes

MOST_BYTES, MOST_SECONDS = 3 * 2**30, 90
PLENTY, TEXT = 10**9, "lorem ipsum " * 84
THREAD: Any = {"configurable": {"thread_id": "1"}, "recursion_limit": PLENTY}
EACH: Any = {"every_step": True}


def gates(node: str) -> list[Invariant]:
    gate: Any = {"before": node, "enforce": True}
    return [
        at_most(node, PLENTY, **gate),
        built_in.must_run("verify", **gate),
        built_in.never_runs("escalate", **gate),
        built_in.no_hazards(**gate),
        otel_agents.invariant(lambda run: run.ran("verify"), **gate),
    ]


RULES: dict[str, list[Invariant]] = {
    "no rule": [],
    "a rule on the state": [otel_agents.invariant(lambda run: run.state["tally"]["fixed"] == 1, before="work")],
    "a `precedes` gate": [precedes("verify", "work", before="work", enforce=True)],
    "five other gates": gates("work"),
    "gates on a tool, before its node": [
        precedes("verify", called("pay"), before="work", enforce=True),
        at_most(called("pay"), PLENTY, before="work", enforce=True),
    ],
    "your rules on every step": [
        otel_agents.invariant(lambda run: run.state["tally"]["n"] >= 0, **EACH),
        otel_agents.invariant(lambda run: len(run.steps) < PLENTY and run.steps[-1].committed, **EACH),
    ],
    "built-in rules on every step": [
        built_in.no_hazards(**EACH),
        at_most("work", PLENTY, **EACH),
        precedes("verify", "work", **EACH),
        built_in.never_runs("escalate", **EACH),
        built_in.must_run("verify", **EACH),
        built_in.conserved(lambda state: state["tally"]["fixed"], **EACH),
        built_in.consistent_view(**EACH),
        built_in.min_confidence(0.5, "escalate", **EACH),
    ],
    "violated rules on every step": [
        at_most(called("pay"), 1, **EACH),
        precedes("work", "verify", **EACH),
        built_in.min_confidence(0.95, "escalate", **EACH),
    ],
    '`within="thread"`': [at_most(called("pay"), PLENTY, within="thread", enforce=True)],
}


class State(TypedDict):
    messages: Annotated[list[Any], add_messages]
    tally: dict[str, int]


OPENING: Any = {"tally": {"n": 0, "fixed": 1}}


@tool
def pay() -> str:
    """Pay."""
    return "paid"


@contextlib.contextmanager
def tracing(rules: str | None) -> Iterator[None]:
    """Spans are made and dropped. None is no tracing."""
    if rules:
        otel_agents.instrument(tracer_provider=TracerProvider(), invariants=RULES[rules], strict=True)
    yield
    otel_agents.uninstrument()


def seconds(work: Callable[[], object]) -> float:
    gc.collect()
    gc.disable()  # a full collection would fall only on the larger size
    start = time.process_time()
    work()
    gc.enable()
    return time.process_time() - start


def run_loop(steps: int) -> None:
    def work(state: State) -> Any:
        otel_agents.observe("load", 1)
        otel_agents.decision("fine", confidence=0.9)
        pay.invoke({})
        return {"tally": {**state["tally"], "n": state["tally"]["n"] + 1}}

    builder = StateGraph(State).add_node(work).add_node("verify", lambda _: None).add_node("escalate", lambda _: None)
    builder.add_edge(START, "verify").add_edge("verify", "work")
    builder.add_conditional_edges("work", lambda state: "work" if state["tally"]["n"] < steps else END)
    builder.compile().invoke(OPENING, THREAD)


def run_tasks(calls: int) -> None:
    verify, work = task(name="verify")(lambda: None), task(name="work")(lambda: None)

    @entrypoint()
    def flow(_: object) -> None:
        verify().result()
        for _ in range(calls):
            work().result()

    flow.invoke({})


def per_unit(run: Callable[[int], None], size: int, rules: str | None) -> float:
    with tracing(rules):
        return min(seconds(lambda: run(size)) for _ in range(3 if size < 1000 else 1)) / size


def chat(turns: int, *, with_model: bool = False) -> Any:
    """A thread that is paused after so many turns."""
    model = GenericFakeChatModel(messages=(AIMessage(TEXT) for _ in itertools.count()))

    def reply(state: State) -> Any:
        return {"messages": [model.invoke(state["messages"]) if with_model else AIMessage(TEXT)]}

    builder = StateGraph(State).add_node("verify", lambda _: {"messages": [HumanMessage(interrupt("?"))]})
    builder.add_node("work", reply).add_edge(START, "verify").add_edge("verify", "work").add_edge("work", "verify")
    graph = builder.compile(InMemorySaver())
    graph.invoke(OPENING, THREAD)
    for _ in range(turns):
        graph.invoke(Command(resume=TEXT), THREAD)
    return graph


def paused_bytes(turns: int, rules: str | None, *, with_model: bool = False) -> float:
    """The objects that go when tracing is switched off. Watching each allocation would take ten times as long."""

    def held() -> int:
        gc.collect()
        tracked = gc.get_objects()
        found = {id(each): each for each in itertools.chain(tracked, gc.get_referents(*tracked))}
        plain = [each for each in found.values() if type(each) in (dict, tuple) and not gc.is_tracked(each)]
        found.update((id(each), each) for each in gc.get_referents(*plain))
        return sum(map(sys.getsizeof, found.values()))

    with tracing(rules):
        graph = chat(turns, with_model=with_model)
        before = held()
    after = held()
    del graph
    return (before - after) / turns


untraced_chat = functools.cache(chat)


def by_another_worker(graph: Any) -> None:
    """One turn that this process does not see."""
    with mock.patch.object(sessions, "process", None):
        graph.invoke(Command(resume=TEXT), THREAD)


def resume(turns: int, rules: str | None, *, is_async: bool, is_fresh: bool, by_turns: bool = False) -> float:
    def once() -> float:
        if is_async:
            return seconds(lambda: asyncio.run(graph.ainvoke(Command(resume=TEXT), THREAD)))
        return seconds(lambda: graph.invoke(Command(resume=TEXT), THREAD))

    def afresh() -> float:
        with tracing(rules):
            return once()

    if is_fresh:
        graph = untraced_chat(turns)
        return min(afresh() for _ in range(2))
    with tracing(rules):
        graph = chat(turns)
        times = []
        for _ in range(5):
            if by_turns:
                by_another_worker(graph)
            times.append(once())
        return statistics.median(times)


def check(run: Callable[[int], object], size: int, rules: str | None, *, memory: bool = False) -> float:
    """`otel-agents check` on all the runs, without the start of its process."""
    from otel_agents._cli.main import build_app

    def command() -> None:
        with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
            build_app(["check"])(
                ["check", "--invariants", str(file), "--from", str(store), "--limit", str(size + 1), "--json"]
            )
        assert json.loads(printed.getvalue())["verdict"] in ("held", "violated"), printed.getvalue()[:2000]

    with tempfile.TemporaryDirectory() as folder:
        store, file = Path(folder, "store"), Path(folder, f"rules_{size}.py")
        file.write_text(f"from __main__ import RULES\nINVARIANTS = RULES[{rules!r}]\n")
        otel_agents.instrument(store=store)
        run(size)
        otel_agents.uninstrument()
        if not memory:
            return min(seconds(command) for _ in range(3 if size < 200 else 1)) / size
        command()  # its imports are not part of the peak
        tracemalloc.start()
        command()
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak / size


def run_fan_out(agents: int, *, shared: bool, stages: int = 1) -> None:
    delays = random.Random(0)

    @otel_agents.traceable
    async def agent(state: dict[str, int]) -> dict[str, int]:
        await asyncio.sleep(delays.random() / 100)
        return {**state, "stage": state["stage"] + 1}

    async def item(state: dict[str, int]) -> None:
        for _ in range(stages):
            state = await agent(state)

    async def main() -> None:
        one = {"item": 0, "stage": 0}
        with otel_agents.pipeline("fan-out"):
            await asyncio.gather(*(item(one if shared else {"item": n, "stage": 0}) for n in range(agents)))

    asyncio.run(main())


def thread_turn(turns: int, rules: str | None) -> float:
    builder = StateGraph(State).add_node("work", lambda _: pay.invoke({}) and None).add_edge(START, "work")
    graph = builder.compile(InMemorySaver())
    with tracing(rules):
        for _ in range(turns):
            graph.invoke(OPENING, THREAD)
        return statistics.median(seconds(lambda: graph.invoke(OPENING, THREAD)) for _ in range(9))


class Case(NamedTuple):
    unit: str
    size: int
    #: Takes the size and the name of the rules.
    cost: Callable[[int, str | None], float]
    rules: str
    #: "untraced", or the name of other rules.
    baseline: str = ""
    is_memory: bool = False


def cases() -> Iterator[tuple[str, Case]]:
    of = functools.partial
    on_state, gate = "a rule on the state", "a `precedes` gate"
    yield "chat: paused runs", Case("turn", 20, paused_bytes, on_state, is_memory=True)
    yield "chat with a model: paused runs", Case("turn", 20, of(paused_bytes, with_model=True), gate, is_memory=True)
    for rules, is_fresh, is_async in itertools.product((on_state, gate), (False, True), (False, True)):
        name = f"chat: {'async' if is_async else 'sync'} resume, {'fresh' if is_fresh else 'same'} process"
        yield name, Case("turn", 20, of(resume, is_async=is_async, is_fresh=is_fresh), rules, "no rule")
    by_turns = of(resume, is_async=False, is_fresh=False, by_turns=True)
    yield "chat: sync resume, two workers by turns", Case("turn", 20, by_turns, gate, "no rule")
    for rules in (on_state, gate):
        yield "chat: `check`", Case("run", 20, of(check, chat), rules)
    yield "chat: `check`, peak", Case("run", 20, of(check, chat, memory=True), gate, is_memory=True)
    for rules in list(RULES)[2:-1]:
        yield "loop", Case("step", 200, of(per_unit, run_loop), rules, "no rule")
        yield "loop: `check`", Case("step", 200, of(check, run_loop), rules)
    for rules in (gate, "five other gates"):
        yield "`@task`", Case("call", 200, of(per_unit, run_tasks), rules, "no rule")
        yield "`@task`: `check`", Case("call", 200, of(check, run_tasks), rules)
    for name, shape in {
        "one state": of(run_fan_out, shared=True),
        "a state each": of(run_fan_out, shared=False),
        "two agents for each state": of(run_fan_out, shared=False, stages=2),
    }.items():
        yield f"pipeline fan-out: {name}", Case("item", 200, of(per_unit, shape), "no rule")
    yield "turns of a thread", Case("turn", 20, thread_turn, '`within="thread"`', "no rule")


def cells(case: Case) -> list[str]:
    """For the usual size, for ten times that, and the growth."""
    texts, figures = [], []
    for size in (case.size, 10 * case.size):
        cost = case.cost(size, case.rules)
        text = f"{cost / 1000:,.1f} kB" if case.is_memory else f"{cost * 1000:,.2f} ms"
        figures.append(cost / case.cost(size, case.baseline) if case.baseline else cost)
        texts.append(f"{text} ({figures[-1]:.2f}x)" if case.baseline else text)
    return [*texts, f"{figures[1] / figures[0]:.1f}"]


def rows(words: list[str]) -> Iterator[list[str]]:
    for number, (name, case) in enumerate(cases()):
        if not words or any(word in f"{name} {case.rules}" for word in words):
            done = subprocess.run([sys.executable, __file__, "--worker", str(number)], stdout=subprocess.PIPE)
            found = json.loads(done.stdout) if done.returncode == 0 else ["failed, or reached a cap", "", ""]
            yield [name, case.rules, f"{case.size} {case.unit}s", *found]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", help="only the cases whose name or rules hold one of these")
    parser.add_argument("--worker", type=int, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.worker is None:
        table(["Case", "Rules", "Usual size", "Cost of one (to no rule)", "At ten times", "Growth"], rows(given.words))
    else:
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
        resource.setrlimit(resource.RLIMIT_CPU, (MOST_SECONDS, MOST_SECONDS))
        os.environ["OTEL_AGENTS_PROGRESS_AFTER"] = "3600"
        print(json.dumps(cells(list(cases())[given.worker][1])))
