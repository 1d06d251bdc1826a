"""The spans of a run, for each way that LangGraph can run one."""

import asyncio
import json
import operator
from dataclasses import dataclass, field
from typing import Annotated, TypedDict

import pytest
from langchain_core.tools import StructuredTool
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import EmptyInputError, GraphRecursionError
from langgraph.func import entrypoint, task
from langgraph.graph import END, START
from langgraph.types import CachePolicy, Command, RetryPolicy, Send, interrupt
from opentelemetry import trace
from opentelemetry.trace import StatusCode
from pydantic import BaseModel

import otel_agents
from tests.support.graphs import builder, chain, logs, parallel, raises, thread, writes
from tests.support.tracing import Traced, attributes
from tests.support.versions import needs_langgraph

RETRY = RetryPolicy(initial_interval=0, jitter=False, max_attempts=3)


def test_every_attribute_of_a_simple_run(traced):
    def plan(state):
        otel_agents.decision("it is shorter", choice="north", rejected=["south"], confidence=0.8, km=12)
        otel_agents.observe("load", 72, as_of=1000.0)
        return {"n": 2, "log": ["plan"]}

    saver, config = InMemorySaver(), {"configurable": {"thread_id": "t-1"}}
    graph = chain(checkpointer=saver, name="trip", plan=plan)
    graph.invoke({"n": 1}, config)

    node, reducer, run = traced.spans
    assert [span.name for span in traced.spans] == ["node plan", "reduce log", "invoke_workflow trip"]
    assert node.parent.span_id == reducer.parent.span_id == run.context.span_id
    assert attributes(run) == {
        "kind": "run",
        "gen_ai.operation.name": "invoke_workflow",
        "gen_ai.workflow.name": "trip",
        "gen_ai.conversation.id": "t-1",
        "schema": 1,
        "outcome": "ok",
        "trajectory": '[["plan"]]',
        "violated": False,
        "violations": (),
        "hazards": (),
        "checkpoint.end_id": graph.get_state(config).config["configurable"]["checkpoint_id"],
        "graph.nodes": ("plan",),
        "graph.reducers": ("log", "metrics"),
        "span_count": 3,
        "event_fields": 25,
        "capture.message_text": False,
    }
    decision = {
        "decision.choice": "north",
        "decision.reason": "it is shorter",
        "decision.rejected": ("south",),
        "decision.confidence": 0.8,
        "decision.origin": "declared",
    }
    assert attributes(node) == {
        "gen_ai.workflow.name": "trip",
        "gen_ai.agent.name": "plan",
        "gen_ai.conversation.id": "t-1",
        "kind": "node",
        "node": "plan",
        "step": 1,
        "task.id": list(graph.get_state_history(config))[1].tasks[0].id,
        "attempt": 1,
        "outcome": "ok",
        "writes": ("n", "log"),
        "next": (),
        **decision,
    }
    assert attributes(reducer) == {
        "kind": "reducer",
        "gen_ai.workflow.name": "trip",
        "key": "log",
        "reducer": "add",
        "step": 1,
        "writers": ("plan",),
        "overwritten": (),
    }
    assert [(event.name.removeprefix("otel_agents."), attributes(event)) for event in node.events] == [
        ("state.diff", {"step": 1, "patch": '[{"op":"replace","path":"/n","value":2}]'}),
        ("state.write", {"key": "log", "value": '["plan"]'}),
        ("decision", {**decision, "decision.attributes": '{"km":12}'}),
        ("observation", {"observation.name": "load", "value": "72", "observation.as_of": 1000.0}),
    ]
    assert json.loads(reducer.events[0].attributes["otel_agents.patch"]) == [
        {"op": "add", "path": "/log/0", "value": "plan"}
    ]
    assert traced.rebuilt_states() == {
        0: {"n": 1, "log": [], "metrics": {}},
        1: {"n": 2, "log": ["plan"], "metrics": {}},
    }


def test_a_graph_compiled_before_instrument_is_traced_once_and_then_no_more():
    graph = chain(a=writes(n=1))
    traced = Traced().instrument().instrument()
    graph.invoke({})
    otel_agents.uninstrument()
    graph.invoke({})
    assert [span.name for span in traced.spans] == ["node a", "invoke_workflow LangGraph"]


async def drain(stream):
    return [item async for item in stream]


