"""Says how a node's visit differs from the good run's, and takes those differences back."""

import dataclasses
import re
from collections.abc import Callable, Iterator
from typing import Any

from langgraph.types import Command

from otel_agents._record.held_messages import HELD
from otel_agents._record.run import RunRecord
from otel_agents._values.compare import differences
from otel_agents._values.diff import differ
from otel_agents._values.document import MISSING, TYPE
from otel_agents._values.render import brief
from otel_agents.testing._golden.files import dotted
from otel_agents.testing._golden.values import CaseConverter
from otel_agents.testing._recorded_run import RecordedRun, invocations
from otel_agents.testing._redactor import RunRedactor
from otel_agents.testing._replay.visits import removed_ids
from otel_agents.testing._replay.writes import SavedVisit

MAX_CHANGES = 6
_MAX_LENGTH = 80
_METADATA = re.compile(r"\S*\.(?:response|usage)_metadata\b")


class CannotRevert(TypeError):
    """An output cannot be reverted in part. A TypeError, since LangGraph's default policy does not retry those."""


def changes(was: SavedVisit, now: SavedVisit) -> list[str]:
    found = [
        *difference_lines(_wrote(was), _wrote(now)),
        *difference_lines(_noted(was), _noted(now)),
        *_removals(was, now),
    ]
    # A provider's ids and token counts differ in every reply, and would crowd out what matters.
    found = [line for line in found if not _METADATA.match(line)] or found
    if not found and set(was.next) != set(now.next):
        return [f"went to {', '.join(now.next) or 'the end'}, not {', '.join(was.next) or 'the end'}"]
    return found


def _removals(was: SavedVisit, now: SavedVisit) -> list[str]:
    """Other comparisons leave ids out, and a RemoveMessage has nothing else. Version 1 does not give positions."""
    held = ([id for id in removed_ids(visit) if id.startswith(f"{HELD}:")] for visit in (was, now))
    old, new = (sorted(int(id.split(":")[1]) for id in ids) for ids in held)
    return [f"removed the messages at {old}, and now removes those at {new}"] if old and old != new else []


def difference_lines(old: Any, new: Any, *path: str) -> Iterator[str]:
    for each in differences(old, new, path, exact=False):
        was, now = (brief(doc, _MAX_LENGTH, python=True) for doc in (each.old, each.new))
        yield f"{dotted(each.path)} was {was}, and is now {now}"


def start_difference(stored: RunRecord, run: RecordedRun) -> str | None:
    """How the two runs' opening states differ, as far as both are known."""
    live, redactor = invocations(run)[0], RunRedactor(run)
    pairs = {"context": (stored.context, live.context)}
    pairs |= {
        key: (stored.recorded(key, stored.opening_step), live.recorded(key, live.opening_step))
        for key in sorted({*stored.timeline.all_keys(), *live.timeline.all_keys()})
    }
    if stored.dynamic and MISSING not in (stored.input, live.input):
        pairs["input"] = (stored.input, live.input)
    for key, (old, new) in pairs.items():
        converter = CaseConverter()
        was = None if old is MISSING else converter.convert(old, key)
        now = None if new is MISSING else converter.convert(redactor.encode(new, key), key)
        if not converter.withheld and (difference := next(difference_lines(was, now, key), None)):
            return difference
    return None


def can_revert(was: SavedVisit, now: SavedVisit) -> bool:
    """Whether the two differ only in the values that they returned."""
    return set(was.next) == set(now.next) and not any(
        [*difference_lines(_noted(was), _noted(now)), *_removals(was, now)]
    )


def reverted(output: Any, was: SavedVisit, now: SavedVisit, build: Callable[[Any], Any]) -> Any:
    """A live output, with the old value wherever `now` differs from `was`."""
    if differ(was.output, now.output):
        return _with_old_values(output, was.output, now.output, build)
    update = output.update if isinstance(output, Command) else output
    if not isinstance(update, dict):
        raise CannotRevert("only a dict of writes can be taken back in part")
    update = _with_old_values(update, dict(was.update), dict(now.update), build)
    return dataclasses.replace(output, update=update) if isinstance(output, Command) else update


def _with_old_values(live: Any, was: Any, now: Any, build: Callable[[Any], Any]) -> Any:
    if not any(differences(was, now, exact=False)):
        return live
    if all(type(each) is dict and TYPE not in each for each in (live, was, now)):
        kept = {name: item for name, item in live.items() if name in was or name not in now}
        shared = {
            name: _with_old_values(kept[name], was[name], now[name], build) for name in was.keys() & now & kept.keys()
        }
        return {**kept, **{name: build(was[name]) for name in was if name not in now}, **shared}
    if all(type(each) is list and len(each) == len(was) for each in (was, now, live)):
        return [_with_old_values(*each, build) for each in zip(live, was, now, strict=True)]
    return build(was)


def _wrote(saved: SavedVisit) -> dict[str, Any]:
    return {**dict(saved.update), "(output)": saved.output}


def _noted(saved: SavedVisit) -> dict[str, Any]:
    """What a rule or the next step sees of a visit, beside its writes. Prose differs every time, and is left out."""
    noted: dict[str, Any] = {"(sends)": [list(send) for send in saved.sends]}
    for each in saved.said:
        if each.kind == "observation":
            noted[f"(observation {each.name})"] = each.value
        elif each.kind == "decision":
            noted["(decision)"] = {"choice": each.value.get("choice"), "confidence": each.number}
    noted["(tool calls)"] = sorted(each.name for each in saved.said if each.kind == "tool")
    return noted
