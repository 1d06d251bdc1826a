import datetime
import decimal

import pydantic
import pytest
from langgraph.checkpoint.memory import InMemorySaver

from tests.reading.support import play_order, recording
from tests.support.commands import cli, refused
from tests.support.graphs import chain, raises, thread, writes
from tests.support.otlp import save, spans_of, with_spans


def test_each_state_is_the_one_that_langgraph_saved():
    nodes = {
        "a": writes(value={"a/b": [1, 2.0, True], "~": None}, log=["a"]),
        "b": lambda state: {"value": {**state["value"], "new": "北京"}, "metrics": {"x": 2**60}},
        "c": writes(value=[], n=3, log=["c"]),
    }
    graph, config = chain(checkpointer=InMemorySaver(), **nodes), thread()
    with recording():
        graph.invoke({"n": 0}, config)
    saved = {snapshot.metadata["step"]: snapshot.values for snapshot in graph.get_state_history(config)}
    for step in range(4):
        printed = cli("state", "last", "--step", step)
        assert repr(sorted(printed.json.items())) == repr(sorted(saved[step].items())) and not printed.err
    assert cli("state", "last").json == saved[3]
    assert cli("state", "last", "--step", 2, "--key", "metrics").json == {"x": 2**60}


def test_what_json_lacks_has_its_type_and_what_was_withheld_is_marked():
    value = {"price": decimal.Decimal("1.10"), "day": datetime.date(2026, 1, 2), "ssn": "123-45-6789", "text": "x" * 99}
    with recording(redact=["value.ssn"], max_string_length=64):
        chain(a=writes(value=value)).invoke({})
    printed = cli("state", "last", "--key", "value")
    assert printed.json["price"] == {"$type": "decimal", "value": "1.10"}
    assert printed.json["ssn"] == {"$type": "redacted"}
    assert (printed.json["text"]["$type"], printed.json["text"]["length"]) == ("cut", 99)
    assert "/value/ssn (redacted), /value/text (cut)" in printed.err


def test_history_of_a_key_reaches_back_over_a_pause():
    with recording():
        play_order()
    history = cli("state", "last", "--key", "log", "--history", "--json").json
    assert [(entry["step"], entry["writers"], entry["reducer"], entry["value"]) for entry in history] == [
        (0, [], None, []),
        (1, ["plan"], "add", ["plan"]),
        (2, ["pack", "pack"], "add", ["plan", "nuts", "bolts"]),
        (5, ["ship"], "add", ["plan", "nuts", "bolts", "ship"]),
    ]
    assert cli("state", "last", "--key", "n", "--history", "--step", 3).out.splitlines() == [
        "step 0  the opening state",
        "  + /n 0",
        "step 1  plan",
        "  ~ /n 1",
    ]
    assert cli("state", "last", "--step", 1, "--key", "log").json == ["plan"]


def test_difference_between_steps_and_between_runs():
    def play(price, secret):
        first = writes(value={"price": 1, "items": ["b", "c"], "gone": 0, "ssn": "a"})
        second = writes(value={"price": price, "items": ["a", "b", "c"], "ssn": secret})
        chain(first=first, second=second).invoke({})

    with recording(redact=["value.ssn"]):
        play(True, "b")
        play(2, "c")
    hidden = {"change": "unknown", "path": "/value/ssn", "old": {"$type": "redacted"}, "new": {"$type": "redacted"}}
    assert cli("state", "last", "--diff-step", 1, "--json").json == [
        {"change": "changed", "path": "/value/price", "old": 1, "new": 2},
        {"change": "added", "path": "/value/items/0", "new": "a"},
        {"change": "removed", "path": "/value/gone", "old": 0},
        hidden,
    ]
    other = cli("runs", "--json").json[1]["run_id"]
    assert cli("state", "last", "--diff-run", other).out.splitlines() == [
        "~ /value/price true → 2",
        "? /value/ssn <redacted> → <redacted> (the trace cannot tell)",
    ]
    assert cli("state", "last", "--diff-run", other, "--step", 1, "--json").json == [hidden]
    assert cli("state", "last", "--diff-run", other, "--key", "log").out == "No difference.\n"
    assert "1 → true" in cli("state", other, "--diff-step", 1).out


def test_bad_questions_get_answers():
    with recording(), pytest.raises(KeyError):
        chain(a=writes(value=1), b=raises(KeyError("no"))).invoke({"n": 0})
    assert "its states are those of 0 to 2" in refused("state", "last", "--step", 3)
    assert "its states are those of 0 to 2" in refused("state", "last", "--diff-step", -1)
    assert "did you mean 'value'" in refused("state", "last", "--key", "valeu")
    assert "'value' is not set" in refused("state", "last", "--key", "value", "--step", 0)
    assert "needs --key" in refused("state", "last", "--history")
    assert "step 2 was not committed" in cli("state", "last", "--step", 2).err


def test_a_state_that_missing_spans_may_have_changed_is_not_printed(order, tmp_path):
    path = save(tmp_path / "t.json", with_spans(order, [s for s in spans_of(order) if s["name"] != "node customs"]))
    run = next(run for run in cli("runs", "--json", "--from", path).json if run["outcome"] == "ok")["run_id"]
    assert "spans are missing" in refused("state", run, "--from", path)
    assert cli("state", run, "--step", 2, "--key", "n", "--from", path).json == 1


def test_a_difference_shows_what_differs():
    text = "x" * 1000
    with recording():
        chain(a=writes(value=(1, 2), other=text + "new", n={"b", "c"})).invoke(
            {"value": [1, 2], "other": text + "old", "n": {"a", "b"}}
        )
    lines = cli("state", "last", "--diff-step", 0).out.replace("x", "").splitlines()
    assert lines == [
        '- /n/items/0 "a"',
        '+ /n/items/1 "c"',
        '~ /other …old" → …new"',
        '~ /value [1, 2] → {"$type": "tuple", "items": [1, 2]}',
    ]


def test_a_default_of_the_schema_is_received_and_has_a_history():
    class Order(pydantic.BaseModel):
        n: int
        limit: int = 7

    with recording():
        chain(Order, a=lambda state: {"limit": state.limit + 1}).invoke({"n": 0})
    assert cli("show", "last", "--decisions", "--json").json[0]["received"] == {"limit": 7, "n": 0}
    assert "the default, 7" in cli("state", "last", "--key", "limit", "--history").out
