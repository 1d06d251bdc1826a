import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.runnables import RunnableLambda
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START
from langgraph.types import CachePolicy, Command, interrupt

import otel_agents
from otel_agents.invariants import must_run
from otel_agents.testing import arecord, assert_holds, assert_ran, assert_violates, faults, record
from tests.regression.apps import rule, unseen
from tests.support.graphs import builder, chain, logs, parallel, raises, thread, writes


def asks(state):
    return {"log": [interrupt("?")]}


async def async_node(state):
    await asyncio.sleep(0)
    return {"log": ["async"]}


def test_records_without_instrument_and_leaves_nothing_behind(tmp_path):
    run = record(chain(a=writes(n=1), b=logs("b")), {}, invariants=[rule(lambda state: state["n"] == 2)])
    assert run.trajectory == [["a"], ["b"]]
    assert dict(run.state) == {"n": 1, "log": ["b"], "metrics": {}}
    assert [verdict.invariant for verdict in run.violations] == ["rule"]
    assert not list(tmp_path.iterdir())


def test_under_instrument_the_run_is_exported_and_its_rules_are_the_default(traced):
    traced.instrument(must_run("a"))
    graph = chain(a=writes(n=1))
    assert [verdict.invariant for verdict in record(graph, {}).verdicts] == ["must_run_a"]
    assert record(graph, {}, invariants=[]).verdicts == []
    assert len(traced.of_kind("run")) == 2


def test_async_nodes_run_from_sync_code_and_from_a_running_loop():
    graph = chain(a=logs("sync"), b=async_node)

    async def inside_a_loop():
        return record(graph, {}), await arecord(graph, {})

    for run in (record(graph, {}), *asyncio.run(inside_a_loop())):
        assert run.state["log"] == ["sync", "async"]


def test_an_async_subgraph_or_edge_is_noticed():
    async def route(state):
        return END

    assert record(chain(team=chain(inner=async_node)), {}).state["log"] == ["async"]
    assert record(builder([(START, "a")], a=logs("a")).add_conditional_edges("a", route), {}).outcome == "ok"


def test_a_stub_keeps_the_node_from_running_and_its_edges_still_route():
    made = builder([(START, "pay")], pay=raises(AssertionError("ran")), high=logs("high"))
    made.add_conditional_edges("pay", lambda state: "high" if state["n"] > 5 else END)
    assert record(made, {"n": 0}, stubs={"pay": {"n": 9}}).trajectory == [["pay"], ["high"]]
    assert record(made, {"n": 3}, stubs={"pay": lambda state: {"n": state["n"] + 1}}).state["n"] == 4
    assert record(made, {"n": 0}, stubs={"pay": async_node}).state["log"] == ["async"]
    assert record(made, {"n": 0}, stubs={"pay": Command(goto="high")}).ran("high")


def test_stubs_reach_subgraphs_sequences_and_tasks():
    boom = raises(AssertionError("ran"))
    assert record(chain(team=chain(pay=boom)), {}, stubs={"team/pay": {"n": 1}}).state["n"] == 1
    assert record(chain(pay=RunnableLambda(boom) | boom), {}, stubs={"pay": {"n": 2}}).state["n"] == 2

    @task
    def charge(amount, *, fee):
        raise AssertionError("ran")

    @entrypoint()
    def checkout(amount):
        return charge(amount, fee=1).result()

    run = record(checkout, 5, stubs={"charge": lambda amount, fee: amount + fee})
    assert run.visits("charge")[0].output == 6


@pytest.mark.parametrize("options", [{"stubs": {"pya": None}}, {"faults": [faults.fail("pya")]}])
def test_a_misspelt_node_is_refused_before_anything_runs(options):
    with pytest.raises(ValueError, match="no node 'pya'; did you mean 'pay'"):
        record(chain(pay=raises(AssertionError("ran"))), {}, **options)


def test_a_cache_is_neither_read_nor_filled():
    made = builder([(START, "a")], a=(writes(n=1), {"cache_policy": CachePolicy()}))
    graph = made.compile(cache=InMemoryCache())
    assert record(graph, {"n": 0}, stubs={"a": {"n": 2}}).state["n"] == 2
    assert graph.invoke({"n": 0})["n"] == 1
    assert record(graph, {"n": 0}, stubs={"a": {"n": 2}}).state["n"] == 2