CALLS = {
    "invoke": lambda graph: graph.invoke({}),
    "batch": lambda graph: graph.batch([{}]),
    "stream": lambda graph: list(graph.stream({}, stream_mode=["values", "messages", "debug"])),
    "ainvoke": lambda graph: asyncio.run(graph.ainvoke({})),
    "abatch": lambda graph: asyncio.run(graph.abatch([{}])),
    "astream": lambda graph: asyncio.run(drain(graph.astream({}, stream_mode="custom", subgraphs=True))),
    "astream_events": lambda graph: asyncio.run(drain(graph.astream_events({}, version="v2"))),
}


@pytest.mark.parametrize("call", CALLS)
def test_overlapping_nodes_each_parent_their_own_spans(traced, call):
    tracer = traced.provider.get_tracer("app")

    def sync_node(state):
        with tracer.start_as_current_span("inside a"):
            return {"log": ["a"], "typo": 1}

    async def async_node(state):
        with tracer.start_as_current_span("inside b"):
            await asyncio.sleep(0.005)
        return {"log": ["b"]}

    def other_sync_node(state):
        with tracer.start_as_current_span("inside b"):
            return {"log": ["b"]}

    graph = parallel(a=sync_node, b=async_node if call.startswith("a") else other_sync_node)
    with tracer.start_as_current_span("caller") as caller:
        CALLS[call](graph)
        assert trace.get_current_span() is caller

    names = {span.context.span_id: span.name for span in traced.spans}
    assert {span.name: span.parent and names[span.parent.span_id] for span in traced.spans} == {
        "caller": None,
        "invoke_workflow LangGraph": "caller",
        "node a": "invoke_workflow LangGraph",
        "node b": "invoke_workflow LangGraph",
        "reduce log": "invoke_workflow LangGraph",
        "inside a": "node a",
        "inside b": "node b",
    }
    assert traced.hazards() == [("dropped_write", "typo", ("a",))]


def test_a_batch_gives_each_input_its_own_trace(traced):
    chain(a=lambda state: {"value": state["n"] * 2}).batch([{"n": n} for n in range(8)])
    assert sorted((run.input["n"], run.state["value"]) for run in traced.stored_runs()) == [
        (n, n * 2) for n in range(8)
    ]
    assert len({span.context.trace_id for span in traced.spans}) == 8


def test_sends_record_their_arguments_and_the_merge_order(traced):
    made = builder([(START, "split")], split=writes(), work=lambda item: {"log": [item["i"]]})
    made.add_conditional_edges("split", lambda state: [Send("work", {"i": i}) for i in range(12)])
    result = made.compile().invoke({})

    run = traced.stored()
    assert attributes(traced.one("node split"))["next"] == ("work",)
    assert [visit.input for visit in run.visits("work")] == [{"i": i} for i in range(12)]
    assert [value[0] for _, value in run.merges("log")[0].writes] == result["log"]


def test_writers_are_listed_in_the_order_in_which_they_were_merged(traced):
    made = builder(
        [(START, "split"), ("split", "a"), ("split", "z")], split=writes(), a=logs("a"), z=logs("z"), m=logs("m")
    )
    made.add_conditional_edges("split", lambda state: [Send("m", {})])
    result = made.compile().invoke({})
    assert list(attributes(traced.one("reduce log"))["writers"]) == result["log"]
    assert list(traced.stored().merges("log")[0].writers) == result["log"]


def test_the_route_is_recorded_for_edges_commands_and_routers(traced):
    made = builder(
        [(START, "review"), ("review", "approve")],
        review=lambda state: Command(goto="reject", update={"n": 1}),
        approve=writes(),
        reject=writes(),
        notify=writes(),
    )
    made.add_conditional_edges("reject", lambda state: "notify" if state["n"] else END)
    made.compile().invoke({})
    assert set(attributes(traced.one("node review"))["next"]) == {"reject", "approve"}
    assert attributes(traced.one("node reject"))["next"] == ("notify",)
    assert traced.hazards() == [("double_route", "review", ("review",))]


def test_a_subgraph_is_a_run_under_its_node(traced):
    inner = chain(name="team", inner=writes(n=5))
    chain(name="outer", team=inner).invoke({})
    assert traced.one("invoke_workflow team").parent.span_id == traced.one("node team").context.span_id
    assert attributes(traced.top)["span_count"] == len(traced.spans)
    (run,) = traced.stored_runs()
    assert run.complete
    assert run.subgraphs[0].state["n"] == 5


