"""How the state changed: the history of one key, and the differences between two states."""

from collections.abc import Iterator, Sequence
from typing import Any

from rich.text import Text

from otel_agents._record.run import RunRecord, StepRecord
from otel_agents._values.compare import Difference
from otel_agents._values.diff import same
from otel_agents._values.document import MISSING
from otel_agents._values.patch import to_pointer
from otel_agents._values.render import brief, told_apart
from otel_agents._views.account import RunAccount
from otel_agents._views.run_json import SizeBudget
from otel_agents._views.terminal import plain

_SIGNS = {"added": ("+", "green"), "removed": ("-", "red"), "changed": ("~", "yellow"), "unknown": ("?", "dim")}
_VALUE = 300


def key_history(records: Sequence[RunRecord], key: str, last: int) -> Iterator[dict[str, Any]]:
    """Each change up to step `last`, through runs of which each continues the one before."""
    budget = SizeBudget()
    for previous, record in zip([None, *records], records, strict=False):
        run, opening = RunAccount(record), record.opening_step
        steps = {step.number: step for step in record.steps if step.number != opening}
        before = previous.recorded(key, previous.last_step) if previous else MISSING
        for number in (number for number in dict.fromkeys([opening, *run.changes(key)]) if number <= last):
            value = record.recorded(key, number)
            if number == opening and same(value, before):
                continue
            entry = {"run_id": record.id, "step": number, "opening": number == opening}
            entry |= {**_authors(steps.get(number), key), "patch": run.patch([key], number)}
            yield entry if value is MISSING else {**entry, "value": budget.fit(value, key, number)}


def _authors(step: StepRecord | None, key: str) -> dict[str, Any]:
    if step is None:
        return {"writers": [], "reducer": None}
    if merge := next((merge for merge in step.merges if merge.key == key), None):
        return {"writers": list(merge.writers), "reducer": merge.reducer}
    return {"writers": [node.name for node in step.nodes if key in node.written_keys], "reducer": None}


def history_lines(entries: Sequence[dict[str, Any]]) -> Iterator[Text]:
    for entry in entries:
        who = "the opening state" if entry["opening"] else ", ".join(entry["writers"]) or "no writer"
        merged = f" (merged by {entry['reducer']})" if entry["reducer"] else ""
        yield plain(f"step {entry['step']}", "bold") + plain(f"  {who}{merged}")
        if not entry["patch"] and "value" in entry:
            yield plain(f"  the default, {brief(entry['value'], _VALUE)}")
        for op in entry["patch"]:
            sign, style = _SIGNS[{"add": "added", "remove": "removed"}.get(op["op"], "changed")]
            value = f" {brief(op['value'], _VALUE)}" if "value" in op else ""
            yield plain(f"  {sign} {op['path']}", style) + plain(value)


def difference_json(found: Difference) -> dict[str, Any]:
    sides = {name: doc for name, doc in (("old", found.old), ("new", found.new)) if doc is not MISSING}
    return {"change": found.change, "path": to_pointer(found.path), **sides}


def difference_lines(found: Sequence[Difference]) -> Iterator[Text]:
    for change, path, old, new in found:
        sign, style = _SIGNS[change]
        present = (brief(doc, _VALUE) for doc in (old, new) if doc is not MISSING)
        sides = " → ".join(told_apart(old, new, _VALUE) if change == "changed" else present)
        doubt = " (the trace cannot tell)" if change == "unknown" else ""
        yield plain(f"{sign} {to_pointer(path)} ", style) + plain(sides + doubt)
    if not found:
        yield plain("No difference.")
