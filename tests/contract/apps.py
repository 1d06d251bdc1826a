"""Small apps whose whole traces are kept as snapshots. They use the public API only.

Each takes `instrument`, which calls `otel_agents.instrument` with the test's providers and returns the tracer provider.
"""

import asyncio
import dataclasses
import enum
import operator
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, RetryPolicy, Send, interrupt
from pydantic import BaseModel, SecretStr

import otel_agents
from otel_agents import InvariantViolation, Violation, invariant, pipeline, traceable
from otel_agents.invariants import at_most, called, merged, min_confidence, must_run, no_hazards, precedes
from tests.support.agents import Scripted
from tests.support.graphs import builder, chain, logs, parallel, raises, writes

THREAD = {"configurable": {"thread_id": "thread-1"}}
NOON = datetime(2026, 1, 2, 12, tzinfo=UTC)
APPS = {}


def app(play):
    APPS[play.__name__] = play
    return play


class Model(Scripted):
    """Its replies have fixed ids and token counts."""

    model: str

    def reply(self, turn):
        asked = [call | {"id": f"call-{call['name']}"} for call in super().reply(turn).tool_calls]
        return AIMessage(
            "" if asked else "Done.",
            id=f"{self.model}-{turn}",
            tool_calls=asked,
            usage_metadata={"input_tokens": 10 + turn, "output_tokens": 3, "total_tokens": 13 + turn},
            response_metadata={"model_name": f"{self.model}-v1", "finish_reason": "tool_calls" if asked else "stop"},
        )


class Library(BaseRetriever):
    def _get_relevant_documents(self, query, **options):
        return [Document("Rail costs 40.", id="tariff")]


@tool
def look_up(order: int) -> str:
    """Finds an order."""
    return f"order {order} cost 40"


@tool
def refund(amount: int) -> str:
    """Pays the money back."""
    return "paid"


def question():
    return {"messages": [HumanMessage("Refund order 7.", id="question")]}


def within_budget(**options):
    def within_budget(run):
        """The costs fit the budget."""
        return sum(run.state["metrics"].values()) <= run.state["n"]

    return invariant(within_budget, **options)


def trip(checkpointer=None):
    return builder(
        [(START, "flight"), (START, "hotel"), (["flight", "hotel"], "book")],
        flight=writes(metrics={"flight": 600}),
        hotel=writes(metrics={"hotel": 500}),
        book=logs("booked"),
    ).compile(checkpointer, name="trip")


@app
def parallel_merges_with_a_lost_update(instrument):
    instrument(invariants=[no_hazards()])
    east, west = (
        writes(metrics={"load": "high", "east": 1}, log=["east"]),
        writes(metrics={"load": "low"}, log=["west"]),
    )
    parallel(name="regions", east=east, west=west).invoke({"log": ["start"]})


@app
def an_edit_in_place_and_a_dropped_write(instrument):
    instrument()
    graph = chain(name="sloppy", edit=lambda state: state["value"].append(2), misspell=writes(valeu=3, n=1))
    graph.invoke({"value": [1]})


@app
def send_fan_out(instrument):
    instrument(invariants=[precedes(merged("log"), "count"), at_most("pack", 3)])
    made = builder(
        [(START, "plan"), ("pack", "count")],
        plan=writes(value=["nuts", "bolts", "pins"]),
        pack=lambda state: {"log": [state["other"]]},
        count=lambda state: {"n": len(state["log"])},
    )
    made.add_conditional_edges("plan", lambda s: [Send("pack", {"other": item, "n": s["n"]}) for item in s["value"]])
    made.compile(name="packing").invoke({"n": 0})


