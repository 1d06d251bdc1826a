"""Scores `audit` on texts whose wrong parts are marked, as docs/provenance.md describes.

    python benchmarks/audit_accuracy.py FILE.jsonl [--half tuning|checking] [--nli] [--max-chance 0.1]

Each line has a `task`, `sources` (each with `id` and `text`), perhaps a `question`, a `text`, and `spans`: the `start`
and `end` of each wrong part of the text. Texts with the same first source fall into the same half.
"""

import argparse
import hashlib
import json
import re
from collections import Counter, defaultdict
from decimal import Decimal
from pathlib import Path
from typing import Any

from opentelemetry.sdk.trace import TracerProvider
from overhead import table

import otel_agents
from otel_agents._provenance.prose import arithmetic
from otel_agents._provenance.prose.dates import MONTH_NAME

HALVES = ("tuning", "checking")
NUMBERING = re.compile(r"^\W*\d+[.)](?!\d)|\b(?:passage|step)s? \d[\d, &]*(?:and \d+)?", re.IGNORECASE | re.MULTILINE)
FIGURE = re.compile(rf"[0-9]|\b{MONTH_NAME}\b")
#: Each column is the first count as a share of the second.
COLUMNS = {
    "Clean texts failed": ("failed clean", "clean"),
    "Wrong texts failed": ("failed wrong", "wrong"),
    "Wrong figures found": ("flagged figure", "figure"),
    "Flagged sentences that are marked": ("flagged marked", "flagged"),
    "Supported sentences that are marked": ("supported marked", "supported"),
    "F1 of texts": ("twice failed wrong", "failed or wrong"),
}


def half_of(row: dict[str, Any]) -> str:
    return HALVES[hashlib.sha256(row["sources"][0]["text"].encode()).digest()[0] % 2]


def audited(row: dict[str, Any], judge: Any) -> otel_agents.Audit:
    @otel_agents.traceable
    def read(state: dict[str, str]) -> dict[str, str]:
        for each in row["sources"]:
            otel_agents.source(each["id"], each["text"])
        return state

    with otel_agents.pipeline("answer") as answer:
        read({"question": row.get("question", "")})
    return otel_agents.audit(answer.run, row["text"], judge=judge)


def counts_of(row: dict[str, Any], result: otel_agents.Audit) -> Counter[str]:
    is_wrong, failed = bool(row["spans"]), bool(result.problems)
    kind = "wrong" if is_wrong else "clean"
    counts = Counter({kind: 1, f"failed {kind}": failed, "failed or wrong": failed + is_wrong})
    counts["twice failed wrong"] = 2 * counts["failed wrong"]
    # Sentences come back with their spacing changed, so places are counted without it.
    places = [at for at, character in enumerate(row["text"]) if not character.isspace()]
    packed, at = "".join(row["text"].split()), 0
    for sentence in result:
        words = "".join(sentence.text.split())
        at = packed.index(words, at) + len(words)
        start, end = places[at - len(words)], places[at - 1] + 1
        marked = list(filter(None, (row["text"][max(start, s["start"]) : min(end, s["end"])] for s in row["spans"])))
        verdict = "flagged" if sentence in result.problems else sentence.verdict
        counts.update([verdict, f"{verdict} marked"] if marked else [verdict])
        if any(FIGURE.search(NUMBERING.sub("", each)) for each in marked):
            counts.update(["figure", f"{verdict} figure"])
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--half", choices=HALVES)
    parser.add_argument("--nli", action="store_true", help="add the NLI judge")
    parser.add_argument("--max-chance", type=Decimal, default=arithmetic.MAX_CHANCE)
    options = parser.parse_args()
    arithmetic.MAX_CHANCE = options.max_chance
    otel_agents.instrument(tracer_provider=TracerProvider())
    judge = otel_agents.nli_judge() if options.nli else None
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for row in map(json.loads, filter(bytes.strip, options.file.read_bytes().splitlines())):
        if options.half in (None, half_of(row)):
            counts = counts_of(row, audited(row, judge))
            for name in ("all", row["task"]):
                totals[name].update(counts)
    rows = [
        [task, *(f"{it[part] / it[whole]:.1%} of {it[whole]}" if it[whole] else "" for part, whole in COLUMNS.values())]
        for task, it in sorted(totals.items())
    ]
    table(["Task", *COLUMNS], rows)


if __name__ == "__main__":
    main()
