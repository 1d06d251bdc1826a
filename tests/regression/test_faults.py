import asyncio
import dataclasses
import itertools
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage
from langchain_core.tools import ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState
from langgraph.prebuilt import ToolNode
from langgraph.pregel._runner import PregelRunner
from langgraph.types import RetryPolicy, Send, interrupt
from pydantic import BaseModel

import otel_agents
from otel_agents.invariants import consistent_view
from otel_agents.testing import arecord, faults, record
from tests.support.graphs import builder, chain, logs, parallel, writes
from tests.support.versions import needs_langgraph

RETRY = {"retry_policy": RetryPolicy(initial_interval=0, jitter=False)}


@pytest.fixture(params=["sync", "async"])
def play(request):
    return record if request.param == "sync" else lambda *args, **options: asyncio.run(arecord(*args, **options))


@tool
def read_load(link: str) -> int:
    """The load on a link."""
    return 72


def reader(name):
    def node(state):
        load = read_load.invoke({"link": "x"})
        otel_agents.observe("load", load)
        return {"metrics": {name: load}}

    return node


def three():
    return parallel(a=logs("a"), b=logs("b"), c=logs("c"))


@pytest.mark.parametrize(
    ("fault", "log"),
    [
        (faults.force("b", {"log": ["forced"]}), ["a", "forced", "c"]),
        (faults.return_nothing("b"), ["a", "c"]),
        (faults.drop_write("b"), ["a", "c"]),
        (faults.duplicate_write("b", "log"), ["a", "b", "b", "c"]),
        (faults.merge_order("c", "a"), ["c", "b", "a"]),
        (faults.merge_order("b", "c", "a", step=1), ["b", "c", "a"]),
        (faults.crash("b"), ["a", "b", "c"]),
    ],
    ids=str,
)
def test_a_fault_has_its_effect_and_is_marked_in_the_trace(play, traced, fault, log):
    run = play(three(), {}, faults=[fault])
    assert run.state["log"] == log
    assert run.faults == [fault]
    (event,) = traced.events("fault")
    assert event["fault.kind"] + event["fault.detail"] == str(fault)
    assert traced.rebuilt_state()["log"] == log


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (faults.time_out("a"), TimeoutError),
        (faults.fail("a"), ConnectionError),
        (faults.fail("a", KeyError), KeyError),
        (faults.fail("a", ValueError("bad")), ValueError),
    ],
)
def test_an_injected_error_ends_the_run_and_is_its_error(play, fault, error):
    run = play(chain(a=logs("a"), b=logs("b")), {}, faults=[fault])
    assert (run.outcome, type(run.error), run.ran("b")) == ("error", error, False)


def test_a_retry_can_outlast_a_fault(play):
    run = play(chain(a=(logs("a"), RETRY)), {}, faults=[faults.fail("a", times=2)])
    assert (run.state["log"], run.visits("a")[0].attempt) == (["a"], 3)


class Model(BaseModel):
    n: int = 0
    value: int = 0
    other: int = 0


@dataclasses.dataclass
class Plain:
    n: int = 0
    value: int = 0
    other: int = 0


@pytest.mark.parametrize("schema", [None, Model, Plain])
@pytest.mark.parametrize(
    ("fault", "seen"),
    [(faults.stale_state("x"), 2), (faults.stale_state("x", steps=2), 1), (faults.stale_state("x", {"n": 9}), 9)],
)
def test_one_branch_alone_sees_a_stale_state(schema, fault, seen):
    def copies_to(key):
        return lambda state: {key: state.n if schema else state["n"]}

    edges = [(START, "a"), ("a", "b"), ("b", "x"), ("b", "y")]
    nodes = {"a": writes(n=2), "b": writes(n=3), "x": copies_to("value"), "y": copies_to("other")}
    state = record(builder(edges, *filter(None, [schema]), **nodes), {"n": 1}, faults=[fault]).state
    assert (state["value"], state["other"], state["n"]) == (seen, 3, 3)


def test_a_stale_view_reaches_back_over_a_pause(play):
    graph = chain(a=writes(n=2), b=lambda state: {"other": interrupt("?")}, c=lambda state: {"value": state["n"]})
    assert play(graph, {"n": 1}, resume=["ok"], faults=[faults.stale_state("c", steps=2)]).state["value"] == 1


def test_a_stale_observation_is_what_rules_see(play):
    rules = [consistent_view("load", name="agree"), consistent_view("load", tolerance=1, max_age=2, name="fresh")]
    graph = parallel(a=reader("a"), b=reader("b"))
    assert not play(graph, {}, invariants=rules).violated
    run = play(graph, {}, invariants=rules, faults=[faults.stale_observation("b", "load", 68, age=4)])
    assert [verdict.message for verdict in run.violations] == [
        "load: a saw 72, b saw 68",
        "load: b read a value 4.0 s old",
    ]


