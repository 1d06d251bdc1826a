import re
import secrets
import time
from datetime import UTC, datetime

import pytest

from otel_agents.invariants import never_runs
from tests.reading.support import recording
from tests.support.commands import cli, refused
from tests.support.examples import play
from tests.support.graphs import chain, parallel, raises, writes
from tests.support.otlp import as_document, save
from tests.support.processes import python


@pytest.fixture(params=["store", "file"])
def mixed(request, monkeypatch):
    """Four runs, and the options that read them."""
    with recording(invariants=[never_runs("fine", name='no "fine"', graph="second")]):
        chain(name="first", fine=writes(n=1)).invoke({}, {"configurable": {"thread_id": "t-1"}})
        chain(name="second", fine=writes(n=1)).invoke({}, {"configurable": {"thread_id": "t-2' OR 1=1 --"}})
    middle = datetime.now(UTC).isoformat()
    monkeypatch.setenv("OTEL_SERVICE_NAME", "billing")
    with recording():
        parallel(name="third", a=writes(metrics={"x": 1}), b=writes(metrics={"x": 2})).invoke({})
        with pytest.raises(ValueError):
            chain(name="fourth", broken=raises(ValueError("no"))).invoke({})
    cli("export", "-o", "all.jsonl")
    return middle, ["--from", "all.jsonl"] if request.param == "file" else []


def test_filters(mixed):
    middle, source = mixed

    def graphs(*filters):
        return [run["graph"] for run in cli("runs", "--json", *source, *filters).json]

    assert (
        graphs() == graphs("--since", "1h") == graphs("--until", "9999-01-01") == ["fourth", "third", "second", "first"]
    )
    assert graphs("--limit", 1) == graphs("--outcome", "error") == ["fourth"]
    assert graphs("--since", middle) == graphs("--service", "billing") == ["fourth", "third"]
    assert graphs("--until", middle) == ["second", "first"]
    assert graphs("--graph", "first") == graphs("--thread", "t-1") == ["first"]
    assert graphs("--thread", "t-2' OR 1=1 --") == ["second"]
    assert graphs("--invariant", 'no "fine"') == graphs("--invariant", "any") == ["second"]
    assert graphs("--hazard", "lost_update") == graphs("--hazard", "any") == ["third"]
    assert graphs("--outcome", "ok", "--since", middle, "--limit", 1) == ["third"]
    assert graphs("--invariant", "fine") == graphs("--until", "2d") == graphs("--graph", "%\udcff") == []
    assert cli("runs", *source, "--graph", "fifth").out == "No runs match.\n"
    assert [line.split()[-1] for line in cli("runs", *source, "--hazard", "any").out.splitlines()] == [
        "hazards",
        "lost_update",
    ]


@pytest.mark.parametrize(
    ("option", "value", "cause"),
    [
        ("--since", "01/02/2026", "ISO date"),
        ("--until", "5", "an age such as"),
        ("--outcome", "failed", "none of ok, error"),
        ("--hazard", "lost", "lost_update"),
    ],
)
def test_a_filter_that_could_never_match_is_refused(option, value, cause):
    assert cause in refused("runs", option, value)


def test_a_time_without_a_zone_is_local(monkeypatch):
    with recording():
        play("healthy")
    in_an_hour = datetime.fromtimestamp(time.time() + 3600, UTC).replace(tzinfo=None).isoformat()
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "JST-9")
            time.tzset()
            assert len(cli("runs", "--json", "--since", in_an_hour).json) == 1
            assert cli("runs", "--json", "--since", f"{in_an_hour}Z").json == []
    finally:
        time.tzset()


@pytest.mark.parametrize("source", [[], ["--from", "all.jsonl"]])
def test_naming_a_run(source, monkeypatch):
    ids = iter([0xABC1 << 112, 0xABC2 << 112])
    draw = secrets.randbits
    monkeypatch.setattr(secrets, "randbits", lambda bits: next(ids) if bits == 128 else draw(bits))
    with recording():
        play("healthy", "overcommit")
    cli("export", "-o", "all.jsonl")
    newest, oldest = cli("runs", "--json").json

    def found(reference):
        return cli("show", reference, "--json", *source).json["run_id"]

    assert found("last") == found("abc2") == newest["run_id"]
    assert found(oldest["trace_id"]) == found(" ABC1 ") == found(oldest["run_id"][:12]) == oldest["run_id"]
    assert "ambiguous" in refused("show", "abc", *source)
    assert "no run 'abc30000'" in refused("show", "abc30000", *source)
    assert "an id in hex" in refused("show", "%", *source)
    assert "an id in hex" in refused("show", "", *source)


def test_a_trace_of_several_runs_says_so(traced, tmp_path):
    with traced.provider.get_tracer("app").start_as_current_span("request") as request:
        play("healthy", "overcommit")
    path = save(tmp_path / "t.json", as_document(traced.spans))
    newest, oldest = cli("runs", "--json", "--from", path).json
    shown = cli("show", f"{request.context.trace_id:032x}", "--json", "--from", path)
    assert shown.json["run_id"] == newest["run_id"]
    assert "holds 2 runs" in shown.err and oldest["run_id"] in shown.err


@pytest.mark.parametrize("command", [["runs"], ["show", "last"]])
def test_listing_and_showing_import_nothing_heavy(command, tmp_path):
    with recording():
        play("healthy")
    done = python("-X", "importtime", "-m", "otel_agents", *command, cwd=tmp_path)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "fiber-cut" in done.stdout and "sqlite3" in imported
    assert not imported & {
        "pydantic_settings",
        "langgraph",
        "langchain_core",
        "httpx",
        "jinja2",
        "opentelemetry.sdk.trace",
    }


def test_every_listed_command_can_be_loaded_alone():
    commands = re.findall(r"^│ ([a-z]+)  ", cli("--help").out, re.MULTILINE)
    assert len(commands) == 19
    for command in commands:
        assert f"Usage: otel-agents {command} " in cli(command, "--help").out


def test_the_default_store_is_that_of_the_settings(monkeypatch):
    monkeypatch.delenv("OTEL_AGENTS_STORE")
    assert "there is no store" in refused("runs")
    with recording():
        play("healthy")
    assert len(cli("runs", "--json").json) == 1