@app
def subgraphs(instrument):
    instrument(invariants=[invariant(lambda run: run.state["n"] < 2, name="small", graph="doubler")])
    doubler = chain(name="doubler", double=lambda state: {"n": state["n"] * 2})
    clerk = chain(name="clerk", hand_off=lambda state: Command(graph=Command.PARENT, update={"value": 1}, goto="close"))
    builder(
        [(START, "as_node"), ("as_node", "in_node"), ("in_node", "clerk")],
        as_node=chain(name="adder", add=lambda state: {"n": state["n"] + 1}),
        in_node=lambda state: {"other": doubler.invoke({"n": state["n"]})["n"]},
        clerk=clerk,
        close=logs("closed"),
    ).compile(InMemorySaver(), name="outer").invoke({"n": 0}, THREAD)


def approval(instrument):
    def check(state):
        otel_agents.decision("the papers are in order", choice="accept")
        return {"n": 2}

    @invariant(before="pay")
    def accepted(run):
        return [decision.choice for decision in run.decisions] == ["accept"]

    @invariant(after="pay")
    def doubled(run):
        return run.state_after("check")["n"] == 2 * run.state_before("check")["n"]

    rules = [precedes("check", "pay"), accepted, doubled]
    instrument(invariants=rules)
    made = builder(
        [(START, "check"), (["ask", "file"], "pay")],
        check=check,
        ask=lambda state: {"value": interrupt({"pay": state["n"]})},
        file=logs("filed"),
        pay=logs("paid"),
    )
    # LangGraph keeps plain edges in a set, so two from one node would give `next` in the order of their hashes.
    made.add_conditional_edges("check", lambda state: ["file", "ask"])
    graph = made.compile(InMemorySaver(), name="approval")
    graph.invoke({"n": 1}, THREAD)
    return graph, rules


@app
def pause_and_resume(instrument):
    graph, _ = approval(instrument)
    graph.invoke(Command(resume="yes"), THREAD)


@app
def resume_after_a_restart(instrument):
    graph, rules = approval(instrument)
    otel_agents.uninstrument()
    instrument(invariants=rules)
    graph.invoke(Command(resume="yes"), THREAD)


@app
def retries(instrument):
    instrument(invariants=[at_most("fetch", 1)])
    failures = [ConnectionError("timed out"), ConnectionError("refused")]

    def fetch(state):
        otel_agents.observe("failures_left", len(failures), as_of=NOON)
        if failures:
            raise failures.pop()
        return {"value": "page"}

    policy = RetryPolicy(initial_interval=0, jitter=False)
    chain(name="fetcher", fetch=(fetch, {"retry_policy": policy})).invoke({"n": 0})


@app
def a_failing_node(instrument):
    instrument(invariants=[must_run("publish")])
    graph = chain(
        name="failing", draft=writes(value="text"), review=raises(ValueError("no title")), publish=logs("out")
    )
    with pytest.raises(ValueError, match="no title"):
        graph.invoke({"n": 0})


@app
def a_write_conflict(instrument):
    instrument()
    with pytest.raises(Exception, match="only one value"):
        parallel(name="conflict", a=writes(n=1), b=writes(n=2)).invoke({"n": 0})


@app
def violated_invariants(instrument):
    @invariant(after=merged("metrics"), severity="warning")
    def cheap_hotel(run):
        return Violation(f"the hotel costs {run.state['metrics']['hotel']}", nodes=["hotel"])

    broken = invariant(lambda run: None, name="broken")
    instrument(invariants=[within_budget(before="book"), cheap_hotel, broken, must_run("book")])
    trip().invoke({"n": 1000})


@app
def a_gate_stops_a_node_until_the_state_is_corrected(instrument):
    instrument(invariants=[within_budget(before="book", enforce=True)])
    graph = trip(InMemorySaver())
    with pytest.raises(InvariantViolation):
        graph.invoke({"n": 1000}, THREAD)
    graph.update_state(THREAD, {"metrics": {"hotel": 400}}, as_node="hotel")
    graph.invoke(None, THREAD)


