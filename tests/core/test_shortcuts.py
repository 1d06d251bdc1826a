"""The shortcuts that save CPU must leave the very spans that the long way does."""

import contextlib
import json
import random
import re
from collections import Counter
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langgraph.channels import EphemeralValue
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_config
from langgraph.errors import InvalidUpdateError
from langgraph.graph import START
from langgraph.types import Command, RetryPolicy, Send, interrupt
from opentelemetry import trace
from opentelemetry.attributes import BoundedAttributes
from opentelemetry.sdk.trace import Span, SpanLimits, SpanProcessor
from opentelemetry.sdk.trace.sampling import Decision, StaticSampler

import otel_agents
from tests.agents import apps
from tests.support.graphs import State, builder, chain, logs, raises, thread, writes
from tests.support.internals import TESTED_SDK, without_plain_steps
from tests.support.tracing import Traced, in_order
from tests.support.versions import needs

ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b([0-9a-f]{16}){1,2}\b|[0-9a-f-]+(?=…)")
IS_TESTED_SDK = version("opentelemetry-sdk").startswith(TESTED_SDK)
SECRET = "sk-proj-" + "Ab3dEf6hIj9lMn2pQr5tUv8x" * 2
DIFFERS = ("exception.stacktrace", "otel_agents.text_length", "otel_agents.end_time", "gen_ai.response.time_to_first")


def shown(holder):
    """Its attributes with their types and limits, less what differs from run to run."""
    held = holder.attributes
    values = {name: ID.sub("id", repr(value)) for name, value in held.items() if not name.startswith(DIFFERS)}
    return holder.name, values, type(held), holder.dropped_attributes


def spans_of(play, *, limits=None, **options):
    traced = Traced(span_limits=limits).instrument(**options)
    play()
    assert not traced.open
    spans = [span for span, _ in in_order(traced.spans)]
    return [(shown(span), span.dropped_events, [shown(event) for event in span.events]) for span in spans]


class Wide(State, total=False):
    #: The step after the one that writes it clears it.
    once: Annotated[int, EphemeralValue]
    joined: int


def edits_in_place(state):
    state["other"].append(1)
    return {"n": 7}


def edits_and_returns(state):
    state["other"].append(2)
    return {"other": state["other"]}


def writes_through_its_config(key, value):
    def node(state):
        get_config()["configurable"]["__pregel_send"]([(key, value)])
        return {"n": 3}

    return node


def asks_a_model(state):
    reply = AIMessage("hi", usage_metadata={"input_tokens": 2, "output_tokens": 1, "total_tokens": 3})
    return {"value": apps.Replies(turns=[reply]).invoke("hello").content}


def decides(state):
    otel_agents.decision("it is shorter")
    return {"n": 4}


def swallows_an_interrupt(state):
    with contextlib.suppress(Exception):
        interrupt("sure?")
    return {"n": 5}


def fails_once():
    errors = [ConnectionError("reset")]

    def node(state):
        if errors:
            raise errors.pop()
        return {"n": 6}

    return node, {"retry_policy": RetryPolicy(initial_interval=0, jitter=False)}


def nodes():
    """Plain ones, and those that each differ from a plain one in one way."""
    return [
        *(lambda state: {"n": state["n"] + 1} for _ in range(6)),
        *(writes(**update) for update in [{}, {"n": 0}, {"n": True}, {"n": 2**62}, {"value": "é" * 5000}]),
        writes(value={"password": "hunter2-hunter2"}, n=2),
        writes(value=f"use {SECRET}"),
        writes(value="for the private key"),
        writes(n=1, unknown=2),
        writes(once=1),
        logs("a"),
        lambda state: None,
        lambda state: {"other": [*state["other"], state["n"]]},
        lambda state: Command(update={"n": 8}),
        asks_a_model,
        lambda state: chain(inner=asks_a_model).invoke({}) and {"n": 9},
        RunnableLambda(writes(n=10)),
        *(edits_in_place, edits_and_returns, decides, swallows_an_interrupt, fails_once(), raises(OSError("no"))),
        *(
            writes_through_its_config(*write)
            for write in [("value", 1), ("log", ["b"]), ("n", 1), ("branch:to:x", None)]
        ),
    ]


def random_graph(seed):
    """Mostly a chain. Some begin with a `Send`, and some have a short way to a join as well."""
    chance = random.Random(seed)
    chosen = {f"n{index}": node for index, node in enumerate(chance.sample(nodes(), 5))}
    made, held = builder(pairwise(chosen), Wide, **chosen), []
    if seed % 4:
        made.add_edge(START, "n0")
    else:
        made.add_conditional_edges(START, lambda state: Send("n0", state))
    if seed % 5 == 0:
        made.add_node("join", writes(joined=1)).add_edge("n4", "join").add_edge("n3", "join")
    graph = made.compile(chance.choice([None, InMemorySaver()]))
    with contextlib.suppress(OSError, InvalidUpdateError):
        # One task at a time, or threads would decide the order of a step's outputs in the next node's input.
        graph.invoke({"n": 0, "other": held}, {"configurable": {"thread_id": "one"}, "max_concurrency": 1})


@pytest.mark.parametrize("options", [{}, {"redact": ["value"]}, {"capture": "shape"}])
@pytest.mark.parametrize("message_text", ["SPAN_ONLY", "NO_CONTENT"])
def test_a_plain_step_is_recorded_as_any_other(monkeypatch, message_text, options):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", message_text)
    plain_steps = 0
    for seed in range(60):
        with without_plain_steps() as spy:
            expected = spans_of(lambda seed=seed: random_graph(seed), **options)
        assert spans_of(lambda seed=seed: random_graph(seed), **options) == expected, seed
        plain_steps += spy.found.call_count
    assert plain_steps > 80


