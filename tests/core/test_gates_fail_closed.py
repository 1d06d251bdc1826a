"""Whatever fails, and however things are wired, a gated node runs only if its rule held.

Faults are injected into private code, so this file imports it.
"""

import asyncio
import contextlib
import itertools
import json
import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor

import pytest
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START
from langgraph.pregel import _runner
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics._internal.instrument import Counter, Histogram
from opentelemetry.sdk.trace import Span, SpanProcessor, SynchronousMultiSpanProcessor, Tracer, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ParentBased

import otel_agents
from otel_agents import InvariantSpanProcessor, InvariantViolation, invariant, pipeline, traceable
from otel_agents._adapters.langgraph import adapter, new_run, patches
from otel_agents._adapters.langgraph.patches import tracing_patches
from otel_agents._adapters.plain.pipeline import Pipeline
from otel_agents._recording.recorder import Recorder
from otel_agents._recording.tracker import StateTracker
from otel_agents.invariants import called, conserved, consistent_view, never_runs
from otel_agents.invariants._judge import Judge
from otel_agents.invariants._processor import RunProcessor
from tests.support.graphs import builder, chain, thread, writes
from tests.support.processes import cli, write_script
from tests.support.tracing import Traced
from tests.support.versions import needs_langgraph


def small(**options):
    return invariant(lambda run: run.state["n"] < 100, name="small", before="pay", enforce=True, **options)


@tool
def look_up() -> str:
    """Looks the order up."""
    return "found"


def prepare(state):
    look_up.invoke({})
    otel_agents.decision("the usual", confidence=0.9)
    return {"log": ["prepared"], "typo": 1}


def as_node(pay, n):
    chain(checkpointer=InMemorySaver(), prepare=prepare, pay=pay).invoke({"n": n}, thread())


def as_async_node(pay, n):
    asyncio.run(chain(checkpointer=InMemorySaver(), prepare=prepare, pay=pay).ainvoke({"n": n}, thread()))


def in_a_subgraph(pay, n):
    chain(team=chain(prepare=prepare, pay=pay)).invoke({"n": n})


def as_task(pay, n):
    paying = task(lambda: pay({}), name="pay")
    chain(prepare=prepare, caller=lambda state: paying().result()).invoke({"n": n})


def as_agent(pay, n):
    with pipeline("p"):
        traceable(pay, name="pay")({"n": n, **traceable(prepare)({"n": n})})


def as_agent_in_a_node(pay, n):
    chain(caller=lambda state: traceable(pay, name="pay")(state)).invoke({"n": n})


APPS = [as_node, as_async_node, in_a_subgraph, as_task, as_agent, as_agent_in_a_node]


def outcome(app, n):
    paid = []
    try:
        app(lambda state: paid.append(n), n)
    except InvariantViolation as stop:
        return "paid and stopped" if paid else f"stopped by {stop.verdicts[0].invariant}"
    return "paid" if paid else "nothing"


def failing_at(patch, owner, name, position):
    """Makes one call of the method fail, or with None every call. Returns a list that grows when one has."""
    original, count, failures = getattr(owner, name), itertools.count(), []

    def fail(*arguments, **options):
        if position in (None, next(count)):
            failures.append(name)
            raise LookupError(f"{name} failed")
        return original(*arguments, **options)

    patch.setattr(owner, name, fail)
    return failures


def each_failure(owner, name, app, n):
    """The outcome when every call of the method fails, and then when each single one does."""
    for position in itertools.chain([None], itertools.count()):
        with pytest.MonkeyPatch.context() as patch:
            failures = failing_at(patch, owner, name, position)
            otel_agents.uninstrument()
            traced = Traced().instrument(small(), strict=False)
            result = outcome(app, n)
        if not failures:
            return
        yield result, traced


SDK_CALLS = [
    (TracerProvider, "get_tracer"),
    (Tracer, "start_span"),
    (ParentBased, "should_sample"),
    (RandomIdGenerator, "generate_span_id"),
    (RandomIdGenerator, "generate_trace_id"),
    (Traced, "on_start"),
    (Traced, "on_end"),
    *((Span, name) for name in ("is_recording", "get_span_context", "set_attributes", "add_event", "end")),
    (MeterProvider, "get_meter"),
    (Counter, "add"),
    (Histogram, "record"),
]


