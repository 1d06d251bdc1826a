"""Runs commands in this process, and makes traces for them to read."""

import contextlib
import io
import json
import sys
from unittest import mock

from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START
from langgraph.types import Command, Send, interrupt
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

import otel_agents
from otel_agents._cli.main import main
from otel_agents._storage.otlp_json import to_lines
from tests.support.graphs import builder, chain, logs, thread
from tests.support.result import Result

FIBER_CUT_RULES = "otel_agents._examples.fiber_cut.invariants"


def cli(*arguments, expect=0):
    """`expect` is the exit code, or None for any."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with (
        mock.patch.object(sys, "argv", ["otel-agents", *map(str, arguments)]),
        mock.patch.object(sys, "excepthook", sys.excepthook),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            result = Result(stop.code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())
    assert expect in (None, result.code), result
    return result


def refused(*arguments):
    """The message of a command that must exit with 2."""
    return cli(*arguments, expect=2).err


@contextlib.contextmanager
def recording(**settings):
    """What runs inside is in the local store afterwards."""
    otel_agents.instrument(**settings)
    yield
    assert otel_agents.flush()
    otel_agents.uninstrument()


def play(*scenarios):
    """Runs these scenarios of the fiber-cut example, with no rule in force."""
    from otel_agents._examples.fiber_cut.scenarios import SCENARIOS

    for name in scenarios:
        SCENARIOS[name].play()


def as_document(spans):
    """SDK spans as an OTLP JSON document."""
    (line,) = to_lines([TracesData.FromString(encode_spans(spans).SerializeToString())])
    return json.loads(line)


def spans_of(document):
    return [span for batch in document["resourceSpans"] for scope in batch["scopeSpans"] for span in scope["spans"]]


def with_spans(document, spans):
    batch = document["resourceSpans"][0]
    return {"resourceSpans": [{**batch, "scopeSpans": [{**batch["scopeSpans"][0], "spans": spans}]}]}


def save(path, *documents):
    path.write_text("".join(json.dumps(document) + "\n" for document in documents))
    return path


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
