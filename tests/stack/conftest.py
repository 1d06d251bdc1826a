"""Real servers on free loopback ports, from the shipped files, and a browser. The tests of one file share them."""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from playwright.sync_api import sync_playwright

from deploy.stack import servers
from tests.stack.support import free_port, new_collector

QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium")
    assert path, "chromium is not on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*QUIET.split(), "--disable-sync"])


@pytest.fixture(scope="module")
def jaeger(tmp_path_factory):
    """`jaeger.url` is its query API."""
    with servers.jaeger(tmp_path_factory.mktemp("jaeger"), free_port) as server:
        yield server


@pytest.fixture(scope="module")
def collector(tmp_path_factory, jaeger):
    """`collector.url` takes OTLP over HTTP. Spans go on to `jaeger`, and to the file `traces_file(collector)`."""
    directory = tmp_path_factory.mktemp("collector")
    with new_collector(directory, "jaeger.yaml", JAEGER_ENDPOINT=jaeger.address("otlp")) as server:
        yield server


@pytest.fixture(scope="module")
def ui(tmp_path_factory, jaeger):
    with servers.ui(tmp_path_factory.mktemp("ui"), jaeger, free_port) as server:
        yield server


@pytest.fixture(scope="module")
def webhook():
    """`webhook.alerts` lists every alert that was posted to `webhook.url`."""
    alerts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            alerts.extend(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["alerts"])
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}/", alerts=alerts)
        server.shutdown()


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory, collector, jaeger, webhook):
    """Scrapes `collector` and `jaeger`, and alerts `webhook` through an Alertmanager."""
    with (
        servers.alertmanager(tmp_path_factory.mktemp("alertmanager"), webhook.url, free_port) as alertmanager,
        servers.prometheus(tmp_path_factory.mktemp("prometheus"), collector, jaeger, alertmanager, free_port) as server,
    ):
        yield server