@pytest.mark.parametrize("app", APPS)
@pytest.mark.parametrize(("owner", "name"), SDK_CALLS, ids=[name for _, name in SDK_CALLS])
def test_a_failure_in_the_sdk_neither_opens_a_gate_nor_shuts_it(app, owner, name):
    assert {result for result, _ in each_failure(owner, name, app, 500)} <= {"stopped by small"}
    assert {result for result, _ in each_failure(owner, name, app, 5)} == {"paid"}


@pytest.mark.parametrize("name", ["set_status", "set_attribute"])
@pytest.mark.parametrize("app", APPS)
def test_a_failure_to_mark_the_violation_does_not_open_the_gate(app, name):
    assert {result for result, _ in each_failure(Span, name, app, 500)} == {"stopped by small"}


@pytest.mark.parametrize("app", [as_node, in_a_subgraph])
def test_a_trace_that_lost_a_span_to_the_sdk_passes_no_check(app):
    rule = never_runs(called(look_up))
    verdicts = {
        verdict
        for _, traced in each_failure(Tracer, "start_span", app, 5)
        for _, verdict in (traced.judge_stored(rule) if traced.of_kind("run") else ())
    }
    assert "unknown" in verdicts and "held" not in verdicts


OUR_CALLS = [
    (new_run, "describe"),
    (adapter.LoopAdapter, "_make_tasks"),
    (adapter.LoopAdapter, "_add"),
    (Pipeline, "__init__"),
    (Pipeline, "begin_agent"),
    *((Recorder, name) for name in ("__init__", "open", "begin_step", "admit", "start", "commit")),
    (StateTracker, "observe"),
    *((RunProcessor, name) for name in ("__init__", "before_step", "before_call", "_evaluate", "report")),
    (Judge, "_ask"),
]


@pytest.mark.parametrize(("owner", "name"), OUR_CALLS, ids=[name for _, name in OUR_CALLS])
def test_a_failure_of_our_own_does_not_open_a_gate(owner, name):
    assert {result for app in APPS for result, _ in each_failure(owner, name, app, 500)} == {"stopped by small"}


def hooks_of_the_engine():
    return [hook for hook in tracing_patches.patches() if hook.name in vars(hook.owner) and hook.owner is not _runner]


@pytest.mark.parametrize("hook", hooks_of_the_engine(), ids=lambda hook: hook.name)
@pytest.mark.parametrize("how", ["moved", "displaced"])
def test_a_hook_that_is_never_called_does_not_open_a_gate(monkeypatch, hook, how):
    original, followed = vars(hook.owner)[hook.name], []
    monkeypatch.setattr(
        patches, "adapter_for", lambda *given: followed.append(new_run.adapter_for(*given)) or followed[-1]
    )
    with monkeypatch.context() as patch:
        if how == "moved":  # an upgrade has put the method elsewhere, so there is nothing to hook
            present = [
                each._replace(name="gone") if each[:2] == hook[:2] else each for each in tracing_patches.patches()
            ]
            patch.setattr(tracing_patches, "patches", lambda: present)
        Traced().instrument(small(), strict=False)
    with monkeypatch.context() as patch:
        patch.setattr(hook.owner, hook.name, original)
        assert {outcome(app, 500) for app in APPS[:5]} == {"stopped by small"}
    # Without its hook at the exit a run never ends, and would keep the hooks in place for later tests.
    for each in filter(None, reversed(followed)):
        each._close("cancelled")


@needs_langgraph("1.2")
def test_an_error_handler_is_stopped_even_if_its_hook_is_never_called():
    handled = []
    graph = chain(a=(lambda state: 1 / 0, {"error_handler": lambda state: handled.append(1)}))
    (handler,) = graph.nodes.keys() - {START, "a"}
    (hook,) = (hook for hook in tracing_patches.patches() if hook.name == "schedule_error_handler")
    original = vars(hook.owner)[hook.name]
    Traced().instrument(never_runs(handler, before=handler, enforce=True))
    setattr(hook.owner, hook.name, original)
    with pytest.raises(InvariantViolation):
        graph.invoke({})
    assert not handled


@pytest.mark.parametrize("name", ["run_with_retry", "arun_with_retry"])
def test_a_gate_is_refused_by_name_if_tasks_cannot_be_stopped(monkeypatch, name):
    monkeypatch.delattr(_runner, name)
    for declare in (lambda rules: otel_agents.instrument(invariants=rules), InvariantSpanProcessor):
        with pytest.raises(ValueError, match=r"cannot enforce small.*OTEL_AGENTS_REPORT_ONLY"):
            declare([small()])
    monkeypatch.setenv("OTEL_AGENTS_REPORT_ONLY", "1")
    Traced().instrument(small())