def test_answers_go_to_interrupts_in_order_and_the_run_is_one_whole():
    def decides(state):
        otel_agents.decision("because")

    edges = [(START, "first"), ("first", "z"), ("first", "y"), ("first", "x")]
    graph = builder(edges, first=decides, z=asks, y=lambda state: {"log": [interrupt(1), interrupt(2)]}, x=logs("x"))
    run = record(graph, {}, resume=["y1", "z1", "y2"], invariants=[rule(lambda state: False, after="first")])
    assert run.state["log"] == ["x", "y1", "y2", "z1"]
    assert run.trajectory == [["first"], ["x", "y", "z"]]
    assert [decision.reason for decision in run.decisions] == ["because"]
    assert len(run.violations) == 1


def test_without_an_answer_the_run_stays_paused_and_a_breakpoint_needs_one_too():
    assert record(chain(a=asks), {}).outcome == "interrupted"
    graph = builder([(START, "a")], a=logs("a")).compile(interrupt_before=["a"])
    assert record(graph, {}).outcome == "interrupted"
    assert record(graph, {}, resume=[None]).state["log"] == ["a"]
    assert record(graph, {}, resume=[Command(update={"n": 3})]).state["n"] == 3


def test_the_graphs_checkpointer_is_used_only_for_a_named_thread():
    saver = InMemorySaver()
    graph, config = chain(checkpointer=saver, a=logs("a")), thread()
    record(graph, {})
    assert not saver.storage
    record(graph, {}, config=config)
    assert record(graph, {}, config=config).state["log"] == ["a", "a"]


def test_state_context_and_config_reach_the_nodes():
    def node(state, config, runtime):
        return {"value": [state["n"], config["configurable"]["model"], runtime.context]}

    options = {"state": {"n": 1, "log": ["old"]}, "config": {"configurable": {"model": "m"}}, "context": {"k": 2}}
    run = record(chain(a=node), {"log": ["new"]}, **options)
    assert (run.state["value"], run.state["log"]) == ([1, "m", {"k": 2}], ["old", "new"])


def test_state_need_not_be_serializable():
    lock = threading.Lock()
    assert record(chain(a=writes(value=lock)), {}).state["value"] is lock


def test_a_real_error_is_raised_and_a_gate_is_not():
    with pytest.raises(KeyError):
        record(chain(a=raises(KeyError("x"))), {})
    run = record(chain(a=logs("a")), {}, invariants=[rule(lambda state: False, before="a", enforce=True)])
    assert isinstance(run.error, otel_agents.InvariantViolation)
    assert not run.ran("a")


def test_concurrent_runs_do_not_touch_each_other():
    meeting = threading.Barrier(3, timeout=30)
    graph = builder([(START, "meet"), ("meet", "a")], meet=lambda state: {"other": meeting.wait()}, a=writes(n=1))
    graph = graph.compile()
    with ThreadPoolExecutor(3) as pool:
        forced = pool.submit(record, graph, {}, faults=[faults.force("a", {"n": 2})])
        plain, untraced = pool.submit(record, graph, {}), pool.submit(graph.invoke, {})
    assert (forced.result().state["n"], plain.result().state["n"], untraced.result()["n"]) == (2, 1, 1)


def test_a_run_of_the_apps_own_can_outlast_a_recorded_one():
    stream = chain(a=logs("a"), b=logs("b")).stream({})
    with ThreadPoolExecutor(1) as pool:
        record(chain(a=lambda state: {"value": pool.submit(next, stream).result()}), {})
        assert pool.submit(list, stream).result() == [{"b": {"log": ["b"]}}]


def test_a_failed_assertion_shows_the_trajectory_and_the_writes_at_fault():
    small = rule(lambda state: sum(state["metrics"].values()) < 3, "small")
    run = record(parallel(a=writes(metrics={"a": 2}), b=writes(metrics={"b": 2}), c=writes(n=7)), {})
    assert_violates(run, small)
    with pytest.raises(AssertionError) as failure:
        assert_holds(run, small)
    assert str(failure.value).splitlines() == [
        "small did not hold",
        "small violated in step 1: the rule returned False",
        "  step 1: a wrote metrics = {'a': 2}",
        "  step 1: b wrote metrics = {'b': 2}",
        "trajectory: [a, b, c]",
    ]


