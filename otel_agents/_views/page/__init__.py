"""A run as one HTML page. Whatever comes from the trace is escaped, and only our own script may run.

The template walks the run's account. This module words the values that it shows, and packs the states for the script.
"""

import base64
import hashlib
import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from importlib import resources
from typing import Any

import jinja2

from otel_agents._provenance.wording import listed
from otel_agents._record.notes import DecisionRecord, InferredDecision, Verdict
from otel_agents._values.document import MISSING, NOT_KNOWN, REDACTED, Recorded, type_of
from otel_agents._values.privacy import utf8_safe
from otel_agents._values.render import brief, words
from otel_agents._values.walk import Form, form_of, is_marker
from otel_agents._views import wording
from otel_agents._views.account import WORST_FIRST, NodeAccount, RunAccount

_VALUE = 160
_MAX_CHANGES = 3


def run_page(run: RunAccount) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True, finalize=_visible
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    environment.filters.update(brief=brief, listed=listed)
    environment.filters.update(given=_given, facts=_facts, decisions=_decisions, written=_written, change=_change)
    script, verdicts = _asset("page.js"), run.verdicts()
    flags: dict[tuple[RunAccount, int], list[Verdict]] = defaultdict(list)
    for verdict in verdicts:
        if verdict.is_finding:
            flags[verdict.run, verdict.record.step].append(verdict.record)
    page = environment.from_string(_asset("page.html")).render(
        top=run,
        verdicts=sorted(verdicts, key=lambda each: WORST_FIRST.index(each.record.verdict)),
        flags=flags,
        # Runs and nodes are numbered, so that other parts of the page can link to them.
        run_numbers={member: number for number, member in enumerate(run.family())},
        node_numbers=defaultdict(itertools.count().__next__),
        wording=wording,
        states=[_state_changes(member) for member in run.family()],
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return utf8_safe(page)


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def _visible(value: Any) -> Any:
    return wording.visible(value, keep="\n\t") if type(value) is str and not value.isprintable() else value


def _given(run: RunAccount) -> list[tuple[str, str]]:
    return [(name, brief(doc, 400)) for name, doc in run.given("input", "command", "context")]


def _facts(node: NodeAccount) -> list[tuple[str, str]]:
    """What it was given, reported and returned, apart from its decisions."""
    facts = [] if node.argument is MISSING else [("got", brief(node.argument, _VALUE))]
    notes = (note for note in node.notes() if not isinstance(note, DecisionRecord | InferredDecision))
    facts += (fact for note in notes for fact in wording.note_facts(note, 800))
    facts.sort(key=lambda fact: fact[0] == "rejected")
    return [*facts, *wording.result_facts(node.record, _VALUE, 400)]


def _decisions(node: NodeAccount) -> Iterator[tuple[str, str, float | None, list[tuple[str, str]]]]:
    """For each decision: the choice, the reason, the confidence and the further facts."""
    for note in node.notes():
        if isinstance(note, InferredDecision):
            reason = note.values.get("reason", "")
            said = "" if type_of(reason) == REDACTED else words(reason, 2000)
            yield wording.chosen(note, 400), said, note.confidence, list(wording.note_facts(note, 800))[1:]
        elif isinstance(note, DecisionRecord):
            choice, reason = note.values.get("choice", ""), note.values.get("reason", "")
            choice = ", ".join(map(words, choice)) if type(choice) is list else choice
            yield words(choice), words(reason, 2000), note.confidence, list(wording.note_facts(note, 800))[1:]


def _written(node: NodeAccount, key: str) -> str:
    if handed := node.handed(key):
        return "; ".join(brief(doc, _VALUE) for doc in handed[:_MAX_CHANGES])
    # A short value says more than the edits that lead to it.
    doc = node.written(key) if node.record.step in node.run.changes(key) else MISSING
    if doc is not MISSING and type_of(doc) != NOT_KNOWN and len(whole := brief(doc, _VALUE)) < _VALUE:
        return whole
    return _change(node.run, key, node.record.step)


def _change(run: RunAccount, key: str, step: int) -> str:
    ops = run.changes(key).get(step)
    if not ops:
        return "(not known)" if run.record.problems else "(unchanged)"
    parts = [
        f"{'/'.join(map(str, op.path))} removed".strip()
        if op.op == "remove"
        else "/".join(map(str, op.path)) + ": " * bool(op.path) + brief(op.value, _VALUE // min(len(ops), 2))
        for op in ops[:_MAX_CHANGES]
    ]
    return "; ".join(parts) + (f"; and {len(ops) - _MAX_CHANGES} more" if len(ops) > _MAX_CHANGES else "")


def _state_changes(run: RunAccount) -> dict[str, Any]:
    """The changes of each step, with values ready to show. The page's script replays them."""
    record = run.record
    changes: dict[int, list[Any]] = defaultdict(list)
    for key in record.timeline.all_keys():
        for step, ops in record.timeline.changes(key):
            changes[step] += ([op.op, [_visible(str(part)) for part in (key, *op.path)], _tree(op.value)] for op in ops)
    names = {record.opening_step: "the input"}
    names.update((step.number, _label(step.names)) for step in record.steps)
    lost = record.timeline.lost_from
    steps = [
        {
            "number": number,
            "label": _visible(names.get(number, "")),
            "known": lost is None or number < lost,
            "ops": changes[number],
        }
        for number in sorted({*names, *changes})
    ]
    return {"graph": _visible(record.graph), "steps": steps}


def _label(names: tuple[str, ...]) -> str:
    return ", ".join(name + f" × {count}" * (count > 1) for name, count in Counter(names).items())


def _tree(doc: Recorded) -> Any:
    """A value for the page's script. JavaScript would round large numbers and reorder keys, so it gets neither.

    Members are a list of pairs. A leaf is a text led by a letter: "s" for a string, "w" if withheld, or else "n".
    """
    if type(doc) is list:
        return [_tree(item) for item in doc]
    if type(doc) is str:
        return f"s{_visible(doc)}"
    if type(doc) is not dict:
        return f"n{json.dumps(doc)}"
    if form_of(doc) not in (Form.MARKER, Form.ATOM):
        return {"members": [[_visible(name), _tree(item)] for name, item in doc.items()]}
    return ("w" if is_marker(doc) else "n") + _visible(brief(doc, 10**6))
