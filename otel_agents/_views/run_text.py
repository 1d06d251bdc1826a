"""A run in a terminal, with its parallel nodes side by side, and its decision log."""

import contextlib
from collections.abc import Iterator

from rich.text import Text

from otel_agents import _semconv as semconv
from otel_agents._record.notes import DecisionRecord, Hazard, InferredDecision, has_raised
from otel_agents._record.places import failure_place
from otel_agents._record.run import MergeRecord
from otel_agents._values.document import MISSING, NOT_KNOWN, type_of
from otel_agents._values.render import brief, first_few
from otel_agents._values.unknown import UnknownValue
from otel_agents._views.account import NodeAccount, RunAccount, StepAccount, VerdictAccount
from otel_agents._views.terminal import Box, Indented, Part, Row, outcome_text, plain, style_of
from otel_agents._views.wording import (
    VERDICT_MARKS,
    call_clause,
    clock,
    culprits,
    duration,
    error_text,
    gate_effect,
    hazard_meaning,
    known_until,
    label_facts,
    note_facts,
    result_facts,
    usage_facts,
    whereabouts,
)

_DECISIONS = (DecisionRecord, InferredDecision)
_NARROWEST_BOX = 28
_MAX_NODES = 12
_MAX_NOTES = 16
_MAX_CHANGES = 4
_MAX_REPEATS = 3
_VALUE = 200
# The decision log shows more.
_LOG_CHANGES = 20
_LOG_VALUE = 300
_LOG_WORDS = 2000


def run_parts(run: RunAccount, width: int) -> Iterator[Part]:
    yield from header_parts(run)
    yield from _steps(run, width)
    yield from finding_parts(run)


def finding_parts(run: RunAccount) -> Iterator[Part]:
    if hazards := run.hazards():
        yield plain("hazards", "bold")
        yield from (_hazard(hazard) for _, hazard in hazards)
    if verdicts := run.verdicts():
        yield plain("invariants", "bold")
    # Violations come last, so that they stay on the screen.
    for verdict in sorted(verdicts, key=lambda each: each.record.verdict == semconv.VERDICT_VIOLATED):
        is_swallowed_call = verdict.record.call and verdict.record.caught
        if verdict.nth <= _MAX_REPEATS or (has_raised(verdict.record) and not is_swallowed_call):
            yield from _verdict(verdict)
        if verdict.nth == _MAX_REPEATS < verdict.total:
            yield plain(f"    … {verdict.total} times in all; --json lists them", "dim")


def _title(name: str, outcome: str, facts: list[str]) -> Text:
    return Text.assemble(plain(name, "bold"), "  ", outcome_text(outcome), "  ", plain(" · ".join(facts), "dim"))


def header_parts(run: RunAccount, *, given: bool = True) -> Iterator[Part]:
    record = run.record
    facts = [
        f"run {record.id}",
        clock(record.start_time),
        duration(record.start_time, known_until(record.end_time, run.outcome)),
    ]
    facts += [f"thread {record.thread_id}"] if record.thread_id else []
    facts += ["resumed"] if record.resumed else []
    yield _title(record.title, run.outcome, facts)
    if where := whereabouts(record.progress, record.end_time, run.outcome):
        yield plain(where, "bold yellow")
    if about := [*usage_facts(run.usage), *label_facts(record)]:
        yield plain(" · ".join(about), "dim")
    yield plain(f"trace {record.trace_id}", "dim")
    yield from (plain(f"incomplete: {problem}", "bold yellow") for problem in dict.fromkeys(run.problems))
    for name, doc in run.given("input", "command") if given else ():
        yield plain(f"{name} ", "dim") + plain(brief(doc, 300))
    if record.error:
        place = failure_place(record)
        yield plain(error_text(record.error), "red") + plain(f"  in {place}" if place else "")


