"""`load_run` and `load_runs`, as a notebook or a script uses them."""

import gc
import re
import shutil
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pytest
from opentelemetry.trace import NoOpTracerProvider

import otel_agents
from otel_agents import load_run, load_runs
from otel_agents.invariants import no_hazards, precedes
from tests.reading.support import play_order, recording
from tests.support.commands import cli
from tests.support.examples import play
from tests.support.graphs import chain, writes
from tests.support.otlp import save
from tests.support.processes import python
from tests.support.receivers import HttpReceiver

SAMPLES = Path(__file__).parents[1] / "samples"
ALL = ["c1ff", "05c4", "20e5", "c860"]


@pytest.fixture(params=["store-1.db", "archive-1.jsonl.gz"])
def sample(request):
    return Path(shutil.copy(SAMPLES / request.param, request.param))


def short_ids(runs):
    return [run.id[:4] for run in runs]


def holds(rule, run):
    return rule(run) in (None, True)


def test_a_run_that_was_just_made_is_there_without_a_flush(monkeypatch, caplog):
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "3600000")
    otel_agents.instrument(store="elsewhere")
    for n in (1, 2):
        chain(a=writes(n=n)).invoke({})
        run = load_run()
        assert (type(run), run.state["n"], run.outcome, run.complete) == (otel_agents.Run, n, "ok", True)
    chain(a=writes(n=3)).invoke({})
    assert ([run.state["n"] for run in load_runs(source="elsewhere")], caplog.text) == ([3, 2, 1], "")


def test_loading_does_not_hide_a_loss_from_the_next_flush(monkeypatch):
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "3600000")
    monkeypatch.setenv("OTEL_BSP_MAX_QUEUE_SIZE", "1")
    otel_agents.instrument()
    chain(a=writes(n=1)).invoke({})
    assert (load_run().complete, otel_agents.flush()) == (False, False)


def test_a_process_whose_spans_go_elsewhere_is_told_so(caplog):
    with recording():
        chain(a=writes(n=1)).invoke({})
    otel_agents.instrument(tracer_provider=NoOpTracerProvider())
    chain(a=writes(n=2)).invoke({})
    assert (load_run().state["n"], "not in the local store" in caplog.text) == (1, True)


def test_another_process_reads_the_store_that_the_variable_names_and_needs_no_engine(tmp_path):
    with recording(store="kept"):
        play("healthy")
    script = "import sys, otel_agents; print(otel_agents.load_run().graph, 'langgraph' in sys.modules)"
    assert python("-c", script, cwd=tmp_path, env={"OTEL_AGENTS_STORE": "kept"}).stdout == "fiber-cut False\n"


def test_a_run_is_named_as_on_the_command_line(sample):
    run = load_runs(source=sample)[-1]
    for name in (run.id, run.id[:6].upper(), run.trace_id):
        assert load_run(name, source=str(sample)).id == run.id
    assert load_run(source=sample).id[:4] == ALL[0]


@pytest.mark.parametrize(
    ("filters", "found"),
    [
        ({}, ALL),
        ({"limit": 3}, ALL[:3]),
        ({"graph": "order", "outcome": "interrupted"}, ["05c4"]),
        ({"thread": "incident-d126f6bf"}, ["20e5"]),
        ({"invariant": "no_overcommit"}, ["c860"]),
        ({"hazard": "any"}, ["20e5"]),
        ({"service": "no such"}, []),
        ({"since": "2026-12-25T06:54:39.3Z"}, ALL[:3]),
        ({"until": "2026-12-27"}, ALL),
    ],
    ids=str,
)
def test_the_filters_are_those_of_the_runs_command(sample, filters, found):
    flags = [part for name, value in filters.items() for part in (f"--{name}", value)]
    listed = [run["run_id"][:4] for run in cli("runs", "--json", "--from", sample, *flags).json]
    assert short_ids(load_runs(source=sample, **filters)) == listed == found


