"""The reading commands, on the real Collector's file and the real Jaeger."""

import gzip
from pathlib import Path

import pytest

from tests.reading.damage import RULES
from tests.stack.support import run_demo, run_python, traces_file
from tests.support.commands import cli, refused
from tests.support.examples import FIBER_CUT_RULES
from tests.support.waiting import eventually

APP = """
import otel_agents
from tests.reading.support import play_order
from tests.support.graphs import chain, writes

otel_agents.instrument()
chain(name="large", write=writes(value=[f"北京 {number} " * 500 for number in range(40)])).invoke({})
play_order()
"""


@pytest.fixture(scope="module")
def sources(collector, jaeger):
    run_demo(collector, "network", "--scenario", "all", "--quiet")
    variables = {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY"}
    run_python(collector, "shop", "-c", APP, PYTHONPATH=str(Path(__file__).parents[2]), **variables)

    def arrived(location):
        runs = cli("runs", "--json", "--from", location).json
        shown = (cli("show", run["trace_id"], "--json", "--from", location).json for run in runs)
        return len(runs) == 15 and all(run["complete"] for run in shown)

    for location in (traces_file(collector), jaeger.url):
        eventually(lambda location=location: arrived(location))
    return traces_file(collector), jaeger.url


def from_both(sources, *command, expect=0):
    from_file, from_jaeger = (cli(*command, "--json", "--from", each, expect=expect).json for each in sources)
    assert from_jaeger == from_file
    return from_file


def test_every_run_reads_the_same_from_both(sources):
    for run in from_both(sources, "runs"):
        assert from_both(sources, "show", run["trace_id"])["run_id"] == run["run_id"]
    for reference in (run["run_id"], run["run_id"][:8], run["trace_id"][:8]):
        assert from_both(sources, "show", reference)["run_id"] == run["run_id"]
    assert "no run" in refused("show", "f" * 32, "--from", sources[1])


@pytest.mark.parametrize(
    ("filters", "count"),
    [
        ("--limit 4", 4),
        ("--service shop", 3),
        ("--service nobody", 0),
        ("--graph order", 2),
        ("--outcome interrupted", 2),
        ("--invariant no_overcommit", 3),
        ("--invariant traffic_conserved --limit 1", 1),
        ("--hazard any", 2),
        ("--until 1h", 0),
        ("--since 1h", 15),
    ],
)
def test_filters(sources, filters, count):
    assert len(from_both(sources, "runs", *filters.split())) == count


def test_check_judges_one_service_and_joins_resumed_runs(sources, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "network")
    tally = from_both(sources, "check", "--invariants", FIBER_CUT_RULES, expect=1)["invariants"]
    assert tally["no_overcommit"] == {"violated": 3, "error": 0, "unknown": 0, "held": 8}
    assert tally["idle_region_escalates"] == {"violated": 1, "error": 0, "unknown": 0, "held": 10}
    (run,) = from_both(sources, "check", "last", "--invariants", RULES)["runs"]
    assert [verdict["verdict"] for verdict in run["verdicts"]] == ["held"] * 8


def test_a_value_that_the_collector_split_is_joined_again(sources):
    (run,) = from_both(sources, "runs", "--graph", "large")
    assert from_both(sources, "state", run["trace_id"], "--key", "value") == [f"北京 {n} " * 500 for n in range(40)]


def test_a_gzipped_file_and_an_export_from_jaeger(sources, tmp_path):
    (tmp_path / "traces.jsonl.gz").write_bytes(gzip.compress(sources[0].read_bytes()))
    cli("export", "--from", sources[1], "-o", tmp_path / "export.jsonl")
    assert from_both([tmp_path / "traces.jsonl.gz", tmp_path / "export.jsonl"], "show", "last")["complete"]
