"""Damaged traces give an error or an incomplete run: never a traceback, and never a false verdict."""

import copy
import json
import random
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

import pytest

from tests.reading.damage import EDITS, LOSSES, READING_COMMANDS, judge, read_every_way
from tests.reading.support import play_order, recording
from tests.support.commands import cli, refused
from tests.support.internals import set_limits
from tests.support.otlp import save, spans_of, with_spans

STORE = Path(".otel-agents/traces.db")


def violations(location):
    return [verdict for verdict in judge(location) if verdict["verdict"] == "violated"]


def problems(path):
    runs = cli("runs", "--json", "--from", path).json
    return " ".join(p for run in runs for p in cli("show", run["run_id"], "--json", "--from", path).json["problems"])


def span_named(document, name, index=-1):
    return [span for span in spans_of(document) if span["name"] == name][index]


def pair_named(holder, name):
    return next(pair for pair in holder["attributes"] if pair["key"] == f"otel_agents.{name}")


@pytest.mark.parametrize("damage", LOSSES + EDITS)
def test_random_damage(order, tmp_path, damage):
    for seed in range(10):
        damaged, generator = copy.deepcopy(order), random.Random(seed)
        damage(damaged, generator)
        path = save(tmp_path / "t.json", damaged)
        read_every_way(path, generator.sample(READING_COMMANDS, 2))
        found = violations(path)
        assert damage in EDITS or not found, seed


def test_a_call_that_names_no_node_is_not_taken_for_one_that_was_never_made(order, tmp_path):
    pair_named(span_named(order, "execute_tool stock"), "caller.span_id")["value"]["stringValue"] = ""
    path = save(tmp_path / "t.json", order)
    assert not violations(path) and "belongs to none of its nodes" in problems(path)


def test_a_renamed_attribute_of_an_event_is_missed(order, tmp_path):
    events = (event for span in spans_of(order) for event in span.get("events", ()))
    pair_named(next(each for each in events if each["name"] == "otel_agents.decision"), "decision.choice")["key"] = "x"
    path = save(tmp_path / "t.json", order)
    assert not violations(path) and "are missing" in problems(path)


def test_the_loss_of_any_one_span_is_noticed(order, tmp_path):
    for lost in spans_of(order):
        path = save(tmp_path / "t.json", with_spans(order, [span for span in spans_of(order) if span is not lost]))
        assert "missing" in problems(path), lost["name"]


def test_the_loss_of_any_one_event_is_noticed(order, tmp_path):
    for events in (span.get("events", []) for span in spans_of(order)):
        for index, event in enumerate(list(events)):
            del events[index]
            assert "missing" in problems(save(tmp_path / "t.json", order)), event["name"]
            events.insert(index, event)


@pytest.mark.parametrize(
    ("span", "attribute"),
    [
        ("invoke_workflow order", "resumed"),
        ("invoke_workflow order", "graph.nodes"),
        ("invoke_workflow order", "outcome"),
        ("invoke_workflow order", "kind"),
        ("reduce log", "writers"),
        ("node ship", "writes"),
        ("node ship", "kind"),
    ],
)
def test_the_loss_of_an_attribute_that_rules_depend_on_is_noticed(order, tmp_path, span, attribute):
    owner = span_named(order, span)
    owner["attributes"].remove(pair_named(owner, attribute))
    path = save(tmp_path / "t.json", order)
    assert problems(path) and not violations(path)


def test_two_spans_with_one_id_must_agree(order, tmp_path):
    twin = copy.deepcopy(span_named(order, "node customs"))
    pair_named(twin["events"][0], "patch")["value"] = {"stringValue": "[]"}
    assert "it came twice, and the two differ" in problems(save(tmp_path / "t.json", order, with_spans(order, [twin])))


def test_a_cut_diff_does_not_hide_an_earlier_missing_span(order, tmp_path):
    pair_named(span_named(order, "reduce log")["events"][0], "patch")["value"] = {"stringValue": '[{"op'}
    spans = [span for span in spans_of(order) if span is not span_named(order, "node approve")]
    path = save(tmp_path / "t.json", with_spans(order, spans))
    assert "not known from step 3" in refused("state", "last", "--step", 4, "--from", path)


def test_a_lone_surrogate_where_an_object_belongs(order, tmp_path):
    pair_named(spans_of(order)[-1], "graph.reducers")["value"]["arrayValue"]["values"][0] = "\ud800"
    assert "is corrupt" in refused("runs", "--from", save(tmp_path / "t.json", order))


def test_a_command_that_is_no_object(order, tmp_path):
    event = next(each for each in spans_of(order)[-1]["events"] if each["name"] == "otel_agents.command")
    pair_named(event, "value")["value"] = {"stringValue": "-1"}
    assert "its command is damaged" in problems(save(tmp_path / "t.json", order))


def test_spans_that_are_their_own_ancestors(order, tmp_path):
    span = span_named(order, "node ship")
    span["parentSpanId"] = span["spanId"]
    assert "its own ancestor" in refused("show", span["traceId"], "--from", save(tmp_path / "t.json", order))


def execute(statement, *parameters):
    with closing(sqlite3.connect(STORE)) as connection, connection:
        connection.execute(statement, parameters)


@pytest.fixture
def store():
    with recording():
        play_order()
    return STORE.read_bytes()


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("PRAGMA user_version = 5", "store format 5, and this release reads up to 4"),
        ("PRAGMA application_id = 7", "not an otel-agents store"),
        ("DROP TABLE runs", "corrupt"),
        ("DELETE FROM spans", "are missing"),
        ("UPDATE spans SET otlp = substr(otlp, 1, 99)", "truncated"),
        ("UPDATE spans SET otlp = 'text'", "corrupt"),
        (f"UPDATE spans SET otlp = x'{zlib.compress(b'not protobuf').hex()}'", "corrupt"),
        ("UPDATE runs SET start_time = 'noon'", "damaged row"),
        ("UPDATE runs SET hazards = '7'", "damaged row"),
    ],
)
def test_a_damaged_store_is_refused_with_the_cause(store, statement, cause):
    execute(statement)
    assert cause in refused("show", "last")
    read_every_way(STORE)


def test_a_truncated_or_foreign_store(store):
    for content in (store[: len(store) // 2], store[:50], json.dumps({"a": "b" * 999}).encode()):
        STORE.write_bytes(content)
        assert "is corrupt or truncated" in refused("show", "last")


def test_a_row_that_inflates_past_the_limit_is_refused(store, monkeypatch):
    set_limits(monkeypatch, document_bytes=2**20)
    execute("UPDATE spans SET otlp = ?", zlib.compress(bytes(2**21)))
    assert "too large: the limit is 1 MiB" in refused("show", "last")


def test_random_bytes_in_a_store(store):
    used = [index for index, byte in enumerate(store) if byte]
    for seed in range(40):
        damaged, generator = bytearray(store), random.Random(seed)
        for index in generator.sample(used, 3):
            damaged[index] = generator.randrange(256)
        STORE.write_bytes(damaged)
        read_every_way(STORE, generator.sample(READING_COMMANDS, 2))
        assert not violations(STORE), seed
        assert cli("prune", "--days", 0, expect=None).code in (0, 2)
