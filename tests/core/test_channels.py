"""Diffs follow every kind of channel that LangGraph ships."""

import operator
from typing import Annotated, TypedDict

import pytest
from langgraph import channels, types
from langgraph.channels.named_barrier_value import NamedBarrierValue
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.pregel import NodeBuilder, Pregel

from tests.support.graphs import builder, chain, parallel, thread, writes
from tests.support.tracing import attributes
from tests.support.versions import needs_langgraph

ABSENT = "absent"


def values_by_step(traced, channel, first, second):
    class Schema(TypedDict):
        value: Annotated[list, channel]
        n: int

    seen = []

    def node(update):
        def run(state):
            seen.append(state.get("value", ABSENT))
            return {**update, "n": len(seen)}

        return run

    result = chain(Schema, a=node({"value": first}), b=node({"value": second}), c=node({}), d=node({})).invoke({"n": 0})
    rebuilt = [state.get("value", ABSENT) for state in traced.rebuilt_states().values()]
    assert rebuilt == [*seen, result.get("value", ABSENT)]
    assert traced.hazards() == []
    return rebuilt


@pytest.mark.parametrize(
    ("channel", "expected"),
    [
        (channels.LastValue(list), [ABSENT, [1], [2], [2], [2]]),
        (channels.EphemeralValue(list), [ABSENT, [1], [2], ABSENT, ABSENT]),
        (channels.AnyValue(list), [ABSENT, [1], [2], ABSENT, ABSENT]),
        (channels.Topic(int), [ABSENT, [1], [2], ABSENT, ABSENT]),
        (channels.Topic(int, accumulate=True), [ABSENT, [1], [1, 2], [1, 2], [1, 2]]),
        (channels.BinaryOperatorAggregate(list, operator.add), [[], [1], [1, 2], [1, 2], [1, 2]]),
        (channels.LastValueAfterFinish(list), [ABSENT, ABSENT, ABSENT, ABSENT, [2]]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_the_diffs_give_what_each_node_saw(traced, channel, expected):
    assert values_by_step(traced, channel, [1], [2]) == expected


def test_a_barrier_channel_as_a_state_key(traced):
    assert values_by_step(traced, NamedBarrierValue(str, {"x", "y"}), "x", "y") == [ABSENT, ABSENT, None, None, None]


@needs_langgraph("1.2")
def test_a_delta_channel(traced):
    channel = channels.DeltaChannel(lambda old, updates: old + [item for update in updates for item in update])
    assert values_by_step(traced, channel, [1], [2]) == [[], [1], [1, 2], [1, 2], [1, 2]]


@needs_langgraph("1.3.6")
def test_a_transcript_channel(traced):
    from langgraph.channels.transcript import TranscriptChannel

    class Chat(TypedDict):
        messages: Annotated[list, TranscriptChannel]

    graph = chain(Chat, InMemorySaver(), reply=writes(messages=[("ai", "hello")]))
    result = graph.invoke({"messages": "hi"}, thread())
    assert [message["id"] for message in traced.rebuilt_state()["messages"]] == [m.id for m in result["messages"]]
    assert b"hello" not in traced.otlp()


def test_an_expiring_key_goes_on_a_reduce_span_with_no_writers(traced):
    class Schema(TypedDict):
        flash: Annotated[int, channels.EphemeralValue]

    chain(Schema, a=writes(flash=1), b=writes()).invoke({})
    assert attributes(traced.one("reduce flash"))["writers"] == ()


@needs_langgraph("1.0.2")
def test_overwrite_names_the_writers_that_it_discards(traced):
    result = parallel(a=writes(log=["a"]), b=writes(log=types.Overwrite(["b"]))).invoke({"log": ["old"]})
    assert traced.rebuilt_state() == result
    assert attributes(traced.one("reduce log"))["overwritten"] == ("a",)
    assert traced.hazards() == []


def test_a_root_state(traced):
    made = StateGraph(Annotated[list, operator.add]).add_node("a", lambda state: [len(state)]).add_edge(START, "a")
    assert traced.spans == []
    assert made.compile().invoke([7]) == traced.rebuilt_state()["__root__"] == [7, 1]


def test_a_graph_built_on_pregel_itself(traced):
    node = NodeBuilder().subscribe_only("a").do(lambda a: a + 1).write_to("b")
    specs = {"a": channels.EphemeralValue(int), "b": channels.LastValue(int)}
    assert Pregel(nodes={"add": node}, channels=specs, input_channels="a", output_channels="b").invoke(1) == 2
    assert traced.rebuilt_states() == {-1: {"a": 1}, 0: {"b": 2}}


def test_a_router_preview_is_no_merge_and_no_reducer_is_called_for_us(traced):
    calls = []

    def counting(old, new):
        calls.append(new)
        return old + new

    class Schema(MessagesState):
        total: Annotated[int, counting]

    made = builder([(START, "a")], Schema, a=writes(total=2), b=writes())
    made.add_conditional_edges("a", lambda state: "b").compile().invoke({"messages": []})
    assert calls == [2, 2], "LangGraph's own preview and merge"
    assert len(traced.named("reduce total")) == 1
