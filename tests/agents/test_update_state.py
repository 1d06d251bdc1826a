"""The span of an `update_state`."""

import asyncio
import json
from typing import Annotated, Any

import pytest
from langchain_core.messages import HumanMessage
from langgraph.channels import UntrackedValue
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import InvalidUpdateError
from langgraph.graph import MessagesState
from langgraph.types import Command, StateUpdate, interrupt
from opentelemetry.trace import StatusCode

import otel_agents
from tests.support.commands import cli
from tests.support.graphs import chain, logs, thread, writes
from tests.support.tracing import attributes
from tests.support.versions import needs_langgraph

HIDDEN = "hunter2-078051120"


def two_steps():
    return chain(checkpointer=InMemorySaver(), name="desk", a=logs("a"), b=logs("b"))


def checkpoint(config):
    return config["configurable"]["checkpoint_id"]


def written(span):
    events = [attributes(event) for event in span.events if event.name == "otel_agents.state.write"]
    return [(event.get("node"), event["key"], json.loads(event["value"])) for event in events]


@pytest.mark.parametrize("is_async", [False, True])
def test_the_span_says_what_changed_and_where(traced, is_async):
    graph, config = two_steps(), thread()
    graph.invoke({}, config)
    before, arguments = graph.get_state(config).config, (config, {"n": 5, "log": ["x"], "typo": 1}, "a")
    after = asyncio.run(graph.aupdate_state(*arguments)) if is_async else graph.update_state(*arguments)
    span = traced.one("update_state desk")
    assert attributes(span) == {
        "kind": "update",
        "gen_ai.workflow.name": "desk",
        "gen_ai.conversation.id": config["configurable"]["thread_id"],
        "outcome": "ok",
        "update.as_node": "a",
        "writes": ("n", "log"),
        "checkpoint.start_id": checkpoint(before),
        "checkpoint.end_id": checkpoint(after),
    }
    assert written(span) == [("a", "n", 5), ("a", "log", ["x"])]


@needs_langgraph("1.3.6")
def test_the_node_that_langgraph_infers_is_named(traced):
    graph, config = two_steps(), thread()
    graph.invoke({}, config)
    graph.update_state(config, {"n": 1})
    assert attributes(traced.one("update_state desk"))["update.as_node"] == "b"


def test_a_bulk_update_of_a_new_thread_is_one_span_with_no_checkpoint_before(traced):
    steps = [[StateUpdate({"n": 1}, "a")], [StateUpdate(Command(update={"n": 2}), "b")]]
    after = two_steps().bulk_update_state(thread(), steps)
    span = traced.one("update_state desk")
    assert written(span) == [("a", "n", 1), ("b", "n", 2)]
    assert "checkpoint.start_id" not in attributes(span) and attributes(span)["checkpoint.end_id"] == checkpoint(after)


def test_an_update_of_a_subgraph_is_one_span(traced):
    inner = chain(ask=lambda state: {"value": interrupt("?")})
    graph, config = chain(checkpointer=InMemorySaver(), name="desk", inner=inner), thread()
    graph.invoke({}, config)
    paused = graph.get_state(config, subgraphs=True).tasks[0].state.config
    graph.update_state(paused, {"n": 3}, "ask")
    (span,) = traced.of_kind("update")
    assert written(span) == [("ask", "n", 3)]
    assert attributes(span)["checkpoint.ns"].startswith("inner:")
    assert attributes(span)["checkpoint.start_id"] == checkpoint(paused)


def test_a_refused_update_is_an_error(traced):
    with pytest.raises(InvalidUpdateError):
        two_steps().update_state(thread(), {"n": 1}, "nobody")
    span = traced.one("update_state desk")
    assert span.status.status_code is StatusCode.ERROR and "checkpoint.end_id" not in attributes(span)


class Account(MessagesState, total=False):
    note: Any
    customer: dict
    api_key: str
    client: Annotated[Any, UntrackedValue]


@pytest.mark.parametrize(
    ("options", "state", "values"),
    [
        ({}, {}, {"api_key": HIDDEN}),
        ({}, {}, {"note": f"use {HIDDEN}", "api_key": HIDDEN}),
        ({}, {"api_key": HIDDEN}, {"note": f"use {HIDDEN}"}),
        ({}, {}, {"client": HIDDEN}),
        ({}, {}, {"messages": [HumanMessage(HIDDEN), ("user", HIDDEN), HIDDEN, {"role": "user", "content": HIDDEN}]}),
        ({}, {}, {"messages": HIDDEN}),
        ({}, {}, Command(update=[("api_key", HIDDEN)])),
        ({"capture": "shape"}, {}, {"note": HIDDEN}),
        ({"redact": ["customer.ssn"]}, {}, {"note": HIDDEN, "customer": {"ssn": HIDDEN}}),
        ({"redact": ["customer.ssn"]}, {"customer": {"ssn": HIDDEN}}, {"note": f"was {HIDDEN}"}),
    ],
)
def test_values_are_hidden_as_in_the_state(traced, options, state, values):
    traced.instrument(**options)
    graph, config = chain(Account, InMemorySaver(), a=writes()), thread()
    graph.invoke({"messages": [], **state}, config)
    graph.update_state(config, values, "a")
    assert written(traced.of_kind("update")[0]) and HIDDEN.encode() not in traced.otlp()


@needs_langgraph("1.0.2")
def test_messages_that_overwrite_the_chat_are_hidden(traced):
    from langgraph.types import Overwrite

    chain(Account, InMemorySaver(), a=writes()).update_state(thread(), {"messages": Overwrite([HIDDEN])}, "a")
    assert written(traced.of_kind("update")[0]) and HIDDEN.encode() not in traced.otlp()


@needs_langgraph("1.3.6")
@pytest.mark.parametrize(("has_run", "as_node"), [(False, "private"), (True, "public"), (True, None)])
def test_the_keys_of_a_private_node_stay_private(traced, has_run, as_node):
    from langgraph.types import TracePolicy

    private = writes(value="first"), {"trace_policy": TracePolicy(process_outputs=lambda outputs: {})}
    graph, config = chain(checkpointer=InMemorySaver(), private=private, public=writes()), thread()
    if has_run:
        graph.invoke({}, config)
    graph.update_state(config, {"value": HIDDEN}, as_node)
    assert written(traced.of_kind("update")[0]) and HIDDEN.encode() not in traced.otlp()


def test_no_command_takes_it_for_a_run(tmp_path):
    otel_agents.instrument()
    other, config = two_steps(), thread()
    chain(name="editor", edit=lambda state: other.update_state(config, {"n": 1}, "a") and None).invoke({})
    other.update_state(config, {"n": 2}, "a")
    assert otel_agents.flush()
    cli("export", "-o", tmp_path / "runs.jsonl")
    for origin in ([], ["--from", tmp_path / "runs.jsonl"]):
        assert [(run["graph"], run["outcome"]) for run in cli("runs", "--json", *origin).json] == [("editor", "ok")]
        assert cli("show", "last", "--json", *origin).json["complete"]
    cli("prune", "--days", "0")
    assert [run.graph for run in otel_agents.load_runs(source=tmp_path / ".otel-agents" / "archive")] == ["editor"]
