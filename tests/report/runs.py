"""Runs of every shape that the page must show."""

from langgraph.graph import START
from langgraph.types import Send

import otel_agents
from otel_agents._examples.fiber_cut.scenarios import SCENARIOS as FIBER_CUT
from otel_agents._examples.writer.scenarios import SCENARIOS as WRITER
from tests.support.graphs import builder, chain, logs, writes

MARKUP = "</script><img src=x onerror=\"document.title='run'\"><!--{{ 1 + 1 }}"


def scenario(traced, chosen):
    traced.instrument(*chosen.invariants)
    chosen.play()
    return traced.stored()._record


def overcommit(traced):
    return scenario(traced, FIBER_CUT["overcommit"])


def writer(traced):
    return scenario(traced, WRITER["invented"])


def wide(traced):
    def work(sent):
        otel_agents.decision("scored it", choice="keep", confidence=0.3 if sent["item"] == 77 else 0.9)
        return {"log": [sent["item"]]}

    traced.instrument(otel_agents.invariant(lambda run: len(run.state["log"]) < 99, name="few"))
    graph = builder([(START, "plan")], plan=writes(n=100), work=work)
    graph.add_conditional_edges("plan", lambda state: [Send("work", {"item": k}) for k in range(state["n"])])
    graph.compile(name="wide").invoke({})
    return traced.stored()._record


def long(traced, steps=300):
    turn = otel_agents.traceable(lambda state: state["log"].append(f"entry {len(state['log'])}"), name="turn")
    with otel_agents.pipeline("long"):
        state = {"log": []}
        for _ in range(steps):
            turn(state)
    return traced.stored()._record


def subgraph(traced):
    inner = chain(
        name="team", draft=writes(value=("a", 2**70 + 1)), edit=writes(value={"__proto__": 1, "2": 0, "1": 0})
    )
    chain(name="outer", brief=logs("brief"), team=inner, publish=writes(n=2)).invoke({"n": 1})
    return traced.stored()._record


def incomplete(traced):
    scenario(traced, FIBER_CUT["overwrite"])
    return traced.stored_runs([span for span in traced.spans if span.name != "node dal"])[0]._record


def markup(traced):
    def agent(state):
        otel_agents.decision(MARKUP, choice=MARKUP, rejected={MARKUP: MARKUP})
        otel_agents.source(MARKUP, MARKUP, rejected=MARKUP)
        return {**state, MARKUP: [MARKUP, "\ud800 中文"]}

    rule = otel_agents.invariant(lambda run: otel_agents.Violation(run.state[MARKUP][0]), name=MARKUP, severity=MARKUP)
    traced.instrument(rule)
    with otel_agents.pipeline(MARKUP, thread_id=MARKUP):
        otel_agents.traceable(agent, name=MARKUP)({"text": MARKUP, "password": "hunter2hunter2"})
    return traced.stored()._record


ALL = (overcommit, writer, wide, long, subgraph, incomplete, markup)
