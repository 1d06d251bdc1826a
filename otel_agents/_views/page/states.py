"""Packs a run's states for the page's script, which replays the changes of each step."""

import json
from collections import Counter, defaultdict
from typing import Any

from otel_agents._values.document import CLASS, CUSTOM_TRUTH, ITEMS, TYPE, Recorded, is_message, members, type_of
from otel_agents._values.render import brief
from otel_agents._values.walk import Form, form_of, is_marker
from otel_agents._views.account import RunAccount
from otel_agents._views.page.templating import visible


def state_changes(run: RunAccount) -> dict[str, Any]:
    record = run.record
    changes: dict[int, list[Any]] = defaultdict(list)
    for key in record.timeline.all_keys():
        for step, ops in record.timeline.changes(key):
            # The script knows nothing of the members that say what class a value has.
            shown = (op for op in ops if not _is_about_class(op.path))
            changes[step] += (
                [op.op, [visible(str(part)) for part in (key, *op.path)], _tree(op.value)] for op in shown
            )
    names = {record.opening_step: "the input"}
    names.update((step.number, _label(step.names)) for step in record.steps)
    lost = record.timeline.lost_from
    steps = [
        {
            "number": number,
            "label": visible(names.get(number, "")),
            "known": lost is None or number < lost,
            "ops": changes[number],
        }
        for number in sorted({*names, *changes})
    ]
    return {"graph": visible(record.title), "steps": steps}


def _is_about_class(path: tuple[str | int, ...]) -> bool:
    return bool(path) and path[-1] in (TYPE, CLASS, CUSTOM_TRUTH)


def _label(names: tuple[str, ...]) -> str:
    return ", ".join(name + f" × {count}" * (count > 1) for name, count in Counter(names).items())


def _tree(doc: Recorded) -> Any:
    """A value for the page's script. JavaScript would round large numbers and reorder keys, so it gets neither.

    Members are a list of pairs. A leaf is a text led by a letter: "s" for a string, "w" if withheld, or else "n".
    """
    if type(doc) is list:
        return [_tree(item) for item in doc]
    if type(doc) is str:
        return f"s{visible(doc)}"
    if type(doc) is not dict:
        return f"n{json.dumps(doc)}"
    if (form := form_of(doc)) in (Form.MARKER, Form.ATOM):
        return ("w" if is_marker(doc) else "n") + str(visible(brief(doc, 10**6)))
    found: dict[str, Any] = {"members": [[visible(name), _tree(item)] for name, item in members(doc).items()]}
    if kind := type_of(doc):
        found["kind"] = "message" if is_message(doc) else visible(str(doc.get(CLASS, kind)).rpartition(".")[2])
    if form is Form.SEQUENCE and ITEMS in doc:
        found["boxed"] = True
    return found
