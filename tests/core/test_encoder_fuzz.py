"""Whatever the values and the settings: the run is unharmed, every patch applies, and no span outgrows its cap."""

import collections
import dataclasses
import re
import types
from typing import Any

from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage
from pydantic import BaseModel

import otel_agents
from tests.support.graphs import chain
from tests.support.tracing import Traced


class Model(BaseModel, extra="allow"):
    field: Any


@dataclasses.dataclass
class Data:
    field: Any


class Mapping(dict):
    pass


Pair = collections.namedtuple("Pair", "left right")
AWKWARD = [
    "$type",
    "$class",
    "items",
    "content",
    "role",
    "user",
    "type",
    "args",
    "tool_call",
    "token",
    '"',
    '""',
    "-",
    "*",
    *("name", "value", "parts", "function", "kwargs", "lc", "id", "data", "--token", '{"a":1}', "{"),
]
texts = st.sampled_from([*AWKWARD, "\ud800", "x" * 3000, "sk-" + "A1" * 12]) | st.text(st.characters(), max_size=4)
atoms = (
    texts
    | st.none()
    | st.booleans()
    | st.integers()
    | st.just(10**4000)
    | st.floats()
    | st.complex_numbers()
    | st.binary(max_size=100)
    | st.decimals(allow_nan=False)
    | st.datetimes(timezones=st.none() | st.timezones())
    | st.timedeltas()
    | st.builds(object)
)


def containers(inner):
    mappings = st.dictionaries(texts, inner, max_size=4) | st.dictionaries(atoms, inner, max_size=3)
    return st.one_of(
        st.lists(inner, max_size=4),
        st.lists(inner, min_size=1, max_size=2).map(lambda items: items * 200),
        st.tuples(inner, inner),
        st.frozensets(atoms, max_size=3),
        mappings,
        mappings.map(Mapping),
        mappings.map(collections.OrderedDict),
        st.builds(Model, field=inner, extra=inner),
        st.builds(Data, inner),
        st.builds(Pair, inner, inner),
        st.builds(types.SimpleNamespace, field=inner),
        inner.map(
            lambda value: AIMessage("text", additional_kwargs={"value": value}, response_metadata={"value": value})
        ),
    )


values = st.recursive(atoms, containers, max_leaves=6)
options = st.fixed_dictionaries(
    {
        "capture": st.sampled_from(["values", "values", "shape"]),
        "redact": st.lists(st.sampled_from(["value.*.field", "**.left", "log.0", "other", "metrics.**"]), max_size=2),
    }
)


@settings(max_examples=120)
@given(st.lists(st.tuples(texts, values), min_size=1, max_size=4), options)
def test_any_value_is_recorded(updates, options):
    def writer(name, value):
        def node(state):
            otel_agents.decision(value, choice=value, rejected=[value], detail=value)
            otel_agents.observe(name, value)
            otel_agents.source(name, value)
            return {"value": {**state["value"], name: value}, "other": value, "log": [value], "metrics": {name: value}}

        return node

    read_all = otel_agents.invariant(
        lambda run: all(len(list(step.state.values())) == 4 for step in run.steps), name="r"
    )
    traced = Traced().instrument(read_all, max_string_length=64, max_event_size=4096, **options)
    graph = chain(**{f"n{index}": writer(*update) for index, update in enumerate(updates)})
    assert graph.invoke({"value": {"start": updates[0][1]}})["other"] is updates[-1][1]
    assert sorted(traced.rebuilt_state()) == ["log", "metrics", "other", "value"]
    assert (traced.stored().complete, traced.verdicts()) == (True, [("r", "held")])
    assert traced.judge_stored(read_all) in ([("r", "held")], [("r", "unknown")])
    events = [event for span in traced.spans for event in span.events if event.name != "otel_agents.decision"]
    assert max(len(str(value)) for event in events for value in event.attributes.values()) < 4 * 4096


PIECES = ["token", "auth", "value", "name", "Cookie", "Bearer ", "curl -u ", "--", "://", "Fake1Fake2Fake3", "\\n"]
PIECES += "=: \n\"'\\[]{}()<>@|,;&?a1"


@settings(max_examples=40)
@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=16).map("".join), min_size=30, max_size=30))
def test_scrubbing_only_replaces_parts_of_a_text(texts):
    traced = Traced().instrument()
    chain(a=lambda state: {"value": [{"in": text} for text in texts]}).invoke({})
    for text, sent in zip(texts, traced.rebuilt_state()["value"], strict=True):
        kept = (sent["in"] if type(sent["in"]) is str else sent["in"]["text"]).split("[redacted]")
        assert re.fullmatch(".+".join(map(re.escape, kept)), text, re.DOTALL)
