"""Costs grow in proportion to the work. They are counted in lines run, reads and objects, never in time."""

import asyncio
import contextvars
import gc
import itertools
import sys
import threading
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, StateGraph
from langgraph.graph.message import add_messages
from langgraph.types import Command, interrupt

import otel_agents
from otel_agents import invariant
from otel_agents import invariants as built_in
from otel_agents.invariants import at_most, called, precedes
from tests.growth.apps import THREAD, pay
from tests.support.commands import cli
from tests.support.internals import judge, worker_switches

PACKAGE = str(Path(otel_agents.__file__).parent)
YES = Command(resume="yes")


class State(TypedDict):
    messages: Annotated[list, add_messages]
    tally: dict


def lines_run(work):
    """How many lines of the package it runs on this thread."""
    count = 0

    def on_line(frame, event, argument):
        nonlocal count
        count += 1
        return on_line

    before = sys.gettrace()
    sys.settrace(lambda frame, *_: on_line if frame.f_code.co_filename.startswith(PACKAGE) else None)
    try:
        work()
    finally:
        sys.settrace(before)
    return count


def assert_linear(cost, size):
    """Each further `size` of work adds the same cost. One line for each earlier unit would add `size` squared."""
    cost(2)  # imports and caches
    one, two, three = (cost(size * times) for times in (1, 2, 3))
    assert two > one
    assert (three - two) - (two - one) < size**2 / 2


def loop(steps):
    def work(state):
        otel_agents.observe("load", 1)
        otel_agents.decision("why not", confidence=0.6)
        pay.invoke({"works": True})
        return {"tally": {**state["tally"], "n": state["tally"]["n"] + 1}}

    builder = StateGraph(State).add_node(work).add_node("verify", lambda _: None).add_node("never", lambda _: None)
    builder.add_edge(START, "verify").add_edge("verify", "work")
    builder.add_conditional_edges("work", lambda state: "work" if state["tally"]["n"] < steps else END)
    builder.compile().invoke({"tally": {"n": 0, "fixed": 1}}, THREAD)


def tasks(calls):
    @task
    async def verify():
        pass

    @task
    async def work():
        pass

    @entrypoint()
    async def flow(_):
        await verify()
        for _ in range(calls):
            await work()

    asyncio.run(flow.ainvoke({}))


def of_order(**moment):
    return [
        precedes("verify", "work", **moment),
        precedes("verify", called("pay"), **moment),
        at_most("work", 1000, **moment),
        at_most(called("pay"), 1000, **moment),
        built_in.never_runs("never", **moment),
        built_in.must_run("verify", **moment),
        built_in.no_hazards(**moment),
        invariant(lambda run: run.ran("verify"), **moment),
    ]


EACH = {"every_step": True}
GATES = of_order(before="work", enforce=True)
ON_EVERY_STEP = [
    *of_order(**EACH),
    built_in.conserved(lambda state: state["tally"]["fixed"], **EACH),
    built_in.consistent_view(**EACH),
    invariant(lambda run: len(run.steps) > 0 and run.steps[-1].state["tally"]["fixed"] == 1, **EACH),
]
VIOLATED = [
    at_most(called("pay"), 0, **EACH),
    precedes("work", "verify", **EACH),
    built_in.min_confidence(0.9, "never", **EACH),
]


@pytest.mark.parametrize(
    ("play", "rules", "verdict"),
    [(loop, GATES, "held"), (tasks, GATES, "held"), (loop, ON_EVERY_STEP, "held"), (loop, VIOLATED, "violated")],
    ids=["gates in a loop", "gates on a task", "every step", "violated at every step"],
)
def test_a_check_costs_no_more_in_a_longer_run(traced, play, rules, verdict):
    traced.instrument(*rules)
    stored = {}

    def live(size):
        traced.spans.clear()
        cost = lines_run(lambda: play(size))
        stored[size] = traced.stored()
        return cost

    assert_linear(live, 12)
    assert_linear(lambda size: lines_run(lambda: judge(stored[size], rules)), 12)
    assert {each.verdict for each in judge(stored[36], rules) if each.step > 1 or play is tasks} == {verdict}


