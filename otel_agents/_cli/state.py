"""`state`: the state after any step, the history of one key, and differences."""

import difflib
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import typer
from rich.text import Text

from otel_agents._cli.layout import draw
from otel_agents._cli.options import FromOption, HeaderOption, JsonOption, RunArgument, open_source
from otel_agents._cli.state_values import StateValues
from otel_agents._cli.terminal import UsageError, console, note, plain, print_json
from otel_agents._record.run import StepRecord
from otel_agents._storage.source import RunSource
from otel_agents._values.compare import Difference, differences, withheld
from otel_agents._values.diff import same
from otel_agents._values.document import MISSING, Doc
from otel_agents._values.patch import to_pointer
from otel_agents._values.render import brief, told_apart
from otel_agents._values.unknown import UnknownValue

_SIGNS = {"added": ("+", "green"), "removed": ("-", "red"), "changed": ("~", "yellow"), "unknown": ("?", "dim")}
_VALUE = 300
_MAX_LISTED = 8

_Entries = list[dict[str, Any]]


def register(app: typer.Typer) -> None:
    app.command()(state)


def state(
    run: RunArgument,
    step: Annotated[int | None, typer.Option(help="LangGraph's number of the step. By default, the last.")] = None,
    key: Annotated[str | None, typer.Option(help="Only this key of the state.")] = None,
    history: Annotated[bool, typer.Option("--history", help="Each change of --key, and who made it.")] = False,
    diff_step: Annotated[
        int | None, typer.Option(metavar="N", help="Print what differs from the state after step N.")
    ] = None,
    diff_run: Annotated[
        str | None, typer.Option(metavar="RUN", help="Print what differs from another run, at the same --step.")
    ] = None,
    location: FromOption = None,
    headers: HeaderOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print the state after a step as JSON, the history of a key, or the difference between two steps or runs."""
    comparing = diff_step is not None or diff_run is not None
    if history and (key is None or comparing):
        raise UsageError("--history needs --key, and cannot go with --diff-step or --diff-run")
    source = open_source(location, headers)
    states = _States(source, run)
    other = states if diff_run is None else _States(source, diff_run)
    if key is not None:
        _require_key(key, states, other)
    if history and key is not None:
        _print(list(states.history(key, step)), _history_lines, as_json)
    elif comparing:
        old = other.after(step if diff_step is None else diff_step, key)
        _print(list(map(_difference_json, differences(old, states.after(step, key)))), _difference_lines, as_json)
    else:
        found = states.after(step, key)
        if key is not None and key not in found:
            raise UsageError(f"{key!r} is not set after that step; --history shows when it was")
        print_json(found if key is None else found[key])
        if hidden := [f"{to_pointer(path)} ({kind})" for path, kind in withheld(found)]:
            more = f" and {len(hidden) - _MAX_LISTED} more" if len(hidden) > _MAX_LISTED else ""
            note(f"the trace does not hold the whole of {', '.join(hidden[:_MAX_LISTED])}{more}")


class _States:
    """The states of a run, and of the runs that it continues."""

    def __init__(self, source: RunSource, reference: str) -> None:
        self.record = source.find(reference)
        self.records = [*source.earlier(self.record), self.record]
        if self.record.problems:
            note(f"run {self.record.id} is incomplete: {self.record.problems[0]}")

    def after(self, step: int | None, key: str | None) -> dict[str, Doc]:
        step = self._checked(step)
        # The later run wins, since its opening state has the edits that were made during the pause.
        record = next(record for record in reversed(self.records) if record.opening_step <= step)
        if any(each.number == step and not each.committed for each in record.steps):
            note(f"step {step} was not committed, so what its nodes returned is not in the state")
        try:
            keys = record.timeline.keys(step)
            found = {name: record.timeline.doc(name, step) for name in keys if key in (None, name)}
        except UnknownValue as error:
            cause = f": {record.problems[0]}" if record.problems else ""
            raise UsageError(f"run {record.id} is incomplete, and {error}{cause}") from None
        if key is not None and key not in found and key in record.timeline.defaults:
            return {key: record.timeline.defaults[key]}
        return found

    def history(self, key: str, until: int | None) -> Iterator[dict[str, Any]]:
        last, values = self._checked(until), StateValues()
        for previous, record in zip([None, *self.records], self.records, strict=False):
            steps = {step.number: step for step in record.steps}
            opening = record.opening_step
            numbers = dict.fromkeys([opening, *(number for number, _ in record.timeline.changes(key))])
            before = previous.recorded(key, previous.last_step) if previous else MISSING
            for number in (number for number in numbers if number <= last):
                if number == opening and same(record.recorded(key, opening), before):
                    continue
                entry = {"run_id": record.id, "step": number, "opening": number == opening}
                entry |= _authors(steps.get(number) if number != opening else None, key)
                entry["patch"] = values.patch(record, [key], number)
                value = values.value(record, key, number)
                yield entry if value is MISSING else {**entry, "value": value}

    def _checked(self, step: int | None) -> int:
        first, last = self.records[0].opening_step, self.record.last_step
        if step is not None and not first <= step <= last:
            lost = "; the run that it continues is not here" if self.records[0].resumed and step < first else ""
            raise UsageError(
                f"run {self.record.id} has no step {step}: its states are those of {first} to {last}{lost}"
            )
        return last if step is None else step


def _authors(step: StepRecord | None, key: str) -> dict[str, Any]:
    if step is None:
        return {"writers": [], "reducer": None}
    if merge := next((merge for merge in step.merges if merge.key == key), None):
        return {"writers": list(merge.writers), "reducer": merge.reducer}
    return {"writers": [node.name for node in step.nodes if key in node.written_keys], "reducer": None}


def _require_key(key: str, *runs: _States) -> None:
    records = [record for states in runs for record in states.records]
    keys = sorted({name for record in records for name in (*record.timeline.all_keys(), *record.timeline.defaults)})
    if key not in keys:
        near = difflib.get_close_matches(key, keys, n=1)
        hint = f"did you mean {near[0]!r}?" if near else f"its keys are {', '.join(keys) or 'none'}"
        raise UsageError(f"the recorded state has no key {key!r}; {hint}")


def _print(entries: _Entries, lines: Callable[[_Entries], Iterator[Text]], as_json: bool) -> None:
    if as_json:
        print_json(entries)
    else:
        draw(console(), lines(entries), wrap=False)


def _history_lines(entries: _Entries) -> Iterator[Text]:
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


def _difference_json(found: Difference) -> dict[str, Any]:
    sides = {name: doc for name, doc in (("old", found.old), ("new", found.new)) if doc is not MISSING}
    return {"change": found.change, "path": to_pointer(found.path), **sides}


def _difference_lines(found: _Entries) -> Iterator[Text]:
    for difference in found:
        sign, style = _SIGNS[difference["change"]]
        docs = [difference[side] for side in ("old", "new") if side in difference]
        changed = difference["change"] == "changed"
        sides = " → ".join(told_apart(docs[0], docs[1], _VALUE) if changed else (brief(doc, _VALUE) for doc in docs))
        doubt = " (the trace cannot tell)" if difference["change"] == "unknown" else ""
        yield plain(f"{sign} {difference['path']} ", style) + plain(sides + doubt)
    if not found:
        yield plain("No difference.")
