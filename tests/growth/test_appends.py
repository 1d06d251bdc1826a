"""An item that a reducer appends is copied and searched for secrets once. Nothing else about it may differ."""

import copy
import operator
from typing import Annotated, TypedDict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.graph import add_messages

from tests.growth.test_tables import KEY, idle
from tests.support.graphs import chain, writes
from tests.support.tracing import Traced

ITEMS = [
    *({"n": 1}, {"n": [1, {"m": None}]}, AIMessage("Hi you", id="a"), HumanMessage("Hi you"), {}, 7, None),
    *("--token", "user", "Hi you", ["user", "Hi you"], {"role": "user", "content": "Hi you"}, (1, 2), {"at": b"x"}),
    *({"password": "hunter2-hunter2"}, {"copy": "hunter2-hunter2"}, {"text": KEY}, {"text": "x" * 20_000}),
]


@settings(max_examples=150)
@given(st.lists(st.lists(st.sampled_from(ITEMS), max_size=3), min_size=2, max_size=5), st.booleans())
def test_appended_items_are_exported_as_if_each_was_looked_at_afresh(written, with_text):
    graph = chain(**{f"n{at}": writes(log=copy.deepcopy(items)) for at, items in enumerate(written[1:])})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY" if with_text else "NO_CONTENT")
        tracing = Traced().instrument()
        graph.invoke({"log": written[0]})
        afresh = Traced().instrument(redact=["**.absent"])
        graph.invoke({"log": written[0]})
    assert tracing.events("state.diff") == afresh.events("state.diff")


def stamp(old, new):
    for item in new:
        item["seen"] = KEY if item.get("is_secret") else True
    return old + new


class Stamped(TypedDict):
    log: Annotated[list, stamp]


def test_what_a_reducer_does_to_a_written_item_is_in_the_state_and_not_in_the_write(traced):
    graph = chain(Stamped, plain=writes(log=[{"n": 1}]), secret=writes(log=[{"is_secret": True}]))
    graph.invoke({"log": [{"n": 0}]})
    assert traced.rebuilt_state()["log"][1] == {"n": 1, "seen": True}
    assert [event["value"] for event in traced.events("state.write")] == ['[{"n":1}]', '[{"is_secret":true}]']
    assert KEY.encode() not in traced.otlp()


@pytest.mark.parametrize("reducer", [operator.add, add_messages])
def test_a_later_edit_of_an_appended_message_is_seen(monkeypatch, reducer):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
    traced = Traced().instrument()

    def edit(state):
        state["log"][-1].tool_calls[0]["args"]["amount"] = 950

    asked = AIMessage("", id="b", tool_calls=[{"name": "refund", "args": {"amount": 95}, "id": "1"}])
    schema = TypedDict("Chat", {"log": Annotated[list, reducer]})  # noqa: UP013
    chain(schema, ask=writes(log=[asked]), idle=idle, edit=edit).invoke({"log": [HumanMessage("Hi", id="a")]})
    assert ("in_place_mutation", "log", ("edit",)) in traced.hazards()
    assert [step.state["log"][-1].tool_calls[0]["args"]["amount"] for step in traced.stored().steps] == [95, 95, 950]


def test_a_list_that_a_node_writes_and_later_empties_is_no_edit_of_the_state(traced):
    buffer = [{"n": 1}]
    chain(fill=writes(log=buffer), empty=lambda state: buffer.clear()).invoke({"log": [{"n": 0}]})
    assert traced.hazards() == [] and traced.rebuilt_state()["log"] == [{"n": 0}, {"n": 1}]


def test_nor_is_it_where_the_state_holds_a_cycle(traced):
    first, second, buffer = {"n": 1}, {"n": 2}, [{"n": 3}]
    first["other"], second["other"] = second, first
    schema = TypedDict("NewestFirst", {"log": Annotated[list, lambda old, new: new + old]})  # noqa: UP013
    graph = chain(schema, add=writes(log=[second]), fill=writes(log=buffer), empty=lambda state: buffer.clear())
    graph.invoke({"log": [first]})
    assert traced.hazards() == []
