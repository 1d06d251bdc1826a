"""With tracing on, an app behaves as it does with tracing off.

Faults are injected into private code, so this file imports it.
"""

import asyncio
import contextlib
import gc
import logging
import threading
import time
import weakref

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState
from langgraph.pregel._loop import AsyncPregelLoop, PregelLoop, SyncPregelLoop
from langgraph.runtime import Runtime
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore
from langgraph.types import StreamWriter, interrupt
from opentelemetry import context
from opentelemetry.sdk.trace import SpanProcessor
from pydantic import BaseModel, ValidationError

import otel_agents
from otel_agents import InvariantViolation, invariant
from otel_agents._adapters.lifecycle import lifecycle
from otel_agents._recording.recorder import Recorder
from otel_agents._recording.tracker import StateTracker
from otel_agents._spans import attributes as span_attributes
from otel_agents._spans.events import EventBuilder
from otel_agents.invariants import must_run, precedes
from tests.support.graphs import builder, chain, logs, parallel, raises, thread, writes
from tests.support.tracing import Traced, attributes


def behaviour():
    def injected(state, config: RunnableConfig, store: BaseStore, writer: StreamWriter, runtime: Runtime):
        writer("custom")
        seen = [sorted(config), sorted(config["configurable"]), type(store).__name__, runtime.context]
        return {"messages": [{"role": "ai", "content": repr(seen), "id": "injected"}]}

    async def reply(state):
        answer = await GenericFakeChatModel(messages=iter(["one two three"])).ainvoke(state["messages"])
        return {"messages": [answer.model_copy(update={"id": "reply"})]}

    async def events():
        stream = graph.astream_events(
            {"messages": [{"role": "user", "content": "hi", "id": "hi"}]}, config, context={"user": 1}
        )
        return [
            (event["event"], event["name"], event["tags"], getattr(event["data"].get("chunk"), "content", None))
            async for event in stream
        ]

    saver, config = InMemorySaver(), thread()
    made = builder([("__start__", "injected"), ("injected", "reply")], MessagesState, injected=injected, reply=reply)
    graph = made.compile(saver, store=InMemoryStore())
    streamed = asyncio.run(events())
    saved = [
        (each.metadata, each.checkpoint["channel_values"], [w[1:] for w in each.pending_writes])
        for each in saver.list(config)
    ]
    return streamed, saved, graph.get_graph().draw_mermaid()


def test_events_injected_arguments_checkpoints_and_the_drawing_are_identical():
    untraced = behaviour()
    traced = Traced().instrument(must_run("reply"))
    assert behaviour() == untraced
    assert traced.verdicts() == [("must_run_reply", "held")]


def test_an_abandoned_stream_ends_every_span_and_leaves_the_context_alone(traced, caplog):
    graph, before = chain(a=logs("a"), b=logs("b"), c=logs("c")), context.get_current()
    first, second = graph.stream({}), graph.stream({})
    next(first), next(second)
    assert (context.get_current(), otel_agents.current_run()) == (before, None)
    first.close()
    del second
    gc.collect()

    async def abandon(close):
        stream = graph.astream({})
        await anext(stream)
        assert context.get_current() == before
        if close:
            await asyncio.create_task(stream.aclose())

    asyncio.run(abandon(close=True))
    asyncio.run(abandon(close=False))
    assert [attributes(span)["outcome"] for span in traced.of_kind("run")] == ["cancelled"] * 4
    assert all(span.status.is_unset for span in traced.spans)
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []


def test_a_timeout_ends_the_sleeping_nodes_as_cancelled(traced):
    async def sleeps(state):
        await asyncio.sleep(30)

    async def main():
        task = asyncio.create_task(parallel(a=sleeps, b=sleeps, c=lambda state: time.sleep(0.2)).ainvoke({}))
        while len(traced.open) < 4:
            await asyncio.sleep(0.001)
        await asyncio.wait_for(task, 0.001)

    with pytest.raises(TimeoutError):
        asyncio.run(main())
    assert [attributes(span)["outcome"] for span in traced.spans] == ["cancelled"] * 4
    assert traced.stored().complete


def test_a_bad_type_is_blamed_on_its_writer_and_not_on_the_node_that_trips(traced):
    class Typed(BaseModel):
        n: int = 0

    with pytest.raises(ValidationError):
        chain(Typed, a=writes(n="many"), b=writes()).invoke({})
    assert [(span.name, attributes(span)["writes"]) for span in traced.of_kind("node")] == [("node a", ("n",))]
    assert (traced.rebuilt_state(), attributes(traced.top)["outcome"]) == ({"n": "many"}, "error")


@pytest.mark.parametrize(
    ("owner", "method"),
    [
        (StateTracker, "observe"),
        (span_attributes, "node_start"),
        (span_attributes, "node_end"),
        (span_attributes, "of_merge"),
        (EventBuilder, "learn_opening"),
    ],
)
def test_our_own_failure_is_logged_once_counted_and_passes_no_check(traced, monkeypatch, caplog, owner, method):
    traced.instrument(must_run("a", name="r"), strict=False)
    monkeypatch.setattr(owner, method, lambda *arguments: 1 / 0)
    for _ in range(2):
        assert chain(a=logs("a"), b=logs("b")).invoke({})["log"] == ["a", "b"]
    assert len([record for record in caplog.records if "internal error" in record.message]) == 1
    assert traced.count("internal_errors") >= 2
    assert "ZeroDivisionError" in attributes(traced.top)["incomplete"]
    assert traced.judge_stored(must_run("a", name="r")) == [("r", "unknown")]
    # Live rules read the record, which a fault in writing spans leaves whole.
    is_whole = owner is not StateTracker
    assert traced.count("invariant.evaluations", **{"invariant.verdict": "held" if is_whole else "unknown"}) == 2

    traced.instrument(invariant(lambda run: True, before="b", enforce=True))
    with contextlib.nullcontext() if is_whole else pytest.raises(InvariantViolation, match="could not be decided"):
        chain(a=logs("a"), b=logs("b")).invoke({})

    traced.instrument(strict=True)
    with pytest.raises(ZeroDivisionError):
        chain(a=logs("a")).invoke({})


