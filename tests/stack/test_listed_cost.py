"""Each run's name, tokens and cost, from the real Collector's file and the real Jaeger."""

from pathlib import Path

from tests.agents.listed_runs import LISTED, summarised
from tests.stack.support import run_python, traces_file
from tests.support.commands import cli
from tests.support.waiting import eventually

APP = """
import otel_agents
from tests.agents.listed_runs import PRICES, play_listed

otel_agents.instrument(prices=PRICES)
play_listed()
"""


def test_runs_are_listed_with_their_cost_and_found_by_either_name(collector, jaeger):
    run_python(collector, "shop", "-c", APP, PYTHONPATH=str(Path(__file__).parents[2]))

    def listed(location, *filters):
        return summarised(cli("runs", "--json", "--from", location, *filters).json)

    for location in (jaeger.url, traces_file(collector)):
        eventually(lambda location=location: listed(location) == LISTED)
        for graph in ("nightly", "served", "LangGraph", "plain", "ignored"):
            assert listed(location, "--graph", graph) == [run for run in LISTED if graph in run[:2]]
