"""Files that each format wrote. Every later release must open them whole, so never make them anew."""

import json
import os
import shutil
from pathlib import Path

import pytest

from otel_agents import load_runs
from tests.agents.listed_runs import LISTED, PRICES, play_listed, summarised
from tests.growth.chats import chat_of, prompt_of, text
from tests.reading.damage import RULES, read_every_way
from tests.reading.support import recording, verdicts
from tests.support.commands import cli
from tests.support.examples import FIBER_CUT_RULES

SAMPLES = Path(__file__).parents[1] / "samples"


@pytest.mark.parametrize("name", ["store-1.db", "archive-1.jsonl.gz"])
def test_a_sample_opens_whole(name):
    source = ("--from", shutil.copy(SAMPLES / name, name))
    runs = cli("runs", "--json", *source).json
    assert [(run["graph"], run["outcome"], run["violations"], run["hazards"]) for run in runs] == [
        ("order", "ok", [], []),
        ("order", "interrupted", [], []),
        ("fiber-cut", "ok", [], ["lost_update"]),
        ("fiber-cut", "ok", ["no_overcommit"], []),
    ]
    assert all(cli("show", run["run_id"], "--json", *source).json["complete"] for run in runs)
    assert cli("state", runs[1]["run_id"], "--key", "value", *source).json == {
        "price": 1200,
        "route": {"$type": "tuple", "items": ["Köln", "北京"]},
    }
    (found,) = verdicts(cli("check", "last", "--invariants", RULES, "--json", *source))
    assert list(found.values()) == ["held"] * 8
    checked = cli("check", "--graph", "fiber-cut", "--invariants", FIBER_CUT_RULES, *source, expect=1)
    assert "102% of the headroom" in checked.out
    read_every_way(source[1])


def test_the_sample_of_store_format_2_opens_whole():
    source = ("--from", shutil.copy(SAMPLES / "store-2.db", "old.db"))
    runs = cli("runs", "--json", *source).json
    assert summarised(runs) == LISTED
    assert all(cli("show", run["run_id"], "--json", *source).json["complete"] for run in runs)
    read_every_way(source[1])


def test_the_sample_of_store_format_3_opens_whole():
    source = ("--from", shutil.copy(SAMPLES / "store-3.db", "old.db"))
    killed, *ended = cli("runs", "--json", *source).json
    assert (killed["graph"], killed["thread_id"], killed["outcome"]) == ("lead", "cust-7", "silent")
    assert all(cli("show", run["run_id"], "--json", *source).json["complete"] for run in ended)
    assert [(each["name"], each["place"]) for each in cli("findings", "--json", *source).json] == [
        ("silent", "tools › tool delegate › clerk › tools › tool vendor"),
        ("TimeoutError", "bank"),
        ("lost_update", "metrics"),
    ]
    assert "Where is order 41?" in cli("thread", "cust-7", *source).out
    read_every_way(source[1])


@pytest.mark.parametrize("name", ["store-4.db", "changes-1.json.gz"])
def test_a_sample_of_a_history_that_is_kept_once_opens_whole(name):
    runs = load_runs(source=shutil.copy(SAMPLES / name, name))
    chat = [said for turn in range(4) for said in (text(turn, 3000), text(-turn - 1))]
    assert [(chat_of(run), prompt_of(run)) for run in runs] == [(chat[:n], chat[: n - 1]) for n in (8, 6, 4, 2)]


@pytest.mark.parametrize("name", ["store-1.db", "store-2.db", "store-3.db", "store-4.db"])
def test_a_sample_store_takes_new_runs(name):
    source = ("--from", shutil.copy(SAMPLES / name, "old.db"))
    before = cli("runs", "--json", *source).json
    with recording(store="old.db", retention_days=0, prices=PRICES):
        play_listed()
    after = cli("runs", "--json", *source).json
    assert (summarised(after[:3]), after[3:]) == (LISTED, before)


@pytest.mark.parametrize("read_only", [False, True])
def test_reading_leaves_a_format_1_store_as_it_is(monkeypatch, read_only):
    path = Path(shutil.copy(SAMPLES / "store-1.db", "old.db"))
    if read_only:  # File modes would not stop root.
        monkeypatch.setattr(os, "access", lambda path, mode, **options: mode != os.W_OK)
    runs = cli("runs", "--json", "--graph", "order", "--from", path).json
    assert summarised(runs) == [("order", "order", None, None, None)] * 2
    assert cli("show", "last", "--json", "--from", path).json["complete"]
    assert path.read_bytes() == (SAMPLES / "store-1.db").read_bytes()


def members_like(sample, today):
    """`today` without the members that `sample` lacks, since a later release may add some."""
    if isinstance(sample, dict) and isinstance(today, dict):
        return {name: members_like(sample[name], value) for name, value in today.items() if name in sample}
    if isinstance(sample, list) and isinstance(today, list) and len(sample) == len(today):
        return list(map(members_like, sample, today))
    return today


def test_the_sample_stores_decision_log_keeps_every_member():
    sample = json.loads((SAMPLES / "decision-log-1.json").read_text(encoding="utf-8"))
    today = cli("export", "--format", "decisions", "--from", shutil.copy(SAMPLES / "store-1.db", "old.db")).json
    assert members_like(sample, today) == sample
