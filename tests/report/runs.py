"""Runs of every shape that the page must show. Each function makes one, and returns the arguments that name it."""

import contextlib
from pathlib import Path

from langchain.agents import create_agent
from langchain_core.tools import ToolException, tool
from langgraph.graph import START
from langgraph.types import RetryPolicy, Send

import otel_agents
from otel_agents.invariants import grounded
from tests.gates.support import HELLO, Desk, delegating, prebuilt
from tests.on_call.support import listed, play_desk
from tests.provenance.support import TRUE, agent, reader, run_of
from tests.reading.support import recording
from tests.support.agents import Scripted
from tests.support.commands import cli
from tests.support.examples import FIBER_CUT_SCENARIOS, WRITER_SCENARIOS
from tests.support.graphs import builder, chain, logs, writes
from tests.support.otlp import save, spans_of, with_spans
from tests.support.waiting import eventually

MARKUP = "</script><img src=x onerror=\"document.title='run'\"><!--{{ 1 + 1 }}"
LAST = ("last",)


def html_of(run=LAST):
    assert otel_agents.flush()
    return cli("report", *run, "-o", "-").out


def scenario(chosen):
    with recording(invariants=chosen.invariants):
        chosen.play()
    return LAST


def overcommit():
    return scenario(FIBER_CUT_SCENARIOS["overcommit"])


def writer():
    return scenario(WRITER_SCENARIOS["invented"])


def wide():
    def work(sent):
        otel_agents.decision("scored it", choice="keep", confidence=0.3 if sent["item"] == 77 else 0.9)
        return {"log": [sent["item"]]}

    otel_agents.instrument(invariants=[otel_agents.invariant(lambda run: len(run.state["log"]) < 99, name="few")])
    graph = builder([(START, "plan")], plan=writes(n=100), work=work)
    graph.add_conditional_edges("plan", lambda state: [Send("work", {"item": k}) for k in range(state["n"])])
    graph.compile(name="wide").invoke({})
    return LAST


def long(steps=300):
    turn = otel_agents.traceable(lambda state: state["log"].append(f"entry {len(state['log'])}"), name="turn")
    with otel_agents.pipeline("long"):
        state = {"log": []}
        for _ in range(steps):
            turn(state)
    return LAST


def subgraph():
    inner = chain(
        name="team", draft=writes(value=("a", 2**70 + 1)), edit=writes(value={"__proto__": 1, "2": 0, "1": 0})
    )
    chain(name="outer", brief=logs("brief"), team=inner, publish=writes(n=2)).invoke({"n": 1})
    return LAST


def incomplete():
    scenario(FIBER_CUT_SCENARIOS["overwrite"])
    document = cli("export").json
    kept = [span for span in spans_of(document) if span["name"] != "node dal"]
    return "last", "--from", save(Path("incomplete.json"), with_spans(document, kept))


def markup():
    def decides(state):
        otel_agents.decision(MARKUP, choice=MARKUP, rejected={MARKUP: MARKUP})
        otel_agents.source(MARKUP, MARKUP, rejected=MARKUP)
        return {**state, MARKUP: [MARKUP, "\ud800 中文"]}

    rule = otel_agents.invariant(lambda run: otel_agents.Violation(run.state[MARKUP][0]), name=MARKUP, severity=MARKUP)
    otel_agents.instrument(invariants=[rule])
    with otel_agents.pipeline(MARKUP, thread_id=MARKUP):
        otel_agents.traceable(decides, name=MARKUP)({"text": MARKUP, "password": "hunter2hunter2"})
    return LAST


def failures():
    """A tool fails and is handled, eleven Sends fail once and recover, and the twelfth ends the run."""

    @tool
    def look() -> str:
        """Look the order up."""
        raise ToolException("the catalogue is down")

    def work(sent):
        tried.append(sent["n"])
        if sent["n"] == 11:
            eventually(lambda: len(tried) == 23)
            raise KeyError("no such account")
        if tried.count(sent["n"]) == 1:
            raise ConnectionError("try again")

    look.handle_tool_error, tried = True, []
    retry = {"retry_policy": RetryPolicy(initial_interval=0, jitter=False, retry_on=ConnectionError)}
    graph = builder([(START, "plan")], plan=lambda state: {"value": look.invoke({})}, work=(work, retry))
    graph.add_conditional_edges("plan", lambda state: [Send("work", {"n": n}) for n in range(12)])
    with contextlib.suppress(KeyError):
        graph.compile(name="failures").invoke({}, {"max_concurrency": 12})
    return LAST


def overwrites(count=12):
    """Sends of one node overwrite each other, and the first also writes a long text that breaks a rule."""

    def work(sent):
        return {"metrics": {"k": f"v{sent['n']}"}, "log": ["fine" if sent["n"] else f"{'word ' * 300}guilty"]}

    otel_agents.instrument(invariants=[otel_agents.invariant(lambda run: len(run.state["log"][0]) < 9, name="brief")])
    graph = builder([], work=work)
    graph.add_conditional_edges(START, lambda state: [Send("work", {"n": n}) for n in range(count)])
    graph.compile(name="overwrites").invoke({})
    return LAST


def invention():
    otel_agents.instrument(invariants=[grounded("draft")])
    draft = f"{TRUE} Returns cost $977."
    run_of(reader({"report": TRUE}), agent("writer", draft=draft), agent("editor", draft=f"{draft} Thanks."))
    return LAST


def long_through_a_sub_agent():
    lead = Scripted(turns=[["delegate"]] * 30)
    create_agent(lead, [delegating(prebuilt(Desk().tools, [["verify"]]))]).invoke(HELLO)
    return LAST


def conversation():
    play_desk(text=MARKUP, thread_id=MARKUP)
    return (listed()[1]["run_id"],)


ALL = (overcommit, writer, wide, long, subgraph, incomplete, markup, failures, overwrites, invention, conversation)
