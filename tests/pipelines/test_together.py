"""Agents that overlap or nest, and the rules on them."""

import asyncio
import contextvars
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import interrupt

import otel_agents
from otel_agents import InvariantViolation, invariant, pipeline, traceable, why
from otel_agents.invariants import at_most, must_run, no_hazards, precedes, requires
from tests.support.graphs import chain, thread
from tests.support.tracing import Traced


def agent(name, **update):
    return traceable(lambda state: {**state, **update}, name=name)


def slow(name, turns=1, **update):
    async def work(state):
        for _ in range(turns):
            await asyncio.sleep(0)
        return {**state, **update}

    return traceable(work, name=name)


def test_gathered_agents_share_a_step(traced):
    rule = precedes("a", "b")
    traced.instrument(rule, no_hazards())

    @pipeline("p")
    async def run(state):
        first, second = await asyncio.gather(slow("a", a=1, both=1)(state), slow("b", b=2, both=2)(state))
        return agent("join")({**first, **second})

    final = asyncio.run(run({"n": 0}))
    stored = traced.stored()
    assert stored.trajectory == [["a", "b"], ["join"]]
    assert [node.writes for node in stored.steps[0].nodes] == [{"a": 1, "both": 1}, {"b": 2, "both": 2}]
    assert traced.rebuilt_state() == final
    assert sorted(traced.verdicts()) == [("a_precedes_b", "violated"), ("no_hazards", "held")]
    assert traced.judge_stored(rule) == [("a_precedes_b", "violated")]


def test_a_chain_beside_a_slow_agent(traced):
    rules = precedes("a", "c"), invariant(lambda run: run.state["a"] == 1, name="fresh", before="c", enforce=True)
    rules += (precedes("a", "b"),)
    traced.instrument(*rules)

    async def a_then_c(state):
        return await slow("c", c=3)(await slow("a", a=1)(state))

    @pipeline("p")
    async def run(state):
        await asyncio.gather(a_then_c(state), slow("b", 9, b=2)(state))

    asyncio.run(run({"n": 0}))
    assert traced.stored().trajectory == [["a"], ["c"], ["b"]]
    assert traced.rebuilt_state() == {"n": 0, "a": 1, "b": 2, "c": 3}
    assert (
        sorted(traced.verdicts())
        == sorted(traced.judge_stored(*rules))
        == [("a_precedes_b", "violated"), ("a_precedes_c", "held"), ("fresh", "held")]
    )


def test_a_gate_sees_each_overlapping_agents_own_state(traced):
    traced.instrument(invariant(lambda run: run.state["n"] < 5, name="small", before="pay", enforce=True))

    @pipeline("p")
    async def run():
        return await asyncio.gather(*(slow("pay")({"n": n}) for n in (1, 9, 2)), return_exceptions=True)

    assert [type(result) for result in asyncio.run(run())] == [dict, InvariantViolation, dict]
    assert traced.stored().complete and len(traced.stored().visits("pay")) == 2


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4)), min_size=2, max_size=5))
def test_agents_on_separate_items_are_each_judged_on_their_own(items):
    seen = []
    rules = [
        invariant(lambda run: not seen.append(("before", *run.state.values())), name="gate", before="work"),
        invariant(lambda run: not seen.append(("after", *run.state.values())), name="result", after="work"),
    ]
    traced = Traced().instrument(*rules)

    async def work(n, wait, turns):
        for _ in range(wait):
            await asyncio.sleep(0)
        await slow("work", turns, twice=2 * n)({"n": n})

    @pipeline("p")
    async def run():
        await asyncio.gather(*(work(n, *item) for n, item in enumerate(items)))

    asyncio.run(run())
    expected = sorted(each for n in range(len(items)) for each in (("before", n), ("after", n, 2 * n)))
    live, seen[:] = sorted(seen), []
    traced.judge_stored(*rules)
    assert live == sorted(seen) == expected


