"""Searches of a real Jaeger that holds many runs. Badger orders results by time, and the memory store by arrival."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from ruamel.yaml import YAML

from deploy.stack import servers
from deploy.stack.programs import ROOT
from tests.reading import crowd
from tests.reading.crowd import listed
from tests.stack.support import free_port, http, load_yaml, new_collector, search
from tests.support.commands import cli, refused
from tests.support.internals import set_limits
from tests.support.otlp import save, spans_of
from tests.support.waiting import eventually


@pytest.fixture(scope="module", params=["badger", "memory"])
def crowded(request, tmp_path_factory):
    """`url` is a Jaeger, and `file` holds the same runs."""
    directory, document = tmp_path_factory.mktemp("jaeger"), crowd.crowd()
    jaeger = servers.jaeger(directory, free_port)
    if request.param == "memory":
        config = load_yaml(ROOT / "deploy/jaeger/jaeger.yaml")
        config["extensions"]["jaeger_storage"]["backends"]["traces"] = {"memory": {"max_traces": 10_000}}
        YAML().dump(config, directory / "memory.yaml")
        jaeger.command = [jaeger.command[0], f"--config={directory / 'memory.yaml'}"]
    route = {"JAEGER_ENDPOINT": jaeger.address("otlp")}
    with jaeger:
        with new_collector(tmp_path_factory.mktemp("collector"), "jaeger.yaml", **route) as collector:
            http.post(f"{collector.url}/v1/traces", json=document).raise_for_status()
            eventually(lambda: sum(map(len, search(jaeger, "crowd", start=1).values())) == len(spans_of(document)))
        yield SimpleNamespace(url=jaeger.url, storage=request.param, file=save(directory / "t.json", document))


def count_traces(answer):
    """The older API lists traces, and the newer one answers with OTLP."""
    if "data" in answer:
        return len(answer["data"])
    document = answer.get("result", answer)
    return len({span["traceId"] for span in spans_of(document)}) if document.get("resourceSpans") else 0


@pytest.fixture
def proxy(crowded):
    """`sizes` has the number of traces in each answer. A path in `replaced` gets that answer instead of Jaeger's."""
    sizes, replaced = [], {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0]
            if path in replaced:
                status, body = replaced[path]
            else:
                answer = http.get(crowded.url + self.path)
                status, body = answer.status_code, answer.content
                if status == 200 and "/traces" in path:
                    sizes.append(count_traces(answer.json()))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", sizes=sizes, replaced=replaced)
        server.shutdown()


@pytest.mark.parametrize("older_api", [True, False])
@pytest.mark.parametrize("filters", crowd.LISTINGS, ids=str)
def test_a_listing_skips_no_run(crowded, proxy, filters, older_api):
    if not older_api:
        proxy.replaced["/api/traces"] = 404, b""
    expected = listed(crowded.file, *filters)
    assert expected and listed(proxy.url, *filters) == expected


@pytest.mark.parametrize(
    ("command", "most"),
    [
        (["show", "last"], 20),
        (["show", crowd.NEW_RUN], 90),
        (["runs", "--invariant", "rare", "--limit", 1], 40),
        (["runs", "--hazard", "starved_join", "--limit", 1], 40),
    ],
    ids=str,
)
def test_a_search_stops_when_it_has_the_answer(crowded, proxy, command, most):
    assert cli(*command, "--json", "--from", proxy.url) == cli(*command, "--json", "--from", crowded.file)
    # Of 246 traces. The order of arrival differs each time, and with it how soon the memory store gives the newest.
    assert sum(proxy.sizes) <= most * (2 if crowded.storage == "memory" else 1)


def test_pages_are_small(proxy):
    assert len(listed(proxy.url, "--since", "150m", "--limit", 500)) == 123
    assert max(proxy.sizes) <= 25


def test_a_prefix_is_checked_against_every_run(proxy):
    shown = cli("show", crowd.OLD_RUN[:8], "--json", "--from", proxy.url)
    assert (shown.json["run_id"], shown.err) == (crowd.OLD_RUN, "")
    assert "ambiguous" in refused("show", crowd.SHARED_PREFIX, "--from", proxy.url)


def test_a_search_that_was_cut_short_says_so(proxy, monkeypatch):
    set_limits(monkeypatch, traces_searched=30)
    shown = cli("show", crowd.NEW_RUN[:8], "--from", proxy.url)
    assert "an older run may begin with" in shown.err
    proxy.replaced["/api/traces"] = 404, b""
    assert "only the newest 30 traces" in cli("runs", "--thread", "none", "--from", proxy.url).err


@pytest.mark.parametrize("path", ["/api/v3/services", "/api/v3/operations", "/api/v3/traces", "/api/traces"])
def test_a_refusal_is_shown(proxy, path):
    proxy.replaced[path] = 403, b"ask the platform team"
    filters = ["--invariant", "any"] if path == "/api/traces" else []
    assert "It said: ask the platform team" in refused("runs", *filters, "--from", proxy.url)


def test_no_list_of_operations_is_not_taken_for_no_runs(proxy):
    proxy.replaced["/api/v3/operations"] = 200, b"<html>Sign in</html>"
    assert "no valid answer at /api/v3/operations: Sign in" in refused("runs", "--from", proxy.url)
