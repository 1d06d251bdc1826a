"""The accuracy benchmark counts rightly, on texts that are made up here."""

import json
from pathlib import Path

from tests.support.processes import python

SCRIPT = str(Path(__file__).resolve().parents[2] / "benchmarks" / "audit_accuracy.py")


def row(text, wrong=""):
    spans = [{"start": text.index(wrong), "end": text.index(wrong) + len(wrong)}] if wrong else []
    return {"task": "qa", "sources": [{"id": "a", "text": "We sold 1,200 cups."}], "text": text, "spans": spans}


def test_each_column(tmp_path):
    rows = [
        row("We sold  1,200 cups.\n\nWe broke 377 cups.", "377"),
        row("We sold 1,200 hats.", "1,200 hats"),
        row("We are the best.", "the best"),
        row("We have 512 shops."),
        row("We sold 1,200 cups."),
    ]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(each) + "\n" for each in rows))
    done = python(SCRIPT, "rows.jsonl", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "| qa | 50.0% of 2 | 33.3% of 3 | 50.0% of 2 | 50.0% of 2 | 33.3% of 3 | 40.0% of 5 |" in done.stdout