def test_a_gate_counts_the_agents_that_are_still_running(traced):
    traced.instrument(at_most("pay", 2, before="pay", enforce=True))

    @pipeline("p")
    async def run():
        return await asyncio.gather(*(slow("pay")({"n": n}) for n in range(3)), return_exceptions=True)

    assert [type(result) for result in asyncio.run(run())] == [dict, dict, InvariantViolation]


@pytest.mark.parametrize("turns", [(1, 3), (3, 1)])
def test_who_had_run_before_an_overlapping_agent_is_not_guessed_later(traced, turns):
    rule = requires("a", when=lambda state: True, before="b", name="r")
    traced.instrument(rule)

    async def both():
        async with pipeline("p"):
            await asyncio.gather(slow("a", turns[0])({"i": 1}), slow("b", turns[1])({"i": 2}))

    asyncio.run(both())
    assert (traced.verdicts(), traced.judge_stored(rule)) == ([("r", "violated")], [("r", "unknown")])


def test_an_agent_that_has_yet_to_run_is_no_misspelling_of_its_twin(traced):
    first, second = agent("researcher_1"), agent("researcher_2")
    rule = invariant(lambda run: not run.ran("researcher_2"), before="researcher_1", name="r")
    traced.instrument(rule)
    with pipeline("p"):
        first({})
    assert traced.verdicts() == traced.judge_stored(rule) == [("r", "held")]
    assert second({}) == {}


def test_a_source_from_the_pipelines_own_code_goes_to_the_next_agent(traced, caplog):
    with pipeline("p"):
        otel_agents.source("notes.md", "There are 3,700 riders.")
        otel_agents.decision("no agent made it")
        agent("writer", draft="3,700 riders")({})
        otel_agents.source("late.md", "Nothing new.")
    run = traced.stored()
    assert [(each.node, each.id) for each in run.sources] == [("writer", "notes.md"), ("writer", "late.md")]
    assert why(run, "3,700").origin.kind == "source"
    assert (run.decisions, "decision() records nothing" in caplog.text) == ([], True)


def test_a_slow_agent_is_answerable_for_what_it_received(traced):
    async def a_then_c(state):
        return await slow("c")(await slow("a", x=77)(state))

    @pipeline("p")
    async def run(state):
        await asyncio.gather(a_then_c(state), slow("b", 9, y=77, z=88)(state))

    asyncio.run(run({"n": 0}))
    stored = traced.stored()
    assert dict(stored.state_before("b")) == {"n": 0}
    assert [link.node for link in why(stored, 77).chain if link.action == "introduced"] == ["a", "b"]
    assert (why(stored, 77).paths, why(stored, 88).origin.node) == (("/x", "/y"), "b")


def test_edits_of_a_shared_object_are_pinned_on_nobody(traced):
    async def edit(state, key):
        await asyncio.sleep(0)
        state[key] = 1200
        await asyncio.sleep(0)

    @pipeline("p")
    async def run(state):
        await asyncio.gather(traceable(edit, name="a")(state, "a"), traceable(edit, name="b")(state, "b"))

    asyncio.run(run({}))
    stored = traced.stored()
    assert [node.writes for node in stored.steps[0].nodes] == [{}, {}]
    assert (traced.rebuilt_state(), stored.hazards) == ({"a": 1200, "b": 1200}, [])


@pytest.mark.parametrize("with_context", [True, False])
def test_agents_in_a_thread_pool(traced, with_context):
    barrier = threading.Barrier(3)

    def work(state, key):
        barrier.wait(10)
        return {key: 1}

    with pipeline("p"), ThreadPoolExecutor(3) as pool:
        state = agent("start", n=1)({})
        for key in "abc":
            call = (traceable(work, name=key), state, key)
            pool.submit(contextvars.copy_context().run, *call) if with_context else pool.submit(*call)
    (run,) = traced.stored_runs()
    assert (run.trajectory, dict(run.state)) == ([["start"], ["a", "b", "c"]], {"n": 1, "a": 1, "b": 1, "c": 1})