@app
def a_gate_stops_the_tool_that_a_model_asks_for(instrument):
    instrument(invariants=[precedes(called(look_up), called(refund), name="checked", before="tools", enforce=True)])
    agent = create_agent(Model(model="rash", turns=[[("refund", {"amount": 40})]]), [look_up, refund], name="desk")
    with pytest.raises(InvariantViolation):
        agent.invoke(question())


@app
def a_gate_refuses_a_call_and_the_node_catches_it(instrument):
    def pay(state):
        refund.invoke({"amount": 1})
        with pytest.raises(InvariantViolation):
            refund.invoke({"amount": 2})
        return {"n": 1}

    instrument(invariants=[at_most(called(refund), 1, name="once", before="pay", enforce=True)])
    chain(name="till", pay=pay).invoke({"n": 0})


@app
def an_agent_with_a_sub_agent_behind_a_tool(instrument):
    instrument(message_text=True, invariants=[precedes(called(look_up), called(refund))])
    researcher = create_agent(Model(model="small", turns=[[("look_up", {"order": 7})]]), [look_up], name="researcher")

    @tool
    def research(topic: str) -> str:
        """Asks the researcher."""
        return researcher.invoke({"messages": [HumanMessage(topic, id="topic")]})["messages"][-1].content

    model = Model(model="large", turns=[[("research", {"topic": "order 7"})], [("refund", {"amount": 40})]])
    create_agent(model, [research, refund], system_prompt="Be brief.", name="desk").invoke(question())


def consult(state):
    Library().invoke("rail")
    look_up.invoke({"order": 7})
    return {"messages": [Model(model="small").invoke(state["messages"])]}


@app
def calls_without_message_text(instrument):
    instrument()
    chain(MessagesState, name="advice", consult=consult).invoke(question())


@app
def calls_without_model_spans(instrument):
    instrument(message_text=True, model_spans=False)
    chain(MessagesState, name="advice", consult=consult).invoke(question())


def routing():
    def route(state):
        otel_agents.observe("load", {"north": 72}, as_of=NOON)
        otel_agents.source("runbook.md", "Shift at most 30 at once.")
        otel_agents.source("old.md", "Shift at most 50 at once.", rejected="out of date")
        otel_agents.decision("it is urgent", choice={"level": 2}, ticket=17)
        otel_agents.decision("it has room", choice="north", rejected={"south": "under repair"}, confidence=0.5)
        return {"value": "north", "metrics": {"shift": 30}}

    made = builder([(START, "route")], route=route, review=logs("reviewed"))
    return made.add_conditional_edges("route", lambda state: "review", ["review", END]).compile(name="routing")


@app
def decisions_and_notes(instrument):
    instrument(invariants=[min_confidence(0.7, "review")])
    routing().invoke({"n": 0})


@app
def shapes_only(instrument):
    instrument(capture="shape", invariants=[within_budget()])
    routing().invoke({"n": 0})


@app
def secrets_redaction_and_cuts(instrument):
    def connect(state):
        otel_agents.decision("the login correct-horse-9 works", choice=state["value"]["ssn"])
        return {"other": {"url": "postgres://app:s3cr3t-pw@db/app", "key": SecretStr("x")}, "log": ["long " * 30]}

    instrument(redact=["value.ssn"], max_string_length=100)
    graph = chain(name="vault", connect=connect, fail=raises(RuntimeError("refused: password=hunter2hunter2")))
    with pytest.raises(RuntimeError):
        graph.invoke({"value": {"password": "correct-horse-9", "ssn": "078-05-1120", "max_tokens": 5}})


class Tier(enum.Enum):
    GOLD = "gold"


class Customer(BaseModel):
    name: str
    tier: Tier


@dataclasses.dataclass
class Desk:
    region: str
    opened: datetime


class Ticket(BaseModel):
    customer: Customer
    priority: int = 3
    tags: Annotated[set, operator.or_] = set()
    details: dict = {}


