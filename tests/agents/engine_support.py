"""Shared by the tests of the hazards that show in the engine and the state."""

import asyncio

import pytest

from tests.support.internals import own_hazards

HELLO = {"messages": [("user", "hello")]}
_KINDS = {
    *("unknown_target", "double_route", "lost_interrupt", "thread_race", "shared_mutation", "replaced_message"),
    *("lost_update", "write_conflict", "duplicated_items"),
}

#: Runs a test with `invoke(graph, input, config)` as sync, and as async.
both_ways = pytest.mark.parametrize(
    "invoke",
    [lambda graph, *given: graph.invoke(*given), lambda graph, *given: asyncio.run(graph.ainvoke(*given))],
    ids=["sync", "async"],
)


def hazards(traced, run=-1):
    """Those of one top-level run and its subgraphs, read back from the spans."""
    return [hazard for hazard in own_hazards(traced.stored_runs()[run]) if hazard.kind in _KINDS]


def found(traced, run=-1):
    return [(hazard.kind, hazard.key, hazard.agents) for hazard in hazards(traced, run)]


def message_of(traced):
    (hazard,) = hazards(traced)
    return hazard.message


def reported(traced, kind):
    """The agents of each hazard of this kind, in any run so far."""
    return [event["agents"] for event in traced.events("hazard") if event["hazard.kind"] == kind]