def test_a_thread_that_cannot_be_placed_is_warned_of(traced, caplog):
    with pipeline("p"), ThreadPoolExecutor(1) as pool:
        pool.submit(agent("stray"), {}).result()
    assert "copy_context" in caplog.text


def test_concurrent_runs_of_one_pipeline_stay_apart(traced):
    shared = pipeline("p")

    async def run(n):
        async with shared:
            await slow("b", 5 - n)(await slow("a", n)({"n": n}))

    async def main():
        await asyncio.gather(*map(run, range(4)))

    asyncio.run(main())
    assert [(run.state["n"], run.trajectory) for run in traced.stored_runs()] == [(n, [["a"], ["b"]]) for n in range(4)]


def test_an_async_pipeline_behind_a_plain_function(traced):
    asyncio.run(pipeline("p")(lambda state: slow("a", n=2)(state))({"n": 1}))
    assert [(run.graph, run.trajectory) for run in traced.stored_runs()] == [("p", [["a"]])]


def test_agents_that_are_cancelled_or_outlive_the_pipeline(traced):
    async def main():
        async with pipeline("p"):
            late = asyncio.ensure_future(slow("late", 50)({}))
            await slow("quick", 3)({})
        assert await late == {}

    asyncio.run(main())
    stored = traced.stored()
    assert (stored.complete, stored.visits("late")[0].outcome, stored.ran("quick")) == (True, "cancelled", True)


def test_a_gate_stops_the_agent_and_can_be_passed_once_mended(traced):
    gate = invariant(lambda run: run.state["n"] < 5, name="small", before="pay", enforce=True)
    traced.instrument(gate)
    paid = []
    pay = traceable(lambda state: paid.append(state["n"]), name="pay")
    with pytest.raises(InvariantViolation), pipeline("p"):
        pay(agent("plan", n=9)({}))
    assert (paid, traced.stored().outcome, traced.judge_stored(gate)) == ([], "error", [("small", "violated")])
    with pipeline("p"):
        with pytest.raises(InvariantViolation):
            pay({"n": 9})
        pay({"n": 1})
    assert (paid, traced.stored().violated) == ([1], True)
    assert traced.judge_stored(gate) == [("small", "violated"), ("small", "held")]


@pytest.mark.parametrize(
    ("rule", "options", "expected"),
    [
        (must_run("reviewer"), {}, []),
        (must_run("reviewer"), {"agents": [agent("writer"), "reviewer"]}, ["violated"]),
        (must_run("reviewer", graph="p"), {}, ["violated"]),
        (must_run("reviewer", graph="other"), {}, []),
        (precedes("planner", "writer"), {}, ["violated"]),
        (precedes("planer", "writer"), {"agents": ["planner", "writer"]}, ["error"]),
    ],
)
def test_which_rules_apply_to_a_run_of_the_writer_alone(traced, rule, options, expected):
    traced.instrument(rule)
    with pipeline("p", **options):
        agent("writer")({})
    assert [verdict for _, verdict in traced.verdicts()] == expected
    assert traced.judge_stored(rule) == traced.verdicts()


def test_a_pipeline_is_known_by_the_agents_of_its_earlier_runs(traced):
    traced.instrument(must_run("reviewer"))
    for name, called in (("p", "reviewer"), ("p", "writer"), ("unrelated", "writer")):
        with pipeline(name):
            agent(called)({})
    assert [[v.verdict for v in run.verdicts] for run in traced.stored_runs()] == [["held"], ["violated"], []]


def test_a_lone_agent_breaks_no_rule_of_order(traced):
    traced.instrument(precedes("planner", "writer"))
    agent("planner")({})
    agent("writer")({})
    assert not any(run.violated for run in traced.stored_runs())


def test_an_agent_inside_an_agent_is_its_call(traced):
    traced.instrument(precedes("a", "b"), must_run("b", graph="p"))
    with pipeline("p"):
        traceable(lambda state: agent("b", b=2)(agent("a", a=1)(state)), name="boss")({})
    run = traced.stored()
    assert (run.trajectory, run.visits("a")[0].output) == ([["boss", "a", "b"]], {"a": 1})
    assert {verdict for _, verdict in traced.verdicts()} == {"held"}


