"""`runs` gives each run's tokens, cost and name, wherever it is kept."""

import contextlib
import json

import pytest

from tests.agents.listed_runs import LISTED, PRICES, play_listed, summarised
from tests.reading.support import recording
from tests.reading.tempo import Tempo
from tests.support.commands import cli
from tests.support.graphs import chain, writes
from tests.support.otlp import as_document, save, spans_of


@pytest.fixture(params=["store", "file", "tempo"])
def source(request, tmp_path):
    with recording(prices=PRICES):
        play_listed()
    cli("export", "-o", path := tmp_path / "all.jsonl")
    if request.param != "tempo":
        yield ["--from", path] if request.param == "file" else []
        return
    first, *others = map(json.loads, path.read_text().splitlines())
    (batch, *_) = first["resourceSpans"]
    spans = [span for document in (first, *others) for span in spans_of(document)]
    with contextlib.closing(Tempo({"resourceSpans": [{**batch, "scopeSpans": [{"spans": spans}]}]})) as tempo:
        tempo.cutoff = 0
        yield ["--from", tempo.url]


def test_runs_shows_tokens_cost_and_the_name_of_an_unnamed_graphs_run(source):
    assert summarised(cli("runs", "--json", *source).json) == LISTED
    head, *rows = (line.split() for line in cli("runs", *source).out.splitlines())
    assert head[-6:] == ["thread", "outcome", "tokens", "cost", "violations", "hazards"]
    assert [row[row.index("ok") - 1 :] for row in rows] == [
        ["plain", "ok"],
        ["served", "ok", "1,200", "unknown"],
        ["nightly", "ok", "1,200", "$0.0040"],
    ]


def test_the_graph_filter_takes_either_name(source):
    for graph, names in [
        ("nightly", ["nightly"]),
        ("served", ["served"]),
        ("LangGraph", ["served", "nightly"]),
        ("plain", ["plain"]),
        ("ignored", []),
    ]:
        assert [run["name"] for run in cli("runs", "--json", "--graph", graph, *source).json] == names


def test_runs_that_call_no_model_have_no_columns_for_it():
    with recording():
        chain(only=writes(n=1)).invoke({})
    assert "cost" not in cli("runs").out


@pytest.mark.parametrize("value", [{"stringValue": "a lot"}, {"doubleValue": "NaN"}, {"intValue": "-1"}])
def test_a_damaged_figure_is_listed_as_unknown(traced, tmp_path, value):
    traced.instrument(prices=PRICES)
    play_listed()
    document = as_document(traced.spans)
    for pair in (pair for span in spans_of(document) for pair in span["attributes"]):
        if pair["key"].startswith("otel_agents.usage."):
            pair["value"] = value
    runs = cli("runs", "--json", "--from", save(tmp_path / "t.json", document)).json
    assert {(run["input_tokens"], run["output_tokens"], run["cost"]) for run in runs} == {(None, None, None)}