def test_a_subgraph_invoked_in_a_bare_thread_finds_its_caller_by_the_config(traced):
    from concurrent.futures import ThreadPoolExecutor

    inner = chain(name="team", inner=writes(n=5))

    def call(state, config):
        with ThreadPoolExecutor() as pool:
            return {"n": pool.submit(inner.invoke, {}, config).result()["n"]}

    chain(call=call).invoke({})
    assert traced.one("invoke_workflow team").parent.span_id == traced.one("node call").context.span_id


def test_a_handoff_to_the_parent_is_no_error(traced):
    inner = chain(name="team", hand=lambda state: Command(graph=Command.PARENT, goto="next", update={"n": 7}))
    builder([(START, "team")], team=inner, next=writes()).compile().invoke({})
    assert {attributes(span)["outcome"] for span in traced.spans} == {"ok"}
    assert all(span.status.status_code is StatusCode.UNSET for span in traced.spans)
    assert attributes(traced.one("node team"))["next"] == ("next",)
    assert traced.rebuilt_state()["n"] == 7


def test_each_attempt_has_a_span_and_only_the_last_one_writes(traced):
    errors = [ConnectionError("first"), ConnectionError("second")]

    def flaky(state):
        if errors:
            raise errors.pop(0)
        return {"log": ["done"]}

    chain(flaky=(flaky, {"retry_policy": RETRY})).invoke({})
    spans = traced.named("node flaky")
    assert [(attributes(s)["attempt"], attributes(s)["outcome"], attributes(s)["writes"]) for s in spans] == [
        (1, "error", ()),
        (2, "error", ()),
        (3, "ok", ("log",)),
    ]
    assert spans[0].end_time <= spans[1].start_time
    assert traced.stored().trajectory == [("flaky",)]


def test_an_exception_marks_the_node_and_the_run(traced):
    with pytest.raises(ValueError, match="no route"):
        chain(a=writes(n=1), b=raises(ValueError("no route"))).invoke({})
    for span in (traced.one("node b"), traced.top):
        assert (span.status.status_code, span.attributes["error.type"]) == (StatusCode.ERROR, "ValueError")
        assert [e.attributes["exception.message"] for e in span.events if e.name == "exception"] == ["no route"]
    assert traced.stored().state["n"] == 1


def test_the_recursion_limit_is_an_error(traced):
    with pytest.raises(GraphRecursionError):
        builder([(START, "a"), ("a", "a")], a=writes()).compile().invoke({}, {"recursion_limit": 3})
    assert attributes(traced.top)["outcome"] == "error"
    assert traced.top.attributes["error.type"] == "langgraph.errors.GraphRecursionError"


def test_a_run_that_cannot_start_still_ends_its_span(traced):
    with pytest.raises(EmptyInputError):
        chain(a=writes()).invoke(None)
    assert attributes(traced.top)["outcome"] == "error"


@pytest.mark.parametrize("call", ["invoke", "ainvoke"])
def test_a_cached_node_is_marked_and_keeps_its_diff(traced, call):
    graph = builder([(START, "a")], a=(writes(n=3), {"cache_policy": CachePolicy()})).compile(cache=InMemoryCache())
    CALLS[call](graph)
    CALLS[call](graph)
    assert [attributes(span)["outcome"] for span in traced.named("node a")] == ["ok", "cached"]
    assert traced.rebuilt_state()["n"] == 3


def test_a_deferred_node_runs_once_after_all_branches(traced):
    edges = [(START, "short"), (START, "long1"), ("long1", "long2"), ("short", "join"), ("long2", "join")]
    nodes = {name: logs(name) for name in ("short", "long1", "long2")}
    builder(edges, **nodes, join=(logs("join"), {"defer": True})).compile().invoke({})
    assert traced.stored().trajectory == [("long1", "short"), ("long2",), ("join",)]
    assert attributes(traced.one("node short"))["next"] == ("join",)


