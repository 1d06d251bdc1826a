"""Built-in rules that name tools."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.types import Command, RetryPolicy, interrupt

from otel_agents import InvariantViolation, load_run
from otel_agents.invariants import at_most, called, merged, must_run, never_runs, precedes, requires
from tests.support.graphs import chain, logs, parallel, thread
from tests.support.internals import judge, untraced
from tests.support.otlp import as_document, save


@tool
def verify(fail: bool = False) -> str:
    """Checks who is asking."""
    if fail:
        raise ValueError("unknown customer")
    return "verified"


@tool
def refund(ask: bool = False) -> str:
    """Pays the money back."""
    return interrupt("sure?") if ask else "paid"


def uses(*tools, **arguments):
    def node(state):
        for each in tools:
            with contextlib.suppress(ValueError):
                each.invoke(arguments)

    return node


def invokes(*graphs):
    return lambda state: [graph.invoke({}) for graph in graphs] and None


VERIFIED_FIRST = precedes(called(verify), called("refund"))


@pytest.mark.parametrize(
    ("rule", "graph", "verdict"),
    [
        (VERIFIED_FIRST, chain(a=uses(verify), b=uses(refund)), "held"),
        (VERIFIED_FIRST, chain(a=uses(verify, refund)), "held"),
        (VERIFIED_FIRST, chain(a=uses(verify)), "held"),
        (VERIFIED_FIRST, chain(a=chain(x=uses(verify)), b=chain(x=uses(refund))), "held"),
        (VERIFIED_FIRST, chain(a=invokes(chain(x=uses(verify)), chain(y=uses(refund)))), "held"),
        (VERIFIED_FIRST, chain(a=uses(refund, verify, refund)), "violated"),
        (VERIFIED_FIRST, chain(a=uses(verify, fail=True), b=uses(refund)), "violated"),
        (VERIFIED_FIRST, parallel(a=uses(verify), b=uses(refund)), "violated"),
        (VERIFIED_FIRST, parallel(a=uses(verify, refund), b=uses(refund)), "violated"),
        (VERIFIED_FIRST, chain(a=parallel(x=uses(verify), y=uses(refund))), "violated"),
        (precedes(called(refund), called(refund)), chain(a=uses(refund)), "violated"),
        (precedes("a", called(refund)), chain(a=uses(), b=uses(refund)), "held"),
        (precedes("a", called(refund)), chain(a=uses(refund)), "violated"),
        (precedes(called(verify), "b"), chain(a=uses(verify), b=uses()), "held"),
        (precedes(called(verify), "b"), chain(a=uses(), b=uses(verify)), "violated"),
        (precedes(merged("log"), called(refund)), chain(a=logs("a"), b=uses(refund)), "held"),
        (precedes(merged("log"), called(refund)), parallel(a=logs("a"), b=uses(refund)), "violated"),
        (must_run(called(verify)), chain(a=uses(verify)), "held"),
        (must_run(called(verify)), chain(a=uses(verify, fail=True)), "violated"),
        (never_runs(called(refund)), chain(a=uses(verify)), "held"),
        (never_runs(called(verify)), chain(a=uses(verify, fail=True)), "violated"),
        (at_most(called(refund), 2), chain(a=uses(refund, verify, refund)), "held"),
        (at_most(called(refund), 2), chain(a=uses(refund, refund), b=chain(x=uses(refund))), "violated"),
        (requires(called(verify), when=lambda state: True), chain(a=uses(verify)), "held"),
        (requires(called(verify), when=lambda state: True), chain(a=uses(refund)), "violated"),
    ],
    ids=lambda value: getattr(value, "name", value),
)
@pytest.mark.parametrize("model_spans", [True, False])
def test_a_rule_about_tools_says_the_same_live_and_stored(traced, rule, graph, verdict, model_spans):
    traced.instrument(rule, model_spans=model_spans)
    # One at a time, so that parallel nodes end in the order that would pass by time alone.
    graph.invoke({}, {"max_concurrency": 1})
    assert traced.verdicts() == traced.judge_stored(rule) == [(rule.name, verdict)]


def test_a_tool_that_paused_is_called_once(traced):
    rules = [at_most(called(refund), 1), VERIFIED_FIRST]
    traced.instrument(*rules)
    graph, config = chain(checkpointer=InMemorySaver(), a=uses(verify), b=uses(refund, ask=True)), thread()
    graph.invoke({}, config)
    graph.invoke(Command(resume="yes"), config)
    assert traced.verdicts() == [("at_most_1_called_refund", "held"), ("called_verify_precedes_called_refund", "held")]


@pytest.mark.parametrize("call", [verify.invoke, lambda given: task(lambda: verify.invoke(given))().result()])
def test_a_call_of_a_nodes_failed_attempt_does_not_precede_that_node(traced, call):
    failures = [ConnectionError()]

    def pay(state):
        call({})
        if failures:
            raise failures.pop()

    rule = precedes(called(verify), "pay")
    traced.instrument(rule)
    chain(pay=(pay, {"retry_policy": RetryPolicy(initial_interval=0, jitter=False)})).invoke({})
    assert traced.verdicts() == traced.judge_stored(rule) == [(rule.name, "violated")]


@pytest.mark.parametrize(
    ("rule", "verdict"), [(precedes("check", called(refund)), "held"), (precedes(called(refund), "check"), "violated")]
)
def test_a_restored_task_keeps_its_place_among_the_calls(traced, rule, verdict):
    @task
    def check():
        pass

    @entrypoint(checkpointer=InMemorySaver())
    def flow(order):
        check().result()
        refund.invoke({})
        return interrupt("Anything else?"), interrupt("Sure?")

    traced.instrument(rule)
    config = thread()
    for given in ("order", Command(resume="no"), Command(resume="yes")):
        flow.invoke(given, config)
    assert traced.verdicts() == [(rule.name, verdict)]


def test_calls_in_a_thread_that_was_given_only_the_config_belong_to_their_node(traced):
    model = FakeMessagesListChatModel(responses=[AIMessage("Hello.")])

    def node(state, config):
        with ThreadPoolExecutor() as pool:
            pool.submit(refund.invoke, {}, config).result()
            pool.submit(model.invoke, "Hi.", config).result()
            pool.submit(list, model.stream("Hi.", config)).result()

    rule = never_runs(called(refund))
    traced.instrument(rule)
    chain(a=node).invoke({})
    assert traced.verdicts() == traced.judge_stored(rule) == [(rule.name, "violated")]
    parents = [span.parent for span in traced.of_kind("tool") + traced.of_kind("model")]
    assert parents == [traced.one("node a").context] * 3


def test_a_gate_on_a_resume_sees_the_calls_of_a_sibling_that_had_finished(traced):
    graph, config = parallel(checkpointer=InMemorySaver(), a=uses(refund), b=asks(verify)), thread()
    once = at_most(called(refund), 1, name="once")
    traced.instrument(once, never_runs(called(refund), before="b", enforce=True))
    graph.invoke({}, config)
    with pytest.raises(InvariantViolation, match="must never run"):
        graph.invoke(Command(resume="yes"), config)
    # The refused resume restored nothing, which is no reason to forget it.
    traced.instrument(once)
    graph.invoke(Command(resume="yes"), config)
    assert traced.verdicts() == [("once", "held")]


def asks(*tools):
    def node(state):
        for each in tools:
            interrupt("Go on?")
            each.invoke({})

    return node


@pytest.mark.parametrize(
    ("make", "allowed"),
    [
        (lambda saver: chain(checkpointer=saver, a=asks(verify, refund)), 1),
        (lambda saver: chain(checkpointer=saver, a=chain(x=asks(verify, refund))), 1),
        (lambda saver: chain(checkpointer=saver, a=chain(x=asks(verify), y=asks(refund))), 0),
    ],
    ids=["node", "node of a subgraph", "steps of a subgraph"],
)
@pytest.mark.parametrize(("elsewhere", "verdict"), [(False, "violated"), (True, "unknown")])
def test_calls_are_not_known_once_another_process_has_had_a_turn(traced, tmp_path, make, allowed, elsewhere, verdict):
    rule = at_most(called(verify), allowed, name="r")
    graph, config = make(InMemorySaver()), thread()
    traced.instrument(rule)
    graph.invoke({}, config)
    with untraced() if elsewhere else contextlib.nullcontext():
        graph.invoke(Command(resume="yes"), config)
    graph.invoke(Command(resume="yes"), config)
    assert traced.verdicts() == [("r", verdict)]
    stored = load_run(source=save(tmp_path / "runs.json", as_document(traced.spans)))
    assert [each.verdict for each in judge(stored, [rule])] == [verdict]


def test_calls_of_an_earlier_turn_do_not_count_in_one_that_another_process_began(traced):
    def pay(state):
        if state["n"] == 1:
            refund.invoke({"ask": True})

    rule = never_runs(called(refund))
    graph, config = chain(checkpointer=InMemorySaver(), pay=pay), thread()
    traced.instrument(rule)
    graph.invoke({"n": 1}, config)
    with untraced():
        graph.invoke({"n": 2}, config, interrupt_before=["pay"])
    graph.invoke(None, config)
    assert traced.verdicts() == [(rule.name, "unknown")]


def test_an_agent_that_refunds_unverified_is_caught(traced):
    class Model(FakeMessagesListChatModel):
        def bind_tools(self, tools, **options):
            return self

    replies = [AIMessage("", tool_calls=[{"name": "refund", "args": {}, "id": "1"}]), AIMessage("Done.")]
    traced.instrument(VERIFIED_FIRST)
    create_agent(Model(responses=replies), [verify, refund]).invoke({"messages": "My money, please."})
    (violation,) = traced.stored().violations
    assert violation.message == "called(refund) came in step 2 with no earlier called(verify)"
    assert violation.nodes == ("tools",)


def test_a_subgraphs_call_is_blamed_on_the_node_that_ran_it(traced):
    traced.instrument(never_runs(called(refund)))
    chain(billing=chain(tools=uses(refund))).invoke({})
    assert [verdict.nodes for verdict in traced.stored().violations] == [("billing",)]