def test_a_tool_fault_strikes_in_the_named_node_only(play, traced):
    graph = parallel(a=reader("a"), b=reader("b"))
    assert play(graph, {}, faults=[faults.force("b", 68, tool="read_load")]).state["metrics"] == {"a": 72, "b": 68}
    assert [event["fault.kind"] for event in traced.events("fault")] == ["force"]
    assert play(graph, {}, faults=[faults.return_nothing(tool="read_load")]).state["metrics"] == {"a": None, "b": None}
    assert isinstance(play(graph, {}, faults=[faults.time_out("a", tool="read_load")]).error, TimeoutError)
    assert read_load.invoke({"link": "x"}) == 72


def test_a_tools_own_error_handling_sees_the_fault(play):
    careful = read_load.model_copy(update={"handle_tool_error": True})
    call = AIMessage("", tool_calls=[{"name": "read_load", "args": {"link": "x"}, "id": "1"}])
    fault = faults.fail(tool="read_load", error=ToolException("down"))
    run = play(chain(MessagesState, tools=ToolNode([careful])), {"messages": [call]}, faults=[fault])
    assert (run.state["messages"][-1].status, run.state["messages"][-1].content) == ("error", "down")


def test_after_a_crash_only_the_crashed_sibling_runs_again(play):
    ran = []

    def acts(name):
        return lambda state: ran.append(name) or {"log": [name]}

    graph = parallel(a=acts("a"), b=(acts("b"), RETRY), c=acts("c"))
    run = play(graph, {}, faults=[faults.crash("b"), faults.drop_write("c")])
    assert sorted(ran) == ["a", "b", "b", "c"]
    assert (run.outcome, run.state["log"], run.trajectory) == ("ok", ["a", "b"], [["a", "b", "c"]])


def test_a_crash_keeps_the_answer_that_the_node_had(play):
    def asks(state):
        return {"log": [interrupt("?")]}

    run = play(chain(a=asks, b=asks), {}, resume=[1, 2], faults=[faults.crash("a")])
    assert run.state["log"] == [1, 2]


@needs_langgraph("1.3.6")
def test_an_error_handler_sees_a_failure_and_not_a_crash(play):
    graph = chain(a=(logs("a"), {"error_handler": logs("handled")}))
    assert play(graph, {}, faults=[faults.fail("a")]).state["log"] == ["handled"]
    assert play(graph, {}, faults=[faults.crash("a")]).state["log"] == ["a"]


def test_a_crash_between_tasks_repeats_only_the_lost_one():
    ran = []
    work = task(name="work")(lambda n: ran.append(n))

    @entrypoint()
    def main(_):
        return [work(n).result() for n in (1, 2)]

    assert record(main, 0, faults=[faults.crash("work", visit=2)]).outcome == "ok"
    assert ran == [1, 2, 2]


def test_faults_reach_into_subgraphs(play):
    graph = chain(team=three())
    chosen = [faults.merge_order("team/c", "team/a"), faults.crash("team/b")]
    assert play(graph, {}, faults=chosen).state["log"] == ["c", "b", "a"]


def fan_out(count):
    made = builder([], worker=lambda n: {"log": [n]})
    return made.add_conditional_edges(START, lambda state: [Send("worker", n) for n in range(1, count + 1)]).compile()


@settings(max_examples=20)
@given(st.permutations(range(1, 6)))
def test_any_merge_order_can_be_had(order):
    run = record(fan_out(5), {}, faults=[faults.merge_order(*(f"worker#{n}" for n in order))])
    assert run.state["log"] == order
    assert [value for _, (value,) in run.merges("log")[0].writes] == order


def test_one_visit_can_be_singled_out():
    assert record(fan_out(3), {}, faults=[faults.drop_write("worker", visit=2)]).state["log"] == [1, 3]


def test_the_seed_decides_what_is_left_to_chance():
    graph, chosen = fan_out(12), [faults.merge_order(), faults.drop_write("worker", probability=0.5)]
    first, again, other = (record(graph, {}, faults=chosen, seed=seed).state["log"] for seed in (1, 1, 2))
    assert first == again != other
    assert 0 < len(first) < 12
    assert any(a > b for a, b in itertools.pairwise(first))


def test_a_fault_that_never_strikes_is_reported():
    with pytest.warns(UserWarning, match=r"drop_write\('a', key='lgo'\) never struck"):
        record(three(), {}, faults=[faults.drop_write("a", "lgo")])


@pytest.mark.parametrize(
    "make", [faults.fail, lambda: faults.merge_order("a"), lambda: faults.crash("a", probability=2)]
)
def test_a_fault_that_makes_no_sense_is_refused(make):
    with pytest.raises(ValueError, match="Fault"):
        make()


def test_a_node_that_ends_after_its_sibling_failed_logs_no_traceback(monkeypatch, caplog):
    commit = PregelRunner.commit

    def late(runner, task, error):
        time.sleep(0.3 if task.name == "slow" else 0)
        commit(runner, task, error)

    monkeypatch.setattr(PregelRunner, "commit", late)
    graph = parallel(slow=lambda state: time.sleep(0.1) or {"n": 1}, broken=lambda state: time.sleep(0.05) or 1 / 0)
    with pytest.raises(ZeroDivisionError):
        record(graph.copy({"checkpointer": InMemorySaver()}), {})
    assert "Traceback" not in caplog.text
