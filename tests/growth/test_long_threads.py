"""A thread's history is stored once, and over OTLP it can be sent once. Past the size limit, the newest part stays."""

import contextlib
import json
import sqlite3
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
from google.protobuf.json_format import MessageToDict
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph.message import add_messages
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

import otel_agents
from otel_agents import UnknownValue, load_run, load_runs
from tests.growth.chats import assistant, chat_of, prompt_of, talk, text
from tests.reading.support import recording
from tests.support.commands import cli, refused
from tests.support.graphs import chain, thread
from tests.support.tracing import Traced


class Chat(TypedDict, total=False):
    messages: Annotated[list, add_messages]
    profile: dict
    notes: list


@pytest.fixture(autouse=True)
def with_message_text(clean_environment, monkeypatch, tmp_path):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
    monkeypatch.chdir(tmp_path)


def in_store(statement, store=".otel-agents"):
    with contextlib.closing(sqlite3.connect(Path(store, "traces.db"))) as connection, connection:
        return connection.execute(statement).fetchall()


def saved(spans, name="spans.json"):
    Path(name).write_text(json.dumps(MessageToDict(encode_spans(spans))))
    return name


@pytest.mark.parametrize("limit", [1_000_000, 40_000])
def test_four_times_the_turns_take_four_times_the_space(limit):
    sizes = []
    for turns in (15, 60):
        with recording(store=f"{turns}", max_event_size=limit):
            talk(turns)
        rows = "SELECT length(otlp) AS size FROM spans UNION ALL SELECT length(data) + 40 FROM pieces"
        sizes += in_store(f"SELECT sum(size) FROM ({rows})", f"{turns}")[0]
    assert sizes[1] < 6 * sizes[0]  # with the history in each run, it is about 14 times


def test_each_run_stays_whole_when_the_runs_before_it_are_pruned():
    with recording():
        chats = talk(12)
    runs = load_runs()[::-1]
    assert [chat_of(run) for run in runs] == chats
    assert [prompt_of(run) for run in runs] == [chat[:-1] for chat in chats]
    in_store(f"UPDATE spans SET end_time = 1 WHERE trace_id != '{runs[-1].trace_id}'")
    cli("prune", "--days", 1)
    assert [chat_of(run) for run in load_runs()] == chats[-1:]
    assert [chat_of(run) for run in load_runs(source=".otel-agents/archive")] == chats[-2::-1]
    cli("prune", "--days", 0)
    assert in_store("SELECT * FROM pieces") == in_store("SELECT * FROM long_texts") == []


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM pieces WHERE rowid = (SELECT max(rowid) FROM pieces WHERE is_text)",
        "UPDATE pieces SET data = (SELECT max(data) FROM pieces WHERE is_text) WHERE is_text",
        "UPDATE pieces SET data = digest WHERE NOT is_text",
        "UPDATE pieces SET data = 7",
        "UPDATE long_texts SET texts = '[1]'",
    ],
)
def test_a_damaged_piece_is_reported_and_can_still_be_deleted(damage):
    with recording():
        talk(1, size=12_000)
    in_store(damage)
    assert "is corrupt" in refused("show", "last")
    cli("prune", "--days", 0, "--delete")
    assert in_store("SELECT * FROM spans") == []


def test_by_default_each_trace_is_whole_by_itself(traced):
    traced.instrument(max_prompt_size=5000)
    *_, chat = talk(6)
    run = load_run(
        source=saved([span for span in traced.spans if span.context.trace_id == traced.top.context.trace_id])
    )
    assert (chat_of(run), prompt_of(run)) == (chat, chat[:-1])
    call = traced.of_kind("model")[-1].attributes
    system, gap, *newest = json.loads(call["gen_ai.input.messages"])
    assert (system["role"], gap["parts"]) == ("system", [{"type": "cut", "messages": 7}])
    assert [message["parts"][0]["content"] for message in newest] == chat[7:-1]
    assert len(call["otel_agents.shared.messages"]) < 200


def test_a_prompt_refers_to_calls_and_results_in_the_state(traced):
    traced.instrument(max_prompt_size=4096)
    call = {"id": "c", "name": "find", "args": {"page": [1, 2]}}
    blocks = [{"type": "text", "text": text(1)}, {"type": "tool_use", "id": "c", "name": "find", "input": {}}]
    history = [HumanMessage(text(0), name="ada"), AIMessage(blocks, tool_calls=[call])]
    history += [ToolMessage(text(2, 4000), tool_call_id="c", name="find"), HumanMessage("password=hunter2hunter2")]
    assistant().invoke({"messages": history})
    shared = traced.of_kind("model")[-1].attributes["otel_agents.shared.messages"]
    assert json.loads(shared)["ranges"] == [[0, 1], [-4, -1], [1, 2]] and b"hunter2" not in traced.otlp()
    by_reference = traced.stored().model_calls[0].prompt[:4]
    traced.instrument()
    assistant().invoke({"messages": history})
    assert by_reference == traced.stored().model_calls[0].prompt[:4]


