"""`state`: the state after any step, the history of one key, and differences."""

import difflib
from typing import Annotated

import typer

from otel_agents._cli.options import LOCAL_STORE, JsonOption, Origin, RunArgument
from otel_agents._cli.output import UsageError, note, print_json
from otel_agents._storage.source import RunSource
from otel_agents._values.compare import differences, withheld
from otel_agents._values.document import Recorded
from otel_agents._values.patch import to_pointer
from otel_agents._values.render import first_few
from otel_agents._values.unknown import UnknownValue
from otel_agents._views.state import difference_json, difference_lines, history_lines, key_history
from otel_agents._views.terminal import console, draw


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
    origin: Origin = LOCAL_STORE,
    as_json: JsonOption = False,
) -> None:
    """Print the state after a step as JSON, the history of a key, or the difference between two steps or runs."""
    comparing = diff_step is not None or diff_run is not None
    if history and (key is None or comparing):
        raise UsageError("--history needs --key, and cannot go with --diff-step or --diff-run")
    source = origin.open()
    states = _ThreadStates(source, run)
    other = states if diff_run is None else _ThreadStates(source, diff_run)
    if key is not None:
        _require_key(key, states, other)
    if history and key is not None:
        entries = list(key_history(states.records, key, states.checked(step)))
        if as_json:
            print_json(entries)
        else:
            draw(console(), history_lines(entries), wrap=False)
    elif comparing:
        changes = list(differences(other.after(step if diff_step is None else diff_step, key), states.after(step, key)))
        if as_json:
            print_json(list(map(difference_json, changes)))
        else:
            draw(console(), difference_lines(changes), wrap=False)
    else:
        found = states.after(step, key)
        if key is not None and key not in found:
            raise UsageError(f"{key!r} is not set after that step; --history shows when it was")
        print_json(found if key is None else found[key])
        if hidden := [f"{to_pointer(path)} ({kind})" for path, kind in withheld(found)]:
            note(f"the trace does not hold the whole of {first_few(hidden, 8)}")


class _ThreadStates:
    """The states of a run, and of the runs that it continues."""

    def __init__(self, source: RunSource, reference: str) -> None:
        self.record = source.find(reference)
        self.records = [*source.earlier(self.record), self.record]
        if self.record.problems:
            note(f"run {self.record.id} is incomplete: {self.record.problems[0]}")

    def after(self, step: int | None, key: str | None) -> dict[str, Recorded]:
        step = self.checked(step)
        # If two runs share the step, take the later: its opening state has the edits made during the pause.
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

    def checked(self, step: int | None) -> int:
        """The step that was asked for, or else the last."""
        first, last = self.records[0].opening_step, self.record.last_step
        if step is not None and not first <= step <= last:
            lost = "; the run that it continues is not here" if self.records[0].resumed and step < first else ""
            raise UsageError(
                f"run {self.record.id} has no step {step}: its states are those of {first} to {last}{lost}"
            )
        return last if step is None else step


def _require_key(key: str, *runs: _ThreadStates) -> None:
    records = [record for states in runs for record in states.records]
    keys = sorted({name for record in records for name in (*record.timeline.all_keys(), *record.timeline.defaults)})
    if key not in keys:
        near = difflib.get_close_matches(key, keys, n=1)
        hint = f"did you mean {near[0]!r}?" if near else f"its keys are {', '.join(keys) or 'none'}"
        raise UsageError(f"the recorded state has no key {key!r}; {hint}")