@app
def typed_values(instrument):
    details = {
        "desk": Desk("eu", NOON),
        "amount": Decimal("10.50"),
        "wait": timedelta(seconds=2),
        "route": ("Köln", "北京"),
        "by_id": {7: b"\x00\xff"},
        "limit": float("inf"),
        "handle": object(),
        "said": HumanMessage("Hello.", id="hello"),
    }
    instrument(message_text=True)
    made = StateGraph(Ticket, context_schema=Desk)
    made.add_sequence(
        [
            ("fill", writes(details=details, tags={"refund", "late", "eu"})),
            ("rename", lambda state: {"customer": state.customer.model_copy(update={"name": "Zoë"})}),
        ]
    )
    graph = made.add_edge(START, "fill").compile(name="typed")
    graph.invoke({"customer": Customer(name="Zoe", tier=Tier.GOLD)}, context=Desk("us", NOON))


@app
def an_async_run_under_the_apps_own_span(instrument):
    tracer = instrument(invariants=[must_run("ask", "search")]).get_tracer("app")

    async def ask(state):
        reply = await Model(model="small").ainvoke("Well?")
        return {"log": [reply.content]}

    async def search(state):
        with tracer.start_as_current_span("query"):
            await asyncio.sleep(0)
        return {"log": [await look_up.ainvoke({"order": 7})]}

    with tracer.start_as_current_span("request"):
        asyncio.run(parallel(name="concurrent", ask=ask, search=search).ainvoke({"n": 0}))


@app
def a_stream_that_is_closed_early(instrument):
    instrument()
    stream = chain(name="streamed", first=writes(n=1), second=writes(n=2)).stream({"n": 0}, stream_mode="values")
    assert [next(stream)["n"], next(stream)["n"]] == [0, 1]
    stream.close()


@app
def an_entrypoint_with_tasks(instrument):
    instrument(invariants=[precedes("double", "describe")])

    @task
    def double(n):
        return n * 2

    @task
    def describe(n, unit):
        return f"{n} {unit}"

    @entrypoint(InMemorySaver())
    def weigh(n):
        return describe(double(n).result(), unit="kg").result()

    weigh.invoke(2, THREAD)


@app
def a_plain_pipeline(instrument):
    instrument(invariants=[must_run("reviewer"), at_most("publisher", 0, before="publisher", enforce=True)])

    @traceable
    def shorten(text):
        return text[:3]

    @traceable
    def writer(state):
        otel_agents.decision("it is asked for", choice="short")
        return {**state, "draft": shorten(state["topic"])}

    @traceable
    def reviewer(state):
        state["approved"] = True

    publisher = traceable(lambda state: state, name="publisher")
    with pipeline("article", agents=[writer, reviewer, publisher], thread_id="thread-1"):
        state = writer({"topic": "teapots"})
        state["edition"] = 2
        reviewer(state)
        with pytest.raises(InvariantViolation):
            publisher(state)


@app
def a_plain_pipeline_with_parallel_agents(instrument):
    instrument(invariants=[precedes("prices", "summary")])

    @traceable
    async def prices(state):
        await asyncio.sleep(0)
        return {"price": 40}

    @traceable
    async def stock(state):
        await asyncio.sleep(0)
        return {"left": 7}

    @traceable
    async def summary(state):
        return {**state, "text": f"{state['left']} at {state['price']}"}

    @pipeline("survey")
    async def survey(state):
        price, left = await asyncio.gather(prices(state), stock(state))
        return await summary({**state, **price, **left})

    asyncio.run(survey({"item": "nuts"}))


def one_of_each_metric(instrument):
    def advise(state):
        Model(model="small").invoke("Well?")
        otel_agents.decision("it is near", choice="rail", confidence=0.75)
        return {"metrics": {"cost": 40}, "valeu": 1}

    instrument(invariants=[within_budget(severity="page"), must_run("advise")])
    chain(name="advice", advise=advise, file=logs("filed")).invoke({"n": 10})