def test_a_thread_can_send_only_its_changes(traced):
    traced.instrument(full_state_every=4, max_prompt_size=4096)
    chats = talk(10)
    traces = [span.context.trace_id for span in traced.of_kind("run")]
    by_turn = [[span for span in traced.spans if span.context.trace_id == trace] for trace in traces]
    sizes = [encode_spans(spans).ByteSize() for spans in by_turn]
    assert sizes[9] < 1.1 * sizes[3] < sizes[8] - 10_000
    runs = load_runs(source=saved(traced.spans))[::-1]
    assert [(chat_of(run), prompt_of(run)) for run in runs] == [(chat, chat[:-1]) for chat in chats]

    # One span of the sixth turn is lost. The next two depend on it, and the one after sends its whole state.
    source = saved([span for span in traced.spans if span is not by_turn[5][0]])
    runs = load_runs(source=source)[::-1]
    assert [run.complete for run in runs] == [True] * 5 + [False] * 3 + [True] * 2
    with pytest.raises(UnknownValue):
        chat_of(runs[6])
    assert f"the changes since run {runs[5].id}, which is missing" in " ".join(
        cli("show", runs[6].id, "--from", source).out.split()
    )


def test_sub_agents_and_turns_of_one_trace_send_only_their_changes(traced):
    traced.instrument(full_state_every=50)
    graph, config = chain(Chat, InMemorySaver(), helper=assistant()), thread()
    with traced.provider.get_tracer("app").start_as_current_span("one trace"):
        results = [graph.invoke({"messages": [("user", text(turn))]}, config) for turn in range(3)]
    assert len(traced.events("state.changes")) == 4
    for run, result in zip(load_runs(source=saved(traced.spans))[::-1], results, strict=True):
        chat = [message.content for message in result["messages"]]
        assert chat_of(run) == chat_of(run.subgraphs[0]) == chat


EDITS = st.sampled_from(["add", "drop first", "profile", "secret", "notes", "other worker"])


@settings(max_examples=15)
@given(st.lists(EDITS, min_size=2, max_size=7), st.sampled_from([4096, 1_000_000]))
def test_changes_rebuild_the_same_states_as_whole_runs(edits, limit):
    def states(**options):
        def edit(state):
            number, messages = len(state["messages"]), state["messages"]
            return {
                "drop first": {"messages": [RemoveMessage(messages[0].id)]},
                "profile": {"profile": {f"k{number % 2}": (number, 1.0)}},
                "secret": {"profile": {"api_key": "abcd1234efgh5678"}},
                "notes": {"notes": [*state.get("notes", ()), "abcd1234efgh5678"]},
            }.get(messages[-1].name)

        tracing, graph, config = (
            Traced().instrument(max_event_size=limit, **options),
            chain(Chat, InMemorySaver(), edit=edit),
            thread(),
        )
        for number, name in enumerate(edits):
            if name == "other worker":
                graph.update_state(config, {"notes": [number]}, as_node="edit")
            graph.invoke({"messages": [HumanMessage(text(number), id=str(number), name=name)]}, config)
        source = saved(tracing.spans)
        return [
            cli("state", f"{it.context.span_id:016x}", "--json", "--from", source).json for it in tracing.of_kind("run")
        ]

    assert states(full_state_every=3) == states()


@pytest.mark.parametrize("as_dicts", [False, True])
@pytest.mark.parametrize("given_at", ["the start", "a step", "two steps"])
def test_past_the_limit_the_oldest_messages_are_cut(traced, given_at, as_dicts):
    traced.instrument(max_event_size=50_000)
    history = [{"role": "user", "content": text(number)} for number in range(300)]
    key = "notes" if as_dicts else "messages"
    first = {"the start": 300, "a step": 0, "two steps": 200}[given_at]
    update = {key: history if as_dicts else history[first:], "profile": {"plan": "pro", "seats": [3]}}
    chain(Chat, add=lambda state: update).invoke({key: history[:first], "profile": {"plan": "pro"}})
    state = traced.rebuilt_state()
    kept = [message["content"] for message in state[key] if type(message.get("content")) is str]
    assert len(state[key]) == 300 and 30 < len(kept) < 100 and state["profile"] == update["profile"]
    assert kept[-30:] == [message["content"] for message in history[-30:]]
    assert traced.stored().state_before("add")["profile"] == {"plan": "pro"}
    rule = otel_agents.invariant(lambda run: "zz" not in str(list(run.state[key])), name="reads all")
    assert traced.judge_stored(rule) == [("reads all", "unknown")]


def test_the_newest_message_survives_a_larger_key_before_it(traced):
    class Wide(TypedDict):
        pages: list
        messages: Annotated[list, add_messages]

    traced.instrument(max_event_size=50_000)
    pages = [text(number) for number in range(80)]
    chain(Wide, idle=lambda state: None).invoke({"pages": pages, "messages": [*pages, "refund order 42"]})
    assert traced.stored().state["messages"][-1].content == "refund order 42"


def test_a_secret_in_a_message_that_is_cut_is_hidden_in_later_ones(traced):
    traced.instrument(max_event_size=20_000)
    login = AIMessage("", tool_calls=[{"id": "c", "name": "log_in", "args": {"password": "hunter2hunter2"}}])
    history = [login, *map(HumanMessage, map(text, range(100))), HumanMessage("It is hunter2hunter2, then?")]
    chain(Chat, reply=lambda state: {"messages": ["Yes, hunter2hunter2"]}).invoke({"messages": history})
    assert b", then?" in traced.otlp() and b"hunter2" not in traced.otlp()


def test_a_run_whose_own_span_is_lost_keeps_its_prompts(traced):
    traced.instrument(max_prompt_size=5000)
    *_, chat = talk(4)
    run = load_run(source=saved(traced.spans[:-1]))
    assert not run.complete and run.model_calls[0].prompt[-1]["parts"][0]["content"] == chat[-2]
