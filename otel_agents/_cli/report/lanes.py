"""What the page shows of each step, node, merge and verdict, and how they link to each other."""

import itertools
from collections import Counter, defaultdict
from typing import Any

from otel_agents import _semconv as semconv
from otel_agents._cli.note_facts import note_facts, shown_notes
from otel_agents._cli.run_view import handed_off
from otel_agents._cli.salience import standing_out
from otel_agents._cli.terminal import duration
from otel_agents._provenance.wording import listed
from otel_agents._record.notes import DecisionRecord, Verdict
from otel_agents._record.run import MergeRecord, NodeRunRecord, RunRecord, StepRecord
from otel_agents._values.document import MISSING, Doc
from otel_agents._values.render import brief, kind_of, words

View = dict[str, Any]

_WORST_FIRST = (semconv.VERDICT_VIOLATED, semconv.VERDICT_ERROR, semconv.VERDICT_UNKNOWN, semconv.VERDICT_HELD)
_VALUE = 160
_MAX_SHOWN = 8
_MAX_CHANGES = 3
# Of a rule that fails at every step.
_MAX_REPEATS = 3


class Lanes:
    def __init__(self, records: list[RunRecord]) -> None:
        self._indexes = {record: index for index, record in enumerate(records)}
        self._ids: dict[NodeRunRecord, str] = defaultdict(map("n{}".format, itertools.count()).__next__)
        self._changes = {
            record: {key: dict(record.timeline.changes(key)) for key in record.timeline.all_keys()}
            for record in records
        }
        self._flags: dict[tuple[RunRecord, int], list[Verdict]] = defaultdict(list)
        for record in records:
            for verdict in record.verdicts:
                if verdict.verdict != semconv.VERDICT_HELD:
                    self._flags[record, verdict.step].append(verdict)

    def run(self, record: RunRecord) -> View:
        return {
            "index": self._indexes[record],
            "graph": record.graph,
            "outcome": record.outcome,
            "opening": record.opening_step,
            "given": [(name, brief(doc, 400)) for name, doc in _given(record) if doc is not MISSING],
            "steps": [self._step(record, step) for step in record.steps],
            "pending": listed(task.node for task in record.pending or ()),
        }

    def _step(self, record: RunRecord, step: StepRecord) -> View:
        attempts = step.ordered_attempts()
        shown = set(standing_out(step, _MAX_SHOWN))
        started = {node.task for node in attempts}
        return {
            "number": step.number,
            "committed": step.committed,
            "handed_off": handed_off(record, step),
            "nodes": [self._node(record, node) for node in attempts if node in shown],
            "more": [self._node(record, node) for node in attempts if node not in shown],
            "unstarted": listed(task.node for task in step.tasks if task not in started),
            "merges": [self._merge(record, merge) for merge in step.merges],
            "subgraphs": [(node.name, self.run(sub)) for node in attempts for sub in node.subgraphs],
            "flags": self._flags.get((record, step.number), ()),
            "hazards": step.hazards or (),
        }

    def _node(self, record: RunRecord, node: NodeRunRecord) -> View:
        facts = [] if node.task.input is MISSING else [("got", brief(node.task.input, _VALUE))]
        decisions = []
        for note in shown_notes(node):
            if isinstance(note, DecisionRecord):
                decisions.append(_decision(note))
            else:
                facts += note_facts(note, 800)
        facts.sort(key=lambda fact: fact[0] == "rejected")
        facts += [] if node.output is MISSING else [("returned", brief(node.output, _VALUE))]
        facts += (("asked", brief(doc, 400)) for doc in node.interrupts)
        return {
            "id": self._ids[node],
            "name": node.name,
            "outcome": node.outcome,
            "attempt": node.attempt,
            "caller": node.caller and node.caller.name,
            "took": duration(node.start_time, node.end_time),
            "decisions": decisions,
            "facts": facts,
            "writes": [(key, self._written(record, node, key)) for key in node.written_keys],
            "error": node.error and f"{node.error.type}: {words(node.error.message, 2000)}",
            "next": listed(node.next),
        }

    def _written(self, record: RunRecord, node: NodeRunRecord, key: str) -> str:
        if handed := [brief(doc, _VALUE) for name, doc in node.write_values if name == key]:
            return "; ".join(handed[:_MAX_CHANGES])
        # A short value says more than the edits that lead to it.
        doc = record.recorded(key, node.step) if node.step in self._changes[record].get(key, ()) else MISSING
        if doc is not MISSING and kind_of(doc) != "unknown" and len(whole := brief(doc, _VALUE)) < _VALUE:
            return whole
        return self._change(record, key, node.step)

    def _change(self, record: RunRecord, key: str, step: int) -> str:
        ops = self._changes[record].get(key, {}).get(step)
        if not ops:
            return "(not known)" if record.problems else "(unchanged)"
        parts = [
            f"{'/'.join(map(str, op.path))} removed".strip()
            if op.op == "remove"
            else "/".join(map(str, op.path)) + ": " * bool(op.path) + brief(op.value, _VALUE // min(len(ops), 2))
            for op in ops[:_MAX_CHANGES]
        ]
        return "; ".join(parts) + (f"; and {len(ops) - _MAX_CHANGES} more" if len(ops) > _MAX_CHANGES else "")

    def _merge(self, record: RunRecord, merge: MergeRecord) -> View:
        writers = merge.writer_nodes or ()
        return {
            "key": merge.key,
            "reducer": merge.reducer,
            "writers": [(self._ids[node], node.name, node.name in merge.overwritten) for node in writers[:_MAX_SHOWN]],
            "more": max(0, len(writers) - _MAX_SHOWN),
            "change": self._change(record, merge.key, merge.step) if merge.overwritten or not writers else "",
        }

    def verdicts(self) -> list[View]:
        found = [(record, verdict) for record in self._indexes for verdict in record.verdicts]
        totals = Counter((verdict.invariant, verdict.verdict) for _, verdict in found)
        seen: Counter[tuple[str, str]] = Counter()
        views = []
        for record, verdict in sorted(found, key=lambda pair: _WORST_FIRST.index(pair[1].verdict)):
            seen[kind := (verdict.invariant, verdict.verdict)] += 1
            limit = 1 if verdict.verdict == semconv.VERDICT_HELD else _MAX_REPEATS
            if seen[kind] <= limit:
                reads = [self._read(record, key, step) for key, step in verdict.reads]
                repeats = totals[kind] - limit if seen[kind] == limit else 0
                views.append({"it": verdict, "run": self._indexes[record], "reads": reads, "repeats": repeats})
        return views

    def _read(self, record: RunRecord, key: str, step: int) -> View:
        """A value that a rule read, and the writes that made it."""
        steps = [each for each in record.steps if each.committed and each.number <= step]
        writers = [node for each in steps for node in each.nodes if key in node.written_keys]
        if key not in record.reducer_keys:
            last = max((number for number in self._changes[record].get(key, ()) if number <= step), default=None)
            writers = [node for node in writers if node.step == last]
        writes = [(self._ids[n], n.name, n.step, self._written(record, n, key)) for n in writers[-_MAX_SHOWN:]]
        value = brief(record.recorded(key, step), 240)
        return {"key": key, "step": step, "value": value, "writes": writes, "more": len(writers) - len(writes)}

    def hazards(self) -> list[View]:
        return [
            {"it": hazard, "run": index, "nodes": listed(hazard.nodes)}
            for record, index in self._indexes.items()
            for step in record.steps
            for hazard in step.hazards or ()
        ]


def _given(record: RunRecord) -> tuple[tuple[str, Doc], ...]:
    return ("input", record.input), ("command", record.command), ("context", record.context)


def _decision(decision: DecisionRecord) -> View:
    docs = decision.values
    choice = docs.get("choice", "")
    return {
        "choice": words(", ".join(map(words, choice)) if type(choice) is list else choice),
        "reason": words(docs.get("reason", ""), 2000),
        "confidence": decision.confidence,
        "facts": list(note_facts(decision, 800))[1:],
    }
