"""How what a node did differs between two runs, and how to take such a difference back."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from langgraph.types import Command

from otel_agents._record.run import RunRecord
from otel_agents._values.diff import differ
from otel_agents._values.document import MISSING, TYPE, is_object
from otel_agents.testing._discretion import Discretion
from otel_agents.testing._explain import value_text
from otel_agents.testing._golden.portable import Porter
from otel_agents.testing._recorded_run import RecordedRun
from otel_agents.testing._replay.writes import Written

_MAX_LENGTH = 80
_Build = Callable[[Any], Any]


class CannotTakeBack(TypeError):
    """A TypeError, since a retry policy leaves those alone."""


def changes(was: Written, now: Written) -> list[str]:
    found = [*differences(_wrote(was), _wrote(now)), *differences(_said(was), _said(now))]
    if not found and set(was.next) != set(now.next):
        return [f"went to {', '.join(now.next) or 'the end'}, not {', '.join(was.next) or 'the end'}"]
    return found


def differences(old: Any, new: Any, path: str = "") -> Iterator[str]:
    """Between encoded values. The ids of messages and tool calls are made up anew in each run, and do not count."""
    if is_object(old) and is_object(new):
        has_ids = old.get(TYPE) == "message" or old.get("type") == "tool_call"
        for name in {**old, **new}:
            if not (has_ids and name in ("id", "tool_call_id")):
                yield from differences(old.get(name), new.get(name), f"{path}.{name}")
    elif isinstance(old, list | tuple) and isinstance(new, list | tuple) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{path}.{index}")
    elif differ(old, new):
        yield f"{path[1:]} was {value_text(old, _MAX_LENGTH)}, and is now {value_text(new, _MAX_LENGTH)}"


def other_start(stored: RunRecord, run: RecordedRun) -> str | None:
    """How the two runs' opening states differ, as far as both are known."""
    live, discretion = run._records[0], Discretion(run)
    pairs = {"context": (stored.context, live.context)}
    pairs |= {
        key: (stored.recorded(key, stored.opening_step), live.recorded(key, live.opening_step))
        for key in sorted({*stored.timeline.all_keys(), *live.timeline.all_keys()})
    }
    if stored.dynamic and MISSING not in (stored.input, live.input):
        pairs["input"] = (stored.input, live.input)
    for key, (old, new) in pairs.items():
        porter = Porter()
        was = None if old is MISSING else porter.port(old, key)
        now = None if new is MISSING else porter.port(discretion.encode(new, key), key)
        if not porter.withheld and (difference := next(differences(was, now, f".{key}"), None)):
            return difference
    return None


def can_take_back(was: Written, now: Written) -> bool:
    """Whether the two differ only in the values that they returned."""
    return set(was.next) == set(now.next) and not any(differences(_said(was), _said(now)))


def taken_back(output: Any, was: Written, now: Written, build: _Build) -> Any:
    """A live output, with the old value wherever `now` differs from `was`."""
    if differ(was.output, now.output):
        return _mended(output, was.output, now.output, build)
    update = output.update if isinstance(output, Command) else output
    if not isinstance(update, dict):
        raise CannotTakeBack("only a dict of writes can be taken back in part")
    update = _mended(update, dict(was.update), dict(now.update), build)
    return dataclasses.replace(output, update=update) if isinstance(output, Command) else update


def _mended(live: Any, was: Any, now: Any, build: _Build) -> Any:
    if not any(differences(was, now)):
        return live
    if all(type(each) is dict and TYPE not in each for each in (live, was, now)):
        kept = {name: item for name, item in live.items() if name in was or name not in now}
        shared = {name: _mended(kept[name], was[name], now[name], build) for name in was.keys() & now & kept.keys()}
        return {**kept, **{name: build(was[name]) for name in was if name not in now}, **shared}
    if all(type(each) is list and len(each) == len(was) for each in (was, now, live)):
        return [_mended(*each, build) for each in zip(live, was, now, strict=True)]
    return build(was)


def _wrote(written: Written) -> dict[str, Any]:
    return {**dict(written.update), "(output)": written.output}


def _said(written: Written) -> dict[str, Any]:
    """What else a rule or the next step can see of it. Prose is left out, since it differs every time."""
    said: dict[str, Any] = {"(sends)": [list(send) for send in written.sends]}
    for each in written.said:
        if each.kind == "observation":
            said[f"(observation {each.name})"] = each.value
        elif each.kind == "decision":
            said["(decision)"] = {"choice": each.value.get("choice"), "confidence": each.number}
    said["(tool calls)"] = sorted(each.name for each in written.said if each.kind == "tool")
    return said