def _steps(run: RunAccount, width: int) -> Iterator[Part]:
    if entry := run.entry:
        yield plain("entry router", "bold")
        yield from _side_by_side([entry], width)
        yield from (Indented(_subgraph(entry, subgraph, width - 4), 4) for subgraph in entry.subgraphs())
    for step in run.steps():
        shown = step.most_notable(_MAX_NODES)
        yield _step_title(step)
        yield from _side_by_side(shown, width)
        if more := len(step.record.attempts) - len(shown):
            yield plain(f"  … and {more} more; --decisions lists them all", "dim")
        if unstarted := step.unstarted():
            yield plain(f"  never started: {first_few(unstarted)}", "yellow")
        yield from (_merge(run, merge) for merge in step.record.merges)
        for node in shown:
            yield from (Indented(_subgraph(node, subgraph, width - 4), 4) for subgraph in node.subgraphs())
    if pending := run.pending():
        yield plain(f"next: {first_few(pending)}", "yellow")


def _subgraph(caller: NodeAccount, run: RunAccount, width: int) -> Iterator[Part]:
    given = "".join(f" · {name} {brief(doc)}" for name, doc in run.given("input"))
    title = plain(f"{caller.record.name} ran {run.record.title}: ", "bold")
    yield Text.assemble(title, outcome_text(run.outcome), plain(f"  run {run.record.id}{given}", "dim"))
    yield from _steps(run, width)


def _step_title(step: StepAccount) -> Text:
    run, number, attempts = step.run.record, step.record.number, step.record.attempts
    remark = "" if step.record.committed else " (handed off)" if step.handed_off else " (not committed)"
    title = plain(f"step {number}{remark}", "bold")
    if attempts:
        title += plain(f"  at +{duration(run.start_time, min(node.start_time for node in attempts))}", "dim")
    if any(node.got_state for node in step.attempts()):
        with contextlib.suppress(UnknownValue):
            title += plain(f" · received {first_few(run.timeline.keys(number - 1)) or 'an empty state'}", "dim")
    return title


