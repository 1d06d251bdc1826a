"""An app that seeds `random` draws the same numbers when traced, and its runs stay apart."""

import random

import otel_agents
from tests.support.graphs import chain


def test_ids_take_nothing_from_random():
    graph, before = chain(draw=lambda state: {"value": random.random()}), random.getstate()
    try:
        random.seed(1)
        untraced = graph.invoke({"n": 0})
        otel_agents.instrument()
        for _ in range(2):
            random.seed(1)
            assert graph.invoke({"n": 0}) == untraced
    finally:
        random.setstate(before)
    otel_agents.flush()
    assert len({run.trace_id for run in otel_agents.load_runs()}) == 2
