"""Draws the decision log: for each agent, when it ran, what it received, what it chose and why, what it changed."""

from collections.abc import Iterator
from datetime import datetime

from rich.text import Text

from otel_agents._cli.layout import Indented, Part
from otel_agents._cli.note_facts import note_facts, shown_notes
from otel_agents._cli.run_json import attempts_in
from otel_agents._cli.run_view import header, outcome_text
from otel_agents._cli.state_values import StateValues
from otel_agents._cli.terminal import duration, plain
from otel_agents._record.run import NodeRunRecord, RunRecord
from otel_agents._values.document import MISSING
from otel_agents._values.render import brief, kind_of, words

_WORDS = 2000
_VALUE = 300
_MAX_CHANGES = 20


def decision_parts(record: RunRecord) -> Iterator[Part]:
    yield from header(record)
    values = StateValues()
    for member, node in attempts_in(record):
        started = datetime.fromtimestamp(node.start_time / 1e9).strftime("%H:%M:%S.%f")[:-3]
        facts = [f"step {node.step}" + (f" of {member.graph}" if member is not record else ""), started]
        facts += [duration(node.start_time, node.end_time), *([f"attempt {node.attempt}"] if node.attempt > 1 else [])]
        name = plain(node.name, "bold")
        yield Text()
        yield Text.assemble(name, "  ", outcome_text(node.outcome), "  ", plain(" · ".join(facts), "dim"))
        previous = None
        for label, text in _facts(member, node, values):
            repeated = label == previous and label in ("received", "changed")
            yield Indented([plain(text)], 12, None if repeated else plain(f"  {label}", "cyan"))
            previous = label


def _facts(record: RunRecord, node: NodeRunRecord, values: StateValues) -> Iterator[tuple[str, str]]:
    given = node.task.input if node.task.input is not MISSING else values.state(record, node.step - 1)
    if type(given) is dict and given and kind_of(given) is None:
        yield from (("received", f"{key}: {brief(doc, _VALUE)}") for key, doc in given.items())
    else:
        yield "received", "(not known)" if given is None and node.task.input is MISSING else brief(given, _VALUE)
    for note in shown_notes(node):
        yield from note_facts(note, _WORDS)
    for key, doc in node.write_values:
        yield "changed", f"{key} ← {brief(doc, _VALUE)}"
    handed = dict(node.write_values)
    patch = values.patch(record, [key for key in node.written_keys if key not in handed], node.step)
    for op in patch[:_MAX_CHANGES]:
        yield "changed", op["path"][1:] + (f" = {brief(op['value'], _VALUE)}" if "value" in op else " removed")
    if len(patch) > _MAX_CHANGES:
        yield "changed", f"… and {len(patch) - _MAX_CHANGES} more; --json lists them all"
    if node.output is not MISSING:
        yield "returned", brief(node.output, _VALUE)
    yield from (("asked", brief(doc, _VALUE)) for doc in node.interrupts)
    if node.error:
        yield "error", f"{node.error.type}: {words(node.error.message, _WORDS)}"
    if node.next:
        yield "next", ", ".join(node.next)
