"""What the page shows of each step, node, merge and verdict, and how they link to each other."""

import itertools
from collections import Counter, defaultdict
from typing import Any

from otel_agents import _semconv as semconv
from otel_agents._cli.brief import brief, kind_of, words
from otel_agents._cli.note_facts import note_facts, shown_notes
from otel_agents._cli.run_view import handed_off
from otel_agents._cli.salience import standing_out
from otel_agents._cli.terminal import duration
from otel_agents._model.log import RunLog
from otel_agents._model.notes import Decision, Verdict
from otel_agents._model.steps import Merge, NodeRun, Step
from otel_agents._provenance.wording import listed
from otel_agents._state.document import MISSING, Doc

View = dict[str, Any]

_WORST_FIRST = (semconv.VERDICT_VIOLATED, semconv.VERDICT_ERROR, semconv.VERDICT_UNKNOWN, semconv.VERDICT_HELD)
_VALUE = 160
_MAX_SHOWN = 8
_MAX_CHANGES = 3
# Of a rule that fails at every step.
_MAX_REPEATS = 3


class Lanes:
    def __init__(self, logs: list[RunLog]) -> None:
        self._indexes = {log: index for index, log in enumerate(logs)}
        self._ids: dict[NodeRun, str] = defaultdict(map("n{}".format, itertools.count()).__next__)
        self._changes = {log: {key: dict(log.timeline.changes(key)) for key in log.timeline.all_keys()} for log in logs}
        self._flags: dict[tuple[RunLog, int], list[Verdict]] = defaultdict(list)
        for log in logs:
            for verdict in log.verdicts:
                if verdict.verdict != semconv.VERDICT_HELD:
                    self._flags[log, verdict.step].append(verdict)

    def run(self, log: RunLog) -> View:
        return {
            "index": self._indexes[log],
            "graph": log.graph,
            "outcome": log.outcome,
            "opening": log.opening_step,
            "given": [(name, brief(doc, 400)) for name, doc in _given(log) if doc is not MISSING],
            "steps": [self._step(log, step) for step in log.steps],
            "pending": listed(task.node for task in log.pending or ()),
        }

    def _step(self, log: RunLog, step: Step) -> View:
        attempts = step._in_order()
        shown = set(standing_out(step, _MAX_SHOWN))
        started = {node.task for node in attempts}
        return {
            "number": step.number,
            "committed": step.committed,
            "handed_off": handed_off(log, step),
            "nodes": [self._node(log, node) for node in attempts if node in shown],
            "more": [self._node(log, node) for node in attempts if node not in shown],
            "unstarted": listed(task.node for task in step.tasks if task not in started),
            "merges": [self._merge(log, merge) for merge in step.merges],
            "subgraphs": [(node.name, self.run(sub)) for node in attempts for sub in node._subgraphs],
            "flags": self._flags.get((log, step.number), ()),
            "hazards": step._hazards or (),
        }

    def _node(self, log: RunLog, node: NodeRun) -> View:
        facts = [] if node.task._input is MISSING else [("got", brief(node.task._input, _VALUE))]
        decisions = []
        for note in shown_notes(node):
            if isinstance(note, Decision):
                decisions.append(_decision(note))
            else:
                facts += note_facts(note, 800)
        facts.sort(key=lambda fact: fact[0] == "rejected")
        facts += [] if node._output is MISSING else [("returned", brief(node._output, _VALUE))]
        facts += (("asked", brief(doc, 400)) for doc in node._interrupts)
        return {
            "id": self._ids[node],
            "name": node.name,
            "outcome": node.outcome,
            "attempt": node.attempt,
            "caller": node.caller and node.caller.name,
            "took": duration(node.start_time, node.end_time),
            "decisions": decisions,
            "facts": facts,
            "writes": [(key, self._written(log, node, key)) for key in node._written],
            "error": node.error and f"{node.error.type}: {words(node.error.message, 2000)}",
            "next": listed(node.next),
        }

    def _written(self, log: RunLog, node: NodeRun, key: str) -> str:
        if handed := [brief(doc, _VALUE) for name, doc in node._write_docs if name == key]:
            return "; ".join(handed[:_MAX_CHANGES])
        # A short value says more than the edits that lead to it.
        doc = log.recorded(key, node.step) if node.step in self._changes[log].get(key, ()) else MISSING
        if doc is not MISSING and kind_of(doc) != "unknown" and len(whole := brief(doc, _VALUE)) < _VALUE:
            return whole
        return self._change(log, key, node.step)

    def _change(self, log: RunLog, key: str, step: int) -> str:
        ops = self._changes[log].get(key, {}).get(step)
        if not ops:
            return "(not known)" if log.problems else "(unchanged)"
        parts = [
            f"{'/'.join(map(str, op.path))} removed".strip()
            if op.op == "remove"
            else "/".join(map(str, op.path)) + ": " * bool(op.path) + brief(op.value, _VALUE // min(len(ops), 2))
            for op in ops[:_MAX_CHANGES]
        ]
        return "; ".join(parts) + (f"; and {len(ops) - _MAX_CHANGES} more" if len(ops) > _MAX_CHANGES else "")

    def _merge(self, log: RunLog, merge: Merge) -> View:
        writers = merge._writers or ()
        return {
            "key": merge.key,
            "reducer": merge.reducer,
            "writers": [(self._ids[node], node.name, node.name in merge.overwritten) for node in writers[:_MAX_SHOWN]],
            "more": max(0, len(writers) - _MAX_SHOWN),
            "change": self._change(log, merge.key, merge.step) if merge.overwritten or not writers else "",
        }

    def verdicts(self) -> list[View]:
        found = [(log, verdict) for log in self._indexes for verdict in log.verdicts]
        totals = Counter((verdict.invariant, verdict.verdict) for _, verdict in found)
        seen: Counter[tuple[str, str]] = Counter()
        views = []
        for log, verdict in sorted(found, key=lambda pair: _WORST_FIRST.index(pair[1].verdict)):
            seen[kind := (verdict.invariant, verdict.verdict)] += 1
            limit = 1 if verdict.verdict == semconv.VERDICT_HELD else _MAX_REPEATS
            if seen[kind] <= limit:
                reads = [self._read(log, key, step) for key, step in verdict.reads]
                repeats = totals[kind] - limit if seen[kind] == limit else 0
                views.append({"it": verdict, "run": self._indexes[log], "reads": reads, "repeats": repeats})
        return views

    def _read(self, log: RunLog, key: str, step: int) -> View:
        """A value that a rule read, and the writes that made it."""
        steps = [each for each in log.steps if each.committed and each.number <= step]
        writers = [node for each in steps for node in each.nodes if key in node._written]
        if key not in log.reducer_keys:
            last = max((number for number in self._changes[log].get(key, ()) if number <= step), default=None)
            writers = [node for node in writers if node.step == last]
        writes = [(self._ids[n], n.name, n.step, self._written(log, n, key)) for n in writers[-_MAX_SHOWN:]]
        value = brief(log.recorded(key, step), 240)
        return {"key": key, "step": step, "value": value, "writes": writes, "more": len(writers) - len(writes)}

    def hazards(self) -> list[View]:
        return [
            {"it": hazard, "run": index, "nodes": listed(hazard.nodes)}
            for log, index in self._indexes.items()
            for step in log.steps
            for hazard in step._hazards or ()
        ]


def _given(log: RunLog) -> tuple[tuple[str, Doc], ...]:
    return ("input", log.input), ("command", log.command), ("context", log.context)


def _decision(decision: Decision) -> View:
    docs = decision._docs
    choice = docs.get("choice", "")
    return {
        "choice": words(", ".join(map(words, choice)) if type(choice) is list else choice),
        "reason": words(docs.get("reason", ""), 2000),
        "confidence": decision.confidence,
        "facts": list(note_facts(decision, 800))[1:],
    }
