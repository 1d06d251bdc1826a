"""Files that format 1 wrote. Every later release must open them whole, so never make them anew."""

import json
import shutil
from pathlib import Path

import pytest

from tests.reading.damage import RULES, read_every_way
from tests.reading.support import recording, verdicts
from tests.support.commands import cli
from tests.support.examples import FIBER_CUT_RULES, play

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


def test_the_sample_store_takes_new_runs():
    shutil.copy(SAMPLES / "store-1.db", "old.db")
    with recording(store="old.db", retention_days=0):
        play("healthy")
    assert len(cli("runs", "--json", "--from", "old.db").json) == 5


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
