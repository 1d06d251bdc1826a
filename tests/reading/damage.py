"""Ways to damage a trace, and what must be true of every reading command afterwards."""

import copy
import json

from tests.support.commands import cli
from tests.support.otlp import spans_of

RULES = "tests.reading.order_rules"
READING_COMMANDS = (
    ("runs",),
    ("runs", "--json"),
    ("show", "last"),
    ("show", "last", "--json"),
    ("show", "last", "--decisions"),
    ("show", "last", "--transcript", "--full"),
    ("findings",),
    ("state", "last"),
    ("state", "last", "--key", "value", "--history"),
    ("state", "last", "--diff-step", "1"),
    ("export",),
    ("export", "--format", "decisions"),
)
_ODD_JSON = (None, True, -1, 2**64, 1.5, "", "x", "\ud800", [], [[]], {}, {"a": 1}, "9" * 30)
_ODD_VALUES = (
    {},
    {"boolValue": True},
    {"intValue": "-7"},
    {"intValue": str(2**63 - 1)},
    {"doubleValue": "NaN"},
    {"doubleValue": 1e300},
    {"stringValue": ""},
    {"stringValue": "[1"},
    {"stringValue": "[[]]"},
    {"bytesValue": "AAE="},
    {"arrayValue": {"values": [{"intValue": "1"}, {}]}},
    {"kvlistValue": {"values": [{"key": "a", "value": {}}]}},
)
_ODD_DOCS = (
    *({"$type": kind} for kind in ("scrubbed", "cut", "tuple", "dict", "model", "message", "date", "state", 5, [], {})),
    {"$type": "dict", "": 1, '"': 2, '"\\"': 3},
    {"$type": "tuple", "items": 3},
    {"$type": "cut", "digest": [], "start": {}},
    float("nan"),
    json.loads("[" * 300 + "]" * 300),
    *_ODD_JSON,
)


def slots(value):
    """Every (container, key or index) in a JSON value."""
    if isinstance(value, dict | list):
        for slot in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, slot
            yield from slots(value[slot])


def _pairs(document):
    holders = [holder for span in spans_of(document) for holder in (span, *span.get("events", ()))]
    return [(holder["attributes"], pair) for holder in holders for pair in holder.get("attributes", ())]


def _texts(document):
    return [pair["value"] for _, pair in _pairs(document) if pair["value"].get("stringValue", "")[:1] in ("[", "{")]


def lose_span(document, random):
    spans = random.choice(document["resourceSpans"][0]["scopeSpans"])["spans"]
    del spans[random.randrange(len(spans))]


def lose_event(document, random):
    events = random.choice([span["events"] for span in spans_of(document) if span.get("events")])
    del events[random.randrange(len(events))]


def cut_json_text(document, random):
    value = random.choice(_texts(document))
    value["stringValue"] = value["stringValue"][: random.randrange(len(value["stringValue"]))]


def swap_parent(document, random):
    spans = spans_of(document)
    random.choice(spans)["parentSpanId"] = random.choice([*(span["spanId"] for span in spans), "", "12" * 8])


def swap_id(document, random):
    spans, name = spans_of(document), random.choice(("spanId", "traceId"))
    random.choice(spans)[name] = random.choice(spans)[name]


def lose_attribute(document, random):
    attributes, pair = random.choice(_pairs(document))
    attributes.remove(pair)


def retype_attribute(document, random):
    _, pair = random.choice(_pairs(document))
    pair["value"] = random.choice([value for value in _ODD_VALUES if value.keys() != pair["value"].keys()])


def change_attribute(document, random):
    _, pair = random.choice(_pairs(document))
    pair["value"] = random.choice([*_ODD_VALUES, random.choice(_pairs(document))[1]["value"]])


def change_inside_value(document, random):
    value = random.choice([value for value in _texts(document) if not value["stringValue"].endswith("…")])
    root = [json.loads(value["stringValue"])]
    holder, slot = random.choice(list(slots(root)))
    holder[slot] = random.choice(_ODD_DOCS)
    value["stringValue"] = json.dumps(root[0])


def change_json(document, random):
    holder, slot = random.choice(list(slots(document)))
    if random.random() < 0.3:
        del holder[slot]
    else:
        holder[slot] = copy.deepcopy(random.choice(_ODD_JSON))


#: What pipelines do to traces. No verdict may change, except to `unknown`.
LOSSES = (lose_span, lose_event, cut_json_text, swap_parent, swap_id, lose_attribute, retype_attribute)
#: These can make a well-formed record of another run, of which other things are true.
EDITS = (change_attribute, change_inside_value, change_json)


def read_every_way(location, commands=READING_COMMANDS):
    for command in commands:
        result = cli(*command, "--from", location, expect=None)
        assert result.code == 0 or (result.code == 2 and "error: " in result.err), (command, result)


def judge(location):
    """The verdicts of rules that all held, before the damage."""
    result = cli("check", "--invariants", RULES, "--from", location, "--json", expect=None)
    if result.code == 2:
        assert "error: " in result.err
        return []
    return [verdict for run in result.json["runs"] for verdict in run["verdicts"]]
