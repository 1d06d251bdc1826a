import base64

import pytest

from otel_agents._storage import backend, errors
from tests.reading.damage import RULES
from tests.reading.support import cli, refused, save, spans_of
from tests.reading.tempo import Tempo


@pytest.fixture
def tempo(order, tmp_path):
    """It holds `order`, twenty days old and with trace ids that begin with zeros. So does t.json."""
    for span in spans_of(order):
        span["traceId"] = "000" + span["traceId"][3:]
        for holder in (span, *span.get("events", ())):
            holder.update({name: str(int(holder[name]) - 20 * 86_400 * 10**9) for name in holder if "UnixNano" in name})
    save(tmp_path / "t.json", order)
    server = Tempo(order)
    yield server
    server.close()


@pytest.mark.parametrize("has_v2", [True, False])
def test_tempo_gives_what_the_file_gives(tempo, has_v2):
    tempo.has_v2 = has_v2
    resumed, paused = cli("runs", "--json", "--from", "t.json").json
    for command in (
        ["runs"],
        ["runs", "--limit", 1],
        ["runs", "--outcome", "interrupted", "--thread", paused["thread_id"], "--service", paused["service"]],
        ["runs", "--graph", 'x" || true } \\'],
        ["runs", "--since", "19d"],
        ["runs", "--invariant", "any"],
        ["show", "last"],
        ["show", paused["trace_id"]],
        ["show", resumed["run_id"][:8]],
        ["state", resumed["trace_id"][:12], "--step", 1],
        ["check", "--invariants", RULES],
    ):
        assert cli(*command, "--json", "--from", tempo.url) == cli(*command, "--json", "--from", "t.json")
    assert paused["trace_id"] in cli("runs", "--from", tempo.url).out
    assert "no run" in refused("show", "f" * 32, "--from", tempo.url)


def test_headers(tempo, monkeypatch):
    basic = "Basic " + base64.b64encode(b"me:s3cret").decode()
    tempo.required_headers = {"X-Scope-OrgID": "a,b", "Authorization": basic}
    assert "401 Unauthorized; give credentials with --header" in refused("runs", "--from", tempo.url)
    cli("runs", "--from", tempo.url, "--header", "X-Scope-OrgID: a,b", "--header", f"Authorization={basic}")
    with_password = tempo.url.replace("//", "//me:s3cret@")
    assert "s3cret" not in refused("runs", "--from", with_password)
    assert "s3cret" not in refused("runs", "--from", tempo.url, "--header", "Bearer s3cret")
    monkeypatch.setenv("OTEL_AGENTS_FROM_HEADERS", "x-scope-orgid=a%2Cb")
    cli("runs", "--from", with_password)


@pytest.mark.parametrize(
    ("route", "answer", "cause"),
    [
        ("/api/echo", (200, "<html>"), "neither Jaeger"),
        ("/api/echo", (302, ""), "Redirects are not followed"),
        ("/api/search", (500, "too many requests"), "500 Internal Server Error: too many requests"),
        ("/api/search", (200, '{"traces": ['), "no valid answer"),
        ("/api/search", (200, {"traces": [7]}), "search result"),
        ("/api/v2/traces", (200, '{"trace": {"resourceSpans": ['), "truncated"),
        ("/api/v2/traces", (200, " " * 2**21), "too large"),
    ],
    ids=range(7),
)
def test_bad_answers(tempo, monkeypatch, route, answer, cause):
    monkeypatch.setattr(errors, "MAX_DOCUMENT_BYTES", 2**20)
    tempo.broken[route] = answer
    assert cause in refused("show", "last", "--from", tempo.url)


def test_a_server_that_is_down_and_a_bad_address(tempo):
    tempo.close()
    assert "cannot read from" in refused("runs", "--from", tempo.url)
    assert "cannot use the address" in refused("runs", "--from", "http://127.0.0.1:port")


def test_a_search_that_was_cut_short_says_so(tempo, monkeypatch):
    monkeypatch.setattr(backend, "MAX_SCANNED", 1)
    listed = cli("runs", "--graph", "customs", "--limit", 1, "--from", tempo.url)
    assert listed.out == "No runs match.\n" and "only the newest 1 traces were searched" in listed.err