def test_report_only_is_the_way_out_of_a_fault(monkeypatch):
    monkeypatch.setenv("OTEL_AGENTS_REPORT_ONLY", "1")
    assert {result for app in APPS for result, _ in each_failure(Recorder, "__init__", app, 500)} == {"paid"}


def test_a_run_that_began_before_the_gate_was_declared_stops_at_it():
    stream = chain(a=writes(n=500), pay=writes()).stream({})
    next(stream)
    Traced().instrument(small())
    with pytest.raises(InvariantViolation, match="began before instrument"):
        list(stream)


@pytest.mark.parametrize(
    "rule",
    [
        conserved(lambda state: state["n"], since="later", before="pay", enforce=True),
        consistent_view("price", before="pay", enforce=True),
    ],
    ids=lambda rule: rule.name,
)
def test_a_gate_with_nothing_to_judge_stays_shut(traced, rule):
    traced.instrument(rule)
    with pytest.raises(InvariantViolation, match=r"later has not run|no node has observed 'price'"):
        chain(pay=writes(), later=writes()).invoke({"n": 1})
    assert traced.verdicts() == traced.judge_stored(rule) == [(rule.name, "unknown")]


COPIES = {
    "itself": lambda graph: graph,
    "renamed": lambda graph: graph.copy({"name": "agent", "checkpointer": None}),
    "with_config": lambda graph: graph.with_config(run_name="other"),
    "with_retry": lambda graph: graph.with_retry(stop_after_attempt=1),
    "with_types": lambda graph: graph.with_types(input_type=dict),
    "bind": lambda graph: graph.bind(),
    "with_fallbacks": lambda graph: graph.with_fallbacks([]),
    "several": lambda graph: graph.with_config(tags=["x"]).bind().with_retry(stop_after_attempt=1).with_fallbacks([]),
}


@pytest.mark.parametrize("declared", COPIES)
def test_a_gate_follows_its_graph_through_copies_and_wrappers(traced, declared):
    graph, other = chain(pay=writes(value="paid")), chain(pay=writes(value="paid"))
    traced.instrument(small(graph=COPIES[declared](graph)))
    for copy in COPIES.values():
        with pytest.raises(InvariantViolation):
            copy(graph).invoke({"n": 500})
        assert copy(other).invoke({"n": 500})["value"] == "paid"


def test_a_gate_covers_the_fallback_that_takes_over_from_a_stopped_graph(traced):
    both = chain(pay=writes()).with_fallbacks([chain(pay=writes())])
    traced.instrument(small(graph=both))
    with pytest.raises(InvariantViolation):
        both.invoke({"n": 500})


def test_a_renamed_entrypoint_keeps_its_gate(traced):
    pay = task(lambda: None, name="pay")
    flow = entrypoint()(lambda _: pay().result())
    traced.instrument(never_runs("pay", before="pay", enforce=True, graph=flow))
    with pytest.raises(InvariantViolation):
        flow.copy({"name": "agent"}).invoke(1)


def test_another_compilation_under_another_name_is_another_graph(traced):
    made = builder([(START, "pay")], pay=writes(value="paid"))
    traced.instrument(small(graph=made.compile(name="live")))
    assert made.compile(name="rehearsal").invoke({"n": 500})["value"] == "paid"


def test_what_is_no_graph_is_refused():
    with pytest.raises(TypeError, match="takes a graph"):
        small(graph=RunnableLambda(dict) | chain(pay=writes()))


class Forwarding(SpanProcessor):
    def __init__(self, inner):
        self.inner = inner


def in_a_closure(inner):
    class Hiding(SpanProcessor):
        def on_end(self, span):
            inner.on_end(span)

    return Hiding()


def among_several(inner):
    several = SynchronousMultiSpanProcessor()
    several.add_span_processor(inner)
    return several


@pytest.mark.parametrize("wrap", [lambda inner: inner, among_several, Forwarding, in_a_closure])
@pytest.mark.parametrize("wiring", ["no instrument()", "given", "given first", "not given"])
def test_the_gate_of_a_processor_holds_however_it_is_wired(wrap, wiring, tmp_path):
    provider = TracerProvider(ALWAYS_OFF, shutdown_on_exit=False)
    if wiring == "given first":
        otel_agents.instrument(tracer_provider=provider)
    provider.add_span_processor(wrap(InvariantSpanProcessor([small()])))
    if wiring in ("given", "not given"):
        otel_agents.instrument(tracer_provider=provider if wiring == "given" else None)
    assert {outcome(app, 500) for app in APPS} == {"stopped by small"}
    assert {outcome(app, 5) for app in APPS} == {"paid"}
    assert otel_agents.flush()
    assert (tmp_path / ".otel-agents").exists() == (wiring == "not given")