def _side_by_side(nodes: list[NodeAccount], width: int) -> Iterator[Part]:
    # A call belongs under its caller, not beside it.
    calls = [node for node in nodes if node.record.task.kind == semconv.TASK_CALL]
    for group in ([node for node in nodes if node not in calls], calls):
        per_row = max(1, min(len(group), max(width // _NARROWEST_BOX, 4 if width >= 72 else 1)))
        for start in range(0, len(group), per_row):
            yield Row([_box(node) for node in group[start : start + per_row]], per_row)


def _box(node: NodeAccount) -> Box:
    record, notes = node.record, node.notes()
    lines: list[Text] = []
    if record.outcome != semconv.OK or record.attempt > 1:
        lines.append(outcome_text(record.outcome) + plain(f", attempt {record.attempt}" if record.attempt > 1 else ""))
    if node.shows_argument:
        lines.append(_fact("got", brief(node.argument)))
    # Decisions are what the reader came for, so they are the last to be left out.
    kept = sorted(sorted(range(len(notes)), key=lambda i: not isinstance(notes[i], _DECISIONS))[:_MAX_NOTES])
    lines += (_fact(*fact) for index in kept for fact in note_facts(notes[index]))
    if len(notes) > _MAX_NOTES:
        lines.append(plain(f"… and {len(notes) - _MAX_NOTES} more; --decisions lists them all", "dim"))
    lines += (line for key in record.written_keys for line in _write(node, key))
    lines += (_fact(*fact) for fact in result_facts(record, 80, _VALUE))
    if record.error:
        lines.append(plain(error_text(record.error), "red"))
    if record.next:
        lines.append(_fact("next", first_few(record.next)))
    border = "dim" if record.outcome == semconv.OK else style_of(record.outcome)
    return Box(plain(node.title, "bold"), lines, duration(record.start_time, record.end_time), border)


def _write(node: NodeAccount, key: str) -> Iterator[Text]:
    doc = node.written(key)
    text = brief(doc, _VALUE)
    # The start of a long value may not show what changed, and an incomplete run has only the changes.
    patch = node.patch([key]) if len(text) == _VALUE or type_of(doc) == NOT_KNOWN else []
    if not 0 < len(patch) <= _MAX_CHANGES:
        yield _fact(f"{key} ←", text)
        return
    for op in patch:
        place = op["path"][1:]
        yield _fact(f"{place} ←", brief(op["value"], _VALUE)) if "value" in op else _fact(place, "removed")


def _fact(label: str, text: str) -> Text:
    return Text.assemble(plain(f"{label} ", "cyan"), plain(text))


def _merge(run: RunAccount, merge: MergeRecord) -> Text:
    writers = f"← {first_few(merge.writers)}" if merge.writers else "changed with no writer"
    line = Text.assemble(
        "  ", plain(f"merge {merge.key} ", "magenta"), plain(f"{writers} "), plain(f"({merge.reducer})", "dim")
    )
    if merge.overwritten:
        line += plain(f" overwrote {first_few(merge.overwritten)}", "yellow")
        line += plain(f", leaving {brief(run.record.recorded(merge.key, merge.step))}")
    return line


def _hazard(hazard: Hazard) -> Text:
    place = f"{hazard.key} at {hazard.path}" if hazard.path else hazard.key
    detail = f" on {place} in step {hazard.step} ({culprits(hazard)}): {hazard_meaning(hazard)}"
    return Text.assemble(plain(f"  ! {hazard.kind}", "yellow"), plain(detail))


def _verdict(account: VerdictAccount) -> Iterator[Part]:
    run, verdict = account.run.record, account.record
    style, held = style_of(verdict.verdict), not account.is_finding
    where = f"{call_clause(verdict)} at step {verdict.step}" + (f" of {run.title}" if run.nested else "")
    headline = plain(f"  {VERDICT_MARKS[verdict.verdict]} {verdict.invariant} {verdict.verdict}", style)
    yield Text.assemble(headline, plain(where), plain(gate_effect(verdict)))
    details = [plain(verdict.message, style)] if verdict.message else []
    details += [_fact("nodes", first_few(verdict.nodes))] if verdict.nodes else []
    for key, step, doc in account.reads():
        details.append(_fact(f"read {key}", f"after step {step}: {brief(doc, 72 if held else 600)}"))
    for line in details if held else ():
        line.stylize("dim")
    yield Indented(details, 6)


def decision_parts(run: RunAccount) -> Iterator[Part]:
    """For each node: when it ran, what it received, what it chose and why, and what it changed."""
    yield from header_parts(run)
    for node in run.attempts():
        record = node.record
        facts = [f"step {record.step}" + ("" if node.run is run else f" of {node.run.record.title}")]
        facts += [clock(record.start_time, "%H:%M:%S.%f")[:-3], duration(record.start_time, record.end_time)]
        facts += [f"attempt {record.attempt}"] if record.attempt > 1 else []
        yield Text()
        yield _title(node.title, record.outcome, facts)
        previous = None
        for label, text in _log_facts(node):
            repeated = label == previous and label in ("received", "changed")
            yield Indented([plain(text)], 12, None if repeated else plain(f"  {label}", "cyan"))
            previous = label


def _log_facts(node: NodeAccount) -> Iterator[tuple[str, str]]:
    record, given = node.record, node.received()
    if type(given) is dict and given and type_of(given) is None:
        yield from (("received", f"{key}: {brief(doc, _LOG_VALUE)}") for key, doc in given.items())
    else:
        yield "received", "(not known)" if given is MISSING else brief(given, _LOG_VALUE)
    yield from (fact for note in node.notes() for fact in note_facts(note, _LOG_WORDS))
    yield from (("changed", f"{key} ← {brief(doc, _LOG_VALUE)}") for key, doc in record.write_values)
    patch = node.patch()
    for op in patch[:_LOG_CHANGES]:
        yield "changed", op["path"][1:] + (f" = {brief(op['value'], _LOG_VALUE)}" if "value" in op else " removed")
    if len(patch) > _LOG_CHANGES:
        yield "changed", f"… and {len(patch) - _LOG_CHANGES} more; --json lists them all"
    yield from result_facts(record, _LOG_VALUE, _LOG_VALUE)
    if record.error:
        yield "error", error_text(record.error, _LOG_WORDS)
    if record.next:
        yield "next", ", ".join(record.next)
