"""A run as one HTML page. Whatever comes from the trace is escaped, and only our own script may run."""

import base64
import hashlib
import itertools
import json
from collections import Counter, defaultdict
from importlib import resources
from typing import Any

import jinja2

from otel_agents import _semconv as semconv
from otel_agents._provenance.wording import listed
from otel_agents._record.notes import DecisionRecord, Verdict
from otel_agents._record.run import MergeRecord, NodeRunRecord
from otel_agents._values.document import MISSING, Recorded, type_of
from otel_agents._values.privacy import utf8_safe
from otel_agents._values.render import brief, words
from otel_agents._values.walk import Form, form_of, is_marker
from otel_agents._views.account import WORST_FIRST, NodeAccount, RunAccount, StepAccount
from otel_agents._views.wording import (
    HAZARD_MEANINGS,
    VERDICT_MARKS,
    duration,
    error_text,
    gate_effect,
    iso_time,
    note_facts,
    result_facts,
    visible,
)

_Fields = dict[str, Any]

_VALUE = 160
_MAX_SHOWN = 8
_MAX_CHANGES = 3
_MAX_REPEATS = 3


def run_page(run: RunAccount) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True, finalize=_visible
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    record, script, fields = run.record, _asset("page.js"), _TemplateFields(run)
    page = environment.from_string(_asset("page.html")).render(
        record=record,
        started=iso_time(record.start_time)[:19].replace("T", " "),
        took=duration(record.start_time, record.end_time),
        problems=list(dict.fromkeys(run.problems)),
        top=fields.run(run),
        verdicts=fields.verdicts(),
        hazards=fields.hazards(),
        meanings=HAZARD_MEANINGS,
        marks=VERDICT_MARKS,
        gate_effect=gate_effect,
        states=[_state_changes(member) for member in run.family()],
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return utf8_safe(page)


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def _visible(value: Any) -> Any:
    return visible(value, keep="\n\t") if type(value) is str and not value.isprintable() else value


class _TemplateFields:
    """What the template shows of each part. It numbers the runs and the nodes, so that parts can link to them."""

    def __init__(self, top: RunAccount) -> None:
        self._top = top
        self._indexes = {run: index for index, run in enumerate(top.family())}
        self._ids: dict[NodeRunRecord, str] = defaultdict(map("n{}".format, itertools.count()).__next__)
        self._verdicts = top.verdicts()
        self._flags: dict[tuple[RunAccount, int], list[Verdict]] = defaultdict(list)
        for verdict in self._verdicts:
            if verdict.record.verdict != semconv.VERDICT_HELD:
                self._flags[verdict.run, verdict.record.step].append(verdict.record)

    def run(self, run: RunAccount) -> _Fields:
        return {
            "index": self._indexes[run],
            "graph": run.record.graph,
            "outcome": run.record.outcome,
            "opening": run.record.opening_step,
            "given": [(name, brief(doc, 400)) for name, doc in run.given("input", "command", "context")],
            "steps": [self._step(step) for step in run.steps()],
            "pending": listed(run.pending()),
        }

    def _step(self, step: StepAccount) -> _Fields:
        run, record = step
        attempts, shown = step.attempts(), step.most_notable(_MAX_SHOWN)
        return {
            "number": record.number,
            "committed": record.committed,
            "handed_off": step.handed_off,
            "nodes": [self._node(node) for node in shown],
            "more": [self._node(node) for node in attempts if node not in shown],
            "unstarted": listed(step.unstarted()),
            "merges": [self._merge(run, merge) for merge in record.merges],
            "subgraphs": [(node.record.name, self.run(each)) for node in attempts for each in node.subgraphs()],
            "flags": self._flags.get((run, record.number), ()),
            "hazards": record.hazards or (),
        }

    def _node(self, node: NodeAccount) -> _Fields:
        record, notes = node.record, node.notes()
        facts = [] if node.argument is MISSING else [("got", brief(node.argument, _VALUE))]
        facts += (fact for note in notes if not isinstance(note, DecisionRecord) for fact in note_facts(note, 800))
        facts.sort(key=lambda fact: fact[0] == "rejected")
        return {
            "id": self._ids[record],
            "name": record.name,
            "outcome": record.outcome,
            "attempt": record.attempt,
            "caller": record.caller and record.caller.name,
            "took": duration(record.start_time, record.end_time),
            "decisions": [_decision(note) for note in notes if isinstance(note, DecisionRecord)],
            "facts": [*facts, *result_facts(record, _VALUE, 400)],
            "writes": [(key, _written(node, key)) for key in record.written_keys],
            "error": record.error and error_text(record.error, 2000),
            "next": listed(record.next),
        }

    def _merge(self, run: RunAccount, merge: MergeRecord) -> _Fields:
        writers = merge.writer_nodes or ()
        return {
            "key": merge.key,
            "reducer": merge.reducer,
            "writers": [(self._ids[node], node.name, node.name in merge.overwritten) for node in writers[:_MAX_SHOWN]],
            "more": max(0, len(writers) - _MAX_SHOWN),
            "change": _change(run, merge.key, merge.step) if merge.overwritten or not writers else "",
        }

    def verdicts(self) -> list[_Fields]:
        shown = []
        for verdict in sorted(self._verdicts, key=lambda each: WORST_FIRST.index(each.record.verdict)):
            run, record, nth, total = verdict
            limit = 1 if record.verdict == semconv.VERDICT_HELD else _MAX_REPEATS
            if nth <= limit:
                reads = [self._read(run, *read) for read in verdict.reads()]
                repeats = total - limit if nth == limit else 0
                shown.append({"it": record, "run": self._indexes[run], "reads": reads, "repeats": repeats})
        return shown

    def _read(self, run: RunAccount, key: str, step: int, doc: Recorded) -> _Fields:
        """A value that a rule read, and the writes that made it."""
        writers = run.writers(key, step)
        writes = [(self._ids[n.record], n.record.name, n.record.step, _written(n, key)) for n in writers[-_MAX_SHOWN:]]
        return {
            "key": key,
            "step": step,
            "value": brief(doc, 240),
            "writes": writes,
            "more": len(writers) - len(writes),
        }

    def hazards(self) -> list[_Fields]:
        return [{"it": it, "run": self._indexes[run], "nodes": listed(it.nodes)} for run, it in self._top.hazards()]


def _written(node: NodeAccount, key: str) -> str:
    if handed := node.handed(key):
        return "; ".join(brief(doc, _VALUE) for doc in handed[:_MAX_CHANGES])
    # A short value says more than the edits that lead to it.
    doc = node.written(key) if node.record.step in node.run.changes(key) else MISSING
    if doc is not MISSING and type_of(doc) != "unknown" and len(whole := brief(doc, _VALUE)) < _VALUE:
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


def _decision(decision: DecisionRecord) -> _Fields:
    docs = decision.values
    choice = docs.get("choice", "")
    return {
        "choice": words(", ".join(map(words, choice)) if type(choice) is list else choice),
        "reason": words(docs.get("reason", ""), 2000),
        "confidence": decision.confidence,
        "facts": list(note_facts(decision, 800))[1:],
    }


def _state_changes(run: RunAccount) -> _Fields:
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
    """JavaScript would round large numbers and reorder keys, so leaves are texts, each led by a letter for its kind."""
    if type(doc) is list:
        return [_tree(item) for item in doc]
    if type(doc) is str:
        return f"s{_visible(doc)}"
    if type(doc) is not dict:
        return f"n{json.dumps(doc)}"
    if form_of(doc) not in (Form.MARKER, Form.ATOM):
        return {"members": [[_visible(name), _tree(item)] for name, item in doc.items()]}
    return ("w" if is_marker(doc) else "n") + _visible(brief(doc, 10**6))