def test_a_pipeline_inside_an_agent_or_a_node_is_a_subgraph(traced):
    inner = pipeline("inner")(lambda state: agent("a", n=2)(state))
    with pipeline("outer"):
        traceable(inner, name="boss")({"n": 1})
    chain(node=inner).invoke({"n": 1})
    for run in traced.stored_runs():
        assert [(sub.graph, sub.state["n"]) for sub in run.subgraphs] == [("inner", 2)]
    assert len(traced.stored_runs()) == 2


def test_a_graph_inside_an_agent_is_a_subgraph(traced):
    with pipeline("outer"):
        traceable(chain(name="graph", node=lambda state: {"n": 2}).invoke, name="boss")({"n": 1})
    assert [sub.graph for sub in traced.stored().subgraphs] == ["graph"]


def test_an_agent_as_a_langgraph_node(traced):
    @traceable
    def ask(state, config):
        otel_agents.decision(config["metadata"]["langgraph_node"])
        return {"value": interrupt("sure?")}

    traced.instrument(at_most("own", 1))
    chain(checkpointer=InMemorySaver(), own=agent("own", n=2), other=ask).invoke({"n": 1}, thread())
    run = traced.stored()
    assert (run.trajectory, run.violated, run.complete) == ([["own"], ["other", "ask"]], False, True)
    assert (run.visits("ask")[0].outcome, run.decisions[0].reason) == ("interrupted", "other")


CALLS = st.tuples(st.integers(0, 3), st.sampled_from(["copy", "edit", "update", "fail", "nest"]))


@settings(max_examples=60)
@given(st.lists(st.lists(CALLS, min_size=1, max_size=3), min_size=1, max_size=3))
def test_any_interleaving_is_recorded_whole_and_gated_on_the_right_state(chains):
    seen, received = [], []
    traced = Traced().instrument(invariant(lambda run: not seen.append(dict(run.state)), before="work"))

    @traceable
    async def work(state, key, turns, how):
        received.append(dict(state))
        await slow("inner" if how == "nest" else "wait", turns)(state)
        if how == "fail":
            raise KeyError(key)
        return state.update({key: 1}) if how == "edit" else {key: 1} if how == "update" else {**state, key: 1}

    async def follow(state, number, calls):
        for index, call in enumerate(calls):
            result = await work(state, f"k{number}{index}", *call)
            state = {**state, **result} if result else state

    async def main():
        async with pipeline("p") as block:
            state = {"n": 0}
            await asyncio.gather(*(follow(state, *each) for each in enumerate(chains)), return_exceptions=True)
        return block.run

    live, stored = asyncio.run(main()), traced.stored()
    assert stored.complete and not traced.open and seen == received
    assert (stored.trajectory, dict(stored.state)) == (live.trajectory, dict(live.state))
    assert len(stored.visits("work")) == len(received)
    in_order = sorted(stored.visits("work"), key=lambda visit: visit.start_time)
    assert [dict(visit.input) for visit in in_order] == received


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_gate_counts_an_agent_that_calls_itself_in_a_forked_worker(traced):
    def pay_again():
        with pytest.raises(InvariantViolation, match="2 visits of pay"):
            pay({"again": True})

    worker = multiprocessing.get_context("fork").Process(target=pay_again)

    @traceable
    def pay(state):
        if not state:
            worker.start(), worker.join()

    traced.instrument(at_most("pay", 1, before="pay", enforce=True))
    with pipeline("payments", agents=[pay]):
        pay({})
    assert worker.exitcode == 0


def test_a_source_that_cannot_be_read_does_not_fail_the_pipelines_own_code(caplog):
    class Ambiguous:
        def __bool__(self):
            raise ValueError("truth value is ambiguous")

    traced = Traced().instrument(strict=False)
    with pipeline("research"):
        otel_agents.source("page", "text", rejected=Ambiguous())
    assert (traced.stored().outcome, len(caplog.records)) == ("ok", 1)
