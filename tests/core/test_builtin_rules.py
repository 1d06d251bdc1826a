"""Each built-in rule, live and on the stored trace."""

import contextlib
import threading
import time
from decimal import Decimal

import pytest
from langgraph.cache.memory import InMemoryCache
from langgraph.errors import GraphRecursionError, InvalidUpdateError
from langgraph.func import entrypoint, task
from langgraph.graph import END, START
from langgraph.types import CachePolicy, RetryPolicy, Send

import otel_agents
from otel_agents.invariants import (
    at_most,
    conserved,
    consistent_view,
    merged,
    min_confidence,
    must_run,
    never_runs,
    no_hazards,
    precedes,
    requires,
)
from tests.support.graphs import builder, chain, logs, parallel, writes


def sees(value, age=0):
    return lambda state: otel_agents.observe("load", value, as_of=time.time() - age)


def decides(confidence):
    return lambda state: otel_agents.decision("why", confidence=confidence)


def skipping(first):
    """`first` runs, and `b` could but does not."""
    return (
        builder([(START, "a")], a=first, b=writes()).add_conditional_edges("a", lambda state: END, ["b", END]).compile()
    )


def fan_out(count):
    made = builder([(START, "a")], a=writes(), b=logs("b"))
    return made.add_conditional_edges("a", lambda state: [Send("b", {})] * count).compile()


def total(state):
    return sum(state["value"])


A_THEN_B = chain(a=logs("a"), b=writes())
SIDE_BY_SIDE = parallel(a=logs("a"), b=writes())
ONLY_A = skipping(writes())
ENDLESS = builder([(START, "a"), ("a", "a")], a=writes()).compile().with_config(recursion_limit=5)


def moving(before, after):
    return chain(a=writes(value=before), b=writes(value=after))


