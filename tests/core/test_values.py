"""Any value can be in the state: none breaks the run, and what comes back is right or unknown."""

import collections
import dataclasses
import datetime
import enum
import functools
import json
import pathlib
import threading
import uuid
import zoneinfo
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy
import pandas
import pytest
from langchain_core.messages import AIMessage, ToolMessage
from pydantic import BaseModel, ConfigDict, PrivateAttr

from otel_agents import UnknownValue, invariant
from tests.support.graphs import State, chain, writes


class Colour(enum.Enum):
    RED = "red"


class Plan(BaseModel):
    model_config = ConfigDict(validate_assignment=True)
    shift: int
    stops: list[str] = []
    _owner: str = PrivateAttr("nyc")

    @functools.cached_property
    def doubled(self):
        return self.shift * 2


@dataclasses.dataclass(slots=True)
class Leg:
    km: int


Point = collections.namedtuple("Point", "x y")


@pytest.mark.parametrize(
    "value",
    [
        (1, [2, (3,)]),
        {1, 2},
        frozenset({("a", 1)}),
        {1: "one", (2, 3): None, "1": "text", None: 0, Colour.RED: 1},
        {"$type": "tuple", "items": [1]},
        {"a/b": {"~c": 1, "": 2}},
        Decimal("1.10"),
        Fraction(1, 3),
        datetime.date(2026, 1, 2),
        datetime.datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=zoneinfo.ZoneInfo("Europe/Berlin")),
        datetime.datetime(2026, 1, 2, 3, 4, 5, 6, datetime.UTC),
        datetime.time(1, 2),
        datetime.timedelta(days=-1, microseconds=1),
        uuid.UUID(int=7),
        pathlib.Path("a/b"),
        b"\x00\xff",
        2**2000,
        [1, 2**2000],
        [0.5, float("nan")],
        [1e308, 1e308],
        [1, True, 1.0],
        float("inf"),
        -0.0,
        1 + 2j,
        Colour.RED,
        collections.OrderedDict(b=1, a=2),
        collections.Counter("aab"),
        collections.deque([1, 2], maxlen=2),
        "中文 عربى 😀 \ud800 \x00",
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_comes_back_with_its_type(traced, value):
    seen = []
    traced.instrument(invariant(lambda run: not seen.append(run.state_after("a")["value"])))
    chain(a=writes(value=value), b=writes(value=None)).invoke({})
    seen.append(traced.stored().state_after("a")["value"])
    assert [(type(each), repr(each)) for each in seen] == [(type(value), repr(value))] * 2


def test_messages_come_back_as_messages(traced, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
    value = [
        AIMessage("hi", tool_calls=[{"name": "f", "args": {"x": 1}, "id": "1"}]),
        ToolMessage("2", tool_call_id="1"),
    ]
    chain(a=writes(value=value)).invoke({})
    assert traced.stored().state["value"] == value


@pytest.mark.parametrize(
    ("value", "check", "stored"),
    [
        (Plan(shift=3), lambda plan: plan.shift == 3 and bool(plan) and plan is not None, "held"),
        (Plan(shift=3), lambda plan: isinstance(plan, Plan), "unknown"),
        (Plan(shift=3), lambda plan: plan == Plan(shift=3), "unknown"),
        (Plan(shift=3), lambda plan: plan.doubled == 6 and plan._owner == "nyc", "unknown"),
        (Leg(5), lambda leg: leg.km == 5, "held"),
        (Leg(5), lambda leg: isinstance(leg, Leg), "unknown"),
        (Leg(5), lambda leg: dataclasses.is_dataclass(leg), "unknown"),
        (Point(1, 2), lambda point: point.y == 2, "held"),
        (Point(1, 2), lambda point: point == (1, 2), "unknown"),
        (collections.defaultdict(int, a=1), lambda counts: counts["a"] == 1, "held"),
        (collections.defaultdict(int, a=1), lambda counts: counts["b"] == 0, "unknown"),
        (numpy.arange(3), lambda array: bool(array.sum() == 3), "unknown"),
        (enum.Enum("Unloaded", "A").A, lambda member: member.name == "A", "unknown"),
        ("x" * 20_000, lambda text: len(text) == 20_000, "unknown"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_rule_sees_real_objects_live_and_says_the_same_or_unknown_when_stored(traced, value, check, stored):
    rule = invariant(lambda run: check(run.state["value"]), name="r")
    traced.instrument(rule)
    chain(a=writes(value=value)).invoke({})
    assert (traced.verdicts(), traced.judge_stored(rule)) == ([("r", "held")], [("r", stored)])


def test_edits_inside_models_and_slots_are_seen(traced):
    def edit(state):
        plan, leg = state["value"]
        plan.shift = plan.doubled
        leg.km = True
        return {"value": state["value"]}

    chain(edit=edit, read=lambda state: state["value"][0].doubled and None).invoke({"value": [Plan(shift=1), Leg(1)]})
    assert json.loads(traced.one("node edit").events[0].attributes["otel_agents.patch"]) == [
        {"op": "replace", "path": "/value/0/shift", "value": 2},
        {"op": "replace", "path": "/value/1/km", "value": True},
    ]
    assert traced.hazards() == []


@dataclasses.dataclass
class Stop:
    name: Any


@pytest.mark.parametrize("place", [0, 50, 99])
@pytest.mark.parametrize(
    ("make", "edit"),
    [
        (lambda: AIMessage("hi"), lambda item: setattr(item, "name", "ada")),
        (lambda: AIMessage("hi"), lambda item: setattr(item, "undeclared", 1)),
        (lambda: AIMessage("hi"), lambda item: item.response_metadata.update(n=1)),
        (lambda: Plan(shift=1), lambda item: setattr(item, "shift", 2)),
        (lambda: Stop(1), lambda item: setattr(item, "name", True)),
        (lambda: Stop(1), lambda item: setattr(item, "__dict__", {"name": 2})),
        (lambda: Stop(Hostile()), lambda item: setattr(item, "name", Hostile())),
        (lambda: {"a": 1}, lambda item: item.update(b=item.pop("a"))),
        (lambda: [[1], [2]], lambda item: item[1].insert(0, item[0].pop())),
    ],
)
def test_one_edit_in_place_is_seen_among_many_items(traced, make, edit, place):
    graph = chain(idle=writes(n=1), edit=lambda state: edit(state["value"][place]) or None, after=writes(n=2))
    graph.invoke({"value": [make() for _ in range(100)]})
    assert traced.hazards() == [("in_place_mutation", "value", ("edit",))]
    operations = json.loads(traced.one("node edit").events[0].attributes["otel_agents.patch"])
    assert {operation["path"].split("/")[2] for operation in operations} == {str(place)}


class Hostile:
    """Fails the test if it is so much as looked at."""

    def _refuse(self, *arguments):
        raise AssertionError("the tracer ran a value's own code")

    __repr__ = __str__ = __eq__ = __iter__ = __len__ = __bool__ = __deepcopy__ = __reduce_ex__ = _refuse
    __hash__ = object.__hash__


class LoudList(list):
    __iter__ = __eq__ = __len__ = Hostile._refuse


@dataclasses.dataclass
class DataclassState:
    value: Any = None
    other: Any = None


class ModelState(BaseModel):
    value: Any = None
    other: Any = None


def cycle():
    looped = {"n": 1}
    looped["self"] = [looped]
    return looped


def deep():
    return functools.reduce(lambda inner, _: [inner], range(5000), [])


def shared_many_times():
    return functools.reduce(lambda inner, _: [inner, inner], range(40), [])


@pytest.mark.parametrize("schema", [State, DataclassState, ModelState])
@pytest.mark.parametrize(
    "make",
    [
        threading.Lock,
        cycle,
        deep,
        shared_many_times,
        Hostile,
        LoudList,
        lambda: numpy.ones((2, 2)),
        lambda: pandas.DataFrame({"a": [1]}),
    ],
)
def test_an_awkward_value_costs_only_itself(traced, schema, make):
    first, second = make(), make()
    result = chain(schema, a=writes(value={"odd": first, "n": 1}), b=writes(value={"odd": second, "n": 2})).invoke(
        {"other": 1}
    )
    assert result["value"]["odd"] is second
    state = traced.stored().state
    assert (traced.rebuilt_state()["value"]["n"], state["other"], traced.stored().complete) == (2, 1, True)


def test_a_generator_is_not_consumed(traced):
    assert list(chain(a=writes(value=(n for n in range(3)))).invoke({})["value"]) == [0, 1, 2]
    with pytest.raises(UnknownValue, match="generator"):
        traced.stored().state["value"]


def test_text_is_readable_and_a_long_one_keeps_its_start_length_and_digest(traced):
    long = "中😀ع\ud800" * 5000
    chain(a=writes(value="中文 😀", other=long), b=writes(other=long + "!")).invoke({})
    assert "中文 😀".encode() in traced.otlp()
    first, second = (traced.rebuilt_states()[step]["other"] for step in (1, 2))
    assert (first["$type"], first["length"], first["start"]) == ("cut", 20_000, long[:16_384])
    assert first["digest"] != second["digest"]


def test_a_huge_container_is_cut_without_costing_its_neighbours_or_later_patches(traced):
    def grow(state):
        return {"value": {**state["value"], "rows": [*state["value"]["rows"], "more"], "n": state["value"]["n"] + 1}}

    chain(a=grow, b=grow).invoke({"value": {"rows": ["x" * 50] * 100_000, "n": 0}, "other": {"small": [1]}})
    assert traced.rebuilt_state()["value"] == {"rows": {"$type": "cut", "of": "list", "length": 100_002}, "n": 2}
    assert traced.rebuilt_state()["other"] == {"small": [1]}
    assert len(traced.otlp()) < 10_000


@pytest.mark.parametrize(
    ("change", "operations"),
    [
        (lambda rows: [*rows, {"n": -1}], 1),
        (lambda rows: [{"n": -1}, *rows], 1),
        (lambda rows: [*rows[2:], {"n": -1}, {"n": -2}], 4),
        (lambda rows: rows[:500] + rows[501:], 1),
        (lambda rows: [dict(row) for row in rows], 0),
        (lambda rows: rows[500].update(n=True) or rows, 1),
    ],
)
def test_a_patch_is_as_small_as_the_change(traced, change, operations):
    result = chain(a=lambda state: {"value": change(state["value"])}).invoke({"value": [{"n": n} for n in range(1000)]})
    patches = [json.loads(event.attributes["otel_agents.patch"]) for event in traced.one("node a").events]
    assert sum(map(len, patches)) == operations
    assert traced.rebuilt_state() == result


def test_an_extra_field_may_have_an_empty_name(traced):
    class Row(BaseModel, extra="allow"):
        pass

    chain(a=writes(value=Row.model_validate({"": 0, "city": "Oslo"}))).invoke({})
    assert (traced.rebuilt_state()["value"][""], traced.stored().state["value"].city) == (0, "Oslo")