def test_an_interrupt_is_no_error_and_the_resume_leads_back_to_it(traced):
    graph = parallel(checkpointer=InMemorySaver(), ask=lambda state: {"value": interrupt("ok?")}, work=logs("work"))
    config = thread()
    graph.invoke({}, config)
    first = traced.top
    assert traced.rebuilt_state()["log"] == [], "a paused step's writes are not state"
    assert traced.stored().steps[0].nodes[0].interrupts == ["ok?"]
    assert [task.node for task in traced.stored().pending] == ["ask"]

    result = graph.invoke(Command(resume="yes", update={"n": 1}), config)
    assert [attributes(span)["outcome"] for span in traced.named("node ask")] == ["interrupted", "ok"]
    assert [attributes(span)["outcome"] for span in traced.named("node work")] == ["ok", "restored"]
    assert [attributes(span)["outcome"] for span in traced.of_kind("run")] == ["interrupted", "ok"]
    assert attributes(traced.top)["checkpoint.start_id"] == attributes(first)["checkpoint.end_id"]
    assert traced.rebuilt_states()[0]["n"] == 1
    assert traced.rebuilt_state() == result
    assert not any(span.status.status_code is StatusCode.ERROR for span in traced.spans)
    assert not any(event.name == "exception" for span in traced.spans for event in span.events)


def test_a_second_turn_opens_with_what_the_thread_had(traced):
    graph, config = chain(checkpointer=InMemorySaver(), a=logs("a")), thread()
    graph.invoke({"log": ["first"]}, config)
    graph.invoke({"log": ["second"], "n": 1}, config)
    assert next(iter(traced.rebuilt_states().items())) == (3, {"n": 1, "log": ["first", "a", "second"], "metrics": {}})
    assert traced.stored().input == {"log": ["second"], "n": 1}
    assert json.loads(traced.events("input")[-1]["value"]) == {"log": ["second"], "n": {"$type": "state"}}


@pytest.mark.parametrize("asynchronous", [False, True])
def test_tasks_are_children_of_their_caller(traced, asynchronous):
    @task
    def double(n):
        return n * 2

    @entrypoint()
    def flow(n):
        return {"sum": sum(future.result() for future in [double(n), double(n=n + 1)])}

    @entrypoint()
    async def aflow(n):
        return {"sum": sum(await asyncio.gather(double(n), double(n=n + 1)))}

    assert (asyncio.run(aflow.ainvoke(1)) if asynchronous else flow.invoke(1)) == {"sum": 6}
    caller = traced.one("node aflow" if asynchronous else "node flow")
    assert [span.parent.span_id for span in traced.named("node double")] == [caller.context.span_id] * 2
    run = traced.stored()
    assert [(visit.input, visit.output) for visit in run.visits("double")] == [
        ({"args": [1], "kwargs": {}}, 2),
        ({"args": [], "kwargs": {"n": 2}}, 4),
    ]
    assert (run.input, run.state["__end__"], run.hazards) == (1, {"sum": 6}, [])


@needs_langgraph("1.2")
def test_an_error_handler_joins_the_step(traced):
    graph = chain(a=(raises(ValueError("down")), {"error_handler": lambda state: {"log": ["handled"]}}))
    assert graph.invoke({})["log"] == ["handled"]
    failed, handler = traced.of_kind("node")
    assert (attributes(failed)["outcome"], attributes(handler)["outcome"]) == ("error", "ok")
    assert attributes(handler)["task.kind"] == "error_handler"
    assert attributes(traced.top)["outcome"] == "ok"
    assert traced.rebuilt_state()["log"] == ["handled"]


@needs_langgraph("1.2")
def test_a_node_that_times_out_is_an_error_on_each_attempt(traced):
    async def slow(state):
        await asyncio.sleep(5)

    retry = RetryPolicy(initial_interval=0, jitter=False, max_attempts=2, retry_on=Exception)
    with pytest.raises(Exception, match="timeout"):
        asyncio.run(chain(slow=(slow, {"timeout": 0.01, "retry_policy": retry})).ainvoke({}))
    assert [attributes(span)["outcome"] for span in traced.named("node slow")] == ["error", "error"]


@dataclass
class DataclassState:
    n: int = 0
    limit: int = 9
    log: Annotated[list, operator.add] = field(default_factory=list)


class ModelState(BaseModel):
    n: int = 0
    limit: int = 9
    log: Annotated[list, operator.add] = []


class DictState(TypedDict):
    n: int
    log: Annotated[list, operator.add]


@pytest.mark.parametrize("schema", [DictState, DataclassState, ModelState])
def test_state_is_a_mapping_whatever_the_schema(traced, schema):
    result = chain(schema, a=writes(n=2, log=["a"])).invoke({"n": 1})
    assert traced.rebuilt_state() == traced.stored().state == result == {"n": 2, "log": ["a"]}


