"""Draws a run in the terminal: steps from top to bottom, parallel nodes side by side."""

import contextlib
from collections import Counter
from collections.abc import Iterator

from rich.text import Text

from otel_agents import _semconv as semconv
from otel_agents._cli.layout import Box, Indented, Part, Row
from otel_agents._cli.note_facts import note_facts, shown_notes
from otel_agents._cli.salience import standing_out
from otel_agents._cli.state_values import StateValues
from otel_agents._cli.terminal import clock, duration, plain
from otel_agents._record.notes import DecisionRecord, Hazard, Verdict
from otel_agents._record.run import MergeRecord, NodeRunRecord, RunRecord, StepRecord
from otel_agents._values.document import MISSING
from otel_agents._values.render import brief, kind_of, words
from otel_agents._values.unknown import UnknownValue

_STYLES = {"ok": "green", "held": "green", "error": "red", "violated": "bold red", "cached": "cyan", "restored": "cyan"}
VERDICT_MARKS = {"held": "✓", "violated": "✗", "unknown": "?", "error": "!"}
_MIN_COLUMN = 28
_MAX_NODES = 12
_MAX_NOTES = 16
_MAX_CHANGES = 4
# Of a rule that gives the same verdict at every step, or in every subgraph.
_MAX_REPEATS = 3
_VALUE = 200

HAZARD_MEANINGS = {
    semconv.LOST_UPDATE: "the writers gave different values, and only the last survived",
    semconv.WRITE_CONFLICT: "several nodes wrote a key that takes one value in a step",
    semconv.DROPPED_WRITE: "the state has no such key, so the write was ignored",
    semconv.IN_PLACE_MUTATION: "the value was edited in place, and not through a write",
    semconv.DUPLICATED_ITEMS: "the existing items were handed back, and appended again",
    semconv.REPEATED_JOIN: "it ran once for each branch, and not once for all",
    semconv.STARVED_JOIN: "the run ended while it still waited for a branch",
    semconv.INCONSISTENT_VIEW: "parallel nodes observed different values",
}


def outcome_text(outcome: str) -> Text:
    return plain(outcome, _STYLES.get(outcome, "yellow"))


def run_parts(record: RunRecord, width: int) -> Iterator[Part]:
    yield from header(record)
    yield from _steps(record, width, StateValues())
    yield from _findings(record)


def header(record: RunRecord) -> Iterator[Part]:
    facts = [f"run {record.id}", clock(record.start_time), duration(record.start_time, record.end_time)]
    facts += [f"thread {record.thread_id}"] if record.thread_id else []
    facts += ["resumed"] if record.resumed else []
    yield Text.assemble(
        plain(record.graph, "bold"), "  ", outcome_text(record.outcome), "  ", plain(" · ".join(facts), "dim")
    )
    yield plain(f"trace {record.trace_id}", "dim")
    for problem in dict.fromkeys(problem for member in record.family() for problem in member.problems):
        yield plain(f"incomplete: {problem}", "bold yellow")
    for label, doc in (("input", record.input), ("command", record.command)):
        if doc is not MISSING:
            yield plain(f"{label} ", "dim") + plain(brief(doc, 300))
    if record.error:
        yield plain(f"{record.error.type}: {words(record.error.message)}", "red")


def _steps(record: RunRecord, width: int, values: StateValues) -> Iterator[Part]:
    for step in record.steps:
        shown = standing_out(step, _MAX_NODES)
        yield _step_title(record, step)
        yield from _side_by_side(record, shown, width, values)
        if more := len(step.attempts) - len(shown):
            yield plain(f"  … and {more} more; --decisions lists them all", "dim")
        started = {node.task for node in step.attempts}
        if unstarted := [task.node for task in step.tasks if task not in started]:
            yield plain(f"  never started: {_names(unstarted)}", "yellow")
        yield from (_merge(record, merge) for merge in step.merges)
        for node in shown:
            yield from (Indented(_subgraph(node, subgraph, width - 4, values), 4) for subgraph in node.subgraphs)
    if record.pending:
        yield plain(f"next: {_names([task.node for task in record.pending])}", "yellow")