@pytest.mark.parametrize(
    ("rule", "graph", "verdict"),
    [
        (precedes("a", "b"), A_THEN_B, "held"),
        (precedes("b", "a"), A_THEN_B, "violated"),
        (precedes("a", "b"), SIDE_BY_SIDE, "violated"),
        (precedes("b", "a"), SIDE_BY_SIDE, "violated"),
        (precedes("a", "b"), ONLY_A, "held"),
        (precedes("b", "a"), ONLY_A, "violated"),
        (precedes("a", "b", before="b"), A_THEN_B, "held"),
        (precedes("a", "b", before="b"), SIDE_BY_SIDE, "violated"),
        (precedes(merged("log"), "b"), A_THEN_B, "held"),
        (precedes(merged("log"), "b"), SIDE_BY_SIDE, "violated"),
        (precedes(merged("metrics"), "b"), A_THEN_B, "violated"),
        (precedes(merged("n"), "b"), A_THEN_B, "error"),
        (precedes("a", merged("log")), A_THEN_B, "held"),
        (precedes("b", merged("log")), A_THEN_B, "violated"),
        (must_run("a", "b"), A_THEN_B, "held"),
        (must_run("b"), ONLY_A, "violated"),
        (must_run("a", after=merged("log")), A_THEN_B, "held"),
        (never_runs("b"), ONLY_A, "held"),
        (never_runs("b"), A_THEN_B, "violated"),
        (never_runs("b", before="b"), A_THEN_B, "violated"),
        (at_most("b", 3), fan_out(3), "held"),
        (at_most("b", 3), fan_out(4), "violated"),
        (at_most("b", 3, before="b"), fan_out(4), "violated"),
        (at_most("a", 3), ENDLESS, "violated"),
        (at_most("a", 30), ENDLESS, None),
        (requires("b", when=lambda state: state["n"] > 5), skipping(writes(n=1)), "held"),
        (requires("b", when=lambda state: state["n"] > 5), skipping(writes(n=9)), "violated"),
        (requires("b", when=lambda run: run.ran("a")), A_THEN_B, "held"),
        (requires("a", when=lambda state: True, before="b"), SIDE_BY_SIDE, "violated"),
        (conserved(total, since="a", tolerance=0.01), moving([100], [60, 39.5]), "held"),
        (conserved(total, since="a", tolerance=0.01), moving([100], [60, 38]), "violated"),
        (conserved(total, since="a"), moving([0.1, 0.2], [0.3]), "held"),
        (conserved(total, since="a"), moving([10**18], [10**18 + 1]), "violated"),
        (conserved(total, since="a"), moving([Decimal("1.10")], [Decimal("1.11")]), "violated"),
        (conserved(total, since="a", tolerance=0.5), moving([1.0], [float("nan")]), "violated"),
        (conserved(lambda state: len(state["log"])), A_THEN_B, "violated"),
        (conserved(total, since="b"), ONLY_A, None),
        (consistent_view(), parallel(a=sees(72), b=sees(68)), "violated"),
        (consistent_view("load", tolerance=0.1), parallel(a=sees(72), b=sees(68)), "held"),
        (consistent_view("load", max_age=2), parallel(a=sees(72), b=sees(72, age=4)), "violated"),
        (consistent_view("load", max_age=9), parallel(a=sees("up"), b=sees("up", age=4)), "held"),
        (consistent_view("load"), chain(a=sees(72), b=sees(68)), "held"),
        (consistent_view("laod"), parallel(a=sees(72), b=sees(68)), None),
        (min_confidence(0.7, "b"), skipping(decides(0.7)), "held"),
        (min_confidence(0.7, "b"), skipping(decides(0.4)), "violated"),
        (min_confidence(0.7, "b"), chain(a=decides(0.4), b=writes()), "held"),
        (min_confidence(0.7, "b"), chain(b=writes(), a=decides(0.4)), "violated"),
        (min_confidence(0.7, "b"), skipping(chain(inner=decides(0.4))), "violated"),
        (no_hazards(), A_THEN_B, "held"),
        (no_hazards(), chain(team=chain(inner=writes(typo=1))), "violated"),
        (no_hazards("lost_update"), chain(a=writes(typo=1)), "held"),
        (no_hazards(), parallel(a=writes(n=1), b=writes(n=2)), "violated"),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_verdict(traced, rule, graph, verdict):
    traced.instrument(rule)
    with contextlib.suppress(GraphRecursionError, InvalidUpdateError):
        graph.invoke({})
    assert traced.verdicts() == traced.judge_stored(rule) == ([(rule.name, verdict)] if verdict else [])


def test_a_retry_is_not_another_visit(traced):
    errors = [ConnectionError()]

    def flaky(state):
        if errors:
            raise errors.pop()

    traced.instrument(at_most("a", 1, name="once"))
    chain(a=(flaky, {"retry_policy": RetryPolicy(initial_interval=0, jitter=False)})).invoke({})
    assert traced.verdicts() == [("once", "held")]


@pytest.mark.parametrize(("plan", "verdict"), [("in turn", "held"), ("overlap", "violated"), ("skip", "violated")])
def test_a_task_precedes_another_if_it_ended_before_the_other_began(traced, plan, verdict):
    applying = threading.Event()

    @task
    def validate():
        applying.wait(5 if plan == "overlap" else 0)

    @task
    def apply():
        applying.set()

    @entrypoint()
    def flow(_):
        validating = None if plan == "skip" else validate()
        if plan == "in turn":
            validating.result()
        apply().result()

    rules = precedes("validate", "apply", name="r"), precedes("validate", "apply", name="r2", before="apply")
    traced.instrument(*rules)
    flow.invoke(1)
    assert sorted(traced.verdicts()) == sorted(traced.judge_stored(*rules)) == [("r", verdict), ("r2", verdict)]


def test_a_task_that_was_never_called_can_still_be_required(traced):
    @task
    def audit():
        pass

    @entrypoint()
    def flow(careful):
        return audit().result() if careful else None

    traced.instrument(must_run("audit", name="r"))
    flow.invoke(False)
    assert traced.verdicts() == [("r", "violated")]


@pytest.mark.parametrize(("node", "verdicts"), [(decides(0.1), ["violated", "unknown"]), (writes(), ["held", "held"])])
def test_what_a_cached_node_decided_is_unknown(traced, node, verdicts):
    made = builder([(START, "a")], a=(node, {"cache_policy": CachePolicy()}), human=writes())
    graph, rule = made.compile(cache=InMemoryCache()), min_confidence(0.5, "human", name="r")
    traced.instrument(rule)
    for verdict in verdicts:
        graph.invoke({})
        assert traced.verdicts() == traced.judge_stored(rule) == [("r", verdict)]
