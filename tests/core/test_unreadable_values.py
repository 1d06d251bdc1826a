"""A value that raises when it is read, or that another thread edits meanwhile, stops no sound run."""

import collections
import dataclasses
import sys
import threading
from typing import Annotated, TypedDict

import pydantic
import pytest
from langchain_core.tools import StructuredTool
from langgraph.channels import LastValue
from langgraph.graph import START, StateGraph
from langgraph.types import Send

import otel_agents
from otel_agents import InvariantViolation, invariant
from tests.support.graphs import builder, chain, writes

SMALL = invariant(lambda run: run.state["n"] < 100, name="small", before="pay", enforce=True)


@dataclasses.dataclass(repr=False)
class Row:
    """As in an ORM whose session has closed."""

    total: int = dataclasses.field(init=False)

    def __getattr__(self, name):
        raise ConnectionError(name)


class Secretive(type):
    def __getattr__(cls, name):
        raise ConnectionError(name)


class OfASecretiveClass(metaclass=Secretive):
    pass


@pytest.mark.parametrize(
    "value", [Row(), [Row()], {"a": (1, Row())}, OfASecretiveClass()], ids=["itself", "list", "deep", "class"]
)
def test_it_matters_to_no_rule_that_does_not_read_it(traced, value):
    def uses(sent):
        otel_agents.decision("because", choice=value)
        otel_agents.observe("row", value)
        StructuredTool.from_function(lambda: [value], name="fetch", description="Fetches.").invoke({})
        return {"other": value, "log": [value]}

    made = builder([("uses", "pay")], uses=uses, pay=writes(n=0))
    graph = made.add_conditional_edges(START, lambda state: Send("uses", [value]))
    traced.instrument(SMALL)
    assert graph.compile().invoke({"n": 5, "value": value}, context={"row": value})["n"] == 0
    assert traced.verdicts() == traced.judge_stored(SMALL) == [("small", "held")]


@pytest.mark.parametrize(
    "check", [lambda run: run.state["value"][1].total < 100, lambda run: run.state["value"][1] is not None]
)
def test_a_gate_that_reads_it_says_what_it_could_not_read(traced, check):
    traced.instrument(invariant(check, before="pay", enforce=True))
    with pytest.raises(InvariantViolation, match=r"could not be decided.*Row raised when it was read"):
        chain(pay=writes()).invoke({"value": [1, Row()]})


def test_a_value_that_can_be_read_again_is_read(traced):
    row = Row()
    traced.instrument(invariant(lambda run: run.state["value"][0].total == 7, name="r", before="pay", enforce=True))
    chain(load=lambda state: setattr(row, "total", 7), pay=writes()).invoke({"value": [row]})
    assert traced.verdicts() == [("r", "held")]


def test_a_channel_that_raises_matters_to_no_other_key(traced):
    class Remote(LastValue):
        def is_available(self):
            return True

        def get(self):
            raise ConnectionError

    class Order(TypedDict):
        n: int

    class WithRemote(Order):
        remote: Annotated[int, Remote]

    traced.instrument(SMALL)
    made = StateGraph(WithRemote, output_schema=Order).add_node("pay", writes(n=0), input_schema=Order)
    assert made.add_edge(START, "pay").compile().invoke({"n": 5}) == {"n": 0}


class Open(pydantic.BaseModel, extra="allow"):
    pass


@pytest.mark.parametrize("kind", ["dict", "ordered", "default", "extra fields"])
def test_a_dict_that_another_thread_edits_is_read_with_each_value_under_its_key(traced, kind):
    model = Open()
    kinds = {"dict": {}, "ordered": collections.OrderedDict(), "default": collections.defaultdict(list)}
    cache, stop = kinds.get(kind, model.__pydantic_extra__), threading.Event()
    cache.update((f"k{n}", [n]) for n in range(20))

    def churn():
        n = 20
        while not stop.is_set():
            cache[f"k{n}"] = [n]
            del cache[f"k{n - 20}"]
            n += 1

    def matched(run):
        return all(key == f"k{item[0]}" for each in run.state["value"] for key, item in dict(each).items())

    traced.instrument(invariant(matched, before="pay", enforce=True))
    graph, interval, editor = chain(pay=writes()), sys.getswitchinterval(), threading.Thread(target=churn)
    sys.setswitchinterval(1e-6)
    editor.start()
    try:
        for _ in range(300):
            graph.invoke({"value": [model if kind == "extra fields" else cache]})
    finally:
        stop.set()
        editor.join()
        sys.setswitchinterval(interval)
    assert traced.count("invariant.evaluations", **{"invariant.verdict": "held"}) == 300