@pytest.mark.parametrize("is_shared", [True, False])
def test_an_agent_costs_no_more_in_a_wider_fan_out(traced, is_shared):
    @otel_agents.traceable
    async def lookup(state):
        await asyncio.sleep(0)

    @otel_agents.traceable
    async def agent(state):
        await lookup(state)
        return {**state, "stage": state["stage"] + 1}

    async def item(state):
        await agent(await agent(state))

    async def fan_out(width):
        one = {"item": 0, "stage": 0}
        with otel_agents.pipeline("wide") as wide:
            await asyncio.gather(*(item(one if is_shared else {**one, "item": n}) for n in range(width)))
        runs.append(wide.run)

    runs = []
    assert_linear(lambda width: lines_run(lambda: asyncio.run(fan_out(width))), 20)
    assert len(runs[-1].visits("agent")) == len(traced.stored().visits("lookup")) == 120


class Counting(InMemorySaver):
    reads = blocking_reads = 0

    def get_tuple(self, config):
        self.blocking_reads += 1
        return super().get_tuple(config)

    async def aget_tuple(self, config):
        self.reads += 1
        return super().get_tuple(config)


def chat(turns, look=lambda: None):
    model = GenericFakeChatModel(messages=(AIMessage(f"reply {n}") for n in itertools.count()))

    def reply(state):
        look()
        return {"messages": [model.invoke(state["messages"])]}

    builder = StateGraph(State).add_node("ask", lambda _: {"messages": [HumanMessage(interrupt("?"))]})
    builder.add_node(reply).add_edge(START, "ask").add_edge("ask", "reply").add_edge("reply", "ask")
    graph = builder.compile(Counting())
    graph.invoke({"tally": {"fixed": 1}}, THREAD)
    for _ in range(turns):
        graph.invoke(YES, THREAD)
    return graph


def is_fixed(run):
    return run.state["tally"]["fixed"] == 1


def has_replied_five_times(run):
    return len(run.visits("reply")) == 5


class Limits:
    def __call__(self, run):
        return all(run.state["tally"][key] for key in ("fixed",)) and "reply" in run.pending


ATTRIBUTE = "steps"
CHECKS = {
    "the state": (is_fixed, False),
    "the state, in a helper": (lambda run: is_fixed(run), False),
    "the state, in an object": (Limits(), False),
    "visits": (has_replied_five_times, True),
    "visits, in a helper": (lambda run: has_replied_five_times(run), True),
    "visits, in one of two helpers": (lambda run: (has_replied_five_times if ATTRIBUTE else is_fixed)(run), True),
    "visits, in an inner function": (lambda run: all(len(run.visits(name)) == 5 for name in ["reply"]), True),
    "steps, by a name": (lambda run: len(getattr(run, ATTRIBUTE)) == 11, True),
    "steps, through locals": (lambda run: len(locals()["run"].steps) == 11, True),
}


@pytest.mark.parametrize("name", CHECKS)
def test_an_async_resume_reads_the_history_only_for_a_rule_that_may_want_it(traced, name):
    check, wants_history = CHECKS[name]
    graph = chat(5)
    traced.restart(invariant(check, name="rule", before="reply"), built_in.no_hazards())
    graph.checkpointer.blocking_reads = 0
    asyncio.run(graph.ainvoke(YES, THREAD))
    assert traced.verdicts() == [("rule", "held")]
    assert (graph.checkpointer.reads > 1, graph.checkpointer.blocking_reads) == (wants_history, 0)


class Policy:
    def asked(self):
        return otel_agents.current_run().trajectory.count("ask")


class Desk:
    def __init__(self):
        self.policies = [Policy()]

    @property
    def asked(self):
        return self.policies[0].asked()


DESK, this_run = Desk(), otel_agents.current_run
WAYS_TO_THE_RUN = {
    "directly": lambda: otel_agents.current_run().trajectory.count("ask"),
    "by another name": lambda: this_run().trajectory.count("ask"),
    "through objects": lambda: DESK.asked,
    "through a class": lambda: Policy().asked(),
}


