"""Runs whose own span has not come."""

import pytest
from langgraph.graph import START
from langgraph.types import Send

import otel_agents
from tests.reading.support import recording
from tests.support.commands import cli
from tests.support.graphs import builder, chain, logs, writes


def listed(*filters):
    """From the store, and the same from its export."""
    assert otel_agents.flush()
    cli("export", "-o", "all.json")
    found, from_file = (cli("runs", "--json", *filters, *source).json for source in ((), ("--from", "all.json")))
    for run in (*found, *from_file):
        run.get("progress", {}).pop("seconds", None)
    assert found == from_file
    return [(run["outcome"], run["violations"]) for run in found]


def test_a_run_that_has_only_sent_so_far_is_listed():
    made = builder([("work", "look")], work=logs("work"), look=lambda state: {"value": listed()})
    made.add_conditional_edges(START, lambda state: [Send("work", {}), Send("work", {})])
    with recording():
        assert made.compile().invoke({})["value"] == [("running", [])]


@pytest.mark.parametrize("flush_between", [True, False])
def test_its_violations_are_found_before_it_ends(flush_between):
    rules = [otel_agents.invariant(lambda run: False, name=f"not_{node}", after=node) for node in "ab"]
    rules.append(otel_agents.invariant(lambda run: None, name="broken", after="a"))
    graph = chain(
        a=writes(n=1),
        b=lambda state: {"other": flush_between and otel_agents.flush()},
        look=lambda state: {"value": listed("--invariant", "not_b")},
    )
    with recording(invariants=rules):
        assert graph.invoke({})["value"] == [("running", ["not_a", "not_b"])]
        assert listed() == [("ok", ["not_a", "not_b"])]