def test_the_gate_of_a_processor_leaves_another_providers_runs_alone():
    gated, plain = TracerProvider(shutdown_on_exit=False), TracerProvider(shutdown_on_exit=False)
    gated.add_span_processor(InvariantSpanProcessor([small()]))
    plain.add_span_processor(SimpleSpanProcessor(InMemorySpanExporter()))
    otel_agents.instrument(tracer_provider=plain)
    assert outcome(as_node, 500) == "paid"


@pytest.mark.parametrize("variable", ["OTEL_AGENTS_REPORT_ONLY", "OTEL_AGENTS_DISABLED"])
def test_the_gate_of_a_lone_processor_can_be_switched_off(monkeypatch, variable):
    monkeypatch.setenv(variable, "1")
    processor = InvariantSpanProcessor([small()])
    assert (outcome(as_node, 500), processor.invariants[0].enforce) == ("paid", True)


def test_a_gate_that_a_later_call_replaces_unused_is_named(traced, caplog):
    traced.instrument(small())
    traced.instrument(never_runs("wipe"))
    assert "no longer hold: small." in caplog.text


def test_an_agent_that_is_also_a_node_is_gated_when_another_node_calls_it(traced):
    paid = []
    pay = traceable(lambda state: paid.append(1), name="pay")
    traced.instrument(small())
    with pytest.raises(InvariantViolation):
        chain(early=lambda state: pay(state), pay=pay).invoke({"n": 500})
    assert not paid


def test_an_agent_in_a_thread_that_lost_its_pipeline_does_not_slip_past_the_pipelines_gate(traced):
    results = []

    def stray(pay, n):
        traceable(pay, name="pay")({"n": n})

    traced.instrument(small(graph="p"))
    with pipeline("p"):
        worker = threading.Thread(target=lambda: results.append(outcome(stray, 500)))
        worker.start()
        worker.join()
    assert results == ["stopped by small"]


APP = """
    import concurrent.futures, json, multiprocessing, sys
    from typing import TypedDict
    from langgraph.graph import START, StateGraph

    class State(TypedDict):
        n: int

    graph = StateGraph(State).add_node("pay", lambda state: None).add_edge(START, "pay").compile()

    def attempt(n):
        try:
            return graph.invoke({"n": n}) and "paid"
        except RuntimeError as stop:
            return stop.verdicts[0].invariant

    def in_a_worker(function, *arguments):
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context(sys.argv[1])) as pool:
            return pool.submit(function, *arguments).result()

    def both():
        return [attempt(5), attempt(500), on_import]

    on_import = attempt(500)
    if __name__ == "__main__":
        print(json.dumps([both(), in_a_worker(both), in_a_worker(in_a_worker, both)]))
"""
RULES = """
    import otel_agents

    small = otel_agents.invariant(lambda run: run.state["n"] < 100, name="small", before="pay", enforce=True)
"""


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_workers_and_their_workers_have_the_gates_of_run(tmp_path, method):
    write_script(tmp_path, APP)
    write_script(tmp_path, RULES, name="rules.py")
    result = cli("run", "--invariants", "rules.py", "app.py", method, cwd=tmp_path)
    assert json.loads(result.stdout) == [["paid", "small", "small"]] * 3, result.stderr
    assert "never applied" not in result.stderr


def test_a_gate_on_a_graph_that_the_rules_import_from_the_script_holds(tmp_path):
    write_script(tmp_path, APP.partition("    on_import =")[0], 'if __name__ == "__main__": print(attempt(500))')
    write_script(tmp_path, "from app import graph", RULES.replace("True)", "True, graph=graph)"), name="rules.py")
    result = cli("run", "--invariants", "rules.py", "app.py", cwd=tmp_path)
    assert result.stdout.split() == ["small"], result.stderr


def stopped_in_a_worker():
    Traced().instrument(small())
    with contextlib.closing(chain(pay=writes()).stream({"n": 500})) as stream:
        list(stream)


def test_the_exception_crosses_a_process_pool():
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        pytest.raises(InvariantViolation, match="small was violated") as stopped,
    ):
        pool.submit(stopped_in_a_worker).result()
    assert [(v.invariant, v.verdict, v.enforced) for v in stopped.value.verdicts] == [("small", "violated", True)]
