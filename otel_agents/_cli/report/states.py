"""A run's state as the page's script replays it: the changes of each step, with values ready to show."""

import json
from collections import Counter, defaultdict
from typing import Any

from otel_agents._cli.terminal import visible
from otel_agents._record.run import RunRecord
from otel_agents._values.document import MAPPINGS, MARKERS, RECORDS, SEQUENCES, Doc
from otel_agents._values.render import brief, kind_of


def state_data(record: RunRecord) -> dict[str, Any]:
    changes: dict[int, list[Any]] = defaultdict(list)
    for key in record.timeline.all_keys():
        for step, ops in record.timeline.changes(key):
            changes[step] += ([op.op, [visible(str(part)) for part in (key, *op.path)], _tree(op.value)] for op in ops)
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
    return {"graph": visible(record.graph), "steps": steps}


def _label(names: tuple[str, ...]) -> str:
    return ", ".join(name + f" × {count}" * (count > 1) for name, count in Counter(names).items())


def _tree(doc: Doc) -> Any:
    """A leaf is its text behind a letter for its kind, since JavaScript would round large numbers and reorder keys."""
    if type(doc) is list:
        return [_tree(item) for item in doc]
    if type(doc) is str:
        return f"s{visible(doc)}"
    if type(doc) is not dict:
        return f"n{json.dumps(doc)}"
    kind = kind_of(doc)
    if kind is None or kind in RECORDS or kind in MAPPINGS or kind in SEQUENCES:
        return {"members": [[visible(name), _tree(item)] for name, item in doc.items()]}
    return ("w" if kind in MARKERS else "n") + visible(brief(doc, 10**6))