def test_the_next_step_records_what_a_fault_at_the_barrier_hid(traced, monkeypatch):
    traced.instrument(redact=["value"], strict=False)
    reach, faults = Recorder.reach_barrier, iter([lambda *arguments: 1 / 0])
    monkeypatch.setattr(Recorder, "reach_barrier", lambda *arguments: next(faults, reach)(*arguments))
    graph = chain(a=writes(value="alice-4417-private", log=["a"]), b=lambda state: {"other": f"to {state['value']}"})
    graph.invoke({})
    assert (traced.rebuilt_state()["other"]["text"], traced.rebuilt_state()["log"]) == ("to [redacted]", ["a"])


@pytest.mark.parametrize("node", [writes(n=1), logs("a")])
def test_ctrl_c_at_the_end_of_a_step_leaves_no_span_open(traced, monkeypatch, node):
    monkeypatch.setattr(
        EventBuilder, "learn", lambda builder, nodes, changes: nodes and raises(KeyboardInterrupt())(None)
    )
    traced.instrument(redact=["value"])
    with pytest.raises(KeyboardInterrupt):
        chain(a=node).invoke({})
    assert (len(traced.named("node a")), traced.open) == (1, set())


@pytest.mark.parametrize("name", ["tick", "after_tick", "accept_push"])
def test_with_a_patched_method_gone_the_graph_runs_with_one_warning_and_no_check_passes(monkeypatch, caplog, name):
    # As an upgrade might: the method still exists, but somewhere else.
    if name not in vars(SyncPregelLoop):
        monkeypatch.setattr(SyncPregelLoop, name, getattr(PregelLoop, name), raising=False)
    monkeypatch.delattr(PregelLoop, name)
    traced = Traced().instrument(must_run("a", name="r"), invariant(lambda run: True, name="each", every_step=True))
    for _ in range(2):
        assert chain(a=logs("a"), b=logs("b")).invoke({})["log"] == ["a", "b"]
    (warning,) = caplog.records
    assert f"lacks {name}" in warning.message
    assert {verdict for _, verdict in traced.verdicts()} == {"unknown"}
    assert not traced.open


@pytest.mark.parametrize("name", ["__aenter__", "__aexit__", "amatch_cached_writes"])
def test_another_librarys_plain_function_around_an_async_method_changes_nothing(monkeypatch, caplog, name):
    original = getattr(AsyncPregelLoop, name)
    monkeypatch.setattr(AsyncPregelLoop, name, lambda *arguments: original(*arguments))
    traced = Traced().instrument(precedes("a", "b", before="b", enforce=True, name="r"))
    assert asyncio.run(chain(a=logs("a"), b=logs("b")).ainvoke({}))["log"] == ["a", "b"]
    otel_agents.uninstrument()
    assert (traced.stored().complete, traced.stored().state["log"], caplog.records) == (True, ["a", "b"], [])


def test_switching_off_in_mid_run_still_ends_that_run(traced):
    stream = chain(a=logs("a"), b=logs("b")).stream({})
    next(stream)
    otel_agents.uninstrument()
    list(stream)
    assert traced.rebuilt_state()["log"] == ["a", "b"]
    assert not hasattr(PregelLoop.tick, "__wrapped__")


def test_nothing_of_a_finished_run_is_kept(traced):
    class Payload:
        pass

    traced.instrument(must_run("a"))
    references = []
    for ending in (writes(), raises(ValueError), lambda state: interrupt("?")):
        payload = Payload()
        references.append(weakref.ref(payload))
        with contextlib.suppress(ValueError):
            chain(a=ending).invoke({"value": [payload]})
        del payload
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_a_node_that_starts_as_its_run_ends_leaves_no_span_open(traced):
    starting, run_ended, node_ran = threading.Event(), threading.Event(), threading.Event()

    class Slow(SpanProcessor):
        def on_start(self, span, parent_context=None):
            if span.name == "node late":
                starting.set()
                run_ended.wait()

    def ends_the_run(state):
        starting.wait()
        lifecycle.end_unfinished_runs()  # as at exit
        run_ended.set()

    traced.provider.add_span_processor(Slow())
    parallel(first=ends_the_run, late=lambda state: node_ran.set()).invoke({})
    assert (node_ran.is_set(), traced.one("node late").attributes["otel_agents.outcome"]) == (True, "cancelled")


def test_the_record_of_a_parallel_run_is_freed_without_a_collection(traced):
    logs = []
    graph = parallel(a=lambda state: logs.append(weakref.ref(otel_agents.current_run()._record)), b=writes())
    gc.disable()
    try:
        graph.invoke({})
        assert [log() for log in logs] == [None]
    finally:
        gc.enable()


def test_tracing_can_begin_again_after_an_earlier_patch_was_undone_over_ours():
    run, echo = BaseTool.run, StructuredTool.from_function(lambda text: text, name="echo", description="Says it again.")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BaseTool, "run", lambda *args, **kwargs: run(*args, **kwargs))
        tracing = Traced().instrument()
    tracing.restart()
    chain(say=lambda state: {"value": echo.invoke("hi")}).invoke({})
    assert [call.name for call in tracing.stored().tool_calls] == ["echo"]