def _subgraph(caller: NodeRunRecord, record: RunRecord, width: int, values: StateValues) -> Iterator[Part]:
    given = "" if record.input is MISSING else f" · input {brief(record.input)}"
    title = plain(f"{caller.name} ran {record.graph}: ", "bold")
    yield Text.assemble(title, outcome_text(record.outcome), plain(f"  run {record.id}{given}", "dim"))
    yield from _steps(record, width, values)


def handed_off(record: RunRecord, step: StepRecord) -> bool:
    """Only a Command to the parent graph ends a run well in mid-step."""
    return record.outcome == semconv.OK and not step.committed and any(node.completed for node in step.attempts)


def _step_title(record: RunRecord, step: StepRecord) -> Text:
    remark = "" if step.committed else " (handed off)" if handed_off(record, step) else " (not committed)"
    title = plain(f"step {step.number}{remark}", "bold")
    if step.attempts:
        title += plain(f"  at +{duration(record.start_time, min(node.start_time for node in step.attempts))}", "dim")
    if not record.entrypoint and any(node.task.input is MISSING for node in step.attempts):
        with contextlib.suppress(UnknownValue):
            title += plain(f" · received {_names(record.timeline.keys(step.number - 1)) or 'an empty state'}", "dim")
    return title


def _side_by_side(record: RunRecord, nodes: list[NodeRunRecord], width: int, values: StateValues) -> Iterator[Part]:
    # A call belongs under its caller, not beside it.
    calls = [node for node in nodes if node.task.kind == semconv.TASK_CALL]
    for group in ([node for node in nodes if node not in calls], calls):
        per_row = max(1, min(len(group), max(width // _MIN_COLUMN, 4 if width >= 72 else 1)))
        for start in range(0, len(group), per_row):
            yield Row([_node(record, node, values) for node in group[start : start + per_row]], per_row)


def _node(record: RunRecord, node: NodeRunRecord, values: StateValues) -> Box:
    lines: list[Text] = []
    if node.outcome != semconv.OK or node.attempt > 1:
        lines.append(outcome_text(node.outcome) + plain(f", attempt {node.attempt}" if node.attempt > 1 else ""))
    if node.task.input is not MISSING:
        lines.append(_fact("got", brief(node.task.input)))
    notes = shown_notes(node)
    # Decisions are what the reader came for, so they are the last to be left out.
    kept = sorted(sorted(range(len(notes)), key=lambda i: not isinstance(notes[i], DecisionRecord))[:_MAX_NOTES])
    lines += (_fact(*fact) for index in kept for fact in note_facts(notes[index]))
    if len(notes) > _MAX_NOTES:
        lines.append(plain(f"… and {len(notes) - _MAX_NOTES} more; --decisions lists them all", "dim"))
    lines += _writes(record, node, values)
    if node.output is not MISSING:
        lines.append(_fact("returned", brief(node.output)))
    lines += (_fact("asked", brief(doc, 200)) for doc in node.interrupts)
    if node.error:
        lines.append(plain(f"{node.error.type}: {words(node.error.message)}", "red"))
    if node.next:
        lines.append(_fact("next", _names(list(node.next))))
    border = "dim" if node.outcome == semconv.OK else _STYLES.get(node.outcome, "yellow")
    return Box(plain(node.name, "bold"), lines, duration(node.start_time, node.end_time), border)


def _writes(record: RunRecord, node: NodeRunRecord, values: StateValues) -> Iterator[Text]:
    handed = dict(node.write_values)
    for key in node.written_keys:
        doc = handed[key] if key in handed else record.recorded(key, node.step)
        text = brief(doc, _VALUE)
        # The start of a long value may not show what changed, and an incomplete run has only the changes.
        patch = values.patch(record, [key], node.step) if len(text) == _VALUE or kind_of(doc) == "unknown" else []
        if key in handed or not 0 < len(patch) <= _MAX_CHANGES:
            yield _fact(f"{key} ←", text)
            continue
        for op in patch:
            place = op["path"][1:]
            yield _fact(f"{place} ←", brief(op["value"], _VALUE)) if "value" in op else _fact(place, "removed")


def _fact(label: str, text: str) -> Text:
    return Text.assemble(plain(f"{label} ", "cyan"), plain(text))


def _merge(record: RunRecord, merge: MergeRecord) -> Text:
    writers = f"← {_names(list(merge.writers))}" if merge.writers else "changed with no writer"
    line = Text.assemble(
        "  ", plain(f"merge {merge.key} ", "magenta"), plain(f"{writers} "), plain(f"({merge.reducer})", "dim")
    )
    if merge.overwritten:
        line += plain(f" overwrote {_names(list(merge.overwritten))}", "yellow")
        line += plain(f", leaving {brief(record.recorded(merge.key, merge.step))}")
    return line


def _findings(record: RunRecord) -> Iterator[Part]:
    if hazards := record.hazards():
        yield plain("hazards", "bold")
        yield from map(_hazard, hazards)
    verdicts = [(member, verdict) for member in record.family() for verdict in member.verdicts]
    if verdicts:
        yield plain("invariants", "bold")
    totals = Counter((verdict.invariant, verdict.verdict) for _, verdict in verdicts)
    seen: Counter[tuple[str, str]] = Counter()
    # The violations come last, where the eye lands.
    for member, verdict in sorted(verdicts, key=lambda pair: pair[1].verdict == semconv.VERDICT_VIOLATED):
        seen[kind := (verdict.invariant, verdict.verdict)] += 1
        if seen[kind] <= _MAX_REPEATS or verdict.enforced:
            yield from _verdict(member, verdict)
        if seen[kind] == _MAX_REPEATS < totals[kind]:
            yield plain(f"    … {totals[kind]} times in all; --json lists them", "dim")


def _hazard(hazard: Hazard) -> Text:
    place = f"{hazard.key} at {hazard.path}" if hazard.path else hazard.key
    detail = f" on {place} in step {hazard.step} ({_names(list(hazard.nodes))}): {HAZARD_MEANINGS.get(hazard.kind, '')}"
    return Text.assemble(plain(f"  ! {hazard.kind}", "yellow"), plain(detail))


def gate_effect(verdict: Verdict) -> str:
    """What follows the verdict in a sentence, if it shut a gate."""
    if verdict.caught:
        return "; the gate shut, but the app caught its exception and went on"
    return ", and stopped the run" if verdict.enforced else ""


def _verdict(record: RunRecord, verdict: Verdict) -> Iterator[Part]:
    style = _STYLES.get(verdict.verdict, "yellow")
    where = f" at step {verdict.step}" + (f" of {record.graph}" if record.nested else "")
    line = Text.assemble(
        plain(f"  {VERDICT_MARKS[verdict.verdict]} {verdict.invariant} {verdict.verdict}", style), plain(where)
    )
    yield line + plain(gate_effect(verdict))
    held = verdict.verdict == semconv.VERDICT_HELD
    details = [plain(verdict.message, style)] if verdict.message else []
    details += [_fact("nodes", _names(list(verdict.nodes)))] if verdict.nodes else []
    for key, step in verdict.reads:
        details.append(
            _fact(f"read {key}", f"after step {step}: {brief(record.recorded(key, step), 72 if held else 600)}")
        )
    for line in details if held else ():
        line.stylize("dim")
    yield Indented(details, 6)


def _names(names: list[str]) -> str:
    return ", ".join(names[:_MAX_NODES]) + (f" and {len(names) - _MAX_NODES} more" if len(names) > _MAX_NODES else "")