@pytest.mark.parametrize("schema", [DataclassState, ModelState])
def test_a_rule_sees_the_default_of_a_key_that_nobody_wrote(traced, schema):
    rule = otel_agents.invariant(lambda run: run.state["n"] <= run.state.limit, name="under")
    traced.instrument(rule)
    chain(schema, a=writes(n=10)).invoke({"n": 1})
    assert traced.verdicts() == traced.judge_stored(rule) == [("under", "violated")]


def test_a_default_from_the_users_own_factory_is_unknown(traced):
    @dataclass
    class Checked:
        n: int = 0
        checks: list = field(default_factory=lambda: ["kyc"])

    rule = otel_agents.invariant(lambda run: not run.state.get("checks"), name="r")
    traced.instrument(rule)
    chain(Checked, a=writes(n=1)).invoke({"n": 0})
    assert traced.verdicts() == traced.judge_stored(rule) == [("r", "unknown")]


def test_notes_do_nothing_outside_a_run(traced):
    otel_agents.decision("why", choice="x")
    otel_agents.observe("load", 1)
    otel_agents.source("notes.md", "text")
    assert otel_agents.current_run() is None
    assert traced.spans == []


def test_decisions_come_back_with_their_types(traced, caplog):
    def decide(state):
        otel_agents.decision("cheapest", choice=3, rejected={"air": "too dear"}, confidence="high", stops=(1, 2))

    chain(decide=decide).invoke({})
    (decision,) = traced.stored().decisions
    assert (decision.choice, decision.rejected, decision.attributes) == (3, {"air": "too dear"}, {"stops": (1, 2)})
    assert decision.confidence is None
    assert "confidence must be a finite number" in caplog.text
    assert attributes(traced.one("node decide"))["decision.choice"] == "3"


def test_a_reviewer_sees_the_run_so_far(traced):
    def review(state):
        run = otel_agents.current_run()
        return {"value": [run.ran("a"), run.ran("review"), run.state["n"], run.decisions[0].reason, run.outcome]}

    def first(state):
        otel_agents.decision("because")
        return {"n": 1}

    assert chain(a=first, review=review).invoke({})["value"] == [True, False, 1, "because", "running"]


def test_events_past_the_limit_continue_on_child_spans(traced):
    def chatty(state):
        for index in range(500):
            otel_agents.observe(f"sensor{index}", index)
        return {"n": 1}

    chain(chatty=chatty).invoke({})
    assert not any(span.dropped_events or span.dropped_attributes for span in traced.spans)
    assert traced.one("node chatty").events[0].name == "otel_agents.state.diff"
    assert [seen.value for seen in traced.stored().observations] == list(range(500))
    assert traced.stored().complete


def test_every_span_has_a_gen_ai_attribute_since_langfuse_drops_the_others(traced):
    def chatty(state):
        StructuredTool.from_function(lambda: "ok", name="look", description="Looks.").invoke({})
        for index in range(200):
            otel_agents.observe(f"sensor{index}", index)
        return {"log": ["a"]}

    traced.instrument(otel_agents.invariant(lambda run: False, name="never"))
    chain(chatty=chatty).invoke({})
    assert {attributes(span)["kind"] for span in traced.spans} == {
        "run",
        "node",
        "reducer",
        "invariant",
        "overflow",
        "tool",
    }
    assert all(any(name.startswith("gen_ai.") for name in span.attributes) for span in traced.spans)


def test_metrics_have_no_ids_among_their_labels(traced):
    def decide(state):
        otel_agents.decision("sure", confidence=0.9)
        return {"typo": 1}

    traced.instrument(otel_agents.invariant(lambda run: False, name="never"))
    chain(checkpointer=InMemorySaver(), name="g", decide=decide).invoke({}, thread())
    (violation,) = traced.points("otel_agents.invariant.violations")
    assert [exemplar.trace_id for exemplar in violation.exemplars] == [traced.top.context.trace_id]
    labels = {
        "runs": {"graph": "g", "outcome": "ok"},
        "invariant.evaluations": {"graph": "g", "invariant.name": "never", "invariant.verdict": "violated"},
        "invariant.violations": {"graph": "g", "invariant.name": "never", "invariant.severity": "error"},
        "hazards": {"graph": "g", "hazard.kind": "dropped_write"},
        "node.duration": {"graph": "g", "node": "decide"},
        "decision.confidence": {"graph": "g", "node": "decide"},
    }
    assert {name: attributes(*traced.points(f"otel_agents.{name}")) for name in labels} == labels