@pytest.mark.parametrize("asked", WAYS_TO_THE_RUN.values(), ids=WAYS_TO_THE_RUN)
def test_an_async_resume_reads_the_history_for_a_node_that_looks_at_the_run(traced, asked):
    seen = []
    graph = chat(2, lambda: seen.append(asked()))
    traced.restart(invariant(is_fixed, before="reply"))
    asyncio.run(graph.ainvoke(YES, THREAD))
    assert seen == [1, 2, 3]


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_workers_that_take_turns_do_not_read_the_whole_thread_each_time(traced, durability):
    traced.instrument(at_most("reply", 12, before="reply", enforce=True))
    graph, workers, reads = chat(0), worker_switches(2), []
    for turn in range(12):
        workers[turn % 2]()
        graph.checkpointer.blocking_reads = 0
        graph.invoke(YES, THREAD, durability=durability)
        reads.append(graph.checkpointer.blocking_reads)
    assert reads[-1] == reads[5]
    with pytest.raises(otel_agents.InvariantViolation, match="13 visits of reply"):
        graph.invoke(YES, THREAD, durability=durability)


def messages_alive():
    gc.collect()
    return sum(
        (isinstance(each, dict) and dict.get(each, "role") == "user") or type(each) is HumanMessage
        for each in gc.get_objects()
    )


@pytest.mark.parametrize("is_fresh", [False, True])
def test_a_paused_chat_holds_each_message_only_a_few_times(traced, is_fresh):
    before, gate = messages_alive(), precedes("ask", "reply", before="reply", enforce=True)
    traced.instrument(*([] if is_fresh else [gate]))
    graph = chat(30)
    traced.instrument(gate)
    graph.invoke(YES, THREAD)
    assert messages_alive() - before < 10 * 30


def test_a_resume_does_not_go_through_the_earlier_ones(traced):
    builder = StateGraph(State).add_node("verify", lambda _: interrupt("?") and None)
    builder.add_node("work", lambda _: pay.invoke({"works": True}) and None).add_node("never", lambda _: None)
    builder.add_edge(START, "verify").add_edge("verify", "work").add_edge("work", "verify")
    graph = builder.compile(InMemorySaver())
    traced.instrument(*GATES)
    graph.invoke({}, THREAD)
    costs = [lines_run(lambda: graph.invoke(YES, THREAD)) for _ in range(20)]
    assert costs[19] - costs[4] < 15


def test_check_reads_each_run_of_a_long_chat_once(tmp_path):
    builder = StateGraph(State).add_node("ask", lambda _: interrupt("?") and None)
    graph = builder.add_edge(START, "ask").add_edge("ask", "ask").compile(InMemorySaver())
    (rules := tmp_path / "few_turns.py").write_text(
        "from otel_agents.invariants import at_most\nrule = at_most('ask', 10_000, every_step=True)\n"
    )
    otel_agents.instrument()
    graph.invoke({}, THREAD)

    def cost(turns):
        while len(made) < turns:
            made.append(graph.invoke(YES, THREAD))
        otel_agents.flush()
        return lines_run(lambda: cli("check", "--invariants", rules))

    made = []
    assert_linear(cost, 20)


def test_the_calls_of_a_job_that_outlived_its_node_still_count(traced):
    go, began, jobs = threading.Event(), threading.Event(), []

    def late(_):
        began.set()
        go.wait(10)
        pay.invoke({"works": True})

    inner = StateGraph(State).add_node(late).add_edge(START, "late").compile(checkpointer=False)

    def start(_):
        jobs.append(threading.Thread(target=contextvars.copy_context().run, args=(inner.invoke, {})))
        jobs[0].start()
        began.wait(10)

    def finish(_):
        go.set()
        jobs[0].join()

    nodes = [("start", start), ("idle", lambda _: None), ("ask", lambda _: interrupt("?") and None)]
    nodes += [("wait", lambda _: None), ("finish", finish)]
    graph = StateGraph(State).add_sequence(nodes).add_edge(START, "start").compile(InMemorySaver())
    traced.instrument(built_in.never_runs(called("pay"), every_step=True, name="unpaid"))
    graph.invoke({}, THREAD)
    graph.invoke(YES, THREAD)
    assert traced.verdicts()[-2:] == [("unpaid", "held"), ("unpaid", "violated")]
