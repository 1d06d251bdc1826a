import base64

import pytest

import otel_agents
from tests.reading.damage import RULES
from tests.reading.support import verdicts
from tests.reading.tempo import TOO_LARGE, Tempo
from tests.support.commands import cli, refused
from tests.support.internals import set_limits
from tests.support.otlp import save, spans_of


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
    assert [run.id for run in otel_agents.load_runs(source=tempo.url)] == [resumed["run_id"], paused["run_id"]]
    assert otel_agents.load_run(source=tempo.url).input == {"n": 0}
    assert paused["trace_id"] in cli("runs", "--from", tempo.url).out
    assert "no run" in refused("show", "f" * 32, "--from", tempo.url)


def test_headers(tempo, monkeypatch):
    basic = "Basic " + base64.b64encode(b"me:s3cret").decode()
    tempo.required_headers = {"X-Scope-OrgID": "a,b", "Authorization": basic}
    refusal = refused("runs", "--from", tempo.url)
    assert "401 Unauthorized; give credentials with --header" in refusal and "It said: no org id" in refusal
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
        ("/api/echo", (404, "no such stack"), "404 Not Found: no such stack"),
        ("/api/echo", (302, ""), "Redirects are not followed"),
        ("/api/search", (500, "too many requests"), "500 Internal Server Error: too many requests"),
        ("/api/search", (200, '{"traces": ['), "no valid answer"),
        ("/api/search", (404, "no route to tempo"), "404 Not Found: no route to tempo"),
        ("/api/search", (200, {"error": "out of quota"}), "out of quota"),
        ("/api/v2/traces", (200, {"error": "out of quota"}), "out of quota"),
        ("/api/v2/traces", (403, "the token lacks traces:read"), "It said: the token lacks traces:read"),
        ("/api/echo", (502, "<html><style>p {}</style><h1>No &amp;\nupstream</h1>"), "Bad Gateway: No & upstream\n"),
        ("/api/search", (200, {"traces": [7]}), "search result"),
        ("/api/v2/traces", (200, '{"trace": {"resourceSpans": ['), "truncated"),
        ("/api/v2/traces", (200, " " * 2**21), "too large"),
    ],
    ids=range(13),
)
def test_bad_answers(tempo, monkeypatch, route, answer, cause):
    set_limits(monkeypatch, document_bytes=2**20)
    tempo.broken[route] = answer
    assert cause in refused("show", "last", "--from", tempo.url)


@pytest.mark.parametrize("status", [401, 403, 500])
def test_an_error_body_is_one_short_line_without_credentials(tempo, status):
    login = base64.b64encode(b"alice:p@ss/w0rd").decode()
    echoed = f"denied\x1b[2J\r\n\u202e alice p@ss/w0rd p%40ss%2Fw0rd Basic {login} key=t0ken-1 "
    tempo.broken["/api/echo"] = status, echoed + "and so on " * 10**5
    address = tempo.url.replace("//", "//alice:p%40ss%2Fw0rd@")
    message = refused("runs", "--from", address, "--header", "X-Key: Bearer t0ken-1").removesuffix("\n")
    assert "denied" in message and "and so on" in message and message.isprintable() and len(message) < 500
    assert [secret for secret in ("alice", "w0rd", login, "t0ken") if secret in message] == []


@pytest.mark.parametrize(
    "kept",
    [lambda span: True, lambda span: span["name"] != "node ship", lambda span: span["name"] != "invoke_workflow order"],
    ids=["no span of ours is lost", "a node is lost", "the run's own span is lost"],
)
def test_a_partial_trace_is_incomplete_with_tempos_reason(tempo, kept):
    resumed, _ = cli("runs", "--json", "--from", "t.json").json
    tempo.too_large[resumed["trace_id"]] = kept
    shown = cli("show", "last", "--json", "--from", tempo.url).json
    assert (shown["run_id"], shown["complete"]) == (resumed["run_id"], False) and TOO_LARGE in shown["problems"][0]
    for choice in ([resumed["trace_id"]], ["--graph", "order", "--outcome", "ok"]):
        checked = cli("check", *choice, "--invariants", RULES, "--json", "--from", tempo.url, expect=3)
        [run] = checked.json["runs"]
        assert run["verdict"] == "unknown" and TOO_LARGE in run["problems"][0]
        assert set(verdicts(checked)[0].values()) <= {"unknown"}
    cli("export", resumed["trace_id"], "-o", "part.json", "--from", tempo.url)
    assert not cli("show", resumed["run_id"], "--json", "--from", "part.json").json["complete"]


def test_a_run_that_continues_a_partial_trace_has_no_history(tempo):
    _, paused = cli("runs", "--json", "--from", "t.json").json
    tempo.too_large[paused["trace_id"]] = lambda span: True
    checked = cli("check", "last", "--invariants", RULES, "--json", "--from", tempo.url, expect=3)
    assert "unknown" in verdicts(checked)[0].values() and TOO_LARGE in checked.err


def test_a_partial_trace_with_no_spans_is_not_passed_over(tempo):
    resumed, _ = cli("runs", "--json", "--from", "t.json").json
    tempo.too_large[resumed["trace_id"]] = lambda span: False
    for reference in ("last", resumed["trace_id"], resumed["run_id"]):
        assert TOO_LARGE in refused("show", reference, "--from", tempo.url).partition("error: ")[2]


def test_a_server_that_is_down_and_a_bad_address(tempo):
    tempo.close()
    assert "cannot read from" in refused("runs", "--from", tempo.url)
    assert "cannot use the address" in refused("runs", "--from", "http://127.0.0.1:port")


def test_a_search_that_was_cut_short_says_so(tempo, monkeypatch):
    set_limits(monkeypatch, traces_searched=1)
    listed = cli("runs", "--graph", "customs", "--limit", 1, "--from", tempo.url)
    assert listed.out == "No runs match.\n" and "only the newest 1 traces were searched" in listed.err