def test_a_plain_steps_write_is_kept_if_its_barrier_fails(traced):
    class Full(InMemorySaver):
        def get_next_version(self, current, channel):
            if reached:
                raise ValueError("full")
            return super().get_next_version(current, channel)

    reached = []
    graph = chain(checkpointer=Full(), a=lambda state: reached.append(1) or {"n": 5})
    with pytest.raises(ValueError, match="full"):
        graph.invoke({}, thread())
    assert traced.events("state.write") == [{"key": "n", "value": "5"}]


@contextlib.contextmanager
def the_sdks_methods_wrapped():
    """As an app does to scrub what spans get. Gives the names of the attributes and events that the wrappers saw."""
    seen, set_attributes, add_event = Counter(), Span.set_attributes, Span.add_event
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Span, "set_attributes", lambda span, found: (seen.update([*found]), set_attributes(span, found)))
        patch.setattr(Span, "add_event", lambda span, name, *more: (seen.update([name]), add_event(span, name, *more)))
        yield seen


def counts_and_merges():
    builder([(START, "a"), ("a", "b")], a=writes(n=1, value="x" * 100), b=logs("b")).compile().invoke({"n": 0})


@pytest.mark.parametrize(
    "build",
    [
        apps.prebuilt,
        pytest.param(apps.supervisor, marks=needs("langgraph-supervisor")),
        pytest.param(apps.deep, marks=needs("deepagents")),
    ],
)
def test_an_agents_spans_are_as_the_sdks_own_methods_leave_them(monkeypatch, build):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
    with the_sdks_methods_wrapped() as seen:
        expected = spans_of(lambda: build().invoke(apps.ASKED))
    assert spans_of(lambda: build().invoke(apps.ASKED)) == expected
    events = Counter(name for *_, of_span in expected for name, *_ in of_span)
    assert events and events <= seen
    assert seen["otel_agents.writes"] == sum(name.startswith("node ") for (name, *_), *_ in expected)


@pytest.mark.parametrize(
    "limit",
    [
        *({name: 40} for name in ("max_attribute_length", "max_span_attribute_length")),
        *({"max_span_attributes": count} for count in (0, 8, 10, SpanLimits.UNSET)),
        *({name: count} for name in ("max_event_attributes", "max_events") for count in (0, 1, 2)),
    ],
    ids=str,
)
def test_the_sdks_limits_apply(monkeypatch, limit):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
    with the_sdks_methods_wrapped():
        expected = spans_of(counts_and_merges, limits=SpanLimits(**limit))
    assert spans_of(counts_and_merges, limits=SpanLimits(**limit)) == expected


def test_a_processor_can_take_over_one_spans_methods(traced):
    class Withholding(SpanProcessor):
        def on_start(self, span, parent_context=None):
            span.add_event = span.set_attributes = lambda *arguments: None

    traced.provider.add_span_processor(Withholding())
    counts_and_merges()
    assert [(span.events, span.attributes.get("otel_agents.outcome")) for span in traced.spans] == [((), None)] * 4


@pytest.mark.skipif(not IS_TESTED_SDK, reason="it patches a private function")
def test_a_scrubber_below_the_spans_methods_sees_each_value(traced, monkeypatch):
    set_items = BoundedAttributes._set_items
    monkeypatch.setattr(
        BoundedAttributes, "_set_items", lambda held, found: set_items(held, dict.fromkeys(found.keys(), "gone"))
    )
    counts_and_merges()
    holders = [holder for span in traced.spans for holder in (span, *span.events)]
    assert {value for holder in holders for value in holder.attributes.values()} == {"gone"}


def test_a_target_that_is_no_text_can_still_be_exported(traced):
    made = builder([(START, "a")], a=writes(), b=writes())
    made.add_conditional_edges("a", lambda state: [Send(Path("typo"), {}), Send("b", {})]).compile().invoke({"n": 0})
    exported = json.loads(traced.one("node a").to_json())["attributes"]
    assert exported["otel_agents.outcome"] == "ok"
    if IS_TESTED_SDK or "otel_agents.next" in exported:  # an older SDK drops a list of mixed types
        assert "b" in exported["otel_agents.next"]


def test_a_redacted_value_is_learned_though_its_nodes_span_did_not_start():
    class FailsForA(StaticSampler):
        def should_sample(self, context, trace_id, name, *more):
            return 1 / 0 if name == "node a" else super().should_sample(context, trace_id, name, *more)

    traced = Traced(sampler=FailsForA(Decision.RECORD_AND_SAMPLE)).instrument(redact=["value"], strict=False)
    chain(a=writes(value="alice-4417-private"), b=lambda state: {"other": f"to {state['value']}"}).invoke({})
    assert traced.rebuilt_state()["other"]["text"] == "to [redacted]"


def test_a_span_that_the_node_has_ended_stays_as_it_was_exported(traced):
    chain(a=lambda state: trace.get_current_span().end() or {"n": 1}).invoke({})
    assert (traced.one("node a").events, traced.one("node a").attributes.get("otel_agents.writes")) == ((), None)


def test_the_pinned_sdk_is_the_one_whose_spans_we_write_to():
    assert f"opentelemetry-sdk=={TESTED_SDK}" in (Path(__file__).parents[2] / "constraints.txt").read_text()