@pytest.mark.parametrize(
    ("assertion", "message"),
    [
        (assert_holds, "no invariant applied"),
        (lambda run: assert_holds(run, "typo"), "typo never applied"),
        (lambda run: assert_holds(run, rule(lambda state: True, after="b")), "rule never applied"),
        (lambda run: assert_holds(run, rule(lambda state: state["nope"])), "KeyError"),
        (lambda run: assert_violates(run, must_run("a")), "must_run_a was not violated"),
        (lambda run: assert_ran(run, "a", "b"), "b did not run\ntrajectory: a"),
        (lambda run: assert_ran(run, without=["a", "b"]), "a ran"),
    ],
)
def test_no_assertion_passes_on_nothing(assertion, message):
    run = record(builder([(START, "a")], a=logs("a"), b=logs("b")), {})
    with pytest.raises(AssertionError, match=message):
        assertion(run)


def test_a_run_that_did_not_end_does_not_hold():
    run = record(chain(a=logs("a"), b=asks), {}, invariants=[rule(lambda state: True, after="a")])
    with pytest.raises(AssertionError, match="did not reach its end"):
        assert_holds(run)


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_a_graph_that_a_node_calls_on_its_own_thread_keeps_off_its_checkpointer(kind):
    saver, memory = InMemorySaver(), {"configurable": {"thread_id": "memory"}}
    helper = chain(checkpointer=saver, note=logs("noted"))

    def calls(state):
        helper.invoke({"n": 1}, memory)
        helper.update_state(memory, {"log": ["edited"]})
        return {"value": helper.get_state(memory).values["log"]}

    async def acalls(state):
        await helper.ainvoke({"n": 1}, memory)
        await helper.aupdate_state(memory, {"log": ["edited"]})
        return {"value": (await helper.aget_state(memory)).values["log"]}

    graph = chain(a=calls if kind == "sync" else acalls)
    assert [record(graph, {"n": 0}).state["value"] for _ in range(2)] == [["noted", "edited"]] * 2
    assert list(saver.list(None)) == []


def test_a_stub_reaches_a_subgraph_that_runs_in_a_thread_of_the_nodes_own():
    inner = chain(pay=raises(AssertionError("paid")))

    def team(state, config):
        with ThreadPoolExecutor() as pool:
            return pool.submit(inner.invoke, state, config).result()

    assert record(chain(team=team), {"n": 0}, stubs={"team/pay": {"n": 7}}).state["n"] == 7


def test_a_misspelt_stub_in_an_unseen_subgraph_is_an_error():
    with pytest.raises(ValueError, match="no node 'payy'; did you mean 'pay'"):
        record(chain(team=unseen(chain(pay=logs("paid")))), {"n": 0}, stubs={"team/payy": None})


def test_an_answer_that_nothing_asked_for_is_reported():
    with pytest.warns(UserWarning, match="without asking for the last answer"):
        record(chain(a=asks), {"n": 0}, resume=["yes", "and yes"])


def test_assert_ran_looks_into_subgraphs():
    run = record(chain(team=builder([(START, "writer")], writer=logs("w"), editor=logs("e")).compile()), {"n": 0})
    assert_ran(run, "team", "writer", "team/writer", without=["editor", "team/editor"])
    with pytest.raises(AssertionError, match="team/writer ran"):
        assert_ran(run, without=["team/writer"])
    with pytest.raises(AssertionError, match="editor did not run"):
        assert_ran(run, "editor")
    for typo in ("writr", "team/writr", "taem/writer"):
        with pytest.raises((ValueError, LookupError), match="has no node"):
            assert_ran(run, without=[typo])


def test_a_failed_assertion_on_a_stored_run_shows_its_writes(traced):
    traced.instrument()
    chain(a=writes(value={"pair": (1, "x"), 2: {3}})).invoke({"n": 0})
    with pytest.raises(AssertionError) as failure:
        assert_holds(traced.stored(), rule(lambda state: not state["value"]))
    assert "a wrote value = {\"pair\": [1, 'x'], 2: [3]}" in str(failure.value)