def test_times_can_be_python_values(sample):
    moment = datetime(2026, 12, 25, 6, 54, 39, 300_000, UTC)
    for since in (moment, moment.astimezone().replace(tzinfo=None)):
        assert short_ids(load_runs(source=sample, since=since)) == ALL[:3]
    assert short_ids(load_runs(source=sample, since=date(2026, 12, 23), until=moment)) == ALL[3:]
    with recording():
        play("healthy")
    assert [len(load_runs(**{name: timedelta(hours=1)})) for name in ("since", "until")] == [1, 0]


def test_every_run_is_given_unless_there_is_a_limit():
    with recording():
        graph = chain(a=writes())
        for n in range(25):
            graph.invoke({"n": n})
    assert [run.state["n"] for run in load_runs()] == list(range(25))[::-1]


def test_a_resumed_run_has_its_threads_history_and_rules_run_on_it(sample):
    for run in (load_run(source=sample), *load_runs(source=sample, limit=1)):
        assert (run.input, run.trajectory[0], len(run.visits("pack"))) == ({"n": 0}, ("plan",), 2)
        assert (holds(precedes("plan", "ship"), run), holds(precedes("ship", "plan"), run)) == (True, False)
    assert [holds(no_hazards(), run) for run in load_runs(source=sample)] == [True, True, False, True]


def test_why_explains_a_loaded_run(sample):
    found = otel_agents.why(load_run(source=sample), 1200)
    assert ("plan" in str(found), "tariff.md" in str(found)) == (True, True)


def test_loading_in_two_threads_leaves_the_garbage_collector_on(sample, monkeypatch):
    # Another thread's load has switched it off, and ends just after this one has looked.
    monkeypatch.setattr(gc, "isenabled", lambda: False)
    load_run(source=sample)
    monkeypatch.undo()
    enabled = gc.isenabled()
    gc.enable()
    assert enabled


def test_otlp_json_and_a_folder_of_archives_are_sources(order, tmp_path):
    otel_agents.uninstrument()
    with recording():
        play_order()
    cli("prune", "--days", 0)
    for source in (save(tmp_path / "spans.json", order), tmp_path / ".otel-agents" / "archive"):
        resumed, paused = load_runs(source=source)
        assert (resumed.state["other"], resumed.trajectory[0], paused.outcome) == ("yes", ("plan",), "interrupted")
    with pytest.raises(LookupError, match=r"for archived runs, set source to .*archive"):
        load_run()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: load_run(), FileNotFoundError, "there is no store at"),
        (lambda: load_runs(source=Path("gone.json")), FileNotFoundError, "no store, file or folder at gone.json"),
        (lambda: load_run(source="."), ValueError, "cut.json is truncated"),
        (lambda: load_run(source=""), ValueError, "^source is empty"),
        (lambda: load_run("abcdef", source="old.db"), LookupError, "no run 'abcdef' in .*old.db"),
        (lambda: load_run("c", source="old.db"), LookupError, "'c' is ambiguous"),
        (lambda: load_run(Path("old.db")), TypeError, "goes in source="),
        (lambda: load_runs(source="old.db", grpah="order"), TypeError, "grpah"),
        (lambda: load_runs(outcome="failed"), ValueError, "^outcome is 'failed', which is none of ok, error"),
        (lambda: load_runs(hazard="race"), ValueError, "^hazard is 'race', which is none of lost_update"),
        (lambda: load_runs(since="soon"), ValueError, "^since is 'soon'; it takes an age"),
        (lambda: load_runs(since=20260101), ValueError, "^since is 20260101; it takes an age"),
        (lambda: load_runs(since="1h", until="2h"), ValueError, "^since 1h is later than until 2h"),
        (lambda: load_runs(limit=0), ValueError, "^limit is 0"),
    ],
)
def test_an_error_is_of_a_builtin_type_and_names_its_cause(call, error, message):
    shutil.copy(SAMPLES / "store-1.db", "old.db")
    Path("cut.json").write_text('{"resourceSpans": [')
    with pytest.raises(error, match=message) as raised:
        call()
    assert raised.type is error


def test_a_server_that_cannot_answer_is_an_os_error():
    with HttpReceiver() as receiver, pytest.raises(OSError, match=f"{re.escape(receiver.url)}.* answered 501"):
        load_runs(source=receiver.url)
